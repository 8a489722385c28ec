"""A table as cases of finite variables, and the counting that structure search needs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from plates.data.reading.columns import Column
from plates.data.reading.spelling import MISSING, amount_of
from plates.data.reading.table import Table
from plates.data.sizes.labels import positions_in
from plates.errors import DataError
from plates.fitting.structure.ranges import cut, cuts_behind
from plates.language.syntax import State
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

# A column with more distinct values than these is a measurement or an identifier, not a set of states.
_MOST_FRACTIONS = 12
_MOST_INTEGERS = 50
_MOST_LABELS = 1000
_UNLIKELY = 0.01  # that a first row is data, below which it is taken for a second header
_FEW_VALUES = 20  # beyond this many, the values must also repeat

Coding = tuple[tuple[State, ...], Array]  # the states of a column, and each cell's code


@frozen
class _Bundle:
    """Neighbouring variables whose joint code is counted in one pass."""

    codes: Array
    members: Array  # joint code by state of each variable: 1 where the code has that state


class Cases:
    """Variables go by position. A code is a state's position, or for a blank the number of states."""

    def __init__(
        self, table: Table, columns: Iterable[str] | None, code: Callable[[str, Column], Coding]
    ) -> None:
        self.names = list(dict.fromkeys(filter(None, table.headers) if columns is None else columns))
        if not table.length or not self.names:
            raise DataError(f"{table.name} has no {'columns' if table.length else 'rows'} to learn from")
        self.states, codes = zip(*(code(name, table[name]) for name in self.names), strict=True)
        for name, states, own in zip(self.names, self.states, codes, strict=True):
            if (own == len(states)).all():
                raise table[name].fault(None, "every cell is blank; leave the column out")
        _refuse_second_header([table[name] for name in self.names], self.states, codes)
        self.sizes = np.array([len(states) for states in self.states])
        rows, self._repeats = _distinct_rows(codes, self.sizes.tolist())
        self._codes = [own[rows] for own in codes]
        self._blanks = [
            np.flatnonzero(own == size) for own, size in zip(self._codes, self.sizes, strict=True)
        ]
        self.length = table.length
        self.incomplete = frozenset(v for v, blanks in enumerate(self._blanks) if len(blanks))
        self._bundles = self._bundled(widest=min(len(rows) // 40, 512))

    def counts(self, variables: Sequence[int], known: Iterable[int] = ()) -> Array:
        """The contingency table of the rows in which none of the variables, nor of `known`, is blank."""
        cells, count = self._cells(variables, known)
        return np.bincount(cells, self._repeats, count + 1)[:count].reshape(self.sizes[list(variables)])

    def counts_with_each(self, variables: Sequence[int]) -> Array:
        """The same, with a last axis that runs over the states of every variable in turn."""
        cells, count = self._cells(variables)
        stride = max(len(bundle.members) for bundle in self._bundles)
        cells *= stride
        parts = []
        for bundle in self._bundles:
            joint = np.bincount(cells + bundle.codes, self._repeats, (count + 1) * stride).reshape(-1, stride)
            parts.append(joint[:count, : len(bundle.members)] @ bundle.members)
        return np.concatenate(parts, axis=1).reshape(*self.sizes[list(variables)], -1)

    def _cells(self, variables: Sequence[int], known: Iterable[int] = ()) -> tuple[Array, int]:
        """Each row's cell, and the number of cells; rows with a blank go to one cell beyond them."""
        cells = np.zeros(len(self._repeats), np.intp)
        for variable in variables:
            cells *= self.sizes[variable]
            cells += self._codes[variable]
        count = math.prod(self.sizes[list(variables)].tolist())
        for variable in self.incomplete.intersection([*variables, *known]):
            cells[self._blanks[variable]] = count
        return cells, count

    def _bundled(self, widest: int) -> list[_Bundle]:
        radices = [size + (v in self.incomplete) for v, size in enumerate(self.sizes.tolist())]
        groups = [[0]]
        for variable in range(1, len(radices)):
            if math.prod(radices[groups[-1][0] : variable + 1]) > widest:
                groups.append([])
            groups[-1].append(variable)
        bundles = []
        for group in groups:
            shape = [radices[variable] for variable in group]
            digits = np.unravel_index(np.arange(math.prod(shape)), shape)
            members = [at[:, None] == np.arange(self.sizes[v]) for v, at in zip(group, digits, strict=True)]
            codes = np.ravel_multi_index([self._codes[variable] for variable in group], shape)
            bundles.append(_Bundle(np.asarray(codes), np.hstack(members).astype(float)))
        return bundles


def _distinct_rows(codes: Sequence[Array], sizes: Sequence[int]) -> tuple[Array, Array]:
    """One row of each kind, and how often it occurs."""
    keys, bound = np.zeros(len(codes[0]), np.int64), 1
    for own, size in zip(codes, sizes, strict=True):
        if bound * (size + 1) >= 2**63:
            keys, bound = np.unique(keys, return_inverse=True)[1], len(keys)
        keys, bound = keys * (size + 1) + own, bound * (size + 1)
    _, rows, repeats = np.unique(keys, return_index=True, return_counts=True)
    original = rows.argsort()  # counting is slower when equal cells follow each other
    return rows[original], repeats[original].astype(float)


def _refuse_second_header(
    columns: Sequence[Column], states: Sequence[Sequence[State]], codes: Sequence[Array]
) -> None:
    """Survey exports put a word such as "Response" under each question: a text that no other row has."""
    lone, chance, filled = [], 1.0, 0
    for column, labels, own in zip(columns, states, codes, strict=True):
        counts, first = np.bincount(own, minlength=len(labels) + 1)[:-1], int(own[0])
        filled += first < len(labels)
        if first < len(labels) and counts[first] == 1 and amount_of(str(labels[first])) is None:
            lone.append((column, labels[first]))
            chance *= (counts == 1).sum() / len(own)  # Good and Turing's chance of a label not seen elsewhere
    alike = len(lone) == filled > 1 and len({label for _, label in lone}) == 1 and chance < 0.1
    if alike or (len(lone) > 1 and 2 * len(lone) >= filled and chance < _UNLIKELY):
        column, label = lone[0]
        cause = (
            f"no other row has {label!r}, and likewise in other columns, so this looks like a second header"
        )
        raise column.fault(0, f"{cause}; delete the row, or move it down if it is data")


def as_found(column: Column) -> Coding:
    """Categories keep their order, numbers rise, and other labels come as they appear."""
    if column.inner:
        raise column.fault(None, "each cell must be one label, not a list")
    coded = column.coded
    labels = coded.labels if isinstance(coded.labels, list) else coded.labels.tolist()
    states = [label for label in dict.fromkeys([*column.categories, *labels]) if label not in MISSING]
    numbers = {state: amount_of(str(state), column.locale.mark) for state in states[: _MOST_LABELS + 1]}
    numeric = None not in numbers.values()
    most = _MOST_LABELS
    if numeric:
        most = _MOST_INTEGERS if all(isinstance(state, int) for state in states) else _MOST_FRACTIONS
    if (
        len(states) > min(most, max(_FEW_VALUES, len(coded.codes) // 2))
        and not 0 < len(column.categories) <= most
    ):
        seems = (
            "continuous; cut it into a few ranges (ranges=3, or --ranges 3)"
            if numeric
            else "like an identifier; group its values"
        )
        raise column.fault(None, f"with {len(states):,} distinct values it looks {seems}, or leave it out")
    if numeric and not column.categories:
        states.sort(key=lambda state: numbers[state] or 0)
    positions = {state: position for position, state in enumerate(states)}
    per_label = np.array([positions.get(label, len(states)) for label in labels], np.int16)
    return tuple(states), coded.spread(per_label, len(states))


def as_declared(name: str, column: Column, states: tuple[State, ...]) -> Coding:
    """Numbers go into the ranges that the states name."""
    if column.inner:
        raise column.fault(None, "each cell must be one label, not a list")
    cuts = cuts_behind(states)
    if cuts and (column.plain is not None or set(states).isdisjoint(column.texts[0])):
        return cut(column, cuts)
    positions = positions_in(column, states, f"a state of {name}", states == tuple(range(len(states))))
    return states, np.where(positions < 0, len(states), positions.astype(np.intp))
