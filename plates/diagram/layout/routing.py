"""Routes for edges: straight, or with the smallest bend that clears every other node and label."""

from __future__ import annotations

import cmath
import heapq
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from plates.diagram.figure.figure import Edge
from plates.diagram.geometry import (
    Box,
    Path,
    cubic_from_quadratic,
    is_straight,
    line,
    sample,
    split_curve,
    trimmed,
)
from plates.diagram.layout.obstacles import CLEARANCE, Obstacles
from plates.diagram.scene import Connector, NodeBody

_SQUEEZE = 1.5  # the clearance of a suggested route, which keeps its own distance
_BENDS = (10, 16, 22, 28, 34, 42, 50, 60, 72, 86)  # how far the middle of a curve leaves the straight line
_ARCH = 28  # the least bend of an edge that is curved by custom
_APART = 14  # between the middles of two edges that join the same nodes
_TURN = 8.0  # half of how far before a detour's corner it starts to round
_NEXT_CORNERS = 32  # that a detour tries from each corner
_WORK = 6e7  # of `Obstacles`, after which no more bends are tried: a few seconds


def route_edges(
    edges: Sequence[Edge[int]],
    bodies: Sequence[NodeBody],
    labels: Sequence[Box],
    suggested: Mapping[Edge[int], Path],
) -> tuple[list[Connector], int]:
    """The connectors, and how many of them found no clear route in the time allowed.

    `suggested` holds, for some edges, a route from centre to centre to try before any other bend.
    """
    router = _Router(edges, bodies, Obstacles(bodies, labels))
    connectors, blocked = [], 0
    for edge in edges:
        source, target = bodies[edge.source], bodies[edge.target]
        path = router.route((edge.source, edge.target), suggested.get(edge), arched=edge.kind == "bidirected")
        blocked += path is None
        path = path or suggested.get(edge) or line(source.box.centre, target.box.centre)
        connectors.append(Connector(edge, trimmed(path, source.contains, target.contains)))
    return connectors, blocked


class _Router:
    def __init__(self, edges: Sequence[Edge[int]], bodies: Sequence[NodeBody], obstacles: Obstacles) -> None:
        self._bodies, self._obstacles = bodies, obstacles
        pairs = [(edge.source, edge.target) for edge in edges if edge.source != edge.target]
        self._pairs = np.array(pairs, int).reshape(-1, 2)
        self._middles: dict[frozenset[int], list[complex]] = {}  # of the routes so far between two nodes
        self._bulges: dict[int, list[complex]] = {}  # of the bent routes so far into each node

    def route(self, ends: tuple[int, int], suggested: Path | None, arched: bool) -> Path | None:
        source, target = (self._bodies[end].box for end in ends)
        if ends[0] == ends[1]:
            loops = _loops(source)
            return self._best(loops, ends) or loops[0]
        path = None if arched else self._best([line(source.centre, target.centre)], ends)
        least = _ARCH if arched else 0
        if path is None and suggested and not arched:
            path = self._best([suggested], ends, _SQUEEZE)
        if path is None and self._obstacles.work < _WORK:
            bent = (self._best(arcs, ends) for arcs in _arcs(source.centre, target.centre, least))
            path = next(filter(None, bent), None) or _detour(self._obstacles, ends)
        return path

    def _best(self, options: list[Path], ends: tuple[int, int], margin: float = CLEARANCE) -> Path | None:
        """The least crowded of the options that are clear, which is then taken."""
        taken = self._middles.setdefault(frozenset(ends), [])
        apart = (path for path in options if all(abs(_middle(path) - other) >= _APART for other in taken))
        clear = [path for path in apart if not self._obstacles.hit(path, ends, margin)]
        if not clear:
            return None
        best = clear[0] if len(clear) == 1 else min(clear, key=lambda path: self._crowding(path, ends))
        taken.append(_middle(best))
        if not is_straight(best):
            self._bulges.setdefault(ends[1], []).append(_bulge(best))
        return best

    def _crowding(self, path: Path, ends: tuple[int, int]) -> int:
        """How many other edges, taken as straight, the path crosses, and how many nodes and bends it comes near."""
        start, end = self._obstacles.centres[self._pairs[~np.isin(self._pairs, ends).any(axis=1)].T]
        relative = (sample(path, 12)[:, None] - start) / (end - start)  # each other edge runs from 0 to 1
        above = relative.imag > 0
        self._obstacles.work += relative.size
        crosses = (above[1:] != above[:-1]) & (np.abs(relative.real[1:] - 0.5) < 0.5)
        alongside = sum(
            (bulge * _bulge(path).conjugate()).real > 0 for bulge in self._bulges.get(ends[1], ())
        )
        return 2 * int(crosses.sum()) + 3 * alongside + self._obstacles.hit(path, ends, 3 * CLEARANCE)


def _middle(path: Path) -> complex:
    controls = (path[0][1][0], *(point for _, points in path[1:] for point in points))
    return split_curve(controls, 0.5)[1][0] if len(path) == 2 else controls[len(controls) // 2]


def _bulge(path: Path) -> complex:
    return _middle(path) - (path[0][1][0] + path[-1][1][-1]) / 2


def _loops(box: Box) -> list[Path]:
    ways = (cmath.rect(abs(box.size) + 24, math.pi * eighth / 4) for eighth in (6, 7, 5, 0, 4, 2, 1, 3))
    turn, centre = cmath.rect(1, 0.55), box.centre
    halves = (split_curve((centre, centre + way / turn, centre + way * turn, centre), 0.5) for way in ways)
    return [(("M", (centre,)), ("C", out[1:]), ("C", back[1:])) for out, back in halves]


def _arcs(start: complex, end: complex, least: float) -> Iterator[list[Path]]:
    """Pairs of mirrored curves, the flattest first."""
    normal = (end - start) / abs(end - start) * -1j
    for bend in (bend for bend in _BENDS if bend >= least):
        for inset in (0.3, 0.08):  # an arc, then one with squarer shoulders
            first, second = start + (end - start) * inset, end - (end - start) * inset
            yield [
                (("M", (start,)), ("C", (first + push, second + push, end)))
                for push in (normal * bend * 4 / 3, -normal * bend * 4 / 3)
            ]


def _detour(obstacles: Obstacles, ends: tuple[int, int]) -> Path | None:
    """A short way round the obstacles, by weighted A* search on the visibility graph of their corners."""
    terminals = obstacles.centres[list(ends)]
    points = np.concatenate(
        [terminals, obstacles.corners(obstacles.near(terminals, ends, 120), CLEARANCE + 3)]
    )
    remaining = 1.5 * np.abs(points - points[1])
    pending: list[tuple[float, float, int, tuple[int, ...]]] = [(0.0, 0.0, 0, ())]
    reached: set[int] = set()
    while pending and obstacles.work < _WORK:
        _, length, point, before = heapq.heappop(pending)
        if point in reached or (before and obstacles.hit(line(points[before[-1]], points[point]), ends)):
            continue
        if point == 1:
            return _rounded([complex(points[k]) for k in (*before, point)])
        reached.add(point)
        lengths = length + np.abs(points - points[point]) + _TURN
        for other in {1, *np.argsort(lengths, kind="stable")[:_NEXT_CORNERS].tolist()} - reached:
            way = lengths[other], other, (*before, point)
            heapq.heappush(pending, (lengths[other] + remaining[other], *way))
    return None


def _rounded(points: Sequence[complex]) -> Path:
    path: Path = (("M", (points[0],)),)
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        into, out = (
            corner + (other - corner) * min(0.5, 2 * _TURN / (abs(other - corner) or 1))
            for other in (before, after)
        )
        path += (("L", (into,)), ("C", cubic_from_quadratic(into, corner, out)))
    return (*path, ("L", (points[-1],)))
