"""Types calls of the built-in functions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from plates import limits
from plates.builtins.families import FAMILIES
from plates.language.diagnostics import Fault, counted, listing, suggestion
from plates.language.expressions.constants import fold_integer
from plates.language.expressions.scope import ANY_SIZE, Shape, Typed, shaped
from plates.language.expressions.types import resolve_size
from plates.language.program import Kind, Size, Type
from plates.language.syntax import Call, Expression, Name, Number
from plates.language.words import CONSTRUCTORS, ELEMENTWISE, FUNCTIONS, QUERY_WORDS, REDUCTIONS

if TYPE_CHECKING:
    from plates.language.expressions.context import Context

_KINDS: dict[str, Kind] = {"exp": "positive", "sigmoid": "unit", "softmax": "simplex"}


def check_call(context: Context, node: Call) -> Typed:
    name, scope = node.name, context.scope
    if name not in FUNCTIONS:
        raise _not_a_function(context, node)
    several = name in ("zeros", "ones", "min", "max")
    if node.keywords or not node.arguments or (len(node.arguments) > 1 and not several):
        given = counted(len(node.arguments) + len(node.keywords), "argument")
        hint = f"to combine several values, write {name}([a, b])" if name in REDUCTIONS else None
        raise Fault(node, f"{name} takes one unnamed argument, and is given {given}", hint)
    if name in CONSTRUCTORS:
        return _constructed(context, node)
    arguments = []
    for written in node.arguments:
        arguments.append(context.number(written))
    call = Call(name, tuple(argument.expression for argument in arguments), span=node.span)
    if len(arguments) > 1:
        return Typed(call, *context.common_type(arguments, node))
    type_, assumed = arguments[0].type, arguments[0].assumed
    shape = type_.shape
    if name not in ELEMENTWISE and not assumed:
        if not shape:
            raise Fault(node, f"{name} needs an array, and is given a single value", "leave out the index")
        if name == "diag" and (len(shape) > 2 or not scope.agree(shape[0], shape[-1])):
            raise Fault(node, f"diag needs a vector or a square matrix, not {scope.describe_shape(shape)}")
    if name in ("min", "max"):
        return Typed(
            call, shaped(Type("real") if type_.kind in ("simplex", "cov") else type_, shape[1:]), assumed
        )
    whole = type_.discrete and name in ("abs", "sum", "prod", "diag", "transpose")
    kind = "int" if whole else _KINDS.get(name, "real")
    return Typed(call, Type(kind, _result_shape(name, shape)), assumed)


def _result_shape(name: str, shape: Shape) -> Shape:
    if name in REDUCTIONS:
        return shape[1:]
    if name == "diag":
        return shape * 2 if len(shape) == 1 else shape[:1]
    return shape[:-2] + shape[-2:][::-1] if name == "transpose" else shape


def _constructed(context: Context, node: Call) -> Typed:
    """`zeros`, `ones` and `eye`. A known size becomes a number, so that it is no parent."""
    scope = context.scope
    sizes: list[Size] = []
    arguments: list[Expression] = []
    if len(node.arguments) > limits.axes:
        raise Fault(node, f"an array has at most {limits.axes} axes")
    for written in node.arguments:
        size = resolve_size(written, scope) if isinstance(written, Name | Number) else ANY_SIZE
        value = context.number(written)
        length = fold_integer(value.expression, scope)
        is_integer = value.assumed or (value.type.discrete and not value.type.shape)
        if not (is_integer if length is None else length >= 0):
            raise Fault(written, "a size is a whole number, at least 0")
        sizes.append(length if size == ANY_SIZE and length is not None else size)
        arguments.append(value.expression if length is None else Number(length, span=written.span))
    type_ = Type("cov", tuple(sizes * 2)) if node.name == "eye" else Type("real", tuple(sizes))
    return Typed(Call(node.name, tuple(arguments), span=node.span), type_)


def _not_a_function(context: Context, node: Call) -> Fault:
    name = node.name
    if name in FAMILIES or (name in ("Multinoulli", "table", "p") and not context.scope.in_query):
        hint = f"draw a variable from it, as in 'e ~ {name}(…)', and use that variable"
        return Fault(node, f"{name}(…) is a distribution, not a value", hint)
    if name in context.scope.declarations:
        return Fault(node, f"'{name}' is not a function", f"index with square brackets: {name}[…]")
    choices = [*FUNCTIONS, *sorted(QUERY_WORDS - {name})] if context.scope.in_query else FUNCTIONS
    hint = suggestion(name, choices) or f"the functions are {listing(FUNCTIONS, len(FUNCTIONS))}"
    return Fault(node, f"there is no function '{name}'", hint)
