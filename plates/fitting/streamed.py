"""Fitting with the rows in pieces: read from a large table at each pass, or kept by a cluster's workers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from plates import limits
from plates.data.bound import Bound
from plates.data.reading.pieces import Piece
from plates.data.streaming.independence import coupling, row_plate
from plates.data.streaming.stream import Binder, Stream, not_independent, piece_bytes
from plates.errors import FitError
from plates.evaluation.elements.slicing import in_slices
from plates.evaluation.problem import Problem
from plates.fitting.chunk import Request
from plates.fitting.em.statistics import Statistics
from plates.fitting.params.space import Space
from plates.fitting.search import Search, Settings, search
from plates.fitting.source import Rows, observations
from plates.graph.compile import compile_graph
from plates.runtime.workers import Kept, Workers

_SAMPLE_ROWS = 20_000  # from which the starts come
_FEWEST_SAMPLE_ROWS = 2_000  # however wide they are
_COPIES = 3  # of the data that its chunks hold


class Part(Rows):
    """The chunks of one piece."""

    def __init__(self, read: Callable[[], Bound], space: Space) -> None:
        bound = read()
        with np.errstate(all="ignore"):
            super().__init__(Problem(bound, compile_graph(bound.program)), space)
        self.nbytes = _COPIES * sum(_bytes(chunk.bound) for chunk, _ in self.chunks)


def _bytes(bound: Bound) -> int:
    return 8 * sum(known.array.size for known in bound.values.values())


def _expect(part: Kept[Part], request: Request) -> Statistics:
    with np.errstate(all="ignore"):
        return part.get().expect(request)


class Parts:
    """A source that sums the statistics of pieces, wherever those are."""

    def __init__(
        self, workers: Workers, readers: Sequence[Callable[[], Bound]], count: int, space: Space
    ) -> None:
        self._workers, self.observations = workers, count
        self._parts = workers.keep(partial(Part, read, space) for read in readers)

    def expect(self, request: Request) -> Statistics:
        total: Statistics = self._workers.total(operator.add, _expect, self._parts, request)
        return total if math.isfinite(total.log) else replace(total, log=-math.inf)


def search_in_pieces(bound: Bound, settings: Settings, workers: Workers) -> Search:
    """The search can be asked for statistics only while the workers last."""
    if bound.stream is not None:
        return _streamed(bound.stream, settings, workers)
    rows = bound.cases or bound
    return search(
        bound, settings, lambda space: Parts(workers, _slices(rows, workers), observations(rows), space)
    )


def _streamed(stream: Stream, settings: Settings, workers: Workers) -> Search:
    stored = stream.stored
    for name, item in stream.program.declarations.items():
        if (item.random or item.role == "factor") and name not in stream.local:
            raise not_independent(stored, f"for fit those must be params, and {name} is not one")
    binder, _ = stream.settled(workers)
    affordable = limits.table_bytes // (32 * stream.pieces[0].width)
    count = min(_SAMPLE_ROWS, max(affordable, _FEWEST_SAMPLE_ROWS))
    sample = stream.sample(workers, count, np.random.default_rng(settings.seed or 0))
    readers = [partial(_read, binder, piece) for piece in stream.pieces]
    return search(sample, settings, partial(Parts, workers, readers, stored.length))


def _read(binder: Binder, piece: Piece) -> Bound:
    return binder(piece.table())


def _slices(bound: Bound, workers: Workers) -> list[Callable[[], Bound]]:
    """Of data that this process holds, to be sent to the workers once."""
    index = row_plate(bound.program)
    if index is None:
        random = [item for item in bound.program.declarations.values() if item.random]
        plates = max((item.plates[:1] for item in random if item.name in bound.values), default=())
        reason = (
            plates and coupling(bound.program, plates)
        ) or "its random variables are not all in one plate"
        raise FitError(
            f"a cluster can share only rows that are independent given the params, but {reason}: "
            "fit without a scheduler"
        )
    each = math.ceil(2 * _bytes(bound) / piece_bytes() / workers.count)
    return [partial(replace, part) for part in in_slices(bound, index, each * workers.count)]
