"""Families whose draw is a vector."""

from __future__ import annotations

from typing import Any

import numpy as np

from plates.builtins.families.continuous import Beta, Normal
from plates.builtins.families.discrete import Binomial, integers
from plates.builtins.families.family import Family, Parameter
from plates.builtins.numerics import (
    LOG_TWO_PI,
    TINY,
    cholesky,
    diagonal,
    gammaln,
    is_count,
    keep,
    log_determinant,
    log_gamma_draws,
    transform,
    xlogy,
)
from plates.builtins.supports import SUM_TOLERANCE
from plates.runtime.arrays import Array, Generator, Namespace, Shape


class MvNormal(Family):
    name = "MvNormal"
    parameters = (Parameter("mean", "real", 1), Parameter("cov", "cov", 2, alternatives=("precision",)))
    kind = "real"
    rank = 1

    def _convert(self, xp: Namespace, keyword: str, value: Array) -> Any:
        inverse = xp.linalg.inv(cholesky(xp, value))
        return inverse.mT @ inverse

    def _log_density(self, xp: Namespace, x: Array, mean: Array, cov: Array) -> Any:
        factor = cholesky(xp, cov)
        white = transform(xp, xp.linalg.inv(factor), x - mean)
        normaliser = log_determinant(xp, factor) + cov.shape[-1] * LOG_TWO_PI
        return (xp.einsum("...d,...d->...", white, white) + normaliser) * -0.5

    def _sample(self, rng: Generator, shape: Shape, mean: Array, cov: Array) -> Any:
        return transform(np, cholesky(np, cov), rng.standard_normal((*shape, cov.shape[-1]))) + mean

    def _mean(self, mean: Array, cov: Array) -> Any:
        return np.broadcast_to(mean, cov.shape[:-1])

    _mode = _mean

    def _variance(self, mean: Array, cov: Array) -> Any:
        return diagonal(np, cov)

    def _cdf(self, x: Array, mean: Array, cov: Array) -> Any:
        return Normal().cdf(x, mean, np.sqrt(diagonal(np, cov)))

    def _survival(self, x: Array, mean: Array, cov: Array) -> Any:
        return Normal().survival(x, mean, np.sqrt(diagonal(np, cov)))

    def _quantile(self, q: Array, mean: Array, cov: Array) -> Any:
        return Normal().quantile(q, mean, np.sqrt(diagonal(np, cov)))


class Dirichlet(Family):
    """Only the density can spread a scalar `alpha`: elsewhere its last axis gives the size of a draw."""

    name = "Dirichlet"
    parameters = (Parameter("alpha", "positive", 1),)
    kind = "simplex"
    rank = 1

    def _log_density(self, xp: Namespace, x: Array, alpha: Array) -> Any:
        alpha = xp.broadcast_to(alpha, (*alpha.shape[:-1], x.shape[-1]))
        total = xp.sum(x, axis=-1)
        inside = xp.all(x >= 0, axis=-1) & (xp.abs(total - 1) <= SUM_TOLERANCE)
        x = keep(xp, inside[..., None], x, 1.0)
        kernel = xp.sum(xlogy(xp, alpha - 1, x / xp.sum(x, axis=-1, keepdims=True)), axis=-1)
        normaliser = xp.sum(gammaln(xp, alpha), axis=-1) - gammaln(xp, xp.sum(alpha, axis=-1))
        return keep(xp, inside & ~xp.isnan(kernel), kernel - normaliser)  # a zero outweighs a pole

    def _sample(self, rng: Generator, shape: Shape, alpha: Array) -> Any:
        logs = log_gamma_draws(rng, (*shape, alpha.shape[-1]), alpha)
        weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
        return np.maximum(weights / weights.sum(axis=-1, keepdims=True), TINY)

    def _mean(self, alpha: Array) -> Any:
        return alpha / alpha.sum(axis=-1, keepdims=True)

    def _variance(self, alpha: Array) -> Any:
        return Beta().variance(alpha, _others(alpha))

    def _mode(self, alpha: Array) -> Any:
        if alpha.shape[-1] <= 2:
            return Beta().mode(alpha, _others(alpha)) if alpha.shape[-1] == 2 else np.ones_like(alpha)
        return np.where((alpha >= 1).all(axis=-1, keepdims=True), self._mean(alpha - 1), np.nan)

    def _cdf(self, x: Array, alpha: Array) -> Any:
        return Beta().cdf(x, alpha, _others(alpha))

    def _quantile(self, q: Array, alpha: Array) -> Any:
        return np.where(alpha.shape[-1] == 1, 1.0, Beta().quantile(q, alpha, _others(alpha)))


def _others(alpha: Array) -> Any:
    return alpha.sum(axis=-1, keepdims=True) - alpha


class Multinomial(Family):
    name = "Multinomial"
    parameters = (Parameter("n", "count"), Parameter("p", "simplex", 1))
    kind = "int"
    rank = 1

    def bounds(self, *arguments: Array) -> tuple[float, Array]:
        return 0.0, np.asarray(arguments[0])[..., None]

    def _log_density(self, xp: Namespace, x: Array, n: Array, p: Array) -> Any:
        counts = is_count(xp, x)
        inside = xp.all(counts, axis=-1) & (xp.sum(x, axis=-1) == n)
        x = keep(xp, counts, x, 0.0)
        ways = gammaln(xp, n + 1) - xp.sum(gammaln(xp, x + 1), axis=-1)
        return keep(xp, inside, ways + xp.sum(xlogy(xp, x, p), axis=-1))

    def _sample(self, rng: Generator, shape: Shape, n: Array, p: Array) -> Any:
        return rng.multinomial(integers(n), p / p.sum(axis=-1, keepdims=True), shape)

    def _mean(self, n: Array, p: Array) -> Any:
        return n[..., None] * p

    def _variance(self, n: Array, p: Array) -> Any:
        return Binomial().variance(n[..., None], p)

    def _mode(self, n: Array, p: Array) -> Any:
        """Rounds the mean down, then gives each remaining trial to the cell where it gains most."""
        counts = np.floor(self._mean(n, p))
        while (short := counts.sum(axis=-1) < n).any():
            best = np.argmax(p / (counts + 1), axis=-1, keepdims=True)
            counts += short[..., None] & (np.arange(p.shape[-1]) == best)
        gain = np.max(p / (counts + 1), axis=-1, keepdims=True)
        loss = np.min(np.where(counts > 0, p / counts, np.inf), axis=-1, keepdims=True)
        return np.where(gain < loss, counts, np.nan)

    def _cdf(self, x: Array, n: Array, p: Array) -> Any:
        return Binomial().cdf(x, n[..., None], p)
