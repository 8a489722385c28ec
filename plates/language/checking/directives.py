"""Checks the statements that declare no variable: plates' sizes, `data`, `draw` and `query`."""

from __future__ import annotations

from plates.language import syntax
from plates.language.checking.questions import question
from plates.language.diagnostics import Fault, listing, suggestion
from plates.language.expressions.definitions import expanded
from plates.language.expressions.scope import Scope
from plates.language.expressions.types import resolve_size
from plates.language.trees import walk
from plates.language.words import DRAW_OPTIONS

_LITERALS = syntax.Number | syntax.Numbers | syntax.ListOf | syntax.Name | syntax.Text | syntax.Missing


def check_plate_size(block: syntax.PlateBlock, scope: Scope) -> None:
    if isinstance(block.size, syntax.Index):
        resolve_size(block.size.base, scope, ragged=True)
    else:
        resolve_size(block.size, scope)


def check_directive(statement: syntax.Statement, scope: Scope, bound: set[str]) -> None:
    """`bound` gathers the names that have had a `data` statement."""
    match statement:
        case syntax.DataValues() | syntax.DataColumns():
            _check_data(statement, scope, bound)
        case syntax.Draw():
            _check_draw(statement, scope)
        case syntax.Query():
            tables = scope.declarations, scope.plates, scope.sizes, scope.labels, scope.functions
            question(Scope(*tables, in_query=True), statement)
        case syntax.Define(name, parameters):
            expanded(
                syntax.Call(name, tuple(map(syntax.Name, parameters)), span=statement.span), scope.functions
            )


def _require(name: str, statement: syntax.Node, scope: Scope) -> None:
    if name not in scope.declarations:
        hint = suggestion(name, scope.declarations) or "declare it, or remove this statement"
        raise Fault(statement, f"'{name}' is not declared", hint)


def _check_draw(statement: syntax.Draw, scope: Scope) -> None:
    for target in (*statement.targets, *statement.ends):
        name = target.name
        kinds = ["plate index"] * (name in scope.plates) + ["size"] * (name in scope.sizes)
        if statement.arrow or not kinds or name in scope.declarations:
            _require(name, target, scope)
            kinds = ["edge"] if statement.arrow else ["node", *kinds]
        allowed = [word for kind in kinds for word in DRAW_OPTIONS[kind]]
        for option in statement.options:
            if option.word not in allowed:
                subject = "an edge" if statement.arrow else f"the {kinds[0]} '{name}'"
                owners = " or ".join(kind for kind, words in DRAW_OPTIONS.items() if option.word in words)
                raise Fault(option, f"'{option.word}' does not apply to {subject}", f"it is for any {owners}")
        if target.offsets and not statement.arrow:
            raise Fault(target, "only the ends of an edge take subscripts", f"write {name} alone")
        if target.offsets and tuple(dict(target.offsets)) != (plates := scope.declarations[name].plates):
            hint = f"write {name}[{listing(plates)}]" if plates else f"write {name} alone"
            raise Fault(target, f"these subscripts are not the indices of the plates of '{name}'", hint)
    if statement.merges:
        first, *others = (scope.declarations.get(target.name) for target in statement.targets)
        for other in others:
            if not (first and other) or other.plates != first.plates:
                raise Fault(
                    statement, "only nodes in the same plates can be drawn as one", "label each alone"
                )
            if (other.role == "factor") != (first.role == "factor"):
                raise Fault(statement, "a factor and a variable cannot be drawn as one", "label each alone")


def _check_data(statement: syntax.DataValues | syntax.DataColumns, scope: Scope, bound: set[str]) -> None:
    name = statement.name
    if name in bound:
        raise Fault(statement, f"'{name}' is given data twice", "keep one of the statements")
    bound.add(name)
    if name in scope.plates and isinstance(statement, syntax.DataColumns):
        return
    if name in scope.plates or (name in scope.sizes and name not in scope.declarations):
        size = scope.plates[name].size if name in scope.plates else name
        raise Fault(
            statement, f"'{name}' belongs to a plate, and takes no values", f"write 'const {size} = …'"
        )
    _require(name, statement, scope)
    role = scope.declarations[name].role
    if role not in ("latent", "observed", "input"):
        hint = f"give its value where it is declared: {role} {name} = …"
        raise Fault(statement, f"'{name}' is a {role}; only random variables and inputs take data", hint)
    if isinstance(statement, syntax.DataValues):
        for node in walk(statement.value):
            if not isinstance(node, _LITERALS):
                raise Fault(node, "data holds only numbers, states and '?'", "write the values out in a list")
