"""A program's `draw` statements, and the label of each name."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from plates import limits
from plates.diagram.figure.figure import PLAIN, Look
from plates.diagram.figure.math_labels import MathLabel, TextRun, label_for, plain_text, run_for, word
from plates.diagram.figure.safe_tex import checked_tex
from plates.diagram.figure.tex_labels import Index, tex_label
from plates.language.graphs import postorder
from plates.language.program import Plate, Program, Reference
from plates.language.syntax import Call, Conditional, Draw, DrawTarget, Expression
from plates.language.trees import children, flatten
from plates.language.words import COLOURS, DASHES, SHAPES

Settings = dict[str, Any]
_SETTINGS: dict[str, tuple[str, Any]] = {  # what each bare word sets; any other sets itself
    **{dash: ("dash", dash) for dash in DASHES},
    **{shape: ("shape", shape) for shape in SHAPES},
    **{name: ("colour", colour) for name, colour in COLOURS.items()},
    **{side: ("across", place) for place, side in enumerate(("left", "right"))},
    **{side: ("down", place) for place, side in enumerate(("top", "bottom"))},
}
ROLES = ("latent", "observed", "let", "input", "param", "const", "factor")  # merged nodes take the first


class DrawnEdge(NamedTuple):
    source: DrawTarget
    arrow: str
    target: DrawTarget
    settings: Settings


class Styling:
    """`merged` maps each name that is drawn as one with others to the name that stands for them all."""

    def __init__(self, program: Program) -> None:
        self._program = program
        statements = [s for s, _ in flatten(program.statements) if isinstance(s, Draw)]
        self.merged: dict[str, str] = {}
        for statement in statements:
            if statement.merges:
                self._merge([self.node(target.name) for target in statement.targets])
        self.settings: dict[str, Settings] = defaultdict(dict)  # of each node, plate index and size
        self.panels: dict[str, list[str]] = {}  # each caption, in order, and the nodes named for it
        self.edges: list[DrawnEdge] = []
        for statement in statements:
            settings = _settings(statement)
            names = [] if statement.arrow else [self.node(target.name) for target in statement.targets]
            pairs = product(statement.targets, statement.ends)
            self.edges += [DrawnEdge(source, statement.arrow, target, settings) for source, target in pairs]
            for name in names:
                self.settings[name] |= settings
            if "panel" in settings:
                self.panels.setdefault(settings["panel"], []).extend(names)
        self.edges[:0] = _guide_edges(program, self.settings)
        self.hidden = {name for name, settings in self.settings.items() if "hide" in settings}
        self._uses = Counter(label_for(name) for name in program.declarations)

    def _merge(self, names: list[str]) -> None:
        first = min(names, key=lambda name: ROLES.index(self._program.declarations[name].role))
        members = [*names, *(member for member, node in self.merged.items() if node in names)]
        self.merged |= dict.fromkeys(members, first)

    def node(self, name: str) -> str:
        return self.merged.get(name, name)

    def drawn_names(self) -> list[str]:
        """Every declaration but the tables behind `table(…)` and factors, and constants that are only sizes."""
        declarations = self._program.declarations.values()
        sizes = set(self._program.sizes)
        read = sizes | {parent.name for d in declarations for parent in d.parents}
        left_out = {d.name for d in declarations if d.role == "const" and d.name in read}
        left_out -= {name for name, settings in self.settings.items() if settings.keys() - {"as"}}
        left_out -= {*self.merged, *(end.name for edge in self.edges for end in (edge.source, edge.target))}
        for declaration in declarations if left_out else ():
            used = set(_used_as_values(declaration.distribution or declaration.value, sizes))
            left_out -= {name for name in used if declaration.role != "factor" or not self._is_table(name)}
        return [d.name for d in declarations if not d.implicit and d.name not in left_out]

    def _is_table(self, name: str) -> bool:
        """Whether it is an array that no `draw` statement names."""
        return bool(self._program.declarations[name].type.shape) and not self.settings[name]

    def label(self, name: str, indices: Mapping[str, Index], expanded: Mapping[str, int | None]) -> MathLabel:
        if (tex := self.settings[name].get("as")) is not None:
            return tex_label(plain_text(tex) if name in self.merged else name, tex, indices, expanded)
        if caption := self.settings[name].get("caption"):
            return word(" ".join(caption.split())[: limits.diagram_label]).indexed(indices.values())
        label = label_for(name)
        ambiguous = name in self._program.declarations and self._uses[label] > 1  # as `x1` and `x_1` are
        return (word(name) if ambiguous else label).indexed(indices.values())

    def index(self, plate: str) -> TextRun:
        tex = self.settings[plate].get("as")
        return run_for(plate) if tex is None else TextRun("tex", tex, plate)

    def size(self, plate: Plate) -> MathLabel:
        return self.label(str(plate.size), {outer: (self.index(outer),) for outer in plate.within}, {})


def _guide_edges(program: Program, settings: Mapping[str, Settings]) -> Iterator[DrawnEdge]:
    """Dashed, from what each guide reads. A hidden `let` passes on what it reads."""
    passing = {
        name: item.parent_names if item.role == "let" and "hide" in settings.get(name, ()) else []
        for name, item in program.declarations.items()
    }
    for name, guide in program.guides.items():
        for read in postorder(guide.parent_names, passing):
            yield DrawnEdge(DrawTarget(read), "->", DrawTarget(name), {"dash": "dashed"})


def _settings(statement: Draw) -> Settings:
    settings: Settings = {}
    for option in statement.options:
        key, value = _SETTINGS.get(option.word, (option.word.replace("color", "colour"), option.argument))
        settings[key] = value
    if "as" in settings:
        subject = statement.targets[0].name + (f" {statement.arrow} …" if statement.arrow else "")
        settings["as"] = checked_tex(f"draw {subject} as", settings["as"])
    return settings


def look_of(settings: Settings, before: Look = PLAIN) -> Look:
    return replace(before, **{key: settings[key] for key in ("dash", "colour", "shape") if key in settings})


def _used_as_values(definition: Expression | None, sizes: set[str]) -> Iterator[str]:
    """The names in it, but for the arguments of `zeros(K)`, and sizes in subscripts and conditions."""
    pending = [(definition, False)] if definition else []
    while pending:
        node, counting = pending.pop()
        if isinstance(node, Reference) and not (counting and node.name in sizes):
            yield node.name
        if not (isinstance(node, Call) and node.name in ("zeros", "ones", "eye")):
            test = node.test if isinstance(node, Conditional) else None
            counting = counting or isinstance(node, Reference)
            pending += [(child, counting or child is test) for child in children(node)]
