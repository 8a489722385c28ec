"""A table, and how the names in a model find its columns."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from plates.data.reading.columns import Column
from plates.data.reading.indexes import Index
from plates.data.reading.spelling import loosely
from plates.errors import DataError
from plates.runtime.frozen import frozen

if TYPE_CHECKING:
    from plates.data.reading.parquet import Stored

PARQUET_SUFFIXES = (".parquet", ".pq")


@frozen(eq=False)
class Table:
    name: str  # for messages
    headers: tuple[str, ...]  # "" for a column without one
    length: int
    fetch: Callable[[int], Column] = field(repr=False)
    # Reads the file again, taking as its header a row that holds some of these names.
    reread: Callable[[Collection[str]], Table] | None = field(default=None, repr=False)
    stored: Stored | None = field(default=None, repr=False)  # Parquet files, which can be read in pieces
    index: Index = field(default=None, repr=False)  # of a pandas frame
    remark: str = ""  # how it was read, for the answer to say
    _fetched: dict[int, Column] = field(default_factory=dict, init=False, repr=False)

    def __getitem__(self, name: str) -> Column:
        position = self.find(name)
        if position is None:
            raise self.lacks(name)
        return self.column(position)

    def column(self, position: int) -> Column:
        if position not in self._fetched:
            self._fetched[position] = self.fetch(position)
        return self._fetched[position]

    @cached_property
    def _exact(self) -> dict[str, list[int]]:
        return _grouped(self.headers)

    @cached_property
    def _loose(self) -> dict[str, list[int]]:
        return _grouped([loosely(header) for header in self.headers])

    def find(self, name: str, taken: Collection[str] = ()) -> int | None:
        """The column of this name, or else of one that differs in case or spaces and is not `taken`."""
        found = self._exact.get(name) or [
            position for position in self._loose.get(loosely(name), ()) if self.headers[position] not in taken
        ]
        if len(found) > 1:
            numbers = " and ".join(str(position + 1) for position in found)
            raise DataError(f"{self.name}: columns {numbers} could each be {name}; rename all but one")
        return found[0] if found else None

    def lacks(self, wanted: str, advice: str = "") -> DataError:
        present = abridged([header for header in self.headers if header])
        return DataError(f"{self.name} has no column {wanted}; its columns are {present}{advice}")

    def headed_by(self, names: Collection[str]) -> Table:
        """This table, unless it has none of these columns and its file has a better header."""
        if self.reread is None or any(name in self._exact or loosely(name) in self._loose for name in names):
            return self
        return self.reread(names)

    def snapshot(self) -> Table:
        """A table that later changes to the caller's data do not reach."""
        columns = [self.column(position).snapshot() for position in range(len(self.headers))]
        return replace(self, fetch=columns.__getitem__)


def columns_advice(name: str) -> str:
    """For `Table.lacks`."""
    return f"; to choose among them, give --columns {name}=NAME,… or add `data {name} = columns[NAME, …]` to the model"


def merged_headers(tables: Sequence[Sequence[str]]) -> tuple[list[str], list[dict[int, int]]]:
    """The headers of all the tables together, and for each table where it has each of those.

    A header is an earlier one that it equals, or else the one from which it differs only in case or spaces.
    """
    merged: list[str] = []
    layouts = []
    for headers in tables:
        own: dict[int, int] = {}
        for form in (str, loosely):
            free = _grouped([form(header) if at not in own else "" for at, header in enumerate(merged)])
            placed = set(own.values())
            for position, header in enumerate(headers):
                if position not in placed and (slots := free.get(form(header))):
                    own[slots.pop(0)] = position
        for position in sorted(set(range(len(headers))) - set(own.values())):
            own[len(merged)] = position
            merged.append(headers[position])
        layouts.append(own)
    return merged, layouts


def _grouped(names: Sequence[str]) -> dict[str, list[int]]:
    positions: dict[str, list[int]] = {}
    for position, name in enumerate(names):
        if name:
            positions.setdefault(name, []).append(position)
    return positions


def abridged(items: Sequence[object], most: int = 12) -> str:
    """A list for a message."""
    shown = ", ".join(str(item)[:40] for item in items[:most]) or "none"
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"
