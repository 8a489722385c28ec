"""What Markov chain samplers share: dispersed starts, restarts from negligible modes, and symmetries."""

from __future__ import annotations

import time
from abc import abstractmethod
from typing import ClassVar

import numpy as np

from plates import limits
from plates.density.held import Held, State, batch_of, some
from plates.density.joint import Joint
from plates.density.symmetry.labels import Alignment, Components, exchangeable_components
from plates.density.symmetry.rotations import Rotation, rotations
from plates.errors import NotConverged
from plates.exact.elimination import Elimination
from plates.exact.lowering.lowering import WIDE, Lowering
from plates.methods.draws.sampler import FAIR_TRIAL, Draws, Sampler
from plates.record.node import plain
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen
from plates.runtime.progress import Bar, progress

_RESTARTS = 3
_NEGLIGIBLE = 10.0  # how far below the best a mode's log probability must be, beyond any noise
_LEAST_FIRST = 50
_FEW_NUMBERS = 100


@frozen(eq=False)
class Recent:
    """Some last states of each chain."""

    states: State  # one chain's after another
    logs: Array  # (chains, states): the density of their free numbers
    entropy: Array  # of each chain, roughly

    @property
    def margin(self) -> float:
        """By which two chains' heights must differ to tell them apart."""
        return float(_NEGLIGIBLE + 3 * np.median(self.logs.std(axis=1)))

    @property
    def is_rugged(self) -> bool:
        """Whether more than one chain stands at a height of its own."""
        heights = self.logs.mean(axis=1)
        return bool(((np.abs(heights - heights[:, None]) < self.margin / 3).sum(axis=1) < 2).sum() > 1)

    @property
    def is_divided(self) -> bool:
        """Whether the chains stand far apart in some variable of a few numbers."""
        few = (
            own.reshape(*self.logs.shape, -1) for own in self.states.values() if own[0].size <= _FEW_NUMBERS
        )
        return any((own.mean(axis=1).std(axis=0) > 3 * own.std(axis=1).mean(axis=0)).any() for own in few)

    def stragglers(self) -> tuple[Array, int]:
        """The chains whose density and whose mode's probability are both negligible, and the best chain."""
        heights, margin = self.logs.mean(axis=1), self.margin
        best = np.argmax(np.nan_to_num(heights + self.entropy, nan=-np.inf))
        below = heights[best] - heights
        return (below > margin) & ~(below + self.entropy[best] - self.entropy <= margin), int(best)


def still_climbing(logs: Array) -> bool:
    """From the log densities of (chains, states)."""
    early, late = np.array_split(logs, 2, axis=1)
    return bool((late.mean(axis=1) - early.mean(axis=1)).mean() > np.median(late.std(axis=1)))


class Chains(Sampler):
    """`state_bytes` is the size of one chain's state: large ones are kept less often."""

    method: ClassVar[str]
    least_warm_up: ClassVar[int]  # transitions
    # Chains that must find the best mode for the others to be copied from them.
    witnesses: ClassVar[int] = 1000

    def __init__(self, joint: Joint, rng: np.random.Generator, chains: int, state_bytes: int) -> None:
        self.joint, self.rng, self.chains = joint, rng, chains
        self.notes: list[str] = []
        self._order = np.arange(chains)  # in which chains are reported
        self._symmetries: list[Alignment | Rotation] | None = None
        self.deadline = time.monotonic() + limits.sampling_seconds
        self._paces: list[
            float
        ] = []  # seconds for each transition: the first two measured, and the best since
        self._owed, self._begun, self._last_look = 0, 0.0, time.monotonic()
        room = limits.memory // 8 // max(chains * state_bytes, 1)
        self._thinning = -(-self.first // max(room, _LEAST_FIRST))
        self.first //= self._thinning

    @abstractmethod
    def start(self, fresh: Array) -> None:
        """Give the chains in this mask new states of positive probability."""

    @abstractmethod
    def copy(self, sources: Array) -> None:
        """Give each chain the state of the one that `sources` names."""

    @abstractmethod
    def tuned(self, bar: Bar) -> Recent:
        """Run until the chains have stopped climbing, learning how to move them."""

    @abstractmethod
    def kept(self, length: int, spacing: int, bar: Bar) -> State:
        """So many further states, as (chains, length, elements, *shape)."""

    @abstractmethod
    def logs(self, held: Held) -> Array:
        """The log joint of such states, laid flat."""

    def whole(self, held: Held) -> Held:
        """With values for the unknowns that the chains sum out."""
        return held

    def refined(self, recent: Recent, components: list[Components], bar: Bar) -> Recent:
        """Any tuning that had to wait until every chain was in a mode that matters."""
        return recent

    def explored(self, recent: Recent, bar: Bar) -> Recent:
        """Any search for better modes near the best so far."""
        return recent

    def copy_over(self, lost: Array) -> None:
        sources = np.arange(self.chains)
        sources[lost] = np.resize(np.flatnonzero(~lost), lost.sum())
        self.copy(sources)

    def no_start(self, example: Held) -> NotConverged:
        # Reports a fault in the model, if that is why.
        Elimination(Lowering(self.joint.problem, self.joint.read, example, widest=WIDE))
        return NotConverged(
            f"{self.method} found no state that fits the data and evidence, which may be impossible or only "
            "very unlikely: check them against the ranges of the distributions"
        )

    def mind_the_time(self, steps: int) -> None:
        """After so many more transitions: give up once even the best pace so far cannot end this round in time."""
        now, allowed = time.monotonic(), limits.sampling_seconds
        self._paces.append((now - self._last_look) / steps)
        self._last_look, self._owed = now, max(self._owed - steps, 0)
        tried = len(self._paces) > 2 and now - self._begun > allowed * FAIR_TRIAL
        self._paces[2:] = [min(self._paces)] if len(self._paces) > 2 else []
        if now + (needed := tried * self._owed * min(self._paces)) > self.deadline:
            pace = f"it needs {needed:,.0f} s more at its pace" if needed else "it ran out of time"
            raise NotConverged(
                f"{self.method} cannot finish a round of draws, as {pace}: raise plates.limits.sampling_seconds"
            )

    def _expect(self, steps: int) -> None:
        """Start to measure the pace of at least so many transitions."""
        self._owed, self._paces = steps, []
        self._begun = self._last_look = time.monotonic()

    def _in_best_modes(self, bar: Bar) -> Recent:
        self.start(np.ones(self.chains, bool))
        begun, restarted = time.monotonic(), 0
        recent = self.explored(self.tuned(bar), bar)
        if self.joint.problem.near_peak and recent.is_divided:  # a fit wants one mode, not their average
            self.copy_over(np.arange(self.chains) != recent.stragglers()[1])
            recent = self.tuned(bar)
        patience = self.deadline - 6 * (time.monotonic() - begun)
        for attempt in range(_RESTARTS + 1 if self.joint.names else 0):
            lost = recent.stragglers()[0]
            last = attempt == _RESTARTS or time.monotonic() > patience or (~lost).sum() >= self.witnesses
            # Copies would hide that the modes are too many to find, where each chain has one of its own.
            if not lost.any() or (last and (~lost).sum() < 2 and recent.is_rugged):
                break
            restarted += int(lost.sum())
            (self.copy_over if last else self.start)(lost)
            recent = self.tuned(bar)
            if last:
                break
        if restarted:
            self.notes.append(
                f"chains were restarted {restarted} time(s) from modes of negligible probability"
            )
        return recent

    @np.errstate(
        invalid="ignore"
    )  # a draw that has rounded to the edge of its range can have infinite density
    def warm_up(self) -> None:
        with progress(f"warming up ({self.method})") as bar:
            recent = self._in_best_modes(bar)
            probes = some(recent.states, np.linspace(0, batch_of(recent.states) - 1, 3).astype(int))
            components = exchangeable_components(self.joint, self.whole(probes), self.rng)
            agreed = self.joint.names and not recent.stragglers()[0].any()
            recent = self.refined(recent, components, bar)
            if agreed and (lost := recent.stragglers()[0]).any():  # a better mode has only now been found
                self.copy_over(lost)
                recent = self.refined(self.tuned(bar), components, bar)
        if self.joint.names:  # if only one mode can be shown, it is the first chain's
            self._order = np.roll(self._order, -recent.stragglers()[1])
        self._symmetries, states = [], recent.states
        for own in components:
            self._symmetries.append(Alignment(own, states))
            states = self._symmetries[-1](states)
        if not self.joint.problem.near_peak:
            self._symmetries += rotations(self.joint, self.logs, probes, self.rng)
        self.notes += [symmetry.note for symmetry in self._symmetries]

    def more(self, length: int, bar: Bar) -> Draws:
        self.deadline = time.monotonic() + 2 * limits.sampling_seconds
        if self._symmetries is None:
            self._expect(self.least_warm_up + length * self._thinning)
            self.warm_up()
        self._expect(length * self._thinning)
        values = {name: array[self._order] for name, array in self.kept(length, self._thinning, bar).items()}
        for symmetry in self._symmetries or ():
            values = {name: plain(array) for name, array in values.items()}
            for chain in range(self.chains):
                for name, array in symmetry({name: array[chain] for name, array in values.items()}).items():
                    values[name][chain] = array
        return Draws(self.chains, length, values, notes=tuple(self.notes))

    def review(self, draws: Draws) -> Draws:
        """Chains that need more than the first round were probably also slow to forget their starts."""
        if draws.length <= 2 * self.first:
            return draws
        return draws.taken(slice(None), slice(draws.length // 8, None))
