"""Many one-dimensional integrals at once, by the trapezoid rule after a sinh map about each integrand's peak.

The rule converges geometrically (Trefethen and Weideman, 2014). Arrays have one cell for each integral.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from plates.density.held import possible
from plates.runtime.arrays import Array

_NEWTON_STEPS = 4
_STRAIGHT = 2.0  # deviations within which the nodes are about evenly spaced
_REACH = 9  # nodes on each side at first, which end 90 deviations away
_HALVINGS = 5
_TOLERANCE = 2e-3  # of the mean change in a logarithm when the step is halved; what is left is far less


@np.errstate(all="ignore")
def log_integrals(log: Callable[[Array], Array], start: Array) -> Array:
    """Of exp(`log`), from a (batch, integrals) `start` in its bulk. A column that does not settle is NaN."""
    centre, scale = start, np.full(start.shape, 0.3)
    for _ in range(_NEWTON_STEPS):
        low, middle, high = (possible(log(centre + side * scale)) for side in (-1, 0, 1))
        bend = np.clip(2 * middle - low - high, 0.1, 1e4)
        shift = np.clip((high - low) / 2 / bend, -2 / np.sqrt(bend), 2 / np.sqrt(bend))
        centre = centre + scale * np.where(np.isfinite(high - low), shift, 0)
        scale = scale / np.sqrt(np.nan_to_num(bend, nan=1))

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
