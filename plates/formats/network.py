"""A finite network as plain data: what all the formats have in common."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import field

from plates.language.graphs import acyclic_order
from plates.language.syntax import (
    Declare,
    Draw,
    DrawOption,
    DrawTarget,
    Expression,
    LiteralTable,
    Name,
    Number,
    Numbers,
    State,
    Statement,
    StateSet,
)
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

Position = tuple[int, int]  # of a node's centre, in pixels rightwards and downwards

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,14}")


def state_of(text: str) -> State:
    """A state from its spelling in a file: an integer if that prints the same."""
    return int(text) if _INTEGER.fullmatch(text) else text


@frozen(eq=False)
class NetworkTable:
    """The distribution of `child` given `parents`, or with no child a factor over them."""

    child: str | None
    parents: tuple[str, ...]
    values: Array  # one axis for each variable of `scope`

    @property
    def scope(self) -> tuple[str, ...]:
        return self.parents if self.child is None else (*self.parents, self.child)


@frozen(eq=False)
class PlainNetwork:
    variables: Mapping[str, tuple[State, ...]]  # the states of each, in the order of declaration
    tables: tuple[NetworkTable, ...]
    positions: Mapping[str, Position] = field(default_factory=dict)
    captions: Mapping[str, str] = field(default_factory=dict)

    def statements(self) -> tuple[Statement, ...]:
        """The same network as a model. Factors are named f0, f1 and so on."""
        distributions = {table.child: self._expression(table) for table in self.tables if table.child}
        factors = [self._expression(table) for table in self.tables if table.child is None]
        prefix = "f"
        while any(f"{prefix}{number}" in self.variables for number in range(len(factors))):
            prefix += "_"
        return (
            *(
                Declare("latent", name, type=StateSet(states), distribution=distributions.get(name))
                for name, states in self.variables.items()
            ),
            *(Declare("factor", f"{prefix}{number}", value=value) for number, value in enumerate(factors)),
            *(
                Draw((DrawTarget(name),), options)
                for name in self.variables
                if (options := self._looks(name))
            ),
        )

    def _looks(self, name: str) -> tuple[DrawOption, ...]:
        looks = ("position", self.positions.get(name)), ("caption", self.captions.get(name))
        return tuple([DrawOption(word, argument) for word, argument in looks if argument])

    def _expression(self, table: NetworkTable) -> Expression:
        if table.parents:
            states = tuple([self.variables[parent] for parent in table.parents])
            return LiteralTable(tuple(map(Name, table.parents)), states, Numbers(table.values))
        return Numbers(table.values) if table.child else Number(float(table.values))


def parents_first(tables: Iterable[NetworkTable]) -> list[NetworkTable] | None:
    """Conditional tables, one for each variable, reordered only as needed; None if they form a cycle."""
    by_child = {table.scope[-1]: table for table in tables}
    order = acyclic_order({child: table.parents for child, table in by_child.items()})
    return None if order is None else [by_child[child] for child in order]
