"""The shape and size of each node, centred on 0."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from plates.diagram.figure.figure import Annotation, Figure, FigureNode
from plates.diagram.figure.math_labels import word
from plates.diagram.geometry import Box
from plates.diagram.scene import NodeBody, PlacedText
from plates.diagram.typeset import typeset

_SQUARES = ("param", "const", "input", "factor")
_LABEL_SIZES, _SMALL_SIZE = (18.0, 16.0, 14.0), 13.0
_RADIUS, _LARGEST_RADIUS = 20.0, 28.0
_SQUARE_SIDE, _LARGEST_SIDE = 30.0, 42.0
_LARGEST_SHARED_WIDTH = 100.0  # an ellipse wider than this does not widen the others
_FACTOR_SIDE = 10.0
_SMALL_SIZES = {"dot": 8.0, "diamond": 14.0}
_OUTLINES: Any = {"circle": "ellipse", "dot": "ellipse", "square": "rectangle", "diamond": "diamond"}
_DOTS = complex(22, 10)
_HEADING = 28.0
_BAR, _BAR_ROW, _MOST_BARS = complex(44, 8), 13.0, 8


def shape_nodes(nodes: Sequence[FigureNode]) -> list[NodeBody]:
    """Circles share one radius and squares one side. Longer labels get ellipses and rectangles."""
    labels = _labels([node for node in nodes if not node.small and node.role != "dots"])
    shapes = {node: _shape(node) for node in labels}
    radii = {node: _radius_for(node, labels[node]) for node in labels if shapes[node] == "circle"}
    sides = {node: labels[node].box.size.real + 11 for node in labels if shapes[node] == "square"}
    words = [node for node in radii if labels[node].typeset.label.wordy]
    oblong = {node for node, needed in radii.items() if needed > _LARGEST_RADIUS}
    if not oblong.isdisjoint(words):
        oblong.update(words)  # words look alike: all in circles or all in ellipses
    radius = math.ceil(max([_RADIUS, *(needed for node, needed in radii.items() if node not in oblong)]))
    side = math.ceil(max([_SQUARE_SIDE, *(needed for needed in sides.values() if needed <= _LARGEST_SIDE)]))
    ellipses = {node: _ellipse_for(node, labels[node].box, radius) for node in oblong}
    shared = max((size.real for size in ellipses.values() if size.real <= _LARGEST_SHARED_WIDTH), default=0)

    def body(node: FigureNode) -> NodeBody:
        if node not in labels:
            return _mark(node)
        if shapes[node] == "diamond":
            size = _diamond_for(node, labels[node].box, radius).size
        elif node in sides:
            size = complex(max(side, sides[node]), max(side, labels[node].box.size.imag + 8))
        elif node in ellipses:
            size = complex(max(shared, ellipses[node].real), ellipses[node].imag)
        else:
            size = complex(2 * radius, 2 * radius)
        plain = NodeBody(node, _OUTLINES[shapes[node]], Box.at(0, size), labels[node])
        if node.annotation.room:
            return _with_room(plain, labels[node], node.annotation.room)
        return plain if node.annotation.blank else _annotated(plain, labels[node], node.annotation)

    return _same_size_for_copies([body(node) for node in nodes])


def _shape(node: FigureNode) -> str:
    return node.look.shape or ("square" if node.role in _SQUARES else "circle")


def _same_size_for_copies(bodies: list[NodeBody]) -> list[NodeBody]:
    keys = [(body.node.unit, body.shape, body.node.role, body.node.along) for body in bodies]
    boxes: dict[object, Box] = {}
    for key, body in zip(keys, bodies, strict=True):
        boxes[key] = Box.enclosing((body.box, boxes.get(key, body.box)))
    return [replace(body, box=boxes[key]) for key, body in zip(keys, bodies, strict=True)]


def _labels(nodes: Sequence[FigureNode]) -> dict[FigureNode, PlacedText]:
    """At the largest size that lets every symbol fit a circle, if any does."""
    symbols = [node for node in nodes if _shape(node) == "circle" and node.label and not node.label.wordy]
    for size in _LABEL_SIZES:
        if all(_radius_for(node, _label(node, size)) <= _LARGEST_RADIUS for node in symbols):
            return {node: _label(node, size) for node in nodes}
    return {node: _label(node, _LABEL_SIZES[0]) for node in nodes}


def _label(node: FigureNode, size: float) -> PlacedText:
    """Words share a baseline; a symbol is centred by eye, between its baseline's place and its ink's."""
    written = typeset(node.label or word(""), size)
    baseline = 0.22 * size
    if not written.label.wordy:
        baseline = 0.3 * baseline - 0.7 * written.ink.centre.imag
    return PlacedText(written, complex(-written.ink.centre.real, baseline))


def _margin(node: FigureNode) -> float:
    ring = 3 if node.role == "let" else 0
    return ring + (4 if node.label and node.label.wordy else 2.5)


def _radius_for(node: FigureNode, label: PlacedText) -> float:
    corners = (
        item.origin + item.size * corner for item in label.typeset.glyphs for corner in item.glyph.ink.corners
    )
    return max((abs(label.origin + corner) for corner in corners), default=0) + _margin(node)


def _ellipse_for(node: FigureNode, contents: Box, radius: float) -> complex:
    reach = max(-contents.top, contents.bottom)
    half_height = max(radius, reach * 1.45 + _margin(node))
    half_width = contents.size.real / 2 / math.sqrt(1 - (reach / (half_height - _margin(node))) ** 2)
    return 2 * complex(max(half_width + _margin(node) + 2, half_height), half_height)


def _diamond_for(node: FigureNode, contents: Box, radius: float) -> Box:
    across, down = contents.size.real / 2 + _margin(node), max(-contents.top, contents.bottom) + _margin(node)
    half_height = max(1.2 * radius, 2 * down)
    return Box.at(0, 2 * complex(max(across / (1 - down / half_height), half_height), half_height))


def _mark(node: FigureNode) -> NodeBody:
    if node.small:
        size = _SMALL_SIZES.get(node.look.shape, _FACTOR_SIDE)
        return NodeBody(node, _OUTLINES[_shape(node)], Box.at(0, complex(size, size)))
    dots = complex(_DOTS.imag, _DOTS.real) if node.along else _DOTS
    return NodeBody(node, "ellipse", Box.at(0, dots).grown(3))


def _with_room(body: NodeBody, label: PlacedText, room: complex) -> NodeBody:
    """A card with the name at its top, and the room at its bottom."""
    size = complex(max(room.real, label.box.size.real + 16), room.imag + _HEADING)
    return replace(body, shape="card", box=Box.at(0, size), label=label.moved(-0.5j * room.imag))


def _annotated(body: NodeBody, label: PlacedText, annotation: Annotation) -> NodeBody:
    """The name above the annotation, in a shape grown to hold both."""
    remarks, bars = [], []
    baseline = label.box.bottom + 2
    for text in filter(None, (*annotation.given, annotation.text)):
        baseline += _BAR_ROW
        written = typeset(word(text), _SMALL_SIZE)
        remarks.append(PlacedText(written, complex(-written.ink.centre.real, baseline)))
    rows = [(typeset(word(state), _SMALL_SIZE), share) for state, share in _abridged(annotation.bars)]
    states_width = max((state.ink.right for state, _ in rows), default=0)
    left = (states_width - _BAR.real - 26) / 2  # of the bars, which have states before and numbers after
    for state, share in rows:
        baseline += _BAR_ROW
        remarks.append(PlacedText(state, complex(left - 4 - state.ink.right, baseline)))
        digits = typeset(word(f"{share:.2f}"), _SMALL_SIZE)
        remarks.append(PlacedText(digits, complex(left + _BAR.real + 4, baseline)))
        bars.append(Box(left, baseline - _BAR.imag, left + _BAR.real * min(max(0, share), 1), baseline))
    contents = Box.enclosing(text.box for text in (label, *remarks))
    filled = replace(body, remarks=tuple(remarks), bars=tuple(bars)).moved(-contents.centre)
    contents = Box.at(0, contents.size)
    if body.shape == "diamond":
        return replace(filled, box=_diamond_for(body.node, contents, _RADIUS))
    if body.shape == "rectangle":
        return replace(filled, box=contents.grown(7))
    if bars:
        return replace(filled, shape="card", box=contents.grown(9))
    return replace(filled, box=Box.at(0, _ellipse_for(body.node, contents, _RADIUS)))


def _abridged(bars: Sequence[tuple[str, float]]) -> Sequence[tuple[str, float]]:
    """The likeliest states in their own order, and one bar for the rest."""
    if len(bars) <= _MOST_BARS:
        return bars
    ranked = sorted(range(len(bars)), key=lambda state: -bars[state][1])
    kept, rest = sorted(ranked[: _MOST_BARS - 1]), ranked[_MOST_BARS - 1 :]
    return [*(bars[state] for state in kept), (f"{len(rest)} more", sum(bars[state][1] for state in rest))]


def with_caption(body: NodeBody, bearings: Sequence[complex]) -> NodeBody:
    """A small node's label, on the side farthest from its edges, which leave towards `bearings`."""
    if not body.node.small or body.node.label is None:
        return body
    written = typeset(body.node.label, _SMALL_SIZE + 1 if body.node.role == "factor" else _LABEL_SIZES[0])

    def crowding(side: complex) -> float:
        cosines = ((bearing / side).real * abs(side / bearing) for bearing in bearings if bearing)
        return round(max([0.1, *cosines]), 2)

    side = min((-1j, 1, 1j, -1, 1 - 1j, -1 - 1j, 1 + 1j, -1 + 1j), key=crowding)
    reach = (body.box.size + written.ink.size) / 2 + (4 + 4j)
    offset = complex(side.real * reach.real, side.imag * reach.imag)
    return replace(body, caption=PlacedText.centred(written, body.box.centre + offset))


def placed_at(figure: Figure, bodies: Sequence[NodeBody], centres: Sequence[complex]) -> list[NodeBody]:
    return [
        with_caption(body, [centres[other] - centre for other in others]).moved(centre)
        for body, centre, others in zip(bodies, centres, figure.neighbours, strict=True)
    ]
