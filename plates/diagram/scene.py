"""A diagram with everything in its place: what every writer draws. Lengths are in CSS pixels."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from plates.diagram.figure.figure import Edge, Node
from plates.diagram.geometry import Box, Path
from plates.diagram.typeset import Typeset

POINTS_PER_PIXEL = 0.75


@dataclass(frozen=True, slots=True)
class Text:
    typeset: Typeset
    origin: complex  # where the baseline starts

    @staticmethod
    def centred(typeset: Typeset, centre: complex) -> Text:
        return Text(typeset, centre - typeset.ink.centre)

    @property
    def box(self) -> Box:
        return self.typeset.ink.moved(self.origin)

    def moved(self, offset: complex) -> Text:
        return Text(self.typeset, self.origin + offset)


@dataclass(frozen=True, slots=True)
class Body:
    """A node's shape and contents. A card is a rounded rectangle that has room for bars."""

    node: Node
    shape: Literal["ellipse", "rectangle", "card"]
    box: Box
    label: Text | None = None
    remarks: tuple[Text, ...] = ()
    bars: tuple[Box, ...] = ()
    caption: Text | None = None  # beside a shape too small to hold its label

    @property
    def texts(self) -> list[Text]:
        return [text for text in (self.label, self.caption, *self.remarks) if text is not None]

    @property
    def footprint(self) -> Box:
        return Box.enclosing((self.box, self.caption.box)) if self.caption else self.box

    def moved(self, offset: complex) -> Body:
        return replace(
            self,
            box=self.box.moved(offset),
            label=self.label and self.label.moved(offset),
            remarks=tuple(text.moved(offset) for text in self.remarks),
            bars=tuple(bar.moved(offset) for bar in self.bars),
            caption=self.caption and self.caption.moved(offset),
        )


@dataclass(frozen=True, slots=True)
class Frame:
    """A plate's rectangle."""

    name: str
    box: Box
    label: Text


@dataclass(frozen=True, slots=True)
class Link:
    """An edge's route, from the outline of its source to the outline of its target."""

    edge: Edge
    route: Path

    @property
    def straight(self) -> bool:
        return len(self.route) == 2 and self.route[1][0] == "L"


@dataclass(frozen=True, slots=True)
class Scene:
    """Everything lies between 0 and `size`."""

    size: complex
    frames: tuple[Frame, ...]
    bodies: tuple[Body, ...]
    links: tuple[Link, ...]

    def texts(self) -> Iterator[Text]:
        yield from (frame.label for frame in self.frames)
        yield from (text for body in self.bodies for text in body.texts)

    def missing_characters(self) -> str:
        """Those that have no outline."""
        return "".join(sorted({item.glyph.missing for text in self.texts() for item in text.typeset.glyphs}))
