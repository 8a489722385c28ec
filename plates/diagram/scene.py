"""A diagram with everything in its place: what every writer draws. Lengths are in CSS pixels."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

from plates.diagram.figure.figure import Edge, FigureNode, Look
from plates.diagram.geometry import Box, Path
from plates.diagram.typeset import Typeset, lacks_outline
from plates.runtime.frozen import frozen

POINTS_PER_PIXEL = 0.75
POINTS_PER_INCH = 72  # Graphviz's points are taken as pixels


@frozen
class PlacedText:
    typeset: Typeset
    origin: complex  # where the baseline starts

    @staticmethod
    def centred(typeset: Typeset, centre: complex) -> PlacedText:
        return PlacedText(typeset, centre - typeset.ink.centre)

    @property
    def box(self) -> Box:
        return self.typeset.ink.moved(self.origin)

    def moved(self, offset: complex) -> PlacedText:
        return PlacedText(self.typeset, self.origin + offset)


@frozen
class NodeBody:
    """A node's shape and contents. A card is a rounded rectangle that has room for bars."""

    node: FigureNode
    shape: Literal["ellipse", "rectangle", "card", "diamond"]
    box: Box
    label: PlacedText | None = None
    remarks: tuple[PlacedText, ...] = ()
    bars: tuple[Box, ...] = ()
    caption: PlacedText | None = None  # beside a shape too small to hold its label

    @property
    def texts(self) -> list[PlacedText]:
        return [text for text in (self.label, self.caption, *self.remarks) if text is not None]

    @property
    def footprint(self) -> Box:
        return Box.enclosing((self.box, self.caption.box)) if self.caption else self.box

    def contains(self, point: complex) -> bool:
        offset, size = point - self.box.centre, self.box.size
        x, y = abs(offset.real) / size.real, abs(offset.imag) / size.imag
        return (
            math.hypot(x, y) if self.shape == "ellipse" else x + y if self.shape == "diamond" else max(x, y)
        ) < 0.5

    def moved(self, offset: complex) -> NodeBody:
        return replace(
            self,
            box=self.box.moved(offset),
            label=self.label and self.label.moved(offset),
            remarks=tuple(text.moved(offset) for text in self.remarks),
            bars=tuple(bar.moved(offset) for bar in self.bars),
            caption=self.caption and self.caption.moved(offset),
        )


@frozen
class PlateFrame:
    """A plate's rectangle."""

    name: str
    box: Box
    label: PlacedText
    look: Look

    def moved(self, offset: complex) -> PlateFrame:
        return replace(self, box=self.box.moved(offset), label=self.label.moved(offset))


@frozen
class Connector:
    """An edge's route, from the outline of its source to the outline of its target."""

    edge: Edge[int]
    route: Path
    label: PlacedText | None = None

    def moved(self, offset: complex, shift: int) -> Connector:
        """With the numbers of its ends raised by `shift`."""
        edge = self.edge.between(self.edge.source + shift, self.edge.target + shift)
        route = tuple((command, tuple(point + offset for point in points)) for command, points in self.route)
        return Connector(edge, route, self.label and self.label.moved(offset))


@frozen
class Scene:
    """Once it is fitted to its page, everything lies between 0 and `size`."""

    bodies: Sequence[NodeBody]
    frames: Sequence[PlateFrame]
    connectors: Sequence[Connector] = ()
    notes: tuple[str, ...] = ()  # what the user should be told, such as that a plate was split
    size: complex = 0j
    captions: Sequence[PlacedText] = ()  # of panels

    def joined(self, other: Scene, offset: complex) -> Scene:
        return Scene(
            [*self.bodies, *(body.moved(offset) for body in other.bodies)],
            [*self.frames, *(frame.moved(offset) for frame in other.frames)],
            [
                *self.connectors,
                *(connector.moved(offset, len(self.bodies)) for connector in other.connectors),
            ],
            self.notes + other.notes,
            captions=[*self.captions, *(caption.moved(offset) for caption in other.captions)],
        )

    def texts(self) -> Iterator[PlacedText]:
        yield from (frame.label for frame in self.frames)
        yield from (text for body in self.bodies for text in body.texts)
        yield from (connector.label for connector in self.connectors if connector.label)
        yield from self.captions

    @cached_property
    def missing_characters(self) -> str:
        """Those that have no outline."""
        missing = "".join(item.glyph.missing for text in self.texts() for item in text.typeset.glyphs)
        return "".join(sorted(filter(lacks_outline, set(missing))))
