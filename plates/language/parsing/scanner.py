"""Cuts text into the grammar's terminals."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from plates import limits
from plates.language.diagnostics import Fault
from plates.language.syntax import Source, Span
from plates.language.words import QUERY_WORDS, RESERVED, ROLE_WORDS, STATEMENT_WORDS
from plates.runtime.arrays import Array

# Everything beyond ASCII is taken as part of a word, and `str.isidentifier` then judges the word.
WORD = r"[^\s\x00-@\[-^`{-\x7f][^\s\x00-/:-@\[-^`{-\x7f]*"
NUMBER = r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"
_TOKEN = re.compile(
    rf"""(?:[^\S\n]+|\#[^\n]*)*+(?:
        (?P<word>{WORD}) | (?P<NUMBER>{NUMBER}) | (?P<STRING>"[^"\n]*") | (?P<NAME>`[^`\n]+`)
      | (?P<COMPARE>[=!<>]=|<(?!->)|>) | (?P<TIMES>[/%@]) | (?P<sign><?->|\*(?!\*)|[-+^~=:,|?()\[\]{{}}])
      | (?P<line>\n) | (?P<semicolon>;) | (?P<finish>\Z) | (?P<stray>\*\*|.))""",
    re.VERBOSE,
)
_BEFORE_OPERAND = re.compile(r"[^\S\n]*[^\s~:=,\[;#}]|[^\S\n]+\[")
_BEFORE_HIDDEN = re.compile(r'[^\S\n]*+(?!as\s*"|at\s*\()[^\s\-<,\[;#}"]')
_BEFORE_CALL = re.compile(r"\s*\(")
_LEADING_BRACKETS = re.compile(r"[\[\s]*")

_CLOSERS = {"(": ")", "[": "]", "_SUBSCRIPT": "]", "{": "}"}
_OPERAND_ENDS = frozenset({"NAME", "NUMBER", "NUMBERS", "STRING", "?", ")", "]", "}"})
_CONTINUING = frozenset({"COMPARE", "TIMES", "->", "<->", *"+-*^~=:,|", *RESERVED})
_STRAY_HINTS = {
    '"': "close the string on the same line",
    "`": "put a name between two backticks, on one line",
    "'": 'strings take double quotes: "text"',
    "**": "write a power as a ^ b",
    "&": "write 'and'",
    "!": "write 'not', or '!=' for 'differs from'",
    ".": "a name that holds a dot goes in backticks: `a.b`",
}
_LOOKALIKES = {
    "∼": "~",
    "−": "-",
    "–": "-",
    "×": "*",
    "·": "*",
    "≤": "<=",
    "≥": ">=",
    "≠": "!=",
    "“": '"',
    "”": '"',
}


class Lexeme(NamedTuple):
    kind: str  # a terminal that the grammar declares, or the text of one that it quotes
    text: str
    span: Span
    numbers: Array | None = None


class Scanner:
    """Iterates over lexemes. `open` holds the brackets not yet closed."""

    def __init__(self, source: Source, start: str, offset: int = 0, resumed: bool = False) -> None:
        self.source = source
        self.offset = offset
        self.resumed = resumed  # after an error, so plates may be open that it never saw
        self.open: list[Lexeme] = []
        self.last: Lexeme | None = None
        self._start = start
        self._plates = 0  # how many of the open brackets are plates' braces
        self._statement = "QUERY" if start == "query" else ""  # the kind of its first lexeme

    @property
    def unfinished(self) -> bool:
        return bool(self.open) or (self.last is not None and self.last.kind in _CONTINUING)

    def __iter__(self) -> Iterator[Lexeme]:
        source, text = self.source, self.source.text
        held: Lexeme | None = None  # an end or a comma, which counts only if the right thing follows
        while True:
            match = _TOKEN.match(text, self.offset)
            assert match is not None and match.lastgroup is not None
            kind = match.lastgroup
            start, self.offset = match.span(kind)
            word, span = match[kind], Span(source, start, self.offset)
            if kind == "finish":
                if held and held.kind == ",":
                    yield held
                return
            if kind in ("line", "semicolon") or (word == "}" and self.resumed and not self.open):
                if self._may_end(kind):
                    held = held or Lexeme("_END", word, span)
                continue
            if held and (word in (")", "]", "}") or (held.text == "\n" and word in ("else", "{"))):
                held = None
            if held:
                self.last = held
                yield held
                held = None
            lexeme = self._classify(kind, word, span)
            if word == "," and self.last and self.last.kind in _OPERAND_ENDS:
                self.last = held = lexeme
                continue
            self._track(lexeme)
            yield lexeme

    def extents(self) -> Iterator[Span]:
        """The text of each statement. Of a plate, its heading and later its closing brace."""
        start, end, plates = None, 0, 0
        for lexeme in self:
            opens, closes, plates = self._plates > plates, self._plates < plates, self._plates
            ends = lexeme.kind == "_END" and len(self.open) == plates
            if start is not None and (ends or closes):
                yield Span(self.source, start, end)
                start = None
            if not ends:
                start, end = lexeme.span.start if start is None else start, lexeme.span.end
            if start is not None and (opens or closes):
                yield Span(self.source, start, end)
                start = None
        if start is not None:
            yield Span(self.source, start, end)

    def _may_end(self, kind: str) -> bool:
        if self.last is None or self.last.kind == "{":
            return False
        if kind != "line":
            return True
        return self.last.kind not in _CONTINUING and (not self.open or self.open[-1].kind == "{")

    def _at_statement(self) -> bool:
        starts = self.last is None or self.last.kind in ("_END", "{")
        return starts and self._start == "model" and len(self.open) == self._plates

    def _classify(self, kind: str, word: str, span: Span) -> Lexeme:
        if kind == "word":
            return Lexeme(self._word_kind(word, span), word, span)
        if kind == "stray":
            raise _stray(word, span)
        if kind != "sign":
            return Lexeme(kind, word, span)
        last, text = self.last, self.source.text
        follows_operand = last is not None and last.kind in _OPERAND_ENDS
        touches = last is not None and last.span.end == span.start
        if word == "[" and follows_operand:
            if not touches:
                hint = "add a comma if this starts a new item, or remove the space if it is an index"
                raise Fault(span, "there is a space before this '['", hint)
            return Lexeme("_SUBSCRIPT", word, span)
        if word == "[" and (found := _numeric_list(text, span.start, limits.nesting - len(self.open))):
            numbers, self.offset = found
            return Lexeme("NUMBERS", word, Span(self.source, span.start, self.offset), numbers)
        looks_like_sign = (
            word in "+-" and follows_operand and not touches and text[span.end : span.end + 1].strip()
        )
        if looks_like_sign and self.open and self.open[-1].kind == "[":
            hint = f"add a comma before it, or a space after it if you mean a {word} b"
            raise Fault(span, f"this '{word}' may be a sign or an operator", hint)
        return Lexeme(word, word, span)

    def _word_kind(self, word: str, span: Span) -> str:
        if word in RESERVED:
            return word
        if not word.isidentifier():
            bad = next(i for i, c in enumerate(word) if not ("_" * bool(i) + c).isidentifier())
            raise _stray(word[bad], Span(self.source, span.start + bad, span.start + bad + 1))
        text, last = self.source.text, self.last
        if word in STATEMENT_WORDS:
            after_observed = word == "var" and last is not None and last[:2] == ("ROLE", "observed")
            if (after_observed or self._at_statement()) and _BEFORE_OPERAND.match(text, span.end):
                return "ROLE" if word in ROLE_WORDS else word.upper()
        elif word == "hide" and last and last.kind == "DRAW" and _BEFORE_HIDDEN.match(text, span.end):
            return "HIDE"
        elif self._statement == "QUERY" and _BEFORE_CALL.match(text, span.end):
            if word == "do":
                return "DO"
            if word in QUERY_WORDS and (last is None or last.kind == "QUERY"):
                return "ASK"
        return "NAME"

    def _track(self, lexeme: Lexeme) -> None:
        if self._at_statement():
            self._statement = lexeme.kind
        if lexeme.kind in _CLOSERS:
            if lexeme.kind == "{" and self._statement == "PLATE" and len(self.open) == self._plates:
                self._plates += 1
            self.open.append(lexeme)
            if len(self.open) > limits.nesting:
                message = f"brackets nest more than {limits.nesting} deep"
                raise Fault(lexeme.span, message, "name the inner parts with 'let'")
        elif lexeme.kind in (")", "]", "}"):
            if not self.open:
                raise Fault(lexeme.span, f"this '{lexeme.text}' closes nothing", "remove it")
            if _CLOSERS[self.open[-1].kind] != lexeme.kind:
                raise unclosed(self.open[-1])
            self.open.pop()
            self._plates = min(self._plates, len(self.open))
        self.last = lexeme


def unclosed(bracket: Lexeme) -> Fault:
    return Fault(
        bracket.span, f"this '{bracket.text}' is never closed", f"add the '{_CLOSERS[bracket.kind]}'"
    )


def _stray(text: str, span: Span) -> Fault:
    hint = f"write {_LOOKALIKES[text]}" if text in _LOOKALIKES else _STRAY_HINTS.get(text)
    return Fault(span, f"unexpected {text!r}", hint or "a name with unusual characters goes in `backticks`")


@cache
def _list_pattern(depth: int) -> re.Pattern[str]:
    pattern = r"\[[0-9\s.,eE+?-]*+\]"
    for _ in range(depth - 1):
        pattern = rf"\[(?:[\s,]*+{pattern})++[\s,]*+\]"
    return re.compile(pattern)


def _numeric_list(text: str, start: int, room: int) -> tuple[Array, int] | None:
    """The rectangular list of numbers at `start` and its end. Anything else is left to the grammar."""
    opening = _LEADING_BRACKETS.match(text, start)
    depth = opening[0].count("[") if opening else 0
    match = _list_pattern(depth).match(text, start) if depth <= min(room, limits.axes) else None
    if match is None:
        return None
    written = match[0].replace("?", "NaN")
    try:
        try:
            numbers = np.array(json.loads(written))
        except json.JSONDecodeError:  # JSON lacks 1., .5 and trailing commas
            written = re.sub(
                r"(?<=[0-9])\.(?![0-9])", ".0", re.sub(r"(?<=[\s,\[-])\.(?=[0-9])", "0.", written)
            )
            numbers = np.array(json.loads(re.sub(r"(?<=[0-9N\]])\s*+,\s*+\]", "]", written)))
        if numbers.dtype.kind not in "if":
            numbers = numbers.astype(float)
    except (ValueError, OverflowError):
        return None
    return None if np.isinf(numbers).any() else (numbers, match.end())
