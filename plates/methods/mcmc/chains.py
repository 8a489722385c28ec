"""Several Markov chains from dispersed starts, each sweeping through the same moves."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from plates import limits
from plates.density.coordinates import Coordinates
from plates.density.holding import Held, plain_values, prior_values, some
from plates.density.joint import Joint, State, chunks, merged
from plates.density.labels import Alignment, exchangeable_components
from plates.density.rotations import Rotation, rotations
from plates.density.transforms import Transform
from plates.errors import NotConverged
from plates.methods.draws.sampler import Draws, Sampler
from plates.methods.mcmc.moves.move import Move
from plates.methods.mcmc.moves.partition import Partition
from plates.runtime.arrays import Array
from plates.runtime.progress import Bar, progress

_START_ROUNDS = 24
_RESTARTS = 3
_NEGLIGIBLE = 10.0  # how far below the best a mode's log probability must be, beyond any noise
_SMALL = 2**12  # cells of a model for which more chains cost little more
_REVIEWED = 24  # states of each chain that a window of the warm-up keeps
_LEAST_FIRST = 50


class Chains(Sampler):
    """Gibbs sampling. A subclass may sweep through other moves."""

    method: ClassVar[str] = "gibbs"
    few_numbers: ClassVar[int] = _SMALL  # up to so many unknowns, there are more chains to find more modes
    windows: ClassVar[tuple[int, ...]] = (
        10,
        15,
        25,
        30,
    )  # sweeps of the warm-up, between which moves are tuned

    def __init__(self, joint: Joint, rng: np.random.Generator) -> None:
        self.joint, self.rng = joint, rng
        self._free = Coordinates(joint, joint.continuous)
        small = joint.cells <= _SMALL
        self.chains = 8 if small and joint.size(joint.names) <= self.few_numbers else 4
        self.state = self._starts(0)
        self.moves = self.plan(Partition(joint, self.state))
        if self.chains > 4 and any(move.apart for move in self.moves):
            self.chains = 4
            self.state = some(self.state, slice(self.chains))
            self.moves = self.plan(Partition(joint, self.state))
        self.notes: list[str] = []
        self._order = np.arange(self.chains)  # in which chains are reported
        self._symmetries: list[Alignment | Rotation] | None = None
        self._deadline = time.monotonic() + limits.sampling_seconds
        stored = self.chains * sum(_narrowed(array[:1]).nbytes for array in self.state.values())
        room = limits.memory // 8 // max(stored, 1)
        self._thinning = -(-self.first // max(room, _LEAST_FIRST))  # large states are kept less often
        self.first //= self._thinning

    def plan(self, partition: Partition) -> Sequence[Move]:
        return partition.moves()

    # Starting.

    def _starts(self, attempt: int) -> State:
        """Pairs of chains start opposite each other near the origin, and the others from the prior."""
        joint, rng, numbers = self.joint, self.rng, np.arange(self.chains)
        plain = plain_values(joint.problem, joint.names, self.chains, rng)
        transform = Transform(joint.problem, joint.names)
        free = rng.uniform(-2, 2, (self.chains, transform.size)) * 0.5 ** (attempt // 2 % 6)
        free[1::2] = -free[::2]
        plain = transform.constrain(np, free, {name: plain[name] for name in joint.discrete})[0]
        with np.errstate(all="ignore"):
            counts = (part.stop - part.start for part in chunks(self.chains, joint.chunk))
            parts = [prior_values(joint.problem, joint.names, count, rng) for count in counts]
        prior = {name: np.concatenate([part[name] for part in parts]) for name in joint.names}
        usable = np.isfinite(transform.unconstrain(prior)).all(axis=1)
        chosen = usable & ((numbers // 2 + attempt) % 2 == 1)
        return {name: np.array(merged(chosen, prior[name], plain[name])) for name in joint.names}

    def start(self, fresh: Array) -> None:
        """Give the chains in this mask new states of positive probability."""
        first = self.rng.integers(2) if self._symmetries is not None or not fresh.all() else 0
        for attempt in range(first, _START_ROUNDS):
            starts = self._starts(attempt)
            self.state = {name: merged(fresh, starts[name], array) for name, array in self.state.items()}
            for move in self.moves:
                move.begin(self.state, fresh, self.rng)
            self.sweep()  # an exact block finds a possible value if there is one
            fresh = ~np.isfinite(self.joint.logs(self.state))
            if not fresh.any():
                return
            if time.monotonic() > self._deadline:
                break
        if fresh.all():
            self.joint.total(
                some(self.state, slice(1)), strict=True
            )  # reports a fault in the model, if that is why
            raise NotConverged(
                f"{self.method} found no state that fits the data and evidence, which may be impossible or only "
                "very unlikely: check them against the ranges of the distributions"
            )
        self._copy_over(fresh)

    def _copy_over(self, lost: Array) -> None:
        sources = np.arange(self.chains)
        sources[lost] = np.resize(np.flatnonzero(~lost), lost.sum())
        self.state = some(self.state, sources)

    # Warming up.

    def sweep(self) -> None:
        for move in self.moves:
            move.update(self.state, self.rng)

    def _run(self, length: int, spacing: int, bar: Bar, step: float = 1) -> State:
        """Keep so many states, as (chains, length, elements, *shape)."""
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
                kept[name][:, place] = array[self._order]
            bar.advance(step)
            if time.monotonic() > self._deadline:
                raise NotConverged(
                    f"{self.method} ran out of time in a round of draws: raise plates.limits.sampling_seconds"
                )
        return kept

    def _window(self, sweeps: int, bar: Bar) -> State:
        """Some of its states, one chain's after another."""
        spacing = -(-sweeps // _REVIEWED)
        kept = self._run(sweeps // spacing, spacing, bar, spacing)
        return {
            name: array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])
            for name, array in kept.items()
        }

    def tuned(self, bar: Bar) -> State:
        """Tune the moves, and go on for as long as the chains are still climbing. Returns some last states."""
        for move in self.moves:
            move.tuning = True
        for number, sweeps in enumerate(self.windows):
            recent = self._window(sweeps, bar)
            for move in self.moves if number + 1 < len(self.windows) else ():
                move.tune(last=number + 2 == len(self.windows))
        while self.joint.names and sweeps < 16 * self.windows[-1]:
            early, late = np.array_split(self._heights(recent)[0], 2, axis=1)
            if (late.mean(axis=1) - early.mean(axis=1)).mean() <= np.median(late.std(axis=1)):
                break
            recent = self._window(sweeps := 2 * sweeps, bar)
        for move in self.moves:
            move.tuning = False
        return recent

    @np.errstate(all="ignore")
    def _heights(self, recent: Held) -> tuple[Array, Array]:
        """The unconstrained log density of each chain's states, and roughly the entropy of each chain."""
        free = self._free.encode(recent)
        logs = self.joint.logs(recent) + self._free.decode(np.clip(free, -700, 700), recent)[1].sum(axis=1)
        logs = np.where(np.isfinite(logs), logs, self.joint.logs(recent)).reshape(self.chains, -1)
        spreads = free.reshape(*logs.shape, -1).std(axis=1)
        entropy = np.log(np.where(spreads > 0, spreads, 1.0)).sum(axis=1)
        for name in self.joint.discrete:
            values = recent[name].reshape(*logs.shape, -1)
            for place in range(logs.shape[1]):
                entropy -= np.log((values == values[:, place, None]).mean(axis=1)).sum(axis=1) / logs.shape[1]
        return logs, entropy

    def _stragglers(self, recent: Held) -> tuple[Array, int]:
        """The chains whose density and whose mode's probability are both negligible, and the best chain."""
        logs, entropy = self._heights(recent)
        heights, margin = logs.mean(axis=1), _NEGLIGIBLE + 3 * np.median(logs.std(axis=1))
        best = np.argmax(np.nan_to_num(heights + entropy, nan=-np.inf))
        below = heights[best] - heights
        return (below > margin) & ~(below + entropy[best] - entropy <= margin), int(best)

    def warm_up(self) -> None:
        with progress(f"warming up ({self.method})") as bar:
            self.start(np.ones(self.chains, bool))
            begun, restarted, best = time.monotonic(), 0, 0
            recent = self.tuned(bar)
            patience = self._deadline - 6 * (time.monotonic() - begun)
            for attempt in range(_RESTARTS + 1 if self.joint.names else 0):
                lost, best = self._stragglers(recent)
                last = attempt == _RESTARTS or time.monotonic() > patience
                # Copies would hide disagreement, unless several chains found the best mode on their own.
                if not lost.any() or (last and (~lost).sum() < 2):
                    break
                restarted += int(lost.sum())
                (self._copy_over if last else self.start)(lost)
                recent = self.tuned(bar)
                if last:
                    break
        self._order = np.roll(self._order, -best)  # if only one mode can be shown, it is the first chain's
        if restarted:
            self.notes.append(
                f"chains were restarted {restarted} time(s) from modes of negligible probability"
            )
        self._symmetries = []
        for components in exchangeable_components(self.joint, self.state, self.rng):
            self._symmetries.append(Alignment(components, recent))
            recent = self._symmetries[-1](recent)
        self._symmetries += rotations(self.joint, some(self.state, slice(3)), self.rng)
        self.notes += [symmetry.note for symmetry in self._symmetries]

    # Drawing.

    def more(self, length: int, bar: Bar) -> Draws:
        self._deadline = time.monotonic() + 2 * limits.sampling_seconds
        if self._symmetries is None:
            self.warm_up()
        values = self._run(length, self._thinning, bar)
        for symmetry in self._symmetries or ():
            for chain in range(self.chains):
                for name, array in symmetry({name: array[chain] for name, array in values.items()}).items():
                    values[name][chain] = array
        return Draws(self.chains, length, values, notes=tuple(self.notes))

    def review(self, draws: Draws) -> Draws:
        """Chains that need more than the first round were probably also slow to forget their starts."""
        if draws.length <= 2 * self.first:
            return draws
        return draws.taken(slice(None), slice(draws.length // 8, None))


def _narrowed(array: Array) -> Array:
    """Integers in the fewest bytes."""
    if array.dtype.kind != "i" or not array.size:
        return array
    return array.astype(np.min_scalar_type(min(int(array.min()), -int(array.max()) - 1)), copy=False)
