"""A cursor over the text of a BIF or NET file, which takes long lists in one step."""

from __future__ import annotations

import re

from plates.errors import PlatesError
from plates.formats.builder import Origin, quoted

_SOME_TEXT = re.compile(r"\S{1,40}")


class Scanner:
    """`position` always rests on the next thing that is neither space nor a comment."""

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
