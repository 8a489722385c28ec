"""Layout of large networks by Graphviz: layers (Sugiyama's method) or springs (stress majorisation).

See Gansner et al. (1993), "A technique for drawing directed graphs". Plates that only nest are clusters.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import networkx as nx
import numpy as np

from plates.diagram.figure.figure import Figure
from plates.diagram.geometry import Box, Path
from plates.diagram.layout.bodies import placed_at, with_caption
from plates.diagram.layout.grid.spacing import PADDING, Corner, framed, plate_label
from plates.diagram.scene import POINTS_PER_INCH, Connector, NodeBody, Scene

_MOST_CAPTIONED = 60  # nodes, beyond which the names of factors are clutter
_MOST_MAJORISED = 600  # nodes, beyond which springs settle much faster by gradient descent
_SPRING_GAP = 14.0
_PAGE_WIDTH, _PAGE_SHAPE = 1200.0, 1.3
_STEEPNESS = 0.5  # how far an edge should run on for each pixel that it runs sideways
# dot's time grows steeply with the layers that edges span in all, and its splines' with the busiest node.
_SPAN_FOR_FULL_SEARCH, _SPAN_FOR_LAYERS = 400, 12_000
_DEGREE_FOR_SPLINES = 150


def plates_only_nest(figure: Figure) -> bool:
    sets = [plate.members for plate in figure.plates]
    return all(a <= b or b <= a or a.isdisjoint(b) for a, b in combinations(sets, 2))


def place_by_graphviz(figure: Figure, bodies: Sequence[NodeBody]) -> Scene:
    """Layers where there are plates or arrows, and springs for an undirected or very tangled network."""
    if len(bodies) > _MOST_CAPTIONED:
        bodies = [
            replace(b, node=replace(b.node, label=None)) if b.node.role == "factor" else b for b in bodies
        ]
    if figure.plates or (figure.directed and _span(figure, figure.depths) <= _SPAN_FOR_LAYERS):
        return _layered(figure, bodies, figure.depths)
    mode, rounds = ("major", "200") if len(bodies) <= _MOST_MAJORISED else ("sgd", "12")
    graph = _laid_out(figure, bodies, "neato", {"mode": mode, "maxiter": rounds, "splines": "none"})
    _tidy_springs(graph, figure, bodies)
    return Scene(placed_at(figure, bodies, _centres(graph, figure)), ())


def place_in_layers(figure: Figure, bodies: Sequence[NodeBody]) -> Scene:
    """An undirected network, with each node in the layer of its distance from the first."""
    firsts = set(map(min, nx.connected_components(figure.graph)))
    distances = nx.multi_source_dijkstra_path_length(figure.graph, firsts)
    return _layered(figure, bodies, [distances[node] for node in figure.graph])


def _layered(figure: Figure, bodies: Sequence[NodeBody], depths: Sequence[int]) -> Scene:
    backward = {e for e in figure.edges if not figure.directed and depths[e.source] > depths[e.target]}
    edges = tuple(e.between(e.target, e.source) if e in backward else e for e in figure.edges)
    settings = _ranking(figure, bodies, depths) | _effort(figure, _span(figure, depths))
    graph = _laid_out(replace(figure, edges=edges), bodies, "dot", settings)
    splines = ((figure.edges[int(edge.attr["id"])], edge.attr["pos"]) for edge in graph.edges())
    centres = _centres(graph, figure)
    spread = _spreading(figure, centres, 1 if settings["rankdir"] == "LR" else 1j)
    connectors = [Connector(edge, _spline(text, spread, edge in backward)) for edge, text in splines if text]
    boxes = {name: Box.around(map(spread, box.corners)) for name, box in _cluster_boxes(graph).items()}
    frames = [
        framed(plate, boxes[f"cluster{p}"], Corner(plate.corner or (1, 1)))
        for p, plate in enumerate(figure.plates)
    ]
    return Scene(placed_at(figure, bodies, list(map(spread, centres))), frames, connectors)


def _spreading(figure: Figure, centres: Sequence[complex], way: complex) -> Callable[[complex], complex]:
    """Moves points so that layers, which follow one another this way, part as far as their edges slant."""
    places = np.array(centres) / way
    levels, layer = np.unique(places.real.round(), return_inverse=True)
    gaps, wanted = np.diff(levels), np.zeros(len(levels) - 1)
    for edge in figure.edges:
        first, last = sorted((layer[edge.source], layer[edge.target]))
        slant = abs((places[edge.target] - places[edge.source]).imag) / max(last - first, 1)
        wanted[first:last] = np.maximum(wanted[first:last], _STEEPNESS * slant)
    extra = np.maximum(wanted - gaps, 0) * (not figure.plates)
    room = max(0, np.ptp(places.imag) * _PAGE_SHAPE ** (1 if way == 1 else -1) - gaps.sum())
    shifts = np.concatenate([[0], np.cumsum(extra * min(1, room / (extra.sum() or 1)))])
    return lambda point: point + way * float(np.interp((point / way).real, levels, shifts))


def _span(figure: Figure, depths: Sequence[int]) -> int:
    return sum(abs(depths[edge.target] - depths[edge.source]) for edge in figure.edges)


def _ranking(figure: Figure, bodies: Sequence[NodeBody], depths: Sequence[int]) -> dict[str, str]:
    """Layers become columns if rows would make a strip."""
    # As in dot, a node with no children comes just after its parents.
    parents: list[list[int]] = [[] for _ in bodies]
    for edge in figure.edges:
        parents[edge.target].append(edge.source)
    sources = {edge.source for edge in figure.edges}
    sizes = [0j] * (max(depths) + 2)
    for node, body in enumerate(bodies):
        earliest = max((depths[parent] + 1 for parent in parents[node]), default=depths[node])
        sizes[depths[node] if node in sources else earliest] += body.box.size + (20 + 20j)
    strip = max(size.real for size in sizes) > max(_PAGE_WIDTH, 150 * len(sizes))
    across = figure.direction == "right" or (figure.direction is None and strip)
    return {"rankdir": "LR" if across else "TB", "nodesep": "0.2", "ranksep": "0.44"}


def _effort(figure: Figure, span: int) -> dict[str, str]:
    settings: dict[str, str] = {}
    if span > _SPAN_FOR_FULL_SEARCH:
        settings |= {"nslimit": "1", "nslimit1": "4", "mclimit": "0.3", "remincross": "false"}
    if span > _SPAN_FOR_LAYERS or max(map(len, figure.neighbours)) > _DEGREE_FOR_SPLINES:
        settings |= {"splines": "none"}
    return settings


def _laid_out(figure: Figure, bodies: Sequence[NodeBody], engine: str, settings: dict[str, str]) -> Any:
    """Only numbers and sizes go to Graphviz: names and labels stay here."""
    import graphviz
    import pygraphviz

    source = graphviz.Digraph(
        graph_attr={"start": "1", **settings},
        node_attr={"label": "", "fixedsize": "true", "shape": "box"},
        edge_attr={"dir": "none", "headclip": "false", "tailclip": "false"},
    )
    for number, body in enumerate(bodies):
        # A caption may go on any side.
        reach = Box.enclosing(with_caption(body, [-side]).footprint for side in (1, -1, 1j, -1j))
        size = (reach.size + (8 + 8j)) / POINTS_PER_INCH
        source.node(str(number), width=f"{size.real:.3f}", height=f"{size.imag:.3f}")
    outer_first = sorted(range(len(figure.plates)), key=lambda p: -len(figure.plates[p].members))
    _add_clusters(source, figure, outer_first)
    for number, (edge, spring) in enumerate(zip(figure.edges, _springs(figure, bodies), strict=True)):
        source.edge(str(edge.source), str(edge.target), id=str(number), len=f"{spring / POINTS_PER_INCH:.2f}")
    graph = pygraphviz.AGraph(string=source.source)
    graph.layout(engine)
    return graph


def _springs(figure: Figure, bodies: Sequence[NodeBody]) -> list[float]:
    """The length that each edge should have."""
    widths = [body.box.size.real for body in bodies]
    return [0.6 * (widths[edge.source] + widths[edge.target]) + 2 * _SPRING_GAP for edge in figure.edges]


def _tidy_springs(graph: Any, figure: Figure, bodies: Sequence[NodeBody]) -> None:
    """Turn the layout so that edges run level or upright where they can, give it room, and part its nodes."""
    centres = np.array(_centres(graph, figure))
    steps = np.array([centres[edge.target] - centres[edge.source] for edge in figure.edges], complex)
    centres *= np.exp(-1j * np.angle(np.exp(4j * np.angle(steps)).sum()) / 4)
    centres *= 1j if np.ptp(centres.imag) > np.ptp(centres.real) else 1
    stretch = sum(_springs(figure, bodies)) / (np.abs(steps).sum() or np.inf)
    crowding = sum(abs(body.box.size) ** 2 for body in bodies) / (4 * np.var(centres))
    centres *= max(stretch, np.sqrt(crowding))
    for node, centre in enumerate(centres):
        graph.get_node(node).attr["pos"] = f"{centre.real:.1f},{centre.imag:.1f}"
    graph.graph_attr.update(overlap="vpsc", sep=f"+{_SPRING_GAP / 2}")
    graph.layout("nop")


def _add_clusters(graph: Any, figure: Figure, plates: list[int]) -> None:
    """`plates` has outer ones first. An empty table of the label's size keeps room for it."""
    while plates:
        plate = figure.plates[plates[0]]
        inner = [p for p in plates[1:] if figure.plates[p].members <= plate.members]
        size = plate_label(plate).ink.size + (4 + 4j)
        extent = f'width="{size.real:.0f}" height="{size.imag:.0f}"'
        room = f'<<table border="0" fixedsize="true" {extent}><tr><td></td></tr></table>>'
        across, down = plate.corner or (1, 1)
        with graph.subgraph(name=f"cluster{plates[0]}") as cluster:
            cluster.attr(label=room, labelloc="tb"[down], labeljust="lr"[across], margin=f"{PADDING:.0f}")
            for member in sorted(plate.members):
                cluster.node(str(member))
            _add_clusters(cluster, figure, inner)
        plates = [p for p in plates[1:] if p not in inner]


def _cluster_boxes(graph: Any) -> dict[str, Box]:
    boxes: dict[str, Box] = {}
    for cluster in graph.subgraphs():
        left, bottom, right, top = map(float, cluster.graph_attr["bb"].split(","))
        boxes |= {cluster.name: Box(left, -top, right, -bottom), **_cluster_boxes(cluster)}
    return boxes


def _centres(graph: Any, figure: Figure) -> list[complex]:
    return [_point(graph.get_node(node).attr["pos"]) for node in range(len(figure.nodes))]


def _point(text: str) -> complex:
    x, y = text.split(",")
    return complex(float(x), -float(y))


def _spline(text: str, moved: Callable[[complex], complex], backward: bool) -> Path:
    points = [moved(_point(point)) for point in text.split()][:: -1 if backward else 1]
    return (("M", (points[0],)), *(("C", tuple(points[k : k + 3])) for k in range(1, len(points), 3)))
