"""A vector of independent effects that rows pick from, restated as the plate that it amounts to.

With `a : real[J] ~ Normal(mu, tau)` and `a[g[n]]`, each row would otherwise carry all J cells. A long `finite`
vector can be restated too, as its cells would otherwise be enumerated together.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from plates.builtins.functions import is_cellwise
from plates.data.bound import Bound
from plates.language.program import Declaration, Distribution, Plate, PlateIndex, Program, Reference
from plates.language.syntax import Call, Expression, Index, Node, Number, Numbers, Operation, Slice, Unary
from plates.language.trees import walk, with_children
from plates.runtime.caching import kept

_FEW_CELLS = 16  # a shorter vector stays whole, and so its posterior keeps the cells' covariances
_MANY_STATES = 20  # finite cells whose joint states are too many to list


def with_vectors_as_plates(bound: Bound, finite: bool = False) -> Bound:
    program = bound.program
    if program.guides:
        return bound
    effects = {name for name in _picked(program) if _is_plate_like(bound, program.declarations[name])}
    others = program.declarations.items() if finite and not bound.stream else ()
    names = effects | {
        name for name, item in others if item.type.has_states and _is_plate_like(bound, item, True)
    }
    if not names:
        return bound
    plates, declarations = dict(program.plates), {}
    for name, item in program.declarations.items():
        distribution, value = (part and _restated(part, names) for part in (item.distribution, item.value))
        item = replace(item, distribution=distribution, value=value)
        if name in names:
            (size,) = item.type.shape
            alike = (
                own.index for own in plates.values() if own.size == size and not (own.within or own.cells)
            )
            index = next(alike, str(size)) if name in effects else f"cell of {size}"
            plates.setdefault(index, Plate(index, size, cells=name not in effects))
            distribution = distribution and _for_one_cell(program, distribution, index)
            item = replace(
                item,
                distribution=distribution,
                plates=(*item.plates, index),
                type=replace(item.type, shape=()),
            )
        declarations[name] = item
    return replace(bound, program=replace(program, declarations=declarations, plates=plates))


@kept
def _picked(program: Program) -> Collection[str]:
    """The unknown vectors that rows pick from."""
    picked = {
        node.base.name
        for item in program.declarations.values()
        if item.plates
        for node in walk(item.distribution, item.value)
        if isinstance(node, Index)
        and isinstance(node.base, Reference)
        and not node.base.indices
        and _varies(node)
    }
    return [name for name in picked if program.declarations[name].role == "latent"]


def _varies(node: Index) -> bool:
    return not isinstance(node.indices[0], Slice) and any(
        isinstance(part, PlateIndex) for part in walk(node.indices[0])
    )


def _is_plate_like(bound: Bound, item: Declaration, finite: bool = False) -> bool:
    """Whether it is a long unknown vector whose cells are drawn alike and independently."""
    if (
        item.role != "latent"
        or (item.plates and not finite)
        or len(item.type.shape) != 1
        or item.name in bound.values
    ):
        return False
    (size,), node = item.type.shape, item.distribution
    length = _cells(bound, item)
    if (
        length < (_MANY_STATES if finite else _FEW_CELLS)
        or not isinstance(node, Distribution)
        or node.family.rank
    ):
        return False
    parts = (part for _, argument in node.arguments for part in walk(argument))
    return all(
        _is_scalar(bound.program, part) or (finite and _length(bound.program, part) in (size, length))
        for part in parts
    )


def _cells(bound: Bound, item: Declaration) -> int:
    """Along its first axis; 0 if that is not known."""
    size = item.type.shape[0]
    length = size if isinstance(size, int) else bound.sizes.get(size)
    return length if isinstance(length, int) else 0


def _length(program: Program, node: Node) -> int | str | None:
    """Of a vector that is written out or named."""
    if isinstance(node, Reference) and not (item := program.declarations[node.name]).plates:
        return item.type.shape[0] if len(item.type.shape) == 1 else None
    return len(node.values) if isinstance(node, Numbers) and node.values.ndim == 1 else None


def _for_one_cell(program: Program, node: Expression, index: str) -> Expression:
    if _length(program, node) is not None:
        return Index(node, (PlateIndex(index),))
    return with_children(node, lambda child: _for_one_cell(program, child, index))


def _is_scalar(program: Program, node: Node) -> bool:
    """Whether a node of an expression brings no axes into it."""
    if isinstance(node, Reference):
        return not (program.declarations[node.name].plates or program.declarations[node.name].type.shape)
    return isinstance(node, Number | Operation | Unary) or (isinstance(node, Call) and is_cellwise(node.name))


def _restated(node: Expression, names: Collection[str]) -> Expression:
    node = with_children(node, lambda child: _restated(child, names))
    if isinstance(node, Index) and isinstance(node.base, Reference) and node.base.name in names:
        sliced = isinstance(node.indices[0], Slice)
        return (
            node if sliced else Reference(node.base.name, (*node.base.indices, *node.indices), span=node.span)
        )
    return node
