"""What one cell means: a label, a number as some locale writes it, or nothing."""

from __future__ import annotations

import datetime
import math
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from numbers import Integral, Real

import numpy as np

from plates.language.syntax import State

MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?"})
FORMULA_ERRORS = frozenset({"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!"})

_WHOLE = re.compile(r"([+-]?(?:0|[1-9][0-9]{0,17}))(?:[.,]00?)?")
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?=[{mark}]?\d)(\d*|[1-9]\d{{0,2}}([{group} '’]\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_PLAIN = {mark: str.maketrans({mark: ".", **dict.fromkeys(group + " '’")}) for mark, group in (".,", ",.")}
# A spreadsheet runs a cell that starts like this, unless an apostrophe comes first.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def text_of(cell: object) -> str:
    """A cell of any type as trimmed text, which is empty for a blank."""
    if isinstance(cell, str):
        text = cell.strip()
        return text if text.isascii() else unicodedata.normalize("NFC", text)
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, Integral):
        return str(cell)
    if isinstance(cell, Real):
        number = float(cell)
        return "" if math.isnan(number) else repr(number).removesuffix(".0")
    if isinstance(cell, bytes):
        return text_of(cell.decode(errors="replace"))
    text = "" if cell is None else str(cell)
    if isinstance(cell, datetime.datetime):
        text = text.removesuffix(" 00:00:00")
    return "" if text in ("<NA>", "NaT") else text


def label_of(text: str) -> State:
    """An integer if the text is one; "007" stays text."""
    match = _WHOLE.fullmatch(text)
    return int(match[1]) if match else text


@lru_cache(maxsize=2**15)
def loosely(name: State) -> str:
    """The form in which names that differ only in case, spacing or width are equal."""
    folded = unicodedata.normalize("NFKC", str(name)).casefold().replace("−", "-")
    return re.sub(r"[\s_]+|(?<=[^\W\d])-", "", folded)


def guarded(text: str) -> str:
    """Text that a spreadsheet shows and does not run."""
    return "'" + text if _FORMULA.match(text) and number_of(text) is None else text


def unguarded(text: str) -> str:
    """The inverse of `guarded`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def number_of(text: str, mark: str = ".") -> float | None:
    """The number that a text spells with this decimal mark, thousands separators allowed."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("−", "-")
    return float(text.translate(_PLAIN[mark])) if _NUMBER[mark].fullmatch(text) else None


def evident_mark(texts: Iterable[str]) -> str | None:
    """The decimal mark of the first number that can be read in only one way."""
    for text in texts:
        if "." in text or "," in text:
            point, comma = number_of(text, "."), number_of(text, ",")
            if (point is None) != (comma is None):
                return "," if point is None else "."
    return None


@dataclass(frozen=True, slots=True)
class Locale:
    """What a file tells about numbers such as 1.234, which alone can be read in two ways."""

    usual: str = "."  # the decimal mark that goes with its delimiter
    seen: str | None = None  # the one that its first rows show

    @property
    def mark(self) -> str:
        return self.seen or self.usual

    def doubts(self, text: str) -> bool:
        """Whether reading the text with `mark` would be a guess that a separator groups thousands."""
        other = "," if self.mark == "." else "."
        return other in text and (self.seen is None or other == self.usual)
