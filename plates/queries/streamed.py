"""Queries of global variables, given a table too large to hold."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from plates.data.streaming.independence import reads_size
from plates.data.streaming.stream import Stream, too_large
from plates.errors import NoExactRoute, NotConverged, QueryError
from plates.evaluation.mentions import sources
from plates.language.program import Question
from plates.language.trees import walk
from plates.methods.method import Options
from plates.queries.answering import answer
from plates.queries.compiled import CompiledModel
from plates.queries.summarising import Given, behind_the_data, summarised
from plates.runtime.workers import Workers


def by_methods(
    stream: Stream, options: Options, methods: Sequence[str], work: Callable[[Options], Any]
) -> Any:
    """By the first of these that can. A sampler would read the table again at each of thousands of steps."""
    if options.method not in ("auto", *methods):
        raise too_large(stream.stored, f"{options.method} cannot stream it here: use {' or '.join(methods)}")
    reasons = []
    for method in methods if options.method == "auto" else [options.method]:
        try:
            return work(replace(options, method=method))
        except (NoExactRoute, NotConverged) as error:
            if isinstance(error, NotConverged) and error.final:
                raise
            reasons.append(f"{method}: {str(error).removeprefix('no exact answer: ')}")
    advice = "Give the globals conjugate priors, or make them params and fit them"
    raise too_large(stream.stored, f"no method that streams can answer ({'; '.join(reasons)}). {advice}")


def answer_streamed(
    outline: CompiledModel,
    question: Question,
    given: Mapping[str, Any] | None,
    options: Options,
    workers: Workers,
) -> Any:
    stream, data = outline.bound.stream, question.kind.data
    if stream is None or data == "none" or (data == "inputs" and not outline.program.plates):
        return answer(outline, question, given, options)
    if not question.kind.streams:
        raise too_large(stream.stored, f"{question.query.kind} needs every row at once")
    if question.query.kind == "loo":
        raise too_large(stream.stored, "loo needs every row at once")
    evidence = (*question.given, *outline.evidence(given))
    if not outline.program.plates and (data != "all cases" or evidence):
        CompiledModel(replace(outline.bound, cases=outline.bound)).require_one_case()
    _require_global(stream, question, evidence)
    declarations = stream.program.declarations
    hidden = stream.local.intersection(behind_the_data(stream)) - stream.names
    # The components of a mixture give peaks that quadrature can align only with the rows at hand.
    mixed = any(declarations[name].random and declarations[name].type.discrete for name in hidden)
    methods = ("exact",) if mixed else ("exact", "quadrature")
    return by_methods(
        stream, options, methods, lambda own: answer(summarised(stream, workers), question, given, own)
    )


def _require_global(stream: Stream, question: Question, evidence: Given) -> None:
    program = stream.program
    roots = [
        term.expression for term in (*question.targets, *question.rows, *(item.subject for item in evidence))
    ]
    names = sources(program, roots)
    if not question.targets and question.kind.star:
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
