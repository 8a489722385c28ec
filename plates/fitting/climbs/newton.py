"""Newton's method with the exact Hessian, for many rows in which nothing is hidden.

It ends only where the likelihood is plainly concave. Ridges, saddles, edges and inputs far from zero are left to
the general climb, which measures the curvature by differences.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from plates.density.climb import Ending, line_search, noise
from plates.density.curvature import STEP, Curvature
from plates.fitting.climbs.climbing import CONVERGED, UNFINISHED, Climb
from plates.fitting.climbs.objective import MOST_MEASURED, Objective, Point
from plates.runtime.arrays import Array

_MOST_STEPS = 25
_MOST_SADDLES = 5  # steps from places that curve upward, taken as if they curved down
_NEAR = 7e-6  # squared deviations for each observation, from which one exact step reaches the maximum
_MANY_PARAMS, _MANY_SAMPLES = 16, 30  # the second is the rows, as a multiple of a sample's
_STILL = 2e-5  # of a last step, so that a param with a large standard error has its digits too
_WEAKEST = 1e-7  # eigenvalue, of a Hessian with a unit diagonal, that keeps half its digits
_STEADY = 0.1  # change in the curvature over a last step; it is 1 - 1/e on the way to a maximum at infinity


def newton(objective: Objective, point: Point, tolerance: float, enough: float = 0.0) -> Climb:
    """`objective` must be `curved`. Unless the ending is converged, another climb should go on from the last point.

    A climb that is only to give a start ends within a squared distance of `enough` deviations from the maximum.
    """
    if point.data.hessian is None:
        point = objective.at(point.theta)
    basis, saddles = None, 0
    for _ in range(_MOST_STEPS):
        if point.data.hessian is None:
            break
        hessian, before = _hessian(objective, point, point.data.hessian), basis
        if (shape := _shape(hessian)) is None or (saddles := saddles + any(shape.upward)) > _MOST_SADDLES:
            break
        basis, slope = shape.basis, objective.slope(point)
        step = basis @ (slope @ basis)
        if slope @ step < enough:
            return UNFINISHED if shape.upward.any() else CONVERGED
        if before is not None and slope @ step < max(tolerance / 10, noise(point)):
            steady = _is_steady(before, hessian)
            return Ending(True, ridge=np.zeros(len(step), bool), shape=shape) if steady else UNFINISHED
        if (following := line_search(objective, point, slope, step)) is None:
            break
        yield (point := following)
    return UNFINISHED


def by_sample(objective: Objective, point: Point, sample: Point, tolerance: float) -> Climb:
    """Steps with a `sample`'s Hessian, which spare computing the whole's until one exact step will do.

    With many params and rows, the whole's costs several such steps. They then go on to the end if they stay quick.
    """
    assert sample.data.hessian is not None
    rows, left = sample.objective.observations, np.inf
    times = objective.observations / rows
    to_the_end = objective.space.size >= _MANY_PARAMS and times >= _MANY_SAMPLES
    while not point.objective.curved:
        shape = _shape(_hessian(objective, point, sample.data.hessian * times))
        if shape is None or shape.upward.any():
            break
        slope = objective.slope(point)
        step = shape.basis @ (slope @ shape.basis)
        before, left = left, slope @ step
        still = (abs(step) < _STILL * np.maximum(abs(point.theta), 1)).all()
        if to_the_end and still and left < min(tolerance, before / 10):
            again = replace(sample.objective, curved=True).at(point.theta).data.hessian
            if again is not None and _is_steady(shape.basis, _hessian(objective, point, again * times), 3):
                return Ending(True, ridge=np.zeros(len(step), bool))
            break
        # A sample's relative error, squared, is about the params over its rows.
        near = not to_the_end and left * len(step) / rows < _NEAR * objective.observations
        following = line_search(replace(objective, curved=near or left > before / 10), point, slope, step)
        if following is None:
            break
        yield (point := following)
    return UNFINISHED


def _is_steady(basis: Array, hessian: Array, leeway: float = 1) -> bool:
    """Whether a Hessian is still about the identity in the basis of an earlier one."""
    return bool(abs(np.linalg.eigvalsh(basis.T @ hessian @ basis) - 1).max() < _STEADY * leeway)


def exact_curvature(point: Point) -> Curvature | None:
    """Of a point that was found with its Hessian, if that is plainly concave."""
    natural = point.data.hessian
    shape = None if natural is None else _shape(_hessian(point.objective, point, natural))
    return None if shape is None or shape.upward.any() else shape


def closed_curvature(point: Point, cells: Array) -> Curvature | None:
    """Over these cells, if nothing is hidden, all is in closed form, and it is plainly concave."""
    objective, size = point.objective, len(cells)
    if point.statistics.expected or objective.numerical.any() or not point.moments or size > MOST_MEASURED:
        return None
    shape = _shape(_hessian(objective, point, np.zeros((size, size)), cells))
    return None if shape is None or shape.upward.any() else shape


def _hessian(objective: Objective, point: Point, natural: Array, among: Array | bool = True) -> Array:
    """Negated, by the coordinates, given the `natural` one of the recorded data.

    Priors, closed forms and the maps from coordinates cost no pass to difference.
    """
    space, hessian, closed = objective.space, -natural, point.natural_slope[1]
    free = (objective.deviations(point) != 0) & ~objective.redundant(point) & among
    plain = space.kinds["real"] & (closed == 0)
    if point.moments:
        normal = objective.m_step.locations(np.ones(space.size, bool)).matrix(point.moments, point.theta)
        hessian, plain = hessian + normal, space.kinds["real"] & (closed == normal.diagonal())
    if objective.priors is not None:
        plain &= ~objective.priors.recorded_cells

    def slope_after(step: Array) -> Array:
        theta = objective.moved(point, step)
        data = replace(point.data, gradient=point.data.gradient + natural @ (theta - point.theta))
        return objective.slope(objective.with_priors(theta, data))

    curvature = abs(natural.diagonal()) + closed
    lengths = STEP * np.where(space.kinds["real"], curvature**-0.5, objective.guessed_deviations(point))
    for cell in np.flatnonzero(free & ~plain):
        step = np.where(np.arange(space.size) == cell, lengths, 0)
        hessian[cell] = hessian[:, cell] = (slope_after(-step) - slope_after(step)) / (2 * lengths[cell])
    return (
        np.where(free & free[:, None], hessian, 0.0) if hessian.diagonal()[free].all() else np.nan * hessian
    )


def _shape(hessian: Array) -> Curvature | None:
    """Over the coordinates that have a curvature, if it is well conditioned."""
    cells = hessian.diagonal() != 0
    deviations = np.where(cells, abs(hessian.diagonal()) ** -0.5, 0.0)
    scaled = (hessian * deviations * deviations[:, None])[np.ix_(cells, cells)]
    if not (cells.any() and np.isfinite(scaled).all()):
        return None
    heights, axes = np.linalg.eigh(scaled)
    basis = np.diag(deviations)[:, cells] @ (axes / np.sqrt(abs(heights)))
    none = np.zeros(len(cells), bool)
    shape = Curvature(basis, deviations, heights < 0, basis[:, :0], none)
    return shape if abs(heights).min() > _WEAKEST else None
