"""The function that a fit climbs: its value, its gradient, and its closed-form M-step."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from plates.data.bound import Bound
from plates.fitting.chunk import Chunk, Request
from plates.fitting.coordinates import pulled_back
from plates.fitting.em.locations import Locations
from plates.fitting.em.moments import Moments
from plates.fitting.em.statistics import Statistics
from plates.fitting.em.tallies import Tallies
from plates.fitting.params.floors import Floors
from plates.fitting.params.space import Space
from plates.fitting.source import Likelihood
from plates.runtime.arrays import Array


@dataclass(eq=False)
class Point:
    """Values of the params, with the statistics of the data and the priors there."""

    theta: Array
    statistics: Statistics
    log_likelihood: float
    slope: tuple[Array, Array] | None = None  # once `Objective.natural_slope` has found it

    @property
    def value(self) -> float:
        return self.statistics.log

    @cached_property
    def moments(self) -> list[Moments]:
        return list(self.statistics.moments.values())

    def tallies(self, theta: Array, moments: Sequence[Moments] | None = None) -> Tallies:
        """With those of Gaussian noise, for the means that `theta` gives."""
        tallies = self.statistics.tallies * 1.0
        for part in self.moments if moments is None else moments:
            part.add_spread(tallies, theta)
        return tallies


@dataclass(frozen=True, eq=False)
class Objective:
    """The log likelihood plus the log prior. `bound` holds the data or a sample of it."""

    space: Space
    source: Likelihood
    priors: Chunk | None
    bound: Bound
    hard: bool = False  # maximise over the unknowns instead of summing
    assigned: Mapping[str, Array] = field(default_factory=dict)
    otherwise: float = -np.inf
    frozen: Array | None = None  # cells that keep their values
    ball: Array | None = None  # as in `Locations.peak`
    memo: dict[object, object] = field(default_factory=dict)

    def at(self, theta: Array) -> Point:
        if not np.isfinite(theta).all():
            return Point(theta, replace(Statistics.zero(len(theta)), log=-np.inf), -np.inf)
        try:
            data = self.source.expect(Request(theta, self.hard, self.assigned, self.otherwise))
            total = data if self.priors is None else data + self.priors.expect(Request(theta))
        except np.linalg.LinAlgError:
            return self.at(theta * np.nan)
        return Point(theta, total, data.log)

    def floors(self, point: Point) -> Floors:
        key = ("floors", *point.statistics.moments)
        if key not in self.memo:
            self.memo[key] = Floors(self.space, self.bound, (part.design for part in point.moments))
        found = self.memo[key]
        assert isinstance(found, Floors)
        return found

    def _locations(self, point: Point, free: Array) -> Locations:
        key = (free.tobytes(), *point.statistics.moments)
        if key not in self.memo:
            self.memo[key] = Locations([part.design for part in point.moments], free)
        found = self.memo[key]
        assert isinstance(found, Locations)
        return found

    @cached_property
    def movable(self) -> Array:
        return np.ones(self.space.size, bool) if self.frozen is None else ~self.frozen

    def numerical(self, point: Point) -> Array:
        """The cells that have no closed-form update."""
        if "numerical" not in self.memo:
            cells = point.statistics.numerical.copy()
            for block in self.space.among(cells):
                if block.kind in ("simplex", "cov"):
                    cells[block.span] = True
            for block in (
                point.tallies(point.theta).unsolved(self.space) if self.space.kinds["cov"].any() else ()
            ):
                cells[block.span] = True
            self.memo["numerical"] = cells
        return np.asarray(self.memo["numerical"] & self.movable)

    def maximised(self, point: Point, expand: bool = False) -> Array:
        """The M-step: first the means with the noise as it is, then the noise and everything else."""
        theta, moments, floors = point.theta, point.moments, self.floors(point)
        free = self.movable & ~self.numerical(point)
        if moments:
            if expand:
                moments = [part.expanded() if part.design.expandable else part for part in moments]
            theta = self._locations(point, free).peak(moments, theta, self.ball)
        return floors.applied(point.tallies(theta, moments).peak(self.space, theta, free, floors.least))

    def slope(self, point: Point) -> tuple[Array, Array]:
        """The gradient, and an estimate of the curvature along each cell, in unconstrained coordinates."""
        return pulled_back(self.space, point.theta, *self.natural_slope(point))

    def natural_slope(self, point: Point) -> tuple[Array, Array]:
        if point.slope is None:
            gradient, information = point.tallies(point.theta).slope(self.space, point.theta)
            if point.moments:
                locations = self._locations(point, np.ones(self.space.size, bool))
                first, second, _ = locations.equations(point.moments, point.theta)
                gradient, information = gradient + first, information + second
            point.slope = gradient + point.statistics.gradient, information + point.statistics.information
        return point.slope
