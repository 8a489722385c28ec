"""Labels: gathering them from columns, putting them in order, and finding their positions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import count, islice
from typing import TypeAlias

import numpy as np

from plates.data.reading.columns import Column
from plates.data.reading.spelling import MISSING, label_of, loosely, number_of, text_of
from plates.data.reading.table import abridged
from plates.data.sizes.timeline import TimeStep, timeline
from plates.errors import DataError
from plates.language.syntax import State
from plates.runtime.arrays import Array, within_limit

Labels: TypeAlias = "tuple[State, ...] | Array"

_LONGEST_TUPLE = 10_000  # more whole numbers than this stay an array
_PACKED_DATES = 1800_01, 2199_12_31  # whole numbers between these may be dates
_CLOCK = re.compile(r"(\d+):(\d\d)(?::(\d\d))?")
_SYNONYMS = {"true": ("yes", "1"), "false": ("no", "0"), "yes": ("true",), "no": ("false",)}
_BIT_WORDS = {"yes": "1", "no": "0"}


def pooled(groups: Sequence[Sequence[State] | Array]) -> Labels:
    """The distinct labels: in numeric order if all are numbers, otherwise by first appearance.

    They are an array if and only if all are whole numbers.
    """
    if all(isinstance(group, np.ndarray) for group in groups):
        return np.asarray(groups[0]) if len(groups) == 1 else np.unique(np.concatenate(groups))
    labels = [
        label
        for label in dict.fromkeys(label for group in groups for label in listed(group))
        if label not in MISSING
    ]
    if all(isinstance(label, int) for label in labels):
        return np.array(sorted(labels), np.int64)
    return tuple(sorted(labels, key=lambda label: _value(label) or 0.0) if numeric(labels) else labels)


def labels_in(column: Column, states: bool = False) -> Sequence[State] | Array:
    """Categories count, seen or not, if their order is meant or if they are the `states` of a variable."""
    if column.categories and (states or column.ordered):
        return list(dict.fromkeys([*column.categories, *listed(column.coded.labels)]))
    return column.coded.labels


def _value(label: State) -> float | None:
    return label if isinstance(label, int) else number_of(label.replace(",", "."))


def numeric(labels: Sequence[State] | Array) -> bool:
    return isinstance(labels, np.ndarray) or all(_value(label) is not None for label in labels)


def listed(labels: Sequence[State] | Array) -> list[State]:
    return labels.tolist() if isinstance(labels, np.ndarray) else list(labels)


def stored(labels: Labels) -> Labels:
    """The form that a `Bound` keeps."""
    return (
        tuple(labels.tolist()) if isinstance(labels, np.ndarray) and len(labels) <= _LONGEST_TUPLE else labels
    )


def as_array(labels: Labels) -> Array:
    """Integers if all are, and otherwise objects."""
    if isinstance(labels, np.ndarray):
        return labels
    return np.array(labels, np.int64 if all(isinstance(label, int) for label in labels) else object)


def padded(labels: Labels, size: int) -> Labels:
    """With labels for elements past the data: integers count on, and after text come "new 1", "new 2", …"""
    array = as_array(labels)
    if array.dtype != object:
        return np.concatenate([array, np.arange(size - len(array)) + (array.max() + 1 if len(array) else 0)])
    used = set(labels)
    unused = (label for number in count(1) if (label := f"new {number}") not in used)
    return (*listed(labels), *islice(unused, size - len(labels)))


def as_dates(
    labels: Labels, source: str, step: TimeStep | None, least: int = 0
) -> tuple[Labels, TimeStep] | None:
    """Their `timeline`, if they are dates."""
    whole = isinstance(labels, np.ndarray)
    if not len(labels) or (whole and not _PACKED_DATES[0] <= int(labels[0]) <= _PACKED_DATES[1]):
        return None
    found = timeline(listed(labels), source, step, within_limit(least, source))
    return found and (np.array(found[0]) if whole else tuple(found[0]), found[1])


def in_steps(
    labels: Labels, source: str, step: TimeStep | None, least: int = 0
) -> tuple[Labels, TimeStep | None]:
    """A chain's labels with the gaps filled, and its step if they are dates."""
    if dated := as_dates(labels, source, step, least):
        return dated
    if isinstance(labels, np.ndarray):
        first, last = int(labels[0]), int(labels[-1])
        within_limit(last - first + 1, f"the chain from {first} to {last} in {source}")
        return np.arange(first, last + 1), None
    gaps = np.diff([_value(label) or 0.0 for label in labels] if numeric(labels) else [])
    if all(clocks := [_CLOCK.fullmatch(str(label)) for label in labels]):
        seconds = [
            np.dot([float(part or 0) for part in clock.groups()], [3600, 60, 1]) for clock in clocks if clock
        ]
        gaps = np.diff(seconds) + 86_400 * (np.diff(seconds) < -43_200)  # also past midnight
    if len(gaps) and np.max(gaps) > 1.5 * np.min(gaps):
        raise DataError(
            f"{source}: a chain takes equal steps forward, but these do not; give dates, or number the steps"
        )
    return labels, None


def find(wanted: Sequence[State] | Array, labels: Labels) -> Array:
    """The position of each wanted label, or -1. Case and spacing may differ where that leaves one match."""
    if (
        isinstance(wanted, np.ndarray)
        and wanted.dtype != object
        and len(labels)
        and (known := as_array(labels)).dtype != object
    ):
        order = np.argsort(known, kind="stable")
        nearest = order[np.searchsorted(known, wanted, sorter=order).clip(max=len(known) - 1)]
        return np.where(known[nearest] == wanted, nearest, -1)
    exact = {label: position for position, label in enumerate(listed(labels))}
    asked = listed(wanted)
    positions = np.array([exact.get(label, -1) for label in asked], np.intp)
    doubtful = [at for at in np.flatnonzero(positions < 0) if asked[at] != ""]
    if doubtful:
        loose: dict[str, int] = {}
        for label, position in exact.items():
            form = loosely(label_of(text_of(label)))
            loose[form] = -1 if form in loose else position
        bits = _BIT_WORDS if exact.keys() == {0, 1} else {}
        for at in doubtful:
            form = loosely(asked[at])
            forms = (form, *_SYNONYMS.get(form, ()), bits.get(form, form), text_of(_value(asked[at])) or form)
            positions[at] = next((loose[form] for form in forms if form in loose), -1)
    return positions


def positions_in(column: Column, labels: Labels, what: str, bare: bool = False) -> Array:
    """Each cell's position among the labels, or -1 if it is missing. `bare` labels are just 0, 1, …"""
    plain = column.plain
    if plain is not None and (bare or _takes_codes(column, labels)) and holds_positions(column, len(labels)):
        return plain
    if plain is not None and bare and plain.dtype.kind == "f":
        marked = np.fmin(np.fmax(plain, -1), len(labels) - 1)  # NaN becomes -1
        codes = marked.astype(np.min_scalar_type(-len(labels) - 1))
        if (((codes == plain) & (codes >= 0)) | np.isnan(plain)).all():
            return np.asarray(codes)
    coded = column.coded
    positions = find(coded.labels, labels)
    unknown = positions < 0
    if not isinstance(coded.labels, np.ndarray):
        for at in np.flatnonzero(unknown):
            unknown[at] = coded.labels[at] not in MISSING
    if unknown.any() and coded.spread(unknown, False).any():
        cell = coded.first_cell(unknown)
        label = listed(coded.labels)[coded.codes[cell]]
        choices = f"0 to {len(labels) - 1}" if bare and len(labels) > 2 else abridged(listed(labels))
        raise column.fault(cell, f"{label!r} is not {what} ({choices})")
    return coded.spread(positions, -1)


def holds_positions(column: Column, size: int) -> bool:
    """Whether every cell is plainly an integer from 0 to `size` - 1."""
    plain = column.plain
    if plain is None or plain.dtype.kind != "i":
        return False
    return not plain.size or bool(plain.min() >= 0 and plain.max() < size)


def _takes_codes(column: Column, labels: Labels) -> bool:
    return column.may_be_codes and all(isinstance(label, str) and _value(label) is None for label in labels)
