"""The operands of a sum, product, maximum or minimum, however it is written, each as an expression of one number."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from plates.builtins.functions import is_cellwise
from plates.evaluation.elements import picks
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.values import Value
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.language.program import PlateIndex, Reference
from plates.language.syntax import Call, Conditional, Expression, Index, Number, Operation, Unary
from plates.language.trees import with_children
from plates.record.node import plain, varies
from plates.runtime.arrays import broadcast_shapes
from plates.runtime.frozen import frozen

_REDUCTIONS = {"+": "sum", "-": "sum", "@": "sum", "*": "prod", "or": "max", "and": "min"}
Cell = tuple[int, ...]


class Irreducible(Exception):
    """The expression must be evaluated whole."""


@frozen(eq=False)
class CellOf(Expression):
    """Of an array, the one cell that is being worked on."""

    read: Callable[[Evaluator, Cell], Value]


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
        rank = 0
        while isinstance(node, Call) and node.name == name and len(node.arguments) == 1:
            node, rank = node.arguments[0], rank + 1
        yield from _cells(evaluator, node, rank)


def _cells(evaluator: SymbolicEvaluator, whole: Expression, rank: int) -> Iterator[tuple[Expression, Cell]]:
    """The cells of an array with `rank` axes, which is computed cell by cell from known arrays and plated unknowns."""
    shapes: list[Cell] = []

    def cell_of(array: Value, name: str | None = None) -> CellOf:
        """Of the array itself, or of the elements of `name` at those positions."""
        if math.prod(array.lead[:-1]) > 1 or array.rank > rank or (name and not array.known):
            raise Irreducible
        shapes.append(array.shape)
        numbers = Value(array.unbatched(), array.rank).padded(rank)
        numbers = numbers if varies(numbers) else plain(numbers)

        def read(own: Evaluator, cell: Cell) -> Value:
            found = numbers[
                (slice(None), *(at % length for at, length in zip(cell, numbers.shape[1:], strict=True)))
            ]
            return Value(found) if name is None else own.read(name, picks.simplest(found))

        return CellOf(read)

    def restated(node: Expression) -> Expression:
        if not any(name in evaluator.uncertain for name in evaluator.environment.mentions(node)):
            return cell_of(evaluator.value(node))
        if (
            isinstance(node, Conditional | Unary)
            or (isinstance(node, Operation) and "@" not in node.operators)
            or (isinstance(node, Call) and (is_cellwise(node.name) or len(node.arguments) > 1))
        ):
            return with_children(node, restated)
        base, indices = (node.base, node.indices) if isinstance(node, Index) else (node, ())
        if not isinstance(base, Reference):
            return node
        declaration, indices = evaluator.environment.declarations[base.name], (*base.indices, *indices)
        if declaration.type.shape:
            here = indices == tuple(map(PlateIndex, declaration.plates))
            here = here and declaration.plates in ((), evaluator.frame.domain.plates)
            return restated(declaration.value) if here and declaration.value else node
        where = evaluator.locate(base, indices)
        return cell_of(where, base.name) if isinstance(where, Value) and where.rank else node

    each, shape = restated(whole), broadcast_shapes(*shapes, ())
    if len(shape) != rank:
        raise Irreducible
    return ((each, cell) for cell in np.ndindex(shape))
