"""Tails and moments that have no formula, by sums and by double-exponential quadrature (Takahasi and Mori, 1974)."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from plates.builtins.supports import REAL, Support
from plates.errors import LimitError
from plates.record.cellwise import cellwise, with_slopes
from plates.record.node import Operand, Primitive
from plates.runtime.arrays import Array

if TYPE_CHECKING:
    from plates.builtins.families.family import Family

_UNDERFLOW = -640.0  # below this log, scipy's tails lose their digits
_STEP, _DIFFERENCE = 1 / 12, 2e-4
_STENCIL = np.array([1, -1, 2, -2])
_NODES = np.arange(-4, 6, _STEP)[:, None]
_AT_ONCE, _MOST_TERMS = 2**18, 2**24


def _outward(log_f: Callable[[Array], Array], length: Array, discrete: bool, powers: int) -> list[Array]:
    """For each power p below `powers`, the log of the sum or integral of tᵖ f(t) from 0 to `length`.

    f is largest near 0. `length` is (cells,), and f takes (points, cells).
    """
    top = log_f(np.zeros((1, 1)))[0]
    totals, most = np.zeros((powers, len(length))), max(_AT_ONCE // max(len(length), 1), 1)

    def add(t: Array, log_weights: Array | float) -> Array:
        logs = np.where(t <= length, log_f(t) - top + log_weights, -np.inf)
        terms = np.array([np.exp(logs + power * np.log(t) if power else logs) for power in range(powers)])
        totals[:] += np.nan_to_num(terms, posinf=0).sum(axis=1)
        return terms[:, -1]

    if discrete:
        done, count = 0, min(32, most)
        while (add(np.arange(done, done + count)[:, None] * 1.0, 0.0) > 1e-19 * totals).any() or done < 2:
            done, count = done + count, min(2 * count, most)
            if done > _MOST_TERMS:
                raise LimitError(f"a tail of a count has more than {_MOST_TERMS:,} terms to sum")
    else:
        scale, stride = np.zeros(len(length)), 350.0  # as a logarithm: where f has fallen by a factor of e
        while stride > 0.3:
            falls = ~(log_f(np.exp(scale)[None])[0] > top - 1) | (np.exp(scale) > length)
            scale, stride = scale + np.where(falls, -stride, stride), stride / 2
        for nodes in np.array_split(_NODES, -(-len(_NODES) // most)):
            logs = scale + np.pi / 2 * np.sinh(nodes)
            log_t = -np.logaddexp(-logs, -np.log(length))  # squeezed, to stop short of a finite end
            add(np.exp(log_t), 2 * log_t - logs + np.log(np.pi / 2 * _STEP * np.cosh(nodes)))
    return list(np.log(totals) + top)


@np.errstate(all="ignore")
def integrated_where(mask: Any, logs: Any, family: Family, upper: bool, x: Array, *arguments: Array) -> Array:
    """The `logs` of a tail, found instead from the density where the mask holds, which must be beyond the mode."""
    low, high = family.bounds(*arguments)
    start = x + (upper and family.support.discrete)
    mask, logs, start, length, *own = np.broadcast_arrays(
        mask, logs, start, high - start if upper else start - low, *arguments
    )
    if not mask.any():
        return logs
    logs, start, own = logs.astype(float), start[mask], [array[mask] for array in own]

    def log_f(t: Array) -> Array:
        return family.log_density(start + t if upper else start - t, *own)

    logs[mask] = _outward(log_f, length[mask], family.support.discrete, 1)[0]
    return np.where(np.isnan(logs), -np.inf, logs)


def moments(family: Family, arguments: Sequence[Array]) -> tuple[Array, Array]:
    """The mean and variance, if they are finite, from the two tails. The arguments have the same leading axes."""
    centre, discrete = family.mode(*arguments), family.support.discrete  # any kink is there
    if np.isnan(centre).any():
        centre = family.quantile(np.asarray(0.5), *arguments)
    shape, centre = centre.shape, centre.ravel()
    flat = [array.reshape(centre.size, *array.shape[len(shape) :]) for array in arguments]
    low, high = family.bounds(*flat)
    above = np.exp(_outward(lambda t: family.log_tail(True, centre + t, *flat), high - centre, discrete, 2))
    below = np.exp(
        _outward(lambda t: family.log_tail(False, centre - discrete - t, *flat), centre - low, discrete, 2)
    )
    shift, square = above[0] - below[0], 2 * (above[1] + below[1]) + discrete * (above[0] + below[0])
    return (centre + shift).reshape(shape), (square - shift**2).reshape(shape)


def by_differences(
    name: str, function: Callable[..., Array], supports: Sequence[Support], first: Any = None
) -> Primitive:
    """A primitive for a special function whose slopes have no closed form, but for the `first` if that is given."""

    def difference(place: int, *operands: Array) -> Array:
        support, rank = supports[place], max(map(np.ndim, operands))
        logs = support.unconstrain(operands[place])
        step = _DIFFERENCE * (np.maximum(np.abs(logs), 1) if support is REAL else 1)
        moved = support.constrain(logs + _STENCIL.reshape(-1, *(1,) * rank) * step)[0]
        up, down, far_up, far_down = function(*operands[:place], moved, *operands[place + 1 :])
        return (8 * (up - down) - (far_up - far_down)) / (12 * step) * np.exp(-support.constrain(logs)[1])

    @cache
    def derivative(place: int) -> Primitive:
        return by_differences(f"{name} by {place}", partial(difference, place), supports)

    def slope(place: int, result: Operand, *operands: Operand) -> Operand:
        return first(result, *operands) if first and not place else cellwise(derivative(place), *operands)

    return with_slopes(
        name, function, *(None if own.discrete else partial(slope, n) for n, own in enumerate(supports))
    )


@cache
def _log_tail(family: Family, upper: bool) -> Primitive:
    @np.errstate(all="ignore")
    def log_tail(x: Array, *arguments: Array) -> Array:
        logs = np.log((family.survival if upper else family.cdf)(x, *arguments))
        lost = logs < _UNDERFLOW
        return integrated_where(lost, logs, family, upper, x, *arguments) if lost.any() else np.asarray(logs)

    def hazard(log: Operand, *operands: Operand) -> Operand:
        return np.exp(family.log_density(*operands) - log) * (-1 if upper else 1)

    supports = [family.support, *(parameter.support for parameter in family.parameters)]
    return by_differences(f"{family.name} tail", log_tail, supports, hazard)


def numerical_log_tail(family: Family, upper: bool, x: Operand, *arguments: Operand) -> Operand:
    """From the family's `cdf` or `survival` while those have their digits. A location and a scale act through `x`."""
    location, scale, own = family.slot("location"), family.slot("scale"), list(arguments)
    if family.support is REAL and location is not None and scale is not None:
        x, own[location], own[scale] = (x - own[location]) / own[scale], np.zeros(()), np.ones(())
    return cellwise(_log_tail(family, upper), x, *own)
