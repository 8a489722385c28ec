"""Choose a kind of layout for each part of a figure, route the edges, and set the parts side by side."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from plates import limits
from plates.diagram.figure.figure import Edge, Figure
from plates.diagram.figure.math_labels import MathLabel
from plates.diagram.figure.panels import unconnected_parts
from plates.diagram.geometry import Box, is_straight, sample
from plates.diagram.layout.as_saved import place_as_saved
from plates.diagram.layout.bodies import shape_nodes
from plates.diagram.layout.by_graphviz import place_by_graphviz, place_in_layers, plates_only_nest
from plates.diagram.layout.edge_labels import with_edge_labels
from plates.diagram.layout.grid.on_grid import place_on_grid
from plates.diagram.layout.planar import has_crossings, place_without_crossings
from plates.diagram.layout.routing import route_edges
from plates.diagram.scene import NodeBody, PlacedText, Scene
from plates.diagram.typeset import typeset
from plates.errors import LimitError

_MARGIN, _BETWEEN_PARTS, _BETWEEN_PANELS = 8.0, 36.0, 56.0
_CAPTION_SIZE, _CAPTION_DROP = 18.0, 30.0
_WIDEST_ROW = 1100.0  # unless that would make the figure taller than wide
_MOST_ON_GRID, _MOST_ON_GRID_WITH_PLATES = 16, 40  # nodes, where Graphviz could place them instead
_MOST_UNTANGLED = 60  # nodes
_MOST_GROWTH = 10  # how many times the usual area a drawing with no crossings may take


def arrange(panels: Sequence[Figure]) -> Scene:
    nodes = [node for panel in panels for node in panel.nodes]
    kind = "diagram_grid" if any(map(_needs_grid, panels)) else "diagram"
    _check_size(kind, {"nodes": len(nodes), "edges": sum(len(panel.edges) for panel in panels)})
    if not nodes:
        return Scene((), (), size=2 * _MARGIN * (1 + 1j))
    bodies = dict(zip(nodes, shape_nodes(nodes), strict=True))  # all at once, so that panels look alike
    scenes = []
    for panel in panels:
        if saved := place_as_saved(panel, [bodies[node] for node in panel.nodes]):
            scenes.append(with_edge_labels(_routed(panel, saved)))
            continue
        parts = unconnected_parts(panel) if _needs_grid(panel) or _is_small(panel) else [panel]
        laid_out = [_laid_out(part, [bodies[node] for node in part.nodes]) for part in parts]
        scenes.append(_side_by_side(laid_out, _BETWEEN_PARTS) if parts[1:] else laid_out[0])
    if any(panel.caption for panel in panels):
        drop = max(_extent(scene).size.imag for scene in scenes) / 2 + _CAPTION_DROP
        scenes = [_captioned(scene, panel.caption, drop) for scene, panel in zip(scenes, panels, strict=True)]
    return _side_by_side(scenes, _BETWEEN_PANELS)


def with_more_edges(scene: Scene, edges: Sequence[Edge[int]]) -> Scene:
    """Routed round the nodes, which stay where they are."""
    connectors = [*scene.connectors, *route_edges(edges, scene.bodies, [], {})[0]]
    return _side_by_side([replace(scene, connectors=connectors)], 0)


def _needs_grid(figure: Figure) -> bool:
    return bool(figure.axes) or any(node.pin for node in figure.nodes) or not plates_only_nest(figure)


def _is_small(figure: Figure) -> bool:
    return len(figure.nodes) <= (_MOST_ON_GRID_WITH_PLATES if figure.plates else _MOST_ON_GRID)


def _laid_out(figure: Figure, bodies: Sequence[NodeBody]) -> Scene:
    """In the usual way, unless edges cross that need not."""
    scenes = (_routed(figure, placed) for placed in _placements(figure, bodies))
    scene = next(scenes)
    free = not (figure.plates or _needs_grid(figure)) and len(figure.nodes) <= _MOST_UNTANGLED
    if free and len(figure.edges) > 1 and figure.planar and has_crossings(scene):
        compact = (other for other in scenes if _area(other) < _MOST_GROWTH * _area(scene))
        scene = next((other for other in compact if not (other.notes or has_crossings(other))), scene)
    return with_edge_labels(scene)


def _placements(figure: Figure, bodies: Sequence[NodeBody]) -> Iterator[Scene]:
    """The nodes and plates in their places. Any connectors are only suggested routes, from centre to centre."""
    if not (_needs_grid(figure) or _is_small(figure)):
        yield place_by_graphviz(figure, bodies)
    else:
        yield place_on_grid(figure, bodies)
    if not figure.directed:
        yield place_in_layers(figure, bodies)
    if not figure.direction:
        yield place_without_crossings(figure, bodies)


def _routed(figure: Figure, placed: Scene) -> Scene:
    bodies = placed.bodies
    labels = [frame.label.box for frame in placed.frames]
    labels += [body.caption.box for body in bodies if body.caption]
    suggested = {connector.edge: connector.route for connector in placed.connectors}
    connectors, blocked = route_edges(figure.edges, bodies, labels, suggested)
    crowded = f"{blocked} edges pass behind other nodes: draw only the part around some nodes to follow them"
    return replace(placed, connectors=connectors, notes=(*placed.notes, crowded) if blocked else placed.notes)


def _extent(scene: Scene) -> Box:
    curves = (sample(c.route, 10).tolist() for c in scene.connectors if not is_straight(c.route))
    labels = (connector.label.box for connector in scene.connectors if connector.label)
    shapes = [*(body.footprint for body in scene.bodies), *(frame.box for frame in scene.frames)]
    return Box.enclosing([*shapes, *map(Box.around, curves), *labels])


def _area(scene: Scene) -> float:
    size = _extent(scene).size
    return size.real * size.imag


def _captioned(scene: Scene, caption: MathLabel | None, drop: float) -> Scene:
    """With the caption's baseline this far below its middle."""
    if caption is None:
        return scene
    written = typeset(caption, _CAPTION_SIZE)
    origin = _extent(scene).centre + complex(-written.ink.centre.real, drop)
    return replace(scene, captions=[PlacedText(written, origin)])


def _side_by_side(scenes: Sequence[Scene], gap: float) -> Scene:
    """In rows of one height, with their middles level, on a page that fits them."""
    extents = [_extent(scene) for scene in scenes]
    height = max(extent.size.imag for extent in extents)
    widest = max(_WIDEST_ROW, 1.5 * math.sqrt(height * sum(extent.size.real for extent in extents)))
    whole, pen, far = Scene((), ()), complex(_MARGIN, _MARGIN), [0j]
    for scene, extent in zip(scenes, extents, strict=True):
        cell = Box.at(extent.centre, complex(extent.size.real, height))
        box = Box.enclosing([cell, *(caption.box for caption in scene.captions)])
        if pen.real > _MARGIN and pen.real + box.size.real > widest:
            pen = complex(_MARGIN, Box.around(far).bottom + gap)
        whole = whole.joined(scene, pen - box.corners[0])
        far.append(pen + box.size)
        pen += box.size.real + gap
    return replace(whole, size=Box.around(far).size + complex(_MARGIN, _MARGIN))


def _check_size(kind: str, counts: dict[str, int]) -> None:
    for what, count in counts.items():
        if count > (limit := getattr(limits, f"{kind}_{what}")):
            raise LimitError(
                f"the diagram has {count:,} {what}, past the limit of {limit:,} "
                f"(plates.limits.{kind}_{what}): draw only the part around some nodes"
            )
