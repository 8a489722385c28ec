"""A Parquet table as pieces that can be read one at a time, each by any process that sees the files."""

from __future__ import annotations

import gc
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from plates.data.reading.columns import Column, TablePlace, column_of
from plates.data.reading.database import number_cast, parquet_column, parquet_database, quoted
from plates.data.reading.spelling import text_of
from plates.data.reading.table import Table
from plates.errors import FormatError
from plates.runtime.arrays import Array

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Cells = dict[str, Array]  # some rows, by column


class _Sweeper:
    """Old pieces linger in reference cycles, and Python times its collections by objects, not by bytes."""

    _CELLS = 2**22  # read between collections

    def __init__(self) -> None:
        self._read = 0

    def note(self, cells: int) -> None:
        self._read += cells
        if self._read > self._CELLS:
            self._read = 0
            gc.collect()


_sweeper = _Sweeper()


@dataclass(frozen=True)
class Schema:
    name: str  # for messages
    types: Mapping[str, str]  # of the columns of all parts together
    partitioned: bool  # whether folders such as year=2020 make columns

    def key(self, column: str) -> str:
        """Its name in the database, where a user's own could be taken for `rowid`."""
        return f"c{self._positions[column]}"

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.types)}

    def table(self, cells: Cells, rows: Array) -> Table:
        """Of the rows at these positions."""
        names = list(self.types)

        def fetch(position: int) -> Column:
            name, values = names[position], cells[names[position]]
            listed = (
                [np.asarray(cell).tolist() for cell in values] if self.types[name].endswith("]") else None
            )
            return _numbered(column_of(self.name, name, listed or values), (rows + 1).tolist())

        return Table(self.name, tuple(map(text_of, names)), len(rows), fetch)


def _numbered(column: Column, numbers: Sequence[int]) -> Column:
    assert isinstance(column.place, TablePlace)
    column.place, column.may_be_codes = replace(column.place, row_numbers=numbers), False
    return column


@dataclass(frozen=True)
class Span:
    """Some rows of one file."""

    path: Path
    rows: range
    file_bytes: int


@dataclass(frozen=True)
class Piece:
    schema: Schema
    columns: tuple[str, ...]  # those that are read
    spans: tuple[Span, ...]
    start: int  # its first row's position in the whole table
    width: int = 1  # cells in a row

    @property
    def length(self) -> int:
        return sum(len(span.rows) for span in self.spans)

    def _load(self, columns: Sequence[str]) -> DuckDBPyConnection:
        """As the table `cells`, with the whole table's types even where a part has others or lacks a column."""
        schema = self.schema
        for span in self.spans:
            if not span.path.is_file():
                raise FormatError(
                    f"cannot read {span.path}: it is gone, or a worker does not see it at this path"
                )
            if span.path.stat().st_size != span.file_bytes:
                raise FormatError(f"{span.path} has changed since it was observed: observe it again")
        with parquet_database(schema.name, [span.path for span in self.spans]) as (connection, patterns):
            connection.execute("SET threads = 1")
            declared = [f"{schema.key(name)} {schema.types[name]}" for name in columns] or ["nothing BOOLEAN"]
            connection.execute(f"CREATE TABLE cells ({', '.join(declared)})")
            for span, pattern in zip(self.spans, patterns, strict=True) if columns else ():
                source = (
                    f"read_parquet($part, file_row_number = true, hive_partitioning = {schema.partitioned})"
                )
                present = {
                    row[0]
                    for row in connection.execute(f"DESCRIBE FROM {source}", {"part": pattern}).fetchall()
                }
                selected = ", ".join(quoted(name) if name in present else "NULL" for name in columns)
                connection.execute(
                    f"INSERT INTO cells SELECT {selected} FROM {source} "
                    f"WHERE file_row_number >= {span.rows.start} AND file_row_number < {span.rows.stop}",
                    {"part": pattern},
                )
        return connection

    def table(self) -> Table:
        """Its errors give the rows' numbers in the whole table."""
        _sweeper.note(self.length * self.width)
        schema, connection = self.schema, self._load(self.columns)
        names, numbers = list(schema.types), range(self.start + 1, self.start + self.length + 1)

        def fetch(position: int) -> Column:
            name = names[position]
            source = connection if name in self.columns else self._load([name])
            return _numbered(
                parquet_column(schema.name, name, schema.types[name], source, schema.key(name)), numbers
            )

        return Table(schema.name, tuple(map(text_of, names)), self.length, fetch)

    def firsts(self, labelled: Sequence[str], filled: Sequence[str]) -> dict[tuple[str, str | None], int]:
        """The first row with each label of the `labelled` columns, and with any value of the `filled` ones."""
        connection, found = self._load([*labelled, *filled]), {}
        for name in (*labelled, *filled):
            label = f"{self.schema.key(name)}::VARCHAR" + ("" if name in labelled else " <> 'nan'")
            for text, row in connection.sql(f"SELECT {label}, min(rowid) FROM cells GROUP BY 1").fetchall():
                found[name, text] = self.start + row
        return found

    def cells(self, rows: Array) -> Cells:
        """Of the rows at these rising positions in the whole table."""
        connection, types = self._load(self.columns), self.schema.types
        connection.register("chosen", {"row": rows - self.start})
        selected = ", ".join(self.schema.key(name) + _plain_cast(types[name]) for name in self.columns)
        found = connection.sql(f"SELECT {selected} FROM cells WHERE rowid IN (FROM chosen) ORDER BY rowid")
        return dict(zip(self.columns, map(_unmasked, found.fetchnumpy().values()), strict=True))


def _plain_cast(kind: str) -> str:
    cast = "" if kind.endswith("]") else number_cast(kind)
    return "::VARCHAR" if cast is None else cast


def _unmasked(array: Array) -> Array:
    if not np.ma.is_masked(array):
        return np.asarray(array)
    return np.where(np.ma.getmaskarray(array), np.array(None if array.dtype == object else np.nan), array)


class Stored:
    """What the files' footers say of a table."""

    def __init__(self, schema: Schema, parts: Sequence[Path], length: int) -> None:
        self.schema, self.length = schema, length
        self._sizes = {part: part.stat().st_size for part in parts}

    @cached_property
    def _footers(self) -> tuple[list[Span], Counter[str]]:
        """The row groups in order, and how many values each column has in all."""
        groups, counts = [], Counter[str]()
        with parquet_database(self.schema.name, list(self._sizes)) as (connection, patterns):
            for (part, size), pattern in zip(self._sizes.items(), patterns, strict=True):
                query = "SELECT row_group_id, row_group_num_rows, path_in_schema, num_values FROM parquet_metadata(?)"
                lengths = {}
                for group, rows, path, values in connection.execute(query, [pattern]).fetchall():
                    lengths[group] = rows
                    counts[path if path in self.schema.types else path.partition(", ")[0]] += values
                ends = np.cumsum([0, *(lengths[group] for group in sorted(lengths))]).tolist()
                groups += [Span(part, range(a, b), size) for a, b in pairwise(ends) if b > a]
        return groups, counts

    @property
    def has_lists(self) -> bool:
        return any(kind.endswith("]") for kind in self.schema.types.values())

    def bytes_of(self, columns: Sequence[str]) -> int:
        """In memory, at eight for each cell."""
        counts = self._footers[1] if self.has_lists else Counter()
        return 8 * sum(max(counts[name], self.length) for name in columns)

    def head(self, read: dict[str, None]) -> Table:
        """No rows, or one if only that shows the length of a list. The columns asked for are noted in `read`."""
        names = list(self.schema.types)
        spans = tuple(replace(span, rows=range(1)) for span in self._footers[0][:1]) if self.has_lists else ()

        def fetch(position: int) -> Column:
            name = names[position]
            read[name] = None
            if spans and self.schema.types[name].endswith("]"):
                return Piece(self.schema, (name,), spans, 0).table().column(position)
            return column_of(self.schema.name, name, np.zeros(len(spans)))

        return Table(self.schema.name, tuple(map(text_of, names)), len(spans), fetch)

    def pieces(self, columns: Sequence[str], most_bytes: float) -> list[Piece]:
        """Whole row groups where they fit, since a part of one costs nearly as much to read."""
        width = max(math.ceil(self.bytes_of(columns) / 8 / self.length), 1)
        most = max(int(most_bytes / 8 / width), 1)
        pieces, spans, start, length = [], list[Span](), 0, 0
        for span in self._at_most(most):
            if length + len(span.rows) > most:
                pieces.append(Piece(self.schema, tuple(columns), tuple(spans), start, width))
                spans, start, length = [], start + length, 0
            length += len(span.rows)
            if spans and spans[-1].path == span.path:
                span = replace(span, rows=range(spans.pop().rows.start, span.rows.stop))
            spans.append(span)
        return [*pieces, Piece(self.schema, tuple(columns), tuple(spans), start, width)]

    def _at_most(self, most: int) -> Iterator[Span]:
        for group in self._footers[0]:
            count = math.ceil(len(group.rows) / most)
            ends = [len(group.rows) * part // count for part in range(count + 1)]
            yield from (replace(group, rows=group.rows[a:b]) for a, b in pairwise(ends))
