"""Every family, function, support and primitive, recorded and differentiated, against plain numpy and differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from plates.builtins.functions import FUNCTIONS, Function
from plates.builtins.supports import SUPPORTS, between, logs_between
from plates.native.program import NativeRecord
from plates.record.cellwise import CELLWISE, cellwise
from plates.record.derivatives.differentiate import gradient
from plates.record.node import variable
from plates.record.replay import Replay
from tests.builtins.test_families import ARRAYS, OTHERS, SCALARS

RNG = np.random.default_rng(0)
CHANCES = RNG.uniform(0.1, 0.9, (3, 3))


def family_rows():
    """By each continuous argument, and by a continuous outcome, through the free coordinates of its support."""
    for case in SCALARS + ARRAYS + OTHERS:
        family, values = case.family, [case.draws(11), *(np.asarray(a, float) for a in case.arguments)]
        slots = [("x", family.support), *((slot.name, slot.support) for slot in family.parameters)]
        for place, (name, support) in enumerate(slots):
            if support.discrete:
                continue

            def log(logs, family=family, values=values, place=place, support=support):
                x, *arguments = (*values[:place], support.constrain(logs)[0], *values[place + 1 :])
                named = {slot.name: own for slot, own in zip(family.parameters, arguments, strict=True)}
                return family.log_density(x, *family.canonical(named))

            yield f"{case.name} by {name}", log, support.unconstrain(values[place])
            for upper in () if family.rank else (False, True):

                def tail(logs, family=family, values=values, place=place, support=support, upper=upper):
                    own = (*values[:place], support.constrain(logs)[0], *values[place + 1 :])
                    return np.maximum(family.log_tail(upper, *own), -1e3)

                yield f"{case.name} tail {upper} by {name}", tail, support.unconstrain(values[place])


def function_rows():
    for name, function in FUNCTIONS.items():
        for rank in (1, 2)[name == "inverse" :] if isinstance(function, Function) else ():
            yield (
                f"{name} of rank {rank}",
                lambda x, function=function, rank=rank: function.apply(x, rank),
                CHANCES,
            )


def support_rows():
    for kind, support in SUPPORTS.items():
        free = RNG.normal(size=(2, support.freedom(3)))
        for part, name in enumerate(() if support.discrete else ("values", "Jacobian")):
            yield f"{kind} {name}", lambda x, s=support, part=part: s.constrain(s.to_logs(x, 3))[part], free
    low, high = np.array([-1, 2, -np.inf, -np.inf]), np.array([3, np.inf, 1, np.inf])
    for part, name in enumerate(("values", "Jacobian")):
        yield f"interval {name}", lambda x, part=part: between(x, low, high)[part], RNG.normal(size=4)


def primitive_rows():
    for name, primitive in CELLWISE.items():
        if count := len(primitive.pullbacks):
            operands = lambda x, count=count: [x[0] > 0.5, x[1], x[2]] if count == 3 else list(x[:count])  # noqa: E731
            yield (
                name,
                lambda x, primitive=primitive, operands=operands: cellwise(primitive, *operands(x)),
                CHANCES,
            )
    yield "logaddexp at a tie", lambda x: np.logaddexp(x[0], x[1]), np.ones(2)
    yield "matmul", lambda x: x @ x.mT @ x[0], CHANCES
    yield "cholesky", lambda x: np.linalg.cholesky(x @ x.mT + np.eye(3)), CHANCES
    yield "inverse", lambda x: np.linalg.inv(x + 2 * np.eye(3)), CHANCES
    yield "cumsum", lambda x: np.cumsum(x * x, axis=1), CHANCES
    yield "gather", lambda x: x[[0, 0, 2], 1:] * x[:, ::-2], CHANCES
    yield "stack", lambda x: np.stack([x[0], np.ones(3), x[1] ** 3], axis=-1), CHANCES
    yield "product with a zero", lambda x: np.prod(x - np.diag(np.diag(CHANCES)), axis=0), CHANCES


ROWS = [*family_rows(), *function_rows(), *support_rows(), *primitive_rows()]


@pytest.mark.parametrize(("function", "point"), [row[1:] for row in ROWS], ids=[row[0] for row in ROWS])
def test_the_record_gives_the_value_and_its_gradient(function, point):
    point, x = np.asarray(point, float), variable(np.shape(point))
    expected, recorded = np.asarray(function(point)), function(x)
    weights = np.random.default_rng(1).normal(size=expected.shape)
    value, slope = Replay([x], [recorded, *gradient(recorded, [x], weights)])(np.stack([point, point]))
    assert_allclose(value[-1], expected, rtol=1e-10, atol=1e-12)
    program = NativeRecord([x], [recorded, *gradient(recorded, [x], weights)])
    for native, replayed in zip(program(program.memory(), point[None]), (value, slope), strict=True):
        assert_allclose(native[0], replayed[-1], rtol=1e-9, atol=1e-11)
    steps = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
    differences = [
        np.sum(weights * (function(point + step) - function(point - step))) / 2e-6 for step in steps
    ]
    assert_allclose(slope[-1].ravel(), differences, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(
    "support", [own for own in SUPPORTS.values() if not own.discrete], ids=lambda own: own.kind
)
def test_a_support_undoes_its_own_map(support):
    free = RNG.normal(size=(5, support.freedom(4)))
    assert_allclose(
        support.to_free(support.unconstrain(support.constrain(support.to_logs(free, 4))[0])), free
    )


def test_an_interval_undoes_its_own_map():
    logs, ends = RNG.normal(size=4), (np.array([-1, 2, -np.inf, -np.inf]), np.array([3, np.inf, 1, np.inf]))
    with np.errstate(invalid="ignore"):
        assert_allclose(logs_between(between(logs, *ends)[0], *ends), logs)
