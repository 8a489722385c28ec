"""What a derivation shows, slide by slide, and how that is written as text, as LaTeX and as HTML."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import TypeAlias

from plates.answers.display.html import text_html
from plates.answers.display.mathml import mathml
from plates.language.writing.maths import Math
from plates.language.writing.notation import BREAK, flat, latex, text, words, written
from plates.runtime.frozen import frozen
from plates.runtime.widths import text_width

_TEXT_WIDTH, PAGE_WIDTH = 100, 72  # characters of a line of text, and typeset ones
_SIGNS = ("+ ", "- ", "× ", r"\times ")
_UNSEEN = re.compile(r"\\(?:text|math[a-z]+|left|right|Big[lr]|frac|(?:begin|end)\{\w+\})|\\,|[{}^_ ]")

Sentence: TypeAlias = tuple[str | Math, ...]


@frozen
class Table:
    """A factor's numbers. It has a row for each joint state of all its variables but the last."""

    title: Math
    rows: Sequence[Math]
    columns: Sequence[Math]
    cells: Sequence[Sequence[Math]]

    def grid(self) -> list[Sequence[Math | None]]:
        heads: Sequence[Math | None] = self.rows or [None]
        return [
            [self.title, *self.columns],
            *([head, *row] for head, row in zip(heads, self.cells, strict=True)),
        ]


Block: TypeAlias = Sentence | Math | list[Table]


@frozen
class Slide:
    """If it is `pictured`, it shows the graph: the variables that it eliminates, the others that this involves,
    and the edges that it adds between them."""

    heading: Sentence
    blocks: Sequence[Block]
    pictured: bool = False
    eliminated: tuple[str, ...] = ()
    involved: tuple[str, ...] = ()
    fill_in: tuple[tuple[str, str], ...] = ()

    @property
    def title(self) -> str:
        return sentence_text(self.heading)

    def html(self) -> str:
        """Without its title. It needs no script and no style sheet."""
        return "".join(map(_block_html, self.blocks))


def typeset_width(formula: str) -> int:
    """Roughly, in small letters. Capitals, operators and large signs are wider, and subscripts narrower."""
    seen = re.sub(r"\\[A-Za-z]+", "x", _UNSEEN.sub("", formula))
    wider = 0.5 * sum(map(str.isupper, seen)) + sum(map(formula.count, (*"=+-", r"\mid", r"\sum", r"\prod")))
    scripts = "".join(re.findall(r"_\{([\w, ]*)\}", formula)).replace(" ", "")
    return round(len(seen) + wider - 0.3 * len(scripts))


def broken(formula: Math, tex: bool, most: int) -> list[tuple[str, str]]:
    """Lines that end only between terms, each in two parts that meet at the first relation."""
    measure = typeset_width if tex else text_width
    relation = formula.kind == "infix" and formula.label in ("=", "∝", "←")
    first = flat(written(formula.parts[0], tex)) if relation else ""
    if measure(whole := flat(written(formula, tex))) <= most:
        return [(first, whole.removeprefix(first))]
    sides = [written(Math("infix", (Math("word"), side), formula.label), tex) for side in formula.parts[1:]]
    lines: list[list[str]] = []
    hanging = 3 * measure(first) > most
    sides = [side.replace(BREAK, "", 1) for side in sides] if relation else [written(formula, tex)]
    for side in [written(formula.parts[0], tex)] * hanging + sides:
        pieces = side.split(BREAK)
        lines.append(["", pieces[0]])
        for place, piece in enumerate(pieces[1:], 1):
            # A term that does not fit whole starts a line.
            term = takewhile(lambda own: not own.startswith(_SIGNS), pieces[place + 1 :])
            needed = piece + "".join(term) if piece.startswith(_SIGNS) else piece
            if measure(lines[-1][1] + needed) > most - (0 if hanging else measure(first)):
                lines.append(["", r"\qquad " if tex else "     "])
            lines[-1][1] += piece
    lines[0][0] = "" if hanging else first
    return [(left, right) for left, right in lines]


def aligned(formula: Math, most: int) -> str:
    lines = broken(formula, True, most)
    if not lines[1:]:
        return "".join(lines[0])
    return (
        "\\begin{aligned}\n"
        + " \\\\\n".join(f"{left} &{right}" for left, right in lines)
        + "\n\\end{aligned}"
    )


def array(table: Table) -> str:
    head, *rows = (" & ".join(latex(cell) if cell else "" for cell in row) for row in table.grid())
    body = r" \\ {}".join(rows)
    return rf"\begin{{array}}{{c|{'c' * len(table.columns)}}} {head} \\ \hline {body} \end{{array}}"


def in_rows(tables: Sequence[Table], most: int) -> list[list[Table]]:
    """As many side by side as fit."""
    rows, used = list[list[Table]](), most
    for table in tables:
        columns = zip(*table.grid(), strict=True)
        needed = sum(2 + max(typeset_width(latex(cell)) for cell in column if cell) for column in columns) + 2
        if used + needed > most:
            rows, used = [*rows, []], 0
        rows[-1].append(table)
        used += needed
    return rows


# Text.


def sentence_text(sentence: Sentence) -> str:
    return "".join(part if isinstance(part, str) else text(part) for part in sentence)


def as_text(slides: Sequence[Slide]) -> str:
    paragraphs = []
    for slide in slides:
        lines = (line for block in slide.blocks for line in _block_text(block))
        paragraphs.append("\n".join([slide.title, *(f"  {line}".rstrip() for line in lines)]))
    return "\n\n".join(paragraphs)


def _block_text(block: Block) -> Iterator[str]:
    if isinstance(block, tuple):
        yield from map(sentence_text, _wrapped(block, _TEXT_WIDTH - 2))
    elif isinstance(block, Math):
        lines = broken(block, False, _TEXT_WIDTH - 4)
        yield from (f"  {left or ' ' * text_width(lines[0][0])}{right}" for left, right in lines)
    else:
        for table in block:
            yield ""
            grid = [[text(cell) if cell else "" for cell in row] for row in table.grid()]
            widths = [max(map(text_width, column)) for column in zip(*grid, strict=True)]
            for row in grid:
                padded = (
                    cell + " " * (own - text_width(cell)) for cell, own in zip(row, widths, strict=True)
                )
                yield "    " + "   ".join(padded)


def _wrapped(sentence: Sentence, most: int) -> list[Sentence]:
    """At spaces in its words, and between the items of its lists."""
    pieces: list[str | Math] = []
    for part in sentence:
        if isinstance(part, str):
            pieces += re.findall(r" *[^ ]+ *| +", part)
        else:
            pieces += (
                [own for item in part.parts for own in (", ", item)][1:] if part.label == "," else [part]
            )
    lines: list[Sentence] = [()]
    for piece in pieces:
        attached = isinstance(piece, str) and piece[0] in ",.:; "
        if lines[-1] and not attached and text_width(sentence_text((*lines[-1], piece))) > most:
            lines.append(())
        joins = lines[-1] and isinstance(piece, str) and isinstance(lines[-1][-1], str)
        lines[-1] = (*lines[-1][:-1], f"{lines[-1][-1]}{piece}") if joins else (*lines[-1], piece)
    return lines


# LaTeX.


def as_latex(slides: Sequence[Slide]) -> str:
    """One `aligned` environment."""

    def line(sentence: Sentence) -> str:
        return "".join(words(part, True) if isinstance(part, str) else latex(part) for part in sentence)

    paragraphs = []
    for slide in slides:
        rows = [rf"& \underline{{{line(slide.heading)}}}"]
        for block in slide.blocks:
            if isinstance(block, tuple):
                rows += [f"& {line(own)}" for own in _wrapped(block, _TEXT_WIDTH)]
            elif isinstance(block, Math):
                rows.append(rf"& \quad {aligned(block, PAGE_WIDTH)}")
            else:
                rows += [
                    r"& \quad " + r" \qquad ".join(map(array, own)) for own in in_rows(block, PAGE_WIDTH)
                ]
        paragraphs.append(" \\\\\n".join(rows))
    return "\\begin{aligned}\n" + " \\\\[2ex]\n".join(paragraphs) + "\n\\end{aligned}"


# HTML.


def sentence_html(sentence: Sentence) -> str:
    return "".join(text_html(part) if isinstance(part, str) else mathml(latex(part)) for part in sentence)


def _block_html(block: Block) -> str:
    if isinstance(block, tuple):
        return f"<p>{sentence_html(block)}</p>"
    if isinstance(block, Math):
        return f'<div style="overflow-x:auto;padding:.4em 0">{mathml(aligned(block, PAGE_WIDTH), block=True)}</div>'
    tables = "".join(map(_table_html, block))
    style = "display:flex;flex-wrap:wrap;gap:1em 2em;margin:.6em 0;align-items:start;justify-content:center"
    return f'<div style="{style}">{tables}</div>'


def _table_html(table: Table) -> str:
    def cell(row: int, column: int, content: Math | None) -> str:
        rules = "border-bottom:1px solid;" * (row == 0) + "border-right:1px solid;" * (column == 0)
        tag, inside = "td" if row and column else "th", mathml(latex(content)) if content else ""
        return f'<{tag} style="{rules}padding:.2em .6em;text-align:center;font-weight:400">{inside}</{tag}>'

    rows = ("".join(cell(i, j, own) for j, own in enumerate(row)) for i, row in enumerate(table.grid()))
    return f'<table style="border-collapse:collapse;margin:0">{"".join(f"<tr>{row}</tr>" for row in rows)}</table>'
