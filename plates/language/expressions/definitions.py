"""Functions that a model defines, as `let f(x) = …`. A call is replaced by the body before it is checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cache

from plates import limits
from plates.builtins.functions import ABBREVIATIONS
from plates.language.diagnostics import Fault, counted, listing
from plates.language.parsing.parser import parse_expression
from plates.language.syntax import Call, Define, Expression, Name, Span
from plates.language.trees import depth, walk, with_children

_MOST_PARTS = 50_000  # of one call, written out


@cache
def _built_in(name: str) -> Define:
    parameters, body = ABBREVIATIONS[name]
    return Define(name, parameters, parse_expression(body))


def is_defined(node: Expression, functions: Mapping[str, Define]) -> bool:
    return isinstance(node, Call) and (node.name in functions or node.name in ABBREVIATIONS)


def expanded(root: Expression, functions: Mapping[str, Define]) -> Expression:
    """With every call of a defined function written out."""
    parts, unfinished = 0, set[str]()

    def expand(
        node: Expression, given: Mapping[str, Expression], level: int, span: Span | None
    ) -> Expression:
        """`span` replaces those of a built-in's body, which is in no file."""
        nonlocal parts
        if isinstance(node, Name) and node.name in given:
            parts += sum(1 for _ in walk(given[node.name]))
            return given[node.name]
        if (parts := parts + 1) > _MOST_PARTS or level > limits.expression_depth:
            raise _too_large(root)
        node = with_children(node, lambda part: expand(part, given, level + 1, span))
        node = replace(node, span=span) if span else node
        if not (isinstance(node, Call) and is_defined(node, functions)):
            return node
        function = functions.get(node.name) or _built_in(node.name)
        inner = None if node.name in functions else node.span
        if node.name in unfinished:
            hint = "for a recurrence, use a plate whose let looks back"
            raise Fault(function, f"the function {node.name} calls itself", hint)
        unfinished.add(node.name)
        body = expand(function.body, _arguments(function, node), level + 1, inner)
        unfinished.remove(node.name)
        return replace(body, span=node.span)

    if not any(is_defined(node, functions) for node in walk(root)):
        return root
    if depth(found := expand(root, {}, 0, None)) > limits.expression_depth:
        raise _too_large(root)
    return found


def _too_large(root: Expression) -> Fault:
    return Fault(
        root, "this call is too large once its functions are written out", "name its parts with 'let'"
    )


def _arguments(function: Define, call: Call) -> dict[str, Expression]:
    given = dict(zip(function.parameters, call.arguments, strict=False)) | dict(call.keywords)
    count = len(call.arguments) + len(call.keywords)
    if count != len(function.parameters) or given.keys() != set(function.parameters):
        wanted = counted(len(function.parameters), "argument")
        message = f"{function.name} takes {wanted}, each once, and is given {count}"
        raise Fault(call, message, f"write {function.name}({listing(function.parameters)})")
    return given
