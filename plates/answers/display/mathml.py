"""LaTeX mathematics as MathML, which browsers typeset with no script."""

from __future__ import annotations

import re
import string
from html import unescape
from xml.etree.ElementTree import tostring

from plates.language.writing.lettering import GREEK_NAMES, escaped

_TEXT = re.compile(r"\\text\{((?:\\.|[^\\{}]|\{[^{}]*\})*)\}")
_CHARACTERS = {escaped(c): c for c in (*string.punctuation, "−", *GREEK_NAMES) if escaped(c) != c}
_ESCAPE = re.compile("|".join(map(re.escape, _CHARACTERS)))
_PLACE = re.compile(r"@(\d+)")
# latex2mathml leaves these with no space around them.
_OPERATORS = {
    ("mi", "~"): ("\N{TILDE OPERATOR}", "0.28em", "0.28em"),
    ("mi", "log"): ("log", "0.1em", "0.17em"),
}
_UNSAFE_ATTRIBUTES = ("href", "style", "class")


def mathml(latex: str, block: bool = False) -> str:
    r"""A `<math>` element. Whatever stands in `\text{…}` stays text.

    latex2mathml neither undoes TeX's escapes nor escapes HTML, so each text is set aside and put back afterwards."""
    from latex2mathml.converter import convert_to_element

    texts: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        texts.append(_ESCAPE.sub(lambda escape: _CHARACTERS[escape[0]], found[1]))
        return rf"\text{{@{len(texts) - 1}}}"

    latex = _TEXT.sub(set_aside, latex).replace("{aligned}", "{align*}")
    root = convert_to_element(latex or "{}", display="block" if block else "inline")
    for element in root.iter():
        if element.tag == "mtext" and (place := _PLACE.fullmatch(element.text or "")):
            element.tag = "mi"  # an operator between two texts would lose its spacing
            element.set("mathvariant", "normal")
            element.text = texts[int(place[1])].replace(" ", "\N{NO-BREAK SPACE}")
        elif element.text:
            element.text = unescape(element.text)
            if (element.tag, element.text) in _OPERATORS:
                element.text, element.attrib["lspace"], element.attrib["rspace"] = _OPERATORS[
                    element.tag, element.text
                ]
                element.tag = "mo"
        for attribute in _UNSAFE_ATTRIBUTES:
            element.attrib.pop(attribute, None)
        if element.tag == "mtd" and (side := element.get("columnalign")) in ("left", "right"):
            element.set("style", f"text-align:{side};text-align:-webkit-{side}")  # Chromium reads only this
    root.set("style", "font-size:1.12em")  # fonts for mathematics have small letters
    return tostring(root, encoding="unicode", short_empty_elements=False)
