"""Draws and peaks of a large model with components, such as topics, in the one good mode that an ascent finds.

The draws are those of a Gibbs chain, so they follow the true posterior within that mode.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from plates.answers.posterior import Posterior
from plates.answers.results import Basis, Estimate, Estimates
from plates.density.density import Density
from plates.density.held import Held, unknowns
from plates.errors import NoExactRoute, NotConverged
from plates.evaluation.elements import picks
from plates.evaluation.environment import Environment
from plates.methods.draws.diagnostics import chain_quality
from plates.methods.draws.summaries import Summary
from plates.methods.method import Method
from plates.methods.targets.target import Group, Target
from plates.methods.variational.answers import FromDraws
from plates.methods.variational.approximation import Task
from plates.methods.variational.ascent.ascent import Ascent
from plates.methods.variational.ascent.ridges import Ridge, ridges
from plates.runtime.arrays import Array, Generator
from plates.runtime.progress import progress

Result = TypeVar("Result")

_SETTLING = 60  # sweeps
_WATCHED, _SLOW = 50, 20  # cells of each variable in a sample, and draws that should be worth one
_SPACINGS = 1, 3, 9
_ENOUGH, _SLOWEST = 50, 0.1  # effective draws, which all but that share of the numbers asked for must have


def _ascent(method: Method) -> Ascent:
    """With no seed too it finds the same mode each time, so that one answer's components are those of the next."""
    return Ascent(Task(method.problem, np.random.default_rng(method.options.seed or 0), loose=True))


class OneMode(FromDraws):
    fewest, most, chains = 40, 1_000, 1
    warm_up, spacing = 5, 1  # draws, and the sweeps for each
    _slow: tuple[str, ...] = ()  # notes

    def basis(self, count: int) -> Basis:
        note = (
            "one mode only: a single chain, started at a variational fit, shows the components in one arbitrary "
            "order, and other modes may differ in more than that"
        )
        return Basis("gibbs", self.given, (note, *self._slow), {"draws": count, "chains": 1})

    @cached_property
    def _chain(self) -> Ascent:
        """A chain would stick where the bound has collapsed. Only a Gaussian factorisation needs no time to settle."""
        ascent = _ascent(self).run(roughly=True)
        field, collapsed = ascent.field, ascent.has_collapsed
        if collapsed:
            ascent.overfit()
        for _ in range(_SETTLING if collapsed or field.finite or field.mixtures else 0):
            field.sweep(self._rng)
        return ascent

    @cached_property
    def _ridges(self) -> list[Ridge]:
        return list(ridges(self._chain.field))

    def _sweeps(self, count: int, rng: Generator) -> None:
        for _ in range(count):
            self._chain.field.sweep(rng)
            for ridge in self._ridges:
                ridge.move(rng)

    def posteriors(self, groups: Sequence[Group]) -> list[Posterior]:
        if all(map(self._unobserved, groups)):  # predictions are the same all along a ridge
            self._ridges = []
        return super().posteriors(groups)

    def draws(self, names: Collection[str], count: int) -> tuple[Environment, Basis]:
        environment = self._drawn(names, count)
        worths = {
            name: np.median(chain_quality(own.reshape(1, count, -1)[..., :_WATCHED]).ess)
            for name, own in environment.held.items()
            if count >= _ENOUGH and len(own) == count and own.size and name in unknowns(self.problem)
        }
        if slow := [f"{name} ({worth:.0f})" for name, worth in worths.items() if worth < count / _SLOW]:
            self._slow = (
                f"these move slowly, so they spread too little (effective draws): {', '.join(slow)}",
            )
        return environment, self.basis(count)

    @np.errstate(all="ignore")
    def held(self, names: Collection[str], count: int, rng: Generator) -> Held:
        chain, found = self._chain, dict[str, Array]()
        with progress("sampling (gibbs)", self.warm_up + count) as bar:
            for number in range(-self.warm_up, count):
                self._sweeps(self.spacing, rng)
                bar.advance()
                for name, array in chain.standing(names).items() if number >= 0 else ():
                    if not number:
                        small = (
                            name in chain.field.finite_states
                            and abs(chain.field.finite_states[name]).max() < 128
                        )
                        found[name] = np.empty((count, *array.shape[1:]), np.int8 if small else array.dtype)
                    found[name][number] = array[0]
        return found

    def best(self, targets: Sequence[Target]) -> tuple[list[Array], float, Basis]:
        return peak(self, targets)

    def log_total(self) -> Estimate:
        raise NoExactRoute("one mode gives no estimate of the evidence")


class _TooFew(NotConverged):
    """But draws that lie further apart may do."""


class OneLongChain(OneMode):
    """For summaries. It goes on with ever more sweeps between its draws, until those are worth enough."""

    fewest, most, warm_up = 200, 200, 30

    def judged(self, summary: Summary) -> Summary:
        share = np.quantile(summary.ess, _SLOWEST) / min(_ENOUGH, (self.options.draws or math.inf) / 4)
        if not share >= 1:
            hopeful = share * _SPACINGS[-1] > self.spacing
            raise (_TooFew if hopeful else NotConverged)("the chain in one mode moves too slowly")
        return summary

    def _patiently(self, ask: Callable[[], Result]) -> Result:
        for self.spacing in _SPACINGS[:-1]:
            with suppress(_TooFew):
                return ask()
        self.spacing = _SPACINGS[-1]
        return ask()

    def posteriors(self, groups: Sequence[Group]) -> list[Posterior]:
        return self._patiently(partial(super().posteriors, groups))

    def expectation(self, target: Target) -> Estimate | Estimates:
        return self._patiently(partial(super().expectation, target))


def peak(method: Method, targets: Sequence[Target]) -> tuple[list[Array], float, Basis]:
    """The continuous targets climb as params would, beside a variational posterior of the other unknowns."""
    problem, informed = method.problem, unknowns(method.problem)
    names = [own.declaration.name for own in targets if own.declaration and own.declaration.name in informed]
    if len(names) < len(targets):
        raise NotConverged("a variational map takes only unknowns that bear on the data")
    ascent = _ascent(method).run()
    values, unbounded = ascent.peaks(names)
    notes = [
        "approximate: the peak of one mode, found by variational updates, with its components in any order"
    ]
    if unbounded:
        notes.append(f"the density of {', '.join(unbounded)} has no maximum, so its posterior mean stands in")
    if set(names) == set(informed) and all(own.whole for own in targets):
        log = float(Density(problem, given=informed).record(values)[0])
    else:
        log = math.nan
        notes.append("log_prob is unknown, as the other unknowns cannot be summed out")
    found = [values[name][0, picks.as_index(own.frame.at)] for name, own in zip(names, targets, strict=True)]
    return found, log, Basis("variational", method.given, tuple(notes))
