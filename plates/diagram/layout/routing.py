"""Routes for edges: straight, or with the smallest bend that clears every other node and label."""

from __future__ import annotations

import cmath
import heapq
import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

import numpy as np

from plates.arrays import Array
from plates.diagram.figure import Edge
from plates.diagram.geometry import Box, Path, cubic_from_quadratic, line, sample, split_curve
from plates.diagram.scene import Body, Link

_CLEARANCE = 6.0
_BENDS = (10, 16, 22, 28, 34, 42, 50, 60, 72, 86)  # how far the middle of a curve leaves the straight line
_APART = 16  # the least bend of a second edge between the same nodes
_TURN = 8.0  # how far before a detour's corner it starts to round


class Obstacles:
    """The nodes' shapes in order, and then labels."""

    def __init__(self, bodies: Sequence[Body], labels: Sequence[Box] = ()) -> None:
        boxes = [body.box for body in bodies] + list(labels)
        self.centres = np.array([box.centre for box in boxes])
        self._halves = np.array([box.size / 2 for box in boxes])
        self._halves[len(bodies) :] -= 2 + 2j  # an edge may pass closer to a label
        self._round = np.array([body.shape == "ellipse" for body in bodies] + [False] * len(labels))

    def near(self, points: Array, ends: Sequence[int], margin: float = _CLEARANCE) -> Array:
        """Those that the points' bounding box comes near, other than `ends`."""
        low, high = (
            complex(points.real.min(), points.imag.min()),
            complex(points.real.max(), points.imag.max()),
        )
        offset, reach = self.centres - (low + high) / 2, self._halves + (high - low) / 2
        close = (np.abs(offset.real) < reach.real + margin) & (np.abs(offset.imag) < reach.imag + margin)
        close[list(ends)] = False
        return np.flatnonzero(close)

    def hit(self, path: Path, ends: Sequence[int], margin: float = _CLEARANCE) -> int:
        """How many the path comes within `margin` of."""
        near = self.near(np.array([point for _, points in path for point in points]), ends, margin)
        if not len(near):
            return 0
        offset = sample(path)[:, None] - self.centres[near]
        x = np.abs(offset.real) / (self._halves.real[near] + margin)
        y = np.abs(offset.imag) / (self._halves.imag[near] + margin)
        return int((np.where(self._round[near], x * x + y * y, np.maximum(x, y)) < 1).any(axis=0).sum())

    def corners(self, chosen: Array, margin: float) -> Array:
        half = self._halves[chosen] + complex(margin, margin)
        return np.concatenate(
            [self.centres[chosen] + reach for reach in (half, -half, half.conj(), -half.conj())]
        )


def route_edges(
    edges: Sequence[Edge], bodies: Sequence[Body], labels: Sequence[Box], suggested: Mapping[int, Path]
) -> list[Link]:
    """`suggested` holds, for some edges, a route from centre to centre to try before any other bend."""
    obstacles = Obstacles(bodies, labels)
    taken: dict[frozenset[int], list[complex]] = {}  # the middles of the routes between each pair
    links = []
    for number, edge in enumerate(edges):
        ends = edge.source, edge.target
        others = taken.setdefault(frozenset(ends), [])
        start, end = bodies[edge.source].box.centre, bodies[edge.target].box.centre
        for options in _routes(start, end, bodies[edge.source].box, suggested.get(number)):
            clear = [
                path
                for path in options
                if all(abs(_middle(path) - other) >= _APART - 2 for other in others)
                and not obstacles.hit(path, ends)
            ]
            if clear:
                path = (
                    clear[0]
                    if len(clear) == 1
                    else min(clear, key=lambda path: _crowding(path, edge, edges, obstacles))
                )
                break
        else:
            path = _detour(obstacles, ends)
        others.append(_middle(path))
        links.append(Link(edge, _trimmed(path, bodies[edge.source], bodies[edge.target])))
    return links


def _middle(path: Path) -> complex:
    controls = (path[0][1][0], *(point for _, points in path[1:] for point in points))
    return split_curve(controls, 0.5)[1][0] if len(path) == 2 else controls[len(controls) // 2]


def _routes(start: complex, end: complex, source: Box, suggested: Path | None) -> Iterator[list[Path]]:
    """Sets of equally good routes, best first."""
    if start == end:
        reach = abs(source.size) + 24
        headings = (cmath.rect(reach, math.pi * eighth / 4) for eighth in (6, 7, 5, 0, 4, 2, 1, 3))
        turn = cmath.rect(1, 0.55)
        yield [(("M", (start,)), ("C", (start + way / turn, start + way * turn, start))) for way in headings]
        return
    yield [line(start, end)]
    if suggested:
        yield [suggested]
    normal = (end - start) / abs(end - start) * -1j
    for bend in _BENDS:
        for near, far in ((0.3, 0.7), (0.08, 0.92)):  # an arc, then one with squarer shoulders
            controls = start + (end - start) * near, start + (end - start) * far
            yield [
                (("M", (start,)), ("C", (controls[0] + push, controls[1] + push, end)))
                for push in (normal * bend * 4 / 3, -normal * bend * 4 / 3)
            ]


def _crowding(path: Path, edge: Edge, edges: Sequence[Edge], obstacles: Obstacles) -> int:
    """How many other edges, taken as straight, the path crosses, and how many nodes it passes close to."""
    ends = np.array([(other.source, other.target) for other in edges])
    ends = ends[~np.isin(ends, (edge.source, edge.target)).any(axis=1) & (ends[:, 0] != ends[:, 1])]
    start, end = obstacles.centres[ends.T]
    relative = (sample(path, 12)[:, None] - start) / (end - start)  # each other edge runs from 0 to 1
    crosses = ((relative.imag[1:] > 0) != (relative.imag[:-1] > 0)) & (np.abs(relative.real[1:] - 0.5) < 0.5)
    return 2 * int(crosses.sum()) + obstacles.hit(path, (edge.source, edge.target), 3 * _CLEARANCE)


def _detour(obstacles: Obstacles, ends: tuple[int, int]) -> Path:
    """The shortest way from corner to corner round the obstacles, by A* search."""
    terminals = obstacles.centres[list(ends)]
    near = obstacles.near(terminals, ends, margin=150)
    points = np.concatenate([terminals, obstacles.corners(near, _CLEARANCE + 3)])
    remaining = np.abs(points - points[1])
    pending: list[tuple[float, float, int, tuple[int, ...]]] = [(0.0, 0.0, 0, ())]
    reached: set[int] = set()
    while pending:
        _, length, point, before = heapq.heappop(pending)
        if point in reached or (before and obstacles.hit(line(points[before[-1]], points[point]), ends)):
            continue
        if point == 1:
            return _rounded([complex(points[k]) for k in (*before, point)])
        reached.add(point)
        lengths = length + np.abs(points - points[point]) + _TURN
        for other in np.argsort(lengths + remaining, kind="stable").tolist():
            if other not in reached:
                heapq.heappush(
                    pending, (lengths[other] + remaining[other], lengths[other], other, (*before, point))
                )
    return line(*map(complex, terminals))


def _rounded(points: Sequence[complex]) -> Path:
    path: Path = (("M", (points[0],)),)
    for before, corner, after in zip(points, points[1:], points[2:], strict=False):
        into, out = (
            corner + (other - corner) * min(0.5, 2 * _TURN / (abs(other - corner) or 1))
            for other in (before, after)
        )
        path += (("L", (into,)), ("C", cubic_from_quadratic(into, corner, out)))
    return (*path, ("L", (points[-1],)))


def _trimmed(path: Path, source: Body, target: Body) -> Path:
    """The part of a path from centre to centre that lies outside both bodies."""
    curves = [(before[1][-1], *segment[1]) for before, segment in pairwise(path)]
    if source is target:
        curves = list(split_curve(curves[0], 0.5))
    for body in (source, target):
        while len(curves) > 1 and _inside(body, curves[0][-1]):
            del curves[0]
        inside, outside = 0.0, 1.0
        for _ in range(18):
            t = (inside + outside) / 2
            inside, outside = (t, outside) if _inside(body, split_curve(curves[0], t)[1][0]) else (inside, t)
        curves[0] = split_curve(curves[0], outside)[1]
        curves = [curve[::-1] for curve in reversed(curves)]
    return (("M", curves[0][:1]), *(("L" if len(curve) == 2 else "C", curve[1:]) for curve in curves))


def _inside(body: Body, point: complex) -> bool:
    offset, size = point - body.box.centre, body.box.size
    x, y = abs(offset.real) / size.real, abs(offset.imag) / size.imag
    return (math.hypot(x, y) if body.shape == "ellipse" else max(x, y)) < 0.5
