"""Walks over expressions and statements, without recursion."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from plates.language.program import Distribution, Position, Reference, SizeOf, Unspecified
from plates.language.syntax import (
    Call,
    Conditional,
    Expression,
    Index,
    ListOf,
    Operation,
    PlateBlock,
    Slice,
    Statement,
    Switch,
    Table,
    Unary,
)

_CHILDREN = {
    Reference: lambda node: node.indices,
    SizeOf: lambda node: node.indices,
    Index: lambda node: (node.base, *node.indices),
    Operation: lambda node: node.operands,
    Unary: lambda node: (node.operand,),
    Position: lambda node: (node.operand,),
    ListOf: lambda node: node.items,
    Call: lambda node: (*node.arguments, *(value for _, value in node.keywords)),
    Distribution: lambda node: tuple(value for _, value in node.arguments),
    Conditional: lambda node: (node.test, node.then, node.otherwise),
    Switch: lambda node: (*node.subjects, *(row.result for row in node.rows)),
    Slice: lambda node: tuple(end for end in (node.start, node.stop) if end is not None),
    Table: lambda node: node.parents,
    Unspecified: lambda node: node.parents,
}


def children(expression: Expression) -> tuple[Expression, ...]:
    """The expressions directly inside, written or checked. A switch's patterns are not among them."""
    parts = _CHILDREN.get(type(expression))
    return parts(expression) if parts else ()  # type: ignore[no-untyped-call]


def walk(*roots: Expression | None) -> Iterator[Expression]:
    """Every expression in the roots, outermost first and from left to right."""
    stack = [root for root in reversed(roots) if root is not None]
    while stack:
        expression = stack.pop()
        yield expression
        stack.extend(reversed(children(expression)))


def depth(expression: Expression) -> int:
    """A switch counts twice, for itself and for its rows."""
    deepest, stack = 0, [(expression, 1)]
    while stack:
        node, level = stack.pop()
        deepest = max(deepest, level)
        stack += [(child, level + 1 + isinstance(node, Switch)) for child in children(node)]
    return deepest


def flatten(statements: Iterable[Statement]) -> Iterator[tuple[Statement, tuple[str, ...]]]:
    """Every statement in the order written, plate blocks included, with the plate indices around it."""
    stack: list[tuple[Iterator[Statement], tuple[str, ...]]] = [(iter(statements), ())]
    while stack:
        body, plates = stack[-1]
        for statement in body:
            yield statement, plates
            if isinstance(statement, PlateBlock):
                stack.append((iter(statement.body), (*plates, statement.index)))
                break
        else:
            stack.pop()
