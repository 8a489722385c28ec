"""Values that depend on continuous unknowns, in the two forms that elimination can use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from plates.builtins.functions import Function
from plates.builtins.pairings import CHANCE
from plates.errors import NoExactRoute
from plates.evaluation import values
from plates.evaluation.values import Value, constant
from plates.exact.factors.factor import Ref, Variable
from plates.record.arranging import placed
from plates.record.node import possibly, surely, varies
from plates.runtime.arrays import Array, broadcast_shapes


@dataclass(slots=True, eq=False)
class Linear(Value):
    """`array` plus a linear function of Gaussian variables.

    A coefficient has one more batch axis, just before the instances, for the cells of its variable.
    """

    terms: dict[Ref, Value] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Scaled(Value):
    """`array` times a power of a conjugate variable's atom, or just `array` where `atoms` is negative.

    An atom is coded as twice its number among all of `variables`' atoms, plus one for its complement
    1 - θ. An atom's own axes, `atom_shape`, have length one in `array` unless a plain branch fills them.
    """

    atoms: Value = field(default_factory=lambda: constant(-1))
    variables: dict[Variable, int] = field(default_factory=dict)  # each with the number of its first atom
    power: float = 1.0
    atom_shape: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return broadcast_shapes(plain(self).shape, self.atoms.shape + self.atom_shape)


def plain(value: Value) -> Value:
    """The offset or the coefficient alone."""
    return value if type(value) is Value else Value(value.array, value.rank)


def unknowns(value: Value) -> list[Variable]:
    if isinstance(value, Linear):
        return list(dict.fromkeys(ref.variable for ref in value.terms))
    return list(value.variables) if isinstance(value, Scaled) else []


class Opaque(Exception):
    """An operation has no closed form while these variables are unknown."""

    def __init__(self, *operands: Value) -> None:
        conjugate = [operand for operand in operands if isinstance(operand, Scaled)]
        linear = any(isinstance(operand, Linear) for operand in operands)
        self.variables = [
            v for operand in (conjugate if conjugate and linear else operands) for v in unknowns(operand)
        ]

    def explained(self, where: str) -> NoExactRoute:
        names = tuple(dict.fromkeys(variable.name for variable in self.variables))
        form = "linearly" if all(variable.gaussian for variable in self.variables) else "conjugately"
        verb = "does" if len(names) == 1 else "do"
        return NoExactRoute(f"no exact answer: {', '.join(names)} {verb} not enter {where} {form}", names)


def lifted(value: Value) -> Value:
    """A plain value given the extra batch axis of a coefficient."""
    return Value(value.array.reshape(*value.lead[:-1], 1, value.lead[-1], *value.shape), value.rank)


def filled(value: Value, shape: tuple[int, ...]) -> Value:
    """With its own axes broadcast to `shape`."""
    if value.shape == shape:
        return value
    return Value(np.broadcast_to(value.padded(len(shape)), value.lead + shape), len(shape))


def _linear(offset: Value, terms: dict[Ref, Value]) -> Linear:
    return Linear(offset.array, offset.rank, {ref: filled(term, offset.shape) for ref, term in terms.items()})


def _terms(value: Value) -> dict[Ref, Value]:
    return value.terms if isinstance(value, Linear) else {}


def _mapped(value: Value, offset: Value, change: Callable[[Value], Value]) -> Linear:
    return _linear(offset, {ref: change(term) for ref, term in _terms(value).items()})


def _scaled(coefficient: Value, atoms: Value, like: Iterable[Value], power: float | None = None) -> Scaled:
    sources = [value for value in like if isinstance(value, Scaled)]
    first = sources[0]
    if any((other.power, other.atom_shape) != (first.power, first.atom_shape) for other in sources):
        raise Opaque(*sources)
    variables = {variable: start for source in sources for variable, start in source.variables.items()}
    cells = coefficient.rank - len(first.atom_shape)
    atoms = Value(atoms.padded(cells), cells)
    return Scaled(
        coefficient.array, coefficient.rank, atoms, variables, power or first.power, first.atom_shape
    )


def _atoms(value: Value) -> Value:
    return value.atoms if isinstance(value, Scaled) else constant(-1)


def _form(operands: Sequence[Value]) -> type[Value]:
    """The one symbolic form among the operands."""
    forms = {type(operand) for operand in operands} - {Value}
    if len(forms) > 1:
        raise Opaque(*operands)
    return forms.pop()


def binary(symbol: str, left: Value, right: Value) -> Value:
    if _form([left, right]) is Scaled:
        return _scaled_binary(symbol, left, right)
    if symbol not in "+-*/@" or (symbol == "/" and isinstance(right, Linear)):
        raise Opaque(*((right,) if symbol == "/" else (left, right)))
    offset = values.binary(symbol, plain(left), plain(right))
    if symbol in "+-":
        terms = dict(_terms(left))
        for ref, term in _terms(right).items():
            terms[ref] = values.binary(symbol, terms.get(ref, constant(0.0)), term)
        return _linear(offset, terms)
    if type(right) is Value:
        return _mapped(left, offset, lambda term: values.binary(symbol, term, lifted(right)))
    if type(left) is Value:
        return _mapped(right, offset, lambda term: values.binary(symbol, lifted(left), term))
    # Holding either side of a product leaves the other linear: blame the smaller.
    raise Opaque(min(left, right, key=lambda side: sum(v.count * v.size for v in unknowns(side))))


def _scaled_binary(symbol: str, left: Value, right: Value) -> Value:
    if type(left) is type(right):
        raise Opaque(min(left, right, key=lambda side: sum(v.count for v in unknowns(side))))
    scaled, other = (left, right) if isinstance(left, Scaled) else (right, left)
    assert isinstance(scaled, Scaled)
    if scaled.atom_shape and not (symbol == "*" or (symbol == "/" and scaled is left)):
        raise Opaque(scaled)
    if symbol in "*/" and not (scaled.atom_shape and other.rank):
        power = -scaled.power if symbol == "/" and scaled is right else scaled.power
        return _scaled(values.binary(symbol, plain(left), plain(right)), scaled.atoms, [scaled], power)
    if (
        symbol == "^"
        and scaled is left
        and other.array.size == 1
        and surely(other.array != 0)
        and not varies(other.array)
    ):
        power = scaled.power * float(other.array.item())
        return _scaled(values.binary(symbol, plain(left), right), scaled.atoms, [scaled], power)
    symbolic = scaled.atoms.array >= 0
    chance = all(v.prior is CHANCE for v in scaled.variables) and scaled.power == 1
    from_one = symbol == "-" and scaled is right and other.rank <= scaled.rank and surely(other.array == 1)
    if chance and from_one and not possibly(symbolic & (scaled.array != 1)):
        complement = Value(np.where(symbolic, scaled.atoms.array ^ 1, -1), scaled.rank)
        return _scaled(Value(np.where(symbolic, 1.0, 1 - scaled.array), scaled.rank), complement, [scaled])
    raise Opaque(scaled)


def select(test: Value, then: Value, otherwise: Value) -> Value:
    offset = values.select(test, plain(then), plain(otherwise))
    if _form([then, otherwise]) is Scaled:
        if test.rank and any(isinstance(side, Scaled) and side.atom_shape for side in (then, otherwise)):
            raise Opaque(then, otherwise)
        return _scaled(offset, values.select(test, _atoms(then), _atoms(otherwise)), [then, otherwise])
    zero, first, second = constant(0.0), _terms(then), _terms(otherwise)
    terms = {
        ref: values.select(lifted(test), first.get(ref, zero), second.get(ref, zero))
        for ref in first | second
    }
    return _linear(offset, terms)


def stack(items: Sequence[Value]) -> Value:
    offset = values.stack([plain(item) for item in items])
    if _form(items) is Scaled:
        return _scaled(offset, values.stack([_atoms(item) for item in items]), items)
    entries: dict[Ref, list[tuple[int, Value]]] = {}
    for slot, item in enumerate(items):
        for ref, term in _terms(item).items():
            entries.setdefault(ref, []).append((slot, term))
    terms, inner = {}, offset.rank - 1
    for ref, found in entries.items():
        array = np.zeros(broadcast_shapes(*(term.lead for _, term in found)) + offset.shape)
        for slot, term in found:
            array = placed(array, (..., slot) + (slice(None),) * inner, term.padded(inner))
        terms[ref] = Value(array, offset.rank)
    return _linear(offset, terms)


def subscript(base: Value, indices: Sequence[Value]) -> Value:
    if not isinstance(base, Scaled):
        raised = [lifted(index) for index in indices]
        offset = values.subscript(plain(base), indices)
        return _mapped(base, offset, lambda term: values.subscript(term, raised))
    cells = base.shape[: base.atoms.rank]
    if len(indices) > len(cells):
        raise Opaque(base)
    coefficient = filled(plain(base), cells + plain(base).shape[len(cells) :])
    atoms = values.subscript(filled(base.atoms, cells), indices)
    return _scaled(values.subscript(coefficient, indices), atoms, [base])


def call(function: Function, arguments: Sequence[Value]) -> Value:
    value = arguments[0]
    if len(arguments) == 1 and isinstance(value, Linear) and function.linear:
        return _mapped(
            value, values.call(function, [plain(value)]), lambda term: values.call(function, [term])
        )
    if function.power is not None and isinstance(value, Scaled):
        return binary("^", value, constant(function.power))
    raise Opaque(*arguments)


def columns(value: Value, lead: Callable[[Array, int], Array]) -> tuple[tuple[Ref, ...], Array]:
    """The variables that a value really depends on, and their coefficients as (…, *own axes, columns)."""
    terms = {ref: term for ref, term in _terms(value).items() if possibly(term.array != 0)}
    arrays = [
        lead(np.moveaxis(term.array, len(term.lead) - 2, -1), value.rank + 1) for term in terms.values()
    ]
    if not arrays:
        return (), lead(np.zeros((1, *value.shape, 0)), value.rank + 1)
    front = broadcast_shapes(*(array.shape[:-1] for array in arrays))
    parts = [np.broadcast_to(array, (*front, ref.size)) for ref, array in zip(terms, arrays, strict=True)]
    return tuple(terms), np.concatenate(parts, axis=-1).astype(float, copy=False)
