"""Statements to a checked program."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import cast

import numpy as np

from plates.language import syntax
from plates.language.checking.declarations import check_declaration
from plates.language.checking.directives import check_directive, check_plate_size
from plates.language.checking.guides import check_guides
from plates.language.checking.ordering import order_declarations, refuse_looking_ahead
from plates.language.checking.outline import outline
from plates.language.diagnostics import Diagnostic, Fault, InvalidModel, stop_if_swamped
from plates.language.expressions.context import Context
from plates.language.expressions.definitions import expanded, is_defined
from plates.language.expressions.scope import Scope
from plates.language.expressions.types import resolve_size, resolve_type
from plates.language.graphs import postorder, reversed_edges
from plates.language.program import Declaration, Program, Unspecified
from plates.language.syntax import Declare, Expression, Index, Name, Statement
from plates.language.trees import children, walk

_MOST_PASSES = 8  # over the members of chains, whose types depend on themselves


def check(statements: Iterable[Statement]) -> Program:
    """Resolve and type a model, or raise `InvalidModel` with every fault found."""
    statements = tuple(statements)
    scope = Scope()
    found: list[Diagnostic] = []
    others = outline(statements, scope, found)
    written, guiding = list(scope.declarations), [item for item in others if isinstance(item, syntax.Guide)]
    with np.errstate(all="ignore"):  # literals that overflow or are undefined become faults
        _check_declarations(scope, found)
        guides = check_guides(guiding, scope, found)
    _clear_fixed_switches(scope)
    _settle_invented_sizes(scope)
    order = order_declarations(scope, found)
    bound: set[str] = set()
    for statement in sorted(others, key=lambda other: not isinstance(other, syntax.PlateBlock)):
        try:
            if isinstance(statement, syntax.PlateBlock):
                check_plate_size(statement, scope)
            else:
                check_directive(statement, scope, bound)
        except Fault as fault:
            found.append(fault.diagnostic)
            stop_if_swamped(found)
    if found:
        raise InvalidModel(list(dict.fromkeys(found)))
    declarations = scope.declarations
    if len(declarations) > len(written):  # each implicit param goes just before its variable
        names = [name for owner in written for name in (f"{owner}.table", owner)]
        declarations = {name: declarations[name] for name in names if name in declarations}
    guides = {name: replace(guide, type=declarations[name].type) for name, guide in guides.items()}
    kind = next((item.name for item in guiding if not item.distribution), "")
    tables = scope.plates, scope.sizes, scope.labels, scope.functions
    return Program(statements, declarations, order, *tables, guides, kind)


def _check_declarations(scope: Scope, found: list[Diagnostic]) -> None:
    """Parents first. Whatever read a provisional type is checked again, until the types stand still."""
    mentions = {name: _mentions(declaration, scope) for name, declaration in scope.declarations.items()}
    fixed_first = sorted(
        mentions, key=lambda name: {"const": 0, "param": 1}.get(scope.declarations[name].role, 2)
    )
    queue = postorder(fixed_first, mentions)
    faults: dict[str, Diagnostic] = {}
    for _ in range(_MOST_PASSES):
        changed = [name for name in queue if _check_one(name, scope, faults)]
        queue = [name for name in queue if name in scope.unchecked]
        if not changed or not queue:
            break
    else:
        statement = scope.declarations[changed[0]].statement
        fault = Fault(statement, f"the type of '{changed[0]}' depends on itself", "state its type")
        faults.setdefault(changed[0], fault.diagnostic)
    scope.unchecked.clear()
    found += faults.values()


def _check_one(name: str, scope: Scope, faults: dict[str, Diagnostic]) -> bool:
    """Check a declaration, and say whether that changed its type."""
    before = scope.declarations[name]
    statement = cast(Declare, before.statement)
    context = Context(scope, before.plates)
    faults.pop(name, None)
    try:
        for plate in before.plates:
            size = scope.plates[plate].size
            if isinstance(size, str) and size in scope.declarations and not scope.plates[plate].within:
                with suppress(Fault):  # reported at the plate
                    resolve_size(Name(size), scope)
        *tables, declaration = check_declaration(context, statement)
        scope.declarations.update((table.name, table) for table in tables)
        refuse_looking_ahead(declaration, scope)
        first_time = before.distribution is None and before.value is None
        unspecified = (isinstance(node, Unspecified) for node in walk(declaration.distribution))
        if context.provisional and first_time and not any(unspecified):
            # A chain reads its own guessed type. If that made its type a guess too, it would stay one.
            declaration = replace(declaration, assumed=False)
    except Fault as fault:
        faults[name] = _placed(fault.diagnostic, statement)
        declaration = _as_declared(before, scope)
    except RecursionError:  # the parser limits depth, but statements can also be built in Python
        faults[name] = Fault(statement, f"the definition of '{name}' is nested too deeply").diagnostic
        declaration = before
    stop_if_swamped(faults.values())
    scope.declarations[name] = declaration
    if not context.provisional:
        scope.unchecked.discard(name)
    return declaration.type != before.type or (context.provisional and declaration.assumed != before.assumed)


def _placed(diagnostic: Diagnostic, statement: Declare) -> Diagnostic:
    """With no text to point into, name the declaration."""
    if diagnostic.span is None and statement.span is None and statement.name not in diagnostic.message:
        return replace(diagnostic, message=f"in '{statement.name}': {diagnostic.message}")
    return diagnostic if diagnostic.span else replace(diagnostic, span=statement.span)


def _as_declared(declaration: Declaration, scope: Scope) -> Declaration:
    """What can be kept of a faulty declaration, so that its users are checked without false alarms."""
    written = cast(Declare, declaration.statement).type
    with suppress(Fault):
        if written is not None:
            return replace(declaration, type=resolve_type(written, scope), assumed=False)
    return declaration


def _mentions(declaration: Declaration, scope: Scope) -> list[str]:
    """The names that are probably read, other than by looking back. It only guides the order of checking."""
    statement = cast(Declare, declaration.statement)
    names = [str(scope.plates[plate].size) for plate in declaration.plates]
    stack = [part for part in (statement.value, statement.distribution, statement.type) if part is not None]
    while stack:
        node = stack.pop()
        if is_defined(node, scope.functions):
            with suppress(Fault):  # reported when it is checked
                stack.append(expanded(node, scope.functions))
        elif isinstance(node, Name):
            names.append(node.name)
        elif isinstance(node, Index) and isinstance(node.base, Name) and any(map(_looks_back, node.indices)):
            base = scope.declarations.get(node.base.name)
            stack += node.indices if base and base.plates else children(node)
        else:
            stack += children(node)[::-1]
    return names


def _looks_back(subscript: Expression) -> bool:
    return isinstance(subscript, syntax.Operation) and "-" in subscript.operators


def _clear_fixed_switches(scope: Scope) -> None:
    """Only a random variable, or a `let` computed from one, makes a switch."""
    declarations = scope.declarations
    switched = [item for item in declarations.values() if any(parent.switch for parent in item.parents)]
    if not switched:
        return
    lets = reversed_edges(
        {name: item.parent_names if item.role == "let" else [] for name, item in declarations.items()}
    )
    random = set(postorder([name for name, item in declarations.items() if item.random], lets))
    for item in switched:
        parents = (
            parent if parent.name in random else replace(parent, switch=False) for parent in item.parents
        )
        declarations[item.name] = replace(item, parents=tuple(dict.fromkeys(parents)))


def _settle_invented_sizes(scope: Scope) -> None:
    if not scope.invented:
        return
    for name, declaration in scope.declarations.items():
        type_ = declaration.type
        size = None if type_.size is None else scope.settled(type_.size)
        type_ = replace(type_, shape=tuple(map(scope.settled, type_.shape)), size=size)
        scope.declarations[name] = replace(declaration, type=type_)
        for size in (*type_.shape, type_.size):
            if isinstance(size, str):
                scope.sizes.setdefault(size, None)
