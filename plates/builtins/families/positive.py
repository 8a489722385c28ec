"""Families whose draw is one positive number."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any

import numpy as np

from plates.builtins.families.continuous import Cauchy, Normal
from plates.builtins.families.family import Family, Parameter
from plates.builtins.numerics import HUGE, TINY, gammaln, keep, special, xlogy
from plates.runtime.arrays import Array, Generator, Namespace, Shape


class _Positive(Family):
    """Keeps densities and draws to the positive half of the line."""

    kind = "positive"
    includes_zero = True

    def _log_density(self, xp: Namespace, x: Array, *arguments: Array) -> Any:
        inside = (x >= 0 if self.includes_zero else x > 0) & (x < np.inf)
        return keep(xp, inside, self._log_density_inside(xp, keep(xp, inside, x, 1.0), *arguments))

    def _sample(self, rng: Generator, shape: Shape, *arguments: Array) -> Any:
        return np.clip(self._draw(rng, shape, *arguments), TINY, HUGE)

    @abstractmethod
    def _log_density_inside(self, *arguments: Any, **_: Any) -> Any: ...

    @abstractmethod
    def _draw(self, *arguments: Any, **_: Any) -> Any:
        """May underflow or overflow."""


class Gamma(_Positive):
    name = "Gamma"
    parameters = (Parameter("shape", "positive"), Parameter("rate", "positive"))

    def _log_density_inside(self, xp: Namespace, x: Array, shape: Array, rate: Array) -> Any:
        return xlogy(xp, shape - 1, x) - rate * x + (shape * xp.log(rate) - gammaln(xp, shape))

    def _draw(self, rng: Generator, size: Shape, shape: Array, rate: Array) -> Any:
        return rng.standard_gamma(shape, size) / rate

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

    def _quantile(self, q: Array, shape: Array, rate: Array) -> Any:
        return special().gammaincinv(shape, q) / rate


class InverseGamma(_Positive):
    name = "InverseGamma"
    parameters = (Parameter("shape", "positive"), Parameter("scale", "positive"))
    includes_zero = False

    def _log_density_inside(self, xp: Namespace, x: Array, shape: Array, scale: Array) -> Any:
        return -(shape + 1) * xp.log(x) - scale / x + (shape * xp.log(scale) - gammaln(xp, shape))

    def _draw(self, rng: Generator, size: Shape, shape: Array, scale: Array) -> Any:
        return scale / rng.standard_gamma(shape, size)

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

    def _quantile(self, q: Array, shape: Array, scale: Array) -> Any:
        return scale / special().gammainccinv(shape, q)


class Exponential(_Positive):
    name = "Exponential"
    parameters = (Parameter("rate", "positive"),)

    def _log_density_inside(self, xp: Namespace, x: Array, rate: Array) -> Any:
        return xp.log(rate) - rate * x

    def _draw(self, rng: Generator, shape: Shape, rate: Array) -> Any:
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


class LogNormal(_Positive):
    """The arguments describe the logarithm."""

    name = "LogNormal"
    parameters = (Parameter("mean", "real"), Parameter("sd", "positive"))
    includes_zero = False

    def _log_density_inside(self, xp: Namespace, x: Array, mean: Array, sd: Array) -> Any:
        logs = xp.log(x)
        return Normal().log_density(xp, logs, mean, sd) - logs

    def _draw(self, rng: Generator, shape: Shape, mean: Array, sd: Array) -> Any:
        return rng.lognormal(mean, sd, shape)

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

    def _quantile(self, q: Array, mean: Array, sd: Array) -> Any:
        return np.exp(Normal().quantile(q, mean, sd))


class _Half(_Positive):
    """The absolute value of a symmetric family, centred on 0."""

    whole: Family

    def _log_density_inside(self, xp: Namespace, x: Array, scale: Array) -> Any:
        return self.whole.log_density(xp, x, np.zeros(()), scale) + math.log(2)

    def _draw(self, rng: Generator, shape: Shape, scale: Array) -> Any:
        return np.abs(self.whole.sample(rng, shape, np.zeros(()), scale))

    def _mode(self, scale: Array) -> Any:
        return np.zeros_like(scale)


class HalfNormal(_Half):
    name = "HalfNormal"
    parameters = (Parameter("sd", "positive"),)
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
    parameters = (Parameter("scale", "positive"),)
    whole = Cauchy()

    def _mean(self, scale: Array) -> Any:
        return np.full_like(scale, np.inf)

    _variance = _mean

    def _cdf(self, x: Array, scale: Array) -> Any:
        return np.arctan(x / scale) * 2 / np.pi

    def _quantile(self, q: Array, scale: Array) -> Any:
        return scale * np.tan(q * np.pi / 2)
