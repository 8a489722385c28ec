"""Rows in groups: their keys, their ranks, and the lengths and labels of a ragged plate."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plates.data.reading.columns import Column
from plates.data.sizes.labels import (
    Labels,
    as_array,
    as_dates,
    in_steps,
    labels_in,
    numeric,
    pooled,
    positions_in,
)
from plates.data.sizes.timeline import TimeStep
from plates.errors import DataError
from plates.language.program import Size
from plates.runtime.arrays import Array, within_limit


def key_positions(key: Column, plate: str, size: Size, labels: Labels, bare: bool = False) -> Array:
    if key.inner:
        raise key.fault(None, f"each cell must be one label of the plate {plate}")
    positions = positions_in(key, labels, f"an element of {size}" if bare else f"a label of {size}", bare)
    if positions.min(initial=0) < 0:
        raise key.fault(int(positions.argmin()), f"it is missing, but must say which {plate} the row is for")
    return positions.astype(np.intp, copy=False)


def ranks_within(groups: Sequence[Array]) -> Array:
    """How many earlier rows have all the same keys."""
    order = np.lexsort(groups[::-1])
    starts = np.zeros(len(order), bool)
    for keys in groups:
        starts[1:] |= np.diff(keys[order]) != 0
    steps = np.arange(len(order))
    ranks = np.empty_like(steps)
    ranks[order] = steps - np.maximum.accumulate(steps * starts)
    return ranks


def first_repeat(positions: Array) -> tuple[int, int] | None:
    """The first two places that hold the same position."""
    if (positions[1:] > positions[:-1]).all() or np.diff(np.sort(positions)).all():
        return None
    later = int((ranks_within([positions]) > 0).argmax())
    return int((positions == positions[later]).argmax()), later


class RaggedKeys:
    """Everything that speaks of one ragged size. Its labels are local to each owner."""

    def __init__(
        self, size: str, owners: int, fixed: int | Array | None, chain: bool, step: TimeStep | None
    ) -> None:
        self.step = step  # of a chain whose labels are dates
        self._size, self._fixed, self._chain = size, fixed, chain
        self._lengths = np.zeros(owners, np.int64)
        self._spoken = False
        self._whole: tuple[Array, str] | None = None
        self._keys: list[tuple[Array, Column, str]] = []

    def add_lengths(self, owner: Array, lengths: int | Array, source: str, whole: bool = False) -> None:
        """Lower bounds; or, if `whole`, lists that must be as long as any others."""
        needed = np.zeros_like(self._lengths)
        np.maximum.at(needed, owner, lengths)
        if self._fixed is not None and (over := needed > self._fixed).any():
            raise self._conflict(source, needed, int(over.argmax()), "the model", self._fixed)
        if whole and self._fixed is None:
            earlier, other = self._whole = self._whole or (needed, source)
            if (differs := earlier != needed).any():
                raise self._conflict(source, needed, int(differs.argmax()), other, earlier)
        self._lengths, self._spoken = np.maximum(self._lengths, needed), True

    def _conflict(self, source: str, needed: Array, at: int, other: str, lengths: int | Array) -> DataError:
        length = np.broadcast_to(lengths, len(needed))[at]
        return DataError(f"{source} makes {self._size}[{at}] {needed[at]}, but {other} makes it {length}")

    def add_keys(self, owner: Array, key: Column, plate: str) -> None:
        self._keys.append((owner, key, plate))

    def resolve(self) -> tuple[int | Array | None, list[Array], Array | None]:
        """The lengths, the indices of the rows of each key, and a label for each element."""
        if not self._keys:
            return self._settled(), [], None
        labels = pooled([labels_in(key) for _, key, _ in self._keys])
        source = self._keys[0][1].place.describe(None)
        if self._chain and (dated := as_dates(labels, source, self.step)):
            labels, self.step = dated
        else:
            self.step = None
        parts = [key_positions(key, plate, self._size, labels) for _, key, plate in self._keys]
        owner, code = np.concatenate([owner for owner, _, _ in self._keys]), np.concatenate(parts)
        index = self._indices(owner, code, labels if self.step is None else np.arange(len(labels)))
        self.add_lengths(owner, index + 1, source)
        lengths = np.broadcast_to(np.asarray(self._settled()), len(self._lengths))
        starts = lengths.cumsum() - lengths
        named = np.arange(within_limit(int(lengths.sum()), f"the plate of size {self._size}"))
        named -= np.repeat(starts, lengths)
        known = as_array(labels)[code] if self.step is None else code
        if known.dtype == object:
            named = named.astype(object)
        elif len(known):  # elements that no row mentions count on from the owner's labels
            offsets = np.full(len(lengths), np.iinfo(np.int64).min)
            np.maximum.at(offsets, owner, known - index)
            named += np.repeat(np.where(self._lengths > 0, offsets, 0), lengths)
        named[starts[owner] + index] = known
        if self.step is not None:
            named = as_array(in_steps(labels, source, self.step, int(named.max()) + 1)[0])[named]
        return self._settled(), np.split(index, np.cumsum([len(part) for part in parts])[:-1]), named

    def _settled(self) -> int | Array | None:
        return self._fixed if self._fixed is not None else self._lengths if self._spoken else None

    def _indices(self, owner: Array, code: Array, labels: Labels) -> Array:
        if isinstance(labels, np.ndarray):
            numbers: Array = labels[code]
            if self._chain:
                first = np.full(len(self._lengths), np.iinfo(np.int64).max)
                np.minimum.at(first, owner, numbers)
                return np.asarray(numbers - first[owner])
            given = self._settled()
            if given is not None:
                lengths = np.broadcast_to(given, len(self._lengths))[owner]
                if ((numbers >= 0) & (numbers < lengths)).all():
                    return numbers
        pairs, first, inverse = np.unique(owner * len(labels) + code, return_index=True, return_inverse=True)
        order = np.arange(len(pairs)) if numeric(labels) else np.argsort(first)
        ranks = np.empty_like(order)
        ranks[order] = ranks_within([owner[first][order]])
        return np.asarray(ranks[inverse])
