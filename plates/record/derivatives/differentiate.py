"""Reverse-mode differentiation (Griewank and Walther, 2008). A derivative is more nodes of the same record."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plates.record.arranging import broadcast, summed_to
from plates.record.node import Node, Operand, settled, varies
from plates.record.replay import in_order


def dependents(nodes: Sequence[Node], sources: Sequence[Node]) -> set[Node]:
    """The sources, and those of the nodes (operands first) that are computed from them."""
    found = set(sources)
    for node in nodes:
        if any(type(item) is Node and item in found for item in node.operands):
            found.add(node)
    return found


@np.errstate(all="ignore")
def gradient(output: Operand, inputs: Sequence[Node], seed: Operand = 1.0) -> list[Operand]:
    """The derivatives of `sum(seed * output)` by some nodes, each in that node's shape."""
    nodes = in_order([output])
    active = dependents(nodes, inputs)
    flows: dict[Node, Operand] = {output: broadcast(seed, output.shape)} if varies(output) else {}
    for node in reversed(nodes):
        primitive = node.primitive
        for place, operand in enumerate(node.operands if node in flows else ()):
            if type(operand) is not Node or operand not in active or operand.dtype.kind != "f":
                continue
            pullbacks = (
                [primitive.pullbacks[-1]] * len(node.operands) if primitive.variadic else primitive.pullbacks
            )
            if pullback := pullbacks[place] if place < len(pullbacks) else None:
                flow = (
                    pullback(flows[node], node, place) if primitive.variadic else pullback(flows[node], node)
                )
                flow = settled(
                    summed_to(broadcast(flow, node.shape), operand.shape) if primitive.cellwise else flow
                )
                flows[operand] = flows[operand] + flow if operand in flows else flow
    return [flows.get(node, np.zeros(node.shape)) for node in inputs]
