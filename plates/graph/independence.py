"""Conditional independence that the graph alone implies."""

from __future__ import annotations

from typing import TYPE_CHECKING

from plates.graph.compile import FactorNode, potentials, readers
from plates.graph.pruning import ancestors, reachable

if TYPE_CHECKING:
    import networkx as nx


def independent(graph: nx.Graph, a: set[str], b: set[str], given: set[str]) -> bool:
    """Whether `a` and `b` are independent given `given`, whatever the model's numbers are.

    Only the ancestors of these names and of the potentials shape their joint distribution, so the test is
    separation among those factors. A plated name stands for all its elements. Every path between elements is
    also a path between their names, so True holds for every size of every plate.
    """
    import networkx as nx

    known = _known(graph, a | b, given)
    relevant = ancestors(graph, a | b | given | set(potentials(graph)))
    open_paths = nx.subgraph_view(
        graph,
        filter_node=lambda node: node.name in relevant if isinstance(node, FactorNode) else node not in known,
    )
    starts = [name for name in a if name in open_paths]
    return all(b.isdisjoint(layer) for layer in nx.bfs_layers(open_paths, starts))


def _known(graph: nx.Graph, asked: set[str], given: set[str]) -> set[str]:
    """What is given, the fixed values that are not asked about, and each `let` that these determine."""
    roles = {name: role for name, role in graph.nodes(data="role") if role is not None}
    free = {
        name
        for name, role in roles.items()
        if role in ("latent", "observed") or (role != "let" and name in asked)
    }
    unknown = reachable(
        free - given,
        lambda name: (
            other for other in readers(graph, name) if roles.get(other) == "let" and other not in given
        ),
    )
    return roles.keys() - unknown
