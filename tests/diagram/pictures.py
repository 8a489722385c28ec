"""Reads a diagram back from its SVG alone, and finds whatever is geometrically wrong with it."""

import re
import xml.etree.ElementTree as ET
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from docs.make_gallery import EXAMPLES
from plates.data.bind import bind
from plates.diagram.render import render
from plates.language.checking.checker import check
from plates.language.parsing.parser import parse_statements


def bound_of(text):
    return bind(check(parse_statements(text)))


def example(name):
    return (EXAMPLES / f"{name}.plate").read_text(encoding="utf-8")


def picture(text, **options):
    rendered = render(bound_of(text), "svg", **options)
    return Picture(rendered.content, rendered.notes)


@dataclass
class Shape:
    tag: str
    centre: complex
    half: complex

    @classmethod
    def of(cls, element):
        tag, value = element.tag.split("}")[1], lambda key: float(element.get(key))
        if tag == "path":
            return replace(cls.around(path_points(element.get("d"))), tag="diamond")
        if tag == "rect":
            half = complex(value("width"), value("height")) / 2
            return cls(tag, complex(value("x"), value("y")) + half, half)
        half = value("r") * (1 + 1j) if tag == "circle" else complex(value("rx"), value("ry"))
        return cls(tag, complex(value("cx"), value("cy")), half)

    @classmethod
    def around(cls, points):
        low, high = (complex(end(points.real), end(points.imag)) for end in (np.min, np.max))
        return cls("rect", (low + high) / 2, (high - low) / 2)

    def contains(self, points, margin=0.0):
        offset = points - self.centre
        x, y = abs(offset.real) / (self.half.real + margin), abs(offset.imag) / (self.half.imag + margin)
        return {"rect": np.maximum, "diamond": np.add}.get(self.tag, np.hypot)(x, y) < 1

    @property
    def rim(self):
        circle = np.exp(2j * np.pi * np.arange(160) / 160)
        if self.tag == "rect":
            circle /= np.maximum(abs(circle.real), abs(circle.imag))
        if self.tag == "diamond":
            circle /= abs(circle.real) + abs(circle.imag)
        return self.centre + circle.real * self.half.real + 1j * circle.imag * self.half.imag

    def meets(self, other):
        return self.contains(other.rim).any() or other.contains(self.rim).any() or self.centre == other.centre


def path_points(data):
    """Points along an SVG path of M, L, H, V, Q, C and Z commands, absolute or relative."""
    pen = opening = 0j
    found = []
    for command, arguments in re.findall(r"([A-Za-z])([^A-Za-z]*)", data):
        numbers = [float(number) for number in arguments.split()]
        points = np.array(list(map(complex, numbers[::2], numbers[1::2]))) + (pen if command.islower() else 0)
        curve = np.array([pen, *points] if numbers else [pen, opening])
        pen = curve[-1]
        if command in "Mm":
            opening = pen
            continue
        t = np.linspace(0, 1, int(abs(np.diff(curve)).sum() / 1.5) + 2)
        curve = curve[:, None]
        while len(curve) > 1:
            curve = curve[:-1] * (1 - t) + curve[1:] * t
        found.append(curve[0])
    return np.concatenate(found)


def _labels(group):
    return [path_points(part.get("d")) for part in group if part.get("class") == "label" and part.get("d")]


class Picture:
    def __init__(self, svg, notes=()):
        self.root, self.notes = ET.fromstring(svg), notes
        groups = [(group.get("class").split(), group) for group in self.root.findall("{*}g")]
        self._nodes = {group.get("data-name"): group for kinds, group in groups if kinds[0] == "node"}
        self._plates = [group for kinds, group in groups if kinds[0] == "plate"]
        self._edges = [group for kinds, group in groups if kinds[0] == "edge"]
        self.nodes = {name: Shape.of(group[0]) for name, group in self._nodes.items()}
        self.roles = {name: group.get("class").split()[1] for name, group in self._nodes.items()}
        self.dots = {
            group.get("data-name"): Shape.of(group[0]) for kinds, group in groups if kinds[0] == "dots"
        }
        self.plates = [(group.get("data-name"), Shape.of(group[0])) for group in self._plates]
        self.edges = sorted((group.get("data-from"), group.get("data-to")) for group in self._edges)
        switches = [group for group in self._edges if group.get("class") == "edge switch"]
        self.switches = sorted((group.get("data-from"), group.get("data-to")) for group in switches)

    def edges_between(self, source, target):
        return [
            group
            for group in self._edges
            if (group.get("data-from"), group.get("data-to")) == (source, target)
        ]

    def crossings(self):
        """The pairs of edges that come within a pixel of each other, away from their ends."""
        lines = [path_points(group[0].get("d"))[6:-6] for group in self._edges]
        return sum(abs(a[:, None] - b).min() < 1.1 for a, b in combinations(lines, 2))

    def plates_of(self, name):
        return {index for index, plate in self.plates if plate.contains(self.nodes[name].rim).all()}

    def faults(self, program):
        found = [*self._overlaps(), *self._strays()]
        drawn = {index for index, _ in self.plates}
        for name in self.nodes:
            declared = re.sub(r"^factor\(|\[.*|\)$", "", name)
            if self.plates_of(name) != drawn.intersection(program.declarations[declared].plates):
                found.append(f"{name} is in the plates {self.plates_of(name)}")
        return found

    def _overlaps(self):
        boxes = {f"label {k}": Shape.around(_labels(group)[0]) for k, group in enumerate(self._plates)}
        for k, (index, plate) in enumerate(self.plates):
            if not plate.contains(boxes[f"label {k}"].rim).all():
                yield f"the label of {index} is outside it"
        for name, group in self._nodes.items():
            for label in _labels(group):
                if self.roles[name] == "factor" or abs(self.nodes[name].half) < 10:
                    boxes[f"caption {name}"] = Shape.around(label)
                elif not self.nodes[name].contains(label).all():
                    yield f"the label of {name} spills out"
        for k, group in enumerate(self._edges):
            boxes |= {f"edge label {k}": Shape.around(label) for label in _labels(group)}
        shapes = {**self.nodes, **self.dots, **boxes}
        for (a, first), (b, second) in combinations(shapes.items(), 2):
            if abs(first.centre - second.centre) < abs(first.half) + abs(second.half) and first.meets(second):
                yield f"{a} overlaps {b}"
        for index, plate in self.plates:
            for name, shape in shapes.items():
                if plate.contains(shape.rim, 1).any() and not plate.contains(shape.rim, -1).all():
                    yield f"the border of {index} cuts {name}"
        for group in self._edges:
            ends, points = (group.get("data-from"), group.get("data-to")), path_points(group[0].get("d"))
            for name, shape in shapes.items():
                if name not in ends and shape.contains(points, 0.6).any():
                    yield f"the edge {ends} crosses {name}"
            for name, point, reach in (
                (ends[0], points[0], 10 if "bidirected" in group.get("class") else 1.5),
                (ends[1], points[-1], 10),
            ):
                if name in self.nodes and not self.nodes[name].contains(point, reach):
                    yield f"the edge {ends} stops short of {name}"

    def _strays(self):
        *_, width, height = map(float, self.root.get("viewBox").split())
        page = Shape("rect", complex(width, height) / 2, complex(width, height) / 2)
        for group in self.root.findall("{*}g"):
            for part in group:
                if not part.tag.endswith(("title", "text")):
                    points = path_points(part.get("d")) if part.get("d") else Shape.of(part).rim
                    if not page.contains(points, -1).all():
                        yield f"{group.attrib} is clipped"


def faults_of(text, **options):
    bound = bound_of(text)
    return Picture(render(bound, "svg", **options).content).faults(bound.program)
