"""The edges that `draw` statements add, label, restyle and hide."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from plates.diagram.figure.figure import Edge, EdgeKind, Look
from plates.diagram.figure.math_labels import MathLabel, TextRun
from plates.diagram.figure.styling import DrawnEdge, Styling, look_of
from plates.diagram.figure.views import Item, ViewGraph, edge_key
from plates.diagram.figure.windows import Window
from plates.errors import ModelError
from plates.language.words import DASHES

_REPLACING = {"hide", "instead"}
_KINDS: dict[str, EdgeKind] = {"->": "arrow", "<->": "bidirected", "--": "line"}


def draw_edges(shown: ViewGraph, styling: Styling, windows: Mapping[str, Window], strict: bool) -> None:
    """If `strict`, an arrow to be hidden or replaced must be there."""
    copies: dict[str, list[Item]] = {}
    for item in shown.items:
        copies.setdefault(item.copy.name, []).extend([] if item.defines else [item])
    for drawn in styling.edges:
        sources, targets = (copies.get(styling.node(end.name), []) for end in (drawn.source, drawn.target))
        pairs = [(a, b) for a in sources for b in targets if _joins(drawn, a, b, windows)]
        # One label is enough for all the copies: the edge whose indices are those of the middle slice has it.
        labelled = min(pairs, key=lambda pair: _distance_from_middle(drawn, pair, windows), default=None)
        found = [_draw(shown, drawn, pair, pair == labelled) for pair in pairs]
        needed = strict and drawn.arrow == "->" and _REPLACING & drawn.settings.keys()
        if needed and found and not any(found):
            raise ModelError(
                f"there is no edge {drawn.source.name} -> {drawn.target.name} to hide or replace: "
                "check its direction, and between slices give subscripts, as in z[t-1] -> z[t]"
            )


def _joins(drawn: DrawnEdge, source: Item, target: Item, windows: Mapping[str, Window]) -> bool:
    """Whether the two copies are as far apart as the subscripts say, in the plates that they share."""
    before, after, at = dict(drawn.source.offsets), dict(drawn.target.offsets), dict(source.copy.at)
    shifts = {plate: after.get(plate, 0) - before.get(plate, 0) for plate in windows}
    dots = [end.copy.dots for end in (source, target) if end.copy.dots]
    if len(dots) > 1 or (dots and not shifts[dots[0]]):
        return False
    for plate, position in target.copy.at:
        # Dots lie next to a chain's ends as well as its slices.
        step = windows[plate].step if dots and abs(shifts[plate]) == 1 else int
        if plate in at and step(position) - step(at[plate]) != shifts[plate]:
            return False
    return True


def _distance_from_middle(drawn: DrawnEdge, pair: tuple[Item, Item], windows: Mapping[str, Window]) -> int:
    return sum(
        abs(position - dict(end.offsets).get(plate, 0) - windows[plate].middle)
        for item, end in zip(pair, (drawn.source, drawn.target), strict=True)
        for plate, position in item.copy.at
    )


def _draw(shown: ViewGraph, drawn: DrawnEdge, pair: tuple[Item, Item], labelled: bool) -> bool:
    """Whether the pair had an edge already. A dash asks for an edge of its own, unless it comes `instead`."""
    settings = drawn.settings
    edge = Edge(*pair, _KINDS[drawn.arrow], extra=True)
    there = next(_between(shown, edge), None)
    restyles = settings and not settings.keys() & {"dash", "panel"}
    if there and (restyles or _REPLACING & settings.keys()):
        edge = shown.edges.pop(edge_key(there))
    if "hide" not in settings and (there or "instead" not in settings):
        edge = replace(edge, look=look_of(settings, edge.look))
        edge = shown.edges.get(edge_key(edge), edge)
        label = MathLabel(TextRun("tex", settings["as"])) if labelled and "as" in settings else edge.label
        panels = (*edge.panels, settings["panel"]) if "panel" in settings else edge.panels
        look = look_of(settings, edge.look)
        shown.edges[edge_key(edge)] = replace(edge, look=look, label=label, panels=panels)
    return there is not None


def _between(shown: ViewGraph, edge: Edge[Item]) -> Iterator[Edge[Item]]:
    """The edges that stand for this one in the view: in some, an arrow is a line, or a line to a factor."""
    forms = [edge]
    if edge.kind == "arrow":
        line = replace(edge, kind="line")
        forms += [replace(line, target=edge.target._replace(defines=True)), line]
    keys = (edge_key(replace(form, look=Look(dash))) for dash in DASHES for form in forms)
    return (shown.edges[key] for key in keys if key in shown.edges)
