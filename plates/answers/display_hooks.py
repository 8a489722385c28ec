"""How answers and fits show themselves in Python and in notebooks. The work is imported at first use."""

from pathlib import Path
from typing import Any


class Shown:
    def __repr__(self) -> str:
        from plates.answers.display.answer import blocks
        from plates.answers.display.text import as_text

        return as_text(blocks(self))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        from plates.answers.display.answer import blocks
        from plates.answers.display.html import as_html

        return as_html(blocks(self))

    def to_json(self) -> dict[str, Any]:
        """In full, as plain lists and dictionaries that `json.dumps` writes as strict JSON."""
        from plates.answers.display.exports import as_json

        return as_json(self)

    def plot(self, path: str | Path | None = None) -> Any:
        """A matplotlib figure, also written to `path` if one is given."""
        from plates.answers.display.plotting import plot

        return plot([self], path)
