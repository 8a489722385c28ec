"""The bound at fixed draws, which L-BFGS can climb to its very top (Giordano, Ingram and Broderick, 2024)."""

from __future__ import annotations

import math

import numpy as np

from plates.density.climb import PlainSurface, Sloped
from plates.methods.variational.gradients.estimator import Estimator
from plates.runtime.arrays import Array, Generator

_FEWEST_PAIRS, _MOST_PAIRS = 16, 100  # of opposite draws, unless a wide block needs more
_WIDEST_BLOCK = 200  # whose draws are whitened together
_CHEAP_CELLS, _MOST_CELLS = 3e4, 3e6  # in the record at all draws


class FixedDraws(PlainSurface):
    """The bound as an average over draws whose noise has exactly the right mean and covariance in each block."""

    def __init__(self, estimator: Estimator, count: int, rng: Generator) -> None:
        self._estimator, self.cells = estimator, count * estimator.replay.cells
        self._noise = [np.concatenate([own, -own]) for own in estimator.guide.noise(count // 2, rng)]
        for block in estimator.guide.gaussian.blocks:
            self._noise[0][:, block] = _whitened(self._noise[0][:, block])
        for own in self._noise[1:]:
            own[:] = _whitened(own.reshape(count, own.shape[1], -1)).reshape(own.shape)

    @classmethod
    def affordable(cls, estimator: Estimator, rng: Generator) -> FixedDraws | None:
        """None if it costs too much, or some guide is not Gaussian."""
        guide, cells = estimator.guide, estimator.replay.cells
        widest = max([1, *(own.shape[1] for own in guide.gaussian.blocks if own.shape[1] <= _WIDEST_BLOCK)])
        count = 2 * int(max(_FEWEST_PAIRS, 2 * widest, min(_CHEAP_CELLS / cells / 2, _MOST_PAIRS)))
        gaussian = not guide.scored and all(family.gaussian for family in guide.shifted.values())
        return cls(estimator, count, rng) if gaussian and count * cells <= _MOST_CELLS else None

    def at(self, position: Array) -> Sloped:
        value, slope = self._estimator.averaged(position, self._noise, not self._estimator.summed)
        return Sloped(position, value if np.isfinite(value + slope.sum()) else -math.inf, slope)

    @property
    def observations(self) -> float:
        return 100.0

    @property
    def logged(self) -> Array:
        return np.zeros(self._estimator.size, bool)

    @property
    def most_measured(self) -> int:
        return 100


def _whitened(noise: Array) -> Array:
    """(draws, rows, width), with the identity as each row's covariance; if it is too wide, only ones for variances."""
    if 2 * noise.shape[2] > len(noise):
        return np.asarray(noise / noise.std(axis=0))
    by_row = noise.transpose(1, 2, 0)
    return np.linalg.solve(np.linalg.cholesky(by_row @ by_row.mT / len(noise)), by_row).transpose(2, 0, 1)
