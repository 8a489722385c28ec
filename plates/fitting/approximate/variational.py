"""Fitting params by maximising the evidence lower bound."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from plates.answers.fit import Fit
from plates.data.bound import Bound
from plates.density.held import unknowns
from plates.errors import FitError, NoExactRoute, NotConverged
from plates.fitting.approximate.free_params import FreeParams
from plates.fitting.settings import Settings
from plates.methods.components import multiplied_normals
from plates.methods.variational.approximation import Approximation, Task
from plates.methods.variational.choice import approximate
from plates.record.node import plain
from plates.runtime.fold import Rows


def fit_by_bound(
    bound: Bound,
    settings: Settings,
    model_with: Callable[[Mapping[str, Any]], Any],
    rows: Rows[Bound] | None = None,
    row_count: int = 0,
    gives_way: bool = False,
) -> Fit:
    """If there are streamed `rows`, the `bound` has a sample of them. It `gives_way` if it loses a product."""
    free = FreeParams(bound, model_with)
    problem, space = free.problem, free.space
    task = Task(
        problem,
        np.random.default_rng(settings.seed or 0),
        {name: block.of(space.initial) for name, block in free.blocks.items()},
        [name for name, block in free.blocks.items() if space.given[block.span].all()],
        settings.restarts,
        settings.max_iter,
        settings.tol,
        rows and rows.split(partial(_alone, free.without_values)),
        row_count,
        may_draw=settings.may_draw,
    )
    try:
        found = approximate(task)
    except NotConverged as failure:
        raise FitError(str(failure)) from None
    hidden = [name for name in unknowns(problem) if name not in free.blocks]
    notes = [
        f"the posterior is approximated {found.form}"
        if hidden and found.form
        else f"nothing is {'approximated' if hidden else 'hidden'}, so the bound is the log likelihood",
        *found.remarks,
    ]
    if not (found.remarks or rows) and (lost := _lost_factors(found, task)):
        shrunk = (
            f"the bound has shrunk the product of {' and '.join(lost)} to about zero, as it does a weak one"
        )
        if gives_way:
            raise NoExactRoute(shrunk, tuple(lost))
        notes.append(f"{shrunk}, so the params may be far off: make them random variables, and query them")
    if problem.undirected:
        notes.append("the factors' normaliser Z is unknown, and so the bound is too; the trace leaves it out")
    if found.interrupted:
        notes.append("interrupted: this is the best fit so far")
    elif not found.converged:
        notes.append("stopped at max_iter before converging: raise it, or fit the fitted model again")
    return free.fit(
        found.params,
        "a variational fit gives no standard errors, since a bound's curvature is not the likelihood's",
        notes,
        row_count,
        log_likelihood=math.nan if problem.undirected else found.elbo,
        trace=np.array(found.trace),
        converged=found.converged,
        method="variational",
        approximation="unknown" if problem.undirected else "bound" if hidden and found.form else None,
    )


def _lost_factors(found: Approximation, task: Task) -> list[str]:
    """The latents that are multiplied together and of whose many cells two draws have next to nothing in common."""
    names = sorted(multiplied_normals(task.problem))
    draws = found.draws(names, 2, task.rng) if names else {}
    return [
        name
        for name in names
        if name in draws
        and (own := plain(draws[name]))[0].size > 50
        and own.prod(0).sum() < 0.1 * (own**2).sum()
    ]


def _alone(change: Callable[[Bound], Bound], bound: Bound) -> list[Bound]:
    return [change(bound)]
