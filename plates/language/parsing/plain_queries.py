"""A shortcut past the grammar for the commonest queries, such as `P(a, b | c = yes, d = 1)`.

A whole query on a small network takes less time than the general parser needs to read it.
"""

from __future__ import annotations

import re

from plates.language.syntax import Expression, Given, Name, Number, Query, Source, Span, Text
from plates.language.words import RESERVED

_NAME = rf"(?!(?:{'|'.join(sorted(RESERVED))})\b)[A-Za-z_]\w*+"
_PAIR = rf'({_NAME}) *= *(?:({_NAME})|([0-9]{{1,15}})|"([^"\n]*)")'
_QUERY = re.compile(
    rf" *(?:(?P<kind>P|map|information)\( *)?(?P<targets>\*|{_NAME}(?: *, *{_NAME})*+) *"
    r"(?:\|(?P<given>[^()\n]*+))?(?(kind)\)) *",
    re.ASCII,
)
_TARGET = re.compile(r"\w+")
_GIVEN = re.compile(rf" *{_PAIR} *(?:,|\Z)", re.ASCII)


def parse_plain_query(source: Source) -> Query | None:
    """The tree that the grammar would give, or None if the query is of any other form."""
    text = source.text
    match = _QUERY.fullmatch(text)
    if match is None:
        return None
    given = []
    offset, end = match.span("given")
    while offset >= 0:
        pair = _GIVEN.match(text, offset, end)
        if pair is None:
            return None
        value: Expression
        if pair[2]:
            value = Name(pair[2], span=(place := Span(source, *pair.span(2))))
        elif pair[3]:
            value = Number(int(pair[3]), span=(place := Span(source, *pair.span(3))))
        else:
            value = Text(pair[4], span=(place := Span(source, pair.start(4) - 1, pair.end(4) + 1)))
        subject = Name(pair[1], span=Span(source, *pair.span(1)))
        given.append(Given("value", subject, value, span=Span(source, pair.start(1), place.end)))
        offset = pair.end() if pair[0][-1] == "," else -1
    names = _TARGET.finditer(text, *match.span("targets"))
    targets = tuple([Name(name[0], span=Span(source, *name.span())) for name in names])
    return Query(match["kind"] or "P", targets, tuple(given), span=Span(source, 0, len(text)))
