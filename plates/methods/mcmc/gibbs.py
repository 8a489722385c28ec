"""Gibbs sampling (Geman and Geman, 1984): every chain sweeps through the same moves."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plates.density.held import Held, State, chunks, merged, some
from plates.density.holding import plain_values, prior_values
from plates.density.joint import Joint
from plates.methods.draws.sampler import Draws
from plates.methods.mcmc.chains import Chains, Recent, still_climbing
from plates.methods.mcmc.moves.coordinates import Coordinates
from plates.methods.mcmc.moves.move import Move
from plates.methods.mcmc.moves.partition import Partition
from plates.record.node import plain
from plates.runtime.arrays import Array
from plates.runtime.progress import Bar

_START_ROUNDS = 24
_SMALL = 2**12  # cells of a model for which more chains, to find more modes, cost little more
_REVIEWED = 24  # states of each chain that a window of the warm-up keeps
_WINDOWS = (10, 15, 25, 30)  # sweeps of the warm-up, between which moves are tuned


class GibbsChains(Chains):
    method, least_warm_up = "gibbs", sum(_WINDOWS)

    def __init__(self, joint: Joint, rng: np.random.Generator) -> None:
        self.joint, self.rng, self._free = joint, rng, Coordinates(joint, joint.continuous)
        self.chains = 8 if max(joint.cells, joint.size(joint.names)) <= _SMALL else 4
        self.state = self._starts(0)
        self.moves = self.plan(Partition(joint, self.state))
        if self.chains > 4 and any(move.apart for move in self.moves):
            self.chains = 4
            self.state = some(self.state, slice(self.chains))
            self.moves = self.plan(Partition(joint, self.state))
        super().__init__(
            joint, rng, self.chains, sum(_narrowed(array[:1]).nbytes for array in self.state.values())
        )

    def plan(self, partition: Partition) -> Sequence[Move]:
        return partition.moves()

    def _starts(self, attempt: int) -> State:
        """Pairs of chains start opposite each other near the origin, and the others from the prior."""
        joint, rng, numbers = self.joint, self.rng, np.arange(self.chains)
        states = plain_values(joint.problem, joint.discrete, self.chains, rng)
        free = rng.uniform(-2, 2, (self.chains, self._free.size)) * 0.5 ** (attempt // 2 % 6)
        free[1::2] = -free[::2]
        near = self._free.decode(free, states)[0]
        with np.errstate(all="ignore"):
            counts = (part.stop - part.start for part in chunks(self.chains, joint.chunk))
            parts = [prior_values(joint.problem, joint.names, count, rng) for count in counts]
        prior = {name: np.concatenate([plain(part[name]) for part in parts]) for name in joint.names}
        chosen = np.isfinite(self._free.encode(prior)).all(axis=1) & ((numbers // 2 + attempt) % 2 == 1)
        return {name: np.array(merged(chosen, prior[name], near[name])) for name in joint.names}

    def start(self, fresh: Array) -> None:
        for attempt in range(0 if fresh.all() else self.rng.integers(2), _START_ROUNDS):
            starts = self._starts(attempt)
            self.state = {name: merged(fresh, starts[name], array) for name, array in self.state.items()}
            for move in self.moves:
                move.begin(self.state, fresh, self.rng)
            self.sweep()  # an exact block finds a possible value if there is one
            fresh = ~np.isfinite(np.broadcast_to(self.logs(self.state), self.chains))
            if not fresh.any():
                return
        if fresh.all():
            raise self.no_start(some(self.state, slice(1)))
        self.copy_over(fresh)

    def copy(self, sources: Array) -> None:
        self.state = some(self.state, sources)

    def logs(self, held: Held) -> Array:
        return self.joint.logs(held)

    def sweep(self) -> None:
        for move in self.moves:
            move.deadline = self.deadline
            move.update(self.state, self.rng)
        self.mind_the_time(1)

    def kept(self, length: int, spacing: int, bar: Bar) -> State:
        kept: State = {}
        for place in range(length):
            for _ in range(spacing):
                self.sweep()
            for name, array in self.state.items():
                array = _narrowed(array) if array.size > 64 else array
                if name not in kept:
                    kept[name] = np.empty((self.chains, length, *array.shape[1:]), array.dtype)
                elif array.dtype.itemsize > kept[name].dtype.itemsize:
                    kept[name] = kept[name].astype(array.dtype)
                kept[name][:, place] = array
            bar.advance()
        return kept

    @np.errstate(all="ignore")
    def _window(self, sweeps: int, bar: Bar) -> Recent:
        spacing = -(-sweeps // _REVIEWED)
        length = sweeps // spacing
        states = Draws(self.chains, length, self.kept(length, spacing, bar)).flat()
        if not states:
            return Recent(states, np.zeros((self.chains, length)), np.zeros(self.chains))
        free, plainly = self._free.encode(states), self.logs(states)
        logs = plainly + self._free.decode(np.clip(free, -700, 700), states)[1].sum(axis=1)
        spreads = free.reshape(self.chains, length, -1).std(axis=1)
        entropy = np.log(np.where(spreads > 0, spreads, 1.0)).sum(axis=1)
        for name in self.joint.discrete:
            values = states[name].reshape(self.chains, length, -1)
            for place in range(length):
                entropy -= np.log((values == values[:, place, None]).mean(axis=1)).sum(axis=1) / length
        return Recent(states, np.where(np.isfinite(logs), logs, plainly).reshape(self.chains, -1), entropy)

    def tuned(self, bar: Bar) -> Recent:
        for move in self.moves:
            move.tuning = True
        for sweeps in _WINDOWS[:-1]:
            self.kept(1, sweeps, bar)
            for move in self.moves:
                move.tune()
        recent = self._window(sweeps := _WINDOWS[-1], bar)
        while still_climbing(recent.logs) and sweeps < 16 * _WINDOWS[-1]:
            recent = self._window(sweeps := 2 * sweeps, bar)
        for move in self.moves:
            move.tuning = False
        return recent


def _narrowed(array: Array) -> Array:
    """Integers in the fewest bytes."""
    if array.dtype.kind != "i" or not array.size:
        return array
    return array.astype(np.min_scalar_type(min(int(array.min()), -int(array.max()) - 1)), copy=False)
