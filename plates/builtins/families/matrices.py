"""Families whose draw is a covariance matrix."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from plates.builtins.families.continuous import Normal, StudentT
from plates.builtins.families.family import Family, Parameter
from plates.builtins.families.positive import Gamma, InverseGamma
from plates.builtins.numerics import diagonal, is_definite, keep, log_determinant
from plates.builtins.supports import COVARIANCE, POSITIVE, Rule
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
