"""The function that a fit climbs: its value, its gradient, and its closed-form M-step."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from plates.data.bound import Bound
from plates.density.climb import Surface
from plates.fitting.chunk import Chunk, EStep
from plates.fitting.em.m_step import MStep
from plates.fitting.em.moments import Moments
from plates.fitting.em.statistics import Statistics
from plates.fitting.source import Likelihood
from plates.fitting.space import Space
from plates.runtime.arrays import Array


@dataclass(eq=False)
class Point:
    """Values of the params, with the statistics of the data and the priors there."""

    objective: Objective
    theta: Array
    statistics: Statistics
    log_likelihood: float

    @property
    def value(self) -> float:
        return self.statistics.log

    @property
    def moments(self) -> list[Moments]:
        return list(self.statistics.moments.values())

    @cached_property
    def position(self) -> Array:
        return self.objective.space.unconstrained(self.theta)

    @cached_property
    def natural_slope(self) -> tuple[Array, Array]:
        """The gradient by the params, and the closed forms' curvature along each cell."""
        return self.objective.m_step.slope(self.statistics, self.theta)

    @cached_property
    def free_slope(self) -> tuple[Array, Array]:
        """The same by the `position`."""
        return self.objective.space.pulled_back(self.theta, *self.natural_slope)

    @cached_property
    def floored(self) -> Array:
        """The cells of variances that stand at their floors."""
        return self.objective.m_step.floors.reached(self.theta)


@dataclass(frozen=True, eq=False)
class Objective(Surface[Point]):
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

    def at(self, theta: Array) -> Point:
        if not np.isfinite(theta).all():
            return Point(self, theta, replace(Statistics.zero(len(theta)), log=-np.inf), -np.inf)
        try:
            data = self.source.expect(EStep(theta, self.hard, self.assigned, self.otherwise))
            total = data if self.priors is None else data + self.priors.expect(EStep(theta))
        except np.linalg.LinAlgError:
            return self.at(theta * np.nan)
        if self.source.m_step is None and np.isfinite(total.log):
            self.source.m_step = MStep(self.space, self.bound, total, theta)
        return Point(self, theta, total, data.log)

    @property
    def m_step(self) -> MStep:
        """Once some point has proved possible."""
        assert self.source.m_step is not None
        return self.source.m_step

    @cached_property
    def movable(self) -> Array:
        return np.ones(self.space.size, bool) if self.frozen is None else ~self.frozen

    @cached_property
    def numerical(self) -> Array:
        """The movable cells that have no closed-form update."""
        return np.asarray(self.m_step.numerical & self.movable)

    def maximised(self, point: Point, expand: bool = False, depth: float = 1) -> Array:
        free = self.movable & ~self.numerical
        return self.m_step.peak(point.statistics, point.theta, free, self.ball, expand, depth)

    # As a surface to climb.

    @property
    def observations(self) -> float:
        return max(self.source.observations, 1)

    @property
    def logged(self) -> Array:
        return self.space.logged

    def after(self, place: Point, step: Array) -> Point:
        theta = self.space.moved(place.theta, place.position + step)
        if np.isfinite(theta).all():
            with suppress(np.linalg.LinAlgError):
                theta = np.where(self.movable, self.m_step.floors.applied(theta), place.theta)
        return self.at(theta)

    def slope(self, place: Point) -> Array:
        return place.free_slope[0]

    def deviations(self, place: Point) -> Array:
        curvature = place.free_slope[1]
        known = np.where(curvature > 0, np.maximum(curvature, 1e-290) ** -0.5, 0.0)
        moving = self.movable & ~place.floored & ~self.space.stuck(place.theta)
        return np.where(moving, np.where(self.numerical, np.nan, known), 0.0)

    def redundant(self, place: Point) -> Array:
        """The largest probability of each simplex."""
        found = np.zeros(self.space.size, bool)
        for block in self.space.of_kind("simplex"):
            block.of(found)[:] = np.arange(block.shape[-1]) == block.of(place.theta).argmax(-1, keepdims=True)
        return found
