"""Drawing a variable from its conditional table, given columns of its parents' draws.

It is inversion with a guide table (Chen and Asau, 1974). A table is (*parents' states, own states).
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from plates.exact.tables.passes import draw, state_type
from plates.runtime.arrays import Array

_SLOTS = 256  # equal parts of the unit interval, one for each value of a random byte
_FINE = 2**44  # equal parts of a slot; a point in one is exactly a float below 1
_UNDECIDED = -1
_FEW_CELLS = 4_096  # draws times states up to which comparing with every bound is quickest


class TableSampler:
    """Inverts the cumulative table, mostly by one look-up with one random byte.

    A byte picks a slot of the unit interval. Only where a slot holds a boundary between states are
    more random bits drawn, so the draws are exact.
    """

    def __init__(self, table: Array) -> None:
        self._parent_sizes, self._size = table.shape[:-1], table.shape[-1]
        self._rows = table.reshape(-1, self._size)
        self._type = state_type(self._size)

    @cached_property
    def _bounds(self) -> Array:
        bounds = self._rows.cumsum(1)
        return bounds / bounds[:, -1:]

    @cached_property
    def _certain(self) -> "Array | None":
        """Each row's state, if no row leaves a choice."""
        certain = np.count_nonzero(self._rows) == len(self._rows)
        return self._rows.argmax(1).astype(self._type) if certain else None

    @cached_property
    def _guide(self) -> Array:
        """For each row and slot, the state that fills the slot."""
        scaled = self._bounds * _SLOTS
        ends = np.ceil(scaled).astype(np.intp)
        states = np.tile(np.arange(self._size, dtype=self._type), len(ends))
        guide = np.repeat(states, np.diff(ends, axis=1, prepend=0).ravel())
        row, state = np.nonzero(ends != scaled)
        guide[row * _SLOTS + ends[row, state] - 1] = _UNDECIDED
        return guide

    def __call__(self, parents: Sequence[Array], count: int, rng: np.random.Generator) -> Array:
        row = self._row_numbers(parents, count)
        if self._certain is not None:
            return self._certain.take(row) if parents else np.full(count, self._certain[0])
        if count * self._size <= _FEW_CELLS:
            return draw(self._rows[row].T, (count,), rng)
        if count < 4 * len(self._rows):
            return self._search(row, rng.random(count))
        slot = rng.integers(2**64, size=-(-count // 8), dtype=np.uint64).view(np.uint8)[:count]
        row *= _SLOTS
        row += slot
        states = self._guide.take(row)
        undecided = np.flatnonzero(states == _UNDECIDED)
        if len(undecided):
            point = (slot[undecided] + rng.integers(_FINE, size=len(undecided)) / _FINE) / _SLOTS
            states[undecided] = self._search(row[undecided] // _SLOTS, point)
        return states

    def _row_numbers(self, parents: Sequence[Array], count: int) -> Array:
        """A new array, of the narrowest type that also has room for the slot."""
        narrow = np.min_scalar_type(len(self._rows) * _SLOTS)
        if not parents:
            return np.zeros(count, narrow)
        row = parents[0].astype(narrow if narrow.itemsize < 8 else np.intp)
        for parent, size in zip(parents[1:], self._parent_sizes[1:], strict=True):
            row *= size
            np.add(row, parent, out=row, dtype=row.dtype, casting="unsafe")
        return row

    def _search(self, row: Array, point: Array) -> Array:
        """The first state whose bound is above each point, by bisection of all rows together."""
        bounds = self._bounds.ravel()
        start = row.astype(np.intp) * self._size
        low, span = start.copy(), self._size
        while span > 1:
            half = span // 2
            low += half * (bounds.take(low + (half - 1)) <= point)
            span -= half
        return (low - start).astype(self._type)
