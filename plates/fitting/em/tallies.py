"""Statistics for chances, simplexes, rates and spreads, and the params at which they peak."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from plates.builtins.numerics import diagonal
from plates.errors import FitError
from plates.fitting.space import ParamBlock, Space
from plates.runtime.arrays import Array

_BISECTIONS = 62


@dataclass
class Tallies:
    """The function Σ logs[2i] log θᵢ + logs[2i + 1] log(1 - θᵢ) - Σₚ rates[p][i] θᵢᵖ.

    For a covariance matrix the logarithm is that of its determinant, counted at its first cell, and the
    power is the matrix's. Each array has spare entries at its end, for the negative codes of plain numbers.
    """

    logs: Array
    rates: dict[float, Array] = field(default_factory=dict)

    @classmethod
    def zero(cls, size: int) -> Tallies:
        return cls(np.zeros(2 * size + 2))

    def rate(self, power: float) -> Array:
        if power not in self.rates:
            self.rates[power] = np.zeros(len(self.logs) // 2)
        return self.rates[power]

    def __add__(self, other: Tallies) -> Tallies:
        rates = {**self.rates, **{p: rate + self.rates.get(p, 0.0) for p, rate in other.rates.items()}}
        return Tallies(self.logs + other.logs, rates)

    def __mul__(self, times: float) -> Tallies:
        return Tallies(self.logs * times, {power: rate * times for power, rate in self.rates.items()})

    @property
    def counts(self) -> Array:
        return self.logs[:-2:2]

    @property
    def failures(self) -> Array:
        return self.logs[1:-2:2]

    def _matrix_parts(self, block: ParamBlock) -> tuple[Array, dict[float, Array]]:
        parts = {power: block.of(rate) for power, rate in self.rates.items() if rate[block.span].any()}
        return block.of(self.counts)[..., :1, :1], parts

    def unsolved(self, space: Space) -> list[ParamBlock]:
        """The matrices that enter both as they are and inverted, and so have no closed-form peak."""
        return [block for block in space.of_kind("cov") if len(self._matrix_parts(block)[1]) > 1]

    def peak(self, space: Space, theta: Array, free: Array, least: dict[str, Array]) -> Array:
        """`theta` with its `free` cells at the peak. Those that nothing was counted for stay as they are.

        `least` keeps the matrices that must be inverted from being singular.
        """
        counts, found = self.counts, theta.copy()
        unit = space.kinds["unit"] & free
        negative = (counts < 0) & (unit | space.kinds["simplex"] & free) | (self.failures < 0) & unit
        if negative.any():
            raise FitError(
                f"the posterior density of {space.among(negative)[0].title} has no maximum: it grows without "
                "bound as a probability goes to 0. Give its prior pseudo-counts of at least 1"
            )
        if unit.any():
            found[unit] = counts[unit] / (counts[unit] + self.failures[unit])
        if (positive := space.kinds["positive"] & free).any():
            rates = {p: rate[:-1][positive] for p, rate in self.rates.items()}
            found[positive] = _scale_peak(counts[positive], rates)
        for block in space.of_kind("simplex"):
            rows = block.of(counts)
            np.divide(rows, rows.sum(axis=-1, keepdims=True), out=block.of(found))
        for block in space.of_kind("cov"):
            count, parts = self._matrix_parts(block)
            precision = count.sum() > 0
            matrix = parts.get(1 if precision else -1, np.zeros(block.shape))
            count = count * (2 if precision else -2)
            matrix = (matrix + matrix.mT) / np.where(count > 0, count, np.nan)
            if precision:
                usable = np.isfinite(matrix).all(axis=(-2, -1))
                floor = least.get(block.name, np.zeros(block.shape[:-1]))[usable]
                matrix[usable] = np.linalg.inv(raised(matrix[usable], floor))
            block.of(found)[:] = matrix
        return np.where(free & ~np.isnan(found), found, theta)

    def slope(self, space: Space, theta: Array) -> tuple[Array, Array]:
        """The gradient, and the curvature along each cell as it would be at the peak."""
        if not self.logs[:-2].any() and not any(rate[:-1].any() for rate in self.rates.values()):
            return np.zeros(len(theta)), np.zeros(len(theta))
        counts, failures = self.counts, self.failures
        first, second = (np.where(n != 0, n / at, 0.0) for n, at in ((counts, theta), (failures, 1 - theta)))
        gradient = first - second
        information = np.where(counts != 0, abs(first) / theta, 0.0)
        information += np.where(failures != 0, abs(second) / (1 - theta), 0.0)
        for power, rate in self.rates.items():
            pull = np.where(rate[:-1] != 0, power * rate[:-1] * abs(theta) ** (power - 1), 0.0)
            gradient -= pull
            information += np.where(pull != 0, abs(power * pull / theta), 0.0)
        for block in space.of_kind("cov"):
            (count, parts), matrix = self._matrix_parts(block), block.of(theta)
            inverse = np.linalg.inv(matrix)
            block.of(gradient)[:] = count * inverse - parts.get(1, 0.0)
            if -1 in parts:
                block.of(gradient)[:] += inverse @ parts[-1] @ inverse
            scales = diagonal(matrix)
            block.of(information)[:] = abs(count) / scales[..., None] / scales[..., None, :]
        return gradient, information


def _scale_peak(counts: Array, rates: dict[float, Array]) -> Array:
    """Where counts · log θ - Σ rates[p] · θᵖ, which is concave in log θ, is highest; NaN if it is flat."""
    found = np.where(counts < 0, 0.0, np.where(counts > 0, np.inf, np.nan))
    powers = np.zeros(len(counts), int)
    for power, rate in rates.items():
        found = np.where(rate > 0, np.maximum(counts / (power * rate), 0) ** (1 / power), found)
        powers += rate > 0
    if (mixed := powers > 1).any():
        low, high = np.full(mixed.sum(), -300.0), np.full(mixed.sum(), 300.0)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            pulls = (p * np.exp(np.log(rate[mixed]) + p * middle) for p, rate in rates.items())
            rising = counts[mixed] > sum(pulls)
            low, high = np.where(rising, middle, low), np.where(rising, high, middle)
        found[mixed] = np.exp(low)
    return found


def raised(matrices: Array, least: Array) -> Array:
    """The likeliest covariances that are at least diag(`least`), for these sample covariances."""
    if not least.all():
        return matrices
    excess = matrices.copy()
    np.einsum("...ii->...i", excess)[...] -= least
    try:
        np.linalg.cholesky(excess)
    except np.linalg.LinAlgError:
        scales = np.sqrt(least[..., None] * least[..., None, :])
        heights, axes = np.linalg.eigh(matrices / scales)
        lifted = (axes * np.maximum(1 - heights, 0)[..., None, :]) @ axes.mT
        return np.asarray(matrices + (lifted + lifted.mT) / 2 * scales)
    return matrices
