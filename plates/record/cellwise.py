"""The primitives that go cell by cell, each with its derivatives."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from plates.record.arranging import broadcast, compact
from plates.record.node import Node, Operand, Primitive, apply, as_operand, is_literal, made_by, plain, varies
from plates.runtime.arrays import Array, broadcast_shapes

_GLANCE = 32  # cells that mostly show an array not to be constant
_FEW = 2_000  # up to this many values go through `math`, which spares small models the import of scipy

CELLWISE: dict[str, Primitive] = {}


def special() -> Any:
    """`scipy.special`, which is slow to import."""
    return importlib.import_module("scipy.special")


def with_slopes(name: str, function: Callable[..., Any], *slopes: Callable[..., Operand] | None) -> Primitive:
    """`slopes[i](result, *operands)` is the derivative by operand i."""

    def pullback(slope: Callable[..., Operand], flow: Operand, node: Node) -> Operand:
        return times(flow, slope(node, *node.operands))

    pullbacks = [slope and partial(pullback, slope) for slope in slopes]
    return Primitive(name, lambda node, *arrays: function(*arrays), pullbacks, cellwise=True)


def _primitive(name: str, function: Callable[..., Any], *slopes: Callable[..., Operand] | None) -> Primitive:
    CELLWISE[name] = with_slopes(name, function, *slopes)
    return CELLWISE[name]


@cache
def _result_type(primitive: Primitive, *dtypes: Any) -> Any:
    if primitive in (DIGAMMA, LOG_NORMAL_CDF):  # asking would import scipy, which native code does without
        return float
    return primitive.evaluate(None, *(np.ones(1, dtype) for dtype in dtypes)).dtype


def cellwise(primitive: Primitive, *operands: Operand) -> Operand:
    """Computed once for all the cells that every operand only repeats."""
    if Node not in map(type, operands):
        return primitive.evaluate(None, *operands)
    operands = tuple(map(as_operand, operands))
    shape, operands = broadcast_shapes(*(item.shape for item in operands)), tuple(map(compact, operands))
    own = broadcast_shapes(*(item.shape for item in operands))
    dtype = _result_type(primitive, *(item.dtype for item in operands))
    return broadcast(apply(primitive, operands, own, dtype), shape)


def _zero_wins(a: Array, b: Array) -> Array:
    product = np.multiply(a, b)
    return np.where(a == 0, 0.0, product) if math.isnan(product.sum()) else product


def _as_counts(x: Array) -> tuple[Array, Array] | None:
    """If many cells are small counts plus one number: a short table of their values, and each one's place in it."""
    if np.size(x) <= _FEW or not (abs((x.flat[:_GLANCE] - x.flat[0] + 0.5) % 1 - 0.5) < 1e-9).all():
        return None
    if not x.max() - (least := x.min()) < _FEW - 1:
        return None
    places = (x - (least - 0.5)).astype(int)
    table = np.full(places.max() + 1, least)
    table[places] = x
    return (table, places) if (table[places] == x).all() else None


def _tabulated(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    return lambda x: function(counted[0])[counted[1]] if (counted := _as_counts(x)) else function(x)


def _gammaln(x: Array) -> Array:
    if np.size(x) <= _FEW:
        values = np.ravel(x).tolist()
        if all(0 < value < 1e300 for value in values):
            return np.reshape(list(map(math.lgamma, values)), np.shape(x))
    elif counted := _as_counts(x):
        return _gammaln(counted[0])[counted[1]]
    return np.asarray(special().gammaln(x))


@np.errstate(over="ignore")
def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(np.negative(x))))


def _softplus(x: Array) -> Array:
    tail = np.asarray(np.copysign(x, -1.0))
    np.log1p(np.exp(tail, out=tail), out=tail)
    return np.asarray(np.add(tail, np.maximum(x, 0.0), out=tail))


def _normal_hazard(log_cdf: Operand, x: Operand) -> Operand:
    return np.exp(x * x / -2 - math.log(2 * math.pi) / 2 - log_cdf)


ADD = _primitive("add", np.add, lambda y, a, b: 1, lambda y, a, b: 1)
SUBTRACT = _primitive("subtract", np.subtract, lambda y, a, b: 1, lambda y, a, b: -1)
MULTIPLY = _primitive("multiply", np.multiply, lambda y, a, b: b, lambda y, a, b: a)
TIMES = _primitive("times", _zero_wins, lambda y, a, b: b, lambda y, a, b: a)
DIVIDE = _primitive("divide", np.divide, lambda y, a, b: 1 / b, lambda y, a, b: y * (-1 / b))
POWER = _primitive(
    "power", np.power, lambda y, a, b: times(b, a ** (b - 1.0)), lambda y, a, b: times(y, np.log(a))
)
NEGATIVE = _primitive("negative", np.negative, lambda y, x: -1)
SQUARE = _primitive("square", np.square, lambda y, x: 2 * x)
SQRT = _primitive("sqrt", np.sqrt, lambda y, x: 0.5 / y)
ABSOLUTE = _primitive("absolute", np.absolute, lambda y, x: np.sign(x))
EXP = _primitive("exp", np.exp, lambda y, x: y)
EXPM1 = _primitive("expm1", np.expm1, lambda y, x: np.exp(x))
LOG = _primitive("log", np.log, lambda y, x: 1 / x)
LOG1P = _primitive("log1p", np.log1p, lambda y, x: 1 / (1 + x))
SIGMOID: Primitive = _primitive("expit", _sigmoid, lambda y, x: y * sigmoid(-x))
SOFTPLUS = _primitive("softplus", _softplus, lambda y, x: sigmoid(x))
TANH = _primitive("tanh", np.tanh, lambda y, x: 1 - cellwise(SQUARE, y))
GAMMALN = _primitive("gammaln", _gammaln, lambda y, x: cellwise(DIGAMMA, x))
DIGAMMA: Primitive = _primitive(
    "psi", _tabulated(lambda x: special().digamma(x)), lambda y, x: cellwise(TRIGAMMA, x)
)
TRIGAMMA: Primitive = _primitive(
    "trigamma", _tabulated(lambda x: special().zeta(2, x)), lambda y, x: cellwise(TETRAGAMMA, x)
)
TETRAGAMMA: Primitive = _primitive("tetragamma", lambda x: -2 * special().zeta(3, x))
LOG_NORMAL_CDF = _primitive("log_ndtr", lambda x: special().log_ndtr(x), _normal_hazard)
MAXIMUM = _primitive("maximum", np.maximum, lambda y, a, b: a >= b, lambda y, a, b: a < b)
# At a tie it follows the operand that the maximum does not, so that a smooth function of both has its right slope.
MINIMUM = _primitive("minimum", np.minimum, lambda y, a, b: a < b, lambda y, a, b: a >= b)
CONSTANT = _primitive("constant", lambda x: x)  # no derivative passes through it
AS_FLOAT = _primitive("as_float", lambda x: x.astype(float))
AS_INTEGER = _primitive("as_integer", lambda x: x.astype(np.int64))
_primitive("sin", np.sin, lambda y, x: np.cos(x))
_primitive("cos", np.cos, lambda y, x: -np.sin(x))
_primitive("arctan", np.arctan, lambda y, x: 1 / (1 + x * x))
_primitive("remainder", np.remainder, lambda y, a, b: 1, lambda y, a, b: -np.floor(a / b))
for _function in np.sign, np.floor, np.logical_and, np.logical_or, np.logical_not:
    _primitive(_function.__name__, _function)
COMPARISONS = [
    _primitive(function.__name__, function)
    for function in (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
]
WHERE = CELLWISE["where"] = Primitive(
    "where",
    lambda node, test, then, otherwise: np.where(test, then, otherwise),
    [
        None,
        lambda flow, node: where(node.operands[0], flow, 0.0),
        lambda flow, node: where(node.operands[0], 0.0, flow),
    ],
    cellwise=True,
)


# Functions that numpy lacks. They take arrays and nodes alike.

sigmoid: Callable[[Operand], Operand] = partial(cellwise, SIGMOID)
softplus = partial(cellwise, SOFTPLUS)
gammaln = partial(cellwise, GAMMALN)
digamma = partial(cellwise, DIGAMMA)
log_normal_cdf = partial(cellwise, LOG_NORMAL_CDF)


def times(a: Operand, b: Operand) -> Operand:
    """The product, which is zero where `a` is even if `b` is infinite or undefined there."""
    if Node not in (type(a), type(b)):
        return _zero_wins(a, b)
    a, b = as_operand(a), as_operand(b)
    if not varies(a) and compact(plain(a)).all():
        return multiply(a, b)
    if not varies(b) and np.isfinite(compact(plain(b))).all():
        return multiply(a, b)
    return cellwise(TIMES, a, b)


# Operations that skip what would change nothing.


def is_always(operand: Operand, number: float) -> bool:
    if not is_literal(operand):
        return False
    cells = compact(np.asarray(operand))
    return bool((cells.flat[:_GLANCE] == number).all() and (cells.size <= _GLANCE or (cells == number).all()))


def like(kept: Operand, *others: Operand) -> Operand:
    """One operand, in the shape and type that an operation with the others would have."""
    operands = [as_operand(item) for item in (kept, *others)]
    shape = broadcast_shapes(*(item.shape for item in operands))
    return broadcast(converted(operands[0], np.result_type(*(item.dtype for item in operands))), shape)


def converted(x: Operand, dtype: Any) -> Operand:
    if type(x) is not Node:
        return x.astype(dtype, copy=False)
    kind = np.dtype(dtype).kind
    if kind == x.dtype.kind:
        return x
    return x != 0 if kind == "b" else cellwise(AS_FLOAT if kind == "f" else AS_INTEGER, x)


def add(a: Operand, b: Operand) -> Operand:
    if is_always(a, 0) or is_always(b, 0):
        return like(b, a) if is_always(a, 0) else like(a, b)
    return cellwise(ADD, a, b)


def negative(x: Operand) -> Operand:
    return x.operands[0] if made_by(x, NEGATIVE) else cellwise(NEGATIVE, x)


def multiply(a: Operand, b: Operand) -> Operand:
    for factor, other in (a, b), (b, a):
        if is_always(factor, 1):
            return like(other, factor)
        if is_always(factor, -1):
            return negative(like(other, factor))
    return cellwise(MULTIPLY, a, b)


def where(test: Operand, then: Operand, otherwise: Operand) -> Operand:
    test, then, otherwise = as_operand(test, bool), as_operand(then), as_operand(otherwise)
    shape = broadcast_shapes(test.shape, then.shape, otherwise.shape)
    if is_always(test, True) or is_always(test, False):
        return broadcast(like(then, otherwise) if is_always(test, True) else like(otherwise, then), shape)
    if varies(then) and varies(otherwise) and not varies(test):
        for sign, negated, other in (1, then, otherwise), (-1, otherwise, then):
            if made_by(negated, NEGATIVE) and negated.operands[0] is other:
                return other * (sign - 2.0 * sign * plain(test))  # a product is quicker than a choice
    shared = made_by(then, NEGATIVE, SOFTPLUS, LOG, LOG_NORMAL_CDF) and made_by(otherwise, then.primitive)
    if shared and min(then.size, otherwise.size) == math.prod(shape):  # one evaluation in place of two
        return cellwise(then.primitive, where(test, then.operands[0], otherwise.operands[0]))
    return cellwise(WHERE, test, then, otherwise)
