"""Interval arithmetic: what a node's cells must lie between, were there no rounding and no overflow."""

from __future__ import annotations

import math

import numpy as np

from plates.record import arranging, cellwise
from plates.record.node import Node, Operand, varies

Bounds = tuple[float, float]

TINY, HUGE = float(np.finfo(float).tiny), float(np.finfo(float).max)
BELOW_ONE = 1 - 2.0**-53
_ANY = (-math.inf, math.inf)
_FINITE = (
    -HUGE,
    HUGE,
)  # whatever overflows makes the density impossible in the end, and needs no test before
_DEEPEST = 40
_RANGES = {
    cellwise.EXP: (TINY, HUGE),
    cellwise.SOFTPLUS: (TINY, HUGE),
    cellwise.SIGMOID: (TINY, BELOW_ONE),
    cellwise.TANH: (-BELOW_ONE, BELOW_ONE),
    cellwise.LOG_NORMAL_CDF: (-HUGE, -TINY),
}
_COPIES = (arranging.RESHAPE, arranging.BROADCAST, arranging.GATHER, cellwise.AS_FLOAT, cellwise.CONSTANT)


def bounds_of(x: Operand, depth: int = _DEEPEST) -> Bounds:
    """A low end of `TINY` stands for anything above zero, and a high end of `HUGE` for anything finite."""
    if not varies(x):
        cells = arranging.compact(np.asarray(x))
        low, high = (float(cells.min()), float(cells.max())) if cells.size else _FINITE
        return _ANY if math.isnan(low) else (low, high)
    if x.bounds is None and depth:
        x.bounds = _from_operands(x, depth - 1)
    return x.bounds or _FINITE


def _from_operands(node: Node, depth: int) -> Bounds:
    primitive = node.primitive

    def of(place: int) -> Bounds:
        return bounds_of(node.operands[place], depth)

    if node.dtype.kind == "b":
        return 0.0, 1.0
    if primitive is cellwise.EXP and of(0)[1] <= 0:
        return TINY, 1.0
    if primitive is cellwise.EXPM1 and of(0)[1] <= 0:
        return -BELOW_ONE, min(of(0)[1], 0.0)
    if primitive in _RANGES:
        return _RANGES[primitive]
    if primitive in (*_COPIES, arranging.MAX) or (
        primitive is cellwise.AS_INTEGER and node.operands[0].dtype == bool
    ):
        return of(0)
    if primitive in (cellwise.WHERE, arranging.ASSEMBLE, cellwise.MAXIMUM, cellwise.MINIMUM):
        lows, highs = zip(*map(of, range(primitive is cellwise.WHERE, len(node.operands))), strict=True)
        return (max if primitive is cellwise.MAXIMUM else min)(lows), max(highs)
    if primitive is cellwise.NEGATIVE:
        return _negated(of(0))
    if primitive in (cellwise.ADD, cellwise.SUBTRACT):
        first, second = of(0), of(1) if primitive is cellwise.ADD else _negated(of(1))
        return _clipped(first[0] + second[0], first[1] + second[1], first, second)
    if primitive in (cellwise.MULTIPLY, cellwise.TIMES):
        return _product(of(0), of(1))
    if primitive is cellwise.DIVIDE and of(1)[0] > 0:
        return _product(of(0), _clipped(max(1 / of(1)[1], TINY), 1 / of(1)[0]))
    if primitive in (cellwise.SQUARE, cellwise.ABSOLUTE, cellwise.SQRT):
        return (TINY if of(0)[0] > 0 else 0.0), (1.0 if max(map(abs, of(0))) <= 1 else HUGE)
    if primitive in (cellwise.POWER, arranging.PRODUCT) and of(0)[0] >= 0:
        shrinks = of(0)[1] <= 1 and (primitive is arranging.PRODUCT or of(1)[0] >= 0)
        return (TINY if of(0)[0] > 0 else 0.0), (1.0 if shrinks else HUGE)
    if primitive is arranging.SUM:
        return _product(of(0), (node.operands[0].size / node.size,) * 2)
    return _FINITE


def _negated(bounds: Bounds) -> Bounds:
    return -bounds[1], -bounds[0]


def _clipped(low: float, high: float, *sources: Bounds) -> Bounds:
    """Infinite only if some operand can be."""
    if any(math.isinf(end) for source in sources for end in source):
        return _ANY if math.isnan(low + high) else (low, high)
    return max(low, -HUGE), min(high, HUGE)


def _product(first: Bounds, second: Bounds) -> Bounds:
    corners = [a * b if a and b else 0.0 for a in first for b in second]
    low = max(min(corners), TINY) if first[0] > 0 and second[0] > 0 else min(corners)
    return _clipped(low, max(low, *corners), first, second)


def is_nonnegative(x: Operand) -> bool:
    return bounds_of(x)[0] >= 0


def is_chance(x: Operand) -> bool:
    return is_nonnegative(x) and bounds_of(x)[1] <= 1
