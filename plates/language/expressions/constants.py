"""Works out the checked expressions that need no data."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from plates.builtins.functions import FUNCTIONS, Constructor
from plates.language import program, syntax
from plates.language.expressions.scope import Scope
from plates.language.syntax import Expression, Number, Numbers, Span
from plates.runtime.arrays import Array

_MOST_CELLS = 2**22  # anything larger is left to the evaluator

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "%": np.mod,
    "^": np.power,
    "@": np.matmul,
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "and": np.logical_and,
    "or": np.logical_or,
}


class _NotConstant(Exception):
    pass


def fold(
    expression: Expression,
    scope: Scope | None,
    bound: Mapping[Expression, int] | None = None,
    stand_in: int | None = None,
) -> Array | None:
    """The value as floats, or None. With a scope, consts and known sizes count.

    `bound` fixes the values of other parts, and `stand_in` that of every size which is not yet known.
    """
    if isinstance(expression, Number):
        return np.array(float(expression.value))
    if isinstance(expression, Numbers):
        return expression.values.astype(float, copy=False)
    if isinstance(expression, program.Reference) and bound is None and _literal_of(expression, scope) is None:
        return None
    try:
        with np.errstate(all="ignore"):
            return _Folder(scope, bound or {}, stand_in).value(expression)
    except (_NotConstant, ValueError, IndexError, OverflowError):  # the checker reports what does not fit
        return None


def fold_integer(
    expression: Expression,
    scope: Scope,
    bound: Mapping[Expression, int] | None = None,
    stand_in: int | None = None,
) -> int | None:
    value = fold(expression, scope, bound, stand_in)
    return int(value) if value is not None and not value.ndim and float(value).is_integer() else None


def literal(values: Array, span: Span | None = None, integer: bool = False) -> Number | Numbers:
    if integer and (np.abs(values) < 2**63).all():
        values = values.astype(np.int64)
    return Numbers(values, span=span) if values.ndim else Number(values.item(), span=span)


def _literal_of(reference: program.Reference, scope: Scope | None) -> Expression | None:
    declaration = scope.declarations.get(reference.name) if scope else None
    if (
        declaration is None
        or declaration.role != "const"
        or not isinstance(declaration.value, Number | Numbers)
    ):
        return None
    if isinstance(declaration.value, Number) and declaration.type.shape:
        return None
    return (
        declaration.value if declaration.whole or len(reference.indices) == len(declaration.plates) else None
    )


def _within_budget(*sizes: float) -> None:
    if np.prod(sizes, dtype=float) > _MOST_CELLS:
        raise _NotConstant


class _Folder:
    def __init__(self, scope: Scope | None, bound: Mapping[Expression, int], stand_in: int | None) -> None:
        self.stand_in = stand_in
        self.scope = scope
        self.bound = bound

    def value(self, node: Expression) -> Array:
        match node:
            case Number(value) | Numbers(value):
                return np.asarray(value, dtype=float)
            case program.PlateIndex() | program.Reference() | program.SizeOf() if (
                self.bound and node in self.bound
            ):
                return np.array(float(self.bound[node]))
            case program.Reference(name, indices) if self.scope and (
                written := _literal_of(node, self.scope)
            ):
                return self.pick(self.value(written), indices if self.scope.declarations[name].whole else ())
            case program.SizeOf(name, ()) if self.scope and self.scope.length(name) is not None:
                return np.array(self.scope.length(name), dtype=float)
            case program.SizeOf(name, ()) | program.Reference(name, ()) if (
                self.stand_in and self.is_free_size(name)
            ):
                return np.array(float(self.stand_in))
            case syntax.ListOf(items):
                parts = [self.value(item) for item in items]
                _within_budget(len(parts), parts[0].size if parts else 0)
                return np.stack(parts)
            case syntax.Unary(operator, operand):
                return np.asarray(
                    -self.value(operand) if operator == "-" else self.value(operand) == 0, float
                )
            case syntax.Operation(operands, operators):
                result = self.value(operands[0])
                for operator, operand in zip(operators, operands[1:], strict=True):
                    other = self.value(operand)
                    if result.shape != other.shape or operator == "@":
                        _within_budget(result.size, other.size)
                    result = np.asarray(_OPERATORS[operator](result, other), dtype=float)
                return result
            case syntax.Conditional(test, then, otherwise):
                return self.value(then if self.value(test) else otherwise)
            case syntax.Switch(subjects, rows):
                values = [self.value(subject) for subject in subjects]
                for row in rows:
                    if all(
                        p is None or self.value(p) == v for p, v in zip(row.patterns, values, strict=True)
                    ):
                        return self.value(row.result)
            case syntax.Index(base, indices):
                return self.pick(self.value(base), indices)
            case program.Position(operand, states):
                return np.array(float(states.index(int(self.integer(operand)))))
            case syntax.Call():
                return np.asarray(self.call(node), dtype=float)
        raise _NotConstant

    def is_free_size(self, name: str) -> bool:
        scope = self.scope
        return (
            scope is not None
            and name in scope.sizes
            and not (scope.is_derived(name) or scope.is_ragged(name))
        )

    def integer(self, node: Expression) -> int:
        value = self.value(node)
        if value.ndim or not value >= 0:
            raise _NotConstant
        return int(value)

    def pick(self, array: Array, indices: tuple[Expression, ...]) -> Array:
        where: list[int | slice] = []
        for index in indices:
            if isinstance(index, syntax.Slice):
                where.append(slice(*(end and self.integer(end) for end in (index.start, index.stop))))
            else:
                where.append(self.integer(index))
        return np.asarray(array[tuple(where)])

    def call(self, node: syntax.Call) -> Any:
        function = FUNCTIONS[node.name]
        if isinstance(function, Constructor):
            shape = tuple(map(self.integer, node.arguments)) * function.repeats
            _within_budget(*shape)
            return function.make(shape)
        arguments = [self.value(argument) for argument in node.arguments]
        _within_budget(*(argument.size for argument in arguments))
        array = np.stack(np.broadcast_arrays(*arguments)) if len(arguments) > 1 else arguments[0]
        _within_budget(*function.axes(array.shape))
        if not array.size:
            raise _NotConstant
        return function.apply(array, array.ndim)
