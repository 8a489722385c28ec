"""One fold over independent rows, whether they are in memory, in Parquet files or on a Dask cluster.

A *piece* is what one task reads or holds. A *chunk* is what the work is done on at once, and a piece gives one or more.
Results are combined in the rows' order whoever does the work, so sums agree to the last bit from run to run.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import field
from functools import partial, reduce
from typing import Any, Generic, TypeVar

from plates.runtime.frozen import frozen
from plates.runtime.workers import Kept, Workers

Chunk = TypeVar("Chunk")
Other = TypeVar("Other")
Result = TypeVar("Result")


def _whole(piece: Any) -> list[Any]:
    return [piece]


@frozen
class Rows(Generic[Chunk]):
    """The pieces, who works on them, and how each gives its chunks. A cluster must be able to pickle the functions."""

    pieces: Sequence[Any]
    workers: Workers = field(default_factory=Workers)
    chunks_of: Callable[[Any], Iterable[Chunk]] = _whole

    def split(self, divide: Callable[[Chunk], Iterable[Other]]) -> Rows[Other]:
        """Each chunk is replaced by those that `divide` makes of it, on the worker and at every pass."""
        return Rows(self.pieces, self.workers, partial(_divided, self.chunks_of, divide))

    def kept(self, bytes_of: Callable[[Chunk], int]) -> Rows[Chunk]:
        """For many passes: the chunks are made once, as far as memory allows."""
        kept = (Kept(partial(self.chunks_of, piece), bytes_of) for piece in self.pieces)
        return Rows(self.workers.keep(kept), self.workers, Kept.get)

    def each(self, work: Callable[..., Result], *shared: Any) -> Iterator[Result]:
        """`work(chunk, *shared)` in order, for results too large to combine. `shared` may come from `workers.share`."""
        for results in self.workers.each(partial(_listed, self.chunks_of, work), self.pieces, *shared):
            yield from results


def fold(
    rows: Rows[Chunk], work: Callable[[Chunk], Result], combine: Callable[[Result, Result], Result]
) -> Result:
    """The combined work on all chunks, of which there must be at least one. `combine` must be associative."""
    return rows.workers.total(partial(_folded, rows.chunks_of, work, combine), rows.pieces, combine)


def _divided(
    chunks_of: Callable[[Any], Iterable[Chunk]], divide: Callable[[Chunk], Iterable[Other]], piece: Any
) -> Iterator[Other]:
    for chunk in chunks_of(piece):
        yield from divide(chunk)


def _listed(
    chunks_of: Callable[[Any], Iterable[Chunk]], work: Callable[..., Result], piece: Any, *shared: Any
) -> list[Result]:
    return [work(chunk, *shared) for chunk in chunks_of(piece)]


def _folded(
    chunks_of: Callable[[Any], Iterable[Chunk]],
    work: Callable[[Chunk], Result],
    combine: Callable[[Result, Result], Result],
    piece: Any,
) -> Result:
    return reduce(combine, map(work, chunks_of(piece)))
