"""A planned question about a network, ready to be asked with any values of its evidence."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from plates.arrays import Array
from plates.contraction.conditioning import Conditioned, run
from plates.contraction.ordering import Scope
from plates.contraction.passes import Pass, multiply_out
from plates.contraction.plan import Plan, Task, make_plan
from plates.contraction.schedule import Step
from plates.contraction.structure import Structure, Table
from plates.errors import ImpossibleEvidence

# No plain table exceeds 1, so whatever underflows is later multiplied by at most the number of joint
# states of the variables that lack conditional tables. A total this far above that has lost nothing.
_LOG_MARGIN = -400.0
_LOG_MOST_STATES = 500.0  # past this, plain sums could overflow
_FOLDED_CELLS = 2**19  # the most that a query keeps of the messages that no evidence reaches
_WHOLE = slice(None)

Evidence = Mapping[int, int]


def impossible(names: Sequence[str], evidence: Evidence) -> ImpossibleEvidence:
    listed = ", ".join(names[variable] for variable in list(evidence)[:8]) + ", …" * (len(evidence) > 8)
    if not evidence:
        return ImpossibleEvidence(
            "impossible evidence: the factors and conditions leave no state with any weight"
        )
    return ImpossibleEvidence(
        f"impossible evidence: what is given ({listed}) has probability zero in this model"
    )


def least_safe_total(structure: Structure, scopes: Sequence[Scope]) -> float:
    """The least result of a plain pass that underflow cannot have spoiled; infinite if none is safe."""
    free = structure.free and structure.free.intersection(set().union(*scopes))
    log_states = sum([math.log(structure.sizes[variable]) for variable in free])
    return math.exp(log_states + _LOG_MARGIN) if log_states < _LOG_MOST_STATES else math.inf


class Query:
    """An elimination over some of a network's tables and, after them, the caller's extra tables."""

    def __init__(
        self,
        structure: Structure,
        tables: Sequence[Table],
        observed: Collection[int],
        extra: Sequence[Scope],
        keep: Scope = (),
        **options: Any,
    ) -> None:
        self._tables = tables
        scopes = [table.scope for table in tables] + list(extra)
        self._slicers: list[tuple[int, Callable[[Any], Any]]] = []
        self._unobserved: dict[int, Any] = {}
        if observed:
            observed = set(observed)
            for slot, scope in enumerate(scopes):
                if not observed.isdisjoint(scope):
                    self._slicers.append((slot, itemgetter(*scope)))
                    scopes[slot] = tuple([variable for variable in scope if variable not in observed])
                    self._unobserved.update(dict.fromkeys(scopes[slot], _WHOLE))
        self._floor = least_safe_total(structure, scopes)
        task = Task(structure.names, structure.sizes, scopes or [()], keep, **options)
        task.logs = task.logs or self._floor == math.inf
        self.plan = make_plan(task)
        self._asked = False

    @cached_property
    def _log_plan(self) -> Plan:
        task = self.plan.task
        return self.plan if task.logs else make_plan(replace(task, logs=True))

    def _arrays(self, evidence: Evidence, extra: Sequence[Table], logs: bool) -> list[Array]:
        tables = [*self._tables, *extra]
        arrays = [table.logs for table in tables] if logs else [table.plain for table in tables]
        index = {**self._unobserved, **evidence}
        for slot, pick in self._slicers:
            arrays[slot] = arrays[slot][pick(index)]
        return arrays or [np.array(0.0 if logs else 1.0)]

    def forward(self, evidence: Evidence, extra: Sequence[Table]) -> tuple[Pass | Conditioned, float]:
        """The pass of a query that keeps no variable, and the logarithm of its result."""
        if not self.plan.task.logs:
            done = run(self.plan, self._arrays(evidence, extra, False))
            if done.message > self._floor:
                return done, math.log(done.message) + sum([table.shift for table in (*self._tables, *extra)])
            del done
        done = run(self._log_plan, self._arrays(evidence, extra, True))
        return done, float(done.message)

    def posterior(self, evidence: Evidence, extra: Sequence[Table]) -> "Array | None":
        """The normalised table of the kept variables, or None if the evidence is impossible."""
        if not self.plan.task.logs:
            message = self._plain_message(evidence, extra)
            total = np.add.reduce(message, None)
            if total > self._floor:
                return message / total  # type: ignore[no-any-return]
        message = run(self._log_plan, self._arrays(evidence, extra, True)).message
        top = message.max()
        if top == -np.inf:
            return None
        message = np.exp(message - top)
        return message / message.sum()  # type: ignore[no-any-return]

    def _plain_message(self, evidence: Evidence, extra: Sequence[Table]) -> Array:
        if not self._asked or self._folded is None:
            self._asked = True
            return run(self.plan, self._arrays(evidence, extra, False)).message
        constants, steps = self._folded
        values = constants.copy()
        for slot, table in enumerate(extra, len(self._tables)):
            values[slot] = table.plain
        index = {**self._unobserved, **evidence}
        for slot, pick in self._slicers:
            values[slot] = values[slot][pick(index)]
        multiply_out(self.plan, steps, values)
        return values[self.plan.steps[-1].output]

    @cached_property
    def _folded(self) -> tuple[dict[int, Array], list[Step]] | None:
        """The tables and messages that every asking shares, and the steps that are left."""
        plan = self.plan
        varying = {slot for slot, _ in self._slicers}.union(range(len(self._tables), len(plan.task.scopes)))
        fixed, left, kept = [], [], 0
        for step in plan.steps:
            if varying.isdisjoint(step.inputs):
                fixed.append(step)
            else:
                left.append(step)
                inputs = [slot for slot in step.inputs if slot not in varying and slot >= len(self._tables)]
                kept += sum([plan.cells(plan.scopes[slot]) for slot in inputs])
                varying.add(step.output)
        if plan.cut or not self._tables or kept + plan.cells(plan.task.keep) > _FOLDED_CELLS:
            return None
        constants = {slot: table.plain for slot, table in enumerate(self._tables)}
        multiply_out(plan, fixed, constants)
        return constants, left
