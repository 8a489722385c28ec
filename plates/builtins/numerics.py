"""Numerical pieces that the families share. Those without `rng` take arrays and recorded nodes alike."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plates.record.algebra import LARGE_SIDE, cholesky
from plates.record.cellwise import gammaln, special, times
from plates.record.node import plain, possibly, surely, varies
from plates.runtime.arrays import Array, Generator, Shape, broadcast_shapes

LOG_TWO_PI = math.log(2 * math.pi)
LARGE = 1e4  # counts and shapes beyond which differences of log-gammas lose digits that matter


def keep(inside: Array, value: Array, otherwise: Any = -math.inf) -> Any:
    """`where`, skipped when there is nothing to replace."""
    return value if surely(inside) else np.where(inside, value, otherwise)


def xlogy(x: Array, y: Array) -> Any:
    """x log(y), which is 0 where x is."""
    return times(x, np.log(y))


def xlog1m(x: Array, y: Array) -> Any:
    """x log(1 - y), which is 0 where x is."""
    return times(x, np.log1p(-y))


def beta_survival(a: Array, b: Array, x: Array) -> Any:
    """scipy's own is far slower, so it is kept for an x whose digits 1 - x would lose."""
    found = np.asarray(special().betainc(b, a, 1 - x))
    if np.any(small := (x > 0) & (x < 1e-3)):
        a, b, x, small = np.broadcast_arrays(a, b, x, small)
        found[small] = special().betaincc(a[small], b[small], x[small])
    return found


def is_whole(x: Array) -> Any:
    return np.isfinite(x) if x.dtype.kind != "f" else (np.floor(x) == x) & np.isfinite(x)


# Normalisers that do not cancel (Loader 2000, "Fast and accurate computation of binomial probabilities").


def is_large(*counts: Array) -> bool:
    """Whether some are known to be so large that a density needs its slower, careful form."""
    return any(not varies(count) and possibly(count > LARGE) for count in counts)


def _stirling_tail(x: Array) -> Any:
    """What Stirling's formula lacks of log Γ(x), for x above 30."""
    return (1 / 12 - (1 / 360 - (1 / 1260 - 1 / 1680 / x / x) / x / x) / x / x) / x


def log_poisson(x: Array, rate: Array) -> Any:
    """log(rateˣ e⁻ʳᵃᵗᵉ / x!), for any x from 0 up. Other densities of large counts are products of these."""
    if not is_large(x):
        return xlogy(x, rate) - rate - gammaln(x + 1)
    at_mode = np.where(
        x > 30, -(np.log(x) + LOG_TWO_PI) / 2 - _stirling_tail(x), xlogy(x, x) - x - gammaln(x + 1)
    )
    ratio = np.log(rate / np.where(x > 0, x, 1.0))
    return np.where(x > 0, at_mode - x * (np.expm1(ratio) - ratio), -rate)


def log_binomial(successes: Array, failures: Array, p: Array) -> Any:
    """The log probability of these counts, which need not be whole."""
    n = successes + failures
    if is_large(successes, failures):
        return log_poisson(successes, n * p) + log_poisson(failures, n * (1 - p)) - log_poisson(n, n)
    ways = gammaln(n + 1) - gammaln(successes + 1) - gammaln(failures + 1)
    return ways + xlogy(successes, p) + xlog1m(failures, p)


def log_rising(a: Array, n: Array | float) -> Any:
    """log Γ(a + n) - log Γ(a)"""
    direct = gammaln(a + n) - gammaln(a)
    if not possibly(a > LARGE):
        return direct
    far = (a + n - 0.5) * np.log1p(n / a) + n * (np.log(a) - 1 - 1 / (12 * a * (a + n)))
    return np.where(a > LARGE, far, direct)


def log_ways(a: Array, count: Array) -> Any:
    """log Γ(a + count) - log Γ(a) - log count!"""
    direct = log_rising(a, count) - gammaln(count + 1)
    if not is_large(count):
        return direct
    return np.where(a > count, direct, log_rising(count + 1, a - 1) - gammaln(a))


# Matrices.


def is_definite(matrices: Array) -> Any:
    """Which matrices are symmetric and positive definite, whatever the units of each axis."""
    scales, size = np.sqrt(diagonal(matrices)), matrices.shape[-1]
    correlations = matrices / scales[..., :, None] / scales[..., None, :]
    symmetric = np.all(np.abs(correlations - correlations.mT) < 1e-6, axis=(-2, -1))
    if varies(matrices):  # the density needs this factor anyway
        return symmetric & np.all(diagonal(cholesky(matrices)) > 0, axis=-1)
    checked = np.where(symmetric[..., None, None], correlations, np.eye(size))
    least = size * np.finfo(float).eps
    if size > LARGE_SIDE:
        return symmetric & np.all(diagonal(cholesky(plain(checked) - least * np.eye(size))) > 0, axis=-1)
    return symmetric & np.all(np.linalg.eigvalsh(checked) > least, axis=-1)


def diagonal(matrices: Array) -> Any:
    return np.diagonal(matrices, axis1=-2, axis2=-1)


def log_determinant(factors: Array) -> Any:
    """Of the matrices whose Cholesky factors are given."""
    return 2 * np.sum(np.log(diagonal(factors)), axis=-1)


def transform(matrices: Array, vectors: Array) -> Any:
    """Each matrix times its vectors, with one matmul for all the vectors that share a matrix."""
    batch = broadcast_shapes(matrices.shape[:-2], vectors.shape[:-1])
    own = (1,) * (len(batch) + 2 - matrices.ndim) + matrices.shape[:-2]
    order = [*sorted(range(len(batch)), key=lambda axis: own[axis] == 1), len(batch)]
    size, count = matrices.shape[-1], math.prod(own)
    grouped = np.transpose(np.broadcast_to(vectors, (*batch, size)), order)
    rows = grouped.reshape(count, math.prod(batch) // max(count, 1), size)
    products = rows @ matrices.reshape(count, size, size).mT
    return np.transpose(products.reshape(grouped.shape), np.argsort(order).tolist())


# Draws.


def log_gamma_draws(rng: Generator, shape: Shape, concentration: Array) -> Any:
    """Logarithms of standard gamma draws, which stay finite where the draws would underflow."""
    return (
        np.log(rng.standard_gamma(concentration + 1, shape)) - rng.standard_exponential(shape) / concentration
    )
