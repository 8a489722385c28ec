"""A high point of the joint density, where elimination cannot find the highest."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from plates.density.held import Held, State, batch_of, chunks, possible, some
from plates.density.holding import smallest_holding
from plates.density.joint import Joint
from plates.errors import NoExactRoute, NotConverged, QueryError
from plates.exact.elimination import Elimination
from plates.exact.lowering.lowering import Lowering
from plates.methods.mcmc.gibbs import GibbsChains
from plates.methods.mcmc.moves.coordinates import Coordinates, Steps
from plates.methods.mcmc.moves.move import Move
from plates.methods.mcmc.moves.partition import Partition
from plates.methods.mcmc.moves.slicing import SliceMove, density_move
from plates.methods.mcmc.moves.tangled import TangledMove
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget
from plates.runtime.progress import Bar, progress

_ANNEALING = 1e9  # operations: about a second
_MOST_ROUNDS = 300  # of improving each block in turn
_MOST_OPTIMISED = 200  # numbers in one quasi-Newton search
_DIFFERENCE = 1e-4  # in posterior deviations
_FAR = 15.0  # in logarithms, from where the chain stood: a scale or probability that has run to its edge


@dataclass(frozen=True)
class Summit:
    values: State  # of the targets, as (elements, *shape)
    log: float
    notes: tuple[str, ...]


class _Scouts(GibbsChains):
    """Short chains, which bring dispersed starts to where the probability is."""

    def plan(self, partition: Partition) -> Sequence[Move]:
        return partition.moves(collapse=False)

    def scout(self, bar: Bar) -> State:
        """Returns some last states of each chain."""
        if [type(move) for move in self.moves] == [TangledMove]:  # annealing will do all of this
            self.state = some(self.state, slice(max(2**14 // max(self.joint.size(self.joint.names), 1), 1)))
            return self.state
        self.start(np.ones(self.chains, bool))
        return self.tuned(bar).states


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

    def optimised(self, state: Held, recent: Held) -> State:
        """One chain's continuous values, by BFGS on central differences."""
        from scipy.optimize import minimize

        layout = self._joint.layout([name for name in self.held if name in self._joint.continuous])
        beside = {name: state[name] for name in self.held if name not in layout.slices}
        start = layout.free({name: state[name] for name in self.held})[0]
        if not 0 < layout.size <= _MOST_OPTIMISED or not np.isfinite(start).all():
            return dict(state)
        scales = layout.free({name: recent[name] for name in self.held}).std(axis=0)
        scales = np.where((scales > 0) & (scales < np.inf), scales, 1.0)
        stencil = _DIFFERENCE * np.concatenate(
            [np.zeros((1, len(start))), np.eye(len(start)), -np.eye(len(start))]
        )

        def at(points: Array) -> State:
            return layout.values(start + points * scales, beside)

        def objective(point: Array) -> tuple[float, Array]:
            logs = self.logs(at(point + stencil))
            ahead, behind = logs[1:].reshape(2, -1)
            slope = np.nan_to_num((behind - ahead) / (2 * _DIFFERENCE), posinf=0, neginf=0)
            return min(-float(logs[0]), 1e300), slope

        origin = np.zeros(len(start))
        found = minimize(objective, origin, jac=True, method="BFGS", options={"gtol": 1e-6, "maxiter": 200})
        return {**state, **at(found.x[None] if found.fun <= objective(origin)[0] else origin[None])}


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
def climb(joint: Joint, targets: Collection[str], rng: np.random.Generator) -> Summit:
    """Raises `NoExactRoute` if unknowns that are not targets cannot be summed out."""
    summing, profile = not set(targets).issuperset(joint.names), None
    if summing or joint.continuous:
        profile = _Profile(joint, targets)
    height = profile or joint
    with progress("searching for the most probable values") as bar:
        scouts = _Scouts(joint, rng)
        recent = scouts.scout(bar)
        start, state = scouts.state, dict(scouts.state)
        if not summing:
            for move in scouts.moves:
                if isinstance(move, TangledMove):
                    move.anneal(state, rng, _ANNEALING)
            _ascend(scouts.moves, state, joint, rng, bar)
        else:
            assert profile is not None
            _ascend(_discrete_moves(joint, profile, state, rng), state, profile, rng, bar)
        ends = [some(state, slice(chain, chain + 1)) for chain in range(batch_of(state))]
        if profile:
            each = chunks(batch_of(recent), batch_of(recent) // len(ends))
            ends = [profile.optimised(end, some(recent, own)) for end, own in zip(ends, each, strict=True)]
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
        if 0 < steps.size <= _MOST_OPTIMISED:
            moves.append(density_move(steps, None, joint, profile.logs))
            moves[-1].begin(state, np.ones(batch_of(state), bool), rng)
    return moves
