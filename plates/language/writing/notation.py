"""Formulas as plain text and as LaTeX that both pdflatex and MathJax accept. Users' text stays text."""

from __future__ import annotations

import re
from collections.abc import Iterable

from plates.language.writing.latex import LatexPrinter
from plates.language.writing.maths import Math, coefficient, times

BREAK = "\n"  # stands in a written formula wherever a line may end
_LOOSE, _RELATION, _ADD, _OPEN, _TIMES, _POWER, _ATOM = range(7)  # how tightly a form binds
_LONG = 40  # characters of a list of arguments in which a line may end
_LATEX = LatexPrinter()

# For each kind: its text, its LaTeX, how tightly it binds, and how tightly its parts must.
FORMS = {
    "dots": ("…", r"\dots ", _ATOM, _LOOSE),
    "identity": ("I", "I", _ATOM, _LOOSE),
    "call": ("{}({})", "{}({})", _ATOM, _LOOSE),
    "sqrt": ("sqrt({})", r"\sqrt{{{}}}", _ATOM, _LOOSE),
    "log": ("log {}", r"\log {}", _OPEN, _OPEN),
    "transpose": ("{}ᵀ", r"{}^{{\top}}", _POWER, _ATOM),
    "inverse": ("{}⁻¹", "{}^{{-1}}", _POWER, _ATOM),
    "norm": ("‖{}‖²", r"\|{}\|^{{2}}", _POWER, _LOOSE),
    "expectation": ("E[{}]", r"\mathbb{{E}}\left[{}\right]", _ATOM, _LOOSE),
    "indicator": ("1[{}]", r"\mathbf{{1}}[{}]", _ATOM, _LOOSE),
    "normal": ("N({})", r"\mathcal{{N}}({})", _ATOM, _LOOSE),
    "not": ("not {}", r"\lnot {}", _RELATION, _ATOM),
    "determinant": ("|{}|", "|{}|", _ATOM, _LOOSE),
    "beside": ("{} \n× {}", "{} \n\\times {}", _OPEN, _OPEN),
    "set": ("{{{}}}", r"\{{{}\}}", _ATOM, _LOOSE),
    "new": ("{}′", r"{}^{{\mathrm{{new}}}}", _POWER, _ATOM),
    "best": ("{}*", "{}^{{*}}", _POWER, _ATOM),
}
_OPERATORS = {
    **{",": ",", "|": r"\mid", "=": "=", "≠": r"\ne", "≤": r"\le", "≥": r"\ge", "<": "<", ">": ">"},
    **{"∝": r"\propto", "←": r"\leftarrow", "∈": r"\in", "~": r"\sim", "%": r"\bmod", ":": "{:}"},
    **{"and": r"\land", "or": r"\lor", "is": r"\text{ is }", "–": "{-}", "×": r"\times"},
}
_BIG = {
    "sum": ("Σ", r"\sum"),
    "product": ("Π", r"\prod"),
    "max": ("max", r"\max"),
    "argmax": ("argmax", r"\operatorname*{arg\,max}"),
    "integral": ("∫", r"\int"),
}
TALL = re.compile(r"\\(?:sum|prod|int|frac|max|operatorname\*|begin)")


def text(node: Math) -> str:
    return flat(written(node, False))


def latex(node: Math) -> str:
    return flat(written(node, True))


def flat(formula: str) -> str:
    return formula.replace(BREAK, "")


def words(plain: str, tex: bool) -> str:
    """MathJax does not read the escapes of _ # % & inside `\\text`, so those stand outside it."""
    if not tex:
        return plain.replace(BREAK, " ")
    return "".join(
        f"\\{run}" if run in "_#%&" else _LATEX.word(run) for run in re.findall("[_#%&]|[^_#%&]+", plain)
    )


def written(node: Math, tex: bool, context: int = _LOOSE) -> str:
    """In brackets if it binds more loosely than its context needs."""
    formula, binding = _written(node, tex)
    if binding >= context:
        return formula
    return rf"\Bigl({formula}\Bigr)" if tex and TALL.search(formula) else f"({formula})"


def _written(node: Math, tex: bool) -> tuple[str, int]:
    def tight(part: Math, context: int = _LOOSE) -> str:
        return flat(written(part, tex, context))

    parts, label = node.parts, node.label
    if node.kind in FORMS:
        *templates, binding, inner = FORMS[node.kind]
        inner = _TIMES if node.kind == "log" and parts[0].kind == "over" else inner
        breaks = binding == _OPEN or (node.kind == "call" and len(text(parts[1])) > _LONG)
        inside = [written(part, tex, inner) if breaks else tight(part, inner) for part in parts]
        return str(templates[tex]).format(*inside), binding
    if node.kind in _BIG:
        return _big(node, tex), _OPEN
    match node.kind:
        case "name" | "index":
            stem = label.rstrip("'") or label
            plain = not tex or _LATEX.name(stem).startswith(r"\text")
            return (words(stem, tex) if plain else _LATEX.name(stem)) + label[len(stem) :], _ATOM
        case "word":
            return words(label, tex), _ATOM
        case "number":
            formula = re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", label).replace("inf", r"\infty ")
            return formula if tex else label, _ADD if label[0] == "-" else _TIMES if "e" in label else _ATOM
        case "at":
            base, indices = tight(parts[0], _ATOM), ", ".join(map(tight, parts[1:]))
            if own := tex and re.fullmatch(r"(\\?[A-Za-z]+)_\{(.*)\}", base):
                return f"{own[1]}_{{{own[2]}, {indices}}}", _ATOM
            return f"{base}_{{{indices}}}" if tex else f"{base}[{indices}]", _ATOM
        case "add":
            formula = written(parts[0], tex, _ADD)
            for part in parts[1:]:
                negative = coefficient(part)[0] < 0
                formula += (
                    f" {BREAK}{'+-'[negative]} {written(times(-1, part) if negative else part, tex, _OPEN)}"
                )
            return formula, _ADD
        case "times" if coefficient(node)[0] < 0:
            return "-" + written(times(-1, node), tex, _OPEN), _ADD
        case "times":
            return _product(parts, tex, cellwise=True)
        case "dot":
            return _product([Math("transpose", parts[:1]) if parts[0].rank == 1 else parts[0], parts[1]], tex)
        case "outer":
            return _product([parts[0], Math("transpose", parts[1:])], tex)
        case "over" if tex:
            return rf"\frac{{{tight(parts[0])}}}{{{tight(parts[1])}}}", _TIMES
        case "over":
            return f"{written(parts[0], tex, _TIMES)} {BREAK}/ {written(parts[1], tex, _POWER)}", _OPEN
        case "power":
            exponent = f"{{{tight(parts[1])}}}" if tex else tight(parts[1], _ATOM)
            return f"{tight(parts[0], _ATOM)}^{exponent}", _POWER
        case "infix":
            sign = _OPERATORS[label] if tex else label
            sign = {",": f", {BREAK}", ":": sign}.get(label, f" {BREAK}{sign} ")
            binding = _LOOSE if label in (",", "|", "and", "or") else _RELATION
            inner = _LOOSE if label in (",", "|") else binding + 1
            # A list on one side of an equation needs no brackets.
            sides = (
                written(part, tex, _LOOSE if (label, part.label) == ("=", ",") else inner) for part in parts
            )
            return sign.join(sides), binding
        case "cases":
            rows = [(tight(value), tight(test)) for value, test in zip(parts[::2], parts[1::2], strict=True)]
            if not tex:
                return "{" + f"; {BREAK}".join(map(" if ".join, rows)) + "}", _ATOM
            return _environment("cases", map(r" & \text{if } ".join, rows)), _ATOM
    cells = [tight(part) for part in parts]
    if node.kind == "column":  # its parts one above another
        return _environment("bmatrix", cells) if tex else f"[{'; '.join(cells)}]", _ATOM
    assert node.kind == "row"  # side by side
    return "[" + (r",\ " if tex else f", {BREAK}").join(cells) + "]", _ATOM


def _environment(kind: str, rows: Iterable[str]) -> str:
    return rf"\begin{{{kind}}} " + r" \\ {}".join(rows) + rf" \end{{{kind}}}"


def _product(factors: Iterable[Math], tex: bool, cellwise: bool = False) -> tuple[str, int]:
    """A sum reaches to the end of the product, so one that is followed by more needs brackets."""
    factors, formula, arrays = list(factors), "", False
    for factor, following in zip(factors, [*factors[1:], None], strict=True):
        ends = following is None or factor.kind == following.kind == "product"
        ends &= tex or factor.kind != "over"
        if formula and cellwise and arrays and factor.rank:
            formula += r" \odot " if tex else " * "
        elif formula:
            formula += (r" \cdot " if tex else " * ") if factor.kind == "number" else r"\," if tex else " "
        formula += BREAK * bool(formula) + written(factor, tex, _OPEN if ends else _TIMES)
        arrays |= bool(factor.rank)
    return formula, _OPEN if factors[-1].kind in (*_BIG, "log") else _TIMES


def _big(node: Math, tex: bool) -> str:
    body, *under = node.parts
    conditions = [part for part in under if part.kind in ("infix", "not") and part.label != ","]
    running = [part for part in under if part not in conditions]
    if len(conditions) == 1 and conditions[0].parts[0] in running:  # t > 0 names its own index
        test = conditions.pop()
        running[running.index(test.parts[0])] = test
    below = ": ".join(
        ", ".join(flat(written(part, tex)) for part in side) for side in (running, conditions) if side
    )
    sign, inside = _BIG[node.kind][tex], written(body, tex, _OPEN)
    inside = BREAK * (body.kind in _BIG and len(below) > _LONG // 4) + inside
    if node.kind == "integral":
        return f"{sign} {inside}" + "".join(
            (r"\,d" if tex else " d") + flat(written(own, tex)) for own in under
        )
    return f"{sign}_{{{below}}} {inside}" if tex or " " in below else f"{sign}_{below} {inside}"
