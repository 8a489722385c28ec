"""Types subscripts. Each index replaces one axis by its own axes, as in an outer product."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from plates import limits
from plates.language.diagnostics import Fault, counted, listing
from plates.language.expressions.constants import fold_integer
from plates.language.expressions.ranges import check_range
from plates.language.expressions.scope import ANY_SIZE, INT, Shape, Typed, shaped
from plates.language.printer import describe
from plates.language.program import Label, Reference, Size, SizeOf, Type
from plates.language.syntax import Expression, Index, ListOf, Name, Numbers, Slice

if TYPE_CHECKING:
    from plates.language.expressions.context import Context


def check_index(context: Context, node: Index, expected: Type | None) -> Typed:
    scope = context.scope
    name = node.base.name if isinstance(node.base, Name) else None
    if name is not None and name not in scope.declarations and scope.is_ragged(name):
        return _ragged_length(context, node, name)
    base = context.check(node.base, expected if isinstance(node.base, ListOf | Numbers) else None)
    axes = base.type.shape
    if len(node.indices) > len(axes):
        if not base.assumed:
            has = f"has {counted(len(axes), 'axis', 'axes')}" if axes else "is a single value"
            given = counted(len(node.indices), "index", "indices")
            hint = "declare it inside a plate, or give it a type such as real[K]" if not axes else None
            raise Fault(node, f"{describe(node.base)} {has}, but is given {given}", hint or "remove an index")
        axes = _assume_axes(context, base, len(node.indices))
    indices, shapes = [], []
    for written, size in zip(node.indices, axes, strict=False):
        index, own = (
            _slice(context, written, size) if isinstance(written, Slice) else _index(context, written, size)
        )
        indices.append(index)
        shapes.append(own)
    shape = tuple(size for own in shapes for size in own) + axes[len(indices) :]
    if len(shape) > limits.axes:
        raise Fault(node, f"an array has at most {limits.axes} axes")
    type_ = base.type
    if len(axes) - len(indices) < type_.rank:
        type_ = type_.cell
    return Typed(_attach(context, base, indices, shapes, node), shaped(type_, shape), base.assumed)


def _attach(
    context: Context, base: Typed, indices: list[Expression], shapes: list[Shape], node: Index
) -> Expression:
    """Indices of a declaration's plates belong to the reference itself."""
    target = base.expression
    if not isinstance(target, Reference):
        return Index(target, tuple(indices), span=node.span)
    declaration = context.scope.declarations[target.name]
    open_plates = len(declaration.plates) - len(target.indices)
    whole = Slice(None, None)
    if not open_plates:
        return Index(target, tuple(indices), span=node.span)
    if len(base.type.shape) > open_plates + len(declaration.type.shape):  # an array index put its axes first
        return Index(Index(target, (whole,), span=target.span), tuple(indices), span=node.span)
    taken = next((place for place, index in enumerate(indices) if isinstance(index, Slice)), len(indices))
    taken = min(taken, open_plates)
    reference = Reference(target.name, (*target.indices, *indices[:taken]), span=node.span)
    if taken == len(indices):
        return reference
    kept = (whole,) * sum(map(len, shapes[:taken])) if taken == open_plates else ()
    return Index(reference, (*kept, *indices[taken:]), span=node.span)


def _assume_axes(context: Context, base: Typed, count: int) -> Shape:
    """Axes for a value of unknown shape. An untyped param or const keeps them."""
    scope, axes, target = context.scope, base.type.shape, base.expression
    if not isinstance(target, Reference) or not is_untyped(context, target.name):
        return axes + (ANY_SIZE,) * (count - len(axes))
    added = invent_axes(context, target.name, count - len(axes))
    declaration = scope.declarations[target.name]
    scope.declarations[target.name] = replace(declaration, type=Type("real", declaration.type.shape + added))
    return axes + added


def is_untyped(context: Context, name: str) -> bool:
    """Whether only its uses can tell the shape of this param or const."""
    declaration = context.scope.declarations[name]
    bare = declaration.value is None and declaration.distribution is None
    return (
        bare and declaration.assumed and declaration.role in ("param", "const") and not context.scope.in_query
    )


def invent_axes(context: Context, name: str, count: int) -> Shape:
    rank = len(context.scope.declarations[name].type.shape)
    return tuple(context.scope.invent(f"{name}.size{axis + 1}") for axis in range(rank, rank + count))


def _index(context: Context, written: Expression, size: Size) -> tuple[Expression, Shape]:
    scope = context.scope
    index = context.check(written, Type("index", size=size))
    expression, type_ = index.expression, index.type
    if isinstance(expression, Label) or (index.assumed and not type_.discrete):
        return expression, type_.shape
    if not type_.discrete and fold_integer(expression, scope) is None:
        hint = f"if it is an input, declare it as index[{size}]"
        raise Fault(written, f"the index {describe(written)} is a real number, not an integer", hint)
    if type_.kind == "finite" and not type_.named and type_.states != tuple(range(len(type_.states))):
        raise Fault(
            written,
            f"{describe(written)} has the states {{{listing(type_.states)}}}, so it cannot be an index",
            "integer states index only if they are 0, 1, … in order; use a switch, or shift the value",
        )
    own = len(type_.states) if type_.kind == "finite" else type_.size
    if own is not None and scope.settled(own) == scope.settled(size):
        return expression, type_.shape
    if own is not None:
        _match_sizes(context, written, own, size)
    check_range(expression, size, context.guards, scope)
    return expression, type_.shape


def _match_sizes(context: Context, written: Expression, own: Size, size: Size) -> None:
    """An index that runs over one size, on an axis of another."""
    scope = context.scope
    own, size = scope.settled(own), scope.settled(size)
    if own in scope.invented or size in scope.invented:
        scope.agree(own, size)
    elif isinstance(own, str) and isinstance(size, str):
        labelled = own in scope.labels and size in scope.labels and scope.labels[own] != scope.labels[size]
        unknown = scope.length(own) is None or scope.length(size) is None
        if labelled or (unknown and not context.guards and not scope.agree(own, size)):
            raise Fault(
                written,
                f"{describe(written)} runs over {own}, but this axis runs over {size}",
                "use an index of the same size, or give both the same size",
            )


def _slice(context: Context, written: Slice, size: Size) -> tuple[Expression, Shape]:
    scope = context.scope
    ends: list[Expression | None] = []
    for end in (written.start, written.stop):
        value = None if end is None else context.number(end, "as the end of a slice")
        if value is not None:
            if not value.assumed and (value.type.shape or not value.type.discrete):
                raise Fault(end, "each end of a slice is one whole number")
            check_range(value.expression, size, context.guards, scope, slack=1)
        ends.append(None if value is None else value.expression)
    start = 0 if ends[0] is None else fold_integer(ends[0], scope)
    stop = scope.length(size) if ends[1] is None else fold_integer(ends[1], scope)
    if start is not None and stop is not None and stop < start:
        raise Fault(
            written, f"the slice {describe(written)} ends before it starts", "a:b runs from a to b - 1"
        )
    length: Size = ANY_SIZE if start is None or stop is None else stop - start
    return Slice(*ends, span=written.span), (size if ends == [None, None] else length,)


def _ragged_length(context: Context, node: Index, name: str) -> Typed:
    plates = context.scope.plates
    within = context.scope.ragged[name]
    pairs = zip(node.indices, within, strict=False)
    indices = [_index(context, written, plates[plate].size) for written, plate in pairs]
    if len(node.indices) != len(within) or any(shape for _, shape in indices):
        raise Fault(
            node,
            f"the size {name} takes {counted(len(within), 'index', 'indices')}",
            f"write {name}[{listing(within)}]",
        )
    return Typed(SizeOf(name, tuple(index for index, _ in indices), span=node.span), INT)
