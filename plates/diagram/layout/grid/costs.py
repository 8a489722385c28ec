"""How bad each of many grid layouts looks: the energy that annealing lowers.

Cells come as (2, nodes, layouts), so that numpy's inner loops run over layouts. Every term is a short binary
fraction held in float32, which makes sums exact and the search the same on every machine.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import combinations, pairwise

import numpy as np

from plates.diagram.figure.figure import Edge, Figure
from plates.runtime.arrays import Array

_LENGTH, _DIAGONAL, _DIAGONAL_COPY = 20, 9, 24
_CROSSING, _NEEDLESS_CROSSING, _THROUGH_NODE, _AMONG_COPIES = 60, 200, 140, 90
_ARC_IN_SLICE, _BACK_IN_SLICE, _SHARED_ROW = 20, 110, 150
_THROUGH_PLATE, _THROUGH_CORNER, _PLATES_TOUCH, _SHARED_BORDER = 40, 10, 200, 2
_PLATE_AREA, _AREA, _WIDTH, _HEIGHT = 6, 2, 1, 5
_BENT_PATH, _BENT_AT_MARK, _TWINS_APART = 3, 14, 10
_OUT_OF_ORDER, _MIRRORED_ORDER = 6, 20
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
        self._find_orders(figure)
        self._prepare_plates(figure)
        self._fractions = bool(figure.mirror) or any(at % 1 for node in figure.nodes for at in node.pin or ())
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
        small = np.array([nodes[e.source].small or nodes[e.target].small for e in edges], bool)
        self._length = _whole(_LENGTH * np.where(small, 0.7, 1) / np.sqrt(fan))[:, None]
        self._diagonal = _whole(np.where(ranked, _DIAGONAL_COPY, np.where(fan > 1, 0, _DIAGONAL)))
        self._through = _whole(_THROUGH_NODE / np.where(ranked, fan * fan, np.sqrt(fan)))
        crossing = _NEEDLESS_CROSSING if not figure.axes and figure.planar else _CROSSING
        arcs = [edge.kind == "bidirected" for edge in edges]  # these arch in any case
        self._through[arcs], self._length[arcs] = 0, _LENGTH // 4
        self._crossing = _whole(crossing / 2 / np.outer(fan, fan)).ravel()
        defining = {e.source for e in edges if e.kind == "arrow" and nodes[e.source].role == "factor"}
        flow = np.array([_flow(figure, edge, defining) for edge in edges]) / fan
        self._leftward, self._upward, self._sideways = _whole(np.outer(_HEADINGS[figure.direction], flow))
        for axis, backward in enumerate((self._leftward, self._upward)):
            backward[[axis in own for _, own in axes]] = 0  # a fan opens both ways
        # Within a slice of a chain, edges run one way across time, and arch over the rows between their ends.
        for number, (edge, (a, b)) in enumerate(zip(edges, plates, strict=True)):
            shared = set(nodes[edge.source].steps) & set(nodes[edge.target].steps)
            chains = (a | b) & figure.chains
            if edge.kind != "line" and len(chains) == 1 and chains <= dict(shared).keys():
                backward = self._leftward if figure.axes[chains.pop()] else self._upward
                backward[number] = np.rint(_BACK_IN_SLICE * flow[number])
                self._through[number] = np.rint(_ARC_IN_SLICE / fan[number])
        parents = [{e.source for e in edges if e.target == k and not e.extra} for k in range(len(nodes))]
        siblings = np.array([bool(parents[e.source] & parents[e.target]) for e in edges], bool)
        self._sideways[siblings] //= 2  # a triangle may stand on its base
        self._flow_axis, self._directed = int(figure.direction == "down"), figure.direction is not None
        if self._flow_axis in figure.axes.values():  # time takes that direction, so a slice spreads sideways
            self._sideways[:] = 0

    def _find_symmetries(self, figure: Figure) -> None:
        neighbours = figure.neighbours
        paths = [(others[0], node, others[1]) for node, others in enumerate(neighbours) if len(others) == 2]
        self._paths = _columns(paths, 3)
        marks = np.array([node.small or node.role == "dots" for node in figure.nodes])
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

    def _find_orders(self, figure: Figure) -> None:
        """Peers keep the order in which they were declared, and each variable of a chain has its own row."""
        peers: dict[object, list[int]] = {}
        for number, node in enumerate(figure.nodes):
            nesting = sum(number in plate.members for plate in figure.plates)
            if node.role not in ("factor", "dots"):
                peers.setdefault((node.role, node.steps, nesting, figure.depths[number]), []).append(number)
        pairs = [pair for group in peers.values() for pair in pairwise(group)]
        weights = {pair: _OUT_OF_ORDER / (3 if _is_fixed(figure, pair[0]) else 1) for pair in pairs}
        weights |= {(a, b): _MIRRORED_ORDER for a, b in enumerate(figure.mirror) if a < b}
        self._peers, self._disorder = _columns(list(weights), 2), _whole(np.array(list(weights.values())))
        rows = []
        for chain in figure.chains if len(figure.chains) == 1 else ():
            middle = [k for k, node in enumerate(figure.nodes) if (chain, 0) in node.steps and not node.small]
            rows += [(1 - figure.axes[chain], a, b) for a, b in combinations(middle, 2)]
        self._rows = _columns(rows, 3)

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
            if node.role == "dots" and figure.chains:  # rows that are left out stay with the other rows
                for plate in dict(node.steps).keys() - figure.chains:
                    copies.setdefault(plate, set()).add(number)
        groups = dict.fromkeys(frozenset(group) for group in copies.values() if len(group) > 1)
        self._copies = _Boxes(list(groups), len(figure.nodes))
        self._copies.outside[:, [node.role == "dots" for node in figure.nodes]] = False

    def __call__(self, cells: Array) -> tuple[Array, Array]:
        """Each layout's cost, and how many of its nodes share a cell or lie in a plate not their own."""
        if self._fractions:
            close = np.abs(cells[:, None] - cells[:, :, None]) < 1
            together = close[0] & close[1]
        else:
            place = cells[0] * 4096 + cells[1]
            together = place[:, None] == place
        faults = (_count(together) - len(together)) / 2
        width, height = np.ptp(cells.take(self._solid, 1), axis=1) + 1
        cost = _AREA * width * height + _WIDTH * width + _HEIGHT * height + self._symmetry(cells)
        dx, dy = cells.take(self._peers[1], 1) - cells.take(self._peers[0], 1)
        cost += self._disorder @ (dx + dy < 0)
        if self._rows.size:
            axis, a, b = self._rows
            cost += _SHARED_ROW * _count(cells[axis, a] == cells[axis, b])
        start = cells.take(self._source, 1)
        step = cells.take(self._target, 1) - start
        cost += self._lengths_and_headings(step) + self._obstructions(cells, start, step)
        if len(self._frames.outside):
            low, high, intruders = self._frames.measure(cells)
            faults += intruders
            cost += self._plates(low, high) + self._edges_and_plates(start, step, low, high)
        if len(self._copies.outside):
            cost += _AMONG_COPIES * self._copies.measure(cells)[2]
        return cost + _INVALID * faults, faults

    def obstructed(self, cells: Array) -> bool:
        """Whether in this one layout an edge crosses another or a node, or runs against the figure's direction."""
        cells = cells[:, :, None]
        start = cells.take(self._source, 1)
        step = cells.take(self._target, 1) - start
        backward = (self._leftward, self._upward)[self._flow_axis] @ (step[self._flow_axis] < 0)
        return bool(self._obstructions(cells, start, step)[0] or (self._directed and backward[0]))

    def _lengths_and_headings(self, step: Array) -> Array:
        dx, dy = step
        cost = np.rint(np.sqrt(dx * dx + dy * dy) * self._length).sum(axis=0)
        cost += self._diagonal @ (dx * dy != 0)
        cost += self._leftward @ (dx < 0) + self._upward @ (dy < 0)
        return np.asarray(cost + self._sideways @ (step[self._flow_axis] == 0))

    def _symmetry(self, cells: Array) -> Array:
        """Paths run straight. Nodes with the same neighbours line up, centred on them."""
        before, middle, after = (cells.take(nodes, 1) for nodes in self._paths)
        into, out = middle - before, after - middle
        dx, dy = cells.take(self._twins[1], 1) - cells.take(self._twins[0], 1)
        twins = _TWINS_APART * _count(dx * dy != 0)
        twins += _LOPSIDED * _count((self._balance @ cells[0]) * (self._balance @ cells[1]) != 0)
        return np.asarray(self._bends @ (into[0] * out[1] != into[1] * out[0]) + twins)

    def _obstructions(self, cells: Array, start: Array, step: Array) -> Array:
        x, y = cells[:, None] - start[:, :, None]  # (edges, nodes, layouts)
        dx, dy = step[:, :, None]
        side, along, square = dx * y - dy * x, dx * x + dy * y, dx * dx + dy * dy
        through = (side * side < _NEAR * square) & (along > 0) & (along < square)
        left, right = side > 0, side < 0
        a, b = self._source, self._target
        straddles = left.take(a, 1) & right.take(b, 1) | right.take(a, 1) & left.take(b, 1)
        crossings = (straddles & straddles.transpose(1, 0, 2)).reshape(-1, cells.shape[2])
        return np.asarray(self._through @ through.sum(axis=1, dtype=np.uint8) + self._crossing @ crossings)

    def _plates(self, low: Array, high: Array) -> Array:
        size = high - low + 1
        a, b = self._disjoint
        touch = (low.take(a, 1) < high.take(b, 1) + 1) & (low.take(b, 1) < high.take(a, 1) + 1)
        cost = _PLATE_AREA * (size[0] * size[1]).sum(axis=0) + _PLATES_TOUCH * _count(touch[0] & touch[1])
        a, b = self._crossed
        shared = _count(low.take(a, 1) == low.take(b, 1)) + _count(high.take(a, 1) == high.take(b, 1))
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
        own = cells.take(self._members, 1)
        low, high = own.min(axis=2), own.max(axis=2)
        within = (cells[:, None] > low[:, :, None] - 1) & (cells[:, None] < high[:, :, None] + 1)
        return low, high, _count(within[0] & within[1] & self.outside)


def _is_fixed(figure: Figure, node: int) -> bool:
    return figure.nodes[node].role in ("const", "param", "input")


def _flow(figure: Figure, edge: Edge[int], defining: set[int]) -> float:
    """How much it matters that the edge runs with the story. `defining` are the factors that have a child."""
    if edge.extra and (edge.look.dash != "solid" or edge.kind != "arrow"):
        return 0
    if edge.kind == "line" and edge.target not in defining:
        hangs = len(figure.neighbours[edge.target]) == 1 and figure.nodes[edge.source].role == "let"
        return 0.1 if figure.nodes[edge.target].role != "factor" else hangs
    return 0.5 if _is_fixed(figure, edge.source) else 1


def _columns(rows: Sequence[tuple[int, ...]], width: int) -> Array:
    return np.array(rows, int).reshape(-1, width).T


def _whole(weights: Array) -> Array:
    return np.asarray(np.rint(weights), np.float32)


def _count(flags: Array) -> Array:
    """How many are set in each layout."""
    return np.asarray(flags.reshape(-1, flags.shape[-1]).sum(axis=0, dtype=np.uint32), np.float32)
