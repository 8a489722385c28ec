"""Rows that give the same element twice: an error, unless they may restate it and agree."""

from __future__ import annotations

import numpy as np

from plates.data.binding.entries import Entry
from plates.data.reading.columns import Column
from plates.data.sizes.labels import listed
from plates.errors import DataError
from plates.language.syntax import State
from plates.runtime.arrays import Array


def repeated_key(entry: Entry, earlier: int, later: int, elements: int) -> DataError:
    rows = entry.rows
    keys = [key for key in rows.keys if key is not None]
    if not keys:
        return entry.fault(
            None, f"{entry.declaration.name} is one value, but the table has {rows.count:,} rows"
        )
    earlier, later = (element * rows.count // elements for element in (earlier, later))
    key = ", ".join(
        f"{plate} = {_label(column, later)}" for plate, column in zip(rows.plates, keys, strict=False)
    )
    first = keys[-1].place.describe(earlier).removeprefix(f"{rows.source}, ").partition(", column")[0]
    return keys[-1].fault(later, f"the key {key} repeats {first}; give each element one row")


def _label(column: Column, cell: int) -> State:
    return listed(column.coded.labels)[int(column.coded.codes[cell])]


def check_restatements(entry: Entry, cells: Array, first: Array, origin: Array | None) -> None:
    differs = ~np.isclose(cells, cells[first], rtol=1e-12, atol=0, equal_nan=True).reshape(len(cells), -1)
    if differs.any():
        element, cell = divmod(int(differs.argmax()), differs.shape[1])
        element = element if origin is None else int(origin[element])
        each = " for each " + ", ".join(entry.rows.plates) if entry.rows.plates else ""
        cause = f"{entry.declaration.name} has one value{each}, but an earlier row gives another"
        raise entry.fault(element * differs.shape[1] + cell, cause)
