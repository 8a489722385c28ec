"""Columns, converted at first use to numbers or to distinct labels and a code for each cell."""

from __future__ import annotations

import copy
import math
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from plates.data.reading.spelling import (
    FORMULA_ERRORS,
    MISSING,
    Locale,
    amount_of,
    evident_mark,
    label_of,
    text_of,
    unguarded,
    unit_of,
)
from plates.errors import DataError
from plates.language.syntax import State
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen
from plates.runtime.workers import cores, threads

WORTH_NARROWING = 2**16  # cells, from which small integers are kept in one byte
_SHARED_BYTES = 2**26  # from which threads share a copy
_UNITS = frozenset("$€£¥₹%")
_TRUTHS = {"true": 1.0, "false": 0.0}
_PADDED = re.compile(r"\n(?:-0|0\d)")  # in cells that each follow a line break: a label such as 007


class Provenance(Protocol):
    def describe(self, cell: int | None) -> str:
        """Where a cell is, or the whole column, in the user's terms."""


@frozen
class TablePlace:
    source: str
    header: str
    row_numbers: Sequence[int] | None = None  # as a spreadsheet shows them; by default from 1
    width: int = 1  # cells in each row

    def describe(self, cell: int | None) -> str:
        if cell is None:
            return f"{self.source}, column {self.header}"
        row = cell // self.width
        number = row + 1 if self.row_numbers is None else self.row_numbers[row]
        return f"{self.source}, row {number}, column {self.header}"


@frozen(eq=False)
class Coded:
    labels: list[State] | Array  # a list is in order of appearance and may repeat; an array rises
    codes: Array  # into `labels`, or -1 for a blank

    def spread(self, per_label: Array, blank: float) -> Array:
        """A value for each cell, from one for each label."""
        return np.append(per_label, np.array(blank, per_label.dtype))[self.codes]

    def first_cell(self, per_label: Array) -> int:
        """The first cell whose label is marked."""
        return int(self.spread(per_label, False).argmax())


class Column(ABC):
    """Cells are numbered flat, in row-major order."""

    place: Provenance
    inner: tuple[int, ...] = ()  # the shape of one row's cells
    locale = Locale()
    may_be_codes = False  # numpy integers, as `sample` gives them, may stand for named states
    categories: tuple[State, ...] = ()  # all that its type allows, in order
    ordered = False  # whether the order of the categories is meant

    @cached_property
    def plain(self) -> Array | None:
        """The cells if all are plainly numbers or missing (NaN); integers only if all are written so."""
        return None

    @abstractmethod
    def _distinct(self) -> tuple[list[str], Array]:
        """The trimmed texts in order of appearance, and each cell's code."""

    def spelled_exactly(self, labels: Sequence[State]) -> Array | None:
        """A fast path: each cell's position among a few labels, or None unless every cell equals one of them."""
        return None

    def snapshot(self) -> Column:
        """A column that later changes to the caller's data do not reach."""
        return self

    def fault(self, cell: int | None, cause: str) -> DataError:
        return DataError(f"{self.place.describe(cell)}: {cause}")

    @cached_property
    def texts(self) -> tuple[list[str], Array]:
        texts, codes = self._distinct()
        if failed := FORMULA_ERRORS.intersection(texts):
            code = min(map(texts.index, failed))
            cause = f"its formula failed with {texts[code]}; mend it, or empty the cell if it is missing"
            raise self.fault(int((codes == code).argmax()), cause)
        return texts, codes

    @cached_property
    def coded(self) -> Coded:
        if self.plain is not None and self.plain.dtype.kind == "i":
            return _coded_integers(self.plain)
        texts, codes = self.texts
        return Coded([label_of(text) for text in texts], codes)

    @cached_property
    def numbers(self) -> Array:
        """Integers or floats, with NaN for a missing cell."""
        if self.plain is not None:
            return self.plain
        texts, codes = self.texts
        evident = evident_mark(texts)
        mark = evident or self.locale.mark
        numbers = np.full(len(texts) + 1, np.nan)
        for code, text in enumerate(texts):
            if text in MISSING:
                continue
            number = _TRUTHS.get(text.lower()) if text.isalpha() else amount_of(text, mark)
            if number is None or (evident is None and self.locale.doubts(text)):
                raise self.fault(int((codes == code).argmax()), _not_a_number(text, number, mark))
            numbers[code] = number
        if not _UNITS.isdisjoint("".join(texts)):
            self._require_one_unit(numbers)
        return numbers[codes]

    def _require_one_unit(self, numbers: Array) -> None:
        """A bare number may stand among amounts of money, and a bare fraction among percentages."""
        texts, codes = self.texts
        unit = next(filter(None, map(unit_of, texts)))
        for code, text in enumerate(texts):
            if unit_of(text) != unit and (unit_of(text) or (unit == "%" and abs(numbers[code]) > 1)):
                cause = f"{text} is not in {unit}, as other cells are; use one unit throughout"
                raise self.fault(int((codes == code).argmax()), cause)


def _not_a_number(text: str, number: float | None, mark: str) -> str:
    if number is not None:
        return f"{text} could hold a decimal mark or a thousands separator; write it without the separator"
    if evident_mark([text]):
        return f"{text} does not use the decimal mark {mark!r} of the other cells; use one mark throughout"
    return f"{text[:60]!r} is not a number; leave the cell empty or write NA if it is missing"


def _coded_integers(values: Array) -> Coded:
    low, high = (int(values.min()), int(values.max())) if values.size else (0, -1)
    if high - low > 4 * values.size:
        return Coded(*np.unique(values.astype(np.int64), return_inverse=True))
    offsets = np.subtract(values, low, dtype=np.intp)
    present = np.zeros(high - low + 1, bool)
    present[offsets] = True
    return Coded(np.flatnonzero(present) + low, offsets if present.all() else (present.cumsum() - 1)[offsets])


def factorised(cells: Sequence[Any]) -> tuple[list[Any], Array]:
    code_of = {cell: code for code, cell in enumerate(dict.fromkeys(cells))}
    return list(code_of), np.fromiter(map(code_of.__getitem__, cells), np.intp, len(cells))


class TextColumn(Column):
    """Cells of a delimited file."""

    def __init__(self, place: Provenance, cells: Sequence[str], locale: Locale) -> None:
        self.place, self._cells, self.locale = place, cells, locale

    @cached_property
    def plain(self) -> Array | None:
        """Only bare digits, signs, points and exponents, which `amount_of` and `label_of` would read alike."""
        text = "\n" + "\n".join(self._cells)
        marks = set(text.encode(errors="replace").translate(None, b"0123456789-\n"))
        if not marks <= set(b"+eE." if self.locale.mark == "." else b""):
            return None
        try:
            numbers = np.array(self._cells, float if marks or _PADDED.search(text) else np.int64)
        except (ValueError, OverflowError):
            return None
        if not (largest := np.abs(numbers, dtype=float).max(initial=0)) < np.inf:
            return None
        return numbers.astype(float) if largest >= 2**53 else numbers

    def _distinct(self) -> tuple[list[str], Array]:
        cells, codes = factorised(self._cells)
        return [text_of(unguarded(cell)) for cell in cells], codes


class ArrayColumn(Column):
    """A numpy array of any type, whose first axis runs over the rows."""

    def __init__(self, place: Provenance, cells: Array, may_be_codes: bool = False) -> None:
        if isinstance(cells, np.ma.MaskedArray):
            cells = np.where(np.ma.getmaskarray(cells), np.array(None), cells.data)
        self.place, self._cells, self.inner = place, np.asarray(cells), cells.shape[1:]
        self.may_be_codes = may_be_codes and cells.dtype.kind in "iu"

    def spelled_exactly(self, labels: Sequence[State]) -> Array | None:
        cells, texts = self._cells.reshape(-1), list(map(str, labels))
        if cells.dtype.kind == "U":
            order = np.array(sorted(range(len(texts)), key=texts.__getitem__))
            ordered = np.array(texts)[order]
            slots = ordered[:-1].searchsorted(cells)
            return order[slots] if (ordered[slots] == cells).all() else None
        if cells.dtype.kind == "O":
            places = dict(zip(texts, range(len(texts)), strict=True))
            with suppress(KeyError, TypeError):
                return np.fromiter(map(places.__getitem__, cells.tolist()), np.intp, len(cells))
        return None

    def snapshot(self) -> Column:
        cells = self._cells
        if cells.dtype.kind == "f" and cells.flags.c_contiguous and _is_frozen(cells):
            return ArrayColumn(self.place, cells.view(), self.may_be_codes)
        small = (
            cells.dtype.kind in "iu"
            and cells.size >= WORTH_NARROWING
            and 0 <= np.bitwise_or.reduce(cells, axis=None) < 128
        )
        return ArrayColumn(self.place, _copied(cells, np.int8 if small else cells.dtype), self.may_be_codes)

    @cached_property
    def plain(self) -> Array | None:
        cells = self._cells.reshape(-1)
        kind = cells.dtype.kind
        if kind == "b":
            return cells.astype(np.int8)
        if kind == "u":
            return cells.astype(np.int64) if cells.max(initial=0) < 2**63 else None
        if kind == "m":
            return np.asarray(cells / np.timedelta64(1, "s"))
        if kind == "O" and set(map(type, cells)) <= {int, float, type(None)}:
            try:
                return cells.astype(float)
            except OverflowError:
                return None
        return cells if kind in "if" else None

    @cached_property
    def numbers(self) -> Array:
        """A number that stands among texts is not subject to their decimal mark."""
        cells = self._cells.reshape(-1)
        if (
            self.plain is not None
            or not (typed := np.array([isinstance(cell, float) for cell in cells], bool)).any()
        ):
            return super().numbers
        written = ArrayColumn(self.place, np.where(typed, np.array(None), cells))
        written.locale = self.locale
        return np.where(typed, cells, written.numbers).astype(float)

    @cached_property
    def coded(self) -> Coded:
        cells = self._cells.reshape(-1)
        if cells.dtype.kind == "b":
            return Coded(["false", "true"], cells.astype(np.intp))
        if cells.dtype.kind == "f":
            known = ~np.isnan(cells)
            numbers = cells[known]
            if (rounded := np.abs(cells) >= 2.0**53).any():
                cause = (
                    "it is too long for a float, so different labels may have become one; store it as text"
                )
                raise self.fault(int(rounded.argmax()), cause)
            if (numbers == np.rint(numbers)).all():
                whole, codes = _coded_integers(numbers.astype(np.int64)), np.full(len(cells), -1)
                codes[known] = whole.codes
                return Coded(whole.labels, codes)
        return super().coded

    def _distinct(self) -> tuple[list[str], Array]:
        cells = self._cells.reshape(-1)
        if cells.dtype.kind in "Mm":
            cells = cells.astype(f"{cells.dtype.kind}8[us]")
        try:
            distinct, codes = factorised(cells.tolist())
        except TypeError:
            raise self.fault(None, "each cell must be one number or label, or lists of one length") from None
        return [text_of(cell) for cell in distinct], codes


class PandasColumn(Column):
    """A series of text, categories or dates."""

    def __init__(self, place: Provenance, series: Any) -> None:
        self.place, self._series = place, series
        categories = getattr(series.dtype, "categories", ())
        if (
            library_of(series) == "pandas" or type(series.dtype).__name__ == "Enum"
        ):  # polars has no other fixed set
            self.categories = tuple(dict.fromkeys(label_of(text_of(item)) for item in categories))
            self.ordered = bool(self.categories) and getattr(series.dtype, "ordered", True)

    def snapshot(self) -> Column:
        return type(self)(self.place, copy.deepcopy(self._series))

    def _distinct(self) -> tuple[list[str], Array]:
        codes, distinct = getattr(self._series, "array", self._series).factorize()
        if distinct.dtype.kind == "M":  # all at once, which is much quicker
            return [text.removesuffix(" 00:00:00") for text in distinct.astype(str).tolist()], codes
        return [text_of(cell) for cell in distinct.tolist()], codes


class PolarsColumn(PandasColumn):
    def _distinct(self) -> tuple[list[str], Array]:
        import polars

        series = self._series.cast(polars.String)
        distinct = series.drop_nulls().unique(maintain_order=True)
        codes = series.cast(polars.Enum(distinct)).to_physical().cast(polars.Int64).fill_null(-1)
        return [text_of(cell) for cell in distinct.to_list()], codes.to_numpy()


def library_of(value: object) -> str:
    """The package that a value's class or one of its bases comes from, if it is pandas or polars."""
    packages = {base.__module__.partition(".")[0] for base in type(value).__mro__}
    return next(iter(packages & {"pandas", "polars"}), "")


def _copied(cells: Array, dtype: Any) -> Array:
    """A large copy waits mostly for fresh memory, which threads can ask for side by side."""
    if cells.nbytes < _SHARED_BYTES:
        return cells.astype(dtype, "C")
    whole = np.empty(cells.shape, dtype)
    parts = zip(np.array_split(whole, cores()), np.array_split(cells, cores()), strict=True)
    with threads(cores()) as team:
        list(team.each(lambda pair: np.copyto(pair[0], pair[1], "unsafe"), parts))
    return whole


def _is_frozen(array: Array) -> bool:
    """Whether it is read-only, and so is whatever it is a view of."""
    owner: object = array
    while isinstance(owner, np.ndarray) and not owner.flags.writeable:
        if owner.flags.owndata:
            return True
        owner = owner.base
    return isinstance(owner, bytes)


def array_of(values: Any) -> Array:
    """Python data as an array, without a copy where it is one. Raises ValueError if it is ragged."""
    if isinstance(values, np.ndarray):
        return values
    array = np.asarray(values)
    if array.dtype.kind == "f" and _holds_long_integers(values, array):
        return np.asarray(values.to_list() if library_of(values) else values, object)
    return np.asarray(values, object) if array.dtype.kind in "US" else array


def _holds_long_integers(values: Any, floats: Array) -> bool:
    """Whether a blank has made floats of integers that floats cannot hold."""
    whole = isinstance(values, list | tuple) or "int" in str(getattr(values, "dtype", "")).lower()
    return whole and bool((np.abs(floats) >= 2.0**53).any())


def column_of(place: Provenance, values: Any) -> Column:
    """The column of a series, array or sequence."""
    cells, library = values, library_of(values)
    if library == "pandas" and values.ndim == 1:
        if values.dtype == object:
            cells = values.tolist()
        elif values.dtype.kind not in "iufm":
            return PandasColumn(place, values)
    elif library == "polars" and len(values.shape) == 1:
        if values.dtype.is_nested() or values.dtype.is_object() or values.dtype.is_decimal():
            cells = values.to_list()
        elif not values.dtype.is_numeric() and type(values.dtype).__name__ != "Duration":
            return PolarsColumn(place, values)
    try:
        texts = isinstance(cells, list) and cells and isinstance(cells[0], str)
        array = np.fromiter(cells, object, len(cells)) if texts else array_of(cells)
    except ValueError:
        array = np.fromiter(cells, object, len(cells))  # refused if a model reads it
    if isinstance(place, TablePlace):
        place = replace(place, width=max(math.prod(array.shape[1:]), 1))
    return ArrayColumn(place, array, isinstance(values, np.ndarray))
