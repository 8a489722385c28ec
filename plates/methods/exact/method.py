"""Answers by elimination alone."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from decimal import ROUND_UP, Context
from typing import ClassVar

import numpy as np

from plates.answers.distributions.laws import Finite, Law, Mixture
from plates.answers.posterior import Posterior
from plates.answers.results import Basis, Estimate, Estimates, estimate
from plates.builtins.families.vectors import MvNormal
from plates.errors import NoExactRoute, QueryError, TooLarge
from plates.evaluation.branches import integer_states
from plates.evaluation.environment import Environment
from plates.exact.ancestral import exact_draws
from plates.exact.elimination import Elimination
from plates.exact.fields.maximum import maximum
from plates.exact.fields.parities import trellis_marginals
from plates.exact.fields.propagation import propagated
from plates.exact.lowering.lowering import WIDE, Lowering
from plates.methods.exact import events
from plates.methods.exact.laws import Posteriors
from plates.methods.exact.repeats import replayed
from plates.methods.method import Method
from plates.methods.targets.target import Group, Target, as_vector, joint_states, together, whole_names
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget

_TRELLIS_ATOMS, _QUICK_WORK = range(24, 300), 2**24  # where parity checks may be dearer to eliminate
_SINGULAR = 1e13  # condition number of a covariance that has no density


class Exact(Method):
    eliminates: ClassVar[bool] = True

    @property
    def basis(self) -> Basis:
        return Basis("exact", self.given)

    def laws(self, groups: Sequence[Group]) -> list[Law]:
        if len(groups) == 1 and len(groups[0]) == 1:
            return [events.law_or_bins(self.problem.bound, groups[0][0], self._eliminated)]
        try:
            return self._by_elimination(groups)
        except NoExactRoute:
            if len(groups) == 1:
                raise
        # Together they may tie more variables to each other than any one of them does.
        half = len(groups) // 2
        return self.laws(groups[:half]) + self.laws(groups[half:])

    def _eliminated(self, target: Target) -> Law:
        return self._by_elimination([(target,)])[0]

    def _by_elimination(self, groups: Sequence[Group]) -> list[Law]:
        if known := replayed(self.problem, groups):
            return known.laws
        found = Posteriors(self.problem, groups, eliminate=False)
        lowering, atoms = found.lowering, sum(v.count for v in found.lowering.variables.values() if v.finite)
        if atoms in _TRELLIS_ATOMS and not lowering.faults and all(len(p.refs) < 2 for p in found.probes):
            with suppress(TooLarge):
                return found.eliminated(budget=lowering.budget.within(_QUICK_WORK)).laws()
            with suppress(NoExactRoute):
                return found.laws_from(propagated(lowering, found.factors, found.probes, trellis_marginals))
        return found.eliminated().laws()

    def _law(self, target: Target) -> Law:
        return self.laws([(target,)])[0]

    def posteriors(self, groups: Sequence[Group]) -> list[Posterior]:
        return [
            Posterior(tuple(target.text for target in group), law, self.basis, group[0].elements)
            for group, law in zip(groups, self.laws(groups), strict=True)
        ]

    def probability(self, target: Target) -> Estimate | Estimates:
        return self._estimate(target, np.clip(self._law(target).mean(), 0, 1))

    def expectation(self, target: Target) -> Estimate | Estimates:
        mean = events.expectation(self.problem.bound, target, self._law)
        if np.isnan(mean).any():
            raise QueryError(
                f"{target.text} has no expectation: its distribution's tails are too heavy, or it is undefined"
            )
        return self._estimate(target, mean)

    def _estimate(self, target: Target, values: Array) -> Estimate | Estimates:
        return estimate(values.reshape(target.elements.shape + values.shape[1:]), target.text, self.basis)

    def log_total(self, budget: Budget | None = None) -> Estimate:
        if not budget and (found := replayed(self.problem, ())):
            return Estimate(found.log, "", self.basis)
        elimination = Elimination(Lowering(self.problem, budget=budget, widest=WIDE))
        elimination.require_precise()
        return Estimate(elimination.log, "", self.basis)

    def draws(self, names: Collection[str], count: int) -> tuple[Environment, Basis]:
        return exact_draws(self.problem, names, count, self.options.generator()), self.basis

    def best(self, targets: Sequence[Target]) -> tuple[list[Array], float, Basis]:
        """Unless "exact" is named, finite values may come with a bound in place of a proof."""
        names = whole_names(targets)
        if len(names) < len(targets):
            return self._best_of_law(targets)
        try:
            values, log, gap, self.improvable = maximum(
                Lowering(self.problem, names, widest=WIDE), set(names), self.eliminates
            )
        except NoExactRoute as error:
            try:
                return self._best_of_law(targets)
            except NoExactRoute:
                raise error from None
        if gap and self.options.method == "exact":
            raise TooLarge(
                f"too large to answer exactly: a search gives a map that is {gap_note(gap)}", tuple(names)
            )
        data = self.problem.bound.values
        basis = Basis("exact", self.given) if gap is None else bounded(Basis("propagation", self.given), gap)
        return [values[name] if name in values else data[name].array for name in names], log, basis

    def _best_of_law(self, targets: Sequence[Target]) -> tuple[list[Array], float, Basis]:
        """For single elements and `let`s: the peak of their joint posterior."""
        names = tuple(target.text for target in targets)
        if not self.eliminates:
            raise NoExactRoute(
                f"propagation finds the map of whole variables, not of {', '.join(names)}", names
            )
        singles = [single for target in targets for single in target.one_by_one()]
        if len(singles) > 1 and all(t.type.kind == "real" and not t.type.shape for t in singles):
            (mode,), log, basis = self._best_of_law([as_vector(tuple(singles))])
            return _shared_out(mode[0], targets), log, basis
        if not singles:
            return [np.zeros(0) for _ in targets], self.log_total(), self.basis
        if len(singles) == 1 or joint_states(singles):
            (law,) = self.laws([together(tuple(singles)) if len(singles) > 1 else (singles[0],)])
            total = self.log_total()
            if isinstance(law, Finite) and law.probs.ndim == 1 + len(singles):
                places = map(int, np.unravel_index(law.probs.argmax(), law.probs.shape)[1:])
                found = np.array(
                    [
                        states[place] if not target.type.has_states or integer_states(target.type) else place
                        for target, states, place in zip(singles, law.states, places, strict=True)
                    ]
                )
                return _shared_out(found, targets), float(np.log(law.probs.max())) + total, self.basis
            if isinstance(law, Mixture) and law.closed_form:
                family, arguments = law.closed_form
                mode = law.mode()
                flat = family == MvNormal() and np.linalg.cond(arguments[1]).max() > _SINGULAR
                if (mode.size == 1 or family.rank) and not flat:
                    height = float(family.log_density(mode, *arguments).sum())
                    if np.isfinite(height):
                        return [mode], height + total, self.basis
        raise NoExactRoute(
            f"no exact maximum over {', '.join(names)}: their joint posterior has no closed-form peak", names
        )


def gap_note(gap: float) -> str:
    most = float(Context(3, ROUND_UP).create_decimal(gap))
    return f"approximate: the log probability of the best values is at most {most:,g} higher"


def bounded(basis: Basis, gap: float) -> Basis:
    """Of a `map` that a search has found, at most `gap` below the best."""
    return Basis(basis.method if gap else "exact", basis.given, (gap_note(gap),) if gap else (), {"gap": gap})


def _shared_out(values: Array, targets: Sequence[Target]) -> list[Array]:
    """The values of all the targets' elements, target by target."""
    return np.split(values, np.cumsum([target.frame.count for target in targets])[:-1])
