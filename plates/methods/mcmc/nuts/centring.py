"""Partial non-centring (Papaspiliopoulos, Roberts and Sköld, 2003), learnt for each number.

Given the numbers before it, a free number has a location m and a scale s in the prior. The data is taken to bear on
it as a Gaussian would, with a precision λ about an anchor. The sampler moves its standard score under both:

    (free - (1 - w) · m - w · anchor) / (s · √(1 - w)),    where w = λs² / (1 + λs²).

So it is centred where the data outweighs the prior, and non-centred as s falls, which leaves no funnel at any depth.
This holds for a group's effect and for a cell of a correlated vector. A step of a chain has λs in place of λs²,
because the smaller the steps, the more of the later data bears on each. Other families get the m and s of a Gaussian
that is near them.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from plates.builtins.families.continuous import Beta
from plates.builtins.families.family import Family
from plates.builtins.families.positive import Gamma, InverseGamma
from plates.builtins.families.restricted import Truncated
from plates.builtins.families.vectors import Dirichlet
from plates.builtins.numerics import diagonal
from plates.builtins.supports import SUPPORTS, peak_between
from plates.density.density import Density
from plates.density.layout import cell_by_cell, is_located, location_and_scale
from plates.evaluation.environment import Environment
from plates.evaluation.mentions import through_lets
from plates.evaluation.recursion import solve_chain
from plates.language.program import Declaration
from plates.record.algebra import cholesky, matmul, recurrence
from plates.record.node import Operand, settled, variable, varies
from plates.record.pencils import Pencil, pencil
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

# A chain's `centres` are (1, 4, size): the weights of 1, s and s² in the precision, and the anchors.
NON_CENTRED, CENTRED = (np.eye(4)[None, :, row, None] for row in (0, 2))
_ALL = slice(None)
# A log scale. At concentrations past 1e12, a density's rounding errors would make false modes.
_NARROWEST_PEAK = -14.0


class _Blend:
    """The prior at some scales and the data, together. The precision is in units of the prior's."""

    def __init__(self, centres: Operand, log_scale: Operand) -> None:
        scale, self._anchor = np.exp(log_scale), centres[:, 3]
        self.precision = centres[:, 0] + scale * (centres[:, 1] + scale * centres[:, 2])
        narrowing = 1 / np.sqrt(self.precision)
        self.prior_share, self.scale = centres[:, 0] * (narrowing * narrowing), scale * narrowing

    def free(self, location: Operand, moved: Operand) -> Operand:
        return self.prior_share * location + ((1 - self.prior_share) * self._anchor + self.scale * moved)


@frozen(eq=False)
class Placed:
    """Free numbers with their locations and log scales, which are zero if they have none. Each is (draws, size)."""

    free: Array
    location: Array
    log_scale: Array

    def moved(self, centres: Array) -> Array:
        """What the sampler moves."""
        blend = _Blend(centres, self.log_scale)
        return np.asarray((self.free - blend.free(self.location, 0)) / blend.scale)

    @np.errstate(all="ignore")
    def best_centres(self, slopes: Array, centres: Array, chained: Array) -> Array:
        """`slopes` are by the numbers that are moved at the present `centres`, of which each draw has its own."""
        scales = np.exp(self.log_scale)
        standard = (self.free - self.location) / scales
        slopes = slopes * np.sqrt(_Blend(centres, self.log_scale).precision)
        # By Stein's identity this is 1 but for the luck of the draws, which the variance shares.
        luck = -((standard - standard.mean(axis=0)) * slopes).mean(axis=0)
        excess = np.maximum(slopes.var(axis=0) / np.clip(luck, 0.5, 2) - 1, 0)
        weights = chained * excess / scales.mean(axis=0), ~chained * excess / (scales**2).mean(axis=0)
        best = np.stack([np.ones(len(excess)), *weights, self.location.mean(axis=0)])
        return np.where(np.isfinite(best).all(axis=0), best, centres[:1])


class Centring:
    """A `Shift` for a layout. While the density is recorded, it notes where each number stood."""

    def __init__(self, density: Density) -> None:
        self._density, size = density, density.layout.size
        self.centres = variable((*CENTRED.shape[:2], size))
        self.applies, self.chained = np.zeros((2, size), bool)
        self._placed: list[tuple[Operand, ...]] = []
        self._bases: dict[
            str, Pencil
        ] = {}  # of the long vectors that are placed in their covariance's own basis

    @property
    def placed(self) -> list[Operand]:
        """The fields of a `Placed`."""
        return [np.concatenate(parts, axis=1) for parts in zip(*self._placed, strict=True)]

    def turned(self, points: Array, back: bool = False) -> Array:
        """From the layout's free numbers to those that are placed, or back."""
        points = points.copy() if self._bases else points
        for name, found in self._bases.items():
            own = self._density.layout.slices[name]
            points[:, own] = points[:, own] @ (found.basis if back else found.undo).T
        return points

    def __call__(self, environment: Environment, name: str, moved: Operand) -> tuple[Operand, Operand]:
        own = self._density.layout.slices[name]
        centres, found = self.centres[:, :, own], None
        if moved.size and (way := self._way(environment, name)):
            found = way(environment, name, centres, moved)
            self.chained[own] = way is _along_chain
        self.applies[own] = found is not None
        free, location, log_scale = found or (moved, *np.zeros((2, *moved.shape)))
        self._placed.append((free, location, log_scale))
        if not found:
            return free, 0
        stretch = log_scale - np.log(_Blend(centres, log_scale).precision) / 2
        if turned := self._bases.get(name):
            return matmul(turned.basis, free[0])[None], stretch + turned.log_volume / (2 * free.size)
        walled = way is _around_peak and varies(log_scale)
        return free, np.where(log_scale > _NARROWEST_PEAK, stretch, -np.inf) if walled else stretch

    def _way(self, environment: Environment, name: str) -> Way | None:
        problem, declaration = self._density.problem, environment.declarations[name]
        sources = through_lets(problem.bound.program, [parent.name for parent in declaration.parents])
        unknown = {
            other
            for other in sources
            if environment.declarations[other].random and not problem.complete(other)
        }
        if not unknown - {name} <= environment.held.keys():
            return None
        if name in problem.bound.values:
            plain = declaration.role == "latent" and is_located(declaration) and not declaration.type.rank
            cells = self._density.layout.pieces[name].open
            return partial(_cell_by_cell, cells=cells) if plain and unknown and name not in unknown else None
        if not is_located(declaration):
            return self._way_to_peak(declaration) if unknown and name not in unknown else None
        if name in unknown:
            return _along_chain if declaration.type.kind == "real" else None
        if all(node.family.rank for node in declaration.distributions):
            return self._along_basis if self._pencil(environment, name) else _within_vectors
        return _cell_by_cell if unknown else None

    def _pencil(self, environment: Environment, name: str) -> Pencil | None:
        if (
            environment.bound.domain_of(name).count > 1
            or len(environment.declarations[name].distributions) > 1
        ):
            return None
        return pencil(
            *cell_by_cell(environment, name, lambda family, own: [own[family.slot("scale") or 0]], 1)
        )

    def _along_basis(self, environment: Environment, name: str, centres: Operand, moved: Operand) -> _Fields:
        """Where the prior's cells are independent. A sparse one's stay in place, each scaled as given the others."""
        found, location = self._pencil(environment, name), location_and_scale(environment, name)[0]
        assert found is not None
        if not found.is_sparse:
            self._bases[name], location = found, found.turned(location)
        log_scale = np.log(1 / found.precisions if found.is_sparse else found.variances)[None] / 2
        return _Blend(centres, log_scale).free(location, moved), location, log_scale

    def _way_to_peak(self, declaration: Declaration) -> Way | None:
        families, type_ = [node.family for node in declaration.distributions], declaration.type
        if not families:
            return None
        if self._density.layout.pieces[declaration.name].bounded:
            return _between_ends if not type_.rank and all(map(_is_truncated_bell, families)) else None
        return _around_peak if all(own in _PEAKS and own.kind == type_.kind for own in families) else None


_Fields = tuple[Operand, Operand, Operand]  # of a `Placed`
Way = Callable[[Environment, str, Operand, Operand], _Fields | None]


def _cell_by_cell(
    environment: Environment, name: str, centres: Operand, moved: Operand, cells: Array | slice = _ALL
) -> _Fields:
    location, log_scale = (own[:, cells] for own in location_and_scale(environment, name))
    return _Blend(centres, log_scale).free(location, moved), location, log_scale


# For families that a concentration narrows: about where their logarithms peak, and their variances there. Adding
# one keeps both still as the concentration falls to zero, when all that moves is a long tail.
_PEAKS: dict[Family, Callable[..., tuple[Operand, Operand]]] = {
    Gamma(): lambda shape, rate: (np.log1p(shape) - np.log(rate), 1 / (shape + 1)),
    InverseGamma(): lambda shape, scale: (np.log(scale) - np.log1p(shape), 1 / (shape + 1)),
    Beta(): lambda a, b: (np.log1p(a) - np.log1p(b), 1 / (a + 1) + 1 / (b + 1)),
    Dirichlet(): lambda alpha: (np.log1p(alpha), 1 / (alpha + 1)),
}


def _around_peak(environment: Environment, name: str, centres: Operand, moved: Operand) -> _Fields:
    logs, variances = map(settled, cell_by_cell(environment, name, lambda family, own: _PEAKS[family](*own)))
    support = SUPPORTS[environment.declarations[name].type.kind]
    if support.rank:
        logs, variances = support.to_free(logs), variances[..., :-1]
    location, log_scale = logs.reshape(1, -1), np.log(variances).reshape(1, -1) / 2
    return _Blend(centres, log_scale).free(location, moved), location, log_scale


def _is_truncated_bell(family: Family) -> bool:
    return isinstance(family, Truncated) and family.has_location_and_scale and family.base.kind == "real"


def _between_ends(environment: Environment, name: str, centres: Operand, moved: Operand) -> _Fields:
    def read(family: Family, own: tuple[Operand, ...]) -> tuple[Operand, Operand]:
        location, scale = (own[family.slot(role) or 0] for role in ("location", "scale"))
        return peak_between(location, scale, *family.bounds(*own))

    location, scale = (settled(own).reshape(1, -1) for own in cell_by_cell(environment, name, read))
    return _Blend(centres, np.log(scale)).free(location, moved), location, np.log(scale)


def _along_chain(environment: Environment, name: str, centres: Operand, moved: Operand) -> _Fields | None:
    def update(trial: Environment, name: str) -> Operand:
        return _cell_by_cell(trial, name, centres, moved)[0].reshape(trial.held[name].shape)

    if (solved := solve_chain(environment, [name], update)) is None:
        return None
    environment.held.update(solved)
    return solved[name].reshape(1, -1), *location_and_scale(environment, name)


def _within_vectors(environment: Environment, name: str, centres: Operand, moved: Operand) -> _Fields:
    """A vector is its mean plus L z, for the Cholesky factor L and cells z that are standard in the prior."""
    mean = location_and_scale(environment, name)[0]
    (factor,) = cell_by_cell(
        environment, name, lambda family, arguments: [cholesky(arguments[family.slot("scale") or 0])], 1
    )
    side = factor.shape[-1]
    factor = settled(factor).reshape(-1, side, side)
    scale, (rows, columns) = diagonal(factor).reshape(1, -1), np.tril_indices(side, -1)
    starts = side * np.arange(len(factor))[:, None]
    blend = _Blend(centres, np.log(scale))
    weights = ((blend.prior_share - 1) / scale).reshape(-1, side)[:, rows] * factor[:, rows, columns]
    unlinked = (blend.free(mean, moved) - mean) / scale
    standard = recurrence(unlinked, weights.reshape(-1), (starts + rows).ravel(), (starts + columns).ravel())
    free = mean + (factor * standard.reshape(-1, 1, side)).sum(axis=-1).reshape(1, -1)
    return free, free - scale * standard, np.log(scale)
