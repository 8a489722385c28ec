"""Choose a kind of layout, route the edges and fit the page."""

from __future__ import annotations

from dataclasses import replace

from plates import limits
from plates.diagram.figure.figure import Figure
from plates.diagram.geometry import Box, is_straight, sample
from plates.diagram.layout.bodies import shape_nodes
from plates.diagram.layout.by_graphviz import place_by_graphviz, plates_only_nest
from plates.diagram.layout.grid.on_grid import place_on_grid
from plates.diagram.layout.routing import route_edges
from plates.diagram.scene import PlateFrame, Scene
from plates.errors import LimitError

_MARGIN = 8.0
_MOST_ON_GRID, _MOST_ON_GRID_WITH_PLATES = 16, 40  # nodes, where Graphviz could place them instead


def arrange(figure: Figure) -> Scene:
    placed = _place(figure)
    bodies, frames = placed.bodies, placed.frames
    labels = [frame.label.box for frame in frames] + [body.caption.box for body in bodies if body.caption]
    connectors, blocked = route_edges(
        figure.edges, bodies, labels, {connector.edge: connector.route for connector in placed.connectors}
    )
    curves = [
        Box.around(sample(connector.route, 10).tolist())
        for connector in connectors
        if not is_straight(connector.route)
    ]
    page = Box.enclosing([*(body.footprint for body in bodies), *(frame.box for frame in frames), *curves])
    page = page.grown(_MARGIN)
    shift = -page.corners[0]
    crowded = f"{blocked} edges pass behind other nodes: draw only the part around some nodes to follow them"
    return Scene(
        [body.moved(shift) for body in bodies],
        [PlateFrame(frame.name, frame.box.moved(shift), frame.label.moved(shift)) for frame in frames],
        [connector.moved(shift) for connector in connectors],
        (*placed.notes, crowded) if blocked else placed.notes,
        page.size,
    )


def _place(figure: Figure) -> Scene:
    """The nodes and plates in their places. Any connectors are only suggested routes, from centre to centre."""
    count = len(figure.nodes)
    if not count:
        return Scene((), ())
    needs_grid = bool(figure.axes) or any(node.pin for node in figure.nodes) or not plates_only_nest(figure)
    _check_size("diagram_grid" if needs_grid else "diagram", {"nodes": count, "edges": len(figure.edges)})
    bodies = shape_nodes(figure)
    if not needs_grid and count > (_MOST_ON_GRID_WITH_PLATES if figure.plates else _MOST_ON_GRID):
        return place_by_graphviz(figure, bodies)
    if figure.direction is None and not figure.plates and not figure.axes:
        figure = replace(figure, direction="down")  # as Bayesian networks are drawn
    return place_on_grid(figure, bodies)


def _check_size(kind: str, counts: dict[str, int]) -> None:
    for what, count in counts.items():
        if count > (limit := getattr(limits, f"{kind}_{what}")):
            raise LimitError(
                f"the diagram has {count:,} {what}, past the limit of {limit:,} "
                f"(plates.limits.{kind}_{what}): draw only the part around some nodes"
            )
