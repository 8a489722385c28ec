"""The `%%plate` cell magic."""

from __future__ import annotations

from typing import Any

from plates.answers.display.text import as_text
from plates.errors import PlatesError
from plates.model import parse
from plates.shell.asking import outcomes
from plates.shell.options import Inference
from plates.shell.page.report import answer_html, error_html


class _Cell:
    """A cell's output: the diagram and the answers, or where there is no HTML just the answers."""

    def __init__(self, html: str, text: str) -> None:
        self._html, self._text = html, text

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return self._html


def register(ipython: Any) -> None:
    def plate(line: str, cell: str) -> _Cell:
        """%%plate [NAME]

        Read the cell as a model, keep it as NAME (by default `model`), draw it and answer its queries."""
        name = line.strip() or "model"
        if not name.isidentifier():
            raise PlatesError(f"write %%plate NAME, where NAME is a Python name, not {name!r}")
        ipython.user_ns.pop(name, None)  # if this cell fails, no later one may answer from an older model
        model = parse(cell, "<cell>")
        if not model.data_files:  # a table may yet be replaced by `observe`
            model = model.observe()
        ipython.user_ns[name] = model
        try:
            html = model.render()._repr_mimebundle_()["text/html"]
        except PlatesError as error:
            html = error_html(error)
        found = outcomes(model, Inference())
        html += "".join(error_html(a, q) if isinstance(a, Exception) else answer_html(a) for q, a in found)
        texts = [f"{q}: {a}" if isinstance(a, Exception) else as_text(a.blocks()) for q, a in found]
        return _Cell(html, "\n\n".join([repr(model), *texts]))

    ipython.register_magic_function(plate, "cell")
