"""Binding a program to its own data and to the observations that replace it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, permutations
from pathlib import Path

import numpy as np

from plates.data.binding.assembly import Assembly
from plates.data.binding.cases import with_cases
from plates.data.binding.entries import Entry, Nested, python_value
from plates.data.binding.matching import Matcher, bindable, column_mappings, statements_of
from plates.data.binding.observations import Observation
from plates.data.bound import Bound, Values
from plates.data.reading.read import read_table
from plates.data.reading.stacking import stacked
from plates.data.reading.table import Table, columns_advice
from plates.errors import DataError, FormatError
from plates.language.diagnostics import suggestion
from plates.language.program import Declaration, Program
from plates.language.syntax import DataFile, DataValues, State

Matched = list[tuple[Matcher, list[Entry]]]
Entries = dict[str, Entry | None]  # by variable; None stands for no data


def match(program: Program, table: Table) -> tuple[Matcher, list[Entry]]:
    """A table too large to hold is matched by its `Head`, of which nothing is read."""
    if table.stored is not None:
        from plates.data.streaming.stream import head_of

        if head := head_of(program, table):
            return head, head.entries()
    matcher = Matcher(program, table)
    return matcher, matcher.entries()


def match_together(program: Program, tables: Sequence[Table]) -> Matched:
    """Tables that give a variable in common count as one, with the rows of all."""
    matches = [match(program, table) for table in tables]
    groups: list[list[int]] = []
    for number, (_, entries) in enumerate(matches):
        linked = [group for group in groups if any(_names(entries) & _names(matches[at][1]) for at in group)]
        groups = [group for group in groups if group not in linked] + [sorted([number, *chain(*linked)])]
    matched: Matched = []
    for group in groups:
        if len(group) == 1:
            matched.append(matches[group[0]])
            continue
        _check_alike([matches[at] for at in group], all(tables[at].stored for at in group))
        matched.append(
            match(
                program, stacked([tables[at] if tables[at].stored else matches[at][0].table for at in group])
            )
        )
    return matched


def _names(entries: Iterable[Entry]) -> set[str]:
    return {entry.declaration.name for entry in entries}


def _check_alike(matches: Matched, parquet: bool) -> None:
    """One may lack a variable, unless it has a column of its own that could be meant for it."""
    for (matcher, entries), (other, theirs) in permutations(matches, 2):
        shared, table = _names(entries) & _names(theirs), matcher.table
        levels = [
            {(entry.rows.plates, None in entry.rows.keys) for entry in own} for own in (entries, theirs)
        ]
        if shared and (levels[0] != levels[1] or (matcher.streamed and not parquet)):
            raise DataError(
                f"{table.name} and {other.table.name} both give {min(shared)}, but are not alike enough to be "
                "parts of one table; keep it in one, or join them into one"
            )
        lacked = _names(theirs) - _names(entries)
        if lacked and any(header and other.table.find(header) is None for header in table.headers):
            raise table.lacks(f"{matcher.column_name(min(lacked))}, which {other.table.name} has")


def table_path(statement: DataFile, folder: Path | None) -> Path:
    return Path(folder or "", Path(statement.path).expanduser())


def bind(program: Program, observations: tuple[Observation, ...] = (), folder: Path | None = None) -> Bound:
    """Observations replace earlier data for their variables; a table, all the file's for its plates."""
    given: Entries = {}
    replaced: set[tuple[str, ...]] = set()
    matched: Matched = []
    for batch in batches(observations):
        own = match_together(program, [item.table for item in batch if item.table is not None])
        added: Entries = {entry.declaration.name: entry for _, entries in own for entry in entries}
        matched += own
        replaced.update(program.declarations[name].plates for name in added)
        for item in batch:
            values = dict(item.values)
            for name, position in item.positions.items():
                declaration, state = evidence_state(program, name, position)
                values[declaration.name] = Nested.of(declaration.name, state)
            if twice := values.keys() & added.keys():
                raise DataError(
                    f"{min(twice)} is given twice at once; keep it in one place, or give whole tables"
                )
            added.update((name, _entry(program, name, nested)) for name, nested in values.items())
        given.update(added)
    given = _own_data(program, folder, given, replaced, matched) | given
    for matcher, entries in matched:
        _check_inputs(program, matcher, entries, given)
    entries = [entry for entry in given.values() if entry is not None]
    bound = None
    if any(matcher.streamed for matcher, _ in matched):
        from plates.data.streaming.stream import outline

        bound = outline(program, matched, entries)
    if bound is None:
        single = program.plates or all(entry.rows.count == 1 for entry in entries)
        bound = Assembly(program, entries).bound() if single else with_cases(program, entries)
    remarks = [matcher.table.remark for matcher, own in matched if any(entry in entries for entry in own)]
    remarks = [*filter(None, remarks), *bound.remarks]
    return replace(bound, lacking=_lacking(program, matched, given), remarks=tuple(remarks))


def with_states(bound: Bound, values: Mapping[str, object]) -> tuple[Bound, Observation] | None:
    """What `bind` would make of more data, if that only names states of single variables, which settle no size."""
    known, positions, declarations = dict(bound.values), {}, bound.program.declarations
    for name, state in values.items():
        item = declarations.get(name)
        if (
            not (item and item.random and type(state) in (str, int) and state in item.type.states)
            or item.type.shape
        ):
            return None
        positions[name] = item.type.states.index(state)
        known[name] = Values(np.array([positions[name] if item.type.named else state]))
    if bound.cases or bound.stream or bound.lacking or bound.rows or bound.remarks:
        return None
    return Bound(bound.program, bound.sizes, bound.labels, known), Observation(positions=positions)


def batches(observations: Sequence[Observation]) -> list[list[Observation]]:
    """Those that were given together. A file that is named twice counts once."""
    found: list[list[Observation]] = []
    for item in observations:
        if not (item.joins and found):
            found.append([])
        named = {other.path.resolve() for other in found[-1] if other.path}
        if item.path is None or item.path.resolve() not in named:
            found[-1].append(item)
    return found


def taking_data(program: Program, name: str) -> Declaration:
    """The variable or input of this name. Anything else is refused."""
    declaration = program.declarations.get(name)
    if declaration is not None and (declaration.random or declaration.role == "input"):
        return declaration
    if name in program.sizes or (declaration is not None and declaration.role in ("const", "param")):
        raise DataError(
            f"{name} takes a value, not data: set it, as in --set {name}=… or model.set({name}=…)"
        )
    if declaration is not None:
        raise DataError(f"{name} is a {declaration.role}, which the model computes, so it takes no data")
    hint = suggestion(name, program.declarations)
    raise DataError(f"the model has no variable {name}" + (f"; {hint}" if hint else ""))


def _entry(program: Program, name: str, nested: Nested) -> Entry | None:
    declaration = taking_data(program, name)
    if nested.blank:
        return None
    count = nested.lengths[0] if nested.lengths else None
    several = len(nested.lengths) == len(declaration.type.shape) + 1 and isinstance(count, int)
    return nested.entry(declaration, cases=several and not program.plates)


def evidence_state(program: Program, name: str, position: int) -> tuple[Declaration, State]:
    """An evidence file counts variables and states from 0."""
    if name not in program.declarations:
        variables = [item.name for item in program.declarations.values() if item.random]
        if int(name) >= len(variables):
            raise DataError(f"the evidence is for variable {name}, but the model has only {len(variables)}")
        name = variables[int(name)]
    declaration = taking_data(program, name)
    states = declaration.type.states
    if states and position >= len(states):
        raise DataError(f"the evidence gives {name} state {position}, but it has only {len(states)} states")
    return declaration, states[position] if states else position


def _own_data(
    program: Program,
    folder: Path | None,
    given: Iterable[str],
    replaced: set[tuple[str, ...]],
    matched: Matched,
) -> Entries:
    """The entries of the file's data statements. A table is opened only while it could still bind something."""
    statements = [
        item for item in statements_of(program.statements) if isinstance(item, DataFile | DataValues)
    ]
    if not statements:
        return {}
    given = set(given)
    kept = {name for name, item in program.declarations.items() if item.plates not in replaced} - given
    own: Entries = {}
    for statement in statements:
        if isinstance(statement, DataValues) and taking_data(program, statement.name).name in kept:
            value = python_value(statement.name, statement.value)
            nested = Nested.of(statement.name, value, statement.value.span)
            nested.column.may_be_codes = False
            own[statement.name] = _entry(program, statement.name, nested)
    inline = set(own)
    wanted = {item.name for item in bindable(program, column_mappings(program))} & kept
    if given and wanted <= inline:
        return own
    tables, unreadable = [], []
    files = [item for item in statements if isinstance(item, DataFile)]
    for file in {os.path.realpath(table_path(item, folder)): item for item in files}.values():
        try:
            tables.append(read_table(table_path(file, folder)))
        except FormatError as error:
            unreadable.append(FormatError(f"{file.span.line()}: {error}") if file.span else error)
    for matcher, entries in match_together(program, tables):
        matched.append((matcher, entries))
        own.update(
            (entry.declaration.name, entry) for entry in entries if entry.declaration.name in kept - inline
        )
    if unreadable and not (given and wanted <= own.keys()):
        raise unreadable[0]
    return own


def _lacking(program: Program, matched: Matched, given: Entries) -> DataError | None:
    """A slip in a header leaves an observed variable without data, and a column of its plates' table unused."""
    for matcher, entries in matched:
        if slip := matcher.misspelt(given):
            return slip
        plates = {entry.declaration.plates for entry in entries} - {()}
        used = {column for entry in entries for column in (*entry.columns, *entry.rows.keys)} - {None}
        if not plates or len(used) >= sum(map(bool, matcher.table.headers)):
            continue
        for item in program.declarations.values():
            if item.role == "observed" and item.plates in plates and item.name not in given:
                return matcher.table.lacks(matcher.column_name(item.name), columns_advice(item.name))
    return None


def _check_inputs(program: Program, matcher: Matcher, entries: Sequence[Entry], given: Entries) -> None:
    """A table that no other can be joined to must hold the inputs of its plates."""
    alone = {
        entry.declaration.plates for entry in entries if entry.declaration.random and None in entry.rows.keys
    }
    for item in program.declarations.values() if alone else ():
        if item.role == "input" and item.plates in alone and item.name not in given:
            advice = columns_advice(item.name)
            raise matcher.table.lacks(f"{matcher.column_name(item.name)}, which is an input", advice)
