"""Writing a table that comes in pieces, without ever holding it all."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from plates.data.reading.database import parquet_database
from plates.data.writing.tables import write_table
from plates.errors import FormatError
from plates.runtime.files import format_suffix, whole_file

_PARQUET = (".parquet", ".pq")
_TEXT = (".csv", ".tsv", ".txt", "")


def encoded(columns: Mapping[str, Any], path: str | Path) -> bytes:
    """One piece as a file of its own, in the format that the path names."""
    with TemporaryDirectory() as folder:
        piece = Path(folder, "piece" + format_suffix(path))
        write_table(columns, piece)
        return piece.read_bytes()


def write_pieces(pieces: Iterable[bytes], path: str | Path) -> None:
    """`encoded` pieces with the same columns, as one file: whole or not at all."""
    suffix = format_suffix(path)
    if suffix not in (*_PARQUET, *_TEXT):
        raise FormatError(
            f"cannot write {path} piece by piece, as so many rows need: use .parquet, .csv or .tsv"
        )
    with whole_file(path) as draft:
        (_join_parquet if suffix in _PARQUET else _join_text)(pieces, draft)


def _join_text(pieces: Iterable[bytes], draft: Path) -> None:
    with draft.open("wb") as file:
        for number, piece in enumerate(pieces):
            start = piece.index(b"\n") + 1 if number else 0
            while piece.count(b'"', 0, start) % 2:  # a line end inside a quoted header
                start = piece.index(b"\n", start) + 1
            file.write(piece[start:])


def _join_parquet(pieces: Iterable[bytes], draft: Path) -> None:
    parts = []
    for number, piece in enumerate(pieces):
        parts.append(draft.with_name(f"{number}.parquet"))
        parts[-1].write_bytes(piece)
    with parquet_database("the answers", parts) as (connection, patterns):
        connection.execute("SET threads = 1")  # so that rows are not held back to keep their order
        target = str(draft).replace("'", "''")
        source = "FROM read_parquet($parts, union_by_name = true, hive_partitioning = false)"
        connection.execute(f"COPY ({source}) TO '{target}' (FORMAT parquet)", {"parts": patterns})
