"""The rows of several tables as one."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property, partial
from itertools import accumulate

import numpy as np

from plates.data.reading.columns import ArrayColumn, Column, Provenance, TablePlace
from plates.data.reading.table import Table, merged_headers
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen


@frozen
class _StackedPlace:
    places: Sequence[Provenance]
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
        self.may_be_codes = all(part.may_be_codes for part in parts)
        self.categories = tuple(dict.fromkeys(label for part in parts for label in part.categories))
        self.ordered = all(part.ordered for part in parts)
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


def stacked(tables: Sequence[Table]) -> Table:
    """Columns are matched by name, and are blank in the rows of a table that lacks them."""
    name = " and ".join(dict.fromkeys(table.name for table in tables))
    if len(stored := [table.stored for table in tables if table.stored]) == len(tables):
        return stored[0].followed_by(name, stored[1:]).table()
    headers, layouts = merged_headers([table.headers for table in tables])
    remark = ", ".join(table.remark for table in tables if table.remark)
    fetch = partial(_column, tables, headers, layouts)
    return Table(name, tuple(headers), sum(table.length for table in tables), fetch, remark=remark)


def _column(
    tables: Sequence[Table], headers: list[str], layouts: list[dict[int, int]], position: int
) -> Column:
    own = {
        table: table.column(layout[position])
        for table, layout in zip(tables, layouts, strict=True)
        if position in layout
    }
    inner = next(iter(own.values())).inner
    parts = [
        own.get(table)
        or ArrayColumn(TablePlace(table.name, headers[position]), np.full((table.length, *inner), np.nan))
        for table in tables
    ]
    return StackedColumn(parts, [table.length for table in tables])
