"""Families whose draw is one real number, on the whole line or on an interval."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from plates.builtins.families.family import Family, Parameter
from plates.builtins.numerics import LOG_TWO_PI, TINY, betaln, keep, special, xlog1m, xlogy
from plates.builtins.supports import Fault, require
from plates.runtime.arrays import Array, Generator, Namespace, Shape


class Normal(Family):
    name = "Normal"
    parameters = (Parameter("mean", "real"), Parameter("sd", "positive", alternatives=("var", "precision")))
    kind = "real"

    def _convert(self, xp: Namespace, keyword: str, value: Array) -> Any:
        return xp.sqrt(value) if keyword == "var" else 1 / xp.sqrt(value)

    def _log_density(self, xp: Namespace, x: Array, mean: Array, sd: Array) -> Any:
        return ((x - mean) / sd) ** 2 * -0.5 - (xp.log(sd) + LOG_TWO_PI / 2)

    def _sample(self, rng: Generator, shape: Shape, mean: Array, sd: Array) -> Any:
        return rng.standard_normal(shape) * sd + mean

    def _mean(self, mean: Array, sd: Array) -> Any:
        return mean

    def _variance(self, mean: Array, sd: Array) -> Any:
        return sd**2

    def _mode(self, mean: Array, sd: Array) -> Any:
        return mean

    def _cdf(self, x: Array, mean: Array, sd: Array) -> Any:
        return np.where(sd > 0, special().ndtr((x - mean) / sd), x >= mean)  # a posterior's may round to 0

    def _survival(self, x: Array, mean: Array, sd: Array) -> Any:
        return np.where(sd > 0, special().ndtr((mean - x) / sd), x < mean)

    def _quantile(self, q: Array, mean: Array, sd: Array) -> Any:
        return mean + sd * special().ndtri(q)


class StudentT(Family):
    name = "StudentT"
    parameters = (Parameter("df", "positive"), Parameter("loc", "real"), Parameter("scale", "positive"))
    kind = "real"

    def _log_density(self, xp: Namespace, x: Array, df: Array, loc: Array, scale: Array) -> Any:
        normaliser = betaln(xp, df / 2, xp.asarray(0.5)) + xp.log(df) / 2 + xp.log(scale)
        return xp.log1p(((x - loc) / scale) ** 2 / df) * (-(df + 1) / 2) - normaliser

    def _sample(self, rng: Generator, shape: Shape, df: Array, loc: Array, scale: Array) -> Any:
        return rng.standard_t(df, shape) * scale + loc

    def _mean(self, df: Array, loc: Array, scale: Array) -> Any:
        return np.where(df > 1, loc, np.nan)

    def _variance(self, df: Array, loc: Array, scale: Array) -> Any:
        return np.where(df > 2, scale**2 * df / (df - 2), np.where(df > 1, np.inf, np.nan))

    def _mode(self, df: Array, loc: Array, scale: Array) -> Any:
        return loc

    def _cdf(self, x: Array, df: Array, loc: Array, scale: Array) -> Any:
        return special().stdtr(df, (x - loc) / scale)

    def _survival(self, x: Array, df: Array, loc: Array, scale: Array) -> Any:
        return self._cdf(-x, df, -loc, scale)

    def _quantile(self, q: Array, df: Array, loc: Array, scale: Array) -> Any:
        return loc + scale * special().stdtrit(df, q)


class Laplace(Family):
    name = "Laplace"
    parameters = (Parameter("loc", "real"), Parameter("scale", "positive"))
    kind = "real"

    def _log_density(self, xp: Namespace, x: Array, loc: Array, scale: Array) -> Any:
        return xp.abs(x - loc) / -scale - xp.log(2 * scale)

    def _sample(self, rng: Generator, shape: Shape, loc: Array, scale: Array) -> Any:
        return rng.laplace(loc, scale, shape)

    def _mean(self, loc: Array, scale: Array) -> Any:
        return loc

    def _variance(self, loc: Array, scale: Array) -> Any:
        return 2 * scale**2

    def _mode(self, loc: Array, scale: Array) -> Any:
        return loc

    def _cdf(self, x: Array, loc: Array, scale: Array) -> Any:
        tail = np.exp(-np.abs(x - loc) / scale) / 2
        return np.where(x < loc, tail, 1 - tail)

    def _survival(self, x: Array, loc: Array, scale: Array) -> Any:
        return self._cdf(-x, -loc, scale)

    def _quantile(self, q: Array, loc: Array, scale: Array) -> Any:
        return loc + scale * np.where(q < 0.5, np.log(2 * q), -np.log(2 * (1 - q)))


class Cauchy(Family):
    name = "Cauchy"
    parameters = (Parameter("loc", "real"), Parameter("scale", "positive"))
    kind = "real"

    def _log_density(self, xp: Namespace, x: Array, loc: Array, scale: Array) -> Any:
        return -xp.log(np.pi * scale) - xp.log1p(((x - loc) / scale) ** 2)

    def _sample(self, rng: Generator, shape: Shape, loc: Array, scale: Array) -> Any:
        return rng.standard_cauchy(shape) * scale + loc

    def _mean(self, loc: Array, scale: Array) -> Any:
        return np.full_like(loc, np.nan)

    _variance = _mean

    def _mode(self, loc: Array, scale: Array) -> Any:
        return loc

    def _cdf(self, x: Array, loc: Array, scale: Array) -> Any:
        return np.arctan2(scale, loc - x) / np.pi

    def _quantile(self, q: Array, loc: Array, scale: Array) -> Any:
        return loc + scale * np.tan(np.pi * (q - 0.5))


class Uniform(Family):
    name = "Uniform"
    parameters = (Parameter("low", "real"), Parameter("high", "real"))
    kind = "real"

    def bounds(self, *arguments: Array) -> tuple[Array, Array]:
        return arguments[0], arguments[1]

    def _faults(self, low: Array, high: Array) -> Iterator[Fault]:
        return require(low < high, "low must be below high")

    def _log_density(self, xp: Namespace, x: Array, low: Array, high: Array) -> Any:
        return xp.where((x >= low) & (x <= high), -xp.log(high - low), -np.inf)

    def _sample(self, rng: Generator, shape: Shape, low: Array, high: Array) -> Any:
        return self._quantile(rng.random(shape), low, high)

    def _mean(self, low: Array, high: Array) -> Any:
        return (low + high) / 2

    def _variance(self, low: Array, high: Array) -> Any:
        return (high - low) ** 2 / 12

    def _mode(self, low: Array, high: Array) -> Any:
        return np.full_like(low, np.nan)

    def _cdf(self, x: Array, low: Array, high: Array) -> Any:
        return (x - low) / (high - low)

    def _quantile(self, q: Array, low: Array, high: Array) -> Any:
        return low + q * (high - low)


class Beta(Family):
    name = "Beta"
    parameters = (Parameter("a", "positive"), Parameter("b", "positive"))
    kind = "unit"

    def _log_density(self, xp: Namespace, x: Array, a: Array, b: Array) -> Any:
        inside = (x >= 0) & (x <= 1)
        x = keep(xp, inside, x, 0.5)
        return keep(xp, inside, xlogy(xp, a - 1, x) + xlog1m(xp, b - 1, x) - betaln(xp, a, b))

    def _sample(self, rng: Generator, shape: Shape, a: Array, b: Array) -> Any:
        return np.clip(rng.beta(a, b, shape), TINY, np.nextafter(1, 0))

    def _mean(self, a: Array, b: Array) -> Any:
        return a / (a + b)

    def _variance(self, a: Array, b: Array) -> Any:
        return a / (a + b) * b / (a + b) / (a + b + 1)

    def _mode(self, a: Array, b: Array) -> Any:
        end = np.where(a < 1, np.where(b < 1, np.nan, 0.0), 1.0)
        return np.where((a >= 1) & (b >= 1), (a - 1) / (a + b - 2), end)

    def _cdf(self, x: Array, a: Array, b: Array) -> Any:
        return special().betainc(a, b, x)

    def _survival(self, x: Array, a: Array, b: Array) -> Any:
        return special().betaincc(a, b, x)

    def _quantile(self, q: Array, a: Array, b: Array) -> Any:
        return special().betaincinv(a, b, q)
