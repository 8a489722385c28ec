"""A fit's standard errors and its count of free params, with the reasons for any that are missing."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from plates import limits
from plates.answers.fit import StandardErrors
from plates.density.curvature import Curvature
from plates.errors import FitError
from plates.fitting.chunk import Reading
from plates.fitting.climbs.newton import exact_curvature
from plates.fitting.climbs.objective import Point
from plates.fitting.result.information import Information, information, measured_cells
from plates.fitting.search import Search
from plates.fitting.source import widest
from plates.fitting.space import Space
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

Reopen: TypeAlias = Callable[[Reading], AbstractContextManager[Search]]

_FEW = 50  # numbers, whose information costs no more than a fit to the same data


@frozen
class Estimate:
    """What is known of a fit before its information is measured. It holds none of the data."""

    space: Space
    theta: Array
    unknown: Array  # the cells that nothing bears on
    endless: Array  # those that grow without bound
    rotations: int
    walled: Array  # those that rest against the data, as the end of a uniform does

    def without_errors(self, reason: str) -> StandardErrors:
        errors = np.full(self.space.size, np.nan)
        note = f"there are no standard errors, since {reason}"
        return StandardErrors(self.space.values(errors), self._count - self.rotations, (note,))

    @property
    def _count(self) -> int:
        blocks = self.space.blocks.values()
        count = sum(block.freedom * (~self.unknown[block.span]).sum() for block in blocks)
        return round(count) - int((self.space.fixed & ~self.unknown).sum())

    @np.errstate(all="ignore")
    def with_errors(self, point: Point, exact: Curvature | None = None) -> StandardErrors:
        held = self.unknown | self.space.fixed
        found = information(point, held | self.walled, exact)
        found = replace(found, edge=found.edge | self.walled)
        if not (found.at_maximum or self.endless.any()):
            return self.without_errors("these values are not at a maximum")
        missing = self.unknown | self.endless | found.edge | found.ridge
        errors = np.where(self.space.fixed, 0.0, np.where(missing, np.nan, found.errors))
        redundancies = self.rotations if self.endless.any() else found.redundancies
        notes = tuple(self._notes(found, redundancies))
        return StandardErrors(self.space.values(errors), self._count - redundancies, notes)

    def _notes(self, found: Information, redundancies: int) -> Iterator[str]:
        ridge = "that the data cannot tell apart"
        if redundancies:
            ridge += f"; AIC and BIC count {redundancies:,} fewer param{'s' * (redundancies > 1)} for that"
        for cells, reason in (
            (self.unknown, "that no data bears on"),
            (self.endless, "that grow without bound"),
            (found.edge & ~self.endless, "at the edge of their range"),
            (found.ridge & ~self.endless, ridge),
        ):
            if cells.any():
                yield f"no standard error for {self.space.named(cells)}, with values {reason}"


def past_the_limit(search: Search, point: Point, held: Array) -> str | None:
    """Why the information is too costly to measure, if it is."""
    if search.space.size <= min(_FEW, limits.error_params):
        return None
    count = int(measured_cells(point, held).sum())
    uncounted = "Params that the data cannot tell apart may then be counted twice in AIC and BIC"
    if count > limits.error_params:
        return f"the params have over {limits.error_params:,} free numbers (plates.limits.error_params). {uncounted}"
    if count > _FEW and (point.statistics.expected or point.objective.numerical.any()):
        rows = sum(widest(each.chunk.bound) for each in search.in_memory.chunks)
        cells = rows * point.objective.observations / max(search.in_memory.observations, 1)
        if count * cells > limits.error_work:
            return (
                f"they would take {2 * count:,} passes over the data (plates.limits.error_work). {uncounted}"
            )
    return None


def deferred(
    estimate: Estimate, search: Search, point: Point, reopen: Reopen
) -> Callable[[], StandardErrors]:
    """It keeps nothing of the search alive, and so must prepare the data again."""
    reading, depth, value, curved = search.reading, point.objective.depth, point.value, search.hessian_spared

    def measure() -> StandardErrors:
        with np.errstate(all="ignore"), reopen(reading) as again:
            point = replace(again.objective, depth=depth, curved=curved).at(estimate.theta)
            if not math.isclose(point.value, value, rel_tol=1e-7, abs_tol=1e-4):
                raise FitError("the data has changed since the fit, so it has no standard errors: fit again")
            return estimate.with_errors(point, exact_curvature(point))

    return measure
