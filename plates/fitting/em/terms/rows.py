"""Rows that are independent given the params: replacing them by fewer."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from plates.data.bound import Bound, Values
from plates.errors import NoExactRoute
from plates.evaluation.elements.slicing import take_rows
from plates.evaluation.problem import Problem
from plates.exact.lowering.lowering import Lowering
from plates.fitting.em.grouped_rows import corners, is_regression, well_spread
from plates.fitting.em.terms.regression import distinct
from plates.fitting.space import Space
from plates.runtime.arrays import Array

_BLOCK_CELLS = 2**16  # centred at a time, so that they stay in the processor's cache
_ROWS_FOR_A_CHUNK = 2_000  # that must be saved to pay for one more chunk
_TRIAL_ROWS = 2_000


def _data(bound: Bound, index: str) -> dict[str, Values]:
    return {
        name: known
        for name, known in bound.values.items()
        if index in bound.program.declarations[name].plates
    }


def _as_matrices(bound: Bound, index: str) -> dict[str, Array] | None:
    """The data as (rows, cells), with NaN for blanks; None if the rows are ragged."""
    found, count = {}, bound.domain((index,)).count
    for item in bound.program.declarations.values():
        if index in item.plates and bound.domain(item.plates).shape is None:
            return None
    for name, known in _data(bound, index).items():
        array = known.array
        if known.at is not None:
            array = np.full((bound.domain_of(name).count, *array.shape[1:]), np.nan)
            array[known.at] = known.array
        found[name] = array.reshape(count, -1)
    return found


def compressed(problem: Problem, space: Space, index: str) -> list[tuple[Bound, float]]:
    """Sets of rows, each with how many times it counts, that have the same likelihood for all params."""
    bound = problem.bound
    count = bound.domain((index,)).count
    matrices = _as_matrices(bound, index) if count > 1 else None
    if matrices is None:
        return [(bound, 1.0)]
    width = sum(matrix.shape[1] for matrix in matrices.values())
    if 0 < 2 * width < count and (is_regression(bound, index) or _is_linear_gaussian(problem, space, index)):
        found = _with_same_moments(bound, index, matrices)
        if found is not None:
            return [(found, count / (width + 1))]
    return list(_without_repeats(bound, index, list(matrices.values())))


def _without_repeats(bound: Bound, index: str, matrices: list[Array]) -> Iterator[tuple[Bound, float]]:
    """A row that occurs 5 times goes in the set that counts once and in the one that counts 4 times."""
    count = bound.domain((index,)).count
    if not matrices:
        yield take_rows(bound, index, 0), count
        return
    trial = np.hstack([matrix[:: max(count // _TRIAL_ROWS, 1)] for matrix in matrices])
    keys = trial.sum(axis=1, keepdims=True), trial  # distinct sums show distinct rows sooner
    if count > _ROWS_FOR_A_CHUNK and all(len(distinct(each)[0]) < 0.7 * len(trial) for each in keys):
        examples, numbers = distinct(np.hstack(matrices))
        repeats = np.bincount(numbers)
        sets = {2**bit: examples[repeats >> bit & 1 == 1] for bit in range(int(repeats.max()).bit_length())}
        if len(levels := np.unique(repeats)) <= len(sets):
            sets = {int(level): examples[repeats == level] for level in levels}
        if sum(len(rows) + _ROWS_FOR_A_CHUNK for rows in sets.values()) < count:
            yield from (
                (take_rows(bound, index, np.sort(rows)), times) for times, rows in sets.items() if len(rows)
            )
            return
    yield bound, 1.0


def _is_linear_gaussian(problem: Problem, space: Space, index: str) -> bool:
    """Whether a row's data is jointly Gaussian, so that its log density is quadratic."""
    declarations, data = problem.declarations, _data(problem.bound, index)
    if not all(declarations[name].random and declarations[name].type.kind == "real" for name in data):
        return False
    if any(item.random and item.type.discrete for item in declarations.values()):
        return False
    bound = take_rows(problem.bound, index, 0)
    blank = replace(bound, values={name: known for name, known in bound.values.items() if name not in data})
    try:
        lowering = Lowering(Problem(blank, problem.graph), data, space.held(space.initial), strict=False)
        if not all(variable.gaussian for variable in lowering.variables.values()):
            return False
        lowering.factors()
    except NoExactRoute:
        return False
    return True


def _with_same_moments(bound: Bound, index: str, matrices: dict[str, Array]) -> Bound | None:
    """The corners of a simplex with the data's mean and covariance; None if there are blanks."""
    parts = list(matrices.values())
    count, width = len(parts[0]), sum(part.shape[1] for part in parts)
    step = max(_BLOCK_CELLS // width, width, 1_000)
    sample = np.hstack([part[:: max(count // 100, 1)] for part in parts])
    shift = np.where(np.ptp(sample, axis=0) > 0, sample.mean(axis=0), sample[0])
    ends = np.cumsum([part.shape[1] for part in parts])
    sums, buffer = np.zeros((width + 1, width + 1)), np.ones((width + 1, min(step, count)))
    for start in range(0, count, step):
        block = buffer[:, : count - start]  # a row for each column of the data, and one of ones
        for part, end in zip(parts, ends, strict=True):
            own = slice(end - part.shape[1], end)
            np.subtract(part[start : start + step].T, shift[own, None], out=block[own])
        sums += block @ block.T
        if not np.isfinite(sums[-1].sum()):
            return None
    total, products = sums[-1, :-1], sums[:-1, :-1]
    covariance = (products - np.outer(total, total) / count) / count
    if not well_spread(covariance):
        return None
    rows = corners(shift + total / count, covariance)
    small = take_rows(bound, index, range(width + 1))
    columns = np.split(rows, ends[:-1], axis=1)
    made = {
        name: Values(part.reshape(small.values[name].array.shape))
        for name, part in zip(matrices, columns, strict=True)
    }
    return replace(small, values={**small.values, **made})
