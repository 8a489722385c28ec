"""One posterior for each of many rows of evidence, with the rows as one more axis."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plates.errors import ImpossibleEvidence
from plates.exact.network.query import Evidence, least_safe_total
from plates.exact.network.structure import ReducedNetwork, ScaledTable
from plates.exact.tables.conditioning import run
from plates.exact.tables.ordering import Scope
from plates.exact.tables.passes import LOWEST, multiply_out
from plates.exact.tables.plan import ContractionPlan, Task, make_batch_plan
from plates.runtime.arrays import Array

BLANK = -1
_PLANNED_ROWS = 8  # the length that the planner assumes for the axis of rows
_CHUNK = 8_192  # rows at a time, so that small tables stay in the processor's cache
_CHUNK_BYTES = 2**29
_SHARING_CELLS = 200_000  # planned work for each column past which finding its distinct rows pays

Columns = Mapping[int, Array]


class _Distinct(NamedTuple):
    """The distinct rows of some columns."""

    first: Array  # the position of one copy of each
    number: Array  # each row's number among them


def _distinct(codes: Sequence[tuple[Array, int]], count: int) -> _Distinct:
    """Each column of `codes` comes with the number of consecutive integers, from 0 or -1, that it may hold."""
    key, span = np.zeros(count, np.int64), 1
    for column, base in codes:
        if span * base >= 2**62:
            key, span = np.unique(key, return_inverse=True)[1], count
        key *= base
        key += column
        span *= base
    if span <= 16 * count + 4_096:
        position = np.full(span, -1)
        position[key] = np.arange(count)  # negative keys wrap round to places that no other key has
        present = np.flatnonzero(position >= 0)
        first = position[present]
        position[present] = np.arange(len(present))
        return _Distinct(first, position[key])
    keys, number = np.unique(key, return_inverse=True)
    first = np.empty(len(keys), np.intp)
    first[number] = np.arange(count)
    return _Distinct(first, number)


def impossible_row(impossible: Array) -> ImpossibleEvidence:
    rows = np.flatnonzero(impossible)
    others = f", as have {len(rows) - 1:,} later rows" if len(rows) > 1 else ""
    return ImpossibleEvidence(
        f"impossible evidence: row {rows[0] + 1} (counting from 1) has probability zero{others}"
    )


class RowsQuery:
    """Tables are cut at the `full` columns, and each `partial` one, having blanks, adds a table of 0 and 1.

    A message is computed only for the distinct rows of the columns that reach it.
    """

    def __init__(
        self,
        structure: ReducedNetwork,
        targets: Scope,
        observed: Collection[int],
        extra: Sequence[Scope],
        full: frozenset[int],
        partial: Scope,
        count: int,
    ) -> None:
        self._sizes, self._row = structure.sizes, len(structure.sizes)
        needed, doubtful = structure.requisite(
            targets, [*observed, *full], [*extra, *[(v,) for v in partial]]
        )
        self._tables = needed + doubtful
        given = [table.scope for table in self._tables] + list(extra)
        self._reaching = [tuple([v for v in scope if v in full]) for scope in given] + [(v,) for v in partial]
        self._columns = sorted(set().union(*self._reaching))
        scopes = [
            (*[v for v in scope if v not in observed and v not in full], *[self._row] * bool(reaching))
            for scope, reaching in zip(given, self._reaching, strict=False)
        ]
        scopes += [(variable, self._row) for variable in partial] if self._columns else [(self._row,)]
        self._floor = least_safe_total(structure, scopes)
        self._targets = targets
        sizes, keep = [*self._sizes, _PLANNED_ROWS], (*targets, self._row)
        self._task = Task(structure.names, sizes, scopes, keep, runs=count // 64 + 1)

    def _planned(self, logs: bool) -> tuple[ContractionPlan, int]:
        """A plan, and the number of rows at a time that suit the memory."""
        task = replace(self._task, logs=True) if logs else self._task
        plan, chunk = make_batch_plan(task, min(task.budget.memory, _CHUNK_BYTES))
        return plan, min(chunk, _CHUNK)

    @cached_property
    def _plain_plan(self) -> tuple[ContractionPlan, int]:
        return self._planned(False)

    @cached_property
    def _log_plan(self) -> tuple[ContractionPlan, int]:
        return self._planned(True)

    def posteriors(
        self, columns: Columns, evidence: Evidence, extra: Sequence[ScaledTable], count: int
    ) -> Array:
        """The normalised table (rows, *target sizes)."""
        distinct = _distinct([(columns[v], self._sizes[v] + 1) for v in self._columns], count)
        tables, targets = [*self._tables, *extra], self._targets
        axes = tuple(range(len(targets)))
        weights = np.zeros([self._sizes[variable] for variable in targets] + [len(distinct.first)])

        def part(rows: "slice | Array") -> Columns:
            return {v: columns[v][distinct.first[rows]].astype(np.intp, copy=False) for v in self._columns}

        if self._floor < np.inf:
            plan, chunk = self._plain_plan
            for start in range(0, len(distinct.first), chunk):
                span = slice(start, start + chunk)
                weights[..., span] = self._plain_message(plan, tables, evidence, part(span))
        totals = weights.sum(axes)
        doubtful = np.flatnonzero(totals <= self._floor)
        if len(doubtful):
            plan, chunk = self._log_plan
            for start in range(0, len(doubtful), chunk):
                rows = doubtful[start : start + chunk]
                logs = run(plan, self._arrays(tables, evidence, part(rows), {}, True)).message
                weights[..., rows] = np.exp(logs - logs.max(axes, initial=LOWEST))
            totals = weights.sum(axes)
            if not totals.all():
                raise impossible_row(totals[distinct.number] == 0)
        return (weights / totals).transpose(-1, *axes).take(distinct.number, 0)

    def _arrays(
        self,
        tables: Sequence[ScaledTable],
        evidence: Evidence,
        columns: Columns,
        rows: Mapping[int, _Distinct],
        logs: bool,
    ) -> list[Array]:
        """Each slot's table, for its distinct `rows` if they are given and otherwise for all."""
        arrays = []
        yes, no = (0.0, -np.inf) if logs else (1.0, 0.0)
        for slot, reaching in enumerate(self._reaching):
            states = [columns[v][rows[slot].first] if slot in rows else columns[v] for v in reaching]
            if slot < len(tables):
                arrays.append(_cut(tables[slot], evidence, reaching, states, logs))
            else:
                matches = states[0] == np.arange(self._sizes[reaching[0]])[:, None]
                arrays.append(np.where(matches | (states[0] == BLANK), yes, no))
        return arrays if self._columns else [*arrays, np.full(1, yes)]

    def _plain_message(
        self, plan: ContractionPlan, tables: Sequence[ScaledTable], evidence: Evidence, columns: Columns
    ) -> Array:
        count = len(columns[self._columns[0]]) if columns else 1
        if plan.cut or count == 1 or plan.work * count < _SHARING_CELLS * len(columns):
            return run(plan, self._arrays(tables, evidence, columns, {}, False)).message
        of_columns = {
            reaching: _distinct([(columns[v], self._sizes[v] + 1) for v in reaching], count)
            for reaching in set(self._reaching)
            if reaching
        }
        rows = {slot: of_columns[reaching] for slot, reaching in enumerate(self._reaching) if reaching}
        values = dict(enumerate(self._arrays(tables, evidence, columns, rows, False)))
        for step in plan.steps:
            varying = {slot: rows.pop(slot) for slot in step.inputs if slot in rows}
            if varying:
                rows[step.output] = common = _common(list(varying.values()), count)
                for slot, own in varying.items():
                    if own is not common:
                        axis = plan.scopes[slot].index(self._row)
                        spread = values[slot].swapaxes(axis, -1).take(own.number[common.first], -1)
                        values[slot] = spread.swapaxes(axis, -1)
            multiply_out(plan, [step], values)
        result = plan.steps[-1].output
        return values[result].take(rows[result].number, -1)


def _common(several: Sequence[_Distinct], count: int) -> _Distinct:
    """The distinct rows of all their columns together; one of `several` itself, if it will do."""
    finest = max(several, key=lambda rows: len(rows.first))
    if len(finest.first) == count or all(rows is finest for rows in several):
        return finest
    if len(finest.first) > 0.75 * count:  # too little is left to gain
        return _Distinct(np.arange(count), np.arange(count))
    common = _distinct([(rows.number, len(rows.first)) for rows in several], count)
    return finest if len(common.first) == len(finest.first) else common


def _cut(
    table: ScaledTable, evidence: Evidence, variables: Scope, states: Sequence[Array], logs: bool
) -> Array:
    """The table at the evidence, with the axes of `variables` replaced by a last one that has their `states`."""
    array, scope = table.logs if logs else table.plain, table.scope
    if not evidence.keys().isdisjoint(scope):
        array = array[tuple([evidence.get(variable, slice(None)) for variable in scope])]
        scope = tuple([variable for variable in scope if variable not in evidence])
    if not variables:
        return array
    left = [axis for axis, variable in enumerate(scope) if variable not in variables]
    array = array.transpose(*left, *map(scope.index, variables))
    cells = np.ravel_multi_index(states, array.shape[len(left) :]) if len(states) > 1 else states[0]
    return array.reshape(*array.shape[: len(left)], -1).take(cells, -1)
