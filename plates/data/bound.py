"""A program together with its data: what evaluation and inference start from."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import field, fields
from typing import TYPE_CHECKING, Any

import numpy as np

from plates.data.domain import Domain
from plates.errors import DataError
from plates.language.program import Program, Size
from plates.language.syntax import State
from plates.runtime.arrays import ARITHMETIC, LABELLED, Array, within_limit
from plates.runtime.frozen import frozen

if TYPE_CHECKING:
    from plates.data.sizes.timeline import TimeStep
    from plates.data.streaming.stream import Stream


@frozen(eq=False)
class Values:
    """Known elements of one declaration, in run-time form (see `plates.language.program`)."""

    array: Array  # (elements, *type's shape); integers if discrete; NaN only in a partly known vector
    at: Array | None = None  # their flat positions, rising; None when every element is known

    @property
    def positions(self) -> Array:
        return np.arange(len(self.array)) if self.at is None else self.at


@frozen(eq=False)
class Bound:
    program: Program
    # The known sizes. A ragged one has a length for each element that it is within.
    sizes: Mapping[str, int | Array]
    labels: Mapping[str, tuple[State, ...] | Array]  # declared or from the data
    values: Mapping[str, Values]  # data, and the literal values of consts and params
    rows: Mapping[tuple[str, ...], Array] = field(default_factory=dict)  # by plates, each table row's element
    cases: Bound | None = None  # several rows for a model without plates: the model inside a plate of rows
    ragged_labels: Mapping[str, Array] = field(default_factory=dict)  # of a ragged size: one for each element
    lacking: DataError | None = None  # a table seems meant to hold an observed variable that has no data
    stream: Stream | None = None  # a table too large to hold, of which `values` has only the names
    steps: Mapping[str, TimeStep] = field(default_factory=dict)  # of each chain's size whose labels are dates
    remarks: tuple[str, ...] = ()  # choices made in reading the data, for answers to state
    ceilings: Mapping[str, int] = field(default_factory=dict)  # of counts, above which they are not summed
    _domains: dict[tuple[str, ...], Domain] = field(default_factory=dict, init=False, repr=False)
    template: Template | None = field(default=None, init=False, repr=False)  # which `replace` leaves behind

    def size(self, size: Size) -> int:
        """The value of a size that is not ragged."""
        value = self._length(size)
        if isinstance(value, np.ndarray):
            raise DataError(f"the size {size} is ragged, so it cannot be the length of an axis")
        return value

    def _length(self, size: Size) -> int | Array:
        if isinstance(size, int):
            return size
        if size not in self.sizes:
            raise DataError(f"the size {size} is unknown: give data for it, or set it as in --set {size}=10")
        return self.sizes[size]

    def domain(self, plates: tuple[str, ...]) -> Domain:
        """The same object for the same plates."""
        if plates not in self._domains:
            self._domains[plates] = self._build_domain(plates)
        return self._domains[plates]

    def domain_of(self, name: str) -> Domain:
        return self.domain(self.program.declarations[name].plates)

    def _build_domain(self, plates: tuple[str, ...]) -> Domain:
        if not plates:
            return Domain()
        outer, plate = self.domain(plates[:-1]), self.program.plates[plates[-1]]
        length = self._length(plate.size)
        if isinstance(length, np.ndarray) and plate.within != outer.plates:
            owners, _ = self.domain(plate.within).locate([outer.coordinate(name) for name in plate.within])
            length = length[owners]
        return outer.inner(plate.index, length)

    def incomplete(self, name: str) -> DataError:
        """For a declaration that lacks values which are needed. It names the first element without one."""
        item, at = self.program.declarations[name], self.values[name].at
        message = f"{item.role} {name} has no value at some elements that are needed"
        if at is not None and item.plates:
            first, domain = np.count_nonzero(at == np.arange(len(at))), self.domain(item.plates)
            indices = []
            for plate in item.plates:
                index = domain.coordinate(plate, np.array([first]))[0]
                labels = self.labels.get(str(self.program.plates[plate].size))
                indices.append(str(index if labels is None else labels[index]))
            message += (
                f"; its first blank is {name}[{', '.join(indices)}]: fill the blanks, or delete their rows"
            )
        return DataError(message)

    def shape(self, name: str) -> tuple[int, ...]:
        """The shape of one element of a declaration, which with its states must be within the limit."""
        type_ = self.program.declarations[name].type
        shape = tuple(self.size(size) for size in type_.shape)
        if shape:
            within_limit(
                math.prod(shape), name, LABELLED if self.program.declarations[name].random else ARITHMETIC
            )
        states = self.sizes.get(type_.size) if isinstance(type_.size, str) else type_.size
        if isinstance(states, int):
            within_limit(states, f"the set of states of {name}", LABELLED)
        return shape


@frozen(eq=False)
class Template:
    """What bound models share that differ only in the values of `names`, of which none is missing."""

    first: Bound
    names: tuple[str, ...]

    def filled(self, arrays: Iterable[Array]) -> Bound:
        bound, shared = object.__new__(Bound), vars(self.first)
        values = {**self.first.values, **dict(zip(self.names, map(Values, arrays), strict=True))}
        vars(bound).update({name: shared[name] for name in _SHARED}, values=values, template=self)
        return bound

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what queries have kept with it."""
        return Template, (self.first, self.names)


_SHARED = [item.name for item in fields(Bound) if item.name not in ("values", "template")]
