"""The operands of a sum, product, maximum or minimum, however it is written, each as an expression of one number."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from plates.builtins.functions import is_cellwise
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.expressions import CellOf
from plates.evaluation.values import Value
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.language.program import PlateIndex, Reference
from plates.language.syntax import Call, Conditional, Expression, Index, Number, Operation, Unary
from plates.language.trees import with_children
from plates.record.node import plain, varies
from plates.runtime.arrays import broadcast_shapes

_REDUCTIONS = {"+": "sum", "-": "sum", "@": "sum", "*": "prod", "or": "max", "and": "min"}
Cell = tuple[int, ...]


class Irreducible(Exception):
    """The expression must be evaluated whole."""


def reduction_of(node: Expression) -> str | None:
    """The function that would do the same."""
    if isinstance(node, Operation):
        names = set(map(_REDUCTIONS.get, node.operators))
        return (
            names.pop()
            if len(names) == 1 and ("@" not in node.operators or len(node.operands) == 2)
            else None
        )
    return node.name if isinstance(node, Call) and node.name in _REDUCTIONS.values() else None


def operands(evaluator: SymbolicEvaluator, node: Expression, name: str) -> Iterator[tuple[Expression, Cell]]:
    """Each with the cell for which it is to be evaluated."""
    if isinstance(node, Unary) and node.operator == "-" and name == "sum":
        yield from ((Unary("-", part), cell) for part, cell in operands(evaluator, node.operand, name))
    elif reduction_of(node) != name:
        yield node, ()
    elif isinstance(node, Operation) and node.operators == ("@",):
        yield from _cells(evaluator, replace(node, operators=("*",)), 1)
    elif isinstance(node, Operation):
        for symbol, operand in zip(
            (node.operators[0].replace("-", "+"), *node.operators), node.operands, strict=True
        ):
            if symbol in ("and", "or"):
                yield Operation((operand, Number(0)), ("!=",)), ()
            else:
                yield from operands(evaluator, Unary("-", operand) if symbol == "-" else operand, name)
    elif isinstance(node, Call) and len(node.arguments) > 1:
        yield from (found for argument in node.arguments for found in operands(evaluator, argument, name))
    else:
        yield from _cells(evaluator, *unwrapped(node, name))


def unwrapped(node: Expression, name: str) -> tuple[Expression, int]:
    """The array in `sum(sum(array))` or the like, and how many of its axes are reduced."""
    rank = 0
    while isinstance(node, Call) and node.name == name and len(node.arguments) == 1:
        node, rank = node.arguments[0], rank + 1
    return node, rank


def _cells(evaluator: SymbolicEvaluator, whole: Expression, rank: int) -> Iterator[tuple[Expression, Cell]]:
    each, shape = cell_by_cell(evaluator, whole, rank, lambda own: (slice(None), *own.cell))
    return ((each, cell) for cell in np.ndindex(shape))


def definition(evaluator: SymbolicEvaluator, node: Reference | CellOf) -> Expression | None:
    """That of a `let`, with its plates' indices replaced by those at which it is read, if they are surely in range."""
    declaration = evaluator.environment.declarations[node.name or ""]
    if isinstance(node, CellOf):
        domain = evaluator.bound.domain(declaration.plates)

        def coordinate(plate: str, own: Evaluator) -> Value:
            return Value(domain.coordinate(plate, node.numbers(own).array))

        indices: tuple[Expression, ...] = tuple(
            CellOf(partial(coordinate, plate)) for plate in declaration.plates
        )
    else:
        indices = node.indices
    if len(indices) < len(declaration.plates) or not all(isinstance(i, PlateIndex | CellOf) for i in indices):
        return None
    moved = dict(zip(declaration.plates, indices, strict=True))

    def restated(part: Expression) -> Expression:
        return moved[part.name] if isinstance(part, PlateIndex) else with_children(part, restated)

    return declaration.value and restated(declaration.value)


def cell_by_cell(
    evaluator: SymbolicEvaluator, whole: Expression, rank: int, place: Callable[[Any], tuple[Any, ...]]
) -> tuple[Expression, Cell]:
    """One cell, and the shape, of an array that is computed cell by cell from known arrays and plated unknowns.

    `place` tells from a later evaluator which of this one's instances, and which cell, it is working on.
    """
    shapes: list[Cell] = []

    def cell_of(array: Value, name: str | None = None, kept: int = 0) -> CellOf:
        """Of the array itself, or of the elements of `name` at those positions. Its last `kept` axes stay."""
        if math.prod(array.lead[:-1]) > 1 or array.rank > rank + kept or (name and not array.known):
            raise Irreducible
        shapes.append(array.shape[: array.rank - kept])
        numbers = Value(array.unbatched(), array.rank).padded(rank + kept)
        numbers = numbers if varies(numbers) else plain(numbers)

        def read(own: Evaluator) -> Value:
            at = [
                index if length > 1 else 0 for index, length in zip(place(own), numbers.shape, strict=False)
            ]
            found = (
                numbers[tuple(at)] if any(type(index) is not int for index in at) else numbers[(None, *at)]
            )
            return Value(found, kept)

        return CellOf(read, name)

    def restated(node: Expression) -> Expression:
        if not evaluator.is_uncertain(node):
            return cell_of(evaluator.value(node))
        if isinstance(node, Operation) and "@" in node.operators:
            return row_times(node)
        if isinstance(node, Conditional | Unary | Operation) or (
            isinstance(node, Call) and (is_cellwise(node.name) or len(node.arguments) > 1)
        ):
            return with_children(node, restated)
        base, indices = (node.base, node.indices) if isinstance(node, Index) else (node, ())
        if not isinstance(base, Reference):
            return node
        if evaluator.environment.declarations[base.name].type.shape:
            return restated(value) if not indices and (value := definition(evaluator, base)) else node
        where = evaluator.locate(base, (*base.indices, *indices))
        return cell_of(where, base.name) if isinstance(where, Value) and where.rank else node

    def row_times(node: Operation) -> Expression:
        """Each cell of a known matrix times a vector is a row times that vector."""
        left, symbol, right = last_step(node)
        if symbol != "@":
            return Operation((restated(left), restated(right)), (symbol,))
        known, vector = (right, left) if evaluator.is_uncertain(left) else (left, right)
        if rank != 1 or evaluator.is_uncertain(known) or (matrix := evaluator.value(known)).rank != 2:
            return node
        rows = matrix if known is left else Value(np.swapaxes(matrix.array, -1, -2), 2)
        return Operation((cell_of(rows, kept=1), vector), ("@",))

    each = restated(whole)
    try:
        shape = broadcast_shapes(*shapes, ())
    except ValueError:
        raise Irreducible from None
    if len(shape) != rank:
        raise Irreducible
    return each, shape


def last_step(node: Operation) -> tuple[Expression, str, Expression]:
    """`a * b / c` is `a * b`, `/` and `c`."""
    (*first, right), (*earlier, symbol) = node.operands, node.operators
    return Operation(tuple(first), tuple(earlier)) if earlier else first[0], symbol, right
