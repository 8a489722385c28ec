"""The distribution of some draws, which may be weighted."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from plates.answers.laws import Law
from plates.arrays import Array


class Empirical(Law):
    """`values` are (draws, elements, *shape), and `weights` sum to one.

    `tails` is each cell's Pareto shape, where it is known to be so heavy that moments are lacking.
    """

    def __init__(self, values: Array, weights: Array | None = None, tails: Array | float = 0.0) -> None:
        self.values, self.tails = values, tails
        self.weights = np.full(len(values), 1 / len(values)) if weights is None else weights

    @property
    def whole(self) -> bool:
        return self.values.dtype.kind in "iub"

    def _average(self, values: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.tensordot(self.weights, values, 1)

    @cached_property
    def _mean(self) -> Array:
        with np.errstate(invalid="ignore"):  # about the first draw, so that a constant is its own mean
            return np.asarray(self.values[0] + self._average(self.values * 1.0 - self.values[0]))

    def mean(self) -> Array:
        return np.where(np.asarray(self.tails) >= 1, np.nan, self._mean)

    def variance(self) -> Array:
        with np.errstate(all="ignore"):
            return np.where(
                np.asarray(self.tails) >= 0.5, np.inf, self._average((self.values - self._mean) ** 2)
            )

    def cdf(self, x: Array) -> Array:
        return np.minimum(self._average(self.values <= x), 1.0)

    @cached_property
    def _ordered(self) -> tuple[Array, Array]:
        order = np.argsort(self.values, axis=0)
        return np.take_along_axis(self.values, order, axis=0), np.cumsum(self.weights[order], axis=0)

    def quantile(self, q: float) -> Array:
        values, below = self._ordered
        place = np.minimum((below < q * (1 - 1e-12)).sum(axis=0), len(values) - 1)
        return np.asarray(np.take_along_axis(values, place[None], axis=0)[0], dtype=float)
