"""A standalone LaTeX document with named nodes and styles, made to be edited or pasted into a paper."""

from __future__ import annotations

import re

from plates.diagram import strokes
from plates.diagram.figure.math_labels import MathLabel, TextRun, maths_tex
from plates.diagram.geometry import Box, number
from plates.diagram.scene import Connector, NodeBody, PlacedText, Scene
from plates.diagram.typeset import base_size
from plates.errors import FormatError
from plates.language.writing.lettering import escaped

_SCALE = 10 / 18  # points for each pixel: a node's label comes out at the usual 10 points
_LARGEST_PAGE = 16_000  # points
# Each font, and the size in points above which it is used.
_FONTS = ((9.5, r"\normalsize"), (7.5, r"\footnotesize"), (6, r"\scriptsize"), (0, r"\tiny"))


def _length(pixels: float) -> str:
    return f"{number(pixels * _SCALE)}pt"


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
  arrow/.style={{-{{Stealth[length={_length(strokes.ARROW_LENGTH)}, width={_length(strokes.ARROW_WIDTH)}]}}}},
  switch/.style={{
    -{{Bar[width={_length(strokes.STOP_LENGTH)}, line width={_length(strokes.STOP_WIDTH)}]}},
    shorten >={_length(strokes.STOP_GAP / 2)}, decorate,
    decoration={{snake, amplitude={_length(strokes.WAVE_HEIGHT)},
      segment length={_length(strokes.WAVE_LENGTH)}, pre length={_length(strokes.WAVE_LEAD)},
      post length={_length(strokes.WAVE_LEAD + strokes.STOP_GAP)}}}}}"""


def write_tikz(scene: Scene) -> bytes:
    if max(scene.size.real, scene.size.imag) * _SCALE > _LARGEST_PAGE:
        raise FormatError("the diagram is larger than TeX can draw: write a PDF, or draw only a part of it")
    keys = _keys(scene)
    paper = f"paperwidth={_length(scene.size.real + 8)}, paperheight={_length(scene.size.imag + 8)}"
    lines = [
        r"\documentclass{article}",
        r"\usepackage{amsmath, amssymb, tikz}",
        r"\usetikzlibrary{arrows.meta, decorations.pathmorphing, shapes.geometric}",
        rf"\usepackage[{paper}, margin=1pt]{{geometry}}",
        r"\pagestyle{empty}",
        r"\begin{document}",
        r"\centering",
        r"\begin{tikzpicture}[",
        f"{_STYLES}]",
    ]
    for frame in scene.frames:
        lines += [rf"\draw[plate] {_rectangle(frame.box)};", _text(frame.label)]
    for body, key in zip(scene.bodies, keys, strict=True):
        lines += _body(body, key)
    lines += [_connector(connector, keys) for connector in scene.connectors]
    return "\n".join([*lines, r"\end{tikzpicture}", r"\end{document}", ""]).encode()


def _keys(scene: Scene) -> list[str]:
    """Distinct TikZ node names, as near to the model's names as is safe."""
    keys: dict[str, None] = {}
    for position, body in enumerate(scene.bodies):
        key = re.sub(r"[^A-Za-z0-9+]+", "-", body.node.name).strip("-+") or "node"
        keys[f"{key}_{position}" if key in keys else key] = None
    return list(keys)


def _point(point: complex) -> str:
    return f"({number(point.real * _SCALE, 1)}, {number(point.imag * _SCALE, 1)})"


def _rectangle(box: Box) -> str:
    return f"{_point(box.corners[0])} rectangle {_point(box.corners[2])}"


def _run(run: TextRun) -> str:
    if run.kind == "word":
        return rf"\text{{{escaped(run.text)}}}"
    return maths_tex(run.text) if run.kind == "maths" else run.text


def _maths(label: MathLabel) -> str:
    if not label.subscript:
        return f"${_run(label.base) or '{}'}$"
    base = f"{{{label.base.text}}}" if label.base.kind == "tex" else _run(label.base)
    return f"${base}_{{{''.join(map(_run, label.subscript))}}}$"


def _font(text: PlacedText) -> str:
    points = base_size(text.typeset.label, text.typeset.size) * _SCALE
    return next(font for least, font in _FONTS if points > least)


def _text(text: PlacedText) -> str:
    place = _point(complex(text.box.centre.real, text.origin.imag))
    return rf"\node[anchor=base, font={_font(text)}] at {place} {{{_maths(text.typeset.label)}}};"


def _body(body: NodeBody, key: str) -> list[str]:
    size = body.box.size
    style = "omitted" if body.node.role == "dots" else body.node.role
    options = [style, "card"] if body.shape == "card" else [style]
    width, height = _length(size.real), _length(size.imag)
    options.append(
        f"minimum size={width}" if width == height else f"minimum width={width}, minimum height={height}"
    )
    texts, contents = body.texts, ""
    if body.node.role == "dots":
        contents = r"\rotatebox{90}{$\cdots$}" if body.node.along else r"$\cdots$"
    elif body.label and not body.remarks:
        options += [f"font={font}"] if (font := _font(body.label)) != _FONTS[0][1] else []
        contents = _maths(texts.pop(0).typeset.label)
    # An empty box round the label keeps TeX's wider fonts from stretching the shape.
    contents = contents and rf"\makebox(0,0){{{contents}}}"
    node = rf"\node[{', '.join(options)}] ({key}) at {_point(body.box.centre)} {{{contents}}};"
    return [node, *(rf"\fill[bar] {_rectangle(bar)};" for bar in body.bars), *map(_text, texts)]


def _connector(connector: Connector, keys: list[str]) -> str:
    edge = connector.edge
    style = edge.kind if edge.style == "solid" else f"{edge.kind}, densely {edge.style}"
    steps = [f"({keys[edge.source]})"]
    for position, (_, points) in enumerate(connector.route[1:], 2):
        end = f"({keys[edge.target]})" if position == len(connector.route) else _point(points[-1])
        controls = " and ".join(map(_point, points[:-1]))
        steps.append(f".. controls {controls} .. {end}" if controls else f"-- {end}")
    return rf"\draw[{style}] {' '.join(steps)};"
