"""The `%%plate` cell magic."""

from __future__ import annotations

from typing import Any

from plates.answers.display.text import as_text
from plates.errors import PlatesError
from plates.model import parse
from plates.shell import terminal
from plates.shell.asking import outcomes
from plates.shell.options import Drawing, Inference
from plates.shell.report import answers_html, diagram_html


class _Cell:
    """A cell's output: the diagram and the answers, or where there is no HTML just the answers."""

    def __init__(self, html: str, text: str) -> None:
        self._html, self._text = html, text

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return self._html


def register(ipython: Any) -> None:
    def plate(line: str, cell: str) -> _Cell | None:
        """%%plate [NAME]

        Read the cell as a model, keep it as NAME (by default `model`), draw it and answer its queries."""
        name = line.strip() or "model"
        try:
            if not name.isidentifier():
                raise PlatesError(f"write %%plate NAME, where NAME is a Python name, not {name!r}")
            model = ipython.user_ns[name] = parse(cell, "<cell>")
        except PlatesError as error:
            terminal.complain(error)
            return None
        found = outcomes(model, Inference())
        texts = [f"{q}: {a}" if isinstance(a, Exception) else as_text(a.blocks()) for q, a in found]
        html = diagram_html(model, Drawing(), Inference()) + answers_html(found)
        return _Cell(html, "\n\n".join([repr(model), *texts]))

    ipython.register_magic_function(plate, "cell")
