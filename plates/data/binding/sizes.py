"""The value and labels of each size that is not ragged, from everything that speaks of it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from plates.data.binding.labels import Labels, as_array, find, holds_positions, listed, padded, pooled
from plates.data.reading.columns import Column
from plates.data.reading.table import abridged
from plates.errors import DataError
from plates.language.program import Size
from plates.language.syntax import State
from plates.runtime.arrays import Array, within_limit

_DATE = re.compile(r"\d{4}-\d\d(-\d\d|$)")


@dataclass(frozen=True, slots=True)
class Claim:
    length: int
    source: str
    exact: bool = False  # a size that is set may not exceed it


@dataclass(eq=False)
class SizeFacts:
    size: Size
    fixed: int | None = None  # by the model or by `set`
    declared: Labels | None = None
    seed: Labels | None = None  # labels that come first, and that the data may add to
    closed: bool = False  # earlier data has settled it, so it takes no new labels
    chain: bool = False
    claims: list[Claim] = field(default_factory=list)
    at_least: list[Claim] = field(default_factory=list)
    headers: list[Sequence[State]] = field(default_factory=list)
    keys: list[Column] = field(default_factory=list)
    pointers: list[Column] = field(default_factory=list)  # index inputs
    draws: list[Column] = field(default_factory=list)  # random variables of an index type
    counted: list[str] = field(default_factory=list)  # tables with no column for its plate

    def add_headers(self, headers: Sequence[State]) -> Sequence[State] | None:
        """The labels that these columns stand for; None if they just come in order."""
        known = self.declared if self.declared is not None else self.seed
        earlier = known if known is not None else pooled(self.headers) if self.headers else None
        if known is None and self.closed:
            return None
        if earlier is not None and len(earlier) == len(headers) and (find(headers, earlier) < 0).all():
            return None
        self.headers.append(headers)
        return headers

    def resolve(self) -> tuple[int | None, Labels | None]:
        value = self._value()
        labels = self.declared if self.declared is not None else self._labels(value)
        least = max((claim.length for claim in self.at_least), default=None)
        if value is None:
            value = least if labels is None else max(len(labels), least or 0)
        for claim in self.at_least:
            if value is not None and claim.length > value:
                raise self._conflict(claim, value)
        if labels is not None and value is not None and len(labels) < value:
            labels = padded(labels, within_limit(value, f"the size {self.size}"))
        return value, labels

    def _value(self) -> int | None:
        value = self.fixed
        for claim in self.claims:
            value = claim.length if value is None else value
            if claim.length > value or (claim.length < value and (claim.exact or self.fixed is None)):
                raise self._conflict(claim, value)
        return value

    def _conflict(self, claim: Claim, value: int) -> DataError:
        return DataError(f"{claim.source} makes {self._name} {claim.length:,}, but {self._reason(value)}")

    @property
    def _name(self) -> str:
        return self.size if isinstance(self.size, str) else "the length"

    def _reason(self, value: int) -> str:
        if self.fixed is None and self.claims:
            return f"{self.claims[0].source} makes it {value:,}"
        return f"the model sets it to {value:,}"

    def _labels(self, value: int | None) -> Labels | None:
        columns = [*self.keys, *self.pointers, *self.draws]
        if not columns and not self.headers:
            return self.seed
        if self.closed or (self.draws and isinstance(self.size, int)):
            return None
        plain = value is not None and all(holds_positions(column, value) for column in columns)
        if plain and not self.headers and not self.chain:
            return None
        labels = pooled([*self.headers, *(column.coded.labels for column in columns)])
        if self.seed is not None:
            new = as_array(labels)[find(labels, self.seed) < 0]
            return (*listed(self.seed), *new.tolist()) if len(new) else self.seed
        if not len(labels) and not self.keys:
            return None
        if isinstance(labels, np.ndarray) and len(labels):
            if self.chain and self.keys:
                labels = self._without_gaps(labels)
            elif value is not None and self._are_positions(labels, value):
                return None
        elif self.counted and not self.headers and len(labels):
            raise DataError(
                f"{self.counted[0]} has no column to join it to the labels of {self.size}"
                f" ({abridged(listed(labels), 3)}); add one named after the plate's index"
            )
        if self.chain and self.keys and not isinstance(labels, np.ndarray):
            self._refuse_unsorted_dates(labels)
        if value is not None and (len(labels) > value or (len(labels) < value and self.fixed is None)):
            source = columns[0].place.describe(None) if columns else "the header"
            raise DataError(
                f"{source} gives {self._name} {len(labels):,} labels ({abridged(listed(labels[:99]), 6)}),"
                f" but {self._reason(value)}"
            )
        return labels

    def _refuse_unsorted_dates(self, labels: Labels) -> None:
        """A chain's text labels keep the rows' order, which for dates that go back cannot be what was meant."""
        texts = list(map(str, labels))
        if all(map(_DATE.match, texts)):
            for earlier, later in pairwise(texts):
                if later < earlier:
                    raise DataError(
                        f"{self.keys[0].place.describe(None)}: {later} comes after {earlier}, "
                        "but a chain runs in the order of the rows; sort them by date"
                    )

    def _without_gaps(self, labels: Array) -> Array:
        first, last = int(labels[0]), int(labels[-1])
        within_limit(
            last - first + 1, f"the chain from {first} to {last} in {self.keys[0].place.describe(None)}"
        )
        return np.arange(first, last + 1)

    def _are_positions(self, numbers: Array, value: int) -> bool:
        """Numbers that are nearly positions count as such, so that the stray one is reported."""
        if numbers[0] >= 0 and numbers[-1] < value:
            return True
        if self.keys or self.headers:
            return False
        if not self.draws:
            return bool(numbers[0] <= 0 and len(numbers) != value)
        return len(numbers) != value or bool(numbers[0] <= 0 and numbers[-1] - numbers[0] >= value)
