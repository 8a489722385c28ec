"""Errors that point into a model or a query."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from plates.errors import ModelError, QueryError
from plates.language.syntax import Node, Span
from plates.runtime.frozen import frozen
from plates.runtime.widths import text_width

MOST_REPORTED = 20
_SHOWN_COLUMNS = 100


@frozen
class Diagnostic:
    """One fault: where it is, its cause, and a likely fix."""

    message: str
    span: Span | None = None
    hint: str | None = None

    @property
    def line(self) -> int | None:
        return self.span.source.text.count("\n", 0, self.span.start) + 1 if self.span else None

    @property
    def column(self) -> int | None:
        return self.span.start - self.span.source.text.rfind("\n", 0, self.span.start) if self.span else None

    def __str__(self) -> str:
        lines = [self.message]
        if self.span:
            lines = [
                f"{self.span.source.name}:{self.line}:{self.column}: {self.message}",
                *_excerpt(self.span),
            ]
        if self.hint:
            lines.append(f"  hint: {self.hint}")
        return "\n".join(lines)


def _excerpt(span: Span) -> list[str]:
    """The span's first line, cut to a window if it is long, and carets under the span."""
    text = span.source.text
    first = text.rfind("\n", 0, span.start) + 1
    last = text.find("\n", span.start)
    last = len(text) if last < 0 else last
    left = first if span.start - first < _SHOWN_COLUMNS else span.start - _SHOWN_COLUMNS // 2
    right = min(last, left + _SHOWN_COLUMNS + 20)
    before = ("…" if left > first else "") + _printable(text[left : span.start])
    marked = _printable(text[span.start : min(span.end, right)])
    after = _printable(text[min(span.end, right) : right]) + ("…" if right < last else "")
    return [
        f"  {before}{marked}{after}".rstrip(),
        "  " + " " * text_width(before) + "^" * max(text_width(marked), 1),
    ]


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in text)


class _Report(Exception):
    """Diagnostics in the order of the text."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        distinct = dict.fromkeys(diagnostics)
        self.diagnostics = tuple(sorted(distinct, key=lambda found: found.span.start if found.span else 0))
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        parts = [str(diagnostic) for diagnostic in self.diagnostics[:MOST_REPORTED]]
        if len(self.diagnostics) > MOST_REPORTED:
            parts.append("… and more")
        return "\n\n".join(parts)


class InvalidModel(_Report, ModelError):
    """A model does not parse or check; `diagnostics` says where and why."""


class InvalidQuery(_Report, QueryError):
    """A query does not parse or check; `diagnostics` says where and why."""


class Fault(ModelError):
    """Abandons one statement. The parser and the checker gather these into one report."""

    def __init__(self, where: Node | Span | None, message: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.diagnostic = Diagnostic(message, where.span if isinstance(where, Node) else where, hint)


def stop_if_swamped(found: Collection[Diagnostic]) -> None:
    """Each hint searches the model, so the search for faults ends soon after the report is full."""
    if len(found) > MOST_REPORTED:
        raise InvalidModel(found)


def suggestion(word: object, choices: Iterable[object]) -> str | None:
    """A hint that names the choice nearest to a misspelt word, if any is near."""
    import difflib

    by_folded = {str(choice).casefold(): choice for choice in choices}
    near = difflib.get_close_matches(str(word).casefold()[:100], by_folded, n=1, cutoff=0.65)
    return f"did you mean '{by_folded[near[0]]}'?" if near else None


def listing(items: Sequence[object], most: int = 8) -> str:
    """Items between commas, abridged."""
    return ", ".join(map(str, items[:most])) + (", …" if len(items) > most else "")


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count} {noun if count == 1 else plural or noun + 's'}"
