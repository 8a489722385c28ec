"""Blocks as HTML that needs no style sheet, for notebooks and reports."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from plates.answers.display.blocks import Block, Line, Sketch, TableBlock
from plates.answers.display.text import visible

COLOUR = "#3b7dd8"
_LINE_STYLES = {
    "head": "font-weight:600",
    "basis": "opacity:.7;font-size:.9em",
    "note": "color:#b26a00;font-size:.9em",
}
_PHRASE = "display:inline-block;margin-right:.8em"  # a long line breaks between its phrases
_BAR_PIXELS, _BIN_PIXELS, _SKETCH_PIXELS = 160, 10, 56


def text_html(text: str) -> str:
    return escape(visible(text, keep_lines=True))


def as_html(blocks: Iterable[Block]) -> str:
    """The classes keep a notebook from reading a label's dollar signs as mathematics."""
    body = "".join(map(_block, blocks))
    return f'<div class="plates-answer tex2jax_ignore mathjax_ignore">{body}</div>'


def _block(block: Block) -> str:
    if isinstance(block, Line):
        phrases = (
            f'<span style="{_PHRASE}">{text_html(phrase)}</span>' for phrase in block.text.split("   ")
        )
        return f'<div style="{_LINE_STYLES.get(block.style, "")}">{" ".join(phrases)}</div>'
    return _sketch(block) if isinstance(block, Sketch) else _table(block)


def _table(table: TableBlock) -> str:
    def cells(tag: str, row: Sequence[str]) -> str:
        sides = ("left" if column < table.labels or table.bars else "right" for column in range(len(row)))
        return "".join(
            f'<{tag} style="text-align:{side};padding:.1em .6em">{text_html(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=True)
        )

    head = f"<thead><tr>{cells('th', table.headings)}</tr></thead>" if table.headings else ""
    bars = [_bar(bar or 0) for bar in table.bars] or [""] * len(table.rows)
    body = "".join(f"<tr>{cells('td', row)}{bar}</tr>" for row, bar in zip(table.rows, bars, strict=True))
    return (
        f'<table style="font-variant-numeric:tabular-nums;margin:.3em 0">{head}<tbody>{body}</tbody></table>'
    )


def _bar(probability: float) -> str:
    style = f"width:{probability * _BAR_PIXELS:.1f}px;height:.8em;background:{COLOUR}"
    return f'<td style="width:{_BAR_PIXELS}px"><div style="{style}"></div></td>'


def _sketch(sketch: Sketch) -> str:
    bins = "".join(
        f'<div style="width:{_BIN_PIXELS - 1}px;margin-right:1px;height:{height * _SKETCH_PIXELS + 1:.1f}px;'
        f'background:{COLOUR}"></div>'
        for height in sketch.heights
    )
    low, high = (
        f'<small style="opacity:.7;padding:0 .5em">{end}</small>' for end in (sketch.low, sketch.high)
    )
    return f'<div style="display:flex;align-items:flex-end;margin:.5em 0">{low}{bins}{high}</div>'
