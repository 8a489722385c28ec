"""Adam (Kingma and Ba, 2015), with no step size to tune and an end of its own.

Steps come in *windows*, and each window's mean position is judged on fixed draws and rows. When that stops gaining,
the steps shrink. A coordinate that has moved one way throughout a window takes longer ones, so it can travel far.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from plates.runtime.arrays import Array

# One step's coordinates, which are all of them or some, and the function from their values to the gradient.
Step: TypeAlias = "tuple[slice | Array, Callable[[Array], Array]]"

_FIRST_RATE = 0.02
_MEMORIES = 0.9, 0.99  # of the gradient, and of its square
_SHRINK, _STAGES = 3.0, 4
_STEADY = 0.7  # share of a coordinate's path that is net movement


class Adam:
    def __init__(self, start: Array) -> None:
        self.position, self.converged = start.copy(), False
        self._now, self._boosts = start.copy(), np.ones(len(start))
        self._mean, self._square = np.zeros((2, len(start)))  # running averages of the gradient
        self._decay = np.ones(len(start))  # the weight that their starting zeros still have

    def climb(
        self,
        steps: Iterator[Step],
        window: int,
        last_window: int,
        judge: Callable[[Array], float],
        tolerance: float,
    ) -> Iterator[float]:
        """The judged value at the start and after each window, until a window gains less than the `tolerance`."""
        rate, stage = _FIRST_RATE, 0
        yield (best := judge(self.position))
        while True:
            final = stage >= _STAGES - 1
            position, steady = self._window(steps, max(window, last_window * final), rate)
            gain = (value := judge(position)) - best
            if gain > -tolerance * final:
                self.position, best = position, value
            elif not gain > -30 * tolerance:  # the steps were too long
                self._now, self._boosts, self._mean = self.position.copy(), self._boosts**0.5, 0 * self._mean
            yield best
            self._boosts = np.where(steady, 2 * self._boosts, np.maximum(self._boosts / 2, 1))
            if not gain > tolerance / (1 + final):
                if final:
                    self.converged = math.isfinite(best)
                    return
                rate, stage = rate / _SHRINK, stage + 1

    def _window(self, steps: Iterator[Step], count: int, rate: float) -> tuple[Array, Array]:
        """The mean position, and which coordinates moved steadily."""
        now, start, rates = self._now, self._now.copy(), rate * self._boosts
        total, path, visits = np.zeros((3, len(now)))
        for _, (at, slope_at) in zip(range(count), steps, strict=False):
            slope = slope_at(now[at])
            squared = slope * slope
            if math.isfinite(squared.sum()):
                self._decay[at] = decay = self._decay[at] * _MEMORIES[1]
                self._mean[at] = mean = _MEMORIES[0] * self._mean[at] + (1 - _MEMORIES[0]) * slope
                self._square[at] = square = _MEMORIES[1] * self._square[at] + (1 - _MEMORIES[1]) * squared
                step = rates[at] * mean * np.sqrt((1 - decay) / (square + 1e-30))
                now[at] += step
                path[at] += abs(step)
            total[at] += now[at]
            visits[at] += 1
        return np.where(visits > 0, total / visits, now), abs(now - start) > _STEADY * path
