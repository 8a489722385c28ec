"""SVG with a group for each plate, edge and node, in the root's coordinates; and PNG made from it."""

from __future__ import annotations

import math
import unicodedata
from functools import lru_cache
from html import escape

from plates.diagram.figure.math_labels import printable
from plates.diagram.geometry import Box, Path, number
from plates.diagram.scene import PlacedText, Scene
from plates.diagram.strokes import BLACK, WHITE, Mark, body_marks, connector_marks, frame_mark
from plates.diagram.typeset import Glyph
from plates.errors import FormatError

_IN_NO_FONT = "\U0010fffd"
_NOT_SEEN_ALONE = ("Mn", "Mc", "Me", "Zs", "Cf")  # marks, spaces and joiners
_NAMESPACE = "http://www.w3.org/2000/svg"
# resvg looks in other fonts for a character only once it has found one of these.
_FONTS = "Noto Serif, Times New Roman, DejaVu Serif, DejaVu Sans, Liberation Serif, FreeSerif, Arial, serif"
_PNG_ZOOM, _PNG_PIXELS, _PNG_SIDE = 3.0, 40e6, 30_000


def write_svg(scene: Scene) -> bytes:
    width, height = math.ceil(scene.size.real), math.ceil(scene.size.imag)
    names = [_quoted(body.node.name) for body in scene.bodies]
    lines = [
        f'<svg xmlns="{_NAMESPACE}" width="{width}" height="{height}" viewBox="0 0 {width} {height}">',
        f'<path class="background" d="M0 0H{width}V{height}H0Z" fill="{WHITE}"/>',  # for dark pages
    ]
    for frame in scene.frames:
        name = _quoted(frame.name)
        contents = _mark(frame_mark(frame)) + _text(frame.label)
        title = f"{name} in {_quoted(str(frame.label.typeset.label))}"
        lines.append(f'<g class="plate" data-name="{name}">{contents}<title>{title}</title></g>')
    for connector in scene.connectors:
        kind = "edge" if connector.edge.kind in ("arrow", "line") else f"edge {connector.edge.kind}"
        ends = f'data-from="{names[connector.edge.source]}" data-to="{names[connector.edge.target]}"'
        label = _text(connector.label) if connector.label else ""
        contents = "".join(map(_mark, connector_marks(connector))) + label
        lines.append(f'<g class="{kind}" {ends}>{contents}</g>')
    for body, name in zip(scene.bodies, names, strict=True):
        kind = "dots" if body.node.role == "dots" else f"node {body.node.role}"
        contents = "".join([*map(_mark, body_marks(body)), *map(_text, body.texts)])
        title = " ".join([name, *(_quoted(str(remark.typeset.label)) for remark in body.remarks)])
        lines.append(f'<g class="{kind}" data-name="{name}">{contents}<title>{title}</title></g>')
    for caption in scene.captions:
        title = _quoted(str(caption.typeset.label))
        lines.append(f'<g class="caption">{_text(caption)}<title>{title}</title></g>')
    return "\n".join([*lines, "</svg>\n"]).encode()


def write_png(scene: Scene) -> bytes:
    """Three pixels to one of the SVG's, or fewer for a very large figure."""
    import resvg_py

    def alone(char: str) -> bytes:
        text = f'<text x="8" y="24" font-size="20" font-family="{_FONTS}">{_quoted(char)}</text>'
        return bytes(resvg_py.svg_to_bytes(f'<svg xmlns="{_NAMESPACE}" width="40" height="40">{text}</svg>'))

    for char in scene.missing_characters:
        if unicodedata.category(char) not in _NOT_SEEN_ALONE and alone(char) == alone(_IN_NO_FONT):
            raise FormatError(f"no font on this computer has {char}: install one that does, or write an SVG")
    width, height = scene.size.real, scene.size.imag
    zoom = min(_PNG_ZOOM, math.sqrt(_PNG_PIXELS / (width * height)), _PNG_SIDE / max(width, height))
    svg, outlined = write_svg(scene).decode(), not scene.missing_characters
    return bytes(resvg_py.svg_to_bytes(svg, zoom=zoom, background=WHITE, skip_system_fonts=outlined))


def _quoted(text: str) -> str:
    return escape(printable(text))


def _point(point: complex) -> str:
    return f"{number(point.real)} {number(point.imag)}"


def _path(path: Path) -> str:
    return " ".join(" ".join([command, *map(_point, points)]) for command, points in path)


def _mark(mark: Mark) -> str:
    paint = f'fill="{mark.fill or "none"}"'
    if mark.width:
        paint += f' stroke="{mark.look.colour}" stroke-width="{number(mark.width)}"'
    if mark.dashes:
        paint += f' stroke-dasharray="{" ".join(map(number, mark.dashes))}"'
    box = mark.shape
    if not isinstance(box, Box):
        return f'<path d="{_path(box)}" stroke-linejoin="round" {paint}/>'
    if mark.elliptic:
        centre = f'cx="{number(box.centre.real)}" cy="{number(box.centre.imag)}"'
        rx, ry = number(box.size.real / 2), number(box.size.imag / 2)
        shape = f'circle {centre} r="{rx}"' if rx == ry else f'ellipse {centre} rx="{rx}" ry="{ry}"'
        return f"<{shape} {paint}/>"
    size = f'width="{number(box.size.real)}" height="{number(box.size.imag)}"'
    rounding = f' rx="{number(mark.rounding)}"' if mark.rounding else ""
    return f'<rect x="{number(box.left)}" y="{number(box.top)}" {size}{rounding} {paint}/>'


def _text(text: PlacedText) -> str:
    outlines, fallbacks = [], []
    for item in text.typeset.glyphs:
        origin = text.origin + item.origin
        if item.glyph.missing:
            middle = origin + item.size * item.glyph.advance / 2
            place = f'x="{number(middle.real)}" y="{number(middle.imag)}"'
            font = f'text-anchor="middle" font-size="{number(item.size)}" font-family="{_FONTS}"'
            fallbacks.append(f'<text class="label" {place} {font}>{_quoted(item.glyph.missing)}</text>')
        elif item.glyph.outline:
            start, rest = _relative_outline(item.glyph, item.size)
            outlines.append(f"M{_point(origin + start)}{rest}")
    outline = f'<path class="label" d="{"".join(outlines)}" fill="{BLACK}"/>' if outlines else ""
    return outline + "".join(fallbacks)


@lru_cache(maxsize=4096)
def _relative_outline(glyph: Glyph, size: float) -> tuple[complex, str]:
    """The first point, and the rest in relative commands, so that one string serves every use of a glyph."""
    rounded = [
        (command, [complex(round(p.real * size, 2), round(p.imag * size, 2)) for p in points])
        for command, points in glyph.outline
    ]
    start = pen = opening = rounded[0][1][0]
    parts = []
    for command, points in rounded[1:]:
        if points != [pen] or command == "M":
            parts.append(command.lower() + " ".join(_point(point - pen) for point in points))
        pen = points[-1] if points else opening
        if command == "M":
            opening = pen
    return start, "".join(parts)
