"""Layout of large networks by Graphviz, which can also place plates that only nest."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from plates.diagram.figure import Figure
from plates.diagram.geometry import Box, Path
from plates.diagram.layout.bodies import with_caption
from plates.diagram.layout.placement import Placement
from plates.diagram.layout.spacing import PADDING, Corner, framed, plate_label
from plates.diagram.scene import Body

_POINTS_PER_INCH = 72  # Graphviz's points are taken as pixels
_LARGE = 150  # nodes from which dot's searches are cut short
_MOST_CAPTIONED = 60  # nodes, beyond which the names of factors are clutter
_DEEPEST = 40  # layers that are counted to judge the proportions
_SPRING_GAP = 14.0


def plates_only_nest(figure: Figure) -> bool:
    sets = [plate.members for plate in figure.plates]
    return all(a <= b or b <= a or a.isdisjoint(b) for a, b in combinations(sets, 2))


def place_network(figure: Figure, bodies: Sequence[Body]) -> Placement:
    """Layers where there are arrows or plates, and springs for an undirected network."""
    import pygraphviz

    layered = bool(figure.plates) or any(edge.kind != "line" for edge in figure.edges)
    if len(bodies) > _MOST_CAPTIONED:
        bodies = [
            replace(b, node=replace(b.node, label=None)) if b.node.role == "factor" else b for b in bodies
        ]
    graph = pygraphviz.AGraph(string=_source(figure, bodies, layered))
    graph.layout("dot" if layered else "neato")
    if not layered:
        _square_up(graph, figure)
    centres = [_point(graph.get_node(node).attr["pos"]) for node in range(len(bodies))]
    placed = [
        with_caption(body, [centres[other] - centre for other in others]).moved(centre)
        for body, centre, others in zip(bodies, centres, figure.neighbours(), strict=True)
    ]
    routes = {
        int(edge.attr["id"]): _spline(edge.attr["pos"])
        for edge in graph.edges()
        if layered and edge.attr["pos"]
    }
    boxes = _cluster_boxes(graph)
    frames = [framed(plate, boxes[f"cluster{p}"], Corner((1, 1))) for p, plate in enumerate(figure.plates)]
    return Placement(placed, frames, routes)


def _source(figure: Figure, bodies: Sequence[Body], layered: bool) -> str:
    """Only numbers and sizes go to Graphviz: names and labels stay here."""
    import graphviz

    source = graphviz.Digraph(
        node_attr={"label": "", "fixedsize": "true", "shape": "box"},
        edge_attr={"dir": "none", "headclip": "false", "tailclip": "false"},
    )
    if layered:
        source.attr(nodesep="0.2", **_ranking(figure, bodies))
        if len(bodies) > _LARGE:
            source.attr(nslimit="1", nslimit1="4", mclimit="0.3", remincross="false")
    else:
        source.attr(start="1", maxiter="200")
    for number, body in enumerate(bodies):
        # A caption may go on any side.
        reach = Box.enclosing(with_caption(body, [-side]).footprint for side in (1, -1, 1j, -1j))
        size = (reach.size + (8 + 8j)) / _POINTS_PER_INCH
        source.node(str(number), width=f"{size.real:.3f}", height=f"{size.imag:.3f}")
    _add_clusters(
        source, figure, sorted(range(len(figure.plates)), key=lambda p: -len(figure.plates[p].members))
    )
    for number, edge in enumerate(figure.edges):
        widths = bodies[edge.source].box.size.real + bodies[edge.target].box.size.real
        spring = (0.6 * widths + 2 * _SPRING_GAP) / _POINTS_PER_INCH
        source.edge(str(edge.source), str(edge.target), id=str(number), len=f"{spring:.2f}")
    return str(source.source)


def _square_up(graph: Any, figure: Figure) -> None:
    """Turn a spring layout so that its edges run level or upright where they can, and part its nodes."""
    nodes = [graph.get_node(node) for node in range(len(figure.nodes))]
    centres = np.array([_point(node.attr["pos"]) for node in nodes])
    bearings = np.angle([centres[edge.target] - centres[edge.source] for edge in figure.edges])
    centres *= np.exp(-1j * np.angle(np.exp(4j * bearings).sum()) / 4)
    centres *= 1j if np.ptp(centres.imag) > np.ptp(centres.real) else 1
    for node, centre in zip(nodes, centres, strict=True):
        node.attr["pos"] = f"{centre.real:.1f},{centre.imag:.1f}"
    graph.graph_attr.update(overlap="vpsc", sep=f"+{_SPRING_GAP / 2}")
    graph.layout("nop")


def _ranking(figure: Figure, bodies: Sequence[Body]) -> dict[str, str]:
    """Broad layers lie farther apart, so that edges can be followed, and by default become columns."""
    depths = [0] * len(bodies)
    for _ in range(_DEEPEST):
        for edge in figure.edges:
            depths[edge.target] = max(depths[edge.target], min(depths[edge.source] + 1, _DEEPEST))
    sizes = [0j] * (max(depths) + 1)
    for body, depth in zip(bodies, depths, strict=True):
        sizes[depth] += body.box.size + (20 + 20j)
    width, height = max(size.real for size in sizes), max(size.imag for size in sizes)
    across = figure.direction == "right" or (figure.direction is None and width > 400 * len(sizes) + 800)
    gap = max(32, (height if across else width) / len(sizes) / 5)
    return {"rankdir": "LR" if across else "TB", "ranksep": f"{gap / _POINTS_PER_INCH:.2f}"}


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


def _point(text: str) -> complex:
    x, y = text.split(",")
    return complex(float(x), -float(y))


def _spline(text: str) -> Path:
    points = [_point(point) for point in text.split()]
    return (("M", (points[0],)), *(("C", tuple(points[k : k + 3])) for k in range(1, len(points), 3)))
