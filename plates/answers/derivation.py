"""How an answer or a fit comes about: its steps as plain data, and as a lecturer would show them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from plates.answers.display import slides as documents
from plates.answers.display.lecture import Slide, as_latex, as_text
from plates.answers.display.numbers import plain
from plates.language.writing.maths import Math
from plates.runtime.arrays import Array

Kind = Literal["sum", "max", "integrate", "chain"]


@dataclass(frozen=True, eq=False)
class WrittenStep:
    """Multiply `factors` into ψ over `scope`, and eliminate `variable` from it to leave τ.

    The arrays have an axis for each name in their scope. They are None for a step that is in symbols, is too large
    to compute, or is past the range of floats.
    """

    variable: str
    kind: Kind
    factors: tuple[str, ...]
    scope: tuple[str, ...]
    cells: int | None  # of ψ, if it is a table of known size
    product: Array | None = None  # ψ
    message: Array | None = None  # τ


@dataclass(frozen=True)
class Cost:
    """An order, the cells of its largest product, and the cells of all its products."""

    order: tuple[str, ...]
    largest: int
    work: int


@dataclass(frozen=True)
class Graph:
    """The variables, joined where they share a factor. Those that are `given` leave it before the first step."""

    nodes: Mapping[str, Math]
    edges: Sequence[tuple[str, str]]
    given: Sequence[str]


@dataclass(frozen=True, eq=False, repr=False)
class Derivation:
    question: str
    slides: Sequence[Slide]
    steps: tuple[WrittenStep, ...] = ()
    posterior: Array | None = None  # if it is one table, with an axis for each target
    log_z: float | None = None  # of the sum over all that is not given
    best: Cost | None = None  # of the best order found, if the user gave one
    graph: Graph | None = None
    updates: Sequence[Math] = ()  # of a fit: the E-step's definitions, and then each param's new value
    draw: Callable[[Derivation, str], Sequence[documents.Picture | None]] | None = None

    @property
    def order(self) -> list[str]:
        """The eliminated variables."""
        return [step.variable for step in self.steps]

    @property
    def largest(self) -> int:
        """The most entries in any ψ that is a table of known size."""
        return max((step.cells or 0 for step in self.steps), default=0)

    @property
    def work(self) -> int:
        """The entries of all those together."""
        return sum(step.cells or 0 for step in self.steps)

    def __repr__(self) -> str:
        return as_text(self.slides)

    def latex(self) -> str:
        """An `aligned` environment, for MathJax or for mathematics mode with amsmath and amssymb."""
        return as_latex(self.slides)

    def beamer(self) -> str:
        """A document of slides that pdflatex compiles."""
        return documents.beamer(self.slides, self._pictures("tex"))

    def page(self) -> str:
        """An HTML page."""
        return documents.page(self.question, self._repr_html_())

    def _pictures(self, format: str) -> Sequence[documents.Picture | None]:
        return self.draw(self, format) if self.draw else [None] * len(self.slides)

    def _repr_latex_(self) -> str:
        return f"$$\n{self.latex()}\n$$"

    def _repr_html_(self) -> str:
        return documents.sections(self.slides, self._pictures("svg"))

    def to_json(self) -> dict[str, Any]:
        """Plain lists and dictionaries, for `json.dumps`."""
        found = {
            name: plain(getattr(self, name))
            for name in ("question", "order", "largest", "work", "posterior", "log_z")
        }
        steps = [plain(vars(step)) for step in self.steps]
        return found | {"steps": steps, "best": self.best and plain(vars(self.best)), "text": str(self)}
