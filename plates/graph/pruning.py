"""Which declarations bear on which. Each walk is iterative and linear in what it visits."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Collection, Hashable, Iterable
from itertools import chain
from typing import TYPE_CHECKING, TypeVar

from plates.graph.compile import FactorNode, directed, name_of, nodes_of, readers, shared_graph
from plates.language.program import Program

if TYPE_CHECKING:
    import networkx as nx

_Node = TypeVar("_Node", bound=Hashable)


def reachable(starts: Iterable[_Node], neighbours: Callable[[_Node], Iterable[_Node]]) -> set[_Node]:
    """The starts and everything that some number of steps leads to, where the caller decides each step."""
    found = set(starts)
    frontier = list(found)
    while frontier:
        for neighbour in neighbours(frontier.pop()):
            if neighbour not in found:
                found.add(neighbour)
                frontier.append(neighbour)
    return found


def _names_reached(view: nx.Graph, starts: list[str | FactorNode]) -> set[str]:
    """The declarations that a view of the factor graph leads to from these nodes, theirs included."""
    import networkx as nx

    return set(map(name_of, chain.from_iterable(nx.bfs_layers(view, starts))))


def ancestors(graph: nx.Graph, names: Iterable[str]) -> set[str]:
    """These declarations and all that they read, however indirectly. A potential reads its scope."""
    return _names_reached(directed(graph).reverse(copy=False), nodes_of(graph, names))


def descendants(graph: nx.Graph, names: Iterable[str]) -> set[str]:
    """These declarations and all that read them, however indirectly, potentials included."""
    return _names_reached(directed(graph), nodes_of(graph, names))


def blanket(graph: nx.Graph, names: Collection[str]) -> list[str]:
    """The declarations whose distributions or potentials change with these variables, parents first.

    They are the variables' own, and those that read the variables directly or through `let`s.
    """
    nodes = graph.nodes

    def onward(name: str) -> Iterable[str]:
        computed = name in nodes and nodes[name]["role"] in ("let", "const")
        return readers(graph, name) if computed or name in starts else ()

    starts = set(names)
    found = [
        name
        for name in reachable(starts, onward)
        if name not in nodes or nodes[name]["declaration"].distribution is not None
    ]
    return sorted(found, key=graph.graph["rank"].__getitem__)


def stages(program: Program, names: Collection[str]) -> list[list[str]]:
    """The variables with parents first; those that feed each other along a chain share a stage."""
    if not any(parent.lags for name in names for parent in program.declarations[name].parents):
        return [[name] for name in program.order if name in names]  # so networkx need not be imported
    import networkx as nx

    graph = shared_graph(program)
    rank = graph.graph["rank"].__getitem__
    plated = {name for name in names if program.declarations[name].plates}  # no other can be in a loop
    loops = nx.condensation(directed(graph).subgraph(nodes_of(graph, plated)))
    members = dict(loops.nodes(data="members"))
    order = nx.lexicographical_topological_sort(
        loops, key=lambda loop: min(rank(name_of(node)) for node in members[loop])
    )
    variables = ([node for node in members[loop] if isinstance(node, str)] for loop in order)
    inside = [sorted(stage, key=rank) for stage in variables if stage]
    outside = [[name] for name in sorted(set(names) - plated, key=rank)]
    return list(heapq.merge(inside, outside, key=lambda stage: rank(stage[0])))
