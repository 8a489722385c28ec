"""What one cell means: a label, a number as some locale writes it, or nothing."""

from __future__ import annotations

import datetime
import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from numbers import Integral, Real

import numpy as np

from plates.language.syntax import State
from plates.runtime.frozen import frozen

MISSING = frozenset({"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?"})
FORMULA_ERRORS = frozenset({"#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!"})

_WHOLE = re.compile(r"([+-]?(?:0|[1-9][0-9]{0,18}))(?:[.,]00?)?")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d")
_AMOUNT = re.compile(r"([-+−(]?)([$€£¥₹]?)\s*([^$€£¥₹%()]+?)\s*([$€£¥₹%]?)([)-]?)")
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
        return text if text.isascii() else unicodedata.normalize("NFC", text.replace("\xa0", " "))
    if isinstance(cell, bool | np.bool_):
        return "true" if cell else "false"
    if isinstance(cell, Integral):
        return str(cell)
    if isinstance(cell, Real):
        number = float(cell)
        return "" if math.isnan(number) else repr(number).removesuffix(".0")
    if isinstance(cell, bytes):
        return text_of(cell.decode(errors="replace"))
    if isinstance(cell, Decimal):
        return str(int(cell)) if cell.is_finite() and cell == int(cell) else text_of(float(cell))
    if isinstance(cell, datetime.timedelta):
        return clock_text(cell)
    text = "" if cell is None else str(cell)
    if isinstance(cell, datetime.datetime):
        text = text.removesuffix(" 00:00:00")
    return "" if text in ("<NA>", "NaT") else text


def clock_text(duration: datetime.timedelta) -> str:
    """As a spreadsheet shows it: "36:00:00" for a day and a half."""
    hours, rest = divmod(abs(duration), datetime.timedelta(hours=1))
    return f"{'-' * (duration.days < 0)}{hours:02}{str(datetime.timedelta(seconds=rest.total_seconds()))[1:]}"


def label_of(text: str) -> State:
    """An integer if the text is one, though "007" stays text. An ISO timestamp has one spelling, whoever wrote it."""
    if match := _WHOLE.fullmatch(text):
        return number if abs(number := int(match[1])) < 2**63 else text
    if _TIMESTAMP.match(text):
        if len(text) == 19 and text[10] + text[16] == " :":  # in that spelling already
            return text.removesuffix(" 00:00:00")
        with suppress(ValueError, OverflowError):
            moment = datetime.datetime.fromisoformat(text)
            return str(moment.astimezone(datetime.UTC) if moment.tzinfo else moment).removesuffix(" 00:00:00")
    return text


@lru_cache(maxsize=2**15)
def loosely(name: State) -> str:
    """The form in which names that differ only in case, spacing or width are equal."""
    folded = unicodedata.normalize("NFKC", str(name)).casefold().replace("−", "-")
    return re.sub(r"[\s_]+|(?<=[^\W\d])-", "", folded)


def nearly(first: str, second: str) -> bool:
    """Whether one name could be a slip for the other: a letter lost, added, changed or moved. x1 is none for x2."""
    short, long = sorted((loosely(first), loosely(second)), key=len)
    if len(long) < 4 or len(long) - len(short) > 1 or re.findall(r"\d", short) != re.findall(r"\d", long):
        return False
    shortened = [{word[:at] + word[at + 1 :] for at in range(len(word))} for word in (short, long)]
    return short in shortened[1] or not shortened[0].isdisjoint(shortened[1])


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


def unit_of(text: str) -> str:
    """The currency or percent sign of an amount."""
    match = _AMOUNT.fullmatch(text)
    return match[2] + match[4] if match else ""


def amount_of(text: str, mark: str = ".") -> float | None:
    """As `number_of`, and also as a sheet shows percentages and money: 52.88%, $1,200.50, and (5) or 5- for -5."""
    if (number := number_of(text, mark)) is not None or not (match := _AMOUNT.fullmatch(text)):
        return number
    sign, before, digits, after, closing = match.groups()
    if (
        (before and after)
        or sign + closing not in ("", "+", "-", "−", "()")
        or (sign + closing and digits[0] in "+-−")
    ):
        return None
    if before in ("$", "£") and mark == "," and digits[-4:-3] == ",":
        return None  # $1,200 is never a dollar twenty
    if (number := number_of(digits, mark)) is None:
        return None
    number = float(Decimal(repr(number)).scaleb(-2)) if after == "%" else number
    return number if sign + closing in ("", "+") else -number


def evident_mark(texts: Iterable[str]) -> str | None:
    """The decimal mark of the first number that can be read in only one way."""
    for text in texts:
        if "." in text or "," in text:
            point, comma = amount_of(text, "."), amount_of(text, ",")
            if (point is None) != (comma is None):
                return "," if point is None else "."
    return None


@frozen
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
