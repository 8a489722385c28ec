"""The unknown covariances of long vectors, as in a Gaussian process, and what they cost at each held point."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from plates.density.dense_prior import dense_prior, dense_rows, outnumbers_rows
from plates.density.held import cells, freedom, stand_ins, unknowns
from plates.errors import PlatesError
from plates.evaluation.elements.frame import Split, whole_frame
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.mentions import sources
from plates.evaluation.problem import Problem
from plates.exact.lowering.lowering import Lowering
from plates.language.syntax import Expression
from plates.record.node import Unrecordable
from plates.record.pencils import pencil
from plates.runtime.caching import kept

SMALL_SIDE = 12  # of a matrix that costs about as little as any other numbers
_CHUNK_CELLS = 2**17  # of the largest variable in one batch: arrays this small stay in the cache
_LEAST_CHUNK = 16
_FEW = 30  # numbers beside a long vector


def covariances(problem: Problem, read: Collection[str] = ()) -> Iterator[tuple[str, Expression, int]]:
    """Each after its variable, and before its cells."""
    for item in problem.relevant(read):
        for node in item.distributions if item.random else ():
            for slot, (_, matrix) in zip(node.family.parameters, node.arguments, strict=True):
                if slot.rank == 2 and (side := problem.bound.shape(item.name)[-1]) > SMALL_SIDE:
                    behind = sources(problem.bound.program, [matrix])
                    if any(problem.declarations[name].role == "latent" for name in behind):
                        yield item.name, matrix, side**2


@kept
@np.errstate(all="ignore")
def _is_pencil(problem: Problem, name: str, matrix: Expression) -> bool:
    bound = problem.bound
    read = [own for own in sources(bound.program, [matrix]) if problem.declarations[own].role == "latent"]
    with suppress(PlatesError, Unrecordable, Split):
        environment = Environment(bound, dict(zip(read, stand_ins(problem, read), strict=True)), strict=False)
        frame = whole_frame(bound, problem.declarations[name].plates)
        return pencil(Evaluator(environment, frame).value(matrix).array) is not None
    return False


def covariance_cells(problem: Problem, read: Collection[str] = ()) -> int:
    return sum(size for _, _, size in covariances(problem, read))


def factorised_cells(problem: Problem, read: Collection[str] = ()) -> int:
    """Of those that a record must factorise at each point, as it need not a pencil."""
    return sum(
        size for name, matrix, size in covariances(problem, read) if not _is_pencil(problem, name, matrix)
    )


class DenseSum(NamedTuple):
    """A record can sum out a long vector as a `dense_prior`, if it holds all these other unknowns."""

    held: list[str]
    is_pencil: bool


@kept
@np.errstate(all="ignore")
def dense_sum(problem: Problem) -> DenseSum | None:
    """None unless the others are few."""
    names = unknowns(problem)
    long = [name for name, _, _ in covariances(problem) if name in names]
    long += [name for name in names if outnumbers_rows(problem, problem.declarations[name])]
    others = [name for name in names if name not in long]
    if len(long) != 1 or any(problem.declarations[name].type.discrete for name in others):
        return None
    if sum(freedom(problem, name) for name in others) <= _FEW:
        with suppress(PlatesError, Unrecordable):
            held = dict(zip(others, stand_ins(problem, others), strict=True))
            prior = dense_prior(lowering := Lowering(problem, (), held, strict=False))
            if prior and (rows := dense_rows(lowering, prior, lowering.declarations)):
                return DenseSum(others, pencil(rows.spread()) is not None)
    return None


def chunk_size(problem: Problem, read: Collection[str] = (), recorded: bool = False) -> int:
    """How many held points to work on at once."""
    relevant = [item.name for item in problem.relevant(read) if item.in_joint]
    matrices = factorised_cells(problem, read) if recorded else covariance_cells(problem, read)
    widest = max([1, matrices, *(cells(problem, name) for name in relevant)])
    return max(_CHUNK_CELLS // widest, min(_LEAST_CHUNK, _LEAST_CHUNK * _CHUNK_CELLS // widest), 1)
