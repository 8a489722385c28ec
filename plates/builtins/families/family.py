"""What every family of distributions provides.

Arguments broadcast against each other on their leading axes; the last `rank` axes of each are its own.
The public methods turn their inputs into float arrays and silence numpy; a family writes the formulas,
in the methods of the same name with an underscore. `_log_density`, `_log_tail`, `bounds` and `_rules` are also
recorded and differentiated, so they must not branch on their arguments' values.
"""

from __future__ import annotations

import importlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import field
from typing import Any, Literal, TypeAlias

import numpy as np

from plates.builtins.families import tails
from plates.builtins.numerics import keep
from plates.builtins.supports import COUNT, REAL, SIMPLEX, UNIT, Rule, Support
from plates.record.bounds import BELOW_ONE, HUGE, TINY
from plates.record.log_scale import forgetting, log_one_less_exp, rounded_to
from plates.record.node import as_operand, formula, plain, settled, surely
from plates.runtime.arrays import Array, broadcast_shapes
from plates.runtime.frozen import frozen

_quiet = np.errstate(all="ignore")

Members: TypeAlias = (
    "tuple[Family, tuple[Array, ...]]"  # a family, with arguments for many distributions at once
)


@frozen
class Parameter:
    """A "location" and a "scale" shift and stretch a draw's free coordinate. An "end" or "trials" bound it.

    A "skew" is stationary at zero, so a fit must not start there. A draw is compared with a "limit".
    """

    name: str
    support: Support
    rank: int = 0
    role: Literal["", "location", "scale", "end", "trials", "skew", "limit"] = ""
    alternatives: Mapping[str, float] = field(default_factory=dict)  # keywords that give it to some power

    def keyword(self, named: Container[str]) -> str:
        """The name under which this slot was given."""
        return next((name for name in self.alternatives if name in named), self.name)

    def variance_power(self, keyword: str) -> float:
        """For a scale given under this keyword, the power of it that is a variance."""
        return (1 if self.rank else 2) / self.alternatives.get(keyword, 1)


class Family(ABC):
    name: str
    parameters: tuple[Parameter, ...]
    support: Support  # of a draw; `bounds` may narrow it
    rank: int = 0  # axes of one draw
    states: tuple[int, ...] = ()  # if a draw is always one of a few
    gaussian: bool = False  # a draw's free coordinates are normal, with the location as their mean
    heavy_tailed: bool = False  # more so than a normal of the same location and scale
    conventional: bool = False  # everyone orders its arguments alike, so they print without names
    extra_states: int = 0  # of a position that it draws, beyond the length of its vector argument
    has_atoms: bool = False  # it is continuous, but for some values that have a probability of their own
    has_summaries: bool = True  # it has a mean, a cdf and the rest; otherwise answers come from its draws
    proper: bool = True

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"<{self.name}>"

    def for_keywords(self, keywords: Container[str]) -> Family:
        """The form of this family whose arguments have these names."""
        return self

    def sized(self, shape: tuple[int, ...]) -> Family:
        """For a variable of this shape, if no argument gives the size of a draw."""
        return self

    def pieces(self, *arguments: Array) -> Sequence[tuple[Array | float, Members]]:
        """As a mixture of distributions that have no atoms or are nothing else, each after its weight."""
        return [(1.0, (self, arguments))]

    @property
    def kind(self) -> str:
        return self.support.kind

    def slot(self, role: str) -> int | None:
        """The position of the argument that has this role."""
        return next((place for place, own in enumerate(self.parameters) if own.role == role), None)

    @_quiet
    def canonical(self, named: Mapping[str, Array]) -> tuple[Array, ...]:
        """The positional arguments of every other method, from arguments named as the user wrote them.

        Probabilities are renormalised.
        """
        arguments = []
        for parameter in self.parameters:
            keyword = parameter.keyword(named)
            value = as_operand(named[keyword], float)
            if parameter.support is SIMPLEX:
                value = value / forgetting(value.sum(axis=-1, keepdims=True))
            if keyword != parameter.name:
                value = self._convert(value, parameter.alternatives[keyword])
            arguments.append(value)
        return tuple(arguments)

    @_quiet
    def broken_rules(self, named: Mapping[str, Array]) -> list[Rule]:
        """Those that the arguments break somewhere or, if they are recorded, may break."""
        keywords = [parameter.keyword(named) for parameter in self.parameters]
        values = _floats(named[keyword] for keyword in keywords)
        rules = [
            rule
            for parameter, keyword, value in zip(self.parameters, keywords, values, strict=True)
            for rule in parameter.support.rules(keyword, value, parameter.rank)
        ]
        return [rule for rule in (*rules, *self._rules(*values)) if not surely(rule.holds)]

    def bounds(self, *arguments: Array) -> tuple[Array | float, Array | float]:
        """The least and greatest value of each cell of a draw; either may be infinite."""
        return self.support.low, self.support.high

    @property
    def has_location_and_scale(self) -> bool:
        return None not in (self.slot("location"), self.slot("scale"))

    @property
    def bounded_by_arguments(self) -> bool:
        return type(self).bounds is not Family.bounds

    @_quiet
    def log_density(self, x: Array, *arguments: Array) -> Array:
        """Minus infinity outside the support, never NaN for valid arguments."""
        whole, *values = as_operand(x), *_floats(arguments)
        log = self._log_density(as_operand(x, float), *values)
        if self.support is not REAL or self.bounded_by_arguments:
            inside = self.support.has_cell(whole)
            if self.bounded_by_arguments:
                inside = inside & self._within_bounds(whole, *values)
            log = keep(inside.all(axis=tuple(range(-self.rank, 0))) if self.rank else inside, log)
        return settled(as_operand(log))

    def _within_bounds(self, x: Array, *arguments: Array) -> Any:
        low, high = self.bounds(*arguments)
        return (x >= low) & (x <= high)

    @_quiet
    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], *arguments: Array) -> Array:
        """Draws of shape `shape` plus the draw's own axes; the arguments broadcast to `shape`.

        Where they are apt to round to the edge of their support, they come as a formula that keeps their logs.
        """
        if len(shape) > _MOST_DRAWN_AXES:
            pairs = zip(self._aligned(arguments), self.parameters, strict=True)
            owns = [(array, array.shape[array.ndim - slot.rank :]) for array, slot in pairs]
            flat = [np.broadcast_to(array, (*shape, *own)).reshape(-1, *own) for array, own in owns]
            draws = self.sample(rng, (len(flat[0]),), *flat)
            return draws.reshape(*shape, *draws.shape[1:])
        draws = self._sample(rng, tuple(shape), *map(plain, _floats(arguments)))
        if self.support.discrete or self.support.low:
            return np.asarray(draws, np.int64 if self.support.discrete else float)
        inside = np.clip(plain(draws), TINY, BELOW_ONE if self.support is UNIT else HUGE)
        return rounded_to(draws, inside)

    @_quiet
    def mean(self, *arguments: Array) -> Array:
        """NaN where undefined."""
        return np.array(self._mean(*self._aligned(arguments)), dtype=float)

    @_quiet
    def variance(self, *arguments: Array) -> Array:
        """Of each cell of a draw."""
        return np.array(self._variance(*self._aligned(arguments)), dtype=float)

    @_quiet
    def mode(self, *arguments: Array) -> Array:
        """NaN where there is no single one."""
        return np.array(self._mode(*self._aligned(arguments)), dtype=float)

    @_quiet
    def cdf(self, x: Array, *arguments: Array) -> Array:
        """Of each cell of a draw, taken alone."""
        return self._side(self._cdf, 1.0, x, arguments)

    @_quiet
    def survival(self, x: Array, *arguments: Array) -> Array:
        """One less the cdf, with its digits kept far out in the upper tail."""
        return self._side(self._survival, 0.0, x, arguments)

    @_quiet
    def log_tail(self, upper: bool, x: Array, *arguments: Array) -> Array:
        """The log of the `survival` if `upper`, and otherwise of the `cdf`, however far out. It can be recorded."""
        x, *values = _floats((x, *arguments))
        x = np.floor(x) if self.support.discrete else x
        if self.support is COUNT and surely(x == 0):  # as for a count that cannot be zero
            log = self.log_density(x, *values)
            return settled(log_one_less_exp(log) if upper else log)
        (low, high), (below, above) = self.bounds(*values), (0.0, -np.inf) if upper else (-np.inf, 0.0)
        inside = x >= low if self.support.discrete else x > low
        return settled(keep(inside, keep(x < high, self._log_tail(upper, x, *values), above), below))

    def _side(self, within: Callable[..., Any], beyond: float, x: Array, arguments: Sequence[Array]) -> Array:
        x, *values = map(plain, _floats((x, *arguments)))
        if self.support.discrete:
            x = np.floor(x)
        low, high = self.bounds(*values)
        return np.where(x < low, 1 - beyond, np.where(x >= high, beyond, within(x, *values)))

    @_quiet
    def quantile(self, q: Array, *arguments: Array) -> Array:
        """Of each cell of a draw, taken alone. NaN unless `q` is between 0 and 1."""
        q, *values = map(plain, _floats((q, *arguments)))
        low, high = self.bounds(*values)
        interior = (q > 0) & (q < 1)
        ends = np.where(q == 0, low, np.where(q == 1, high, np.nan))
        return np.where(interior, self._quantile(np.where(interior, q, 0.5), *values), ends)

    def _aligned(self, arguments: Iterable[Array]) -> list[Array]:
        """The arguments with the same leading axes."""
        values = list(map(plain, _floats(arguments)))
        splits = [max(value.ndim - slot.rank, 0) for value, slot in zip(values, self.parameters, strict=True)]
        pairs = list(zip(values, splits, strict=True))
        batch = broadcast_shapes(*(value.shape[:split] for value, split in pairs))
        return [np.broadcast_to(value, batch + value.shape[split:]) for value, split in pairs]

    def _convert(self, value: Array, power: float) -> Any:
        """An argument, from this power of it."""
        return np.sqrt(value) if power == 2 else 1 / np.sqrt(value) if power == -2 else value ** (1 / power)

    def _rules(self, *arguments: Any, **_: Any) -> Iterator[Rule]:
        """Those that the declared supports do not cover."""
        return iter(())

    @abstractmethod
    def _log_density(self, *arguments: Any, **_: Any) -> Any:
        """Need only be right within the support."""

    @abstractmethod
    def _sample(self, *arguments: Any, **_: Any) -> Any: ...

    def _moments(self, *arguments: Array) -> tuple[Array, Array]:
        return tails.moments(self, arguments)

    def _mean(self, *arguments: Any, **_: Any) -> Any:
        return self._moments(*arguments)[0]

    def _variance(self, *arguments: Any, **_: Any) -> Any:
        return self._moments(*arguments)[1]

    def _mode(self, *arguments: Any, **_: Any) -> Any:
        return np.full(np.shape(self.cdf(np.zeros(()), *arguments)), np.nan)

    def _cdf(self, *arguments: Any, **_: Any) -> Any:
        """Need only be right within the bounds; `x` is whole for a discrete family."""
        raise NotImplementedError

    def _log_tail(self, upper: bool, *arguments: Any, **_: Any) -> Any:
        return tails.numerical_log_tail(self, upper, *arguments)

    def _survival(self, *arguments: Any, **_: Any) -> Any:
        return 1 - self._cdf(*arguments)

    def _quantile(self, q: Any, *arguments: Any, **_: Any) -> Any:
        """For 0 < q < 1. Without a formula: the least value whose cdf reaches `q`, by bisection."""
        whole = self.support.discrete
        target = q * (1 - 1e-14) if whole else q  # rounding must not skip a step that reaches q exactly
        reach = np.ones(np.shape(self.cdf(q, *arguments)))
        for _step in range(_WIDENINGS):
            short = (self.cdf(reach, *arguments) < target) | (self.cdf(-reach, *arguments) >= target)
            if not short.any():
                break
            reach = np.where(short, 16 * reach, reach)
        below, above = -reach, reach
        for _step in range(_HALVINGS):
            middle = np.floor((below + above) / 2) if whole else (below + above) / 2
            if ((middle == below) | (middle == above)).all():
                break
            reached = self.cdf(middle, *arguments) >= target
            below, above = np.where(reached, below, middle), np.where(reached, middle, above)
        return above


class Elementary(Family):
    """Its `_cdf` and `_survival` can be recorded, so that their logarithms are exact and run as native code."""

    def _log_tail(self, upper: bool, *arguments: Array) -> Any:
        return np.log((self._survival if upper else self._cdf)(*map(formula, arguments)))


class InScipy(Family):
    """What it does not write itself comes from scipy.stats, which is slow to import and so is loaded late."""

    scipy_name: str

    def _frozen(self, *arguments: Array) -> Any:
        return getattr(importlib.import_module("scipy.stats"), self.scipy_name)(*arguments)

    def _log_density(self, x: Array, *arguments: Any, **_: Any) -> Any:
        return self._frozen(*arguments).logpdf(x)

    def _sample(self, rng: np.random.Generator, size: tuple[int, ...], /, *arguments: Any, **_: Any) -> Any:
        return self._frozen(*arguments).rvs(size, random_state=rng)

    def _mean(self, *arguments: Array) -> Any:
        return self._frozen(*arguments).mean()

    def _variance(self, *arguments: Array) -> Any:
        return self._frozen(*arguments).var()

    def _cdf(self, x: Array, *arguments: Array) -> Any:
        return self._frozen(*arguments).cdf(x)

    def _survival(self, x: Array, *arguments: Any, **_: Any) -> Any:
        return self._frozen(*arguments).sf(x)


_MOST_DRAWN_AXES = 30  # numpy's generators take 32, a draw's own included
_WIDENINGS = 250
_HALVINGS = 200


def _floats(values: Iterable[Array]) -> list[Array]:
    return [as_operand(value, float) for value in values]
