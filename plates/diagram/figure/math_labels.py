"""Names as mathematics: `theta` is θ, `mu_0` has a subscript, and `sprinkler` stays a word."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

from plates.language.writing.lettering import GREEK, GREEK_NAMES
from plates.runtime.frozen import frozen

_ACCENTS = {"hat": "\u0302", "bar": "\u0304", "tilde": "\u0303"}
_SYMBOLS = GREEK | {"mid": "| ", "to": "→", "sim": "∼", "cdot": "·", "times": "×", "le": "≤", "ge": "≥"}
_LONGEST_SUBSCRIPT = 6


@frozen
class TextRun:
    """Maths (letters in italics), a word (upright, shown as it is), or TeX that has been checked as safe."""

    kind: Literal["maths", "word", "tex"]
    text: str
    name: str = ""  # what stands in for TeX where it cannot be typeset

    def __str__(self) -> str:
        return printable(self.name) or (plain_text(self.text) if self.kind == "tex" else self.text)


@frozen
class MathLabel:
    base: TextRun
    subscript: tuple[TextRun, ...] = ()
    superscript: TextRun | None = None
    after: tuple[TextRun, ...] = ()  # the rest of a caption that mixes words and mathematics

    @property
    def wordy(self) -> bool:
        return self.base.kind == "word"

    def indexed(self, indices: Iterable[tuple[TextRun, ...]]) -> MathLabel:
        """With more subscripts, separated by commas."""
        subscript = self.subscript
        for index in indices:
            subscript += (TextRun("maths", ","), *index) if subscript else index
        return replace(self, subscript=subscript)

    def __str__(self) -> str:
        subscript = "".join(map(str, self.subscript))
        return "".join(map(str, (self.base, *self.after))) + (f"[{subscript}]" if subscript else "")


def printable(text: str) -> str:
    """With U+FFFD for control characters and the others that XML cannot hold."""
    return "".join("\ufffd" if unicodedata.category(char) in ("Cc", "Cs", "Cn") else char for char in text)


def plain_text(tex: str) -> str:
    """Roughly, for where TeX cannot be typeset."""
    return re.sub(
        r"\\([A-Za-z]+) ?|\\(.)|[{}]", lambda m: m[2] or _SYMBOLS.get(m[1], m[1] and m[1] + " ") or "", tex
    )


def word(text: str) -> MathLabel:
    return MathLabel(TextRun("word", printable(text)))


def run_for(name: str) -> TextRun:
    """Maths for a letter, a Greek letter's name or a number; otherwise a word."""
    letter = GREEK.get(name, name)
    if letter in GREEK_NAMES or re.fullmatch("[A-Za-z]|[0-9]+", letter):
        return TextRun("maths", letter)
    return TextRun("word", printable(name))


def label_for(name: str) -> MathLabel:
    """A letter followed by digits or short parts (`x1`, `sigma_obs`, `y_hat`) is a decorated symbol."""
    head, *parts = name.split("_")
    if numbered := re.fullmatch(r"(\D+)([0-9]+)", head):
        head, parts = numbered[1], [numbered[2], *parts]
    base = run_for(head)
    short = len(parts) <= 2 and all(0 < len(part) <= _LONGEST_SUBSCRIPT for part in parts)
    if base.kind == "word" or not short:
        return word(name)
    if parts and parts[0] in _ACCENTS:
        accent = parts.pop(0)
        base = TextRun("tex", rf"\{accent}{{{maths_tex(base.text)}}}", base.text + _ACCENTS[accent])
    return MathLabel(base).indexed((run_for(part),) for part in parts)


def maths_tex(text: str) -> str:
    """The TeX for a run of kind "maths"."""
    return "".join(rf"\{GREEK_NAMES[c]} " if c in GREEK_NAMES else c for c in text.replace("−", "-"))
