"""The elements of a declaration's plates, laid out flat."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen


def counting(lengths: Array) -> Array:
    """0, 1, … anew for each length: [2, 3] gives [0, 1, 0, 1, 2]."""
    return np.asarray(np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths))


@frozen(eq=False)
class Domain:
    """Elements in row-major order. Outside all plates there is one element and no `outer`."""

    plates: tuple[str, ...] = ()
    outer: Domain | None = None  # the domain of `plates[:-1]`
    length: int | Array = 1  # of the innermost plate: for each element of `outer` if ragged

    def inner(self, plate: str, length: int | Array) -> Domain:
        return Domain((*self.plates, plate), self, length)

    @cached_property
    def count(self) -> int:
        if isinstance(self.length, np.ndarray):
            return int(self.length.sum())
        return self.length * self.outer.count if self.outer else 1

    @cached_property
    def shape(self) -> tuple[int, ...] | None:
        """The plates' lengths, or None if any is ragged."""
        if self.outer is None:
            return ()
        if self.outer.shape is None or isinstance(self.length, np.ndarray):
            return None
        return (*self.outer.shape, self.length)

    @cached_property
    def starts(self) -> Array:
        """Where each element of `outer` begins, and then the count."""
        lengths = np.broadcast_to(self.length, self.outer.count if self.outer else 1)
        return np.concatenate([[0], np.cumsum(lengths)])

    def inside(self, owners: Array) -> Array:
        """The flat positions of the elements that lie in these elements of `outer`."""
        lengths = self.starts[owners + 1] - self.starts[owners]
        return np.asarray(np.repeat(self.starts[owners], lengths) + counting(lengths))

    def coordinate(self, plate: str, positions: Array | None = None) -> Array:
        """The value of one plate's index at these flat positions, by default at all."""
        if positions is None:
            positions = np.arange(self.count)
        if len(self.plates) == 1:
            return positions
        if self.shape is not None:
            axis = self.plates.index(plate)
            return positions // max(math.prod(self.shape[axis + 1 :]), 1) % max(self.shape[axis], 1)
        assert self.outer is not None
        owners = np.searchsorted(self.starts, positions, side="right") - 1
        if plate == self.plates[-1]:
            return np.asarray(positions - self.starts[owners])
        return self.outer.coordinate(plate, owners)

    def locate(self, indices: Sequence[Array]) -> tuple[Array, Array]:
        """Flat positions for one index array a plate, and a mask of those out of range (given position 0)."""
        if self.outer is None:
            return np.zeros((), np.intp), np.zeros((), bool)
        owner, outside = self.outer.locate(indices[:-1])
        index = indices[-1]
        if isinstance(self.length, np.ndarray):
            start, length = self.starts[owner], np.append(self.length, 0)[owner]
        else:
            start, length = owner * self.length, np.asarray(self.length)
        outside = outside | (index < 0) | (index >= length)
        position = start + index
        return (np.where(outside, 0, position) if outside.any() else position), outside
