"""The rows of several tables as one."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from plates.data.reading.columns import Column, Place
from plates.runtime.arrays import Array


@dataclass(frozen=True)
class _StackedPlace:
    places: Sequence[Place]
    starts: Sequence[int]  # each part's first cell

    def describe(self, cell: int | None) -> str:
        part = bisect_right(self.starts, cell or 0) - 1
        return (
            self.places[0].describe(None)
            if cell is None
            else self.places[part].describe(cell - self.starts[part])
        )


class StackedColumn(Column):
    """Each part reads its numbers in its own way, and a fault names the row within its part."""

    def __init__(self, parts: Sequence[Column], lengths: Sequence[int]) -> None:
        self._parts, self.inner = parts, parts[0].inner
        starts = accumulate((length * int(np.prod(self.inner)) for length in lengths[:-1]), initial=0)
        self.place = _StackedPlace([part.place for part in parts], list(starts))
        for part in parts:
            if part.inner != self.inner:
                raise part.fault(None, "each cell must be one number or label, or lists of one length")

    @cached_property
    def plain(self) -> Array | None:
        plain = [part.plain for part in self._parts if part.plain is not None]
        return np.concatenate(plain) if len(plain) == len(self._parts) else None

    @cached_property
    def numbers(self) -> Array:
        return np.concatenate([part.numbers for part in self._parts])

    def _distinct(self) -> tuple[list[str], Array]:
        texts, codes = list[str](), []
        for own, own_codes in (part.texts for part in self._parts):
            codes.append(np.where(own_codes < 0, -1, own_codes + len(texts)))
            texts += own
        return texts, np.concatenate(codes)
