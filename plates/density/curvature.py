"""The Hessian by differences of the gradient, as a basis in which it is the identity.

A difference is accurate only for a step that is a small part of a standard deviation, which is not known
beforehand. So each direction is rescaled until its curvature is near one, the Hessian is diagonalised, and the
directions that come out nearly flat are measured again, apart from the others. The result owes nothing to units
or offsets.

Vectors have one entry for each coordinate, and a basis is (coordinates, directions).
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

STEP = 1e-4  # of a difference, in deviations
_TRUSTED = 1e-3  # curvatures between this and its inverse are measured well
_REMAINDER = 0.03  # and so is this share of one, after the rest is subtracted
_ROUNDS = 10
_FLAT = 3e10  # a direction this many times longer than its coordinates' own deviations is lost in rounding
_LONG = 1e5  # the same, for one that may seem to curve by error alone, and so is measured until it is sure
_PROBES = 3  # random directions in each round of `Differences.deviations`


@frozen
class Curvature:
    """`basis @ basis.T` inverts the Hessian, with the sign of each eigenvalue dropped."""

    basis: Array
    deviations: Array  # along each coordinate, with the others held
    upward: Array  # the directions of the basis along which the function curves up
    flat: Array  # directions with neither slope nor curvature, which the basis leaves out
    kinked: Array  # the coordinates whose curvature is only a jump in the slope


def relative(directions: Array, deviations: Array) -> Array:
    """In units of each coordinate's own deviation."""
    return np.asarray(directions / np.where(deviations > 0, deviations, np.inf)[:, None])


def _lengths(directions: Array, deviations: Array) -> Array:
    return np.linalg.norm(relative(directions, deviations), axis=0)


def _across(flat: Array, directions: Array, deviations: Array) -> Array:
    """The directions without their parts along the flat ones, on which a climb would wander far."""
    if not flat.size:
        return directions
    unit = flat / _lengths(flat, deviations)
    return (
        directions - unit @ np.linalg.lstsq(relative(unit, deviations), relative(directions, deviations))[0]
    )


def step_along(direction: Array, deviations: Array, slope: Array | float = 0.0) -> float:
    """Longer for a direction in which the coordinates nearly cancel, since the gradient's rounding grows with that.

    It grows with the `slope` too, and where that is steep the peak is so far that a rough curvature will do.
    """
    longest = 100 * max(3 * float(np.linalg.norm(slope * deviations)), 1)
    return STEP * float(np.clip(_lengths(direction[:, None], deviations)[0] / 1e4, 1, longest))


class Differences:
    """Of a log density of so many `observations`. `slope_after(step)` is its gradient, or NaN where it has none.

    No coordinate is given a deviation above its `widest`. Where the function is straight, its slope stands in
    for the curvature, as in the outer-product estimate of Fisher's information.
    """

    def __init__(
        self, slope_after: Callable[[Array], Array], slope: Array, observations: float, widest: Array
    ) -> None:
        self.slope_after, self._slope, self._widest = slope_after, slope, widest
        self._mean_slope = slope / np.sqrt(observations)

    def bend(self, direction: Array, length: float = STEP) -> Array:
        """The negated Hessian times a direction. At the edge of the support, it is taken from the other side."""
        for step in length, -length:
            if np.isfinite(bend := (self._slope - self.slope_after(step * direction)) / step).all():
                break
        return np.asarray(bend + self._mean_slope * (self._mean_slope @ direction))

    def _settled(self, direction: Array, deviations: Array) -> tuple[Array, Array, bool]:
        """The direction at about one deviation's length, its bend, and whether it proved flat instead."""
        for _ in range(_ROUNDS):
            if (length := _lengths(direction[:, None], deviations)[0]) > _FLAT:
                break
            bend = self.bend(direction, step := step_along(direction, deviations, self._slope))
            idle, bend = not bend.any(), bend + direction / self._widest**2
            size = abs(direction @ bend)
            if idle and size > _TRUSTED:
                break
            if not (size or idle):  # a saddle, which curves only in mixed directions
                return direction, bend, False
            if length > _LONG and _TRUSTED < size < 1 / _TRUSTED and not self._repeats(direction, step, bend):
                if size > 0.1:  # the rounding is as large as the curvature should be
                    break
            elif _TRUSTED < size < 1 / _TRUSTED:
                return direction / np.sqrt(size), bend / np.sqrt(size), False
            direction = direction * (np.clip(size**-0.5, 1e-6, 1e4) if np.isfinite(size) else 1e-4)
        else:
            if not idle:  # a kink or an edge, where no length has the right curvature
                return direction, direction / (direction @ direction), False
        return direction, 0 * direction, True

    def _repeats(self, direction: Array, step: float, bend: Array) -> bool:
        """Whether other steps find the same curvature, as they would not if it were rounding."""
        others = (direction @ self.bend(direction, share * step) for share in (0.6, 1.4))
        return all(abs(own / (direction @ bend) - 1) < 0.1 for own in others)

    def _kinked(self, basis: Array, bends: Array) -> Array:
        """For a basis along the coordinates. A kink's apparent curvature fades over a longer step."""
        signs, own = np.random.default_rng(0).choice([-1.0, 1.0], basis.shape[1]), abs(basis).sum(axis=1)
        near, far = own * (bends @ signs), own * self.bend(basis @ signs, 10 * STEP)
        return np.asarray((abs(far - near) > 0.5) & (abs(far - near) < 2) & (own < self._widest / 100))

    def curvature(self, guess: Array) -> Curvature:
        """Over the coordinates for which there is a `guess` at the deviation other than zero."""
        cells, deviations = np.flatnonzero(guess), np.zeros_like(guess)
        weak = np.zeros((len(guess), len(cells)))
        weak[cells, np.arange(len(cells))] = guess[cells]
        basis, flat, signs = weak[:, :0], weak[:, :0], np.zeros(0)
        for turn in range(_ROUNDS):
            bends, lost = np.zeros_like(weak), np.zeros(weak.shape[1], bool)
            for k in range(len(lost)):
                weak[:, k], bends[:, k], lost[k] = self._settled(weak[:, k], deviations)
            if not turn:
                deviations[cells] = np.where(lost, guess[cells], abs(weak).sum(axis=0))
                kinked = self._kinked(weak[:, ~lost], bends[:, ~lost])
            flat, weak, bends = np.hstack([flat, weak[:, lost]]), weak[:, ~lost], bends[:, ~lost]
            long = _lengths(weak, deviations).max(initial=0) > _LONG
            # What the basis explains is taken out of them. It is never mixed with them, which would magnify rounding.
            shared, own = np.nan_to_num(basis.T @ bends), np.nan_to_num(weak.T @ bends)
            heights, axes = np.linalg.eigh((own + own.T) / 2 - shared.T * signs @ shared)
            weak = (weak - basis * signs @ shared) @ (axes / np.sqrt(np.maximum(abs(heights), 1e-10)))
            sizes, lengths = abs(heights), _lengths(weak, deviations)
            trusted = abs(sizes - 1) < 0.1 if long else sizes >= (_REMAINDER if turn else _TRUSTED)
            done = trusted & (lengths <= _FLAT) | (turn + 1 == _ROUNDS) & (lengths < 1 / _TRUSTED)
            basis, weak = np.hstack([basis, weak[:, done]]), weak[:, ~done]
            signs = np.append(signs, np.where(heights[done] < 0, -1.0, 1.0))
            if done.all():
                break
        flat = np.hstack([flat, weak])
        return Curvature(_across(flat, basis, deviations), deviations, signs < 0, flat, kinked)

    def deviations(self, guess: Array) -> Array:
        """For many coordinates: scales that give each row of the Hessian a norm near one (Ruiz's equilibration)."""
        rng, scales = np.random.default_rng(0), guess
        for _ in range(_ROUNDS):
            probes = scales * rng.choice([-1.0, 1.0], (_PROBES, len(scales)))
            norms = np.sqrt(np.mean([(scales * self.bend(probe)) ** 2 for probe in probes], axis=0))
            norms = np.where(np.isfinite(norms), np.where(norms > 0, norms, 1.0), 1e8)
            scales = np.minimum(scales / np.sqrt(norms), self._widest)
            if abs(np.log(norms))[scales < self._widest].max(initial=0) < 5:
                break
        return scales
