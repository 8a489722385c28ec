"""Cursors over the text of network files, which take a long list of numbers in one step."""

from __future__ import annotations

import re
from itertools import islice

import numpy as np

from plates.errors import PlatesError
from plates.formats.builder import Origin, is_number, quoted
from plates.runtime.arrays import Array

_SOME_TEXT = re.compile(r"\S{1,40}")


class TextCursor:
    """For BIF and NET. `position` always rests on the next thing that is neither space nor a comment."""

    def __init__(self, text: str, name: str, *, comment_mark: str, comment: str, string: str) -> None:
        """Every match of the pattern `comment` starts with the character `comment_mark`."""
        self.text = text
        self.origin = Origin(name, lambda place: text.count("\n", 0, place) + 1)
        self.position = 0
        self._mark = comment_mark
        self._space = re.compile(rf"\s*(?:(?:{comment})\s*)*+")
        self._comments = re.compile(f"({string})|{comment}")
        self._stretches = {
            closer: re.compile(f'(?:[^"{comment_mark}{closer}]+|{string}|{comment}|{comment_mark})*+')
            for closer in ";)}"
        }
        self.move_to(0)

    @property
    def finished(self) -> bool:
        return self.position == len(self.text)

    def move_to(self, position: int) -> None:
        space = self._space.match(self.text, position)
        self.position = space.end() if space else position

    def take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.text, self.position):
            self.move_to(match.end())
        return match

    def need(self, pattern: re.Pattern[str], wanted: str) -> re.Match[str]:
        if match := self.take(pattern):
            return match
        raise self.unexpected(wanted)

    def take_symbol(self, symbol: str) -> bool:
        if found := self.text.startswith(symbol, self.position):
            self.move_to(self.position + len(symbol))
        return found

    def need_symbol(self, symbol: str) -> None:
        if not self.take_symbol(symbol):
            raise self.unexpected(repr(symbol))

    def until(self, closer: str) -> str:
        """The text before the next `closer`, without its comments; moves past the closer."""
        stretch = self.need(self._stretches[closer], repr(closer))[0]
        self.need_symbol(closer)
        return self._comments.sub(r"\1 ", stretch) if self._mark in stretch else stretch

    def unexpected(self, wanted: str) -> PlatesError:
        ahead = _SOME_TEXT.match(self.text, self.position)
        found = quoted(ahead[0]) if ahead else "the end of the file"
        return self.origin.error(self.position, f"expected {wanted}, found {found}")


class WordCursor:
    """For UAI models and evidence, which are words between white space."""

    def __init__(self, text: str, name: str) -> None:
        self._text = re.sub("#.*", "", text)
        self._words = self._text.split()
        self.origin = Origin(name, self._line_of)
        self.position = 0

    @property
    def remaining(self) -> int:
        return len(self._words) - self.position

    def choice(self, *options: str) -> str:
        if not self.remaining or self._words[self.position].upper() not in options:
            raise self._unexpected(" or ".join(options))
        self.position += 1
        return self._words[self.position - 1].upper()

    def integer(self, wanted: str, least: int = 0, below: int = 10**18) -> int:
        word = self._words[self.position] if self.remaining else ""
        if not (word.isdecimal() and len(word) <= 18 and least <= int(word) < below):
            raise self._unexpected(wanted)
        self.position += 1
        return int(word)

    def numbers(self, count: int) -> Array:
        words = self._words[self.position : self.position + count]
        self.position += len(words)
        try:
            numbers = np.array(words, dtype=float)
        except ValueError:
            self.position += list(map(is_number, words)).index(False) - len(words)
            raise self._unexpected("a number") from None
        if len(words) < count:
            raise self._unexpected(f"{count - len(words)} more numbers")
        return numbers

    def finish(self) -> None:
        if self.remaining:
            raise self._unexpected("the end of the file")

    def _unexpected(self, wanted: str) -> PlatesError:
        found = quoted(self._words[self.position]) if self.remaining else "the end of the file"
        return self.origin.error(self.position, f"expected {wanted}, found {found}")

    def _line_of(self, position: int) -> int:
        word = next(islice(re.finditer(r"\S+", self._text), position, None), None)
        return self._text.count("\n", 0, word.start() if word else len(self._text.rstrip())) + 1
