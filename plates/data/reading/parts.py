"""The Parquet files of a table, and what their footers and folders say of their columns."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from plates.data.reading.database import parquet_database
from plates.data.reading.table import PARQUET_SUFFIXES
from plates.errors import FormatError
from plates.runtime.frozen import frozen

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@frozen
class Part:
    path: Path
    file_bytes: int
    length: int
    columns: tuple[tuple[str, str], ...]  # the name and type of each, in order
    folders: tuple[tuple[str, str | None], ...]  # further columns, from folders such as year=2020

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in (*self.columns, *self.folders))


def parts_of(name: str, path: Path) -> list[Part]:
    """Of a file or a folder. duckdb would rename a column `x` beside `X`, so names come from the footers."""
    paths = _paths(path)
    real = [part.resolve() for part in paths]
    with parquet_database(name, real) as (connection, patterns):
        query = "SELECT file_name, num_rows FROM parquet_file_metadata(?)"
        lengths = dict(connection.execute(query, [patterns]).fetchall())
        fields = defaultdict(list)
        query = (
            "SELECT file_name, name, num_children, type, converted_type, logical_type FROM parquet_schema(?)"
        )
        for file, *field in connection.execute(query, [list(dict.fromkeys(patterns))]).fetchall():
            fields[file].append(tuple(field))
        parts, described = [], dict[Any, tuple[tuple[str, str], ...]]()
        for written, file, pattern in zip(paths, real, patterns, strict=True):
            if (schema := tuple(fields[str(file)])) not in described:
                query = "DESCRIBE FROM read_parquet(?, hive_partitioning = false)"
                types = [row[1] for row in connection.execute(query, [pattern]).fetchall()]
                described[schema] = tuple(zip(_outermost(schema), types, strict=True))
            columns = described[schema]
            folders = _folders(written.relative_to(path).parts[:-1], [own for own, _ in columns])
            parts.append(Part(file, file.stat().st_size, lengths[str(file)], columns, folders))
    return parts


def _outermost(fields: Sequence[tuple[Any, ...]]) -> list[str]:
    """The columns' names, from a footer's tree of fields in preorder."""
    names, nested = [], 0
    for name, children, *_ in fields[1:]:
        if not nested:
            names.append(name)
        nested += (children or 0) - (nested > 0)
    return names


def _folders(names: Sequence[str], taken: Sequence[str]) -> tuple[tuple[str, str | None], ...]:
    pairs = (map(unquote, name.split("=", 1)) for name in names if "=" in name)
    return tuple((key, None if value == _NO_VALUE else value) for key, value in pairs if key not in taken)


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
