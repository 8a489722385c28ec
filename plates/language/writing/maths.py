"""Formulas as trees. The functions that build them simplify as one would by hand: 1·x is x, and Σₙ 1 is N.

A node's `kind` says what its `parts` mean:

    name, index, word, number   leaves; an index runs over the size or the states in its `value`
    at, call                    the first part, subscripted by the others or applied to them
    add, times, over, power     cell by cell; a product's number, if it has one, comes first
    dot, outer                  matrix products, as numpy takes them
    infix                       the parts, with the operator in `label` between them
    sum, product, max, argmax, integral     of the first part, over the variables and conditions that follow
    cases                       values and their conditions, in turn

and the others are in `notation.FORMS`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import field, replace
from typing import Any

from plates.language.program import Size
from plates.runtime.frozen import frozen

_LISTED = 12  # items of a list or a product that are written out


@frozen
class Math:
    kind: str
    parts: tuple[Math, ...] = ()
    label: str = ""
    value: Any = field(default=None, compare=False)
    shape: tuple[Size, ...] = field(default=(), compare=False)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def base(self) -> Math:
        """Without its subscripts."""
        return self.parts[0] if self.kind == "at" else self

    @property
    def indices(self) -> tuple[Math, ...]:
        return self.parts[1:] if self.kind == "at" else ()

    def walk(self) -> Iterator[Math]:
        yield self
        for part in self.parts:
            yield from part.walk()

    def has(self, *others: Math) -> bool:
        return any(node in others for node in self.walk())

    # Arithmetic, so that formulas written for arrays, such as a conjugate pair's statistics, run on these too.

    def __add__(self, other: Math | float) -> Math:
        return add(self, other)

    def __sub__(self, other: Math | float) -> Math:
        return add(self, times(-1, other))

    def __rsub__(self, other: float) -> Math:
        return add(other, times(-1, self))

    def __mul__(self, other: Math | float) -> Math:
        return times(self, other)

    def __truediv__(self, other: Math | float) -> Math:
        return over(self, other)

    def __rtruediv__(self, other: float) -> Math:
        return over(other, self)

    def __pow__(self, other: Math | float) -> Math:
        return power(self, other)

    def __array_function__(self, function: Any, *_: Any) -> Any:
        return ONE if function.__name__ == "ones_like" else NotImplemented


def name(text: str, shape: tuple[Size, ...] = ()) -> Math:
    return Math("name", label=text, shape=shape)


def index(text: str, size: Size | tuple[Math, ...] | None) -> Math:
    return Math("index", label=text, value=size)


def word(text: str, value: Any = None) -> Math:
    return Math("word", label=text, value=value)


def number(value: Math | float) -> Math:
    if isinstance(value, Math):
        return value
    whole = abs(value) < 1e15 and value == int(value)
    return Math("number", label=str(int(value)) if whole else f"{value:.6g}", value=value)


def length(size: Size) -> Math:
    return name(size) if isinstance(size, str) else number(size)


ZERO, ONE, DOTS = number(0), number(1), Math("dots")


def form(kind: str, *parts: Math, shape: tuple[Size, ...] = ()) -> Math:
    return Math(kind, parts, shape=shape)


def _widest(parts: Iterable[Math]) -> tuple[Size, ...]:
    return max((part.shape for part in parts), key=len, default=())


def infix(operator: str, *parts: Math) -> Math:
    return parts[0] if len(parts) == 1 else Math("infix", parts, operator, shape=_widest(parts))


def equal(*sides: Math) -> Math:
    """A chain of equations, in which no side is repeated."""
    return infix("=", *dict.fromkeys(sides))


def shortened(items: Sequence[Math]) -> list[Math]:
    return list(items) if len(items) <= _LISTED else [*items[: _LISTED - 4], DOTS, *items[-2:]]


def listed(items: Sequence[Math]) -> Math:
    return infix(",", *shortened(items))


def at(base: Math, *indices: Math) -> Math:
    if not indices:
        return base
    return Math("at", (base.base, *base.indices, *indices), shape=base.shape[len(indices) :])


def call(head: Math, arguments: Sequence[Math], given: Sequence[Math] = ()) -> Math:
    """As in p(a, b | c). With nothing to apply it to, just the head."""
    sides = [listed(side) for side in (arguments, given) if side]
    return form("call", head, infix("|", *sides)) if sides else head


def coefficient(term: Math) -> tuple[float, Math]:
    """A term's number, and the rest of it."""
    if term.kind == "number":
        return term.value, ONE
    if term.kind == "times" and term.parts[0].kind == "number":
        rest = term.parts[1:]
        return term.parts[0].value, replace(term, parts=rest) if rest[1:] else rest[0]
    return 1, term


def add(*terms: Math | float) -> Math:
    """Like terms are collected, and the first that is positive leads."""
    amounts: dict[Math, float] = {}

    def collect(term: Math, outer: float) -> None:
        amount, rest = coefficient(term)
        if rest.kind == "add" and abs(amount) == 1:
            for part in rest.parts:
                collect(part, outer * amount)
        else:
            amounts[rest] = amounts.get(rest, 0) + outer * amount

    for term in terms:
        collect(number(term), 1)
    kept = [rest for rest, amount in amounts.items() if amount]
    kept.sort(key=lambda rest: rest == ONE)
    leader = next((rest for rest in kept if amounts[rest] > 0), None)
    parts = [times(amounts[rest], rest) for rest in sorted(kept, key=lambda rest: rest is not leader)]
    return form("add", *parts, shape=_widest(parts)) if parts[1:] else parts[0] if parts else ZERO


def times(*factors: Math | float) -> Math:
    amount, parts = 1.0, list[Math]()
    for own, rest in (coefficient(number(factor)) for factor in factors):
        amount *= own
        parts += rest.parts if rest.kind == "times" else [rest] * (rest != ONE)
    if not (amount and parts):
        return number(amount)
    parts = [number(amount)] * (amount != 1) + parts
    return form("times", *parts, shape=_widest(parts)) if parts[1:] else parts[0]


def over(top: Math | float, bottom: Math | float) -> Math:
    top, bottom = number(top), number(bottom)
    amount, rest = coefficient(top)
    if bottom == ONE or top == ZERO:
        return top
    if amount < 0:
        return times(-1, over(times(-amount, rest), bottom))
    if bottom.kind == "over":
        return over(times(top, bottom.parts[1]), bottom.parts[0])
    return form("over", top, bottom, shape=_widest([top, bottom]))


def power(base: Math, exponent: Math | float) -> Math:
    exponent = number(exponent)
    if exponent == ZERO or base == ONE:
        return ONE
    if base.kind == "number" and base.value > 0 and exponent.kind == "number" and exponent.value in (1, 2):
        return number(base.value**exponent.value)
    if base.kind == "sqrt" and exponent == number(2):
        return base.parts[0]
    return base if exponent == ONE else form("power", base, exponent, shape=_widest([base, exponent]))


def dot(left: Math, right: Math) -> Math:
    """A scalar on either side just multiplies."""
    if not (left.rank and right.rank):
        return times(left, right)
    if right.kind == "times" and (scalars := [own for own in right.parts if not own.rank]):
        return times(*scalars, dot(left, times(*(own for own in right.parts if own.rank))))
    if "identity" in (left.kind, right.kind):
        return right if left.kind == "identity" else left
    return form("dot", left, right, shape=(*left.shape[:-1], *right.shape[1:]))


def outer(left: Math, right: Math) -> Math:
    if not (left.rank and right.rank):
        return power(left, 2) if left == right else times(left, right)
    return form("outer", left, right, shape=(*left.shape, *right.shape))


def transpose(matrix: Math) -> Math:
    return form("transpose", matrix, shape=matrix.shape[::-1]) if matrix.rank > 1 else matrix


def inverse(value: Math) -> Math:
    if value.kind in ("inverse", "identity"):
        return value.parts[0] if value.kind == "inverse" else value
    return form("inverse", value, shape=value.shape) if value.rank > 1 else over(1, value)


def identity(size: Size) -> Math:
    return Math("identity", shape=(size, size))


def big(kind: str, body: Math, *under: Math) -> Math:
    return form(kind, body, *under, shape=body.shape) if under else body


def summed(body: Math, indices: Sequence[Math], conditions: Sequence[Math] = ()) -> Math:
    """A sum over indices, with whatever they do not change taken out of it."""
    if body == ZERO or not indices:
        return body
    parts = body.parts if body.kind == "times" else (body,)
    fixed = [part for part in parts if not (part.has(*indices) or (part.rank and parts[1:]))]
    body, running = times(*[part for part in parts if part not in fixed]), list(indices)
    if all(own.value is not None for own in indices):  # no size is ragged
        for own in indices:
            if not any(part.has(own) for part in (body, *conditions)):
                fixed.insert(0, length(len(own.value) if isinstance(own.value, tuple) else own.value))
                running.remove(own)
        if body == ONE and len(running) == 1 and [*conditions] == [infix(">", running[0], ZERO)]:
            return times(*fixed, length(running[0].value) - 1)
    total = big("sum", body, *running, *conditions)
    if len(fixed) == 2 and total == ONE and fixed[1].kind == "over":  # N / σ², not N (1 / σ²)
        return over(times(fixed[0], fixed[1].parts[0]), fixed[1].parts[1])
    return times(*fixed, total)


_BUILDERS: dict[str, Callable[..., Math]] = {"add": add, "times": times, "over": over, "power": power}


def with_parts(node: Math, parts: Iterable[Math]) -> Math:
    build = _BUILDERS.get(node.kind)
    return build(*parts) if build else replace(node, parts=tuple(parts))


def substituted(node: Math, values: Mapping[Math, Math]) -> Math:
    """With all the replacements made at once."""
    if not values or node in values:
        return values.get(node, node)
    parts = tuple(substituted(part, values) for part in node.parts)
    return node if parts == node.parts else with_parts(node, parts)


def cell(node: Math, indices: Sequence[Math], rank: int) -> Math:
    """Subscripted as a value of this `rank`, against whose last axes it lines up."""
    own = indices[max(rank - node.rank, 0) :] if node.rank else ()
    if own and (node.kind in _BUILDERS or node.kind in ("sqrt", "log")):
        return replace(
            with_parts(node, (cell(part, own, node.rank) for part in node.parts)),
            shape=node.shape[len(own) :],
        )
    if own and node.kind == "call" and node.parts[0] == word("ones"):
        return ONE
    if own and node.kind == "dot" and node.parts[0].rank == 2 and len(own) == 1:
        return dot(cell(node.parts[0], own, 2), node.parts[1])
    return at(node, *own)
