"""Layout of large networks by Graphviz: layers (Sugiyama's method) or springs (stress majorisation).

See Gansner et al. (1993), "A technique for drawing directed graphs". Plates that only nest are clusters.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from plates.diagram.figure.figure import Figure
from plates.diagram.geometry import Box, Path
from plates.diagram.layout.bodies import with_caption
from plates.diagram.layout.grid.spacing import PADDING, Corner, framed, plate_label
from plates.diagram.scene import Connector, NodeBody, Scene

POINTS_PER_INCH = 72  # Graphviz's points are taken as pixels
_MOST_CAPTIONED = 60  # nodes, beyond which the names of factors are clutter
_MOST_MAJORISED = 600  # nodes, beyond which springs settle much faster by gradient descent
_SPRING_GAP = 14.0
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
    depths = _depths(figure)
    span = sum(abs(depths[edge.target] - depths[edge.source]) for edge in figure.edges)
    directed = any(edge.kind != "line" for edge in figure.edges)
    connectors = []
    if figure.plates or (directed and span <= _SPAN_FOR_LAYERS):
        settings = _ranking(figure, bodies, depths) | _effort(figure, span)
        graph = _laid_out(figure, bodies, "dot", settings)
        splines = (edge.attr for edge in graph.edges() if edge.attr["pos"])
        connectors = [
            Connector(figure.edges[int(spline["id"])], _spline(spline["pos"])) for spline in splines
        ]
    else:
        mode, rounds = ("major", "200") if len(bodies) <= _MOST_MAJORISED else ("sgd", "12")
        graph = _laid_out(figure, bodies, "neato", {"mode": mode, "maxiter": rounds, "splines": "none"})
        _tidy_springs(graph, figure, bodies)
    centres = _centres(graph, figure)
    placed = [
        with_caption(body, [centres[other] - centre for other in others]).moved(centre)
        for body, centre, others in zip(bodies, centres, figure.neighbours(), strict=True)
    ]
    boxes = _cluster_boxes(graph)
    frames = [framed(plate, boxes[f"cluster{p}"], Corner((1, 1))) for p, plate in enumerate(figure.plates)]
    return Scene(placed, frames, connectors)


def _depths(figure: Figure) -> list[int]:
    """A layer for each node, just above its nearest child. Any cycle counts as one node."""
    import networkx as nx

    graph = nx.empty_graph(len(figure.nodes), create_using=nx.DiGraph)
    graph.add_edges_from((edge.source, edge.target) for edge in figure.edges)
    acyclic = nx.condensation(graph)
    depth = {part: k for k, layer in enumerate(nx.topological_generations(acyclic)) for part in layer}
    for part in reversed(list(depth)):
        depth[part] = min((depth[child] - 1 for child in acyclic[part]), default=depth[part])
    return [depth[acyclic.graph["mapping"][node]] for node in graph]


def _ranking(figure: Figure, bodies: Sequence[NodeBody], depths: Sequence[int]) -> dict[str, str]:
    """Broad layers lie farther apart, so that edges can be followed, and by default become columns."""
    sizes = [0j] * (max(depths) + 1)
    for body, depth in zip(bodies, depths, strict=True):
        sizes[depth] += body.box.size + (20 + 20j)
    width, height = max(size.real for size in sizes), max(size.imag for size in sizes)
    across = figure.direction == "right" or (figure.direction is None and width > 400 * len(sizes) + 800)
    gap = max(32, (height if across else width) / len(sizes) / 5)
    return {"rankdir": "LR" if across else "TB", "nodesep": "0.2", "ranksep": f"{gap / POINTS_PER_INCH:.2f}"}


def _effort(figure: Figure, span: int) -> dict[str, str]:
    settings: dict[str, str] = {}
    if span > _SPAN_FOR_FULL_SEARCH:
        settings |= {"nslimit": "1", "nslimit1": "4", "mclimit": "0.3", "remincross": "false"}
    if span > _SPAN_FOR_LAYERS or max(map(len, figure.neighbours())) > _DEGREE_FOR_SPLINES:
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
        with graph.subgraph(name=f"cluster{plates[0]}") as cluster:
            cluster.attr(label=room, labelloc="b", labeljust="r", margin=f"{PADDING:.0f}")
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


def _spline(text: str) -> Path:
    points = [_point(point) for point in text.split()]
    return (("M", (points[0],)), *(("C", tuple(points[k : k + 3])) for k in range(1, len(points), 3)))
