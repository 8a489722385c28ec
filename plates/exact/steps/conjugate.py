"""Eliminating a conjugate variable: add up its statistics and evaluate the log normaliser.

Statistics are (*finite neighbours' states, elements, *atom).
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from plates.builtins.priors import Statistics
from plates.errors import QueryError
from plates.evaluation.elements import picks
from plates.exact.factors.factor import Factor, origins
from plates.exact.steps.belief import Belief
from plates.exact.steps.bucket import Bucket
from plates.exact.steps.outline import Outline
from plates.exact.steps.step import Assignment, Numbers, Step


class ConjugateStep(Step):
    def __init__(self, bucket: Bucket, maximise: bool) -> None:
        self.bucket, self.variables, self.maximise = bucket, bucket.variables, maximise
        self.inputs = [member.factor for member in bucket.members]
        (variable,) = bucket.variables
        assert variable.prior is not None
        self.prior = variable.prior
        cells = (
            math.prod(float(ref.size) for ref in bucket.axes) * bucket.count * variable.size**self.prior.rank
        )
        bucket.budget.afford(cells, lambda: origins([*bucket.own, *bucket.axes]))
        self.outputs = [Outline(bucket.count, bucket.axes)]

    def forward(self, numbers: Numbers) -> Statistics:
        bucket, (variable,), maximise = self.bucket, self.variables, self.maximise
        lead = (1,) * (len(bucket.axes) + 1)
        log, statistics = (
            np.zeros(lead),
            tuple(zero.reshape(lead + zero.shape) for zero in self.prior.zero(variable.size)),
        )
        for product in bucket.products(numbers.factors):
            assert product.conjugate is not None
            log = log + product.log
            statistics = tuple(a + b for a, b in zip(statistics, product.conjugate.statistics, strict=True))
        known = None if variable.known is None else variable.known[picks.as_index(bucket.elements)]
        if known is not None:  # atoms with data have no statistics: give them harmless ones
            statistics = tuple(
                np.where(
                    known.reshape(-1, *(1,) * (array.ndim - len(lead))),
                    _harmless(array.shape[len(lead) :]),
                    array,
                )
                for array in statistics
            )
        height = self.prior.peak(statistics)[1] if maximise else self.prior.log_integral(statistics)
        height = np.where(log > -np.inf, height if known is None else np.where(known, 0.0, height), 0.0)
        if maximise and (height == np.inf).any():
            raise QueryError(
                f"{variable.name} has no most probable value: its density has no bound at the edge of its range. "
                f"Ask for P({variable.name}) instead"
            )
        numbers.factors[self.outputs[0]] = Factor(bucket.count, bucket.axes, log + height)
        return statistics

    def reverse(
        self, kept: Statistics, beliefs: Sequence[Belief], wanted: Collection[Outline]
    ) -> dict[Outline, Belief]:
        statistics = tuple(array[None] for array in kept)
        belief = Belief(beliefs[0].weights, conjugate=self.variables[0], statistics=statistics)
        return {
            member.factor: self.bucket.onto(belief, member)
            for member in self.bucket.members
            if member.factor in wanted
        }

    def choose(self, kept: Statistics, assignment: Assignment) -> None:
        if assignment.rng is None and not self.maximise:
            return
        statistics = tuple(assignment.at_states(array, self.bucket.axes) for array in kept)
        if assignment.rng is None:
            values = self.prior.peak(statistics)[0]
        else:
            shape = (assignment.draws, self.bucket.count)
            values = self.prior.family.sample(assignment.rng, shape, *self.prior.arguments(statistics))
        assignment.write(self.variables[0], self.bucket.elements, values)


def _harmless(shape: tuple[int, ...]) -> np.ndarray:
    """Statistics at which every family's normaliser is finite."""
    return np.eye(shape[0]) if len(shape) == 2 else np.full(shape, 1000.0)
