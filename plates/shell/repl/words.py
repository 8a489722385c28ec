"""Splitting what is typed after a REPL command, and the examples that `help` shows."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

from plates.errors import PlatesError

EXAMPLES = {
    "Queries": [
        ("P(rain | grass = wet)", "a posterior; plain rain is P(rain)"),
        ("P(* | grass = wet)", "the marginal of every variable"),
        ("P(theta > 0.5)", "the probability of an event"),
        ("E(u - v)", "an expectation"),
        ("map(* | grass = wet)", "the most probable assignment"),
        ("P(grass | do(rain = no))", "after an intervention"),
        ("log_evidence()", "the log probability of the data"),
        ("independent(a, b | c)", "whether the graph implies it"),
    ],
    "Statements (declaring a name again replaces it)": [
        ("theta ~ Beta(2, 2)", "a random variable"),
        ("plate n in N { observed x[n] ~ Bernoulli(theta) }", "repeated; may take several lines"),
        ("data x = [1, 1, 0]", "its data"),
    ],
}
_PIECE = re.compile(r'"[^"\n]*"?|`[^`\n]*`?|#.*|.|\n')
_OPTION = re.compile(r"(?:^|(?<=\s))(?:--([a-z][a-z-]*)|-([on]))(?=[\s=]|$)")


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


class Words:
    """A command's text up to its first option, and its options. A value runs up to the next option."""

    def __init__(self, text: str, **kinds: Callable[[str], Any]) -> None:
        marks = list(_OPTION.finditer(outside_brackets(text)))
        ends = [*(mark.start() for mark in marks), len(text)]
        self.rest = text[: ends[0]].strip()
        self.options: dict[str, Any] = {}
        for mark, end in zip(marks, ends[1:], strict=True):
            name, value = (mark[1] or mark[2]).replace("-", "_"), text[mark.end() : end].strip(" =\t\"'")
            if name not in kinds:
                known = ", ".join(("--" if len(own) > 1 else "-") + own.replace("_", "-") for own in kinds)
                raise PlatesError(f"there is no option {mark[0]} here; there is {known}")
            kind = kinds[name]
            if kind is bool:
                self.options[name], self.rest = True, f"{self.rest} {value}".strip()
                continue
            if not value:
                raise PlatesError(f"{mark[0]} needs a value")
            try:
                self.options[name] = Path(value).expanduser() if kind is Path else kind(value)
            except ValueError:
                raise PlatesError(f"{mark[0]} needs a number, not '{value}'") from None
