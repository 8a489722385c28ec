"""A model's answers and its diagram, as the commands, the pages and the notebook all ask for them."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from plates.answers.display.answer import basis_lines
from plates.answers.display.blocks import Line
from plates.answers.results import Answer, Verdict
from plates.model import Model
from plates.shell.options import Drawing, Inference, names_in, stated

if TYPE_CHECKING:
    from plates.diagram.render import Rendered

Outcome = tuple[str, Answer | Exception]  # a query, and its answer or why it has none


def ask(model: Model, query: str, inference: Inference, scheduler: Any = None) -> Answer:
    found = model.query(query, scheduler=scheduler, **inference.keywords())
    return found if isinstance(found, Answer) else Verdict(bool(found), query.strip())


def outcomes(model: Model, inference: Inference) -> list[Outcome]:
    """Of the model's own queries; one that fails does not stop the others."""
    found: list[Outcome] = []
    for query in model.queries:
        try:
            found.append((query, ask(model, query, inference)))
        except Exception as error:
            found.append((query, error))
    return found


def drawing_options(drawing: Drawing) -> dict[str, Any]:
    """As `Model.render` takes them."""
    return stated(**drawing._asdict()) | {"around": names_in(drawing.around)}


def draw(
    model: Model, path: Path | None, drawing: Drawing, inference: Inference, given: str = ""
) -> tuple[Rendered, list[Line]]:
    """The diagram, and what to say about it."""
    options = drawing_options(drawing)
    said: list[Line] = []
    if drawing.posteriors or given:
        bar = f" | {given}" if given else ""
        marginals = model.query(f"P(*{bar})", **inference.keywords())
        options["posteriors"], said = marginals, basis_lines(marginals)
    rendered = model.render(path, **options)
    return rendered, [*said, *(Line(f"note: {note}", "note") for note in rendered.notes)]
