"""Eliminating a conjugate variable: add up its statistics and evaluate the log normaliser.

Statistics are (*finite neighbours' states, elements, *atom).
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from plates.builtins.numerics import is_large
from plates.builtins.priors import Statistics
from plates.errors import QueryError
from plates.evaluation.elements import picks
from plates.exact.factors.factor import Factor, origins
from plates.exact.steps.belief import Belief
from plates.exact.steps.bucket import Bucket
from plates.exact.steps.outline import Outline
from plates.exact.steps.step import Choices, RunValues, Step
from plates.runtime.arrays import Array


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
        self.outputs, self.enumerated = [Outline(bucket.count, bucket.axes)], cells * bool(bucket.axes)

    def forward(self, numbers: RunValues) -> Statistics:
        bucket, (variable,), maximise = self.bucket, self.variables, self.maximise
        lead = (1,) * (len(bucket.axes) + 1)
        products = list(zip(bucket.members, bucket.products(numbers.factors), strict=True))
        log, statistics = self._product(product for _, product in products)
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
        own = variable.origin or variable.name
        prior_log, prior = self._product(
            product for member, product in products if member.factor.label == own
        )
        if not maximise and is_large(*prior):
            # A sharp prior's normaliser would cancel against the posterior's, and take the data's share with it.
            rest, added = self._product(product for member, product in products if member.factor.label != own)
            careful = prior_log + self.prior.log_integral(prior) + rest + self.prior.log_gain(prior, added)
            usable = np.isfinite(careful) if known is None else np.isfinite(careful) & ~known
            log, height = np.where(usable, careful, log), np.where(usable, 0.0, height)
        height = np.where(log > -np.inf, height if known is None else np.where(known, 0.0, height), 0.0)
        if maximise and (height == np.inf).any():
            raise QueryError(
                f"{variable.name} has no most probable value: its density has no bound at the edge of its range. "
                f"Ask for P({variable.name}) instead"
            )
        numbers.factors[self.outputs[0]] = Factor(bucket.count, bucket.axes, log + height)
        return statistics

    def _product(self, products: Iterable[Factor]) -> tuple[Array, Statistics]:
        lead = (1,) * (len(self.bucket.axes) + 1)
        zeros = self.prior.zero(self.variables[0].size)
        log, statistics = np.zeros(lead), tuple(zero.reshape(lead + zero.shape) for zero in zeros)
        for product in products:
            assert product.conjugate is not None
            log = log + product.log
            statistics = tuple(a + b for a, b in zip(statistics, product.conjugate.statistics, strict=True))
        return log, statistics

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

    def choose(self, kept: Statistics, assignment: Choices) -> None:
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
