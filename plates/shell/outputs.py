"""Files that commands write."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from plates.answers.tables import as_tables
from plates.errors import FormatError
from plates.language.diagnostics import counted, listing
from plates.runtime.files import format_suffix, real_path, write_whole, writing

STANDARD_OUTPUT = Path("-")


def check_outputs(outputs: Iterable[Path | None], inputs: Sequence[Path]) -> None:
    """Refuse, before any work, an output that would replace an input or another output, or has no folder."""
    seen = set()
    for path in outputs:
        if path is None or path == STANDARD_OUTPUT:
            continue
        target = real_path(path)
        with writing(path):
            exists, has_folder = target.exists(), target.parent.is_dir()
        for source in map(real_path, inputs):
            if exists and source.is_file() and target.samefile(source):
                raise FormatError(f"cannot write {path}: it is an input of this command; choose another name")
            if source.is_dir() and target.is_relative_to(source) and target.suffix == ".parquet":
                raise FormatError(f"cannot write {path}: it would become a part of the input {source}")
        if target in seen:
            raise FormatError(f"cannot write {path} twice: give each output its own name")
        if not has_folder:
            raise FormatError(f"cannot write {path}: its folder does not exist")
        seen.add(target)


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
    suffixes = path.name.removeprefix(stem(path))
    paths = [path, *(path.with_name(f"{stem(path)}-{n}{suffixes}") for n in range(2, len(tables) + 1))]
    check_outputs(paths, inputs)
    for table, own in zip(tables, paths, strict=True):
        write_table(table, own)
    return [
        f"wrote {own}: {extent(len(next(iter(table.values()), ())), table)}"
        for table, own in zip(tables, paths, strict=True)
    ]


def extent(rows: int, headers: Iterable[str]) -> str:
    return f"{counted(rows, 'row')} of {listing(list(headers), 6)}"
