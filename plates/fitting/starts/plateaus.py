"""A scale far below the others hardly moves the likelihood, so a climb can level out there short of its peak."""

from __future__ import annotations

import numpy as np

from plates.density.climb import Ending
from plates.fitting.climbs.objective import Point
from plates.runtime.arrays import Array

_IDLE = 10.0  # deviation of a logarithm
_RAISE, _MOST_RAISES, _MOST_SCALES = 3.0, 40, 8
_LOSS, _GAIN = 0.5, 0.01  # of log likelihood


def off_plateau(point: Point, ending: Ending) -> Array | None:
    """With each such scale raised as far as that gains; None if none does."""
    objective, best = point.objective, point
    positive = objective.space.kinds["positive"]
    if not positive.any():
        return None
    idle = point.vanished if positive.sum() <= _MOST_SCALES else np.zeros(len(positive), bool)
    if ending.deviations is not None:
        idle = idle | (objective.numerical & (ending.deviations > _IDLE))
    for cell in np.flatnonzero(idle & positive & ~objective.space.fixed)[:_MOST_SCALES]:
        theta, factor = best.theta.copy(), _RAISE ** np.sign(objective.m_step.floors.powers[cell])
        for _ in range(_MOST_RAISES):
            theta[cell] *= factor
            if not (raised := objective.at(theta.copy())).value > best.value - _LOSS:
                break
            best = raised if raised.value > best.value else best
    return best.theta if best.value > point.value + _GAIN else None
