"""A model's story, which a page or a notebook typesets."""

from __future__ import annotations

import re
from typing import Any

from plates.answers.display.html import NO_MATHJAX, text_html
from plates.answers.display.mathml import mathml
from plates.language.program import Program
from plates.language.writing.story import story

_FORMULAS = re.compile(r"\$((?:\\.|[^\\$])*)\$|\\begin\{align\*\}\s*&(.*?)\\end\{align\*\}", re.DOTALL)
_BETWEEN_TERMS = re.compile(r"(?<! )\\, |\\\\\s*&(?:\\quad)?")
_TAGS = {r"\begin{enumerate}": "<ol>", r"\end{enumerate}": "</ol>", r"\item": "<li>", "\n\n": "<p>"}
_TAG = re.compile("|".join(map(re.escape, _TAGS)))


class Story(str):
    """The plain text."""

    _program: Program

    @staticmethod
    def of(program: Program) -> Story:
        told = Story(story(program))
        told._program = program
        return told

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self)

    def _repr_html_(self) -> str:
        return story_html(self._program)


def story_html(program: Program) -> str:
    """From the story in LaTeX, which has only prose, lists and formulas."""
    pieces, html = _FORMULAS.split(story(program, latex=True)), []
    for prose, inline, display in zip(pieces[::3], [*pieces[1::3], ""], [*pieces[2::3], ""], strict=True):
        html.append(_TAG.sub(lambda command: _TAGS[command[0]], text_html(prose)))
        html.append(mathml(inline) if inline else _joint_html(display) if display else "")
    return f'<div class="plates-story {NO_MATHJAX}"><p>{"".join(html)}</div>'


def _joint_html(formula: str) -> str:
    """A formula for each term, so that the line breaks to suit any width."""
    formula = formula.replace(r"\prod_", r"\prod\limits_")
    terms = (mathml(rf"\displaystyle {{}} {term}") for term in _BETWEEN_TERMS.split(formula))
    return f'<div style="margin:.6em 0 .6em 1.5em">{" ".join(terms)}</div>'
