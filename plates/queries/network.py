"""A finite model without plates, lowered once to plain tables that every query then slices."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from plates.arrays import Array
from plates.contraction.network import Network
from plates.contraction.structure import Potential
from plates.data.bound import Bound
from plates.errors import PlatesError
from plates.factors.factor import Factor, Variable, spread
from plates.factors.lowering import Lowering
from plates.factors.problem import Problem
from plates.language.program import Declaration, Distribution, Evidence, Position, Reference
from plates.language.syntax import Expression, Index, Number, Numbers, State
from plates.queries.evidence import condition_of
from plates.queries.targets import states_of


class Sliced(NamedTuple):
    """A query's evidence in the network's own terms."""

    network: Network
    evidence: dict[int, int]
    extra: tuple[Potential, ...] = ()


@dataclass(eq=False)
class FiniteModel:
    lowering: Lowering
    variables: list[Variable]
    potentials: list[Potential]
    factor_names: list[str]  # the declaration behind each potential
    data: dict[int, int]

    def __post_init__(self) -> None:
        self.names = [variable.name for variable in self.variables]
        self.numbers = {name: number for number, name in enumerate(self.names)}
        self.network = Network(self.names, [variable.size for variable in self.variables], self.potentials)
        self.undirected = bool(self.lowering.problem.undirected)
        self._codes: dict[int, dict[Any, int]] = {}

    @cached_property
    def states(self) -> list[Sequence[State]]:
        bound = self.lowering.problem.bound
        types = [bound.program.declarations[name].type for name in self.names]
        return [states_of(bound, type_) or self.values(number).tolist() for number, type_ in enumerate(types)]

    def values(self, number: int) -> Array:
        """The run-time value of each of a variable's states."""
        states = self.variables[number].states
        assert states is not None
        return states

    def code(self, number: int, state: Any) -> int | None:
        """The position of a state given as itself or as its text."""
        if number not in self._codes:
            states = list(enumerate(self.states[number]))
            self._codes[number] = {str(state): code for code, state in states} | {
                state: code for code, state in states
            }
        return self._codes[number].get(state) if isinstance(state, str | int | float | np.generic) else None

    def number(self, node: Expression) -> int | None:
        return self.numbers.get(node.name) if isinstance(node, Reference) else None

    def slice(self, written: Sequence[Evidence], given: Mapping[str, Any] | None = None) -> Sliced | None:
        """None for evidence that the general route must interpret, or explain the fault in."""
        evidence, network, extra = dict(self.data), self.network, []
        for name, state in given.items() if given else ():
            number = self.numbers.get(name)
            code = None if number is None else self.code(number, state)
            if number is None or code is None or evidence.setdefault(number, code) != code:
                return None
        settings: dict[int, int] = {}
        for item in written:
            number = self.number(item.subject.expression)
            if item.kind in ("condition", "likelihood"):
                condition = condition_of(self.lowering.problem.bound, item)
                faults = len(self.lowering.faults)
                extra += [_potential(factor, self.numbers) for factor in self.lowering.factors_of(condition)]
                if len(self.lowering.faults) > faults:
                    return None
                continue
            if number is None or not isinstance(item.value, Number) or (item.kind == "do" and self.data):
                return None
            found = np.flatnonzero(self.values(number) == item.value.value)
            chosen = settings if item.kind == "do" else evidence
            if not len(found) or chosen.setdefault(number, int(found[0])) != found[0]:
                return None
        return Sliced(network.intervened(settings) if settings else network, evidence, tuple(extra))


def finite_model(bound: Bound, prior: Problem) -> FiniteModel | None:
    """`prior` is the problem with no data. None unless every variable is a finite scalar with a usable table."""
    declarations = list(bound.program.declarations.values())
    random = [item for item in declarations if item.random]
    if not random or not all(item.type.discrete and not item.type.shape for item in random):
        return None
    try:
        lowering = Lowering(prior, [item.name for item in random])
        variables = [lowering.variables[item.name] for item in random]
        numbers = {item.name: number for number, item in enumerate(random)}
        found = [
            (item.name, potential)
            for item in declarations
            for potential in _potentials(lowering, item, numbers)
        ]
    except PlatesError:
        return None  # the general route needs only the part that a query touches, and explains the rest
    model = FiniteModel(
        lowering, variables, [potential for _, potential in found], [name for name, _ in found], {}
    )
    for name, values in bound.values.items():
        if name in numbers and len(values.array):
            codes = np.flatnonzero(model.values(numbers[name]) == values.array[0])
            if not len(codes):
                return None
            model.data[numbers[name]] = int(codes[0])
    return None if lowering.faults else model


def _potentials(lowering: Lowering, declaration: Declaration, numbers: Mapping[str, int]) -> list[Potential]:
    child = numbers.get(declaration.name)
    if literal := _literal_table(lowering, declaration, numbers):
        return [Potential((*literal[0], *([] if child is None else [child])), literal[1], child)]
    potentials = [_potential(factor, numbers) for factor in lowering.factors_of(declaration)]
    if child is None or not potentials:
        return potentials
    ((scope, log, _, _),) = potentials
    if child not in scope:
        scope, log = (*scope, child), np.repeat(log[..., None], lowering.variables[declaration.name].size, -1)
    table = np.ascontiguousarray(np.moveaxis(log, scope.index(child), -1))
    scope = (*(number for number in scope if number != child), child)
    tiny = ((table < -600) & (table > -np.inf)).any()
    return [Potential(scope, table, child, log=True) if tiny else Potential(scope, np.exp(table), child)]


def _potential(factor: Factor, numbers: Mapping[str, int]) -> Potential:
    named = [numbers[ref.variable.name] for ref in factor.axes]
    scope = tuple(dict.fromkeys(named))
    return Potential(scope, spread(factor.log, tuple(map(scope.index, named)), len(scope))[..., 0], log=True)


def _literal_table(
    lowering: Lowering, declaration: Declaration, numbers: Mapping[str, int]
) -> tuple[tuple[int, ...], Array] | None:
    """A table that the checker has already laid out and validated, which therefore needs no evaluation."""
    node = declaration.value if declaration.role == "factor" else None
    if (
        declaration.random
        and isinstance(declaration.distribution, Distribution)
        and declaration.distribution.family == "Categorical"
    ):
        node = declaration.distribution.arguments[0][1]
    node, subjects = (node.base, node.indices) if isinstance(node, Index) else (node, ())
    parents = [subject.operand if isinstance(subject, Position) else subject for subject in subjects]
    names = [parent.name for parent in parents if isinstance(parent, Reference) and parent.name in numbers]
    if not isinstance(node, Numbers) or len(set(names)) < len(parents):
        return None
    declarations, values = lowering.problem.bound.program.declarations, node.values
    scope = [*names, *[declaration.name] * declaration.random]
    if values.shape != tuple(lowering.variables[name].size for name in scope) or any(
        declarations[name].type.kind == "int" for name in scope
    ):
        return None
    valid = np.abs(values.sum(axis=-1) - 1).max() < 1e-12 if declaration.random else values.max() < np.inf
    return (
        (tuple(numbers[name] for name in names), values.astype(float, copy=False))
        if valid and values.min() >= 0
        else None
    )
