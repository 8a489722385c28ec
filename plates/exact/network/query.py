"""A planned question about a network, ready to be asked with any values of its evidence."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from plates.errors import ImpossibleEvidence
from plates.exact.network.structure import ReducedNetwork, ScaledTable
from plates.exact.tables.conditioning import Conditioned, run
from plates.exact.tables.folding import Folded
from plates.exact.tables.ordering import Scope
from plates.exact.tables.passes import Pass
from plates.exact.tables.plan import ContractionPlan, Task, make_plan
from plates.runtime.arrays import Array

# No plain table exceeds 1, so whatever underflows is later multiplied by at most the number of joint
# states of the variables that lack conditional tables. A total this far above that has lost nothing.
_LOG_MARGIN = -400.0
_LOG_MOST_STATES = 500.0  # past this, plain sums could overflow
# A maximum is first searched for if its work passes both so many cells, and so many times those of its tables.
_SEARCHED_CELLS, _SWEEPS = 1e7, 500
_FOLD_AT = {2: 16, 16: 128, 128: 1_024, 1_024: 8_192}  # after so many askings, expect so many more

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


def least_safe_total(structure: ReducedNetwork, scopes: Sequence[Scope]) -> float:
    """The least result of a plain pass that underflow cannot have spoiled; infinite if none is safe."""
    free = structure.free and structure.free.intersection(set().union(*scopes))
    log_states = sum([math.log(structure.sizes[variable]) for variable in free])
    return math.exp(log_states + _LOG_MARGIN) if log_states < _LOG_MOST_STATES else math.inf


class NetworkQuery:
    """An elimination over some of a network's tables and, after them, the caller's extra tables.

    If `batched`, the one kept variable is the last axis of every table, so that the reverse pass keeps it too.
    """

    def __init__(
        self,
        structure: ReducedNetwork,
        tables: Sequence[ScaledTable],
        observed: Collection[int],
        extra: Sequence[Scope],
        keep: Scope = (),
        batched: bool = False,
        **options: Any,
    ) -> None:
        self._tables = tables
        scopes = [table.scope for table in tables] + list(extra)
        # For each slot that has observed variables: those, and its axes with theirs first.
        self._cuts: dict[int, tuple[Scope, Scope]] = {}
        observed = frozenset(observed)
        for slot, scope in enumerate(scopes if observed else ()):
            if not observed.isdisjoint(scope):
                seen = tuple([variable for variable in scope if variable in observed])
                scopes[slot] = left = tuple([variable for variable in scope if variable not in observed])
                self._cuts[slot] = seen, tuple(map(scope.index, seen + left))
        self._floor = least_safe_total(structure, scopes)
        self._batch_axes: list[int | None] = []  # of each slot, if it has the batch
        for slot, scope in enumerate(scopes if batched else ()):
            self._batch_axes.append(scope.index(keep[0]) if keep[0] in scope else None)
            scopes[slot] = (*[variable for variable in scope if variable != keep[0]], *keep)
        self.task = task = Task(structure.names, structure.sizes, scopes or [()], keep, **options)
        task.logs = task.logs or self._floor == math.inf
        self._askings = 0
        self._folded: Folded | None = None

    @cached_property
    def plan(self) -> ContractionPlan:
        return make_plan(self.task)

    @cached_property
    def _log_plan(self) -> ContractionPlan:
        return self.plan if self.task.logs else make_plan(replace(self.task, logs=True))

    def _arrays(self, evidence: Evidence, extra: Sequence[ScaledTable], logs: bool) -> list[Array]:
        tables = [*self._tables, *extra]
        arrays = [table.logs for table in tables] if logs else [table.plain for table in tables]
        for slot in self._cuts:
            arrays[slot] = self._cut(slot, arrays[slot], evidence)
        for slot, axis in enumerate(self._batch_axes):
            arrays[slot] = arrays[slot][..., None] if axis is None else np.moveaxis(arrays[slot], axis, -1)
        return arrays or [np.array(0.0 if logs else 1.0)]

    def _cut(self, slot: int, array: Array, evidence: Evidence) -> Array:
        if slot not in self._cuts:
            return array
        seen, axes = self._cuts[slot]
        return array.transpose(axes)[tuple(map(evidence.__getitem__, seen))]

    def forward(self, evidence: Evidence, extra: Sequence[ScaledTable]) -> tuple[Pass | Conditioned, float]:
        """The pass, and the logarithm of its result summed over any batch."""
        if not self.task.logs:
            done = run(self.plan, self._arrays(evidence, extra, False))
            if (total := np.add.reduce(done.message, None)) > self._floor:
                return done, math.log(total) + sum([table.shift for table in (*self._tables, *extra)])
            del done
        done = run(self._log_plan, self._arrays(evidence, extra, True))
        return done, float(np.logaddexp.reduce(done.message, None))

    def table_weights(
        self, evidence: Evidence, extra: Sequence[ScaledTable]
    ) -> tuple[float, dict[int, Array]]:
        """The logarithm of the result and, unless it is zero, the posterior weights of each conditional table."""
        done, log_total = self.forward(evidence, extra)
        children = {slot: table.child for slot, table in enumerate(self._tables) if table.child is not None}
        found = {}
        for slot, weights in (
            done.reverse(np.ones(()), children, ())[0].items() if log_total > -np.inf else ()
        ):
            found[children[slot]] = whole = np.zeros(self._tables[slot].plain.shape)
            seen, axes = self._cuts.get(slot, ((), range(whole.ndim)))
            whole.transpose(axes)[tuple(map(evidence.__getitem__, seen))] = weights
        return log_total, found

    def best(self, evidence: Evidence, extra: Sequence[ScaledTable]) -> tuple[dict[int, int], float]:
        """The best states of the maximised variables, and the logarithm of the maximum."""
        task, cells = self.task, sum(table.plain.size for table in self._tables)
        if task.rough_work > max(_SEARCHED_CELLS, _SWEEPS * cells) and set().union(*task.scopes) <= set(
            task.maximise
        ):
            from plates.exact.fields.field import Field
            from plates.exact.fields.search import Search

            sizes = [size if variable in task.maximise else 1 for variable, size in enumerate(task.sizes)]
            search = Search(Field.of_tables(sizes, task.scopes, self._arrays(evidence, extra, True)))
            if search.go_on(3 * _SEARCHED_CELLS) or search.go_on(self.plan.work / 2):
                return dict(enumerate(search.states.tolist())), search.log
        done, log_best = self.forward(evidence, extra)
        return {variable: int(state) for variable, state in done.choose({}, (), None).items()}, log_best

    def posterior(self, evidence: Evidence, extra: Sequence[ScaledTable]) -> "Array | None":
        """The normalised table of the kept variables, or None if the evidence is impossible."""
        if not self.task.logs:
            message = self._plain_message(evidence, extra)
            total = np.add.reduce(message, None)
            if total > self._floor:
                return message / total
        message = run(self._log_plan, self._arrays(evidence, extra, True)).message
        top = message.max()
        if top == -np.inf:
            return None
        message = np.exp(message - top)
        return message / message.sum()

    def _plain_message(self, evidence: Evidence, extra: Sequence[ScaledTable]) -> Array:
        self._askings += 1
        if self._askings in _FOLD_AT and self._tables and not self.plan.cut:
            self._folded = (self._folded or self._unfolded()).further(_FOLD_AT[self._askings])
        if self._folded is None:
            return run(self.plan, self._arrays(evidence, extra, False)).message
        slots = enumerate(extra, len(self._tables))
        arrays = {slot: self._cut(slot, table.plain, evidence) for slot, table in slots} if extra else {}
        return self._folded.message(evidence, arrays)

    def _unfolded(self) -> Folded:
        values = {slot: table.plain for slot, table in enumerate(self._tables)}
        observed: dict[int, Scope] = dict.fromkeys(values, ())
        for slot, (seen, axes) in self._cuts.items():
            if slot in values:
                values[slot], observed[slot] = values[slot].transpose(axes), seen
        return Folded(self.plan, values, observed, self.plan.steps)
