"""The inverse of binding: values as the tables that would bind them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from itertools import product

import numpy as np

from plates.data.binding.matching import column_mappings, is_wide
from plates.data.bound import Bound
from plates.data.sizes.labels import as_array, listed
from plates.language.program import Declaration, Size, Type
from plates.language.syntax import DataColumns, State
from plates.runtime.arrays import COLUMN, Array, within_limit

_NUMBERED = re.compile(r"(.*?)(\d+)")


def state_labels(bound: Bound, type_: Type) -> tuple[State, ...] | None:
    """The states of a finite or index type, in order; positions if its size has no labels."""
    if type_.kind == "finite":
        return type_.states
    if type_.size is None or (isinstance(type_.size, str) and type_.size not in bound.sizes):
        return None
    return tuple(_axis_labels(bound, type_.size))


def _axis_labels(bound: Bound, size: Size) -> list[State]:
    if isinstance(size, str) and size in bound.labels:
        return listed(bound.labels[size])
    return list(range(within_limit(bound.size(size), f"the size {size}")))


def element_labels(bound: Bound, plates: tuple[str, ...]) -> dict[str, Array]:
    """For each plate, the label of every element of these plates; its position if there are none."""
    domain = bound.domain(plates)
    within_limit(domain.count, f"a table over {', '.join(plates)}")
    coordinates = {plate: domain.coordinate(plate) for plate in plates}
    labels = dict(coordinates)
    for index in plates:
        plate = bound.program.plates[index]
        if plate.size in bound.ragged_labels:
            own = (*plate.within, index)
            at = bound.domain(own).locate([coordinates[name] for name in own])[0]
            labels[index] = bound.ragged_labels[str(plate.size)][at]
        elif str(plate.size) in bound.labels:
            labels[index] = as_array(bound.labels[str(plate.size)])[coordinates[index]]
    return labels


def to_columns(bound: Bound, values: Mapping[str, Array]) -> dict[tuple[str, ...], dict[str, Array]]:
    """A table for each set of plates, from arrays of shape (elements, *shape). Known inputs are added."""
    declarations, mappings = bound.program.declarations, column_mappings(bound.program)
    levels = {declarations[name].plates for name in values}
    inputs = {
        name: _with_gaps(bound, name)
        for name, item in declarations.items()
        if item.role == "input" and item.plates in levels and name in bound.values
    }
    arrays = {**inputs, **values}
    tables = {}
    for plates in dict.fromkeys(declarations[name].plates for name in values):
        members = [declarations[name] for name in arrays if declarations[name].plates == plates]
        wide = any(is_wide(item, mappings.get(item.name)) for item in members)
        table = _key_columns(bound, plates[:-1] if wide else plates, mappings)
        for item in members:
            table.update(_value_columns(bound, item, arrays[item.name], mappings.get(item.name), wide))
        tables[plates] = table
    return tables


def _with_gaps(bound: Bound, name: str) -> Array:
    values = bound.values[name]
    if values.at is None:
        return values.array.copy()
    count = within_limit(bound.domain_of(name).count, name)
    array = np.full((count, *values.array.shape[1:]), np.nan)
    array[values.at] = values.array
    return array


def _key_columns(
    bound: Bound, plates: tuple[str, ...], mappings: Mapping[str, DataColumns]
) -> dict[str, Array]:
    return {
        str(mappings[plate].columns[0]) if plate in mappings else plate: labels
        for plate, labels in element_labels(bound, plates).items()
    }


def _value_columns(
    bound: Bound, declaration: Declaration, array: Array, mapping: DataColumns | None, wide: bool
) -> dict[str, Array]:
    sizes = list(declaration.type.shape)
    if wide:
        sizes.insert(0, bound.program.plates[declaration.plates[-1]].size)
    within_limit(math.prod(map(bound.size, sizes)), f"a row of {declaration.name}", COLUMN)
    axes = [_axis_labels(bound, size) for size in sizes]
    headers = _mapped_headers(mapping, axes) if mapping and len(axes) < 2 else None
    if headers is None and axes:
        headers = [f"{declaration.name}[{','.join(map(str, cell))}]" for cell in product(*axes)]
    headers = [declaration.name] if headers is None else headers
    cells = _shown(bound, declaration.type, np.asarray(array))
    return dict(zip(headers, cells.reshape(-1, len(headers)).T, strict=True)) if headers else {}


def _mapped_headers(mapping: DataColumns, axes: list[list[State]]) -> list[str] | None:
    """The columns that a mapping names, if they fit the axis."""
    labels = [str(label) for label in axes[0]] if axes else [""]
    ends = [end for item in mapping.columns for end in ((item,) if isinstance(item, str) else item)]
    if set(ends) <= set(labels):
        return labels
    headers: list[str] = []
    for item in mapping.columns:
        headers += [item] if isinstance(item, str) else _numbered_range(*item, len(labels))
    return headers if len(headers) == len(labels) else None


def _numbered_range(first: str, last: str, most: int) -> list[str]:
    """p0, p1, … p63 for `p0:p63`."""
    start, stop = _NUMBERED.fullmatch(first), _NUMBERED.fullmatch(last)
    if not start or not stop or start[1] != stop[1]:
        return [first, last]
    numbers = range(int(start[2]), int(stop[2]) + 1)[: most + 1]
    return [f"{start[1]}{number:0{len(start[2])}}" for number in numbers]


def _shown(bound: Bound, type_: Type, array: Array) -> Array:
    """Names for positions, and None for a missing discrete cell."""
    if not type_.discrete:
        return array
    missing = np.isnan(array) if array.dtype.kind == "f" else None
    cells = (array if missing is None else np.where(missing, 0, array)).astype(np.int64, copy=False)
    if type_.named:
        cells = as_array(type_.states)[cells]
    elif type_.kind == "index" and type_.size in bound.labels:
        cells = as_array(bound.labels[str(type_.size)])[cells]
    return np.where(missing, np.array(None), cells) if missing is not None and missing.any() else cells
