"""A mirror symmetry of a figure: an automorphism that is its own inverse and can be drawn as a reflection.

Colour refinement (Weisfeiler and Leman) narrows down each node's possible partners, and backtracking pairs them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import count, islice

import networkx as nx

from plates.diagram.figure.figure import Figure

_MOST_STEPS, _MOST_TRIED = 3000, 60
_LEAST_PAIRED = 0.33  # of the nodes: with fewer, the rest would stretch out along the axis
_Links = list[dict[int, frozenset[object]]]  # for the nodes and then the plates: how each is joined to others


def find_mirror(figure: Figure, directed: bool) -> tuple[int, ...]:
    """The node opposite each, or nothing. Nodes that are alike pair off from the outside in, as declared."""
    if figure.axes or any(node.pin for node in figure.nodes):
        return ()
    links = _links(figure, directed)
    kinds: list[object] = [node.role in ("const", "param") or node.role for node in figure.nodes]
    kinds += ["plate"] * len(figure.plates)
    colours = _refined(kinds, links)
    if sum(colours.count(colour) > 1 for colour in colours[: len(figure.nodes)]) < _LEAST_PAIRED * len(
        figure.nodes
    ):
        return ()
    found = (
        tuple(pairs[node] for node in range(len(figure.nodes)))
        for pairs in _pairings({}, colours, links, count())
    )
    return next((mirror for mirror in islice(found, _MOST_TRIED) if _can_be_drawn(figure, mirror)), ())


def _links(figure: Figure, directed: bool) -> _Links:
    links: _Links = [{} for _ in (*figure.nodes, *figure.plates)]
    joins = [(e.source, e.target, e.kind in ("line", "bidirected"), e.extra) for e in figure.edges]
    for number, plate in enumerate(figure.plates, len(figure.nodes)):
        joins += [(number, member, True, False) for member in plate.members]
    for source, target, both_ways, extra in joins:
        for a, b, way in ((source, target, 1), (target, source, -1)):
            links[a][b] = links[a].get(b, frozenset()) | {(way if directed and not both_ways else 0, extra)}
    return links


def _refined(kinds: list[object], links: _Links) -> list[int]:
    while True:
        numbers = {kind: number for number, kind in enumerate(dict.fromkeys(kinds))}
        colours = [numbers[kind] for kind in kinds]
        around = (Counter((colours[other], how) for other, how in own.items()) for own in links)
        kinds = [(colour, frozenset(seen.items())) for colour, seen in zip(colours, around, strict=True)]
        if len(set(kinds)) == len(numbers):
            return colours


def _pairings(
    pairs: dict[int, int], colours: list[int], links: _Links, steps: Iterator[int]
) -> Iterator[dict[int, int]]:
    free = [node for node in range(len(links)) if node not in pairs]
    if not free:
        yield pairs
        return
    node = next((node for node in free if not pairs.keys().isdisjoint(links[node])), free[0])
    for partner in reversed(free):
        if colours[partner] == colours[node] and next(steps) < _MOST_STEPS:
            tried = pairs | {node: partner, partner: node}
            if all(links[node].get(a) == links[partner].get(b) for a, b in tried.items()):
                yield from _pairings(tried, colours, links, steps)


def _can_be_drawn(figure: Figure, mirror: tuple[int, ...]) -> bool:
    """The nodes on the axis must form paths along it, and no edge may have to cross its own image."""
    on_axis = figure.graph.subgraph(node for node, other in enumerate(mirror) if node == other)
    if len(mirror) - len(on_axis) < _LEAST_PAIRED * len(mirror):
        return False
    if on_axis and not (nx.is_forest(on_axis) and max(degree for _, degree in on_axis.degree) <= 2):
        return False
    paired = ((a, b) for a, b in figure.graph.edges if a not in on_axis and b not in on_axis)
    return not any(figure.graph.has_edge(a, mirror[b]) for a, b in paired)
