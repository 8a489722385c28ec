"""A one-page vector PDF of the figure's own size, with no dates or identifiers, so it is reproducible."""

from __future__ import annotations

import zlib
from functools import lru_cache

from plates.diagram.geometry import Box, Path, cubic_from_quadratic, number, polygon
from plates.diagram.scene import POINTS_PER_PIXEL, PlacedText, Scene
from plates.diagram.strokes import Mark, body_marks, connector_marks, frame_mark
from plates.diagram.typeset import Glyph
from plates.errors import FormatError

_ARC = 0.5523  # how far along each tangent a quarter circle's control points lie
_LARGEST_PAGE = 14_400  # points: viewers refuse more
# The CJK fonts that PDF viewers supply themselves, by a codec that has their characters:
# name, encoding, and Adobe's character collection with its supplement.
_VIEWER_FONTS = {
    "gbk": ("STSong-Light", "UniGB-UTF16-H", "GB1", 4),
    "euc_jp": ("HeiseiMin-W3", "UniJIS-UTF16-H", "Japan1", 4),
    "cp949": ("HYSMyeongJo-Medium", "UniKS-UTF16-H", "Korea1", 1),
}


def write_pdf(scene: Scene) -> bytes:
    scale = min(POINTS_PER_PIXEL, _LARGEST_PAGE / max(scene.size.real, scene.size.imag))
    page = scene.size * scale
    marks = [frame_mark(frame) for frame in scene.frames]
    marks += [mark for connector in scene.connectors for mark in connector_marks(connector)]
    marks += [mark for body in scene.bodies for mark in body_marks(body)]
    flip = f"{number(scale, 5)} 0 0 {number(-scale, 5)} 0 {number(page.imag)} cm 1 j"
    stream = zlib.compress("\n".join([flip, *map(_mark, marks), "0 g", *map(_text, scene.texts())]).encode())
    needed = dict.fromkeys(map(_font_for, scene.missing_characters))
    fonts = f"/Font<<{''.join(map(_font, needed))}>>" if needed else ""
    page_size = _points(page)
    return _document(
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 {page_size}]/Resources<<{fonts}>>/Contents 4 0 R>>".encode(),
        b"<</Length %d/Filter/FlateDecode>>\nstream\n%b\nendstream" % (len(stream), stream),
    )


def _font_for(text: str) -> str:
    for codec in _VIEWER_FONTS:
        if text.encode(codec, "ignore").decode(codec) == text:
            return codec
    raise FormatError(
        f"a PDF diagram has no font for {text}: write an SVG or a PNG, or give a label by `draw … as`"
    )


def _font(codec: str) -> str:
    name, encoding, collection, supplement = _VIEWER_FONTS[codec]
    return (
        f"/{codec}<</Type/Font/Subtype/Type0/BaseFont/{name}/Encoding/{encoding}/DescendantFonts[<</Type/Font"
        f"/Subtype/CIDFontType0/BaseFont/{name}/CIDSystemInfo<</Registry(Adobe)/Ordering({collection})"
        f"/Supplement {supplement}>>/FontDescriptor<</Type/FontDescriptor/FontName/{name}/Flags 6"
        "/FontBBox[0 -200 1000 900]/ItalicAngle 0/Ascent 880/Descent -120/CapHeight 880/StemV 80>>>>]>>"
    )


def _document(*objects: bytes) -> bytes:
    content, table = b"%PDF-1.5\n%\xe2\xe3\xcf\xd3\n", b"0000000000 65535 f \n"
    for key, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(content)
        content += b"%d 0 obj\n%b\nendobj\n" % (key, body)
    count = len(objects) + 1
    trailer = b"trailer\n<</Size %d/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % (count, len(content))
    return content + b"xref\n0 %d\n" % count + table + trailer


def _points(*points: complex, places: int = 2) -> str:
    return " ".join(f"{number(point.real, places)} {number(point.imag, places)}" for point in points)


def _path(path: Path, places: int = 2) -> str:
    parts, pen = [], 0j
    for command, points in path:
        drawn = cubic_from_quadratic(pen, *points) if command == "Q" else points
        operator = {"M": "m", "L": "l", "Z": "h"}.get(command, "c")
        parts.append(f"{_points(*drawn, places=places)} {operator}")
        pen = points[-1] if points else pen
    return " ".join(parts)


def _outline(box: Box, radii: complex) -> Path:
    """A rectangle whose corners are quarter ellipses."""
    if not radii:
        return polygon(*box.corners)
    across, down = radii.real, radii.imag * 1j
    path: Path = ()
    for corner, into, out in zip(
        box.corners, (down, -across, -down, across), (across, down, -across, -down), strict=True
    ):
        controls = corner + into * (1 - _ARC), corner + out * (1 - _ARC), corner + out
        path += (("L" if path else "M", (corner + into,)), ("C", controls))
    return (*path, ("Z", ()))


def _rgb(colour: str) -> str:
    return " ".join(number(channel / 255, 3) for channel in bytes.fromhex(colour[1:]))


def _mark(mark: Mark) -> str:
    shape = mark.shape
    if isinstance(shape, Box):
        shape = _outline(shape, shape.size / 2 if mark.elliptic else mark.rounding * (1 + 1j))
    state = f"{number(mark.width)} w [{' '.join(map(number, mark.dashes))}] 0 d {_rgb(mark.look.colour)} RG"
    if not mark.fill:
        return f"{state} {_path(shape)} S"
    return f"{state} {_rgb(mark.fill)} rg {_path(shape)} {'B' if mark.width else 'f'}"


def _text(text: PlacedText) -> str:
    parts = []
    for item in text.typeset.glyphs:
        size = number(item.size)
        parts.append(f"q {size} 0 0 {size} {_points(text.origin + item.origin)} cm {_glyph(item.glyph)} Q")
    return "\n".join(parts)


@lru_cache(maxsize=4096)
def _glyph(glyph: Glyph) -> str:
    if glyph.missing:
        text = glyph.missing.encode("utf-16-be").hex()
        return f"BT /{_font_for(glyph.missing)} 1 Tf 1 0 0 -1 0 0 Tm <{text}> Tj ET"
    return f"{_path(glyph.outline, places=3)} f" if glyph.outline else ""
