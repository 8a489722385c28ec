"""The literal values of consts and params, which also tell sizes."""

from __future__ import annotations

from collections.abc import Collection, Iterator

import numpy as np

from plates.data.binding.cells import checked
from plates.data.binding.entries import Entry, Nested, python_value
from plates.data.bound import Bound, Values
from plates.errors import DataError, ModelError
from plates.language.program import Declaration, Program, Size
from plates.language.syntax import Expression, ListOf, Number, Numbers
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen


@frozen(eq=False)
class Literal:
    program: Program
    declaration: Declaration
    array: Array  # if `entry`, its first axis runs over all elements
    entry: Entry | None = None  # of a whole value on ragged plates

    @property
    def name(self) -> str:
        return self.declaration.name

    def lengths(self) -> Iterator[tuple[Size, int]]:
        """What its shape says of sizes that are not ragged."""
        declaration, plates = self.declaration, self.program.plates
        lengths = [axis.length for axis in self.entry.plate_axes] if self.entry else self.array.shape
        for name, length in zip(declaration.plates if declaration.whole else (), lengths, strict=False):
            if not plates[name].within and isinstance(length, int):
                yield plates[name].size, length
        yield from zip(reversed(declaration.type.shape), reversed(self._own_shape), strict=False)
        for plate in plates.values() if self.array.ndim and not declaration.plates else ():
            if plate.size == self.name and len(plate.within) == self.array.ndim:
                outer = zip(plate.within, self.array.shape, strict=True)
                yield from (
                    (plates[index].size, length) for index, length in outer if not plates[index].within
                )

    @property
    def _own_shape(self) -> tuple[int, ...]:
        plates = 1 if self.entry else len(self.declaration.plates) * self.declaration.whole
        return tuple(self.array.shape[plates:])

    def ragged_size(self, owners: int) -> int | Array:
        if (self.array < 0).any() or (self.array != np.rint(self.array)).any():
            raise ModelError(f"{self.name} is a size, so its values must be whole numbers, 0 or more")
        if self.array.ndim and self.array.size != owners:
            raise ModelError(
                f"{self.name} has {self.array.size} lengths, but is needed for {owners} elements"
            )
        return self.array.reshape(-1).astype(np.int64) if self.array.ndim else int(self.array)

    def values(self, bound: Bound) -> Values | None:
        """None while a size that it must fill is unknown."""
        declaration = self.declaration
        try:
            count, shape = bound.domain(declaration.plates).count, bound.shape(self.name)
        except DataError:
            return None
        own = self._own_shape
        if declaration.assumed and len(own) > len(shape):
            return None
        elements = self.array.size // max(int(np.prod(own)), 1) if declaration.whole else 1
        if len(own) > len(shape) or (declaration.whole and elements != count):
            raise ModelError(
                f"the value of {self.name} has the shape {self.array.shape}, which does not fit it"
            )
        if np.isnan(self.array).any():
            raise ModelError(f"the value of {self.name} has a missing cell; only data may be missing")
        array = self.array.reshape(elements, *[1] * (len(shape) - len(own)), *own)
        if declaration.type.rank:
            array = np.broadcast_to(array, (elements, *shape))
        array = checked(declaration, array, lambda _, cause: ModelError(cause))
        size = declaration.type.size
        choices = bound.sizes.get(size) if isinstance(size, str) else size
        if isinstance(choices, int) and ((array < 0) | (array >= choices) | (array != np.rint(array))).any():
            raise ModelError(f"the value of {self.name} must be from 0 to {choices - 1}")
        array = array.astype(np.int64 if declaration.type.discrete else float, copy=False)
        return Values(array if array.shape == (count, *shape) else np.broadcast_to(array, (count, *shape)))


def _is_literal(value: Expression | None) -> bool:
    return isinstance(value, Number | Numbers) or (
        isinstance(value, ListOf) and all(map(_is_literal, value.items))
    )


def literals_of(program: Program, free: Collection[str] = ()) -> list[Literal]:
    """All but those that give a `free` size."""
    literals = []
    for declaration in program.declarations.values():
        value = declaration.value
        if value is None or declaration.role not in ("const", "param") or not _is_literal(value):
            continue
        if declaration.name in free:
            continue
        given = python_value(declaration.name, value)
        ragged = any(program.plates[name].within for name in declaration.plates)
        if declaration.whole and ragged:
            entry = Nested.of(declaration.name, given).entry(declaration)
            own = [int(axis.length or 0) for axis in entry.own_axes]
            literals.append(Literal(program, declaration, entry.columns[0].numbers.reshape(-1, *own), entry))
            continue
        try:
            array = np.asarray(given)
        except ValueError:
            raise ModelError(f"the rows of the value of {declaration.name} differ in length") from None
        literals.append(
            Literal(program, declaration, array.astype(float) if array.dtype == object else array)
        )
    return literals
