"""Labels from the TeX of `draw … as`, with the indices of the node's plates put in."""

from __future__ import annotations

import re
from collections.abc import Mapping

from plates.diagram.figure.math_labels import MathLabel, TextRun, maths_tex, printable, run_for
from plates.diagram.figure.safe_tex import TOKEN, checked_tex
from plates.language.writing.lettering import escaped

Index = tuple[TextRun, ...]  # as shown: `n`, `3` or `t−1`
Offsets = Mapping[str, int | None]
_WORDS = re.compile(r"(\\(?:text[a-z]*|mathrm)\s*\{[^{}]*\})")
_FIRST_SYMBOL = re.compile(r"(?:[\s{]|\\(?:math|bold|wide|hat|bar|tilde|vec|dot)[a-z]*)*(?:\\[A-Za-z]+|.)?")
# Letters and any offset, which counts only inside braces: in `x_t-1` the subscript is `t`.
_LETTERS = re.compile(r"(\\[A-Za-z]+|(?<=[_^])[A-Za-z]|[A-Za-z]+)((?<![_^].) *[-+] *[0-9]+)?")


def tex_label(name: str, tex: str, indices: Mapping[str, Index], expanded: Offsets) -> MathLabel:
    """`indices` has each of the node's plates, and `expanded` those drawn as copies, with a slice's offset.

    An index that the TeX names follows the copy. The others are added to the subscript, unless the TeX has
    its own subscript and they are not needed to tell copies apart.
    """
    tex, named = _with_indices(tex, indices, expanded)
    base, subscript, superscript = _scripts(tex)
    wanted = expanded if subscript else indices
    added = [index for plate, index in indices.items() if plate in wanted and plate not in named]
    shown = ",".join("".join(map(str, indices[plate])) for plate in indices if plate in named)
    stand_in = f"{name}[{shown}]" if shown else name
    if not added:
        return MathLabel(TextRun("tex", tex, stand_in))
    own = (TextRun("tex", subscript),) if subscript else ()
    above = TextRun("tex", superscript) if superscript else None
    return MathLabel(TextRun("tex", base, stand_in), own, above).indexed(added)


def _with_indices(tex: str, indices: Mapping[str, Index], expanded: Offsets) -> tuple[str, set[str]]:
    """The TeX for one copy, and the plates that it names. Its first symbol and its words are never indices."""
    runs = {plate: run_for(plate) for plate in indices}
    plates = {maths_tex(run.text).strip(): plate for plate, run in runs.items() if run.kind == "maths"}
    named: set[str] = set()

    def replaced(found: re.Match[str]) -> str:
        symbols = TOKEN.findall(found[1])
        if not all(symbol in plates for symbol in symbols):
            return found[0]
        own = [plates[symbol] for symbol in symbols]
        named.update(own)
        if expanded.keys().isdisjoint(own):
            return found[0]
        *parts, last = ("".join(map(run_tex, indices[plate])) for plate in own)
        shift = int(found[2].replace(" ", "")) if found[2] else 0
        if shift and (offset := expanded.get(own[-1])) is not None:
            last, shift = symbols[-1], shift + offset
        elif shift and last.isdigit():
            last, shift = str(int(last) + shift), 0
        return "{" + ",".join([*parts, last + (f"{shift:+d}" if shift else "")]) + "}"

    pieces = _WORDS.split(tex)
    head = _FIRST_SYMBOL.findall(pieces[0])[0]
    pieces[0] = pieces[0].removeprefix(head)
    pieces[::2] = (_LETTERS.sub(replaced, piece) for piece in pieces[::2])
    return head + "".join(pieces), named


def _scripts(tex: str) -> tuple[str, str, str]:
    """The TeX before the scripts that end it, its subscript and its superscript."""
    atoms, depth = [""], 0
    for token in TOKEN.findall(tex):
        if depth or token.isspace() or (token == "{" and atoms[-1][-1:].isalpha() and "\\" in atoms[-1]):
            atoms[-1] += token
        else:
            atoms.append(token)
        depth += (token == "{") - (token == "}")
    scripts = {"_": "", "^": ""}
    while len(atoms) > 2:
        if atoms[-1].strip() == "'" and atoms[-2].strip() not in scripts:
            scripts["^"] = r"\prime " + scripts["^"]
            del atoms[-1]
        elif scripts.get(atoms[-2].strip()) == "":
            scripts[atoms[-2].strip()] = atoms[-1]
            del atoms[-2:]
        else:
            break
    return "".join(atoms), scripts["_"], scripts["^"]


def run_tex(run: TextRun) -> str:
    if run.kind == "word":
        return rf"\text{{{escaped(run.text)}}}"
    return maths_tex(run.text) if run.kind == "maths" else run.text


def caption_label(text: str) -> MathLabel:
    """Words, with mathematics between dollar signs."""
    first, *rest = (
        TextRun("tex", checked_tex("draw … panel", part)) if place % 2 else TextRun("word", printable(part))
        for place, part in enumerate(re.split(r"\$([^$]+)\$", text))
    )
    return MathLabel(first, after=tuple(rest))
