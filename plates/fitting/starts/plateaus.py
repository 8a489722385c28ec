"""A scale far below the others hardly moves the likelihood, so a climb can level out there short of its peak."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np

from plates.fitting.climbs.climbing import Ascent
from plates.runtime.arrays import Array

_IDLE, _UNMOVED = 10.0, 1e-3  # the deviation of a logarithm, and a share of a value
_RAISE, _MOST_RAISES, _MOST_SCALES = 3.0, 80, 8
_LOSS, _GAIN = 0.5, 0.01  # of log likelihood


def _idle_scales(run: Ascent) -> Iterator[Array]:
    """The cells of each: one positive number, or a covariance."""
    theta, space = run.point.theta, run.point.objective.space
    idle = np.zeros(len(theta), bool)
    if any(part.design.latent.any() for part in run.point.moments):  # EM leaves such a scale where it began
        idle = abs(theta - run.history[0]) < _UNMOVED * theta
    if run.ending.deviations is not None:
        idle = idle | (run.ending.deviations > _IDLE)
    for block in space.of_kind("positive", "cov"):
        rows = np.arange(space.size)[block.span].reshape(
            -1, block.shape[-1] ** 2 if block.kind == "cov" else 1
        )
        yield from rows[(idle & ~space.fixed)[rows[:, 0]]]


def off_plateau(run: Ascent) -> Array | None:
    """With each such scale raised as far as that gains; None if none does."""
    best, objective = run.point, run.point.objective
    for cells in islice(_idle_scales(run), _MOST_SCALES):
        theta, factor = best.theta.copy(), _RAISE ** np.sign(objective.m_step.floors.powers[cells[0]])
        for _ in range(_MOST_RAISES):
            theta[cells] *= factor
            if not (raised := objective.at(theta.copy())).value > best.value - _LOSS:
                break
            best = raised if raised.value > best.value else best
    return best.theta if best.value > run.point.value + _GAIN else None
