"""Rewrites a model's statements: with new values, or with a plate around them."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from plates.errors import ModelError
from plates.language import syntax
from plates.language.checking.checker import check
from plates.language.diagnostics import listing, suggestion
from plates.language.expressions.constants import literal
from plates.language.expressions.context import Context
from plates.language.expressions.definitions import expanded
from plates.language.expressions.scope import Scope
from plates.language.graphs import postorder, reversed_edges
from plates.language.parsing.builder import state_of
from plates.language.program import Declaration, Program
from plates.language.syntax import Declare, Expression, Name, Number, Numbers, PlateBlock, State, Statement
from plates.language.trees import revised, with_children
from plates.language.words import COMPARISONS


def with_values(program: Program, values: Mapping[str, object]) -> tuple[Statement, ...]:
    """The statements with new values for consts, params, sizes and tables ("NAME.table")."""
    scope = Scope.of(program)
    changed: dict[str, Declare] = {}
    tables: dict[str, object] = {}
    for name, value in values.items():
        declaration = program.declarations.get(name)
        owner = name.removesuffix(".table")
        if declaration.implicit if declaration else owner in program.declarations and owner != name:
            tables[owner] = value
            continue
        if declaration is None and name not in program.sizes:
            raise _unknown(program, name)
        if declaration is not None and declaration.role not in ("const", "param"):
            computed = declaration.role in ("let", "factor")
            hint = "change its definition" if computed else "give it data or evidence"
            hint += f", or set {name}.table" * (_table_parents(declaration) is not None)
            raise ModelError(f"'{name}' cannot be set, since it is not a const, a param or a size: {hint}")
        statement = cast(Declare, declaration.statement) if declaration else Declare("const", name)
        labels = _labels(name, value) if name in program.sizes and not scope.is_ragged(name) else None
        if labels is not None:
            changed[name] = replace(statement, type=None, value=labels)
        else:
            changed[name] = replace(statement, value=_literal(name, value))
    added = [statement for name, statement in changed.items() if name not in program.declarations]
    statements = (*_replaced(program.statements, changed), *added)
    return _with_tables(check(statements) if changed else program, tables) if tables else statements


def _unknown(program: Program, name: str) -> ModelError:
    known = [other for other, found in program.declarations.items() if found.role in ("const", "param")]
    known = list(dict.fromkeys([*known, *program.sizes]))
    hint = suggestion(name, known) or (f"it has {listing(known)}" if known else "it has none at all")
    if name in program.plates:
        hint = f"the size of plate {name} is {program.plates[name].size}"
    return ModelError(f"the model has no const, param or size '{name}' to set; {hint}")


def _replaced(statements: Iterable[Statement], changed: Mapping[str, Declare]) -> tuple[Statement, ...]:
    return revised(statements, lambda old: changed.get(old.name, old) if isinstance(old, Declare) else old)


def _literal(name: str, value: object) -> Expression:
    if isinstance(value, Expression):
        return value
    if isinstance(value, str):
        return syntax.Text(value)
    try:
        array = np.array(value)
        if array.dtype.kind == "O":
            array = array.astype(float)
    except (TypeError, ValueError, OverflowError):
        array = np.array(None)
    if array.dtype.kind == "U" and array.ndim:
        return syntax.ListOf(tuple(_literal(name, item) for item in array.tolist()))
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ModelError(f"the value of {name} must be a finite number, or a rectangular array of them")
    whole = array.dtype.kind != "f"
    return literal(array.astype(np.int64 if array.dtype.kind in "bi" else float), integer=whole)


def _labels(name: str, value: object) -> syntax.StateSet | None:
    """A list given for a size holds its labels."""
    if isinstance(value, syntax.StateSet):
        return value
    if isinstance(value, syntax.ListOf):
        value = [state_of(item) for item in value.items]
    if isinstance(value, Numbers):
        value = value.values
    if isinstance(value, str) or not isinstance(value, Iterable) or getattr(value, "ndim", 1) == 0:
        return None
    if isinstance(value, set | frozenset):
        raise ModelError(f"the labels of {name} need an order: give a list, not a set")
    return syntax.StateSet(tuple(_label(name, item) for item in value))


def _label(name: str, item: object) -> State:
    if not isinstance(item, str | numbers.Real | np.bool_):
        raise ModelError(f"each label of {name} must be text or a number, not {type(item).__name__}")
    whole = isinstance(item, numbers.Real) and not isinstance(item, bool) and float(item).is_integer()
    return int(cast(Any, item)) if whole and abs(cast(Any, item)) < 2**63 else str(item)


def _table_parents(declaration: Declaration) -> tuple[Expression, ...] | None:
    """As written, if the variable's distribution is a table: open, loaded, or written out in numbers."""
    match cast(Declare, declaration.statement).distribution if declaration.random else None:
        case syntax.Call("table", parents) | syntax.LiteralTable(parents):
            return parents
        case syntax.Switch(parents, rows) if all(isinstance(row.result, Numbers) for row in rows):
            return parents
        case Numbers():
            return ()
    return None


def _with_tables(program: Program, tables: Mapping[str, object]) -> tuple[Statement, ...]:
    scope = Scope.of(program)
    changed: dict[str, Declare] = {}
    sizes: dict[str, object] = {}
    for name, given in tables.items():
        declaration = program.declarations[name]
        if (parents := _table_parents(declaration)) is None:
            raise ModelError(f"{name} has no table of probabilities to set: change its definition")
        types = [*(Context(scope, declaration.plates).check(p).type for p in parents), declaration.type]
        if not all(type_.has_states for type_ in types):
            raise ModelError(f"the table of {name} cannot be set, as a parent has no list of states")
        axes = tuple(type_.size or len(type_.states) for type_ in types)
        value = _literal(f"{name}.table", given)
        shape = value.values.shape if isinstance(value, Numbers) else ()
        if not isinstance(value, Numbers) or not scope.same_shape(axes, shape):
            wanted, found = scope.describe_shape(axes), scope.describe_shape(shape)
            raise ModelError(f"the table of {name} is {wanted}, but is given {found}")
        sizes |= {
            str(size): length for size, length in zip(axes, shape, strict=True) if scope.length(size) is None
        }
        states = []
        for type_, length in zip(types, shape, strict=True):
            labels = program.labels.get(str(type_.size))
            states.append(type_.states or tuple(map(str, labels) if labels else range(length)))
        table = syntax.LiteralTable(parents, tuple(states[:-1]), _by_labels(name, value, given, states))
        changed[name] = replace(cast(Declare, declaration.statement), distribution=table)
    return _replaced(with_values(program, sizes), changed)


def _by_labels(name: str, table: Numbers, given: object, states: Sequence[Sequence[State]]) -> Numbers:
    """A pandas series or frame goes by its labels, unless they only count its rows."""
    for axis, (index, own) in enumerate(zip(getattr(given, "axes", ()), states, strict=False)):
        labels, wanted = list(map(str, index)), list(map(str, own))
        if sorted(labels) == sorted(wanted):
            table = Numbers(table.values.take(list(map(labels.index, wanted)), axis))
        elif list(index) != list(range(len(own))):
            raise ModelError(f"the table of {name} is labelled {listing(labels)}, not {listing(wanted)}")
    return table


def inside_plate(program: Program, index: str, size: str | int) -> tuple[Statement, ...]:
    """A model without plates, repeated for independent rows. Params and consts stay shared."""
    declarations = program.declarations
    readers = reversed_edges({name: item.parent_names for name, item in declarations.items()})
    sources = [name for name, item in declarations.items() if item.random or item.role == "input"]
    local = set(postorder(sources, readers))
    shared: list[Statement] = []
    body: list[Statement] = []
    data: list[Statement] = []
    for statement in program.statements:
        if isinstance(statement, syntax.DataValues | syntax.DataFile | syntax.DataColumns):
            data.append(statement)
        elif isinstance(statement, syntax.Define) or (
            isinstance(statement, Declare) and statement.name not in local
        ):
            shared.append(statement)
        elif isinstance(statement, Declare):
            if statement.role == "param":
                raise ModelError(
                    f"the prior of param {statement.name} depends on a random variable, which differs "
                    "from row to row: put the rows' variables inside a plate"
                )
            subscript = _subscripter(program, declarations[statement.name], local, Name(index))
            distribution, value = (
                part and subscript(expanded(part, program.functions))
                for part in (statement.distribution, statement.value)
            )
            body.append(replace(statement, indices=(index,), distribution=distribution, value=value))
        elif isinstance(statement, syntax.Guide):
            if written := statement.distribution:
                subscript = _subscripter(program, program.guides[statement.name], local, Name(index))
                written = subscript(expanded(written, program.functions))
                statement = replace(statement, indices=(index,), distribution=written)
            body.append(statement)
    return (
        *shared,
        PlateBlock(index, Name(size) if isinstance(size, str) else Number(size), tuple(body)),
        *data,
    )


def _subscripter(
    program: Program, declaration: Declaration, local: set[str], index: Name
) -> Callable[[Any], Any]:
    """A function that gives the row's index to each local variable, but not to a state of the same name."""
    parents = local.intersection(declaration.parent_names)
    context = Context(Scope.of(program))

    def rewrite(node: Any) -> Any:
        if isinstance(node, Name):
            return syntax.Index(node, (index,), span=node.span) if node.name in parents else node
        if isinstance(node, syntax.LiteralTable):
            return replace(node, parents=tuple(map(rewrite, node.parents)))
        if isinstance(node, syntax.Operation) and node.operators[0] in COMPARISONS:
            subject, other = node.operands
            if isinstance(other, Name) and other.name in parents:
                checked = cast(syntax.Operation, context.check(node).expression)
                if isinstance(checked.operands[1], Number):
                    return replace(node, operands=(rewrite(subject), other))
        return with_children(node, rewrite)

    return rewrite
