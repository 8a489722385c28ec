"""The distribution of some weighted values: draws, or a quantity at the nodes of a grid."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from plates.answers.distributions.laws import Law
from plates.answers.distributions.nodes import Nodes
from plates.runtime.arrays import Array

_quiet = np.errstate(all="ignore")


class Empirical(Law):
    """`values` are (draws, elements, *shape), and `weights` sum to one."""

    def __init__(self, values: Array, weights: Array | None = None) -> None:
        self.values = values
        self.weights = np.full(len(values), 1 / len(values)) if weights is None else weights

    @property
    def whole(self) -> bool:
        return self.values.dtype.kind in "iub"

    @property
    def cell_shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape[2:])

    def narrowed(self, elements: Array) -> Law:
        return Empirical(self.values[:, elements], self.weights)

    def _average(self, values: Array) -> Array:
        return np.tensordot(self.weights, values, 1)

    @cached_property
    @_quiet
    def _mean(self) -> Array:
        """Summed as differences from one of the values, so that a constant's mean has no rounding error."""
        origin = self.values[self.weights.argmax()] * 1.0
        return np.asarray(origin + self._average(self.values - origin))

    def mean(self) -> Array:
        return self._mean

    @_quiet
    def variance(self) -> Array:
        return np.maximum(self._average((self.values - self._mean) ** 2), 0.0)

    def cdf(self, x: Array) -> Array:
        return np.clip(self._average(self.values <= x), 0.0, 1.0)

    @cached_property
    def _ordered(self) -> tuple[Array, Array]:
        order = np.argsort(self.values, axis=0)
        return np.take_along_axis(self.values, order, axis=0), np.cumsum(self.weights[order], axis=0)

    def quantile(self, q: float) -> Array:
        values, below = self._ordered
        place = np.minimum((below < q * (1 - 1e-12)).sum(axis=0), len(values) - 1)
        return np.asarray(np.take_along_axis(values, place[None], axis=0)[0], dtype=float)


class Tabulated(Empirical):
    """A quantity that varies smoothly between the nodes at which its `values` are given."""

    def __init__(self, values: Array, nodes: Nodes) -> None:
        super().__init__(values, nodes.weights)
        self.nodes = nodes

    def narrowed(self, elements: Array) -> Law:
        return Tabulated(self.values[:, elements], self.nodes)

    @cached_property
    def _columns(self) -> list[tuple[Array, int]]:
        """Each cell's values, and the axis along which they change most."""
        flat, axes = self.values.reshape(len(self.values), -1), self.nodes.axes
        squeezed = np.arcsinh(flat - super().quantile(0.5).ravel())  # so that far tails do not decide
        steepest = np.argmax([self.nodes.variation(squeezed, axis) for axis in axes], axis=0)
        return [(column, axes[place]) for column, place in zip(flat.T, steepest, strict=True)]

    def _below(self, column: Array, axis: int, x: float) -> float:
        cuts = self.nodes.cuts(column[:, None] - x, axis)
        return float(self.weights @ (column <= x) + cuts.transfer @ np.where(column[cuts.before] <= x, 1, -1))

    def cdf(self, x: Array) -> Array:
        limits = np.broadcast_to(x, self.values.shape[1:])
        found = [
            self._below(*column, limit) for column, limit in zip(self._columns, limits.flat, strict=True)
        ]
        return np.asarray(np.reshape(found, limits.shape).clip(0, 1))

    def quantile(self, q: float) -> Array:
        rough = super().quantile(q)
        if q in (0, 1):
            return rough
        reach = min(q, 1 - q)
        lows, highs = super().quantile(q - 0.9 * reach), super().quantile(q + 0.9 * reach)
        starts = zip(self._columns, lows.flat, highs.flat, strict=True)
        return np.reshape([self._solve(*column, q, low, high) for column, low, high in starts], rough.shape)

    def _solve(self, column: Array, axis: int, q: float, low: float, high: float) -> float:
        """The x at which `_below` is q, by the Illinois variant of false position."""
        short, over = self._below(column, axis, low) - q, self._below(column, axis, high) - q
        while short > 0 and (column < low).any():
            low = np.median(column[column < low])
            short = self._below(column, axis, low) - q
        while over < 0 and (column > high).any():
            high = np.median(column[column > high])
            over = self._below(column, axis, high) - q
        if short >= 0 or over <= 0:
            return low if short >= 0 else high
        side = 0
        for _ in range(80):
            middle = low + (high - low) * short / (short - over)
            excess = self._below(column, axis, middle) - q
            if abs(excess) < 1e-10 * min(q, 1 - q) or middle in (low, high):
                break
            if excess < 0:
                low, short, over, side = middle, excess, over / (1 + (side < 0)), -1
            else:
                high, over, short, side = middle, excess, short / (1 + (side > 0)), 1
        return middle


class HeavyTailed(Law):
    """Marks the cells that have no mean or variance, although a finite set of draws always gives them one."""

    def __init__(self, law: Law, no_mean: Array, no_variance: Array) -> None:
        self.law, self.no_mean, self.no_variance = law, no_mean, no_mean | no_variance

    @property
    def whole(self) -> bool:
        return self.law.whole

    def mean(self) -> Array:
        return np.where(self.no_mean, np.nan, self.law.mean())

    def variance(self) -> Array:
        return np.where(self.no_variance, np.inf, self.law.variance())

    def cdf(self, x: Array) -> Array:
        return self.law.cdf(x)

    def quantile(self, q: float) -> Array:
        return self.law.quantile(q)


def without_moments(law: Law, no_mean: Array, no_variance: Array) -> Law:
    return HeavyTailed(law, no_mean, no_variance) if no_mean.any() or no_variance.any() else law


class EndToEnd(Law):
    """The elements of several laws, one law after another."""

    def __init__(self, laws: Sequence[Law]) -> None:
        self.laws = laws

    @property
    def whole(self) -> bool:
        return all(law.whole for law in self.laws)

    def mean(self) -> Array:
        return np.concatenate([law.mean() for law in self.laws])

    def variance(self) -> Array:
        return np.concatenate([law.variance() for law in self.laws])

    def cdf(self, x: Array) -> Array:
        ends = np.cumsum([len(law.mean()) for law in self.laws])[:-1]
        limits = np.split(np.broadcast_to(x, self.mean().shape), ends)
        return np.concatenate([law.cdf(own) for law, own in zip(self.laws, limits, strict=True)])

    def quantile(self, q: float) -> Array:
        return np.concatenate([law.quantile(q) for law in self.laws])
