"""Counts with no upper end are summed up to a ceiling, which doubles until that no longer changes the fit."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from plates.answers.fit import Fit
from plates.density.ceilings import ceiling_above
from plates.errors import FitError, NoExactRoute
from plates.evaluation.problem import Problem
from plates.fitting.job import Job
from plates.graph.compile import shared_graph
from plates.methods.components import latents

_DOUBLINGS, _SAME_LOG = 6, 1e-5


def fit_under_ceilings(job: Job) -> Fit:
    bound = job.fitted_data
    problem = Problem(bound, shared_graph(bound.program))
    counts = [item.name for item in latents(problem) if item.type.kind == "int"]
    if not counts or job.bound.stream:
        raise NoExactRoute("it has no counts to sum")
    seen, before = [name for name in problem.observed if problem.declarations[name].type.discrete], -np.inf
    for doublings in range(_DOUBLINGS):
        ceiling = ceiling_above(problem, seen, doublings)
        try:
            found = replace(job, bound=replace(bound, ceilings=dict.fromkeys(counts, ceiling))).searched()
        except FitError:  # the data may be impossible under a low ceiling
            if doublings == _DOUBLINGS - 1:
                raise
            continue
        if abs(found.log_likelihood - before) < _SAME_LOG:
            return found
        before = found.log_likelihood
    raise FitError(
        f"fit sums {counts[0]} up to {ceiling:,} at most, and the likelihood had not settled by then: "
        "if the data leaves its size open, give its params a prior, and if it is large, make it continuous"
    )
