"""Climbing to a maximum by L-BFGS (Nocedal and Wright, 2006, chapter 7), for fits and most probable values alike.

Its first guess at the Hessian is measured, and measured again whenever the climb is slow or seems to have ended,
so that neither the units nor the offsets of the coordinates matter. Vectors have one entry for each coordinate.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Generic, Protocol, TypeVar

import numpy as np

from plates.density.curvature import Curvature, Differences, relative
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_FEW = 12  # coordinates, whose whole Hessian costs no more than that estimate
_MEMORY = 30, 10  # pairs of steps and changes of gradient; fewer for many coordinates
_MANY = 10_000
_HALVINGS = 40
_SWEEPS = 10  # over the coordinates, between measurements
_ROUNDING = 1e-14  # of a value, relative to its size
_LONGEST_MOVE = 3.0  # of a logarithm in one step, so that no probability is driven to zero by a guess
_WIDEST = 1e3  # deviation of a logarithm: one with less curvature is at the edge of its range
_AT_WALL = 1e-9  # of a coordinate's size
_SLIGHT = 1e-3  # a gain, and a move relative to the position
_MOST_RIDGES = 3  # curved ones that are looked for
_WEAK = 30.0  # a direction this many times longer than its coordinates' own deviations may be a ridge


class Place(Protocol):
    @property
    def value(self) -> float: ...


P = TypeVar("P", bound=Place)


class Surface(ABC, Generic[P]):
    """A log density of so many `observations`. The `logged` coordinates are logarithms or logits."""

    @property
    @abstractmethod
    def observations(self) -> float: ...

    @property
    @abstractmethod
    def logged(self) -> Array: ...

    @property
    def most_measured(self) -> int:
        """Coordinates, beyond which only the Hessian's diagonal is estimated."""
        return 400

    @abstractmethod
    def position(self, place: P) -> Array: ...

    @abstractmethod
    def after(self, place: P, step: Array) -> P: ...

    @abstractmethod
    def slope(self, place: P) -> Array: ...

    def deviations(self, place: P) -> Array:
        """One over the root of each coordinate's curvature: NaN if it is not known, and zero to hold it."""
        return np.full(len(self.logged), np.nan)

    def modelled(self, place: P) -> tuple[Array, Metric[P]] | None:
        """The deviations and a guess at the Hessian, if its form is known so that nothing need be measured."""
        return None

    def redundant(self, place: P) -> Array:
        """Coordinates that the others can stand in for."""
        return np.zeros(len(self.logged), bool)

    def straightened(self, place: P, deviations: Array) -> Surface[P]:
        """With the logarithms that have tight `deviations` replaced by their values' ratios to those at `place`."""
        return self

    def restrained(self, step: Array) -> Array:
        return np.where(self.logged, np.clip(step, -_LONGEST_MOVE, _LONGEST_MOVE), step)

    def slope_after(self, place: P, step: Array) -> Array:
        other = self.after(place, step)
        return self.slope(other) if np.isfinite(other.value) else step * np.nan

    def differences(self, place: P) -> Differences:
        widest = np.where(self.logged, _WIDEST, np.inf)
        return Differences(partial(self.slope_after, place), self.slope(place), self.observations, widest)

    def measured_deviations(self, place: P, guess: Array | None = None) -> Array:
        """With an estimate of those that are not known."""
        unknown = np.isnan(known := self.deviations(place))
        if not unknown.any():
            return known
        guess = self.guessed_deviations(place) if guess is None else guess
        return np.where(unknown, self.differences(place).deviations(guess * unknown), known)

    def guessed_deviations(self, place: P) -> Array:
        sizes = np.where(self.logged | (self.position(place) == 0), 1.0, abs(self.position(place)))
        return np.asarray(sizes / np.sqrt(self.observations))


@frozen
class Sloped:
    position: Array
    value: float
    slope: Array


class PlainSurface(Surface[Sloped]):
    """A function that gives its value and its slope together."""

    @abstractmethod
    def at(self, position: Array) -> Sloped: ...

    def position(self, place: Sloped) -> Array:
        return place.position

    def after(self, place: Sloped, step: Array) -> Sloped:
        return self.at(place.position + step)

    def slope(self, place: Sloped) -> Array:
        return place.slope


@frozen
class Ending:
    """How a climb ended. The arrays are None unless it was checked."""

    converged: bool
    newton: Array | None = None  # the step that would come next
    deviations: Array | None = None
    ridge: Array | None = None  # the coordinates in which other places, as high as this one, differ from it
    shape: Curvature | None = None  # the Hessian there, if it is exact
    walled: Array | None = None  # the coordinates that rest against an end of the support


def noise(place: Place) -> float:
    return _ROUNDING * abs(place.value)


def climb(
    surface: Surface[P], place: P, tolerance: float, checked: bool = False
) -> Generator[P, None, Ending]:
    """Each place on the way, until the gain still to come is below the `tolerance`.

    If `checked`, the end is judged by the whole Hessian: by Newton's decrement, and by any upward curve.
    """
    usual, guess = surface, surface.guessed_deviations(place)
    first = True
    while True:
        if modelled := surface.modelled(place):
            (deviations, metric), shape, provisional = modelled, None, False
        else:
            deviations, shape, provisional = _measured(surface, place, guess, first, checked)
            metric = _metric(surface, deviations, shape)
        guess = np.where(deviations > 0, deviations, guess)
        # Measuring again takes about a step for each coordinate.
        renewable = shape or np.isnan(surface.deviations(place)).any()
        patience = 2 * min(len(guess), surface.most_measured) + 10 if renewable else None
        start, steps = place, 0
        for place in islice(_quasi_newton(surface, start, tolerance, metric), patience):
            steps += 1
            yield place
        rounding = noise(place) + 1e-15 * relative(abs(surface.position(place))[:, None], deviations).sum()
        least = max(tolerance, rounding)
        fresh = shape is not None and not first and _hardly_moved(surface, start, place, deviations)
        unsettled = place.value - start.value > least and (steps == patience or (checked and not fresh))
        # A ridge that is straight in some values would be a narrow curve in their logarithms.
        following = usual.straightened(place, guess)
        if not (unsettled or provisional or (first and following is not usual)):
            newton = metric(place)(slope := surface.slope(place))
            level = bool(slope @ newton < max(1e3 * tolerance, 1e4 * noise(place), 100 * rounding))
            if not (checked and shape):
                return Ending(level, newton, deviations) if checked else Ending(level)
            level &= not shape.kinked.any()
            higher = _off_saddle(surface, place, shape, least)
            if higher is place and not level:
                higher = _past_kinks(surface, place, deviations, least)
            if higher.value <= place.value + least:
                if not level and (walled := _at_walls(surface, place, guess)).any():
                    rest = surface.differences(place).curvature(deviations * ~walled)
                    if np.sum((slope @ rest.basis) ** 2) < 1e3 * least and not (
                        rest.upward.any() or rest.kinked.any()
                    ):
                        return Ending(True, walled=walled)
                return Ending(level, newton, deviations, _ridge(surface, place, shape) if level else None)
            yield (place := higher)
        surface, first = following, False


def _hardly_moved(surface: Surface[P], start: P, place: P, deviations: Array) -> bool:
    """So that the Hessian at the `start` still holds."""
    here, there = (relative(surface.position(each)[:, None], deviations) for each in (start, place))
    near = np.linalg.norm(there - here) < _SLIGHT * np.linalg.norm(here)
    return bool(near and place.value < start.value + _SLIGHT)


def _measured(
    surface: Surface[P], place: P, guess: Array, first: bool, checked: bool
) -> tuple[Array, Curvature | None, bool]:
    """Each coordinate's deviation; the Hessian, if it is worth its cost; and whether a check still needs more.

    At `first` the deviations that the surface knows are enough, and the others get a Hessian only if they are few.
    """
    known = surface.deviations(place)
    unknown = np.isnan(known)
    cells = (known != 0) & ~surface.redundant(place) & ~(surface.logged & (known > _WIDEST))
    wanted = bool(cells.sum() <= surface.most_measured and (unknown.any() or checked))
    chosen = cells & unknown if first else cells
    if not (0 < chosen.sum() <= _FEW if first else wanted):
        return surface.measured_deviations(place, guess), None, checked and wanted
    shape = surface.differences(place).curvature(np.where(unknown, guess, known) * chosen)
    return shape.deviations, shape, checked and wanted and bool((chosen != cells).any())


History = deque[tuple[Array, Array, float]]  # steps, changes of the gradient, and their products
Metric = Callable[[P], Callable[[Array], Array]]  # at a place, the product with the inverse Hessian


def _metric(surface: Surface[P], deviations: Array, shape: Curvature | None) -> Metric[P]:
    """Deviations that the surface knows are renewed at each place. Those in a measured `shape` are not."""

    def at(place: P) -> Callable[[Array], Array]:
        known = surface.deviations(place)
        variances = np.where(np.isnan(known), deviations, known) ** 2
        if shape is None:
            return lambda slope: variances * slope
        variances[shape.deviations > 0] = 0
        basis = shape.basis * (known != 0)[:, None]
        return lambda slope: basis @ (slope @ basis) + variances * slope

    return at


def _quasi_newton(surface: Surface[P], place: P, tolerance: float, metric: Metric[P]) -> Iterator[P]:
    history: History = deque(maxlen=_MEMORY[len(slope := surface.slope(place)) > _MANY])
    gained = np.inf
    while True:
        inverse, moving = metric(place), surface.deviations(place) != 0
        direction = _direction(slope, inverse, history) * moving
        promise = float(slope @ direction)
        level = slope @ inverse(slope) < max(1e3 * tolerance, 1e4 * noise(place))  # whatever the history says
        settled = promise < tolerance and (gained < tolerance or promise <= noise(place))
        if settled and level:
            return
        following = None if settled else line_search(surface, place, slope, direction)
        if following is None:
            if not history:
                return
            history.clear()
            continue
        before, slope = slope, surface.slope(following)
        step = (surface.position(following) - surface.position(place)) * moving
        change = (before - slope) * moving
        if (bend := step @ change) > 1e-10 * abs(step @ before):
            history.append((step, change, bend))
        gained, place = following.value - place.value, following
        yield place


def _direction(slope: Array, inverse: Callable[[Array], Array], history: History) -> Array:
    """The two-loop recursion."""
    shares, slope = [], slope.copy()
    for step, change, bend in reversed(history):
        shares.append(step @ slope / bend)
        slope -= shares[-1] * change
    direction = inverse(slope)
    if history:
        _, change, bend = history[-1]
        direction *= bend / (change @ inverse(change))
    for (step, change, bend), share in zip(history, reversed(shares), strict=True):
        direction += step * (share - change @ direction / bend)
    return np.asarray(np.nan_to_num(direction))


def line_search(surface: Surface[P], place: P, slope: Array, direction: Array) -> P | None:
    """Shortens a step that gains too little, and lengthens one that gains all that its slope promised."""
    length, best = 1.0, None
    for attempt in range(_HALVINGS):
        step = surface.restrained(length * direction)
        promised = float(slope @ step)
        if slope @ direction * length <= noise(place) / 10:
            break
        trial = surface.after(place, step)
        gain = trial.value - place.value
        if best is not None and not trial.value > best.value:
            break
        if promised > 0 and gain > 1e-4 * promised:
            best = trial
            if gain < 0.9 * promised or (attempt and length < 1):
                break
            length *= 4
        else:
            shrink = promised / (2 * (promised - gain)) if np.isfinite(gain) and promised > 0 else 0.2
            length *= min(max(shrink, 0.1), 0.5)
    return best


def _off_saddle(surface: Surface[P], place: P, shape: Curvature, least: float) -> P:
    """A place that is higher by more than `least` along a direction that curves upward, or else the same one."""
    for direction in shape.basis.T[shape.upward][:3]:
        for length in 1, -1, 0.03, -0.03:
            trial = surface.after(place, surface.restrained(length * direction))
            if trial.value > place.value + least:
                return trial
    return place


def _past_kinks(surface: Surface[P], place: P, deviations: Array, least: float) -> P:
    """One coordinate at a time, since a kink or an edge in one of them blocks any step that moves them all."""
    for _ in range(_SWEEPS):
        start = place
        for cell in np.flatnonzero(deviations):
            slope, direction = surface.slope(place), np.zeros(len(deviations))
            direction[cell] = slope[cell] * deviations[cell] ** 2
            place = line_search(surface, place, slope, direction) or place
        if place.value <= start.value + least:
            break
    return place


def _at_walls(surface: Surface[P], place: P, guess: Array) -> Array:
    """The coordinates that cannot go uphill at all, even when the others give way. None if a wall lies aslant."""
    steps = np.diag(
        np.sign(surface.slope(place)) * _AT_WALL * np.maximum(guess, abs(surface.position(place)))
    )

    def blocked(step: Array) -> bool:
        return not surface.after(place, step).value > -np.inf

    walled = np.array([blocked(step) for step in steps])
    room = -1e3 * steps[walled].sum(axis=0)
    for cell, step in enumerate(steps if walled.any() else ()):
        if walled[cell] and not blocked(np.where(step, step, room)):
            return np.zeros_like(walled)
    sideways = np.diag(guess * 1e-3)[~walled]
    return walled & (walled.any() and not any(map(blocked, [*sideways, *-sideways])))


def _ridge(surface: Surface[P], place: P, shape: Curvature) -> Array:
    """A straight ridge has no curvature. After a step along a curved one, the other directions win back the loss."""
    directions = shape.flat
    _, lengths, turns = np.linalg.svd(relative(shape.basis, shape.deviations), full_matrices=False)
    basis = shape.basis @ turns.T  # the weakest direction first
    for k, direction in enumerate(basis.T[lengths > _WEAK][:_MOST_RIDGES]):
        length = 0.01 / max(0.1 * abs(direction[surface.logged]).max(initial=0), 1)
        if np.isfinite((aside := surface.after(place, length * direction)).value):
            others = _metric(surface, shape.deviations, replace(shape, basis=np.delete(basis, k, axis=1)))
            *_, back = aside, *islice(_quasi_newton(surface, aside, 1e-3 * length**2, others), 50)
            move = (surface.position(back) - surface.position(place))[:, None]
            far = np.linalg.norm(relative(move, shape.deviations)) > length * lengths[k] / 2
            if far and abs(back.value - place.value) < 0.05 * length**2:
                directions = np.hstack([directions, move])
    shares = abs(relative(directions, shape.deviations))
    return np.asarray((shares > 0.01 * shares.max(axis=0, initial=0)).any(axis=1))
