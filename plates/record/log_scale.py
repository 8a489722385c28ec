"""Logarithms taken inside an expression, so that nothing rounds to 0, 1 or infinity on the way.

Families and models simply write `log(p)` and `log1p(-p)`. The rules here are the only place that knows
what to do when `p` is a `sigmoid`, a `softmax`, a power, or a sum, product or difference of those.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from plates.record import arranging, cellwise
from plates.record.arranging import ASSEMBLE, BROADCAST, GATHER, MAX, PRODUCT, RESHAPE, SUM
from plates.record.bounds import BELOW_ONE, HUGE, TINY, bounds_of, is_chance, is_nonnegative
from plates.record.cellwise import (
    ADD,
    DIVIDE,
    EXP,
    EXPM1,
    LOG,
    LOG_NORMAL_CDF,
    MAXIMUM,
    MINIMUM,
    MULTIPLY,
    NEGATIVE,
    POWER,
    SIGMOID,
    SOFTPLUS,
    SQRT,
    SQUARE,
    SUBTRACT,
    TANH,
    WHERE,
    is_always,
    like,
    sigmoid,
    softplus,
    times,
)
from plates.record.node import (
    KNOWN,
    Node,
    Operand,
    Primitive,
    apply,
    as_operand,
    formula,
    is_literal,
    made_by,
    plain,
    same,
    varies,
)
from plates.runtime.arrays import broadcast_shapes

_DEEPEST = 40  # operations that a logarithm is moved through
_NEGLIGIBLE = -37.0  # the log of what cannot be added to one
_MOVES = (RESHAPE, BROADCAST, GATHER, ASSEMBLE, WHERE)


def has_log(x: Operand, depth: int = _DEEPEST) -> bool:
    """Whether its logarithm can be had more exactly than from its value."""
    if type(x) is not Node or not depth:
        return False
    if x.has_log is None:
        primitive, operands = x.primitive, x.operands
        complement = primitive is SUBTRACT and made_by(operands[1], KNOWN) and is_always(operands[0], 1)
        complement = complement or (primitive is NEGATIVE and made_by(operands[0], EXPM1))
        if complement or primitive in (EXP, SIGMOID, SOFTPLUS, POWER):
            x.has_log = True
        elif primitive in (
            *_MOVES,
            SQRT,
            MULTIPLY,
            DIVIDE,
            ADD,
            SUBTRACT,
            SUM,
            SQUARE,
            MAXIMUM,
            MINIMUM,
            MAX,
        ):
            x.has_log = any(has_log(item, depth - 1) for item in operands) and _signs_allow(x)
        else:
            x.has_log = primitive is PRODUCT and is_nonnegative(operands[0])
    return x.has_log


def _signs_allow(x: Node) -> bool:
    if x.primitive in (*_MOVES, SQRT) or all(map(is_nonnegative, x.operands)):
        return True
    return x.primitive in (MULTIPLY, DIVIDE) and any(bounds_of(item)[0] > 0 for item in x.operands)


def forgetting(x: Operand) -> Operand:
    """The same numbers, whose logarithm is to be taken plainly: a sum that is near one gains nothing inside."""
    if type(x) is Node:
        x.has_log, x.bounds = False, (TINY, HUGE)
    return x


def rounded_to(x: Operand, numbers: Any) -> Operand:
    """These numbers in place of those of `x`, with its exact logarithm if it is a formula."""
    if type(x) is not Node:
        return np.asarray(numbers)
    x.value = numbers
    return x


def log(x: Operand) -> Operand:
    if not has_log(x):
        return cellwise.cellwise(LOG, x)
    if x.log is None:
        x.log = _log_inside(x)
    return x.log


def _inside(x: Node, change: Any) -> Operand:
    """A node that only moves or chooses cells, with `change` applied to them beforehand."""
    if x.primitive is GATHER:
        return arranging.gather(change(x.operands[0]), x.operands[1])
    if x.primitive is WHERE:
        return cellwise.where(x.operands[0], *map(change, x.operands[1:]))
    if x.primitive in (RESHAPE, BROADCAST):
        move = arranging.reshape if x.primitive is RESHAPE else arranging.broadcast
        return move(change(x.operands[0]), x.shape)
    return apply(x.primitive, [change(item) for item in x.operands], x.shape, float, x.options)


def _log_inside(x: Node) -> Operand:
    primitive, a, b = x.primitive, x.operands[0], x.operands[-1]
    if primitive in (*_MOVES, MAXIMUM, MINIMUM, MAX):
        return _inside(x, log)
    if primitive is EXP:
        return like(a, 0.0)
    if primitive is NEGATIVE:
        return log_one_less_exp(a.operands[0])
    if primitive is SIGMOID:
        return -softplus(-like(a, 0.0))
    if primitive is SOFTPLUS:
        return np.where(a < _NEGLIGIBLE, a, cellwise.cellwise(LOG, x))
    if primitive in (SQRT, SQUARE):
        return log(a) * (0.5 if primitive is SQRT else 2.0)
    if primitive is POWER:
        return np.where(a >= 0, times(b, log(abs(a))), cellwise.cellwise(LOG, x))
    if primitive in (MULTIPLY, DIVIDE):
        return log(a) + log(b) if primitive is MULTIPLY else log(a) - log(b)
    if primitive is ADD:
        return logaddexp(log(a), log(b))
    if primitive is SUM:
        return logsumexp(log(a), x.options, keepdims=True)
    if primitive is PRODUCT:
        return arranging.total(log(a), x.options, keepdims=True)
    if is_always(a, 1):
        return like(log_complement(b), x)
    if _has_logit(a) and _has_logit(b):  # as between the cut points of an ordered logit
        return log(a) + log_complement(b) + log_one_less_exp(_logit(b) - _logit(a))
    if is_chance(a) and is_chance(b):  # near one, the difference is that of what each lacks
        return np.where(b < 0.5, log_less(log(a), log(b)), log_less(log_complement(b), log_complement(a)))
    return log_less(log(a), log(b))


def _has_logit(x: Operand) -> bool:
    return made_by(x, SIGMOID) or (made_by(x, RESHAPE, BROADCAST, GATHER) and _has_logit(x.operands[0]))


def _logit(x: Node) -> Operand:
    return like(x.operands[0], 0.0) if x.primitive is SIGMOID else _inside(x, _logit)


def log_less(first: Operand, second: Operand) -> Operand:
    """log(exp(first) - exp(second)), even if rounding has made the second the larger."""
    return np.where(second > -np.inf, first + log_one_less_exp(np.minimum(second - first, 0.0)), first)


def log_one_less_exp(z: Operand) -> Operand:
    if made_by(z, LOG_NORMAL_CDF):
        return cellwise.log_normal_cdf(-z.operands[0])
    found = np.where(
        z < -0.7, cellwise.cellwise(cellwise.LOG1P, -np.exp(z)), cellwise.cellwise(LOG, -np.expm1(z))
    )
    if made_by(z, NEGATIVE) and has_log(z.operands[0]):
        return np.where(z > -np.exp(_NEGLIGIBLE), log(z.operands[0]), found)
    return found


def log_complement(x: Operand) -> Operand:
    """log(1 - x)"""
    if not has_log(x):
        return cellwise.cellwise(cellwise.LOG1P, -like(x, 0.0))
    if x.primitive in _MOVES:
        return _inside(x, log_complement)
    if x.primitive is NEGATIVE:
        return like(x.operands[0].operands[0], 0.0)
    if (rest := _shortfall(np.ones(()), x)) is not None:
        return log(rest)
    return log_one_less_exp(log(x)) if is_nonnegative(x) else cellwise.cellwise(cellwise.LOG1P, -x)


def _shortfall(top: Operand, x: Operand) -> Operand | None:
    """`top - x` as a sum of positive parts, where `x` is made of a sigmoid: as for `c + (1 - c) * sigmoid(z)`."""
    if not has_log(x):
        return None
    primitive, operands = x.primitive, x.operands
    if primitive in (SIGMOID, *_MOVES) and is_literal(top) and is_chance(x) and bounds_of(top)[0] > 1 - 1e-15:
        rest = (
            sigmoid(-like(operands[0], 0.0)) if primitive is SIGMOID else np.exp(formula(log_complement(x)))
        )
        return np.where(plain(top) > 1 + 1e-15, plain(top) - 1, 0.0) + rest
    if primitive is SUBTRACT and _equal(top, operands[0]):
        return like(operands[1], x)
    if primitive is DIVIDE and is_literal(operands[1]) and bounds_of(operands[1])[0] > 0:
        primitive, operands = MULTIPLY, (operands[0], 1 / plain(operands[1]))
    for other, own in (operands, operands[::-1]) if primitive in (ADD, MULTIPLY) else ():
        if primitive is ADD:
            rest = _shortfall(top - other, own)
        elif _equal(top, other):
            rest = _shortfall(np.ones(()), own)
        else:
            scalable = is_literal(top) and is_literal(other) and bounds_of(other)[0] > 0
            rest = _shortfall(plain(top) / plain(other), own) if scalable else None
        if rest is not None:
            return rest if primitive is ADD else other * rest
    return None


def _equal(a: Operand, b: Operand) -> bool:
    return bool(np.all(plain(a) == plain(b))) if is_literal(a) and is_literal(b) else same(a, b)


def log1p(x: Operand) -> Operand:
    if made_by(x, NEGATIVE):
        return log_complement(x.operands[0])
    return softplus(x.operands[0]) if made_by(x, EXP) else cellwise.cellwise(cellwise.LOG1P, x)


def logaddexp(a: Operand, b: Operand) -> Operand:
    if is_always(a, 0) or is_always(b, 0):
        return softplus(a + b)
    top = np.maximum(a, b)
    return np.where(top > -np.inf, top + softplus(np.minimum(a, b) - top), -np.inf)


def logsumexp(x: Operand, axis: Any, keepdims: bool = False) -> Operand:
    top = arranging.reduced(MAX, x := as_operand(x, float), axis, keepdims=True)
    peak = cellwise.cellwise(cellwise.CONSTANT, np.clip(top, -HUGE, HUGE))
    found = cellwise.cellwise(LOG, np.sum(np.exp(x - peak), axis=axis, keepdims=True)) + peak
    return found if keepdims else np.squeeze(found, axis)


def log_softmax(x: Operand) -> Operand:
    """Over the last axis. The largest cell is left out of the sum, so that its logarithm keeps its digits."""
    shifted = x - np.clip(np.max(x, axis=-1, keepdims=True), -HUGE, HUGE)
    tied = np.sum(shifted == 0, axis=-1, keepdims=True) > 1
    largest = (shifted == 0) & ~tied
    others = np.sum(np.where(largest, 0.0, np.exp(shifted)), axis=-1, keepdims=True) - tied
    found = np.where(largest, 0.0, shifted) - cellwise.cellwise(cellwise.LOG1P, others)
    if varies(found):
        found.bounds = bounds_of(found)[0], 0.0
    return found


# Other spellings of a sigmoid.


def add(a: Operand, b: Operand) -> Operand:
    for one, other in (a, b), (b, a):
        if made_by(other, TANH) and is_always(one, 1):
            return like(2 * sigmoid(2.0 * other.operands[0]), one)
    return cellwise.add(a, b)


def subtract(a: Operand, b: Operand) -> Operand:
    if is_always(b, 0):
        return like(a, b)
    if made_by(b, EXP) and made_by(b.operands[0], LOG_NORMAL_CDF) and is_always(a, 1):
        return like(np.exp(log_one_less_exp(b.operands[0])), a)
    if made_by(b, SIGMOID, TANH) and is_always(a, 1):
        z = like(b.operands[0], 0.0)
        return like(sigmoid(-z) if b.primitive is SIGMOID else 2 * sigmoid(-2 * z), a)
    return cellwise.cellwise(SUBTRACT, a, b)


def divide(a: Operand, b: Operand) -> Operand:
    if is_always(b, 1):
        return like(a, b, 0.0)
    if made_by(b, ADD) and any(made_by(item, EXP) for item in b.operands) and has_log(b):
        for own, other in b.operands, b.operands[::-1]:
            if same(a, own):
                return sigmoid(formula(log(own) - log(other)))
    if _is_sum(b) and has_log(a) and has_log(b) and is_nonnegative(a) and bounds_of(b)[1] >= HUGE:
        return np.exp(formula(log(a) - log(b)))  # a softmax written out, whose parts may overflow
    return cellwise.cellwise(DIVIDE, a, b)


def _is_sum(x: Operand) -> bool:
    return made_by(x, ADD, SUM) or (made_by(x, RESHAPE, BROADCAST) and _is_sum(x.operands[0]))


# Comparisons.


def compare(primitive: Primitive, a: Operand, b: Operand) -> Operand:
    """Settled at once if the bounds decide it. Known numbers that have rounded to a tie go by their logs."""
    a, b = as_operand(a), as_operand(b)
    if varies(a) or varies(b):
        (low, high), (other_low, other_high) = bounds_of(a), bounds_of(b)
        outcomes = {bool(primitive.evaluate(None, *pair)) for pair in ((low, other_high), (high, other_low))}
        ordered = primitive.name not in ("equal", "not_equal")
        if len(outcomes) == 1 and (ordered or high < other_low or other_high < low):
            return np.broadcast_to(outcomes.pop(), broadcast_shapes(a.shape, b.shape))
        return cellwise.cellwise(primitive, a, b)
    if sides := _nearer_sides(a, b):
        return compare(primitive, *sides)
    if sides := _nearer_sides(b, a):
        return compare(primitive, *sides[::-1])
    found = primitive.evaluate(None, first := plain(a), second := plain(b))
    if has_log(a) or has_log(b):
        tied = (first == second) & ((first <= TINY) | (abs(first - 1) <= 1 - BELOW_ONE) | (first >= HUGE))
        if tied.any() and not np.isnan(margin := plain(gap(a, b)))[tied].all():
            return np.where(tied & ~np.isnan(margin), primitive.evaluate(None, margin, 0), found)
    return found


def _nearer_sides(a: Operand, b: Operand) -> tuple[Operand, ...] | None:
    """Two formulas that compare as `a` and `b` do, and have been rounded less."""
    if made_by(a, TANH) and made_by(b, TANH):
        return a.operands[0], b.operands[0]
    if made_by(a, SUBTRACT) and is_always(b, 0) and b.size == 1:
        return a.operands if np.isfinite(plain(a)).all() or all(map(has_log, a.operands)) else None
    if made_by(a, DIVIDE) and is_always(b, 1) and b.size == 1 and all(map(has_log, a.operands)):
        return a.operands if (plain(log(a.operands[1])) > -np.inf).all() else None
    return None


@np.errstate(all="ignore")
def gap(a: Operand, b: Operand) -> Operand:
    """Something smooth with the sign of `a - b`, which does not vanish where both have rounded alike."""
    if not (has_log(a) or has_log(b)) or not (is_nonnegative(a) and is_nonnegative(b)):
        return a - b
    first, second = log(a), log(b)
    if is_chance(a) and is_chance(b) and (_is_sigmoid(a) or _is_sigmoid(b)):
        first, second = first - log_complement(a), second - log_complement(b)
    elif (rounded := (plain(a) == 1) & (plain(b) == 1)).any():  # their logs differ only by rounding
        first = np.where(rounded, second, first)
    return np.where(plain(first) == plain(second), 0.0, first - second)


def _is_sigmoid(x: Operand) -> bool:
    return made_by(x, SIGMOID, EXP) or (made_by(x, *_MOVES) and any(map(_is_sigmoid, x.operands)))
