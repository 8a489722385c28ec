"""Minibatches of independent rows, from memory or from the pieces of a streamed table."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from plates.data.bound import Bound
from plates.data.streaming.independence import coupling, row_plate
from plates.density.held import chunks
from plates.errors import FitError
from plates.evaluation.elements.slicing import take_rows
from plates.evaluation.problem import Problem, is_complete
from plates.language.checking.guides import guide_program
from plates.methods.variational.approximation import Task
from plates.runtime.arrays import Array, Generator
from plates.runtime.fold import Rows

_ROWS, _WIDE_ROWS = 100, 1024  # in a batch, and in one whose rows each have numbers of their own
_REPEATS = 10  # steps on such a batch, so that its numbers need fewer passes
_POOL_CELLS = 2**21
_SLICE = 32  # batches
_CELLS = 3_000  # that a batch should have, so that a step's fixed cost is small


class Batch(NamedTuple):
    data: list[Array]
    rows: Array | None = None  # their numbers in the whole table


class Batches:
    """One batch with all the data, unless the rows can be divided. `problem` has the size of a batch."""

    def __init__(self, task: Task, sampled: Sequence[str]) -> None:
        self.problem, bound = task.problem, task.problem.bound
        self.varying: list[str] = []
        self.rows, self.count, self.size = task.rows or Rows([bound]), 1, 1
        # Whether each row has numbers of its own, as under an automatic guide.
        self.local = not set(sampled) <= bound.program.guides.keys()
        self.repeats = _REPEATS if self.local and task.rows else 1
        index = self.index = row_plate(bound.program)
        if not (task.params and index and _divisible(bound, index)) or (self.local and not task.rows):
            if task.rows:
                raise FitError(
                    "a variational fit can stream only rows that are alike, independent and without blanks: "
                    "raise plates.limits.table_bytes or --memory to hold the table"
                )
            return
        held = bound.domain((index,)).count
        varying = [name for name in bound.values if index in bound.program.declarations[name].plates]
        cells = sum(bound.values[name].array.size for name in varying) // held
        size = min(_WIDE_ROWS if self.local else min(max(_CELLS // cells, _ROWS), _WIDE_ROWS), held)
        if task.rows or held >= 3 * size:
            self.varying, self.count, self.size = varying, task.row_count or held, size
            self.problem = Problem(take_rows(bound, index, range(size)), task.problem.graph)

    def _pieces(self) -> Iterator[tuple[Bound, Array]]:
        """Each with its rows' numbers in the whole table."""
        first = 0
        for bound in self.rows.each(_same):
            if not all(is_complete(bound, name) for name in self.varying):
                raise FitError(
                    "a variational fit cannot stream rows that have blanks: fill them, or drop the rows"
                )
            count = bound.domain((str(self.index),)).count
            yield bound, first + np.arange(count)
            first += count

    def _pools(self) -> Iterator[list[Array]]:
        """Small pieces joined, so that more rows are shuffled together: the rows' numbers, and then their data."""
        parts: list[list[Array]] = []
        for bound, numbers in self._pieces():
            data = (bound.values[name].array.reshape(len(numbers), -1) for name in self.varying)
            parts.append([numbers, *data])
            full = sum(own.size for part in parts for own in part) >= _POOL_CELLS
            if full or numbers[-1] + 1 == self.count:
                joined = (np.concatenate(own) for own in zip(*parts, strict=True))
                yield parts[0] if len(parts) == 1 else list(joined)
                parts = []

    def epochs(self, rng: Generator) -> Iterator[Batch]:
        """Without end. Each pool's last batch is filled up from its first."""
        if not self.varying:
            yield from repeat(Batch([]))
        shapes = [self.problem.bound.values[name].array.shape for name in self.varying]
        pools = self._pools()
        while True:
            for numbers, *arrays in pools:
                batch_count = math.ceil(len(numbers) / self.size)
                for rows in np.resize(rng.permutation(len(numbers)), (batch_count, self.size)):
                    data = [
                        own.take(rows, 0).reshape(shape) for own, shape in zip(arrays, shapes, strict=True)
                    ]
                    yield from [Batch(data, numbers[rows])] * self.repeats
            pools = iter([[numbers, *arrays]]) if len(numbers) == self.count else self._pools()

    def slices(self) -> Iterator[tuple[Bound, Array]]:
        """Every row once, in runs of many batches."""
        for bound, numbers in self._pieces():
            for run in chunks(len(numbers), _SLICE * self.size):
                yield take_rows(bound, str(self.index), range(run.start, run.stop)), numbers[run]


def _same(bound: Bound) -> Bound:
    return bound


def _divisible(bound: Bound, index: str) -> bool:
    """Whether any rows have the same arrays but for their values, in the guides too."""
    program = bound.program
    local = [item for item in program.declarations.values() if index in item.plates]
    return (
        not coupling(guide_program(program), (index,))
        and all(bound.domain(item.plates).shape and item.role != "factor" for item in local)
        and all(is_complete(bound, item.name) for item in local if item.name in bound.values)
    )
