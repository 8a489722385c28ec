"""Families whose draw is one integer."""

from __future__ import annotations

import math
from collections.abc import Container, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from plates.builtins.families.family import Elementary, Family, InScipy, Parameter
from plates.builtins.numerics import (
    beta_survival,
    is_large,
    is_whole,
    log_binomial,
    log_poisson,
    log_rising,
    log_ways,
    xlog1m,
)
from plates.builtins.supports import COUNT, INDEX, INTEGER, NONNEGATIVE, POSITIVE, SIMPLEX, UNIT, Rule
from plates.errors import LimitError
from plates.record.cellwise import gammaln, sigmoid, special
from plates.record.node import formula, varies
from plates.runtime.arrays import Array, Generator, Shape

_LARGEST_DRAW = 2.0**62
_FEW_STATES = 16  # up to here, comparing with every threshold beats a binary search


def integers(values: ArrayLike) -> Array:
    """As 64-bit integers, which must hold them."""
    return _drawable(values).astype(np.int64)


def _drawable(values: ArrayLike) -> Array:
    array = np.asarray(values)
    if (np.abs(array) >= _LARGEST_DRAW).any():
        raise LimitError("a count to be drawn is too large for a 64-bit integer; check the model's scale")
    return array


def _peak(crossing: Array, highest: Array | float = np.inf) -> Array:
    """The mode of masses that rise until `crossing`; a whole crossing ties with its predecessor."""
    tied = is_whole(crossing) & (crossing > 0) & (crossing <= highest)
    return np.where(tied, np.nan, np.clip(np.floor(crossing), 0, highest))


class Bernoulli(Elementary):
    name = "Bernoulli"
    parameters = (Parameter("p", UNIT),)
    support, states, conventional = COUNT, (0, 1), True

    def bounds(self, *arguments: Array) -> tuple[float, float]:
        return 0.0, 1.0

    def _log_density(self, x: Array, p: Array) -> Any:
        return np.where(x == 1, np.log(p), np.log1p(-p))

    def _sample(self, rng: Generator, shape: Shape, p: Array) -> Any:
        return rng.random(shape) < p

    def _mean(self, p: Array) -> Any:
        return p

    def _variance(self, p: Array) -> Any:
        return p * (1 - p)

    def _mode(self, p: Array) -> Any:
        return _peak(2 * p, 1)

    def _cdf(self, x: Array, p: Array) -> Any:
        return 1 - p

    def _survival(self, x: Array, p: Array) -> Any:
        return p


class Categorical(Elementary):
    """A draw is a position along the last axis of `p`."""

    name = "Categorical"
    parameters = (Parameter("p", SIMPLEX, rank=1),)
    support, conventional = INDEX, True

    def bounds(self, *arguments: Array) -> tuple[float, float]:
        return 0.0, np.shape(arguments[0])[-1] - 1.0

    def _log_density(self, x: Array, p: Array) -> Any:
        cells = row_starts(p) + np.fmin(np.fmax(x, 0), p.shape[-1] - 1).astype(int)
        if varies(cells) and not varies(p):
            return formula(np.log(p)).take(cells)
        return np.log(p).take(cells) if p.size < cells.size else np.log(p.take(cells))

    def _sample(self, rng: Generator, shape: Shape, p: Array) -> Any:
        thresholds = np.cumsum(p, axis=-1)
        thresholds /= thresholds[..., -1:]
        uniform = rng.random(shape)
        states = p.shape[-1]
        if states <= _FEW_STATES:
            passed = np.zeros(shape, dtype=np.int8)
            for state in range(states - 1):
                passed += uniform >= thresholds[..., state]
            return passed
        starts = row_starts(p)
        position = np.zeros(shape, dtype=np.int64)
        for bit in reversed(range(states.bit_length())):
            further = np.minimum(position + 2**bit, states)
            position = np.where(uniform >= thresholds.take(starts + further - 1), further, position)
        return position

    def _mean(self, p: Array) -> Any:
        return p @ np.arange(p.shape[-1])

    def _variance(self, p: Array) -> Any:
        return np.sum(p * (np.arange(p.shape[-1]) - self._mean(p)[..., None]) ** 2, axis=-1)

    def _mode(self, p: Array) -> Any:
        single = np.sum(p == p.max(axis=-1, keepdims=True), axis=-1) == 1
        return np.where(single, p.argmax(axis=-1), np.nan)

    def _cdf(self, x: Array, p: Array) -> Any:
        return np.sum(p * (np.arange(p.shape[-1]) <= x[..., None]), axis=-1)

    def _survival(self, x: Array, p: Array) -> Any:
        return np.sum(p * (np.arange(p.shape[-1]) > x[..., None]), axis=-1)


def row_starts(rows: Array) -> Any:
    """Where each row begins in the flattened array."""
    return np.arange(math.prod(rows.shape[:-1])).reshape(rows.shape[:-1]) * rows.shape[-1]


class Binomial(Family):
    name = "Binomial"
    parameters = (Parameter("n", COUNT, role="trials"), Parameter("p", UNIT))
    support, conventional = COUNT, True

    def bounds(self, *arguments: Array) -> tuple[float, Array]:
        return 0.0, arguments[0]

    def _log_density(self, x: Array, n: Array, p: Array) -> Any:
        return log_binomial(x, n - x, p)

    def _sample(self, rng: Generator, shape: Shape, n: Array, p: Array) -> Any:
        return rng.binomial(integers(n), p, shape)

    def _mean(self, n: Array, p: Array) -> Any:
        return n * p

    def _variance(self, n: Array, p: Array) -> Any:
        return n * p * (1 - p)

    def _mode(self, n: Array, p: Array) -> Any:
        return _peak((n + 1) * p, n)

    def _cdf(self, x: Array, n: Array, p: Array) -> Any:
        return beta_survival(x + 1, n - x, p)

    def _survival(self, x: Array, n: Array, p: Array) -> Any:
        return special().betainc(x + 1, n - x, p)


class BetaBinomial(InScipy):
    name, support, scipy_name = "BetaBinomial", COUNT, "betabinom"
    parameters = (Parameter("n", COUNT, role="trials"), Parameter("a", POSITIVE), Parameter("b", POSITIVE))

    def bounds(self, *arguments: Array) -> tuple[float, Array]:
        return 0.0, arguments[0]

    def _log_density(self, x: Array, n: Array, a: Array, b: Array) -> Any:
        return log_ways(a, x) + log_ways(b, n - x) - log_ways(a + b, n)

    def _sample(self, rng: Generator, shape: Shape, n: Array, a: Array, b: Array) -> Any:
        return rng.binomial(integers(n), rng.beta(a, b, shape))

    def _survival(self, x: Array, n: Array, a: Array, b: Array) -> Any:
        return self._cdf(n - x - 1, n, b, a)

    def _mode(self, n: Array, a: Array, b: Array) -> Any:
        peak = np.clip(np.floor((n + 1) * (a - 1) / (a + b - 2)), 0, n)
        return np.where((a > 1) & (b > 1), peak, np.where(a == b, np.nan, np.where(a < b, 0, n)))


class Poisson(Family):
    name = "Poisson"
    parameters = (Parameter("rate", NONNEGATIVE),)
    support, conventional = COUNT, True

    def _log_density(self, x: Array, rate: Array) -> Any:
        return log_poisson(x, rate)

    def _sample(self, rng: Generator, shape: Shape, rate: Array) -> Any:
        return rng.poisson(_drawable(rate), shape)

    def _mean(self, rate: Array) -> Any:
        return rate

    def _variance(self, rate: Array) -> Any:
        return rate

    def _mode(self, rate: Array) -> Any:
        return _peak(rate)

    def _cdf(self, x: Array, rate: Array) -> Any:
        return special().gammaincc(x + 1, rate)

    def _survival(self, x: Array, rate: Array) -> Any:
        return special().gammainc(x + 1, rate)


class Geometric(Elementary):
    """Failures before the first success."""

    name = "Geometric"
    parameters = (Parameter("p", UNIT),)
    support = COUNT

    def _rules(self, p: Array) -> Iterator[Rule]:
        yield Rule(p != 0, "p must be above 0")

    def _log_density(self, x: Array, p: Array) -> Any:
        return np.log(p) + xlog1m(x, p)

    def _sample(self, rng: Generator, shape: Shape, p: Array) -> Any:
        return integers(rng.standard_exponential(shape) / -np.log1p(-p))

    def _mean(self, p: Array) -> Any:
        return (1 - p) / p

    def _variance(self, p: Array) -> Any:
        return (1 - p) / p**2

    def _mode(self, p: Array) -> Any:
        return np.zeros_like(p)

    def _cdf(self, x: Array, p: Array) -> Any:
        return -np.expm1((x + 1) * np.log1p(-p))

    def _survival(self, x: Array, p: Array) -> Any:
        return np.exp((x + 1) * np.log1p(-p))


class NegativeBinomial(Family):
    """Failures before the n-th success."""

    name = "NegativeBinomial"
    parameters = (Parameter("n", POSITIVE), Parameter("p", UNIT))
    support = COUNT

    def for_keywords(self, keywords: Container[str]) -> Family:
        return NegativeBinomialByMean() if "mean" in keywords or "shape" in keywords else self

    def _rules(self, n: Array, p: Array) -> Iterator[Rule]:
        return Geometric()._rules(p)

    def _log_density(self, x: Array, n: Array, p: Array) -> Any:
        if is_large(x):
            return np.log(n / (n + x)) + log_binomial(n, x, p)
        return log_rising(n, x) - gammaln(x + 1) + n * np.log(p) + xlog1m(x, p)

    def _sample(self, rng: Generator, shape: Shape, n: Array, p: Array) -> Any:
        return rng.poisson(_drawable(rng.standard_gamma(n, shape) * (1 - p) / p), shape)

    def _mean(self, n: Array, p: Array) -> Any:
        return n * (1 - p) / p

    def _variance(self, n: Array, p: Array) -> Any:
        return n * (1 - p) / p**2

    def _mode(self, n: Array, p: Array) -> Any:
        return _peak((n - 1) * (1 - p) / p)

    def _cdf(self, x: Array, n: Array, p: Array) -> Any:
        return special().betainc(n, x + 1, p)

    def _survival(self, x: Array, n: Array, p: Array) -> Any:
        return beta_survival(n, x + 1, p)


class NegativeBinomialByMean(Family):
    """A Poisson whose rate has a Gamma distribution of this mean and shape."""

    name = "NegativeBinomial"
    parameters = (Parameter("mean", NONNEGATIVE), Parameter("shape", POSITIVE))
    support = COUNT

    def _log_density(self, x: Array, mean: Array, shape: Array) -> Any:
        return NegativeBinomial()._log_density(x, shape, sigmoid(formula(np.log(shape) - np.log(mean))))

    def _sample(self, rng: Generator, size: Shape, mean: Array, shape: Array) -> Any:
        return rng.poisson(_drawable(rng.standard_gamma(shape, size) * mean / shape), size)

    def _mean(self, mean: Array, shape: Array) -> Any:
        return mean

    def _variance(self, mean: Array, shape: Array) -> Any:
        return mean + mean**2 / shape

    def _mode(self, mean: Array, shape: Array) -> Any:
        return _peak((shape - 1) * mean / shape)

    def _cdf(self, x: Array, mean: Array, shape: Array) -> Any:
        return beta_survival(x + 1, shape, mean / (mean + shape))

    def _survival(self, x: Array, mean: Array, shape: Array) -> Any:
        return special().betainc(x + 1, shape, mean / (mean + shape))


class DiscreteUniform(Elementary):
    """Both ends are included."""

    name = "DiscreteUniform"
    parameters = (Parameter("low", INTEGER, role="end"), Parameter("high", INTEGER, role="end"))
    support = INTEGER

    def bounds(self, *arguments: Array) -> tuple[Array, Array]:
        return arguments[0], arguments[1]

    def _rules(self, low: Array, high: Array) -> Iterator[Rule]:
        yield Rule(low <= high, "low must not be above high")

    def _log_density(self, x: Array, low: Array, high: Array) -> Any:
        return np.zeros(x.shape) - np.log(high - low + 1)

    def _sample(self, rng: Generator, shape: Shape, low: Array, high: Array) -> Any:
        return rng.integers(integers(low), integers(high), shape, endpoint=True)

    def _mean(self, low: Array, high: Array) -> Any:
        return (low + high) / 2

    def _variance(self, low: Array, high: Array) -> Any:
        return ((high - low + 1) ** 2 - 1) / 12

    def _mode(self, low: Array, high: Array) -> Any:
        return np.where(low == high, low, np.nan)

    def _cdf(self, x: Array, low: Array, high: Array) -> Any:
        return (x - low + 1) / (high - low + 1)

    def _survival(self, x: Array, low: Array, high: Array) -> Any:
        return (high - x) / (high - low + 1)
