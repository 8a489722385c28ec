"""The M-step: from the statistics of an E-step to the best params that have a closed form."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from plates.data.bound import Bound
from plates.fitting.em.floors import Floors
from plates.fitting.em.locations import Locations
from plates.fitting.em.statistics import Statistics
from plates.fitting.space import Space
from plates.runtime.arrays import Array
from plates.runtime.caching import kept


class MStep:
    """What all updates on one data set share, found from the statistics at any possible `theta`."""

    def __init__(self, space: Space, bound: Bound, statistics: Statistics, theta: Array) -> None:
        self._space, self._bound, self._first = space, bound, (statistics, theta)
        self._designs = [part.design for part in statistics.moments.values()]

    @cached_property
    def floors(self) -> Floors:
        return Floors(self._space, self._bound, self._designs)

    @cached_property
    def numerical(self) -> Array:
        """The cells that have no closed-form update."""
        statistics, theta = self._first
        unsolved = (
            statistics.all_tallies(theta).unsolved(self._space) if self._space.kinds["cov"].any() else []
        )
        return np.asarray(statistics.numerical | self._space.cells_of(block.name for block in unsolved))

    @kept
    def _locations(self, free: bytes) -> Locations:
        return Locations(self._designs, np.frombuffer(free, bool))

    def locations(self, free: Array) -> Locations:
        return self._locations(free.tobytes())

    def peak(
        self,
        statistics: Statistics,
        theta: Array,
        free: Array,
        ball: Array | None,
        expand: bool,
        depth: float,
    ) -> Array:
        """First the means with the noise as it is, then the noise and the rest, with the floors at this `depth`."""
        moments = list(statistics.moments.values())
        if moments:
            if expand:
                moments = [part.expanded() if part.design.expandable else part for part in moments]
            theta = self.locations(free).peak(moments, theta, ball)
        least = {name: depth * floor for name, floor in self.floors.least.items()}
        theta = statistics.all_tallies(theta, moments).peak(self._space, theta, free, least)
        return self.floors.applied(theta, depth)

    def slope(self, statistics: Statistics, theta: Array) -> tuple[Array, Array]:
        """The gradient, and the closed forms' share of the curvature along each cell."""
        gradient, information = statistics.all_tallies(theta).slope(self._space, theta)
        if moments := list(statistics.moments.values()):
            first, second, _ = self.locations(np.ones(len(theta), bool)).equations(moments, theta)
            gradient, information = gradient + first, information + second
        return gradient + statistics.gradient, information
