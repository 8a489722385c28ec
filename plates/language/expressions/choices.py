"""Checks `if` and `switch`, and folds a switch among literal numbers into a table."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from plates import limits
from plates.language.diagnostics import Fault, counted
from plates.language.expressions.ranges import Guard, check_comparison
from plates.language.expressions.scope import Scope, Typed
from plates.language.printer import describe
from plates.language.program import Label, PlateIndex
from plates.language.syntax import Conditional, Expression, Name, Number, State, Switch, SwitchRow, Text
from plates.runtime.arrays import Array

if TYPE_CHECKING:
    from plates.language.expressions.context import Context

_MOST_STEPS = 2_000_000  # of the search for an uncovered case, which can be made to take exponential time


def check_choice(
    context: Context, node: Conditional | Switch, branch: Callable[[Expression], Typed]
) -> tuple[Expression, list[Typed]]:
    """The checked choice and its branches; `branch` checks one, as a value or as a distribution."""
    if isinstance(node, Switch):
        return check_rows(context, node, check_subjects(context, node.subjects), branch)
    test = context.condition(node.test)
    if test.type.shape and not test.assumed:
        shape = context.scope.describe_shape(test.type.shape)
        raise Fault(node.test, f"this condition is {shape}", "index it, so that it is a single condition")
    branches = []
    for outcome, written in ((1, node.then), (0, node.otherwise)):
        context.guards.append(Guard(test.expression, outcome))
        branches.append(branch(written))
        context.guards.pop()
    then, otherwise = (checked.expression for checked in branches)
    return Conditional(test.expression, then, otherwise, span=node.span), branches


def check_subjects(context: Context, written: Sequence[Expression]) -> list[Typed]:
    subjects = [context.check(subject) for subject in written]
    for subject in subjects:
        if not subject.assumed and (subject.type.shape or not subject.type.discrete):
            what = context.scope.describe_shape(subject.type.shape) if subject.type.shape else "a real number"
            hint = "index it" if subject.type.shape else "compare it, as in x > 0, or give it a finite type"
            raise Fault(
                subject.expression, f"{describe(subject.expression)} is {what}, so it cannot pick a row", hint
            )
    return subjects


def check_rows(
    context: Context, node: Switch, subjects: list[Typed], branch: Callable[[Expression], Typed]
) -> tuple[Switch, list[Typed]]:
    resolved: list[dict[Expression, Expression]] = [{} for _ in subjects]
    patterns = []
    for row in node.rows:
        if len(row.patterns) != len(subjects):
            message = (
                f"this row has {counted(len(row.patterns), 'state')} for {counted(len(subjects), 'subject')}"
            )
            raise Fault(row, message, "give one state for each subject; '_' matches any")
        for pattern, subject, known in zip(row.patterns, subjects, resolved, strict=True):
            if pattern is not None and pattern not in known:
                known[pattern] = _pattern(context, pattern, subject)
        patterns.append(tuple(p and known[p] for p, known in zip(row.patterns, resolved, strict=True)))
    for subject, known in zip(subjects, resolved, strict=True):
        if isinstance(subject.expression, PlateIndex):
            check_comparison(subject.expression, list(known.values()), False, context.scope)
    if not any(subject.assumed for subject in subjects):
        _check_coverage(node, subjects, patterns, context.scope)
    checked = tuple(subject.expression for subject in subjects)
    selector = Switch(checked, tuple(SwitchRow(row, Number(number)) for number, row in enumerate(patterns)))
    branches, rows = [], []
    for number, row in enumerate(node.rows):
        context.guards.append(Guard(selector, number, exact=True))
        branches.append(branch(row.result))
        context.guards.pop()
        rows.append(SwitchRow(patterns[number], branches[-1].expression, span=row.span))
    return Switch(checked, tuple(rows), span=node.span), branches


def _pattern(context: Context, written: Expression, subject: Typed) -> Expression:
    """In a row a name is always a state, never a variable."""
    as_state = Text(written.name, span=written.span) if isinstance(written, Name) else written
    if isinstance(as_state, Text) and subject.type.kind == "int" and not subject.assumed:
        hint = "a row starts with integers or '_'; to compare with a variable, use 'if'"
        raise Fault(
            written,
            f"{describe(subject.expression)} is an integer, and has no state {describe(as_state)}",
            hint,
        )
    pattern = context.comparable(subject, as_state).expression
    if not isinstance(pattern, Label) and not (
        isinstance(pattern, Number) and float(pattern.value).is_integer()
    ):
        raise Fault(
            written, f"{describe(written)} is not a state", "a state is a name, an integer or a string"
        )
    return pattern


def _codes(subject: Typed, scope: Scope) -> Sequence[int] | None:
    """The run-time values that a subject takes, in order of position, if they are finite and known."""
    states = scope.states(subject.type)
    if states is None:
        return None
    by_value = subject.type.kind == "finite" and not subject.type.named
    return [int(state) for state in states] if by_value else range(len(states))


def _check_coverage(
    node: Switch, subjects: list[Typed], patterns: Sequence[tuple[Expression | None, ...]], scope: Scope
) -> None:
    """Split the rows by one subject after another; an empty part is a case that no row covers."""
    codes = [_codes(subject, scope) for subject in subjects]
    stack: list[tuple[tuple[State, ...], Sequence[tuple[Expression | None, ...]]]] = [((), patterns)]
    steps = 0
    while stack:
        case, rows = stack.pop()
        column = len(case)
        if not rows:
            missing = ", ".join(map(str, case + ("_",) * (len(subjects) - column)))
            other = ", ".join("_" * len(subjects))
            message = (
                f"no row covers the case {missing}"
                if set(case) - {"_"}
                else "the rows do not cover every value"
            )
            raise Fault(node, message, f"add a row for it, or end with the row '{other}: …'")
        if any(not any(row[column:]) for row in rows):
            continue
        steps += len(rows)
        if steps > _MOST_STEPS + len(patterns) * len(subjects):
            raise Fault(node, "these rows are too tangled to check for gaps", "end with a row of '_'")
        parts: dict[object, list[tuple[Expression | None, ...]]] = {}
        for row in rows:
            pattern = row[column]
            parts.setdefault(int(pattern.value) if isinstance(pattern, Number) else pattern, []).append(row)
        wild, values, states = parts.pop(None, []), codes[column], scope.states(subjects[column].type)
        if values is None or states is None or any(isinstance(key, Label) for key in parts):
            stack.append(((*case, "_"), wild))
            continue
        unlisted = next((value for value in values if value not in parts), None)
        for value in (*parts, unlisted):
            if isinstance(value, int):
                stack.append(((*case, states[values.index(value)]), parts.get(value, []) + wild))


def tabulate(node: Switch, subjects: list[Typed], results: Sequence[Array], scope: Scope) -> Array | None:
    """The rows' literal results by position of each subject's state, or None if that makes no table."""
    codes = [found for subject in subjects if (found := _codes(subject, scope)) is not None]
    if len(codes) < len(subjects) or any(isinstance(subject.expression, PlateIndex) for subject in subjects):
        return None
    shape = (*map(len, codes), *results[0].shape)
    if len(shape) > limits.axes or math.prod(shape) > limits.array_cells:
        return None
    table = np.empty(shape)
    for row, result in zip(reversed(node.rows), reversed(results), strict=True):
        where: list[int | slice] = []
        for pattern, values in zip(row.patterns, codes, strict=True):
            if isinstance(pattern, Label):
                return None
            where.append(values.index(int(pattern.value)) if isinstance(pattern, Number) else slice(None))
        table[tuple(where)] = result
    return table
