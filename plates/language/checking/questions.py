"""Checks a query against a program."""

from __future__ import annotations

import numpy as np

from plates.language.diagnostics import Fault, InvalidQuery, counted
from plates.language.expressions.constants import fold, literal
from plates.language.expressions.context import Context
from plates.language.expressions.scope import TRUTH, Scope, Typed
from plates.language.expressions.states import refuse_named, resolve_state
from plates.language.graphs import postorder
from plates.language.printer import describe
from plates.language.program import (
    Declaration,
    Evidence,
    Label,
    Program,
    QueryTerm,
    Question,
    Reference,
    Type,
)
from plates.language.query_kinds import QUERY_KINDS
from plates.language.syntax import (
    Call,
    Expression,
    Given,
    Index,
    ListOf,
    Name,
    Number,
    Numbers,
    Operation,
    Query,
    Unary,
)
from plates.language.trees import walk
from plates.language.words import COMPARISONS

_CONDITIONS = COMPARISONS | {"and", "or", "in"}


def check_query(program: Program, query: Query) -> Question:
    try:
        return question(Scope.of(program), query)
    except Fault as fault:
        raise InvalidQuery([fault.diagnostic]) from None


def question(scope: Scope, query: Query) -> Question:
    context, kind = Context(scope), QUERY_KINDS[query.kind]
    conditions = [_is_condition(target) for target in query.targets]
    event = kind.takes in ("quantities", "event") and any(conditions)
    if kind.takes == "event" and not event:
        raise Fault(query, f"{query.kind} takes an event before the bar", f"write {kind.usage}")
    if event and not all(conditions):
        stray = query.targets[conditions.index(False)]
        hint = "give it a value too, or move the others behind the bar"
        raise Fault(stray, f"{describe(stray)} has no value, but the rest of the query is an event", hint)
    if kind.arity is not None and len(query.targets) != kind.arity:
        message = f"{query.kind} takes {counted(kind.arity, 'argument')} before the bar"
        raise Fault(query, message, f"write {kind.usage}")
    targets = tuple([_target(context, target, query.kind) for target in query.targets])
    given, rows = [], {}
    for item in query.given:
        if kind.data == "none":
            given.append(_known(context, item, query.kind))
        elif kind.tabled and targets and (term := _without_value(context, item)):
            rows[term.text] = term
        else:
            given.append(_evidence(context, item))
    return Question(query, targets, tuple(given), event, describe(query), tuple(rows.values()))


def _without_value(context: Context, given: Given) -> QueryTerm | None:
    """The `b` of `P(a | b)`, if it is one whole number or state. A `let` that is true or false is a condition."""
    if given.value is not None or not isinstance(given.subject, Name | Index):
        return None
    bare = context.check(given.subject)
    declaration = _variable(context, bare.expression)
    varies = declaration and (declaration.random or (declaration.role == "let" and bare.type != TRUTH))
    finite = (bare.type.discrete and not bare.type.shape) or (declaration and declaration.assumed)
    return _term(context, bare, given.subject) if varies and finite else None


def _is_condition(node: Expression) -> bool:
    if isinstance(node, Operation):
        return node.operators[0] in _CONDITIONS
    return isinstance(node, Unary) and node.operator == "not"


def _term(context: Context, value: Typed, written: Expression) -> QueryTerm:
    node = value.expression
    type_ = context.scope.declarations[node.name].type if isinstance(node, Reference) else value.type
    return QueryTerm(node, type_, describe(written))


def _plain_variable(scope: Scope, written: Expression) -> Declaration | None:
    """A single random value by its bare name: the common case, which needs none of the general checks."""
    found = scope.declarations.get(written.name) if isinstance(written, Name) else None
    return found if found and found.random and not found.plates and not found.type.shape else None


def _plain_term(declaration: Declaration, written: Expression) -> QueryTerm:
    return QueryTerm(Reference(declaration.name, span=written.span), declaration.type, describe(written))


def _target(context: Context, written: Expression, kind: str) -> QueryTerm:
    takes = QUERY_KINDS[kind].takes
    if takes != "numbers" and (declaration := _plain_variable(context.scope, written)):
        return _plain_term(declaration, written)
    value = context.check(written)
    if takes == "numbers":
        refuse_named(value, "in an expectation")
    if takes == "variables" and _variable(context, value.expression) is None:
        raise Fault(written, f"{kind} takes variables, not expressions", "name the expression with 'let'")
    node = value.expression
    _refuse_exact_reals(context, node)
    if (
        isinstance(node, Operation)
        and node.operators == ("==",)
        and isinstance(node.operands[1], Numbers | ListOf)
    ):
        value = _all_cells(value)  # `x = [1, 0]`
    return _term(context, value, written)


def _variable(context: Context, node: Expression) -> Declaration | None:
    """The declaration that an expression is, or is a part of."""
    while isinstance(node, Index):
        node = node.base
    return context.scope.declarations[node.name] if isinstance(node, Reference) else None


def _all_cells(condition: Typed) -> Typed:
    """One event: that an array of conditions holds everywhere."""
    node = condition.expression
    for _ in condition.type.shape:
        node = Call("min", (node,), span=node.span)
    return Typed(node, TRUTH)


def _refuse_exact_reals(context: Context, expression: Expression) -> None:
    for node in walk(expression):
        if isinstance(node, Operation) and node.operators[0] in ("==", "!="):
            for side in node.operands:
                if (name := _continuous_source(context.scope, side)) is not None:
                    hint = f"ask for a range, as in P({name} > 0.5), or for the whole distribution, P({name})"
                    raise Fault(node, f"{name} is continuous, so any one value has probability 0", hint)


def _continuous_source(scope: Scope, expression: Expression) -> str | None:
    """A continuous random variable that the expression is a smooth function of."""
    stack, seen = [expression], set()
    while stack:
        node = stack.pop()
        if isinstance(node, Reference) and node.name not in seen:
            seen.add(node.name)
            declaration = scope.declarations[node.name]
            has_atoms = any(own.family.has_atoms for own in declaration.distributions)
            if declaration.random and not (declaration.type.discrete or declaration.assumed or has_atoms):
                return node.name
            stack += [declaration.value] if declaration.role == "let" and declaration.value else []
        elif isinstance(node, Index):
            stack.append(node.base)
        elif isinstance(node, Operation) and node.operators[0] not in _CONDITIONS:
            stack += node.operands
        elif isinstance(node, Call) and node.name not in ("min", "max", "relu", "floor"):
            stack += node.arguments
        elif isinstance(node, Unary) and node.operator == "-":
            stack.append(node.operand)
    return None


def _known(context: Context, given: Given, kind: str) -> Evidence:
    """In a question about the graph alone, a bare variable means that its value is known."""
    if given.kind != "condition":
        return _evidence(context, given)
    return Evidence("condition", _target(context, given.subject, kind), None, describe(given))


def _evidence(context: Context, given: Given) -> Evidence:
    kind, written, value = given.kind, given.subject, given.value
    if kind == "value" and value and (plain := _plain_variable(context.scope, written)) and plain.type.states:
        state = resolve_state(value, plain.type, context.scope, written)
        if state is not None:
            return Evidence(kind, _plain_term(plain, written), state, describe(given))
    if value is None:
        if not (isinstance(written, Operation) and written.operators == ("==",)):
            return _condition(context, given, written)
        kind, (written, value) = "value", written.operands
        if context.is_literal(written):
            written, value = value, written
    subject = context.check(written)
    declaration = _variable(context, subject.expression)
    if declaration is not None and declaration.role in ("const", "param"):
        message = f"'{declaration.name}' is a {declaration.role}, not a random variable"
        raise Fault(written, message, f"set it: --set {declaration.name}=…")
    term = _term(context, subject, written)
    if kind == "likelihood":
        return Evidence(kind, term, _likelihood(context, subject, value), describe(given))
    context.allows_missing = bool(subject.type.shape)
    observed = context.comparable(subject, value)
    context.allows_missing = False
    constant = _constant(context, observed, subject.type)
    is_cell = declaration is not None and not (declaration.type.discrete and declaration.type.shape)
    if kind == "do":
        _check_intervention(context.scope, subject, constant, given)
    elif constant is None or not (isinstance(subject.expression, Reference) or is_cell):
        if constant is None or _continuous_source(context.scope, subject.expression) is None:
            return _condition(context, given, Operation((written, value), ("==",), span=given.span))
        return Evidence("equation", term, constant, describe(given))
    shape, wanted, scope = observed.type.shape, subject.type.shape, context.scope
    if shape != wanted and not subject.assumed and not scope.same_shape(shape, wanted):
        message = f"{term.text} is {scope.describe_shape(wanted)}, but is given {scope.describe_shape(shape)}"
        hint = f"give a value for each element, or name one, as in {term.text}[0]"
        raise Fault(value, message, hint if wanted else "give one value")
    return Evidence(kind, term, constant, describe(given))


def _constant(context: Context, value: Typed, type_: Type) -> Expression | None:
    """A value in run-time form, or None if it depends on variables."""
    node = value.expression
    if isinstance(node, Label) or (
        isinstance(node, Number) and isinstance(node.value, int) and node.value >= 0
    ):
        return node
    values = fold(node, context.scope)
    if values is None:
        labelled = all(isinstance(part, ListOf | Label | Number | Numbers) for part in walk(node))
        return node if labelled else None
    known = values[~np.isnan(values)] if isinstance(node, Numbers) else values
    if not np.isfinite(known).all() or (type_.discrete and (known % 1).any()):
        raise Fault(node, f"this value must be {'a whole' if type_.discrete else 'a finite'} number")
    return literal(values, node.span, type_.discrete)


def _condition(context: Context, given: Given, written: Expression) -> Evidence:
    if not _is_condition(written):  # `P(theta | x)` does not mean that x is 1
        bare = context.check(written)
        declaration = _variable(context, bare.expression)
        if bare.type != TRUTH or declaration is None or declaration.role != "let":
            hint = f"write {describe(written)} = …; the model's data counts without being named"
            raise Fault(written, f"{describe(written)} is given no value", hint)
    value = context.condition(written)
    _refuse_exact_reals(context, value.expression)
    return Evidence("condition", _term(context, _all_cells(value), written), None, describe(given))


def _likelihood(context: Context, subject: Typed, written: Expression) -> Expression:
    name, type_ = describe(subject.expression), subject.type
    if type_.kind not in ("finite", "index", "int") or type_.shape:
        raise Fault(
            subject.expression, f"{name} is not one finite variable", "'~' gives a weight to each state"
        )
    weights = fold(context.check(written).expression, context.scope)
    size = len(type_.states) or type_.size or 0
    if type_.kind == "int":  # only the data can tell its range
        if weights is None or weights.ndim != 1:
            raise Fault(
                written, f"{name} needs a list with one weight for each value", "write c ~ [0.8, 0.2]"
            )
    elif weights is None or weights.ndim != 1 or not context.scope.agree(size, len(weights)):
        message = (
            f"{name} needs a list with one weight for each of its {context.scope.describe_size(size)} states"
        )
        raise Fault(written, message, "write c ~ [0.8, 0.2]")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise Fault(written, "weights must be finite and at least 0")
    return literal(weights, written.span)


def _check_intervention(scope: Scope, subject: Typed, value: Expression | None, given: Given) -> None:
    node = subject.expression
    if isinstance(node, Index):
        hint = "set it whole, or each element of a plate by itself"
        raise Fault(given, "do(…) cannot set a slice, or one cell of a vector", hint)
    if not isinstance(node, Reference) or value is None:
        raise Fault(given, "do(…) sets a variable to a fixed value", "write do(b = on)")
    factors = [name for name, item in scope.declarations.items() if item.role == "factor"]
    if not factors:
        return
    reads = {
        name: [parent.name for parent in item.parents] if item.role in ("factor", "let") else []
        for name, item in scope.declarations.items()
    }
    seen: set[str] = set()
    for factor in factors:
        if node.name in postorder([factor], reads, seen):
            message = f"do(…) is not defined for '{node.name}', because the factor '{factor}' touches it"
            raise Fault(given, message, "a factor has no direction; condition on the value instead")
