"""The factor graph with its plates expanded: a node for each element."""

from __future__ import annotations

from typing import TYPE_CHECKING

from plates import limits
from plates.data.bound import Bound
from plates.errors import LimitError
from plates.evaluation.trace import element_reads
from plates.graph.compile import FactorNode, compile_graph

if TYPE_CHECKING:
    import networkx as nx


def unroll(bound: Bound) -> nx.Graph:
    """Variables are named as in the language: "z[3]", "w[0, 2]". Every size must be known.

    Nodes keep the attributes of `compile_graph`, but are in no plates and have an `index`. An edge has
    `child` and `switch`. A random subscript, or an input without data, reads every element that it could.
    """
    import networkx as nx

    plated = compile_graph(bound.program)
    _check_count(sum(bound.domain(plates).count for _, plates in plated.nodes(data="plates")), "nodes")
    elements = {name: _elements(bound, name) for name in bound.program.declarations}
    graph = nx.Graph()
    for node, facts in plated.nodes.items():
        for element, index in elements[facts["declaration"].name]:
            own = {**facts, "plates": (), "index": index}
            if isinstance(node, FactorNode):
                graph.add_node(FactorNode(element), **{**own, "child": facts["child"] and element})
                if facts["child"] is not None:
                    graph.add_edge(FactorNode(element), element, child=True, switch=False)
            else:
                graph.add_node(element, **own)
    edges = 0
    for factor in (node for node in plated if isinstance(node, FactorNode)):
        for read in element_reads(bound, factor.name):
            edges += len(read.readers)
            _check_count(edges, "edges")
            switch = plated.edges[factor, read.name]["switch"]
            for reader, element in zip(read.readers.tolist(), read.elements.tolist(), strict=True):
                ends = FactorNode(elements[factor.name][reader][0]), elements[read.name][element][0]
                if not graph.has_edge(*ends):
                    graph.add_edge(*ends, child=False, switch=switch)
    return graph


def _check_count(count: int, what: str) -> None:
    limit = getattr(limits, f"unrolled_{what}")
    if count > limit:
        raise LimitError(
            f"unrolling gives at least {count:,} {what}, past the limit of {limit:,} "
            f"(plates.limits.unrolled_{what}): use smaller sizes, or the graph with its plates"
        )


def _elements(bound: Bound, name: str) -> list[tuple[str, tuple[int, ...]]]:
    """The name and index of each element, in the order of their flat positions."""
    plates = bound.program.declarations[name].plates
    if not plates:
        return [(name, ())]
    domain = bound.domain(plates)
    indices = zip(*(domain.coordinate(plate).tolist() for plate in plates), strict=True)
    return [(f"{name}[{', '.join(map(str, index))}]", index) for index in indices]
