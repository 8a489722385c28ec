"""Families made from a scalar family: truncated to an interval, or censored.

Their arguments are that family's, followed by their own.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from plates.builtins.families.continuous import Normal
from plates.builtins.families.family import Elementary, Family, Members, Parameter
from plates.builtins.families.predictive import PointMass
from plates.builtins.numerics import LOG_TWO_PI, keep
from plates.builtins.supports import FLAG, INTEGER, REAL, Rule, Support
from plates.record.log_scale import log_less
from plates.record.node import plain, varies
from plates.runtime.arrays import Array, Generator, Shape

RESTRICTIONS = ("Truncated", "Censored")
ENDS, FLAGS = ("low", "high"), ("left", "right")
_HALF = -0.7  # as a logarithm, about
_NARROW, _FAR_OUT = 0.05, 20.0  # deviations
_EXACT_SHARE = 1e-5  # of the whole, above which an interval's quantiles can be read from the whole's


class Restricted(Family):
    """`keywords` name its own arguments, of which there is one for either side or both."""

    word: str
    sides = ENDS

    def __init__(self, base: Family, keywords: Sequence[str], support: Support = REAL) -> None:
        self.base, self.keywords = base, tuple(side for side in self.sides if side in keywords)
        self.name, self.support, self.states = f"{self.word} {base.name}", base.support, base.states
        self.extra_states, self.proper, self.has_summaries = (
            base.extra_states,
            base.proper,
            base.has_summaries,
        )
        taken = [parameter.name.rstrip("'") for parameter in base.parameters]
        own = (
            Parameter(side + "'" * taken.count(side), support, role="end" if side in ENDS else "")
            for side in self.keywords
        )
        self.parameters = (*base.parameters, *own)

    def _split(self, arguments: Sequence[Array]) -> tuple[Sequence[Array], Any, Any]:
        """The base's arguments, and those of the two sides or None."""
        count = len(self.base.parameters)
        own = dict(zip(self.keywords, arguments[count:], strict=True))
        return arguments[:count], own.get(self.sides[0]), own.get(self.sides[1])

    def _convert(self, value: Array, power: float) -> Any:
        return self.base._convert(value, power)

    def _below(self, x: Array, inner: Sequence[Array], upper: bool = False) -> Array:
        """The log probability that a draw of the base is strictly below `x` or, if `upper`, is not."""
        return self.base.log_tail(upper, -np.floor(-x) - 1 if self.support.discrete else x, *inner)

    def _where_needed(self, needed: Array, x: Array, inner: Sequence[Array], upper: bool) -> Array:
        """Elsewhere `x` is moved to where the tail is the whole, which scipy sees at once."""
        if varies(needed) or isinstance(self.base, Elementary) or self.base.gaussian or self.support.discrete:
            return x
        return np.where(needed, x, self.base.bounds(*inner)[0 if upper else 1])

    def _log_mass(self, inner: Sequence[Array], low: Any, high: Any) -> Any:
        """From `low` to `high`, both included. It is taken from the nearer tail, so that a far interval keeps it."""
        if not self.proper:
            return np.zeros(())
        if low is None or high is None:
            return self.base.log_tail(False, high, *inner) if low is None else self._below(low, inner, True)
        before = self._below(low, inner)
        return np.where(
            before < _HALF,
            log_less(self.base.log_tail(False, high, *inner), before),
            log_less(self._below(low, inner, True), self.base.log_tail(True, high, *inner)),
        )


class Truncated(Restricted):
    word = "Truncated"

    def bounds(self, *arguments: Array) -> tuple[Any, Any]:
        inner, low, high = self._split(arguments)
        least, most = self.base.bounds(*inner)
        if low is not None:
            least = _further(np.maximum, least, -np.floor(-low) if self.support.discrete else low)
        if high is not None:
            most = _further(np.minimum, most, np.floor(high) if self.support.discrete else high)
        return least, most

    def _rules(self, *arguments: Array) -> Iterator[Rule]:
        yield from self.base._rules(*self._split(arguments)[0])
        low, high = self.bounds(*arguments)
        some = low <= high if self.support.discrete else low < high
        yield Rule(some, f"the bounds must leave some values of {self.base.name}")

    def _log_density(self, x: Array, *arguments: Array) -> Any:
        inner, low, high = self._split(arguments)
        mass = self._log_mass(inner, low, high)
        return keep(mass > -np.inf, self.base.log_density(x, *inner) - mass)

    def _log_tail(self, upper: bool, x: Array, *arguments: Array) -> Any:
        inner, low, high = self._split(arguments)
        ends = (x + self.support.discrete, high) if upper else (low, x)
        return self._log_mass(inner, *ends) - self._log_mass(inner, low, high)

    def _cdf(self, *arguments: Array) -> Any:
        return np.exp(self._log_tail(False, *arguments))

    def _survival(self, *arguments: Array) -> Any:
        return np.exp(self._log_tail(True, *arguments))

    def _quantile(self, q: Array, *arguments: Array) -> Any:
        inner, low, high = self._split(arguments)
        mass = np.exp(self._log_mass(inner, low, high))
        if not (mass > _EXACT_SHARE).all():
            return super()._quantile(q, *arguments)
        level = q * mass + (0 if low is None else np.exp(self._below(low, inner)))
        return np.clip(self.base.quantile(np.minimum(level, 1 - 1e-16), *inner), *self.bounds(*arguments))

    def _sample(self, rng: Generator, shape: Shape, *arguments: Array) -> Any:
        """A draw of the base if that falls inside, and otherwise one by inversion."""
        draws = np.array(plain(self.base.sample(rng, shape, *self._split(arguments)[0])), float)
        if (outside := ~np.broadcast_to(self._within_bounds(draws, *arguments), shape)).any():
            pairs = zip(arguments, self.parameters, strict=True)
            own = [
                np.broadcast_to(array, shape + array.shape[array.ndim - slot.rank :])[outside]
                for array, slot in pairs
            ]
            draws[outside] = self.quantile(1 - rng.random(len(own[0])), *own)
        return draws

    def _moments(self, *arguments: Array) -> tuple[Array, Array]:
        """A normal's have a formula, which keeps its digits unless the interval is narrow or far out."""
        if not isinstance(self.base, Normal):
            return super()._moments(*arguments)
        (centre, sd), low, high = self._split(arguments)
        a, b = ((end - centre) / sd for end in self.bounds(*arguments))
        mass = self._log_mass((centre, sd), low, high)
        first, last = (np.exp(-(end**2 + LOG_TWO_PI) / 2 - mass) for end in (a, b))
        share = 1 + np.nan_to_num(a * first) - np.nan_to_num(b * last) - (first - last) ** 2
        mean, variance = np.array(centre + sd * (first - last)), np.array(sd**2 * share)
        if (lost := ~((b - a > _NARROW) & (np.maximum(a, -b) < _FAR_OUT))).any():
            mean[lost], variance[lost] = super()._moments(*(array[lost] for array in arguments))
        return mean, variance

    def _mean(self, *arguments: Array) -> Any:
        (low, high), whole = self.bounds(*arguments), self.base.mean(*self._split(arguments)[0])
        endless = np.where(np.isinf(high), np.inf, 0) - np.where(np.isinf(low), np.inf, 0)
        return np.where(np.isfinite(whole) | (endless == 0), super()._mean(*arguments), endless)

    def _variance(self, *arguments: Array) -> Any:
        (low, high), whole = self.bounds(*arguments), self.base.variance(*self._split(arguments)[0])
        return np.where(np.isfinite(whole) | np.isfinite(high - low), super()._variance(*arguments), np.inf)

    def _mode(self, *arguments: Array) -> Any:
        return np.clip(self.base.mode(*self._split(arguments)[0]), *self.bounds(*arguments))


def _further(choose: Any, own: Any, given: Any) -> Any:
    """Of a family's own end and a given one. An end that is plainly infinite is left out of a record."""
    return given if isinstance(own, float) and np.isinf(own) else choose(own, given)


class Censored(Restricted):
    """A draw of the base, clipped. A value at a bound has the probability of all that lies there or beyond."""

    word = "Censored"

    def __init__(self, base: Family, keywords: Sequence[str]) -> None:
        super().__init__(base, keywords, INTEGER if base.support.discrete else REAL)
        self.has_atoms = not base.support.discrete

    def bounds(self, *arguments: Array) -> tuple[Any, Any]:
        inner, low, high = self._split(arguments)
        least, most = (_clipped(end, low, high) for end in self.base.bounds(*inner))
        return least, most

    def _rules(self, *arguments: Array) -> Iterator[Rule]:
        inner, low, high = self._split(arguments)
        yield from self.base._rules(*inner)
        if low is not None and high is not None:
            yield Rule(low < high, "low must be below high")

    def _log_density(self, x: Array, *arguments: Array) -> Any:
        inner, low, high = self._split(arguments)
        log = self.base.log_density(x, *inner)
        if low is not None:
            log = np.where(
                x == low, self._log_mass(inner, None, self._where_needed(x == low, low, inner, False)), log
            )
        if high is not None:
            log = np.where(
                x == high, self._log_mass(inner, self._where_needed(x == high, high, inner, True), None), log
            )
        return log

    def _sample(self, rng: Generator, shape: Shape, *arguments: Array) -> Any:
        inner, low, high = self._split(arguments)
        return _clipped(plain(self.base.sample(rng, shape, *inner)), low, high)

    @np.errstate(all="ignore")
    def pieces(self, *arguments: Array) -> Sequence[tuple[Array | float, Members]]:
        (inner, low, high), step = self._split(arguments), self.support.discrete
        within = (None if low is None else low + step, None if high is None else high - step)
        rest = Truncated(self.base, self.keywords), (*inner, *(end for end in within if end is not None))
        atoms = [((None, low), low), ((high, None), high)]
        return [
            (np.nan_to_num(np.exp(self._log_mass(inner, *within))), rest),
            *(
                (np.exp(self._log_mass(inner, *beyond)), (PointMass(), (end,)))
                for beyond, end in atoms
                if end is not None
            ),
        ]


def _clipped(x: Any, low: Any, high: Any) -> Any:
    x = x if low is None else np.maximum(x, low)
    return x if high is None else np.minimum(x, high)


class CensoredByFlag(Restricted):
    """Where a flag is set, the true value lies to that side of the recorded one. A draw is of the true value."""

    word, sides = "Censored", FLAGS

    def __init__(self, base: Family, keywords: Sequence[str]) -> None:
        super().__init__(base, keywords, FLAG)

    def bounds(self, *arguments: Array) -> tuple[Any, Any]:
        return self.base.bounds(*self._split(arguments)[0])

    @property
    def bounded_by_arguments(self) -> bool:
        return self.base.bounded_by_arguments

    def _within_bounds(self, x: Array, *arguments: Array) -> Any:
        return True  # a recorded value may lie short of all that the base can draw

    def _rules(self, *arguments: Array) -> Iterator[Rule]:
        inner, left, right = self._split(arguments)
        yield from self.base._rules(*inner)
        if left is not None and right is not None:
            yield Rule(left + right < 2, "left and right must not both be 1")

    def _log_density(self, x: Array, *arguments: Array) -> Any:
        inner, left, right = self._split(arguments)
        log = self.base.log_density(x, *inner)
        if left is not None:
            log = np.where(left == 1, self._below(self._where_needed(left == 1, x, inner, False), inner), log)
        if right is not None:
            at = self._where_needed(right == 1, x, inner, True)
            log = np.where(right == 1, self.base.log_tail(True, at, *inner), log)
        return log

    def _sample(self, rng: Generator, shape: Shape, *arguments: Array) -> Any:
        return self.base.sample(rng, shape, *self._split(arguments)[0])

    def pieces(self, *arguments: Array) -> Sequence[tuple[Array | float, Members]]:
        return self.base.pieces(*self._split(arguments)[0])
