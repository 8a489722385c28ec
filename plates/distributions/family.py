"""What every family of distributions provides.

Arguments broadcast against each other on their leading axes; the last `rank` axes of each are its own.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from plates.arrays import Array, Namespace


@dataclass(frozen=True, slots=True)
class Parameter:
    name: str
    support: str  # real, positive, nonnegative, unit, count, int, simplex or cov
    rank: int = 0
    alternatives: tuple[str, ...] = ()  # other keywords for this slot, such as "var" and "precision"


class Family(ABC):
    name: ClassVar[str]
    parameters: ClassVar[tuple[Parameter, ...]]
    kind: ClassVar[str]  # of a draw: real, positive, unit, int, index, simplex or cov
    rank: ClassVar[int] = 0  # axes of one draw

    def canonical(self, xp: Namespace, named: Mapping[str, Array]) -> tuple[Array, ...]:
        """The positional arguments of every other method, from arguments named as the user wrote them."""
        return tuple(named[parameter.name] for parameter in self.parameters)

    def fault(self, named: Mapping[str, Array]) -> tuple[Array, str] | None:
        """Where the arguments are invalid (a mask over the leading axes) and why, or None if they never are."""
        raise NotImplementedError

    def bounds(self, *arguments: Array) -> tuple[Array | float, Array | float]:
        """The least and greatest value of each cell of a draw; either may be infinite."""
        raise NotImplementedError

    @abstractmethod
    def log_density(self, xp: Namespace, x: Array, *arguments: Array) -> Array:
        """Minus infinity outside the support, never NaN for valid arguments."""

    @abstractmethod
    def sample(self, rng: np.random.Generator, shape: tuple[int, ...], *arguments: Array) -> Array:
        """Draws of shape `shape` plus the draw's own axes; the arguments broadcast to `shape`."""

    @abstractmethod
    def mean(self, *arguments: Array) -> Array:
        """NaN where undefined."""

    @abstractmethod
    def variance(self, *arguments: Array) -> Array:
        """Of each cell of a draw."""

    @abstractmethod
    def mode(self, *arguments: Array) -> Array:
        """NaN where there is no single one."""

    @abstractmethod
    def cdf(self, x: Array, *arguments: Array) -> Array:
        """Of each cell of a draw, taken alone."""

    @abstractmethod
    def quantile(self, q: Array, *arguments: Array) -> Array:
        """Of each cell of a draw, taken alone."""
