"""Layout at the positions that another tool's file gives, spread out until no two nodes touch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plates.diagram.figure.figure import Figure
from plates.diagram.layout.bodies import placed_at
from plates.diagram.scene import NodeBody, Scene

_GAP = 24.0  # room for an arrow
_MOST_SPREAD = 8.0  # nodes that need more were left on top of each other, not placed
_FARTHEST = 1e5  # pixels between nodes


def place_as_saved(figure: Figure, bodies: Sequence[NodeBody]) -> Scene | None:
    """None unless every node has a place of its own, and nothing else asks for a layout."""
    positions = [node.position for node in figure.nodes if node.position and not node.pin]
    if len(positions) < len(bodies) or figure.plates or figure.axes or figure.direction:
        return None
    places = np.array(positions, float)
    sizes = np.array([(body.box.size.real, body.box.size.imag) for body in bodies])
    spread = 1.0
    for node in range(1, len(places)):
        needed = (sizes[:node] + sizes[node]) / 2 + _GAP
        spread = max(spread, 1 / max((abs(places[:node] - places[node]) / needed).max(axis=1).min(), 1e-9))
    if spread > _MOST_SPREAD or np.ptp(places, axis=0).max() > _FARTHEST:
        return None
    return Scene(placed_at(figure, bodies, (spread * (places - places[0]) @ [1, 1j]).tolist()), ())
