"""New rows for `predict`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plates.builtins.families.restricted import FLAGS
from plates.data.binding.assembly import Assembly, Settled, chain_plates
from plates.data.binding.cases import bind_cases, in_every_case
from plates.data.binding.cells import state_positions
from plates.data.binding.entries import Entry, Placement
from plates.data.binding.literals import literals_of
from plates.data.binding.matching import Matcher, bindable, column_mappings, is_wide
from plates.data.bound import Bound, Values
from plates.data.reading.columns import Column
from plates.data.reading.read import read_table
from plates.data.reading.table import Table
from plates.data.sizes.labels import Labels, as_array, listed, padded, stored
from plates.errors import DataError
from plates.language.program import Declaration, Program, Reference, Size
from plates.language.syntax import Expression
from plates.language.trees import walk
from plates.runtime.arrays import Array


def case_columns(program: Program, rows: Any, ignored: str | None = None) -> dict[str, Array]:
    """For a model without plates, each variable's column: positions (-1 for a blank) if it is finite or
    an index, and otherwise numbers (NaN for a blank)."""
    matcher = Matcher(program, read_table(rows), ignored)
    entries = matcher.entries()
    if slip := matcher.misspelt():
        raise slip
    columns = {
        entry.declaration.name: _positions(entry.declaration, entry.columns[0])
        for entry in entries
        if entry.declaration.type.kind == "finite" and not entry.axes
    }
    others = [entry for entry in entries if entry.declaration.name not in columns]
    if others:
        cases = bind_cases(program, others, others[0].rows.count)
        for entry in others:
            name, indexes = entry.declaration.name, entry.declaration.type.kind == "index"
            column = np.full((entry.rows.count, *cases.shape(name)), -1 if indexes else np.nan)
            if values := cases.values.get(name):
                column[slice(None) if values.at is None else values.at] = values.array
            columns[name] = column
    return columns


def _positions(declaration: Declaration, column: Column) -> Array:
    return state_positions(declaration, column).astype(np.intp, copy=False)


class CaseReader:
    """Reads rows for one model without plates, again and again, at a cost that does not grow with the model."""

    def __init__(self, program: Program) -> None:
        self._program, mappings = program, column_mappings(program)
        # Whether every column will be positions among a variable's states.
        self.listed = all(
            item.role != "input" and item.type.kind != "int"
            for item in program.declarations.values()
            if item.random or item.role == "input"
        )
        plain = [] if mappings else bindable(program, mappings)
        self._finite = {item.name: item for item in plain if item.type.kind == "finite"}

    def columns(self, table: Table, ignored: str) -> dict[str, Array]:
        """As `case_columns`."""
        named = {header: place for place, header in enumerate(table.headers) if header != ignored}
        if named and named.keys() <= self._finite.keys() and len(set(table.headers)) == len(table.headers):
            columns = {header: table.column(place) for header, place in named.items()}
            if not any(column.inner for column in columns.values()):
                return {name: _positions(self._finite[name], column) for name, column in columns.items()}
        return case_columns(self._program, table, ignored)


def extend(bound: Bound, target: str, rows: Any) -> tuple[Bound, Array, set[str]]:
    """The model with the rows as new elements, and the target's flat positions in the rows' order.

    For a chain or a model without plates, the new rows stand alone. The sizes whose old elements a new
    sequence replaces come last.
    """
    program, declaration = bound.program, bound.program.declarations[target]
    matcher = Matcher(program, read_table(rows), target)
    entries = matcher.entries()
    if slip := matcher.misspelt():
        raise slip
    if not matcher.table.length:
        raise DataError(f"{matcher.table.name} has no rows")
    if not program.plates:
        return *_as_cases(bound, target, entries, matcher.table.length), set()
    if not declaration.plates:
        raise DataError(f"{target} is outside the plates, so new rows have none of their own")
    own = target_rows(program, declaration, matcher, entries)
    tables = [own, *(entry.rows for entry in entries)]
    chains = chain_plates(program)
    alone = any(chains.intersection(item.plates) for item in (declaration, *(e.declaration for e in entries)))
    closed = closed_sizes(program)
    fresh = _fresh_sizes(program, tables, alone, closed)
    assembly = Assembly(program, entries, [own], _settled(bound, closed, fresh))
    new = assembly.bound()
    for item in _censoring_flags(program, declaration):
        if item.name not in new.values and not matcher.has(item.name):
            zeros = np.zeros(
                (new.domain(item.plates).count, *new.shape(item.name)), int if item.type.discrete else float
            )
            new = replace(new, values={**new.values, item.name: Values(zeros)})
    _check_inputs(bound, new, matcher, fresh)
    merged = _Merger(bound, new, fresh, alone)
    at = merged.moved(new, own.plates, assembly.row_positions(own))
    at = at[np.sort(np.unique(at, return_index=True)[1])] if own.repeats else at
    for depth in range(len(own.plates), len(declaration.plates)):  # each row holds all of the inner plates
        at = merged.bound.domain(declaration.plates[: depth + 1]).inside(at)
    return merged.with_values(), at, fresh if alone else set()


def _censoring_flags(program: Program, target: Declaration) -> list[Declaration]:
    """The inputs that only say whether the target was censored. A prediction is of its true value, so needs none."""

    def names(*roots: Expression | None) -> Counter[str]:
        return Counter(node.name for node in walk(*roots) if isinstance(node, Reference))

    flags = names(*(value for node in target.distributions for key, value in node.arguments if key in FLAGS))
    items = program.declarations
    uses = names(*(part for item in items.values() for part in (item.distribution, item.value) if flags))
    return [items[name] for name in flags if items[name].role == "input" and flags[name] == uses[name]]


def _as_cases(bound: Bound, target: str, entries: Sequence[Entry], count: int) -> tuple[Bound, Array]:
    """Evidence that the model already has holds in each row that has no column for it."""
    cases = bind_cases(bound.program, entries, count, _settled(bound, set(bound.program.sizes), ()))
    given = [target, *(entry.declaration.name for entry in entries)]
    return in_every_case(cases, bound, given), np.arange(count)


def target_rows(
    program: Program, target: Declaration, matcher: Matcher, entries: Sequence[Entry]
) -> Placement:
    """The target's plates that the rows run over."""
    plates = target.plates
    for entry in entries:
        if entry.rows.plates and entry.rows.plates == plates[: len(entry.rows.plates)] and entry.plate_axes:
            return entry.rows
    if is_wide(target, column_mappings(program).get(target.name)):
        plates = plates[:-1] or plates
    rows = matcher.rows(plates)
    coarser = None not in rows.keys and any(not set(entry.rows.plates) <= set(plates) for entry in entries)
    return replace(rows, repeats=True) if coarser and not rows.repeats else rows


def _may_grow(item: Declaration) -> bool:
    """Whether it is a `let`, or a latent array whose first cells have the same family as the whole."""
    joint = (node for node in item.distributions if node.family.rank)
    by_covariance = all(node.family.gaussian and node.arguments[1][0] == "cov" for node in joint)
    return item.role == "let" or (item.role == "latent" and bool(item.distributions) and by_covariance)


def closed_sizes(program: Program, growing: bool = False) -> set[Size]:
    """Those that cannot grow: the sizes of axes and states, of plates with parameters, and with declared labels.

    With `growing`, the axes of arrays that could take further cells do not count.
    """
    closed: set[Size] = set(program.labels)
    for item in program.declarations.values():
        closed.update(() if growing and _may_grow(item) else item.type.shape)
        if item.type.size is not None and item.role != "input":
            closed.add(item.type.size)
        if item.role == "param" or item.whole:
            closed.update(program.plates[plate].size for plate in item.plates)
    return closed


def _fresh_sizes(program: Program, tables: Sequence[Placement], alone: bool, closed: set[Size]) -> set[str]:
    """The sizes of the plates in which every row makes a new element, whatever its label."""
    own, plates = tables[0].plates, program.plates
    fresh = {
        plate for rows in tables for plate, key in zip(rows.plates, rows.keys, strict=True) if key is None
    }
    fresh.update(plate for rows in tables for plate in rows.plates if plates[plate].within)
    declarations = program.declarations.values()
    if alone:
        fresh.update(plate for rows in tables for plate in rows.plates if plates[plate].size not in closed)
    elif plates[own[-1]].size not in closed and not any(
        item.type.size == plates[own[-1]].size or (own[-1] in item.plates and item.plates[: len(own)] != own)
        for item in declarations
    ):
        fresh.add(own[-1])
    for plate in sorted(fresh):
        size = plates[plate].size
        if isinstance(size, int):
            raise DataError(
                f"the plate {plate} has exactly {size} elements; name its size to predict new ones"
            )
        vectors = [item for item in declarations if size in item.type.shape]
        if fixed := [item.name for item in vectors if item.random and not _may_grow(item)]:
            raise DataError(
                f"{size} is the length of {fixed[0]}, so new rows cannot be predicted apart from the others: "
                "add them to the data with blank outcomes, and query those"
            )
        grows = any(item.random for item in vectors) and not alone
        if size in (closed_sizes(program, growing=True) if grows else closed):
            raise DataError(
                f"the model has nothing for new elements of {size}: give the rows a column {plate}"
            )
    return {str(plates[plate].size) for plate in fresh}


def _settled(bound: Bound, closed: Collection[Size], fresh: Collection[str]) -> Settled:
    ragged = {str(plate.size) for plate in bound.program.plates.values() if plate.within}
    free = {*fresh, *ragged}
    known = {name: size for name, size in bound.sizes.items() if name not in free and isinstance(size, int)}
    growing = {name for name in known if name not in closed} & {p.size for p in bound.program.plates.values()}
    labels: dict[str, Labels] = {name: np.arange(known[name]) for name in growing if name not in bound.labels}
    labels.update((name, item) for name, item in bound.labels.items() if name not in free)
    return Settled(
        {name: size for name, size in known.items() if name not in growing},
        labels,
        free | growing,
        bound.steps,
    )


def _check_inputs(old: Bound, new: Bound, matcher: Matcher, fresh: Collection[str]) -> None:
    for item in old.program.declarations.values():
        grows = any(old.program.plates[plate].size in fresh for plate in item.plates)
        if item.role == "input" and grows and item.name not in new.values and not matcher.has(item.name):
            raise matcher.table.lacks(f"{matcher.column_name(item.name)}, which is an input")


class _Merger:
    """The old elements, and then the new ones of the `fresh` sizes; if `alone`, the new ones only."""

    def __init__(self, old: Bound, new: Bound, fresh: Collection[str], alone: bool) -> None:
        self._old, self._new, self._dropped = old, new, fresh if alone else ()
        self._plates = old.program.plates
        self._sizes: dict[str, int | Array] = {**old.sizes, **new.sizes}
        self._labels = {**old.labels, **new.labels}
        self._offsets: dict[Size, int | Array] = {}
        self._ragged_labels: Mapping[str, Array] = new.ragged_labels if alone else {}
        self.bound = Bound(old.program, self._sizes, self._labels, {})
        for size in fresh:
            if size not in new.labels:
                self._labels.pop(size, None)
        for size, plate in {str(plate.size): plate for plate in self._plates.values()}.items():
            if plate.within and not alone:
                self._join_ragged(size, plate.within, size in fresh)
            elif size in fresh and size in old.sizes and not alone:
                self._append(size)

    def _append(self, size: str) -> None:
        before, added = self._old.size(size), self._new.size(size)
        self._offsets[size], self._sizes[size] = before, before + added
        labels = self._old.labels.get(size)
        if size in self._new.labels:
            first = np.arange(before) if labels is None else as_array(labels)
            joined = np.concatenate([first, as_array(self._new.labels[size])])
            self._labels[size] = tuple(listed(joined)) if joined.dtype == object else stored(joined)
        elif labels is not None:
            self._labels[size] = stored(padded(labels, before + added))

    def _join_ragged(self, size: str, within: tuple[str, ...], fresh: bool) -> None:
        sides = [side for side in (self._old, self._new) if size in side.sizes]
        if not sides:
            return
        lengths = np.zeros(self.bound.domain(within).count, np.int64)
        for side in sides:
            owners = self.moved(side, within, np.arange(side.domain(within).count))
            if side is self._new and fresh:
                self._offsets[size] = lengths.copy()
                lengths[owners] += side.sizes[size]
            else:
                lengths[owners] = np.maximum(lengths[owners], side.sizes[size])
        self._sizes[size] = lengths

    def moved(self, side: Bound, plates: tuple[str, ...], positions: Array) -> Array:
        """Flat positions on one side, as positions in the whole."""
        coordinates: dict[str, Array] = {}
        for name in plates:
            plate = self._plates[name]
            offset = self._offsets.get(plate.size, 0) if side is self._new else 0
            if isinstance(offset, np.ndarray):
                offset = offset[
                    self.bound.domain(plate.within).locate([coordinates[p] for p in plate.within])[0]
                ]
            coordinates[name] = side.domain(plates).coordinate(name, positions) + offset
        return np.broadcast_to(
            self.bound.domain(plates).locate(list(coordinates.values()))[0], len(positions)
        )

    def with_values(self) -> Bound:
        program = self._old.program
        values = {item.name: value for item in literals_of(program) if (value := item.values(self.bound))}
        for name, item in program.declarations.items():
            if (item.random or item.role == "input") and (joined := self._joined(item)):
                values[name] = joined
        whole = Bound(program, self._sizes, self._labels, values, ragged_labels=self._ragged_labels)
        return replace(whole, steps=self._new.steps, remarks=self._new.remarks)

    def _joined(self, declaration: Declaration) -> Values | None:
        name, plates = declaration.name, declaration.plates
        dropped = any(self._plates[plate].size in self._dropped for plate in plates)
        places, arrays = [], []
        for side in (self._new,) if dropped else (self._old, self._new):
            if values := side.values.get(name):
                places.append(self.moved(side, plates, values.positions))
                shift = self._offsets.get(declaration.type.size or "", 0) if side is self._new else 0
                arrays.append(values.array + shift)
        if not places:
            return None
        at, first, inverse = np.unique(np.concatenate(places), return_index=True, return_inverse=True)
        cells = np.concatenate(arrays)
        if len(at) < len(cells) and not np.allclose(cells, cells[first[inverse]], 1e-12, 0, equal_nan=True):
            raise DataError(
                f"the new rows give {name} another value than the model's data does for one element"
            )
        return Values(cells[first], None if len(at) == self.bound.domain(plates).count else at)
