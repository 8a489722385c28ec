"""Slice sampling by shrinkage (Neal 2003), along directions learnt in the warm-up.

Where a bracket shrinks to depends only on the points rejected, so several tries are evaluated in one batch.
"""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np

from plates.density.held import Held, State, chunks, possible, some
from plates.density.joint import Blanket
from plates.methods.mcmc.moves.coordinates import Coordinates, Steps, shrunk_covariance
from plates.methods.mcmc.moves.move import Move
from plates.runtime.arrays import Array

_AIMED_REJECTIONS = 2.5
_MOST_TRIES = 120
_CELLS_AT_ONCE = 2**15  # up to about this many, one more try in a batch is cheaper than one more batch
_MOST_TURNED = 100  # numbers in a group, beyond which they are updated along their own axes
_LEAP_CHANCE, _LEAP = 0.125, 8.0  # now and then a wider bracket, for heavy tails and other modes


class SliceMove(Move):
    """Moves the numbers at `places`, which is (groups, width).

    The groups are independent given the rest; `density` maps held values to (batch, groups).
    """

    def __init__(
        self,
        coordinates: Coordinates | Steps,
        places: Array,
        blanket: Blanket,
        density: Callable[[Held], Array],
    ) -> None:
        self.names, self._coordinates, self._places = coordinates.names, coordinates, places
        self._blanket, self._density, self.steps = blanket, density, places.shape[1]
        self._turns = isinstance(coordinates, Coordinates) and 1 < places.shape[1] <= _MOST_TURNED
        self._directions: Array | None = None  # (groups, width, width), one in each column
        self._widths = np.zeros(0)  # (chains, groups, width)
        self._seen: list[Array] = []
        self._updates, self._climbing = 0, False

    def begin(self, state: State, fresh: Array, rng: np.random.Generator) -> None:
        if not self._widths.size:
            self._widths = np.full((len(fresh), *self._places.shape), 8.0)
        self._updates = 0

    def tune(self) -> None:
        seen, self._seen, self._updates = self._seen[len(self._seen) // 3 :], [], 0
        if len(seen) > 4:
            draws = np.stack(seen)
            deviations = np.moveaxis(draws - draws.mean(axis=0), 2, 0).reshape(
                draws.shape[2], -1, draws.shape[3]
            )
            self._directions = np.linalg.cholesky(shrunk_covariance(deviations))
            self._widths[:] = 10.0

    def improve(self, state: State, rng: np.random.Generator) -> None:
        """The slice at the current height, of the density as written."""
        self._climbing = True
        self.update(state, rng)
        self._climbing = False

    def update(self, state: State, rng: np.random.Generator) -> None:
        held = {name: state[name] for name in self._blanket.reads}
        free = self._coordinates.encode(held, rng)
        current: Array | None = None
        self._updates += 1
        for axis in range(self._places.shape[1]):
            current = self._slide(held, free, axis, current, rng)
            if time.monotonic() > self.deadline:
                break
        if self.tuning and self._turns:
            self._seen.append(free[:, self._places])
        new = self._coordinates.decode(free, held)[0]
        state.update((name, new[name]) for name in self.names)

    def _logs(self, held: Held, points: Array) -> Array:
        """From (tries, chains, size) to (tries, chains, groups)."""
        tries, chains, size = points.shape
        flat, owners, found = points.reshape(-1, size), np.tile(np.arange(chains), tries), []
        for members in chunks(len(flat), self._blanket.chunk):
            values, jacobian = self._coordinates.decode(flat[members], some(held, owners[members]))
            own = (
                jacobian[:, self._places].sum(axis=2)
                if len(self._places) > 1
                else jacobian.sum(axis=1)[:, None]
            )
            with np.errstate(invalid="ignore"):
                found.append(self._density(values).reshape(len(own), -1) + (0.0 if self._climbing else own))
        return possible(np.concatenate(found)).reshape(tries, chains, -1)

    def _moved(self, free: Array, axis: int, steps: Array) -> Array:
        """The points at (tries, chains, groups) steps along one direction."""
        points = np.repeat(free[None], len(steps), axis=0)
        if self._directions is None:
            points[..., self._places[:, axis]] += steps
        else:
            points[..., self._places] += steps[..., None] * self._directions[..., axis]
        return points

    def _slide(
        self, held: Held, free: Array, axis: int, current: Array | None, rng: np.random.Generator
    ) -> Array:
        """Move `free` along one direction, and return the log densities there; `current` are those here."""
        shape = self._widths.shape[:2]
        leaps = rng.random(shape) < _LEAP_CHANCE
        width = self._widths[..., axis] * np.where(leaps, _LEAP, 1.0)
        low = -width * rng.random(shape)
        high, drop = low + width, rng.standard_exponential(shape) * (not self._climbing)
        tries = int(np.clip(_CELLS_AT_ONCE // max(self._blanket.cells * len(free), 1), 1, 12))
        chosen, rejections, pending = np.zeros(shape), np.zeros(shape), np.ones(shape, bool)
        for _ in range(_MOST_TRIES // (5 if self._climbing else 1) // tries):
            steps = rng.random((tries, *shape))
            for step in steps:
                step[:] = low + (high - low) * step
                low, high = np.where(step < 0, step, low), np.where(step < 0, high, step)
            waiting = np.flatnonzero(pending.any(axis=1))
            tried = steps if current is not None else np.concatenate([np.zeros((1, *shape)), steps])
            logs = np.full(tried.shape, -np.inf)
            logs[:, waiting] = self._logs(
                some(held, waiting), self._moved(free[waiting], axis, tried[:, waiting])
            )
            if current is None:
                current, logs = logs[0], logs[1:]
            inside = logs > current - drop
            first, done = inside.argmax(axis=0)[None], pending & inside.any(axis=0)
            chosen = np.where(done, np.take_along_axis(steps, first, 0)[0], chosen)
            current = np.where(done, np.take_along_axis(logs, first, 0)[0], current)
            rejections += np.where(done, first[0], tries * pending)
            pending &= ~done
            if not pending.any():
                break
        assert current is not None
        if self.tuning or self._climbing:
            rate = max(0.6 / self._updates**0.5, 0.1) * (~leaps & (current > -np.inf))
            change = np.exp(rate * np.maximum(_AIMED_REJECTIONS - rejections, -12))
            self._widths[..., axis] = np.clip(self._widths[..., axis] * change, 1e-100, 1e100)
        free[:] = self._moved(free, axis, chosen[None])[0]
        return current


class TrialMove(SliceMove):
    """For a finite variable whose tables would be too large: every state of one number is tried in turn."""

    def _slide(
        self, held: Held, free: Array, axis: int, current: Array | None, rng: np.random.Generator
    ) -> Array:
        assert isinstance(self._coordinates, Steps)
        steps = np.arange(self._coordinates.count)[:, None, None] + np.zeros(self._widths.shape[:2])
        logs = self._logs(held, self._moved(free, axis, steps))
        chosen = (logs if self._climbing else logs + rng.gumbel(size=logs.shape)).argmax(axis=0)[None]
        free[:] = self._moved(free, axis, chosen)[0]
        return np.asarray(np.take_along_axis(logs, chosen, 0)[0])


def density_move(
    coordinates: Coordinates | Steps, places: Array | None, blanket: Blanket, density: Callable[[Held], Array]
) -> SliceMove:
    """The move that suits these coordinates; with no `places`, all of them are one group."""
    kind = TrialMove if isinstance(coordinates, Steps) and coordinates.count else SliceMove
    return kind(
        coordinates, np.arange(coordinates.size)[None] if places is None else places, blanket, density
    )
