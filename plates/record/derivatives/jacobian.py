"""Sparse forward-mode differentiation (Griewank and Walther, 2008, chapter 7).

Where a Jacobian has entries is known at once, and their values are more nodes of the record. A row of data reads few
cells, so the work grows with the rows. The Jacobian of a gradient is a Hessian, which can be differentiated in turn.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plates.record.algebra import LARGE_SIDE, MATMUL, matmul
from plates.record.arranging import (
    ASSEMBLE,
    GATHER,
    MAX,
    PRODUCT,
    RESHAPE,
    SCATTER,
    SUM,
    broadcast,
    cell_numbers,
    compact,
    gather,
    scatter,
    total,
)
from plates.record.cellwise import TIMES, WHERE, times
from plates.record.node import Node, Operand, Unrecordable, as_operand, same, settled, varies
from plates.record.replay import in_order
from plates.runtime.arrays import Array, Shape
from plates.runtime.numbering import numbered

_MOST_PARTS = 12  # that one node's Jacobian is kept in


class Entries(NamedTuple):
    """Part of a Jacobian. `rows` are flat positions in a node, or None for each of its cells in turn."""

    rows: Array | None
    columns: Array
    values: Operand

    @property
    def cells(self) -> Array:
        return np.arange(len(self.columns)) if self.rows is None else self.rows


@np.errstate(all="ignore")
def jacobians(
    outputs: Sequence[Operand], inputs: Sequence[Node], reads: bool = False, most: int = 2**25
) -> list[list[Entries]]:
    """For each output, parts that add up to its Jacobian. The columns number all the inputs' cells in turn.

    With `reads`, only the entries' places count, and they include what is read by a step such as a comparison.
    Raises `Unrecordable` if some node would have more than `most` entries.
    """
    starts = np.cumsum([0, *(node.size for node in inputs)])
    found = {
        node: [Entries(None, start + np.arange(node.size), broadcast(1.0, (node.size,)))]
        for node, start in zip(inputs, starts, strict=False)
    }
    for node in in_order(outputs):
        if node not in found and (reads or node.dtype.kind == "f"):
            parts = [
                part
                for place, operand in enumerate(node.operands)
                if type(operand) is Node and found.get(operand)
                for part in _pushed(node, place, found[operand], reads, most)
            ]
            found[node] = _merged(parts, node.size)
    return [found.get(output, []) if varies(output) else [] for output in outputs]


def _pushed(node: Node, place: int, parts: list[Entries], reads: bool, most: int) -> Iterator[Entries]:
    """The share of a node's Jacobian that comes through one operand."""
    primitive, operand = node.primitive, node.operands[place]
    for part in parts:
        if primitive is RESHAPE:
            yield part
        elif primitive.cellwise:
            pullback = primitive.pullbacks[place] if place < len(primitive.pullbacks) else None
            if operand.size < node.size and (reads or pullback):
                part = _picked(part, _spread(operand, node.shape), operand.size, most)
            if reads:
                yield part
            elif pullback:
                masks = primitive is WHERE or (primitive is TIMES and place == 1)
                yield _scaled(part, broadcast(pullback(broadcast(1.0, node.shape), node), node.shape), masks)
        elif primitive is GATHER and not varies(node.operands[1]):
            yield _picked(part, node.operands[1].ravel(), operand.size, most)
        elif primitive is SCATTER and not varies(node.operands[1]):
            yield _added(part, node.operands[1].ravel(), node.size)
        elif primitive in (SUM, MAX, PRODUCT):
            if primitive is not SUM and not reads:
                part = _scaled(part, primitive.pullbacks[0](broadcast(1.0, node.shape), node), masks=True)  # type: ignore[misc]
            yield _added(part, _spread(node, operand.shape), node.size)
        elif primitive is ASSEMBLE:
            yield part._replace(rows=node.options[place][part.cells])
        elif primitive is MATMUL:
            yield _through_product(node, place, part, most)
        else:
            raise Unrecordable(f"its {primitive.name} has no sparse derivative")


def _spread(x: Operand, shape: Shape) -> Array:
    """The cell that each of a larger shape's gets when `x` is broadcast."""
    return np.broadcast_to(cell_numbers(x), shape).reshape(-1)


def _scaled(part: Entries, slopes: Operand, masks: bool) -> Entries:
    """If the slopes are `masks`, a zero among them wins over a derivative that is undefined."""
    slopes = slopes.reshape(-1) if part.rows is None else gather(slopes, part.rows)
    return part._replace(values=settled(times(slopes, part.values) if masks else times(part.values, slopes)))


def _picked(part: Entries, positions: Array, size: int, most: int) -> Entries:
    """The Jacobian of the cells at these positions, among `size`."""
    if part.rows is None and size == 1:
        return Entries(
            None, broadcast(part.columns, positions.shape), broadcast(part.values, positions.shape)
        )
    if part.rows is None:
        return Entries(None, part.columns[positions], gather(part.values, positions))
    counts = np.bincount(part.rows, minlength=size)
    lengths = counts[positions]
    _afford(lengths.sum(), most)
    rows = np.repeat(np.arange(len(positions)), lengths)
    shifts = (np.cumsum(counts) - counts)[positions] - (np.cumsum(lengths) - lengths)
    chosen = np.argsort(part.rows, kind="stable")[np.arange(len(rows)) + shifts[rows]]
    return Entries(None if (lengths == 1).all() else rows, part.columns[chosen], gather(part.values, chosen))


def _added(part: Entries, targets: Array, size: int) -> Entries:
    """The Jacobian of `size` sums, given the one that each cell goes to."""
    if size == 1 and len(compact(part.columns)) == 1:
        return Entries(None, part.columns[:1], total(part.values, keepdims=True))
    if part.rows is None and (part.columns[1:] > part.columns[:-1]).all():
        return part._replace(rows=targets)
    return coalesced([part._replace(rows=targets if part.rows is None else targets[part.rows])], size)


def _through_product(node: Node, place: int, part: Entries, most: int) -> Entries:
    left, right = node.operands
    shape = (*node.shape[:-1], left.shape[-1], node.shape[-1])
    inner, entries = left.shape[-1], len(part.columns)
    if node.operands[place].size == inner and entries > LARGE_SIDE * inner:
        columns, slots = numbered(part.columns)
        if 4 * entries > inner * len(columns):  # so dense that entry by entry would take the side's cube
            _afford(node.size * len(columns), most)
            block = scatter(part.values, part.cells * len(columns) + slots, (inner, len(columns)))
            matrix = left.reshape(-1, inner) if place else right.mT.reshape(-1, inner)
            rows = np.repeat(np.arange(node.size), len(columns))
            return Entries(rows, np.tile(columns, node.size), matmul(matrix, block).reshape(-1))
    _afford(math.prod(shape), most)
    cells = (
        cell_numbers(left)[..., None],
        cell_numbers(right)[..., None, :, :],
        cell_numbers(node)[..., None, :],
    )
    own, other, targets = (np.broadcast_to(cells[k], shape).ravel() for k in (place, 1 - place, 2))
    if not varies(factors := node.operands[1 - place]):  # zeros in a design matrix link nothing
        kept = factors.ravel()[other] != 0
        own, other, targets = own[kept], other[kept], targets[kept]
    part = _scaled(_picked(part, own, node.operands[place].size, most), gather(factors, other), masks=True)
    return _added(part, targets, node.size)


def _afford(count: int, most: int) -> None:
    if count > most:
        raise Unrecordable(f"its derivatives have over {most:,} entries")


def coalesced(parts: Sequence[Entries], size: int) -> Entries:
    """As one part, with each place once, in order of row and column. The node has `size` cells."""
    width = max((int(part.columns.max(initial=0)) for part in parts), default=0) + 1
    keys = [part.cells * width + part.columns for part in parts]
    distinct, slots = numbered(np.concatenate([np.zeros(0, int), *keys]))
    values: Operand = np.zeros(len(distinct))
    for part, own in zip(parts, np.split(slots, np.cumsum([len(key) for key in keys])), strict=False):
        alone = len(own) == len(distinct) and (np.diff(own) == 1).all()
        values = values + (part.values if alone else scatter(part.values, own, distinct.shape))
    rows, columns = np.divmod(distinct, width)
    return Entries(
        None if np.array_equal(rows, np.arange(size)) else rows, columns, as_operand(settled(values))
    )


def _merged(parts: list[Entries], size: int) -> list[Entries]:
    """Parts that have the same places are added."""
    found: list[Entries] = []
    for part in (part for part in parts if len(part.columns)):
        for number, other in enumerate(found):
            if same(part[:2], other[:2]):
                found[number] = other._replace(values=other.values + part.values)
                break
        else:
            found.append(part)
    return found if len(found) <= _MOST_PARTS else [coalesced(found, size)]
