"""A finite model without plates, lowered once to plain tables that every query then slices."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from typing import Any

import numpy as np

from plates.builtins.families.discrete import Categorical
from plates.data.bound import Bound
from plates.errors import PlatesError, TooLarge
from plates.evaluation.branches import integer_states
from plates.evaluation.elements import picks
from plates.evaluation.problem import Problem
from plates.exact.factors.factor import Factor, spread
from plates.exact.lowering.lowering import Lowering
from plates.exact.network.network import Network
from plates.exact.network.structure import Potential
from plates.language.program import Declaration, Distribution, Position, Reference
from plates.language.syntax import Expression, Index, Numbers, State
from plates.methods.targets.target import states_of
from plates.runtime.arrays import Array

_WIDEST = 2**18  # cells of a table. A model with a wider sum or the like is better eliminated as a chain


class NetworkTables:
    """`prior` gives the problem with no data. A model whose tables are all written out never needs it."""

    def __init__(self, bound: Bound, prior: Callable[[], Problem]) -> None:
        self.bound, self._prior = bound, prior
        declarations = bound.program.declarations.values()
        random = [item for item in declarations if item.random]
        self.names = [item.name for item in random]
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self._types = [item.type for item in random]
        self.sizes = [
            len(type_.states if type_.kind == "finite" else self.values(number))
            for number, type_ in enumerate(self._types)
        ]
        self.undirected = any(item.role == "factor" for item in declarations) or any(
            item.distribution is None for item in random
        )
        self.faulty = False  # whether some table has cells that could not be evaluated
        found = [(item.name, potential) for item in declarations for potential in self._potentials(item)]
        self.potentials = [potential for _, potential in found]
        self.factor_names = [name for name, potential in found if potential.child is None]
        self.network = Network(self.names, self.sizes, self.potentials)
        self.data: dict[int, int] = {}  # the state of each variable that the model's own data gives
        self.codes = cache(self._codes)

    def with_states(self, bound: Bound, positions: Mapping[str, int]) -> NetworkTables:
        """With more data, which `bound` has too."""
        other, data = (
            object.__new__(NetworkTables),
            {self.numbers[name]: at for name, at in positions.items()},
        )
        vars(other).update(vars(self), bound=bound, data=self.data | data, states=self.states)
        return other

    @cached_property
    def lowering(self) -> Lowering:
        return Lowering(self._prior(), self.names, widest=_WIDEST)

    @cached_property
    def states(self) -> list[Sequence[State]]:
        return [
            states_of(self.bound, t) or self.values(number).tolist() for number, t in enumerate(self._types)
        ]

    def values(self, number: int) -> Array:
        """The run-time value of each of a variable's states."""
        type_ = self._types[number]
        if type_.kind == "finite":
            return np.array(integer_states(type_) or range(len(type_.states)))
        states = self.lowering.variables[self.names[number]].states
        assert states is not None
        return states

    def code_of(self, number: int, value: Any) -> int | None:
        """The position of the state that has this run-time value, if one has."""
        found = np.flatnonzero(self.values(number) == value)
        return int(found[0]) if len(found) else None

    def _potentials(self, declaration: Declaration) -> list[Potential]:
        child = self.numbers.get(declaration.name)
        if declaration.role != "factor" and declaration.distribution is None:
            return []
        if literal := self._literal_table(declaration, child):
            return [literal]
        potentials = self.potentials_of(declaration)
        self.faulty = bool(self.lowering.faults)
        return (
            potentials if child is None or not potentials else [conditional_of(potentials, child, self.sizes)]
        )

    def potentials_of(self, declaration: Declaration) -> list[Potential]:
        factors = self.lowering.factors_of(declaration)
        if any(ref.variable.name not in self.numbers for factor in factors for ref in factor.axes):
            raise TooLarge(f"{declaration.name} is too wide for one table", (declaration.name,))
        return [potential_of(factor, self.numbers) for factor in factors]

    def _literal_table(self, declaration: Declaration, child: int | None) -> Potential | None:
        """A valid table that the checker has already laid out, which therefore needs no evaluation."""
        node = declaration.value if declaration.role == "factor" else None
        law = declaration.distribution
        if child is not None and isinstance(law, Distribution) and law.family == Categorical():
            node = law.arguments[0][1]
        node, subjects = (node.base, node.indices) if isinstance(node, Index) else (node, ())
        parents = [self.number(item.operand if isinstance(item, Position) else item) for item in subjects]
        scope = tuple(dict.fromkeys([number for number in (*parents, child) if number is not None]))
        if not isinstance(node, Numbers) or len(scope) < len(parents) + (child is not None):
            return None
        values = node.values.astype(float, copy=False)
        shape = tuple([self.sizes[number] for number in scope if self._types[number].kind != "int"])
        if len(shape) < len(scope) or values.shape != shape or not values.min() >= 0:
            return None
        if child is None:
            return Potential(scope, values) if values.max() < np.inf else None
        sums = values.reshape(-1, shape[-1]).dot(np.ones(shape[-1]))
        return Potential(scope, values, child) if abs(sums - 1).max() < 1e-12 else None

    def _codes(self, name: str) -> tuple[int, dict[Any, int]]:
        """A variable's number, and the position of each state, given as itself or as its text."""
        states = list(enumerate(self.states[self.numbers[name]]))
        codes = {str(state): code for code, state in states} | {state: code for code, state in states}
        return self.numbers[name], codes

    def number(self, node: Expression) -> int | None:
        return self.numbers.get(node.name) if isinstance(node, Reference) else None


def network_tables(bound: Bound, prior: Callable[[], Problem]) -> NetworkTables | None:
    """None unless every variable is a finite scalar with a usable table."""
    types = [item.type for item in bound.program.declarations.values() if item.random]
    if not types or not all(type_.discrete and not type_.shape for type_ in types):
        return None
    try:
        tables = NetworkTables(bound, prior)
    except PlatesError:
        return None  # the other methods need only the part that a query touches, and explain the rest
    for name, values in bound.values.items():
        if name in tables.numbers and len(values.array):
            code = tables.code_of(tables.numbers[name], values.array[0])
            if code is None:
                return None
            tables.data[tables.numbers[name]] = code
    return None if tables.faulty else tables


def conditional_of(potentials: Sequence[Potential], child: int, sizes: Sequence[int]) -> Potential:
    """A variable's one table of logarithms, with its own axis last."""
    ((scope, log, _, _),) = potentials
    if child not in scope:
        scope, log = (*scope, child), np.repeat(log[..., None], sizes[child], -1)
    table = np.ascontiguousarray(np.moveaxis(log, scope.index(child), -1))
    scope = (*(number for number in scope if number != child), child)
    tiny = ((table < -600) & (table > -np.inf)).any()
    return Potential(scope, table, child, log=True) if tiny else Potential(scope, np.exp(table), child)


def potential_of(factor: Factor, numbers: Mapping[str, int], instance: int = 0) -> Potential:
    """Of one instance. `numbers` has each variable's first element, and its others follow that."""
    named = [
        numbers[ref.variable.name] + int(picks.as_array(picks.narrow(ref.pick, instance))[0])
        for ref in factor.axes
    ]
    scope, log = tuple(dict.fromkeys(named)), factor.log[..., [instance % factor.log.shape[-1]]]
    return Potential(scope, spread(log, tuple(map(scope.index, named)), len(scope))[..., 0], log=True)
