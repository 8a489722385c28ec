"""Queries on a table too large to hold: each piece's own unknowns are eliminated, and what is left multiplied."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from plates.data.bound import Bound
from plates.data.independence import reads_size
from plates.data.pieces import Piece
from plates.data.streaming import Binder, Stream, too_large
from plates.elimination.planner import Planner
from plates.errors import NoExactRoute, QueryError
from plates.evaluation.mentions import mentioned, through_lets
from plates.factors.factor import Factor
from plates.factors.lowering import Lowering
from plates.factors.messages import Message, compressed
from plates.factors.problem import Problem
from plates.graph.compile import compile_graph
from plates.language.diagnostics import listing
from plates.language.program import Evidence, Question
from plates.language.trees import walk
from plates.queries.answering import answer
from plates.queries.evidence import describe_given, pose, without_data
from plates.queries.grouped_vectors import with_vectors_as_plates
from plates.queries.route import Options
from plates.queries.subject import Subject
from plates.workers import Workers

Given = tuple[Evidence, ...]


class Summarised(Subject):
    """A model without the table's rows, in whose place stands their `message`, given evidence on the globals."""

    def __init__(
        self, bound: Bound, message: Callable[[Given, bool], Message], rows: str, observed: bool = True
    ) -> None:
        super().__init__(bound)
        self._message, self._rows, self._observed = message, rows, observed

    @cached_property
    def prior(self) -> Subject:
        return Summarised(without_data(self.bound), self._message, "", observed=False)

    def with_bound(self, bound: Bound) -> Subject:
        return Summarised(bound, self._message, self._rows, self._observed)

    def problem(self, given: Sequence[Evidence] = ()) -> Problem:
        problem = super().problem(given)
        held = tuple(item for item in given if item.kind in ("value", "do"))
        return replace(problem, conditions=(*problem.conditions, self._message(held, self._observed)))

    def describe(self, given: Sequence[Evidence]) -> Callable[[], str]:
        texts = [text for text in (self._rows, *(item.text for item in given)) if text]
        return lambda: describe_given(self.bound, texts)


def _message_of(piece: Piece, binder: Binder, local: set[str], given: Given, observed: bool) -> list[Factor]:
    bound = with_vectors_as_plates(binder(piece.table()))
    problem = pose(bound if observed else without_data(bound), compile_graph(bound.program), given)
    with np.errstate(all="ignore"):
        lowering = Lowering(problem)
        own = [item for item in lowering.declarations if item.name in local]
        factors = [factor for item in own for factor in lowering.factors_of(item)]
        factors += [factor for factor in lowering.indicators() if factor.refs[0].variable.name in local]
        for fault in lowering.faults:
            raise fault.error
        hidden = [variable for name, variable in lowering.variables.items() if name in local]
        try:
            return compressed(Planner(factors, hidden, partial=True).left)
        except NoExactRoute:
            names = tuple(variable.name for variable in hidden)
            raise NoExactRoute(
                f"summing out {listing(names)} leaves no closed form over the globals", names
            ) from None


def _product(first: list[Factor], second: list[Factor]) -> list[Factor]:
    with np.errstate(all="ignore"):
        return compressed([*first, *second])


def summarised(stream: Stream, workers: Workers) -> Summarised:
    """The table is read once for each new set of values that evidence gives to globals."""
    binder, bare = stream.settled(workers)
    rows = f"{stream.stored.length:,} rows of {stream.stored.schema.name}"
    recent: dict[Any, Message] = {}

    def message(given: Given, observed: bool) -> Message:
        memo, key = recent if given else bare.memo, ("message", observed, given)
        if key not in memo:
            factors = workers.total(
                _product, _message_of, stream.pieces, binder, stream.local, given, observed
            )
            memo[key] = Message.of(f"({rows})", factors)
        found: Message = memo[key]
        return found

    return Summarised(with_vectors_as_plates(bare), message, rows)


def exactly(stream: Stream, options: Options, work: Callable[[Options], Any]) -> Any:
    """An approximation would read the table again at each of thousands of points."""
    if options.method not in ("auto", "exact"):
        raise too_large(stream.stored, f"{options.method} cannot stream it, as only exact answers can")
    try:
        return work(replace(options, method="exact"))
    except NoExactRoute as error:
        reason = str(error).removeprefix("no exact answer: ")
        advice = "Give the globals conjugate priors, or make them params and fit them"
        raise too_large(stream.stored, f"only exact answers are streamed, but {reason}. {advice}") from None


def answer_streamed(
    outline: Subject, question: Question, given: Mapping[str, Any] | None, options: Options, workers: Workers
) -> Any:
    stream, kind = outline.bound.stream, question.query.kind
    if stream is None or kind == "independent" or (kind == "log_z" and not outline.program.plates):
        return answer(outline, question, given, options)
    evidence = (*question.given, *outline.evidence(given))
    if not outline.program.plates and (kind != "log_evidence" or evidence):
        Subject(replace(outline.bound, cases=outline.bound)).require_one_case()
    _require_global(stream, question, evidence)
    return exactly(stream, options, lambda exact: answer(summarised(stream, workers), question, given, exact))


def _require_global(stream: Stream, question: Question, evidence: Given) -> None:
    program = stream.program
    roots = [term.expression for term in (*question.targets, *(item.subject for item in evidence))]
    names = through_lets(program, (name for root in roots for name in mentioned(root)))
    if not question.targets and question.query.kind in ("P", "map"):
        names += [
            name for name, item in program.declarations.items() if item.random and name not in stream.names
        ]
    if local := [name for name in names if name in stream.local]:
        raise too_large(
            stream.stored,
            f"only global variables can be queried as it is streamed, but each row has its own {local[0]}. "
            "Ask for the globals by name, or write each row's answer to a file with predict",
        )
    for size in stream.local_sizes:
        if any(reads_size(node, size) for root in roots for node in walk(root)):
            raise QueryError(f"the rows are streamed, so write {stream.stored.length} in place of {size}")
