"""Adam (Kingma and Ba, 2015), with no step size to tune and an end of its own.

Steps come in *windows*, and each window's mean position is judged on fixed draws and rows. When that stops gaining,
the steps shrink. A coordinate that has moved one way throughout a window takes longer ones, so it can travel far.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from plates.compiler.kernel import Kernel, lanes
from plates.runtime.arrays import Array

# One step's coordinates, which are all of them or some, and the function from their values to the gradient.
Step: TypeAlias = "tuple[slice | Array, Callable[[Array], Array]]"

_FIRST_RATE = 0.02
_MEAN_MEMORY, _SQUARE_MEMORY = 0.9, 0.99
_SHRINK, _STAGES = 3.0, 4
_SETTLED = 30  # tolerances
_STEADY = 0.7  # share of a coordinate's path that is net movement

# The rows of the state: the position; running averages of the gradient and of its square, and the weight that their
# starting zeros still have; and for this window the step size, the path's length, and the positions' sum and count.
_NOW, _MEAN, _SQUARE, _DECAY, _RATE, _PATH, _TOTAL, _VISITS = range(8)


def _advance(state: Array, slope: Array) -> None:
    for cell in lanes(len(slope)):
        mean = _MEAN_MEMORY * state[_MEAN, cell] + (1 - _MEAN_MEMORY) * slope[cell]
        square = _SQUARE_MEMORY * state[_SQUARE, cell] + (1 - _SQUARE_MEMORY) * slope[cell] * slope[cell]
        state[_MEAN, cell], state[_SQUARE, cell] = mean, square
        state[_DECAY, cell] *= _SQUARE_MEMORY
        step = state[_RATE, cell] * mean * np.sqrt((1 - state[_DECAY, cell]) / (square + 1e-30))
        state[_NOW, cell] += step
        state[_PATH, cell] += abs(step)
        state[_TOTAL, cell] += state[_NOW, cell]
        state[_VISITS, cell] += 1


_ADVANCE = Kernel(_advance)


class Adam:
    """The first so many coordinates are `waiting`, and stay where they are until the others gain little."""

    def __init__(self, start: Array, waiting: int = 0) -> None:
        self.position, self.converged = start.copy(), False
        self._state, self._boosts = np.zeros((_VISITS + 1, len(start))), np.ones(len(start))
        self._state[_NOW], self._state[_DECAY], self._waiting = start, 1, waiting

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
                self._state[_NOW], self._state[_MEAN], self._boosts = self.position, 0, self._boosts**0.5
            yield best
            self._boosts = np.where(steady, 2 * self._boosts, np.maximum(self._boosts / 2, 1))
            if self._waiting:
                self._waiting *= gain > _SETTLED * tolerance
            elif not gain > tolerance / (1 + final):
                if final:
                    self.converged = math.isfinite(best)
                    return
                rate, stage = rate / _SHRINK, stage + 1

    def _window(self, steps: Iterator[Step], count: int, rate: float) -> tuple[Array, Array]:
        """The mean position, and which coordinates moved steadily."""
        state, start = self._state, self._state[_NOW].copy()
        state[_RATE], state[_PATH:], state[_RATE, : self._waiting] = rate * self._boosts, 0, 0
        for _, (at, slope_at) in zip(range(count), steps, strict=False):
            own = state if isinstance(at, slice) else state.take(at, axis=1)
            slope = slope_at(own[_NOW])
            if math.isfinite(slope @ slope):
                _ADVANCE(len(slope), own, slope)
            if own is not state:
                state[:, at] = own
        mean = np.where(state[_VISITS] > 0, state[_TOTAL] / state[_VISITS], state[_NOW])
        return mean, abs(state[_NOW] - start) > _STEADY * state[_PATH]
