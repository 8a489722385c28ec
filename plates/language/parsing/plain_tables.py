"""The declarations of a saved network, read a whole table at a time. Anything less plain is left to the grammar."""

from __future__ import annotations

import json
import math
import re
from functools import cache
from itertools import product

import numpy as np

from plates import limits
from plates.language.syntax import (
    Declare,
    Expression,
    LiteralTable,
    Name,
    Numbers,
    Source,
    Span,
    State,
    StateSet,
)
from plates.language.words import RESERVED, STATEMENT_WORDS

_LONG = 20_000  # characters, below which the grammar is quick enough
_NAME = rf"(?!(?:{'|'.join(RESERVED | STATEMENT_WORDS)}|_)\b)[A-Za-z_][A-Za-z0-9_]*+"
_STATE = rf'(?:{_NAME}|0|[1-9][0-9]{{0,17}}|"[^"\n,]*+")'
_LIST = r"\[[0-9.eE, \n+-]++\]"
_DECLARATION = re.compile(
    rf"""(?:\s++|\#.*+)*+ (?P<role>observed[ ])? (?P<name>{_NAME}) [ ]:[ ]
    (?P<type>\{{ (?P<states>{_STATE}(?:,[ ]{_STATE})*+) \}}) [ ]~[ ]
    (?P<law> {_LIST} | switch[ ](?P<parents>{_NAME}(?:,[ ]{_NAME})*+)[ ]\{{\n (?P<rows>[^}}]++) \}} )
    \n (?!(?:\s++|\#.*+)*+(?:else\b|\{{))""",
    re.VERBOSE,
)
_RESULT = re.compile(rf": *+({_LIST})\n *+")


def plain_tables(source: Source) -> tuple[list[Declare], int]:
    """Those that the text begins with, and where they end."""
    matches, found, end = list[re.Match[str]](), list[Declare](), 0
    while len(source.text) > _LONG and (
        match := _DECLARATION.match(source.text, matches[-1].end() if matches else 0)
    ):
        matches.append(match)
    spelt = {match["name"]: match["states"] for match in matches}
    states_of, probabilities = cache(_states), cache(_probabilities)  # large networks repeat their parts
    states = {name: states_of(own) for name, own in spelt.items()}
    for match in matches if len(spelt) == len(matches) else ():
        name, parents = match["name"], match["parents"].split(", ") if match["parents"] else []
        axes = tuple([spelt.get(parent, "") for parent in parents])
        values = probabilities(match["rows"] or match["law"], axes, len(states[name]))
        if values is None:
            break
        span, end = Span(source, *match.span("law")), match.end()
        law: Expression = Numbers(values, span=None if parents else span)
        if parents and isinstance(law, Numbers):
            starts = (
                word.span() for word in re.compile(r"\w+").finditer(source.text, *match.span("parents"))
            )
            names = tuple(
                Name(word, span=Span(source, *at)) for word, at in zip(parents, starts, strict=True)
            )
            law = LiteralTable(names, tuple(map(states.__getitem__, parents)), law, span=span)
        type_, span = (
            StateSet(states[name], span=Span(source, *match.span("type"))),
            Span(source, *match.span("name")),
        )
        found.append(
            Declare("observed" if match["role"] else "latent", name, (), type_, law, None, span=span)
        )
    return found, end


def _states(text: str) -> tuple[State, ...]:
    return tuple(
        own[1:-1] if own[0] == '"' else int(own) if own.isdigit() else own for own in text.split(", ")
    )


def _probabilities(text: str, axes: tuple[str, ...], count: int) -> np.ndarray | None:
    """None unless the rows are valid and follow the parents' states in order."""
    parents = [states.split(", ") if states else [] for states in axes]
    shape, lists = (*map(len, parents), count), [text]
    if parents:
        parts = _RESULT.split(text.lstrip(" "))
        lists, complete = parts[1::2], len(parts) // 2 == math.prod(shape[:-1]) and len(shape) < limits.axes
        if not complete or parts[::2] != [*map(", ".join, product(*parents)), ""]:
            return None
    try:
        values = np.array(json.loads(f"[{','.join(lists)}]"), float)
    except (ValueError, OverflowError):
        return None
    valid = values.shape[1] == count and values.min() >= 0 and abs(values.sum(axis=1) - 1).max() < 1e-4
    return values.reshape(shape) if valid else None
