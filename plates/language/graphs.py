"""Searches over which name reads which. Checking a model needs these, and must not wait to import networkx."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

Edges = Mapping[str, Sequence[str]]  # name -> its parents


def postorder(roots: Iterable[str], edges: Edges, seen: set[str] | None = None) -> list[str]:
    """Depth first: each name after those it leads to, cycles aside. Names with no entry are passed over."""
    seen = set() if seen is None else seen
    order: list[str] = []
    stack: list[tuple[str, Iterator[str]]] = [("", iter(roots))]
    while stack:
        for name in stack[-1][1]:
            if name not in seen and name in edges:
                seen.add(name)
                stack.append((name, iter(edges[name])))
                break
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def acyclic_order(edges: Edges) -> list[str] | None:
    """Parents first, or None if there is a cycle."""
    order = postorder(edges, edges)
    place = {name: number for number, name in enumerate(order)}
    acyclic = all(place.get(parent, -1) < place[name] for name in order for parent in edges[name])
    return order if acyclic else None


def find_cycle(edges: Edges) -> list[str]:
    """One cycle, from child to parent, with its first name again at its end."""
    from graphlib import CycleError, TopologicalSorter

    try:
        TopologicalSorter(edges).prepare()
    except CycleError as error:
        return list(reversed(error.args[1]))
    return []


def reversed_edges(edges: Edges) -> Edges:
    children: dict[str, list[str]] = {name: [] for name in edges}
    for name, parents in edges.items():
        for parent in parents:
            children.get(parent, []).append(name)
    return children


def strong_components(edges: Edges) -> list[list[str]]:
    """The strongly connected components, parents first (Kosaraju's algorithm)."""
    seen: set[str] = set()
    starts = reversed(postorder(reversed(list(edges)), reversed_edges(edges)))
    return [component for name in starts if (component := postorder([name], edges, seen))]
