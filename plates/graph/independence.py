"""Conditional independence that the graph alone implies."""

from __future__ import annotations

from collections.abc import Iterator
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
    known = _known(graph, a | b, given)
    relevant = ancestors(graph, a | b | given | set(potentials(graph)))

    def neighbours(node: str | FactorNode) -> Iterator[str | FactorNode]:
        for other in graph.adj[node]:
            if other.name in relevant if isinstance(other, FactorNode) else other not in known:
                yield other

    starts: list[str | FactorNode] = list(a - known)
    return reachable(starts, neighbours).isdisjoint(b)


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
