"""What numpy's functions mean for nodes. On known numbers any other function works too, and gives an array."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from plates.record import algebra, arranging, cellwise, log_scale
from plates.record.arranging import MAX, PRODUCT, broadcast, reduced, reshape, total
from plates.record.bounds import is_nonnegative
from plates.record.cellwise import CELLWISE, is_always, like, log_normal_cdf
from plates.record.node import CALLS, Operand, as_operand, plain, varies
from plates.runtime.arrays import broadcast_shapes


def _power(base: Operand, exponent: Operand) -> Operand:
    base = as_operand(base, float)
    if is_always(exponent, 1) or (is_always(exponent, 2) and varies(base)):
        return like(base if is_always(exponent, 1) else np.square(base), exponent)
    return cellwise.cellwise(cellwise.POWER, base, exponent)


def _logical(name: str, decides: bool, a: Operand, b: Operand) -> Operand:
    """`and` or `or`, of which a side that is known may settle the whole."""
    a, b = as_operand(a, bool), as_operand(b, bool)
    for known, other in (a, b), (b, a):
        if is_always(known, decides) or is_always(known, not decides):
            return like(known, other) if is_always(known, decides) else like(other, known)
    return cellwise.cellwise(CELLWISE[name], a, b)


def _any(x: Operand, axis: Any = None, keepdims: bool = False) -> Operand:
    return reduced(MAX, x != 0, axis, keepdims) if varies(x) else np.any(plain(x), axis, keepdims=keepdims)


def _mean(x: Operand, axis: Any = None, keepdims: bool = False) -> Operand:
    sums = total(x, axis, keepdims)
    return sums / (x.size / sums.size)


def _einsum(subscripts: str, *operands: Operand) -> Operand:
    """For operands that begin with `...` and repeat no letter."""
    if not any(map(varies, operands)):
        return np.einsum(subscripts, *map(plain, operands))
    written, kept = subscripts.replace("...", "").split("->")
    letters = list(dict.fromkeys(kept + written.replace(",", "")))
    product: Operand = 1.0
    for own, x in zip(written.split(","), operands, strict=True):
        x = x.reshape(x.shape + (1,) * (len(letters) - len(own)))
        order = [*own, *(letter for letter in letters if letter not in own)]
        places = [letters.index(letter) - len(letters) for letter in order]
        product = product * np.moveaxis(x, range(-len(letters), 0), places)
    return total(product, tuple(range(len(kept) - len(letters), 0)))


def _reshaping(function: Any, x: Operand, *more: Any, **options: Any) -> Operand:
    return reshape(x, function(np.broadcast_to(0, x.shape), *more, **options).shape)


def _take(x: Operand, positions: Operand, axis: int | None = None) -> Operand:
    return (
        arranging.gather(x, positions) if axis is None else arranging.rearranged(np.take, x, positions, axis)
    )


CALLS.update({name: partial(cellwise.cellwise, primitive) for name, primitive in CELLWISE.items()})
CALLS.update({own.name: partial(log_scale.compare, own) for own in cellwise.COMPARISONS})
CALLS.update({own.__name__: partial(_reshaping, own) for own in (np.squeeze, np.expand_dims)})
CALLS.update({own.__name__: partial(arranging.joined, own) for own in (np.stack, np.concatenate)})
CALLS.update(
    {
        own.__name__: partial(arranging.rearranged, own)
        for own in (
            np.transpose,
            np.swapaxes,
            np.moveaxis,
            np.diagonal,
            np.repeat,
            np.flip,
            np.take_along_axis,
        )
    }
)
CALLS.update(
    # Arithmetic.
    add=log_scale.add,
    subtract=log_scale.subtract,
    multiply=cellwise.multiply,
    divide=log_scale.divide,
    negative=cellwise.negative,
    power=_power,
    reciprocal=lambda x: 1 / x,
    absolute=lambda x: x if is_nonnegative(x) else cellwise.cellwise(cellwise.ABSOLUTE, x),
    fmax=np.maximum,
    fmin=np.minimum,
    hypot=lambda a, b: np.sqrt(a * a + b * b),
    clip=lambda x, low, high: np.minimum(high, np.maximum(x, low)),
    log=log_scale.log,
    log1p=log_scale.log1p,
    logaddexp=log_scale.logaddexp,
    sinh=lambda x: (np.expm1(x) - np.expm1(-x)) / 2,
    cosh=lambda x: (np.exp(x) + np.exp(-x)) / 2,
    arctanh=lambda x: (np.log1p(x) - np.log1p(-x)) / 2,
    tan=lambda x: np.sin(x) / np.cos(x),
    ndtr=lambda x: np.exp(log_normal_cdf(x)),
    erfc=lambda x: 2 * np.exp(log_normal_cdf(-math.sqrt(2) * x)),
    erf=lambda x: -np.expm1(math.log(2) + log_normal_cdf(-math.sqrt(2) * x)),
    # Truth values.
    where=cellwise.where,
    logical_and=partial(_logical, "logical_and", False),
    logical_or=partial(_logical, "logical_or", True),
    bitwise_and=np.logical_and,
    bitwise_or=np.logical_or,
    invert=np.logical_not,
    isfinite=lambda x: (x > -np.inf) & (x < np.inf),
    isnan=lambda x: ~(x >= -np.inf),
    any=_any,
    all=lambda x, axis=None, keepdims=False: ~_any(x == 0, axis, keepdims),
    # Reductions and linear algebra.
    sum=total,
    mean=_mean,
    prod=partial(reduced, PRODUCT),
    max=partial(reduced, MAX),
    min=lambda x, axis=None, keepdims=False: -reduced(MAX, -x, axis, keepdims),
    cumsum=algebra.cumsum,
    einsum=_einsum,
    matmul=algebra.matmul,
    cholesky=algebra.cholesky,
    inv=algebra.inverse,
    # Shapes and types.
    getitem=arranging.subscripted,
    take=_take,
    reshape=reshape,
    ravel=lambda x: reshape(x, -1),
    broadcast_to=broadcast,
    broadcast_arrays=lambda *xs: [broadcast(x, broadcast_shapes(*map(np.shape, xs))) for x in xs],
    astype=cellwise.converted,
    ones_like=lambda x: np.ones(x.shape, x.dtype),
    zeros_like=lambda x: np.zeros(x.shape, x.dtype),
    shape=lambda x: x.shape,
    ndim=lambda x: x.ndim,
    size=lambda x: x.size,
)
