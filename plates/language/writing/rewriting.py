"""A changed model as text, by the smallest edits to what its author wrote.

A statement finds its text through its span, which `dataclasses.replace` keeps. Text whose statement has changed
is edited, text whose statement is gone is deleted, and a statement with no text is printed. No comment is dropped.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from plates.language.parsing.scanner import NUMBER, Scanner
from plates.language.printer import Printer, print_expression, print_model
from plates.language.syntax import Declare, Document, Expression, Numbers, PlateBlock, Span, Statement
from plates.language.trees import flatten

_GAP = "\r"  # marks a deletion until the space around it is tidied; a source has no such line ends
_COMMENT = re.compile(r'"[^"\n]*"|`[^`\n]*`|(#.*)')
_CELL = re.compile(rf"#.*|(-?{NUMBER})")


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


class _AsSpelt(Printer):
    """Prints an expression that was once text as that text."""

    def expression(self, node: Expression, context: int = 0) -> str:
        return node.span.text if node.span else super().expression(node, context)


_AS_SPELT = _AsSpelt(strict=True)


def rewritten(documents: Sequence[Document], statements: Sequence[Statement]) -> str:
    """The documents in turn, edited so that they hold these statements."""
    current = {id(item.replaces or item.span): item for item, _ in flatten(statements)}
    homes = {id(item.span): n for n, own in enumerate(documents) for item in own.statements}
    added: dict[int, list[Statement]] = {}  # after the document of the statement before them
    home = -1
    for item in statements:
        home = max(home, homes.get(id(item.span), -1) if item.replaces is None else -1)
        if item.span is None:
            added.setdefault(home, []).append(item)
    parts = [print_model(added.get(-1, ()))]
    for number, document in enumerate(documents):
        parts += [_edited(document, current), print_model(added.get(number, ()))]
    return "".join(part if part.endswith("\n") else part + "\n" for part in parts if part)


def _edited(document: Document, current: dict[int, Statement]) -> str:
    text, written = document.source.text, [item for item, _ in flatten(document.statements)]
    if all(_unchanged(old, current.get(id(old.span))) for old in written):
        return text
    extents = list(Scanner(document.source, "model").extents())
    starts = [extent.start for extent in extents]
    sharing: dict[int, list[Statement]] = {}  # `param a, b` is one extent, and two statements
    for old in written:
        sharing.setdefault(bisect_right(starts, old.span.start if old.span else 0) - 1, []).append(old)
    edits: list[_Edit] = []
    plates: list[Statement] = []  # those that are open
    for number, extent in enumerate(extents):
        olds = sharing.get(number) or [plates.pop()]  # a closing brace goes with its plate
        if number in sharing and isinstance(olds[0], PlateBlock):
            plates.append(olds[0])
        news = [current[id(old.span)] for old in olds if id(old.span) in current]
        if len(news) < len(olds) or not all(map(_unchanged, olds, news)):
            edits.append(_edit(extent, olds, news))
    kept_from = [0, *(edit.end for edit in edits)]
    pieces = (text[start : edit.start] + edit.text for start, edit in zip(kept_from, edits, strict=False))
    text = "".join(pieces) + text[kept_from[-1] :]
    text = re.sub(rf"(?m)^[ \t]*{_GAP}[ \t;{_GAP}]*$\n?", "", text)
    return re.sub(rf";[ \t]*{_GAP}|{_GAP}[ \t]*;?[ \t]*", "", text)


def _unchanged(old: Statement, new: Statement | None) -> bool:
    """Of a plate, only its heading counts."""
    return new is old or isinstance(new, PlateBlock)


def _edit(extent: Span, olds: Sequence[Statement], news: Sequence[Statement]) -> _Edit:
    """Comments that the new text has no room for go above it."""
    source = extent.source.text
    line = source[source.rfind("\n", 0, extent.start) + 1 : extent.start]
    line_break = "\n" + line[: len(line) - len(line.lstrip())]
    text = _with_new_clause(extent, olds[0], news[0], line_break) if len(olds) == len(news) == 1 else None
    text = text or line_break.join(map(_AS_SPELT.statement, news)) or _GAP
    kept = set(_COMMENT.findall(text))
    lost = [comment for comment in _COMMENT.findall(extent.text) if comment and comment not in kept]
    return _Edit(extent.start, extent.end, line_break.join([*lost, text]))


def _with_new_clause(extent: Span, old: Statement, new: Statement, line_break: str) -> str | None:
    """A declaration's text, if only its value or only its distribution has changed."""
    if not (isinstance(old, Declare) and isinstance(new, Declare)):
        return None
    clause = "value" if old.distribution is new.distribution else "distribution"
    before, after = getattr(old, clause), getattr(new, clause)
    if after is None or replace(old, **{clause: after}) != new or (before is None and clause != "value"):
        return None
    text = after.span.text if after.span else print_expression(after).replace("\n", line_break)
    if before is None:
        return f"{extent.text} = {text}"
    if isinstance(before, Numbers) and isinstance(after, Numbers) and after.span is None:
        text = _with_new_cells(before, after) or text
    source = extent.source.text
    return source[extent.start : before.span.start] + text + source[before.span.end : extent.end]


def _with_new_cells(before: Numbers, after: Numbers) -> str | None:
    """An array in the layout of the one that it replaces, if their shapes agree."""
    text = before.span.text if before.span else ""
    cells = [float(cell) for cell in _CELL.findall(text) if cell]
    if before.values.shape != after.values.shape or cells != before.values.ravel().tolist():
        return None
    values: Iterator[float] = iter(after.values.ravel().tolist())
    same_kind = before.values.dtype.kind == after.values.dtype.kind

    def spelt(cell: re.Match[str]) -> str:
        if cell[1] is None:
            return cell[0]
        value = next(values)
        return cell[0] if same_kind and float(cell[0]) == value else _AS_SPELT.number(value)

    return _CELL.sub(spelt, text)
