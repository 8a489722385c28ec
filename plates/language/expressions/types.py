"""Written types and sizes."""

from __future__ import annotations

from collections import Counter
from typing import cast

from plates import limits
from plates.language.diagnostics import Fault, suggestion
from plates.language.expressions.constants import fold_integer
from plates.language.expressions.scope import Scope, shaped
from plates.language.printer import describe
from plates.language.program import Kind, Reference, Size, Type
from plates.language.syntax import Expression, Index, Name, Number, Numbers, State, StateSet
from plates.language.words import TYPE_WORDS

_TYPE_FORMS = (
    "a type is real, positive, unit, int, {a, b}, index[J], real[D], "
    "simplex[K], ordered[K], cov[D] or corr[D]"
)
_OTHER_NAMES = {
    "bool": "{0, 1}",
    "boolean": "{0, 1}",
    "float": "real",
    "vector": "real[D]",
    "matrix": "real[D, K]",
}


def resolve_type(written: Expression, scope: Scope) -> Type:
    if isinstance(written, StateSet):
        return Type("finite", states=distinct_states(written))
    base, subscripts = (written.base, written.indices) if isinstance(written, Index) else (written, ())
    sizes = tuple(resolve_size(size, scope) for size in subscripts)
    if len(sizes) > limits.axes:
        raise Fault(written, f"an array has at most {limits.axes} axes")
    if subscripts and isinstance(base, StateSet | Index):
        cell = resolve_type(base, scope)
        if not cell.shape:
            return shaped(cell, sizes)
    if not isinstance(base, Name) or base.name not in TYPE_WORDS:
        name = describe(base)
        hint = f"write {_OTHER_NAMES[name]}" if name in _OTHER_NAMES else suggestion(name, TYPE_WORDS)
        raise Fault(written, f"'{describe(written)}' is not a type", hint or _TYPE_FORMS)
    kind = cast(Kind, base.name)
    if kind == "index" or Type(kind).rank:
        if not sizes or (kind == "index" and len(sizes) > 1):
            raise Fault(written, f"{kind} needs one size", f"write {kind}[K]")
        if scope.length(sizes[-1]) == 0:
            raise Fault(written, f"the size of {describe(written)} is 0", "it must be at least 1")
    if kind == "index":
        return Type(kind, size=sizes[0])
    return Type(kind, sizes + sizes[-1:] if Type(kind).rank == 2 else sizes)


def distinct_states(written: StateSet) -> tuple[State, ...]:
    states = written.states
    if not states:
        raise Fault(written, "a set of states cannot be empty")
    if len(set(map(str, states))) < len(states):
        repeated = Counter(map(str, states)).most_common(1)[0][0]
        raise Fault(written, f"the state '{repeated}' is listed twice", "give each state its own name")
    return states


def resolve_size(written: Expression, scope: Scope, ragged: bool = False) -> Size:
    """A size by number or by name. A name is entered among the scope's sizes, with its value if known."""
    if isinstance(written, Number) and isinstance(written.value, int) and written.value >= 0:
        return written.value
    if not isinstance(written, Name):
        hint = None if isinstance(written, Number) else f"name it first: const M = {describe(written)}"
        raise Fault(written, "a size is a whole number, at least 0, or a name", hint)
    name, declaration = written.name, scope.declarations.get(written.name)
    if name in scope.plates:
        hint = f"its size is {scope.plates[name].size}"
        raise Fault(written, f"'{name}' is a plate's index, so it cannot be a size", hint)
    if not ragged and scope.is_ragged(name):
        raise Fault(written, f"the size '{name}' is ragged, so it has no single value", "use another name")
    if declaration is None:
        if not scope.in_query:
            scope.sizes.setdefault(name, None)
        return name
    if declaration.role != "const":
        hint = "a size is an integer, a const, or a name declared nowhere, whose value the data gives"
        raise Fault(written, f"'{name}' is not a const, so it cannot be a size", hint)
    if isinstance(declaration.value, Number | Numbers):
        values = (
            declaration.value.values if isinstance(declaration.value, Numbers) else declaration.value.value
        )
        valid = (values >= 0) & (values < 2**63) & (values % 1 == 0)
        if not (valid if isinstance(valid, bool) else ragged and valid.all()):
            raise Fault(
                written,
                f"'{name}' is used as a size, but its value is {describe(declaration.value)}",
                "a size is a whole number, at least 0",
            )
    if declaration.plates and not ragged:
        raise Fault(written, f"'{name}' is inside a plate, so it has no single value")
    if not scope.in_query:
        scope.sizes[name] = None if ragged else fold_integer(Reference(name), scope)
    return name
