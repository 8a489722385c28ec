"""Predictions for new rows that bear on shared unknowns whose posterior has no closed form.

The shared unknowns are held at draws from their posterior, which each row then weights by its own likelihood.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

import numpy as np

from plates.answers.laws import Finite, Law
from plates.errors import NotConverged
from plates.evaluation.problem import Problem
from plates.exact.ancestral import values_of
from plates.methods.draws.diagnostics import normalised
from plates.methods.exact.laws import Posteriors
from plates.methods.method import Options
from plates.methods.quadrature.accuracy import ROUNDING
from plates.methods.registry import solve
from plates.methods.targets.target import Target
from plates.runtime.arrays import Array

_DRAWS = 2000
_LEAST_ESS = 100
_BLOCKS = 8  # runs of draws whose answers are compared for the error, so that a chain's correlation counts


@dataclass(frozen=True, eq=False)
class Prediction:
    law: Law
    error: Array
    ess: float


class Reweighting:
    """`old` is the problem without the new rows."""

    def __init__(
        self, old: Problem, shared: Collection[str], options: Options, given: Callable[[], str]
    ) -> None:
        self._count = count = max(options.draws or _DRAWS, _BLOCKS)
        environment, self.basis = solve(old, options, given, lambda method: method.draws(shared, count))
        self._held = {name: values_of(environment, name, count) for name in shared}
        if self.basis.method == "exact":
            self.basis = replace(self.basis, method="importance")
        note = f"each row reweights {count:,} posterior draws of {', '.join(shared)}"
        self.basis = self.basis.noting(note)

    def predict(self, row: Problem, local: Collection[str], target: Target) -> Prediction:
        """Of the `row` problem, only the `local` declarations' own factors count."""
        outside = {item.name: None for item in row.relevant(self._held) if item.name not in local}
        problem = replace(row, intervened={**row.intervened, **outside})
        posteriors = Posteriors(problem, [(target,)], self._held, strict=False)
        logs = np.nan_to_num(
            np.broadcast_to(posteriors.elimination.logs, self._count), nan=-np.inf, neginf=-np.inf
        )
        weights = normalised(logs) if logs.max() > -np.inf else np.ones(1)
        ess = 1 / float(weights @ weights)
        if ess < min(_LEAST_ESS, self._count / 4):
            raise NotConverged(
                "the new data says so much about the shared unknowns that it must join the old"
            )
        (law,), blocks = posteriors.laws(weights), np.arange(self._count) * _BLOCKS // self._count
        squares = np.zeros(_estimates(law, law).shape)
        for own in (np.where(blocks == block, weights, 0.0) for block in range(_BLOCKS)):
            if own.any():
                (part,) = posteriors.laws(own / own.sum())
                squares += (own.sum() * (_estimates(part, law) - _estimates(law, law))) ** 2
        return Prediction(law, np.sqrt(squares * _BLOCKS / (_BLOCKS - 1)) + ROUNDING, ess)


def _estimates(law: Law, like: Law) -> Array:
    """The numbers that an answer `like` this one gives errors for."""
    if not isinstance(like, Finite):
        return law.mean()
    if isinstance(law, Finite) and law.probs.shape == like.probs.shape:
        return law.probs
    return np.stack([law.mass(int(state)) for state in like.states[0]], axis=-1)
