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
from plates.errors import Improper, NoExactRoute, NotConverged
from plates.fitting.approximate.free_params import FreeParams
from plates.methods.method import Options
from plates.methods.registry import solve
from plates.methods.targets.target import variable_target
from plates.methods.variational.approximation import with_latents

_MOST_NUMBERS = 200


def fit_by_sampling(bound: Bound, seed: int, model_with: Callable[[Mapping[str, Any]], Any]) -> Fit:
    """Raises `NoExactRoute` if the draws cannot be trusted."""
    free = FreeParams(bound, model_with)
    if bound.stream or free.space.size > _MOST_NUMBERS:
        raise NoExactRoute(f"sampling takes at most {_MOST_NUMBERS} numbers of params, and data in memory")
    problem = replace(with_latents(free.problem, list(free.blocks)), near_peak=True)
    groups = [(variable_target(problem.bound, name),) for name in free.blocks]
    try:
        found = solve(problem, Options(seed=seed), str, lambda method: method.posteriors(groups))
    except (NotConverged, Improper) as failure:
        raise NoExactRoute(f"with flat priors on the params, {failure}") from None
    laws = {name: posterior.law for name, posterior in zip(free.blocks, found, strict=True)}
    errors = {name: np.sqrt(law.variance()) for name, law in laws.items()}
    if vague := [name for name, own in errors.items() if not np.isfinite(own).all()]:
        raise NoExactRoute(f"the data leaves {vague[0]} too vague to have a mean: give it a prior")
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
