"""Layout on a grid: search for cells, then keep the candidate that looks best at its true proportions."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from plates.diagram.figure.figure import Figure
from plates.diagram.geometry import line
from plates.diagram.layout.bodies import with_caption
from plates.diagram.layout.grid.annealing import FAULT, Layouts, search
from plates.diagram.layout.grid.centring import centred
from plates.diagram.layout.grid.costs import Costs
from plates.diagram.layout.grid.rectangles import exact_pieces, is_exact
from plates.diagram.layout.grid.spacing import Corner, space_out
from plates.diagram.layout.grid.symmetry import find_mirror
from plates.diagram.layout.obstacles import Obstacles
from plates.diagram.scene import NodeBody, PlateFrame, Scene
from plates.errors import ModelError
from plates.runtime.arrays import Array

_CANDIDATES = 5
_PRICE_OF_SYMMETRY = 1.5  # how much worse in other ways a symmetric layout may be
_PRICE_OF_BALANCE = 1.2  # and one that is symmetric but for the way that its arrows point
_NEAREST_PINS = 0.2
_SIDES = ((1, 1), (0, 1), (1, 0), (0, 0))  # bottom right is the custom
_CORNERS = [Corner(sides, room) for room in ((False, True), (True, False), (True, True)) for sides in _SIDES]
_LABEL_COVERED, _LABEL_CROSSED, _LABEL_AMBIGUOUS = 10_000, 90, 25
_BENT_EDGE, _ARC, _CLIPPED_CORNER = 40, 5, 8


def place_on_grid(figure: Figure, bodies: Sequence[NodeBody]) -> Scene:
    """Symmetric if the figure is, unless edges would then cross or bend and another layout is much better."""
    _check_pins(figure)
    best, least = None, np.inf
    mirror = exact = find_mirror(figure, directed=True)
    if not (figure.direction or figure.plates or figure.axes):  # a Bayesian network, or a causal diagram
        causal = any(edge.kind == "bidirected" for edge in figure.edges)
        mirror = () if causal else mirror or find_mirror(figure, directed=False)
        figure = replace(figure, direction="right" if causal else "down")
    if mirror:
        symmetric = replace(figure, mirror=mirror)
        layouts = search(symmetric, _CANDIDATES)
        if layouts[0][0] < FAULT:
            least, best = _best_of(symmetric, bodies, layouts)
            if exact and not Costs(symmetric).obstructed(layouts[0][1]):
                return best
    cost, scene = _without_symmetry(figure, bodies)
    return best if best and least < cost * (_PRICE_OF_SYMMETRY if exact else _PRICE_OF_BALANCE) else scene


def _check_pins(figure: Figure) -> None:
    pins = {node.unit: (node.name.partition("[")[0], node.pin) for node in figure.nodes if node.pin}
    for (a, here), (b, there) in combinations(pins.values(), 2):
        if max(abs(here[0] - there[0]), abs(here[1] - there[1])) < _NEAREST_PINS:
            raise ModelError(f"{a} and {b} are both drawn at or near {here}: move one of them")


def _without_symmetry(figure: Figure, bodies: Sequence[NodeBody]) -> tuple[float, Scene]:
    layouts = search(figure, _CANDIDATES)
    if figure.axes and not _is_valid(figure, layouts[0][1]):
        figure = _untied(figure)
        layouts = search(figure, _CANDIDATES)
    notes: tuple[str, ...] = ()
    if not _is_valid(figure, layouts[0][1]):
        figure, notes = _with_split_plates(figure, layouts[0][1])
        layouts = search(figure, _CANDIDATES, start=layouts[0][1])
    cost, scene = _best_of(figure, bodies, layouts)
    return cost, replace(scene, notes=notes)


def _best_of(figure: Figure, bodies: Sequence[NodeBody], layouts: Layouts) -> tuple[float, Scene]:
    best, least = None, np.inf
    for cost, cells in layouts:
        if cost < least:
            flaws, scene = _TrueSize(figure, bodies, cells).best()
            if cost + flaws < least:
                best, least = scene, cost + flaws
    assert best is not None
    return least, best


def _is_valid(figure: Figure, cells: Array) -> bool:
    distinct = len(set(zip(*cells.tolist(), strict=True))) == len(figure.nodes)
    return distinct and all(is_exact(cells, plate.members) for plate in figure.plates)


def _untied(figure: Figure) -> Figure:
    """With every copy free to go its own way."""
    nodes = (
        replace(node, unit=number, steps=(), pin=None if any(step for _, step in node.steps) else node.pin)
        for number, node in enumerate(figure.nodes)
    )
    return replace(figure, nodes=tuple(nodes), axes={}, chains=frozenset())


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
            for node, (body, others) in enumerate(zip(bodies, figure.neighbours, strict=True))
        ]
        self._ends = np.array([(edge.source, edge.target) for edge in figure.edges], int).reshape(-1, 2)

    def best(self) -> tuple[float, Scene]:
        """The scene, and a cost for the flaws that the grid could not show."""
        corners = [Corner(plate.corner or _SIDES[0]) for plate in self._figure.plates]
        flaws = self._label_flaws(corners)
        for _ in range(2):  # a second round mends a label that a later plate's choice covered
            for plate in reversed(range(len(corners))):
                for corner in _CORNERS:
                    if flaws[plate] <= _CORNERS.index(corner):
                        break
                    if self._figure.plates[plate].corner not in (None, corner.sides):
                        continue
                    trial = [*corners[:plate], corner, *corners[plate + 1 :]]
                    if sum(tried := self._label_flaws(trial)) < sum(flaws):
                        corners, flaws = trial, tried
            if max(flaws, default=0) < _LABEL_COVERED:
                break
        else:
            corners = [replace(corner, room=(True, True)) for corner in corners]
        centres, frames = space_out(self._figure, self._bodies, self._cells, corners)
        bodies = [body.moved(centre) for body, centre in zip(self._bodies, centres, strict=True)]
        bodies = bodies if self._figure.mirror else centred(self._figure, self._cells, bodies)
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
            crossed = int(label.grown(3).covers(points).any(axis=1).sum())
            cost = _LABEL_COVERED * covered + _LABEL_CROSSED * crossed + _LABEL_AMBIGUOUS * ambiguous
            flaws.append(cost + _CORNERS.index(corner))
        return flaws

    def _edge_flaws(self, bodies: Sequence[NodeBody], frames: Sequence[PlateFrame]) -> int:
        obstacles, nodes = Obstacles(bodies), self._figure.nodes
        corners = np.array([corner for frame in frames for corner in frame.box.corners])
        flaws = 0
        for ends in self._ends.tolist():
            start, end = obstacles.centres[ends].tolist()
            if start != end:
                relative = (corners - start) / (end - start)
                clipped = (np.abs(relative.imag) * abs(end - start) < 6) & (np.abs(relative.real - 0.5) < 0.5)
                shared = set(nodes[ends[0]].steps) & set(nodes[ends[1]].steps)
                in_slice = any(plate in self._figure.chains for plate, _ in shared)  # where arcs are usual
                flaws += (_ARC if in_slice else _BENT_EDGE) * obstacles.hit(line(start, end), ends)
                flaws += _CLIPPED_CORNER * int(clipped.sum())
        return flaws
