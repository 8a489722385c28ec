"""From a model's factor graph to the figure of one view: names, labels, roles and plates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches

import numpy as np

from plates.data.bound import Bound
from plates.diagram.figure.copies import Copy, Expansion
from plates.diagram.figure.drawn_edges import draw_edges
from plates.diagram.figure.figure import BLANK, Annotation, Direction, Figure, FigureNode, FigurePlate
from plates.diagram.figure.math_labels import MathLabel, TextRun, word
from plates.diagram.figure.panels import split_into_panels
from plates.diagram.figure.styling import ROLES, Styling, look_of
from plates.diagram.figure.tex_labels import Index
from plates.diagram.figure.views import Item, View, ViewGraph
from plates.diagram.figure.windows import FAR, Window, choose_windows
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
) -> list[Figure]:
    """A figure for each panel."""
    graph, styling = compile_graph(bound.program), Styling(bound.program)
    windows = choose_windows(bound, styling, view == "unrolled", direction)
    reads = Expansion(bound, graph, windows, styling.drawn_names()).reads
    naming = _Naming(bound, styling, windows, annotations)
    cut = {copy for copy in reads if annotations and naming.annotation(copy).evidence == "do"}
    shown = ViewGraph(bound.program, reads, view, styling, cut)
    draw_edges(shown, styling, windows, strict=view == "plate")
    if around := [styling.node(name) for name in around]:
        _check_shown(around, [item.copy.name for item in shown.items])
        shown.keep_around(around, depth)
    numbers = {item: number for number, item in enumerate(shown.items)}
    ordered = sorted(shown.edges.values(), key=lambda edge: edge.extra)  # the first to be routed run straight
    edges = tuple(edge.between(numbers[edge.source], numbers[edge.target]) for edge in ordered)
    nodes = tuple(map(naming.node, shown.items))
    if around:  # a few nodes would stand far apart
        nodes = tuple(replace(node, position=None) for node in nodes)
    axes = {plate: window.axis for plate, window in windows.items()}
    chains = frozenset(plate for plate, window in windows.items() if window.chain)
    figure = Figure(nodes, edges, naming.plates(shown), axes, direction, chains)
    return split_into_panels(figure, list(styling.panels))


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
        steps = tuple((plate, self._windows[plate].step(position)) for plate, position in copy.at)
        settings = {} if item.defines else self._styling.settings[copy.name]
        panels = tuple(caption for caption, names in self._styling.panels.items() if copy.name in names)
        name = str(FactorNode(name)) if item.defines else name
        node = FigureNode(name, "factor", None, unit, steps, settings.get("at"), panels=panels)
        if copy.dots:
            return replace(node, role="dots", along=self._windows[copy.dots].axis)
        node = replace(node, look=look_of(settings), position=settings.get("position"))
        if item.defines or declaration.role == "factor":
            if unit in self._captioned or any(step < 0 for _, step in steps):  # once is enough
                return node
            self._captioned.add(unit)
            return replace(node, label=self._caption(item))
        indices = {plate: self._index(plate, dict(copy.at).get(plate)) for plate in declaration.plates}
        offsets = {plate: self._windows[plate].offset(position) for plate, position in copy.at}
        members = [member for member, first in self._styling.merged.items() if first == copy.name]
        roles = (self._role(copy._replace(name=member)) for member in members or [copy.name])
        label, annotation = self._styling.label(copy.name, indices, offsets), self.annotation(copy)
        if node.small and not annotation.blank:
            node = replace(node, look=replace(node.look, shape=""))
        return replace(node, role=min(roles, key=ROLES.index), label=label, annotation=annotation)

    def annotation(self, copy: Copy) -> Annotation:
        """An element has its own, or else what the question says of the whole variable."""
        if copy.dots or copy.name in self._styling.merged:
            return BLANK
        whole = self._annotations.get(copy.name, BLANK)
        return self._annotations.get(self._name(copy), whole if whole.fixed else BLANK)

    def _role(self, copy: Copy) -> str:
        """A variable with data is observed, except for an unrolled element that the data leaves out."""
        declaration, known = self._declarations[copy.name], self._bound.values.get(copy.name)
        if declaration.random and self.annotation(copy).fixed:
            return "observed"
        if known is None or not declaration.random:
            return declaration.role
        if known.at is None or not copy.at or any(window.slices for window in self._windows.values()):
            return "observed"
        position, _ = self._bound.domain(declaration.plates).locate([np.array(at) for _, at in copy.at])
        return "observed" if position in known.at else "latent"

    def _caption(self, item: Item) -> MathLabel | None:
        if not item.defines:
            return self._styling.label(item.copy.name, {}, {})
        distribution = self._declarations[item.copy.name].distribution
        alone = item.copy.name not in self._styling.merged
        return word(distribution.family.name) if alone and isinstance(distribution, Distribution) else None

    def _name(self, copy: Copy) -> str:
        """As in the language: `z[3]` or `z[t-1]`. A chain's middle slice has the variable's own name."""
        if all(self._windows[plate].offset(position) == 0 for plate, position in copy.at):
            return copy.name
        at = dict(copy.at)
        plates = self._declarations[copy.name].plates
        parts = ("".join(self._position(plate, at.get(plate))) for plate in plates)
        return f"{copy.name}[{', '.join(parts)}]"

    def _position(self, plate: str, position: int | None, first: int = 0) -> tuple[str, str]:
        """A symbol and a number, either of which may be empty: ("t", "-1"), ("", "3") or ("T", "")."""
        if position is None:
            return plate, ""
        window, size = self._windows[plate], self._bound.program.plates[plate].size
        if position == FAR - 1:
            return ("", str(size - 1 + first)) if isinstance(size, int) else (size, _signed(first - 1))
        if window.slices and position not in window.ends:
            return plate, _signed(position - window.middle)
        return "", str(position + first)

    def _index(self, plate: str, position: int | None) -> Index:
        symbol, number = self._position(plate, position, self._styling.settings[plate].get("from", 0))
        runs = [self._styling.index(symbol)] if symbol else []
        return (*runs, TextRun("maths", number.replace("-", "−"))) if number else tuple(runs)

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
            settings, label = self._styling.settings[index], self._styling.size(plate)
            corner = (settings.get("across", 1), settings.get("down", 1))
            chosen = corner if settings.keys() & {"across", "down"} else None
            look = look_of(settings)
            plates += [FigurePlate(index, label, frozenset(group), look, chosen) for group in slices.values()]
        return tuple(plates)


def _signed(offset: int) -> str:
    return f"{offset:+d}" if offset else ""
