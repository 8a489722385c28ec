"""One posterior for each of many rows of evidence, with the rows as one more axis."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from plates import limits
from plates.arrays import Array
from plates.contraction.conditioning import run
from plates.contraction.ordering import Scope
from plates.contraction.plan import Plan, Task, make_plan
from plates.contraction.query import Evidence, least_safe_total
from plates.contraction.structure import Structure, Table
from plates.errors import ImpossibleEvidence, LimitError, TooLarge

BLANK = -1
_CHUNK = 4_096  # rows at a time, so that small tables stay in the processor's cache
_CHUNK_BYTES = 2**28


def posterior_rows(
    structure: Structure,
    targets: Scope,
    columns: Mapping[int, Array],
    evidence: Evidence,
    extra: Sequence[Table],
    count: int,
) -> Array:
    """The normalised table (rows, *target sizes). No column is a target's or is also in `evidence`."""
    cells = count * prod([structure.sizes[variable] for variable in targets])
    if cells > limits.array_cells:
        raise LimitError(
            f"the predictions would have {cells:,} cells, past plates.limits.array_cells; "
            "predict fewer rows or fewer variables at once"
        )
    blanks = {variable: np.count_nonzero(column < 0) for variable, column in columns.items()}
    full = [variable for variable in columns if not blanks[variable]]
    partial = [variable for variable in columns if 0 < blanks[variable] < count]
    soft = [table.scope for table in extra] + [(variable,) for variable in partial]
    tables = [*structure.requisite(targets, [*evidence, *full], soft), *extra]
    used = set().union(*[table.scope for table in tables])
    columns = {variable: columns[variable] for variable in full + partial if variable in used}
    first, inverse = _distinct(columns, structure.sizes, count)
    batch = _Batch(structure, tables, targets, evidence, [v for v in full if v in used], partial)
    posterior, possible = batch.answer({v: column[first] for v, column in columns.items()}, len(first))
    if not possible.all():
        raise impossible_row(~possible[inverse])
    return np.moveaxis(posterior, -1, 0).take(inverse, 0)


def impossible_row(impossible: Array) -> ImpossibleEvidence:
    rows = np.flatnonzero(impossible)
    others = f", as have {len(rows) - 1:,} later rows" if len(rows) > 1 else ""
    return ImpossibleEvidence(
        f"impossible evidence: row {rows[0] + 1} (counting from 1) has probability zero{others}"
    )


def _distinct(columns: Mapping[int, Array], sizes: Sequence[int], count: int) -> tuple[Array, Array]:
    """The position of one copy of each distinct row, and each row's number among those."""
    key, span = np.zeros(count, np.int64), 1
    for variable, column in columns.items():
        base = sizes[variable] + 1
        if span * base >= 2**62:
            key, span = np.unique(key, return_inverse=True)[1], count
        key *= base
        key += column
        key += 1
        span *= base
    if span <= 8 * count:
        seen = np.zeros(span, bool)
        seen[key] = True
        inverse = (seen.cumsum() - 1).take(key)
    else:
        inverse = np.unique(key, return_inverse=True)[1]
    first = np.empty(inverse.max() + 1, np.intp)
    first[inverse] = np.arange(count)
    return first, inverse


class _Batch:
    """Tables are cut at the columns with no blanks; each other column adds a table of ones and zeros."""

    def __init__(
        self,
        structure: Structure,
        tables: Sequence[Table],
        targets: Scope,
        evidence: Evidence,
        full: Sequence[int],
        partial: Sequence[int],
    ) -> None:
        self._structure, self._tables, self._targets = structure, tables, targets
        self._evidence, self._full, self._partial = evidence, set(full), partial
        self._row = row = len(structure.sizes)
        self._scopes = [
            tuple(
                [
                    variable
                    for variable in table.scope
                    if variable not in evidence and variable not in self._full
                ]
            )
            + (() if self._full.isdisjoint(table.scope) else (row,))
            for table in tables
        ]
        self._scopes += [(variable, row) for variable in partial]
        self._padded = not full and not partial
        self._scopes += [(row,)] * self._padded

    def _plan(self, count: int, logs: bool) -> tuple[Plan, int]:
        """A plan for as many rows at a time as suit the memory, and that number."""
        chunk = min(count, _CHUNK)
        while True:
            sizes, keep = [*self._structure.sizes, chunk], (*self._targets, self._row)
            try:
                plan = make_plan(
                    Task(self._structure.names, sizes, self._scopes, keep, logs=logs, runs=count // chunk)
                )
            except TooLarge:
                if chunk == 1:
                    raise
                chunk = max(1, chunk // 64)
                continue
            if chunk == 1 or not (
                plan.cut or (plan.work > _CHUNK_BYTES // 64 and plan.memory > _CHUNK_BYTES)
            ):
                return plan, chunk
            chunk = max(1, chunk // 8)

    def _arrays(self, columns: Mapping[int, Array], logs: bool) -> list[Array]:
        sizes, arrays = self._structure.sizes, []
        for table in self._tables:
            array, scope = table.logs if logs else table.plain, list(table.scope)
            if not self._evidence.keys().isdisjoint(scope):
                array = array[tuple([self._evidence.get(variable, slice(None)) for variable in scope])]
                scope = [variable for variable in scope if variable not in self._evidence]
            if not self._full.isdisjoint(scope):
                cut = [axis for axis, variable in enumerate(scope) if variable in self._full]
                left = [axis for axis in range(len(scope)) if axis not in cut]
                cell = columns[scope[cut[0]]]
                for axis in cut[1:]:
                    cell = cell * sizes[scope[axis]] + columns[scope[axis]]
                array = array.transpose(left + cut)
                array = array.reshape(*array.shape[: len(left)], -1).take(cell, -1)
            arrays.append(array)
        yes, no = (0.0, -np.inf) if logs else (1.0, 0.0)
        for variable in self._partial:
            column = columns[variable]
            arrays.append(np.where((column == np.arange(sizes[variable])[:, None]) | (column < 0), yes, no))
        return arrays + [np.full(1, yes)] * self._padded

    def answer(self, columns: Mapping[int, Array], count: int) -> tuple[Array, Array]:
        """The posteriors, rows last, and whether each row is possible."""
        plan, chunk = self._plan(count, False)
        floor = least_safe_total(self._structure, self._scopes)
        axes = tuple(range(len(self._targets)))
        weights = np.zeros([self._structure.sizes[variable] for variable in self._targets] + [count])
        for start in range(0, count if floor < np.inf else 0, chunk):
            part = {v: column[start : start + chunk].astype(np.intp) for v, column in columns.items()}
            weights[..., start : start + chunk] = run(plan, self._arrays(part, False)).message
        totals = weights.sum(axes)
        doubtful = np.flatnonzero(totals <= floor)
        if len(doubtful):
            plan, chunk = self._plan(len(doubtful), True)
            for start in range(0, len(doubtful), chunk):
                rows = doubtful[start : start + chunk]
                part = {variable: column[rows].astype(np.intp) for variable, column in columns.items()}
                logs = run(plan, self._arrays(part, True)).message
                top = logs.max(axes)
                weights[..., rows] = np.exp(logs - np.where(top > -np.inf, top, 0))
            totals = weights.sum(axes)
        possible = totals > 0
        return weights / np.where(possible, totals, 1), possible
