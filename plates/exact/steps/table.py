"""Eliminating finite variables that share a plate, which is the batch axis of one contraction.

Tables are logarithms, as (*states of their scope, elements or 1).
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from plates.exact.factors.factor import Factor, Ref, Variable, origins, spread
from plates.exact.steps.belief import Belief
from plates.exact.steps.bucket import Bucket
from plates.exact.steps.exponentials import normalised
from plates.exact.steps.outline import Outline
from plates.exact.steps.step import Choices, RunValues, Step
from plates.exact.tables.block import Eliminated, plan_block
from plates.exact.tables.ordering import Scope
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
        widest = [ref.variable for ref in max((m.factor.axes for m in bucket.members), key=len, default=())]
        spanned = bucket.count > 1 and len(widest) == len(bucket.own) and set(widest) == set(self.variables)
        if spanned:  # so that its table need not be transposed
            self.variables = widest
        self.inputs = [member.factor for member in bucket.members]
        self.refs = [*(Ref(variable, bucket.elements) for variable in self.variables), *bucket.axes]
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
        summed_alone = len(self.refs) == len(own) > 0 and not self.block.maximise
        self._softmax = summed_alone and (spanned or len(own) == 1) and all(self.scopes)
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
        done = (self._softmax and _Softmax.of(logs, self.scopes, bucket.count)) or Eliminated(
            self.block, logs, bucket.count
        )
        factors[self.outputs[0]] = Factor(bucket.count, bucket.axes, done.message)
        return done

    def reverse(
        self, kept: Eliminated | _Softmax, beliefs: Sequence[Belief], wanted: Collection[Outline]
    ) -> dict[Outline, Belief]:
        weights, slots = beliefs[0].weights[0], [self._slots[factor] for factor in wanted]
        if isinstance(kept, _Softmax):
            tables = kept.beliefs(
                weights, {s: (self.scopes[s], self.inputs[s] in self._pooled) for s in slots}
            )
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
    """Variables with no neighbours and a table over them all, as in a mixture.

    One pass gives their posterior and the log of the sum. Only the message's product over the elements matters,
    so each element gets an equal share of it.
    """

    message: Array
    posterior: Array  # (*states, elements)
    mean: Array  # (*states, 1)

    @classmethod
    def of(cls, logs: Sequence[Array], scopes: Sequence[Scope], count: int) -> _Softmax | None:
        """None if all the elements are alike, or some element is impossible."""
        if (rank := max(map(len, scopes), default=0)) > 1:  # a column's prior is often the same in every row
            logs = [log[..., :1] if log.ndim == 2 and (log == log[:, :1]).all() else log for log in logs]
        tables = sorted(
            (spread(log, scope, rank) for log, scope in zip(logs, scopes, strict=True)), key=np.size
        )
        if not (varying := [table for table in tables if table.shape[-1] == count]):
            return None
        total = reduce(partial(np.add, order="C"), varying)
        shared = sum(
            (table for table in tables if table.shape[-1] != count), np.zeros((*total.shape[:-1], 1))
        )
        if total.shape[:-1] != shared.shape[:-1]:
            total = np.broadcast_to(total, (*shared.shape[:-1], count))
        posterior, totals, log = normalised(total.reshape(-1, count), shared.ravel())
        if not math.isfinite(log):
            return None
        return cls(
            np.array([log / count]), posterior.reshape(total.shape), totals.reshape(shared.shape) / count
        )

    def beliefs(self, weight: Array, wanted: Mapping[int, tuple[Scope, bool]]) -> dict[int, Array]:
        """For each slot, from its scope and whether it is pooled."""
        # Without their first variables: each is summed out once, whoever asks.
        margins = {False: [self.posterior], True: [self.mean]}
        found = {}
        for slot, (scope, pooled) in wanted.items():
            while len(own := margins[pooled]) <= min(scope):
                own.append(own[-1].sum(axis=0))
            table, axes = own[min(scope)], [place - min(scope) for place in scope]
            table = np.moveaxis(table, axes, range(len(axes))) if axes != [0] else table
            others = tuple(range(len(axes), table.ndim - 1))
            table = table.sum(axis=others) if others else table
            found[slot] = table if weight.item() == 1 else table * weight
        return found

    def choose(self, kept: Sequence[Array], draws: int, rng: np.random.Generator | None) -> dict[int, Array]:
        assert rng is not None
        *sizes, count = self.posterior.shape
        states = draw(self.posterior.reshape(-1, 1, count), (draws, count), rng).astype(np.intp)
        return dict(enumerate(np.unravel_index(states, sizes) if len(sizes) > 1 else [states]))
