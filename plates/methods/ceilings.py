"""Counts with no upper end, as in an N-mixture, summed out up to a ceiling that their draws show to be far enough.

That check needs each count's posterior to have one peak given the continuous unknowns. So a count must have one
distribution that no other discrete unknown changes, and be seen only as the number of trials of some data.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from plates.density.held import unknowns
from plates.density.holding import complete, sums_cheaply
from plates.errors import NotConverged
from plates.evaluation.mentions import mentioned, sources
from plates.evaluation.problem import Problem
from plates.language.program import Declaration, Distribution, Reference
from plates.methods.draws.sampler import Draws, Sampler
from plates.runtime.caching import kept
from plates.runtime.progress import Bar

_ROOM = 0.8  # share of a ceiling that no draw may pass


def _are_trials(name: str, item: Declaration) -> bool:
    """Whether the declaration reads the count as its number of trials, and in no other way."""
    if not isinstance(law := item.distribution, Distribution):
        return False
    pairs = zip(law.family.parameters, law.arguments, strict=True)
    read = [(slot.role, type(argument)) for slot, (_, argument) in pairs if name in mentioned(argument)]
    return read == [("trials", Reference)]


@kept
def with_ceilings(problem: Problem, doublings: int = 0) -> Problem | None:
    """Well above the data's own counts. None unless that makes it cheap to sum out all that is discrete."""
    names, declarations = unknowns(problem), problem.declarations
    continuous = tuple(name for name in names if not declarations[name].type.discrete)
    ceilings = {}
    for name in (name for name in names if declarations[name].type.kind == "int"):
        law, program = declarations[name].distribution, problem.bound.program
        readers = [item for item in (*problem.relevant(), *problem.conditions) if name in item.parent_names]
        if (
            not isinstance(law, Distribution)
            or name in problem.bound.values
            or any(other in names and other not in continuous for other in sources(program, [law]))
            or not all(item.name in problem.observed and _are_trials(name, item) for item in readers)
        ):
            return None
        largest = max(int(np.nanmax(problem.bound.values[item.name].array)) for item in readers)
        ceilings[name] = (2 * largest + 10) * 2**doublings
    if not (ceilings and continuous) or sums_cheaply(problem, continuous):
        return None
    capped = replace(problem, ceilings=ceilings)
    return capped if sums_cheaply(capped, continuous) else None


class UnderCeilings(Sampler):
    """The chains that `start` makes under ever higher ceilings; if `forced`, at last under none."""

    def __init__(
        self, problem: Problem, start: Callable[[Problem], Sampler], rng: np.random.Generator, forced: bool
    ) -> None:
        self._problem, self._start, self._rng, self._forced = problem, start, rng, forced
        self._begin(0)

    def _begin(self, doublings: int) -> None:
        if not ((capped := with_ceilings(self._problem, doublings)) or self._forced):
            raise NotConverged("the counts reach too far to be summed out")
        self._capped, self._doublings = capped or self._problem, doublings
        self._chains = own = self._start(self._capped)
        self.chains, self.first, self.growth = own.chains, own.first, own.growth

    def more(self, length: int, bar: Bar) -> Draws:
        while True:
            draws, ceilings = self._chains.more(length, bar), self._capped.ceilings
            held = complete(self._capped, draws.flat(), ceilings, draws.count, self._rng).held
            if all(held[name].max(initial=0) <= _ROOM * ceiling for name, ceiling in ceilings.items()):
                counts = {n: held[n].reshape(self.chains, length, *held[n].shape[1:]) for n in ceilings}
                return replace(draws, values={**draws.values, **counts})
            self._begin(self._doublings + 1)

    def review(self, draws: Draws) -> Draws:
        return self._chains.review(draws)
