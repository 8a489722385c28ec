"""What every family of distributions provides.

Arguments broadcast against each other on their leading axes; the last `rank` axes of each are its own.
The public methods turn their inputs into float arrays and silence numpy; a family writes the formulas,
in the methods of the same name with an underscore.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar

import numpy as np

from plates.builtins.supports import Fault, support_faults
from plates.runtime.arrays import Array, Namespace

_quiet = np.errstate(all="ignore")
_BOUNDS = {"positive": (0.0, np.inf), "int": (0.0, np.inf), "unit": (0.0, 1.0), "simplex": (0.0, 1.0)}


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    support: str  # real, positive, nonnegative, unit, count, int, simplex or cov
    rank: int = 0
    alternatives: tuple[str, ...] = ()  # other keywords for this slot, such as "var" and "precision"

    def keyword(self, named: Mapping[str, Array]) -> str:
        """The name under which this slot was given."""
        return next((name for name in self.alternatives if name in named), self.name)


class Family(ABC):
    name: ClassVar[str]
    parameters: ClassVar[tuple[Parameter, ...]]
    kind: ClassVar[str]  # of a draw: real, positive, unit, int, index, simplex or cov
    rank: ClassVar[int] = 0  # axes of one draw

    @_quiet
    def canonical(self, xp: Namespace, named: Mapping[str, Array]) -> tuple[Array, ...]:
        """The positional arguments of every other method, from arguments named as the user wrote them.

        Probabilities are renormalised.
        """
        arguments = []
        for parameter in self.parameters:
            keyword = parameter.keyword(named)
            value = xp.asarray(named[keyword], dtype=float)
            if parameter.support == "simplex":
                value = value / xp.sum(value, axis=-1, keepdims=True)
            arguments.append(value if keyword == parameter.name else self._convert(xp, keyword, value))
        return tuple(arguments)

    @_quiet
    def fault(self, named: Mapping[str, Array]) -> tuple[Array, str] | None:
        """Where the arguments are invalid (a mask over the leading axes) and why, or None if nowhere."""
        keywords = [parameter.keyword(named) for parameter in self.parameters]
        values = _floats(np, (named[keyword] for keyword in keywords))
        faults = [
            fault
            for parameter, keyword, value in zip(self.parameters, keywords, values, strict=True)
            for fault in support_faults(keyword, value, parameter.support, parameter.rank)
        ]
        faults += self._faults(*values)
        if not faults:
            return None
        masks, reasons = zip(*faults, strict=True)
        return np.asarray(reduce(np.logical_or, masks)), "; ".join(reasons)

    def bounds(self, *arguments: Array) -> tuple[Array | float, Array | float]:
        """The least and greatest value of each cell of a draw; either may be infinite."""
        return _BOUNDS.get(self.kind, (-np.inf, np.inf))

    @_quiet
    def log_density(self, xp: Namespace, x: Array, *arguments: Array) -> Array:
        """Minus infinity outside the support, never NaN for valid arguments."""
        density: Array = xp.asarray(self._log_density(xp, *_floats(xp, (x, *arguments))))
        return density

    @_quiet
    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], *arguments: Array) -> Array:
        """Draws of shape `shape` plus the draw's own axes; the arguments broadcast to `shape`."""
        draws = self._sample(rng, tuple(shape), *_floats(np, arguments))
        return np.asarray(draws, dtype=np.int64 if self.kind in ("int", "index") else float)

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
        x, *values = _floats(np, (x, *arguments))
        if self.kind in ("int", "index"):
            x = np.floor(x)
        low, high = self.bounds(*values)
        return np.where(x < low, 1 - beyond, np.where(x >= high, beyond, within(x, *values)))

    @_quiet
    def quantile(self, q: Array, *arguments: Array) -> Array:
        """Of each cell of a draw, taken alone. NaN unless `q` is between 0 and 1."""
        q, *values = _floats(np, (q, *arguments))
        low, high = self.bounds(*values)
        interior = (q > 0) & (q < 1)
        ends = np.where(q == 0, low, np.where(q == 1, high, np.nan))
        return np.where(interior, self._quantile(np.where(interior, q, 0.5), *values), ends)

    def _aligned(self, arguments: Iterable[Array]) -> list[Array]:
        """The arguments with the same leading axes."""
        values = _floats(np, arguments)
        splits = [max(value.ndim - slot.rank, 0) for value, slot in zip(values, self.parameters, strict=True)]
        pairs = list(zip(values, splits, strict=True))
        batch = np.broadcast_shapes(*(value.shape[:split] for value, split in pairs))
        return [np.broadcast_to(value, batch + value.shape[split:]) for value, split in pairs]

    def _convert(self, xp: Namespace, keyword: str, value: Array) -> Any:
        """A slot's own argument, from the alternative `keyword`."""
        raise KeyError(keyword)

    def _faults(self, *arguments: Any, **_: Any) -> Iterator[Fault]:
        """Those that the declared supports do not cover."""
        return iter(())

    @abstractmethod
    def _log_density(self, *arguments: Any, **_: Any) -> Any: ...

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
        whole = self.kind in ("int", "index")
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


_WIDENINGS = 250
_HALVINGS = 200


def _floats(xp: Namespace, values: Iterable[Array]) -> list[Array]:
    return [xp.asarray(value, dtype=float) for value in values]
