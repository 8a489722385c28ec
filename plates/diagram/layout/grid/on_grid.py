"""Layout on a grid: search for cells, then keep the candidate that looks best at its true proportions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plates.diagram.figure.figure import Figure
from plates.diagram.geometry import Box, line
from plates.diagram.layout.bodies import with_caption
from plates.diagram.layout.grid.annealing import search
from plates.diagram.layout.grid.centring import centred
from plates.diagram.layout.grid.rectangles import exact_pieces, is_exact
from plates.diagram.layout.grid.spacing import Corner, space_out
from plates.diagram.layout.obstacles import Obstacles
from plates.diagram.scene import NodeBody, PlateFrame, Scene
from plates.runtime.arrays import Array

_CANDIDATES = 5
_SIDES = ((1, 1), (0, 1), (1, 0), (0, 0))  # bottom right is the custom
_CORNERS = [Corner(sides, room) for room in ((False, True), (True, False), (True, True)) for sides in _SIDES]
_LABEL_COVERED, _LABEL_CROSSED, _LABEL_AMBIGUOUS, _BENT_EDGE, _CLIPPED_CORNER = 10_000, 90, 25, 40, 8


def place_on_grid(figure: Figure, bodies: Sequence[NodeBody]) -> Scene:
    layouts = search(figure, _CANDIDATES)
    if figure.axes and not _is_valid(figure, layouts[0][1]):
        figure = _untied(figure)
        layouts = search(figure, _CANDIDATES)
    notes: tuple[str, ...] = ()
    if not _is_valid(figure, layouts[0][1]):
        figure, notes = _with_split_plates(figure, layouts[0][1])
        layouts = search(figure, _CANDIDATES, start=layouts[0][1])
    best, least = None, np.inf
    for cost, cells in layouts:
        if cost < least:
            flaws, scene = _TrueSize(figure, bodies, cells).best()
            if cost + flaws < least:
                best, least = scene, cost + flaws
    assert best is not None
    return replace(best, notes=notes)


def _is_valid(figure: Figure, cells: Array) -> bool:
    distinct = len(set(zip(*cells.tolist(), strict=True))) == len(figure.nodes)
    return distinct and all(is_exact(cells, plate.members) for plate in figure.plates)


def _untied(figure: Figure) -> Figure:
    """With every copy free to go its own way."""
    nodes = (
        replace(node, unit=number, steps=(), pin=None if any(step for _, step in node.steps) else node.pin)
        for number, node in enumerate(figure.nodes)
    )
    return replace(figure, nodes=tuple(nodes), axes={})


def _with_split_plates(figure: Figure, cells: Array) -> tuple[Figure, tuple[str, ...]]:
    pinned = any(node.pin for node in figure.nodes)
    cause = "the `draw … at` pins leave no" if pinned else "no layout has a"
    pieces = [(plate, exact_pieces(cells, plate.members)) for plate in figure.plates]
    notes = (
        f"plate {plate.name} is split into {len(parts)} rectangles: "
        f"{cause} single one that holds only its nodes"
        for plate, parts in pieces
        if len(parts) > 1
    )
    plates = (replace(plate, members=part) for plate, parts in pieces for part in parts)
    return replace(figure, plates=tuple(plates)), tuple(notes)


class _TrueSize:
    """One layout of cells at its true size, which depends on the corners that plate labels take."""

    def __init__(self, figure: Figure, bodies: Sequence[NodeBody], cells: Array) -> None:
        self._figure, self._cells = figure, cells
        places = (cells[0] + 1j * cells[1]).tolist()
        self._bodies = [
            with_caption(body, [places[other] - places[node] for other in others])
            for node, (body, others) in enumerate(zip(bodies, figure.neighbours(), strict=True))
        ]
        self._ends = np.array([(edge.source, edge.target) for edge in figure.edges], int).reshape(-1, 2)

    def best(self) -> tuple[float, Scene]:
        """The scene, and a cost for the flaws that the grid could not show."""
        corners = [_CORNERS[0]] * len(self._figure.plates)
        flaws = self._label_flaws(corners)
        for _ in range(2):  # a second round mends a label that a later plate's choice covered
            for plate in reversed(range(len(corners))):
                for corner in _CORNERS:
                    if flaws[plate] <= _CORNERS.index(corner):
                        break
                    trial = [*corners[:plate], corner, *corners[plate + 1 :]]
                    if sum(tried := self._label_flaws(trial)) < sum(flaws):
                        corners, flaws = trial, tried
            if max(flaws, default=0) < _LABEL_COVERED:
                break
        else:
            corners = [replace(corner, room=(True, True)) for corner in corners]
        centres, frames = space_out(self._figure, self._bodies, self._cells, corners)
        bodies = [body.moved(centre) for body, centre in zip(self._bodies, centres, strict=True)]
        bodies = centred(self._figure, self._cells, bodies)
        return sum(flaws) + self._edge_flaws(bodies, frames), Scene(bodies, frames)

    def _label_flaws(self, corners: Sequence[Corner]) -> list[int]:
        if not corners:
            return []
        centres, frames = space_out(self._figure, self._bodies, self._cells, corners)
        footprints = [body.footprint.moved(at) for body, at in zip(self._bodies, centres, strict=True)]
        ends = np.array(centres)[self._ends]
        points = ends[:, :1] + (ends[:, 1:] - ends[:, :1]) * np.linspace(0, 1, 60)
        flaws = []
        for frame, corner in zip(frames, corners, strict=True):
            label = frame.label.box.grown(2)
            others = [other for other in frames if other is not frame]
            covered = any(label.meets(box) for box in footprints) or any(
                label.meets(other.label.box) or (label.meets(other.box) and not other.box.holds(label))
                for other in others
            )
            ambiguous = sum(other.box.holds(label) and not other.box.holds(frame.box) for other in others)
            crossed = int(_within(points, label.grown(3)).any(axis=1).sum())
            cost = _LABEL_COVERED * covered + _LABEL_CROSSED * crossed + _LABEL_AMBIGUOUS * ambiguous
            flaws.append(cost + _CORNERS.index(corner))
        return flaws

    def _edge_flaws(self, bodies: Sequence[NodeBody], frames: Sequence[PlateFrame]) -> int:
        obstacles = Obstacles(bodies)
        corners = np.array([corner for frame in frames for corner in frame.box.corners])
        flaws = 0
        for ends in self._ends.tolist():
            start, end = obstacles.centres[ends].tolist()
            if start != end:
                relative = (corners - start) / (end - start)
                clipped = (np.abs(relative.imag) * abs(end - start) < 6) & (np.abs(relative.real - 0.5) < 0.5)
                flaws += _BENT_EDGE * obstacles.hit(line(start, end), ends)
                flaws += _CLIPPED_CORNER * int(clipped.sum())
        return flaws


def _within(points: Array, box: Box) -> Array:
    offset = points - box.centre
    return np.asarray((np.abs(offset.real) < box.size.real / 2) & (np.abs(offset.imag) < box.size.imag / 2))
