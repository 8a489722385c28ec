"""Data matched to a declaration, before any size or label is settled."""

from __future__ import annotations

import copy
import re
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np

from plates import limits
from plates.data.reading.columns import ArrayColumn, Column, TablePlace, array_of, column_of, library_of
from plates.data.reading.indexes import Index, as_pandas, axis_labels, index_of
from plates.data.reading.read import is_sequence
from plates.errors import DataError
from plates.language import syntax
from plates.language.program import Declaration
from plates.language.syntax import State
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_CELL = re.compile(r'#.*|("[^"\n]*"|`[^`\n]*`|[^][\s,#]+)')


@frozen(eq=False)
class Axis:
    length: int | Array | None  # an array if ragged; None inside an empty list
    labels: tuple[State, ...] | None = None  # the headers of several columns


@frozen(eq=False)
class Placement:
    """A table's rows as elements of some plates; the entries that it binds on them share one."""

    source: str
    count: int
    plates: tuple[str, ...] = ()
    keys: tuple[Column | None, ...] = ()  # for each plate; None, for the last only, counts rows
    repeats: bool = False  # the table runs over further plates, so rows may restate an element
    index: Index = None  # of a pandas series or frame
    table: bool = True  # or else the values of one variable, which need no key and count from 0


@frozen(eq=False)
class Entry:
    declaration: Declaration
    rows: Placement
    axes: tuple[Axis, ...]  # of one row: the plates that `rows` leaves, then the type's shape
    columns: tuple[Column, ...]  # several lie side by side

    @cached_property
    def plate_axes(self) -> tuple[Axis, ...]:
        return self.axes[: len(self.declaration.plates) - len(self.rows.plates)]

    @cached_property
    def own_axes(self) -> tuple[Axis, ...]:
        return self.axes[len(self.plate_axes) :]

    def fault(self, cell: int | None, cause: str) -> DataError:
        """For a cell counted across all the columns."""
        row, column = (None, 0) if cell is None else divmod(cell, len(self.columns))
        return self.columns[column].fault(row, cause)


@frozen(eq=False)
class _NestedPlace:
    name: str
    lengths: tuple[int | Array, ...]
    span: syntax.Span | None  # of the values, if a model's text has them

    def describe(self, cell: int | None) -> str:
        if self.span is None:
            return self._element(cell)
        cells = (found for found in _CELL.finditer(self.span.text) if found[1])
        own = None if cell is None else next(islice(cells, cell, None), None)
        return f"{self.span.line(own.start() if own else 0)}: {self._element(cell)}"

    def _element(self, cell: int | None) -> str:
        if cell is None or not self.lengths:
            return self.name
        indices = []
        for length in reversed(self.lengths):
            if isinstance(length, np.ndarray):
                owner = int(np.searchsorted(length.cumsum(), cell, side="right"))
                cell, index = owner, cell - int(length[:owner].sum())
            else:
                cell, index = divmod(cell, max(length, 1))
            indices.append(str(index))
        return f"{self.name}[{', '.join(reversed(indices))}]"


@frozen(eq=False)
class Nested:
    """A value, an array or ragged lists, laid out flat."""

    lengths: tuple[int | Array, ...]
    column: Column
    labelled: Any = None  # the series or frame that it came from, for the labels of its axes

    @staticmethod
    def of(name: str, value: Any, span: syntax.Span | None = None) -> Nested:
        bare = type(value) is np.ndarray
        value = value if bare else as_pandas(value)
        lengths, cells = _flattened(name, value)
        place, library = _NestedPlace(name, lengths, span), not bare and library_of(value)
        if library and len(lengths) == len(value.shape) == 1:
            column = column_of(place, value)
        else:
            column = ArrayColumn(place, cells, isinstance(value, np.ndarray | np.integer))
        return Nested(lengths, column, copy.copy(value) if library else None)

    def snapshot(self) -> Nested:
        return Nested(self.lengths, self.column.snapshot(), self.labelled)

    @property
    def blank(self) -> bool:
        """Whether it is one missing value, which stands for no data of any shape."""
        return not self.lengths and self.column.texts[0] == [""]

    def entry(self, declaration: Declaration, cases: bool = False) -> Entry:
        """With `cases`, the first axis runs over the cases of a model without plates."""
        source = f"the data for {declaration.name}"
        plates = declaration.plates
        index = index_of(self.labelled)
        first = int(cases or (index is not None and bool(plates)))  # the number of axes that the rows take
        if not first:
            rows = Placement(self.column.place.describe(None), 1, table=False)
        elif index is not None and 1 < index.nlevels <= len(plates):  # a key for each of several plates
            plates = plates[: index.nlevels]
            levels = plates if set(plates) == set(index.names) else range(index.nlevels)
            keys = tuple(
                column_of(TablePlace(source, "of labels"), index.get_level_values(at)) for at in levels
            )
            rows = Placement(source, len(index), plates, keys, table=False)
        else:
            rows = Placement(
                source, int(self.lengths[0]), plates[:1], (None,) * bool(plates), index=index, table=False
            )
        left = len(declaration.plates) - len(rows.plates)
        axes = fitted_axes(declaration, left, self.lengths[first:], self.column)
        labels = [*axis_labels(self.labelled, first), *[None] * len(axes)]
        return Entry(
            declaration, rows, tuple(map(Axis, (axis.length for axis in axes), labels)), (self.column,)
        )


def _flattened(name: str, value: Any, depth: int = 0) -> tuple[tuple[int | Array, ...], Array]:
    if depth > limits.nesting:
        raise DataError(f"the values of {name} are nested more than {limits.nesting} deep")
    try:
        array = array_of(value)
        if not (array.dtype == object and array.ndim == 1 and any(map(is_sequence, array[:100]))):
            return array.shape, array
    except ValueError:
        pass  # ragged
    items = list(value)
    if any(item is not None and item == item for item in items if not is_sequence(item)):
        raise DataError(f"the values of {name} mix lists with single values; nest them all equally deep")
    sizes = {len(item) for item in items if is_sequence(item)}
    blank = [None] * (min(sizes) if len(sizes) == 1 else 0)
    items = [item if is_sequence(item) else blank for item in items]
    arrays = all(isinstance(item, np.ndarray) and item.shape[1:] == items[0].shape[1:] for item in items)
    joined = np.concatenate(items) if arrays else list(chain.from_iterable(items))
    inner, cells = _flattened(name, joined, depth + 1)
    lengths = min(sizes) if len(sizes) == 1 else np.array([len(item) for item in items])
    return (len(items), lengths, *inner[1:]), cells


def fitted_axes(
    declaration: Declaration, plates: int, lengths: Sequence[int | Array], column: Column
) -> tuple[Axis, ...]:
    """Axes of these lengths, for this many plates and then the type's shape."""
    name, rank = declaration.name, len(declaration.type.shape)
    given: list[int | Array | None] = list(lengths)
    wanted = plates + rank
    last = lengths[-1] if lengths and isinstance(lengths[-1], int) else None
    if last == 0 and len(given) < wanted:
        given += [None] * (wanted - len(given))
    elif last == 1 and len(given) == wanted + 1:
        given.pop()
    elif rank == 1 and declaration.plates and len(given) == plates:
        given.append(1)  # vectors of one cell
    if len(given) != wanted:
        axes = [*declaration.plates[len(declaration.plates) - plates :], *map(str, declaration.type.shape)]
        needed = f"an axis for each of {', '.join(axes)}" if axes else "a single value"
        found = ("a single value", "a list")[len(given)] if len(given) < 2 else f"{len(given)} axes"
        raise column.fault(None, f"{name} takes {needed}, but has been given {found}")
    if any(isinstance(length, np.ndarray) for length in given[plates:]):
        raise column.fault(None, f"the vectors of {name} differ in length; mark a missing cell, not omit it")
    return tuple(Axis(length) for length in given)


def python_value(name: str, literal: syntax.Expression) -> Any:
    """What `data name = literal` says, as Python would give it."""
    match literal:
        case syntax.Numbers(values):
            return values
        case syntax.Number(value) | syntax.Text(value) | syntax.Name(value):
            return value
        case syntax.Unary("-", syntax.Number(value)):
            return -value
        case syntax.Missing():
            return None
        case syntax.ListOf(items):
            return [python_value(name, item) for item in items]
    raise DataError(f"the data for {name} must be numbers, states and ?, not an expression")
