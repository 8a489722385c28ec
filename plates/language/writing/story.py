"""The generative story in sentences, and the joint distribution that it defines."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import cast

from plates.language import syntax
from plates.language.checking.dependencies import reads_of
from plates.language.printer import Printer
from plates.language.program import Declaration, Distribution, PlateIndex, Program, Reference
from plates.language.syntax import Declare, Expression, Name, Number
from plates.language.trees import walk
from plates.language.writing import notation
from plates.language.writing.latex import LatexPrinter
from plates.language.writing.maths import form, infix
from plates.language.writing.symbols import Symbols, covariance

_MOST_NUMBERS = 12  # a longer literal is described instead of shown
_MOST_NAMES = 12
_DEEPEST_LIST = 4  # LaTeX's limit

Sentence = tuple[int, str]  # its depth, and its text


def story(program: Program, latex: bool = False) -> str:
    """As plain text, or as a LaTeX fragment that needs `amsmath`."""
    teller = _LatexTeller(program) if latex else _Teller(program)
    return "\n\n".join(part for part in teller.paragraphs() if part) or "The model is empty."


def _is_bulky(expression: Expression) -> bool:
    return (
        sum(node.values.size for node in walk(expression) if isinstance(node, syntax.Numbers)) > _MOST_NUMBERS
    )


def _is_tabled(expression: Expression) -> bool:
    if isinstance(expression, syntax.Switch):
        return all(isinstance(row.result, Number | syntax.Numbers) for row in expression.rows)
    return isinstance(expression, syntax.LiteralTable) and bool(expression.parents)


class _Teller:
    printer = Printer(strict=False)
    formula = staticmethod(notation.text)
    given, product, reciprocal, ellipsis = " | ", "∏_{} ", "(1/Z)", "…"
    times, line_break = "× ", "\n"

    def __init__(self, program: Program) -> None:
        self.program = program
        self.declarations = [program.declarations[name] for name in program.order]
        self.declarations = [item for item in self.declarations if not item.implicit]
        self.chains = {plate for item in self.declarations for read in item.parents for plate, _ in read.lags}

    # The notation.

    def maths(self, text: str) -> str:
        return text

    def numbered(self, steps: Sequence[Sentence]) -> str:
        counts: list[int] = []
        lines = []
        for depth, text in steps:
            counts = [*counts, 0][: depth + 1]
            counts[-1] += 1
            lines.append(f"{'   ' * depth}{'.'.join(map(str, counts))}. {text}")
        return "\n".join(lines)

    def display(self, left: str, terms: Sequence[str]) -> str:
        return f"  {left} = " + f"\n{' ' * (len(left) + 5)}".join(
            map(" ".join, _lines(terms, 90 - len(left)))
        )

    # The content.

    def show(self, expression: Expression) -> str:
        return self.maths(self.printer.expression(expression))

    def element(self, item: Declaration) -> Reference:
        return Reference(item.name, tuple(map(PlateIndex, item.plates)))

    def elements(self, items: Sequence[Declaration]) -> str:
        return _in_prose([self.show(self.element(item)) for item in items])

    def paragraphs(self) -> Iterator[str]:
        consts = [self.constant(item) for item in self.declarations if item.role == "const"]
        params = [item for item in self.declarations if item.role == "param" and item.distribution is None]
        opening = [f"Constants: {_in_prose(consts)}."] if consts else []
        opening += [f"Parameters: {self.elements(params)}."] if params else []
        functions = [
            self.maths(self.printer.statement(own).removeprefix("let "))
            for own in self.program.functions.values()
        ]
        opening += [f"Functions: {_in_prose(functions)}."] if functions else []
        yield self.line_break.join(opening)
        unsaid = {item.name for item in params}
        told = [item for item in self.declarations if item.role != "const" and item.name not in unsaid]
        yield self.numbered(list(self.steps(told)))
        yield self.joint()
        yield self.line_break.join(map(self.guide, self.program.guides.values()))
        yield self.unknowns()

    def guide(self, item: Declaration) -> str:
        written = cast(Expression, cast(syntax.Guide, item.statement).distribution)
        return f"To approximate its posterior, draw {self.show(self.element(item))} {self.source(written, item)}."

    def constant(self, item: Declaration) -> str:
        value, element = cast(Declare, item.statement).value, self.element(item)
        if value is None or _is_bulky(value):
            return self.show(element)
        name = self.printer.expression(Name(item.name) if item.whole else element)
        return self.maths(f"{name} = {self.printer.expression(value)}")

    def steps(self, items: Sequence[Declaration]) -> Iterator[Sentence]:
        around: tuple[str, ...] = ()
        for item in items:
            for depth, index in enumerate(item.plates):
                if around[: depth + 1] != item.plates[: depth + 1]:
                    plate = self.program.plates[index]
                    size: Expression = Number(plate.size) if isinstance(plate.size, int) else Name(plate.size)
                    size = syntax.Index(size, tuple(map(Name, plate.within))) if plate.within else size
                    turn = ", in order" if index in self.chains else ""
                    yield depth, f"For each {self.show(Name(index))} of {self.show(size)}{turn}:"
            around = item.plates
            yield len(around), self.step(item)

    def step(self, item: Declaration) -> str:
        written, name = cast(Declare, item.statement), self.show(self.element(item))
        if item.role == "input":
            return f"Take {name} as given."
        if written.value is not None and item.role in ("let", "factor"):
            hidden = _is_bulky(written.value) or (item.role == "factor" and _is_tabled(written.value))
            value = f"a table{self.over(item, ' over')}" if hidden else self.show(written.value)
            return (
                f"Compute {name} as {value}."
                if item.role == "let"
                else f"Weight the outcome by {name}: {value}."
            )
        seen = ", and observe it" if item.role == "observed" else ""
        states = f" in {self.show(written.type)}" if isinstance(written.type, syntax.StateSet) else ""
        if written.distribution is None:
            return f"Choose {name}{states}{seen}."
        if item.improper and isinstance(item.distribution, Distribution):
            return f"Give {name} the improper prior {self.show(written.distribution)}{seen}."
        if item.type.kind == "ordered":
            seen = ", and sort it" + seen
        verb = "Draw the parameter" if item.role == "param" else "Draw"
        return f"{verb} {name}{states} {self.source(written.distribution, item)}{seen}."

    def source(self, node: Expression, item: Declaration) -> str:
        """Where a draw comes from."""
        cases = []
        while isinstance(node, syntax.Conditional):
            cases.append(f"{self.source(node.then, item)} if {self.show(node.test)}")
            node = node.otherwise
        if cases:
            return f"{', '.join(cases)}, and otherwise {self.source(node, item)}"
        if isinstance(node, syntax.Call) and node.name in ("p", "table"):
            what = "some distribution" if node.name == "p" else "an unknown probability table"
            return f"from {what}{self.over(item, ' that depends on')}"
        checked = (
            own for own in walk(item.distribution) if isinstance(own, Distribution) and own.span == node.span
        )
        if (
            (law := next(checked, None))
            and len(item.type.shape) > law.family.rank
            and isinstance(node, syntax.Call)
        ):
            return f"from {self.in_parts(node, law, item)}"
        if _is_tabled(node) or (_is_bulky(node) and not isinstance(node, syntax.Call)):
            return f"from a probability table{self.over(item, ' that depends on')}"
        if isinstance(node, syntax.Switch):
            return "; ".join(f"{self.source(row.result, item)} {self.case(node, row)}" for row in node.rows)
        return (
            f"from {self.show(node)}"
            if isinstance(node, syntax.Call)
            else f"with probabilities {self.show(node)}"
        )

    def in_parts(self, node: Expression, law: Distribution, item: Declaration) -> str:
        """A distribution with fewer axes than its variable. Normal(0, 1) for a vector is N(0, I)."""
        symbols = Symbols(self.program)
        written = symbols.of(law, inline=False)
        if law.family.name == "Normal" and (spread := covariance(written, item.type.shape)):
            return self.maths(self.formula(form("normal", infix(",", written.parts[0], spread))))
        return f"{self.show(node)}, each part independently"

    def case(self, node: syntax.Switch, row: syntax.SwitchRow) -> str:
        pairs = [
            (subject, state) for subject, state in zip(node.subjects, row.patterns, strict=True) if state
        ]
        tests = [
            f"{self.show(subject)} is {self.maths(self.printer.pattern(state))}" for subject, state in pairs
        ]
        return f"if {' and '.join(tests)}" if tests else "otherwise"

    def reads(self, item: Declaration) -> list[str]:
        """The variables and params that a declaration reads; one that is picked by another stands whole."""
        found = []
        for name, node in reads_of(item.distribution, item.value if item.role != "param" else None):
            parent = self.program.declarations[name]
            if parent.role != "const" and not parent.implicit:
                picked = isinstance(node, Reference) and any(
                    isinstance(part, Reference) for part in walk(*node.indices)
                )
                found.append(self.printer.expression(Reference(name) if picked else node))
        return list(dict.fromkeys(found))

    def over(self, item: Declaration, lead: str) -> str:
        reads = self.reads(item)
        return f"{lead} {_in_prose([self.maths(text) for text in reads])}" if reads else ""

    def names(self, items: Sequence[Declaration]) -> str:
        names = [self.printer.name(item.name) for item in items]
        return ", ".join(names if len(names) <= _MOST_NAMES else [*names[:3], self.ellipsis, names[-1]])

    def joint(self) -> str:
        drawn = [item for item in self.declarations if item.random or item.distribution is not None]
        held = [
            item
            for item in self.declarations
            if item.role in ("param", "input") and item.distribution is None
        ]
        parts = [item for item in self.declarations if item.distribution is not None or item.role == "factor"]
        if not drawn:
            return ""
        undirected = any(item.distribution is None for item in (*drawn, *parts))
        terms = [self.reciprocal] if undirected else []
        around: tuple[str, ...] = ()
        for item in _global_first(parts):
            reads, element = ", ".join(self.reads(item)), self.printer.expression(self.element(item))
            term = (
                f"{element}({reads})"
                if item.role == "factor"
                else f"p({element}{reads and self.given}{reads})"
            )
            continued = around if item.plates[: len(around)] == around else ()
            opened = (
                self.product.format(self.printer.name(index)) for index in item.plates[len(continued) :]
            )
            terms.append((self.times if around and not continued else "") + "".join(opened) + term)
            around = item.plates
        left = f"p({self.names(drawn)}{self.given + self.names(held) if held else ''})"
        ending = f"\nwhere {self.maths('Z')} makes it sum to 1." if undirected else ""
        return f"The joint distribution is\n{self.display(left, terms)}{ending}"

    def unknowns(self) -> str:
        """An unknown is local if it shares its plates with the observations, and so grows with the data."""
        observed = {item.plates for item in self.declarations if item.role == "observed"}
        groups: dict[str, list[Declaration]] = {"Global unknowns": [], "Local unknowns": [], "Observed": []}
        for item in self.declarations:
            beside_data = not observed or any(set(item.plates) <= set(plates) for plates in observed)
            if item.role in ("latent", "param"):
                groups["Local unknowns" if item.plates and beside_data else "Global unknowns"].append(item)
            elif item.role == "observed":
                groups["Observed"].append(item)
        return self.line_break.join(
            f"{title}: {self.elements(items)}." for title, items in groups.items() if items
        )


class _LatexTeller(_Teller):
    printer = LatexPrinter()
    formula = staticmethod(notation.latex)
    given, product, reciprocal, ellipsis = r" \mid ", r"\prod_{{{}}} ", r"\frac{1}{Z}", r"\dots"
    times, line_break = r"\times ", "\n\n"

    def maths(self, text: str) -> str:
        return f"${text}$"

    def numbered(self, steps: Sequence[Sentence]) -> str:
        lines, level = [], 0
        for depth, text in [*steps, (-1, "")]:
            depth = min(depth + 1, _DEEPEST_LIST)
            lines += [r"\begin{enumerate}"] * (depth - level) + [r"\end{enumerate}"] * (level - depth)
            lines += [rf"\item {text}"] if text else []
            level = depth
        return "\n".join(lines)

    def display(self, left: str, terms: Sequence[str]) -> str:
        body = " \\\\\n  &\\quad ".join(map(r"\, ".join, _lines(terms, 150)))
        return f"\\begin{{align*}}\n  &{left} \\\\\n  &= {body}\n\\end{{align*}}"


def _global_first(items: Sequence[Declaration]) -> list[Declaration]:
    """Terms of the same plates together, so that each product sign stands once."""
    first: dict[tuple[str, ...], int] = {}
    for item in items:
        for depth in range(len(item.plates)):
            first.setdefault(item.plates[: depth + 1], len(first))
    return sorted(
        items, key=lambda item: [first[item.plates[: depth + 1]] for depth in range(len(item.plates))]
    )


def _lines(terms: Sequence[str], width: int) -> list[list[str]]:
    lines: list[list[str]] = [[]]
    for term in terms:
        if lines[-1] and sum(map(len, lines[-1])) + len(lines[-1]) + len(term) > max(width, 40):
            lines.append([])
        lines[-1].append(term)
    return lines


def _in_prose(items: Sequence[str]) -> str:
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)
