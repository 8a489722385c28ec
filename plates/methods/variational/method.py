"""Answers from a variational posterior, whose error is unknown."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

import numpy as np

from plates.answers.distributions.laws import Finite
from plates.answers.posterior import Posterior
from plates.answers.results import Answer, Basis, Estimate, Estimates
from plates.density.held import Held, unknowns
from plates.errors import NoExactRoute, NotConverged
from plates.evaluation.elements import picks
from plates.evaluation.environment import Environment
from plates.evaluation.problem import Problem
from plates.methods.components import has_components, is_beyond_elimination
from plates.methods.exact.method import Exact
from plates.methods.method import Method
from plates.methods.targets.target import Group, Target
from plates.methods.variational.answers import FromDraws
from plates.methods.variational.approximation import Approximation, Task
from plates.methods.variational.choice import approximate
from plates.runtime.arrays import Array, Generator
from plates.runtime.caching import kept

Result = TypeVar("Result")

_EXACTLY = "elimination left nothing to approximate"


@kept
def _approximation(problem: Problem, seed: int) -> Approximation:
    return approximate(Task(problem, np.random.default_rng(seed)))


class Variational(FromDraws):
    """Without guides, a model that elimination can solve is its own best approximation."""

    fewest, most, chains = 200, 20_000, None

    @cached_property
    def _approximation(self) -> Approximation:
        if self.problem.conditions and self.problem.bound.program.guides:
            raise NotConverged(
                "a written guide cannot follow a condition on unknowns: leave the method to the query"
            )
        return _approximation(self.problem, self.options.seed or 0)

    def _exactly(self, ask: Callable[[Method], Result]) -> Result | None:
        if not (self.problem.bound.program.guided or is_beyond_elimination(self.problem)):
            with suppress(NoExactRoute):
                return ask(Exact(self.problem, self.options, self.given))
        return None

    def basis(self, count: int = 0, exact: bool = False) -> Basis:
        form = "" if exact else self._approximation.form
        notes = [f"the posterior is approximated {form}" if form else _EXACTLY]
        latents = (self.problem.declarations[name] for name in unknowns(self.problem))
        if not exact and (has_components(self.problem) or any(own.type.has_states for own in latents)):
            notes.append("it shows one mode, in which any components have an arbitrary order")
        if not (exact or self._approximation.converged):
            notes.append("the approximation had not converged")
        return Basis("variational", self.given, tuple(notes))

    def _labelled(self, answer: Answer, exact: bool) -> None:
        answer.basis, answer.error = self.basis(exact=exact), answer.error * math.nan
        if isinstance(answer, Posterior):
            answer.ess = answer.rhat = None

    def held(self, names: Collection[str], count: int, rng: Generator) -> Held:
        return self._approximation.draws(names, count, rng)

    def draws(self, names: Collection[str], count: int) -> tuple[Environment, Basis]:
        if found := self._exactly(lambda method: method.draws(names, count)):
            return found[0], self.basis(exact=True)
        return super().draws(names, count)

    def posteriors(self, groups: Sequence[Group]) -> list[Posterior]:
        found = exact = self._exactly(lambda method: method.posteriors(groups))
        if found is None:
            closed = list(map(self._in_closed_form, groups))
            others = [group for group, own in zip(groups, closed, strict=True) if own is None]
            drawn = iter(super().posteriors(others) if others else ())
            found = [own or next(drawn) for own in closed]
        for answer in found:
            self._labelled(answer, bool(exact))
        return found

    def _in_closed_form(self, group: Group) -> Posterior | None:
        target = group[0]
        single = target.declaration if len(group) == 1 else None
        law = self._approximation.law(single.name) if single else None
        if law and not target.whole:
            at = picks.as_array(target.frame.at)
            law = law.narrowed(at) if isinstance(law, Finite) or (np.diff(at) > 0).all() else None
        return Posterior((target.text,), law, self.basis(), target.elements) if law else None

    def probability(self, target: Target) -> Estimate | Estimates:
        return self._estimate(target, self._exactly(lambda method: method.probability(target)))

    def expectation(self, target: Target) -> Estimate | Estimates:
        return self._estimate(target, self._exactly(lambda method: method.expectation(target)))

    def _estimate(self, target: Target, exact: Estimate | Estimates | None) -> Estimate | Estimates:
        self._labelled(found := super().expectation(target) if exact is None else exact, exact is not None)
        return found

    def best(self, targets: Sequence[Target]) -> tuple[list[Array], float, Basis]:
        from plates.methods.variational.one_mode import peak

        try:
            return self._exactly(lambda method: method.best(targets)) or peak(self, targets)
        except NoExactRoute as error:
            raise NotConverged(
                f"a variational map needs closed-form updates, but {error}. Leave the method to map"
            ) from None

    def log_total(self) -> Estimate:
        exact = self._exactly(lambda method: method.log_total())
        if exact is not None:
            return Estimate(exact, "", self.basis(exact=True), math.nan)
        basis = self.basis().noting("this is a lower bound, which may be far below the true value")
        return Estimate(self._approximation.elbo, "", basis, math.nan)
