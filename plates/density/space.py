"""Held continuous variables and counts as the points of one real vector space."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from plates.density.holding import Density, Held, plain_values, prior_values, width
from plates.density.transforms import data_with_gaps
from plates.errors import ModelError, NotConverged
from plates.evaluation.problem import Problem
from plates.exact.elimination import Elimination
from plates.exact.lowering.lowering import Lowering
from plates.runtime.arrays import Array

_LARGEST_COUNT = 2.0**52
_CHECKED = 16  # points at which the model's arguments are checked


class Space:
    """The first `counts` coordinates are rounded to whole numbers; the others are unconstrained."""

    def __init__(self, problem: Problem, names: Sequence[str]) -> None:
        declarations = problem.bound.program.declarations
        if finite := [name for name in names if declarations[name].type.kind in ("finite", "index")]:
            raise NotConverged(f"the states of {', '.join(finite[:3])} are too many to sum over")
        self.problem, self.names, self._density = problem, list(names), Density(problem, names)
        self._data = {n: data_with_gaps(problem, n) for n in names if declarations[n].type.discrete}
        self.counts = sum(int(np.isnan(data).sum()) for data in self._data.values())
        self.size = self.counts + self._density.size
        self.cost = width(problem, names)  # of the density at one point

    def _whole(self, points: Array) -> dict[str, Array]:
        found, start = {}, 0
        for name, data in self._data.items():
            gaps = np.isnan(data)
            own = np.nan_to_num(points[:, start : start + gaps.sum()], nan=-1.0)
            found[name] = np.repeat(np.nan_to_num(data).astype(int)[None], len(points), axis=0)
            found[name][:, gaps] = np.rint(np.clip(own, -_LARGEST_COUNT, _LARGEST_COUNT))
            start += gaps.sum()
        return found

    def held(self, points: Array) -> dict[str, Array]:
        return self._density.transform.constrain(np, points[:, self.counts :], self._whole(points))[0]

    def points(self, held: Held) -> Array:
        whole = [held[name][:, np.isnan(data)] for name, data in self._data.items()]
        return np.concatenate([*whole, self._density.transform.unconstrain(held)], axis=1)

    def log_density(self, points: Array) -> Array:
        if not len(points):
            return np.zeros(0)
        return self._density(points[:, self.counts :], self._whole(points))

    def rounded_off(self, points: Array) -> Array:
        """Which points lie so near the edge of a support that floating point can hardly tell them from it."""
        probes = points[:, self.counts :] + np.sign(points[:, self.counts :])
        transform = self._density.transform
        with np.errstate(invalid="ignore"):
            back = transform.unconstrain(transform.constrain(np, probes, self._whole(points))[0])
            return np.asarray(~(np.abs(back - probes) < 0.1 + 1e-9 * np.abs(probes)).all(axis=1))

    def scattered(self, count: int, rng: np.random.Generator) -> Array:
        """Points from the prior, from a wider version of it, and of moderate size."""
        drawn = self.points(prior_values(self.problem, self.names, count - count // 4, rng))
        drawn = drawn[np.isfinite(drawn).all(axis=1)]
        if len(drawn):
            middle = np.median(drawn, axis=0)
            drawn[::3] = middle + 4 * (drawn[::3] - middle)
        points = np.concatenate([drawn, self.points(plain_values(self.problem, self.names, count // 4, rng))])
        points[:, : self.counts] = np.rint(points[:, : self.counts])
        return np.asarray(points[np.isfinite(points).all(axis=1)])

    @cached_property
    def fault(self) -> ModelError | None:
        """An argument that leaves its range at moderate values, where the density is then taken as zero."""
        held = plain_values(self.problem, self.names, _CHECKED, np.random.default_rng(0))
        try:
            Elimination(Lowering(self.problem, (), held))
        except ModelError as error:
            return error
        return None

    @property
    def notes(self) -> tuple[str, ...]:
        if self.fault is None or "not inf" in str(self.fault):  # an overflow is no fault of the model
            return ()
        return (f"values that make an argument invalid were given no probability ({self.fault})",)
