"""An untyped param or const takes its type from its use as a distribution's argument."""

from __future__ import annotations

from dataclasses import replace
from typing import cast

from plates.builtins.families import Parameter
from plates.builtins.supports import POSITIVE
from plates.language.diagnostics import Fault
from plates.language.expressions.constants import fold
from plates.language.expressions.context import Context
from plates.language.expressions.indexing import invent_axes, is_untyped
from plates.language.expressions.scope import Typed
from plates.language.program import Kind, Reference, Size, Type
from plates.language.syntax import Declare, Expression, Index, Number, Numbers, Slice


def _picks_a_part(indices: tuple[Expression, ...]) -> bool:
    """The use of a fixed part says nothing about the rest."""
    return any(isinstance(index, Number | Numbers | Slice) for index in indices)


def learn_from_use(context: Context, value: Typed, parameter: Parameter, size: Size | None) -> Typed:
    """Narrow the declaration that `value` reads, if untyped. `size` is that of the argument's own axes."""
    scope, source = context.scope, value.expression
    while isinstance(source, Index) and not _picks_a_part(source.indices):
        source = source.base
    if not isinstance(source, Reference) or _picks_a_part(source.indices):
        return value
    declaration = scope.declarations[source.name]
    if declaration.role not in ("param", "const") or cast(Declare, declaration.statement).type is not None:
        return value
    if declaration.distribution is not None or declaration.type.kind not in ("real", "positive"):
        return value
    kind, shape = cast(Kind, parameter.support.kind), declaration.type.shape
    if is_untyped(context, source.name):
        may_be_scalar = parameter.support is POSITIVE  # it fills a Dirichlet's simplex
        missing = parameter.rank - len(value.type.shape)
        if missing > 0 and not (may_be_scalar and size is not None):
            added = (invent_axes(context, source.name, 1)[0] if size is None else size,) * missing
            shape += added
            value = Typed(value.expression, Type(kind, value.type.shape + added), True)
    elif declaration.role == "const" or declaration.value is None:
        return value
    if len(shape) < parameter.rank - (kind == "positive") or (kind == "int" and declaration.role == "param"):
        return value
    if declaration.value is not None and (start := fold(declaration.value, scope)) is not None:
        for reason in parameter.support.faults(source.name, start, parameter.rank):
            raise Fault(value.expression, reason, f"change the value of {source.name}")
    if kind != "real" or shape != declaration.type.shape:
        scope.declarations[source.name] = replace(declaration, type=Type(kind, shape))
    return value
