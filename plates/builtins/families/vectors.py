"""Families whose draw is a vector."""

from __future__ import annotations

from abc import abstractmethod
from typing import Any

import numpy as np

from plates.builtins.families.continuous import SMALL_SHAPE, Beta, Normal, StudentT
from plates.builtins.families.discrete import BetaBinomial, Binomial, integers
from plates.builtins.families.family import Family, Members, Parameter
from plates.builtins.families.positive import Gamma
from plates.builtins.numerics import (
    LOG_TWO_PI,
    diagonal,
    is_large,
    keep,
    log_determinant,
    log_gamma_draws,
    log_poisson,
    log_rising,
    log_ways,
    transform,
    xlogy,
)
from plates.builtins.supports import COUNT, COVARIANCE, POSITIVE, REAL, SIMPLEX, SUM_TOLERANCE
from plates.record.algebra import (
    LARGE_SIDE,
    LOG_DETERMINANT,
    PRECISION,
    cholesky,
    inverse,
    solved_with_log_determinant,
    symmetric_inverse,
)
from plates.record.cellwise import gammaln
from plates.record.log_scale import forgetting, log_softmax
from plates.record.node import Operand, apply, formula, made_by, plain, varies
from plates.record.pencils import pencil
from plates.runtime.arrays import Array, Generator, Shape


class ByCell(Family):
    """An array, each of whose cells alone has a distribution of a scalar family."""

    rank = 1

    @abstractmethod
    def cell(self, *arguments: Any, **_: Any) -> Members: ...

    def _mean(self, *arguments: Any, **_: Any) -> Any:
        family, own = self.cell(*arguments)
        return family.mean(*own)

    def _variance(self, *arguments: Array) -> Any:
        family, own = self.cell(*arguments)
        return family.variance(*own)

    def _cdf(self, x: Array, *arguments: Array) -> Any:
        family, own = self.cell(*arguments)
        return family.cdf(x, *own)

    def _survival(self, x: Array, *arguments: Array) -> Any:
        family, own = self.cell(*arguments)
        return family.survival(x, *own)

    def _quantile(self, q: Array, *arguments: Any, **_: Any) -> Any:
        family, own = self.cell(*arguments)
        return family.quantile(q, *own)


def _distance_and_volume(x: Array, mean: Array, cov: Operand) -> tuple[Array, Array]:
    """The squared Mahalanobis distance, and the log determinant."""
    residual = x - mean
    if found := pencil(cov):
        return found.distance(residual), found.log_determinant
    if made_by(cov, PRECISION):
        volume = apply(LOG_DETERMINANT, cov.operands, cov.shape[:-2])
        return (residual * transform(cov.operands[0], residual)).sum(axis=-1), -volume
    if varies(cov) and not varies(x) and cov.shape[-1] > LARGE_SIDE and residual.shape == cov.shape[:-1]:
        solved, volume = solved_with_log_determinant(cov, residual)
        return (residual * solved).sum(axis=-1), volume
    factor = cholesky(cov)
    white = transform(inverse(factor), residual)
    return np.einsum("...d,...d->...", white, white), log_determinant(factor)


class MvNormal(ByCell):
    name = "MvNormal"
    parameters = (
        Parameter("mean", REAL, 1, "location"),
        Parameter("cov", COVARIANCE, 2, "scale", alternatives={"precision": -1}),
    )
    support, gaussian = REAL, True

    def cell(self, mean: Array, cov: Array) -> Members:
        return Normal(), (mean, np.sqrt(diagonal(cov)))

    def _convert(self, value: Array, power: float) -> Any:
        return symmetric_inverse(value)

    def _log_density(self, x: Array, mean: Array, cov: Array) -> Any:
        distance, volume = _distance_and_volume(x, mean, cov)
        return (distance + (volume + cov.shape[-1] * LOG_TWO_PI)) * -0.5

    def _sample(self, rng: Generator, shape: Shape, mean: Array, cov: Array) -> Any:
        return transform(cholesky(cov), rng.standard_normal((*shape, cov.shape[-1]))) + mean

    def _mode(self, mean: Array, cov: Array) -> Any:
        return np.broadcast_to(mean, cov.shape[:-1])


class MvStudentT(ByCell):
    name, support = "MvStudentT", REAL
    parameters = (Parameter("df", POSITIVE), Parameter("loc", REAL, 1), Parameter("scale", COVARIANCE, 2))

    def cell(self, df: Array, loc: Array, scale: Array) -> Members:
        return StudentT(), (df[..., None], loc, np.sqrt(diagonal(scale)))

    def _log_density(self, x: Array, df: Array, loc: Array, scale: Array) -> Any:
        (distance, volume), size = _distance_and_volume(x, loc, scale), scale.shape[-1]
        normaliser = (volume + size * np.log(np.pi * df)) / 2 - log_rising(df / 2, size / 2)
        return np.log1p(distance / df) * (-(df + size) / 2) - normaliser

    def _sample(self, rng: Generator, shape: Shape, df: Array, loc: Array, scale: Array) -> Any:
        stretch = np.sqrt(df / rng.chisquare(df, shape))[..., None]
        return loc + stretch * MvNormal()._sample(rng, shape, np.zeros(()), scale)

    def _mode(self, df: Array, loc: Array, scale: Array) -> Any:
        return MvNormal()._mode(loc, scale)


class Dirichlet(ByCell):
    """Only the density can spread a scalar `alpha`: elsewhere its last axis gives the size of a draw."""

    name = "Dirichlet"
    parameters = (Parameter("alpha", POSITIVE, 1),)
    support, conventional = SIMPLEX, True

    def cell(self, alpha: Array) -> Members:
        return Beta(), (alpha, _others(alpha))

    def _log_density(self, x: Array, alpha: Array) -> Any:
        alpha = np.broadcast_to(alpha, (*alpha.shape[:-1], x.shape[-1]))
        total, concentration = forgetting(x.sum(axis=-1, keepdims=True)), alpha.sum(axis=-1, keepdims=True)
        if is_large(alpha):
            terms = Gamma().log_density(x / total, alpha, concentration)
            log = terms.sum(axis=-1) - Gamma().log_density(np.ones(()), concentration, concentration)[..., 0]
        else:
            log = (xlogy(alpha - 1, x / total) - gammaln(alpha)).sum(axis=-1) + gammaln(concentration[..., 0])
        # NaN arises where one cell makes the density zero and another infinite, and counts as zero.
        return keep((np.abs(total[..., 0] - 1) <= SUM_TOLERANCE) & ~np.isnan(log), log)

    def _sample(self, rng: Generator, shape: Shape, alpha: Array) -> Any:
        logs = log_gamma_draws(rng, (*shape, alpha.shape[-1]), alpha)
        if (alpha < SMALL_SHAPE).any():
            return np.exp(formula(log_softmax(logs)))
        weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
        return weights / weights.sum(axis=-1, keepdims=True)

    def _mean(self, alpha: Array) -> Any:
        return alpha / alpha.sum(axis=-1, keepdims=True)

    def _mode(self, alpha: Array) -> Any:
        if alpha.shape[-1] <= 2:
            return Beta().mode(alpha, _others(alpha)) if alpha.shape[-1] == 2 else np.ones_like(alpha)
        return np.where((alpha >= 1).all(axis=-1, keepdims=True), self._mean(alpha - 1), np.nan)

    def _quantile(self, q: Array, alpha: Array) -> Any:
        return np.where(alpha.shape[-1] == 1, 1.0, Beta().quantile(q, alpha, _others(alpha)))


def _others(alpha: Array) -> Any:
    return alpha.sum(axis=-1, keepdims=True) - alpha


class Multinomial(ByCell):
    name = "Multinomial"
    parameters = (Parameter("n", COUNT, role="trials"), Parameter("p", SIMPLEX, 1))
    support, conventional = COUNT, True

    def cell(self, n: Array, p: Array) -> Members:
        return Binomial(), (n[..., None], p)

    def bounds(self, *arguments: Array) -> tuple[float, Array]:
        return 0.0, np.asarray(arguments[0])[..., None]

    def _log_density(self, x: Array, n: Array, p: Array) -> Any:
        if is_large(x):
            log = log_poisson(x, n[..., None] * p).sum(axis=-1) - log_poisson(n, n)
        else:
            log = gammaln(n + 1) + (xlogy(x, p) - gammaln(x + 1)).sum(axis=-1)
        return keep(x.sum(axis=-1) == n, log)

    def _sample(self, rng: Generator, shape: Shape, n: Array, p: Array) -> Any:
        return rng.multinomial(integers(n), p / p.sum(axis=-1, keepdims=True), shape)

    def _mode(self, n: Array, p: Array) -> Any:
        """Rounds the mean down, then gives each remaining trial to the cell where it gains most."""
        counts = np.floor(self._mean(n, p))
        while (short := counts.sum(axis=-1) < n).any():
            best = np.argmax(p / (counts + 1), axis=-1, keepdims=True)
            counts += short[..., None] & (np.arange(p.shape[-1]) == best)
        gain = np.max(p / (counts + 1), axis=-1, keepdims=True)
        loss = np.min(np.where(counts > 0, p / counts, np.inf), axis=-1, keepdims=True)
        return np.where(gain < loss, counts, np.nan)


class DirichletMultinomial(ByCell):
    name, support = "DirichletMultinomial", COUNT
    parameters = (Parameter("n", COUNT, role="trials"), Parameter("alpha", POSITIVE, 1))

    def cell(self, n: Array, alpha: Array) -> Members:
        return BetaBinomial(), (n[..., None], alpha, _others(alpha))

    def bounds(self, *arguments: Array) -> tuple[float, Array]:
        return Multinomial().bounds(*arguments)

    def _log_density(self, x: Array, n: Array, alpha: Array) -> Any:
        return keep(x.sum(axis=-1) == n, log_ways(alpha, x).sum(axis=-1) - log_ways(alpha.sum(axis=-1), n))

    def _sample(self, rng: Generator, shape: Shape, n: Array, alpha: Array) -> Any:
        return Multinomial()._sample(rng, shape, n, plain(Dirichlet()._sample(rng, shape, alpha)))
