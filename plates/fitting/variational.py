"""Fitting params by maximising the evidence lower bound."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from plates.answers.fit import Fit, StandardErrors
from plates.data.bound import Bound
from plates.density.held import unknowns
from plates.errors import FitError, NotConverged
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import Problem
from plates.fitting.requirements import require_fittable
from plates.fitting.result.outcome import param_labels, param_sizes
from plates.fitting.search import Settings
from plates.fitting.source import observations
from plates.fitting.space import Space
from plates.graph.compile import compile_graph
from plates.graph.pruning import reachable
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
) -> Fit:
    """If there are streamed `rows`, the `bound` has a sample of them."""
    require_fittable(Problem(bound, compile_graph(bound.program)))
    space = Space(bound)
    without_values = partial(_without_values, {name: block.kind for name, block in space.blocks.items()})
    problem = Problem(free := without_values(bound), compile_graph(free.program))
    under_z = reachable(problem.undirected, problem.parents)
    if unknown := [name for name in space.blocks if name in under_z]:
        raise FitError(
            f"a variational fit cannot find {unknown[0]}, on which the normaliser Z of the factors depends"
        )
    guides = bound.program.guides.values()
    read = {item.name for item in problem.relevant()}
    read.update(through_lets(bound.program, [name for guide in guides for name in guide.parent_names]))
    blocks = {name: block for name, block in space.blocks.items() if name in read}
    task = Task(
        problem,
        np.random.default_rng(settings.seed or 0),
        {name: block.of(space.initial) for name, block in blocks.items()},
        [name for name, block in blocks.items() if space.given[block.span].all()],
        settings.restarts,
        settings.max_iter,
        settings.tol,
        rows and rows.split(partial(_alone, without_values)),
        row_count,
        may_draw=settings.method == "auto" and settings.max_iter > 0,
    )
    try:
        found = approximate(task)
    except NotConverged as failure:
        raise FitError(str(failure)) from None
    fitted = space.cells_of(blocks)
    params = space.values(np.where(fitted, space.vector(found.params), space.initial))
    hidden = [name for name in unknowns(problem) if name not in blocks]
    notes = [
        *(f"the data has {remark}" for remark in bound.remarks),
        f"the posterior is approximated {found.form}"
        if hidden
        else "nothing is hidden, so the bound is the log likelihood",
        *found.remarks,
    ]
    if not (found.remarks or rows) and (lost := _lost_factors(found, task)):
        notes.append(
            f"the bound has shrunk the product of {' and '.join(lost)} to about zero, as it does a weak one, "
            "so the params may be far off: make them random variables, and query them"
        )
    if under_z:
        notes.append("the factors' normaliser Z is unknown, and so the bound is too; the trace leaves it out")
    if found.interrupted:
        notes.append("interrupted: this is the best fit so far")
    elif not found.converged:
        notes.append("stopped at max_iter before converging: raise it, or fit the fitted model again")
    if not fitted.all():
        notes.append(f"no data bears on {space.named(~fitted)}, so it is undetermined")
    in_model = space.among(space.cells_of(item.name for item in problem.relevant()))
    free_params = round(sum((block.span.stop - block.span.start) * block.freedom for block in in_model))
    reason = "a variational fit gives no standard errors, since a bound's curvature is not the likelihood's"
    return Fit(
        params=deepcopy(params),
        log_likelihood=math.nan if under_z else found.elbo,
        trace=np.array(found.trace),
        converged=found.converged,
        method="variational",
        notes=tuple(notes),
        measure=partial(StandardErrors, space.values(np.full(space.size, np.nan)), free_params, (reason,)),
        observations=row_count or observations(bound),
        build=lambda: model_with({**param_sizes(bound, params), **params}),
        labels=param_labels(bound, params),
        approximation="bound" if hidden else None,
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


def _without_values(kinds: Mapping[str, Any], bound: Bound) -> Bound:
    """With each param of the kind that its use gives it."""
    declarations = {
        name: replace(item, type=replace(item.type, kind=kinds[name])) if name in kinds else item
        for name, item in bound.program.declarations.items()
    }
    values = {name: known for name, known in bound.values.items() if name not in kinds}
    return replace(bound, program=replace(bound.program, declarations=declarations), values=values)


def _alone(change: Callable[[Bound], Bound], bound: Bound) -> list[Bound]:
    return [change(bound)]
