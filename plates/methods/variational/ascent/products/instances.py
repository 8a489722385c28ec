"""Sums over instances, such as ratings, that each read one element of several groups, such as users and items."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from plates.compiler.kernel import ALWAYS
from plates.compiler.machine import aligned_zeros
from plates.density.held import in_chunks
from plates.evaluation.elements import picks
from plates.exact.factors.grouping import Grouping
from plates.methods.variational.ascent.kernels import sum_products, total_products
from plates.runtime.arrays import Array

_SPEEDUP = 32  # of a cell in these kernels, over one in the jobs that `in_chunks` knows


class Instances:
    """An instance's *product* is that of its rows in each group's `tables`, which the caller fills, and of its data.

    The `bands` divide a row: for each, the two columns of `data` that scale it, and its width. Columns that change
    come after the others, and are given at each call.
    """

    def __init__(
        self, groupings: Sequence[Grouping], data: Array, bands: Mapping[tuple[int, int], int]
    ) -> None:
        firsts = np.cumsum([0, *(own.groups for own in groupings)])
        self._rows = aligned_zeros((firsts[-1], sum(bands.values())))
        self.tables = np.split(self._rows, firsts[1:-1])
        offsets = np.cumsum([0, *bands.values()]).tolist()
        self._bands = list(zip(bands, offsets, bands.values(), strict=False))
        rows = np.column_stack([picks.as_array(own.pick) for own in groupings]) + firsts[:-1]
        # For each group: the instances in its order, where each element's begin, their other rows and their data.
        self._sorted = [
            (
                own.order,
                np.append(0, own.sizes.cumsum()),
                np.delete(rows, number, 1).take(own.order, 0).astype(np.int64),
                data.take(own.order, 1),
            )
            for number, own in enumerate(groupings)
        ]

    def _pass(
        self,
        kernel: Callable[..., None],
        by_element: Array,
        group: int,
        columns: Sequence[Array],
        weights: Array | None = None,
    ) -> None:
        """Threads share the elements of a long one."""
        order, starts, rows, fixed = self._sorted[group]
        data = [*fixed, *(own.take(order) for own in columns)]
        weighted = data if weights is None else np.multiply(data, weights.take(order))

        def run(part: slice) -> None:
            arrays = by_element[part], self._rows, starts[part.start : part.stop + 1], rows
            for (left, right), offset, width in self._bands:
                kernel(*arrays, weighted[left], data[right], offset, len(rows.T), width)

        count, cells = len(by_element), len(order) * self._rows.shape[1]
        list(in_chunks(count, count, run, cells // (_SPEEDUP * count or 1)))

    def sums(self, group: int, columns: Sequence[Array] = (), weights: Array | None = None) -> Array:
        """For each element of a group, the sum of its instances' products without its own row."""
        sums = np.empty(self.tables[group].shape)
        self._pass(partial(sum_products, ALWAYS), sums, group, columns, weights)
        return sums

    def totals(self, scales: Array, columns: Sequence[Array] = ()) -> Array:
        """For each instance, the sum of its product's cells times these scales."""
        order = self._sorted[0][0]
        totals, found = np.zeros((2, len(order)))
        self._pass(partial(total_products, ALWAYS, totals), self.tables[0] * scales, 0, columns)
        found[order] = totals
        return found
