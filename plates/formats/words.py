"""A cursor over the white-space-separated words of a UAI model or evidence file."""

from __future__ import annotations

import re
from itertools import islice

import numpy as np

from plates.errors import PlatesError
from plates.formats.builder import Origin, is_number, quoted
from plates.runtime.arrays import Array


class Words:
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
