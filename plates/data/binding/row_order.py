"""Where rows go that have no column for their plate but do have an index, as a pandas series does."""

from __future__ import annotations

import numpy as np

from plates.data.binding.entries import Placement
from plates.data.reading.columns import Column, TablePlace, column_of
from plates.data.reading.indexes import is_meant, reordering
from plates.data.sizes.facts import Claim, SizeFacts
from plates.data.sizes.labels import Labels, find, labels_in, pooled
from plates.errors import DataError
from plates.runtime.arrays import Array


class RowOrder:
    """The indexed tables of one plate. An index is the plate's key if it is meant as labels and there is something
    to match them to. Otherwise tables with the same index are lined up, and the rest come in order.
    """

    def __init__(self, facts: SizeFacts, tables: list[Placement]) -> None:
        """Adds to the facts, which must hold all else that is known of the size."""
        self._facts, self._tables = facts, sorted(tables, key=lambda rows: rows.keys == (None,))
        self.keys: dict[Placement, Column] = {}
        # The first table with the same labels, keyed ones first.
        self.leaders: dict[Placement, Placement] = {}
        for rows in self._tables:
            alike = (own for own in self._tables if own is rows or _same_labels(rows, own))
            self.leaders[rows] = next(alike)
        free = [rows for rows, leader in self.leaders.items() if leader is rows and rows.keys == (None,)]
        meant = [rows for rows in free if is_meant(rows.index) and rows.index.nlevels == 1]
        for rows in free:
            key = column_of(TablePlace(rows.source, "of labels"), rows.index) if rows in meant else None
            if key and self._has_a_match(key, len(meant)):
                self.keys[rows] = key
            else:
                facts.claims.append(Claim(rows.count, rows.source))
                facts.counted += [rows.source] * rows.table
        facts.indexes = list(self.keys.values())

    def _has_a_match(self, key: Column, meant: int) -> bool:
        facts = self._facts
        if facts.declared is not None or facts.seed is not None:
            return True
        if groups := [*facts.headers, *map(labels_in, facts.columns)]:
            own = pooled([labels_in(key)])
            return isinstance(own, np.ndarray) or not _are_positions(pooled(groups), len(own))
        return facts.chain or meant > 1

    def by_row_numbers(self, rows: Placement, labels: Labels | None) -> Array | None:
        """The positions of rows whose unnamed index happens to hold just the size's labels."""
        if is_meant(rows.index) or rows.index.is_monotonic_increasing:
            return None
        numbers = rows.index.to_numpy()
        if self._facts.columns and _are_positions(numbers, rows.count):
            raise DataError(
                f"{rows.source} has its row numbers out of order, and they may or may not be labels of "
                f"{self._facts.size}: name the index to match by it, or reset it to take the rows as they come"
            )
        found = None if labels is None or len(labels) != rows.count else find(numbers, labels)
        return found if found is not None and (found >= 0).all() else None


def _same_labels(rows: Placement, other: Placement) -> bool:
    if rows.table and other.keys != (None,) and not is_meant(rows.index):
        return False  # two tables of one length need not have their rows in one order
    return bool(rows.index.equals(other.index)) or reordering(rows.index, other.index) is not None


def _are_positions(labels: Labels, count: int) -> bool:
    return isinstance(labels, np.ndarray) and bool(((labels >= 0) & (labels < count)).all())
