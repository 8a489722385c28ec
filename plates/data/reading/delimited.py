"""CSV and its relatives. Only the delimiter and the header row are guessed; every cell is text."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain, islice
from typing import Any

from plates.data.reading import database
from plates.data.reading.columns import Column, TablePlace, TextColumn
from plates.data.reading.grids import HEAD_ROWS, body_rows, header_position, notes_start, refuse_totals
from plates.data.reading.spelling import Locale, evident_mark, loosely, number_of, text_of, unguarded
from plates.data.reading.table import Table
from plates.errors import DataError
from plates.language.diagnostics import counted
from plates.runtime.frozen import frozen

_DELIMITERS = "\t;,|"
_NO_DELIMITER = "\x1f"
_HEAD_CHARACTERS = 2**20
_WORTH_A_DATABASE = 400_000  # characters that Python reads in the time that duckdb takes to start
_WORTH_SPLITTING = 2**22  # characters up to which `split` is the quicker, or four times as many of few labels
_DECIMAL_COMMA = re.compile(r"[+-]?[\d.]+,\d+([eE][+-]?\d+)?")
_QUOTED_HEADERS = re.compile(r'"[^"\n]*"( "[^"\n]*")+\n|"[^"\n]*"\n"[^"\n]*" \S')  # as R's write.table begins

csv.field_size_limit(2**31 - 1)  # the size of the file is limited, so that of a cell need not be


def read_delimited(source: str, text: str, names: Collection[str] = ()) -> Table:
    sample = text[:_HEAD_CHARACTERS]
    declared = re.match(r'"?sep=(.)"?\n', sample)
    delimiter = declared[1] if declared else _delimiter(sample, names)
    records = _head(sample, delimiter)
    head = [[text_of(unguarded(cell)) for cell in row] for _, row in records]
    if declared and head:
        head[0] = []
    elif _has_row_names(head, delimiter, sample):
        head[0].insert(0, "")
    top = header_position(source, head, names)
    seen = evident_mark(chain.from_iterable(head[top + 1 :]))
    reread, text = partial(read_delimited, source, text), _without_notes(text, delimiter, records[top][0])
    body = _Body(source, text, delimiter, tuple(head[top]), records[top][0])
    locale = Locale("," if delimiter == ";" else ".", seen)
    cells = list(chain.from_iterable(head[top + 1 :]))
    few_labels = 8 * len(set(cells)) < len(cells)
    regular = not (text.count('"') % 2 or (delimiter == " " and ("  " in text or "\n " in text)))
    columns, length = (
        (regular and len(text) < _WORTH_SPLITTING * (4 if few_labels else 1) and body.split(locale))
        or (regular and len(text) > _WORTH_A_DATABASE and body.load(locale))
        or body.parse(locale)
    )
    table = Table(source, body.headers, length, columns.__getitem__, reread)
    last_line = text[-_HEAD_CHARACTERS:].rstrip().rpartition("\n")[2]
    return refuse_totals(table, [text_of(cell) for _, row in _head(last_line, delimiter) for cell in row])


def _head(sample: str, delimiter: str) -> list[tuple[int, list[str]]]:
    """The first rows, each with the number of its last line."""
    reader = csv.reader(io.StringIO(sample), delimiter=delimiter, skipinitialspace=True)
    rows: list[tuple[int, list[str]]] = []
    with suppress(csv.Error):  # reading the whole body reports it
        rows.extend((reader.line_num, row) for row in islice(reader, HEAD_ROWS))
    return rows


def _has_row_names(head: list[list[str]], delimiter: str, sample: str) -> bool:
    """Whether each row starts with a name that has no header cell."""
    rows = [row for row in head[1:] if any(row)]
    if not rows or not any(head[0]) or any(len(row) != len(head[0]) + 1 for row in rows):
        return False
    if len({row[0] for row in rows} - {""}) < len(rows) or not any(row[-1] for row in rows):
        return False
    lines = sample.split("\n", 1 + len(rows))[1:-1]
    # An unquoted comma in a name or a number also makes one cell too many.
    if delimiter != "," or sample[0] == '"' == sample.partition("\n")[2][0]:
        return True
    return all(row[0].isdecimal() for row in rows) and any("." in line for line in lines)


def _without_notes(text: str, delimiter: str, header_line: int) -> str:
    lines = text[-_HEAD_CHARACTERS:].rstrip().split("\n")
    skipped = header_line if len(text) <= _HEAD_CHARACTERS else 1
    lines = lines[skipped:][-HEAD_ROWS:]
    rows = [[text_of(cell) for _, row in _head(line, delimiter) for cell in row] for line in lines]
    if (start := notes_start(rows)) == len(rows):
        return text
    kept = text.rstrip().removesuffix("\n".join(lines[start:]))
    return text if kept.count('"') % 2 else kept  # a cell of several lines is no note


def _is_spaced(sample: str, names: Collection[str]) -> bool:
    """Whether spaces part the columns, rather than the words of a single one."""
    header, *rows = [[cell for cell in row if cell] for _, row in _head(sample, " ") if any(row)] or [[]]
    if len(header) < 2 or loosely("".join(header)) in map(loosely, names):
        return False
    numbers = any(number_of(cell) is not None for row in rows for cell in row)
    named = not set(map(loosely, header)).isdisjoint(map(loosely, names))
    return (numbers or named) and {len(row) - len(header) for row in rows} in ({0}, {1})


def _delimiter(sample: str, names: Collection[str]) -> str:
    """The one that splits the most rows into equally many cells."""
    if _QUOTED_HEADERS.match(sample):
        return " "
    best, most = ",", 0
    for delimiter in _DELIMITERS:
        rows = [row for _, row in _head(sample, delimiter) if row] if delimiter in sample else []
        if delimiter == "," and _is_one_column_of_decimals(rows):
            return best if most else _NO_DELIMITER
        for width, count in Counter(len(row) for row in reversed(rows)).most_common(1):
            if width > 1 and count > most:
                best, most = delimiter, count
    return " " if not most and _is_spaced(sample, names) else best


def _is_one_column_of_decimals(rows: list[list[str]]) -> bool:
    split = [",".join(row).strip() for row in rows if len(row) > 1]
    return bool(split) and len(rows[0]) == 1 and all(map(_DECIMAL_COMMA.fullmatch, split))


@frozen(eq=False)
class _Body(Sequence[int]):
    """The rows under a header. As a sequence it is their line numbers, found only when a message needs one."""

    source: str
    text: str
    delimiter: str
    headers: tuple[str, ...]
    header_line: int

    def __getitem__(self, row: Any) -> Any:
        return self._rows[0][row]

    def __len__(self) -> int:
        return len(self._rows[0])

    @cached_property
    def _width(self) -> int:
        return max(position for position, header in enumerate(self.headers) if header) + 1

    def _below_header(self) -> str:
        """Without the blank lines at its end."""
        body = "".join(self.text.split("\n", self.header_line)[self.header_line :])
        filled = body.rstrip()
        return filled and filled + body[len(filled) :].partition("\n")[0]

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        line, unbalanced = self.header_line + 1, self.text.count('"') % 2 == 1
        body = io.StringIO(self._below_header())
        reader = csv.reader(body, delimiter=self.delimiter, skipinitialspace=True, strict=unbalanced)
        try:
            for row in reader:
                if reader.line_num + self.header_line > line and unbalanced:
                    raise csv.Error
                yield line, row
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            cause = "a quotation mark is never closed" if unbalanced else error
            raise DataError(f"{self.source}, row {line}: {cause}; check its quotation marks") from error

    @cached_property
    def _rows(self) -> tuple[list[int], list[Sequence[str]]]:
        return body_rows(self._records(), self._width)

    def parse(self, locale: Locale) -> tuple[Sequence[Column], int]:
        numbers, rows = self._rows
        for number, row in zip(numbers, rows, strict=True):
            if len(row) < self._width or any(map(str.strip, row[len(self.headers) :])):
                raise DataError(
                    f"{self.source}, row {number}: it has {counted(len(row), 'cell')} but the header has"
                    f" {self._width}; give each column a cell, and quote any that holds {self.delimiter!r}"
                )
        cells = list(zip(*rows, strict=False)) or [()] * self._width
        return [
            TextColumn(TablePlace(self.source, header, numbers), column, locale)
            for header, column in zip(self.headers, cells, strict=False)
        ], len(rows)

    def split(self, locale: Locale) -> tuple[Sequence[Column], int] | None:
        """As `parse` but quicker, if there are no quotes and no short, long or empty rows."""
        body, delimiter, width = self._below_header() + "\n", self.delimiter, len(self.headers)
        others = bytes(set(range(256)) - set(f'{delimiter}\n"'.encode()))
        marks, length = body.encode(errors="replace").translate(None, others), body.count("\n")
        if marks != (delimiter * (width - 1) + "\n").encode() * length:
            return None
        if re.search(rf"\n(?:{re.escape(delimiter)}|[^\S\n])*+\n", "\n" + body):
            return None
        cells = body.replace("\n", delimiter).split(delimiter)
        places = [TablePlace(self.source, header, self) for header in self.headers]
        return [TextColumn(place, cells[at:-1:width], locale) for at, place in enumerate(places)], length

    def load(self, locale: Locale) -> tuple[Sequence[Column], int] | None:
        """The same through a database, which takes quotes too, and is quicker still for a long body."""
        body = self._below_header()
        if ('"' in body and f'{self.delimiter} "' in body) or (self._width == 1 < len(self.headers)):
            return None
        places = [TablePlace(self.source, header, self) for header in self.headers]
        return database.load_text(body, self.delimiter, places, locale)
