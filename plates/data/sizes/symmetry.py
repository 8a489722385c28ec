"""Whether a model treats the elements of a size alike, so that it does not matter which is which."""

from __future__ import annotations

from collections.abc import Sized

from plates.language.program import Label, PlateIndex, Program, Reference
from plates.language.syntax import Expression, Index, ListOf, Number, Numbers
from plates.language.trees import children, walk


def tells_apart(program: Program, size: str, values: Sized, count: int) -> bool:
    """Errs towards yes. `values` are the data and literals that run over the size, which has `count` elements."""

    def is_element(node: Expression) -> bool:
        if isinstance(node, PlateIndex):
            return program.plates[node.name].size == size
        return isinstance(node, Reference) and program.declarations[node.name].type.size == size

    def singles_out(node: Expression) -> bool:
        if isinstance(node, Numbers):
            return count in node.values.shape and bool((node.values != node.values.flat[0]).any())
        if isinstance(node, ListOf):
            return len(node.items) == count and any(item != node.items[0] for item in node.items)
        if isinstance(node, Reference | Index):
            return any(isinstance(index, Number | Label) for index in node.indices)
        return any(map(is_element, children(node)))  # as a number, rather than as a subscript

    roots = (root for item in program.declarations.values() for root in (item.distribution, item.value))
    return len(values) > 0 or any(map(singles_out, walk(*roots)))
