"""Where in a model's text an expression stands, for messages."""

from plates.language.printer import describe
from plates.language.syntax import Expression, Node


def describe_place(node: Node) -> str:
    """`file:line: ` for a node of a model's text; nothing for a query, which is one short line."""
    if node.span is None or "\n" not in node.span.source.text:
        return ""
    return f"{node.span.source.name}:{node.span.source.text.count(chr(10), 0, node.span.start) + 1}: "


def source_text(node: Expression) -> str:
    text = describe(node)
    return text if len(text) < 100 else text[:96] + " …"
