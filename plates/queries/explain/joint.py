"""The factors that a derivation starts from: with their plates whole, or one for each element, or as tables too."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from string import ascii_letters

import numpy as np

from plates.data.bound import Bound
from plates.evaluation.elements import picks
from plates.exact.lowering.lowering import Lowering
from plates.exact.tables.products import add_all
from plates.language.program import Declaration, Size
from plates.language.writing import maths
from plates.language.writing.maths import Math, at, call, infix, name, word
from plates.language.writing.symbols import Position, Symbols
from plates.methods.exact.network_tables import NetworkTables
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen


@frozen
class Variable:
    """A declaration with its `plates` whole, or one element."""

    plates: tuple[Math, ...]
    lengths: tuple[Size, ...]  # of its plates, and then of one element's axes
    count: Size | None  # of its states; None if they are not finite
    continuous: bool = False
    states: Sequence[Math] = ()  # if its factors have tables


@frozen(eq=False)
class Factor:
    """It stands for its product over `plates`. `logs` has an axis for each element in `scope`."""

    written: Math
    scope: tuple[Math, ...]
    plates: tuple[Math, ...] = ()
    logs: Array | None = None
    nested: Math | None = None  # with the sums that made it written out
    where: tuple[Math, ...] = ()  # conditions on its product


@frozen
class Joint:
    variables: Mapping[Math, Variable]
    factors: Sequence[Factor]

    def owner(self, use: Math) -> Math:
        return use if use in self.variables else use.base

    def among(self, use: Math) -> list[Math]:
        """The variables that a reference can read."""
        if self.owner(use) in self.variables:
            return [self.owner(use)]
        found = (own for own in self.variables if own.base == use.base)
        return [own for own in found if all(map(_can_pick, use.indices, own.indices))]


def _can_pick(subscript: Math, position: Math) -> bool:
    if subscript.kind == "infix" and subscript.label == ":":
        start, stop = (end.value for end in subscript.parts)
        return bool((start or 0) <= position.value < (math.inf if stop is None else stop))
    return subscript.label == position.label if subscript.kind in ("number", "word") else True


@dataclass
class Setting:
    """The `declarations` that bear on a question, and which of their variables are `hidden`."""

    bound: Bound
    declarations: Sequence[Declaration]
    hidden: Sequence[str]
    stated: dict[Math, Math] = field(default_factory=dict)  # how given elements are written: grass = wet
    roles: tuple[str, ...] = ("latent", "observed")  # of what a factor's arguments list

    def __post_init__(self) -> None:
        labels = {size: list(own) for size, own in self.bound.labels.items()}
        self.symbols = Symbols(self.bound.program, labels)
        self.undirected = any(
            item.in_joint and not item.distribution for item in self.symbols.declarations.values()
        )
        self.any_count = self.symbols.unused("K", "S")  # of the states of a variable with no type
        self.probability = name(
            self.symbols.unused("P") if all(map(self._is_summed, self.declarations)) else "p"
        )

    @staticmethod
    def is_untyped(item: Declaration) -> bool:
        """Whether neither a type nor a family says what values it takes."""
        return item.assumed and not item.distributions

    def _is_summed(self, item: Declaration) -> bool:
        return not item.random or item.type.discrete or self.is_untyped(item)

    def size(self, size: Size) -> Size:
        known = self.bound.sizes.get(size) if isinstance(size, str) else size
        return known if isinstance(known, int) else size

    def _variable(self, item: Declaration, plates: tuple[str, ...]) -> Variable:
        type_, symbols = item.type, self.symbols
        count = len(type_.states) or (type_.size and self.size(type_.size))
        if self.is_untyped(item) or "." in str(count):  # a size that the checker named, such as pi.size1
            count = self.any_count
        lengths = tuple(map(self.size, (*symbols.sizes(plates), *type_.shape)))
        return Variable(tuple(map(symbols.index, plates)), lengths, count, not self._is_summed(item))

    def _factor(self, item: Declaration, position: Position | None) -> tuple[Factor, list[Math]]:
        """With no scope yet; and the elements that it reads."""
        symbols, definition = self.symbols, self.symbols.definition(item, position)
        reads = symbols.reads(definition, self.roles)
        if item.role == "factor" and definition.kind == "cases":  # in the order of its fullest case
            fullest = max((symbols.reads(own, self.roles) for own in definition.parts[::2]), key=len)
            reads = list(dict.fromkeys([*fullest, *reads]))
        shown = [self.stated.get(own, own) for own in reads]
        if item.name not in symbols.declarations:  # evidence that is no plain value
            written = maths.form("indicator", word(item.name))
            written = call(name(symbols.unused("e")), shown) if "~" in item.name else written
        elif item.role == "factor":
            written = definition if definition == maths.ONE else call(symbols.element(item, position), shown)
        else:
            element = symbols.element(item, position)
            written, reads = (
                call(self.probability, [self.stated.get(element, element)], shown),
                [*reads, element],
            )
        return Factor(written, (), nested=written), reads

    def _weighing(self) -> list[Declaration]:
        return [
            item for item in self.declarations if item.role == "factor" or (item.random and item.distribution)
        ]

    def plated(self, explicit: bool = False) -> Joint:
        """If `explicit`, the nested sums have densities in place of p(…)."""
        symbols, factors = self.symbols, []
        variables = {
            name(own): self._variable(symbols.declarations[own], symbols.declarations[own].plates)
            for own in self.hidden
        }
        for item in self._weighing():
            factor, reads = self._factor(item, None)
            uses = (cut(own, lambda index: index.has(*variables)) for own in reads if own.base in variables)
            factor = replace(
                factor, scope=distinct(list(uses)), plates=tuple(map(symbols.index, item.plates))
            )
            if explicit and item.random and (law := symbols.definition(item)).kind == "law":
                factor = replace(factor, nested=symbols.density(symbols.element(item), law))
            factors.append(factor)
        return Joint(variables, factors)

    def unrolled(self, length: Callable[[Size], int]) -> Joint:
        def positions(item: Declaration) -> Iterator[Position]:
            ranges = (range(length(self.size(size))) for size in self.symbols.sizes(item.plates))
            return (dict(zip(item.plates, own, strict=True)) for own in itertools.product(*ranges))

        items = [self.symbols.declarations[own] for own in self.hidden]
        elements = ((self.symbols.element(item, own), item) for item in items for own in positions(item))
        joint = Joint({own: self._variable(item, ()) for own, item in elements if own not in self.stated}, [])
        found = (self._factor(item, own) for item in self._weighing() for own in positions(item))
        scoped = (
            replace(factor, scope=distinct([v for own in reads for v in joint.among(own)]))
            for factor, reads in found
        )
        return replace(joint, factors=[own for own in scoped if own.written != maths.ONE])

    def tabled(self, lowering: Lowering) -> Joint:
        """For finite variables of one cell each. The evidence is put into the tables."""
        self._state_data()
        symbols, variables, elements = self.symbols, {}, dict[tuple[str, int], Math | int]()
        for declared, lowered in lowering.variables.items():
            item, domain = symbols.declarations[declared], self.bound.domain_of(declared)
            states = [symbols.state(item.type, value) for value in np.asarray(lowered.states).tolist()]
            columns = {plate: domain.coordinate(plate).tolist() for plate in item.plates}
            for atom in range(lowered.count):
                element = symbols.element(item, {plate: own[atom] for plate, own in columns.items()})
                if lowered.known is not None and lowered.data is not None and lowered.known[atom]:
                    elements[declared, atom] = int(lowered.data[atom])
                else:
                    elements[declared, atom], variables[element] = (
                        element,
                        Variable((), (), lowered.size, False, states),
                    )
        factors = []
        for item in self._weighing():
            frame = lowering.frame(item)
            for one in (frame.narrow(np.array([instance])) for instance in range(frame.count)):
                parts = []
                for _, part in lowering.parts_of(item, one):
                    axes = [
                        elements[ref.variable.name, int(picks.as_array(ref.pick)[0])] for ref in part.axes
                    ]
                    logs = np.broadcast_to(part.log[..., 0], part.sizes)
                    logs = logs[tuple(own if isinstance(own, int) else slice(None) for own in axes)]
                    parts.append(
                        Factor(maths.ONE, tuple(own for own in axes if isinstance(own, Math)), logs=logs)
                    )
                position = {plate: int(one.coordinate(plate)[0]) for plate in item.plates}
                factors.append(self._with_table(item, position, variables, parts))
        return Joint(variables, [own for own in factors if own.written != maths.ONE or own.scope])

    def networked(self, network: NetworkTables, evidence: Mapping[int, int]) -> Joint:
        """The same for a network whose tables are at hand, which is quicker."""
        self._state_data()
        names, variables, factors = [*map(name, network.names)], {}, []
        for number in map(network.numbers.__getitem__, self.hidden):
            states = [
                word(own) if isinstance(own, str) else maths.number(own) for own in network.states[number]
            ]
            variables[names[number]] = Variable((), (), len(states), False, states)
        weights = iter(network.factor_names)
        tables = [
            (next(weights) if own.child is None else network.names[own.child], own)
            for own in network.potentials
        ]
        weighing = {item.name: item for item in self._weighing()}
        for declared, table in (pair for pair in tables if pair[0] in weighing):
            values = np.asarray(table.values, float)[
                tuple(evidence.get(own, slice(None)) for own in table.scope)
            ]
            with np.errstate(divide="ignore"):
                logs = values if table.log else np.log(values)
            scope = tuple(names[own] for own in table.scope if own not in evidence)
            factors.append(
                self._with_table(weighing[declared], {}, variables, [Factor(maths.ONE, scope, logs=logs)])
            )
        return Joint(variables, factors)

    def _with_table(
        self,
        item: Declaration,
        position: Position,
        variables: Mapping[Math, Variable],
        parts: Sequence[Factor],
    ) -> Factor:
        """The product of the parts, with its axes in the order written."""
        factor, reads = self._factor(item, position)
        scope = distinct(
            [*filter(variables.__contains__, reads), *(own for part in parts for own in part.scope)]
        )
        return replace(factor, scope=scope, logs=multiplied(variables, parts, scope))

    def _state_data(self) -> None:
        """Write each single number that is given beside its variable."""
        for item in self.declarations:
            if item.random and not item.type.shape and (values := self.bound.values.get(item.name)):
                domain = self.bound.domain(item.plates)
                columns = {plate: domain.coordinate(plate, values.positions) for plate in item.plates}
                for place, value in enumerate(values.array.tolist()):
                    element = self.symbols.element(
                        item, {plate: int(own[place]) for plate, own in columns.items()}
                    )
                    self.stated[element] = infix("=", element, self.symbols.state(item.type, value))


def cut(use: Math, varies: Callable[[Math], bool]) -> Math:
    """All the elements that it reads as some of its subscripts vary."""
    return at(use.base, *itertools.takewhile(lambda index: not varies(index), use.indices))


def distinct(uses: Sequence[Math]) -> tuple[Math, ...]:
    """Without those that another covers."""
    found = dict.fromkeys(uses)
    return tuple(
        own
        for own in found
        if not any(at(own.base, *own.indices[:n]) in found for n in range(len(own.indices)))
    )


def multiplied(variables: Mapping[Math, Variable], factors: Sequence[Factor], scope: Sequence[Math]) -> Array:
    """The logarithm of the product of tables, with an axis for each of `scope`."""
    letters = dict(zip(scope, ascii_letters, strict=False))
    terms, whole = (
        ["".join(letters[own] for own in factor.scope) for factor in factors],
        ascii_letters[: len(scope)],
    )
    ones = np.broadcast_to(0.0, [len(variables[own].states) for own in scope])
    return np.asarray(
        add_all([*terms, whole], [*(np.asarray(factor.logs) for factor in factors), ones], whole)
    )
