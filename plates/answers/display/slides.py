"""A derivation as a whole document: Beamer frames, or a page that needs no other file."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from plates.answers.display.html import image_html, text_html
from plates.answers.display.lecture import (
    PAGE_WIDTH,
    Block,
    Sentence,
    Slide,
    aligned,
    array,
    in_rows,
    sentence_html,
    sentence_text,
)
from plates.language.writing.lettering import escaped
from plates.language.writing.maths import Math
from plates.language.writing.notation import TALL, latex

_FRAME_LINES = 17.0  # of text
_SQUEEZE = 2.0  # further lines, for which a frame is shrunk rather than divided
_STRIP_LINES = 3.0  # that a wide picture takes


# Lines are broken and frames divided by estimates. \fit then shrinks whatever is still too large.
_PREAMBLE = r"""\documentclass[aspectratio=169, 10pt]{beamer}
\usepackage{tikz}
\usetikzlibrary{arrows.meta, decorations.pathmorphing, shapes.geometric}
\usefonttheme[onlymath]{serif}
\setbeamertemplate{navigation symbols}{}
\setbeamertemplate{footline}{\hfill\insertframenumber\hspace{1em}\vspace{1ex}}
\newsavebox\fitted
\newcommand\fit[3]{\sbox\fitted{#3}%
  \ifdim\wd\fitted>#1\sbox\fitted{\resizebox{#1}{!}{\usebox\fitted}}\fi
  \ifdim\dimexpr\ht\fitted+\dp\fitted>#2\sbox\fitted{\resizebox*{!}{#2}{\usebox\fitted}}\fi
  \usebox\fitted}
\newcommand\centred[2][\textheight]{\par{\centering\fit{\linewidth}{#1}{#2}\par}}
\newcommand\formula[1]{\centred{$\displaystyle #1$}}
\newenvironment{lines}[1]{\begin{minipage}{#1\linewidth}\raggedright\setlength\parskip{1.2ex}\setlength\lineskip{1ex}}
  {\end{minipage}}
\newcommand\body[1]{\centred[0.84\textheight]{\begin{lines}{1}#1\end{lines}}}
"""
_STYLE = """body{font:17px/1.5 system-ui,sans-serif;margin:0;background:#eef0f3;color:#1a1a1a}
section{background:#fff;max-width:56em;margin:1.5em auto;padding:1em 2em 1.5em;border-radius:6px;break-inside:avoid}
h2{font-size:1.25em;font-weight:500;color:#33339e} math{font-size:1.1em}
figure{margin:1em 0 0;text-align:center}"""


class Picture(NamedTuple):
    source: str  # a tikzpicture or an SVG
    width: float  # in pixels
    height: float

    @property
    def share(self) -> float:
        """Of a frame's width that it takes beside the text; none if it is a strip, which goes underneath."""
        return 0 if self.width > 3.5 * self.height else 0.28 if self.width < 240 else 0.4


def beamer(slides: Sequence[Slide], pictures: Sequence[Picture | None]) -> str:
    frames = (frame for pair in zip(slides, pictures, strict=True) for frame in _frames(*pair))
    return "\n".join([_PREAMBLE + r"\begin{document}", *frames, r"\end{document}", ""])


def _prose(sentence: Sentence) -> str:
    def maths(part: Math) -> str:
        return ", ".join(map(maths, part.parts)) if part.label == "," else f"${latex(part)}$"

    return "".join(escaped(part) if isinstance(part, str) else maths(part) for part in sentence)


def _pieces(block: Block, width: int) -> Iterator[tuple[str, float]]:
    """What cannot be divided between frames, and about how many lines it takes."""
    if isinstance(block, tuple):
        yield _prose(block), len(sentence_text(block)) // (1.2 * width) + 1.4
    elif isinstance(block, Math):
        formula = aligned(block, width)
        rows = (
            max(row.count(r"\\") * 0.6 + 1, 2.3 if TALL.search(row) else 1) for row in formula.split("\n")
        )
        yield rf"\formula{{{formula}}}", sum(rows) + 0.5 - 3.3 * ("\n" in formula)
    else:
        for row in in_rows(block, width + 8):
            tables = r" \quad ".join(re.sub(r"(?<=\\begin\{array\})", "[t]", array(table)) for table in row)
            yield rf"\formula{{{tables}}}", max(len(table.cells) for table in row) + 1.7


def _frames(slide: Slide, picture: Picture | None) -> Iterator[str]:
    """The picture goes on the first. A sentence stays with all that it introduces, if that fits on one frame."""
    share = picture.share if picture else 0
    width = int(PAGE_WIDTH * (1 - share))
    room = _FRAME_LINES - (_STRIP_LINES if picture and not share else 0)
    starts = [place for place, block in enumerate(slide.blocks) if isinstance(block, tuple) or not place]
    bodies: list[list[str]] = [[]]
    for start, end in pairwise([*starts, len(slide.blocks)]):
        pieces = [piece for block in slide.blocks[start:end] for piece in _pieces(block, width)]
        if bodies[-1] and sum(lines for _, lines in pieces) > room + _SQUEEZE:
            bodies, room, width = [*bodies, []], _FRAME_LINES, PAGE_WIDTH
            pieces = [piece for block in slide.blocks[start:end] for piece in _pieces(block, width)]
        for source, lines in pieces:
            if bodies[-1][1:] and lines > room + _SQUEEZE:
                bodies, room = [*bodies, []], _FRAME_LINES
            bodies[-1].append(source)
            room -= lines
    for number, sources in enumerate(bodies):
        body = "\n\n".join(sources)
        if picture and not number and not share:
            body += f"\n\n\\centred[1.6cm]{{{picture.source}}}"
        elif picture and not number:
            drawn = rf"\begin{{lines}}{{{share}}}\centred[6cm]{{{picture.source}}}\end{{lines}}"
            body = f"\\begin{{lines}}{{{0.98 - share:.2f}}}\n{body}\n\\end{{lines}}\\hfill\n{drawn}"
        title = _prose(slide.heading) + " (continued)" * bool(number)
        yield f"\n\\begin{{frame}}{{{title}}}\n\\body{{\n{body}\n}}\n\\end{{frame}}"


def sections(slides: Sequence[Slide], pictures: Sequence[Picture | None]) -> str:
    parts = (
        f"<section><h2>{sentence_html(slide.heading)}</h2>{slide.html()}"
        + (f"<figure>{image_html(picture.source, 'the graph')}</figure>" if picture else "")
        + "</section>\n"
        for slide, picture in zip(slides, pictures, strict=True)
    )
    return f'<div class="plates-derivation tex2jax_ignore mathjax_ignore">\n{"".join(parts)}</div>'


def page(title: str, body: str) -> str:
    head = '<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    head += f"<title>{text_html(title)}</title>\n<style>{_STYLE}</style>"
    return f'<!doctype html>\n<html lang="en">{head}\n{body}\n</html>\n'
