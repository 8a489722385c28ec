"""The likelihood of a data set, as a sum over chunks of its rows."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from plates.data.bound import Bound
from plates.data.streaming.independence import row_plate
from plates.density.covariances import SMALL_SIDE
from plates.evaluation.elements.slicing import in_slices
from plates.evaluation.problem import Problem
from plates.exact.lowering.lowering import WIDE
from plates.exact.lowering.unknowns import is_normal
from plates.fitting.chunk import QUADRATURE_REACH, Chunk, EStep, Reading
from plates.fitting.em.grouped_rows import summarised
from plates.fitting.em.m_step import MStep
from plates.fitting.em.statistics import Statistics
from plates.fitting.em.terms.rows import compressed
from plates.fitting.space import Space
from plates.language.program import Declaration
from plates.methods.targets.evidence import without_data
from plates.runtime.fold import Rows, fold
from plates.runtime.workers import Workers, cores, threads

_CHUNK_CELLS = 2**18  # of a chunk's widest array, so that a pass works in the processor's cache
_CHEAPER = 4  # a joint state of a row's causes, than a cell of any other array
_FEWEST_ROWS = 4_096  # in a chunk, below which the fixed cost of a pass would show


class Weighted(NamedTuple):
    """A chunk, and how many times it counts."""

    chunk: Chunk
    times: float
    normaliser: bool = False  # the rows of an undirected model without their data, which count against it


@dataclass
class Likelihood:
    """The E-step as a fold over the rows."""

    rows: Rows[Weighted]
    observations: int
    m_step: MStep | None = None  # set at the first point that proves possible

    @classmethod
    def in_memory(
        cls, problem: Problem, space: Space, reading: Reading = "closed", whole: bool = False
    ) -> Likelihood:
        """With `whole` on the data stays one chunk, as `assigned` states need."""
        if widest(problem.bound) > _CHUNK_CELLS / 16:
            _keep_freed_memory()
        return cls(Rows(list(weighted_chunks(problem, space, reading, whole))), observations(problem.bound))

    @property
    def chunks(self) -> list[Weighted]:
        """Of data in memory, without the normalisers."""
        return [each for each in self.rows.pieces if not each.normaliser]

    def expect(self, step: EStep) -> Statistics:
        total: Statistics = fold(self.rows, partial(_expect, step), operator.add)
        return total if math.isfinite(total.log) else replace(total, log=-math.inf)

    @contextmanager
    def threaded(self) -> Iterator[None]:
        """Share the large chunks of data in memory among threads."""
        chunks = [each for each in self.rows.pieces if each.normaliser] or self.chunks  # those take the time
        large = sum(_most_elements(each.chunk.bound) >= _FEWEST_ROWS for each in chunks)
        if min(cores(), large) < 2:
            yield
            return
        with threads(large) as pool:
            self.rows = replace(self.rows, workers=pool)
            try:
                yield
            finally:
                self.rows = replace(self.rows, workers=Workers())


@cache
def _keep_freed_memory() -> None:
    """Passes make and drop the same arrays, and could spend half their time in page faults.

    glibc's malloc gives freed blocks back to the system until a larger one is freed. This one is never touched.
    """
    np.empty(2**24, np.uint8)


@np.errstate(all="ignore")
def _expect(step: EStep, each: Weighted) -> Statistics:
    found = each.chunk.expect(EStep(step.theta) if each.normaliser else step) * each.times
    return replace(found, counts=-found.gradient) if each.normaliser else found


def weighted_chunks(
    problem: Problem, space: Space, reading: Reading = "closed", whole: bool = False
) -> Iterator[Weighted]:
    index = row_plate(problem.bound.program)
    for part, times in _divided(problem, space, None if whole else index):
        yield Weighted(_chunk(part, space, reading), times)
    if problem.undirected:
        for part, times in _divided(Problem(without_data(problem.bound), problem.graph), space, index):
            yield Weighted(Chunk(part, space, "recorded"), -times, normaliser=True)


def _chunk(problem: Problem, space: Space, reading: Reading) -> Chunk:
    closed = reading in ("closed", "joint")
    if closed and _has_only_normal_latents(problem) and (found := summarised(problem.bound)):
        chunk = Chunk(Problem(found[0], problem.graph), space, reading)
        if chunk.weigh(*found[1]):
            return chunk
    if reading not in QUADRATURE_REACH:
        return Chunk(problem, space, reading)
    from plates.fitting.laplace.chunk import LaplaceChunk, continuous_latents  # it needs scipy

    if not continuous_latents(problem):
        return Chunk(problem, space, "recorded")
    return LaplaceChunk(problem, space, QUADRATURE_REACH[reading])


def _has_only_normal_latents(problem: Problem) -> bool:
    latents = [
        item
        for item in problem.declarations.values()
        if item.random and item.name not in problem.bound.values
    ]
    return bool(latents) and all(map(is_normal, latents))


def observations(bound: Bound) -> int:
    """The sample size: the rows if they are independent and alike, or else the most elements with data."""
    declarations, index = bound.program.declarations, row_plate(bound.program)
    data = {name: known for name, known in bound.values.items() if declarations[name].random}
    chained = any(parent.lags for item in declarations.values() for parent in item.parents)
    if index and not chained and all(bound.domain_of(name).shape for name in data):
        return bound.domain((index,)).count
    return max((len(known.array) for known in data.values()), default=0)


def _divided(problem: Problem, space: Space, index: str | None) -> Iterator[tuple[Problem, float]]:
    if index is None:
        yield problem, 1.0
        return
    for bound, times in compressed(problem, space, index):
        count = bound.domain((index,)).count
        slices = math.ceil(widest(bound) / _CHUNK_CELLS)
        slices += slices % 2 * (slices > 1)  # so that no thread waits for an odd one
        slices = min(slices, count, _most_elements(bound) // _FEWEST_ROWS)
        if slices < 2:
            yield Problem(bound, problem.graph), times
            continue
        yield from ((Problem(part, problem.graph), times) for part in in_slices(bound, index, slices))


def _elements(bound: Bound, item: Declaration) -> int:
    """That a pass works on. Of an outcome that nothing reads, as in a sparse table, only those with data."""
    read = any(item.name in other.parent_names for other in bound.program.declarations.values())
    known = None if read else bound.values.get(item.name)
    return bound.domain(item.plates).count if known is None else len(known.array)


def _most_elements(bound: Bound) -> int:
    return max(_elements(bound, item) for item in bound.program.declarations.values() if item.random)


def widest(bound: Bound) -> float:
    """Roughly the most numbers that a pass holds for any one variable."""
    random = (item for item in bound.program.declarations.values() if item.random)
    return max([1.0, *(_elements(bound, item) * _for_each_element(bound, item) for item in random)])


def _for_each_element(bound: Bound, item: Declaration) -> float:
    cells, families = math.prod(bound.shape(item.name)), [node.family for node in item.distributions]
    dense = cells > SMALL_SIDE and is_normal(item) and any(family.rank for family in families)
    if dense and not item.plates:  # as in a Gaussian process, whose cells cost little beside their number
        return max(cells**2 / 64, 10 * cells)
    if item.name in bound.values:
        has_cuts = any(family.extra_states for family in families)  # each of two has slopes of its own
        return cells * min(cells + 3, 20) / 2 * (4 if has_cuts else 1)
    if dense:
        return cells**2
    states = len(item.type.states) or (1 if item.type.size is None else bound.size(item.type.size))
    several = causes_in_row(bound, item.plates)
    return cells * max(states, min(states**several, WIDE) / several / _CHEAPER)


def causes_in_row(bound: Bound, plates: tuple[str, ...]) -> int:
    """The size of the last plate, if no outcome lies in it, as none does in a patient's diseases; or else 1."""
    declarations = bound.program.declarations
    outcomes = [declarations[name].plates for name in bound.values if declarations[name].random]
    shape = len(plates) > 1 and not any(plates[-1] in own for own in outcomes) and bound.domain(plates).shape
    return max(shape[-1], 1) if shape else 1
