"""Blocks as HTML that needs no style sheet, and that a notebook shows even before it is trusted."""

from __future__ import annotations

from base64 import b64encode
from collections.abc import Iterable, Sequence
from dataclasses import replace
from html import escape

from plates.answers.display.blocks import Block, Line, Picture, TableBlock
from plates.answers.display.text import visible

COLOUR = "#3b7dd8"
NO_MATHJAX = (
    "tex2jax_ignore mathjax_ignore"  # classes that keep a label's dollar signs from being mathematics
)
_LINE_STYLES = {
    "head": "font-weight:600",
    "basis": "opacity:.7;font-size:.9em",
    "note": "color:#b9770e;font-size:.9em",
}
_PHRASE = "display:inline-block;margin-right:.8em"  # a long line breaks between its phrases
_BAR_PIXELS = 140
_FOLDED_ROWS, _FIRST_ROWS = 12, 20


def text_html(text: str) -> str:
    return escape(visible(text, keep_lines=True))


def image_html(svg: str, about: str) -> str:
    """An untrusted notebook removes an `<svg>` element, but keeps an image."""
    source = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
    return f'<img src="{source}" alt="{text_html(about)}" style="max-width:100%">'


def folded(summary: str, html: str) -> str:
    return f"<details><summary>{summary}</summary>{html}</details>"


def as_html(blocks: Iterable[Block]) -> str:
    """A long table is folded away: all of it under a picture that shows the same, and otherwise its tail."""
    parts, pictured = [], False
    for block in blocks:
        if isinstance(block, Line):
            parts.append(_line(block))
        elif isinstance(block, Picture):
            parts.append(image_html(block.svg(), block.about))
        elif isinstance(block, TableBlock):
            if pictured and len(block.rows) > _FOLDED_ROWS:
                parts.append(folded("The numbers", _table(block)))
            elif len(block.rows) > 2 * _FIRST_ROWS and not block.probabilities:
                first, rest = (
                    _table(replace(block, rows=block.rows[part], bars=block.bars[part]))
                    for part in (slice(_FIRST_ROWS), slice(_FIRST_ROWS, None))
                )
                parts += first, folded(f"{len(block.rows) - _FIRST_ROWS:,} more rows", rest)
            else:
                parts.append(_table(block))
        pictured = isinstance(block, Picture)
    return f'<div class="plates-answer {NO_MATHJAX}">{"".join(parts)}</div>'


def _line(line: Line) -> str:
    phrases = (f'<span style="{_PHRASE}">{text_html(phrase)}</span>' for phrase in line.text.split("   "))
    return f'<div style="{_LINE_STYLES.get(line.style, "")}">{" ".join(phrases)}</div>'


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
    style = "font-variant-numeric:tabular-nums;margin:.3em 0"
    axis = _bar_axis(len(table.rows[0])) if table.probabilities else ""
    return (
        f'<div style="overflow-x:auto"><table style="{style}">{head}<tbody>{body}</tbody>{axis}</table></div>'
    )


def _bar(probability: float) -> str:
    """A border, which a printer keeps where it would drop a background."""
    style = f"width:{probability * _BAR_PIXELS:.1f}px;border-top:11px solid {COLOUR}"
    return f'<td style="padding:0"><div style="{style}"></div></td>'


def _bar_axis(columns: int) -> str:
    style = f"width:{_BAR_PIXELS}px;border-top:1px solid;opacity:.6;font-size:11px;text-align:left"
    axis = f'<div style="{style}">0<span style="float:right">1</span></div>'
    return f'<tfoot><tr><td colspan="{columns}"></td><td style="padding:0">{axis}</td></tr></tfoot>'
