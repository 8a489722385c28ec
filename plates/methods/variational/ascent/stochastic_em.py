"""Params of a weak factorisation by stochastic EM (Celeux and Diebolt, 1985), as the bound would shrink them.

Each sweep draws the latents and puts the params at their peak. Rounds double in length until two in a row agree.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from plates.data.bound import Values
from plates.methods.variational.approximation import Task
from plates.methods.variational.ascent.ascent import Ascent
from plates.methods.variational.ascent.ridges import ridges
from plates.runtime.arrays import Array
from plates.runtime.progress import progress

_ROUNDS = 40, 60, 120, 240, 480  # sweeps
_RIDGE_SPACING = 4  # sweeps
_AGREEMENT = 0.02  # of a param's size


def refitted(ascent: Ascent, task: Task) -> Ascent:
    """With those params, and the bound at them."""
    params, wandering = _averages(ascent, task)
    bound = task.problem.bound
    bound = replace(bound, values={**bound.values, **{name: Values(own) for name, own in params.items()}})
    found = Ascent(Task(replace(task.problem, bound=bound), task.rng, restarts=1, loose=True)).run()
    found.params = params
    found.remarks = (
        "a bound would distort this product, so the params are averages of stochastic EM",
        *(f"the data hardly determines {name}, which still wandered" for name in wandering),
    )
    return found


@np.errstate(all="ignore")
def _averages(ascent: Ascent, task: Task) -> tuple[dict[str, Array], list[str]]:
    """Those of the last round, and the names of those that it still moved."""
    if ascent.is_weak:
        ascent.overfit()
    moves, means = list(ridges(ascent.field)), dict[str, Array]()
    with progress("fitting (stochastic EM)") as bar:
        for sweeps in _ROUNDS:
            path = []
            for sweep in range(sweeps):
                ascent.field.sweep(task.rng)
                for ridge in () if sweep % _RIDGE_SPACING else moves:
                    ridge.move(task.rng)
                path.append(ascent.standing(task.params))
                bar.advance()
            draws = {name: np.concatenate([step[name] for step in path]) for name in task.params}
            wandering = [name for name, own in draws.items() if not _agree(own, means.get(name, np.inf))]
            means = {name: own.mean(axis=0) for name, own in draws.items()}
            if not wandering:
                break
    return means, wandering


def _agree(draws: Array, earlier: Array | float) -> bool:
    """Within a small share of their size, or within the noise of one sweep."""
    mean, noise = draws.mean(axis=0), np.diff(draws, axis=0).std(axis=0)
    return bool((abs(mean - earlier) <= np.maximum(_AGREEMENT * abs(mean), noise)).all())
