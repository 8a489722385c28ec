"""The marks that make up each part of a scene, for writers that have only paths."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from plates.diagram.figure.figure import PLAIN, Look
from plates.diagram.geometry import Box, Path, line, polygon, ruler, trimmed
from plates.diagram.scene import Connector, NodeBody, PlateFrame
from plates.language.words import COLOURS
from plates.runtime.frozen import frozen

BLACK, WHITE, BAR_COLOUR = "#000000", "#ffffff", "#4878b0"
CUT_COLOUR, CUT_SIZE = COLOURS["red"], 9.0
LINE_WIDTH, PLATE_WIDTH, STOP_WIDTH = 1.2, 0.9, 2.0
CARD_RADIUS, RING_GAP = 10.0, 3.0
ARROW_LENGTH, ARROW_WIDTH, STOP_LENGTH = 9.0, 6.6, 13.0
WAVE_LENGTH, WAVE_HEIGHT, WAVE_LEAD, STOP_GAP = 9.0, 2.4, 4.0, 2.5
_DASHES = {"solid": (), "dashed": (5.0, 3.5), "dotted": (1.2, 2.6)}
_DOT, _DOT_STEP = 2.6, 7.0


@frozen
class Mark:
    """A path, or the ellipse or rectangle in a box."""

    shape: Path | Box
    fill: str | None = None
    width: float = 0.0  # of its outline
    elliptic: bool = False
    rounding: float = 0.0
    look: Look = PLAIN  # of its outline

    @property
    def dashes(self) -> tuple[float, ...]:
        return _DASHES[self.look.dash]


def fill_of(body: NodeBody) -> str:
    """A tint of the node's colour, stronger the more is known of its value."""
    node, coloured = body.node, body.node.look.colour != BLACK
    if node.small:
        return node.look.colour
    soft = node.annotation.evidence == "soft"
    shade = 0.185 if node.role in ("observed", "input") else 0.075 if soft else 0
    strength = 0.08 + 1.8 * shade if coloured else shade
    channels = bytes.fromhex(node.look.colour[1:])
    return "#" + bytes(round(255 - strength * (255 - channel)) for channel in channels).hex()


def frame_mark(frame: PlateFrame) -> Mark:
    return Mark(frame.box, width=PLATE_WIDTH, look=frame.look)


def body_marks(body: NodeBody) -> list[Mark]:
    """The outline first."""
    if body.node.role == "dots":
        step = _DOT_STEP * (1j if body.node.along else 1)
        dots = (Box.at(body.box.centre + k * step, complex(_DOT, _DOT)) for k in (0, -1, 1))
        return [Mark(dot, BLACK, elliptic=True) for dot in dots]
    elliptic, rounding = body.shape == "ellipse", CARD_RADIUS if body.shape == "card" else 0.0

    def outline(inset: float, fill: str | None, width: float) -> Mark:
        box = body.box.grown(-inset * (1.4 if body.shape == "diamond" else 1))
        middles = ((a + b) / 2 for a, b in pairwise((*box.corners, box.corners[0])))
        shape = polygon(*middles) if body.shape == "diamond" else box
        return Mark(shape, fill, width, elliptic, max(rounding - inset, 0), body.node.look)

    ring = [outline(RING_GAP, None, PLATE_WIDTH)] if body.node.role == "let" and not body.node.small else []
    return [outline(0, fill_of(body), LINE_WIDTH), *ring, *(Mark(bar, BAR_COLOUR) for bar in body.bars)]


def connector_marks(connector: Connector) -> list[Mark]:
    """The line first, and then any arrowheads, bar or cross."""
    route, kind, look = connector.route, connector.edge.kind, connector.edge.look
    if kind == "line":
        return [Mark(route, width=LINE_WIDTH, look=look)]
    if kind == "switch":
        waves, bar = _switch(route)
        solid = Look(colour=look.colour)
        return [Mark(waves, width=LINE_WIDTH, look=look), Mark(bar, width=STOP_WIDTH, look=solid)]
    shaft = shortened(route, ARROW_LENGTH * 0.75, both=kind == "bidirected")
    heads = [_arrowhead(shaft[-1][1][-1], route[-1][1][-1])]
    heads += [_arrowhead(shaft[0][1][0], route[0][1][0])] if kind == "bidirected" else []
    marks = [Mark(shaft, width=LINE_WIDTH, look=look), *(Mark(head, look.colour) for head in heads)]
    return marks + [Mark(arm, width=STOP_WIDTH, look=Look(colour=CUT_COLOUR)) for arm in cross(connector)]


def cross(connector: Connector) -> list[Path]:
    """The two arms of the cross on an edge that is cut."""
    if connector.edge.kind != "cut":
        return []
    length, at = ruler(connector.route)
    middle, heading = at(0.42 * length)
    arms = (heading * CUT_SIZE / 2 * way for way in (1 + 1j, 1 - 1j))
    return [line(middle - arm, middle + arm) for arm in arms]


def _arrowhead(notch: complex, tip: complex) -> Path:
    heading = (tip - notch) / (abs(tip - notch) or 1)
    tip -= heading * LINE_WIDTH / 3
    barbs = [tip + heading * complex(-ARROW_LENGTH, side * ARROW_WIDTH / 2) for side in (1, -1)]
    return polygon(tip, barbs[0], notch - heading * LINE_WIDTH / 2, barbs[1])


def shortened(route: Path, by: float, both: bool = False) -> Path:
    """At its end, or at both."""
    start, tip = route[0][1][0], route[-1][1][-1]
    return trimmed(
        route, lambda point: both and abs(point - start) <= by, lambda point: abs(point - tip) <= by
    )


def _switch(route: Path) -> tuple[Path, Path]:
    """A whole number of waves between two straight leads, and a bar just short of the target."""
    length, at = ruler(route)
    end = length - STOP_GAP
    halves = 2 * max(1, round((end - 2 * WAVE_LEAD - 1) / WAVE_LENGTH))
    path = line(complex(route[0][1][0]), at(WAVE_LEAD)[0])
    for half, (start, stop) in enumerate(pairwise(np.linspace(WAVE_LEAD, end - WAVE_LEAD - 1, halves + 1))):
        push = (-1) ** half * WAVE_HEIGHT * 4 / 3 * -1j
        controls = (at(start + (stop - start) * share) for share in (0.36, 0.64))
        path += (("C", (*(place + heading * push for place, heading in controls), at(stop)[0])),)
    place, heading = at(end)
    bar = line(place + heading * 0.5j * STOP_LENGTH, place - heading * 0.5j * STOP_LENGTH)
    return (*path, ("L", (place,))), bar
