"""The marks that make up each part of a scene, for writers that have only paths."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from plates.diagram.geometry import Box, Path, line, sample, trimmed
from plates.diagram.scene import Connector, NodeBody

BLACK, WHITE, SHADE, BAR_COLOUR = "#000000", "#ffffff", "#d0d0d0", "#4878b0"
LINE_WIDTH, PLATE_WIDTH, STOP_WIDTH = 1.2, 0.9, 2.0
CARD_RADIUS, RING_GAP = 10.0, 3.0
ARROW_LENGTH, ARROW_WIDTH, STOP_LENGTH = 9.0, 6.6, 13.0
WAVE_LENGTH, WAVE_HEIGHT, WAVE_LEAD, STOP_GAP = 9.0, 2.4, 4.0, 2.5
DASHES = {"solid": (), "dashed": (5.0, 3.5), "dotted": (1.2, 2.6)}
_DOT, _DOT_STEP = 2.6, 7.0


@dataclass(frozen=True, slots=True)
class Mark:
    """A path, or the ellipse or rectangle in a box."""

    shape: Path | Box
    fill: str | None = None
    width: float = 0.0  # of its black outline
    elliptic: bool = False
    rounding: float = 0.0
    dashes: tuple[float, ...] = ()


def fill_of(body: NodeBody) -> str:
    return {"observed": SHADE, "input": SHADE, "factor": BLACK}.get(body.node.role, WHITE)


def body_marks(body: NodeBody) -> list[Mark]:
    """The outline first."""
    if body.node.role == "dots":
        step = _DOT_STEP * (1j if body.node.along else 1)
        dots = (Box.at(body.box.centre + k * step, complex(_DOT, _DOT)) for k in (0, -1, 1))
        return [Mark(dot, BLACK, elliptic=True) for dot in dots]
    elliptic, rounding = body.shape == "ellipse", CARD_RADIUS if body.shape == "card" else 0.0
    marks = [Mark(body.box, fill_of(body), LINE_WIDTH, elliptic, rounding)]
    if body.node.role == "let":
        ring = body.box.grown(-RING_GAP)
        marks.append(Mark(ring, None, PLATE_WIDTH, elliptic, max(rounding - RING_GAP, 0)))
    return marks + [Mark(bar, BAR_COLOUR) for bar in body.bars]


def connector_marks(connector: Connector) -> list[Mark]:
    """The line first, and then any arrowhead or bar."""
    dashes = DASHES[connector.edge.style]
    if connector.edge.kind == "line":
        return [Mark(connector.route, width=LINE_WIDTH, dashes=dashes)]
    if connector.edge.kind == "switch":
        return _switch(connector.route)
    tip = connector.route[-1][1][-1]
    shaft = shortened(connector.route, ARROW_LENGTH * 0.75)
    notch = shaft[-1][1][-1]
    heading = (tip - notch) / (abs(tip - notch) or 1)
    tip -= heading * LINE_WIDTH / 3
    barbs = [tip + heading * complex(-ARROW_LENGTH, side * ARROW_WIDTH / 2) for side in (1, -1)]
    head = (*line(tip, barbs[0], notch - heading * LINE_WIDTH / 2, barbs[1]), ("Z", ()))
    return [Mark(shaft, width=LINE_WIDTH, dashes=dashes), Mark(head, BLACK)]


def shortened(route: Path, by: float) -> Path:
    tip = route[-1][1][-1]
    return trimmed(route, lambda _: False, lambda point: abs(point - tip) <= by)


def _switch(route: Path) -> list[Mark]:
    """A whole number of waves between two straight leads, and a bar just short of the target."""
    points = sample(route)
    travelled = np.concatenate([[0], np.cumsum(np.abs(np.diff(points)))])

    def at(distance: float) -> tuple[complex, complex]:
        behind, here, ahead = np.interp([distance - 1, distance, distance + 1], travelled, points).tolist()
        return here, (ahead - behind) / (abs(ahead - behind) or 1)

    end = travelled[-1] - STOP_GAP
    halves = 2 * max(1, round((end - 2 * WAVE_LEAD - 1) / WAVE_LENGTH))
    path = line(complex(points[0]), at(WAVE_LEAD)[0])
    for half, (start, stop) in enumerate(pairwise(np.linspace(WAVE_LEAD, end - WAVE_LEAD - 1, halves + 1))):
        push = (-1) ** half * WAVE_HEIGHT * 4 / 3 * -1j
        controls = (at(start + (stop - start) * share) for share in (0.36, 0.64))
        path += (("C", (*(place + heading * push for place, heading in controls), at(stop)[0])),)
    place, heading = at(end)
    bar = line(place + heading * 0.5j * STOP_LENGTH, place - heading * 0.5j * STOP_LENGTH)
    return [Mark((*path, ("L", (place,))), width=LINE_WIDTH), Mark(bar, width=STOP_WIDTH)]
