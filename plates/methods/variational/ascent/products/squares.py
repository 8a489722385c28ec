"""Gaussian noise about sums of products, as a summand of the bound."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import combinations_with_replacement, groupby
from typing import NamedTuple

import numpy as np

from plates.compiler.kernel import ALWAYS
from plates.evaluation.elements import picks
from plates.evaluation.elements.picks import Pick
from plates.exact.factors.factor import Factor, Ref
from plates.exact.factors.grouping import Grouping
from plates.methods.variational.ascent.kernels import add_by_cell
from plates.methods.variational.ascent.marginals import Marginal
from plates.methods.variational.ascent.products.instances import Instances
from plates.methods.variational.ascent.products.monomials import Monomial, monomials_of
from plates.methods.variational.ascent.summands import Counts, Known, Summand, unsuited
from plates.record.node import Operand, possibly, varies
from plates.runtime.arrays import Array


class Entry(NamedTuple):
    """One addend of a residual: a shared coefficient, times a column of data, times some cells of unknowns."""

    row: int
    output: int  # under a matrix precision, the cell of the vector
    column: int  # 0 stands for ones
    monomial: Monomial
    place: int  # of its coefficient, among the flat design and then the target


class Squares(Summand):
    """Minus half the squares of residuals that are sums of products of different unknowns.

    A square is a sum over *pairs* of entries. For each, the expectation is a product of one moment from each
    marginal. Marginals that are read at the same elements form a group, and a native loop sums over instances.
    """

    columns: Sequence[Array] = ()  # further ones of data, which change with the weights

    def __init__(self, factor: Factor, marginals: Mapping[str, Marginal], known: Known) -> None:
        self.label, self.count = factor.label, factor.count
        entries, coefficients = self._read(factor, known)
        self._entries, self._coefficients = entries, partial(known, coefficients)
        pairs = [
            (a, b, 1 + (a is not b))
            for _, row in groupby(entries, lambda entry: entry.row)
            for a, b in combinations_with_replacement(list(row), 2)
        ]
        pairs.sort(key=_columns)
        self._columns = np.array(list(map(_columns, pairs))).T
        first, second, times = np.array([(a.place, b.place, times) for a, b, times in pairs]).T
        self.arrays = [coefficients[first] * coefficients[second] * (times / -2)]
        self._cells: dict[Marginal, Array] = {}  # the moment that each pair reads
        self._picks: dict[Marginal, Pick] = {}
        for ref in dict.fromkeys(ref for entry in entries for ref, _ in entry.monomial):
            if (marginal := marginals[ref.variable.name]) in self._cells:
                raise unsuited(self.label, f"it reads {marginal.name} at several elements")
            self._picks[marginal] = ref.pick
            cells = [_cell(a, ref) * (ref.size + 1) + _cell(b, ref) for a, b, _ in pairs]
            self._cells[marginal] = np.array(cells)
        if part := factor.conjugate:
            marginal = marginals[part.ref.variable.name]
            self._picks[marginal], self.arrays[0] = part.ref.pick, -self.arrays[0]
            self._cells[marginal] = np.array([1 + a.output * part.ref.size + b.output for a, b, _ in pairs])
        self.marginals = list(self._cells)
        self.multiplied = {ref.variable.name for e in entries if len(e.monomial) > 1 for ref, _ in e.monomial}
        self._group()

    def _read(self, factor: Factor, known: Known) -> tuple[list[Entry], Operand]:
        """The entries, row by row, and the coefficients that they share. The data's columns are kept."""
        part = factor.gaussian
        assert part is not None
        if part.weight is not None and len(part.weight) > 1:
            part = part.weighted()
        outputs = part.target.shape[-1]
        by_ref = [monomials_of(ref) for ref in part.refs]
        columns = [(own, first) for own in by_ref for first in range(0, len(own), outputs)]
        entries, shared, data = list[Entry](), list[Operand](), [np.ones(self.count)]
        for array in part.design, -part.target:
            if varies(array) and len(array) > 1:
                raise unsuited(self.label, "its spread or its coefficients differ from row to row")
            flat = known(array).reshape(len(array), -1)
            differs = (flat != flat[:1]).any(axis=0)
            for cell in np.flatnonzero(flat.any(axis=0)).tolist():
                row, place = divmod(cell, array.shape[-1])
                data += [flat[:, cell]] * bool(differs[cell])
                column, own = (len(data) - 1) * int(differs[cell]), cell + sum(each.size for each in shared)
                if shared:
                    entries.append(Entry(row, place, column, (), own))
                else:
                    monomials, first = columns[place]
                    entries += [Entry(row, at, column, monomials[first + at], own) for at in range(outputs)]
            shared.append(np.where(differs, 1.0, array[0].reshape(-1)))
        self._data = np.stack(data)
        self._proportional = not varies(part.design) and part.target.shape[1:] == (1, 1)
        coefficients = np.concatenate(shared) * (1.0 if part.weight is None else part.weight)
        return sorted(entries, key=lambda entry: entry.row), coefficients

    @property
    def addends(self) -> list[tuple[Entry, float]]:
        """With numbers in the proportions of their coefficients. None, unless those are fixed and make one residual."""
        numbers = self._coefficients()
        return [(entry, numbers[entry.place]) for entry in self._entries if self._proportional]

    def _group(self) -> None:
        groups: list[list[Marginal]] = []
        for marginal, pick in self._picks.items():
            if not isinstance(pick, int):
                alike = (
                    g for g in groups if g[0].count == marginal.count and picks.same(self._picks[g[0]], pick)
                )
                if (group := next(alike, None)) is None:
                    groups.append(group := [])
                group.append(marginal)
        self.groups = groups
        if groups:
            groupings = [Grouping(self._picks[own[0]], self.count, own[0].count) for own in groups]
            self._instances = Instances(groupings, self._data, Counter(map(tuple, self._columns.T.tolist())))
        self._tabled: dict[int, list[Array]] = {}  # for each group, the moments that its table was made of
        self._gathered: dict[Marginal, tuple[Array, Array]] = {}  # its moments, and those of each pair
        self._summed: tuple[int, list[Array | None], Array] | None = None

    def _by_pair(self, marginal: Marginal) -> Array:
        """Its moments: at every element for a group's, and otherwise at the one that is read."""
        if self._gathered.get(marginal, [None])[0] is not marginal.moments:
            pick = self._picks[marginal]
            moments = marginal.moments[pick : pick + 1] if isinstance(pick, int) else marginal.moments
            self._gathered[marginal] = marginal.moments, moments.take(self._cells[marginal], axis=1)
        return self._gathered[marginal][1]

    def _times(self, array: Array, marginals: list[Marginal], but: Marginal | None = None) -> Array:
        return math.prod((self._by_pair(own) for own in marginals if own is not but), start=array)

    def _table(self, number: int) -> Array:
        table, group = self._instances.tables[number], self.groups[number]
        if not _same(self._tabled.get(number, []), moments := _moments(group)):
            first, *others = map(self._by_pair, group)
            np.multiply(first, reduce(np.multiply, others) if others else 1.0, out=table)
            self._tabled[number] = moments
        return table

    def _sums(self, number: int) -> Array:
        """For each element of a group, the sum over its instances of the data and of all other groups' moments."""
        others = [other for other in range(len(self.groups)) if other != number]
        read = [self.weights, *(own for other in others for own in _moments(self.groups[other]))]
        if self._summed is None or self._summed[0] != number or not _same(self._summed[1], read):
            if self.groups:
                for other in others:
                    self._table(other)
                sums = self._instances.sums(number, self.columns, self.weights)
            else:
                weighted = self._data if self.weights is None else self._data * self.weights
                sums = (weighted @ self._data.T)[tuple(self._columns)][None]
            self._summed = number, read, sums
        return self._summed[2]

    @property
    def _shared(self) -> list[Marginal]:
        return [marginal for marginal, pick in self._picks.items() if isinstance(pick, int)]

    def _total(self) -> Array:
        """For each pair, with the moments of every group."""
        number = self._summed[0] if self._summed else 0
        sums = self._sums(number)
        return np.einsum("ep,ep->p", sums, self._table(number)) if self.groups else sums[0]

    def add_message(self, total: Array, marginal: Marginal) -> None:
        scale, pick = self._times(self.numbers[0][None], self._shared, marginal)[0], self._picks[marginal]
        if isinstance(pick, int):
            total[pick] += np.bincount(self._cells[marginal], scale * self._total(), marginal.width)
            return
        number = next(number for number, group in enumerate(self.groups) if marginal in group)
        by_pair = self._times(self._sums(number), self.groups[number], marginal)
        add_by_cell(ALWAYS, total, by_pair, np.ascontiguousarray(scale), self._cells[marginal])

    def slopes(self) -> list[Array]:
        return [self._times(self._total()[None], self._shared)[0]]

    def by_instance(self) -> Array:
        scales = self._times(self.numbers[0][None], self._shared)[0]
        if self.groups:
            for number in range(len(self.groups)):
                self._table(number)
            return self._instances.totals(scales, self.columns)
        form = np.zeros((len(self._data),) * 2)
        np.add.at(form, tuple(self._columns), scales)
        return np.einsum("qn,qn->n", form @ self._data, self._data)


def _columns(pair: tuple[Entry, Entry, int]) -> tuple[int, int]:
    return min(pair[0].column, pair[1].column), max(pair[0].column, pair[1].column)


def _cell(entry: Entry, ref: Ref) -> int:
    """Counted from one, so that zero stands for none."""
    cells = [cell + 1 for own, cell in entry.monomial if own == ref]
    if len(cells) > 1:
        raise unsuited(ref.variable.name, "it is multiplied by itself")
    return sum(cells)


def _moments(group: list[Marginal]) -> list[Array]:
    return [marginal.moments for marginal in group]


def _same(first: list[Array] | list[Array | None], second: list[Array] | list[Array | None]) -> bool:
    return len(first) == len(second) and all(a is b for a, b in zip(first, second, strict=True))


def summands_of(factor: Factor, marginals: Mapping[str, Marginal], known: Known) -> Iterator[Summand]:
    """Of a factor without finite axes. Parts that are zero have none."""
    part, rows = factor.conjugate, factor.gaussian
    counted = part is not None and any(known(own).any() for own in part.statistics)
    if counted or possibly(factor.log != 0):
        yield Counts(factor if counted else replace(factor, conjugate=None), marginals)
    weighted = rows is not None and (rows.weight is None or known(rows.weight).any())
    if rows and weighted and (known(rows.design).any() or known(rows.target).any()):
        yield Squares(factor, marginals, known)
