"""What edges must keep clear of."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plates.diagram.geometry import Box, Path, is_straight, sample
from plates.diagram.scene import NodeBody
from plates.runtime.arrays import Array

CLEARANCE = 6.0
_CHORD = 14.0  # a curve is tested as straight pieces of about this length


class Obstacles:
    """The nodes' shapes in order, and then labels. `work` counts the effort spent on tests so far."""

    def __init__(self, bodies: Sequence[NodeBody], labels: Sequence[Box] = ()) -> None:
        boxes = [body.box for body in bodies] + list(labels)
        self.centres = np.array([box.centre for box in boxes])
        self.work = 0
        self._halves = np.array([box.size / 2 for box in boxes])
        self._round = np.array(
            [body.shape in ("ellipse", "diamond") for body in bodies] + [False] * len(labels)
        )
        self._margins = np.array([1.0] * len(bodies) + [0.6] * len(labels))  # edges may pass closer to labels

    def near(self, points: Array, ends: Sequence[int], margin: float = CLEARANCE) -> Array:
        """Those that the points' bounding box comes near, other than `ends`."""
        low = complex(points.real.min(), points.imag.min())
        high = complex(points.real.max(), points.imag.max())
        offset, reach = self.centres - (low + high) / 2, self._halves + (high - low) / 2
        close = (np.abs(offset.real) < reach.real + margin) & (np.abs(offset.imag) < reach.imag + margin)
        close[list(ends)] = False
        return np.flatnonzero(close)

    def hit(self, path: Path, ends: Sequence[int], margin: float = CLEARANCE) -> int:
        """How many the path comes within `margin` of."""
        points = sample(path, np.inf if is_straight(path) else _CHORD)
        near = self.near(points, ends, margin)
        self.work += 2000 + len(points) * len(near)
        if not len(near):
            return 0
        # In units that make each obstacle the unit circle or the square around it.
        offset = points[:, None] - self.centres[near]
        half = self._halves[near] + margin * (1 + 1j) * self._margins[near]
        x, y = offset.real / half.real, offset.imag / half.imag
        dx, dy, x, y = np.diff(x, axis=0), np.diff(y, axis=0), x[:-1], y[:-1]
        t = np.clip(-(x * dx + y * dy) / (dx * dx + dy * dy + 1e-12), 0, 1)
        in_circle = np.hypot(x + t * dx, y + t * dy) < 1
        in_square = (np.abs(x + dx / 2) < 1 + np.abs(dx) / 2) & (np.abs(y + dy / 2) < 1 + np.abs(dy) / 2)
        in_square &= np.abs(x * dy - y * dx) < np.abs(dx) + np.abs(dy)
        return int(np.where(self._round[near], in_circle, in_square).any(axis=0).sum())

    def corners(self, chosen: Array, margin: float) -> Array:
        half = self._halves[chosen] + complex(margin, margin)
        ways = half, -half, half.conj(), -half.conj()
        return np.concatenate([self.centres[chosen] + way for way in ways])
