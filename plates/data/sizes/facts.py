"""The value and labels of each size that is not ragged, from everything that speaks of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from plates.data.reading.columns import Column
from plates.data.reading.table import abridged
from plates.data.sizes.labels import (
    Labels,
    as_array,
    find,
    holds_positions,
    in_steps,
    labels_in,
    listed,
    padded,
    pooled,
)
from plates.data.sizes.timeline import TimeStep
from plates.errors import DataError
from plates.language.diagnostics import listing
from plates.language.program import Size
from plates.language.syntax import State
from plates.runtime.arrays import Array, within_limit
from plates.runtime.frozen import frozen


@frozen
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
    step: TimeStep | None = None  # of a chain whose labels are dates
    # Whether the model tells apart the states that a table gives only as codes.
    told_apart: Callable[[int], bool] | None = None
    claims: list[Claim] = field(default_factory=list)
    at_least: list[Claim] = field(default_factory=list)
    headers: list[Sequence[State]] = field(default_factory=list)
    keys: list[Column] = field(default_factory=list)
    pointers: list[Column] = field(default_factory=list)  # index inputs
    draws: list[Column] = field(default_factory=list)  # random variables of an index type
    indexes: list[Column] = field(default_factory=list)  # of series, where they serve as keys
    counted: list[str] = field(default_factory=list)  # tables with no column for its plate

    @property
    def columns(self) -> list[Column]:
        return [*self.keys, *self.pointers, *self.draws, *self.indexes]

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
        if labels is None and value is not None and self.told_apart and not self.closed:
            self._require_known_base(value, self.told_apart)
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
        columns, keyed = self.columns, bool(self.keys or self.indexes)
        if not columns and not self.headers:
            return self.seed
        if self.closed or (self.draws and isinstance(self.size, int)):
            return None
        plain = value is not None and all(holds_positions(column, value) for column in columns)
        if plain and not self.headers and not (self.chain and keyed):
            return None
        typed = sorted(columns, key=lambda column: not column.ordered)
        labels = pooled([*self.headers, *(labels_in(column, column in self.draws) for column in typed)])
        source = columns[0].place.describe(None) if columns else "the header"
        if self.seed is not None:
            return self._after_seed(self.seed, labels, source)
        if not len(labels):
            return labels if keyed else None
        self._require_overlap()
        if isinstance(labels, np.ndarray):
            if value is not None and not (self.chain and keyed) and self._are_positions(labels, value):
                return None
        elif self.counted and not self.headers:
            raise DataError(
                f"{self.counted[0]} has no column to join it to the labels of {self.size}"
                f" ({abridged(listed(labels), 3)}); add one named after the plate's index"
            )
        if self.chain and (keyed or self.pointers or self.headers):
            labels, self.step = in_steps(labels, source, self.step, self.fixed or 0)
        if value is not None and (len(labels) > value or (len(labels) < value and self.fixed is None)):
            raise DataError(
                f"{source} gives {self._name} {len(labels):,} labels ({abridged(listed(labels[:99]), 6)}),"
                f" but {self._reason(value)}"
            )
        return labels

    def _after_seed(self, seed: Labels, labels: Labels, source: str) -> Labels:
        new = as_array(labels)[find(labels, seed) < 0].tolist()
        if not new:
            return seed
        if not self.chain:
            return (*listed(seed), *new)
        joined, self.step = in_steps(pooled([seed, new]), source, self.step)
        if listed(joined[: len(seed)]) != listed(seed):
            raise DataError(
                f"{source}: the chain of {self.size} starts at {seed[0]}, and cannot be extended back"
            )
        return joined

    def _require_overlap(self) -> None:
        """Groups whose labels no row uses were surely labelled in another way."""
        for key in (*self.keys, *self.indexes):
            if not (others := self.pointers or ([*self.keys, *self.draws] if key in self.indexes else [])):
                continue
            own, used = (listed(pooled([column.coded.labels for column in side])) for side in ([key], others))
            if own and used and set(own).isdisjoint(used):
                where = f"{others[0].place.describe(None)} ({abridged(used, 3)})"
                raise key.fault(
                    None, f"none of its labels ({abridged(own, 3)}) is in {where}; label both alike"
                )

    def _require_known_base(self, value: int, told_apart: Callable[[int], bool]) -> None:
        """Codes that use neither 0 nor the size itself could be counted from either."""
        codes = pooled([*self.headers, *(column.coded.labels for column in self.columns)])
        if (
            isinstance(codes, np.ndarray)
            and len(codes)
            and 0 < codes[0] <= codes[-1] < value
            and told_apart(value)
        ):
            zero, one = (f"`const {self.size} = {{{listing(range(low, low + value))}}}`" for low in (0, 1))
            question = f"are its codes ({abridged(listed(codes), 4)}) counted from 0 or from 1?"
            raise self.columns[0].fault(None, f"{question} Say which, with {zero} or {one}")

    def _are_positions(self, numbers: Array, value: int) -> bool:
        """Numbers that are nearly positions count as such, so that the stray one is reported."""
        if numbers[0] >= 0 and numbers[-1] < value:
            return True
        if self.keys or self.indexes or self.headers:
            return False
        if not self.draws:
            return bool(numbers[0] <= 0 and len(numbers) != value)
        return len(numbers) != value or bool(numbers[0] <= 0 and numbers[-1] - numbers[0] >= value)
