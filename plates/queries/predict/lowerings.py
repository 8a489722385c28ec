"""Carrying what the data says about shared unknowns over to the new rows of `predict`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from plates.errors import NoExactRoute
from plates.evaluation.elements import picks
from plates.evaluation.problem import Problem
from plates.exact.elimination import eliminate
from plates.exact.factors.factor import Factor, Ref, Variable
from plates.exact.factors.grouping import Grouping
from plates.exact.lowering.lowering import Lowering
from plates.runtime.arrays import Array

_MOST_ATOMS = 100  # that each new row copies


class JoinedLowering(Lowering):
    """The factors of the `local` declarations, joined to all of the `old` problem's at the `shared` unknowns."""

    def __init__(
        self,
        problem: Problem,
        read: Collection[str],
        old: Problem,
        shared: Collection[str],
        local: Collection[str],
    ) -> None:
        super().__init__(problem, [*read, *shared])
        if absent := tuple(name for name in shared if name not in old.declarations):
            raise NoExactRoute(f"only the new rows read {', '.join(absent)}", absent)
        self.local, self.shared, self._old = local, shared, Lowering(old, shared)
        self._same = {self._old.variables[name]: self.variables[name] for name in shared}
        if grown := tuple(before.name for before, now in self._same.items() if before.count != now.count):
            raise NoExactRoute(f"the new rows add elements to {', '.join(grown)}", grown)

    def old_factors(self) -> list[Factor]:
        factors = self._old.factors()
        self.faults += self._old.faults
        return [
            f.renamed(lambda ref: Ref(self._same.get(ref.variable, ref.variable), ref.pick), f.count)
            for f in factors
        ]

    def factors(self) -> list[Factor]:
        own = [
            factor
            for item in self.declarations
            if item.name in self.local
            for factor in self.factors_of(item)
        ]
        factors = [*own, *self.indicators(), *self.old_factors()]
        self.variables.update(
            {f"(old) {v.name}": v for v in self._old.variables.values() if v not in self._same}
        )
        return factors


class PrivateCopies(JoinedLowering):
    """Each new row gets its own copy of every shared atom that it reads, so that no row informs another.

    If the old data leaves those atoms dependent, each row gets a copy of them all, so they must be few.
    `local` gives, for each declaration inside the rows' plate, the row of each of its elements.
    """

    local: Mapping[str, Array]

    def _entangled(self) -> NoExactRoute:
        return NoExactRoute("the shared unknowns depend on each other", tuple(self.shared))

    def _on_shared(self, old: list[Factor]) -> list[Factor]:
        """With the old rows' own unknowns eliminated, and one instance for all those that read the same atoms."""
        shared = set(self._same.values())
        if sum(variable.count for variable in shared) > _MOST_ATOMS:
            raise self._entangled()
        hidden = [variable for variable in self._old.variables.values() if variable not in self._same]
        found = []
        for factor in eliminate(old, hidden, self.budget, partial=True).left if hidden else old:
            if not shared.issuperset(ref.variable for ref in factor.refs):
                raise self._entangled()
            if factor.refs and factor.count:
                atoms = [np.broadcast_to(picks.as_array(ref.pick), factor.count) for ref in factor.refs]
                _, first, groups = np.unique(atoms, axis=1, return_index=True, return_inverse=True)
                merged = Grouping(groups.ravel(), factor.count, len(first)).multiply(factor, self.budget)
                found.append(_at(merged, first))
        return found

    def factors(self) -> list[Factor]:
        originals, old = set(self._same.values()), [factor for factor in self.old_factors() if factor.refs]
        apart = all(len(factor.refs) == 1 and factor.refs[0].variable in originals for factor in old)
        if self.problem.undirected or any(variable.known is not None for variable in originals):
            raise self._entangled()
        old = old if apart else self._on_shared(old)
        placed: list[tuple[Factor, Array]] = []
        for declaration in (item for item in self.declarations if item.name in self.local):
            frame = self.frame(declaration)
            rows = self.local[declaration.name][picks.as_index(frame.at)]
            for instances, factor in self.parts_of(declaration):
                own = rows[picks.as_index(instances)]
                if factor.count % len(own):
                    raise self._entangled()
                placed.append((factor, np.repeat(own, factor.count // len(own))))

        def keys(ref: Ref, rows: Array) -> Array:
            return np.asarray(rows * ref.variable.count + picks.as_array(ref.pick))

        copies: dict[Variable, tuple[Variable, Array]] = {}
        found = self.indicators()
        count = 1 + max(int(rows.max(initial=0)) for rows in self.local.values())
        for variable in originals:
            read = [
                keys(ref, rows) for factor, rows in placed for ref in factor.refs if ref.variable is variable
            ]
            pairs = (
                np.unique(np.concatenate([np.zeros(0, np.intp), *read]))
                if apart
                else np.arange(count * variable.count)
            )
            copy = self.variables[f"(copied) {variable.name}"] = replace(variable, count=len(pairs))
            copies[variable] = copy, pairs
            for factor in (
                factor for factor in old if factor.refs[0].variable is variable and len(pairs) and apart
            ):
                by_atom = Grouping(factor.refs[0].pick, factor.count, variable.count).multiply(
                    factor, self.budget
                )
                atoms = pairs % variable.count
                prior = by_atom.mapped(lambda array: picks.take(array, atoms, len(by_atom.axes)))  # noqa: B023
                found.append(prior.renamed(lambda _: Ref(copy, picks.everything(copy.count)), copy.count))  # noqa: B023
        for factor in () if apart else old:
            self.budget.afford(
                float(count) * sum(array.size for array in factor.arrays()), lambda: tuple(self.shared)
            )
            placed.append((_tiled(factor, count), np.arange(count).repeat(factor.count)))
        for factor, rows in placed:

            def private(ref: Ref, rows: Array = rows) -> Ref:
                if ref.variable not in copies:
                    return ref
                copy, pairs = copies[ref.variable]
                return Ref(copy, picks.simplest(np.searchsorted(pairs, keys(ref, rows))))

            found.append(factor.renamed(private, factor.count))
        for name in self.shared:
            del self.variables[name]
        return found


def _at(factor: Factor, instances: Array) -> Factor:
    """With the references of these instances."""
    return factor.renamed(lambda ref: Ref(ref.variable, picks.narrow(ref.pick, instances)), len(instances))


def _tiled(factor: Factor, times: int) -> Factor:
    instances = np.tile(np.arange(factor.count), times)
    return _at(factor.mapped(lambda array: picks.take(array, instances, len(factor.axes))), instances)
