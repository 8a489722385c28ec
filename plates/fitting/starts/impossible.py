"""Why a fit cannot start."""

from __future__ import annotations

import numpy as np

from plates.errors import FitError
from plates.fitting.climbs.objective import Point
from plates.fitting.source import Likelihood


def require_possible(point: Point, source: Likelihood) -> Point:
    """The same start, or else an error that gives the cause. The `source` has the data in memory."""
    if np.isfinite(point.value):
        return point
    held = point.objective.space.held(point.theta)
    for chunk, *_ in source.chunks:
        chunk.explain_zero(point.theta)
    if (priors := point.objective.priors) is not None:
        for declaration in priors.changing:
            factors = priors.lowering.holding(held).factors_of(declaration)
            if not all(np.isfinite(factor.log).all() for factor in factors):
                name = declaration.name
                raise FitError(
                    f"fit cannot start where the prior of {name} is 0 or infinite: give {name} another value"
                )
    raise FitError(
        "the data has probability zero at the params' starting values: "
        "give them values that make it possible, or check the data against the model"
    )
