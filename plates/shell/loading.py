"""A model as the command line describes it, and the files that it reads."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from plates import limits
from plates.errors import FitError
from plates.language.parsing.parser import parse_expression
from plates.language.printer import print_name
from plates.model import Model, load
from plates.shell.options import Inputs, names_in


def open_model(path: Path, inputs: Inputs) -> Model:
    model = load(path)
    if inputs.values:
        model = with_settings(model, inputs.values)
    for name, _, columns in (text.partition("=") for text in inputs.columns):
        listed = ", ".join(":".join(map(_written, item.split(":", 1))) for item in names_in([columns]))
        model = model.extend(f"data {_written(name)} = columns[{listed}]", "--columns", replace=True)
    return model.observe(*inputs.data) if inputs.data else model


def apply_limits(inputs: Inputs) -> None:
    if inputs.memory is not None:
        limits.memory, limits.table_bytes = inputs.memory, inputs.memory // 8


def with_settings(model: Model, settings: Iterable[str]) -> Model:
    """Each is "NAME=VALUE", with the value as a model would write it."""
    pairs = (text.partition("=") for text in settings)
    return model.set({name.strip().strip("`"): parse_expression(value) for name, _, value in pairs})


def ranges_in(texts: Sequence[str]) -> Any:
    """From "3" alone, or from "NAME=3" and "NAME=[30, 60]"."""
    pairs = [text.rpartition("=") for text in texts]
    try:
        found = {name.strip().strip("`"): json.loads(value) for name, _, value in pairs}
    except ValueError:
        found = {}
    if not found or ("" in found and len(pairs) > 1):
        raise FitError("write --ranges 3 for all numeric columns, or else NAME=3 or NAME=[30, 60] for each")
    return found.get("", found)


def stamp_of(path: Path) -> object:
    """What changes whenever the file is saved."""
    with suppress(OSError):
        status = path.stat()
        return status.st_mtime_ns, status.st_size, status.st_ino
    return None


def _written(name: str) -> str:
    return print_name(name.strip().strip("`"))
