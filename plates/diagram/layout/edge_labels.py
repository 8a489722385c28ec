"""Places for the labels of edges: beside the edge and near its middle, where least is in the way."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np

from plates.diagram.figure.math_labels import MathLabel
from plates.diagram.geometry import Box, line, ruler, sample
from plates.diagram.scene import PlacedText, Scene
from plates.diagram.typeset import Typeset, typeset
from plates.runtime.arrays import Array

_SIZE, _GAP = 14.0, 4.0
_SHARES = (0.5, 0.42, 0.58, 0.34, 0.66, 0.26, 0.74)  # of the way along the edge


def edge_label(label: MathLabel) -> Typeset:
    return typeset(label, _SIZE)


def with_edge_labels(scene: Scene) -> Scene:
    if not any(connector.edge.label for connector in scene.connectors):
        return scene
    taken = [body.box for body in scene.bodies] + [text.box for text in scene.texts()]
    borders = [line(*frame.box.corners, frame.box.corners[0]) for frame in scene.frames]
    lines = [sample(path) for path in (*(connector.route for connector in scene.connectors), *borders)]
    ink = np.concatenate(lines)
    labels: list[Box] = []

    def crowding(others: Array, text: PlacedText) -> int:
        box, near = text.box.grown(2), text.box.grown(12)
        covered = 20 * sum(box.meets(other) for other in (*taken, *labels)) + 6 * bool(box.covers(ink).any())
        return covered + sum(near.meets(other) for other in labels) + bool(near.covers(others).any())

    connectors = list(scene.connectors)
    for number, connector in enumerate(connectors):
        if connector.edge.label:
            written = edge_label(connector.edge.label)
            length, at = ruler(connector.route)
            tries = product((_GAP, 3 * _GAP, 6 * _GAP), [at(share * length) for share in _SHARES])
            places = (
                text for gap, (point, heading) in tries for text in _beside(written, point, heading, gap)
            )
            label = min(places, key=partial(crowding, np.setdiff1d(ink, lines[number])))
            connectors[number] = replace(connector, label=label)
            labels.append(label.box)
    return replace(scene, connectors=connectors)


def _beside(written: Typeset, point: complex, heading: complex, gap: float) -> list[PlacedText]:
    """The label on each side of an edge: above or on the right first."""
    normal = max(heading * 1j, heading * -1j, key=lambda way: way.real / 2 - way.imag)
    reach = (abs(normal.real) * written.ink.size.real + abs(normal.imag) * written.ink.size.imag) / 2 + gap
    return [PlacedText.centred(written, point + side * normal * reach) for side in (1, -1)]
