"""The evidence of independent rows, each by importance sampling from its guide (Burda and others, 2016)."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from plates.answers.results import Basis, Estimate
from plates.data.streaming.independence import coupling, row_plate
from plates.density.held import unknowns, width
from plates.density.holding import summed_cells
from plates.evaluation.elements.slicing import in_slices, take_rows
from plates.evaluation.problem import Problem
from plates.language.checking.guides import guide_program
from plates.methods.method import Options
from plates.methods.variational.approximation import Task
from plates.methods.variational.gradients.estimator import Estimator
from plates.methods.variational.gradients.units import Units
from plates.runtime.arrays import Array, Generator
from plates.runtime.progress import progress

_FIRST_DRAWS, _GROWTH, _ROUNDS = 256, 8, 3
_ENOUGH = 30  # effective draws of a row
_SLICE_CELLS = 2**14


def evidence_by_row(problem: Problem, options: Options, given: Callable[[], str]) -> Estimate | None:
    """None if it does not apply, or elimination does. Rows whose weights are uneven get more draws."""
    program, rng = problem.bound.program, options.generator()
    index, names = row_plate(program), unknowns(problem)
    plain = not (problem.conditions or problem.intervened or problem.undirected)
    if not (index and plain and names and set(names) <= program.guides.keys()):
        return None
    if coupling(guide_program(program), (index,)) or (
        options.method == "auto" and summed_cells(problem, ()) < math.inf
    ):
        return None
    count, draws = problem.bound.domain((index,)).count, options.draws or _FIRST_DRAWS
    logs, variances, effective, rows = *np.zeros((3, count)), np.arange(count)
    with progress("weighing rows") as bar:
        for _ in range(1 if options.draws else _ROUNDS):
            parts = math.ceil(width(problem) * len(rows) / count / _SLICE_CELLS)
            found = []
            for bound in in_slices(take_rows(problem.bound, index, rows), index, parts):
                found.append(_weighed(Problem(bound, problem.graph), draws, rng))
                bar.advance()
            logs[rows], effective[rows] = np.concatenate(found, axis=1)
            variances[rows] = 1 / effective[rows] - 1 / draws
            rows, draws = np.flatnonzero(~(effective >= _ENOUGH)), draws * _GROWTH
            if not len(rows):
                break
    notes = ["each row's latents were drawn from its guide"]
    if len(rows):
        notes.append(
            f"the guide fits {len(rows):,} of the {count:,} rows too poorly to weigh them, so this may be too low"
        )
    basis = Basis("importance", given, tuple(notes), {"ess": float(effective.min())})
    return Estimate(
        (logs + variances / 2).sum(), "", basis, math.nan if len(rows) else math.sqrt(variances.sum())
    )


def _weighed(problem: Problem, draws: int, rng: Generator) -> Array:
    """Each row's log evidence and effective draws."""
    estimator = Estimator(problem, Units(Task(problem, rng)), (), unknowns(problem))
    logs = np.nan_to_num(estimator.log_weights_by_row(draws, rng), nan=-np.inf)
    weights = np.exp(logs - (peak := logs.max(axis=0)))
    return np.stack(
        [peak + np.log(weights.mean(axis=0)), weights.sum(axis=0) ** 2 / (weights**2).sum(axis=0)]
    )
