"""From grid cells to coordinates. Plate borders stack in the gaps between grid lines, innermost first."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from itertools import combinations, pairwise

import numpy as np

from plates.diagram.figure.figure import Figure, FigurePlate
from plates.diagram.geometry import Box
from plates.diagram.layout.edge_labels import edge_label
from plates.diagram.scene import NodeBody, PlacedText, PlateFrame
from plates.diagram.typeset import Typeset, typeset
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

PADDING = 14.0  # from a node to a border: more than an arrowhead, so that none lands on a border
LABEL_INSET = 5.0
_NESTING = 10.0  # from one border to the next
_BETWEEN_NODES, _BESIDE_MARK, _BETWEEN_PLATES = 36.0, 26.0, 15.0
_EMPTY_LINE = 16.0  # how far an empty row or column reaches
_LABEL_SIZE, _AROUND_EDGE_LABEL = 16.0, 20.0


@frozen
class Corner:
    """Where a plate's label goes, and on which axes the plate grows to make room for it."""

    sides: tuple[int, int]  # for each axis, 0 at the low border and 1 at the high
    room: tuple[bool, bool] = (False, True)


def plate_label(plate: FigurePlate) -> Typeset:
    return typeset(plate.label, _LABEL_SIZE)


def framed(plate: FigurePlate, box: Box, corner: Corner) -> PlateFrame:
    label = plate_label(plate)
    inner, ink = box.grown(-LABEL_INSET), label.ink
    x = inner.right - ink.right if corner.sides[0] else inner.left - ink.left
    y = inner.bottom - ink.bottom if corner.sides[1] else inner.top - ink.top
    return PlateFrame(plate.name, box, PlacedText(label, complex(x, y)), plate.look)


def space_out(
    figure: Figure, bodies: Sequence[NodeBody], cells: Array, corners: Sequence[Corner]
) -> tuple[list[complex], list[PlateFrame]]:
    """The centre of each node, and the plates' frames."""
    (xs, across), (ys, down) = (_GridLines(figure, bodies, cells, corners, axis).solve() for axis in (0, 1))
    frames = [
        framed(plate, Box(across[p][0], down[p][0], across[p][1], down[p][1]), corners[p])
        for p, plate in enumerate(figure.plates)
    ]
    return [complex(x, y) for x, y in zip(xs, ys, strict=True)], frames


class _GridLines:
    """Columns or rows. A reach is how far something extends from its grid line, on side 0 (low) or 1.

    There is a line at each whole cell, and at any fraction of one that a node lies on.
    """

    def __init__(
        self, figure: Figure, bodies: Sequence[NodeBody], cells: Array, corners: Sequence[Corner], axis: int
    ) -> None:
        self._figure, self._corners, self._axis = figure, corners, axis
        whole = range(int(cells[axis].max()) + 1)
        self._cells: list[float] = sorted({*cells[axis].tolist(), *whole})  # of each line
        self._lines: list[int] = np.searchsorted(self._cells, cells[axis]).tolist()
        self._crosswise = crosswise = cells[1 - axis].tolist()
        self._fractions = any(cell % 1 for cell in self._cells)
        self._spans = [_span(self._lines, plate) for plate in figure.plates]
        self._cross_spans = [_span(crosswise, plate) for plate in figure.plates]
        self._shape_reach = [_reach(body.box, axis) for body in bodies]
        self._node_reach = [_reach(body.footprint, axis) for body in bodies]  # with any caption
        self._plate_reach = [self._stack_borders(side) for side in (0, 1)]

    def solve(self) -> tuple[list[float], list[tuple[float, float]]]:
        """The coordinate of each node, and of each plate's two borders."""
        gaps = self._evened(self._pitches()) * np.diff(self._cells)
        places = np.concatenate([[0], np.cumsum(gaps)]).tolist()
        borders = [
            (places[low] - self._plate_reach[0][p], places[high] + self._plate_reach[1][p])
            for p, (low, high) in enumerate(self._spans)
        ]
        return [places[line] for line in self._lines], borders

    def _stack_borders(self, side: int) -> dict[int, float]:
        plates, across = self._figure.plates, self._cross_spans
        sets = [plate.members for plate in plates]
        reach: dict[int, float] = {}
        # Crossed plates of one size take turns outside, so that neither looks nested in the other.
        turns = [(len(members), sets.index(members) * (2 * side - 1), -p) for p, members in enumerate(sets)]
        for p in sorted(range(len(sets)), key=turns.__getitem__):
            line, (low, high) = self._spans[p][side], across[p]
            close = [abs(cell - self._cells[line]) < 1 for cell in self._cells]
            nodes = [self._node_reach[node][side] for node in plates[p].members if close[self._lines[node]]]
            inner = (q for q in reach if (self._spans[q][side] - line) * (2 * side - 1) <= 0)
            level = (q for q in inner if close[self._spans[q][side]])
            borders = [reach[q] for q in level if across[q][0] < high + 1 and low < across[q][1] + 1]
            length = self._cells[self._spans[p][1]] - self._cells[self._spans[p][0]]
            size = plate_label(plates[p]).ink.size
            label = (size.imag if self._axis else size.real) + LABEL_INSET
            corner = self._corners[p]
            room = label if corner.room[self._axis] and corner.sides[self._axis] == side else 0
            reach[p] = max(
                max(nodes) + max(PADDING, room + 3),
                max(borders, default=0) + max(_NESTING, room + LABEL_INSET),
                (label + LABEL_INSET - _BETWEEN_NODES * length) / 2,
            )
        return reach

    def _pitches(self) -> list[float]:
        """For each gap between lines, the length that a whole cell has there."""
        count, cells = len(self._cells), self._cells
        nodes, outer = np.zeros((2, count, 2))
        np.maximum.at(nodes, self._lines, self._shape_reach)
        np.maximum.at(outer, self._lines, self._node_reach)
        roles = [set[str]() for _ in range(count)]
        for node, line in zip(self._figure.nodes, self._lines, strict=True):
            roles[line].add("factor" if node.small else node.role)
        for side, reaches in enumerate(self._plate_reach):
            for p, plate_reach in reaches.items():
                outer[self._spans[p][side], side] = max(outer[self._spans[p][side], side], plate_reach)
        solid = [line for line in range(count) if roles[line] - {"dots"}] or [0, count - 1]
        pitches = [0.0] * (count - 1)
        for before, after in combinations(range(count), 2) if self._fractions else pairwise(range(count)):
            if not roles[after] and not solid[0] < after < solid[-1]:
                continue  # dots come right after the last copy, however long the stride
            empty = sum(not roles[line] and solid[0] < line < solid[-1] for line in (before, after))
            between = _BESIDE_MARK if {"factor"} in (roles[before], roles[after]) else _BETWEEN_NODES
            apart = empty * _EMPTY_LINE + max(
                nodes[before, 1] + nodes[after, 0] + max(between, self._label_room.get((before, after), 0)),
                outer[before, 1] + outer[after, 0] + _BETWEEN_PLATES,
            )
            distance = cells[after] - cells[before]
            if distance < 1:  # things that are a whole cell apart the other way may overlap this way
                distance = max(distance, min(1, self._crosswise_distance(before, after)))
            for gap in range(before, after):
                pitches[gap] = max(pitches[gap], float(apart / distance))
        return pitches

    @cached_property
    def _label_room(self) -> dict[tuple[int, int], float]:
        """What the labels of edges need between the lines of their ends."""
        room: dict[tuple[int, int], float] = {}
        for edge in self._figure.edges:
            if edge.label:
                size = edge_label(edge.label).ink.size
                before, after = sorted((self._lines[edge.source], self._lines[edge.target]))
                needed = (size.imag if self._axis else size.real) + _AROUND_EDGE_LABEL
                room[before, after] = max(needed, room.get((before, after), 0))
        return room

    def _crosswise_distance(self, before: int, after: int) -> float:
        """How near, along the lines, the nodes and borders on one come to those that face them on the other."""
        things = [((at, at), (line, line)) for at, line in zip(self._crosswise, self._lines, strict=True)]
        things += zip(self._cross_spans, self._spans, strict=True)
        first = [across for across, (_, high) in things if high == before]
        second = [across for across, (low, _) in things if low == after]
        return float(min((max(a[0] - b[1], b[0] - a[1]) for a in first for b in second), default=1))

    def _evened(self, gaps: list[float]) -> list[float]:
        """Gaps that are nearly equal become equal, and so do those that repeat from one copy to the next."""
        if self._fractions and not self._figure.mirror:  # fractions that were pinned stay true
            return [max(gaps)] * len(gaps)
        if any(self._lines[a] != self._lines[b] for a, b in enumerate(self._figure.mirror)):
            gaps = list(map(max, gaps, reversed(gaps)))
        even, level = list(gaps), float("inf")
        for gap in sorted(range(len(gaps)), key=lambda gap: -gaps[gap]):
            level = level if gaps[gap] > 0.85 * level else gaps[gap]
            even[gap] = level
        copies: dict[object, set[int]] = {}
        for node, line in zip(self._figure.nodes, self._lines, strict=True):
            if node.role != "dots":
                copies.setdefault(node.unit, set()).add(line)
        for lines in copies.values():
            stride = min((after - before for before, after in pairwise(sorted(lines))), default=0)
            for first in range(min(lines), min(lines) + stride):
                repeats = slice(first, max(lines), stride)
                even[repeats] = [max(even[repeats])] * len(even[repeats])
        return even


def _reach(box: Box, axis: int) -> tuple[float, float]:
    return (-box.top, box.bottom) if axis else (-box.left, box.right)


def _span(lines: Sequence[int], plate: FigurePlate) -> tuple[int, int]:
    own = [lines[node] for node in plate.members]
    return min(own), max(own)
