"""Probability tables and tables of weights: literal, or left for `fit` to estimate."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plates.builtins.supports import SUM_TOLERANCE
from plates.language.diagnostics import Fault
from plates.language.expressions import choices
from plates.language.expressions.constants import literal
from plates.language.expressions.context import Context
from plates.language.expressions.scope import REAL, Typed
from plates.language.expressions.states import by_position
from plates.language.printer import describe, table_as_switch
from plates.language.syntax import (
    Conditional,
    Expression,
    Index,
    LiteralTable,
    Number,
    Numbers,
    Slice,
    Span,
    Switch,
)
from plates.runtime.arrays import Array


def lookup(values: Array, subjects: Sequence[Typed], span: Span | None) -> Expression:
    numbers = literal(values, span)
    return (
        Index(numbers, tuple([by_position(subject) for subject in subjects]), span=span)
        if subjects
        else numbers
    )


def normalised(
    values: Array,
    where: Expression,
    owner: str,
    context: Context,
    subjects: Sequence[Typed] = (),
    case: str = "",
) -> Array:
    """Probabilities along the last axis, made to sum to 1 if they nearly do."""
    totals = values.sum(axis=-1, keepdims=True)
    gap = abs(totals - 1).max(initial=0)
    if gap <= SUM_TOLERANCE and values.min(initial=0) >= 0:
        return values / totals if gap > 1e-14 or values.dtype.kind != "f" else values
    invalid = ~(abs(totals[..., 0] - 1) <= SUM_TOLERANCE) | (values < 0).any(axis=-1)
    row = tuple(np.argwhere(invalid)[0].tolist())
    case = f" in row {list(row)}" if row else case
    if subjects:
        states = [
            (context.scope.states(s.type) or range(at + 1))[at] for s, at in zip(subjects, row, strict=False)
        ]
        case = " when " + ", ".join(
            f"{describe(s.expression)} = {state}" for s, state in zip(subjects, states, strict=True)
        )
    if (values[row] < 0).any():
        raise Fault(where, f"a probability of {owner}{case} is negative: {values[row].min():.6g}")
    hint = f"give one probability for each state of {owner}, and make them sum to 1"
    raise Fault(where, f"the probabilities of {owner}{case} sum to {values[row].sum():.6g}, not 1", hint)


def table_subjects(context: Context, node: LiteralTable, own_axes: int) -> list[Typed] | None:
    """A table's checked parents, or None if its axes do not simply follow their states in order."""
    subjects = choices.check_subjects(context, node.parents)
    shape = node.numbers.values.shape
    if len(shape) != len(subjects) + own_axes or shape[: len(subjects)] != tuple(map(len, node.states)):
        raise Fault(node, f"a table of shape {list(shape)} does not suit its parents' states")
    for subject, states in zip(subjects, node.states, strict=True):
        if subject.type.states != states and tuple(context.scope.states(subject.type) or ()) != states:
            return None
    return subjects


def check_weights(context: Context, node: Expression) -> Typed:
    """The value of a factor."""
    if isinstance(node, LiteralTable):
        subjects = table_subjects(context, node, 0)
        if subjects is not None:
            return Typed(lookup(node.numbers.values, subjects, node.span), REAL)
        node = table_as_switch(node)
    if not isinstance(node, Switch):
        return context.number(node, "as a weight")
    subjects = choices.check_subjects(context, node.subjects)
    switch, rows = choices.check_rows(context, node, subjects, context.check)
    results = [np.array(row.expression.value) for row in rows if isinstance(row.expression, Number)]
    table = choices.tabulate(switch, subjects, results, context.scope) if len(results) == len(rows) else None
    return Typed(
        switch if table is None else lookup(table, subjects, node.span), *context.common_type(rows, node)
    )


def literal_parts(expression: Expression) -> list[Expression]:
    """The literals that an expression may pick its value from."""
    found: list[Expression] = []
    stack = [expression]
    while stack:
        node = stack.pop()
        if isinstance(node, Number | Numbers):
            found.append(node)
        elif isinstance(node, Index):
            stack += (
                [node.base] if not any(isinstance(i, Number | Numbers | Slice) for i in node.indices) else []
            )
        elif isinstance(node, Conditional):
            stack += [node.otherwise, node.then]
        elif isinstance(node, Switch):
            stack += [row.result for row in reversed(node.rows)]
    return found
