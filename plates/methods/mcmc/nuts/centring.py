"""Partial non-centring (Papaspiliopoulos, Roberts and Sköld, 2003), learnt for each number.

Given the numbers before it, a free number has a location m and a scale s in the prior. The sampler moves u in

    (1 - c) · m + c · anchor + s^(1 - c) · u,

where the centredness c is 0 to undo a funnel in the prior, and 1 where the data outweighs the prior. The same holds
for a group's effect, a step of a chain and a cell of a correlated vector.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from plates.builtins.numerics import diagonal
from plates.density.density import Density
from plates.density.layout import cell_by_cell, is_located, location_and_scale
from plates.evaluation.environment import Environment
from plates.evaluation.mentions import through_lets
from plates.evaluation.recursion import solve_chain
from plates.record.algebra import cholesky, recurrence
from plates.record.node import Operand, settled, variable
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen


@frozen(eq=False)
class Placed:
    """Free numbers with their locations and log scales, which are zero if they have none. Each is (draws, size)."""

    free: Array
    location: Array
    log_scale: Array

    def moved(self, centredness: Array, anchors: Array) -> Array:
        """What the sampler moves."""
        offset = self.free - (1 - centredness) * self.location - centredness * anchors
        return np.asarray(offset * np.exp((centredness - 1) * self.log_scale))

    @np.errstate(all="ignore")
    def best_centredness(self, slopes: Array, centredness: Array) -> Array:
        """The data's share of each number's precision, at a scale on the small side of those drawn.

        `slopes` are by the numbers that are moved at the present `centredness`.
        """
        scales = np.exp(self.log_scale - self.log_scale.mean(axis=0))
        standard = (self.free - self.location) * np.exp(-self.log_scale)
        slopes = slopes * np.exp(centredness * self.log_scale)
        # By Stein's identity this is 1 but for the luck of the draws, which the variance shares.
        luck = -((standard - standard.mean(axis=0)) * slopes).mean(axis=0)
        excess = np.maximum(slopes.var(axis=0) / np.clip(luck, 0.5, 2) - 1, 0)
        odds = excess / (scales**2).mean(axis=0) * np.exp(-2 * self.log_scale.std(axis=0))
        return np.where(np.isfinite(odds), odds / (1 + odds), centredness[0])


class Centring:
    """A `Shift` for a layout. While the density is recorded, it notes where each number stood."""

    def __init__(self, density: Density) -> None:
        self._density, size = density, density.layout.size
        self.centredness, self.anchors = variable((1, size)), variable((1, size))
        self.applies = np.zeros(size, bool)
        self._placed: list[tuple[Operand, ...]] = []

    @property
    def placed(self) -> list[Operand]:
        """The fields of a `Placed`."""
        return [np.concatenate(parts, axis=1) for parts in zip(*self._placed, strict=True)]

    def __call__(self, environment: Environment, name: str, moved: Operand) -> tuple[Operand, Operand]:
        own = self._density.layout.slices[name]
        centredness, anchors = self.centredness[:, own], self.anchors[:, own]
        found = None
        if moved.size and (way := self._way(environment, name)):
            found = way(environment, name, _Blend(centredness, anchors, moved))
        self.applies[own] = found is not None
        free, location, log_scale = found or (moved, *np.zeros((2, *moved.shape)))
        self._placed.append((free, location, log_scale))
        return free, (1 - centredness) * log_scale if found else 0

    def _way(self, environment: Environment, name: str) -> Way | None:
        problem, declaration = self._density.problem, environment.declarations[name]
        sources = through_lets(problem.bound.program, [parent.name for parent in declaration.parents])
        unknown = {
            other
            for other in sources
            if environment.declarations[other].random and not problem.complete(other)
        }
        if (
            not is_located(declaration)
            or name in problem.bound.values
            or not unknown - {name} <= environment.held.keys()
        ):
            return None
        if name in unknown:
            return _along_chain if declaration.type.kind == "real" else None
        if all(node.family.rank for node in declaration.distributions):
            return _within_vectors
        return _cell_by_cell if unknown else None


@frozen(eq=False)
class _Blend:
    centredness: Operand
    anchors: Operand
    moved: Operand

    def free(self, location: Operand, log_scale: Operand) -> Operand:
        share = 1 - self.centredness
        return share * location + self.centredness * self.anchors + np.exp(share * log_scale) * self.moved


Way = Callable[[Environment, str, _Blend], tuple[Operand, Operand, Operand] | None]


def _cell_by_cell(environment: Environment, name: str, blend: _Blend) -> tuple[Operand, Operand, Operand]:
    location, log_scale = location_and_scale(environment, name)
    return blend.free(location, log_scale), location, log_scale


def _along_chain(
    environment: Environment, name: str, blend: _Blend
) -> tuple[Operand, Operand, Operand] | None:
    def update(trial: Environment, name: str) -> Operand:
        return blend.free(*location_and_scale(trial, name)).reshape(trial.held[name].shape)

    if (solved := solve_chain(environment, [name], update)) is None:
        return None
    environment.held.update(solved)
    return solved[name].reshape(1, -1), *location_and_scale(environment, name)


def _within_vectors(environment: Environment, name: str, blend: _Blend) -> tuple[Operand, Operand, Operand]:
    """A vector is its mean plus L z, for the Cholesky factor L and cells z that are standard in the prior."""
    mean = location_and_scale(environment, name)[0]
    (factor,) = cell_by_cell(
        environment, name, lambda family, arguments: [cholesky(arguments[family.slot("scale") or 0])], 1
    )
    side = factor.shape[-1]
    factor = settled(factor).reshape(-1, side, side)
    scale, (rows, columns) = diagonal(factor).reshape(1, -1), np.tril_indices(side, -1)
    starts = side * np.arange(len(factor))[:, None]
    weights = -(blend.centredness / scale).reshape(-1, side)[:, rows] * factor[:, rows, columns]
    unlinked = (blend.free(mean, np.log(scale)) - mean) / scale
    standard = recurrence(unlinked, weights.reshape(-1), (starts + rows).ravel(), (starts + columns).ravel())
    free = mean + (factor * standard.reshape(-1, 1, side)).sum(axis=-1).reshape(1, -1)
    return free, free - scale * standard, np.log(scale)
