"""Draw a model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from plates.answers.display.blocks import Line
from plates.answers.display.html import as_html, image_html
from plates.data.bound import Bound
from plates.diagram.figure.compose import compose
from plates.diagram.figure.figure import Annotation, Direction
from plates.diagram.figure.views import VIEWS
from plates.diagram.layout.arrange import arrange
from plates.diagram.writers.dot import write_dot
from plates.diagram.writers.pdf import write_pdf
from plates.diagram.writers.svg import write_png, write_svg
from plates.diagram.writers.tikz import write_tikz
from plates.errors import FormatError
from plates.runtime.frozen import frozen

_WRITERS = {"svg": write_svg, "png": write_png, "pdf": write_pdf, "tex": write_tikz, "dot": write_dot}
FORMATS = tuple(_WRITERS)
_DIRECTIONS: tuple[Direction, ...] = ("right", "down")
_Choice = TypeVar("_Choice", bound=str)


@frozen
class Rendered:
    content: bytes
    notes: tuple[str, ...] = ()  # what the user should be told, such as that a plate was split
    format: str = "svg"

    def __repr__(self) -> str:
        return f"<plates diagram: {len(self.content):,} bytes of {self.format.upper()} in .content>"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, Any]:
        """For a notebook. SVG is also given as HTML, which shows even if the notebook is not trusted."""
        if self.format != "svg":
            return {"image/png": self.content} if self.format == "png" else {}
        svg, notes = self.content.decode(), as_html(Line(f"note: {note}", "note") for note in self.notes)
        return {"image/svg+xml": svg, "text/html": image_html(svg, "the model's diagram") + notes}


def render(
    bound: Bound,
    format: str,
    *,
    view: str = "plate",
    direction: str | None = None,
    around: Sequence[str] = (),
    depth: int = 1,
    annotations: Mapping[str, Annotation] | None = None,
) -> Rendered:
    """The model's diagram as one of `FORMATS`. The same model and options give the same bytes.

    `around` keeps only these nodes and those within `depth` edges of them. `annotations` is keyed by a node's
    name, which in the unrolled view is an element such as "z[3]".
    """
    write = _WRITERS[_one_of("format", format, FORMATS)]
    if depth < 0:
        raise FormatError(f"a diagram's depth cannot be {depth}: give 0 or more")
    panels = compose(
        bound,
        _one_of("view", view, VIEWS),
        None if direction is None else _one_of("direction", direction, _DIRECTIONS),
        (around,) if isinstance(around, str) else around,
        depth,
        annotations or {},
    )
    scene = arrange(panels)
    notes = scene.notes
    if missing := scene.missing_characters[:20]:
        notes += (
            f"the built-in font lacks {missing}, so the viewer's or typesetter's fonts must supply them",
        )
    return Rendered(write(scene), notes, format)


def _one_of(option: str, value: str, choices: tuple[_Choice, ...]) -> _Choice:
    if value not in choices:
        raise FormatError(f"a diagram's {option} cannot be {value!r}: choose one of {', '.join(choices)}")
    return choices[choices.index(value)]
