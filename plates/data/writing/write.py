"""Writing tables that read back as they were, and in which a label is never a formula."""

from __future__ import annotations

import csv
import datetime
import io
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from plates.data.reading.columns import array_of, factorised
from plates.data.reading.database import connect, parquet_database, quoted
from plates.data.reading.spelling import guarded, text_of
from plates.data.reading.table import PARQUET_SUFFIXES
from plates.errors import FormatError
from plates.runtime.arrays import Array, within_limit
from plates.runtime.files import format_suffix, whole_file, write_whole

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": "\t", "": ","}
_WORTH_A_DATABASE = 200_000  # cells that Python writes in the time that duckdb takes to start
_MOST_COLUMNS = 3_000  # past which Python is sooner, as the time of duckdb grows with their square
_PARQUET_COLUMNS = 60_000
_TEXT_BYTES = 64  # of memory for each cell, while its digits are read, decoded and joined
_CREATED = datetime.datetime(2000, 1, 1)  # of every workbook, so that equal tables are equal files
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_576, 16_384, 32_767


def write_table(columns: Mapping[str, Any], path: str | Path | None = None) -> str | None:
    """Write .csv, .tsv, .parquet, .xlsx or .json, each optionally .gz; with no path, return CSV text.

    None and NaN are blanks.
    """
    arrays = {str(name): _typed(cells) for name, cells in columns.items()}
    if len({array.shape for array in arrays.values()}) > 1 or any(
        array.ndim != 1 for array in arrays.values()
    ):
        raise FormatError("the columns of a table must be equally long lists of single values")
    if path is None:
        return _delimited(arrays, ",")
    suffix = format_suffix(path)
    if suffix in _DELIMITERS:
        write_whole(path, _delimited(arrays, _DELIMITERS[suffix]))
    elif suffix == ".json":
        write_whole(path, _json(arrays))
    elif suffix in PARQUET_SUFFIXES:
        with whole_file(path) as draft:
            _copy(arrays, draft, "FORMAT parquet", guard=False)
    elif suffix == ".xlsx":
        from xlsxwriter.exceptions import FileCreateError

        with whole_file(path) as draft:
            try:
                _write_workbook(arrays, draft)
            except FileCreateError as error:
                raise error.args[0] from None  # the system's own error, which `whole_file` explains
    else:
        raise FormatError(f"cannot write a table as {suffix}: use .csv, .tsv, .parquet, .xlsx or .json")
    return None


def _typed(cells: Any) -> Array:
    """Numbers as int64 or float64, truth values, or objects."""
    array = array_of(cells)
    if array.dtype == object and array.ndim == 1 and set(map(type, array)) <= {float, type(None)}:
        return array.astype(float)
    kinds: dict[str, type] = {"i": np.int64, "u": np.int64, "f": np.float64, "b": np.bool_}
    return np.asarray(array, kinds.get(array.dtype.kind, object), order="C")


def _length(arrays: Mapping[str, Array]) -> int:
    return len(next(iter(arrays.values()), ()))


def _coded_texts(array: Array, guard: bool) -> tuple[list[str], Array]:
    cells, codes = factorised(array.tolist())
    texts = [cell if isinstance(cell, str) else text_of(cell) for cell in cells]
    return (list(map(guarded, texts)) if guard else texts), codes


def _cells(array: Array) -> list[Any]:
    """Python values, with None for a blank."""
    if array.dtype.kind == "f":
        return list(np.where(np.isnan(array), np.array(None), array).tolist())
    cells = array.tolist()
    if array.dtype == object:
        cells = [cell.item() if isinstance(cell, np.generic) else cell for cell in cells]
    return [None if cell != cell else cell for cell in cells]


def _delimited(arrays: Mapping[str, Array], delimiter: str) -> str:
    within_limit(_length(arrays) * len(arrays), "this table as text", _TEXT_BYTES)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(guarded, arrays))
    if _length(arrays) * len(arrays) > _WORTH_A_DATABASE and len(arrays) <= _MOST_COLUMNS:
        with TemporaryDirectory() as folder:
            path = Path(folder, "rows.csv")
            blank = "NA" if len(arrays) == 1 else ""  # an empty last line would be lost
            _copy(arrays, path, f"FORMAT csv, HEADER false, DELIMITER '{delimiter}', NULLSTR '{blank}'", True)
            return text.getvalue() + path.read_bytes().decode()
    columns = []
    for array in arrays.values():
        if array.dtype.kind in "if":
            columns.append(_cells(array))
        else:
            texts, codes = _coded_texts(array, guard=True)
            columns.append([texts[code] for code in codes.tolist()])
    writer.writerows(zip(*columns, strict=True))
    return text.getvalue()


def _copy(arrays: Mapping[str, Array], path: Path, options: str, guard: bool) -> None:
    import duckdb

    if not arrays:
        raise FormatError("cannot write a table with no columns as Parquet")
    if len(arrays) > _PARQUET_COLUMNS:
        raise FormatError(
            f"{len(arrays):,} columns would take minutes or hours to write as Parquet: write .csv"
        )
    cells, selected = {}, []
    for position, (name, array) in enumerate(arrays.items()):
        key = f"c{position}"
        cells[key], expression = array, key
        if array.dtype == object:
            texts, codes = _coded_texts(array, guard)
            cells[key], expression = np.array(texts, object)[codes], f"nullif({key}::VARCHAR, '')"
        selected.append(f"{expression} AS {key if guard else quoted(name)}")
    connection = connect(path)
    try:
        connection.register("cells", cells)
        target = str(path).replace("'", "''")
        connection.execute(f"COPY (SELECT {', '.join(selected)} FROM cells) TO '{target}' ({options})")
    except duckdb.Error as error:
        raise FormatError(f"cannot write the table: {error}") from error


def _json(arrays: Mapping[str, Array]) -> str:
    """A list for each column. JSON has no infinity, so that is text."""
    columns = {
        name: [str(cell) if cell in (np.inf, -np.inf) else cell for cell in _cells(array)]
        for name, array in arrays.items()
    }
    return json.dumps(columns, ensure_ascii=False, default=str) + "\n"


def _write_workbook(arrays: Mapping[str, Array], path: Path) -> None:
    import xlsxwriter

    if _length(arrays) >= _SHEET_ROWS or len(arrays) > _SHEET_COLUMNS:
        raise FormatError(
            f"a sheet holds at most {_SHEET_ROWS - 1:,} rows and {_SHEET_COLUMNS:,} columns; write .csv or .parquet"
        )
    with xlsxwriter.Workbook(str(path), {"constant_memory": True, "tmpdir": str(path.parent)}) as book:
        book.set_properties({"created": _CREATED})
        sheet = book.add_worksheet()
        rows = zip(*([name, *_cells(array)] for name, array in arrays.items()), strict=True)
        for row, cells in enumerate(rows):
            for column, cell in enumerate(cells):
                if type(cell) in (int, float) and abs(cell) < (2**53 if type(cell) is int else np.inf):
                    sheet.write_number(row, column, cell)
                elif cell is not None:
                    text = cell if isinstance(cell, str) else text_of(cell)
                    if len(text) > _CELL_CHARACTERS:
                        raise FormatError(
                            f"row {row + 1} has a text too long for a sheet; write .csv instead"
                        )
                    sheet.write_string(row, column, text)


# Tables that come in pieces, and are never held whole.


def encoded(columns: Mapping[str, Any], path: str | Path) -> bytes:
    """One piece as a file of its own, in the format that the path names."""
    with TemporaryDirectory() as folder:
        piece = Path(folder, "piece" + format_suffix(path))
        write_table(columns, piece)
        return piece.read_bytes()


def write_pieces(pieces: Iterable[bytes], path: str | Path) -> None:
    """`encoded` pieces with the same columns, as one file: whole or not at all."""
    suffix = format_suffix(path)
    if suffix not in (*PARQUET_SUFFIXES, *_DELIMITERS):
        raise FormatError(
            f"cannot write {path} piece by piece, as so many rows need: use .parquet, .csv or .tsv"
        )
    with whole_file(path) as draft:
        (_join_parquet if suffix in PARQUET_SUFFIXES else _join_text)(pieces, draft)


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
