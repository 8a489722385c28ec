"""A high point of the joint density, where elimination cannot find the highest."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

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

    def optimised(self, state: Held) -> State:
        """One chain's continuous values, at the top of their hill."""
        layout, held = self._surface.layout, {name: state[name] for name in self.held}
        if not layout.size or not np.isfinite(start := layout.free(held)[0]).all():
            return dict(state)
        place = self._surface.at(start, held)
        if np.isfinite(place.value):
            *_, place = place, *islice(climb(self._surface, place, _TOLERANCE), _MOST_ROUNDS)
        return {**state, **place.held}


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
    def _gradient(self) -> Callable[..., list[Array]] | None:
        density = Density(self._joint.problem, given=[*self.layout.names, *self._others])
        points, others = variable((1, self.layout.size)), density.inputs(self._others)
        try:
            log = density.record(self.layout.values(points, dict(zip(self._others, others, strict=True))))
        except Unrecordable:
            return None
        return batched_replay([points, *others], gradient(log, [points]))

    def at(self, position: Array, beside: Held) -> _Place:
        others = {name: array for name, array in beside.items() if name not in self.layout.slices}
        held = self.layout.values(position[None], others)
        return _Place(position, float(self._profile.logs(held)[0]), held)

    def position(self, place: _Place) -> Array:
        return place.position

    def after(self, place: _Place, step: Array) -> _Place:
        return self.at(place.position + step, place.held)

    def slope(self, place: _Place) -> Array:
        if self._gradient is None:  # as when a held count decides a range: only the chains' own moves apply
            return np.zeros(self.layout.size)
        if place.slope is None:
            held = place.held if place.held.keys() >= {*self._others} else self._profile.completed(place.held)
            found = self._gradient(place.position[None], *(plain(held[name]) for name in self._others))
            place.slope = np.nan_to_num(found[0][0], posinf=0, neginf=0)
        return place.slope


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
    joint: Joint, names: Collection[str], start: Held, end: Held, height: Joint | _Profile
) -> list[str]:
    """The variables of one chain that have run to the edge of their range with the density still rising."""
    coordinates = Coordinates(joint, [name for name in names if joint.declarations[name].type.kind != "real"])
    before, after = (np.clip(coordinates.encode(state), -700, 700) for state in (start, end))
    far = np.abs(after - before) > _FAR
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
        if profile:
            ends = list(map(profile.optimised, ends))
    moved = [name for name in joint.continuous if profile and name in profile.held]
    runaways = [
        _runaways(joint, moved, some(start, slice(n, n + 1)), end, height) for n, end in enumerate(ends)
    ]
    if all(runaways):
        name = runaways[0][0]
        raise QueryError(
            f"{name} has no most probable value: the density has no bound at the edge of its range. "
            f"Ask for P({name}) instead"
        )
    logs = np.array(
        [-np.inf if lost else height.logs(end)[0] for end, lost in zip(ends, runaways, strict=True)]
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
