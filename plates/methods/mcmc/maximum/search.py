"""A high point of the joint density, where elimination cannot find the highest."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from plates.builtins.supports import REAL
from plates.density.climb import Surface, climb
from plates.density.density import Density, batched_replay
from plates.density.held import Held, State, batch_of, chunks, possible, some
from plates.density.holding import smallest_holding
from plates.density.joint import Joint
from plates.density.layout import Layout
from plates.errors import NoExactRoute, NotConverged, QueryError
from plates.exact.elimination import Elimination
from plates.exact.lowering.lowering import Lowering
from plates.methods.mcmc.gibbs import GibbsChains
from plates.methods.mcmc.moves.coordinates import Coordinates, Steps
from plates.methods.mcmc.moves.cutset_gibbs import CutsetGibbsMove
from plates.methods.mcmc.moves.move import Move
from plates.methods.mcmc.moves.partition import Partition
from plates.methods.mcmc.moves.slicing import SliceMove, density_move
from plates.record.derivatives.differentiate import gradient
from plates.record.node import Unrecordable, plain, variable
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget
from plates.runtime.frozen import frozen
from plates.runtime.progress import Bar, progress

_ANNEALING = 1e9  # operations: about a second
_MOST_ROUNDS = 300  # of improving each block in turn
_MOST_STEPPED = 200  # discrete numbers that are changed one at a time
_TOLERANCE = 1e-10  # of the log density
_FAR = 15.0  # in logarithms, from where the chain stood: a scale or probability that has run to its edge
_FALL, _RISE = 2.0, 2.0  # in logarithms: of a scale, and of the density for each number (1/2 to a usual peak)


@frozen
class Summit:
    values: State  # of the targets, as (elements, *shape)
    log: float
    notes: tuple[str, ...]


class _Scouts(GibbsChains):
    """Short chains, which bring dispersed starts to where the probability is."""

    def plan(self, partition: Partition) -> Sequence[Move]:
        return partition.moves(collapse=False)

    def scout(self, bar: Bar) -> None:
        if [type(move) for move in self.moves] == [CutsetGibbsMove]:  # annealing will do all of this
            self.state = some(self.state, slice(max(2**14 // max(self.joint.size(self.joint.names), 1), 1)))
        else:
            self.start(np.ones(self.chains, bool))
            self.tuned(bar)


class _Profile:
    """The joint as a function of the `held` targets: the other targets are maximised, and the rest summed out."""

    def __init__(self, joint: Joint, targets: Collection[str]) -> None:
        self._joint, self._targets = joint, targets
        trial = Budget.from_limits().modest(max(2**22, 64 * joint.cells))
        self.held = smallest_holding(joint.problem, targets, lambda held: self._eliminate(held, trial))
        if nuisance := [name for name in self.held if name not in targets]:
            raise NoExactRoute(f"{', '.join(nuisance)} cannot be summed out in closed form", tuple(nuisance))

    def _eliminate(self, held: Held, budget: Budget | None = None) -> Elimination:
        return Elimination(
            Lowering(self._joint.problem, self._targets, held, strict=False, budget=budget),
            maximise=self._targets,
        )

    def logs(self, state: Held) -> Array:
        held = {name: state[name] for name in self.held}
        switched = any(len(held[name]) > 1 for name in self._joint.discrete if name in held)
        members = chunks(batch_of(held), 1 if switched else self._joint.chunk)
        parts = (self._eliminate(some(held, part)).logs for part in members)
        return possible(np.concatenate(list(parts)))

    def completed(self, state: Held) -> State:
        held = {name: state[name] for name in self.held}
        return {**state, **self._eliminate(held).choose(1, None)}

    @cached_property
    def _surface(self) -> _Continuous:
        return _Continuous(self._joint, self, [name for name in self._joint.names if name in self._targets])

    def optimised(self, state: Held) -> tuple[State, bool]:
        """One chain's continuous values at the top of their hill, and whether the climb stopped short of it."""
        layout, held = self._surface.layout, {name: state[name] for name in self.held}
        if not layout.size or not np.isfinite(start := layout.free(held)[0]).all():
            return dict(state), False
        place, unfinished = self._surface.at(start, held), True
        steps = climb(self._surface, place, _TOLERANCE)
        try:
            for _ in range(_MOST_ROUNDS if np.isfinite(place.value) else 0):
                place = next(steps)
        except StopIteration as end:
            unfinished = not end.value.converged
        return {**state, **place.held}, unfinished


@dataclass(eq=False)
class _Place:
    position: Array
    value: float
    held: State
    slope: Array | None = None  # once it has been asked for


class _Continuous(Surface[_Place]):
    """A profile as a function of its held continuous targets.

    Its gradient is that of the joint with the other targets held at their best (the envelope theorem).
    """

    def __init__(self, joint: Joint, profile: _Profile, targets: Sequence[str]) -> None:
        self._joint, self._profile = joint, profile
        free = [name for name in profile.held if name in joint.continuous]
        self.layout = Layout(joint.problem, free, [name for name in profile.held if name not in free])
        self._others = [name for name in targets if name not in free]

    @property
    def observations(self) -> float:
        return max(self._joint.cells, 1)

    @cached_property
    def logged(self) -> Array:
        pieces = self.layout.pieces.values()
        return np.repeat([p.bounded or p.support is not REAL for p in pieces], [p.size for p in pieces])

    @cached_property
    def _log_and_slope(self) -> Callable[..., list[Array]] | None:
        density = Density(self._joint.problem, given=[*self.layout.names, *self._others])
        points, others = variable((1, self.layout.size)), density.inputs(self._others)
        try:
            log = density.record(self.layout.values(points, dict(zip(self._others, others, strict=True))))
        except Unrecordable:
            return None
        return batched_replay([points, *others], [log, *gradient(log, [points])])

    def at(self, position: Array, beside: Held) -> _Place:
        others = {name: array for name, array in beside.items() if name not in self.layout.slices}
        held = self.layout.values(position[None], others)
        if self._others or self._log_and_slope is None:
            return _Place(position, float(self._profile.logs(held)[0]), held)
        log, slope = self._log_and_slope(position[None])
        return _Place(position, float(possible(log)[0]), held, slope[0])

    def position(self, place: _Place) -> Array:
        return place.position

    def after(self, place: _Place, step: Array) -> _Place:
        return self.at(place.position + step, place.held)

    def slope(self, place: _Place) -> Array:
        if self._log_and_slope is None:  # as when a held count decides a range: only the chains' moves apply
            return np.zeros(self.layout.size)
        if place.slope is None:
            held = place.held if place.held.keys() >= {*self._others} else self._profile.completed(place.held)
            others = (plain(held[name]) for name in self._others)
            place.slope = self._log_and_slope(place.position[None], *others)[1][0]
        return np.nan_to_num(place.slope, posinf=0, neginf=0)


def _ascend(
    moves: Sequence[Move], state: State, height: Joint | _Profile, rng: np.random.Generator, bar: Bar
) -> None:
    """Improve by turns until the best chain has stopped rising."""
    patience, heights = (4 if any(isinstance(move, SliceMove) for move in moves) else 1), list[float]()
    for _ in range(_MOST_ROUNDS):
        for move in moves:
            move.improve(state, rng)
        heights.append(float(height.logs(state).max()))
        bar.advance(1, f"log density {heights[-1]:.6g}")
        if len(heights) > patience and not heights[-1] - heights[-1 - patience] > 1e-7:
            return


def _runaways(
    joint: Joint, names: Collection[str], start: Held, end: Held, height: Joint | _Profile, suspect: bool
) -> list[str]:
    """The variables of one chain that have run to the edge of their range with the density still rising.

    If its end is `suspect`, so have scales that are on their slow way down a funnel.
    """
    coordinates = Coordinates(joint, [name for name in names if joint.declarations[name].type.kind != "real"])
    before, after = (np.clip(coordinates.encode(state), -700, 700) for state in (start, end))
    far = np.abs(after - before) > _FAR
    if suspect and height.logs(end)[0] - height.logs(start)[0] > _RISE * joint.size(joint.continuous):
        for name, own in coordinates.slices.items():
            if joint.declarations[name].type.kind == "positive":
                far[:, own] |= (before - after)[:, own] > _FALL
    if not far.any():
        return []
    halfway = coordinates.decode(np.where(far, (before + after) / 2, after), end)[0]
    top = height.logs(end)[0]
    rising = top == -np.inf or top - height.logs(halfway)[0] >= 1  # at the very edge the density overflows
    return [name for name, own in coordinates.slices.items() if rising and far[0, own].any()]


@np.errstate(all="ignore")
def highest(joint: Joint, targets: Collection[str], rng: np.random.Generator) -> Summit:
    """Raises `NoExactRoute` if unknowns that are not targets cannot be summed out."""
    summing, profile = not set(targets).issuperset(joint.names), None
    if summing or joint.continuous:
        profile = _Profile(joint, targets)
    height = profile or joint
    with progress("searching for the most probable values") as bar:
        scouts = _Scouts(joint, rng)
        scouts.scout(bar)
        start, state = scouts.state, dict(scouts.state)
        if not summing:
            for move in scouts.moves:
                if isinstance(move, CutsetGibbsMove):
                    move.anneal(state, rng, _ANNEALING)
            _ascend(scouts.moves, state, joint, rng, bar)
        else:
            assert profile is not None
            _ascend(_discrete_moves(joint, profile, state, rng), state, profile, rng, bar)
        ends = [some(state, slice(chain, chain + 1)) for chain in range(batch_of(state))]
        climbs = [profile.optimised(end) if profile else (end, False) for end in ends]
    ends = [end for end, _ in climbs]
    moved = [name for name in joint.continuous if profile and name in profile.held]

    def lost(chain: int, suspect: bool) -> list[str]:
        return _runaways(joint, moved, some(start, slice(chain, chain + 1)), ends[chain], height, suspect)

    suspect = any(lost(chain, unfinished) for chain, (_, unfinished) in enumerate(climbs))
    runaways = [lost(chain, suspect) for chain in range(len(ends))]
    if all(runaways):
        name = runaways[0][0]
        raise QueryError(
            f"{name} has no most probable value: the density has no bound at the edge of its range. "
            f"Ask for P({name}) instead"
        )
    logs = np.array(
        [-np.inf if away else height.logs(end)[0] for end, away in zip(ends, runaways, strict=True)]
    )
    if not logs.max() > -np.inf:
        raise NotConverged(
            "the search found no values that fit the data and evidence, which may be impossible"
        )
    best = profile.completed(ends[logs.argmax()]) if profile else ends[logs.argmax()]
    notes = [
        f"approximate: the best of {len(ends)} local search{'es' * (len(ends) > 1)}, not proven the most probable"
    ]
    if any(runaways):
        notes.append(f"the density has no bound at the edge of the range of {max(runaways)[0]}")
    return Summit({name: best[name][0] for name in targets if name in best}, float(logs.max()), tuple(notes))


def _discrete_moves(joint: Joint, profile: _Profile, state: State, rng: np.random.Generator) -> list[Move]:
    """With others summed out, the held discrete targets are changed one number at a time."""
    moves: list[Move] = []
    for name in filter(profile.held.__contains__, joint.discrete):
        steps = Steps(joint, name)
        if 0 < steps.size <= _MOST_STEPPED:
            moves.append(density_move(steps, None, joint, profile.logs))
            moves[-1].begin(state, np.ones(batch_of(state), bool), rng)
    return moves
