"""Loopy belief propagation (Pearl, 1988): exact on a tree, and elsewhere of unknown error. It must be named."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NoReturn

import numpy as np

from plates.answers.distributions.laws import Law
from plates.answers.posterior import Posterior
from plates.answers.results import Basis, Estimate, Estimates
from plates.errors import NoExactRoute, QueryError
from plates.exact.fields.propagation import propagated
from plates.methods.exact.laws import Posteriors
from plates.methods.exact.method import Exact
from plates.methods.targets.target import Group, Target
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget


class Propagation(Exact):
    """The same factors and readings as elimination's, with messages in place of its reverse pass."""

    eliminates = False

    @property
    def basis(self) -> Basis:
        return Basis("propagation", self.given, ("approximate: the error of belief propagation is unknown",))

    def laws(self, groups: Sequence[Group]) -> list[Law]:
        found = Posteriors(self.problem, groups, eliminate=False)
        for group, probes in zip(groups, found.probes_by_group, strict=True):
            single = len(group) == 1 and group[0].declaration and group[0].declaration.random
            if not single and any(len(probe.axes) > 1 for probe in probes):
                raise NoExactRoute(
                    f"propagation gives each variable's own distribution, but {', '.join(t.text for t in group)} "
                    "needs several together: ask for them one by one, or use another method"
                )
        return found.laws_from(propagated(found.lowering, found.factors, found.probes))

    def posteriors(self, groups: Sequence[Group]) -> list[Posterior]:
        found = super().posteriors(groups)
        for posterior in found:
            posterior.error = np.nan
        return found

    def _estimate(self, target: Target, values: Array) -> Estimate | Estimates:
        found = super()._estimate(target, values)
        found.error = np.nan
        return found

    def log_total(self, budget: Budget | None = None) -> NoReturn:
        raise QueryError("propagation gives marginals and map, but not the evidence or Z: use another method")

    def draws(self, names: Collection[str], count: int) -> NoReturn:
        raise QueryError("propagation gives marginals and map, but no draws: use another method")
