"""The expected logarithm of each factor, as a summand of the bound that is linear in each marginal's moments."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from plates.errors import NoExactRoute
from plates.evaluation.elements import picks
from plates.exact.factors.factor import Factor
from plates.exact.factors.grouping import Grouping
from plates.methods.variational.ascent.marginals import Conjugates, Marginal
from plates.record.arranging import summed_to
from plates.record.node import Operand
from plates.runtime.arrays import Array

Known: TypeAlias = Callable[[Operand], Array]  # a recorded array's numbers at a point with no special values


def unsuited(label: str, reason: str) -> NoExactRoute:
    return NoExactRoute(f"{label} has no closed-form update: {reason}")


class Summand(ABC):
    """It is linear in its `arrays` too, which may be recorded. `numbers` are their current values.

    Each instance counts as much as its entry in `weights`, which is the chance of some state of finite unknowns.
    """

    label: str
    count: int
    marginals: list[Marginal]
    arrays: list[Operand]
    numbers: list[Array]
    weights: Array | None = None

    @abstractmethod
    def add_message(self, total: Array, marginal: Marginal) -> None:
        """Add the derivative by its moments."""

    def slopes(self) -> list[Array]:
        """The derivatives by the `numbers`. One that has none gives its own `value`."""
        return []

    def by_instance(self) -> Array:
        """Without the weights. Only those that read finite unknowns need it."""
        raise NotImplementedError

    def value(self) -> float:
        pairs = zip(self.numbers, self.slopes(), strict=True)
        return sum(float(np.sum(own * slope, where=slope != 0)) for own, slope in pairs)


class Counts(Summand):
    """A factor's plain logarithm, and its coefficients on the statistics of one conjugate variable."""

    def __init__(self, factor: Factor, marginals: Mapping[str, Marginal]) -> None:
        self.label, self.count, self.arrays, self.marginals = factor.label, factor.count, [factor.log], []
        if part := factor.conjugate:
            marginal = marginals[part.ref.variable.name]
            assert isinstance(marginal, Conjugates)
            self.marginals, self._slots = [marginal], part.slots
            self._atoms = Grouping(part.ref.pick, self.count, marginal.count)
            self.arrays.append(marginal.flat(part.statistics) if part.slots is None else part.statistics[0])

    def _weighted(self, array: Array) -> Array:
        return array if self.weights is None else array * self.weights.reshape(-1, *(1,) * (array.ndim - 1))

    def _moments(self) -> Array:
        moments, pick = self.marginals[0].moments, self._atoms.pick
        if self._slots is None:
            return picks.take(moments, pick, 0)
        return moments[picks.as_array(pick), self._slots]

    def add_message(self, total: Array, marginal: Marginal) -> None:
        own, slots = self._weighted(self.numbers[1]), self._slots
        total += self._atoms.sum(own, 0) if slots is None else self._atoms.tally(own, slots, marginal.width)

    def slopes(self) -> list[Array]:
        if not self.marginals and self.weights is None:
            return [np.full(self.numbers[0].shape, self.count / self.numbers[0].size)]
        slopes = [np.ones(1), *([self._moments()] if self.marginals else [])]
        return [
            summed_to(np.broadcast_to(self._weighted(slope), (self.count, *slope.shape[1:])), own.shape)
            for slope, own in zip(slopes, self.numbers, strict=True)
        ]

    def by_instance(self) -> Array:
        if not self.marginals:
            return self.numbers[0]
        products = self.numbers[1] * self._moments()
        return self.numbers[0] + (products.sum(axis=1) if self._slots is None else products)
