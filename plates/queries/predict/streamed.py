"""Predictions for more rows than can be held, made and written one piece at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from plates.answers.distributions.laws import Finite
from plates.answers.posterior import Posterior
from plates.answers.results import Answer, Basis, Columns
from plates.data.binding.assembly import chain_plates
from plates.data.binding.cases import case_program
from plates.data.binding.entries import Placement
from plates.data.binding.new_rows import target_rows
from plates.data.bound import Bound
from plates.data.reading.parquet import Piece
from plates.data.reading.read import read_table
from plates.data.streaming.independence import coupling, row_plate
from plates.data.streaming.stream import Head, head_of, not_independent, piece_bytes, too_large
from plates.data.writing.write import encoded, write_pieces, write_table
from plates.errors import ImpossibleEvidence
from plates.evaluation.elements.slicing import take_rows
from plates.exact.lowering.messages import Message
from plates.language.program import Program
from plates.language.syntax import State
from plates.methods.method import Options
from plates.queries.compiled import CompiledModel
from plates.queries.predict.predict import predict, require_target
from plates.queries.streamed import by_methods
from plates.queries.summarising import Summarised, summarised
from plates.runtime.fold import Rows
from plates.runtime.frozen import frozen
from plates.runtime.progress import Bar, progress
from plates.runtime.workers import Workers

_ANSWER_TIMES = 4  # an answer is taken to be this many times as wide as its row


@frozen
class Written:
    """What `write_predictions` wrote, and how it was computed."""

    rows: int
    headers: tuple[str, ...]
    answer: Answer  # with no values, but how they were computed


@frozen
class _Predictor:
    """All that a worker needs. A streamed table of the model's own is there as its `message`."""

    bound: Bound
    message: Message | None
    given: str
    target: str
    options: Options

    def __call__(self, rows: Any) -> Posterior:
        subject = CompiledModel(self.bound)
        if self.message is not None:
            subject = Summarised(self.bound, partial(_always, self.message), "")
        found = predict(subject, self.target, rows, self.options)
        found.basis = replace(found.basis, given=partial(str, self.given))
        return found


def _always(value: Any, *arguments: Any) -> Any:
    return value


def _predicting(
    subject: CompiledModel, target: str, options: Options, workers: Workers, use: Callable[[_Predictor], Any]
) -> Any:
    require_target(subject.program, target)
    stream = subject.bound.stream

    def predictor(own: CompiledModel, message: Message | None, options: Options) -> _Predictor:
        given = ", ".join(filter(None, [own.describe(())(), "each new row"]))
        return _Predictor(replace(own.bound), message, given, target, options)

    if stream is None:
        return use(predictor(subject, None, options))
    if not subject.program.plates:  # its rows are other cases, which say nothing of the new ones
        return use(predictor(CompiledModel(replace(subject.bound, stream=None)), None, options))
    own, declarations = summarised(stream, workers), stream.program.declarations
    if all(name in stream.local or not item.random for name, item in declarations.items()):
        return use(predictor(own, None, options))

    def informed(exact: Options) -> Any:
        message = own.problem().conditions[-1]
        assert isinstance(message, Message)
        return use(
            predictor(own, replace(message, factors_at=partial(_always, message.factors_at({}, True))), exact)
        )

    return by_methods(stream, options, ["exact"], informed)


def predict_held(
    subject: CompiledModel, target: str, rows: Any, options: Options, workers: Workers
) -> Posterior:
    """The new rows and their answers are held, whatever the size of the model's own data."""
    found: Posterior = _predicting(subject, target, options, workers, lambda predictor: predictor(rows))
    return found


def write_predictions(
    subject: CompiledModel, target: str, rows: Any, path: str | Path, options: Options, workers: Workers
) -> Written:
    require_target(subject.program, target)
    table = read_table(rows)
    head = head_of(subject.program, table, target)
    if head is None:
        found = predict_held(subject, target, table, options, workers)
        write_table(columns := found.columns(), path)
        return Written(len(next(iter(columns.values()))), tuple(columns), _described(target, found.basis))
    writer = _Writer(subject.program, target, head, path, workers)
    written: Written = _predicting(subject, target, options, workers, writer)
    return written


def _described(name: str, basis: Basis) -> Answer:
    answer = Answer()
    answer.name, answer.basis = name, basis
    return answer


class _Unlike(Exception):
    """Two pieces have answers with different columns."""


class _Writer:
    def __init__(self, program: Program, target: str, head: Head, path: str | Path, workers: Workers) -> None:
        self._head, self._path = head, path
        self._rows = Rows[Piece](head.stored.pieces(list(head.read), piece_bytes() / _ANSWER_TIMES), workers)
        self._counted: str | None = None  # the column that numbers the rows
        self._apart = False  # whether the model's own rows say nothing of new ones
        if not program.plates:
            self._counted = case_program(program)[1]
            return
        rows = _rows_that_stand_alone(program, target, head)
        self._plate, self._counted = rows.plates[0], rows.plates[-1] if rows.keys[-1] is None else None
        self._apart = len(rows.plates) == 1 and row_plate(program) == self._plate

    def __call__(self, predictor: _Predictor) -> Written:
        if self._apart and predictor.bound.program.plates[self._plate].size in predictor.bound.sizes:
            predictor = replace(predictor, bound=take_rows(predictor.bound, self._plate, range(0)))
        shared = self._rows.workers.share(predictor)
        with suppress(_Unlike):
            return self._write(shared, None)
        # A count has a column for each value that it can take in any of the rows.
        listed = list(self._rows.each(_numbers_listed, shared))
        with suppress(_Unlike):
            if all(listed):
                return self._write(shared, sorted({number for own in listed for number in own}))
        raise too_large(
            self._head.stored,
            f"the answers for {predictor.target} do not have the same columns in all of them",
        )

    def _write(self, predictor: Any, states: Sequence[State] | None) -> Written:
        parts: list[Written] = []

        def contents(bar: Bar) -> Iterator[bytes]:
            arguments = predictor, states, self._counted, self._path
            for part, content in self._rows.each(_encoded, *arguments):
                parts.append(part)
                if part.headers != parts[0].headers:
                    raise _Unlike()
                bar.advance()
                yield content

        with progress("predicting", len(self._rows.pieces)) as bar:
            write_pieces(contents(bar), self._path)
        answer = next((part.answer for part in parts if part.answer.method != "exact"), parts[0].answer)
        notes = tuple(dict.fromkeys(note for part in parts for note in part.answer.notes))
        described = _described(answer.name, replace(answer.basis, notes=notes))
        return Written(sum(part.rows for part in parts), parts[0].headers, described)


def _rows_that_stand_alone(program: Program, target: str, head: Head) -> Placement:
    declaration, entries = program.declarations[target], head.entries()
    rows = target_rows(program, declaration, head, entries)
    if chains := chain_plates(program).intersection(declaration.plates):
        raise not_independent(head.stored, f"the plate {min(chains)} is a chain")
    if rows.repeats or any(not set(entry.rows.plates) <= set(rows.plates) for entry in entries):
        raise not_independent(head.stored, f"several rows bear on each element of {target}")
    if rows.keys[-1] is None and (reason := coupling(program, rows.plates)):
        raise not_independent(head.stored, reason)
    return rows


def _predicted(piece: Piece, predictor: _Predictor) -> Posterior:
    try:
        return predictor(piece.table())
    except ImpossibleEvidence as error:
        shifted = re.sub(r"\brow (\d+)", lambda match: f"row {int(match[1]) + piece.start}", str(error))
        raise ImpossibleEvidence(shifted) from None


def _numbers_listed(piece: Piece, predictor: _Predictor) -> Sequence[State]:
    law = _predicted(piece, predictor).law
    return law.states[0] if isinstance(law, Finite) and law.numeric else ()


def _encoded(
    piece: Piece, predictor: _Predictor, states: Sequence[State] | None, counted: str | None, path: str | Path
) -> tuple[Written, bytes]:
    found = _predicted(piece, predictor)
    if states is not None and isinstance(law := found.law, Finite):
        probs = np.zeros((*law.probs.shape[:-1], len(states)))
        probs[..., np.searchsorted(np.array(states), np.array(law.states[0]))] = law.probs
        found.law = Finite(probs, (states,))
    columns: Columns = found.columns()
    count = len(next(iter(columns.values())))
    if counted in columns:  # each piece has numbered its own rows from 0
        columns[counted] = np.repeat(piece.start + np.arange(piece.length), count // piece.length)
    return Written(count, tuple(columns), _described(found.name, found.basis)), encoded(columns, path)
