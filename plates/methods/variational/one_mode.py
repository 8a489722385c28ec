"""Draws and peaks of a large model with components, such as topics, in the one good mode that an ascent finds.

The draws are those of a Gibbs chain, so they follow the true posterior within that mode.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from plates.answers.results import Basis, Estimate
from plates.density.density import Density
from plates.density.held import Held, unknowns
from plates.errors import NoExactRoute, NotConverged
from plates.evaluation.elements import picks
from plates.methods.method import Method
from plates.methods.targets.target import Target
from plates.methods.variational.answers import FromDraws
from plates.methods.variational.approximation import Task
from plates.methods.variational.ascent.ascent import Ascent
from plates.runtime.arrays import Array, Generator
from plates.runtime.progress import progress

_WARM_UP = 5  # sweeps


def _ascent(method: Method) -> Ascent:
    """With no seed too it finds the same mode each time, so that one answer's components are those of the next."""
    return Ascent(Task(method.problem, np.random.default_rng(method.options.seed or 0)))


class OneMode(FromDraws):
    fewest, most, chains = 40, 1_000, 1

    def basis(self, count: int) -> Basis:
        note = (
            "one mode only: a single chain, started at a variational fit, shows the components in one arbitrary "
            "order, and other modes may differ in more than that"
        )
        return Basis("gibbs", self.given, (note,), {"draws": count, "chains": 1})

    @np.errstate(all="ignore")
    def held(self, names: Collection[str], count: int, rng: Generator) -> Held:
        ascent, found = _ascent(self).run(roughly=True), dict[str, Array]()
        with progress("sampling (gibbs)", _WARM_UP + count) as bar:
            for number in range(-_WARM_UP, count):
                ascent.field.sweep(rng)
                bar.advance()
                for name, array in ascent.standing(names).items() if number >= 0 else ():
                    if not number:
                        found[name] = np.empty((count, *array.shape[1:]), array.dtype)
                    found[name][number] = array[0]
        return found

    def best(self, targets: Sequence[Target]) -> tuple[list[Array], float, Basis]:
        return peak(self, targets)

    def log_total(self) -> Estimate:
        raise NoExactRoute("one mode gives no estimate of the evidence")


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
