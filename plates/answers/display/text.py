"""Blocks as aligned text, in styled pieces for a terminal."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from plates.answers.display.blocks import Block, Line, Sketch, Style, TableBlock
from plates.runtime.widths import text_width

Pieces = list[tuple[str, Style]]  # one line

_BAR_COLUMNS = 24
_EIGHTHS = " ▏▎▍▌▋▊▉"
_HEIGHTS = "▁▂▃▄▅▆▇█"
_UNSAFE = "\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"


def visible(text: str, keep_lines: bool = False) -> str:
    """With an escape such as \\x1b for each character that a terminal would obey rather than show."""
    if text.isprintable():
        return text
    unsafe = f"[{_UNSAFE}]" if keep_lines else f"[\n{_UNSAFE}]"
    return re.sub(unsafe, lambda found: found[0].encode("unicode_escape").decode(), text)


def shortened(text: str, width: int = 60) -> str:
    text = visible(text)
    return text if len(text) <= width else text[: width - 1] + "…"


def as_text(blocks: Iterable[Block]) -> str:
    return "\n".join("".join(text for text, _ in pieces) for pieces in lines(blocks))


def lines(blocks: Iterable[Block]) -> Iterator[Pieces]:
    for block in blocks:
        if isinstance(block, Line):
            yield [(visible(block.text), block.style)]
        elif isinstance(block, Sketch):
            heights = "".join(_HEIGHTS[round(height * (len(_HEIGHTS) - 1))] for height in block.heights)
            yield [(f"{block.low:>5} ", "basis"), (heights, "bar"), (f" {block.high}", "basis")]
        elif isinstance(block, TableBlock):
            yield from _table(block)


def _table(table: TableBlock) -> Iterator[Pieces]:
    headings = [table.headings] if table.headings else []
    rows = [list(map(visible, row)) for row in (*headings, *table.rows)]
    widths = [max(map(text_width, column)) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows, -len(headings)):
        cells = []
        for column, (cell, width) in enumerate(zip(row, widths, strict=True)):
            padding = " " * (width - text_width(cell))
            cells.append(cell + padding if column < table.labels or table.bars else padding + cell)
        text = "  " + "  ".join(cells)
        bar = _bar(table.bars[number] or 0) if table.bars and number >= 0 else ""
        yield (
            [(text + "  ", "plain"), (bar, "bar")]
            if bar
            else [(text.rstrip(), "basis" if number < 0 else "plain")]
        )


def _bar(probability: float) -> str:
    whole, part = divmod(round(probability * _BAR_COLUMNS * 8) if 0 < probability < 2 else 0, 8)
    return ("█" * whole + _EIGHTHS[part]).rstrip()
