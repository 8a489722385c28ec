"""A recorded array as a sum of parts, each times one number, with as many of the parts known as can be."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from plates.record.algebra import MATMUL
from plates.record.arranging import ASSEMBLE, BROADCAST, GATHER, RESHAPE, broadcast, compact
from plates.record.cellwise import ADD, DIVIDE, MULTIPLY, NEGATIVE, SUBTRACT
from plates.record.node import Node, Operand, apply, settled, varies

Term: TypeAlias = tuple[Operand, Operand]  # a weight with no axes, and a part

_MOST_TERMS, _MOST_STEPS = 32, 200


def terms(x: Operand) -> list[Term]:
    left = _MOST_STEPS  # so that shared subexpressions cannot make the walk long

    def of(x: Operand) -> list[Term]:
        nonlocal left
        if not varies(x):
            return [(1.0, settled(x))]
        if (number := compact(x)).size == 1:
            return [(number.reshape(()), np.broadcast_to(1.0, x.shape))]
        left -= 1
        found = _through(x, list(map(of, x.operands))) if left > 0 and x.primitive in _OPENED else []
        return (
            [(w, broadcast(part, x.shape)) for w, part in found]
            if 0 < len(found) <= _MOST_TERMS
            else [(1.0, x)]
        )

    return of(x)


_OPENED = {ADD, SUBTRACT, NEGATIVE, MULTIPLY, DIVIDE, MATMUL, RESHAPE, BROADCAST, GATHER, ASSEMBLE}


def _through(node: Node, sides: list[list[Term]]) -> list[Term]:
    """From the terms of its operands. There are none if it is not linear in them."""
    primitive, first, last = node.primitive, sides[0], sides[-1]
    if primitive in (ADD, SUBTRACT, NEGATIVE):
        negated = [(-weight, part) for weight, part in last]
        return negated if primitive is NEGATIVE else first + (last if primitive is ADD else negated)

    def made(*parts: Operand) -> Operand:
        return settled(apply(primitive, parts, node.shape, node.dtype, node.options))

    if len(sides) == 1:
        return [(weight, made(part)) for weight, part in first]
    known = [not any(varies(part) for _, part in side) for side in sides]
    if primitive is DIVIDE and known[1] and len(last) == 1:
        return [(weight / last[0][0], made(part, last[0][1])) for weight, part in first]
    if primitive is GATHER and not varies(node.operands[1]):
        return [(weight, made(part, node.operands[1])) for weight, part in first]
    if primitive in (MULTIPLY, MATMUL) and any(known) and len(first) * len(last) <= _MOST_TERMS:
        return [(one * other, made(a, b)) for one, a in first for other, b in last]
    return []
