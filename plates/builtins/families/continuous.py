"""Families whose draw is one real number, on the whole line or on an interval."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from plates.builtins.families import tails
from plates.builtins.families.family import Elementary, Family, InScipy, Parameter
from plates.builtins.numerics import (
    LOG_TWO_PI,
    beta_survival,
    is_large,
    keep,
    log_binomial,
    log_gamma_draws,
    log_rising,
    xlog1m,
    xlogy,
)
from plates.builtins.supports import NONNEGATIVE, POSITIVE, REAL, UNIT, Rule
from plates.record.cellwise import cellwise, gammaln, log_normal_cdf, sigmoid, softplus, special, times
from plates.record.node import formula, possibly, varies
from plates.runtime.arrays import Array, Generator, Shape

LOCATION, SCALE = Parameter("loc", REAL, role="location"), Parameter("scale", POSITIVE, role="scale")
SMALL_SHAPE = 0.2  # below it, draws of a Beta, Dirichlet or Gamma can round to the edge of their support
_FAR = 1e140


class Normal(Family):
    name = "Normal"
    parameters = (
        Parameter("mean", REAL, role="location"),
        Parameter("sd", POSITIVE, role="scale", alternatives={"var": 2, "precision": -2}),
    )
    support, gaussian = REAL, True

    def _log_density(self, x: Array, mean: Array, sd: Array) -> Any:
        return ((x - mean) / sd) ** 2 * -0.5 - (np.log(sd) + LOG_TWO_PI / 2)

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

    def _log_tail(self, upper: bool, x: Array, mean: Array, sd: Array) -> Any:
        return log_normal_cdf((mean - x if upper else x - mean) / sd)

    def _quantile(self, q: Array, mean: Array, sd: Array) -> Any:
        return mean + sd * special().ndtri(q)


def _log1p_square(x: Array, loc: Array, scale: Array, divisor: Array | float = 1.0) -> Any:
    """log(1 + z² / divisor) of the standardised x. The slower form is for a z whose square could overflow."""
    z = (x - loc) / scale
    if not any(not varies(value) and possibly(np.abs(value) > _FAR) for value in (x, z)):
        return np.log1p(z**2 / divisor)
    return np.log1p(np.clip(z, -_FAR, _FAR) ** 2 / divisor) + 2 * np.log(np.maximum(np.abs(z) / _FAR, 1.0))


class _HeavyTailed(Family):
    """Symmetric about its location, which with its scale comes last among its arguments."""

    support, heavy_tailed = REAL, True

    def _mode(self, *arguments: Array) -> Any:
        return arguments[-2]

    def _survival(self, x: Array, *arguments: Array) -> Any:
        *shape, loc, scale = arguments
        return self._cdf(-x, *shape, -loc, scale)


class StudentT(_HeavyTailed):
    name = "StudentT"
    parameters = (Parameter("df", POSITIVE), LOCATION, SCALE)

    def _log_density(self, x: Array, df: Array, loc: Array, scale: Array) -> Any:
        normaliser = np.log(np.pi * df) / 2 - log_rising(df / 2, 0.5) + np.log(scale)
        return _log1p_square(x, loc, scale, df) * (-(df + 1) / 2) - normaliser

    def _sample(self, rng: Generator, shape: Shape, df: Array, loc: Array, scale: Array) -> Any:
        return rng.standard_t(df, shape) * scale + loc

    def _mean(self, df: Array, loc: Array, scale: Array) -> Any:
        return np.where(df > 1, loc, np.nan)

    def _variance(self, df: Array, loc: Array, scale: Array) -> Any:
        return np.where(df > 2, scale**2 * df / (df - 2), np.where(df > 1, np.inf, np.nan))

    def _cdf(self, x: Array, df: Array, loc: Array, scale: Array) -> Any:
        return special().stdtr(df, (x - loc) / scale)

    def _quantile(self, q: Array, df: Array, loc: Array, scale: Array) -> Any:
        return loc + scale * special().stdtrit(df, q)


class Laplace(_HeavyTailed, Elementary):
    name = "Laplace"
    parameters = (LOCATION, SCALE)

    def _log_density(self, x: Array, loc: Array, scale: Array) -> Any:
        return np.abs(x - loc) / -scale - np.log(2 * scale)

    def _sample(self, rng: Generator, shape: Shape, loc: Array, scale: Array) -> Any:
        return rng.laplace(loc, scale, shape)

    def _mean(self, loc: Array, scale: Array) -> Any:
        return loc

    def _variance(self, loc: Array, scale: Array) -> Any:
        return 2 * scale**2

    def _cdf(self, x: Array, loc: Array, scale: Array) -> Any:
        return np.where(x < loc, np.exp((x - loc) / scale) / 2, 1 - np.exp((loc - x) / scale) / 2)

    def _quantile(self, q: Array, loc: Array, scale: Array) -> Any:
        return loc + scale * np.where(q < 0.5, np.log(2 * q), -np.log(2 * (1 - q)))


class Cauchy(_HeavyTailed):
    name = "Cauchy"
    parameters = (LOCATION, SCALE)

    def _log_density(self, x: Array, loc: Array, scale: Array) -> Any:
        return -np.log(np.pi * scale) - _log1p_square(x, loc, scale)

    def _sample(self, rng: Generator, shape: Shape, loc: Array, scale: Array) -> Any:
        return rng.standard_cauchy(shape) * scale + loc

    def _mean(self, loc: Array, scale: Array) -> Any:
        return np.full_like(loc, np.nan)

    _variance = _mean

    def _cdf(self, x: Array, loc: Array, scale: Array) -> Any:
        return np.arctan2(scale, loc - x) / np.pi

    def _quantile(self, q: Array, loc: Array, scale: Array) -> Any:
        return loc + scale * np.tan(np.pi * (q - 0.5))


class Logistic(_HeavyTailed, Elementary):
    name = "Logistic"
    parameters = (LOCATION, SCALE)

    def _log_density(self, x: Array, loc: Array, scale: Array) -> Any:
        z = (x - loc) / scale
        return -softplus(z) - softplus(-z) - np.log(scale)

    def _sample(self, rng: Generator, shape: Shape, loc: Array, scale: Array) -> Any:
        return rng.logistic(loc, scale, shape)

    def _mean(self, loc: Array, scale: Array) -> Any:
        return loc

    def _variance(self, loc: Array, scale: Array) -> Any:
        return (np.pi * scale) ** 2 / 3

    def _cdf(self, x: Array, loc: Array, scale: Array) -> Any:
        return sigmoid((x - loc) / scale)

    def _quantile(self, q: Array, loc: Array, scale: Array) -> Any:
        return loc + scale * (np.log(q) - np.log1p(-q))


class Gumbel(Elementary):
    """Of a maximum: its long tail is the upper one."""

    name, support = "Gumbel", REAL
    parameters = (LOCATION, SCALE)

    def _log_density(self, x: Array, loc: Array, scale: Array) -> Any:
        z = (loc - x) / scale
        return keep(z < np.inf, z - np.exp(z) - np.log(scale))

    def _sample(self, rng: Generator, shape: Shape, loc: Array, scale: Array) -> Any:
        return rng.gumbel(loc, scale, shape)

    def _mean(self, loc: Array, scale: Array) -> Any:
        return loc + np.euler_gamma * scale

    def _variance(self, loc: Array, scale: Array) -> Any:
        return (np.pi * scale) ** 2 / 6

    def _mode(self, loc: Array, scale: Array) -> Any:
        return loc

    def _cdf(self, x: Array, loc: Array, scale: Array) -> Any:
        return np.exp(-np.exp((loc - x) / scale))

    def _survival(self, x: Array, loc: Array, scale: Array) -> Any:
        return -np.expm1(-np.exp((loc - x) / scale))

    def _quantile(self, q: Array, loc: Array, scale: Array) -> Any:
        return loc - scale * np.log(-np.log(q))


class SkewNormal(InScipy):
    name, support, scipy_name = "SkewNormal", REAL, "skewnorm"
    parameters = (LOCATION, SCALE, Parameter("shape", REAL, role="skew"))

    def _frozen(self, *arguments: Array) -> Any:
        loc, scale, shape = arguments
        return super()._frozen(shape, loc, scale)

    def _log_density(self, x: Array, loc: Array, scale: Array, shape: Array) -> Any:
        tilt = log_normal_cdf(times(shape, (x - loc) / scale))
        return Normal().log_density(x, loc, scale) + tilt + np.log(2)

    def _sample(self, rng: Generator, size: Shape, loc: Array, scale: Array, shape: Array) -> Any:
        folded, plain = rng.standard_normal((2, *size))
        return loc + scale * (shape * np.abs(folded) + plain) / np.hypot(1, shape)

    def _cdf(self, x: Array, *arguments: Array) -> Any:
        """By Owen's T, but for small values, in which it cancels."""
        loc, scale, shape = arguments
        z = (x - loc) / scale
        near = special().ndtr(z) - 2 * special().owens_t(z, shape)
        return np.exp(tails.integrated_where(near < 1e-5, np.log(near), self, False, x, *arguments))

    def _survival(self, x: Array, loc: Array, scale: Array, shape: Array) -> Any:
        return self._cdf(-x, -loc, scale, -shape)


_LOG_SCALED_BESSEL = tails.by_differences("log_i0e", lambda x: np.log(special().i0e(x)), [NONNEGATIVE])


class VonMises(Family):
    """An angle. Draws lie within half a turn of `loc`, and data may be any number of whole turns away."""

    name, support = "VonMises", REAL
    parameters = (Parameter("loc", REAL, role="end"), Parameter("kappa", NONNEGATIVE))

    def bounds(self, *arguments: Array) -> tuple[Array, Array]:
        return arguments[0] - np.pi, arguments[0] + np.pi

    def _within_bounds(self, x: Array, *arguments: Array) -> Any:
        return True

    def _log_density(self, x: Array, loc: Array, kappa: Array) -> Any:
        return -2 * kappa * np.sin((x - loc) / 2) ** 2 - cellwise(_LOG_SCALED_BESSEL, kappa) - LOG_TWO_PI

    def _sample(self, rng: Generator, shape: Shape, loc: Array, kappa: Array) -> Any:
        return loc + rng.vonmises(0, kappa, shape)

    def _mean(self, loc: Array, kappa: Array) -> Any:
        return loc

    _mode = _mean

    def _cdf(self, x: Array, loc: Array, kappa: Array) -> Any:
        tail = np.exp(tails.integrated_where(True, 0.0, self, True, np.abs(x - loc), 0 * loc, kappa))
        return np.where(x < loc, tail, 1 - tail)

    def _survival(self, x: Array, loc: Array, kappa: Array) -> Any:
        return self._cdf(-x, -loc, kappa)


class Uniform(Elementary):
    name = "Uniform"
    parameters = (Parameter("low", REAL, role="end"), Parameter("high", REAL, role="end"))
    support = REAL

    def bounds(self, *arguments: Array) -> tuple[Array, Array]:
        return arguments[0], arguments[1]

    def _rules(self, low: Array, high: Array) -> Iterator[Rule]:
        yield Rule(low < high, "low must be below high")

    def _log_density(self, x: Array, low: Array, high: Array) -> Any:
        return np.zeros(x.shape) - np.log(high - low)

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

    def _survival(self, x: Array, low: Array, high: Array) -> Any:
        return (high - x) / (high - low)

    def _quantile(self, q: Array, low: Array, high: Array) -> Any:
        return low + q * (high - low)


class Beta(Family):
    name = "Beta"
    parameters = (Parameter("a", POSITIVE), Parameter("b", POSITIVE))
    support, conventional = UNIT, True

    def _log_density(self, x: Array, a: Array, b: Array) -> Any:
        log = xlogy(a - 1, x) + xlog1m(b - 1, x) + log_rising(np.maximum(a, b), np.minimum(a, b))
        log = log - gammaln(np.minimum(a, b))
        if is_large(a, b):
            log = np.where((a > 1) & (b > 1), np.log(a + b - 1) + log_binomial(a - 1, b - 1, x), log)
        return log

    def _sample(self, rng: Generator, shape: Shape, a: Array, b: Array) -> Any:
        if (np.minimum(a, b) < SMALL_SHAPE).any():
            return sigmoid(formula(log_gamma_draws(rng, shape, a) - log_gamma_draws(rng, shape, b)))
        return rng.beta(a, b, shape)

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
        return beta_survival(a, b, x)

    def _quantile(self, q: Array, a: Array, b: Array) -> Any:
        return special().betaincinv(a, b, q)
