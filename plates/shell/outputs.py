"""Files that commands write."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from plates.answers.results import Columns
from plates.answers.tables import as_tables
from plates.data.reading.read import read_table
from plates.errors import FormatError, PlatesError
from plates.language.diagnostics import counted, listing
from plates.runtime.files import check_outputs, format_suffix, is_stream, read_bytes, write_whole

STANDARD_OUTPUT = Path("-")
ONLY_FIRST = "note: only the first of several tables is printed; -o FILE writes all"
_OWN_DIAGRAM = re.compile(rb'<svg [^>]*>\n<path class="background" ')


def stem(path: Path) -> str:
    """The name without its suffixes: "alarm" for "nets/alarm.bif.gz"."""
    return Path(path.stem if path.suffix.lower() == ".gz" else path.name).stem


def json_text(value: Any) -> str:
    return json.dumps(value, allow_nan=False) + "\n"


def answers_json(answers: Sequence[Any]) -> Any:
    """One answer is an object, and several are a list."""
    found = [answer.to_json() for answer in answers]
    return found[0] if len(found) == 1 else found


def write_answers(answers: Sequence[Any], path: Path, inputs: Sequence[Path]) -> list[str]:
    """Tables of other shapes than the first go beside it, numbered. Returns a line about each file."""
    if format_suffix(path) == ".json":
        write_whole(path, json_text(answers_json(answers)))
        return [f"wrote {path}"]
    from plates.data.writing.write import write_table

    tables = as_tables(answers) or [{}]
    notes = [ONLY_FIRST] if len(tables) > 1 and is_stream(path) else []
    tables = tables[:1] if notes else tables
    suffixes = path.name.removeprefix(stem(path))
    paths = [path, *(path.with_name(f"{stem(path)}-{n}{suffixes}") for n in range(2, len(tables) + 1))]
    check_outputs(paths, inputs)
    for table, own in zip(tables[1:], paths[1:], strict=True):
        if os.path.exists(own) and not _has_columns(own, table):
            raise FormatError(
                f"a further table would replace {own}, which holds something else: choose another name"
            )
    for table, own in zip(tables, paths, strict=True):
        write_table(table, own)
    return notes + [
        f"wrote {own}: {extent(len(next(iter(table.values()), ())), table)}"
        for table, own in zip(tables, paths, strict=True)
    ]


def _has_columns(path: Path, table: Columns) -> bool:
    """Whether an earlier run of the same query may have written it."""
    try:
        return list(read_table(path).headers) == list(table)
    except PlatesError:
        return False


def unnamed_diagram(model: Path | None) -> Path:
    """Where a diagram goes if the user names no file, which must not replace a picture made in another way."""
    path = Path(f"{stem(model) if model else 'model'}.svg")
    if path.is_file() and not _OWN_DIAGRAM.match(read_bytes(path)):
        raise FormatError(
            f"plates did not draw {path}, so it will not replace it unasked: name a file with -o"
        )
    return path


def extent(rows: int, headers: Iterable[str]) -> str:
    return f"{counted(rows, 'row')} of {listing(list(headers), 6)}"
