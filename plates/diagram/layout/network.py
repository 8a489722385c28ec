"""Layout of large networks by Graphviz, which can also place plates that only nest."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from plates.diagram.figure import Figure
from plates.diagram.geometry import Box, Path
from plates.diagram.layout.bodies import with_caption
from plates.diagram.layout.placement import Placement
from plates.diagram.layout.spacing import PADDING, Corner, framed, plate_label
from plates.diagram.scene import Body

_POINTS_PER_INCH = 72  # Graphviz's points are taken as pixels
_LARGE = 150  # nodes from which dot's searches are cut short
_SPRING_GAP = 14.0


def plates_only_nest(figure: Figure) -> bool:
    sets = [plate.members for plate in figure.plates]
    return all(a <= b or b <= a or a.isdisjoint(b) for a, b in combinations(sets, 2))


def place_network(figure: Figure, bodies: Sequence[Body]) -> Placement:
    """Layers where there are arrows or plates, and springs for an undirected network."""
    import pygraphviz

    layered = bool(figure.plates) or any(edge.kind != "line" for edge in figure.edges)
    graph = pygraphviz.AGraph(string=_source(figure, bodies, layered))
    graph.layout("dot" if layered else "neato")
    centres = [_point(graph.get_node(node).attr["pos"]) for node in range(len(bodies))]
    placed = [
        with_caption(body, [centres[other] - centre for other in others]).moved(centre)
        for body, centre, others in zip(bodies, centres, figure.neighbours(), strict=True)
    ]
    routes = {int(edge.attr["id"]): _spline(edge.attr["pos"]) for edge in graph.edges() if edge.attr["pos"]}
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
        source.attr(rankdir="LR" if figure.direction == "right" else "TB", nodesep="0.2", ranksep="0.45")
        if len(bodies) > _LARGE:
            source.attr(nslimit="1", nslimit1="4", mclimit="0.3", remincross="false")
    else:
        source.attr(overlap="scale", sep=f"+{_SPRING_GAP}", start="1", maxiter="200")
    for number, body in enumerate(bodies):
        # A caption may go on any side.
        reach = Box.enclosing(with_caption(body, [-side]).footprint for side in (1, -1, 1j, -1j))
        size = (reach.size + (8 + 8j)) / _POINTS_PER_INCH
        source.node(str(number), width=f"{size.real:.3f}", height=f"{size.imag:.3f}")
    _add_clusters(
        source, figure, sorted(range(len(figure.plates)), key=lambda p: -len(figure.plates[p].members))
    )
    for number, edge in enumerate(figure.edges):
        source.edge(str(edge.source), str(edge.target), id=str(number), len="0.9")
    return str(source.source)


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
