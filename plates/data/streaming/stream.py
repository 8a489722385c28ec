"""A table too large to hold, bound to the model one piece at a time with the same sizes and labels in each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import methodcaller

import numpy as np

from plates import limits
from plates.data.binding.assembly import Assembly, Settled
from plates.data.binding.cases import bind_cases, case_program, in_every_case
from plates.data.binding.entries import Entry
from plates.data.binding.matching import Matcher
from plates.data.bound import Bound, Values
from plates.data.reading.columns import Column, TablePlace
from plates.data.reading.parquet import Piece, Stored
from plates.data.reading.stacking import StackedColumn
from plates.data.reading.table import Table
from plates.data.streaming.independence import coupling
from plates.errors import DataError, LimitError
from plates.language.program import Program
from plates.runtime.arrays import Array
from plates.runtime.fold import Rows, fold
from plates.runtime.frozen import frozen
from plates.runtime.workers import Workers

PIECES_IN_LIMIT = 16  # a piece holds this share of `limits.table_bytes`
_SAMPLED_PIECES = 64  # the most that a sample reads


def piece_bytes() -> float:
    return limits.table_bytes / PIECES_IN_LIMIT


def too_large(stored: Stored, reason: str) -> LimitError:
    return LimitError(
        f"{stored.schema.name} has {stored.length:,} rows, too many to hold, and {reason}. To hold it after all, "
        f"raise plates.limits.table_bytes from {limits.table_bytes:,}, or --memory, of which that is an eighth"
    )


def not_independent(stored: Stored, reason: str) -> LimitError:
    return too_large(
        stored, f"it can be streamed only if its rows are independent given the globals, but {reason}"
    )


class Head(Matcher):
    """Matches a table's columns to the model without reading them."""

    streamed = True

    def __init__(self, program: Program, stored: Stored, ignored: str | None) -> None:
        self.stored, self.read = stored, dict[str, None]()  # the columns that have been asked for
        super().__init__(program, stored.head(self.read), ignored)


def head_of(program: Program, table: Table, ignored: str | None = None) -> Head | None:
    """None if the columns that the model reads fit in `limits.table_bytes`."""
    stored = table.stored
    if stored is None or stored.bytes_of(list(stored.schema.types)) <= limits.table_bytes:
        return None
    head = Head(program, stored, ignored)
    head.entries()
    return head if max(stored.bytes_of(list(head.read)), 8 * stored.length) > limits.table_bytes else None


def outline(
    program: Program, matched: Sequence[tuple[Matcher, list[Entry]]], entries: Sequence[Entry]
) -> Bound | None:
    """Enough to draw the model: its other data, and which variables a large table gives. None if none does."""
    heads = {
        entry: head for head, own in matched if isinstance(head, Head) for entry in own if entry in entries
    }
    if not heads:
        return None
    others = tuple(entry for entry in entries if entry not in heads)
    bound = Assembly(program, others).bound()
    given = {
        entry.declaration.name: Values(np.zeros(0))
        for entry in heads
        if entry.declaration.random and program.plates
    }
    stream = Stream(program, list(dict.fromkeys(heads.values())), list(heads), others)
    return replace(bound, values={**bound.values, **given}, stream=stream)


@frozen(eq=False)
class Binder:
    """Binds any rows of the table, together with the model's other data."""

    program: Program
    names: frozenset[str]  # that the table gives
    others: tuple[Entry, ...]
    settled: Settled

    def __call__(self, table: Table) -> Bound:
        """A model without plates is put inside a plate of rows."""
        program = self.program
        own = [entry for entry in Matcher(program, table).entries() if entry.declaration.name in self.names]
        if program.plates:
            return Assembly(program, [*self.others, *own], settled=self.settled).bound()
        single = Assembly(program, self.others, settled=self.settled).bound()
        return in_every_case(bind_cases(program, own, table.length, self.settled), single)


class Stream:
    """Nothing is read until a sample or the `binder` is asked for."""

    def __init__(
        self, program: Program, heads: Sequence[Head], own: Sequence[Entry], others: tuple[Entry, ...]
    ) -> None:
        self._original, self._heads, self._own, self._others = program, heads, own, others
        self.stored, self.names = heads[0].stored, frozenset(entry.declaration.name for entry in own)
        self._firsts: set[int] = set()
        self._settled: tuple[Binder, Bound] | None = None

    # The rows' plate.

    @cached_property
    def _layout(self) -> tuple[Program, tuple[str, ...]]:
        program, rows = self._original, self._own[0].rows
        if len(self._heads) > 1:
            raise too_large(
                self.stored, f"so has {self._heads[1].stored.schema.name}: only one table is streamed"
            )
        if not program.plates:
            if several := [entry.rows.source for entry in self._others if entry.rows.count != 1]:
                raise too_large(self.stored, f"its rows cannot be joined to those of {several[0]}")
            plated, index = case_program(program)
            return plated, (index,)
        for entry in self._own:
            if entry.rows.repeats or not entry.rows.plates or entry.rows.plates != rows.plates:
                name = min(self._own, key=lambda entry: len(entry.rows.plates)).declaration.name
                raise not_independent(self.stored, f"several rows share {name}: give it a table of its own")
        if reason := coupling(program, rows.plates):
            raise not_independent(self.stored, reason)
        for entry in self._others:
            if rows.plates[-1] in entry.declaration.plates:
                raise too_large(self.stored, f"its rows cannot be joined to those of {entry.rows.source}")
        size = str(program.plates[rows.plates[-1]].size)
        stated = program.sizes[size] or self.stored.length
        if len(rows.plates) == 1 and stated < self.stored.length:
            raise DataError(
                f"{rows.source} makes {size} {self.stored.length:,}, but the model sets it to {stated:,}"
            )
        return program, rows.plates

    @property
    def program(self) -> Program:
        """That of each piece. Raises unless the rows are independent."""
        return self._layout[0]

    @property
    def plates(self) -> tuple[str, ...]:
        """Those that the rows run over."""
        return self._layout[1]

    @cached_property
    def local(self) -> set[str]:
        """The declarations that each row has its own of."""
        program, plates = self._layout
        return {name for name, item in program.declarations.items() if plates[-1] in item.plates}

    @cached_property
    def local_sizes(self) -> set[str]:
        program, plates = self._layout
        return {str(p.size) for p in program.plates.values() if plates[-1] in (p.index, *p.within)}

    @cached_property
    def pieces(self) -> list[Piece]:
        return self.stored.pieces(list(self._heads[0].read), piece_bytes())

    # Sizes and labels.

    def _first_rows(self, workers: Workers, filled: Sequence[Column] = ()) -> set[int]:
        """With the first row of each label, any rows give the sizes and labels that all of them would."""
        columns = [c for entry in self._own if entry.declaration.type.kind == "index" for c in entry.columns]
        columns += [key for key in self._own[0].rows.keys[:-1] if key is not None]
        labelled = [] if filled else _headers(columns)
        if not labelled and not filled:
            return {0}
        work = methodcaller("firsts", labelled, _headers(filled))
        return {0, *fold(Rows[Piece](self.pieces, workers), work, _earlier).values()}

    def _bound_rows(self, workers: Workers, rows: set[int]) -> Bound:
        chosen = np.array(sorted(rows))
        shares = np.split(chosen, np.searchsorted(chosen, [piece.start for piece in self.pieces[1:]]))
        jobs = [job for job in zip(self.pieces, shares, strict=True) if len(job[1])]
        found, lengths = list(workers.each(_chosen, jobs)), [len(share) for _, share in jobs]
        schema, names = self.stored.schema, list(self.stored.schema.types)
        table = Table(
            schema.name,
            schema.headers,
            len(chosen),
            lambda at: StackedColumn([part[names[at]] for part in found], lengths),
        )
        return self._binder(Settled(free=self.local_sizes))(table)

    def _binder(self, settled: Settled) -> Binder:
        return Binder(self._original, self.names, self._others, settled)

    def settled(self, workers: Workers) -> tuple[Binder, Bound]:
        """What binds each piece, and the model with all its sizes and labels but none of the table's rows."""
        if self._settled is None:
            self._layout  # noqa: B018  (refuses before anything is read)
            self._firsts = self._first_rows(workers)
            bound, free = self._bound_rows(workers, self._firsts), self.local_sizes
            sizes = {
                name: size for name, size in bound.sizes.items() if name not in free and isinstance(size, int)
            }
            labels = {name: found for name, found in bound.labels.items() if name not in free}
            self._settled = self._binder(Settled(sizes, labels, free)), self._without_rows(bound)
        return self._settled

    def rows(self, workers: Workers) -> Rows[Bound]:
        """The model bound to each piece in turn."""
        return Rows(self.pieces, workers, partial(_bound_piece, self.settled(workers)[0]))

    def _without_rows(self, bound: Bound) -> Bound:
        program, plates = self._layout
        sizes = dict(bound.sizes)
        for plate in program.plates.values():
            if (size := str(plate.size)) in self.local_sizes and size in sizes:
                sizes[size] = np.zeros(0, int) if plates[-1] in plate.within else sizes[size] * 0
        values = {name: known for name, known in bound.values.items() if name not in self.local}
        for name in self.local.intersection(entry.declaration.name for entry in (*self._own, *self._others)):
            discrete = program.declarations[name].type.discrete
            values[name] = Values(np.zeros((0, *bound.shape(name)), int if discrete else float))
        labels = {name: found for name, found in bound.labels.items() if name not in self.local_sizes}
        return Bound(program, sizes, labels, values)

    def sample(self, workers: Workers, count: int, rng: np.random.Generator) -> Bound:
        """About `count` rows from all over the table, and some that between them have every label."""
        self.settled(workers)
        pieces, rows = self.pieces, set(self._firsts)
        if len(pieces) > _SAMPLED_PIECES:
            spaced = (np.arange(_SAMPLED_PIECES) + rng.random()) * len(pieces) / _SAMPLED_PIECES
            pieces = [pieces[int(number)] for number in spaced]
        share = min(count / sum(piece.length for piece in pieces), 1)
        for piece in pieces:
            drawn = rng.choice(piece.length, int(np.ceil(share * piece.length)), replace=False)
            rows.update((piece.start + drawn).tolist())
        bound = self._bound_rows(workers, rows)
        # A column that is blank in all these rows still needs one value, or its variable would count as hidden.
        blank = [
            c for entry in self._own if entry.declaration.name not in bound.values for c in entry.columns
        ]
        if blank:
            return self._bound_rows(workers, rows | self._first_rows(workers, blank))
        return bound


def _bound_piece(binder: Binder, piece: Piece) -> list[Bound]:
    return [binder(piece.table())]


def _headers(columns: Sequence[Column]) -> list[str]:
    return list(dict.fromkeys(c.place.header for c in columns if isinstance(c.place, TablePlace)))


def _earlier(first: dict[object, int], second: dict[object, int]) -> dict[object, int]:
    return second | first


def _chosen(job: tuple[Piece, Array]) -> dict[str, Column]:
    return job[0].chosen(job[1])
