"""The function that a fit climbs: its value, its gradient, and its closed-form M-step."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from plates.data.bound import Bound
from plates.density.climb import Metric, Surface
from plates.fitting.chunk import FEWEST_NODES, Chunk, EStep
from plates.fitting.climbs.log_linear import Tables, rows_of
from plates.fitting.corners import Corners, cornered
from plates.fitting.em.m_step import MStep
from plates.fitting.em.moments import Moments
from plates.fitting.em.statistics import Statistics
from plates.fitting.source import Likelihood
from plates.fitting.space import Space
from plates.runtime.arrays import Array
from plates.runtime.caching import kept
from plates.runtime.frozen import frozen

_NO_LOSS = 1e-4  # of log likelihood
_ALIKE = 0.7  # spread of the logs of estimated deviations
FAR = 100  # deviations from zero, beyond which an input's mean is an offset
MOST_MEASURED = 2_000  # cells whose Hessian is measured if there is one
_DEPTH = 1e-12  # of a variance below its floor, where it is still well above the rounding of the data
_TIGHT = 0.1  # a logarithm that one observation pins more tightly than this is not that of a scale
MATRIX_DEPTH = 1e-4  # the same for a covariance, which must keep a Cholesky factor


@kept
def far_inputs(bound: Bound, deviations: float) -> list[str]:
    """The real inputs with a cell that varies, but by little compared with its distance from zero."""
    found = []
    for name, known in bound.values.items():
        item = bound.program.declarations[name]
        if item.role == "input" and not item.type.has_states and known.array.size:
            spread = known.array.std(axis=0)
            if (
                (np.ptp(known.array * 1.0, axis=0) > 0)
                & (abs(known.array.mean(axis=0)) > deviations * spread)
            ).any():
                found.append(name)
    return found


@dataclass(eq=False)
class Point:
    """Values of the params, with the statistics there of the data and the priors together, and of the data alone."""

    objective: Objective
    theta: Array
    statistics: Statistics
    data: Statistics

    @property
    def log_likelihood(self) -> float:
        return self.data.log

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
    def corners(self) -> Corners | None:
        bound, space = self.objective.bound, self.objective.space
        return (
            Corners.at(bound, space, self.theta, self.natural_slope[0]) if cornered(bound.program) else None
        )

    @cached_property
    def floored(self) -> Array:
        """The cells of variances that stand at their floors."""
        return self.objective.m_step.floors.reached(self.theta, self.objective.depth)

    @cached_property
    def vanished(self) -> Array:
        """The variances around Gaussian latents that might as well be zero, which is the edge of their range."""
        objective, cells = self.objective, np.arange(len(self.theta))
        atoms = [p.design.atoms for p in self.moments if p.design.latent.any() and not p.design.matrix]
        found = np.isin(cells, np.concatenate([[-1], *atoms]))
        for cell in cells[found]:
            lower = objective.at(objective.m_step.floors.shrunk(self.theta, cells == cell, 0.01))
            found[cell] = abs(lower.value - self.value) < _NO_LOSS
        return found

    @cached_property
    def singular(self) -> Array:
        """The cells at their floors, but for those that have only vanished."""
        return self.floored & ~self.vanished if self.floored.any() else self.floored

    @property
    def rests_on_few_points(self) -> bool:
        """Whether some variance is estimated from barely more points than it has dimensions."""
        counts, needs = np.zeros((2, len(self.theta) + 1))
        for part in self.moments:
            np.add.at(counts, part.design.atoms, part.weight)
            needs[part.design.atoms] = 2 * (part.design.width if part.design.matrix else 1) - 0.5
        return bool((counts < needs)[:-1].any())

    @cached_property
    def collapsed(self) -> bool:
        """Whether the likelihood goes on rising far below the floors, as it does not for a noise that is just small."""
        objective, floors, kinds = self.objective, self.objective.m_step.floors, self.objective.space.kinds
        if (self.floored & kinds["cov"]).any():
            deeper = replace(objective, depth=MATRIX_DEPTH).maximised(self)
            if (floors.reached(deeper, MATRIX_DEPTH) & kinds["cov"]).any():
                return True
        if not (cells := self.floored & kinds["positive"]).any():
            return False
        return objective.at(floors.shrunk(self.theta, cells, _DEPTH)).value > self.value - 1e-6


@frozen(eq=False)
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
    depth: float = 1.0  # of the variances' floors, relative to their usual height
    nodes: int = FEWEST_NODES
    curved: bool = False  # whether the statistics include the Hessian
    # Where not NaN, a cell's coordinate is its ratio to this and not its logarithm.
    units: Array | None = None

    def at(self, theta: Array) -> Point:
        if not np.isfinite(theta).all():
            impossible = replace(Statistics.zero(len(theta)), log=-np.inf)
            return Point(self, theta, impossible, impossible)
        try:
            step = EStep(theta, self.hard, self.assigned, self.otherwise, self.nodes, self.curved)
            point = self.with_priors(theta, self.source.expect(step))
        except np.linalg.LinAlgError:
            return self.at(theta * np.nan)
        if self.source.m_step is None and np.isfinite(point.value):
            self.source.m_step = MStep(self.space, self.bound, point.statistics, theta)
        return point

    def with_priors(self, theta: Array, data: Statistics) -> Point:
        return Point(
            self, theta, data if self.priors is None else data + self.priors.expect(EStep(theta)), data
        )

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

    def maximised(self, point: Point, expand: bool = False) -> Array:
        free = self.movable & ~self.numerical
        return self.m_step.peak(point.statistics, point.theta, free, self.ball, expand, self.depth)

    # As a surface to climb.

    @property
    def observations(self) -> float:
        return max(self.source.observations, 1)

    @cached_property
    def logged(self) -> Array:
        return self.space.logged if self.units is None else self.space.logged & np.isnan(self.units)

    @property
    def most_measured(self) -> int:
        """An input far from zero makes a narrow ridge that only the whole Hessian shows."""
        far = self.space.size > super().most_measured and far_inputs(self.bound, FAR)
        return MOST_MEASURED if far else super().most_measured

    def straightened(self, place: Point, deviations: Array) -> Objective:
        tight = (deviations > 0) & (deviations * np.sqrt(self.observations) < _TIGHT)
        cells = tight & self.numerical & self.space.kinds["positive"]
        return replace(self, units=np.where(cells, place.theta, np.nan)) if cells.any() else self

    def position(self, place: Point) -> Array:
        if self.units is None:
            return place.position
        return np.where(np.isnan(self.units), place.position, place.theta / self.units)

    def after(self, place: Point, step: Array) -> Point:
        theta = self.moved(place, step)
        return self.at(place.corners.stopped(theta) if place.corners else theta)

    def slope_after(self, place: Point, step: Array) -> Array:
        other = self.at(self.moved(place, step))
        return self.slope(other, place) if np.isfinite(other.value) else step * np.nan

    def moved(self, place: Point, step: Array) -> Array:
        theta = self.space.moved(place.theta, place.position + step)
        if self.units is not None:
            theta = np.where(
                np.isnan(self.units), theta, np.maximum(place.theta + step * self.units, place.theta / 20)
            )
        if np.isfinite(theta).all():
            with suppress(np.linalg.LinAlgError):
                theta = np.where(self.movable, self.m_step.floors.applied(theta, self.depth), place.theta)
        return theta

    def slope(self, place: Point, origin: Point | None = None) -> Array:
        """On the side of each corner that the `origin` is on, or else the place itself."""
        slope = place.free_slope[0]
        if self.units is not None:
            slope = np.where(np.isnan(self.units), slope, place.natural_slope[0] * self.units)
        if place.corners and (corners := (origin or place).corners):
            return corners.slope(place.theta, slope, place.corners.strengths)
        return slope

    def deviations(self, place: Point) -> Array:
        moving = self.movable & ~place.floored & ~self.space.stuck(place.theta)
        if place.corners:
            moving &= ~place.corners.resting
        if self.numerical.all():
            return np.where(moving, np.nan, 0.0)
        curvature = place.free_slope[1]
        known = np.where(curvature > 0, np.maximum(curvature, 1e-290) ** -0.5, 0.0)
        return np.where(moving, np.where(self.numerical, np.nan, known), 0.0)

    def modelled(self, place: Point) -> tuple[Array, Metric[Point]] | None:
        """Weights without a prior may grow without bound, which only a measured Hessian shows."""
        counts = place.data.counts
        if not (
            isinstance(counts, np.ndarray) and self.space.size > self.most_measured and self.numerical.all()
        ):
            return None
        if not (rows := rows_of(self.space, observed := place.data.gradient + counts, counts)):
            return None
        priors = (self.with_priors(place.theta + step, place.data).natural_slope[0] for step in (0, 1))
        if not (precisions := np.subtract(*priors)).min() > 0:
            return None
        tables = Tables(rows, observed, precisions)
        return tables.variances(counts) ** 0.5, lambda at: tables.solver(np.asarray(at.data.counts))

    def measured_deviations(self, place: Point, guess: Array | None = None) -> Array:
        """Estimates that are alike along a row of a table are pooled, as their noise would slow the climb."""
        found = super().measured_deviations(place, guess)
        for block in self.space.of_kind("real"):
            rows = block.of(found)
            if rows.size > rows.shape[-1] and self.numerical[block.span].all():
                logs = np.log(rows)
                alike = logs.std(axis=-1, keepdims=True) < _ALIKE
                rows[:] = np.where(alike, np.exp(logs.mean(axis=-1, keepdims=True)), rows)
        return found

    def redundant(self, place: Point) -> Array:
        """The largest probability of each simplex."""
        found = np.zeros(self.space.size, bool)
        for block in self.space.of_kind("simplex"):
            block.of(found)[:] = np.arange(block.shape[-1]) == block.of(place.theta).argmax(-1, keepdims=True)
        return found
