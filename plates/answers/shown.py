"""How answers and fits show themselves: in a terminal, in a notebook, as JSON and as a plot."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from plates.answers.display.blocks import ON_A_PAGE, USUAL, Block, Detail
from plates.answers.display.html import as_html
from plates.answers.display.pictures import plotting
from plates.answers.display.text import as_text


class Shown:
    """Each kind of result gives its own `blocks`, `to_json` and `panels`."""

    caption = ""  # under its plot

    def blocks(self, detail: Detail = USUAL) -> list[Block]:
        """The lines, tables and sketches that stand for it."""
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        """In full, as plain lists and dictionaries that `json.dumps` writes as strict JSON."""
        raise NotImplementedError

    def panels(self) -> Iterable[plotting.Panel]:
        return ()

    def plot(self, path: str | Path | None = None) -> Any:
        """A matplotlib figure, also written to `path` if one is given."""
        return plotting.plot([self], path)

    def __repr__(self) -> str:
        return as_text(self.blocks())

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        return as_html(self.blocks(ON_A_PAGE))
