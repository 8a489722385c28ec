"""Labels as outlines, so that a figure looks the same on a machine with no fonts."""

from __future__ import annotations

import re
import unicodedata
from functools import cache, lru_cache
from typing import Any

from plates.diagram.figure.math_labels import MathLabel, TextRun
from plates.diagram.geometry import Box, Path, polygon
from plates.errors import ModelError
from plates.runtime.frozen import frozen
from plates.runtime.widths import text_width

_SCRIPT_SCALE = 0.72
_SCRIPT_DROP, _STACKED_DROP, _SCRIPT_RISE = 0.2, 0.27, 0.4
_WORD_SCALE = 0.86  # a word looks larger than a lone italic letter of the same size
_UNITS = 1000  # outlines are read at this size, as the font libraries round their coordinates
_ITALIC_NAMES = {"ϵ": "EPSILON SYMBOL", "ϑ": "THETA SYMBOL", "ϕ": "PHI SYMBOL"}


@frozen(eq=False)
class Glyph:
    """A shape one em high with its origin on the baseline. A viewer's font must draw `missing`."""

    outline: Path
    ink: Box
    advance: float
    missing: str = ""


@frozen
class SetGlyph:
    glyph: Glyph
    origin: complex
    size: float


@frozen
class Typeset:
    """A label whose baseline starts at 0."""

    label: MathLabel
    size: float
    glyphs: tuple[SetGlyph, ...]
    ink: Box


@lru_cache(maxsize=4096)
def typeset(label: MathLabel, size: float) -> Typeset:
    glyphs: list[SetGlyph] = []
    pen = 0j

    def write(run: TextRun, run_size: float) -> None:
        nonlocal pen
        for glyph in _glyphs(run):
            glyphs.append(SetGlyph(glyph, pen, run_size))
            pen += glyph.advance * run_size

    write(label.base, base_size(label, size))
    for run in label.after:
        write(run, base_size(label, size))
    scripts = pen
    if label.superscript:
        pen += complex(0.04, -_SCRIPT_RISE) * size
        write(label.superscript, size * _SCRIPT_SCALE)
    pen = scripts + complex(0.02, _STACKED_DROP if label.superscript else _SCRIPT_DROP) * size
    for run in label.subscript:
        write(run, size * _SCRIPT_SCALE * (_WORD_SCALE if run.kind == "word" or label.wordy else 1))
    ink = Box.around(
        item.origin + corner * item.size for item in glyphs for corner in item.glyph.ink.corners[::2]
    )
    return Typeset(label, size, tuple(glyphs), ink)


def base_size(label: MathLabel, size: float) -> float:
    return size * _WORD_SCALE if label.wordy else size


def _glyphs(run: TextRun) -> list[Glyph]:
    if run.kind == "tex":
        return [_formula(run.text)]
    text = unicodedata.normalize("NFC", run.text)
    glyphs = [_character(_italic(char) if run.kind == "maths" else char) for char in text]
    if any(glyph.missing and text_width(glyph.missing) < 2 for glyph in glyphs):
        # Letters that join, combine or run right to left can be shaped only as a whole.
        width = 0.6 * text_width(text)
        return [Glyph((), Box(0, -0.85, width, 0.25), width, missing=text)]
    return glyphs


def _italic(char: str) -> str:
    """As in TeX, Latin letters and small Greek ones slant."""
    if char == "h":
        return "ℎ"
    if not char.isalpha() or (char.isupper() and not char.isascii()):
        return char
    words = unicodedata.name(char).split()
    return unicodedata.lookup("MATHEMATICAL ITALIC " + _ITALIC_NAMES.get(char, f"{words[1]} {words[-1]}"))


@cache
def _font() -> Any:
    """ziamath's default, STIX Two Math."""
    from ziamath.zmath import Latex

    return Latex("x").font


@cache
def _spare_font() -> Any:
    """ziafont's default, DejaVu Sans."""
    from ziafont.font import Font

    return Font()


def _font_with(char: str) -> Any:
    if _font().glyphindex(char):
        return _font()
    unshaped = unicodedata.name(char, "").startswith(("CYRILLIC", "LATIN", "GREEK", "ARMENIAN", "GEORGIAN"))
    return _spare_font() if unshaped and _spare_font().glyphindex(char) else None


def lacks_outline(char: str) -> bool:
    return _font_with(char) is None


@cache
def _character(char: str) -> Glyph:
    if (font := _font_with(char)) is None:
        return Glyph((), Box(0, -0.85, 1, 0.15), 1.0, missing=char)
    glyph = font.glyph(char)
    drawn = glyph.svgpath(scale_factor=_UNITS / glyph.DFLT_SIZE_PT)
    outline = () if drawn is None else _read_outline(drawn.attrib["d"])
    return Glyph(outline, _ink(outline), glyph.advance() / font.info.layout.unitsperem)


@lru_cache(maxsize=1024)
def _formula(tex: str) -> Glyph:
    if not tex.strip():
        return Glyph((), _ink(()), 0.0)
    if lacking := "".join(char for char in tex if not _font().glyphindex(char)):
        raise ModelError(
            f"cannot typeset the TeX {tex}, as the built-in font lacks {lacking}: "
            "use such text as the variable's own name"
        )
    from ziamath.config import config
    from ziamath.zmath import Latex

    # ziamath sets these two upright unless it is given the italic letters themselves.
    source = re.sub(r"\\(phi|epsilon)(?![A-Za-z])", lambda found: "𝜙" if found[1] == "phi" else "𝜖", tex)
    reuses_glyphs, config.svg2 = config.svg2, False
    try:
        drawing = Latex(source, size=_UNITS, inline=True, margin=0).svgxml()
    except Exception as error:  # its parser's errors share no base class
        raise ModelError(
            f"cannot typeset the TeX {tex}: check that each command and script has its argument"
        ) from error
    finally:
        config.svg2 = reuses_glyphs
    outline: Path = ()
    for element in drawing.iter():
        if element.tag == "path":
            outline += _read_outline(element.attrib["d"])
        elif element.tag == "rect":  # the bar of a fraction or a root
            x, y, width, height = (
                float(element.attrib[key]) / _UNITS for key in ("x", "y", "width", "height")
            )
            outline += polygon(*Box(x, y, x + width, y + height).corners)
    ink = _ink(outline)
    return Glyph(outline, ink, ink.right)


def _read_outline(data: str) -> Path:
    segments = []
    for command, arguments in re.findall(r"([MLQCZ])([^MLQCZ]*)", data):
        values = [float(value) / _UNITS for value in arguments.replace(",", " ").split()]
        segments.append((command, tuple(map(complex, values[::2], values[1::2]))))
    return tuple(segments)


def _ink(outline: Path) -> Box:
    return Box.around(point for _, points in outline for point in points)
