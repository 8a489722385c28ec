"""Eliminating finite variables that share a plate, which is the batch axis of one contraction.

Tables are logarithms, as (*states of their scope, elements or 1).
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from plates.exact.factors.factor import Factor, Variable, origins, spread
from plates.exact.steps.belief import Belief
from plates.exact.steps.bucket import Bucket
from plates.exact.steps.exponentials import normalised
from plates.exact.steps.outline import Outline
from plates.exact.steps.step import Choices, RunValues, Step
from plates.exact.tables.block import Eliminated, plan_block
from plates.exact.tables.passes import draw
from plates.record.node import possibly
from plates.runtime.arrays import Array


class TableStep(Step):
    """`scopes` and `block` number the variables by their places in `refs`.

    For a factor in `pooled`, the belief may be the mean over its instances.
    """

    def __init__(
        self,
        bucket: Bucket,
        maximise: Collection[Variable],
        order: Sequence[str],
        pooled: Collection[Outline] = (),
    ) -> None:
        self.bucket, self.variables = bucket, bucket.variables
        self.inputs = [member.factor for member in bucket.members]
        self.refs = [*bucket.own, *bucket.axes]
        places = {ref: place for place, ref in enumerate(self.refs)}
        sizes, own = [ref.size for ref in self.refs], dict(enumerate(self.variables))
        self.enumerated = math.prod(map(float, sizes[len(own) :])) * bucket.count
        bucket.budget.afford(self.enumerated, lambda: origins(self.refs))
        named = [[places[member.refs[ref]] for ref in member.factor.axes] for member in bucket.members]
        self.scopes = [tuple(dict.fromkeys(axes)) for axes in named]
        self._positions = [
            tuple(map(scope.index, axes)) for scope, axes in zip(self.scopes, named, strict=True)
        ]
        self.block = plan_block(
            sizes,
            self.scopes,
            tuple(range(len(own), len(sizes))),
            bucket.count,
            bucket.budget,
            maximise=frozenset(place for place in own if own[place] in maximise),
            names=[ref.variable.name for ref in self.refs],
            order=[place for name in order for place in own if name in (own[place].name, own[place].origin)],
        )
        self._shapes = [self.block.shape(scope) for scope in self.scopes]
        self._slots = {factor: slot for slot, factor in enumerate(self.inputs)}
        self._repeats = [len(set(axes)) < len(axes) for axes in named]  # reads one atom on two axes
        self._summed = [not member.grouping.identity for member in bucket.members]
        self._pooled = {m.factor for m in bucket.members if m.factor in pooled and m.grouping.identity}
        summed_alone = len(self.refs) == len(own) == 1 and not self.block.maximise
        self._softmax = summed_alone and all(self.scopes)
        self.outputs = [Outline(bucket.count, bucket.axes)]

    def table(self, slot: int, log: Array) -> Array:
        """A member's product for each element, with a whole axis for each variable of its scope."""
        shape = self._shapes[slot]
        if self._summed[slot] and (log.size != 1 or possibly(log != 0)):
            log = self.bucket.members[slot].grouping.sum(log, log.ndim - 1)
        if self._repeats[slot]:
            log = spread(log, self._positions[slot], len(shape))
        return log if log.shape[:-1] == shape else np.broadcast_to(log, (*shape, log.shape[-1]))

    def _belief(self, slot: int, table: Array) -> Belief:
        member = self.bucket.members[slot]
        if self._summed[slot] or self._repeats[slot]:
            return Belief(table[None]).onto(member.factor, self._positions[slot], member.grouping.pick)
        return Belief(table[None])

    def forward(self, numbers: RunValues) -> Eliminated | _Softmax | None:
        bucket, factors = self.bucket, numbers.factors
        logs = [self.table(slot, factors[factor].log) for factor, slot in self._slots.items()]
        if not self.refs:  # only constants are left
            factors[self.outputs[0]] = Factor(1, (), sum(logs, np.zeros(1)))
            return None
        done = (self._softmax and _Softmax.of(logs, bucket.count)) or Eliminated(
            self.block, logs, bucket.count
        )
        factors[self.outputs[0]] = Factor(bucket.count, bucket.axes, done.message)
        return done

    def reverse(
        self, kept: Eliminated | _Softmax, beliefs: Sequence[Belief], wanted: Collection[Outline]
    ) -> dict[Outline, Belief]:
        weights, slots = beliefs[0].weights[0], [self._slots[factor] for factor in wanted]
        if isinstance(kept, _Softmax):
            tables = {slot: kept.belief(weights, self.inputs[slot] in self._pooled) for slot in slots}
        else:
            tables = kept.reverse(weights, slots)
        return {self.inputs[slot]: self._belief(slot, table) for slot, table in tables.items()}

    def choose(self, kept: Eliminated | _Softmax, assignment: Choices) -> None:
        if self.variables and (assignment.rng is not None or self.block.maximise):
            chosen = kept.choose(
                [assignment.read(ref) for ref in self.bucket.axes], assignment.draws, assignment.rng
            )
            for place, states in chosen.items():
                if place < len(self.variables):
                    assignment.write(self.variables[place], self.bucket.elements, states)


class _Softmax(NamedTuple):
    """One variable with no neighbours, as in a mixture: one pass gives its posterior and the log of the sum.

    Only the message's product over the elements matters, so each element gets an equal share of it.
    """

    message: Array
    posterior: Array  # (states, elements)
    mean: Array  # (states, 1)

    @classmethod
    def of(cls, logs: Sequence[Array], count: int) -> _Softmax | None:
        """None if all the elements are alike, or some element is impossible."""
        varying = [log for log in logs if log.shape[-1] == count]
        if not varying:
            return None
        total = sum(varying[1:], varying[0])
        shared = [log[:, 0] for log in logs if log.shape[-1] != count] or [np.zeros(len(total))]
        posterior, totals, log = normalised(total, sum(shared[1:], shared[0]))
        return (
            cls(np.array([log / count]), posterior, totals[:, None] / count) if math.isfinite(log) else None
        )

    def belief(self, weight: Array, pooled: bool) -> Array:
        table = self.mean if pooled else self.posterior
        return table if weight.item() == 1 else table * weight

    def choose(self, kept: Sequence[Array], draws: int, rng: np.random.Generator | None) -> dict[int, Array]:
        assert rng is not None
        return {0: draw(self.posterior[:, None], (draws, self.posterior.shape[1]), rng).astype(np.intp)}
