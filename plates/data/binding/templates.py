"""Binding data that has the names and shapes of earlier data, by checking its values and swapping them in."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from plates.data.binding.cells import checked_data, read_cells
from plates.data.binding.entries import Nested
from plates.data.bound import Bound, Template
from plates.data.sizes.labels import holds_positions
from plates.errors import PlatesError
from plates.runtime.arrays import Array

_MOST_TEMPLATES = 256  # of one model
_MOST_CELLS = 2**21  # that they may keep alive
_MOST_SWAPPED = 2**12  # cells of one variable, beyond which binding is a small part of the work


class Templates:
    """Of the models that `observe` has made from one model, which may have been given tables."""

    def __init__(self, with_tables: bool) -> None:
        self._with_tables, self._cells = with_tables, 0
        self._known: dict[object, Template] = {}

    def bound(self, values: Mapping[str, Nested], bind: Callable[[], Bound]) -> Bound:
        """What `bind` gives. It is left whatever has labels, blanks or faults, or could settle a size anew."""
        key = tuple((name, nested.lengths) for name, nested in values.items() if _is_bare(nested))
        if len(key) < len(values):
            return bind()
        if template := self._known.get(key):
            arrays = [_swapped(template.first, name, nested) for name, nested in values.items()]
            found = [array for array in arrays if array is not None]
            return template.filled(found) if len(found) == len(arrays) else bind()
        bound = bind()
        cells = sum(own.array.size for own in bound.values.values())
        if cells <= _MOST_CELLS and all(self._can_swap(bound, name) for name in values):
            if len(self._known) >= _MOST_TEMPLATES or self._cells + cells > _MOST_CELLS:
                self._known, self._cells = {}, 0
            self._known[key], self._cells = Template(bound, tuple(values)), self._cells + cells
        return bound

    def _can_swap(self, bound: Bound, name: str) -> bool:
        values, type_ = bound.values.get(name), bound.program.declarations[name].type
        if bound.cases or bound.stream or not values or values.at is not None:
            return False
        if not 0 < values.array.size <= _MOST_SWAPPED or np.isnan(values.array).any():
            return False
        if type_.kind != "index" or type_.size in bound.program.labels:
            return True
        # Indices may bring their size its labels, or say whether a table's codes count from 0.
        sized = isinstance(type_.size, int) or type_.size in bound.sizes
        return sized and type_.size not in bound.labels and not self._with_tables


def _is_bare(nested: Nested) -> bool:
    """Whether it is rectangular and has no labels."""
    return nested.labelled is None and np.ndarray not in map(type, nested.lengths)


def _swapped(first: Bound, name: str, nested: Nested) -> Array | None:
    declaration, column, old = first.program.declarations[name], nested.column, first.values[name].array
    size = declaration.type.size if declaration.type.kind == "index" else None
    labels = None if size is None else first.labels.get(str(size))
    try:
        if size is not None and labels is None:
            cells = column.plain if holds_positions(column, first.size(size)) else None
        else:
            cells = read_cells(declaration, column, labels, False)
        if cells is None:
            return None
        cells, partial = checked_data(declaration, cells.reshape(old.shape), column.fault)
    except PlatesError:
        return None
    return None if partial else cells.astype(old.dtype, copy=False)
