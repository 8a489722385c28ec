"""The parts of a figure that are laid out apart and set side by side."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import networkx as nx

from plates.diagram.figure.figure import Edge, Figure
from plates.diagram.figure.tex_labels import caption_label
from plates.graph.pruning import reachable


def split_into_panels(figure: Figure, captions: Sequence[str]) -> list[Figure]:
    """A panel has the nodes and edges named for it. Other nodes go wherever those that they are joined to go."""
    if not captions:
        return [figure]
    nodes = figure.nodes
    shared = [edge for edge in figure.edges if not (edge.panels and edge.extra)]
    first = {node.unit: number for number, node in reversed(list(enumerate(nodes)))}
    copies = (Edge(number, first[node.unit]) for number, node in enumerate(nodes))
    joined = replace(figure, edges=(*shared, *copies)).neighbours
    parts = []
    placed: set[object] = set()
    for caption in captions:
        named = (number for number, node in enumerate(nodes) if caption in node.panels)
        members = reachable(named, lambda node: (other for other in joined[node] if not nodes[other].panels))
        edges = [edge for edge in shared if edge.source in members and edge.target in members]
        edges += [edge for edge in figure.edges if caption in edge.panels and edge not in edges]
        members.update(end for edge in edges for end in (edge.source, edge.target))
        parts.append(replace(_part(figure, members, edges), caption=caption_label(caption)))
        placed |= {*members, *edges}
    edges = [edge for edge in figure.edges if edge not in placed]
    members = {*range(len(nodes))} - placed | {end for edge in edges for end in (edge.source, edge.target)}
    return [part for part in (_part(figure, members, edges), *parts) if part.nodes]


def unconnected_parts(figure: Figure) -> list[Figure]:
    """Those that no edge or plate joins, in the order declared. A lone node stays with the part before it."""
    graph = figure.graph.copy()
    groups: list[Collection[int]] = [plate.members for plate in figure.plates]
    for plate in figure.axes:
        groups.append([number for number, node in enumerate(figure.nodes) if plate in dict(node.steps)])
    for group in (*groups, [number for number, node in enumerate(figure.nodes) if node.pin]):
        nx.add_path(graph, group)
    parts: list[set[int]] = []
    for component in nx.connected_components(graph):
        if parts and 1 in (len(component), len(parts[-1])):
            parts[-1] |= component
        else:
            parts.append(component)
    return [_part(figure, part, (edge for edge in figure.edges if edge.source in part)) for part in parts]


def _part(figure: Figure, members: Collection[int], edges: Iterable[Edge[int]]) -> Figure:
    numbers = {member: number for number, member in enumerate(sorted(members))}
    nodes = tuple(figure.nodes[member] for member in numbers)
    plates = (
        (plate, frozenset(numbers[k] for k in numbers.keys() & plate.members)) for plate in figure.plates
    )
    expanded = {plate for node in nodes for plate, _ in node.steps}
    return Figure(
        nodes,
        tuple(edge.between(numbers[edge.source], numbers[edge.target]) for edge in edges),
        tuple(replace(plate, members=kept) for plate, kept in plates if kept),
        {plate: axis for plate, axis in figure.axes.items() if plate in expanded},
        figure.direction,
        figure.chains & expanded,
    )
