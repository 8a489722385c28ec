"""How bad each of many grid layouts looks.

Cells come as (2, nodes, layouts), so that numpy's inner loops run over layouts. Every term is a whole number
held in float32, which makes sums exact and the search the same on every machine.
"""

from __future__ import annotations

from itertools import combinations

import numpy as np

from plates.arrays import Array
from plates.diagram.figure import Figure

_LENGTH, _DIAGONAL = 20, 9
_CROSSING, _THROUGH_NODE = 60, 140
_THROUGH_PLATE, _THROUGH_CORNER, _PLATES_TOUCH, _SHARED_BORDER = 40, 10, 200, 2
_PLATE_AREA, _AREA, _WIDTH, _HEIGHT = 6, 2, 1, 5
_BENT_PATH, _BENT_FACTOR, _TWINS_APART, _TWINS_SWAPPED = 3, 14, 10, 1
_INVALID = 400
_NEAR = 0.16  # the squared distance, in cells, within which an edge touches a node

# What an arrow pays for pointing (right, left, down, up), and for lying level with the flow's start.
_HEADINGS = {None: (0, 9, 0, 26), "down": (0, 1, 0, 90), "right": (0, 90, 0, 1)}
_SIDEWAYS = 30


class Costs:
    def __init__(self, figure: Figure) -> None:
        count, neighbours = len(figure.nodes), figure.neighbours()
        unique = {frozenset((e.source, e.target)): e for e in reversed(figure.edges) if e.source != e.target}
        edges = list(unique.values())
        self._source = np.array([edge.source for edge in edges], int)
        self._target = np.array([edge.target for edge in edges], int)
        small = np.array([node.role == "factor" for node in figure.nodes])
        self._length = (
            np.where(small[self._source] | small[self._target], 0.7, 1).astype(np.float32) * _LENGTH
        )

        # A lone constant or a drawn extra may come from any side. The model's own arrows should flow.
        fixed = [node.role in ("const", "param", "input") for node in figure.nodes]
        flow = np.array(
            [
                0 if edge.style != "solid" or (edge.kind == "line" and not self._feeds(figure, edge.target))
                else 0.5 if fixed[edge.source] else 1
                for edge in edges
            ]
        )  # fmt: skip
        self._headings = np.rint(np.outer(_HEADINGS[figure.direction], flow)).astype(np.float32)
        self._flow_axis = None if figure.direction is None else int(figure.direction == "down")
        self._sideways = np.rint(flow * _SIDEWAYS).astype(np.float32)

        paths = [(others[0], node, others[1]) for node, others in enumerate(neighbours) if len(others) == 2]
        self._paths = np.array(paths, int).reshape(-1, 3).T
        marks = np.array([node.role in ("factor", "dots") for node in figure.nodes])
        self._bends = np.where(marks[self._paths[1]], _BENT_FACTOR, _BENT_PATH).astype(np.float32)
        twins = [
            (a, b)
            for a, b in combinations(range(count), 2)
            if neighbours[a] == neighbours[b] and fixed[a] == fixed[b]
        ]
        self._twins = np.array(twins[: 2 * count], int).reshape(-1, 2).T
        self._prepare_plates(list(dict.fromkeys(plate.members for plate in figure.plates)), count)
        self.work = (len(edges) + count) * (count + len(edges) // 3)  # roughly, operations for one layout

    @staticmethod
    def _feeds(figure: Figure, node: int) -> bool:
        """Whether the node is a factor that defines a variable."""
        return figure.nodes[node].role == "factor" and any(
            edge.source == node and edge.kind == "arrow" for edge in figure.edges
        )

    def _prepare_plates(self, plates: list[frozenset[int]], count: int) -> None:
        widest = max(map(len, plates), default=1)
        self._members = np.array([np.resize(sorted(members), widest) for members in plates], int)
        inside = np.array([[node in members for node in range(count)] for members in plates], bool)
        inside = inside.reshape(len(plates), count)
        self._outside = ~inside[:, :, None]
        self._unrelated = (~inside[:, self._source] & ~inside[:, self._target])[:, :, None]
        pairs = list(combinations(enumerate(plates), 2))
        disjoint = [(p, q) for (p, a), (q, b) in pairs if not a & b]
        crossed = [(p, q) for (p, a), (q, b) in pairs if a & b and a - b and b - a]
        self._disjoint, self._crossed = (
            np.array(found, int).reshape(-1, 2).T for found in (disjoint, crossed)
        )

    def __call__(self, cells: Array) -> tuple[Array, Array]:
        """Each layout's cost, and how many of its nodes share a cell or lie in a plate not their own."""
        place = cells[0] * 4096 + cells[1]
        faults = (_count(place[:, None] == place) - len(place)) / 2
        width, height = cells.max(axis=1) - cells.min(axis=1) + 1
        cost = _AREA * width * height + _WIDTH * width + _HEIGHT * height + self._symmetry(cells)
        start = cells[:, self._source]
        step = cells[:, self._target] - start
        cost += self._lengths_and_headings(step) + self._obstructions(cells, start, step)
        if len(self._members):
            own = cells[:, self._members]
            low, high = own.min(axis=2), own.max(axis=2)
            within = (cells[:, None] >= low[:, :, None]) & (cells[:, None] <= high[:, :, None])
            faults += _count(within[0] & within[1] & self._outside)
            cost += self._plates(low, high) + self._edges_and_plates(start, step, low, high)
        return cost + _INVALID * faults, faults

    def _lengths_and_headings(self, step: Array) -> Array:
        dx, dy = step
        cost = np.rint(np.sqrt(dx * dx + dy * dy) * self._length[:, None]).sum(axis=0)
        cost += _DIAGONAL * _count(dx * dy != 0)
        cost += self._headings[1] @ (dx < 0) + self._headings[3] @ (dy < 0)
        if self._flow_axis is not None:
            cost += self._sideways @ (step[self._flow_axis] == 0)
        return np.asarray(cost)

    def _symmetry(self, cells: Array) -> Array:
        """Paths run straight, and nodes with the same neighbours line up in the order written."""
        before, middle, after = (cells[:, nodes] for nodes in self._paths)
        into, out = middle - before, after - middle
        apart = cells[:, self._twins[1]] - cells[:, self._twins[0]]
        twins = _TWINS_APART * _count(apart[0] * apart[1] != 0) + _TWINS_SWAPPED * _count(
            apart[0] + apart[1] < 0
        )
        return np.asarray(self._bends @ (into[0] * out[1] != into[1] * out[0]) + twins)

    def _obstructions(self, cells: Array, start: Array, step: Array) -> Array:
        x, y = cells[:, None] - start[:, :, None]  # (edges, nodes, layouts)
        dx, dy = step[:, :, None]
        side, along, square = dx * y - dy * x, dx * x + dy * y, dx * dx + dy * dy
        through = (side * side < _NEAR * square) & (along > 0) & (along < square)
        left, right = side > 0, side < 0
        straddles = (
            left[:, self._source] & right[:, self._target] | right[:, self._source] & left[:, self._target]
        )
        crossings = _count(straddles & straddles.transpose(1, 0, 2)) / 2
        return np.asarray(_THROUGH_NODE * _count(through) + _CROSSING * crossings)

    def _plates(self, low: Array, high: Array) -> Array:
        size = high - low + 1
        a, b = self._disjoint
        touch = (low[:, a] <= high[:, b]) & (low[:, b] <= high[:, a])
        cost = _PLATE_AREA * (size[0] * size[1]).sum(axis=0) + _PLATES_TOUCH * _count(touch[0] & touch[1])
        a, b = self._crossed
        return np.asarray(
            cost + _SHARED_BORDER * (_count(low[:, a] == low[:, b]) + _count(high[:, a] == high[:, b]))
        )

    def _edges_and_plates(self, start: Array, step: Array, low: Array, high: Array) -> Array:
        """Edges keep out of plates that neither end is in, and away from every plate's corners."""
        half = (high - low + 1)[:, :, None] / 2  # (2, plates, 1, layouts)
        offset = (high + low)[:, :, None] / 2 - (start + step / 2)[:, None]
        near = np.abs(offset) < half + np.abs(step[:, None]) / 2
        side = np.abs(step[0] * offset[1] - step[1] * offset[0])
        wide, tall = half[0] * np.abs(step[1]), half[1] * np.abs(step[0])
        meets = near[0] & near[1] & (side <= wide + tall)
        corner = meets & (side == np.abs(wide - tall)) & (wide * tall > 0)
        return np.asarray(_THROUGH_PLATE * _count(meets & self._unrelated) + _THROUGH_CORNER * _count(corner))


def _count(flags: Array) -> Array:
    """How many are set in each layout."""
    return np.asarray(flags.reshape(-1, flags.shape[-1]).sum(axis=0, dtype=np.uint16), np.float32)
