"""A plan of variable elimination, and one run of it on some numbers.

The reverse pass turns each message's posterior into those of the factors that made it, as in
bucket-tree elimination (Kask, Dechter, Larrosa and Dechter, 2005).
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import dropwhile

import numpy as np

from plates.exact.factors.factor import Factor, Ref, Variable
from plates.exact.steps.belief import Belief
from plates.exact.steps.outline import Outline
from plates.exact.steps.step import Choices, RunValues, Step
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_OUTLINE_BYTES = 2_048  # of the objects that a step keeps about one factor


@frozen(eq=False)
class Plan:
    """Holds no factor's numbers and never changes, so any models and threads may share it."""

    variables: Sequence[Variable]  # stand-ins, in the order of the structure
    inputs: Sequence[Outline]
    steps: Sequence[Step]
    left: Sequence[Outline]  # after the last step: the total, unless the plan is partial

    def run(self, factors: Sequence[Factor], variables: Sequence[Variable]) -> Run:
        return Run(self, factors, variables)

    @property
    def bytes(self) -> int:
        return bytes_of([*self.inputs, *(made for step in self.steps for made in step.outputs)])


def bytes_of(factors: Sequence[Outline]) -> int:
    """About what a plan holds of them: positions for each instance, and more for each listed pick."""
    return sum(
        _OUTLINE_BYTES + 8 * factor.count * (1 + 2 * sum(isinstance(r.pick, np.ndarray) for r in factor.refs))
        for factor in factors
    )


class Run:
    """A finished forward pass. It takes and gives the caller's own factors and variables."""

    def __init__(self, plan: Plan, factors: Sequence[Factor], variables: Sequence[Variable]) -> None:
        self.plan = plan
        self.outlines = dict(zip(factors, plan.inputs, strict=True))
        self.numbers = RunValues(
            {outline: outline.filled(factor) for factor, outline in self.outlines.items()},
            dict(zip(plan.variables, variables, strict=True)),
        )
        self._kept = [step.forward(self.numbers) for step in plan.steps]

    @property
    def left(self) -> list[Factor]:
        factors, real = self.numbers
        return [
            factors[outline].renamed(lambda ref: Ref(real[ref.variable], ref.pick), outline.count)
            for outline in self.plan.left
        ]

    def beliefs(self, factors: Iterable[Factor], weights: Array) -> dict[Factor, Belief]:
        """The posterior of each factor's variables, given the `weights` of the total's states."""
        asked = {factor: self.outlines[factor] for factor in factors}
        needed, route = set(asked.values()), []
        for step, kept in zip(self.plan.steps, self._kept, strict=True):
            # The belief of a factor with no variables is the total weight, so it needs no step.
            if wanted := {outline: None for outline in step.inputs if outline in needed and outline.refs}:
                sources = step.sources(wanted)
                route.append((step, kept, wanted, sources))
                needed.update(sources)
        (total,) = self.plan.left
        found = {total: Belief(weights.reshape(1, *total.sizes, 1))}
        whole = Belief(np.array([[weights.sum()]])) if total.axes else found[total]
        for step, kept, wanted, sources in reversed(route):
            found.update(step.reverse(kept, [found.pop(source, whole) for source in sources], wanted))
        return {factor: self._for_caller(found.get(outline, whole)) for factor, outline in asked.items()}

    def _for_caller(self, belief: Belief) -> Belief:
        return (
            replace(belief, conjugate=self.numbers.variables[belief.conjugate])
            if belief.conjugate
            else belief
        )

    def choose(
        self,
        draws: int,
        rng: np.random.Generator | None,
        given: dict[Variable, Array],
        unwanted: Collection[Variable] = (),
    ) -> dict[Variable, Array]:
        """Values of the eliminated variables at those `given` for the others, all as (draws, atoms, *atom).

        The `unwanted` may be left out, or be incomplete.
        """
        real = self.numbers.variables
        assignment = Choices(draws, rng, {own: given[real[own]] for own in real if real[own] in given})

        def idle(pair: tuple[Step, object]) -> bool:
            return bool(pair[0].variables) and all(real.get(own) in unwanted for own in pair[0].variables)

        for step, kept in reversed(list(dropwhile(idle, zip(self.plan.steps, self._kept, strict=True)))):
            step.choose(kept, assignment)
        return {real[own]: values for own, values in assignment.values.items() if own in real}
