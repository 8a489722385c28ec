"""Splitting what is typed after a REPL command into items and options."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

from plates.errors import PlatesError

_PIECE = re.compile(r'"[^"\n]*"?|`[^`\n]*`?|#.*|.|\n')
_OPTION = re.compile(r"(?:^|(?<=\s))(?:--[a-z][a-z-]*|-[on])(?=[\s=]|$)")
_KINDS: dict[str, Callable[[str], Any]] = {  # of the options whose values are not text
    **dict.fromkeys(("-n", "--seed", "--restarts", "--max-iter", "--depth", "--max-parents"), int),
    **dict.fromkeys(
        ("-o", "--plot", "--plot-updates", "--rows", "--like"), lambda name: Path(name).expanduser()
    ),
    **dict.fromkeys(("--tol", "--prior"), float),
}
_KEYWORDS = {"-o": "out", "-n": "draws", "--require": "required", "--forbid": "forbidden"}


def outside_brackets(text: str) -> str:
    """The text at its own length, with comments and the insides of brackets and quotes blanked out."""
    depth, kept = 0, []
    for piece in _PIECE.findall(text):
        depth = max(depth - (piece in ")]}"), 0)
        if depth or piece[0] == "#":
            kept.append(" " * len(piece))
        else:
            kept.append(piece[0] + "_" * (len(piece) - 1))
        depth += piece in "([{"
    return "".join(kept)


def split_items(text: str) -> list[str]:
    """At the commas that are outside all brackets and quotes."""
    cuts = [-1, *(found.start() for found in re.finditer(",", outside_brackets(text))), len(text)]
    items = (text[start + 1 : end].strip() for start, end in pairwise(cuts))
    return [item for item in items if item]


def split_options(text: str, usage: str) -> tuple[str, dict[str, Any]]:
    """A command's text up to its first option, and the options that its usage allows, by keyword.

    A value runs up to the next option, so it needs no quotes."""
    allowed = _OPTION.findall(re.sub(r"[][]", " ", usage))
    marks = list(_OPTION.finditer(outside_brackets(text))) if allowed else []
    ends = [*(mark.start() for mark in marks), len(text)]
    rest = text[: ends[0]].strip()
    options: dict[str, Any] = {}
    for mark, end in zip(marks, ends[1:], strict=True):
        option, value = mark[0], text[mark.end() : end].strip(" =\t\"'")
        keyword = _KEYWORDS.get(option, option[2:].replace("-", "_"))
        if option not in allowed:
            raise PlatesError(f"there is no option {option} here; there is {', '.join(allowed)}")
        if f"[{option}]" in usage:  # it takes no value
            options[keyword], rest = True, f"{rest} {value}".strip()
            continue
        if not value:
            raise PlatesError(f"{option} needs a value")
        try:
            options[keyword] = _KINDS.get(option, str)(value)
        except ValueError:
            raise PlatesError(f"{option} needs a number, not '{value}'") from None
    return rest, options
