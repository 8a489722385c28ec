"""Whether flat priors leave a posterior that can be normalised.

Flat variables that are summed out as Gaussians must be pinned down by the rest of their system. Along the others, the
density must fall away in every direction that is tried: each axis, the diagonals between scales, each direction that is
weak at the top of a climb, and each scale's axis where another is small. No noise may vanish at the top.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations, islice, permutations
from typing import Any

import numpy as np

from plates.density.climb import PlainSurface, Sloped, climb
from plates.density.curvature import relative
from plates.density.density import Density, batched_replay
from plates.density.held import Held, possible, unknowns
from plates.density.holding import plain_values, prior_values, smallest_holding
from plates.density.layout import Shift, is_located, location_and_scale
from plates.errors import Improper
from plates.evaluation.elements import picks
from plates.evaluation.environment import Environment
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import Problem
from plates.exact.elimination import Elimination
from plates.exact.factors.factor import Factor, Gaussian
from plates.exact.lowering.lowering import Lowering
from plates.exact.lowering.unknowns import conjugate_prior
from plates.graph.pruning import reachable
from plates.record.derivatives.differentiate import gradient
from plates.record.node import Unrecordable, plain, variable
from plates.runtime.arrays import Array
from plates.runtime.caching import kept

_FAINT = 1e-11  # root of a precision, relative to the data's, that only what the data leave free can feel
_FAR, _FAR_LOG = 1e8, 100.0  # along a ray: in deviations with all else held, and for a logarithm
_SHARES = 4.0 ** -np.arange(12)  # of that length, in turn while the density cannot be computed
_NARROW = 1e3  # a ridge is this many times longer than its coordinates' own deviations
_SAME = 1e-6  # of two log densities
_ASIDE = 16.0  # how far one logarithm moves, to try another's tail there
_ROUNDING, _NO_NOISE = 32 * np.finfo(float).eps, 1e-150  # as a share of the data, and beside zeros
_TWO_TURNS = 4 * math.pi
_STARTS, _STEPS, _MOST_RAYS, _MOST_PAIRED, _MOST_RIDGES = 16, 200, 200, 6, 3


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
        if problem.near_peak:
            return True
        above = reachable(held, problem.parents)  # held too, so that effects can follow their means
        wider = [name for name in unknowns(problem) if name in above]
        fewest = smallest_holding(problem, least=[name for name in scales if name in flat])
        for names in dict.fromkeys(map(tuple, (held, fewest, wider))):
            if moved := [name for name in flat if name in names]:
                _require_falling(problem, moved, prior_values(problem, names, _STARTS, rng))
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


class _Flats(PlainSurface):
    """The density along some of its coordinates, the `free` ones."""

    def __init__(self, density: Density, beside: Held, free: Array, shift: Shift | None) -> None:
        self.density, self.free, self._beside, self._shift = density, free, beside, shift

    @property
    def observations(self) -> float:
        return self.density.cost

    @property
    def logged(self) -> Array:
        pieces = self.density.layout.pieces.values()
        return np.repeat([p.bounded or p.support.kind != "real" for p in pieces], [p.size for p in pieces])

    def log(self, points: Array) -> Array:
        held, jacobians = self.density.layout.constrain(points, self._beside, self._shift)
        return possible(self.density.at(held) + sum(own.sum(axis=1) for own in jacobians))

    @cached_property
    def _gradient(self) -> Callable[..., list[Array]]:
        points = variable((1, len(self.free)))
        log = self.density.log_of(points, self._beside, self._shift)
        return batched_replay([points], [log, *gradient(log, [points])])

    def at(self, position: Array) -> Sloped:
        log, slope = self._gradient(position[None])
        return Sloped(position, float(possible(log)[0]), slope[0] * self.free)

    def top(self, position: Array) -> Sloped:
        start = self.at(position)
        return [start, *islice(climb(self, start, 1e-12), _STEPS * (start.value > -np.inf))][-1]

    def deviations(self, place: Sloped) -> Array:
        return np.where(self.free, np.nan, 0.0)

    def loses_noise(self, start: Array, top: Array) -> bool:
        """Whether the climb fitted some data perfectly, so that only rounding or underflow ended it."""
        problem = self.density.problem
        path = np.linspace(start, top, 3)  # a scale may be exactly zero at the top
        held = self.density.layout.constrain(path, self._beside, self._shift)[0]
        others = plain_values(problem, unknowns(problem), 1, np.random.default_rng(0))
        environment = Environment(problem.bound, {**others, **held}, strict=False)
        for name in problem.observed:
            if problem.declarations[name].distributions and is_located(problem.declarations[name]):
                least = max(
                    _ROUNDING * np.nanmax(abs(problem.bound.values[name].array), initial=0), _NO_NOISE
                )
                lost = plain(location_and_scale(environment, name)[1]).max(axis=1) < math.log(least)
                if lost.any() and not lost[0]:
                    return True
        return False


def _has_walls(problem: Problem) -> bool:
    """Whether the density may end abruptly, so that its being level short of there shows nothing."""
    families = [node.family for item in problem.relevant() for node in item.distributions]
    ends = any(own.role == "end" for family in families for own in family.parameters)
    return ends or bool(problem.undirected or problem.conditions)


def _require_falling(problem: Problem, names: Sequence[str], starts: Held) -> None:
    given = [name for name in starts if problem.declarations[name].type.discrete]
    density = Density(problem, [name for name in starts if name not in given], given)
    layout, points = density.layout, density.layout.free(starts)
    owners = np.repeat(layout.names, [piece.size for piece in layout.pieces.values()])
    free = np.isin(owners, names)
    # Effects that all equal their mean, or each other at a clip, would show a peak that has no volume.
    origin = np.random.default_rng(0).uniform(-0.1, 0.1, layout.size) * ~free
    clipped = np.clip(points, -_FAR_LOG / 10, _FAR_LOG / 10)
    points = np.vstack([clipped + origin * (clipped != points), origin])
    beside = {name: plain(starts[name])[:1] for name in given}
    if not (logs := density.log(points, beside)).max() > -np.inf:
        return  # the methods have their own ways to find a start, and their own diagnostics
    start = points[logs.argmax()]
    for shift in dict.fromkeys([None, _following(density, layout.values(start[None], beside))]):
        for shares in _endless(_Flats(density, beside, free, shift), start):
            raise _improper(list(dict.fromkeys(owners[shares > shares.max() / 100].tolist())))


def _following(density: Density, start: Held) -> Shift | None:
    """Keeps group effects as many scales from their prior's location as at the start, wherever those go."""
    problem, names = density.problem, density.layout.names

    def follows(name: str) -> bool:
        item = problem.declarations[name]
        read = [problem.declarations[own] for own in through_lets(problem.bound.program, item.parent_names)]
        unknown = {own.name for own in read if own.random and not problem.complete(own.name)}
        ready = unknown <= {*density.given, *names[: names.index(name)]}
        return bool(unknown) and ready and is_located(item) and name not in problem.bound.values

    at_start = Environment(problem.bound, start, strict=False)
    first = {name: location_and_scale(at_start, name) for name in names if follows(name)}

    def shift(environment: Environment, name: str, free: Array) -> tuple[Array, Any]:
        if name not in first:
            return free, 0
        location, log_scale = location_and_scale(environment, name)
        return location + (free - first[name][0]) * np.exp(log_scale - first[name][1]), log_scale

    return shift if first else None


def _endless(surface: _Flats, start: Array) -> Iterator[Array]:
    """For each direction in which the density does not fall away, how far each coordinate goes in its deviations."""
    walls, logged = _has_walls(surface.density.problem), surface.logged
    try:
        top = surface.top(start)
        centre, deviations = top.position, surface.measured_deviations(top)
    except Unrecordable:
        top, centre, deviations = None, start, surface.free * 1.0

    def sizes(steps: Array) -> Array:
        return np.abs(relative(steps.T, deviations)).T

    axes = np.eye(len(start), dtype=bool)[np.flatnonzero(surface.free)[:_MOST_RAYS]] * 1.0
    lengths = np.where(logged, _FAR_LOG, _FAR * np.maximum(deviations, abs(centre)).clip(1))
    axes *= np.ceil(lengths / _TWO_TURNS) * _TWO_TURNS  # where an angle comes round again
    pairs = combinations(axes[axes @ logged > 0][:_MOST_PAIRED], 2)
    rays = np.vstack([axes, *(first + sign * second for first, second in pairs for sign in (1, -1))])
    yield from sizes(_level(surface, centre, rays, -np.inf, walls))
    yield from sizes(_rising_aside(surface, centre, axes))
    if top is not None and surface.loses_noise(start, centre):
        yield surface.free * 1.0
    if top is None or surface.free.sum() > _MOST_RAYS:
        return
    shape = surface.differences(top).curvature(deviations)
    if np.linalg.norm(top.slope @ shape.basis) > 0.01:
        return  # the climb is stuck, so its directions and their lengths mean nothing
    rays = np.vstack([centre - start, shape.basis.T, shape.flat.T])
    rays *= np.minimum(_FAR / sizes(rays).max(axis=1), _FAR_LOG / abs(rays * logged).max(axis=1))[:, None]
    if shape.kinked.any():  # its deviations are too small, so only a ray that stays as high counts
        yield from sizes(_level(surface, centre, rays, top.value - _SAME, walls))
        return
    yield from sizes(_level(surface, centre, rays, top.value - 2 * math.log(_FAR), walls))
    # A ray soon falls off a narrow ridge. A second climb then ends as high as the first, but far from it.
    for step in 3 * shape.basis.T[sizes(shape.basis.T).max(axis=1) > _NARROW][:_MOST_RIDGES]:
        aside = centre + np.array([step, -step])
        other = surface.top(aside[surface.log(aside).argmax()])
        moved, pushed = sizes(np.array([other.position - centre, step]))
        if abs(other.value - top.value) < 100 * _SAME and moved.max() > pushed.max() / 2:
            yield moved


def _rising_aside(surface: _Flats, centre: Array, axes: Array) -> Array:
    """The axes along which the density grows like a power once another scale is small, as a Weibull's shape may be."""
    pieces, found = surface.density.layout.pieces.values(), []
    positive = np.repeat([own.support.kind == "positive" for own in pieces], [own.size for own in pieces])
    for ray, other in permutations(axes[axes @ positive > 0][:_MOST_PAIRED], 2):
        logs = surface.log(centre - _ASIDE * np.sign(other) + np.outer([1, 2, 3], ray))
        first, second = np.diff(logs)
        if first > _FAR_LOG / 2 and abs(second - first) < 1:
            found.append(ray)
    return np.reshape(found, (-1, len(centre)))


def _level(surface: _Flats, centre: Array, rays: Array, least: float, walls: bool) -> Array:
    """The rays, taken either way, that end above `least` and fall no faster than one over the distance."""
    far = np.vstack([rays, -rays])
    for share in [1] if walls else _SHARES:
        end, halfway = (surface.log(centre + share * part * far) for part in (1, 0.5))
        level = (end > least) & (end > halfway - 1.01 * math.log(2))
        if level.any() or not len(far := far[end == -np.inf]):
            return far[level] if level.any() else far
    # Along a logarithm that the model itself undoes, even the least share may overflow.
    far *= _FAR_LOG / abs(far).max(axis=1, keepdims=True)
    beyond, end, halfway = (surface.log(centre + part * far) for part in (16, 1, 0.5))
    return np.asarray(far[(beyond == -np.inf) & (abs(end - halfway) < _SAME) & (not walls)])
