"""The marginal of every variable of a network."""

from collections.abc import Collection, Sequence

import numpy as np

from plates.exact.network.query import Evidence, NetworkQuery, impossible
from plates.exact.network.structure import ReducedNetwork, ScaledTable
from plates.exact.tables.ordering import Scope
from plates.runtime.arrays import Array

_TABLE_CELLS = 10_000  # cells that could be multiplied in the time that planning for one table takes
_ONE = np.ones(())


class MarginalsQuery:
    """One forward and reverse pass, or several smaller ones where unobserved descendants make that cheaper.

    A variable with no evidence below it does not affect the others. If it also has at most one
    unobserved parent, and so have all its descendants, it simply follows that parent's marginal.
    With one unobserved variable in `beside`, each marginal is joint with that one, whose axis comes last.
    """

    def __init__(
        self, structure: ReducedNetwork, observed: Collection[int], extra: Sequence[Scope], beside: Scope
    ) -> None:
        self._structure, self._observed, self._extra, self._beside = structure, observed, extra, beside
        core = structure.unbarren([*observed, *beside], extra)
        needed = {variable for table in core for variable in table.scope}
        self._followers: list[ScaledTable] = []
        sinks, tables = [], list(core)
        in_core = set(needed)
        for variable in reversed(structure.parents_first):
            if variable not in in_core:
                table = structure.conditional[variable]
                if variable not in needed:
                    if len(table.scope) < 3 or sum([parent not in observed for parent in table.scope]) < 3:
                        self._followers.append(table)
                        continue
                    sinks.append(variable)
                needed.update(table.scope)
                tables.append(table)
        self._followers.reverse()
        self._parts = self._plan(tables, core, sinks)

    def _query(self, tables: Sequence[ScaledTable]) -> NetworkQuery:
        runs = 1 if self._beside else 2  # most of a forward pass is shared by the batch
        return NetworkQuery(
            self._structure,
            tables,
            self._observed,
            self._extra,
            self._beside,
            bool(self._beside),
            retain=True,
            runs=runs,
        )

    def _plan(
        self, tables: list[ScaledTable], core: list[ScaledTable], sinks: list[int]
    ) -> list[NetworkQuery]:
        """A query for each sink and its ancestors, if they are cheaper in all than one for the whole."""
        whole = self._query(tables)
        # A search may well halve the whole's work.
        budget = min(whole.task.rough_work // 2, whole.task.budget.work)
        if len(sinks) < 2 or budget < _TABLE_CELLS * max(len(tables), len(core) * len(sinks)):
            return [whole]
        in_core = {variable for table in core for variable in table.scope}
        groups = []
        for sink in sinks:
            groups.append(core + self._structure.ancestry([sink], in_core))
            budget -= _TABLE_CELLS * len(groups[-1])
            if budget < 0:
                return [whole]
        parts = []
        for group in sorted(groups, key=len, reverse=True):
            parts.append(self._query(group))
            # With a batch, the whole's tables are so large that each of their cells is slower.
            budget -= parts[-1].task.rough_work // (3 if self._beside else 2)
            if budget < 0:
                return [whole]
        return parts

    def __call__(self, evidence: Evidence, extra: Sequence[ScaledTable]) -> list[Array]:
        structure = self._structure
        found: dict[int, Array] = {}
        chances = _ONE  # of the states of the variable beside
        for query in self._parts:
            done, log_total = query.forward(evidence, extra)
            if log_total == -np.inf:
                raise impossible(structure.names, evidence)
            for variable in self._beside:
                chances = np.exp(done.message - log_total) if done.logs else done.message / done.message.sum()
                found[variable] = np.diag(chances)
            wanted = [variable for variable in (*query.plan.order, *query.plan.cut) if variable not in found]
            found.update(done.reverse(chances, (), wanted, bool(self._beside))[1])
            del done
        for variable, state in evidence.items():
            found[variable] = np.multiply.outer(point_mass(structure.sizes[variable], state), chances)
        for table in self._followers:
            rows, parent = table.plain, None
            index: list[int | slice] = []
            for variable in table.scope[:-1]:
                if variable in evidence:
                    index.append(evidence[variable])
                else:
                    index.append(slice(None))
                    parent = variable
            rows = rows[tuple(index)]
            found[table.scope[-1]] = (
                np.multiply.outer(rows, chances) if parent is None else rows.T.dot(found[parent])
            )
        return [
            found[variable] if size > 1 else chances[None].copy()
            for variable, size in enumerate(structure.sizes)
        ]


def point_mass(size: int, state: int) -> Array:
    mass = np.zeros(size)
    mass[state] = 1
    return mass
