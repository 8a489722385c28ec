"""What every family of distributions provides.

Arguments broadcast against each other on their leading axes; the last `rank` axes of each are its own.
The public methods turn their inputs into float arrays and silence numpy; a family writes the formulas,
in the methods of the same name with an underscore. `_log_density`, `bounds` and `_rules` are also recorded
and differentiated, so they must not branch on their arguments' values.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np

from plates.builtins.numerics import keep
from plates.builtins.supports import REAL, SIMPLEX, UNIT, Rule, Support
from plates.record.bounds import BELOW_ONE, HUGE, TINY
from plates.record.log_scale import forgetting, rounded_to
from plates.record.node import as_operand, plain, settled, surely
from plates.runtime.arrays import Array, broadcast_shapes

_quiet = np.errstate(all="ignore")


@dataclass(frozen=True, slots=True)
class Parameter:
    """A "location" and a "scale" shift and stretch a draw's free coordinate; "trials" bound a count."""

    name: str
    support: Support
    rank: int = 0
    role: Literal["", "location", "scale", "trials"] = ""
    alternatives: Mapping[str, float] = field(default_factory=dict)  # keywords that give it to some power

    def keyword(self, named: Container[str]) -> str:
        """The name under which this slot was given."""
        return next((name for name in self.alternatives if name in named), self.name)

    def variance_power(self, keyword: str) -> float:
        """For a scale given under this keyword, the power of it that is a variance."""
        return (1 if self.rank else 2) / self.alternatives.get(keyword, 1)


@dataclass(frozen=True)
class Family(ABC):
    name: ClassVar[str]
    parameters: ClassVar[tuple[Parameter, ...]]
    support: ClassVar[Support]  # of a draw; `bounds` may narrow it
    rank: ClassVar[int] = 0  # axes of one draw
    states: ClassVar[tuple[int, ...]] = ()  # if a draw is always one of a few
    gaussian: ClassVar[bool] = False  # a draw's free coordinates are normal, with the location as their mean
    heavy_tailed: ClassVar[bool] = False  # more so than a normal of the same location and scale
    conventional: ClassVar[bool] = False  # everyone orders its arguments alike, so they print without names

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
                low, high = self.bounds(*values)
                inside = inside & (whole >= low) & (whole <= high)
            log = keep(inside.all(axis=tuple(range(-self.rank, 0))) if self.rank else inside, log)
        return settled(as_operand(log))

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

    @abstractmethod
    def _mean(self, *arguments: Any, **_: Any) -> Any: ...

    @abstractmethod
    def _variance(self, *arguments: Any, **_: Any) -> Any: ...

    @abstractmethod
    def _mode(self, *arguments: Any, **_: Any) -> Any: ...

    @abstractmethod
    def _cdf(self, *arguments: Any, **_: Any) -> Any:
        """Need only be right within the bounds; `x` is whole for a discrete family."""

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


_MOST_DRAWN_AXES = 30  # numpy's generators take 32, a draw's own included
_WIDENINGS = 250
_HALVINGS = 200


def _floats(values: Iterable[Array]) -> list[Array]:
    return [as_operand(value, float) for value in values]
