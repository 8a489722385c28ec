"""Parquet files, read in pieces by any process that sees them. A table that is held is one piece."""

from __future__ import annotations

import gc
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby, pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np

from plates.data.reading.columns import ArrayColumn, Column, TablePlace, column_of
from plates.data.reading.database import DatabaseColumn, parquet_database, quoted
from plates.data.reading.spelling import text_of
from plates.data.reading.table import PARQUET_SUFFIXES, Table
from plates.errors import FormatError
from plates.runtime.arrays import Array
from plates.runtime.files import read_bytes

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


@dataclass(frozen=True)
class Schema:
    name: str  # for messages
    types: Mapping[str, str]  # of the columns of all parts together
    partitioned: bool  # whether folders such as year=2020 make columns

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
        cast = "::DOUBLE" if kind.startswith("DECIMAL") else ""
        if not cast and not _NUMERIC.fullmatch(kind):
            return DatabaseColumn(place, connection, key)
        numbers = connection.sql(f"SELECT {key}{cast} AS x FROM cells").fetchnumpy()["x"]
        filled = np.ma.filled(numbers.astype(float), np.nan) if np.ma.is_masked(numbers) else numbers
        return ArrayColumn(place, np.asarray(filled))


@dataclass(frozen=True)
class Span:
    """Some rows of one file."""

    path: Path
    rows: range
    file_bytes: int
    whole: bool = False  # whether they are all of its rows


@dataclass(frozen=True)
class Piece:
    schema: Schema
    columns: tuple[str, ...]  # those that are read together; any other is read when it is asked for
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
            if self.columns:  # one piece of many, which threads read side by side
                connection.execute("SET threads = 1")
            declared = [f"{schema.keys[name]} {schema.types[name]}" for name in columns] or [
                "nothing BOOLEAN"
            ]
            connection.execute(f"CREATE TABLE cells ({', '.join(declared)})")
            named = zip(self.spans if columns else (), patterns, strict=False)
            for _, run in groupby(named, lambda pair: pair[0].whole or pair[0]):
                spans, files = zip(*run, strict=True)
                source = _source(schema.partitioned, None if spans[0].whole else spans[0].rows)
                present = {name.casefold() for name in _types(connection, source, files)}
                selected = ", ".join(
                    quoted(name) if name.casefold() in present else "NULL" for name in columns
                )
                connection.execute(f"INSERT INTO cells SELECT {selected} FROM {source}", {"files": files})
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


def _source(partitioned: bool, rows: range | None = None) -> str:
    """SQL for the rows of `$files`, or for some rows of one file."""
    files = f"read_parquet($files, union_by_name = true, hive_partitioning = {partitioned}"
    if rows is None:
        return f"{files})"
    return f"{files}, file_row_number = true) WHERE file_row_number BETWEEN {rows.start} AND {rows.stop - 1}"


def _types(connection: DuckDBPyConnection, source: str, files: Sequence[str]) -> dict[str, str]:
    return {
        row[0]: row[1] for row in connection.execute(f"DESCRIBE FROM {source}", {"files": files}).fetchall()
    }


class Stored:
    """What the files' footers say of a table."""

    def __init__(self, path: Path) -> None:
        paths = [part.resolve() for part in _paths(path)]
        if path.suffix.lower() == ".gz":
            self._folder = TemporaryDirectory()  # removed with this object
            paths = [Path(self._folder.name, "unpacked.parquet")]
            paths[0].write_bytes(read_bytes(path))
        with parquet_database(str(path), paths) as (connection, patterns):
            self.schema = Schema(
                str(path), _types(connection, _source(path.is_dir()), patterns), path.is_dir()
            )
            query = "SELECT file_name, num_rows FROM parquet_file_metadata(?)"
            lengths = dict(connection.execute(query, [patterns]).fetchall())
        self._files = tuple(
            Span(part, range(lengths[str(part)]), part.stat().st_size, True) for part in paths
        )
        self.length = sum(len(file.rows) for file in self._files)

    def table(self) -> Table:
        """All the rows. Each column is read when it is first asked for."""
        fetch = partial(Piece(self.schema, (), self._files, 0).column, None)
        return Table(self.schema.name, self.schema.headers, self.length, fetch, stored=self)

    @cached_property
    def _footers(self) -> tuple[list[Span], Counter[str]]:
        """The row groups in order, and how many values each column has in all."""
        groups, counts = [], Counter[str]()
        with parquet_database(self.schema.name, [file.path for file in self._files]) as (
            connection,
            patterns,
        ):
            for file, pattern in zip(self._files, patterns, strict=True):
                query = "SELECT row_group_id, row_group_num_rows, path_in_schema, num_values FROM parquet_metadata(?)"
                lengths = {}
                for group, rows, path, values in connection.execute(query, [pattern]).fetchall():
                    lengths[group] = rows
                    counts[path if path in self.schema.types else path.partition(", ")[0]] += values
                ends = np.cumsum([0, *(lengths[group] for group in sorted(lengths))]).tolist()
                groups += [Span(file.path, range(a, b), file.file_bytes) for a, b in pairwise(ends) if b > a]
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


def _paths(path: Path) -> list[Path]:
    """The file itself, or a folder's parts with "part-2" before "part-10"."""
    if not path.is_dir():
        return [path]
    parts = [
        part
        for part in path.rglob("*")
        if part.suffix.lower() in PARQUET_SUFFIXES
        and part.is_file()
        and not any(name.startswith((".", "_")) for name in part.relative_to(path).parts)
    ]
    if not parts:
        raise FormatError(f"{path} is a folder with no .parquet files; name a table or a folder of parts")
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(part)))


def read_parquet(path: Path) -> Table:
    if not path.exists():
        read_bytes(path)  # raises the usual message
    return Stored(path).table()
