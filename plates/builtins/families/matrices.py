"""Families whose draw is a covariance or correlation matrix."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from plates.builtins.families.continuous import Beta, Normal, StudentT
from plates.builtins.families.family import Family, Parameter
from plates.builtins.families.positive import Gamma, InverseGamma
from plates.builtins.numerics import diagonal, is_definite, keep, log_determinant, log_gamma_draws
from plates.builtins.supports import CORRELATION, COVARIANCE, POSITIVE, Rule
from plates.record.algebra import cholesky, inverse
from plates.record.bounds import TINY
from plates.record.cellwise import gammaln
from plates.runtime.arrays import Array, Generator, Shape


class _CovarianceFamily(Family):
    parameters = (Parameter("df", POSITIVE), Parameter("scale", COVARIANCE, 2))
    support = COVARIANCE
    rank = 2

    def bounds(self, *arguments: Array) -> tuple[Array, float]:
        return np.where(_on_diagonal(arguments[1]), 0.0, -np.inf), np.inf

    def _rules(self, df: Array, scale: Array) -> Iterator[Rule]:
        least = scale.shape[-1] - 1 if scale.ndim else 0
        yield Rule(df > least, f"df must be above {least}, the number of rows less one", df)

    def _log_density(self, x: Array, df: Array, scale: Array) -> Any:
        size = scale.shape[-1]
        inside = is_definite(x)
        gammas = np.sum(gammaln((df[..., None] - np.arange(size)) / 2), axis=-1)
        normaliser = gammas + size * (size - 1) / 4 * math.log(math.pi) + df * size / 2 * math.log(2)
        return keep(inside, self._kernel(cholesky(x), df, cholesky(scale)) - normaliser)

    def _cdf(self, x: Array, df: Array, scale: Array) -> Any:
        """A cell off the diagonal has a known law given its row's diagonal cell, which is integrated out."""
        df = df[..., None, None]
        row, column = _row_and_column(scale)
        family, *arguments = self._diagonal_law(df, row, scale.shape[-1])
        slope = scale / row
        residual = column - slope * scale
        crossed = sum(
            weight * self._cdf_given(x, family.quantile(level, *arguments), df, row, slope, residual)
            for level, weight in zip(*_quadrature(), strict=True)
        )
        return np.where(_on_diagonal(scale), family.cdf(x, *arguments), crossed)

    @abstractmethod
    def _kernel(self, x: Array, df: Array, scale: Array) -> Any:
        """The log density less its normaliser, from the Cholesky factors of the matrices."""

    @abstractmethod
    def _diagonal_law(self, df: Array, scale: Array, size: int) -> tuple[Any, ...]:
        """The family and arguments of a diagonal cell."""

    @abstractmethod
    def _cdf_given(self, x: Array, given: Array, df: Array, row: Array, slope: Array, residual: Array) -> Any:
        """Of each cell, given its row's diagonal cell and the scale's regression of column on row."""


class Wishart(_CovarianceFamily):
    name = "Wishart"

    def _kernel(self, x: Array, df: Array, scale: Array) -> Any:
        determinants = (df - x.shape[-1] - 1) * log_determinant(x) - df * log_determinant(scale)
        return (determinants - _trace_of_ratio(x, scale)) / 2

    def _sample(self, rng: Generator, shape: Shape, df: Array, scale: Array) -> Any:
        root = cholesky(scale) @ _bartlett(rng, shape, df, scale.shape[-1])
        return root @ root.mT

    def _mean(self, df: Array, scale: Array) -> Any:
        return df[..., None, None] * scale

    def _variance(self, df: Array, scale: Array) -> Any:
        row, column = _row_and_column(scale)
        return df[..., None, None] * (scale**2 + row * column)

    def _mode(self, df: Array, scale: Array) -> Any:
        excess = df[..., None, None] - scale.shape[-1] - 1
        return np.where(excess >= 0, excess * scale, np.nan)

    def _diagonal_law(self, df: Array, scale: Array, size: int) -> tuple[Any, ...]:
        return Gamma(), df / 2, 0.5 / scale

    def _cdf_given(self, x: Array, given: Array, df: Array, row: Array, slope: Array, residual: Array) -> Any:
        return Normal().cdf(x, slope * given, np.sqrt(given * residual))


class InverseWishart(_CovarianceFamily):
    name = "InverseWishart"

    def _kernel(self, x: Array, df: Array, scale: Array) -> Any:
        determinants = df * log_determinant(scale) - (df + x.shape[-1] + 1) * log_determinant(x)
        return (determinants - _trace_of_ratio(scale, x)) / 2

    def _sample(self, rng: Generator, shape: Shape, df: Array, scale: Array) -> Any:
        root = cholesky(scale) @ np.linalg.inv(_bartlett(rng, shape, df, scale.shape[-1]).mT)
        return root @ root.mT

    def _mean(self, df: Array, scale: Array) -> Any:
        excess = df[..., None, None] - scale.shape[-1] - 1
        return np.where(excess > 0, scale / excess, np.nan)

    def _variance(self, df: Array, scale: Array) -> Any:
        free = df[..., None, None] - scale.shape[-1]
        row, column = _row_and_column(scale)
        spread = (free + 1) * scale**2 + (free - 1) * row * column
        return np.where(free > 3, spread / (free * (free - 1) ** 2 * (free - 3)), np.inf)

    def _mode(self, df: Array, scale: Array) -> Any:
        return scale / (df[..., None, None] + scale.shape[-1] + 1)

    def _diagonal_law(self, df: Array, scale: Array, size: int) -> tuple[Any, ...]:
        return InverseGamma(), (df - size + 1) / 2, scale / 2

    def _cdf_given(self, x: Array, given: Array, df: Array, row: Array, slope: Array, residual: Array) -> Any:
        free = df - slope.shape[-1] + 2
        return StudentT().cdf(x / given, free, slope, np.sqrt(residual / row / free))


class LKJ(Family):
    """Lewandowski, Kurowicka and Joe (2009): a density in proportion to the determinant to the power `eta` - 1.

    Its partial correlations are independent, each a symmetric Beta stretched onto (-1, 1).
    """

    name, support, rank = "LKJ", CORRELATION, 2
    parameters = (Parameter("eta", POSITIVE),)

    def __init__(self, side: int = 0) -> None:
        self.side = side

    def sized(self, shape: Shape) -> Family:
        return LKJ(shape[-1])

    def _shapes(self, eta: Array) -> Any:
        """Of the Betas in each column but the last. The first is also that of any one correlation."""
        return eta[..., None] + (self.side - 2 - np.arange(self.side - 1)) / 2

    def _log_density(self, x: Array, eta: Array) -> Any:
        shapes = self._shapes(eta)
        each = (2 * shapes - 1) * math.log(2) + 2 * gammaln(shapes) - gammaln(2 * shapes)
        normaliser = (each * np.arange(self.side - 1, 0, -1)).sum(axis=-1)
        return keep(is_definite(x), (eta - 1) * log_determinant(cholesky(x)) - normaliser)

    def _sample(self, rng: Generator, shape: Shape, eta: Array) -> Any:
        shapes = self._shapes(eta)[..., np.tril_indices(self.side, -1)[1]]
        first, second = log_gamma_draws(rng, (2, *shape, shapes.shape[-1]), shapes)
        return CORRELATION.constrain(CORRELATION.to_logs((first - second) / 2, self.side))[0]

    def _mean(self, eta: Array) -> Any:
        return np.broadcast_to(np.eye(self.side), (*eta.shape, self.side, self.side))

    def _variance(self, eta: Array) -> Any:
        return (1 - np.eye(self.side)) / (2 * eta[..., None, None] + self.side - 1)

    def _mode(self, eta: Array) -> Any:
        return np.where(eta[..., None, None] > 1, self._mean(eta), np.nan)

    def _cdf(self, x: Array, eta: Array) -> Any:
        shape = self._shapes(eta)[..., :1, None]
        return (1 - np.eye(self.side)) * Beta().cdf((x + 1) / 2, shape, shape)


def _on_diagonal(matrices: Array) -> Array:
    return np.eye(matrices.shape[-1], dtype=bool)


def _row_and_column(matrices: Array) -> tuple[Array, Array]:
    """For each cell, the diagonal entries of its row and of its column."""
    entries = diagonal(matrices)
    return entries[..., :, None], entries[..., None, :]


def _trace_of_ratio(numerator: Array, denominator: Array) -> Any:
    """tr(B⁻¹ A), from the Cholesky factors of A and B."""
    return np.sum((inverse(denominator) @ numerator) ** 2, axis=(-2, -1))


def _bartlett(rng: Generator, shape: Shape, df: Array, size: int) -> Array:
    """Cholesky factors of Wishart draws whose scale is the identity."""
    factors = np.tril(rng.standard_normal((*shape, size, size)), -1)
    rows = np.arange(size)
    factors[..., rows, rows] = np.sqrt(np.maximum(rng.chisquare(df[..., None] - rows, (*shape, size)), TINY))
    return factors


def _quadrature() -> tuple[Array, Array]:
    """The tanh-sinh rule on (0, 1)."""
    steps = np.linspace(-3, 3, 97)
    levels = 1 / (1 + np.exp(-np.pi * np.sinh(steps)))
    weights = np.cosh(steps) * levels * (1 - levels)
    return levels, weights / weights.sum()
