"""Points, boxes and curves. A point is a complex number, with y growing downwards."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

# A command of SVG's paths (M, L, Q, C or Z) and its points.
Segment: TypeAlias = tuple[str, tuple[complex, ...]]
Path: TypeAlias = tuple[Segment, ...]


@frozen
class Box:
    left: float
    top: float
    right: float
    bottom: float

    @staticmethod
    def at(centre: complex, size: complex) -> Box:
        low, high = centre - size / 2, centre + size / 2
        return Box(low.real, low.imag, high.real, high.imag)

    @staticmethod
    def around(points: Iterable[complex]) -> Box:
        listed = list(points) or [0j]
        xs, ys = [point.real for point in listed], [point.imag for point in listed]
        return Box(min(xs), min(ys), max(xs), max(ys))

    @staticmethod
    def enclosing(boxes: Iterable[Box]) -> Box:
        return Box.around(corner for box in boxes for corner in box.corners[::2])

    @property
    def centre(self) -> complex:
        return complex(self.left + self.right, self.top + self.bottom) / 2

    @property
    def size(self) -> complex:
        return complex(self.right - self.left, self.bottom - self.top)

    @property
    def corners(self) -> tuple[complex, ...]:
        """Clockwise from the top left."""
        return (
            complex(self.left, self.top),
            complex(self.right, self.top),
            complex(self.right, self.bottom),
            complex(self.left, self.bottom),
        )

    def moved(self, offset: complex) -> Box:
        return Box.at(self.centre + offset, self.size)

    def grown(self, margin: float) -> Box:
        return Box(self.left - margin, self.top - margin, self.right + margin, self.bottom + margin)

    def meets(self, other: Box) -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom

    def covers(self, points: Array) -> Array:
        offset, half = points - self.centre, self.size / 2
        return np.asarray((np.abs(offset.real) < half.real) & (np.abs(offset.imag) < half.imag))

    def holds(self, other: Box) -> bool:
        across = self.left <= other.left and other.right <= self.right
        return across and self.top <= other.top and other.bottom <= self.bottom


def line(*points: complex) -> Path:
    return (("M", points[:1]), *(("L", (point,)) for point in points[1:]))


def is_straight(path: Path) -> bool:
    return len(path) == 2 and path[1][0] == "L"


def polygon(*points: complex) -> Path:
    return (*line(*points), ("Z", ()))


def cubic_from_quadratic(start: complex, control: complex, end: complex) -> tuple[complex, complex, complex]:
    return (start + 2 * control) / 3, (end + 2 * control) / 3, end


def _point_at(controls: Sequence[complex], t: Any) -> Any:
    """On a line or a cubic."""
    if len(controls) == 2:
        return controls[0] * (1 - t) + controls[1] * t
    a, b, c, d = controls
    return (a * (1 - t) + 3 * b * t) * (1 - t) ** 2 + (3 * c * (1 - t) + d * t) * t**2


def sample(path: Path, spacing: float = 3.0) -> Array:
    """Points along an open path of lines and cubics, both ends included, about `spacing` apart."""
    pieces = [np.array(path[0][1])]
    for _, points in path[1:]:
        controls = [complex(pieces[-1][-1]), *points]
        count = int(np.abs(np.diff(controls)).sum() / spacing) + 1
        t = np.arange(1, count + 1) / count
        pieces.append(_point_at(controls, t))
    return np.concatenate(pieces)


def ruler(path: Path) -> tuple[float, Callable[[float], tuple[complex, complex]]]:
    """An open path's length, and a function from a distance along it to the point and the unit heading there."""
    points = sample(path)
    travelled = np.concatenate([[0], np.cumsum(np.abs(np.diff(points)))])

    def at(distance: float) -> tuple[complex, complex]:
        behind, here, ahead = np.interp([distance - 1, distance, distance + 1], travelled, points).tolist()
        return here, (ahead - behind) / (abs(ahead - behind) or 1)

    return travelled[-1], at


def split_curve(controls: tuple[complex, ...], t: float) -> tuple[tuple[complex, ...], tuple[complex, ...]]:
    """The control points of a Bézier curve before and after parameter `t`, by de Casteljau's algorithm."""
    before, after = [], []
    while controls:
        before.append(controls[0])
        after.append(controls[-1])
        controls = tuple(a + (b - a) * t for a, b in pairwise(controls))
    return tuple(before), tuple(reversed(after))


def trimmed(path: Path, at_start: Callable[[complex], bool], at_end: Callable[[complex], bool]) -> Path:
    """An open path without its first points, for which `at_start` holds, and likewise its last."""
    curves = [(before[1][-1], *segment[1]) for before, segment in pairwise(path)]
    for cut in (at_start, at_end):
        while len(curves) > 1 and cut(curves[0][-1]):
            del curves[0]
        inside, outside = 0.0, float(cut(curves[0][0]))
        while outside - inside > 4e-6:
            t = (inside + outside) / 2
            inside, outside = (t, outside) if cut(_point_at(curves[0], t)) else (inside, t)
        curves[0] = split_curve(curves[0], outside)[1]
        curves = [curve[::-1] for curve in reversed(curves)]
    return (("M", curves[0][:1]), *(("L" if len(curve) == 2 else "C", curve[1:]) for curve in curves))


def number(value: float, places: int = 2) -> str:
    """As short as possible, and never "-0"."""
    text = f"{value:.{places}f}".rstrip("0").rstrip(".")
    return "0" if text == "-0" else text
