"""Runs a record with numpy, on a batch of inputs. It starts at once, and is the reference for native code."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import numpy as np

from plates.record.node import Node, Operand, apply, batched, plain, same, varies
from plates.runtime.arrays import Array

Item = TypeVar("Item")

_LARGE = 2**14  # cells of a node, from which the order of work matters to memory
_SAMPLED = 16  # cells by which arrays are told apart before they are compared in full


def needs_first(roots: Iterable[Item], needs: Callable[[Item], Iterable[Item]]) -> list[Item]:
    """The roots and all that they need, each after its own needs. Of several, the last is taken up first."""
    found: dict[Item, None] = {}
    pending = [(root, False) for root in roots]
    while pending:
        item, ready = pending.pop()
        if ready:
            found[item] = None
        elif item not in found:
            pending.append((item, True))
            pending += [(other, False) for other in needs(item)]
    return list(found)


def in_order(outputs: Iterable[Operand]) -> list[Node]:
    """The varying nodes behind some outputs, operands first."""
    return needs_first(
        filter(varies, outputs), lambda node: [x for x in node.operands[::-1] if type(x) is Node]
    )


def rewritten(outputs: Sequence[Operand], rule: Callable[..., Operand | None]) -> list[Operand]:
    """With `rule(node, *its new operands)` in place of each node, unless that is None."""
    new: dict[Node, Operand] = {}
    for node in in_order(outputs):
        operands = [new[item] if type(item) is Node else item for item in node.operands]
        found = rule(node, *operands)
        if found is None and any(a is not b for a, b in zip(operands, node.operands, strict=True)):
            found = apply(node.primitive, operands, node.shape, node.dtype, node.options)
        new[node] = node if found is None else found
    return [new[node] if varies(node) else node for node in outputs]


def _outline(item: Any) -> object:
    """Equal for operands or options that are the same, and for few others."""
    if isinstance(item, tuple):
        return tuple(map(_outline, item))
    if isinstance(item, np.ndarray):
        return item.shape, item.dtype.char, item.squeeze().flat[:: item.size // _SAMPLED + 1].tobytes()
    return id(item) if type(item) is Node else item


def without_repeats(outputs: Sequence[Operand]) -> list[Operand]:
    """With one node for each common subexpression."""
    merged: dict[Node, Node] = {}
    seen: dict[object, list[Node]] = {}
    for node in in_order(outputs):
        operands = tuple(merged[item] if type(item) is Node else item for item in node.operands)
        alike = seen.setdefault((node.primitive, node.shape, _outline((operands, node.options))), [])
        twin = next(
            (n for n in alike if operands and same((n.operands, n.options), (operands, node.options))), None
        )
        if twin is None:
            twin = Node(node.primitive, operands, node.shape, node.dtype, node.options) if operands else node
            alike.append(twin)
        merged[node] = twin
    return [merged[node] if varies(node) else np.asarray(plain(node)) for node in outputs]


def _freeing_first(nodes: list[Node]) -> list[Node]:
    """In the same order, but a node that frees as much as it takes is run as soon as it can be."""
    needs = {
        node: dict.fromkeys(x for x in node.operands if type(x) is Node and x.operands) for node in nodes
    }
    readers: dict[Node, dict[Node, None]] = {node: {} for node in nodes}  # that have yet to run
    for node in nodes:
        for item in needs[node]:
            readers[item][node] = None
    done: dict[Node, None] = {}
    for due in nodes:
        pending = [due]
        while pending:
            node = pending.pop()
            if node in done or not done.keys() >= needs[node].keys():
                continue
            if node is due or node.size <= _LARGE + sum(x.size for x in needs[node] if len(readers[x]) == 1):
                done[node] = None
                for item in needs[node]:
                    del readers[item][node]
                    pending += readers[item] if len(readers[item]) == 1 else []
                pending += readers[node]
    return list(done)


class Replay:
    """Called with an array of (batch or 1, *shape) for each input, it gives such an array for each output."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Operand]) -> None:
        self.inputs, self.outputs = inputs, without_repeats(outputs)
        self.nodes = [node for node in in_order(self.outputs) if node.operands]
        order = _freeing_first(self.nodes) if any(node.size > _LARGE for node in self.nodes) else self.nodes
        last_reader = {item: node for node in order for item in node.operands if type(item) is Node}
        for output in filter(varies, self.outputs):
            last_reader.pop(output, None)
        self._spent: dict[Node, list[Node]] = {node: [] for node in order}
        for item, reader in last_reader.items():
            self._spent[reader].append(item)
        self.cells = sum(node.size for node in self.nodes)  # a measure of the work for one member of a batch

    @np.errstate(all="ignore")
    def __call__(self, *arrays: Array) -> list[Array]:
        values = dict(zip(self.inputs, arrays, strict=True))
        for node, spent in self._spent.items():
            values[node] = node.primitive.evaluate(
                node, *[batched(node, x, values[x] if type(x) is Node else x[None]) for x in node.operands]
            )
            for item in spent:
                del values[item]
        return [values[output] if type(output) is Node else output[None] for output in self.outputs]

    def __str__(self) -> str:
        """The record as a listing, for debugging."""
        names = {node: f"v{place}" for place, node in enumerate([*self.inputs, *self.nodes])}

        def name(x: Operand) -> str:
            return (
                names[x] if type(x) is Node else f"{x.item():.6g}" if x.size == 1 else f"known{list(x.shape)}"
            )

        lines = [
            f"{names[node]}{list(node.shape)} = {node.primitive.name}({', '.join(map(name, node.operands))})"
            for node in self.nodes
        ]
        return "\n".join([*lines, f"return {', '.join(map(name, self.outputs))}"])
