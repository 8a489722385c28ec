"""A program's `draw` statements, and the label of each name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from plates.diagram.figure.math_labels import MathLabel, TextRun, label_for, run_for, word
from plates.diagram.figure.safe_tex import checked_tex, has_subscript
from plates.errors import ModelError
from plates.language.program import Plate, Program, Reference
from plates.language.syntax import Call, Conditional, DrawAs, DrawAt, DrawEdge, DrawHide, Expression
from plates.language.trees import children, flatten


class Styling:
    def __init__(self, program: Program) -> None:
        self._program = program
        statements = [statement for statement, _ in flatten(program.statements)]
        self._tex = {s.name: checked_tex(s.name, s.tex) for s in statements if isinstance(s, DrawAs)}
        self.hidden = {s.name for s in statements if isinstance(s, DrawHide)}
        self.edges = [s for s in statements if isinstance(s, DrawEdge)]
        pins = (s for s in statements if isinstance(s, DrawAt) and s.name not in self.hidden)
        self.pins = {s.name: (s.column, s.row) for s in pins}
        self._uses = Counter(label_for(name) for name in program.declarations)
        pinned: dict[tuple[int, int], str] = {}
        for name, cell in self.pins.items():
            if (other := pinned.setdefault(cell, name)) != name:
                raise ModelError(
                    f"{other} and {name} are both drawn at {cell}: give each its own column and row"
                )

    def drawn_names(self) -> list[str]:
        """Every declaration but the parameters behind `table(…)` and the constants that are only sizes."""
        declarations = self._program.declarations.values()
        sizes = set(self._program.sizes)
        read = sizes | {parent.name for d in declarations for parent in d.parents}
        left_out = {d.name for d in declarations if d.role == "const" and d.name in read}
        left_out -= {*self.pins, *(end for edge in self.edges for end in (edge.source, edge.target))}
        for declaration in declarations if left_out else ():
            left_out -= set(_used_as_values(declaration.distribution or declaration.value, sizes))
        return [d.name for d in declarations if not d.implicit and d.name not in left_out]

    def label(self, name: str, subscripts: list[tuple[TextRun, ...]], required: bool = False) -> MathLabel:
        """TeX with its own subscript is complete, unless more are `required` to tell copies apart."""
        if name in self._tex:
            label = MathLabel(TextRun("tex", self._tex[name], name))
            return label if has_subscript(self._tex[name]) and not required else label.indexed(subscripts)
        label = label_for(name)
        ambiguous = name in self._program.declarations and self._uses[label] > 1  # as `x1` and `x_1` are
        return (word(name) if ambiguous else label).indexed(subscripts)

    def index(self, plate: str) -> TextRun:
        return TextRun("tex", self._tex[plate], plate) if plate in self._tex else run_for(plate)

    def size(self, plate: Plate) -> MathLabel:
        return self.label(str(plate.size), [(self.index(outer),) for outer in plate.within])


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
