"""Fitting with the rows in pieces: read from a large table at each pass, or kept by a cluster's workers."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from plates import limits
from plates.data.bound import Bound
from plates.data.streaming.independence import coupling, row_plate
from plates.data.streaming.stream import Stream, not_independent, piece_bytes
from plates.errors import FitError
from plates.evaluation.elements.slicing import in_slices
from plates.evaluation.problem import Problem
from plates.fitting.chunk import Reading
from plates.fitting.search import Search
from plates.fitting.settings import Settings
from plates.fitting.source import Likelihood, Weighted, observations, weighted_chunks
from plates.fitting.space import Space
from plates.graph.compile import compile_graph
from plates.runtime.fold import Rows
from plates.runtime.workers import Workers

_SAMPLE_ROWS = 20_000  # from which the starts come
_FEWEST_SAMPLE_ROWS = 2_000  # however wide they are
_COPIES = 3  # of the data that its chunks hold


def _likelihood(rows: Rows[Bound], count: int, space: Space, reading: Reading) -> Likelihood:
    chunks = rows.split(partial(_chunks, space, reading)).kept(_chunk_bytes)
    return Likelihood(chunks, count)


@np.errstate(all="ignore")
def _chunks(space: Space, reading: Reading, bound: Bound) -> list[Weighted]:
    return list(weighted_chunks(Problem(bound, compile_graph(bound.program)), space, reading))


def _chunk_bytes(each: Weighted) -> int:
    return 0 if each.normaliser else _COPIES * _bytes(each.chunk.bound)


def _bytes(bound: Bound) -> int:
    return 8 * sum(known.array.size for known in bound.values.values())


def search_in_pieces(bound: Bound, settings: Settings, workers: Workers, reading: Reading) -> Search:
    """The search can be asked for statistics only while the workers last."""
    if bound.stream is not None:
        return _streamed(bound.stream, settings, workers, reading)
    held = bound.cases or bound

    def source_for(space: Space, reading: Reading) -> Likelihood:
        return _likelihood(_shared(held, workers), observations(held), space, reading)

    return Search(held, settings, source_for, reading)


def _streamed(stream: Stream, settings: Settings, workers: Workers, reading: Reading) -> Search:
    sample = sample_of(stream, settings, workers)
    return Search(sample, settings, partial(_likelihood, stream.rows(workers), stream.stored.length), reading)


def sample_of(stream: Stream, settings: Settings, workers: Workers) -> Bound:
    """Of a table that a fit can stream."""
    stored = stream.stored
    for name, item in stream.program.declarations.items():
        if item.in_joint and name not in stream.local:
            raise not_independent(stored, f"for fit those must be params, and {name} is not one")
    affordable = limits.table_bytes // (32 * stream.pieces[0].width)
    count = min(_SAMPLE_ROWS, max(affordable, _FEWEST_SAMPLE_ROWS))
    sample = stream.sample(workers, count, np.random.default_rng(settings.seed or 0))
    return sample.cases or sample


def _shared(bound: Bound, workers: Workers) -> Rows[Bound]:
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
    return Rows(in_slices(bound, index, each * workers.count), workers)
