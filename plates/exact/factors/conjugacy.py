"""The families that can be eliminated in closed form, in terms of their sufficient statistics."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from plates.builtins.families import FAMILIES
from plates.builtins.numerics import gammaln
from plates.exact.factors.gaussian import inverse
from plates.runtime.arrays import Array

Statistics: TypeAlias = "tuple[Array, ...]"


@dataclass(frozen=True)
class Prior(ABC):
    family: str

    @property
    def rank(self) -> int:
        """The axes of one atom."""
        return FAMILIES[self.family].rank

    @abstractmethod
    def statistics(self, *arguments: Array) -> Statistics:
        """Those of the family with these arguments."""

    @abstractmethod
    def arguments(self, statistics: Statistics) -> tuple[Array, ...]:
        """The family's arguments for these statistics."""

    @abstractmethod
    def zero(self, size: int) -> Statistics:
        """Statistics that change nothing, for one atom."""

    @abstractmethod
    def log_integral(self, statistics: Statistics) -> Array: ...

    @abstractmethod
    def peak(self, statistics: Statistics) -> tuple[Array, Array]:
        """Where the unnormalised density is highest and its log there, which is +inf if it has no bound."""


@dataclass(frozen=True)
class Proportions(Prior):
    """Dirichlet: one vector of pseudo-counts."""

    def _counts(self, statistics: Statistics) -> Array:
        return statistics[0]

    def statistics(self, *arguments: Array) -> Statistics:
        return arguments

    def arguments(self, statistics: Statistics) -> tuple[Array, ...]:
        return statistics

    def zero(self, size: int) -> Statistics:
        return (np.zeros(size),)

    def log_integral(self, statistics: Statistics) -> Array:
        counts = self._counts(statistics)
        return np.asarray(gammaln(np, counts).sum(axis=-1) - gammaln(np, counts.sum(axis=-1)))

    def peak(self, statistics: Statistics) -> tuple[Array, Array]:
        powers = self._counts(statistics) - 1
        total = powers.sum(axis=-1, keepdims=True)
        point = np.where(total > 0, powers / total, 1 / powers.shape[-1])
        height = np.where(powers > 0, powers * np.log(point), 0.0).sum(axis=-1)
        return point, np.where((powers < 0).any(axis=-1), np.inf, height)


@dataclass(frozen=True)
class Chance(Proportions):
    """Beta: successes and failures."""

    def _counts(self, statistics: Statistics) -> Array:
        return np.stack(np.broadcast_arrays(*statistics), axis=-1)

    def zero(self, size: int) -> Statistics:
        return np.zeros(()), np.zeros(())

    def peak(self, statistics: Statistics) -> tuple[Array, Array]:
        point, height = super().peak(statistics)
        return point[..., 0], height


@dataclass(frozen=True)
class Precision(Prior):
    """Gamma, Wishart and their inverses: |Λ|^shape · exp(-tr(rate · Λ)), where the variable is Λ^`power`."""

    power: int = 1

    def statistics(self, *arguments: Array) -> Statistics:
        shape, scale = arguments
        if not self.rank:
            return shape, scale[..., None, None]
        return shape / 2, (inverse(scale) if self.power > 0 else scale) / 2

    def arguments(self, statistics: Statistics) -> tuple[Array, ...]:
        shape, rate = statistics
        if not self.rank:
            return shape, rate[..., 0, 0]
        return 2 * shape, (inverse(2 * rate) if self.power > 0 else 2 * rate)

    def zero(self, size: int) -> Statistics:
        return np.zeros(()), np.zeros((size, size))

    def log_integral(self, statistics: Statistics) -> Array:
        shape, rate = statistics
        size = rate.shape[-1]
        gammas = gammaln(np, shape[..., None] - np.arange(size) / 2).sum(axis=-1)
        return np.asarray(gammas + size * (size - 1) / 4 * math.log(math.pi) - shape * _log_determinant(rate))

    def peak(self, statistics: Statistics) -> tuple[Array, Array]:
        shape, rate = statistics
        size = rate.shape[-1]
        exponent = shape - self.power * (size + 1) / 2
        point = (
            exponent[..., None, None] * inverse(rate) if self.power > 0 else rate / exponent[..., None, None]
        )
        height = exponent * (size * (np.log(exponent) - 1) - _log_determinant(rate))
        height = np.where(exponent > 0, height, np.where(exponent == 0, 0.0, np.inf))
        return (point if self.rank else point[..., 0, 0]), height


def _log_determinant(matrix: Array) -> Array:
    return np.log(matrix[..., 0, 0]) if matrix.shape[-1] == 1 else np.linalg.slogdet(matrix)[1]


PRIORS: dict[str, Prior] = {
    "Beta": Chance("Beta"),
    "Dirichlet": Proportions("Dirichlet"),
    "Gamma": Precision("Gamma"),
    "InverseGamma": Precision("InverseGamma", -1),
    "Wishart": Precision("Wishart"),
    "InverseWishart": Precision("InverseWishart", -1),
}

# Families that are a conjugate one with a fixed first argument: Exponential(r) is Gamma(1, r), and
# Uniform(0, 1) is Beta(1, 1).
SPECIAL_CASES = {"Exponential": "Gamma", "Uniform": "Beta"}
