"""Data given after a model is written. An observation is a snapshot: it never changes."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import Any

from plates.data.binding.entries import Nested
from plates.data.reading.indexes import index_of, is_meant
from plates.data.reading.read import is_sequence, read_table
from plates.data.reading.table import Table
from plates.formats.evidence import read_evidence
from plates.runtime.files import format_suffix
from plates.runtime.frozen import frozen


@frozen(eq=False)
class Observation:
    table: Table | None = None
    values: Mapping[str, Nested] = field(default_factory=dict)
    positions: Mapping[str, int] = field(
        default_factory=dict
    )  # of states: from an evidence file, or looked up
    path: Path | None = None  # of the file that it was read from
    joins: bool = False  # it came with the one before, so it adds to that one rather than replaces it


def observations(sources: Sequence[Any], variables: Collection[str]) -> list[Observation]:
    """Of sources that are given together."""
    return [replace(observation(source, variables), joins=bool(at)) for at, source in enumerate(sources)]


def observation(source: Any, variables: Collection[str] = ()) -> Observation:
    """Anything that `read_table` takes, or an .evid file."""
    if isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source)).absolute()
        if format_suffix(os.fspath(source)) == ".evid":
            return Observation(positions=read_evidence(os.fspath(source)), path=path)
        return Observation(read_table(source), path=path)
    if isinstance(source, Mapping) and not _is_table(source, variables):
        return observation_of(source)
    return Observation(read_table(source).snapshot())


def _is_table(source: Mapping[Any, Any], variables: Collection[str]) -> bool:
    """Or else it holds values of variables on different plates, which differ in length or in their labels."""
    lengths = {len(cells) if is_sequence(cells) else None for cells in source.values()}
    if len(lengths) != 1 or any(isinstance(cells, Mapping) for cells in source.values()):
        return False
    indexes = list(map(index_of, source.values()))
    shared = all(index is not None and index.equals(indexes[0]) for index in indexes)
    return shared or not any(map(is_meant, indexes)) or not set(source) <= set(variables)


def observation_of(values: Mapping[str, object]) -> Observation:
    """A state, a number, an array or ragged lists for each variable; None and NaN are unobserved."""
    return Observation(values={name: Nested.of(name, value).snapshot() for name, value in values.items()})
