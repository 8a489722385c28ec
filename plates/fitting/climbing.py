"""Ways to climb an objective from one start: EM, accelerated or plain, and quasi-Newton steps."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np

from plates.fitting.coordinates import moved, restrained, unconstrained
from plates.fitting.objective import Objective, Point
from plates.runtime.arrays import Array

Climb: TypeAlias = Generator[Point, None, bool]  # each update; then whether it ended by converging

_MEMORY = 30  # pairs of steps and changes of gradient
_HALVINGS = 40
_INNER_STEPS = 25  # of one numerical M-step
_PATIENCE = 8  # cycles of EM after which it is crawling, and quasi-Newton steps take over for a while
_STEADY = 1e-3  # gain for each observation, above which a leap may land on the slope of another peak
_ROUNDING = 1e-14  # of an objective, relative to its size


@dataclass
class Run:
    """A climb so far. It is valid after every update, so that an interrupted one can be used."""

    point: Point
    trace: list[float] = field(default_factory=list)
    converged: bool = False

    def __post_init__(self) -> None:
        self.trace = self.trace or [self.point.value]

    def follow(self, points: Climb, most: int, report: Callable[[Point], None] | None = None) -> None:
        """Until there are `most` updates, or the climb ends."""
        self.converged = False
        try:
            while len(self.trace) <= most:
                point = next(points)
                self.point, self.trace[len(self.trace) :] = point, [point.value]
                if report:
                    report(point)
        except StopIteration as end:
            self.converged = end.value


def _noise(point: Point) -> float:
    return _ROUNDING * abs(point.value)


def em_update(objective: Objective, point: Point, tolerance: float) -> Point:
    """Closed forms where they exist, then quasi-Newton steps on the likelihood for the other cells."""
    numerical = objective.numerical(point)
    if (objective.movable & ~numerical).any():
        point = objective.at(objective.maximised(point))
    if numerical.any() and np.isfinite(point.value):
        run = Run(point)
        run.follow(quasi_newton(objective, point, max(tolerance, _noise(point)), numerical), _INNER_STEPS)
        point = run.point
    return point


def plain_em(objective: Objective, point: Point, tolerance: float) -> Climb:
    """With no tolerance it never ends."""
    while True:
        before, point = point, em_update(objective, point, tolerance)
        if not np.isfinite(point.value):
            return False
        yield point
        if tolerance and point.value - before.value <= tolerance:
            return True


def accelerated_em(objective: Objective, point: Point, tolerance: float) -> Climb:
    """SQUAREM (Varadhan and Roland, 2008): two updates, then a leap along their path if that gains."""
    expanding, reach, cycles, settled = any(part.design.expandable for part in point.moments), 4.0, 0, False
    while True:
        path = [point]
        for _ in range(2):
            following = point
            if expanding:
                with suppress(np.linalg.LinAlgError):
                    following = objective.at(objective.maximised(point, expand=True))
                expanding = following is not point and following.value >= point.value - _noise(point)
            if not expanding:
                following = em_update(objective, point, tolerance)
            if not np.isfinite(following.value):
                return False
            if following.value - point.value <= _noise(point):
                if following.value >= point.value:
                    yield following
                return True
            path.append(point := following)
            yield point
        first, second = path[1].value - path[0].value, path[2].value - path[1].value
        left = second * first / (first - second) if second < first else np.inf  # if the gains shrink steadily
        if left < tolerance and (settled or first < tolerance):
            return True
        steady = second < _STEADY * objective.source.observations
        leap, length = _leap(objective, path, reach) if steady else (None, 1.0)
        if leap is not None and leap.value > point.value:
            point, reach = leap, reach * (4 if length == reach else 1)
            yield point
        elif leap is not None:
            reach = max(length / 4, 2.0)
        settled, cycles = point.value - path[0].value < tolerance, cycles + 1
        if cycles % (_PATIENCE if _interior(objective, point) else 5 * _PATIENCE) == 0:
            for point in quasi_newton(objective, point, tolerance, objective.movable):  # noqa: B020
                yield point


def _interior(objective: Objective, point: Point) -> bool:
    """Whether no probability is near 0 or 1, where EM does better than steps in its logarithm."""
    chances = point.theta[objective.space.kinds["simplex"] | objective.space.kinds["unit"]]
    return bool((chances * (1 - chances) > 1e-4).all())


def _leap(objective: Objective, path: list[Point], reach: float) -> tuple[Point | None, float]:
    """The extrapolated point after one more update, and how many steps' length it went."""
    space, last = objective.space, path[2]
    start, middle, end = (unconstrained(space, point.theta) for point in path)
    first, bend, metric = middle - start, end - 2 * middle + start, objective.slope(last)[1]
    length = min(float(np.sqrt(metric @ first**2 / (metric @ bend**2))), reach)
    if not length > 1.1:
        return None, 1.0
    step = restrained(space, start + 2 * length * first + length**2 * bend - end)
    leap = _after(objective, last, step)
    if np.isfinite(leap.value) and leap.value < last.value:
        leap = em_update(objective, leap, np.inf)
    return leap, length


def _after(objective: Objective, point: Point, step: Array) -> Point:
    theta = moved(objective.space, point.theta, step)
    if np.isfinite(theta).all():
        with suppress(np.linalg.LinAlgError):
            theta = np.where(objective.movable, objective.floors(point).applied(theta), point.theta)
    return objective.at(theta)


def quasi_newton(objective: Objective, point: Point, tolerance: float, cells: Array) -> Climb:
    """L-BFGS over some cells, scaled by the curvature along each so that units do not matter."""
    space = objective.space
    history: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY)
    gradient, curvature = objective.slope(point)
    gained = np.inf
    while True:
        floored = objective.floors(point).reached(point.theta)
        moving = cells & (curvature > 0) & ~floored
        scales = np.where(moving, 1 / np.maximum(curvature, 1e-290), 0.0)
        direction = _direction(gradient, scales, history) * moving
        promise = float(gradient @ direction)
        level = gradient**2 @ scales < max(1e3 * tolerance, 1e4 * _noise(point))  # whatever the history says
        settled = promise < tolerance and (gained < tolerance or promise <= _noise(point))
        if settled and level:
            return True
        following = None if settled else _line_search(objective, point, gradient, direction)
        if following is None:
            if not history:
                return bool(level)
            history.clear()
            continue
        before, (gradient, curvature) = gradient, objective.slope(following)
        step = (unconstrained(space, following.theta) - unconstrained(space, point.theta)) * moving
        for block in space.of_kind("simplex"):  # renormalising shifted each row
            block.of(step)[:] -= (block.of(step) * block.of(point.theta)).sum(axis=-1, keepdims=True)
        change = (before - gradient) * moving
        if step @ change > 1e-10 * abs(step @ before):
            history.append((step, change))
        gained, point = following.value - point.value, following
        yield point


def _direction(gradient: Array, scales: Array, history: deque[tuple[Array, Array]]) -> Array:
    shares = []
    for step, change in reversed(history):
        shares.append(step @ gradient / (step @ change))
        gradient = gradient - shares[-1] * change
    direction = gradient * scales
    if history:
        step, change = history[-1]
        direction *= step @ change / (change**2 @ scales)
    for (step, change), share in zip(history, reversed(shares), strict=True):
        direction += step * (share - change @ direction / (step @ change))
    return np.asarray(np.nan_to_num(direction))


def _line_search(objective: Objective, point: Point, gradient: Array, direction: Array) -> Point | None:
    """Shortens a step that gains too little, and lengthens one that gains all that its slope promised."""
    length, best = 1.0, None
    for attempt in range(_HALVINGS):
        step = restrained(objective.space, length * direction)
        promised = float(gradient @ step)
        if gradient @ direction * length <= _noise(point) / 10:
            break
        trial = _after(objective, point, step)
        gain = trial.value - point.value
        if best is not None and not trial.value > best.value:
            break
        if promised > 0 and gain > 1e-4 * promised:
            best = trial
            if gain < 0.9 * promised or (attempt and length < 1):
                break
            length *= 4
        else:
            shrink = promised / (2 * (promised - gain)) if np.isfinite(gain) and promised > 0 else 0.2
            length *= min(max(shrink, 0.1), 0.5)
    return best
