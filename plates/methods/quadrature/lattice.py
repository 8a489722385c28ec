"""The trapezoid rule around one mode: evenly spaced nodes, spread out in the tails, wherever there is mass."""

from __future__ import annotations

import copy
import itertools
import math
from collections.abc import Callable

import numpy as np

from plates.density.density import Density
from plates.density.peaks import Peak
from plates.errors import NotConverged
from plates.runtime.arrays import Array

_BEND = 4.0  # deviations within which the nodes are about evenly spaced
# By the number of dimensions:
_GAPS = (0, 256, 10, 3)  # a count's values in a row that may have no mass
_REACHES = (0, 4096, 16, 3)  # nodes added at once beyond each edge


class TooManyNodes(NotConverged):
    def __init__(self) -> None:
        super().__init__("the posterior is too irregular for a grid of a practical size")


class Lattice:
    """Nodes have whole coordinates, kept as sorted `keys`; `logs` are their log weights.

    `evaluate` gives the log density at points, and minus infinity where another lattice is responsible.
    """

    def __init__(
        self, density: Density, peak: Peak, step: float, turned: bool, evaluate: Callable[[Array], Array]
    ) -> None:
        size, counts = density.layout.size, density.layout.counts
        self.step, self.counts, self._evaluate = step, counts, evaluate
        self._centre, self._basis = peak.centre, peak.root.copy()
        self._basis[:, :counts] = peak.root[:, :counts] @ np.linalg.inv(peak.root[:counts, :counts])
        if turned:
            self._basis[:, counts:] = self._basis[:, counts:] @ _turn(size - counts)
        self._log_scale = float(np.log(np.diag(peak.root)[counts:]).sum())
        self._span = 1 << (60 // size)
        self._strides = self._span ** np.arange(size)
        self.keys, self.logs = np.zeros(0, int), np.zeros(0)

    # Coordinates.

    def _keys(self, coordinates: Array) -> Array:
        inside = (np.abs(coordinates) < self._span // 4).all(axis=1)
        return np.asarray((np.rint(coordinates[inside]).astype(int) + self._span // 2) @ self._strides)

    def coordinates(self, keys: Array) -> Array:
        return np.asarray(keys[:, None] // self._strides % self._span - self._span // 2)

    @np.errstate(all="ignore")
    def points(self, coordinates: Array) -> Array:
        """For coordinates that need not be whole."""
        offsets = coordinates * 1.0
        offsets[:, self.counts :] = _BEND * np.sinh(offsets[:, self.counts :] * self.step / _BEND)
        return np.asarray(self._centre + offsets @ self._basis.T)

    def locate(self, points: Array) -> Array:
        offsets = np.linalg.solve(self._basis, (points - self._centre).T).T
        offsets[:, self.counts :] = np.arcsinh(offsets[:, self.counts :] / _BEND) * _BEND / self.step
        return np.asarray(offsets)

    def log_weights(self, coordinates: Array) -> Array:
        bent = coordinates[:, self.counts :] * self.step / _BEND
        stretch = (np.logaddexp(bent, -bent) + math.log(self.step / 2)).sum(axis=1)
        return np.asarray(self._evaluate(self.points(coordinates)) + stretch + self._log_scale)

    def coarseness(self, peak: Peak) -> float:
        """The longest step between nodes at a mode, in that mode's deviations."""
        at = self.locate(peak.centre[None])
        steps = self.points(at + np.eye(at.shape[1])[self.counts :])
        return float(peak.distance(steps).max(initial=0))

    def logs_at(self, keys: Array) -> Array:
        """NaN where there is no node."""
        slots = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.where(self.keys[slots] == keys, self.logs[slots], np.nan)

    # Growth.

    def _add(self, keys: Array, most: int) -> None:
        keys = np.sort(keys, axis=None)
        keys = keys[np.diff(keys, prepend=-1) > 0]
        if len(self.keys):
            keys = keys[np.isnan(self.logs_at(keys))]
        coordinates = self.coordinates(keys)
        if len(keys) + len(self.keys) > most or np.abs(coordinates).max(initial=0) > self._span // 3:
            raise TooManyNodes
        keys = np.concatenate([self.keys, keys])
        logs = np.concatenate([self.logs, self.log_weights(coordinates)])
        order = np.argsort(keys, kind="stable")
        self.keys, self.logs = keys[order], logs[order]

    def heavy(self, depth: float) -> Array:
        """Which nodes are within `depth` nats of the heaviest."""
        return np.asarray(self.logs > self.logs.max() - depth)

    def seed(self, points: Array, most: int) -> None:
        """Start with a ball around the centre, and with the nodes nearest to these points."""
        size = len(self._strides)
        radius = np.where(np.arange(size) < self.counts, _GAPS[size], math.ceil(min(5 / self.step, 40)))
        box = _box(radius)
        ball = box[((box / radius) ** 2).sum(axis=1) <= 1] if size < 3 or self.step > 0.2 else box[:0]
        self._add(self._keys(np.concatenate([ball, np.zeros((1, size)), self.locate(points)])), most)

    def cover(self, ends: Array, most: int) -> None:
        """Add every node in the box between two points."""
        corners = self.locate(np.array(list(itertools.product(*ends.T))))
        low, high = np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0))
        if not np.prod(high - low + 1) < most:
            raise TooManyNodes
        self._add(self._keys(np.indices((high - low + 1).astype(int)).reshape(len(low), -1).T + low), most)

    def spread(self, depth: float, most: int) -> None:
        """Add nodes until every heavy one has all its neighbours."""
        size = len(self._strides)
        leaps = _box(np.where(np.arange(size) < self.counts, _GAPS[size], 0)) @ self._strides
        for turn in itertools.count():
            heavy, added = self.keys[self.heavy(depth)], []
            reach = min(2 << min(turn, 12), _REACHES[size])
            for axis, sign in itertools.product(range(size), (1, -1)):
                move = sign * self._strides[axis]
                beside = self.logs_at(heavy + move)
                added.append((heavy[np.isnan(beside), None] + move * np.arange(1, reach + 1)).ravel())
                if axis < self.counts:  # their mass may go on beyond a gap, or along a diagonal
                    beyond = (heavy[~(beside > self.logs.max() - 2 * depth), None] + leaps).ravel()
                    added.append(beyond[np.isnan(self.logs_at(beyond))])
            if not sum(map(len, added)):
                return
            if turn > 300:
                raise TooManyNodes
            self._add(np.concatenate(added), most)

    def halved(self, depth: float, most: int) -> Lattice:
        """With half the step, keeping the densities already computed."""
        finer, size = copy.copy(self), len(self._strides)
        smooth = np.arange(size) >= self.counts
        doubled = self.coordinates(self.keys) * (1 + smooth)
        finer.step, finer.keys = self.step / 2, self._keys(doubled)
        if len(finer.keys) < len(self.keys):
            raise TooManyNodes
        finer.logs = self.logs - smooth.sum() * math.log(2)
        moves = np.array(list(itertools.product(*((0, 1) if own else (0,) for own in smooth))))
        finer._add(finer.keys[self.heavy(depth), None] + moves @ self._strides, most)
        finer.spread(depth, most)
        return finer

    def ceilings(self) -> Array:
        """For each node, a log weight that the cell around it does not exceed."""
        sides = np.array([[self.logs_at(self.keys + sign * s) for sign in (1, -1)] for s in self._strides])
        higher = np.fmax.reduce(sides[self.counts :], axis=1, initial=-np.inf)
        own = np.where(self.logs > -np.inf, self.logs, higher.max(axis=0, initial=-np.inf))
        with np.errstate(invalid="ignore"):
            rises = np.minimum(np.fmax(higher - own, 0.0), 1e3)
        ceiling = np.minimum(own + rises.sum(axis=0) * 0.6, higher.max(axis=0, initial=-np.inf) + 1)
        return np.asarray(np.maximum(own, ceiling) + self.step**2 * len(higher) / 4)


def _box(radius: Array) -> Array:
    """All whole coordinates within this much of the origin along each axis."""
    return np.asarray(np.indices(tuple(2 * radius + 1)).reshape(len(radius), -1).T - radius)


def _turn(size: int) -> Array:
    """A rotation that leaves no axis in a simple direction."""
    skew = np.array([[0.0, 0.33, -0.29], [-0.33, 0.0, 0.37], [0.29, -0.37, 0.0]])[:size, :size]
    return np.asarray(np.linalg.solve(np.eye(size) - skew, np.eye(size) + skew))
