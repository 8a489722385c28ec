"""The graph of a derivation after each step. All share one layout, so that nothing moves between slides."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from plates.answers.derivation import Derivation, Graph
from plates.answers.display.slides import Picture
from plates.data.bound import Bound
from plates.diagram.figure.compose import compose
from plates.diagram.figure.figure import PLAIN, Edge, Figure, FigureNode, Look
from plates.diagram.figure.math_labels import label_for, run_for
from plates.diagram.layout.arrange import arrange, with_more_edges
from plates.diagram.scene import Scene
from plates.diagram.writers.svg import write_svg
from plates.diagram.writers.tikz import tikz_picture
from plates.language.writing.notation import text

_MOST_NODES, _MOST_EDGES = 16, 60  # more could not be read on a slide
_GONE, _INVOLVED, _FILL_IN = Look("dashed", "#a0a0a0"), Look(colour="#2060c0"), Look(colour="#d02020")


def pictures(derivation: Derivation, format: str, bound: Bound) -> list[Picture | None]:
    """One for each slide. Where there is no graph to show, the first has the model's own diagram."""
    graph, slides = derivation.graph, derivation.slides
    added = [edge for slide in slides for edge in slide.fill_in]
    scenes: list[Scene | None] = [None] * len(slides)
    if (
        graph
        and graph.edges
        and any(slide.eliminated for slide in slides)
        and len(graph.nodes) <= _MOST_NODES
        and len([*graph.edges, *added]) <= _MOST_EDGES
    ):
        scenes = list(_scenes(derivation, graph, _laid_out(graph, added)))
    elif len(bound.program.declarations) <= _MOST_NODES:
        scenes[0] = arrange(compose(bound, "plate", None, (), 1, {}))
    write = tikz_picture if format == "tex" else lambda own: write_svg(own).decode()
    return [Picture(write(own), own.size.real, own.size.imag) if own else None for own in scenes]


def _laid_out(graph: Graph, added: list[tuple[str, str]]) -> Scene:
    nodes = tuple(
        FigureNode(
            name,
            "observed" if name in graph.given else "latent",
            label_for(own.base.label).indexed((run_for(text(i)),) for i in own.indices),
            name,
        )
        for name, own in graph.nodes.items()
    )
    place = list(graph.nodes).index
    scene = arrange([Figure(nodes, tuple(Edge(place(a), place(b), "line") for a, b in graph.edges))])
    place = [body.node.name for body in scene.bodies].index
    return with_more_edges(scene, [Edge(place(a), place(b), "line") for a, b in added])


def _scenes(derivation: Derivation, graph: Graph, scene: Scene) -> Iterator[Scene | None]:
    """A step's own variable is greyed, its neighbours are blue, and the edges that it adds are red."""
    edges, gone = set(map(frozenset, graph.edges)), set[str]()
    for slide in derivation.slides:
        new, going = set(map(frozenset, slide.fill_in)), set(slide.eliminated)
        looks = dict.fromkeys(slide.involved, _INVOLVED) | dict.fromkeys(going, _GONE)
        bodies = [
            replace(body, node=replace(body.node, look=looks.get(body.node.name, PLAIN)))
            for body in scene.bodies
        ]
        kept = [body for body in bodies if body.node.name not in gone]
        edges, connectors = edges | new, []
        for connector in scene.connectors:
            ends = bodies[connector.edge.source], bodies[connector.edge.target]
            if (pair := frozenset(end.node.name for end in ends)) in edges and not pair & gone:
                look = _GONE if pair & going else _FILL_IN if pair in new else PLAIN
                edge = Edge(kept.index(ends[0]), kept.index(ends[1]), "line", look)
                connectors.append(replace(connector, edge=edge))
        yield replace(scene, bodies=kept, connectors=connectors) if slide.pictured else None
        gone |= {*going, *graph.given}
