"""Answers from a set number of draws: those of a variational posterior, or of a chain in one mode."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np

from plates.answers.distributions.draws import Empirical
from plates.answers.posterior import Posterior
from plates.answers.results import Basis, Estimate, Estimates, estimate
from plates.density.completion import complete
from plates.density.held import Held, cells, chunks, unknowns
from plates.evaluation.branches import branches, named_arrays
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Frame, in_parts
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.mentions import mentioned
from plates.evaluation.values import Value
from plates.graph.pruning import reachable
from plates.language.program import Declaration
from plates.methods.draws.summaries import Summary, Weighing, summarise, summarise_chances, summarise_numbers
from plates.methods.method import Method
from plates.methods.targets.target import Group, Target
from plates.record.node import plain
from plates.runtime.arrays import Array, Generator

_DRAWN_CELLS = 2**21
_RUN_CELLS = 2**15  # draws of new rows that are worked on at once, and so stay in the cache


class Predictive(Empirical):
    """Draws of new observations, with the mean and the variance that their distributions have on average."""

    def __init__(self, values: Array, mean: Array, variance: Array) -> None:
        super().__init__(values)
        self._mean, self._variance = mean, variance

    def variance(self) -> Array:
        return self._variance


class FromDraws(Method):
    """It takes between `fewest` and `most` draws, by their size, unless the options say how many."""

    fewest: ClassVar[int]
    most: ClassVar[int]
    chains: ClassVar[int | None]  # None if the draws are independent

    @abstractmethod
    def held(self, names: Collection[str], count: int, rng: Generator) -> Held:
        """Draws of these unknowns, or of enough others that elimination can draw these."""

    @abstractmethod
    def basis(self, count: int) -> Basis: ...

    def judged(self, summary: Summary) -> Summary:
        """The same, unless it cannot be trusted."""
        return summary

    def _needed(self, names: Collection[str]) -> tuple[list[str], set[str]]:
        """The unknowns that these declarations are or read, and all that lies between."""
        informed = unknowns(self.problem)
        reached = reachable(
            names,
            lambda own: () if own in informed or self.problem.complete(own) else self.problem.parents(own),
        )
        return [name for name in informed if name in reached], reached

    @cached_property
    def _rng(self) -> Generator:
        return self.options.generator().spawn(1)[0]

    def _drawn(self, names: Collection[str], count: int) -> Environment:
        rng = self._rng
        return complete(self.problem, self.held(self._needed(names)[0], count, rng), names, count, rng)

    def draws(self, names: Collection[str], count: int) -> tuple[Environment, Basis]:
        return self._drawn(names, count), self.basis(count)

    def _count(self, names: Collection[str], targets: Sequence[Target]) -> int:
        random = (name for name in self._needed(names)[1] if self.problem.declarations[name].random)
        size = sum(cells(self.problem, name) for name in random) + sum(own.frame.count for own in targets)
        return self.options.draws or min(max(_DRAWN_CELLS // max(size, 1), self.fewest), self.most)

    def _unobserved(self, group: Group) -> Declaration | None:
        """If it is some elements of a variable on which no evidence bears, its declaration."""
        item = group[0].declaration
        if (
            len(group) > 1
            or not (item and item.distributions and item.random)
            or item.name in self.problem.intervened
        ):
            return None
        known = self.problem.bound.values.get(item.name)
        blank = known is None or not picks.find(known.positions, picks.as_array(group[0].frame.at))[1].any()
        listed = item.type.has_states and not item.type.shape
        simple = listed or not (item.type.has_states or any(node.family.rank for node in item.distributions))
        alone = item.name not in (*unknowns(self.problem), *item.parent_names)
        return item if blank and simple and alone else None

    def posteriors(self, groups: Sequence[Group]) -> list[Posterior]:
        unobserved = list(map(self._unobserved, groups))
        names = [
            name
            for group, item in zip(groups, unobserved, strict=True)
            for name in (
                item.parent_names if item else (n for own in group for n in mentioned(own.expression))
            )
        ]
        count = self._count(names, [target for group in groups for target in group])
        environment, weighing = self._drawn(names, count), Weighing(self.chains)
        found, rng = [], self.options.generator().spawn(2)[1]
        for group, item in zip(groups, unobserved, strict=True):
            if not item:
                summary = summarise(self.problem, environment, group, count, weighing, rng)
            elif item.type.has_states:
                summary = summarise_chances(self.problem, environment, group[0], weighing)
            else:
                summary = _predicted(environment, item, group[0].frame, count, weighing, rng)
            found.append(self.posterior(group, self.judged(summary), count))
        return found

    def posterior(self, group: Group, summary: Summary, count: int) -> Posterior:
        found = Posterior(tuple(own.text for own in group), summary.law, self.basis(count), group[0].elements)
        found.error, found.ess, found.rhat = map(found.shaped, (summary.error, summary.ess, summary.rhat))
        return found

    def expectation(self, target: Target) -> Estimate | Estimates:
        count, rng = self._count(names := mentioned(target.expression), [target]), self.options.generator()
        summary = summarise_numbers(
            self.problem, self._drawn(names, count), target, count, Weighing(self.chains), rng
        )
        shape = target.elements.shape + self.judged(summary).error.shape[1:]
        return estimate(
            summary.law.mean().reshape(shape), target.text, self.basis(count), summary.error.reshape(shape)
        )


def _predicted(
    environment: Environment, item: Declaration, frame: Frame, count: int, weighing: Weighing, rng: Generator
) -> Summary:
    """Drawn at this frame alone, since the variable's other elements may be many."""
    shape = environment.bound.shape(item.name)

    def at(part: Frame) -> Array:
        evaluator, lead = Evaluator(environment, part), (count, part.count, *shape)
        found = np.empty((3, *lead))
        for branch in branches(evaluator, item):
            family = branch.family
            taken = True if branch.mask is None else Value(branch.mask).padded(len(shape))
            arguments = family.canonical(named_arrays(evaluator, branch)[0])
            own = family.sample(rng, lead, *arguments), family.mean(*arguments), family.variance(*arguments)
            for whole, array in zip(found, own, strict=True):
                np.copyto(whole, plain(array), where=taken)
        return found

    values = np.empty((count, frame.count, *shape), int if item.type.discrete else float)
    figures = np.empty((5, frame.count, *shape))
    for run in chunks(frame.count, max(_RUN_CELLS // count, 1)):
        for instances, (drawn, means, variances) in in_parts(frame.narrow(range(run.start, run.stop)), at):
            place = picks.as_index(instances)
            quality = weighing.quality(means.reshape(count, -1), of_mean=True)
            moments = means.mean(axis=0), variances.mean(axis=0) + means.var(axis=0)
            values[:, run][:, place] = drawn
            for whole, own in zip(figures, (*moments, quality.error, quality.ess, quality.rhat), strict=True):
                whole[run][place] = own.reshape(-1, *shape)
    mean, variance, error, ess, rhat = figures
    return Summary(Predictive(values, mean, variance), error, ess, rhat, np.zeros(ess.shape))
