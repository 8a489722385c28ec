"""Whether flat priors leave a posterior that can be normalised.

Flat variables that are summed out as Gaussians must be pinned down by the rest of their system. Along the others, the
density must fall away in every direction that is tried: each axis, and each that is weak at the top of a climb.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np

from plates.density.climb import Surface, climb
from plates.density.curvature import relative
from plates.density.density import Density
from plates.density.held import Held, possible, unknowns
from plates.density.holding import plain_values, prior_values, smallest_holding
from plates.errors import Improper
from plates.evaluation.elements import picks
from plates.evaluation.problem import Problem
from plates.exact.elimination import Elimination
from plates.exact.factors.factor import Factor, Gaussian
from plates.exact.lowering.lowering import Lowering
from plates.exact.lowering.unknowns import conjugate_prior
from plates.record.node import Unrecordable, plain
from plates.runtime.arrays import Array
from plates.runtime.caching import kept

_FAINT = 1e-11  # root of a precision, relative to the data's, that only what the data leave free can feel
_FAR, _FAR_LOG = 1e8, 100.0  # along a ray: in deviations with all else held, and for a logarithm
_SHARES = 4.0 ** -np.arange(12)  # of that length, in turn while the density cannot be computed
_STARTS, _STEPS, _MOST_RAYS = 16, 200, 200


@kept
@np.errstate(all="ignore")
def require_proper(problem: Problem) -> bool:
    """Raises `Improper`."""
    flat = [item.name for item in problem.relevant() if item.improper and not problem.complete(item.name)]
    if flat:
        scales = [name for name in unknowns(problem) if conjugate_prior(problem.declarations[name])]
        held, rng = smallest_holding(problem, least=scales), np.random.default_rng(0)
        if summed := [name for name in flat if name not in held]:
            _require_pinned(problem, summed, plain_values(problem, held, 1, rng))
        if moved := [name for name in flat if name in held]:
            _require_falling(problem, moved, prior_values(problem, held, _STARTS, rng))
    return True


def _improper(names: Sequence[str]) -> Improper:
    return Improper(
        f"the posterior is improper: the data do not pin down {', '.join(names)}, under a flat prior. Look for "
        "predictors that repeat one another or separate the outcomes, and for groups with too little data; "
        "or use a proper prior"
    )


def _require_pinned(problem: Problem, names: Sequence[str], held: Held) -> None:
    """A faint prior, in the units of each cell's own data, changes the volume only if some direction has no data."""
    lowering = Lowering(problem, (), held, strict=False)
    factors = [_centred(factor) for factor in lowering.factors()]
    squares = {name: np.zeros((own.count, own.size)) for name in names for own in [lowering.variables[name]]}
    for factor in factors:
        if part := factor.gaussian:
            columns = (part.design**2).sum(axis=-2)
            columns = np.nan_to_num(columns.max(axis=tuple(range(columns.ndim - 2))))
            ends = np.cumsum([ref.size // part.target.shape[-1] for ref in part.refs])
            for ref, own in zip(part.refs, np.split(columns, ends[:-1], axis=-1), strict=True):
                if ref.variable.name in squares:
                    at = np.broadcast_to(picks.as_array(ref.pick), factor.count)
                    np.add.at(squares[ref.variable.name], at, np.repeat(own, part.target.shape[-1], axis=-1))

    def log_volume(chosen: Sequence[str], strength: float) -> float:
        faint = [
            _faint(factor, squares, strength if factor.label in chosen else _FAINT) for factor in factors
        ]
        return Elimination(lowering, factors=faint).log

    volume = log_volume((), _FAINT)
    if loose := [name for name in names if volume - log_volume([name], 10 * _FAINT) > 0.3]:
        raise _improper(loose)


def _centred(factor: Factor) -> Factor:
    if factor.gaussian is None:
        return factor
    part = factor.gaussian.weighted()
    return replace(
        factor,
        gaussian=replace(part, target=np.zeros((1,) * (part.target.ndim - 2) + part.target.shape[-2:])),
    )


def _faint(factor: Factor, squares: dict[str, Array], strength: float) -> Factor:
    """A flat prior's factor with rows of this strength; any other as it is."""
    part = factor.gaussian
    if part is None or part.rows or factor.label not in squares:
        return factor
    (ref,) = part.refs
    own = squares[factor.label][picks.as_index(ref.pick)]
    design = strength * np.sqrt(np.where(own > 0, own, 1.0))[..., None] * np.eye(ref.size)
    lead = (1,) * len(factor.axes)
    return replace(
        factor,
        gaussian=Gaussian(part.refs, design.reshape(*lead, *design.shape), np.zeros((*lead, 1, ref.size, 1))),
    )


@dataclass(frozen=True)
class _Place:
    position: Array
    value: float
    slope: Array


class _Flats(Surface[_Place]):
    """The density along some of its coordinates, the `free` ones."""

    def __init__(self, density: Density, beside: Held, free: Array) -> None:
        self._density, self._beside, self._free = density, list(beside.values()), free

    @property
    def observations(self) -> float:
        return self._density.cost

    @property
    def logged(self) -> Array:
        pieces = self._density.layout.pieces.values()
        return np.repeat([p.bounded or p.support.kind != "real" for p in pieces], [p.size for p in pieces])

    def at(self, position: Array) -> _Place:
        log, slope = self._density.gradient(position[None], *self._beside)
        return _Place(position, float(possible(log)[0]), slope[0] * self._free)

    def position(self, place: _Place) -> Array:
        return place.position

    def after(self, place: _Place, step: Array) -> _Place:
        return self.at(place.position + step)

    def slope(self, place: _Place) -> Array:
        return place.slope

    def deviations(self, place: _Place) -> Array:
        return np.where(self._free, np.nan, 0.0)


def _has_walls(problem: Problem) -> bool:
    """Whether the density may end abruptly, so that its being level short of there shows nothing."""
    families = [node.family for item in problem.relevant() for node in item.distributions]
    ends = any(own.role == "end" for family in families for own in family.parameters)
    return ends or bool(problem.undirected or problem.conditions)


def _require_falling(problem: Problem, names: Sequence[str], starts: Held) -> None:
    given = [name for name in starts if problem.declarations[name].type.discrete]
    density = Density(problem, [name for name in starts if name not in given], given)
    layout, points = density.layout, density.layout.free(starts)
    points = np.concatenate([np.clip(points, -_FAR_LOG / 10, _FAR_LOG / 10), np.zeros((1, layout.size))])
    beside = {name: plain(starts[name])[:1] for name in given}
    if not (logs := density.log(points, beside)).max() > -np.inf:
        return  # the methods have their own ways to find a start, and their own diagnostics
    owners = np.repeat(layout.names, [piece.size for piece in layout.pieces.values()])
    free = np.isin(owners, names)
    surface, centre = _Flats(density, beside, free), points[logs.argmax()]
    rays, deviations = np.eye(layout.size, dtype=bool)[np.flatnonzero(free)[:_MOST_RAYS]] * 1.0, free * 1.0
    try:
        start = surface.at(centre)
        *_, top = start, *islice(climb(surface, start, 1e-12), _STEPS)
        centre, deviations = top.position, surface.measured_deviations(top)
        rays = np.vstack([rays, centre - start.position])
        if free.sum() <= _MOST_RAYS:
            shape = surface.differences(top).curvature(deviations)
            rays = np.vstack([rays, shape.basis.T, shape.flat.T])
    except Unrecordable:
        pass
    sizes = np.abs(relative(rays.T, deviations))
    lengths = np.minimum(_FAR / sizes.max(axis=0), _FAR_LOG / np.abs(rays * surface.logged).max(axis=1))
    far = np.vstack([rays, -rays]) * np.tile(lengths, 2)[:, None]
    level, overflowing = np.zeros(len(far), bool), np.ones(len(far), bool)
    for share in [1] if _has_walls(problem) else _SHARES:
        end, halfway = (density.log(centre + share * part * far[overflowing], beside) for part in (1, 0.5))
        level[overflowing] = (end > -np.inf) & (end > halfway - 1.01 * math.log(2))
        overflowing[overflowing] = end == -np.inf
    if level.any():
        own = sizes[:, level.argmax() % len(rays)]
        raise _improper(list(dict.fromkeys(owners[own > own.max() / 100].tolist())))
