"""Parquet and long delimited files, through duckdb. It loads no extension and opens no other file."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from plates.data.reading.columns import Column, Provenance, factorised
from plates.data.reading.spelling import MISSING, Locale, text_of, unguarded
from plates.errors import FormatError
from plates.runtime.arrays import Array

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_FEW_ROWS = 50_000  # Python finds the distinct texts of fewer sooner than three queries do


def connect(*paths: Path) -> DuckDBPyConnection:
    """A database in memory that can reach only these files and folders."""
    import duckdb

    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
        }
    )
    connection.execute("SET enable_progress_bar = false")
    connection.execute("SET allowed_directories = ?", [sorted({str(path.parent) for path in paths})])
    connection.execute("SET enable_external_access = false")
    return connection


def quoted(name: str) -> str:
    """An SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


class DatabaseColumn(Column):
    """A column of the table `cells`, read as text."""

    def __init__(
        self, place: Provenance, connection: DuckDBPyConnection, name: str, locale: Locale | None = None
    ) -> None:
        self.place, self._connection, self._text = place, connection, f"{quoted(name)}::VARCHAR"
        self.locale, self._delimited = locale or Locale(), locale is not None

    def __getstate__(self) -> dict[str, Any]:
        """A connection cannot be pickled, but all that is ever asked of it can."""
        return {**vars(self), "plain": self.plain, "texts": self.texts, "_connection": None}

    def _select(self, expression: str, rest: str = "") -> Array:
        with self._connection.cursor() as cursor:  # a relation does not keep its connection alive
            return np.asarray(cursor.sql(f"SELECT {expression} AS x FROM cells {rest}").fetchnumpy()["x"])

    @cached_property
    def plain(self) -> Array | None:
        """Only what `amount_of` and `label_of` would read alike; any other spelling is left to them."""
        text = self._text
        spelled = text if self.locale.mark == "." else f"replace(replace({text}, '.', '!'), ',', '.')"
        missing = ", ".join(f"'{mark}'" for mark in sorted(MISSING))
        lax = f"contains({text}, '_') OR contains({text}, '+-')"  # which duckdb would cast
        number = f"CASE WHEN NOT ({lax}) THEN nullif(try_cast({spelled} AS DOUBLE), 'nan') END"
        other = f"CASE WHEN {text} IS NULL OR trim({text}) IN ({missing}) THEN 'nan' ELSE 'inf' END::DOUBLE"
        query = f"coalesce({number}, {other})"
        if np.isinf(self._select(query, "LIMIT 100")).any():
            return None
        numbers = self._select(query)
        if np.isinf(numbers).any():
            return None
        integer = f"try_cast({text} AS BIGINT)::VARCHAR = {text}"
        whole = (numbers == np.rint(numbers)).all() and np.abs(numbers).max(initial=0) < 2.0**53
        if whole and len(numbers) and self._select(f"bool_and(coalesce({integer}, false))")[0]:
            return numbers.astype(np.int64)
        return numbers

    def _distinct(self) -> tuple[list[str], Array]:
        cells = self._select(f"coalesce({self._text}, '')", f"LIMIT {_FEW_ROWS}")
        texts, codes = factorised(cells.tolist()) if len(cells) < _FEW_ROWS else self._enumerated()
        return [text_of(unguarded(text) if self._delimited else text) for text in texts], codes

    def _enumerated(self) -> tuple[list[str], Array]:
        cursor = self._connection.cursor()
        distinct = (
            f"SELECT {self._text} FROM cells WHERE {self._text} IS NOT NULL GROUP BY 1 ORDER BY min(rowid)"
        )
        cursor.execute(f"CREATE TEMPORARY TYPE label AS ENUM ({distinct})")
        texts = cursor.sql("SELECT unnest(enum_range(NULL::label)) AS x").fetchnumpy()["x"].tolist()
        codes = cursor.sql(f"SELECT coalesce(enum_code({self._text}::label)::BIGINT, -1) AS x FROM cells")
        return texts, np.asarray(codes.fetchnumpy()["x"])


def load_text(
    body: str, delimiter: str, places: Sequence[Provenance], locale: Locale
) -> tuple[list[Column], int] | None:
    """The columns of rows that have no header and their length, or None unless every row is regular."""
    from tempfile import TemporaryDirectory

    import duckdb

    names = [f"c{position}" for position in range(len(places))]
    visible = f"regexp_matches(concat({', '.join(names)}), '[^\\s\\pZ]')"
    filled = f"CASE WHEN c0 BETWEEN '!' AND '~' THEN true ELSE {visible} END"
    try:
        with TemporaryDirectory() as folder:
            path = Path(folder, "rows.csv")
            path.write_bytes(body.encode())
            connection = connect(path)
            connection.execute(
                "CREATE TABLE cells AS FROM read_csv(?, auto_detect = false, header = false, delim = ?,"
                f" quote = '\"', escape = '\"', columns = ?) WHERE {filled if len(names) > 1 else 'true'}",
                [str(path), delimiter, dict.fromkeys(names, "VARCHAR")],
            )
    except (duckdb.Error, OSError):
        return None
    columns: list[Column] = [
        DatabaseColumn(place, connection, name, locale) for place, name in zip(places, names, strict=True)
    ]
    return columns, len(connection.table("cells"))


@contextmanager
def parquet_database(name: str, parts: Sequence[Path]) -> Iterator[tuple[DuckDBPyConnection, list[str]]]:
    """A database that can reach the parts, and what to call each of them there."""
    import duckdb

    patterns = [re.sub(r"[*?[]", r"[\g<0>]", str(part)) for part in parts]  # names, not globs
    try:
        yield connect(*parts, *map(Path, patterns)), patterns
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        raise FormatError(f"cannot read {name} as Parquet: {cause}") from error
