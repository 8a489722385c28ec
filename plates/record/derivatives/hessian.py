"""The dense Hessian of a sum over rows by a few inputs, as Xᵀ W X wherever they enter through a linear predictor.

Each product of a known matrix X and an input counts as an input of its own. The sparse Hessian by those has a few
entries W for each row, and the products with X are left to BLAS.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from plates.record.algebra import MATMUL
from plates.record.arranging import SCATTER, cell_numbers, compact, gather, nearest_source, scatter
from plates.record.derivatives.differentiate import gradient
from plates.record.derivatives.jacobian import Entries, jacobians
from plates.record.node import Node, Operand, variable, varies
from plates.record.replay import in_order, rewritten
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_BLOCK_CELLS = 2**15  # of X that are weighted at a time, so that they stay in the processor's cache
_FEWEST_SYMMETRIC = 8  # columns, below which a general product is as quick
_MOST_ENTRIES = 16  # for each cell of the widest node, beyond which differences of the gradient cost less


@frozen
class _Side:
    """For some entries: their rows of X and the inputs' cells for its columns, or with no X each one's own cell."""

    cells: Array
    design: Array | None = None
    rows: Array | None = None  # None for all, in order

    def block(self, entries: slice) -> Array:
        assert self.design is not None
        return self.design[entries if self.rows is None else self.rows[entries]]

    def stored(self) -> _Side:
        return self if self.design is not None else _Side(_narrow(self.cells))


@frozen
class _Predictor:
    """X (rows, columns) times some cells of the inputs (columns, outputs). Its own cells are numbered from `start`."""

    node: Node
    stand_in: Node
    design: Array
    cells: Array
    start: int

    def sides(self, positions: Array) -> Iterator[tuple[Array | None, _Side]]:
        """For each output: which of the positions are its own, or None for all; and their side."""
        design, outputs = self.design, self.cells.shape[1]
        for output in range(outputs):
            own = None if outputs == 1 else np.flatnonzero(positions % outputs == output)
            rows = positions if own is None else positions[own] // outputs
            whole = len(rows) == len(design) and (rows[1:] > rows[:-1]).all()
            yield own, _Side(self.cells[:, output], design, None if whole else rows)


class Hessian:
    """Replay its `outputs`, which begin with the total and its gradient; `matrix` takes the values of the rest.

    Raises `Unrecordable` if the second derivatives are not sparse.
    """

    def __init__(self, total: Operand, inputs: Sequence[Node]) -> None:
        nodes, starts = in_order([total]), np.cumsum([0, *(node.size for node in inputs)])
        self.size = int(starts[-1])
        self._predictors = _predictors(nodes, dict(zip(inputs, starts, strict=False)), self.size)
        stand_ins = {each.node: each.stand_in for each in self._predictors}
        (cut,) = rewritten([total], lambda node, *_: stand_ins.get(node))
        sources, most = [*inputs, *stand_ins.values()], _MOST_ENTRIES * max(node.size for node in nodes)
        slopes = gradient(cut, sources)
        self._pairs: list[tuple[_Side, _Side]] = []
        weights, firsts = [], [*starts[:-1], *(each.start for each in self._predictors)]
        for start, parts in zip(firsts, jacobians(slopes, sources, most=most), strict=True):
            for first, second, values in (found for part in parts for found in self._split(part, start)):
                self._pairs.append((first, second if first.design is None else second.stored()))
                weights.append(values)
        by_inputs = slopes[: len(inputs)]
        for node, slope in zip(stand_ins, slopes[len(inputs) :], strict=True):
            by_inputs = [a + b for a, b in zip(by_inputs, gradient(node, inputs, slope), strict=True)]
        originals = {stand_in: node for node, stand_in in stand_ins.items()}
        self.outputs = rewritten(
            [cut, *by_inputs, *weights], lambda node, *own: originals.get(node, _tallied(node, *own))
        )

    def _sides(self, positions: Array) -> Iterator[tuple[Array | None, _Side]]:
        """Among the inputs and each predictor in turn."""
        low, high = positions.min(), positions.max()
        ranges = [(0, self.size, None), *((p.start, p.start + p.node.size, p) for p in self._predictors)]
        for start, stop, predictor in (each for each in ranges if each[0] <= high and low < each[1]):
            inside = (
                None
                if start <= low and high < stop
                else np.flatnonzero((positions >= start) & (positions < stop))
            )
            own = _among(positions - start if start else positions, inside)
            for chosen, side in predictor.sides(own) if predictor else [(None, _Side(own))]:
                yield (chosen if inside is None else _among(inside, chosen)), side

    def _split(self, part: Entries, start: int) -> Iterator[tuple[_Side, _Side, Operand]]:
        """By the sides of their rows and of their columns. A mixed pair comes only one way round."""
        if start < self.size <= part.columns.min():
            return
        for outer, second in self._sides(part.columns):
            rows = _among(part.cells, outer) + start
            if len(rows) and (second.design is None or start >= self.size):
                for inner, first in self._sides(rows):
                    chosen = inner if outer is None else _among(outer, inner)
                    yield (
                        first,
                        _narrowed(second, inner),
                        part.values if chosen is None else gather(part.values, chosen),
                    )

    def matrix(self, weights: Sequence[Array]) -> Array:
        size = self.size
        found = np.zeros((size, size))
        for (first, second), values in zip(self._pairs, weights, strict=True):
            if first.design is None:
                found += np.bincount(first.cells * size + second.cells, values, size * size).reshape(
                    size, size
                )
            elif second.design is None:
                mixed = _summed_by(second.cells, values, first.block(slice(None)), size)
                np.add.at(found, first.cells, mixed)
                np.add.at(found.T, first.cells, mixed)
            else:
                np.add.at(found, np.ix_(first.cells, second.cells), sum(_products(first, second, values)))
        return found


def _products(first: _Side, second: _Side, values: Array) -> Iterator[Array]:
    """Xᵀ W X for each block of rows. With one X and W of one sign it is a symmetric product, which costs less.

    Unlike `@`, `np.dot` lets other threads run even if its result is small.
    """
    step = _BLOCK_CELLS // len(first.cells) + 64
    alike = first.rows is second.rows and first.design is second.design
    symmetric = alike and len(first.cells) >= _FEWEST_SYMMETRIC and values.max(initial=0) <= 0
    scales = np.sqrt(-values) if symmetric else values
    for run in (slice(start, start + step) for start in range(0, len(values), step)):
        rows = _weighted(first.block(run), scales[run])
        yield -np.dot(rows.T, rows) if symmetric else np.dot(rows.T, second.block(run))


def _weighted(rows: Array, weights: Array) -> Array:
    """Quicker than broadcasting along short rows."""
    found = weights.repeat(rows.shape[1]).reshape(rows.shape).astype(float, copy=False)
    found *= rows
    return found


def _narrow(positions: Array) -> Array:
    """There is one for each row, and mostly they lie among a few cells."""
    return positions.astype(np.min_scalar_type(positions.max() + 1)) if all(positions.strides) else positions


def _tallied(node: Node, *operands: Operand) -> Operand | None:
    if node.primitive is SCATTER and not varies(operands[1]):
        return scatter(operands[0], _narrow(operands[1]), node.shape)
    return None


def _among(array: Array, chosen: Array | None) -> Array:
    return array if chosen is None else array[chosen]


def _narrowed(side: _Side, chosen: Array | None) -> _Side:
    if chosen is None:
        return side
    if side.design is None:
        return _Side(side.cells[chosen])
    return _Side(side.cells, side.design, chosen if side.rows is None else side.rows[chosen])


def _summed_by(cells: Array, values: Array, design: Array, size: int) -> Array:
    """The weighted rows of a design, summed for each cell, as (columns, size)."""
    low, high = int(compact(cells).min()), int(compact(cells).max())
    if high - low >= design.shape[1]:
        return np.array([np.bincount(cells, values * column, size) for column in design.T])
    found = np.zeros((design.shape[1], size))
    for cell in range(low, high + 1):
        found[:, cell] = np.dot(values if low == high else values * (cells == cell), design)
    return found


def _predictors(nodes: Sequence[Node], starts: dict[Node, int], start: int) -> list[_Predictor]:
    found = []
    for node in nodes:
        if node.primitive is MATMUL and not varies(node.operands[0]):
            right = node.operands[1]
            source, cells = nearest_source(right, cell_numbers(right))
            if type(source) is Node and source in starts and right.size == right.shape[-2] * right.shape[-1]:
                cells = starts[source] + cells.reshape(right.shape[-2:])
                design = node.operands[0].reshape(-1, len(cells))
                found.append(_Predictor(node, variable(node.shape), design, cells, start))
                start += node.size
    return found
