"""Changes to where a model's data comes from: replaced, forgotten, or named anew for a saved copy."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from pathlib import Path

from plates.data.bind import match, no_variable, table_path
from plates.data.binding.entries import python_value
from plates.data.binding.matching import statements_of
from plates.data.binding.observations import Observation, observation_of
from plates.data.reading.read import read_table
from plates.data.reading.table import Table
from plates.errors import PlatesError
from plates.language.program import Program
from plates.language.syntax import DataColumns, DataFile, DataValues, Declare, Statement
from plates.language.trees import revised

Statements = tuple[Statement, ...]
Observations = tuple[Observation, ...]


def superseded(
    program: Program, observations: Observations, new: Statements
) -> tuple[Statements, Observations]:
    """With new statements, in place of earlier declarations and data of the same names."""

    def subject(item: Statement) -> tuple[bool, str] | None:
        named = isinstance(item, Declare | DataValues | DataColumns)
        return (isinstance(item, Declare), getattr(item, "name", "")) if named else None

    subjects = set(map(subject, statements_of(new))) - {None}
    kept = revised(program.statements, lambda item: None if subject(item) in subjects else item)
    values = {s.name: python_value(s.name, s.value) for s in statements_of(new) if isinstance(s, DataValues)}
    return (*kept, *new), (*observations, observation_of(values)) if observations and values else observations


def forgotten(
    program: Program, observations: Observations, names: Collection[str]
) -> tuple[Statements, Observations]:
    """Without the data on these variables, or with no names on any."""
    if not names:
        return revised(program.statements, lambda s: None if isinstance(s, DataValues | DataFile) else s), ()
    for name in names:
        if name not in program.declarations:
            raise no_variable(program, name)
    kept = revised(program.statements, lambda s: None if isinstance(s, DataValues) and s.name in names else s)
    return kept, (*observations, observation_of(dict.fromkeys(names)))


def own_files(program: Program, folder: Path | None) -> list[Path]:
    return [
        table_path(item, folder) for item in statements_of(program.statements) if isinstance(item, DataFile)
    ]


def _reference(path: Path, home: Path) -> DataFile:
    """Relative, unless the two share no folder."""
    path, home = path.resolve(), home.resolve()
    near = path.parent == home or path.parts[:2] == home.parts[:2]
    return DataFile(Path(os.path.relpath(path, home) if near else path).as_posix())


def relocated(statements: Statements, folder: Path | None, home: Path) -> Statements:
    """For a file in the folder `home`: relative paths still lead to the same tables."""

    def moved(item: Statement) -> Statement:
        if not isinstance(item, DataFile) or Path(item.path).expanduser().is_absolute():
            return item
        return (
            item
            if Path(folder or "").resolve() == home.resolve()
            else _reference(table_path(item, folder), home)
        )

    return revised(statements, moved)


def with_observed_files(
    program: Program, observations: Sequence[Observation], folder: Path | None
) -> Statements:
    """Naming each observed table file of a plated model, and without the model's own data that it replaced."""

    def plates_of(table: Table) -> set[tuple[str, ...]]:
        return {entry.declaration.plates for entry in match(program, table)[1]}

    files = {item.path: plates_of(item.table) for item in observations if item.path and item.table}
    replaced = set().union(*files.values())

    def still_used(item: Statement) -> bool:
        if isinstance(item, DataValues):
            return program.declarations[item.name].plates not in replaced
        try:
            return (
                not isinstance(item, DataFile)
                or not plates_of(read_table(table_path(item, folder))) <= replaced
            )
        except PlatesError:
            return False

    if not files:
        return program.statements
    kept = revised(program.statements, lambda item: item if still_used(item) else None)
    named = [_reference(path, Path(folder or "")) for path, plates in files.items() if any(plates)]
    return (*kept, *named)
