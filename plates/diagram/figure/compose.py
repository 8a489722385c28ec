"""From a model's factor graph to the figure of one view: names, labels, roles and plates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from difflib import get_close_matches

import numpy as np

from plates.data.bound import Bound
from plates.diagram.figure.copies import Copy, Expansion
from plates.diagram.figure.figure import Annotation, Direction, Edge, Figure, FigureNode, FigurePlate
from plates.diagram.figure.math_labels import MathLabel, TextRun, word
from plates.diagram.figure.styling import Styling
from plates.diagram.figure.views import Item, View, ViewGraph
from plates.diagram.figure.windows import Window, choose_windows
from plates.errors import QueryError
from plates.graph.compile import FactorNode, compile_graph
from plates.language.program import Distribution


def compose(
    bound: Bound,
    view: View,
    direction: Direction | None,
    around: Sequence[str],
    depth: int,
    annotations: Mapping[str, Annotation],
) -> Figure:
    graph, styling = compile_graph(bound.program), Styling(bound.program)
    windows = choose_windows(bound, graph, view == "unrolled", direction)
    reads = Expansion(bound, graph, windows, styling.drawn_names()).reads
    shown = ViewGraph(bound.program, reads, view, styling.hidden)
    shown.add_drawn_edges(styling.edges)
    if around:
        _check_shown(around, [item.copy.name for item in shown.items])
        shown.keep_around(around, depth)
    naming = _Naming(bound, styling, windows, annotations)
    numbers = {item: number for number, item in enumerate(shown.items)}
    return Figure(
        tuple(map(naming.node, shown.items)),
        tuple(Edge(numbers[e.source], numbers[e.target], e.kind, e.style) for e in shown.edges.values()),
        naming.plates(shown),
        {plate: window.axis for plate, window in windows.items()},
        direction,
    )


def _check_shown(names: Sequence[str], shown: list[str]) -> None:
    for name in names:
        if name not in shown:
            near = get_close_matches(name, shown, n=1)
            advice = f"did you mean {near[0]}?" if near else "name one of the nodes of the whole diagram"
            raise QueryError(f"cannot draw around {name}, as this view has no such node: {advice}")


class _Naming:
    def __init__(
        self,
        bound: Bound,
        styling: Styling,
        windows: Mapping[str, Window],
        annotations: Mapping[str, Annotation],
    ) -> None:
        self._bound, self._styling, self._windows, self._annotations = bound, styling, windows, annotations
        self._declarations = bound.program.declarations
        self._captioned: set[tuple[str, bool]] = set()

    def node(self, item: Item) -> FigureNode:
        copy, declaration = item.copy, self._declarations[item.copy.name]
        name, unit = self._name(copy), (copy.name, item.defines)
        steps = tuple((plate, position - self._windows[plate].middle) for plate, position in copy.at)
        pin = None if item.defines else self._styling.pins.get(copy.name)
        if copy.dots:
            return FigureNode(name, "dots", None, unit, steps, pin, along=self._windows[copy.dots].axis)
        if item.defines or declaration.role == "factor":
            caption = None
            if unit not in self._captioned and all(step >= 0 for _, step in steps):  # once is enough
                self._captioned.add(unit)
                caption = self._caption(item)
            return FigureNode(
                str(FactorNode(name)) if item.defines else name, "factor", caption, unit, steps, pin
            )

        subscripts = [self._subscript(plate, dict(copy.at).get(plate)) for plate in declaration.plates]
        label = self._styling.label(copy.name, subscripts, required=bool(copy.at))
        return FigureNode(name, self._role(copy), label, unit, steps, pin, self._annotations.get(name))

    def _role(self, copy: Copy) -> str:
        """A variable with data is observed, except for an unrolled element that the data leaves out."""
        declaration, known = self._declarations[copy.name], self._bound.values.get(copy.name)
        if known is None or not declaration.random:
            return declaration.role
        if known.at is None or not copy.at or any(window.slices for window in self._windows.values()):
            return "observed"
        position, _ = self._bound.domain(declaration.plates).locate([np.array(at) for _, at in copy.at])
        return "observed" if position in known.at else "latent"

    def _caption(self, item: Item) -> MathLabel | None:
        if not item.defines:
            return self._styling.label(item.copy.name, [])
        distribution = self._declarations[item.copy.name].distribution
        return word(distribution.family.name) if isinstance(distribution, Distribution) else None

    def _name(self, copy: Copy) -> str:
        """As in the language: `z[3]` or `z[t-1]`. A chain's middle slice has the variable's own name."""
        windows = self._windows
        if all(windows[plate].slices and position == windows[plate].middle for plate, position in copy.at):
            return copy.name
        at = dict(copy.at)
        parts = [
            plate + _offset(windows[plate], at[plate])
            if plate in at and windows[plate].slices
            else str(at.get(plate, plate))
            for plate in self._declarations[copy.name].plates
        ]
        return f"{copy.name}[{', '.join(parts)}]"

    def _subscript(self, plate: str, position: int | None) -> tuple[TextRun, ...]:
        if position is None:
            return (self._styling.index(plate),)
        if not self._windows[plate].slices:
            return (TextRun("maths", str(position)),)
        offset = _offset(self._windows[plate], position).replace("-", "−")
        return self._styling.index(plate), TextRun("maths", offset)

    def plates(self, shown: ViewGraph) -> tuple[FigurePlate, ...]:
        """A plate inside a chain is drawn once in each slice, unless something in it links the slices."""
        plates = []
        for index, plate in self._bound.program.plates.items():
            members = {
                number: item.copy
                for number, item in enumerate(shown.items)
                if index in self._declarations[item.copy.name].plates and index not in self._windows
            }
            nests = [self._declarations[copy.name].plates for copy in members.values()]
            repeats = not any(copy.dots for copy in members.values()) and [
                chain for chain in self._windows if all(chain in nest[: nest.index(index)] for nest in nests)
            ]
            slices: dict[tuple[int, ...], set[int]] = {}
            for number, copy in members.items():
                slices.setdefault(tuple(dict(copy.at)[chain] for chain in repeats or ()), set()).add(number)
            plates += [
                FigurePlate(index, self._styling.size(plate), frozenset(group)) for group in slices.values()
            ]
        return tuple(plates)


def _offset(window: Window, position: int) -> str:
    return f"{position - window.middle:+d}" if position != window.middle else ""
