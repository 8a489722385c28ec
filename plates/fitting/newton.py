"""Newton's method with the exact Hessian, for many rows in which nothing is hidden.

It goes on only while the likelihood is plainly concave. Ridges, saddles, edges and inputs far from zero are left to
the general climb, which measures the curvature by differences.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from plates.density.climb import Ending, line_search, noise
from plates.density.curvature import STEP, Curvature
from plates.fitting.climbing import UNFINISHED, Climb
from plates.fitting.objective import Objective, Point
from plates.runtime.arrays import Array

_MOST_STEPS = 25
_WEAKEST = 1e-7  # eigenvalue, of a Hessian with a unit diagonal, that keeps half its digits
_STEADY = 0.1  # change in the curvature over a last step; it is 1 - 1/e on the way to a maximum at infinity


def newton(objective: Objective, point: Point, tolerance: float) -> Climb:
    """`objective` must be `curved`. Unless the ending is converged, another climb should go on from the last point."""
    if point.data.hessian is None:
        point = objective.at(point.theta)
    basis = None
    for _ in range(_MOST_STEPS):
        if point.data.hessian is None:
            break
        hessian, before = _hessian(objective, point), basis
        if (shape := _concave(hessian)) is None:
            break
        basis, slope = shape.basis, objective.slope(point)
        step = basis @ (slope @ basis)
        if before is not None and slope @ step < max(tolerance / 10, noise(point)):
            steady = abs(np.linalg.eigvalsh(before.T @ hessian @ before) - 1).max() < _STEADY
            return Ending(True, ridge=np.zeros(len(step), bool), shape=shape) if steady else UNFINISHED
        if (following := line_search(objective, point, slope, step)) is None:
            break
        yield (point := following)
    return UNFINISHED


def _hessian(objective: Objective, point: Point) -> Array:
    """Negated, by the coordinates. Priors, closed forms and the maps from coordinates cost no pass to difference."""
    natural, space = point.data.hessian, objective.space
    assert natural is not None
    free = (objective.deviations(point) != 0) & ~objective.redundant(point)
    plain = space.kinds["real"] & (point.natural_slope[1] == 0)
    if objective.priors is not None:
        plain &= ~objective.priors.recorded_cells

    def slope_after(step: Array) -> Array:
        theta = objective.moved(point, step)
        data = replace(point.data, gradient=point.data.gradient + natural @ (theta - point.theta))
        return objective.slope(objective.with_priors(theta, data))

    hessian, curvature = -natural, abs(natural.diagonal()) + point.natural_slope[1]
    lengths = STEP * np.where(space.kinds["real"], curvature**-0.5, objective.guessed_deviations(point))
    for cell in np.flatnonzero(free & ~plain):
        step = np.where(np.arange(space.size) == cell, lengths, 0)
        hessian[cell] = hessian[:, cell] = (slope_after(-step) - slope_after(step)) / (2 * lengths[cell])
    return (
        np.where(free & free[:, None], hessian, 0.0) if hessian.diagonal()[free].all() else np.nan * hessian
    )


def _concave(hessian: Array) -> Curvature | None:
    """Over the coordinates that have a curvature, if it is downward and well conditioned."""
    cells = hessian.diagonal() != 0
    deviations = np.where(cells, hessian.diagonal() ** -0.5, 0.0)
    scaled = (hessian * deviations * deviations[:, None])[np.ix_(cells, cells)]
    if not (cells.any() and np.isfinite(scaled).all()):
        return None
    heights, axes = np.linalg.eigh(scaled)
    basis = np.diag(deviations)[:, cells] @ (axes / np.sqrt(heights))
    none = np.zeros(len(cells), bool)
    return Curvature(basis, deviations, none[cells], basis[:, :0], none) if heights[0] > _WEAKEST else None
