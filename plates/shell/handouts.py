"""Derivations and stories as LaTeX documents that compile as they are."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from plates.errors import FormatError
from plates.runtime.files import format_suffix

if TYPE_CHECKING:
    from plates.answers.derivation import Derivation

_OPENING = "\\documentclass{article}\n\\usepackage{amsmath, amssymb, geometry}\n"
_FITTED_PAGE = r"""\geometry{paperwidth=\dimexpr\wd\formula+21pt,
  paperheight=\dimexpr\ht\formula+\dp\formula+21pt, margin=10pt}
\pagestyle{empty}
"""


def wants_tex(path: Path, latex: bool, others: str = ".txt for text, or ") -> bool:
    """Whether the file is to hold LaTeX rather than text."""
    suffix = format_suffix(path)
    if suffix != ".tex" and (latex or suffix not in (".txt", "")):
        choices = f"{'' if latex else others}.tex for a document that pdflatex compiles"
        raise FormatError(f"cannot write {path}: choose {choices}")
    return suffix == ".tex"


def prose_document(body: str) -> str:
    return _document("\\geometry{margin=2cm}\n\\allowdisplaybreaks\n", body)


def derivation_document(derivation: Derivation, path: Path, latex: bool, slides: bool) -> str:
    if format_suffix(path) in (".html", ".htm") and not latex:
        return derivation.page()
    if not wants_tex(path, latex or slides, ".txt for text, .html for a page, or "):
        return f"{derivation}\n"
    return derivation.beamer() if slides else _formula_document(derivation.latex())


def _formula_document(formula: str) -> str:
    """On one page of the formula's own size, so that no line is cut off and a slide can include it as a figure."""
    saved = f"\\newsavebox\\formula\n\\sbox\\formula{{$\\displaystyle\n{formula}\n$}}\n"
    return _document(saved + _FITTED_PAGE, r"\noindent\usebox\formula")


def _document(preamble: str, body: str) -> str:
    return f"{_OPENING}{preamble}\\begin{{document}}\n{body}\n\\end{{document}}\n"
