"""Which declarations a checked expression reads, and in what way."""

from __future__ import annotations

from collections.abc import Iterator

from plates.language.expressions.constants import fold_integer
from plates.language.expressions.scope import Scope
from plates.language.program import Dependency, PlateIndex, Reference, Unspecified
from plates.language.syntax import Conditional, Expression, Index, Number, Numbers, Operation, Slice, Switch
from plates.language.trees import children, walk

_WIDEST_WINDOW = 1_000  # elements further back than this add nothing to what is known of a chain
_RECENT = 3


def dependencies(scope: Scope, *roots: Expression | None) -> tuple[Dependency, ...]:
    """`switch` marks whatever picks among other nodes; the checker clears it on those that are not random."""
    found: dict[tuple[str, bool, tuple[tuple[str, int], ...]], None] = {}
    stack = [(root, False) for root in reversed(roots) if root is not None]
    while stack:
        node, picks = stack.pop()
        parts = _parts(node, scope)
        if not parts:
            if isinstance(node, Reference):
                found[node.name, picks, ()] = None
            continue
        pickers = range(0)
        if isinstance(node, Reference):
            steps = [lag(index, scope) for index in parts]
            found[node.name, picks, tuple([step for step in steps if step and step[1]])] = None
            pickers = range(len(parts))
        elif isinstance(node, Index) and (elements := window(node, scope)):
            stack += [(element, picks) for element in elements]
            continue
        elif isinstance(node, Index) and not isinstance(node.base, Numbers):
            pickers = range(1, len(parts) if _has_other_nodes(parts[:1], parts[1:], scope) else 0)
        elif isinstance(node, Conditional | Switch):
            count = 1 if isinstance(node, Conditional) else len(node.subjects)
            pickers = range(count if _has_other_nodes(parts[count:], parts[:count], scope) else 0)
        for place in range(len(parts) - 1, -1, -1):
            stack.append((parts[place], picks or place in pickers))
    return tuple([Dependency(*key) for key in found])


def _has_other_nodes(options: tuple[Expression, ...], pickers: tuple[Expression, ...], scope: Scope) -> bool:
    own = {node for node in pickers if isinstance(node, Reference)}
    own.update(node for node in walk(*pickers) if isinstance(node, Reference))
    return any(
        isinstance(node, Reference) and node not in own and not _is_implicit(node.name, scope)
        for node in walk(*options)
    )


def _is_implicit(name: str, scope: Scope) -> bool:
    return name not in scope.declarations or scope.declarations[name].implicit


def window(node: Index, scope: Scope) -> list[Reference]:
    """Each element of a slice that looks back along its plate, as `x[t-3:t]` does; none for any other node."""
    base, span = node.base, node.indices[0]
    if not isinstance(base, Reference) or not isinstance(span, Slice) or not (span.start and span.stop):
        return []
    plates = scope.declarations[base.name].plates[len(base.indices) :]
    start, stop = lag(span.start, scope), lag(span.stop, scope)
    if not (plates and start and stop and start[0] == stop[0] == plates[0]) or len(node.indices) > 1:
        return []
    steps = range(stop[1] + 1, start[1] + 1 if stop[1] >= -1 else 0)
    indices = (Operation((PlateIndex(plates[0]), Number(step)), ("-",)) for step in steps[:_WIDEST_WINDOW])
    return [Reference(base.name, (*base.indices, index), span=node.span) for index in indices]


def _parts(node: Expression, scope: Scope) -> tuple[Expression, ...]:
    """Its children. In `p(…)`, which is only drawn, a whole past such as `x[0:t]` counts as its last few."""
    if not isinstance(node, Unspecified):
        return children(node)
    parts = list(node.parents)
    for place, parent in enumerate(parts):
        match parent:
            case Index(base, (Slice(start, Expression() as stop),)) if not (start and lag(start, scope)):
                recent = Slice(Operation((stop, Number(_RECENT)), ("-",)), stop)
                if window(last_few := Index(base, (recent,), span=parent.span), scope):
                    parts[place] = last_few
    return tuple(parts)


def references(scope: Scope, *roots: Expression | None) -> Iterator[Reference]:
    """Every read of a declaration, with windows taken apart."""
    stack = [root for root in reversed(roots) if root is not None]
    while stack:
        node = stack.pop()
        if isinstance(node, Reference):
            yield node
        stack += reversed((isinstance(node, Index) and window(node, scope)) or _parts(node, scope))


def reads_of(*roots: Expression | None) -> Iterator[tuple[str, Expression]]:
    """Each declaration that is read, and how that is written: with its slice, if only some elements are read."""
    sliced = {
        id(node.base): node
        for node in walk(*roots)
        if isinstance(node, Index)
        and isinstance(span := node.indices[0], Slice)
        and (span.start or span.stop)
    }
    return ((node.name, sliced.get(id(node), node)) for node in walk(*roots) if isinstance(node, Reference))


def lag(subscript: Expression, scope: Scope) -> tuple[str, int] | None:
    """The plate index and k, if the subscript is `index - k` for a constant k."""
    if isinstance(subscript, PlateIndex):
        return subscript.name, 0
    if not isinstance(subscript, Operation) or not set(subscript.operators) <= {"+", "-"}:
        return None
    index, steps = None, 0
    for sign, operand in zip(("+", *subscript.operators), subscript.operands, strict=True):
        if (number := fold_integer(operand, scope)) is not None:
            steps += number if sign == "-" else -number
        elif index is None and sign == "+" and (inner := lag(operand, scope)):
            index, steps = inner[0], steps + inner[1]
        else:
            return None
    return None if index is None else (index, steps)
