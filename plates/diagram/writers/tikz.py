"""A standalone LaTeX document with named nodes and styles, made to be edited or pasted into a paper."""

from __future__ import annotations

import re
import unicodedata

from plates.diagram import strokes
from plates.diagram.figure.figure import Look
from plates.diagram.figure.math_labels import MathLabel
from plates.diagram.figure.tex_labels import run_tex
from plates.diagram.geometry import Box, cubic_from_quadratic, number
from plates.diagram.scene import Connector, NodeBody, PlacedText, Scene
from plates.diagram.typeset import base_size
from plates.errors import FormatError

_SCALE = 10 / 18  # points for each pixel: a node's label comes out at the usual 10 points
_ASCII, _IN_LATEX = re.compile("[ -~]*"), re.compile("[ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ±]*")
_LARGEST_PAGE = 16_000  # points
# Each font, and the size in points above which it is used.
_FONTS = ((9.5, r"\normalsize"), (7.5, r"\footnotesize"), (6.5, r"\scriptsize"), (0, r"\tiny"))


def _length(pixels: float) -> str:
    return f"{number(pixels * _SCALE)}pt"


_HEAD = f"length={_length(strokes.ARROW_LENGTH)}, width={_length(strokes.ARROW_WIDTH)}"
_STYLES = rf"""  x=1pt, y=-1pt, line width={_length(strokes.LINE_WIDTH)},
  every node/.style={{inner sep=0pt}},
  latent/.style={{draw, ellipse, fill=white}},
  observed/.style={{latent, fill=black!18}},
  let/.style={{latent, double, double distance={_length(strokes.RING_GAP - strokes.LINE_WIDTH)}}},
  param/.style={{draw, rectangle, fill=white}},
  const/.style={{param}},
  input/.style={{param, fill=black!18}},
  factor/.style={{draw, rectangle, fill=black}},
  omitted/.style={{ellipse}},
  card/.style={{rectangle, rounded corners={_length(strokes.CARD_RADIUS)}}},
  bar/.style={{fill=blue!50!cyan!60!gray}},
  plate/.style={{line width={_length(strokes.PLATE_WIDTH)}}},
  line/.style={{}},
  arrow/.style={{-{{Stealth[{_HEAD}]}}}},
  bidirected/.style={{{{Stealth[{_HEAD}]}}-{{Stealth[{_HEAD}]}}}},
  cut/.style={{arrow}},
  cross/.style={{line width={_length(strokes.STOP_WIDTH)}, draw=red!80!black}},
  switch/.style={{
    -{{Bar[width={_length(strokes.STOP_LENGTH)}, line width={_length(strokes.STOP_WIDTH)}]}},
    shorten >={_length(strokes.STOP_GAP / 2)}, decorate,
    decoration={{snake, amplitude={_length(strokes.WAVE_HEIGHT)},
      segment length={_length(strokes.WAVE_LENGTH)}, pre length={_length(strokes.WAVE_LEAD)},
      post length={_length(strokes.WAVE_LEAD + strokes.STOP_GAP)}}}}}"""


_OTHER_FONTS = r"""\usepackage{fontspec} % compile with XeLaTeX or LuaLaTeX
% \setmainfont{a font that has the labels' characters}
\newcommand\needs[1]{\iffontchar\font#1 \else\errmessage{Name a font that has character #1}\fi}"""


def write_tikz(scene: Scene) -> bytes:
    if max(scene.size.real, scene.size.imag) * _SCALE > _LARGEST_PAGE:
        raise FormatError("the diagram is larger than TeX can draw: write a PDF, or draw only a part of it")
    if backwards := [c for c in scene.missing_characters if unicodedata.bidirectional(c) in ("R", "AL")]:
        raise FormatError(
            f"a TikZ diagram cannot set {backwards[0]}, which runs right to left: write an SVG or a PNG"
        )
    paper = f"paperwidth={_length(scene.size.real + 8)}, paperheight={_length(scene.size.imag + 8)}"
    lines = [
        r"\documentclass{article}",
        r"\usepackage{amsmath, amssymb, tikz}",
        *([_OTHER_FONTS] if scene.missing_characters else []),
        r"\usetikzlibrary{arrows.meta, decorations.pathmorphing, shapes.geometric}",
        rf"\usepackage[{paper}, margin=1pt]{{geometry}}",
        r"\pagestyle{empty}",
        r"\begin{document}",
        *(rf"\needs{{{ord(char)}}}%" for char in scene.missing_characters),
        r"\centering",
    ]
    return "\n".join([*lines, tikz_picture(scene), r"\end{document}", ""]).encode()


def tikz_picture(scene: Scene) -> str:
    keys, lines = _keys(scene), [r"\begin{tikzpicture}[", f"{_STYLES}]"]
    lines.append(rf"\useasboundingbox (0, 0) rectangle {_point(scene.size)};")
    for frame in scene.frames:
        style = ", ".join(["plate", *_stroke(frame.look)])
        lines += [rf"\draw[{style}] {_rectangle(frame.box)};", _text(frame.label)]
    for body, key in zip(scene.bodies, keys, strict=True):
        lines += _body(body, key)
    for connector in scene.connectors:
        lines += _connector(connector, keys)
    lines += map(_text, scene.captions)
    return "\n".join([*lines, r"\end{tikzpicture}"])


def _keys(scene: Scene) -> list[str]:
    """Distinct TikZ node names, as near to the model's names as is safe."""
    keys: dict[str, None] = {}
    for position, body in enumerate(scene.bodies):
        key = re.sub(r"[^A-Za-z0-9+]+", "-", body.node.name).strip("-+") or "node"
        keys[f"{key}_{position}" if key in keys else key] = None
    return list(keys)


def _point(point: complex, places: int = 1) -> str:
    return f"({number(point.real * _SCALE, places)}, {number(point.imag * _SCALE, places)})"


def _rectangle(box: Box) -> str:
    return f"{_point(box.corners[0])} rectangle {_point(box.corners[2])}"


def _maths(label: MathLabel) -> str:
    base = "".join(map(run_tex, (label.base, *label.after)))
    if not label.subscript:
        return f"${base or '{}'}$"
    base = f"{{{base}}}" if label.base.kind == "tex" else base
    superscript = f"^{{{label.superscript.text}}}" if label.superscript else ""
    return f"${base}_{{{''.join(map(run_tex, label.subscript))}}}{superscript}$"


def _needs_outlines(text: PlacedText) -> bool:
    """Whether it has characters that the built-in font has, but that LaTeX lacks without further packages."""
    label = text.typeset.label
    runs = (label.base, *label.after, *label.subscript, *filter(None, [label.superscript]))
    beyond = any(not (_IN_LATEX if run.kind == "word" else _ASCII).fullmatch(run_tex(run)) for run in runs)
    return beyond and not any(item.glyph.missing for item in text.typeset.glyphs)


def _outlines(text: PlacedText) -> str:
    lines = [rf"\fill % {''.join(filter(str.isprintable, str(text.typeset.label)))}"]
    for item in text.typeset.glyphs:
        steps, pen = [], 0j
        for command, points in item.glyph.outline:
            drawn = cubic_from_quadratic(pen, *points) if command == "Q" else points
            placed = [_point(text.origin + item.origin + point * item.size, 2) for point in drawn]
            *controls, end = placed or ["cycle"]
            steps.append(end if command == "M" else _step(controls, end))
            pen = points[-1] if points else pen
        lines += ["  " + " ".join(steps)] if steps else []
    return "\n".join([*lines, ";"])


def _step(controls: list[str], end: str) -> str:
    return f".. controls {' and '.join(controls)} .. {end}" if controls else f"-- {end}"


def _colour(colour: str) -> str:
    return "{{rgb,255:red,{};green,{};blue,{}}}".format(*bytes.fromhex(colour[1:]))


def _stroke(look: Look) -> list[str]:
    dash = [] if look.dash == "solid" else [f"densely {look.dash}"]
    return dash if look.colour == strokes.BLACK else [*dash, f"draw={_colour(look.colour)}"]


def _font(text: PlacedText) -> str:
    points = base_size(text.typeset.label, text.typeset.size) * _SCALE
    return next(font for least, font in _FONTS if points > least)


def _text(text: PlacedText) -> str:
    if _needs_outlines(text):
        return _outlines(text)
    place = _point(complex(text.box.centre.real, text.origin.imag))
    return rf"\node[anchor=base, font={_font(text)}] at {place} {{{_maths(text.typeset.label)}}};"


def _body(body: NodeBody, key: str) -> list[str]:
    size = body.box.size
    style = "omitted" if body.node.role == "dots" else body.node.role
    look = body.node.look
    options = [style, body.shape] if body.shape == "card" or look.shape else [style]
    options += _stroke(look) + (["double=none"] if style == "let" and body.node.small else [])
    if look.colour != strokes.BLACK or look.shape == "dot" or body.node.annotation.evidence == "soft":
        options.append(f"fill={_colour(strokes.fill_of(body))}")
    width, height = _length(size.real), _length(size.imag)
    options.append(
        f"minimum size={width}" if width == height else f"minimum width={width}, minimum height={height}"
    )
    texts, contents = body.texts, ""
    if body.node.role == "dots":
        contents = r"\rotatebox{90}{$\cdots$}" if body.node.along else r"$\cdots$"
    elif body.label and not body.remarks and not _needs_outlines(body.label):
        options += [f"font={font}"] if (font := _font(body.label)) != _FONTS[0][1] else []
        contents = _maths(texts.pop(0).typeset.label)
    # An empty box round the label keeps TeX's wider fonts from stretching the shape.
    contents = contents and rf"\makebox(0,0){{{contents}}}"
    node = rf"\node[{', '.join(options)}] ({key}) at {_point(body.box.centre)} {{{contents}}};"
    return [node, *(rf"\fill[bar] {_rectangle(bar)};" for bar in body.bars), *map(_text, texts)]


def _connector(connector: Connector, keys: list[str]) -> list[str]:
    edge = connector.edge
    steps = [f"({keys[edge.source]})"]
    for position, (_, points) in enumerate(connector.route[1:], 2):
        end = f"({keys[edge.target]})" if position == len(connector.route) else _point(points[-1])
        steps.append(_step(list(map(_point, points[:-1])), end))
    lines = [rf"\draw[{', '.join([edge.kind, *_stroke(edge.look)])}] {' '.join(steps)};"]
    for (_, start), (_, stop) in strokes.cross(connector):
        lines.append(rf"\draw[cross] {_point(start[0])} -- {_point(stop[0])};")
    return [*lines, _text(connector.label)] if connector.label else lines
