"""The labels that Python values carry, all in the form of a pandas index."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

from plates.data.reading.columns import library_of
from plates.data.reading.spelling import label_of, text_of
from plates.language.syntax import State
from plates.runtime.arrays import Array

Index: TypeAlias = Any  # pandas', with no label twice


def as_pandas(value: Any) -> Any:
    """A dict, or a list of them, as a series or a frame. Any other value is left as it is."""
    rows = list(value.values()) if isinstance(value, Mapping) else value
    records = isinstance(rows, list | tuple) and rows and all(isinstance(row, Mapping) for row in rows)
    if not records and not isinstance(value, Mapping):
        return value
    import pandas

    keys = None if rows is value else pandas.Index(list(value))
    keys = None if keys is None else keys.set_names(["key"] * keys.nlevels)  # so that even numbers are meant
    return pandas.DataFrame(rows, keys) if records else pandas.Series(rows, keys, object)


def index_of(value: Any) -> Index | None:
    """Of a series or frame, unless its labels repeat and so name nothing."""
    framed = library_of(value) == "pandas" and hasattr(value, "iloc")
    return value.index if framed and value.index.is_unique else None


def is_meant(index: Index | None) -> bool:
    """Whether it holds labels that someone chose, rather than the numbers that a frame gives its rows."""
    return index is not None and (
        any(name is not None for name in index.names) or index.dtype.kind not in "iu"
    )


def reordering(index: Index, other: Index) -> Array | None:
    """Where the other has each of its labels, if the two have the same ones."""
    found = other.get_indexer(index) if len(index) == len(other) and index.nlevels == other.nlevels else None
    return found if found is not None and (found >= 0).all() else None


def axis_labels(value: Any, first: int = 0) -> list[tuple[State, ...] | None]:
    """For each axis of a series or frame from the `first`, its labels if they are meant."""
    if library_of(value) == "polars":
        axes = [None, getattr(value, "columns", None)][first : len(value.shape)]
    else:
        axes = [axis if is_meant(axis) and axis.is_unique else None for axis in getattr(value, "axes", ())][
            first:
        ]
    return [None if axis is None else tuple(label_of(text_of(label)) for label in axis) for axis in axes]
