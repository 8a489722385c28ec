"""Changes to where a model's data comes from: replaced, forgotten, or named anew for a saved copy."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from plates.data.bind import batches, evidence_state, match, table_path, taking_data
from plates.data.binding.entries import python_value
from plates.data.binding.matching import statements_of
from plates.data.binding.observations import Observation, observation, observation_of
from plates.data.bound import Bound
from plates.data.reading.indexes import as_pandas, axis_labels
from plates.data.reading.read import is_sequence, read_table
from plates.data.reading.table import Table, abridged
from plates.data.sizes.labels import find, listed
from plates.errors import DataError, PlatesError
from plates.language.printer import state_expression
from plates.language.program import Program
from plates.language.syntax import (
    DataColumns,
    DataFile,
    DataValues,
    Declare,
    Define,
    Expression,
    Guide,
    Missing,
    PlateBlock,
    Statement,
)
from plates.language.trees import flatten, revised

Statements = tuple[Statement, ...]
Observations = tuple[Observation, ...]


def superseded(
    program: Program, observations: Observations, new: Statements, folder: Path | None
) -> tuple[Statements, Observations]:
    """With new statements, in place of earlier declarations and data of the same names."""

    def subject(item: Statement) -> object:
        named = isinstance(item, Declare | Define | Guide | DataValues | DataColumns)
        return (
            (DataValues if isinstance(item, DataColumns) else type(item), getattr(item, "name", ""))
            if named
            else None
        )

    def sizes(statements: Statements) -> dict[str, Expression]:
        return {item.index: item.size for item, _ in flatten(statements) if isinstance(item, PlateBlock)}

    successors = {subject(item): item for item in statements_of(new) if subject(item)}
    same_plates = {index for index, _ in sizes(program.statements).items() & sizes(new).items()}
    placed: set[int] = set()

    def in_its_place(old: Statement) -> Statement | None:
        """So that the comments around it stay with it. A declaration in other plates goes to the end."""
        item, text = successors.get(subject(old), old), old.replaces or old.span
        plates, old_plates = (getattr(each, "indices", ()) for each in (item, old))
        if item is old or text is None or plates != old_plates or not same_plates.issuperset(plates):
            return old if item is old else None
        placed.add(id(item))
        return replace(item, replaces=text)

    kept = revised(program.statements, in_its_place)
    statements = (*kept, *revised(new, lambda item: None if id(item) in placed else item))
    for item in statements_of(new) if observations else ():  # what was observed would hide these statements
        if isinstance(item, DataFile):
            joins = observations[-1].table is not None
            observations = (*observations, replace(observation(table_path(item, folder)), joins=joins))
    values = {s.name: python_value(s.name, s.value) for s in statements_of(new) if isinstance(s, DataValues)}
    return statements, (*observations, observation_of(values)) if observations and values else observations


def forgotten(
    program: Program, observations: Observations, names: Collection[str]
) -> tuple[Statements, Observations]:
    """Without the data on these variables, or with no names on any."""
    if not names:
        return revised(program.statements, lambda s: None if isinstance(s, DataValues | DataFile) else s), ()
    for name in names:
        taking_data(program, name)
    kept = revised(program.statements, lambda s: None if isinstance(s, DataValues) and s.name in names else s)
    return kept, (*observations, observation_of(dict.fromkeys(names)))


def own_files(program: Program, folder: Path | None) -> list[Path]:
    return [
        table_path(item, folder) for item in statements_of(program.statements) if isinstance(item, DataFile)
    ]


def _reference(path: Path, home: Path) -> str:
    """Relative, unless the two share no folder."""
    path, home = path.parent.resolve() / path.name, home.resolve()  # a link keeps its name, and so its suffix
    near = path.parent == home or path.parts[:2] == home.parts[:2]
    return Path(os.path.relpath(path, home) if near else path).as_posix()


def relocated(statements: Statements, folder: Path | None, home: Path) -> Statements:
    """For a file in the folder `home`: relative paths still lead to the same tables."""

    def moved(item: Statement) -> Statement:
        if not isinstance(item, DataFile) or Path(item.path).expanduser().is_absolute():
            return item
        return replace(item, path=_reference(table_path(item, folder), home))

    return statements if Path(folder or "").resolve() == home.resolve() else revised(statements, moved)


def with_observed_files(
    program: Program, observations: Sequence[Observation], folder: Path | None
) -> Statements:
    """Statements that say what was observed from files, or forgotten, in place of the data that it replaced."""

    def plates_of(table: Table) -> dict[str, tuple[str, ...]]:
        return {entry.declaration.name: entry.declaration.plates for entry in match(program, table)[1]}

    # For each variable: its tables, a state or `?`; None for values from elsewhere.
    latest: dict[str, list[Path] | Expression | None] = {}
    replaced: set[tuple[str, ...]] = set()
    tables: list[tuple[Path, set[str]]] = []
    for batch in batches(observations):
        own = [(item.path, plates_of(item.table)) for item in batch if item.path and item.table]
        tables += [(path, set(bound)) for path, bound in own]
        for _, bound in own:
            replaced.update(bound.values())
            latest |= {name: [path for path, other in own if name in other] for name in bound}
        for item in batch:
            latest |= {name: Missing() if nested.blank else None for name, nested in item.values.items()}
            for number, position in item.positions.items():
                declaration, state = evidence_state(program, number, position)
                latest[declaration.name] = state_expression(state) if item.path else None
    sources = {name: paths for name, paths in latest.items() if isinstance(paths, list)}
    files = list(dict.fromkeys(path for paths in sources.values() for path in paths))
    for path, names in tables:  # named side by side, a replaced table would add its rows
        if path in files and any(path not in sources[name] for name in names & sources.keys()):
            raise DataError(f"a model's text cannot say that a later table replaces part of {path}")
    has_tables = files or own_files(program, folder)
    stated = {
        name: value
        for name, value in latest.items()
        if isinstance(value, Expression) and (has_tables or value != Missing())
    }

    def still_used(item: Statement) -> bool:
        if isinstance(item, DataValues | DataColumns) and item.name in stated:
            return False
        if isinstance(item, DataValues):
            own = item.name not in latest and program.declarations[item.name].plates not in replaced
            return own or (item.name in latest and latest[item.name] is None)
        if not isinstance(item, DataFile) or not replaced:
            return True
        if files and files[0].resolve() == table_path(item, folder).resolve():  # it need not move
            del files[0]
            return True
        try:
            return not replaced.issuperset(plates_of(read_table(table_path(item, folder))).values())
        except PlatesError:
            return False

    return (
        *revised(program.statements, lambda item: item if still_used(item) else None),
        *(DataValues(name, value) for name, value in stated.items()),
        *(DataFile(_reference(path, Path(folder or ""))) for path in files),
    )


def without_absent_tables(program: Program, folder: Path | None) -> Statements:
    def present(item: Statement) -> bool:
        return not isinstance(item, DataFile) or os.path.exists(table_path(item, folder))

    return revised(program.statements, lambda item: item if present(item) else None)


def in_label_order(program: Program, values: Mapping[str, Any], bound: Callable[[], Bound]) -> dict[str, Any]:
    """Values for `set`. Those that carry labels are put in the order of their sizes, or else label those."""
    found = dict(values)
    for name in [name for name in values if name in program.declarations and name not in program.sizes]:
        item, value = program.declarations[name], as_pandas(values[name])
        if item.implicit and all(isinstance(size, int) for size in item.type.shape):
            continue  # a table over states, which `with_values` matches
        axes = axis_labels(value)
        sizes = [*(program.plates[plate].size for plate in item.plates), *item.type.shape][-len(axes) :]
        for axis, (size, own) in enumerate(zip(sizes, axes, strict=False)):
            if own is None:
                continue
            labels = found[str(size)] if is_sequence(found.get(str(size))) else bound().labels.get(str(size))
            labels = sorted(own) if labels is None and set(own) == set(range(len(own))) else labels
            if labels is not None:
                if len(own) != len(labels) or (order := find(listed(labels), own)).min() < 0:
                    raise DataError(
                        f"the labels of {name} are not those of {size} ({abridged(listed(labels))})"
                    )
                value = np.array(np.asarray(value).tolist()).take(order, axis)
            elif isinstance(size, str) and all(program.declarations[other].value for other in bound().values):
                found[size] = list(own)  # no data is there to count by position
        found[name] = np.asarray(value).tolist() if any(axes) else value
    return found
