"""Updates that leave the posterior as it is, and the first of them: a block drawn from its exact conditional."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

import numpy as np

from plates.density.density import Density
from plates.density.held import Held, State, batch_of, chunks, merged, some
from plates.density.joint import Joint, JointTerm
from plates.exact.elimination import Elimination
from plates.exact.factors.factor import Factor
from plates.exact.lowering.lowering import Lowering
from plates.methods.mcmc.moves.replicas import replicated
from plates.record.node import plain
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget


class Move(ABC):
    """Updates `names` in every chain. While `tuning`, it may learn from what it sees."""

    names: Sequence[str]
    tuning = False
    deadline = math.inf  # on the monotonic clock, when an update of many steps leaves the rest undone
    steps = 1  # evaluations in an update, each of which waits for the last
    apart = False  # whether each chain costs as much again

    @abstractmethod
    def update(self, state: State, rng: np.random.Generator) -> None: ...

    def improve(self, state: State, rng: np.random.Generator) -> None:  # noqa: B027
        """Move to values that are no less probable, if this move has a way to."""

    def begin(self, state: State, fresh: Array, rng: np.random.Generator) -> None:  # noqa: B027
        """The chains in the mask `fresh` have new starts."""

    def tune(self) -> None:  # noqa: B027
        """Between the windows of the warm-up."""


class FullConditional:
    """The factors of a block of unknowns, given all the others."""

    def __init__(
        self,
        joint: Joint,
        names: Sequence[str],
        state: Held,
        beside: Collection[str] = (),
        budget: Budget | None = None,
    ) -> None:
        """`beside` are held unknowns whose own terms should count too."""
        self.joint, self.names, self._budget = joint, names, budget
        self.blanket = joint.around([*names, *beside])
        block = set(names)
        self.given = [name for name in self.blanket.reads if name not in block]
        self._others = {name: array[:1] for name, array in state.items() if name not in block}
        self.lowering = self._lowering({})
        self._fixed: dict[JointTerm, list[Factor]] = {}
        self._changing = {term for term in self.blanket.terms if not block.issuperset(term.reads)}
        # The range of a count may depend on what is held.
        self.ranges_vary = bool(self.given) and any(
            joint.declarations[name].type.kind == "int" for name in names
        )
        self.switched = any(
            name in term.switches and joint.declarations[name].type.discrete and name not in block
            for term in self.blanket.terms
            for name in term.reads
        )
        self.chunk = 1 if self.switched else self.blanket.chunk  # a held index must not vary in a batch

    def _lowering(self, held: Held) -> Lowering:
        return Lowering(
            self.joint.problem, self.joint.read, {**self._others, **held}, strict=False, budget=self._budget
        )

    def changes(self, term: JointTerm) -> bool:
        return self.ranges_vary or term in self._changing

    def lower(self, state: Held) -> tuple[Lowering, dict[JointTerm, list[Factor]]]:
        held = {name: state[name] for name in self.given}
        lowering = self._lowering(held) if self.ranges_vary else self.lowering.holding(held, strict=False)
        found = {}
        for term in self.blanket.terms:
            found[term] = self._fixed[term] if term in self._fixed else lowering.factors_of(term.declaration)
            if not self.changes(term):
                self._fixed[term] = found[term]
        return lowering, found

    def eliminations(self, state: Held, maximise: Collection[str] = ()) -> Iterator[tuple[int, Elimination]]:
        """For some members of the batch at a time, with how many they are."""
        for members in chunks(batch_of(state), self.chunk):
            lowering, found = self.lower(some({name: state[name] for name in self.given}, members))
            factors = [*(factor for own in found.values() for factor in own), *lowering.indicators()]
            yield members.stop - members.start, Elimination(lowering, factors=factors, maximise=maximise)

    @cached_property
    def density(self) -> Density:
        """The blanket with the block summed out."""
        declarations = [term.declaration for term in self.blanket.terms]
        return Density(
            self.joint.problem,
            given=self.given,
            declarations=declarations,
            lowering=self.lowering,
            chunk=self.chunk,
        )


class ExactMove(Move):
    def __init__(self, conditional: FullConditional) -> None:
        self.conditional, self.names = conditional, conditional.names
        self.apart = conditional.switched

    def improve(self, state: State, rng: np.random.Generator) -> None:
        self.update(state, None)

    def update(self, state: State, rng: np.random.Generator | None) -> None:
        parts, sound = [], []
        for count, elimination in self.conditional.eliminations(state, () if rng else self.names):
            parts.append(elimination.choose(count, rng))
            sound.append(np.broadcast_to(np.isfinite(elimination.logs), count))
        new = {name: np.concatenate([plain(part[name]) for part in parts]) for name in self.names}
        moved = np.concatenate(sound)  # a chain whose other values allow nothing stays where it is
        for array in new.values():
            moved = moved & np.isfinite(array).reshape(len(array), -1).all(axis=1)
        state.update((name, merged(moved, array, state[name])) for name, array in new.items())


class SideBySideMove(ExactMove):
    """The same move for all chains in one elimination, where a held index would keep them out of one batch."""

    def __init__(self, conditional: FullConditional, state: Held, trial: Budget) -> None:
        """Raises `TooLarge` unless the elimination fits the `trial` budget."""
        super().__init__(conditional)
        joint, self.apart = conditional.joint, False
        together = Joint(replicated(joint.problem, batch_of(state)), joint.read)
        joined = _end_to_end(state, list(state))
        next(FullConditional(together, self.names, joined, budget=trial).eliminations(joined))
        self._together = FullConditional(together, self.names, joined)

    def update(self, state: State, rng: np.random.Generator | None) -> None:
        held = _end_to_end(state, self.conditional.given)
        ((_, elimination),) = self._together.eliminations(held, () if rng else self.names)
        new = elimination.choose(1, rng) if np.isfinite(elimination.log) else None
        if new is None or not all(np.isfinite(new[name]).all() for name in self.names):
            super().update(state, rng)  # some chain is stuck, which must not hold up the others
        else:
            state.update((name, plain(new[name]).reshape(state[name].shape)) for name in self.names)


def _end_to_end(state: Held, names: Sequence[str]) -> State:
    return {name: np.concatenate(state[name])[None] for name in names}
