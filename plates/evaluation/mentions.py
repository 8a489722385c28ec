"""Which declarations an expression reads."""

from collections.abc import Iterable

from plates.language.program import Program, Reference
from plates.language.syntax import Expression
from plates.language.trees import walk


def mentioned(root: Expression) -> list[str]:
    """The names that stand in the expression itself."""
    return list(dict.fromkeys(node.name for node in walk(root) if isinstance(node, Reference)))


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


def sources(program: Program, roots: Iterable[Expression]) -> list[str]:
    """All that the expressions read, directly or through `let`s."""
    return through_lets(program, (name for root in roots for name in mentioned(root)))


def sources_in_role(program: Program, names: Iterable[str], role: str) -> list[str]:
    """All that is read by the arguments with this role, such as "scale", in these variables' distributions."""
    arguments = [
        argument
        for name in names
        for node in program.declarations[name].distributions
        for slot, (_, argument) in zip(node.family.parameters, node.arguments, strict=True)
        if slot.role == role
    ]
    return sources(program, arguments)
