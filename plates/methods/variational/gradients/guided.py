"""Fitting a guide by gradients: by Adam, and on small problems by L-BFGS at fixed draws."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice

import numpy as np

from plates.answers.distributions.laws import Component, Law, Mixture
from plates.density.climb import climb
from plates.density.held import Held, width
from plates.errors import NotConverged
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import Problem
from plates.methods.components import multiplies_latents, numbers_in
from plates.methods.variational.approximation import Approximation, Task
from plates.methods.variational.gradients.adam import Adam
from plates.methods.variational.gradients.batches import Batches
from plates.methods.variational.gradients.estimator import Estimator
from plates.methods.variational.gradients.fixed_draws import FixedDraws
from plates.methods.variational.gradients.units import Units
from plates.record.node import plain
from plates.runtime.arrays import Array, Generator
from plates.runtime.progress import Bar, progress

_WINDOW = 150  # steps
_TOLERANCE, _BY_NUMBER = 3e-4, 0.05  # of a window's gain, for each observed number and for each fitted one
_JUDGED_BATCHES = 15
_START_CELLS, _MOST_STARTS = 300_000, 4  # observed numbers over all starts, and starts
_DIRECT = 500  # numbers of an automatic guide, for which L-BFGS needs no start from Adam
_FIXED_TOLERANCE = 1e-4
_FIXED_WORK = 1e9  # cells, over all the steps of L-BFGS
_MEASURED_CELLS, _FEWEST_DRAWS, _MOST_DRAWS = 1e6, 12, 4_000  # from which the final bound is estimated


class Guided(Approximation):
    """The `sampled` unknowns have a guide, and the others are eliminated."""

    @np.errstate(all="ignore")
    def __init__(self, task: Task, sampled: Sequence[str]) -> None:
        self._task, self._sampled, self._units = task, sampled, Units(task)
        self._batches = batches = Batches(task, sampled)
        self._estimator = own = self._estimator_of(batches.problem, batches.varying)
        summed = f", with {', '.join(own.summed[:8])} summed out" if own.summed else ""
        self.form = own.guide.form and own.guide.form + summed
        self.trace, self.converged, self._numbers = [], True, np.zeros(0)
        if own.size:
            own.record(task.priors, batches.size / batches.count)
            with progress("fitting") as bar:
                runs = [
                    self._run(bar) for _ in range(task.restarts or self._starts()) if not self.interrupted
                ]
            self.trace, self.converged, self._numbers = max(runs, key=lambda run: run[0][-1])
            if not math.isfinite(self.trace[-1]):
                raise NotConverged(
                    "the guide draws values at which the data is impossible or an argument is invalid: "
                    "give the params starting values, or give the latents types that keep them in range"
                )
        found = self._units.values(self._numbers[None, : self._units.size])
        self.params = {name: np.array(plain(found[name][0])) for name in task.params}

    def _estimator_of(self, problem: Problem, varying: Sequence[str] = ()) -> Estimator:
        by_element = bool(self._batches.varying)
        return Estimator(problem, self._units, list(self._task.params), self._sampled, varying, by_element)

    # Climbing.

    def _starts(self) -> int:
        """Gradients often lose one of several topics, so a small corpus gets more than one start."""
        problem, rows = self._task.problem, self._task.rows
        topics = any(
            problem.declarations[name].type.kind == "simplex" and own.size > own.shape[-1]
            for name, own in self._task.params.items()
            if name not in self._task.given
        )
        affordable = _START_CELLS // max(numbers_in(problem, problem.observed), 1)
        return min(1 + affordable, _MOST_STARTS) if topics and not rows else 1

    def _run(self, bar: Bar) -> tuple[list[float], bool, Array]:
        """The trace, whether it converged, and the numbers at its end."""
        task, batches, estimator = self._task, self._batches, self._estimator
        start = estimator.guide.gaussian.start(batches.count if batches.varying else None)
        numbers, trace, converged = np.concatenate([self._units.start(), start]), list[float](), False
        fixed = None if batches.varying else FixedDraws.affordable(estimator, task.rng)

        def report(value: float) -> None:
            bar.advance(0, f"bound {value:,.1f}")
            trace.append(value if math.isfinite(value) else -math.inf)

        try:
            if not fixed or estimator.guide.written or estimator.size > _DIRECT:
                # A free scale would shrink a product to zero before its factors had left their saddle there.
                adam = Adam(numbers, self._units.size * multiplies_latents(task.problem))
                for value in islice(self._windows(adam), task.max_iter + 1):
                    report(value)
                    numbers = adam.position
                converged = adam.converged
            if fixed and math.isfinite((first := fixed.at(numbers)).value):
                trace[-1:] = [first.value]
                end = min(len(trace) + int(_FIXED_WORK / fixed.cells), task.max_iter + 1)
                for place in islice(climb(fixed, first, _FIXED_TOLERANCE), end - len(trace)):
                    report(place.value)
                    numbers = place.position
                converged |= len(trace) < end
        except KeyboardInterrupt:
            if not (task.params and trace):
                raise
            self.interrupted, converged = True, False
        return trace or [-math.inf], converged, numbers

    def _windows(self, adam: Adam) -> Iterator[float]:
        task, batches, problem = self._task, self._batches, self._batches.problem
        times, epoch = batches.count / batches.size, -(-batches.count // batches.size) * batches.repeats
        judged = list(islice(batches.epochs(task.rng), 0, _JUDGED_BATCHES * batches.repeats, batches.repeats))
        seed = task.rng.integers(2**63)

        def judge(numbers: Array) -> float:
            rng = np.random.default_rng(seed)
            values = (self._estimator.step(numbers[self._at(own.rows)], own.data, rng)[0] for own in judged)
            return times * sum(values) / len(judged)

        def slope(data: list[Array], numbers: Array) -> Array:
            return self._estimator.step(numbers, data, task.rng)[1]

        steps = ((self._at(own.rows), partial(slope, own.data)) for own in batches.epochs(task.rng))
        window = max(_WINDOW, _WINDOW * epoch // batches.repeats) if batches.local else _WINDOW
        observed = times * max(numbers_in(problem, problem.observed), 1)
        tolerance = max(min(_TOLERANCE * observed, _BY_NUMBER * len(adam.position)), task.tol * observed)
        return adam.climb(steps, window, 2 * epoch, judge, tolerance)

    def _at(self, rows: Array | None) -> slice | Array:
        """The numbers that these rows of a divided table read."""
        if rows is None or not self._batches.local:
            return slice(None)
        each = (self._estimator.size - self._units.size) // self._batches.size
        own = self._units.size + each * rows[:, None] + np.arange(each)
        return np.concatenate([np.arange(self._units.size), own.ravel()])

    # What was found.

    @cached_property
    def elbo(self) -> float:  # type: ignore[override]
        """An average over fresh draws, less three of its standard errors so that it stays a bound."""
        batches, rng = self._batches, np.random.default_rng(self._task.rng.integers(2**63))
        size = width(batches.problem) * batches.count / batches.size
        count = int(min(max(_MEASURED_CELLS / size, _FEWEST_DRAWS), _MOST_DRAWS))
        if batches.varying:
            logs = np.zeros(count)
            for bound, rows in batches.slices():
                estimator = self._estimator_of(Problem(bound, self._task.problem.graph))
                logs += estimator.log_weights(self._numbers[self._at(rows)], count, rng)
        else:
            logs = self._estimator.log_weights(self._numbers, count, rng)
        least = float(logs.mean() - 3 * logs.std(ddof=1) / math.sqrt(count))
        return least if math.isfinite(least) else -math.inf

    def draws(self, names: Collection[str], count: int, rng: Generator) -> Held:
        return self._estimator.draws(self._numbers, count, rng)

    def law(self, name: str) -> Law | None:
        """That of a written guide which reads no other unknown."""
        guide, bound = self._estimator.guide, self._task.problem.bound
        family = None if name in bound.values else guide.shifted.get(name)
        if not family or set(self._sampled) & set(
            through_lets(bound.program, guide.written[name].parent_names)
        ):
            return None
        arguments = tuple(map(plain, guide.arguments(name, {})))
        weights = np.ones((1,) * (arguments[0].ndim - family.rank))
        return Mixture([Component(family, weights, arguments, slice(None))], arguments[0].shape[1:])
