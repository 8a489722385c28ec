"""Climbing an objective from one start by EM, accelerated or plain."""

from __future__ import annotations

from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import TypeAlias

import numpy as np

from plates.density.climb import Ending, climb, noise
from plates.fitting.climbs.objective import Objective, Point
from plates.runtime.arrays import Array

Climb: TypeAlias = Generator[Point, None, Ending]  # each update; then how it ended

UNFINISHED, CONVERGED = Ending(False), Ending(True)
_INNER_STEPS = 25  # of one numerical M-step
_REMEMBERED = 8  # updates, counting the start
_PATIENCE = 8  # cycles of EM after which it is crawling, and quasi-Newton steps take over for a while
_SLOW = 0.3  # ratio of one gain of EM to the one before
_STEADY = 1e-3  # gain for each observation, above which a leap may land on the slope of another peak


@dataclass
class Ascent:
    """A climb so far. It is valid after every update, so that an interrupted one can be used."""

    point: Point
    trace: list[float] = field(default_factory=list)
    ending: Ending = UNFINISHED
    history: dict[int, Array] = field(default_factory=dict)  # the first few updates' params, and the last's

    def __post_init__(self) -> None:
        self.trace = self.trace or [self.point.value]
        self._remember()

    def _remember(self) -> None:
        early = {update: theta for update, theta in self.history.items() if update < _REMEMBERED}
        self.history = early | {len(self.trace) - 1: self.point.theta}

    def follow(self, points: Climb, most: int, report: Callable[[Point], None] | None = None) -> None:
        """Until there are `most` updates, or the climb ends."""
        self.ending = UNFINISHED
        try:
            while len(self.trace) <= most:
                point = next(points)
                self.point, self.trace[len(self.trace) :] = point, [point.value]
                self._remember()
                if report:
                    report(point)
        except StopIteration as end:
            self.ending = end.value


def em_update(objective: Objective, point: Point, tolerance: float) -> Point:
    """Closed forms where they exist, then quasi-Newton steps on the likelihood for the other cells."""
    numerical = objective.numerical
    if (objective.movable & ~numerical).any():
        point = objective.at(objective.maximised(point))
    if numerical.any() and np.isfinite(point.value):
        steps = climb(replace(objective, frozen=~numerical), point, max(tolerance, noise(point)))
        *_, point = point, *islice(steps, _INNER_STEPS)
    return point


def plain_em(objective: Objective, point: Point, tolerance: float) -> Climb:
    """With no tolerance it never ends."""
    while True:
        before, point = point, em_update(objective, point, tolerance)
        if not np.isfinite(point.value):
            return UNFINISHED
        yield point
        if tolerance and point.value - before.value <= tolerance:
            return CONVERGED


def accelerated_em(objective: Objective, point: Point, tolerance: float, smooth: bool = False) -> Climb:
    """SQUAREM (Varadhan and Roland, 2008): two updates, then a leap along their path if that gains.

    A `smooth` likelihood has no mixture in it, so quasi-Newton steps take over as soon as EM is slow.
    """
    expanding, reach, cycles, settled = any(part.design.expandable for part in point.moments), 4.0, 0, False
    while True:
        path = [point]
        for _ in range(2):
            following = point
            if expanding:
                with suppress(np.linalg.LinAlgError):
                    following = objective.at(objective.maximised(point, expand=True))
                expanding = following is not point and following.value >= point.value - noise(point)
            if not expanding:
                following = em_update(objective, point, tolerance)
            if not np.isfinite(following.value):
                return UNFINISHED
            if following.value - point.value <= noise(point):
                if following.value >= point.value:
                    yield following
                return CONVERGED
            path.append(point := following)
            yield point
        first, second = path[1].value - path[0].value, path[2].value - path[1].value
        left = second * first / (first - second) if second < first else np.inf  # if the gains shrink steadily
        if left < tolerance and (settled or first < tolerance):
            return CONVERGED
        if smooth and not expanding and second > _SLOW * first:
            for point in climb(objective, point, tolerance):  # noqa: B020
                yield point
            smooth = False
            continue
        steady = second < _STEADY * objective.source.observations
        leap, length = _leap(objective, path, reach) if steady else (None, 1.0)
        if leap is not None and leap.value > point.value:
            point, reach = leap, reach * (4 if length == reach else 1)
            yield point
        elif leap is not None:
            reach = max(length / 4, 2.0)
        settled, cycles = point.value - path[0].value < tolerance, cycles + 1
        if cycles % (_PATIENCE if _interior(objective, point) else 5 * _PATIENCE) == 0:
            for point in climb(objective, point, tolerance):  # noqa: B020
                yield point


def _interior(objective: Objective, point: Point) -> bool:
    """Whether no probability is near 0 or 1, where EM does better than steps in its logarithm."""
    chances = point.theta[objective.space.kinds["simplex"] | objective.space.kinds["unit"]]
    return bool((chances * (1 - chances) > 1e-4).all())


def _leap(objective: Objective, path: list[Point], reach: float) -> tuple[Point | None, float]:
    """The extrapolated point after one more update, and how many steps' length it went."""
    start, middle, last = path
    first, bend = middle.position - start.position, last.position - 2 * middle.position + start.position
    metric = last.free_slope[1]
    length = min(float(np.sqrt(metric @ first**2 / (metric @ bend**2))), reach)
    if not length > 1.1:
        return None, 1.0
    target = start.position + 2 * length * first + length**2 * bend
    leap = objective.after(last, objective.restrained(target - last.position))
    if np.isfinite(leap.value) and leap.value < last.value:
        leap = em_update(objective, leap, np.inf)
    return leap, length


def with_hard_assignments(objective: Objective, point: Point) -> Objective:
    """Gaussian unknowns could shrink without end as their coefficients grow, so their scale is held."""
    size = objective.space.size
    frozen, ball = np.zeros(size + 1, bool), np.zeros(size + 1)
    for design in (part.design for part in point.moments if part.design.latent.any()):
        frozen[design.spread_cells if design.matrix else design.atoms] = True
        rows, slots, cells, _ = design.entries
        if design.observed:
            own = design.latent[slots]
            ball[cells[:, own]] = design.precision(point.theta)[:, rows[own], rows[own]]
    total = ball[:-1] @ point.theta**2
    return replace(objective, hard=True, frozen=frozen[:-1], ball=ball[:-1] / total if total else None)
