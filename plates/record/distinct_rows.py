"""Sums over many rows, taken over the distinct ones and weighted by their counts (frequency weights).

Two rows of a record are the same if all the known numbers that go into them are, as they often are for counts and
categories. What the rows share, such as a regression's coefficients, is left as it is.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from plates.record.algebra import MATMUL
from plates.record.arranging import GATHER, MAX, PRODUCT, RESHAPE, SUM, gather, total
from plates.record.node import Node, Operand, apply, varies
from plates.record.replay import rewritten
from plates.runtime.arrays import Array

FEWEST_ROWS = 1_000
_SAVING = 4  # rows for each distinct one, below which the search does not pay
_MOST_NODES = 400


class _Mixed(Exception):
    """A row reads other rows, or unknowns of its own."""


def over_distinct_rows(x: Operand) -> Operand:
    """The same function. It is the same object if no sum in it could be shortened."""

    def shortened(node: Node, *operands: Operand) -> Operand | None:
        if node.primitive is not SUM or operands[0].dtype.kind != "f":
            return None
        (cells,) = operands
        axis = max(node.options, key=cells.shape.__getitem__)
        if (found := distinct_along(cells, axis)) is None:
            return None
        weights = np.bincount(found[1]).reshape(-1, *(1,) * (cells.ndim - axis - 1)) * 1.0
        return total(found[0] * weights, node.options, keepdims=True)

    return rewritten([x], shortened)[0]


def distinct_along(x: Operand, axis: int) -> tuple[Operand, Array] | None:
    """The distinct rows along an axis, and the place of each row among them. None unless they are few."""
    if (count := x.shape[axis]) < FEWEST_ROWS:
        return None
    try:
        glance = _Rows(count, np.random.default_rng(0).choice(count, 8 * math.isqrt(count), replace=False))
        glance.of(x, axis)
        # Among m of n rows, of which d are distinct, some m² / 2d are repeats.
        if len(glance.at) - len(glance.distinct()[0]) < 24 * _SAVING:
            return None
        whole = _Rows(count, slice(None))
        whole.of(x, axis)
        first, places = whole.distinct()
        return (_Rows(count, first).of(x, axis), places) if len(first) * _SAVING <= count else None
    except _Mixed:
        return None


class _Rows:
    """Restricts a record to the rows `at`, and collects the known numbers of each."""

    def __init__(self, count: int, at: Array | slice) -> None:
        self.count, self.at = count, np.arange(count)[at]
        self._where, self._known, self._done = at, list[Array](), dict[tuple[int, int], Operand]()

    def of(self, x: Operand, axis: int) -> Operand:
        """The rows lie along this axis; an operand that lacks it is shared by them all."""
        if axis < 0 or x.shape[axis] == 1:
            return x
        if (id(x), axis) not in self._done:
            if len(self._done) > _MOST_NODES:
                raise _Mixed
            self._done[id(x), axis] = self._node(x, axis) if varies(x) else self._array(x, axis)
        return self._done[id(x), axis]

    def _array(self, x: Array, axis: int) -> Array:
        self._known.append(np.moveaxis(x, axis, 0)[self._where])
        return np.moveaxis(self._known[-1], 0, axis)

    def _node(self, node: Node, axis: int) -> Operand:
        primitive, shape = node.primitive, (*node.shape[:axis], len(self.at), *node.shape[axis + 1 :])
        if primitive is GATHER:
            return self._gathered(node, axis)
        axes = [axis - node.ndim + own.ndim for own in node.operands]
        if primitive is RESHAPE:
            before = math.prod(node.shape[:axis])
            axes = [own for own, outer in self._long_axes(node.operands[0]) if outer == before][:1]
        elif primitive is MATMUL and axis >= node.ndim - 2:
            axes[axis == node.ndim - 2] = -1
        elif not (primitive.cellwise or primitive in (SUM, MAX, PRODUCT, MATMUL)):
            raise _Mixed
        if not axes:
            raise _Mixed
        return apply(primitive, list(map(self.of, node.operands, axes)), shape, node.dtype, node.options)

    def _long_axes(self, x: Operand) -> Iterator[tuple[int, int]]:
        """Those as long as the rows, each with the number of cells of the axes before it."""
        return ((axis, math.prod(x.shape[:axis])) for axis, n in enumerate(x.shape) if n == self.count)

    def _gathered(self, node: Node, axis: int) -> Operand:
        """Each row picks from its own row of the source, as in a transposition, or else from one that all share."""
        source, positions = node.operands
        if not varies(positions):
            picked = np.take(positions, self.at, axis)
            rows = (-1, *(1,) * (node.ndim - axis - 1))
            for own, outer in self._long_axes(source):
                inner = source.size // outer // self.count
                if (picked // inner % self.count == self.at.reshape(rows)).all():
                    before, after = picked // (inner * self.count), picked % inner
                    self._known.append(np.moveaxis(before * inner + after, axis, 0))
                    row = np.arange(len(self.at)).reshape(rows)
                    return gather(self.of(source, own), (before * len(self.at) + row) * inner + after)
        return gather(source, self.of(positions, axis))

    def distinct(self) -> tuple[Array, Array]:
        """The first of each set of equal rows, and the set of each row."""
        columns = [
            np.asarray(column, float).view(np.uint64)
            for known in self._known
            for column in known.reshape(len(known), -1).T
        ]
        hashes = np.zeros(len(self.at), np.uint64)
        for column in columns:
            hashes = (hashes ^ column) * np.uint64(0x9E3779B97F4A7C15)
            hashes ^= hashes >> np.uint64(32)
        _, first, sets = np.unique(hashes, return_index=True, return_inverse=True)
        if not all((column[first][sets] == column).all() for column in columns):
            raise _Mixed  # two rows share a hash
        return first, sets
