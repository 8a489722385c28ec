"""Finding the table in rows as people save them: under titles, among empty rows, on any sheet."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from plates import limits
from plates.data.reading.columns import ArrayColumn, TablePlace
from plates.data.reading.spelling import MISSING, Locale, amount_of, evident_mark, loosely, text_of
from plates.data.reading.table import Table
from plates.errors import DataError, FormatError, LimitError, PlatesError
from plates.runtime.arrays import within_limit

HEAD_ROWS = 100  # that are searched for the header and show how the file is written

_NOTE = re.compile(r"(data |foot)?(notes?|sources?|n\.?b\.?|remarks?|legend|key)\s*\d*\s*:", re.IGNORECASE)
_FOOTNOTE = re.compile(r"(\*+|†|#|©) ?\S+ ")
_TOTAL = re.compile(r"(grand )?(totals?|sum)\s*:?", re.IGNORECASE)


def header_position(source: str, head: Sequence[Sequence[str]], names: Collection[str]) -> int:
    """The row with the most of these names; failing that, the first that looks like no title."""
    filled = [sum(map(bool, row)) for row in head]
    if not any(filled):
        raise DataError(f"{source} is empty; a table needs a header row that names its columns")
    matches = _matches(head, names)
    if any(matches):
        return matches.index(max(matches))
    rows = [position for position, count in enumerate(filled) if count]
    width = max(filled[position] for position in rows[len(rows) // 2 :])
    candidates = [position for position in rows if _may_be_header(head[position], filled[position], width)]
    for position, following in pairwise(candidates):
        if any(map(_is_number, head[following])):
            continue
        # Text, an empty row, text, then numbers: the first text was a preamble.
        below = head[following + 1] if following + 1 < len(head) else ()
        preamble = not filled[following - 1] and any(map(_is_number, below))
        if preamble and position < 10:
            return following
    return (candidates or rows)[0]


def _matches(head: Sequence[Sequence[str]], names: Collection[str]) -> list[int]:
    wanted = {loosely(name) for name in names}
    return [len(wanted.intersection(map(loosely, row))) for row in head] if wanted else []


def _may_be_header(row: Sequence[str], filled: int, width: int) -> bool:
    if row[0].endswith(":") or row[0].startswith("# "):
        return False
    return 2 * filled > width or (not row[0] and filled == width - 1)


def _is_number(text: str) -> bool:
    return amount_of(text, ".") is not None or amount_of(text, ",") is not None


def body_rows(rows: Iterable[tuple[int, Sequence[Any]]], width: int) -> tuple[list[int], list[Sequence[Any]]]:
    """Row numbers and rows. Empty rows are skipped, but inside a single column they are missing values."""
    numbers, kept, end = [], [], 0
    for number, row in rows:
        empty = not any(map(text_of, row))
        if not empty or width == 1:
            numbers.append(number)
            kept.append([""] if empty else row)
        if not empty or (width == 1 and row == [""]):  # a quoted blank is meant, even at the end
            end = len(kept)
    return numbers[:end], kept[:end]


def notes_start(rows: Sequence[Sequence[str]]) -> int:
    """Where the notes under a table begin among its last rows; their number if there are none.

    Notes begin with a word such as "Source:" or a footnote's mark, or are lone texts below an empty row.
    """
    start = len(rows)
    for at in reversed(range(1, len(rows))):
        filled = [text for text in rows[at] if text]
        if not filled:
            continue
        above = [row for row in rows[:at] if any(row)]
        if not above or any(filled[0] in row for row in above):
            break
        lone = len(filled) == 1 and not _is_number(filled[0]) and filled[0] not in MISSING
        if _NOTE.match(filled[0]) or (lone and _FOOTNOTE.match(filled[0])):
            start = at
        elif not lone:
            break
        elif not any(rows[at - 1]) and any(" " in text for row in rows[at:] for text in row):
            table_above = sum(map(bool, above[-1])) > 1 or any(map(_is_number, above[-1]))
            start = at if table_above else start
    return start


def refuse_totals(table: Table, last_row: Sequence[str]) -> Table:
    """A last row that sums the others must not pass for one more observation."""
    title = next((position for position, text in enumerate(last_row) if text), 0)
    if table.length < 3 or not _TOTAL.fullmatch(last_row[title]):
        return table
    for position in range(title + 1, len(table.headers)):
        try:
            numbers = table.column(position).numbers
        except DataError:
            continue
        if math.isclose(np.nansum(numbers[:-1]), numbers[-1], rel_tol=1e-3):
            raise table.column(position).fault(table.length - 1, "this row holds totals, not data; delete it")
    return table


def read_workbook(source: str, content: bytes, names: Collection[str] = ()) -> Table:
    """The first visible sheet that has some of these names, or else the first that has rows."""
    sheets, count = _sheets(source, content)
    heads = {name: [list(map(text_of, row)) for row in rows[:HEAD_ROWS]] for name, rows in sheets.items()}
    chosen = max(sheets, key=lambda name: (any(_matches(heads[name], names)), len(sheets[name]) > 1))
    name = source if count == 1 else f"{source}, sheet {chosen}"
    top = header_position(name, heads[chosen], names)
    used = [position for position, header in enumerate(heads[chosen][top]) if header]
    headers = tuple(heads[chosen][top][position] for position in used)
    body = sheets[chosen][top + 1 :]
    last = [list(map(text_of, row)) for row in body[-HEAD_ROWS:]]
    body = body[: len(body) - len(last) + notes_start(last)]
    below = (tuple(row[position] for position in used) for row in body)
    numbers, rows = body_rows(enumerate(below, top + 2), len(used))
    columns = [
        ArrayColumn(
            TablePlace(name, header, numbers),
            np.fromiter((None if row[position] == "" else row[position] for row in rows), object, len(rows)),
        )
        for position, header in enumerate(headers)
    ]
    seen = evident_mark(cell for row in rows[:HEAD_ROWS] for cell in row if isinstance(cell, str))
    for column in columns:
        column.locale = Locale(seen or ".", seen)
    reread = partial(read_workbook, source, content)
    remark = f"rows from the sheet {chosen}" if count > 1 else ""
    table = Table(name, headers, len(rows), columns.__getitem__, reread, remark=remark)
    return refuse_totals(table, [text_of(cell) for cell in rows[-1]] if rows else [])


def _sheets(source: str, content: bytes) -> tuple[dict[str, list[list[Any]]], int]:
    """The visible sheets, and how many sheets there are in all."""
    import zipfile

    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        if zipfile.is_zipfile(io.BytesIO(content)):
            unpacked = sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())
            if unpacked > limits.file_bytes:
                raise LimitError(
                    f"{source} unpacks to more than {limits.file_bytes:,} bytes; save it as Parquet"
                )
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
        sheets = {
            name: _cells(source, book.get_sheet_by_name(name, load_merged_cells=False))
            for name in visible or book.sheet_names
        }
    except PlatesError:
        raise
    except (CalamineError, zipfile.BadZipFile, OSError, ValueError) as error:
        raise FormatError(f"cannot read {source} as a workbook: {error}") from error
    return sheets or {"": []}, len(book.sheet_names)


def _cells(source: str, sheet: Any) -> list[list[Any]]:
    """From A1 on, with a failed formula as its text, such as "#DIV/0!"."""
    from python_calamine import CellError

    last_row, last_column = sheet.end or (0, 0)
    within_limit(
        (last_row + 1) * (last_column + 1), f"{source}, sheet {sheet.name}, from A1 to its last cell,"
    )
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    return [[cell.value if type(cell) is CellError else cell for cell in row] for row in rows]
