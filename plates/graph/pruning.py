"""Which declarations bear on which. Each walk is iterative and linear in what it visits."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, TypeVar

from plates.graph.compile import parents, readers

if TYPE_CHECKING:
    import networkx as nx

_Node = TypeVar("_Node", bound=Hashable)


def reachable(starts: Iterable[_Node], neighbours: Callable[[_Node], Iterable[_Node]]) -> set[_Node]:
    """The starts and everything that some number of steps leads to."""
    found = set(starts)
    frontier = list(found)
    while frontier:
        for neighbour in neighbours(frontier.pop()):
            if neighbour not in found:
                found.add(neighbour)
                frontier.append(neighbour)
    return found


def ancestors(graph: nx.Graph, names: Iterable[str]) -> set[str]:
    """These declarations and all that they read, however indirectly. A potential reads its scope."""
    return reachable(names, lambda name: parents(graph, name))


def descendants(graph: nx.Graph, names: Iterable[str]) -> set[str]:
    """These declarations and all that read them, however indirectly, potentials included."""
    return reachable(names, lambda name: readers(graph, name))
