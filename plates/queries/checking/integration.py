"""Many one-dimensional integrals at once, by the trapezoid rule after a sinh map about each integrand's peak.

The rule converges geometrically (Trefethen and Weideman, 2014). Arrays have one cell for each integral.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from plates.density.held import possible
from plates.runtime.arrays import Array

_MOST_STEPS = 40  # in search of a peak
_STRAIGHT = 2.0  # deviations within which the nodes are about evenly spaced
_REACH = 9  # nodes on each side at first, which end 90 deviations away
_HALVINGS = 5
_TOLERANCE = 2e-3  # of the mean change in a logarithm when the step is halved; what is left is far less


@np.errstate(all="ignore")
def log_integrals(log: Callable[[Array], Array], start: Array) -> Array:
    """Of exp(`log`), from a (batch, integrals) `start` in its bulk. A column that does not settle is NaN."""
    centre, scale = _peaks(log, start)

    def total(nodes: Array) -> Array:
        offsets, widths = _STRAIGHT * np.sinh(nodes / _STRAIGHT), np.log(np.cosh(nodes / _STRAIGHT))
        terms = (possible(log(centre + scale * x)) + width for x, width in zip(offsets, widths, strict=True))
        return reduce(np.logaddexp, terms)

    found, step = total(np.arange(-_REACH, _REACH + 1.0)), 1.0
    for _ in range(_HALVINGS):
        coarse, step = found, step / 2
        between = total(np.arange(step - _REACH, _REACH, 2 * step)) + np.log(step)
        found = np.logaddexp(coarse - np.log(2), between)
        if (settled := np.nan_to_num(np.abs(found - coarse)).mean(axis=0) < _TOLERANCE).all():
            break
    return np.where(settled, found + np.log(scale), np.nan)


def _peaks(log: Callable[[Array], Array], centre: Array) -> tuple[Array, Array]:
    """Roughly where each is, and its deviation. Three points walk uphill until they enclose it, then close in."""
    scale, done = np.full(centre.shape, 0.5), np.zeros(centre.shape, bool)
    for _ in range(_MOST_STEPS):
        low, middle, high = (possible(log(centre + side * scale)) for side in (-1, 0, 1))
        enclosed, bend = middle >= np.maximum(low, high), np.nan_to_num(2 * middle - low - high, nan=1)
        near = enclosed & (bend > 0.1) & (bend < 10)
        step = np.where(enclosed, np.where(near, (high - low) / 2 / bend, 0), np.sign(high - low))
        centre = np.where(done, centre, centre + scale * step)
        scale = np.where(done, scale, scale * np.where(enclosed, bend.clip(0.1, 100) ** -0.5, 1.5))
        if (done := done | near).all():
            break
    return centre, scale
