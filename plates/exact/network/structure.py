"""The tables of a network, and which of them a question needs."""

from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plates.exact.tables.ordering import Scope
from plates.exact.tables.passes import LOWEST
from plates.runtime.arrays import Array


class Potential(NamedTuple):
    """A table with an axis for each variable in `scope`."""

    scope: Scope
    values: Array
    child: int | None = None  # last in the scope, if this is its normalised conditional table
    log: bool = False  # the values are logarithms


class ScaledTable:
    """A potential without its one-state axes, in the forms that the passes need.

    `plain` has no entry above 1: it is the potential divided by exp(`shift`).
    """

    def __init__(self, potential: Potential, sizes: Sequence[int]) -> None:
        scope, values, self.child, self._given_as_logs = potential
        values = np.asarray(values, float)
        if 1 in values.shape:
            if self.child is not None and sizes[self.child] == 1:
                scope, values, self.child, self._given_as_logs = (), np.ones(()), None, False
            scope, values = [variable for variable in scope if sizes[variable] > 1], values.squeeze()  # type: ignore[assignment]
        self.scope: Scope = tuple(scope)
        self._values = values
        self.shift = 0.0
        if self._given_as_logs:
            if self.child is None:
                self.shift = float(values.max(initial=LOWEST))
            values = np.exp(values - self.shift)
        elif self.child is None and (top := values.max()) > 0:
            self.shift = float(np.log(top))
            values = values / top
        self.plain: Array = values

    @cached_property
    def logs(self) -> Array:
        with np.errstate(divide="ignore"):
            return self._values if self._given_as_logs else np.log(self._values)

    @cached_property
    def has_zero(self) -> bool:
        return bool(np.count_nonzero(self.plain) < self.plain.size)


class ReducedNetwork:
    """Variables with one state are in no table here; every other variable is in at least one."""

    def __init__(self, names: Sequence[str], sizes: Sequence[int], potentials: Sequence[Potential]) -> None:
        self.names, self.sizes = names, sizes
        self.tables = [ScaledTable(potential, sizes) for potential in potentials]
        self.conditional = {table.child: table for table in self.tables if table.child is not None}
        self.factors = [table for table in self.tables if table.child is None]
        self.variables = [variable for variable, size in enumerate(sizes) if size > 1]
        self.free = {variable for variable in self.variables if variable not in self.conditional}
        for variable in sorted(self.free.difference(*[table.scope for table in self.factors])):
            self.factors.append(ScaledTable(Potential((variable,), np.ones(sizes[variable])), sizes))
            self.tables.append(self.factors[-1])

    @cached_property
    def _holders(self) -> list[list[ScaledTable]]:
        holders: list[list[ScaledTable]] = [[] for _ in self.sizes]
        for table in self.tables:
            for variable in table.scope:
                holders[variable].append(table)
        return holders

    @cached_property
    def parents_first(self) -> list[int]:
        """The variables that have conditional tables, each after its parents."""
        children: dict[int, list[int]] = {variable: [] for variable in self.conditional}
        waiting = dict.fromkeys(children, 0)
        for child, table in self.conditional.items():
            for parent in table.scope[:-1]:
                if parent in children:
                    children[parent].append(child)
                    waiting[child] += 1
        order = [variable for variable, count in waiting.items() if not count]
        for variable in order:
            for child in children[variable]:
                waiting[child] -= 1
                if not waiting[child]:
                    order.append(child)
        return order

    def ancestry(self, variables: Iterable[int], stop: Container[int] = ()) -> list[ScaledTable]:
        """The conditional tables of these variables and their ancestors, not going past those in `stop`."""
        conditional = self.conditional
        reached = list(dict.fromkeys(variables))
        seen = set(reached)
        tables = []
        for variable in reached:
            if variable in conditional:
                table = conditional[variable]
                tables.append(table)
                for parent in table.scope:
                    if parent not in seen and parent not in stop:
                        seen.add(parent)
                        reached.append(parent)
        return tables

    def unbarren(self, variables: Iterable[int], extra: Iterable[Scope]) -> list[ScaledTable]:
        """The tables that do not sum to one when only these variables and the factors' are of interest."""
        touched = [
            variable for scope in (*extra, *[table.scope for table in self.factors]) for variable in scope
        ]
        return self.ancestry([*variables, *touched]) + self.factors

    def requisite(
        self, targets: Sequence[int], observed: Iterable[int], extra: Sequence[Scope]
    ) -> tuple[list[ScaledTable], list[ScaledTable]]:
        """The tables that bear on the targets or extra factors, and others that could make the evidence impossible."""
        observed = dict.fromkeys(observed)
        tables = self.unbarren([*targets, *observed], extra)
        if not observed:
            return tables, []
        holders, waiting = self._holders, set(tables)
        needed = []
        reached = [*targets, *[variable for scope in extra for variable in scope]]
        seen = set(observed)
        for variable in reached:
            if variable not in seen:
                seen.add(variable)
                for table in holders[variable]:
                    if table in waiting:
                        waiting.remove(table)
                        needed.append(table)
                        reached += table.scope
        if not waiting:
            return needed, []
        doubtful = [
            table
            for table in tables
            if table in waiting and (table.child is None or table.child in observed) and table.has_zero
        ]
        if doubtful:
            parents = [variable for table in doubtful for variable in table.scope if variable not in observed]
            doubtful += self.ancestry(parents, observed)
        return needed, doubtful
