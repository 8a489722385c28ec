"""What an E-step returns. Those of independent rows add up, and their size does not grow with the rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from plates.fitting.em.moments import Moments
from plates.fitting.em.tallies import Tallies
from plates.runtime.arrays import Array


@dataclass
class Statistics:
    """Closed-form terms leave `tallies` and `moments`; the others mark cells as `numerical` and leave a gradient."""

    tallies: Tallies
    gradient: Array
    numerical: Array
    moments: dict[bytes, Moments] = field(default_factory=dict)
    log: float = 0.0
    hessian: Array | None = None  # of all that left the gradient, if it was asked for and can be had
    expected: bool = False  # whether something was hidden, so that they depend on the params
    counts: Array | float = 0.0  # the gradient of an undirected model's log Z, which are its expected counts

    @classmethod
    def zero(cls, size: int) -> Statistics:
        return cls(Tallies.zero(size), np.zeros(size), np.zeros(size, bool))

    def include(self, moments: Moments) -> None:
        key = moments.design.key
        self.moments[key] = self.moments[key] + moments if key in self.moments else moments

    def all_tallies(self, theta: Array, moments: Iterable[Moments] | None = None) -> Tallies:
        """With those of Gaussian noise, for the means that `theta` gives."""
        tallies = self.tallies * 1.0
        for part in self.moments.values() if moments is None else moments:
            if not part.design.known_spread:
                part.add_spread(tallies, theta)
        return tallies

    def __add__(self, other: Statistics) -> Statistics:
        total = Statistics(
            self.tallies + other.tallies,
            self.gradient + other.gradient,
            self.numerical | other.numerical,
            dict(self.moments),
            self.log + other.log,
            None if self.hessian is None or other.hessian is None else self.hessian + other.hessian,
            self.expected or other.expected,
            self.counts + other.counts,
        )
        for moments in other.moments.values():
            total.include(moments)
        return total

    def __mul__(self, times: float) -> Statistics:
        """Those of the same rows repeated."""
        if times == 1:
            return self
        return replace(
            self,
            tallies=self.tallies * times,
            gradient=self.gradient * times,
            moments={key: moments * times for key, moments in self.moments.items()},
            log=self.log * times,
            hessian=None if self.hessian is None else self.hessian * times,
        )
