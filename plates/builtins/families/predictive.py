"""Families that arise only as answers: a certain value, and the predictives of conjugate pairs."""

from __future__ import annotations

import importlib
from typing import Any, ClassVar

import numpy as np

from plates.builtins.families.family import Family, Parameter
from plates.runtime.arrays import Array, Namespace


class Point(Family):
    """All the probability on one value."""

    name, kind, parameters = "Point", "real", (Parameter("value", "real"),)

    def _log_density(self, xp: Namespace, x: Array, value: Array) -> Any:
        return xp.where(x == value, 0.0, -np.inf)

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

    def _log_density(self, xp: Namespace, x: Array, *arguments: Array) -> Any:
        frozen = self._frozen(*arguments)
        return frozen.logpmf(x) if self.kind == "int" else frozen.logpdf(x)

    def _sample(self, rng: np.random.Generator, shape: tuple[int, ...], *arguments: Array) -> Any:
        return self._frozen(*arguments).rvs(shape, random_state=rng)

    def _mean(self, *arguments: Array) -> Any:
        return self._frozen(*arguments).mean()

    def _variance(self, *arguments: Array) -> Any:
        return self._frozen(*arguments).var()

    def _cdf(self, x: Array, *arguments: Array) -> Any:
        return self._frozen(*arguments).cdf(x)


class BetaBinomial(_FromScipy):
    name, kind, scipy_name = "BetaBinomial", "int", "betabinom"
    parameters = (Parameter("n", "count"), Parameter("a", "positive"), Parameter("b", "positive"))

    def bounds(self, *arguments: Array) -> tuple[float, Array]:
        return 0.0, arguments[0]

    def _mode(self, n: Array, a: Array, b: Array) -> Any:
        peak = np.clip(np.floor((n + 1) * (a - 1) / (a + b - 2)), 0, n)
        return np.where((a > 1) & (b > 1), peak, np.where(a == b, np.nan, np.where(a < b, 0, n)))


class BetaNegativeBinomial(_FromScipy):
    name, kind, scipy_name = "BetaNegativeBinomial", "int", "betanbinom"
    parameters = (Parameter("n", "positive"), Parameter("a", "positive"), Parameter("b", "positive"))

    def _mode(self, n: Array, a: Array, b: Array) -> Any:
        return np.where((n > 1) & (b > 1), np.floor((n - 1) * (b - 1) / (a + 1)), 0.0)


class BetaPrime(_FromScipy):
    """With a = 1, the Lomax distribution."""

    name, kind, scipy_name = "BetaPrime", "positive", "betaprime"
    parameters = (Parameter("a", "positive"), Parameter("b", "positive"), Parameter("scale", "positive"))

    def _frozen(self, *arguments: Array) -> Any:
        a, b, scale = arguments
        return super()._frozen(a, b, np.zeros(()), scale)

    def _mode(self, a: Array, b: Array, scale: Array) -> Any:
        return scale * np.maximum(a - 1, 0) / (b + 1)
