"""The families that can be eliminated in closed form, in terms of their sufficient statistics."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import TypeAlias

import numpy as np

from plates.builtins.families.family import Family
from plates.builtins.numerics import log_determinant, log_rising
from plates.record.algebra import cholesky, inverse
from plates.record.cellwise import digamma, gammaln
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

Statistics: TypeAlias = "tuple[Array, ...]"


@frozen
class Prior(ABC):
    family: Family  # of its posterior

    @property
    def rank(self) -> int:
        """The axes of one atom."""
        return self.family.rank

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
    def log_gain(self, statistics: Statistics, added: Statistics) -> Array:
        """How much `log_integral` grows by, which keeps its digits however large the statistics already are."""

    @abstractmethod
    def expected(self, statistics: Statistics) -> Statistics:
        """The derivatives of `log_integral`: the mean of what each statistic multiplies."""

    @abstractmethod
    def peak(self, statistics: Statistics) -> tuple[Array, Array]:
        """Where the unnormalised density is highest and its log there, which is +inf if it has no bound."""


@frozen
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
        return gammaln(counts).sum(axis=-1) - gammaln(counts.sum(axis=-1))

    def log_gain(self, statistics: Statistics, added: Statistics) -> Array:
        counts, more = self._counts(statistics), self._counts(added)
        return log_rising(counts, more).sum(axis=-1) - log_rising(counts.sum(axis=-1), more.sum(axis=-1))

    def expected(self, statistics: Statistics) -> Statistics:
        counts = self._counts(statistics)
        return (digamma(counts) - digamma(counts.sum(axis=-1, keepdims=True)),)

    def peak(self, statistics: Statistics) -> tuple[Array, Array]:
        powers = self._counts(statistics) - 1
        total = powers.sum(axis=-1, keepdims=True)
        point = np.where(total > 0, powers / total, 1 / powers.shape[-1])
        height = np.where(powers > 0, powers * np.log(point), 0.0).sum(axis=-1)
        return point, np.where((powers < 0).any(axis=-1), np.inf, height)


@frozen
class Chance(Proportions):
    """Beta: successes and failures."""

    def _counts(self, statistics: Statistics) -> Array:
        return np.stack(np.broadcast_arrays(*statistics), axis=-1)

    def zero(self, size: int) -> Statistics:
        return np.zeros(()), np.zeros(())

    def expected(self, statistics: Statistics) -> Statistics:
        return tuple(np.moveaxis(super().expected(statistics)[0], -1, 0))

    def peak(self, statistics: Statistics) -> tuple[Array, Array]:
        point, height = super().peak(statistics)
        return point[..., 0], height


@frozen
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
        gammas = gammaln(shape[..., None] - np.arange(size) / 2).sum(axis=-1)
        return gammas + size * (size - 1) / 4 * math.log(math.pi) - shape * _log_determinant(rate)

    def log_gain(self, statistics: Statistics, added: Statistics) -> Array:
        (shape, rate), (more, further) = statistics, added
        gammas = log_rising(shape[..., None] - np.arange(rate.shape[-1]) / 2, more[..., None]).sum(axis=-1)
        whitener = inverse(cholesky(rate))
        growth = np.linalg.eigvalsh(np.nan_to_num(whitener @ further @ whitener.mT))
        return gammas - shape * np.log1p(growth).sum(axis=-1) - more * _log_determinant(rate + further)

    def expected(self, statistics: Statistics) -> Statistics:
        shape, rate = statistics
        digammas = digamma(shape[..., None] - np.arange(rate.shape[-1]) / 2).sum(axis=-1)
        return digammas - _log_determinant(rate), -shape[..., None, None] * inverse(rate)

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
    return np.log(matrix[..., 0, 0]) if matrix.shape[-1] == 1 else log_determinant(cholesky(matrix))
