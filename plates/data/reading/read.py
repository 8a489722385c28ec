"""Tables from files, frames and dictionaries."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence, Sized
from functools import partial
from pathlib import Path
from typing import Any

from plates.data.reading.columns import Column, TablePlace, column_of, library_of
from plates.data.reading.indexes import index_of, is_meant, reordering
from plates.data.reading.spelling import text_of
from plates.data.reading.table import PARQUET_SUFFIXES, Table
from plates.errors import DataError
from plates.runtime.files import format_suffix, read_bytes, read_text

_IN_MEMORY = "the table"


def read_table(source: Any) -> Table:
    """A path (CSV, TSV, Parquet, a folder of Parquet parts, xlsx), a pandas or polars frame, or a dict.

    Arrays in memory are not copied.
    """
    if isinstance(source, Table):
        return source
    if isinstance(source, str | os.PathLike):
        return _read_file(Path(os.path.expanduser(source)))
    if isinstance(source, Mapping):
        return _from_columns(source)
    library = library_of(source)
    if library and hasattr(source, "to_frame") and not hasattr(source, "columns"):
        source = source.to_frame()
    if library == "pandas" and hasattr(source, "columns"):
        return _from_pandas(source)
    if library == "polars":
        frame = source.collect() if hasattr(source, "collect") else source
        return _from_columns(frame.to_dict())
    if isinstance(source, list | tuple) and source and all(isinstance(row, Mapping) for row in source):
        headers = dict.fromkeys(header for row in source for header in row)
        return _from_columns({header: [row.get(header) for row in source] for header in headers})
    raise DataError(
        f"a table is a path, a pandas or polars frame or a dict of columns, not a {type(source).__name__};"
        " name the variable that the values belong to, as in {'x': values}"
    )


def _read_file(path: Path) -> Table:
    suffix = format_suffix(path)
    if suffix in PARQUET_SUFFIXES or os.path.isdir(path):
        from plates.data.reading.parquet import read_parquet

        return read_parquet(path)
    if suffix in (".xlsx", ".xlsm", ".xls", ".ods"):
        from plates.data.reading.grids import read_workbook

        return read_workbook(str(path), read_bytes(path))
    from plates.data.reading.delimited import read_delimited

    return read_delimited(str(path), read_text(path))


def is_sequence(value: object) -> bool:
    """Whether Python data holds several cells rather than being one."""
    return type(value) is list or (
        isinstance(value, Sized)
        and not isinstance(value, str | bytes | Mapping | set | frozenset)
        and getattr(value, "ndim", 1) > 0
    )


def _from_columns(columns: Mapping[Any, Any]) -> Table:
    """A single value fills its column."""
    headers, values = tuple(map(text_of, columns)), list(columns.values())
    lengths = {
        len(cells): header for header, cells in zip(headers, values, strict=True) if is_sequence(cells)
    }
    if len(lengths) > 1:
        found = ", ".join(f"{header} has {length:,}" for length, header in lengths.items())
        raise DataError(f"the columns of a table must be equally long, but {found}")
    length = next(iter(lengths), 1)
    values = [cells if is_sequence(cells) else [cells] * length for cells in values]
    index = next((own for own in map(index_of, values) if own is not None), None)
    values = [_lined_up(header, cells, index) for header, cells in zip(headers, values, strict=True)]
    return Table(_IN_MEMORY, headers, length, partial(_column, headers, values.__getitem__), index=index)


def _lined_up(header: str, cells: Any, index: Any) -> Any:
    """A series in the order of the table's first."""
    if (own := index_of(cells)) is None or own.equals(index):
        return cells
    if (order := reordering(index, own)) is None and is_meant(own) and is_meant(index):
        raise DataError(
            f"the series {header} has other labels than the table's first; join them, as pandas.concat does"
        )
    return cells if order is None else cells.iloc[order]


def _column(headers: Sequence[str], cells_of: Callable[[int], Any], position: int) -> Column:
    return column_of(TablePlace(_IN_MEMORY, headers[position]), cells_of(position))


def _from_pandas(frame: Any) -> Table:
    """A named index counts as a column."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    index = index_of(frame)
    if named:
        frame = frame.reset_index(named)
    names, unique = frame.columns.tolist(), frame.columns.is_unique
    headers = tuple(map(text_of, names))
    fetch = partial(_column, headers, lambda at: frame[names[at]] if unique else frame.iloc[:, at])
    return Table(_IN_MEMORY, headers, len(frame), fetch, index=index)
