"""Numerical pieces that work under both numpy and JAX, and import scipy only when they must."""

from __future__ import annotations

import importlib
import math
from typing import Any

import numpy as np

from plates.runtime.arrays import Array, Namespace

LOG_TWO_PI = math.log(2 * math.pi)
TINY = float(np.finfo(float).tiny)
HUGE = float(np.finfo(float).max)
_FEW = 16  # up to this many values go through `math`, which spares small models the import of scipy


def special(xp: Namespace = np) -> Any:
    """The module of special functions that suits the namespace."""
    return importlib.import_module("scipy.special" if xp is np else "jax.scipy.special")


def gammaln(xp: Namespace, x: Array | float) -> Any:
    if xp is np and np.size(x) <= _FEW:
        values = np.ravel(x).tolist()
        if all(0 < value < 1e300 for value in values):
            return np.reshape([math.lgamma(value) for value in values], np.shape(x))
    return special(xp).gammaln(x)


def betaln(xp: Namespace, a: Array, b: Array) -> Any:
    return gammaln(xp, a) + gammaln(xp, b) - gammaln(xp, a + b)


def keep(xp: Namespace, inside: Array, value: Array, otherwise: Any = -math.inf) -> Any:
    """`where`, skipped when there is nothing to replace."""
    return value if xp is np and inside.all() else xp.where(inside, value, otherwise)


def xlogy(xp: Namespace, x: Array, y: Array) -> Any:
    """x log(y), which is 0 where x is; the logarithm is taken before broadcasting."""
    return x * xp.log(_away_from(xp, 0.0, x, y))


def xlog1m(xp: Namespace, x: Array, y: Array) -> Any:
    """x log(1 - y), which is 0 where x is."""
    return x * xp.log1p(-_away_from(xp, 1.0, x, y))


def _away_from(xp: Namespace, pole: float, x: Array, y: Array) -> Any:
    regular = y != pole
    return y if xp is np and regular.all() else xp.where(regular | (x != 0), y, 0.5)


def is_whole(xp: Namespace, x: Array) -> Any:
    return (xp.floor(x) == x) & xp.isfinite(x)


def is_count(xp: Namespace, x: Array) -> Any:
    return is_whole(xp, x) & (x >= 0)


def is_definite(xp: Namespace, matrices: Array) -> Any:
    """Which matrices are symmetric and positive definite, whatever the units of each axis."""
    scales = xp.sqrt(diagonal(xp, matrices))
    correlations = matrices / scales[..., :, None] / scales[..., None, :]
    symmetric = xp.all(xp.abs(correlations - correlations.mT) < 1e-6, axis=(-2, -1))
    size = matrices.shape[-1]
    eigenvalues = xp.linalg.eigvalsh(xp.where(symmetric[..., None, None], correlations, xp.eye(size)))
    return symmetric & xp.all(eigenvalues > size * np.finfo(float).eps, axis=-1)


def diagonal(xp: Namespace, matrices: Array) -> Any:
    return xp.diagonal(matrices, axis1=-2, axis2=-1)


def cholesky(xp: Namespace, matrices: Array) -> Any:
    """Lower factors; NaN, as in JAX, for the matrices that have none."""
    try:
        return xp.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:
        definite = is_definite(np, matrices)[..., None, None]
        factors = np.linalg.cholesky(np.where(definite, matrices, np.eye(matrices.shape[-1])))
        return np.where(definite, factors, np.nan)


def log_determinant(xp: Namespace, factors: Array) -> Any:
    """Of the matrices whose Cholesky factors are given."""
    return 2 * xp.sum(xp.log(diagonal(xp, factors)), axis=-1)


def transform(xp: Namespace, matrices: Array, vectors: Array) -> Any:
    """Each matrix times its vectors, with one matmul for all the vectors that share a matrix."""
    batch = np.broadcast_shapes(matrices.shape[:-2], vectors.shape[:-1])
    own = (1,) * (len(batch) + 2 - matrices.ndim) + matrices.shape[:-2]
    order = [*sorted(range(len(batch)), key=lambda axis: own[axis] == 1), len(batch)]
    size, count = matrices.shape[-1], math.prod(own)
    grouped = xp.transpose(xp.broadcast_to(vectors, (*batch, size)), order)
    rows = grouped.reshape(count, math.prod(batch) // max(count, 1), size)
    products = rows @ matrices.reshape(count, size, size).mT
    return xp.transpose(products.reshape(grouped.shape), np.argsort(order).tolist())


def log_gamma_draws(rng: np.random.Generator, shape: tuple[int, ...], concentration: Array) -> Any:
    """Logarithms of standard gamma draws, which stay finite where the draws would underflow."""
    return (
        np.log(rng.standard_gamma(concentration + 1, shape)) - rng.standard_exponential(shape) / concentration
    )
