"""Families that arise only as answers: a certain value, and the predictives of conjugate pairs."""

from __future__ import annotations

from typing import Any

import numpy as np

from plates.builtins.families.family import Family, InScipy, Parameter
from plates.builtins.numerics import log_rising, log_ways
from plates.builtins.supports import COUNT, NONNEGATIVE, POSITIVE, REAL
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


class BetaNegativeBinomial(InScipy):
    name, support, scipy_name = "BetaNegativeBinomial", COUNT, "betanbinom"
    parameters = (Parameter("n", POSITIVE), Parameter("a", POSITIVE), Parameter("b", POSITIVE))

    def _log_density(self, x: Array, *arguments: Array) -> Any:
        n, a, b = arguments
        return log_ways(n, x) + log_rising(a, n) + log_rising(b, x) - log_rising(a + b, n + x)

    def _mode(self, n: Array, a: Array, b: Array) -> Any:
        return np.where((n > 1) & (b > 1), np.floor((n - 1) * (b - 1) / (a + 1)), 0.0)


class BetaPrime(InScipy):
    """With a = 1, the Lomax distribution."""

    name, support, scipy_name = "BetaPrime", NONNEGATIVE, "betaprime"
    parameters = (Parameter("a", POSITIVE), Parameter("b", POSITIVE), Parameter("scale", POSITIVE))

    def _frozen(self, *arguments: Array) -> Any:
        a, b, scale = arguments
        return super()._frozen(a, b, np.zeros(()), scale)

    def _mode(self, a: Array, b: Array, scale: Array) -> Any:
        return scale * np.maximum(a - 1, 0) / (b + 1)
