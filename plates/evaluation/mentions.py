"""Which declarations an expression reads."""

from collections.abc import Iterable
from dataclasses import fields

from plates.language.program import Program, Reference
from plates.language.syntax import Node


def children(node: Node) -> list[Node]:
    found: list[Node] = []
    pending: list[object] = [getattr(node, field.name) for field in fields(node)]
    for item in pending:
        if isinstance(item, tuple):
            pending.extend(item)
        elif isinstance(item, Node):
            found.append(item)
    return found


def nodes(root: Node) -> list[Node]:
    """A node and all below it."""
    found = [root]
    for node in found:
        found.extend(children(node))
    return found


def mentioned(root: Node) -> list[str]:
    """The names that stand in the expression itself."""
    return list(dict.fromkeys(node.name for node in nodes(root) if isinstance(node, Reference)))


def through_lets(program: Program, names: Iterable[str]) -> list[str]:
    """The names, and those that their definitions read in turn if they are computed."""
    found = list(dict.fromkeys(names))
    seen = set(found)
    for name in found:
        declaration = program.declarations[name]
        if declaration.role in ("let", "const"):
            fresh = dict.fromkeys(parent.name for parent in declaration.parents if parent.name not in seen)
            found.extend(fresh)
            seen.update(fresh)
    return found
