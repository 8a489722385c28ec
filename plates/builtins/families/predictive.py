"""Families that arise only as answers: a certain value, and the predictives of conjugate pairs."""

from __future__ import annotations

import importlib
from typing import Any, ClassVar

import numpy as np

from plates.builtins.families.family import Family, Parameter
from plates.builtins.numerics import log_rising
from plates.builtins.supports import COUNT, NONNEGATIVE, POSITIVE, REAL
from plates.record.cellwise import gammaln
from plates.runtime.arrays import Array


class PointMass(Family):
    """All the probability on one value."""

    name, support, parameters = "Point", REAL, (Parameter("value", REAL),)

    def _log_density(self, x: Array, value: Array) -> Any:
        return np.where(x == value, 0.0, -np.inf)

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...], value: Array) -> Any:
        return np.broadcast_to(value, shape)

    def _mean(self, value: Array) -> Any:
        return value

    _mode = _mean

    def _variance(self, value: Array) -> Any:
        return np.zeros_like(value)

    def _cdf(self, x: Array, value: Array) -> Any:
        return (x >= value) * 1.0

    def _quantile(self, q: Array, value: Array) -> Any:
        return value + 0 * q


class _FromScipy(Family):
    """scipy.stats is slow to import, and so is loaded only when such an answer is read."""

    scipy_name: ClassVar[str]

    def _frozen(self, *arguments: Array) -> Any:
        return getattr(importlib.import_module("scipy.stats"), self.scipy_name)(*arguments)

    def _log_density(self, x: Array, *arguments: Array) -> Any:
        return self._frozen(*arguments).logpdf(x)

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...], *arguments: Array) -> Any:
        return self._frozen(*arguments).rvs(shape, random_state=rng)

    def _mean(self, *arguments: Array) -> Any:
        return self._frozen(*arguments).mean()

    def _variance(self, *arguments: Array) -> Any:
        return self._frozen(*arguments).var()

    def _cdf(self, x: Array, *arguments: Array) -> Any:
        return self._frozen(*arguments).cdf(x)


def _log_ways(a: Array, count: Array) -> Any:
    """log Γ(a + count) - log Γ(a) - log count!"""
    return np.where(
        a > count, log_rising(a, count) - gammaln(count + 1), log_rising(count + 1, a - 1) - gammaln(a)
    )


class BetaBinomial(_FromScipy):
    name, support, scipy_name = "BetaBinomial", COUNT, "betabinom"
    parameters = (Parameter("n", COUNT), Parameter("a", POSITIVE), Parameter("b", POSITIVE))

    def bounds(self, *arguments: Array) -> tuple[float, Array]:
        return 0.0, arguments[0]

    def _log_density(self, x: Array, *arguments: Array) -> Any:
        n, a, b = arguments
        return _log_ways(a, x) + _log_ways(b, n - x) - _log_ways(a + b, n)

    def _survival(self, x: Array, n: Array, a: Array, b: Array) -> Any:
        return self._cdf(n - x - 1, n, b, a)

    def _mode(self, n: Array, a: Array, b: Array) -> Any:
        peak = np.clip(np.floor((n + 1) * (a - 1) / (a + b - 2)), 0, n)
        return np.where((a > 1) & (b > 1), peak, np.where(a == b, np.nan, np.where(a < b, 0, n)))


class BetaNegativeBinomial(_FromScipy):
    name, support, scipy_name = "BetaNegativeBinomial", COUNT, "betanbinom"
    parameters = (Parameter("n", POSITIVE), Parameter("a", POSITIVE), Parameter("b", POSITIVE))

    def _log_density(self, x: Array, *arguments: Array) -> Any:
        n, a, b = arguments
        return _log_ways(n, x) + log_rising(a, n) + log_rising(b, x) - log_rising(a + b, n + x)

    def _mode(self, n: Array, a: Array, b: Array) -> Any:
        return np.where((n > 1) & (b > 1), np.floor((n - 1) * (b - 1) / (a + 1)), 0.0)


class BetaPrime(_FromScipy):
    """With a = 1, the Lomax distribution."""

    name, support, scipy_name = "BetaPrime", NONNEGATIVE, "betaprime"
    parameters = (Parameter("a", POSITIVE), Parameter("b", POSITIVE), Parameter("scale", POSITIVE))

    def _frozen(self, *arguments: Array) -> Any:
        a, b, scale = arguments
        return super()._frozen(a, b, np.zeros(()), scale)

    def _survival(self, x: Array, *arguments: Array) -> Any:
        return self._frozen(*arguments).sf(x)

    def _mode(self, a: Array, b: Array, scale: Array) -> Any:
        return scale * np.maximum(a - 1, 0) / (b + 1)
