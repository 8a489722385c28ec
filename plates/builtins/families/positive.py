"""Families whose draw is one positive number."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from plates.builtins.families.continuous import SMALL_SHAPE, Cauchy, Normal, StudentT
from plates.builtins.families.family import Elementary, Family, Parameter
from plates.builtins.numerics import is_large, log_gamma_draws, log_poisson, xlogy
from plates.builtins.supports import NONNEGATIVE, POSITIVE, REAL
from plates.record.cellwise import gammaln, special
from plates.record.node import formula
from plates.runtime.arrays import Array, Generator, Shape


def _gamma_draws(rng: Generator, size: Shape, shape: Array) -> Any:
    if (shape < SMALL_SHAPE).any():
        return np.exp(formula(log_gamma_draws(rng, size, shape)))
    return rng.standard_gamma(shape, size)


class Gamma(Family):
    name = "Gamma"
    parameters = (Parameter("shape", POSITIVE), Parameter("rate", POSITIVE))
    support = NONNEGATIVE

    def _log_density(self, x: Array, shape: Array, rate: Array) -> Any:
        log = xlogy(shape - 1, x) - rate * x + (shape * np.log(rate) - gammaln(shape))
        return (
            np.where(shape > 1, np.log(rate) + log_poisson(shape - 1, rate * x), log)
            if is_large(shape)
            else log
        )

    def _sample(self, rng: Generator, size: Shape, shape: Array, rate: Array) -> Any:
        return _gamma_draws(rng, size, shape) / rate

    def _mean(self, shape: Array, rate: Array) -> Any:
        return shape / rate

    def _variance(self, shape: Array, rate: Array) -> Any:
        return shape / rate**2

    def _mode(self, shape: Array, rate: Array) -> Any:
        return np.maximum(shape - 1, 0) / rate

    def _cdf(self, x: Array, shape: Array, rate: Array) -> Any:
        return special().gammainc(shape, rate * x)

    def _survival(self, x: Array, shape: Array, rate: Array) -> Any:
        return special().gammaincc(shape, rate * x)

    def _log_tail(self, upper: bool, x: Array, shape: Array, rate: Array) -> Any:
        return super()._log_tail(upper, rate * x, shape, np.ones(()))

    def _quantile(self, q: Array, shape: Array, rate: Array) -> Any:
        return special().gammaincinv(shape, q) / rate


class InverseGamma(Family):
    name = "InverseGamma"
    parameters = (Parameter("shape", POSITIVE), Parameter("scale", POSITIVE))
    support = POSITIVE

    def _log_density(self, x: Array, shape: Array, scale: Array) -> Any:
        return np.log(shape) - np.log(x) + log_poisson(shape, scale / x)

    def _sample(self, rng: Generator, size: Shape, shape: Array, scale: Array) -> Any:
        return scale / _gamma_draws(rng, size, shape)

    def _mean(self, shape: Array, scale: Array) -> Any:
        return np.where(shape > 1, scale / (shape - 1), np.inf)

    def _variance(self, shape: Array, scale: Array) -> Any:
        return np.where(shape > 2, (scale / (shape - 1)) ** 2 / (shape - 2), np.inf)

    def _mode(self, shape: Array, scale: Array) -> Any:
        return scale / (shape + 1)

    def _cdf(self, x: Array, shape: Array, scale: Array) -> Any:
        return special().gammaincc(shape, scale / np.abs(x))

    def _survival(self, x: Array, shape: Array, scale: Array) -> Any:
        return special().gammainc(shape, scale / np.abs(x))

    def _log_tail(self, upper: bool, x: Array, shape: Array, scale: Array) -> Any:
        return super()._log_tail(upper, x / scale, shape, np.ones(()))

    def _quantile(self, q: Array, shape: Array, scale: Array) -> Any:
        return scale / special().gammainccinv(shape, q)


class Exponential(Elementary):
    name = "Exponential"
    parameters = (Parameter("rate", POSITIVE),)
    support = NONNEGATIVE

    def _log_density(self, x: Array, rate: Array) -> Any:
        return np.log(rate) - rate * x

    def _sample(self, rng: Generator, shape: Shape, rate: Array) -> Any:
        return rng.standard_exponential(shape) / rate

    def _mean(self, rate: Array) -> Any:
        return 1 / rate

    def _variance(self, rate: Array) -> Any:
        return 1 / rate**2

    def _mode(self, rate: Array) -> Any:
        return np.zeros_like(rate)

    def _cdf(self, x: Array, rate: Array) -> Any:
        return -np.expm1(-rate * x)

    def _survival(self, x: Array, rate: Array) -> Any:
        return np.exp(-rate * x)

    def _quantile(self, q: Array, rate: Array) -> Any:
        return -np.log1p(-q) / rate


class Weibull(Elementary):
    name = "Weibull"
    parameters = (Parameter("shape", POSITIVE), Parameter("scale", POSITIVE))
    support = NONNEGATIVE

    def _hazard(self, x: Array, shape: Array, scale: Array) -> Any:
        """Accumulated up to `x`."""
        return np.exp(shape * (np.log(x) - np.log(scale)))

    def _log_density(self, x: Array, shape: Array, scale: Array) -> Any:
        return np.log(shape) - shape * np.log(scale) + xlogy(shape - 1, x) - self._hazard(x, shape, scale)

    def _sample(self, rng: Generator, size: Shape, shape: Array, scale: Array) -> Any:
        return scale * rng.weibull(shape, size)

    def _mean(self, shape: Array, scale: Array) -> Any:
        return scale * np.exp(gammaln(1 + 1 / shape))

    def _variance(self, shape: Array, scale: Array) -> Any:
        return self._mean(shape, scale) ** 2 * np.expm1(gammaln(1 + 2 / shape) - 2 * gammaln(1 + 1 / shape))

    def _mode(self, shape: Array, scale: Array) -> Any:
        return scale * np.maximum(1 - 1 / shape, 0) ** (1 / shape)

    def _cdf(self, x: Array, shape: Array, scale: Array) -> Any:
        return -np.expm1(-self._hazard(x, shape, scale))

    def _survival(self, x: Array, shape: Array, scale: Array) -> Any:
        return np.exp(-self._hazard(x, shape, scale))

    def _quantile(self, q: Array, shape: Array, scale: Array) -> Any:
        return scale * (-np.log1p(-q)) ** (1 / shape)


class Pareto(Elementary):
    name = "Pareto"
    parameters = (Parameter("scale", POSITIVE, role="end"), Parameter("shape", POSITIVE))
    support = POSITIVE

    def bounds(self, *arguments: Array) -> tuple[Array, float]:
        return arguments[0], np.inf

    def _log_density(self, x: Array, scale: Array, shape: Array) -> Any:
        return np.log(shape) - np.log(x) - shape * np.log(x / scale)

    def _sample(self, rng: Generator, size: Shape, scale: Array, shape: Array) -> Any:
        return scale * (1 + rng.pareto(shape, size))

    def _mean(self, scale: Array, shape: Array) -> Any:
        return np.where(shape > 1, scale * shape / (shape - 1), np.inf)

    def _variance(self, scale: Array, shape: Array) -> Any:
        return np.where(shape > 2, (scale / (shape - 1)) ** 2 * shape / (shape - 2), np.inf)

    def _mode(self, scale: Array, shape: Array) -> Any:
        return scale

    def _cdf(self, x: Array, scale: Array, shape: Array) -> Any:
        return -np.expm1(-(shape * np.log(x / scale)))

    def _survival(self, x: Array, scale: Array, shape: Array) -> Any:
        return np.exp(-(shape * np.log(x / scale)))

    def _quantile(self, q: Array, scale: Array, shape: Array) -> Any:
        return scale * np.exp(-np.log1p(-q) / shape)


class LogNormal(Family):
    """The arguments describe the logarithm."""

    name = "LogNormal"
    parameters = (Parameter("mean", REAL, role="location"), Parameter("sd", POSITIVE, role="scale"))
    support, gaussian = POSITIVE, True

    def _log_density(self, x: Array, mean: Array, sd: Array) -> Any:
        logs = np.log(x)
        return Normal().log_density(logs, mean, sd) - logs

    def _sample(self, rng: Generator, shape: Shape, mean: Array, sd: Array) -> Any:
        logs = rng.normal(mean, sd, shape)
        return np.exp(formula(logs) if (np.abs(logs) > POSITIVE.exact_logs).any() else logs)

    def _mean(self, mean: Array, sd: Array) -> Any:
        return np.exp(mean + sd**2 / 2)

    def _variance(self, mean: Array, sd: Array) -> Any:
        return np.expm1(sd**2) * np.exp(2 * mean + sd**2)

    def _mode(self, mean: Array, sd: Array) -> Any:
        return np.exp(mean - sd**2)

    def _cdf(self, x: Array, mean: Array, sd: Array) -> Any:
        return Normal().cdf(np.log(x), mean, sd)

    def _survival(self, x: Array, mean: Array, sd: Array) -> Any:
        return Normal().survival(np.log(x), mean, sd)

    def _log_tail(self, upper: bool, x: Array, mean: Array, sd: Array) -> Any:
        return Normal()._log_tail(upper, np.log(x), mean, sd)

    def _quantile(self, q: Array, mean: Array, sd: Array) -> Any:
        return np.exp(Normal().quantile(q, mean, sd))


class _Half(Family):
    """The absolute value of a symmetric family, centred on 0."""

    whole: Family
    support = NONNEGATIVE

    def _log_density(self, x: Array, *arguments: Array) -> Any:
        return self.whole.log_density(x, *arguments[:-1], np.zeros(()), arguments[-1]) + math.log(2)

    def _sample(self, rng: Generator, shape: Shape, *arguments: Array) -> Any:
        return np.abs(self.whole.sample(rng, shape, *arguments[:-1], np.zeros(()), arguments[-1]))

    def _mode(self, *arguments: Array) -> Any:
        return np.zeros_like(arguments[-1])

    def _log_tail(self, upper: bool, x: Array, *arguments: Array) -> Any:
        return super()._log_tail(upper, x / arguments[-1], *arguments[:-1], np.ones(()))


class HalfNormal(_Half):
    name = "HalfNormal"
    parameters = (Parameter("sd", POSITIVE),)
    whole = Normal()

    def _mean(self, sd: Array) -> Any:
        return sd * math.sqrt(2 / math.pi)

    def _variance(self, sd: Array) -> Any:
        return sd**2 * (1 - 2 / math.pi)

    def _cdf(self, x: Array, sd: Array) -> Any:
        return special().erf(x / sd / math.sqrt(2))

    def _survival(self, x: Array, sd: Array) -> Any:
        return special().erfc(x / sd / math.sqrt(2))

    def _quantile(self, q: Array, sd: Array) -> Any:
        return sd * math.sqrt(2) * special().erfinv(q)


class HalfCauchy(_Half):
    name = "HalfCauchy"
    parameters = (Parameter("scale", POSITIVE),)
    whole = Cauchy()

    def _mean(self, scale: Array) -> Any:
        return np.full_like(scale, np.inf)

    _variance = _mean

    def _cdf(self, x: Array, scale: Array) -> Any:
        return np.arctan(x / scale) * 2 / np.pi

    def _survival(self, x: Array, scale: Array) -> Any:
        return np.arctan2(scale, x) * 2 / np.pi

    def _quantile(self, q: Array, scale: Array) -> Any:
        return scale * np.tan(q * np.pi / 2)


class HalfStudentT(_Half):
    name = "HalfStudentT"
    parameters = (Parameter("df", POSITIVE), Parameter("scale", POSITIVE))
    whole = StudentT()

    def _mean(self, df: Array, scale: Array) -> Any:
        height = np.exp(self._log_density(np.zeros(()), df, scale))
        return np.where(df > 1, height * scale**2 * df / (df - 1), np.inf)

    def _variance(self, df: Array, scale: Array) -> Any:
        return np.where(df > 2, scale**2 * df / (df - 2) - self._mean(df, scale) ** 2, np.inf)

    def _cdf(self, x: Array, df: Array, scale: Array) -> Any:
        near = special().betainc(0.5, df / 2, 1 / (1 + df * (scale / x) ** 2))
        return np.where(x < scale, near, 1 - self._survival(x, df, scale))

    def _survival(self, x: Array, df: Array, scale: Array) -> Any:
        return 2 * special().stdtr(df, -x / scale)

    def _quantile(self, q: Array, df: Array, scale: Array) -> Any:
        return -scale * special().stdtrit(df, (1 - q) / 2)
