"""Checks one declaration."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

import numpy as np

from plates import limits
from plates.builtins.supports import SUPPORTS
from plates.language.checking import tables
from plates.language.checking.dependencies import dependencies
from plates.language.checking.distributions import DeclaredDistribution
from plates.language.diagnostics import Fault
from plates.language.expressions.choices import check_choice
from plates.language.expressions.constants import fold, literal
from plates.language.expressions.context import Context
from plates.language.expressions.scope import ANY_SIZE, INT, REAL, Scope, Typed, describe_type, shaped
from plates.language.expressions.states import refuse_named
from plates.language.expressions.types import distinct_states, resolve_type
from plates.language.program import Declaration, Reference, Type, Unspecified
from plates.language.syntax import Call, Conditional, Declare, Expression, Name, Number, StateSet
from plates.language.trees import children, walk
from plates.runtime.arrays import Array

_FORMS = {
    "latent": "x : type ~ distribution",
    "observed": "observed x : type ~ distribution",
    "param": "param w : type = value",
    "const": "const a : type = value",
    "input": "input u : type",
    "let": "let m = expression",
    "factor": "factor f = expression",
}
_MOST_FILLED = 2**22  # a scalar for a larger array stays a scalar


def check_declaration(context: Context, statement: Declare) -> list[Declaration]:
    """The declaration, preceded by the param behind its `table(…)` if it has one."""
    scope, name, role = context.scope, statement.name, statement.role
    _check_form(statement)
    declared = None if statement.type is None else resolve_type(statement.type, scope)
    type_, assumed, whole = declared or REAL, declared is None and role in ("param", "const"), False
    distribution: Expression | None = None
    value: Expression | None = None
    found: list[Declaration] = []
    if statement.distribution is not None:
        law = DeclaredDistribution(context, statement, declared)
        drawn = law.check(statement.distribution)
        distribution, type_, assumed = drawn.expression, drawn.type, drawn.assumed
        found += [law.table] if law.table else []
    elif role in ("latent", "observed") and not type_.has_states:
        hint = f"write 'var {name} : {{0, 1}}', or give it a distribution with '~'"
        raise Fault(statement, f"'{name}' has no distribution, so it needs a finite set of states", hint)
    written = None
    if isinstance(statement.value, StateSet) and role == "const" and declared is None and not context.plates:
        scope.labels[name] = distinct_states(statement.value)
        scope.sizes[name] = len(scope.labels[name])
        value, type_, assumed = Number(len(scope.labels[name]), span=statement.value.span), INT, False
    elif statement.value is not None:
        stated = type_ if distribution is not None and not assumed else declared
        result = (
            _factor(context, statement.value)
            if role == "factor"
            else context.check(statement.value, stated, Name(name))
        )
        written = result.expression
        if role in ("param", "const"):
            value, type_, whole = _fixed_value(context, statement, result, stated)
        else:
            value, type_ = written, _conform(result, stated, scope, name)
        assumed = result.assumed and stated is None
    if role == "param" and type_.discrete:
        hint = "fit estimates continuous values; make it a const, or a random variable"
        raise Fault(statement, f"param '{name}' cannot have the type {describe_type(type_)}", hint)
    if ANY_SIZE in (*type_.shape, type_.size):
        if not assumed:
            raise Fault(
                statement, f"the size of '{name}' cannot be worked out", "state its type, as in real[D]"
            )
        type_ = Type("real" if not type_.discrete else "int")
    if len(context.plates) + len(type_.shape) > limits.axes:
        raise Fault(statement, f"'{name}' has more than {limits.axes} axes, counting its plates")
    parents = dependencies(scope, distribution, written)
    return [
        *found,
        Declaration(
            name, role, context.plates, type_, distribution, value, parents, statement, whole, False, assumed
        ),
    ]


def _check_form(statement: Declare) -> None:
    role, name = statement.role, statement.name
    if statement.distribution is not None and role not in ("latent", "observed", "param"):
        raise Fault(statement, f"{role} '{name}' cannot have a distribution", f"write '{_FORMS[role]}'")
    if statement.value is not None and role in ("latent", "observed", "input"):
        raise Fault(
            statement, f"'{name}' cannot be given a value here", f"write 'data {name} = …' on its own line"
        )
    if statement.value is None and role in ("let", "factor"):
        raise Fault(statement, f"{role} '{name}' needs a value", f"write '{_FORMS[role]}'")


def _is_some_weight(node: Expression) -> bool:
    return isinstance(node, Call) and node.name == "p"


def _factor(context: Context, written: Expression) -> Typed:
    if isinstance(written, Conditional) and any(map(_is_some_weight, walk(written))):
        return Typed(check_choice(context, written, partial(_factor, context))[0], REAL)
    if _is_some_weight(written):
        parents = (context.check(parent).expression for parent in children(written))
        return Typed(Unspecified(tuple(parents), span=written.span), REAL)
    result = tables.check_weights(context, written)
    if result.type.shape and not result.assumed:
        shape = context.scope.describe_shape(result.type.shape)
        raise Fault(
            written, f"a factor is one number, but this is {shape}", "index it by variables: [1, 2][a]"
        )
    for part in tables.literal_parts(result.expression):
        weights = fold(part, None)
        if weights is not None and not (weights.min(initial=0) >= 0 and weights.max(initial=0) < math.inf):
            raise Fault(
                part, "a factor's weights must be finite and at least 0", "for a log weight, write exp(…)"
            )
    return Typed(result.expression, REAL)


def _conform(value: Typed, stated: Type | None, scope: Scope, name: str) -> Type:
    """The type of a declaration that has this value. A single value fills an array."""
    if stated is None or value.assumed:
        return stated or value.type
    if value.type.shape and not scope.same_shape(value.type.shape, stated.shape):
        shapes = (
            f"{scope.describe_shape(stated.shape)}, but its value is {scope.describe_shape(value.type.shape)}"
        )
        raise Fault(value.expression, f"{name} is declared as {shapes}", "change the type or the value")
    if value.type.states != stated.states:
        refuse_named(value, f"as a value of type {describe_type(stated)}")
    if (stated.named and not value.type.named) or (
        stated.discrete and not value.type.discrete and fold(value.expression, scope) is None
    ):
        types = f"{describe_type(stated)}, but its value is {describe_type(value.type)}"
        raise Fault(value.expression, f"{name} is declared {types}", "change the type or the value")
    return stated


def _fixed_value(
    context: Context, statement: Declare, value: Typed, stated: Type | None
) -> tuple[Expression, Type, bool]:
    """The value of a const or param, its type, and whether the value's first axes run over the plates."""
    scope, name = context.scope, statement.name
    for node in walk(value.expression):
        if isinstance(node, Reference) and scope.declarations[node.name].role != "const":
            message = (
                f"the value of {statement.role} '{name}' cannot depend on '{node.name}', which is not a const"
            )
            raise Fault(node, message, f"for a computed quantity, write 'let {name} = …'")
    values = fold(value.expression, scope)
    plates = tuple(scope.plates[plate].size for plate in context.plates)
    shape = value.type.shape
    whole = (
        bool(plates)
        and values is not None
        and len(shape) >= len(plates) + len(stated.shape if stated else ())
    )
    if whole:
        if any(scope.plates[plate].within for plate in context.plates) or not scope.same_shape(
            shape[: len(plates)], plates
        ):
            given, wanted = scope.describe_shape(shape), scope.describe_shape(plates)
            message = f"the value of {name} is {given}, but its plates make {wanted}"
            raise Fault(
                value.expression, message, "give one item for each element, or state the type of one element"
            )
        value = Typed(value.expression, shaped(value.type, shape[len(plates) :]))
    type_ = _conform(value, stated, scope, name)
    if stated is None and statement.role == "param" and not type_.named:
        type_ = replace(type_, kind="real", states=(), size=None) if type_.kind != "cov" else type_
    # A chance that has rounded to 0 or 1 stays a formula, which keeps its logarithm.
    is_link = isinstance(value.expression, Call) and value.type.kind in ("unit", "simplex")
    if values is None or (is_link and statement.role == "const" and not whole and (values % 1 == 0).any()):
        return value.expression, type_, False
    lengths = [length for size in type_.shape if (length := scope.length(size)) is not None]
    if (
        not values.ndim
        and len(lengths) == len(type_.shape)
        and math.prod(max(n, 1) for n in lengths) <= _MOST_FILLED
    ):
        values = np.full(lengths, values)
    values = _within_type(context, values, type_, value.expression, name)
    return literal(values, value.expression.span, type_.discrete), type_, whole


def _within_type(context: Context, values: Array, type_: Type, where: Expression, name: str) -> Array:
    if type_.kind == "simplex" and values.ndim:
        return tables.normalised(values, where, name, context)
    if type_.rank == 2 and not values.ndim:
        matrix, hint = ("covariance", "s * eye(D)") if type_.kind == "cov" else ("correlation", "eye(D)")
        raise Fault(where, f"{name} is a {matrix} matrix, so one number cannot fill it", f"write {hint}")
    if type_.kind == "ordered" and not values.ndim:
        return values
    for reason in SUPPORTS[{"finite": "int", "simplex": "unit"}.get(type_.kind, type_.kind)].faults(
        name, values, 0
    ):
        raise Fault(where, reason, "change the type or the value")
    states = context.scope.states(type_)
    if states is not None and not type_.named:
        valid = values < len(states) if type_.kind == "index" else np.isin(values, np.array(states))
        if not valid.all():
            raise Fault(where, f"{values[~valid][0]:g} is not a value of {describe_type(type_)}")
    return values
