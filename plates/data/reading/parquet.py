"""Parquet files, read in pieces by any process that sees them. A table that is held is one piece."""

from __future__ import annotations

import gc
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import groupby, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from plates.data.reading.columns import ArrayColumn, Column, TablePlace, column_of
from plates.data.reading.database import DatabaseColumn, parquet_database
from plates.data.reading.parts import Part, parts_of
from plates.data.reading.spelling import text_of
from plates.data.reading.table import Table, merged_headers
from plates.errors import FormatError
from plates.runtime.arrays import Array
from plates.runtime.files import read_bytes
from plates.runtime.frozen import frozen

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_NUMERIC = re.compile(r"U?(TINY|SMALL|BIG)INT|U?INTEGER|FLOAT|DOUBLE")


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


@frozen
class Schema:
    name: str  # for messages
    types: Mapping[str, str]  # of the columns of all parts together
    positions: Mapping[tuple[str, ...], Mapping[str, int]]  # for a part's names, where it has each column

    @cached_property
    def headers(self) -> tuple[str, ...]:
        return tuple(map(text_of, self.types))

    @cached_property
    def keys(self) -> dict[str, str]:
        """The columns' names in the database, where a user's own could be taken for `rowid`."""
        return {name: f"c{position}" for position, name in enumerate(self.types)}

    def is_list(self, column: str) -> bool:
        return self.types[column].endswith("]")

    def column(self, name: str, connection: DuckDBPyConnection, row_numbers: Sequence[int]) -> Column:
        """From the table `cells`."""
        place, kind, key = TablePlace(self.name, name, row_numbers), self.types[name], self.keys[name]
        if self.is_list(name):
            return column_of(place, [row[0] for row in connection.sql(f"SELECT {key} FROM cells").fetchall()])
        cast = "::DOUBLE" if kind.startswith("DECIMAL") and not kind.endswith(",0)") else ""  # ids stay exact
        if not cast and not _NUMERIC.fullmatch(kind):
            return DatabaseColumn(place, connection, key)
        numbers = connection.sql(f"SELECT {key}{cast} AS x FROM cells").fetchnumpy()["x"]
        if np.ma.is_masked(numbers) and not (np.abs(numbers) >= 2**53).filled(False).any():
            numbers = np.ma.filled(numbers.astype(float), np.nan)
        return ArrayColumn(place, numbers if np.ma.is_masked(numbers) else np.asarray(numbers))

    def selection(self, part: Part, columns: Sequence[str]) -> tuple[str, list[str | None]]:
        """SQL for these columns in the part's rows, and the values of its parameters."""
        selected, values = [], []
        for at in map(self.positions[part.names].get, columns):
            if at is not None and at < len(part.columns):
                selected.append(f"#{at + 1}")
            else:
                selected.append("?")
                values.append(None if at is None else part.folders[at - len(part.columns)][1])
        return ", ".join(selected), values


@frozen
class RowRange:
    """Some rows of one file."""

    part: Part
    rows: range

    @property
    def source(self) -> str:
        """SQL for them, with the file as its parameter."""
        file, rows = "read_parquet(?, hive_partitioning = false", self.rows
        if len(rows) == self.part.length:
            return f"{file})"
        if "file_row_number" in map(str.lower, self.part.names):  # duckdb could not add its own
            return f"{file}) LIMIT {len(rows)} OFFSET {rows.start}"
        return (
            f"{file}, file_row_number = true) WHERE file_row_number BETWEEN {rows.start} AND {rows.stop - 1}"
        )


@frozen
class Piece:
    schema: Schema
    columns: tuple[str, ...]  # those that are read together; any other is read when it is asked for
    spans: tuple[RowRange, ...]
    start: int  # its first row's position in the whole table
    width: int = 1  # cells in a row

    @property
    def length(self) -> int:
        return sum(len(span.rows) for span in self.spans)

    def _load(self, columns: Sequence[str]) -> DuckDBPyConnection:
        """As the table `cells`, with the whole table's types even where a part has others or lacks a column."""
        schema = self.schema
        parts = [span.part for span in self.spans]
        for part in parts:
            if not part.path.is_file():
                raise FormatError(
                    f"cannot read {part.path}: it is gone, or a worker does not see it at this path"
                )
            if part.path.stat().st_size != part.file_bytes:
                raise FormatError(f"{part.path} has changed since it was observed: observe it again")
        with parquet_database(schema.name, [part.path for part in parts]) as (connection, patterns):
            if self.columns:  # one piece of many, which threads read side by side
                connection.execute("SET threads = 1")
            declared = ", ".join(f"{schema.keys[name]} {schema.types[name]}" for name in columns)
            connection.execute(f"CREATE TABLE cells ({declared or 'nothing BOOLEAN'})")
            named = zip(self.spans if columns else (), patterns, strict=False)
            for _, run in groupby(named, lambda pair: _batch(pair[0])):
                spans, files = zip(*run, strict=True)
                selected, values = schema.selection(spans[0].part, columns)
                connection.execute(
                    f"INSERT INTO cells SELECT {selected} FROM {spans[0].source}", [*values, list(files)]
                )
        return connection

    def table(self) -> Table:
        """Its errors give the rows' numbers in the whole table."""
        _sweeper.note(self.length * self.width)
        fetch = partial(self.column, self._load(self.columns))
        return Table(self.schema.name, self.schema.headers, self.length, fetch)

    def column(self, loaded: DuckDBPyConnection | None, position: int) -> Column:
        name, numbers = list(self.schema.types)[position], range(self.start + 1, self.start + self.length + 1)
        return self.schema.column(
            name, loaded if loaded and name in self.columns else self._load([name]), numbers
        )

    def firsts(self, labelled: Sequence[str], filled: Sequence[str]) -> dict[tuple[str, str | None], int]:
        """The first row with each label of the `labelled` columns, and with any value of the `filled` ones."""
        connection, found = self._load([*labelled, *filled]), {}
        for name in (*labelled, *filled):
            label = f"{self.schema.keys[name]}::VARCHAR" + ("" if name in labelled else " <> 'nan'")
            for text, row in connection.sql(f"SELECT {label}, min(rowid) FROM cells GROUP BY 1").fetchall():
                found[name, text] = self.start + row
        return found

    def chosen(self, rows: Array) -> dict[str, Column]:
        """Its columns, with only the rows at these rising positions in the whole table."""
        connection = self._load(self.columns)
        connection.register("chosen", {"row": rows - self.start})
        connection.execute(
            "CREATE OR REPLACE TABLE cells AS FROM cells WHERE rowid IN (FROM chosen) ORDER BY rowid"
        )
        return {name: self.schema.column(name, connection, (rows + 1).tolist()) for name in self.columns}


def _batch(span: RowRange) -> object:
    """Equal for neighbours that one query can read: whole files with the same columns."""
    return (span.part.columns, span.part.folders) if len(span.rows) == span.part.length else object()


class Stored:
    """What the files' footers say of a table."""

    def __init__(self, name: str, parts: Sequence[Part], folders: Sequence[object] = ()) -> None:
        self.schema, self.length = _schema(name, parts), sum(part.length for part in parts)
        self._parts, self._folders = parts, folders  # temporary folders last as long as this object

    def followed_by(self, name: str, others: Sequence[Stored]) -> Stored:
        tables = [self, *others]
        return Stored(name, [part for table in tables for part in table._parts], tables)

    def table(self) -> Table:
        """All the rows. Each column is read when it is first asked for."""
        spans = tuple(RowRange(part, range(part.length)) for part in self._parts)
        fetch = partial(Piece(self.schema, (), spans, 0).column, None)
        return Table(self.schema.name, self.schema.headers, self.length, fetch, stored=self)

    @cached_property
    def _footers(self) -> tuple[list[RowRange], Counter[str]]:
        """The row groups in order, and how many values each column has in all."""
        groups, counts = [], Counter[str]()
        paths = [part.path for part in self._parts]
        with parquet_database(self.schema.name, paths) as (connection, patterns):
            for part, pattern in zip(self._parts, patterns, strict=True):
                query = "SELECT row_group_id, row_group_num_rows, path_in_schema, num_values FROM parquet_metadata(?)"
                lengths = {}
                for group, rows, path, values in connection.execute(query, [pattern]).fetchall():
                    lengths[group] = rows
                    counts[path if path in self.schema.types else path.partition(", ")[0]] += values
                ends = np.cumsum([0, *(lengths[group] for group in sorted(lengths))]).tolist()
                groups += [RowRange(part, range(a, b)) for a, b in pairwise(ends) if b > a]
        return groups, counts

    @property
    def has_lists(self) -> bool:
        return any(map(self.schema.is_list, self.schema.types))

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
            if spans and self.schema.is_list(name):
                return Piece(self.schema, (), spans, 0).column(None, position)
            return column_of(TablePlace(self.schema.name, name), np.zeros(len(spans)))

        return Table(self.schema.name, self.schema.headers, len(spans), fetch)

    def pieces(self, columns: Sequence[str], most_bytes: float) -> list[Piece]:
        """Whole row groups where they fit, since a part of one costs nearly as much to read."""
        width = max(math.ceil(self.bytes_of(columns) / 8 / self.length), 1)
        most = max(int(most_bytes / 8 / width), 1)
        pieces, spans, start, length = [], list[RowRange](), 0, 0
        for span in self._at_most(most):
            if length + len(span.rows) > most:
                pieces.append(Piece(self.schema, tuple(columns), tuple(spans), start, width))
                spans, start, length = [], start + length, 0
            length += len(span.rows)
            if spans and spans[-1].part is span.part:
                span = replace(span, rows=range(spans.pop().rows.start, span.rows.stop))
            spans.append(span)
        return [*pieces, Piece(self.schema, tuple(columns), tuple(spans), start, width)]

    def _at_most(self, most: int) -> Iterator[RowRange]:
        for group in self._footers[0]:
            count = math.ceil(len(group.rows) / most)
            ends = [len(group.rows) * part // count for part in range(count + 1)]
            yield from (replace(group, rows=group.rows[a:b]) for a, b in pairwise(ends))


def _schema(name: str, parts: Sequence[Part]) -> Schema:
    """A column whose parts differ in type has the type that holds them all."""
    headings = list(dict.fromkeys(part.names for part in parts))
    names, layouts = merged_headers(headings)
    if repeated := [column for column, count in Counter(names).items() if count > 1]:
        raise FormatError(f"{name} has two columns named {repeated[0]}; rename one")
    positions = {
        heading: {names[at]: own for at, own in layout.items()}
        for heading, layout in zip(headings, layouts, strict=True)
    }
    kinds: dict[str, dict[str, None]] = {column: {} for column in names}
    for part in {(part.columns, part.names): part for part in parts}.values():
        for column, at in positions[part.names].items():
            kinds[column][part.columns[at][1] if at < len(part.columns) else "VARCHAR"] = None
    return Schema(name, {column: _common_type(name, list(own)) for column, own in kinds.items()}, positions)


def _common_type(name: str, kinds: Sequence[str]) -> str:
    if len(kinds) == 1:
        return kinds[0]
    with parquet_database(name, []) as (connection, _):
        union = " UNION ALL ".join(f"SELECT NULL::{kind}" for kind in kinds)
        return str(connection.execute(f"DESCRIBE {union}").fetchall()[0][1])


def read_parquet(path: Path) -> Table:
    name, folders = str(path), []
    if not path.exists():
        read_bytes(path)  # raises the usual message
    if path.suffix.lower() == ".gz":
        folders.append(TemporaryDirectory())
        content, path = read_bytes(path), Path(folders[0].name, "unpacked.parquet")
        path.write_bytes(content)
    return Stored(name, parts_of(name, path), folders).table()
