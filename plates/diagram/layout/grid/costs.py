"""How bad each of many grid layouts looks: the energy that annealing lowers.

Cells come as (2, nodes, layouts), so that numpy's inner loops run over layouts. Every term is a whole number
held in float32, which makes sums exact and the search the same on every machine.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import combinations

import numpy as np

from plates.diagram.figure.figure import Edge, Figure
from plates.runtime.arrays import Array

_LENGTH, _DIAGONAL, _DIAGONAL_COPY = 20, 9, 24
_CROSSING, _THROUGH_NODE, _AMONG_COPIES = 60, 140, 90
_THROUGH_PLATE, _THROUGH_CORNER, _PLATES_TOUCH, _SHARED_BORDER = 40, 10, 200, 2
_PLATE_AREA, _AREA, _WIDTH, _HEIGHT = 6, 2, 1, 5
_BENT_PATH, _BENT_AT_MARK, _TWINS_APART, _TWINS_SWAPPED = 3, 14, 10, 1
_LOPSIDED, _INVALID = 24, 400
_NEAR = 0.16  # the squared distance, in cells, within which an edge touches a node

# What an arrow pays for pointing left, for pointing up, and for making no headway in the figure's direction.
_HEADINGS = {None: (9, 26, 0), "down": (1, 90, 44), "right": (90, 1, 44)}


class Costs:
    def __init__(self, figure: Figure) -> None:
        distinct = {
            frozenset((e.source, e.target)): e for e in reversed(figure.edges) if e.source != e.target
        }
        edges, count = list(distinct.values()), len(figure.nodes)
        self._source = np.array([edge.source for edge in edges], int)
        self._target = np.array([edge.target for edge in edges], int)
        self._solid = np.array([k for k, node in enumerate(figure.nodes) if node.role != "dots"] or [0])
        self._weigh_edges(figure, edges)
        self._find_symmetries(figure)
        self._prepare_plates(figure)
        self.work = (len(edges) + count) * (count + len(edges) // 3)  # roughly, operations for one layout

    def _weigh_edges(self, figure: Figure, edges: list[Edge[int]]) -> None:
        """A fan of edges to the copies of one declaration is read as one, so each of them counts for less."""
        nodes = figure.nodes
        fans = Counter(
            (a, nodes[b].unit) for e in edges for a, b in ((e.source, e.target), (e.target, e.source))
        )
        plates = [(dict(nodes[e.source].steps).keys(), dict(nodes[e.target].steps).keys()) for e in edges]
        widest = [
            max(fans[e.source, nodes[e.target].unit], fans[e.target, nodes[e.source].unit]) for e in edges
        ]
        fan = np.where([a == b for a, b in plates], 1, widest)
        # Ends in the same row or column of crossed plates, or in the same copy of a plate, should line up.
        axes = [({figure.axes[p] for p in a & b}, {figure.axes[p] for p in a ^ b}) for a, b in plates]
        ranked = np.array([bool(shared) and shared.isdisjoint(own) for shared, own in axes], bool)
        small = np.array(["factor" in (nodes[e.source].role, nodes[e.target].role) for e in edges], bool)
        self._length = _whole(_LENGTH * np.where(small, 0.7, 1) / np.sqrt(fan))[:, None]
        self._diagonal = _whole(np.where(ranked, _DIAGONAL_COPY, np.where(fan > 1, 0, _DIAGONAL)))
        self._through = _whole(_THROUGH_NODE / np.where(ranked, fan * fan, np.sqrt(fan)))
        self._crossing = _whole(_CROSSING / 2 / np.outer(fan, fan)).ravel()
        defining = {e.source for e in edges if e.kind == "arrow" and nodes[e.source].role == "factor"}
        flow = np.array([_flow(figure, edge, defining) for edge in edges]) / fan
        self._leftward, self._upward, self._sideways = _whole(np.outer(_HEADINGS[figure.direction], flow))
        for axis, backward in enumerate((self._leftward, self._upward)):
            backward[[axis in own for _, own in axes]] = 0  # a fan opens both ways
        parents = [{edge.source for edge in edges if edge.target == node} for node in range(len(nodes))]
        siblings = np.array([bool(parents[e.source] & parents[e.target]) for e in edges], bool)
        self._sideways[siblings] //= 2  # a triangle may stand on its base
        self._flow_axis = int(figure.direction == "down")
        if self._flow_axis in figure.axes.values():  # time takes that direction, so a slice spreads sideways
            self._sideways[:] = 0

    def _find_symmetries(self, figure: Figure) -> None:
        neighbours = figure.neighbours()
        paths = [(others[0], node, others[1]) for node, others in enumerate(neighbours) if len(others) == 2]
        self._paths = _columns(paths, 3)
        marks = np.array([node.role in ("factor", "dots") for node in figure.nodes])
        self._bends = _whole(np.where(marks[self._paths[1]], _BENT_AT_MARK, _BENT_PATH))
        alike: dict[tuple[tuple[int, ...], bool], list[int]] = {}
        for node, others in enumerate(neighbours):
            alike.setdefault((tuple(others), _is_fixed(figure, node)), []).append(node)
        twins = [pair for group in alike.values() for pair in combinations(group, 2)]
        self._twins = _columns(twins[: 2 * len(neighbours)], 2)
        fans = [
            (group, others)
            for (others, _), group in alike.items()
            if len(group) > 1 and len(others) > 1 and not figure.nodes[group[0]].steps
        ]
        self._balance = np.zeros((len(fans), len(neighbours)), np.float32)
        for weights, (group, shared) in zip(self._balance, fans, strict=True):
            weights[group], weights[list(shared)] = len(shared), -len(group)

    def _prepare_plates(self, figure: Figure) -> None:
        plates = list(dict.fromkeys(plate.members for plate in figure.plates))
        self._frames = _Boxes(plates, len(figure.nodes))
        outside = self._frames.outside
        self._unrelated = outside[:, self._source] & outside[:, self._target]
        pairs = list(combinations(enumerate(plates), 2))
        disjoint = [(p, q) for (p, a), (q, b) in pairs if not a & b]
        crossed = [(p, q) for (p, a), (q, b) in pairs if a & b and a - b and b - a]
        self._disjoint, self._crossed = _columns(disjoint, 2), _columns(crossed, 2)
        # An expanded plate has no rectangle, yet reads best when it and each of its copies hold nothing else.
        copies: dict[object, set[int]] = {}
        for number, node in enumerate(figure.nodes):
            for depth, (plate, _) in enumerate(node.steps if node.role != "dots" else ()):
                copies.setdefault(plate, set()).add(number)
                copies.setdefault(node.steps[: depth + 1], set()).add(number)
        groups = dict.fromkeys(frozenset(group) for group in copies.values() if len(group) > 1)
        self._copies = _Boxes(list(groups), len(figure.nodes))

    def __call__(self, cells: Array) -> tuple[Array, Array]:
        """Each layout's cost, and how many of its nodes share a cell or lie in a plate not their own."""
        place = cells[0] * 4096 + cells[1]
        faults = (_count(place[:, None] == place) - len(place)) / 2
        width, height = np.ptp(cells[:, self._solid], axis=1) + 1
        cost = _AREA * width * height + _WIDTH * width + _HEIGHT * height + self._symmetry(cells)
        start = cells[:, self._source]
        step = cells[:, self._target] - start
        cost += self._lengths_and_headings(step) + self._obstructions(cells, start, step)
        if len(self._frames.outside):
            low, high, intruders = self._frames.measure(cells)
            faults += intruders
            cost += self._plates(low, high) + self._edges_and_plates(start, step, low, high)
        if len(self._copies.outside):
            cost += _AMONG_COPIES * self._copies.measure(cells)[2]
        return cost + _INVALID * faults, faults

    def _lengths_and_headings(self, step: Array) -> Array:
        dx, dy = step
        cost = np.rint(np.sqrt(dx * dx + dy * dy) * self._length).sum(axis=0)
        cost += self._diagonal @ (dx * dy != 0)
        cost += self._leftward @ (dx < 0) + self._upward @ (dy < 0)
        return np.asarray(cost + self._sideways @ (step[self._flow_axis] == 0))

    def _symmetry(self, cells: Array) -> Array:
        """Paths run straight. Nodes with the same neighbours line up, in order and centred on them."""
        before, middle, after = (cells[:, nodes] for nodes in self._paths)
        into, out = middle - before, after - middle
        dx, dy = cells[:, self._twins[1]] - cells[:, self._twins[0]]
        twins = _TWINS_APART * _count(dx * dy != 0) + _TWINS_SWAPPED * _count(dx + dy < 0)
        twins += _LOPSIDED * _count((self._balance @ cells[0]) * (self._balance @ cells[1]) != 0)
        return np.asarray(self._bends @ (into[0] * out[1] != into[1] * out[0]) + twins)

    def _obstructions(self, cells: Array, start: Array, step: Array) -> Array:
        x, y = cells[:, None] - start[:, :, None]  # (edges, nodes, layouts)
        dx, dy = step[:, :, None]
        side, along, square = dx * y - dy * x, dx * x + dy * y, dx * dx + dy * dy
        through = (side * side < _NEAR * square) & (along > 0) & (along < square)
        left, right = side > 0, side < 0
        a, b = self._source, self._target
        straddles = left[:, a] & right[:, b] | right[:, a] & left[:, b]
        crossings = (straddles & straddles.transpose(1, 0, 2)).reshape(-1, cells.shape[2])
        return np.asarray(self._through @ through.sum(axis=1, dtype=np.uint8) + self._crossing @ crossings)

    def _plates(self, low: Array, high: Array) -> Array:
        size = high - low + 1
        a, b = self._disjoint
        touch = (low[:, a] <= high[:, b]) & (low[:, b] <= high[:, a])
        cost = _PLATE_AREA * (size[0] * size[1]).sum(axis=0) + _PLATES_TOUCH * _count(touch[0] & touch[1])
        a, b = self._crossed
        shared = _count(low[:, a] == low[:, b]) + _count(high[:, a] == high[:, b])
        return np.asarray(cost + _SHARED_BORDER * shared)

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


class _Boxes:
    """The bounding boxes of some sets of nodes."""

    def __init__(self, sets: Sequence[frozenset[int]], count: int) -> None:
        widest = max(map(len, sets), default=1)
        self._members = np.array([np.resize(sorted(members), widest) for members in sets], int)
        outside = [[node not in members for node in range(count)] for members in sets]
        self.outside = np.array(outside, bool).reshape(len(sets), count, 1)

    def measure(self, cells: Array) -> tuple[Array, Array, Array]:
        """Their low and high cells, and how many other nodes lie in them."""
        own = cells[:, self._members]
        low, high = own.min(axis=2), own.max(axis=2)
        within = (cells[:, None] >= low[:, :, None]) & (cells[:, None] <= high[:, :, None])
        return low, high, _count(within[0] & within[1] & self.outside)


def _is_fixed(figure: Figure, node: int) -> bool:
    return figure.nodes[node].role in ("const", "param", "input")


def _flow(figure: Figure, edge: Edge[int], defining: set[int]) -> float:
    """How much it matters that the edge runs with the story. `defining` are the factors that have a child."""
    if edge.style != "solid":
        return 0
    if edge.kind == "line" and edge.target not in defining:
        return 0 if figure.nodes[edge.target].role == "factor" else 0.1
    return 0.5 if _is_fixed(figure, edge.source) else 1


def _columns(rows: Sequence[tuple[int, ...]], width: int) -> Array:
    return np.array(rows, int).reshape(-1, width).T


def _whole(weights: Array) -> Array:
    return np.asarray(np.rint(weights), np.float32)


def _count(flags: Array) -> Array:
    """How many are set in each layout."""
    return np.asarray(flags.reshape(-1, flags.shape[-1]).sum(axis=0, dtype=np.uint32), np.float32)
