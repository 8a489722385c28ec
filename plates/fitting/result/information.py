"""The observed information at a fit's maximum: standard errors by the delta method, and the information's rank.

It is measured in the unconstrained coordinates, in directions that are rescaled until their curvature is one, so
that nothing depends on units. A basis is (cells, directions), and its product with its transpose is the covariance.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from plates.builtins.numerics import diagonal
from plates.density.curvature import STEP, Curvature, Differences, relative, step_along
from plates.fitting.climbs.newton import closed_curvature
from plates.fitting.climbs.objective import Objective, Point
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_EDGE = 30.0  # a logarithm with a wider deviation is that of a number too small to tell from zero
_RARE = 1e-3  # a probability above this is not at its edge, however little is known of it
_SINGULAR = 1e-4  # share of a variance that the ones before it in its matrix leave unexplained
_WEAK = 10.0  # a direction this many times longer than its cells' own deviations may be a ridge
_UNSTEADY = 0.3  # change in a curvature of one, when it is measured again, that shows it to be none
_SHARE = 1e-3  # of a ridge's direction, below which a cell takes no part in it
_MOST_RAISES = 30  # tenfold, of a variance that has vanished
_SMALL_LOSS = 2e-3  # of log likelihood, which those raises may cost
_MOST_GAIN = 0.01  # that Newton's method may still promise at a maximum


@frozen
class Information:
    """`errors` are those of the cells; they mean nothing for a cell that is at an `edge` or on a `ridge`."""

    errors: Array
    edge: Array
    ridge: Array
    redundancies: int  # directions in which the params can move at no loss
    at_maximum: bool


def off_singular(point: Point) -> tuple[Point, Array]:
    """A point as good whose covariances are far enough from singular to have an exact slope, and the pivots raised."""
    space, step = point.objective.space, np.zeros(len(point.theta))
    for block in space.of_kind("cov"):
        least = np.log(_SINGULAR * block.of(point.theta)) / 2
        short = np.where(block.of(space.logged), least - block.of(point.position), 0)
        block.of(step)[:] = np.where(short > 0, np.maximum(short, 1), 0)
    if step.any() and (raised := point.objective.after(point, step)).value > point.value - 0.5:
        return raised, step > 0
    return point, np.zeros(len(step), bool)


def _off_zero(point: Point) -> Point:
    """A point as good whose vanished variances are as large as can be, since slopes are divided by them."""
    objective, cells = point.objective, np.arange(len(point.theta))
    for cell in cells[point.vanished]:
        least = point.value - _SMALL_LOSS
        for _ in range(_MOST_RAISES):
            raised = objective.at(objective.m_step.floors.shrunk(point.theta, cells == cell, 10))
            if not raised.value > least:
                break
            point = raised
    return point


def measured_cells(point: Point, held: Array) -> Array:
    """The coordinates that are free to move, unless they are `held` or plainly at an edge."""
    objective = point.objective
    known = objective.deviations(point)
    return np.asarray((known != 0) & ~objective.redundant(point) & ~held & ~_at_edge(point, known))


def _at_edge(point: Point, deviations: Array) -> Array:
    space, theta = point.objective.space, point.theta
    common = (space.kinds["simplex"] | space.kinds["unit"]) & (theta * (1 - theta) > _RARE)
    return np.asarray(space.logged & (deviations > _EDGE) & ~common)


def information(point: Point, held: Array, exact: Curvature | None) -> Information:
    """With the `held` cells taken as known. The Hessian is measured unless Newton's method has left an `exact` one."""
    if exact is not None:
        return _from_basis(point, held, exact, exact.basis, exact.flat)
    vanished = point.vanished
    point, singular = off_singular(_off_zero(point))
    objective, cells = point.objective, measured_cells(point, held | singular | vanished)
    known = objective.deviations(point)
    guess = np.where(np.isnan(known), objective.guessed_deviations(point), known)
    shape = closed_curvature(point, cells) or _differences(objective, point).curvature(guess * cells)
    edge = _at_edge(point, shape.deviations) | (_idle(shape) & _at_edge(point, np.full(len(cells), np.inf)))
    cells &= ~edge
    surface = objective.straightened(point, shape.deviations * cells)
    if edge.any() or (surface is not objective and _by_length(shape)[1].size):
        shape = _differences(surface, point).curvature(shape.deviations * cells)
    return _from_basis(
        replace(point, objective=surface), held, shape, *_without_ridges(surface, point, shape)
    )


def _from_basis(point: Point, held: Array, shape: Curvature, basis: Array, flat: Array) -> Information:
    surface, cells = point.objective, shape.deviations > 0
    flat = np.linalg.qr(relative(flat, shape.deviations))[0] * shape.deviations[:, None]
    errors, shares, own = (
        _lengths(surface, point, each) for each in (basis, flat, np.diag(shape.deviations)[:, cells])
    )
    slope = surface.slope(point)
    edge = ~held & ~cells & ~(surface.redundant(point) & (own > 0))
    for block in surface.space.of_kind("cov"):  # a variance at zero takes its row and column with it
        vanished = diagonal(block.of(edge))
        block.of(edge)[:] = vanished[..., None] | vanished[..., None, :]
    return Information(
        errors,
        edge=edge & ~surface.space.kinds["corr"],
        ridge=shares > _SHARE * own,
        redundancies=flat.shape[1],
        at_maximum=bool(((slope @ basis) ** 2).sum() < 2 * _MOST_GAIN and _curves_down(shape, basis)),
    )


def _idle(shape: Curvature) -> Array:
    """The coordinates that are flat on their own."""
    return np.asarray((shape.flat[:, np.count_nonzero(shape.flat, axis=0) == 1] != 0).any(axis=1))


def _curves_down(shape: Curvature, basis: Array) -> bool:
    """Along all of a basis that lies within the shape's."""
    return not shape.upward.any() or bool(np.linalg.eigvalsh(_hessian(shape, basis)).min(initial=1) > 0)


def _hessian(shape: Curvature, basis: Array) -> Array:
    """Negated, in such a basis."""
    parts = np.linalg.lstsq(relative(shape.basis, shape.deviations), relative(basis, shape.deviations))[0]
    return np.asarray(parts.T * np.where(shape.upward, -1, 1) @ parts)


def _slope_after(surface: Objective, point: Point) -> Callable[[Array], Array]:
    if point.statistics.expected or surface.numerical.any():
        return partial(surface.slope_after, point)
    # Complete data has the same statistics for all params, so it need not be read again.
    return lambda step: surface.slope(replace(point, objective=surface, theta=surface.moved(point, step)))


class _Central(Differences):
    """A one-sided difference along a curved ridge would leave it, and find the curvature of its sides."""

    def bend(self, direction: Array, length: float = STEP) -> Array:
        back, forth = (self.slope_after(step * direction) for step in (-length, length))
        return np.asarray((back - forth) / (2 * length))


def _differences(surface: Objective, point: Point) -> Differences:
    return _Central(_slope_after(surface, point), surface.slope(point), 1, np.full(len(point.theta), np.inf))


def _by_length(shape: Curvature) -> tuple[Array, Array]:
    """Its basis, turned into strong directions and weak ones."""
    _, lengths, turns = np.linalg.svd(relative(shape.basis, shape.deviations), full_matrices=False)
    return shape.basis @ turns[lengths <= _WEAK].T, shape.basis @ turns[lengths > _WEAK].T


def covariance_root(point: Point, guess: Array) -> Array:
    """A basis of the directions that have a curvature, over the cells with a `guess` at their deviation."""
    return _without_ridges(point.objective, point, point.objective.differences(point).curvature(guess))[0]


def _without_ridges(surface: Objective, point: Point, shape: Curvature) -> tuple[Array, Array]:
    """The directions that have a curvature, and those that have none.

    A curved ridge seems to have a little, from the step's length and from standing just off its crest. So the
    weak directions are measured again, with a shorter step and nearer the crest.
    """
    strong, weak = _by_length(shape)
    if not weak.size:
        return strong, shape.flat
    nearer = surface.after(point, strong @ (surface.slope(point) @ strong))
    again = _differences(surface, nearer if np.isfinite(nearer.value) else point)
    bends = [again.bend(direction, step_along(direction, shape.deviations) / 3) for direction in weak.T]
    hessian = np.nan_to_num(np.array(bends) @ weak)
    changes, turns = np.linalg.eigh((hessian + hessian.T) / 2 - _hessian(shape, weak))
    steady, weak = abs(changes) < _UNSTEADY, weak @ turns
    return np.hstack([strong, weak[:, steady] / np.sqrt(1 + changes[steady])]), np.hstack(
        [shape.flat, weak[:, ~steady]]
    )


def _lengths(surface: Objective, point: Point, basis: Array) -> Array:
    """How far each cell's value moves along the directions: the root of its sum of squares."""
    real, squares = surface.space.kinds["real"], np.zeros(len(basis))
    squares[real] = (basis[real] ** 2).sum(axis=1)
    directions = basis.T * ~real
    if len(directions) > (count := int((~real).sum())):  # as many as those cells give the same sums
        directions[:count, ~real] = np.linalg.qr(directions[:, ~real], "r")
    for direction in directions[:count]:
        if direction.any():
            step = 1e-5 / abs(direction).max()
            forth, back = (surface.moved(point, sign * step * direction) for sign in (1, -1))
            squares += ((forth - back) / (2 * step)) ** 2
    return np.asarray(np.sqrt(squares))
