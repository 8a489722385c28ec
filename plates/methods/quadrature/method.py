"""Quadrature over the few numbers that elimination leaves, or that the query needs held."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import partial

import numpy as np

from plates.answers.distributions.draws import Empirical
from plates.answers.distributions.laws import Finite, Law
from plates.answers.posterior import Posterior
from plates.answers.results import Basis, Estimate, Estimates, estimate
from plates.density.completion import complete
from plates.density.density import Density, density_of
from plates.density.held import freedom, unknowns
from plates.density.holding import smallest_holding
from plates.errors import NoExactRoute, NoExpectation, NotConverged
from plates.evaluation.environment import Environment
from plates.evaluation.problem import Problem
from plates.methods.draws.label_averaging import LabelAveraging
from plates.methods.draws.summaries import tail_notes
from plates.methods.exact import events
from plates.methods.exact.laws import Posteriors
from plates.methods.quadrature.accuracy import ROUNDING, Accuracy, accuracy
from plates.methods.quadrature.grid import DEPTHS, DIMENSIONS, Grid, grid
from plates.methods.quadrature.integrals import Integral, integrals, margins_of, sources
from plates.methods.quadrature.lattice import TooManyNodes
from plates.methods.targets.target import Group, Target
from plates.runtime.arrays import Array
from plates.runtime.caching import kept

# Errors relative to the spread. A finer grid is made for a goal only if it is within that goal's work.
_GOALS = ((1e-7, 2**19), (1e-5, 2**23), (1e-3, 2**26))
_ACCEPTED = 5e-3
_LEAST_COST = 64  # of a node, however small the model

Measure = Callable[[Grid], list[Accuracy]]


class Quadrature(LabelAveraging):
    # What to hold.

    def _holding(self, least: Collection[str] = ()) -> list[str]:
        names = _few_held(self.problem, frozenset(least))
        if names is None:
            raise NotConverged(f"it needs one to {DIMENSIONS} numbers that leave the rest to elimination")
        return names

    def _candidates(self, read: Collection[str]) -> list[str]:
        """The unknowns that could be held, the smallest first."""
        problem, declarations = self.problem, self.problem.declarations
        names = [n for n in unknowns(problem, read) if not declarations[n].type.has_states]
        sizes = {name: freedom(problem, name) for name in names}
        return sorted((name for name in names if 0 < sizes[name] <= DIMENSIONS), key=sizes.__getitem__)

    def _more(self, names: list[str], groups: Sequence[Group], blocking: Collection[str]) -> list[str]:
        """All that an expression reads, if that is few enough; otherwise the smallest variable in the way."""
        read = list(dict.fromkeys(name for group in groups for name in sources(self.problem, group)))
        free = [name for name in self._candidates(read) if name not in names]
        choices = [[name] for name in free if name in blocking or not names]
        plain = blocking and all(
            target.declaration and target.declaration.random for g in groups for target in g
        )
        if set(read) - set(names) and set(read) <= {*free, *names}:
            choices.insert(sum(name in blocking for name in free) if plain else 0, read)
        for added in choices:
            try:
                return self._holding({*names, *added})
            except NotConverged:
                continue
        raise NotConverged(f"what is asked for depends on more than {DIMENSIONS} numbers in no closed form")

    def _integrate(self, groups: Sequence[Group], measure: Measure) -> tuple[Grid, list[Accuracy]]:
        if self.options.method == "auto" and not self.problem.constrained:
            raise NotConverged("with no evidence, ancestral sampling comes first")
        read = [name for group in groups for name in sources(self.problem, group)]
        if not self._candidates(read):
            raise NotConverged(f"it needs one to {DIMENSIONS} numbers that leave the rest to elimination")
        names = self._holding()
        if groups:
            self.mind_labels()
        while True:
            try:
                if names:
                    return self._refine(density_of(self.problem, tuple(names)), groups, measure)
                Posteriors(self.problem, groups)
                blocking: Collection[str] = ()
            except NoExactRoute as error:
                blocking = error.variables
            names = self._more(names, groups, blocking)

    # How fine a grid.

    def _refine(
        self, density: Density, groups: Sequence[Group], measure: Measure
    ) -> tuple[Grid, list[Accuracy]]:
        level, depths, turned = 0, list(DEPTHS), self._has_corners(density, groups)
        current, found = grid(density, level, depths.pop(0), turned), []
        while True:
            growth = (
                len(current.nodes.weights) * 2 ** len(current.nodes.axes) * max(density.cost, _LEAST_COST)
            )
            goal = min((goal for goal, work in _GOALS if growth <= work), default=_ACCEPTED)
            error, tails, measured = current.error, 0.0, current.error <= goal
            if measured:
                found = measure(current)
                error = max([error, *(own.from_step for own in found)])
                tails = max((own.from_tails for own in found), default=0.0)
            deeper = tails > max(goal, error if error < _ACCEPTED else 0) and bool(depths)
            if not deeper and (error <= goal or not current.nodes.axes or current.lost > error / 2):
                break
            try:
                level += not deeper
                current = grid(density, level, depths.pop(0) if deeper else current.depth, turned)
            except TooManyNodes:
                break
        found = found if measured or error > _ACCEPTED else measure(current)
        if max([error, *(own.from_step for own in found)]) > _ACCEPTED:
            raise NotConverged(
                "its grids do not agree, as the posterior or what is asked for is too irregular"
            )
        return current, found

    def _has_corners(self, density: Density, groups: Sequence[Group]) -> bool:
        """Whether an event has several edges, which lines of nodes must then cross at a slant."""
        return density.layout.size - density.layout.counts > 1 and any(
            margins_of(self.problem, grid(density).held, group).shape[1] > group[0].frame.count
            for group in groups
            if group[0].type.discrete and set(sources(self.problem, group)) <= set(density.layout.names)
        )

    def _basis(self, used: Grid) -> Basis:
        figures = {"dimensions": used.density.layout.size, "nodes": len(used.nodes.weights)}
        return Basis("quadrature", self.given, (*used.density.notes, *self.notes), figures)

    # Queries.

    def posteriors(self, groups: Sequence[Group]) -> list[Posterior]:
        def measure(used: Grid) -> list[Accuracy]:
            return [accuracy(integral, used.lost) for integral in integrals(used, groups)]

        used, found = self._integrate(groups, measure)
        answers, basis = [], self._basis(used)
        for group, own in zip(groups, found, strict=True):
            noted = basis.noting(*tail_notes(group[0], own.law))
            answers.append(
                Posterior(tuple(target.text for target in group), own.law, noted, group[0].elements)
            )
            answers[-1].error = answers[-1].shaped(own.error)
        return answers

    def expectation(self, target: Target) -> Estimate | Estimates:
        def measure(used: Grid) -> list[Accuracy]:
            (integral,) = integrals(used, [(target,)], only_means=True)
            if isinstance(integral.law, Finite):
                return [_of_values([law.mean() for law in (integral.law, *integral.coarser)], integral, used)]
            return [accuracy(integral, used.lost, spread=False)]

        return self._estimate(target, measure)

    def probability(self, target: Target) -> Estimate | Estimates:
        def measure(used: Grid) -> list[Accuracy]:
            known: dict[bool, Integral] = {}  # for the event itself, or else for the quantity that it limits

            def law_of(number: int, part: Target) -> Law:
                if not known:
                    (known[part is target],) = integrals(used, [(part,)])
                if (part is target) not in known:
                    raise NoExactRoute(f"{target.text} has no closed form at each node")
                return (known[part is target].law, *known[part is target].coarser)[number]

            grids = range(1 + len(used.nodes.coarser))
            values = [events.probability(self.problem.bound, target, partial(law_of, n)) for n in grids]
            return [_of_values(values, known.popitem()[1], used)]

        return self._estimate(target, measure)

    def _estimate(self, target: Target, measure: Measure) -> Estimate | Estimates:
        used, (found,) = self._integrate([(target,)], measure)
        mean = found.law.mean()
        if not np.isfinite(mean).all():
            raise NoExpectation(target.text)
        shape = target.elements.shape + mean.shape[1:]
        return estimate(mean.reshape(shape), target.text, self._basis(used), found.error.reshape(shape))

    def log_total(self) -> Estimate:
        used, _ = self._integrate([], lambda used: [])
        error = used.error + 100 * ROUNDING + 1e-13 * abs(used.log_total)
        return Estimate(used.log_total, "", self._basis(used), error)

    def draws(self, names: Collection[str], count: int) -> tuple[Environment, Basis]:
        self.mind_labels()
        (used, _), rng = self._integrate([], lambda used: []), self.options.generator()
        return complete(self.problem, used.draw(count, rng), names, count, rng), self._basis(used)


@kept
def _few_held(problem: Problem, least: frozenset[str]) -> list[str] | None:
    try:
        return smallest_holding(problem, least=sorted(least), most=DIMENSIONS)
    except NoExactRoute:
        return None


def _of_values(values: Sequence[Array], integral: Integral, used: Grid) -> Accuracy:
    """From a bounded mean on the grid and on the coarser ones."""
    scale = np.maximum(np.abs(values[0]), 1)
    error = np.abs(np.array(values) - values[0]).max(axis=0) + (integral.doubt + used.lost + ROUNDING) * scale
    return Accuracy(Empirical(values[0][None]), error, float((error / scale).max(initial=0)))
