"""Params as the means of their posterior under flat priors, where no maximum can be trusted or found.

With enough data the two differ by a small part of a standard error.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from plates.answers.fit import Fit
from plates.data.bound import Bound
from plates.errors import FitError, Improper, NotConverged
from plates.fitting.approximate.free_params import FreeParams
from plates.methods.method import Options
from plates.methods.registry import solve
from plates.methods.targets.target import variable_target
from plates.methods.variational.approximation import with_latents

_ADVICE = 'Give the params priors, or use method="variational", whose values can be far off in such a model'


def fit_by_sampling(bound: Bound, seed: int, model_with: Callable[[Mapping[str, Any]], Any]) -> Fit:
    """Refuses if the draws cannot be trusted."""
    free = FreeParams(bound, model_with)
    problem = replace(with_latents(free.problem, list(free.blocks)), near_peak=True)
    groups = [(variable_target(problem.bound, name),) for name in free.blocks]
    try:
        found = solve(problem, Options(seed=seed), str, lambda method: method.posteriors(groups))
    except (NotConverged, Improper) as failure:
        raise FitError(
            f"fit samples the params under flat priors, but {str(failure).rstrip('.')}. {_ADVICE}"
        ) from None
    laws = {name: posterior.law for name, posterior in zip(free.blocks, found, strict=True)}
    errors = {name: np.sqrt(law.variance()) for name, law in laws.items()}
    if vague := [name for name, own in errors.items() if not np.isfinite(own).all()]:
        raise FitError(f"the data leaves {vague[0]} too vague to have a mean: give it a prior")
    note = f"the params are posterior means by {found[0].method}, under flat priors where they have none"
    return free.fit(
        {name: law.mean() for name, law in laws.items()},
        errors,
        [note, *dict.fromkeys(own for posterior in found for own in posterior.notes)],
        log_likelihood=math.nan,
        trace=np.full(1, math.nan),
        converged=True,
        method="sampling",
        approximation="unknown",
    )
