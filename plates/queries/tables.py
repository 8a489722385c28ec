"""Assignments and draws as tables, with names for states and labels for elements."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from plates.answers.results import Axes, Columns
from plates.data.bound import Bound
from plates.data.writing.tabulate import element_labels
from plates.evaluation.branches import integer_states
from plates.language.program import Type
from plates.methods.targets.target import Target, states_of
from plates.runtime.arrays import COLUMN, Array, within_limit


def labelled(bound: Bound, type_: Type, array: Array) -> Array:
    """Run-time values as the states that they stand for."""
    labels = states_of(bound, type_)
    if labels is None or integer_states(type_) or tuple(labels) == tuple(range(len(labels))):
        return array
    worded = any(isinstance(label, str) for label in labels)
    return np.asarray(np.array(labels, dtype=object if worded else None)[array.astype(int, copy=False)])


def _headings(name: str, labels: Sequence[tuple[Any, ...]], shape: tuple[int, ...]) -> list[str]:
    cells = list(np.ndindex(shape))
    places = [(*label, *cell) for label in labels for cell in cells]
    return [f"{name}[{', '.join(map(str, place))}]" if place else name for place in places]


def element_names(bound: Bound, name: str) -> list[str]:
    """As a query writes them: `z[3]`, or by its label `a["north"]`."""
    plates, columns = bound.program.declarations[name].plates, []
    for plate, labels in element_labels(bound, plates).items():
        quote = '"' * (bound.program.plates[plate].size in {*bound.labels, *bound.ragged_labels})
        columns.append([f"{quote}{label}{quote}" for label in labels.tolist()])
    return _headings(name, list(zip(*columns, strict=True)), ()) if plates else [name]


def element_tables(targets: Sequence[Target], values: Mapping[str, Any]) -> list[Columns]:
    """A table for each set of plates, with a row for each element; the longest comes first."""
    tables: dict[tuple[Any, ...], tuple[Columns, Array | None]] = {}
    for target in targets:
        elements, array = target.elements, np.asarray(values[target.text])
        key = (target.frame.domain.plates, None if target.whole else target.text) if elements.shape else ()
        table, _ = tables.setdefault(
            key, (dict(elements.labels()) if elements.shape else {}, elements.order())
        )
        cells = array.reshape(target.frame.count, math.prod(array.shape[len(elements.shape) :])).T
        table.update(
            zip(_headings(target.text, [()], array.shape[len(elements.shape) :]), cells, strict=True)
        )
    found = [
        table if order is None else {k: column[order] for k, column in table.items()}
        for table, order in tables.values()
    ]
    return sorted(found, key=lambda table: -len(next(iter(table.values()))))


def draw_table(bound: Bound, arrays: Mapping[str, Array]) -> Columns:
    """A row for each draw, and a column for each cell of each variable."""
    table: Columns = {}
    for name, array in arrays.items():
        declaration = bound.program.declarations[name]
        within_limit(math.prod(array.shape[1:]), f"a row of {name}", COLUMN)
        array = labelled(bound, declaration.type, array)
        columns = element_labels(bound, declaration.plates).values() if declaration.plates else ()
        elements = list(zip(*(own.tolist() for own in columns), strict=True)) if declaration.plates else [()]
        shape = array.shape[array.ndim - len(declaration.type.shape) :]
        table.update(zip(_headings(name, elements, shape), array.reshape(len(array), -1).T, strict=True))
    return table


def draw_axes(bound: Bound, name: str) -> Axes:
    """Those of one draw, named after their sizes. An axis whose size has no name of its own is the variable's."""
    declaration, axes = bound.program.declarations[name], {}
    domain = bound.domain(declaration.plates)
    sizes = (
        [domain.count] if domain.shape is None else [bound.program.plates[p].size for p in declaration.plates]
    )
    for place, size in enumerate((*sizes, *declaration.type.shape)):
        axis = size if isinstance(size, str) and size not in axes else f"{name}_dim_{place}"
        axes[axis] = list(states_of(bound, Type("index", size=size)) or ())
    return axes
