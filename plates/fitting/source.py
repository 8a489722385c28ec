"""The likelihood of a data set, as a sum over chunks of its rows."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import reduce
from typing import TYPE_CHECKING, Protocol

from plates.data.bound import Bound
from plates.data.streaming.independence import row_plate
from plates.evaluation.elements.slicing import in_slices
from plates.evaluation.problem import Problem
from plates.fitting.chunk import Chunk, Request
from plates.fitting.em.rows import compressed
from plates.fitting.em.statistics import Statistics
from plates.fitting.params.space import Space
from plates.methods.targets.evidence import without_data
from plates.runtime.workers import cores

if TYPE_CHECKING:
    from concurrent.futures import Executor

_CHUNK_CELLS = 2**18  # of a chunk's widest array, so that a pass works in the processor's cache
_FEWEST_ROWS = 4_096  # in a chunk, below which the fixed cost of a pass would show


class Source(Protocol):
    """Anything that can sum the statistics of some data: in memory, in files, or on other machines."""

    @property
    def observations(self) -> int: ...

    def expect(self, request: Request) -> Statistics: ...


class Rows:
    """Data in memory. With `whole` on it stays one chunk, as `assigned` states need."""

    def __init__(self, problem: Problem, space: Space, whole: bool = False, rough: bool = False) -> None:
        self.observations = observations(problem.bound)
        self.executor: Executor | None = None
        index = row_plate(problem.bound.program)
        parts = _divided(problem, space, None if whole else index)
        self.chunks = [(Chunk(part, space, rough=rough), times) for part, times in parts]
        self._normalisers = []
        if problem.undirected:  # each chunk counts against the likelihood
            parts = _divided(Problem(without_data(problem.bound), problem.graph), space, index)
            self._normalisers = [(Chunk(part, space, closed=False), -times) for part, times in parts]

    def expect(self, request: Request) -> Statistics:
        jobs = [(chunk, times, request) for chunk, times in self.chunks]
        jobs += [(chunk, times, Request(request.theta)) for chunk, times in self._normalisers]
        run = map if self.executor is None else self.executor.map
        total: Statistics = reduce(operator.add, run(lambda job: job[0].expect(job[2]) * job[1], jobs))
        return total if math.isfinite(total.log) else replace(total, log=-math.inf)

    @contextmanager
    def threaded(self) -> Iterator[None]:
        """Share large chunks among threads, each with a single thread of linear algebra."""
        workers = cores()
        large = sum(observations(chunk.bound) >= _FEWEST_ROWS for chunk, _ in self.chunks)
        with ExitStack() as stack:
            if min(workers, large) > 1:
                from concurrent.futures import ThreadPoolExecutor

                from threadpoolctl import threadpool_limits

                stack.enter_context(threadpool_limits(1))
                self.executor = ThreadPoolExecutor(min(workers, large))
                stack.callback(setattr, self, "executor", None)
                stack.callback(self.executor.shutdown, cancel_futures=True)
            yield


def observations(bound: Bound) -> int:
    """The sample size: the rows if they are independent and alike, or else the most elements with data."""
    declarations, index = bound.program.declarations, row_plate(bound.program)
    data = {name: known for name, known in bound.values.items() if declarations[name].random}
    chained = any(parent.lags for item in declarations.values() for parent in item.parents)
    if index and not chained and all(bound.domain(declarations[name].plates).shape for name in data):
        return bound.domain((index,)).count
    return max((len(known.array) for known in data.values()), default=0)


def _divided(problem: Problem, space: Space, index: str | None) -> Iterator[tuple[Problem, float]]:
    if index is None:
        yield problem, 1.0
        return
    for bound, times in compressed(problem, space, index):
        count = bound.domain((index,)).count
        pieces = min(math.ceil(widest(bound) / _CHUNK_CELLS), count // _FEWEST_ROWS)
        if pieces < 2:
            yield Problem(bound, problem.graph), times
            continue
        yield from ((Problem(part, problem.graph), times) for part in in_slices(bound, index, pieces))


def widest(bound: Bound) -> float:
    """Roughly the most numbers that a pass holds for any one variable."""
    most = 1.0
    for item in bound.program.declarations.values():
        if item.random:
            cells = math.prod(bound.shape(item.name))
            states = len(item.type.states) or (1 if item.type.size is None else bound.size(item.type.size))
            each = cells * (min(cells + 3, 20) / 2 if item.name in bound.values else states)
            most = max(most, bound.domain(item.plates).count * each)
    return most
