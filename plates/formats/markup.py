"""XML as a small tree that knows its lines. Entities are never expanded or fetched."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from xml.parsers import expat

from plates import limits
from plates.errors import LimitError
from plates.formats.builder import Origin, quoted

DECLARATION = '<?xml version="1.0" encoding="UTF-8"?>'
# The text is already decoded, and JavaBayes spelt this in capitals, which is not well-formed.
_ANY_DECLARATION = re.compile(r"\A\s*<\?xml\s[^>]*>", re.IGNORECASE)


@dataclass(slots=True)
class Element:
    tag: str  # like the names of attributes: in lower case and without a namespace prefix
    attributes: dict[str, str]
    line: int
    children: list[Element] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces).strip()

    def all(self, *tags: str) -> list[Element]:
        return [child for child in self.children if child.tag in tags]

    def texts(self, *tags: str) -> list[str]:
        return [child.text for child in self.all(*tags)]

    def only(self, origin: Origin, tag: str) -> Element:
        found = self.all(tag)
        if len(found) != 1:
            raise origin.error(self.line, f"expected one <{tag}> in <{self.tag}>, found {len(found)}")
        return found[0]


def parse(text: str, name: str, root: str) -> tuple[Element, Origin]:
    """The document's root, which must have the given tag, and an origin whose places are lines."""
    origin = Origin(name, lambda line: line)
    parser = expat.ParserCreate()
    open_elements = [Element("", {}, 1)]

    def start(tag: str, attributes: dict[str, str]) -> None:
        line = parser.CurrentLineNumber
        if len(open_elements) > limits.nesting:
            raise origin.error(line, f"elements nest more than {limits.nesting} deep", LimitError)
        element = Element(_plain(tag), {_plain(key): value for key, value in attributes.items()}, line)
        open_elements[-1].children.append(element)
        open_elements.append(element)

    def refuse_entity(entity: str, *_: object) -> None:
        message = f"the XML entity {quoted(entity)} is not expanded; write its text in its place"
        raise origin.error(parser.CurrentLineNumber, message)

    parser.buffer_text = parser.specified_attributes = True
    parser.StartElementHandler = start
    parser.EndElementHandler = lambda _: open_elements.pop()
    parser.CharacterDataHandler = lambda piece: open_elements[-1].pieces.append(piece)
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    try:
        parser.Parse(_ANY_DECLARATION.sub(lambda match: "\n" * match[0].count("\n"), text, count=1), True)
    except expat.ExpatError as error:
        raise origin.error(error.lineno, f"this is not valid XML: {expat.ErrorString(error.code)}") from None
    (top,) = open_elements[0].children
    if top.tag != root:
        raise origin.error(top.line, f"expected the root element <{root}>, found {quoted(top.tag)}")
    return top, origin


def _plain(name: str) -> str:
    return name.rpartition(":")[2].lower()
