"""Everything that a plan depends on, as a value that can be compared.

The planner sees nothing else, so two eliminations with equal structures can share a plan.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from plates.exact.factors.factor import Factor, Ref, Variable
from plates.exact.steps.outline import Outline
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget

_HASHED = 256  # entries of a long array, roughly


class _Contents:
    """An array that is hashed by a sample of its entries, and compared by all of them."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self._hash = hash(array.flat[:: array.size // _HASHED + 1].tobytes())

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Contents) and (other is self or np.array_equal(self.array, other.array))


class Structure(NamedTuple):
    """Variables, factors and arrays are referred to by their places here."""

    variables: tuple[tuple[Any, ...], ...]
    factors: tuple[tuple[Any, ...], ...]  # the fields of each one's outline
    arrays: tuple[_Contents, ...]  # picks, and which atoms are known
    eliminated: int  # how many of the variables, from the first
    maximised: tuple[int, ...]
    pooled: tuple[int, ...]
    order: tuple[str, ...]
    partial: bool
    budget: Budget

    def copy(self) -> Structure:
        """With arrays of its own, which no later change to the data can reach."""
        return self._replace(arrays=tuple(_Contents(each.array.copy()) for each in self.arrays))

    def unpacked(self) -> tuple[list[Variable], list[Outline]]:
        """Stand-ins for the variables, which have no data and number their states, and outlines over them."""

        def array(written: Any) -> Any:
            return self.arrays[written[0]].array if isinstance(written, tuple) else written

        variables = [
            Variable(
                name,
                count,
                size,
                np.arange(size) if finite else None,
                prior,
                known=array(known),
                origin=origin,
                running=running,
            )
            for name, count, size, finite, prior, known, origin, running in self.variables
        ]
        return variables, [
            Outline(*fields).renamed(lambda written: Ref(variables[written[0]], array(written[1])))
            for fields in self.factors
        ]


def structure_of(
    factors: Sequence[Factor],
    eliminated: Iterable[Variable],
    budget: Budget,
    maximise: Collection[Variable],
    pooled: Collection[Factor],
    order: Sequence[str],
    partial: bool,
) -> tuple[Structure, list[Variable]]:
    """The structure, and the variables in its order."""
    places = {variable: place for place, variable in enumerate(eliminated)}
    count = len(places)
    arrays: dict[int, tuple[int, _Contents]] = {}  # by identity, so that each is compared only once

    def written(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        if id(value) not in arrays:
            arrays[id(value)] = len(arrays), _Contents(value)
        return arrays[id(value)][:1]

    def reference(ref: Ref) -> tuple[int, Any]:
        return places.setdefault(ref.variable, len(places)), written(ref.pick)

    outlines = tuple([Outline.fields(factor, reference) for factor in factors])
    variables = tuple(
        [(v.name, v.count, v.size, v.finite, v.prior, written(v.known), v.origin, v.running) for v in places]
    )
    structure = Structure(
        variables,
        outlines,
        tuple([contents for _, contents in arrays.values()]),
        count,
        tuple([places[variable] for variable in maximise]),
        tuple([place for place, factor in enumerate(factors) if factor in pooled]),
        tuple(order),
        partial,
        budget,
    )
    return structure, list(places)
