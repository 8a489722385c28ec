"""What an answer shows, before it is written for a terminal or a page."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from plates.runtime.frozen import frozen

Style: TypeAlias = Literal["plain", "head", "bar", "basis", "note", "error"]
GAP = "…"


@frozen
class Detail:
    """How much to show: rows of one table (None for all), and significant digits (None to choose them)."""

    rows: int | None = 20
    digits: int | None = None

    def kept(self, count: int, times: float = 1) -> list[int]:
        """The positions to show among `count`: the first ones and the last few."""
        most = count if self.rows is None else max(int(self.rows * times), 1)
        if count <= most:
            return list(range(count))
        tail = most // 4
        return [*range(most - tail), *range(count - tail, count)]


USUAL = Detail()
ON_A_PAGE = Detail(rows=200)  # where a long table can scroll


@frozen
class Line:
    text: str
    style: Style = "plain"


@frozen
class TableBlock:
    """The first `labels` columns name the rows. `bars` has a length up to 1, or None, for each row."""

    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    bars: Sequence[float | None] = ()
    probabilities: bool = False  # whether the bars are, and so have an axis from 0 to 1


@frozen
class Sketch:
    """For text: a density's heights, the greatest being 1, in equal bins between two ends."""

    heights: Sequence[float]
    low: str
    high: str


@frozen
class Picture:
    """For HTML: SVG, which is drawn only if it is shown."""

    about: str
    svg: Callable[[], str]


Block: TypeAlias = Line | TableBlock | Sketch | Picture


def with_gaps(rows: Sequence[Sequence[str]], positions: Sequence[int]) -> list[Sequence[str]]:
    """The rows, with a row of dots wherever their positions skip."""
    spaced: list[Sequence[str]] = []
    for row, position, previous in zip(rows, positions, [-1, *positions], strict=False):
        if position > previous + 1:
            spaced.append([GAP] + [""] * (len(row) - 1))
        spaced.append(row)
    return spaced


def omitted(shown: int, count: int, what: str) -> list[Block]:
    return [Line(f"{shown:,} of {count:,} {what} shown", "basis")] if shown < count else []
