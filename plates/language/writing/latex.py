"""Expressions as LaTeX mathematics. Users' text stays text."""

from __future__ import annotations

import re

from plates.language.printer import Printer
from plates.language.writing.lettering import GREEK, GREEK_NAMES, escaped

_OPERATORS = {
    **{"*": r"\cdot", "@": r"\,", "%": r"\bmod", "==": "=", "!=": r"\ne", "<=": r"\le", ">=": r"\ge"},
    **{"and": r"\land", "or": r"\lor", "in": r"\in"},
}


class LatexPrinter(Printer):
    def __init__(self) -> None:
        super().__init__(strict=False)

    def name(self, name: str) -> str:
        """`theta` is a Greek letter, `mu_0` and `x1` have subscripts, and `rain` is a word."""
        parts = re.fullmatch(r"([^\W\d_]+)(?:_?([0-9]+)|_([A-Za-z0-9]+))?", name)
        head = GREEK_NAMES.get(parts[1], parts[1]) if parts else ""
        if not parts or not (head in GREEK or (len(head) == 1 and head.isascii())):
            return self.word(name)
        symbol, subscript = f"{{\\{head}}}" if len(head) > 1 else head, parts[2] or parts[3]
        upright = subscript if parts[2] else rf"\mathrm{{{subscript}}}"
        return f"{symbol.strip('{}')}_{{{upright}}}" if subscript else symbol

    def quoted(self, text: str, mark: str) -> str:
        return self.word(text)

    def state(self, state: str | int) -> str:
        return self.word(state) if isinstance(state, str) else str(state)

    def number(self, value: int | float) -> str:
        return re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", super().number(value))

    def word(self, text: str) -> str:
        return rf"\text{{{escaped(text)}}}"

    def function(self, name: str) -> str:
        return name if name == "p" else self.word(name)

    def applied(self, operator: str, operand: str) -> str:
        return (
            f"{{}}^{{{operand}}}" if operator == "^" else f" {_OPERATORS.get(operator, operator)} {operand}"
        )

    def subscripted(self, base: str, indices: str) -> str:
        if not indices:
            return base
        return f"{{{base}}}_{{{indices}}}" if "_" in base or "^" in base else f"{base}_{{{indices}}}"

    def braced(self, text: str) -> str:
        return rf"\{{{text}\}}"
