"""A guess at the Hessian of a log-linear model, such as a CRF, from its expected counts.

A table of weights is read at one cell for each state of some variables. The cells that one instance chooses among
are a *row*, and are taken to be multinomial: with counts c and a prior's precisions p, the Hessian is
diag(c + p) - c cᵀ / Σc. A wrong guess only slows a climb.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import combinations, islice
from typing import TypeAlias

import numpy as np

from plates.fitting.space import ParamBlock, Space
from plates.runtime.arrays import Array

RowAxes: TypeAlias = list[
    tuple[ParamBlock, tuple[int, ...]]
]  # params, and the axes along which their rows run

_CLOSE = 1e-6  # of two counts


class Tables:
    def __init__(self, rows: RowAxes, observed: Array, precisions: Array) -> None:
        self._rows, self._observed, self._precisions = rows, observed, precisions

    def variances(self, expected: Array) -> Array:
        """A count that must grow is taken half way there, as its curvature will grow with it."""
        return np.asarray(1 / (np.maximum(expected, (expected + self._observed) / 2) + self._precisions))

    def solver(self, expected: Array) -> Callable[[Array], Array]:
        """From a slope to the inverse Hessian times it, by Sherman and Morrison's formula."""
        variances = self.variances(expected)
        shares = 1 - variances * self._precisions
        holds = [_dot(block.of(shares), block.of(self._precisions), axes) for block, axes in self._rows]

        def solve(slope: Array) -> Array:
            found = variances * slope
            for (block, axes), hold in zip(self._rows, holds, strict=True):
                own = block.of(shares)
                block.of(found)[:] += own * (_dot(own, block.of(slope), axes) / (hold + 1e-300))
            return found

        return solve


def _dot(first: Array, second: Array, axes: tuple[int, ...]) -> Array:
    """Quicker than a sum along short axes."""
    every = range(first.ndim)
    sums = np.einsum(first, every, second, every, [axis for axis in every if axis not in axes])
    return np.expand_dims(sums, axes)


def rows_of(space: Space, observed: Array, expected: Array) -> RowAxes:
    """The fewest axes along which the two counts have the same sums; none unless they do look like counts."""
    if not space.kinds["real"].all() or min(observed.min(), expected.min()) < -_CLOSE:
        return []
    if abs(observed - np.rint(observed)).max() > _CLOSE:
        return []
    rows: RowAxes = []
    for block in space.of_kind("real"):
        excess, every = block.of(observed - expected), range(len(block.shape))
        choices = (axes for count in every for axes in combinations(every, count + 1))
        level = (axes for axes in choices if abs(excess.sum(axis=axes)).max() < _CLOSE * observed.max())
        rows += [(block, axes) for axes in islice(level, 1)]
    return rows
