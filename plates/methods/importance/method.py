"""The methods whose draws are independent: exact ones, and weighted ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from plates.answers.results import Basis, Estimate
from plates.density.held import cells
from plates.errors import NoExactRoute, NotConverged
from plates.evaluation.environment import Environment
from plates.evaluation.problem import Problem
from plates.exact.ancestral import exact_draws
from plates.exact.elimination import Elimination
from plates.exact.lowering.lowering import Lowering
from plates.methods.draws.label_averaging import LabelAveraging
from plates.methods.draws.method import Sampled, Study, TrustedDraws
from plates.methods.draws.sampler import Draws, Sampler, affordable
from plates.methods.method import Options
from plates.runtime.progress import Bar

_PLENTY = 40_000  # exact draws, where they are cheap


class _NothingHeld(Sampler):
    """Everything is drawn afterwards, by elimination and then parents first."""

    independent, chains, most = True, 1, 2**20

    def __init__(self, first: int) -> None:
        self.first = first

    def more(self, length: int, bar: Bar) -> Draws:
        return Draws(1, length, {})


class Ancestral(LabelAveraging, Sampled):
    method = "ancestral"
    averages_chances = False

    def start(self, rng: np.random.Generator) -> Sampler:
        problem = self.problem
        if problem.constrained:
            try:
                Elimination(Lowering(problem)).require_possible()
            except NoExactRoute as error:
                if self.options.method == "auto":
                    raise NotConverged("it cannot condition on this evidence") from None
                raise NotConverged(
                    f"ancestral sampling cannot condition on this evidence ({error}): leave the method out"
                ) from None
        unknown = [n for n, d in problem.declarations.items() if d.random and not problem.complete(n)]
        width = sum(cells(problem, name) for name in unknown)
        return _NothingHeld(affordable(_PLENTY, width))

    def draws(self, names: Collection[str], count: int) -> tuple[Environment, Basis]:
        self.run  # noqa: B018  (refuses evidence that it cannot condition on)
        return exact_draws(self.problem, names, count, self.options.generator()), Basis(
            self.method, self.given
        )


class Importance(LabelAveraging, Sampled):
    method = "importance"
    advice = "try the method gibbs or nuts"

    def start(self, rng: np.random.Generator) -> Sampler:
        from plates.methods.importance.laplace import importance_sampler

        return importance_sampler(self.problem, rng, self.options.method != "auto")

    def settle(self, study: Study, read: Collection[str] = (), least: int = 0) -> TrustedDraws:
        if read or least:
            self.mind_labels()
        found = super().settle(study, read, least)
        return replace(found, basis=found.basis.noting(*self.notes))

    def log_total(self) -> Estimate:
        settled = self.settle(lambda draws, weighing: [])
        logs, figures = settled.draws.log_weights, settled.basis.diagnostics
        assert logs is not None
        value = logs.max() + math.log(np.exp(logs - logs.max()).sum() / figures["draws"])
        error = math.sqrt(max(1 / figures["ess"] - 1 / figures["draws"], 0))
        return Estimate(value, "", settled.basis, error)


class ForcedImportance(Importance):
    """As the last method that can give the evidence, it does not give up at a poor pilot."""

    def __init__(self, problem: Problem, options: Options, given: Callable[[], str]) -> None:
        super().__init__(problem, replace(options, method=self.method), given)
