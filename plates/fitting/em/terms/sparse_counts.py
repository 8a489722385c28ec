"""Tallies over many instances for each element of some finite unknowns, as a sparse matrix of counts.

Its rows are those elements, and a column is one way of picking a param for each state. So with many answers for each
person, or many labels for each item, no array has both the states and the instances.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from plates.compiler.kernel import Kernel, Size, lanes
from plates.runtime.arrays import Array


class SparseCounts(NamedTuple):
    codes: Array  # (columns, states)
    rows: Array
    columns: Array
    amounts: Array  # empty if each is one

    @classmethod
    def of(cls, codes: Array, amounts: Array | None, rows: Array) -> SparseCounts | None:
        """From (states, instances, cells). None unless the first state's code tells all the others'."""
        used = np.bincount((keys := codes[0] + 2).ravel()) > 0
        columns = (np.cumsum(used, dtype=np.int32) - 1)[keys]
        patterns = np.empty((int(used.sum()), len(codes)), np.intp)
        for state, own in enumerate(codes):
            patterns[columns, state] = own
            if not np.array_equal(patterns[:, state].astype(own.dtype)[columns], own):
                return None
        weights = np.ones(()) if amounts is None else amounts[0]
        rows, columns, weights = np.broadcast_arrays(rows.astype(np.int32)[:, None], columns, weights)
        counted = np.flatnonzero((weights != 0) & (patterns.max(axis=1) >= 0)[columns])
        rows, columns, weights = (array.ravel()[counted] for array in (rows, columns, weights))
        return cls(patterns, rows, columns, np.zeros(0) if (weights == 1).all() else weights)

    def add_to_rows(self, by_row: Array, by_column: Array) -> None:
        _add(10 * len(self.rows), by_row.shape[1], by_row, self.rows, by_column, self.columns, self.amounts)

    def by_column(self, by_row: Array) -> Array:
        totals = np.zeros(self.codes.shape)
        _add(10 * len(self.rows), by_row.shape[1], totals, self.columns, by_row, self.rows, self.amounts)
        return totals


@Kernel
def _add(states: Size, totals: Array, targets: Array, terms: Array, sources: Array, amounts: Array) -> None:
    for entry in range(len(targets)):
        amount = 1.0
        if len(amounts) > 0:
            amount = amounts[entry]
        for part in lanes(states):
            totals[targets[entry], part] += amount * terms[sources[entry], part]
