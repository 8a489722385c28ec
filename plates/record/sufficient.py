"""Totals over many rows, taken through sufficient statistics where the record shows that there are some.

A total passes through sums and shared factors. The squares of what is affine in a few numbers, as a regression's
residuals are, then shrink to those of a triangular factor (QR), which loses no digits as the normal equations would.
"""

from __future__ import annotations

import numpy as np

from plates.record.algebra import MATMUL
from plates.record.arranging import BROADCAST, GATHER, RESHAPE, SUM, compact, total
from plates.record.cellwise import ADD, DIVIDE, MULTIPLY, NEGATIVE, SQUARE, SUBTRACT, WHERE
from plates.record.node import Node, Operand, batched, made_by, same, varies
from plates.runtime.arrays import Array

_FEWEST_ROWS = 64
_MOST_NUMBERS = 100
_MOST_CELLS = 2**26  # of a design matrix
_DEEPEST = 200  # operations


def summed(x: Operand, depth: int = _DEEPEST) -> Operand:
    """Of all its cells."""
    if not (varies(x) and x.operands and depth) or x.size < _FEWEST_ROWS:
        return total(x)
    primitive, a, b = x.primitive, x.operands[0], x.operands[-1]
    if primitive in (RESHAPE, BROADCAST, SUM, NEGATIVE):
        sums = summed(a, depth - 1)
        return -sums if primitive is NEGATIVE else sums * max(x.size / a.size, 1.0)
    if primitive in (ADD, SUBTRACT):
        first, second = (summed(own, depth // 2) * (x.size / own.size) for own in (a, b))
        return first + second if primitive is ADD else first - second
    if primitive is WHERE and a.size == 1:
        return np.where(
            a.reshape(()), *(summed(own, depth // 2) * (x.size / own.size) for own in x.operands[1:])
        )
    inner, factor = _without_shared_factor(x)
    if inner is not x:
        return factor * summed(inner, depth - 1)
    if primitive is SQUARE or (primitive is MULTIPLY and same(a, b)):
        inner, factor = _without_shared_factor(a)
        if varies(inner) and (short := _shortened(inner)) is not None:
            return total(np.square(factor * short))
    return total(x)


def _without_shared_factor(x: Node) -> tuple[Node, Operand]:
    while made_by(x, RESHAPE):
        x = x.operands[0]
    if made_by(x, MULTIPLY, DIVIDE):
        a, b = x.operands
        if compact(b).size == 1 and a.size == x.size:
            return a, compact(b).reshape(()) ** (1.0 if x.primitive is MULTIPLY else -1.0)
        if compact(a).size == 1 and b.size == x.size and x.primitive is MULTIPLY:
            return b, compact(a).reshape(())
    return x, 1.0


def _is_linear(node: Node) -> bool:
    moving = list(map(varies, node.operands))
    if node.primitive in (DIVIDE, GATHER):
        return not moving[1]
    return node.primitive in (ADD, SUBTRACT, NEGATIVE, RESHAPE, BROADCAST, SUM) or (
        node.primitive in (MULTIPLY, MATMUL) and not all(moving)
    )


def _shortened(x: Node) -> Operand | None:
    """A few numbers that have the same sum of squares."""
    most, sources, pending, seen = min(_MOST_NUMBERS, x.size**0.5), list[Node](), [x], {x}
    for node in pending:
        if node.size <= most:
            sources.append(node)
        elif not _is_linear(node) or len(pending) > _DEEPEST:
            return None
        else:
            pending += (
                new := [own for own in dict.fromkeys(filter(varies, node.operands)) if own not in seen]
            )
            seen.update(new)
    count = sum(node.size for node in sources)
    if count > most or (count + 1) * max(node.size for node in seen) > _MOST_CELLS:
        return None
    # A batch has a member for the coefficients of each number, and a last one for the constants.
    units = np.split(np.eye(count + 1), np.cumsum([node.size for node in sources]), axis=1)
    columns = {node: own.reshape(-1, *node.shape) for node, own in zip(sources, units, strict=False)}

    def of(node: Node) -> Array:
        if node not in columns:
            adding = node.primitive in (ADD, SUBTRACT)
            arrays = [
                of(own) if varies(own) else np.multiply.outer(units[-1][:, 0], own) if adding else own[None]
                for own in node.operands
            ]
            columns[node] = node.primitive.evaluate(node, *map(batched, [node] * 2, node.operands, arrays))
        return columns[node]

    design = of(x).reshape(count + 1, -1).T
    if not np.isfinite(design).all():
        return None
    triangle = np.asarray(np.linalg.qr(design, mode="r"))
    return triangle[:, :-1] @ np.concatenate([node.reshape(-1) for node in sources]) + triangle[:, -1]
