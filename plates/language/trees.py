"""Walks over expressions and statements."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, replace
from typing import Any

from plates.language import syntax
from plates.language.program import Distribution, Position, Reference, SizeOf, Unspecified
from plates.language.syntax import Expression, PlateBlock, Statement

_CHILDREN = {
    Reference: lambda node: node.indices,
    SizeOf: lambda node: node.indices,
    syntax.Index: lambda node: (node.base, *node.indices),
    syntax.Operation: lambda node: node.operands,
    syntax.Unary: lambda node: (node.operand,),
    Position: lambda node: (node.operand,),
    syntax.ListOf: lambda node: node.items,
    syntax.Call: lambda node: (*node.arguments, *(value for _, value in node.keywords)),
    Distribution: lambda node: tuple(value for _, value in node.arguments),
    syntax.Conditional: lambda node: (node.test, node.then, node.otherwise),
    syntax.Switch: lambda node: (*node.subjects, *(row.result for row in node.rows)),
    syntax.Slice: lambda node: tuple(end for end in (node.start, node.stop) if end is not None),
    syntax.LiteralTable: lambda node: node.parents,
    Unspecified: lambda node: node.parents,
}


def children(expression: Expression) -> tuple[Expression, ...]:
    """The expressions directly inside, written or checked. A switch's patterns are not among them."""
    parts = _CHILDREN.get(type(expression))
    return parts(expression) if parts else ()  # type: ignore[no-untyped-call]


def with_children(expression: Expression, change: Callable[[Expression], Expression]) -> Expression:
    """The same node, with each expression directly inside it changed."""

    def changed(part: Any) -> Any:
        if isinstance(part, syntax.SwitchRow):
            return replace(part, result=change(part.result))
        if isinstance(part, tuple):
            return tuple(map(changed, part))
        return change(part) if isinstance(part, Expression) else part

    if type(expression) not in _CHILDREN:
        return expression
    return replace(
        expression, **{own.name: changed(getattr(expression, own.name)) for own in fields(expression)}
    )


def with_leaves(choice: Expression, change: Callable[[Expression], Expression]) -> Expression:
    """The same `if`s and switches, with each thing that they choose among changed."""
    if isinstance(choice, syntax.Conditional):
        return replace(
            choice, then=with_leaves(choice.then, change), otherwise=with_leaves(choice.otherwise, change)
        )
    if isinstance(choice, syntax.Switch):
        rows = (replace(row, result=with_leaves(row.result, change)) for row in choice.rows)
        return replace(choice, rows=tuple(rows))
    return change(choice)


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
        stack += [(child, level + 1 + isinstance(node, syntax.Switch)) for child in children(node)]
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


def revised(
    statements: Iterable[Statement], revise: Callable[[Statement], Statement | None]
) -> tuple[Statement, ...]:
    """Each statement as `revise` gives it, inside plates too. None drops it, and an emptied plate goes too."""
    kept: list[Statement | None] = []
    for item in statements:
        if not isinstance(item, PlateBlock):
            kept.append(revise(item))
        elif (body := revised(item.body, revise)) or not item.body:
            kept.append(replace(item, body=body))
    return tuple(item for item in kept if item is not None)
