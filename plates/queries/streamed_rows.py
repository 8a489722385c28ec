"""Predictions for more rows than can be held, made and written one piece at a time."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from plates.answers.posterior import Posterior
from plates.answers.results import Answer, Basis, Columns
from plates.data.appending import encoded, write_pieces
from plates.data.assembly import chain_plates
from plates.data.bound import Bound
from plates.data.independence import coupling
from plates.data.pieces import Piece
from plates.data.rows import target_rows
from plates.data.streaming import Head, head_of, not_independent, piece_bytes
from plates.data.tables import read_table
from plates.data.writing import write_table
from plates.errors import ImpossibleEvidence
from plates.factors.messages import Message
from plates.progress import progress
from plates.queries.predicting import predict, require_target
from plates.queries.route import Options
from plates.queries.streamed import by_methods
from plates.queries.subject import Subject
from plates.queries.summarising import Summarised, summarised
from plates.workers import Workers

_ANSWER_TIMES = 4  # an answer is taken to be this many times as wide as its row


@dataclass(frozen=True)
class Written:
    """What `write_predictions` wrote, and how it was computed."""

    rows: int
    headers: tuple[str, ...]
    answer: Answer  # with no values, but how they were computed


@dataclass(frozen=True)
class _Predictor:
    """All that a worker needs. A streamed table of the model's own is there as its `message`."""

    bound: Bound
    message: Message | None
    given: str
    target: str
    options: Options

    def __call__(self, rows: Any) -> Posterior:
        subject = Subject(self.bound)
        if self.message is not None:
            subject = Summarised(self.bound, partial(_always, self.message), "")
        found = predict(subject, self.target, rows, self.options)
        found.basis = replace(found.basis, given=partial(str, self.given))
        return found


def _always(value: Any, *arguments: Any) -> Any:
    return value


def _predicting(
    subject: Subject, target: str, options: Options, workers: Workers, use: Callable[[_Predictor], Any]
) -> Any:
    require_target(subject.program, target)
    stream = subject.bound.stream

    def predictor(own: Subject, message: Message | None, options: Options) -> _Predictor:
        given = ", ".join(filter(None, [own.describe(())(), "each new row"]))
        return _Predictor(replace(own.bound), message, given, target, options)

    if stream is None:
        return use(predictor(subject, None, options))
    if not subject.program.plates:  # its rows are other cases, which say nothing of the new ones
        return use(predictor(Subject(replace(subject.bound, stream=None)), None, options))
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


def predict_held(subject: Subject, target: str, rows: Any, options: Options, workers: Workers) -> Posterior:
    """The new rows and their answers are held, whatever the size of the model's own data."""
    found: Posterior = _predicting(subject, target, options, workers, lambda predictor: predictor(rows))
    return found


def write_predictions(
    subject: Subject, target: str, rows: Any, path: str | Path, options: Options, workers: Workers
) -> Written:
    require_target(subject.program, target)
    table = read_table(rows)
    head = head_of(subject.program, table, target)
    if head is None:
        found = predict_held(subject, target, table, options, workers)
        write_table(columns := found.columns(), path)
        return Written(len(next(iter(columns.values()))), tuple(columns), _described(target, found.basis))
    counted = _counted_plate(subject, target, head)
    pieces = head.stored.pieces(list(head.read), piece_bytes() / _ANSWER_TIMES)
    parts: list[Written] = []

    def contents(predictor: _Predictor) -> Iterator[bytes]:
        with progress("predicting", len(pieces)) as bar:
            for part, content in workers.each(_predicted, pieces, workers.share(predictor), counted, path):
                parts.append(part)
                if part.headers != parts[0].headers:
                    raise not_independent(
                        head.stored, f"the values that {target} can take differ from row to row"
                    )
                bar.advance()
                yield content

    _predicting(subject, target, options, workers, lambda predictor: write_pieces(contents(predictor), path))
    bases = [part.answer.basis for part in parts]
    basis = next((own for own in bases if own.method != "exact"), bases[0])
    notes = tuple(dict.fromkeys(note for own in bases for note in own.notes))
    return Written(
        sum(part.rows for part in parts), parts[0].headers, _described(target, replace(basis, notes=notes))
    )


def _described(name: str, basis: Basis) -> Answer:
    answer = Answer()
    answer.name, answer.basis = name, basis
    return answer


def _counted_plate(subject: Subject, target: str, head: Head) -> str | None:
    """The plate whose elements the rows count, if no column names them. Raises unless each row stands alone."""
    program, declaration = subject.program, subject.program.declarations[target]
    if not program.plates:
        return None
    entries = head.entries()
    rows = target_rows(program, declaration, head, entries)
    if chains := chain_plates(program).intersection(declaration.plates):
        raise not_independent(head.stored, f"the plate {min(chains)} is a chain")
    if rows.repeats or any(not set(entry.rows.plates) <= set(rows.plates) for entry in entries):
        raise not_independent(head.stored, f"several rows bear on each element of {target}")
    if rows.keys[-1] is not None:
        return None
    if reason := coupling(program, rows.plates):
        raise not_independent(head.stored, reason)
    return rows.plates[-1]


def _predicted(
    piece: Piece, predictor: _Predictor, counted: str | None, path: str | Path
) -> tuple[Written, bytes]:
    try:
        found = predictor(piece.table())
    except ImpossibleEvidence as error:
        shifted = re.sub(r"\brow (\d+)", lambda match: f"row {int(match[1]) + piece.start}", str(error))
        raise ImpossibleEvidence(shifted) from None
    columns: Columns = found.columns()
    count = len(next(iter(columns.values())))
    if counted in columns:  # each piece has numbered its own rows
        columns[counted] = np.repeat(piece.start + np.arange(piece.length), count // piece.length)
    return Written(count, tuple(columns), _described(found.name, found.basis)), encoded(columns, path)
