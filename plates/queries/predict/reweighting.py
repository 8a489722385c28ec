"""Predictions for new rows that bear on shared unknowns whose posterior has no closed form.

The shared unknowns are held at draws from their posterior, which each row then weights by its own likelihood.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

import numpy as np

from plates.answers.distributions.laws import Finite, Law
from plates.data.bound import Bound, Values
from plates.density.held import chunks, possible, state_values
from plates.errors import NotConverged, PlatesError
from plates.evaluation.elements import picks
from plates.evaluation.elements.slicing import take_rows
from plates.evaluation.problem import Problem
from plates.exact.ancestral import values_of
from plates.methods.draws.diagnostics import normalised
from plates.methods.exact.laws import Posteriors
from plates.methods.method import Options
from plates.methods.quadrature.accuracy import ROUNDING
from plates.methods.registry import solve
from plates.methods.targets.target import Target, states_of
from plates.queries.checking.likelihood import RowLikelihood
from plates.queries.checking.rows import Rows
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_DRAWS = 2000
_LEAST_ESS = 100
_CELLS = 2**21  # of weights, worked on at once
_BLOCKS = 8  # runs of draws whose answers are compared for the error, so that a chain's correlation counts


@frozen(eq=False)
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
        self._blocks, self._least = np.arange(count) * _BLOCKS // count, min(_LEAST_ESS, count / 4)
        environment, self.basis = solve(old, options, given, lambda method: method.draws(shared, count))
        self._held = {name: values_of(environment, name, count) for name in shared}
        if self.basis.method == "exact":
            self.basis = replace(self.basis, method="importance")
        note = f"each row reweights {count:,} posterior draws of {', '.join(shared)}"
        self.basis = self.basis.noting(note)

    def predict(self, row: Problem, target: Target, local: Collection[str]) -> Prediction:
        """Of the `row` problem, only the `local` declarations' own factors count."""
        outside = {item.name: None for item in row.relevant(self._held) if item.name not in local}
        problem = replace(row, intervened={**row.intervened, **outside})
        posteriors = Posteriors(problem, [(target,)], self._held, strict=False)
        logs = np.nan_to_num(
            np.broadcast_to(posteriors.elimination.logs, self._count), nan=-np.inf, neginf=-np.inf
        )
        weights = normalised(logs) if logs.max() > -np.inf else np.ones(1)
        ess = 1 / float(weights @ weights)
        if ess < self._least:
            raise NotConverged(
                "the new data says so much about the shared unknowns that it must join the old"
            )
        (law,) = posteriors.laws(weights)
        squares = np.zeros(_estimates(law, law).shape)
        for own in (np.where(self._blocks == block, weights, 0.0) for block in range(_BLOCKS)):
            if own.any():
                (part,) = posteriors.laws(own / own.sum())
                squares += (own.sum() * (_estimates(part, law) - _estimates(law, law))) ** 2
        return Prediction(law, _error(squares), ess)

    def classify(self, problem: Problem, target: Target) -> Iterator[Prediction | None]:
        """A finite variable in each of a plate's independent rows, many at a time; None where `predict` must do it."""
        assert target.declaration is not None
        name, (index,) = target.declaration.name, target.declaration.plates
        states, rows = states_of(problem.bound, target.type) or (), picks.as_array(target.frame.at)
        starts = np.searchsorted(self._blocks, range(_BLOCKS))

        def joint(bound: Bound, state: int) -> Array:
            stated = Values(np.full(bound.domain((index,)).count, state))
            own = Problem(replace(bound, values={**bound.values, name: stated}), problem.graph)
            return possible(RowLikelihood(Rows(own), list(self._held)).eliminated(self._held))

        for run in chunks(len(rows), max(_CELLS // self._count // len(states), 1)):
            try:
                bound = take_rows(problem.bound, index, rows[run])
                logs = np.stack([joint(bound, state) for state in state_values(problem, name)])
            except PlatesError:
                yield from [None] * len(rows[run])
                continue
            with np.errstate(invalid="ignore"):  # an impossible row has no weights
                weights = np.exp(logs - logs.max(axis=(0, 1)))
                weights /= weights.sum(axis=(0, 1))
            ess = 1 / np.square(weights.sum(axis=0)).sum(axis=0)
            parts, probs = np.add.reduceat(weights, starts, axis=1), weights.sum(axis=1)
            errors = _error(np.square(parts - parts.sum(axis=0) * probs[:, None]).sum(axis=1))
            for chances, error, size in zip(probs.T[:, None], errors.T[:, None], ess.tolist(), strict=True):
                yield Prediction(Finite(chances, (states,)), error, size) if size >= self._least else None


def _error(squares: Array) -> Array:
    """From the squares of what each block of draws adds to an answer."""
    return np.asarray(np.sqrt(squares * _BLOCKS / (_BLOCKS - 1)) + ROUNDING)


def _estimates(law: Law, like: Law) -> Array:
    """The numbers that an answer `like` this one gives errors for."""
    if not isinstance(like, Finite):
        return law.mean()
    if isinstance(law, Finite) and law.probs.shape == like.probs.shape:
        return law.probs
    return np.stack([law.mass(int(state)) for state in like.states[0]], axis=-1)
