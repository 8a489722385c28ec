"""Eliminating finite variables that share a plate, which is the batch axis of one contraction."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from plates.exact.factors.factor import Factor, Variable, origins, spread
from plates.exact.steps.belief import Belief
from plates.exact.steps.bucket import Bucket
from plates.exact.steps.step import Step, Walk
from plates.exact.tables.block import eliminate


class TableStep(Step):
    def __init__(self, bucket: Bucket, maximise: Collection[Variable], order: Sequence[str] = ()) -> None:
        self.bucket, self.variables, self.maximise = bucket, bucket.variables, maximise
        self.inputs = [member.factor for member in bucket.members]
        self.refs = [*bucket.own, *bucket.axes]
        numbers = {ref: number for number, ref in enumerate(self.refs)}
        sizes = [ref.size for ref in self.refs]
        bucket.budget.afford(
            math.prod(map(float, sizes[len(bucket.own) :])) * bucket.count, lambda: origins(self.refs)
        )
        self.scopes, self._positions, logs = [], [], []
        for member in bucket.members:
            named = [numbers[member.refs[ref]] for ref in member.factor.axes]
            scope = tuple(dict.fromkeys(named))
            positions = tuple(map(scope.index, named))
            log = spread(member.grouping.multiply(member.factor, bucket.budget).log, positions, len(scope))
            shape = (*(sizes[number] for number in scope), log.shape[-1])
            logs.append(log if log.shape == shape else np.broadcast_to(log, shape))
            self.scopes.append(scope)
            self._positions.append(positions)
        own = [(ref.variable, number) for number, ref in enumerate(bucket.own)]
        self.eliminated = eliminate(
            sizes,
            self.scopes,
            logs,
            tuple(range(len(own), len(sizes))),
            bucket.count,
            bucket.budget,
            maximise=frozenset(number for variable, number in own if variable in maximise),
            names=[ref.variable.name for ref in self.refs],
            order=[
                number
                for name in order
                for variable, number in own
                if name in (variable.name, variable.origin)
            ],
        )
        self.outputs = [Factor(bucket.count, bucket.axes, self.eliminated.message)]

    def reverse(self, beliefs: Sequence[Belief], wanted: Collection[Factor]) -> dict[Factor, Belief]:
        slots = [slot for slot, factor in enumerate(self.inputs) if factor in wanted]
        tables, _ = self.eliminated.reverse(beliefs[0].weights[0], slots)
        members = self.bucket.members
        return {
            members[slot].factor: Belief(tables[slot][None]).onto(
                members[slot].factor, self._positions[slot], members[slot].grouping.pick
            )
            for slot in slots
        }

    def choose(self, walk: Walk) -> None:
        if walk.rng is not None or any(variable in self.maximise for variable in self.variables):
            chosen = self.eliminated.choose(
                [walk.read(ref) for ref in self.bucket.axes], walk.draws, walk.rng
            )
            for number, states in chosen.items():
                if number < len(self.variables):
                    walk.write(self.variables[number], self.bucket.elements, states)
