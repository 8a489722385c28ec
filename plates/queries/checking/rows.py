"""The rows that are left out in turn, and what belongs to each."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from plates.answers.results import Columns
from plates.data.bound import Values
from plates.data.writing.tabulate import element_labels
from plates.errors import QueryError
from plates.evaluation.problem import Problem
from plates.language.program import Declaration, PlateIndex, Reference
from plates.language.trees import walk
from plates.runtime.arrays import Array

Plates = tuple[str, ...]


class Rows:
    """A row is an element of the outermost plates that hold an observed variable.

    `local` has the variables that no other row depends on, with the row of each element. Those with data are
    `scored`. `listed` has the rows that have any such data, in the data's order.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, bound, declarations = problem, problem.bound, problem.declarations
        observed = [declarations[name] for name in problem.observed if declarations[name].plates]
        if not observed:
            raise QueryError("loo needs rows of data: observe a variable that is inside a plate")
        levels = dict.fromkeys(item.plates for item in observed)
        self._starts: dict[Plates, int] = {}
        self.local: dict[str, Array] = {}
        self.count = 0
        for plates in (own for own in levels if not any(own[:n] in levels for n in range(len(own)))):
            names = _confined(problem, plates)
            if any(item.name in names for item in observed):
                for name in names:
                    coordinates = [bound.domain_of(name).coordinate(plate) for plate in plates]
                    self.local[name] = self.count + bound.domain(plates).locate(coordinates)[0]
                self._starts[plates] = self.count
                self.count += bound.domain(plates).count
        self.scored = [item.name for item in observed if item.name in self.local]
        self.kept = [name for name in problem.observed if name not in self.local]
        if not self.scored:
            raise QueryError(
                f"a row of {observed[0].name} cannot be left out alone, since other rows or a factor depend on it: "
                "compare such models by log_evidence(), or give the earlier values as an input"
            )
        order = np.concatenate([start + self._order(plates) for plates, start in self._starts.items()])
        self.checksums = self._checksums()
        self.listed = order[self.checksums[order, 0] > 0]

    def _order(self, plates: Plates) -> Array:
        bound = self.problem.bound
        rows = bound.rows.get(plates, np.zeros(0, int))
        return np.concatenate([rows, np.setdiff1d(np.arange(bound.domain(plates).count), rows)])

    def _checksums(self) -> Array:
        """(rows, 3): how many numbers each row has, their sum and their sum of squares."""
        found = np.zeros((self.count, 3))
        for name in self.scored:
            values = self.problem.bound.values[name]
            cells = values.array.reshape(len(values.array), -1) * 1.0
            sums = [np.nansum(own, axis=1) for own in (~np.isnan(cells), cells, cells**2)]
            np.add.at(found, self.local[name][values.positions], np.stack(sums, axis=1))
        return found

    def labels(self) -> Columns:
        """Of the listed rows. Rows of separate plates share one column."""
        tables = [element_labels(self.problem.bound, plates) for plates in self._starts]
        if len(tables) == 1:
            return {plate: column[self.listed] for plate, column in tables[0].items()}
        texts = [
            ", ".join(f"{plate} = {label}" for plate, label in zip(table, row, strict=True))
            for table in tables
            for row in zip(*table.values(), strict=True)
        ]
        return {"row": np.array(texts)[self.listed]}

    def without(self, row: int) -> Problem:
        values = dict(self.problem.bound.values)
        for name in self.scored:
            own = values.pop(name)
            if (others := self.local[name][own.positions] != row).any():
                values[name] = own if others.all() else Values(own.array[others], own.positions[others])
        return replace(self.problem, bound=replace(self.problem.bound, values=values))


def _confined(problem: Problem, plates: Plates) -> list[str]:
    """The variables in these plates whose descendants all stay in the same element of them."""
    readers, indices = [*problem.relevant(), *problem.conditions], tuple(map(PlateIndex, plates))
    inside = {
        item.name: item
        for item in readers
        if item.plates[: len(plates)] == plates and item.name not in problem.intervened
        if item.role == "let" or (item.random and item.distribution is not None and not item.improper)
    }

    def read_from_outside(reader: Declaration) -> list[str]:
        if reader.name not in inside:
            return reader.parent_names
        references = (node for node in walk(reader.distribution, reader.value) if isinstance(node, Reference))
        return [node.name for node in references if node.indices[: len(plates)] != indices]

    while leaving := inside.keys() & {name for reader in readers for name in read_from_outside(reader)}:
        inside = {name: item for name, item in inside.items() if name not in leaving}
    return [name for name, item in inside.items() if item.random]
