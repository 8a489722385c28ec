"""Writes a derivation out, once for both plain text and LaTeX."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from plates.answers.display.numbers import count_text
from plates.language.writing.latex import LatexPrinter
from plates.runtime.arrays import Array

if TYPE_CHECKING:
    from plates.answers.derivation import Derivation, WrittenStep


_SHOWN_CELLS = 32  # a larger table's numbers are left out
_LISTED = 24  # names or factors in one line
_VERBS = {
    "sum": "Sum out",
    "max": "Maximise over",
    "integrate": "Integrate out",
    "chain": "Pass along the chain of",
    "plate": "Plate",
}
_LATEX = LatexPrinter()

Line = tuple[int, str]  # depth, and content


@dataclass(frozen=True, eq=False)
class WrittenFactor:
    """A factor as it is written: `f(A, B)`, or `P(B | A)` when it has `given` variables.

    An observed argument carries its state, as in `"A = yes"`. Two that look alike are still two factors.
    """

    name: str
    scope: tuple[str, ...] = ()
    given: tuple[str, ...] = ()

    def __str__(self) -> str:
        given = f" | {', '.join(self.given)}" if self.given else ""
        return f"{self.name}({', '.join(self.scope)}{given})" if self.scope or self.given else self.name


class _Text:
    """The notation of plain text."""

    times, gap, given, ellipsis = " ", "   ", " | ", "…"

    def words(self, text: str) -> str:
        return text

    def name(self, text: str) -> str:
        return text

    def factor(self, factor: WrittenFactor) -> str:
        return str(factor)

    def operator(self, kind: str, names: Sequence[str]) -> str:
        if kind == "integrate":
            return f"∫ d({self.names(names)}) "
        under = self.names(names) if len(names) < 2 else f"{{{self.names(names)}}}"
        return {"max": "max", "plate": "Π"}.get(kind, "Σ") + (f"_{under} " if under else " ")

    def number(self, text: str) -> str:
        return text

    def array(self, array: Array) -> str:
        return f"[{', '.join(map(self.array, array))}]" if np.ndim(array) else self.number(f"{array:.6g}")

    def listed(self, items: Sequence[str], separator: str = ", ") -> str:
        if len(items) > _LISTED:
            items = [*items[: _LISTED - 4], self.ellipsis, *items[-2:]]
        return separator.join(items)

    def names(self, names: Sequence[str]) -> str:
        return self.listed([self.name(name) for name in names])

    def product(self, factors: Sequence[WrittenFactor]) -> str:
        return self.listed([self.factor(factor) for factor in factors], self.times) or "1"


class _Tex(_Text):
    times, gap, given, ellipsis = r"\,", r"\quad ", r" \mid ", r"\dots "

    def words(self, text: str) -> str:
        return _LATEX.word(text)

    def name(self, text: str) -> str:
        if indexed := re.fullmatch(r"(\w+)\[([\w ,+-]+)\]", text):
            indices = re.sub(r"\w+", lambda index: self.name(index[0]), indexed[2])
            return f"{{{self.name(indexed[1])}}}_{{{indices}}}"
        if " = " in text:
            return " = ".join(map(self.name, text.split(" = ")))
        return text if re.fullmatch("[0-9]+", text) else _LATEX.name(text)

    def factor(self, factor: WrittenFactor) -> str:
        arguments = self.names(factor.scope) + (self.given + self.names(factor.given) if factor.given else "")
        return self.name(factor.name) + (f"({arguments})" if arguments else "")

    def operator(self, kind: str, names: Sequence[str]) -> str:
        sign = {"max": r"\max", "integrate": r"\int", "plate": r"\prod"}.get(kind, r"\sum")
        return f"{sign}_{{{self.names(names)}}} "

    def number(self, text: str) -> str:
        return re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", text).replace("inf", r"\infty")

    def array(self, array: Array) -> str:
        if np.ndim(array) > 2:
            return rf"\left[{', '.join(map(self.array, array))}\right]"
        if np.ndim(array) != 2 or array.shape[1] > 10:  # amsmath's matrices have at most ten columns
            return super().array(array)
        rows = r" \\ ".join(" & ".join(map(self.array, row)) for row in array)
        return rf"\begin{{bmatrix}} {rows} \end{{bmatrix}}"


def as_text(derivation: Derivation) -> str:
    return "\n".join("   " * depth + content for depth, content in _lines(derivation, _Text()))


def as_latex(derivation: Derivation) -> str:
    rows = ["& " + r"\quad " * depth + content for depth, content in _lines(derivation, _Tex()) if content]
    return "\\begin{aligned}\n" + " \\\\\n".join(rows) + "\n\\end{aligned}"


def _lines(derivation: Derivation, style: _Text) -> Iterator[Line]:
    yield from _opening(derivation, style)
    for number, step in enumerate(derivation.steps, 1):
        yield 0, ""
        yield from _step(number, step, style)
    yield 0, ""
    yield from _normalisation(derivation, style)
    yield from _costs(derivation, style)
    for note in derivation.notes:
        yield 0, style.words(note)


def _question(derivation: Derivation, asked: tuple[str, ...] = ()) -> WrittenFactor:
    given = tuple(f"{name} = {state}" for name, state in derivation.evidence.items())
    return WrittenFactor("P", asked or derivation.targets, given + derivation.given)


def _normaliser(derivation: Derivation) -> str:
    """Z, unless a variable has that name."""
    return "Z'" if "Z" in (*derivation.targets, *derivation.evidence, *derivation.order) else "Z"


def _opening(derivation: Derivation, style: _Text) -> Iterator[Line]:
    targets = derivation.unknowns or derivation.targets
    line = style.factor(_question(derivation, targets)) if targets else _normaliser(derivation)
    if derivation.factors:
        hidden: dict[str, list[str]] = {}
        for step in derivation.steps:
            asked = step.variable in targets or step.variable.partition("[")[0] in targets
            if step.kind != "plate" and not asked:
                hidden.setdefault(step.kind, []).append(step.variable)
        operators = "".join(style.operator(kind, names) for kind, names in reversed(hidden.items()))
        line += f" = {f'(1/{_normaliser(derivation)}) ' * bool(targets)}{operators}{style.product(derivation.factors)}"
    yield 0, line
    if any(step.kind in ("plate", "chain") for step in derivation.steps):
        yield 0, style.words("A factor with indices stands for its product over them.")
    if derivation.dropped:
        yield 0, style.words("Left out, as their tables sum to 1: ") + style.names(derivation.dropped)


def _numbers(array: Array | None, style: _Text) -> str:
    return "" if array is None or array.size > _SHOWN_CELLS else f" = {style.array(array)}"


def _step(number: int, step: WrittenStep, style: _Text) -> Iterator[Line]:
    heading = style.words(f"{number}. {_VERBS[step.kind]}")
    if step.variable and step.kind != "plate":
        heading += style.words(" ") + style.name(step.variable)
    if step.note:
        heading += style.words(f"{':' if step.kind == 'plate' else ','} {step.note}")
    if step.cells and step.cells > 1:
        heading += style.gap + style.words(f"({count_text(step.cells)} entries)")
    yield 0, heading
    message = style.factor(WrittenFactor(message_name(number), step.message_scope))
    operator = style.operator(step.kind, [step.variable])
    if step.kind in ("plate", "chain"):
        if step.factors:
            yield 1, f"{message} = {operator}{style.product(step.factors)}"
    elif step.factors or step.scope:
        psi = style.factor(WrittenFactor(f"ψ{number}", step.scope))
        if step.factors:
            yield 1, f"{psi} = {style.product(step.factors)}{_numbers(step.product, style)}"
        yield 1, f"{message} = {operator}{psi}{_numbers(step.message, style)}"


def _normalisation(derivation: Derivation, style: _Text) -> Iterator[Line]:
    question, z = style.factor(_question(derivation)), _normaliser(derivation)
    value = "" if derivation.log_z is None else f" = {style.number(_exp_text(derivation.log_z))}"
    if not derivation.targets:
        yield 0, z + (f" = {style.product(derivation.remaining)}" if derivation.remaining else "") + value
    elif derivation.remaining:
        left = style.factor(WrittenFactor("ψ", derivation.targets))
        yield 0, style.words("Normalise")
        yield 1, f"{left} = {style.product(derivation.remaining)}{_numbers(derivation.unnormalised, style)}"
        yield 1, f"{z} = {style.operator('sum', derivation.targets)}{left}{value}"
        yield 1, f"{question} = {left} / {z}{_numbers(derivation.posterior, style)}"
    elif value:
        yield 0, z + value
    posterior = derivation.posterior
    if posterior is not None and derivation.states and posterior.size <= _SHOWN_CELLS:
        cases = product(
            *[[f"{name} = {state}" for state in derivation.states[name]] for name in derivation.targets]
        )
        for case, probability in zip(cases, posterior.flat, strict=True):
            yield 2, f"{style.names(case)}:{style.gap}{style.array(probability)}"
    if derivation.result:
        yield 0, f"{question} = {style.words(derivation.result)}"


def _costs(derivation: Derivation, style: _Text) -> Iterator[Line]:
    def cost(title: str, order: Sequence[str], largest: int, work: int) -> Line:
        entries = f": the largest ψ has {count_text(largest)} entries, and all have {count_text(work)}"
        return 0, style.words(title) + style.names(order) + style.words(entries)

    if derivation.largest > 1:
        yield 0, ""
        yield cost("Order ", derivation.order, derivation.largest, derivation.work)
    if (best := derivation.best) and best.work < derivation.work:
        yield cost("Best order found ", best.order, best.largest, best.work)
    elif best:
        yield 0, style.words("This is also the best order found.")


def _exp_text(log: float) -> str:
    """exp(log) to six figures, also where a float could not hold it."""
    if abs(log) < 700 or not math.isfinite(log):
        return f"{np.exp(log):.6g}"
    power, fraction = divmod(log / math.log(10), 1)
    return f"{10**fraction:.6g}e{power:+.0f}"


def message_name(number: int) -> str:
    return f"τ{number}"
