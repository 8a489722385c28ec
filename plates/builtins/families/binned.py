"""A continuous family told in two steps: between which of some limits a draw lies, and then where.

The arguments are that family's, followed by the limits in any order.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from plates.builtins.families.continuous import Normal
from plates.builtins.families.family import Family, Parameter
from plates.builtins.families.restricted import ENDS, Truncated
from plates.builtins.supports import COUNT, INDEX, REAL, Rule
from plates.record.node import plain
from plates.runtime.arrays import Array, Generator, Shape


def _parameters(base: Family, count: int) -> tuple[Parameter, ...]:
    return (
        *base.parameters,
        *(Parameter(f"limit {place + 1}", REAL, role="limit") for place in range(count)),
    )


def _rising(limits: Sequence[Array]) -> list[Array]:
    """Sorted by exchanges, which can be recorded."""
    found = list(limits)
    for end in range(1, len(found)):
        for at in range(end, 0, -1):
            found[at - 1 : at + 1] = (
                np.minimum(found[at - 1], found[at]),
                np.maximum(found[at - 1], found[at]),
            )
    return found


def _picked(place: Array, options: Sequence[Any]) -> Any:
    found = options[0]
    for number, option in enumerate(options[1:], 1):
        found = np.where(place == number, option, found)
    return found


class Bin(Family):
    """How many of the limits lie below a draw of the base."""

    support, has_summaries = INDEX, False

    def __init__(self, base: Family, count: int) -> None:
        self.base, self.count, self.name = base, count, f"binned {base.name}"
        self.parameters = _parameters(base, count)

    def bounds(self, *arguments: Array) -> tuple[float, float]:
        return 0.0, float(self.count)

    def _convert(self, value: Array, power: float) -> Any:
        return self.base._convert(value, power)

    def _rules(self, *arguments: Array) -> Iterator[Rule]:
        return self.base._rules(*arguments[: -self.count])

    def _log_density(self, x: Array, *arguments: Array) -> Any:
        inner, whole = arguments[: -self.count], Truncated(self.base, ENDS)
        ends = pairwise([None, *_rising(arguments[-self.count :]), None])
        return _picked(x, [whole._log_mass(inner, low, high) for low, high in ends])

    def _sample(self, rng: Generator, shape: Shape, *arguments: Array) -> Any:
        draws = plain(self.base.sample(rng, shape, *arguments[: -self.count]))
        return sum(draws > limit for limit in arguments[-self.count :])


class WithinBin(Truncated):
    """A draw of the base, given its `Bin`, which is the last argument."""

    def __init__(self, base: Family, count: int) -> None:
        super().__init__(base, ENDS)
        self.parameters = (*_parameters(base, count), Parameter("bin", COUNT))
        self.has_summaries = isinstance(base, Normal)  # others' moments are too slow for many rows and nodes

    def _split(self, arguments: Sequence[Array]) -> tuple[Sequence[Array], Any, Any]:
        count = len(self.base.parameters)
        *limits, place = arguments[count:]
        ends = _rising(limits)
        return arguments[:count], _picked(place, [-np.inf, *ends]), _picked(place, [*ends, np.inf])
