"""`P(a | b)` and `E(x | b)`: the same question at each state of `b`, so that a rare state is as accurate as any."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plates.answers.distributions.laws import Finite
from plates.answers.networks import ConditionalEstimates, ConditionalTable
from plates.answers.posterior import Elements, Posterior
from plates.answers.results import Basis, Estimate
from plates.errors import ImpossibleEvidence, LimitError, QueryError
from plates.evaluation.branches import integer_states
from plates.language.program import Evidence, QueryTerm, Question, Reference
from plates.language.syntax import Number, State
from plates.methods.targets.target import states_of
from plates.queries.request import Request

_MOST_ROWS = 10_000


def conditional(
    request: Request, question: Question, ask: Callable[[Question], Any]
) -> ConditionalTable | ConditionalEstimates:
    """`ask` answers a question that has no `rows`."""
    terms, plain = question.rows, replace(question, rows=())
    states = {term.text: _states(request, plain, term, ask) for term in terms}
    shape = tuple(map(len, states.values()))
    if (count := math.prod(shape)) > _MOST_ROWS:
        raise LimitError(
            f"this table has {count:,} rows, and the most is {_MOST_ROWS:,}: give some variables a value"
        )
    found = {}
    for row in np.ndindex(shape):
        given = [_at(term, states[term.text], place) for term, place in zip(terms, row, strict=True)]
        try:
            found[row] = _single(ask(replace(plain, given=(*plain.given, *given))), question)
        except ImpossibleEvidence:
            continue
    if not found:
        raise ImpossibleEvidence("the evidence is impossible: its probability under the model is zero")
    places = np.indices(shape).reshape(len(shape), -1)
    labels = {name: np.array(own, object)[at] for (name, own), at in zip(states.items(), places, strict=True)}
    elements, answers = Elements(shape, labels.copy), list(found.values())
    notes = [note for own in answers for note in own.notes]
    notes += ["a row whose condition has probability zero is undefined"] * (len(found) < count)
    method = " and ".join(dict.fromkeys(own.method for own in answers))
    basis = Basis(method, request.described, tuple(dict.fromkeys(notes)))
    table: ConditionalTable | ConditionalEstimates
    if isinstance(answers[0], Estimate):
        table, errors = np.full(shape, np.nan).view(ConditionalEstimates), np.zeros(shape)
        for row, own in found.items():
            table[row], errors[row] = own, own.error
        table.name, table.basis, table.elements = question.text, basis, elements
    else:
        law, errors = _stacked(found, shape)
        table = ConditionalTable(answers[0].names, law, basis, elements)
    table.error = errors if errors.any() else 0.0
    return table


def _states(
    request: Request, question: Question, term: QueryTerm, ask: Callable[[Question], Any]
) -> Sequence[State]:
    bound, node = request.model.bound, term.expression
    if isinstance(node, Reference) and not node.indices and node.name in bound.values:
        raise QueryError(f"{term.text} is given no value: the model's data counts without being named")
    if (states := states_of(bound, term.type)) is not None:
        return states
    law = ask(replace(question, query=replace(question.query, kind="P"), targets=(term,), event=False)).law
    if not isinstance(law, Finite):
        raise QueryError(f"{term.text} is given no value, and has no finite range: write {term.text} = …")
    return law.states[0]


def _at(term: QueryTerm, states: Sequence[State], place: int) -> Evidence:
    value = int(states[place]) if term.type.kind == "int" or integer_states(term.type) else place
    return Evidence("value", term, Number(value), f"{term.text} = {states[place]}")


def _single(found: Any, question: Question) -> Any:
    finite = isinstance(found, Posterior) and isinstance(found.law, Finite)
    if isinstance(found, Estimate) or (finite and not found.elements.shape and not found.law.cell_shape):
        return found
    raise QueryError(
        f"{question.rows[0].text} is given no value, which asks for a table: "
        "that takes single finite variables, one event or one expectation before the bar"
    )


def _stacked(found: dict[tuple[int, ...], Posterior], shape: tuple[int, ...]) -> tuple[Finite, Any]:
    """The rows' law and its errors. A count may have a different range in each row."""
    listed = [own._finite().states for own in found.values()]
    states = [
        axis[0] if all(own == axis[0] for own in axis) else sorted(set().union(*axis))
        for axis in zip(*listed, strict=True)
    ]
    positions = [{state: place for place, state in enumerate(axis)} for axis in states]
    probs, errors = np.full((*shape, *map(len, states)), np.nan), np.zeros((*shape, *map(len, states)))
    for (row, own), axes in zip(found.items(), listed, strict=True):
        at = np.ix_(
            *([places[state] for state in axis] for places, axis in zip(positions, axes, strict=True))
        )
        probs[row] = 0
        probs[row][at], errors[row][at] = own.probs, own.error
    return Finite(probs.reshape(-1, *probs.shape[len(shape) :]), states), errors
