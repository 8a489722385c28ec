"""A checked program in mathematics: its variables, its factors and its distributions."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, count

from plates.builtins.families import FAMILIES
from plates.builtins.functions import FUNCTIONS, Function
from plates.language import program, syntax
from plates.language.expressions.constants import fold
from plates.language.printer import describe
from plates.language.program import Declaration, PlateIndex, Program, Reference, Size, Type
from plates.language.syntax import Expression, State
from plates.language.trees import children
from plates.language.writing import maths
from plates.language.writing.lettering import GREEK
from plates.language.writing.maths import ONE, ZERO, Math, at, call, form, infix, name, number, word
from plates.runtime.arrays import Array

_RELATIONS = {"==": "=", "!=": "≠", "<=": "≤", ">=": "≥"}
_OPPOSITES = {"=": "≠", "≠": "=", "<": "≥", "≥": "<", ">": "≤", "≤": ">"}
_ARITHMETIC: dict[str, Callable[[Math, Math], Math]] = {
    "+": maths.add,
    "-": Math.__sub__,
    "*": maths.times,
    "/": maths.over,
    "^": maths.power,
    "@": maths.dot,
}
_MOST_NUMBERS = 12  # a longer literal is only called a table
_MOST_INLINED = 200  # nodes of a `let` that is written out where it is read

Position = Mapping[str, int]  # of some plates' indices


class Symbols:
    """`labels` are those of the sizes. It also hands out letters that the model does not use."""

    def __init__(self, checked: Program, labels: Mapping[str, Sequence[State]] | None = None) -> None:
        self.program, self.declarations, self._labels = checked, checked.declarations, labels or {}
        self._taken = {
            GREEK.get(stem, stem) for own in self.declarations for stem in (own, own.rstrip("_0123456789"))
        }
        self._taken |= set(checked.sizes)
        self._lets: dict[str, Math] = {}

    def unused(self, *choices: str, avoiding: Collection[str] = ()) -> str:
        primed = (choices[0] + "'" * marks for marks in count(1))
        return next(own for own in chain(choices, primed) if own not in self._taken and own not in avoiding)

    def index(self, plate: str) -> Math:
        own = self.program.plates[plate]
        return maths.index(plate, None if own.within else own.size)

    def sizes(self, plates: Sequence[str]) -> tuple[Size, ...]:
        return tuple(self.program.plates[plate].size for plate in plates)

    def whole(self, declared: str) -> Math:
        item = self.declarations[declared]
        return name(declared, (*self.sizes(item.plates), *item.type.shape))

    def element(self, item: Declaration, position: Position | None = None) -> Math:
        return self.of(Reference(item.name, tuple(map(PlateIndex, item.plates))), position, inline=False)

    def state(self, type_: Type, value: float) -> Math:
        """From its run-time value."""
        names = type_.states if type_.named else self._labels.get(str(type_.size), ())
        return word(str(names[int(value)]), value) if 0 <= value < len(names) else number(value)

    def states(self, type_: Type) -> Size | tuple[Math, ...] | None:
        """What an index that stands for a variable of this type runs over."""
        values = range(len(type_.states)) if type_.named else type_.states
        return tuple(self.state(type_, float(value)) for value in values) or type_.size

    def type_of(self, node: Math) -> Type:
        item = self.declarations.get(node.base.label) if node.base.kind == "name" else None
        return item.type if item else Type("real")

    # Expressions.

    def of(self, node: Expression, position: Position | None = None, inline: bool = True) -> Math:
        """With the plates' indices at a `position`, and `let`s written out."""

        def of(part: Expression) -> Math:
            return self.of(part, position, inline)

        match node:
            case syntax.Number(value):
                return number(value)
            case syntax.Numbers(values):
                return self.literal(values)
            case PlateIndex(plate):
                return number(position[plate]) if position and plate in position else self.index(plate)
            case Reference(declared, indices):
                return self._reference(self.declarations[declared], [*map(of, indices)], inline)
            case program.SizeOf(size, indices):
                return at(name(size), *map(of, indices))
            case program.Label(_, label):
                return word(str(label))
            case program.Position(operand):
                return of(operand)
            case syntax.Slice(start, stop):
                return infix(":", *(of(end) if end else word("") for end in (start, stop)))
            case syntax.Index(base, indices):
                array, picks = of(base), [*map(of, indices)]
                kept = tuple(
                    pick.shape[0] if pick.rank else "…" for pick in picks if pick.rank or pick.label == ":"
                )
                return replace(at(array, *picks), shape=(*kept, *array.shape[len(picks) :]))
            case syntax.ListOf(items):
                return form("row", *map(of, items), shape=(len(items), *of(items[0]).shape))
            case syntax.Unary(operator, operand):
                return maths.times(-1, of(operand)) if operator == "-" else self.negated(of(operand))
            case syntax.Operation(operands, operators):
                result = of(operands[0])
                for operator, operand in zip(operators, operands[1:], strict=True):
                    result = self._applied(operator, result, of(operand))
                return result
            case syntax.Conditional(test, then, otherwise):
                fixed: dict[Expression, int] = {
                    PlateIndex(plate): own for plate, own in (position or {}).items()
                }
                if (known := fold(test, None, fixed)) is not None and not known.ndim:
                    return of(then if known else otherwise)
                condition = self._condition(of(test))
                return _cases([(of(then), condition), (of(otherwise), self.negated(condition))])
            case syntax.Switch():
                return _cases(list(self._rows(node, position)))
            case program.Distribution(family, arguments):
                return Math(
                    "law", tuple(of(own) for _, own in arguments), family.name, [key for key, _ in arguments]
                )
            case syntax.Call(function, arguments):
                return _function(function, [*map(of, arguments)])
        return call(word(describe(node).partition("(")[0]), [*map(of, children(node))])

    def literal(self, values: Array) -> Math:
        if values.size > _MOST_NUMBERS or values.ndim > 2:
            return replace(word("table"), shape=values.shape)
        return (
            form("row", *map(self.literal, values), shape=values.shape)
            if values.ndim
            else number(values.item())
        )

    def _reference(self, item: Declaration, indices: list[Math], inline: bool) -> Math:
        if inline and item.role == "let" and item.value and len(indices) == len(item.plates):
            if item.name not in self._lets:
                self._lets[item.name] = self.element(item)  # for one that reads itself
                value = self.of(item.value)
                if not value.has(name(item.name)) and sum(1 for _ in value.walk()) <= _MOST_INLINED:
                    self._lets[item.name] = value
            return maths.substituted(
                self._lets[item.name], dict(zip(map(self.index, item.plates), indices, strict=True))
            )
        for place, (own, size) in enumerate(zip(indices, self.sizes(item.plates), strict=False)):
            if own.kind == "number":
                indices[place] = self.state(Type("index", size=size), own.value)
        return at(self.whole(item.name), *indices)

    def _applied(self, operator: str, left: Math, right: Math) -> Math:
        if operator in _ARITHMETIC:
            return _ARITHMETIC[operator](left, right)
        if right.kind == "number":
            right = self.state(self.type_of(left), right.value)
        return infix(_RELATIONS.get(operator, operator), left, right)

    def _condition(self, test: Math) -> Math:
        return infix("=", test, ONE) if self.type_of(test).states == (0, 1) else test

    def negated(self, test: Math) -> Math:
        test = self._condition(test)
        if test.kind != "infix" or test.label not in _OPPOSITES:
            return form("not", test)
        left, right = test.parts
        states = self.states(self.type_of(left))
        if test.label in "=≠" and isinstance(states, tuple) and len(states) == 2 and right in states:
            return infix(test.label, left, states[states[0] == right])
        first = test.label == "=" and left.kind == "index" and right == ZERO
        return infix(">" if first else _OPPOSITES[test.label], left, right)

    def _rows(self, node: syntax.Switch, position: Position | None) -> Iterator[tuple[Math, Math]]:
        """Each result, with a condition that no other row meets."""
        subjects, earlier = (
            [self.of(subject, position) for subject in node.subjects],
            list[dict[Math, Math]](),
        )
        for row in node.rows:
            pairs = zip(subjects, row.patterns, strict=True)
            tests = {own: self._applied("==", own, self.of(state)) for own, state in pairs if state}
            rivals = (
                other for other in earlier if all(tests.get(own, test) == test for own, test in other.items())
            )
            others = [self.negated(infix("and", *other.values())) for other in rivals if other]
            yield self.of(row.result, position), infix("and", *([*tests.values(), *others] or [ONE]))
            earlier.append(tests)

    # Factors.

    def reads(self, node: Math, roles: Collection[str] = ("latent", "observed")) -> list[Math]:
        """The elements with these roles that a formula reads, in the order written. Params come last, and whole."""
        item = self.declarations.get(node.base.label) if node.base.kind == "name" else None
        found = [own for part in (node.indices if item else node.parts) for own in self.reads(part, roles)]
        if item and item.role == "let":
            found += map(self.whole, self._behind(item.name, roles))
        elif item and item.role in roles:
            found.insert(0, at(node.base, *node.indices[: len(item.plates) * (item.role != "param")]))
        return sorted(dict.fromkeys(found), key=lambda own: self.declarations[own.base.label].role == "param")

    def _behind(self, let: str, roles: Collection[str]) -> list[str]:
        names = [let]
        for own in names:
            if (item := self.declarations[own]).role == "let":
                names += [parent for parent in dict.fromkeys(item.parent_names) if parent not in names]
        return [own for own in names if self.declarations[own].role in roles]

    def definition(self, item: Declaration, position: Position | None = None) -> Math:
        source = item.value if item.role == "factor" else item.distribution
        return self.of(source, position) if source else ONE

    def density(self, outcome: Math, law: Math, drawn: bool = False) -> Math:
        """As a textbook has it: π[z], N(x | μ, σ²), Poisson(x | λ); or after a ~ if it is `drawn`: Poisson(λ)."""
        if law.kind == "cases":
            return _cases(
                [
                    (self.density(outcome, own, drawn), test)
                    for own, test in zip(law.parts[::2], law.parts[1::2], strict=True)
                ]
            )
        if law.kind != "law":
            return call(name("p"), [outcome], self.reads(law, ("latent", "observed", "param", "input")))
        if law.label == "Categorical" and law.parts[0].rank == 1 and not (outcome.rank or drawn):
            return maths.cell(law.parts[0], [outcome], 1)
        if law.label in ("Normal", "MvNormal") and (spread := covariance(law, outcome.shape)):
            return form("normal", infix("|", *[outcome] * (not drawn), infix(",", law.parts[0], spread)))
        slots = FAMILIES[law.label].parameters if law.label in FAMILIES else ()
        usual = {slot.name for slot in slots}
        named = (
            own if key in usual else infix("=", word(key), own)
            for key, own in zip(law.value, law.parts, strict=True)
        )
        return call(word(law.label), [outcome] * (not drawn), list(named))


def covariance(law: Math, shape: tuple[Size, ...]) -> Math | None:
    """Of a draw of this shape from a Gaussian law; None for a matrix of draws."""
    family, spread = FAMILIES[law.label], law.parts[1]
    exponent = family.parameters[1].variance_power(law.value[1])
    variance = maths.power(spread, exponent) if exponent > 0 else maths.inverse(spread)
    if len(shape) != 1 or family.rank:
        return variance if len(shape) <= 1 else None
    return _function("diag", [variance]) if variance.rank else maths.times(variance, maths.identity(shape[0]))


def _cases(rows: Sequence[tuple[Math, Math]]) -> Math:
    return form("cases", *chain.from_iterable(rows), shape=max((value.shape for value, _ in rows), key=len))


def _function(function: str, arguments: list[Math]) -> Math:
    first = arguments[0]
    sizes = tuple(own.value if own.kind == "number" else own.label for own in arguments)
    match function:
        case "eye":
            return maths.identity(sizes[0])
        case "zeros":
            return ZERO
        case "transpose":
            return maths.transpose(first)
        case "sqrt":
            return form("sqrt", first, shape=first.shape)
    row, shape = FUNCTIONS.get(function), max((own.shape for own in arguments), key=len)
    if not isinstance(row, Function):
        shape = sizes
    elif len(arguments) == 1:
        shape = tuple(row.axes(shape))
    return replace(call(word(function), arguments), shape=shape)
