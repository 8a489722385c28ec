"""Types calls of the built-in functions."""

from __future__ import annotations

from typing import TYPE_CHECKING, cast

from plates import limits
from plates.builtins.families import FAMILIES
from plates.builtins.families.restricted import RESTRICTIONS
from plates.builtins.functions import FUNCTION_NAMES, FUNCTIONS, Constructor
from plates.language.diagnostics import Fault, counted, listing, suggestion
from plates.language.expressions.constants import fold_integer
from plates.language.expressions.scope import ANY_SIZE, Typed, shaped
from plates.language.expressions.types import resolve_size
from plates.language.program import Kind, Size, Type
from plates.language.syntax import Call, Expression, Name, Number
from plates.language.words import QUERY_WORDS

if TYPE_CHECKING:
    from plates.language.expressions.context import Context


def check_call(context: Context, node: Call) -> Typed:
    name, scope = node.name, context.scope
    if (function := FUNCTIONS.get(name)) is None:
        raise _not_a_function(context, node)
    several = function.repeats == 1 if isinstance(function, Constructor) else function.kind == "same"
    if node.keywords or not node.arguments or (len(node.arguments) > 1 and not several):
        given = counted(len(node.arguments) + len(node.keywords), "argument")
        hint = (
            f"to combine several values, write {name}([a, b])"
            if getattr(function, "reduces", False)
            else None
        )
        raise Fault(node, f"{name} takes one unnamed argument, and is given {given}", hint)
    if isinstance(function, Constructor):
        return _constructed(context, node, function)
    arguments = []
    for written in node.arguments:
        arguments.append(context.number(written))
    call = Call(name, tuple(argument.expression for argument in arguments), span=node.span)
    if len(arguments) > 1:
        return Typed(call, *context.common_type(arguments, node))
    type_, assumed = arguments[0].type, arguments[0].assumed
    shape = type_.shape
    if not function.cellwise and not assumed:
        if not shape:
            raise Fault(node, f"{name} needs an array, and is given a single value", "leave out the index")
        if function.square and not (
            2 - function.moves <= len(shape) <= 2 and scope.agree(shape[0], shape[-1])
        ):
            wanted = "a vector or " * function.moves + "a square matrix"
            raise Fault(node, f"{name} needs {wanted}, not {scope.describe_shape(shape)}")
    if function.kind == "same":
        return Typed(call, shaped(Type("real") if type_.rank else type_, shape[1:]), assumed)
    kind = "int" if type_.discrete and function.whole else cast("Kind", function.kind)
    return Typed(call, Type(kind, function.axes(shape)), assumed)


def _constructed(context: Context, node: Call, constructor: Constructor) -> Typed:
    """A known size becomes a number, so that it is no parent."""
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
    type_ = Type(cast("Kind", constructor.kind), tuple(sizes * constructor.repeats))
    return Typed(Call(node.name, tuple(arguments), span=node.span), type_)


def _not_a_function(context: Context, node: Call) -> Fault:
    name = node.name
    if name in (*FAMILIES, *RESTRICTIONS) or (
        name in ("Multinoulli", "table", "p") and not context.scope.in_query
    ):
        hint = f"draw a variable from it, as in 'e ~ {name}(…)', and use that variable"
        return Fault(node, f"{name}(…) is a distribution, not a value", hint)
    if name in context.scope.declarations:
        return Fault(node, f"'{name}' is not a function", f"index with square brackets: {name}[…]")
    known = [*context.scope.functions, *FUNCTION_NAMES]
    choices = [*known, *sorted(QUERY_WORDS - {name})] if context.scope.in_query else known
    hint = suggestion(name, choices) or f"the functions are {listing(known, len(known))}"
    return Fault(node, f"there is no function '{name}'", hint)
