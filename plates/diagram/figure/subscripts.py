"""Which copies of other declarations one drawn copy reads.

A figure has a few copies of a plate whose size may be unknown, in a model that may lack values. So this
follows only the arithmetic of plate indices and known scalars, and lets anything else be any position.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from plates.data.bound import Bound
from plates.evaluation.values import COMPARISONS
from plates.language.program import PlateIndex, Position, Reference, SizeOf
from plates.language.syntax import Conditional, Expression, Index, Number, Operation, Slice, Switch, Unary
from plates.language.trees import children

Subscript: TypeAlias = int | range  # one position, or any of several
_ANY = range(2**62)
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    **COMPARISONS,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "%": lambda a, b: a % b if b else None,
    "and": lambda a, b: a and b,
    "or": lambda a, b: a or b,
}


class Subscripts:
    """`indices` fixes some plates' indices. `sizes` stands in for some sizes, whose data goes unused."""

    def __init__(self, bound: Bound, sizes: Mapping[str, int], indices: Mapping[str, int]) -> None:
        self._bound, self._sizes, self._indices = bound, sizes, indices

    def reads(self, definition: Expression) -> Iterator[tuple[str, tuple[Subscript, ...]]]:
        """Each reference on a branch that may be taken, with a subscript for each of its plates."""
        pending = [definition]
        while pending:
            node = pending.pop()
            further: tuple[Expression, ...] = ()
            if isinstance(node, Index) and isinstance(node.base, Reference):
                node, further = node.base, node.indices
            if isinstance(node, Reference):
                depth = len(self._bound.program.declarations[node.name].plates)
                given = [self._subscript(item) for item in (*node.indices, *further)]
                yield node.name, tuple([*given, *[_ANY] * depth][:depth])
            pending += reversed([*self._live(node), *further])

    def _live(self, node: Expression) -> Sequence[Expression]:
        if isinstance(node, Conditional) and (test := self.value(node.test)) is not None:
            return node.test, node.then if test else node.otherwise
        if isinstance(node, Switch) and None not in (subjects := [self.value(s) for s in node.subjects]):
            for row in node.rows:
                patterns = zip(row.patterns, subjects, strict=True)
                if all(pattern is None or self.value(pattern) == subject for pattern, subject in patterns):
                    return *node.subjects, row.result
        return children(node)

    def _subscript(self, node: Expression) -> Subscript:
        if isinstance(node, Slice):
            start, stop = (None if end is None else self.value(end) for end in (node.start, node.stop))
            return range(int(start or 0), _ANY.stop if stop is None else int(stop))
        value = self.value(node)
        return _ANY if value is None else int(value)

    def value(self, node: Expression) -> float | None:
        match node:
            case Number(number):
                return number
            case PlateIndex(name):
                return self._indices.get(name)
            case SizeOf(name) | Reference(name) if name in self._sizes:
                return self._sizes[name]
            case SizeOf(name, indices) if name in self._bound.sizes:
                ragged = (plate.within for plate in self._bound.program.plates.values() if plate.size == name)
                return self._element(np.atleast_1d(self._bound.sizes[name]), next(ragged, ()), indices)
            case Reference(name, indices) if name in self._bound.values:
                declaration, known = self._bound.program.declarations[name], self._bound.values[name]
                if declaration.role in ("const", "input") and known.at is None and known.array.ndim == 1:
                    return self._element(known.array, declaration.plates, indices)
            case Position(operand, states) if (value := self.value(operand)) is not None:
                return states.index(int(value)) if int(value) in states else None
            case Unary(symbol, operand) if (value := self.value(operand)) is not None:
                return -value if symbol == "-" else not value
            case Conditional(test, then, otherwise) if (value := self.value(test)) is not None:
                return self.value(then if value else otherwise)
            case Operation(operands, symbols):
                result = self.value(operands[0])
                for symbol, operand in zip(symbols, operands[1:], strict=True):
                    result = _apply(symbol, result, self.value(operand))
                return result
        return None

    def _element(self, array: Any, plates: tuple[str, ...], indices: Sequence[Expression]) -> float | None:
        at = [self.value(index) for index in indices]
        stood_in = any(self._bound.program.plates[plate].size in self._sizes for plate in plates)
        if stood_in or len(at) != len(plates) or None in at:
            return None
        position, outside = self._bound.domain(plates).locate([np.array(index, int) for index in at])
        return None if outside else float(array[position])


def _apply(symbol: str, left: float | None, right: float | None) -> Any:
    if left is not None and right is not None:
        return _OPERATORS[symbol](left, right) if symbol in _OPERATORS else None
    known = right if left is None else left
    decides = known is not None and symbol == ("or" if known else "and")
    return known if decides else None
