"""Native code against numpy and scipy, on each function and on random records."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from plates.native.program import NativeRecord
from plates.record.cellwise import digamma, gammaln, sigmoid, softplus
from plates.record.derivatives.differentiate import gradient
from plates.record.log_scale import logsumexp
from plates.record.node import Primitive, apply, variable
from plates.record.replay import Replay

SIZES = np.concatenate([np.geomspace(1e-300, 1e300, 900), np.linspace(0, 40, 900), np.linspace(690, 720, 31)])
NUMBERS = np.concatenate([SIZES, -SIZES, [np.inf, -np.inf, np.nan]])
FUNCTIONS = {
    "exp": (np.exp, np.exp),
    "expm1": (np.expm1, np.expm1),
    "log": (np.log, np.log),
    "log1p": (np.log1p, np.log1p),
    "tanh": (np.tanh, np.tanh),
    "sigmoid": (sigmoid, special.expit),
    "softplus": (softplus, lambda x: np.logaddexp(0, x)),
    "gammaln": (gammaln, special.gammaln),
    "digamma": (digamma, special.digamma),
}


def native(inputs, outputs, *arrays):
    program = NativeRecord(inputs, outputs)
    assert program.native
    return program(program.memory(), *arrays)


@pytest.mark.parametrize("width", [4, None], ids=["called", "written out"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_elementary_functions(name, width):
    ours, theirs = FUNCTIONS[name]
    numbers = SIZES[SIZES > 0] if "gamma" in name else NUMBERS
    points = np.resize(numbers, (len(numbers) // width + 1, width)) if width else numbers[None]
    x = variable(points.shape[1:])
    with np.errstate(all="ignore"):
        expected = theirs(points)
    assert_allclose(
        native([x], [ours(x)], points)[0], expected, rtol=2e-15, atol=2e-14 if "gamma" in name else 1e-306
    )


@pytest.mark.parametrize("sizes", [(4, 300, 16), (100, 64, 32), (37, 29, 53), (5, 700, 23), (3, 200, 40)])
@pytest.mark.parametrize("known", [False, True])
def test_products_of_matrices(sizes, known):
    rng = np.random.default_rng(0)
    left, right, seed = (rng.normal(size=shape) for shape in (sizes[:2], sizes[1:], sizes[::2]))
    a, b = variable(left.shape), variable(right.shape)
    product = (left if known else a) @ b
    found = native([a, b], [product, *gradient(product, [b], seed)], left[None], right[None])
    assert_allclose(found[0][0], left @ right, atol=1e-11)
    assert_allclose(found[1][0], left.T @ seed, atol=1e-11)


@pytest.mark.parametrize("shape", [(255,), (256,), (1001,), (3, 700), (100, 64)])
@pytest.mark.parametrize("centre", [0, -60, 800, -np.inf, np.inf, np.nan])
def test_a_total_of_softplus_keeps_its_digits(shape, centre):
    points = centre + 3 * np.random.default_rng(0).normal(size=(2, *shape))
    x = variable(shape)
    with np.errstate(invalid="ignore"):
        expected = np.logaddexp(0, points).reshape(2, -1).sum(axis=1)
    assert_allclose(native([x], [softplus(x).sum()], points)[0], expected, rtol=1e-13)


def test_a_logistic_curve_of_groups():
    rng = np.random.default_rng(0)
    groups, sizes, z = rng.integers(5, size=300), rng.normal(size=(1, 5)), rng.normal(0, 100, (1, 300))
    a, b = variable((5,)), variable((300,))
    found = native([a, b], [np.exp(a[groups] - softplus(b)), np.tanh(a[groups])], sizes, z)
    assert_allclose(found[0], np.exp(sizes[:, groups] - np.logaddexp(0, z)), rtol=1e-12)
    assert_allclose(found[1], np.tanh(sizes[:, groups]), rtol=1e-14)


def random_step(rng, x, others):
    other = others[rng.integers(len(others))].reshape(-1)
    axis, length = int(rng.integers(x.ndim)), int(rng.choice([1, 2, 3, 7, 13, 40, 257]))
    picks = rng.integers(other.size, size=x.shape[-1])
    steps = [
        lambda: x * other[picks],
        lambda: x + other[np.sort(picks)],
        lambda: np.where(rng.random(x.shape) < 0.5, sigmoid(x), other[0]),
        lambda: np.tanh(x.sum(axis=axis, keepdims=True)) * x,
        lambda: x - np.max(x + rng.random(x.shape), axis=axis, keepdims=True),
        lambda: logsumexp(x, axis, keepdims=True),
        lambda: np.prod(1 + np.tanh(x) / 9, axis=axis, keepdims=True),
        lambda: np.swapaxes(x, 0, axis),
        lambda: x.reshape(-1)[:: 1 + x.size // 300, None] * rng.normal(size=length),
        lambda: np.concatenate([x, np.ones(x.shape), softplus(x)], axis=axis),
        lambda: np.tanh(x @ rng.normal(size=(x.shape[-1], length)) / x.shape[-1]),
        lambda: np.cumsum(x, axis=axis) / x.shape[axis],
        lambda: np.take_along_axis(x, rng.integers(x.shape[-1], size=(*x.shape[:-1], 1)), -1),
        lambda: np.sin(x[..., 1:] if x.shape[-1] > 1 else x),
    ]
    return steps[rng.integers(len(steps))]()


@pytest.mark.parametrize("seed", range(40))
def test_random_records(seed):
    rng = np.random.default_rng(seed)
    x = variable(tuple(map(int, rng.choice([1, 2, 3, 9, 20, 70], rng.integers(1, 3)))))
    nodes = [x]
    for _ in range(8):
        nodes.append(random_step(rng, nodes[-1], nodes))
    outputs = [nodes[-1], *gradient(nodes[-1], [x], rng.normal(size=nodes[-1].shape))]
    points = rng.normal(size=(2, *x.shape))
    for found, expected in zip(native([x], outputs, points), Replay([x], outputs)(points), strict=True):
        assert_allclose(found, np.broadcast_to(expected, found.shape), rtol=1e-8, atol=1e-9)


def test_an_error_in_a_call_back_to_python_is_raised():
    x = variable((3,))
    failing = apply(Primitive("failing", lambda node, array: array[5, 5]), [x], (3,))
    with pytest.raises(IndexError):
        native([x], [failing + 1], np.ones((1, 3)))
