"""The nodes of a quadrature grid, and the probability of an event whose boundary passes between them.

Adding up the weights on one side of a boundary is only accurate to first order. `Nodes.cuts` finds where
the boundary crosses each line of nodes, and corrects the sum by sinc interpolation of the density.
"""

from __future__ import annotations

from dataclasses import field
from functools import cache, cached_property

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_WINDOW = 24  # nodes on each side that the density between two nodes is interpolated from
_AROUND = np.arange(-2, 4)  # those that a quantity is interpolated from


@frozen(eq=False)
class Cuts:
    """Each crossing lies `fraction` of the way from node `before` to the next one along an axis, `after`.

    The nodes' weights put too little mass before it, by `transfer`, and too much after it.
    """

    before: Array
    after: Array
    fraction: Array
    transfer: Array


@frozen(eq=False)
class Nodes:
    """Each patch has coordinates of its own. The density is smooth along all but the first `counts` axes.

    A coarser grid has its `members` among the nodes of the finer, `stride` apart, and its `share` of their total.
    """

    coordinates: Array
    patches: Array
    weights: Array
    counts: int
    members: Array | slice = field(default_factory=lambda: slice(None))
    stride: int = 1
    share: float = 1.0
    _lines: dict[int, tuple[Array, Array]] = field(default_factory=dict, init=False, repr=False)

    @property
    def axes(self) -> range:
        return range(self.counts, self.coordinates.shape[1])

    @cached_property
    def coarser(self) -> list[Nodes]:
        """Two grids within this one, whose answers differ from its own by more than its error."""
        found, smooth = [], np.arange(self.coordinates.shape[1]) >= self.counts
        for stride, offset in ((2, 0), (3, 0) if len(self.axes) == 1 else (2, 1)) if self.axes else ():
            members = np.flatnonzero((self.coordinates[:, smooth] % stride == offset).all(axis=1))
            coordinates = self.coordinates[members] // np.where(smooth, stride, 1)
            total = float(self.weights[members].sum())
            weights, share = self.weights[members] / (total or 1), total * stride ** len(self.axes)
            found.append(
                Nodes(coordinates, self.patches[members], weights, self.counts, members, stride, share)
            )
        return found

    def lines(self, axis: int) -> tuple[Array, Array]:
        """The nodes in order along an axis, and the number of the unbroken run that each is in."""
        if axis not in self._lines:
            table = np.column_stack(
                [self.coordinates[:, axis], np.delete(self.coordinates, axis, 1), self.patches]
            )
            order = np.lexsort(table.T)
            broken = (np.diff(table[order], axis=0) != np.eye(table.shape[1])[0]).any(axis=1)
            self._lines[axis] = order, np.concatenate([[0], np.cumsum(broken)])
        return self._lines[axis]

    @np.errstate(all="ignore")
    def variation(self, values: Array, axis: int) -> Array:
        """How much of the mass lies where each column of (nodes, columns) changes along an axis."""
        order, runs = self.lines(axis)
        steps = np.nan_to_num(np.abs(np.diff(values[order] * 1.0, axis=0)), posinf=0.0)
        return np.asarray((self.weights[order[1:]] * (runs[1:] == runs[:-1])) @ steps)

    @np.errstate(all="ignore")
    def cuts(self, margins: Array, axis: int) -> Cuts:
        """Where any column of (nodes, columns) passes zero, in order along the axis."""
        order, runs = self.lines(axis)
        margins = margins[order]
        above = margins > 0
        at, columns = np.nonzero((above[1:] != above[:-1]) & (runs[1:] == runs[:-1])[:, None])

        def near(offsets: Array) -> tuple[Array, Array]:
            places = at[:, None] + offsets
            inside = np.clip(places, 0, len(runs) - 1)
            return inside, (inside == places) & (runs[inside] == runs[at, None])

        places, present = near(_AROUND)
        fraction = _zero_between(np.where(present, margins[places, columns[:, None]], np.nan))
        places, present = near(np.arange(1 - _WINDOW, _WINDOW + 1))
        series = _transfers() @ (self.weights[order[places]] * present).T
        transfer = chebyshev.chebval(2 * fraction - 1, series, tensor=False)
        ranked = np.lexsort((fraction, at))
        return Cuts(order[at[ranked]], order[at[ranked] + 1], fraction[ranked], transfer[ranked])

    @np.errstate(all="ignore")
    def doubt(self, margins: Array, axis: int) -> float:
        """The mass where a column turns back so near zero that it may cross it twice between nodes."""
        order, runs = self.lines(axis)
        margins = margins[order]
        own = margins[1:-1]
        rises = np.stack([margins[:-2] - own, margins[2:] - own]) * np.sign(own)
        turning = (
            (rises.min(axis=0) >= 0) & (np.abs(own) < rises.max(axis=0)) & (runs[2:] == runs[:-2])[:, None]
        )
        return float((self.weights[order[1:-1]] @ turning).max(initial=0))


def _zero_between(values: Array) -> Array:
    """Between the middle two of each row, by the polynomial through the row if that bears out the straight line."""
    middle = -_AROUND[0]
    straight = np.nan_to_num(values[:, middle] / (values[:, middle] - values[:, middle + 1]), nan=0.5)
    coefficients = _interpolation() @ values.T
    slopes, fraction = coefficients[1:] * np.arange(1, len(_AROUND))[:, None], straight
    for _ in range(4):
        fraction = fraction - (
            polynomial.polyval(fraction, coefficients, tensor=False)
            / polynomial.polyval(fraction, slopes, tensor=False)
        )
    return np.asarray(np.where(np.abs(fraction - straight) < 0.3, fraction.clip(0, 1), straight))


@cache
def _interpolation() -> Array:
    return np.linalg.inv(polynomial.polyvander(_AROUND, len(_AROUND) - 1))


@cache
def _transfers() -> Array:
    """Chebyshev series in a cut's fraction for each nearby node's part in the transfer.

    The density between nodes is their sinc series, which is as accurate as the trapezoid rule on every other node.
    """
    offsets, xs = np.arange(1 - _WINDOW, _WINDOW + 1), chebyshev.chebpts1(15)
    distances = (xs[:, None] + 1) / 2 - offsets
    kernel = np.sinc(distances) * np.exp(-((distances * 6.5 / _WINDOW) ** 2) / 2)
    series = chebyshev.chebint(chebyshev.chebfit(xs, kernel, len(xs) - 1), lbnd=-1, scl=0.5)
    pieces = series.sum(axis=0)  # the kernel's integral over each unit interval, the last interval first
    series[0] += np.cumsum(pieces[::-1])[::-1] - pieces - (offsets <= 0) * pieces.sum()
    return np.asarray(series / pieces.sum())
