"""Chains with their counts summed out under `density.ceilings`, and drawn afterwards."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from plates.density.ceilings import with_ceilings
from plates.density.completion import complete
from plates.errors import NotConverged
from plates.evaluation.problem import Problem
from plates.methods.draws.sampler import Draws, Sampler
from plates.runtime.progress import Bar

_ROOM = 0.8  # share of a ceiling that no draw may pass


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
            draws, ceilings = self._chains.more(length, bar), self._capped.bound.ceilings
            held = complete(self._capped, draws.flat(), ceilings, draws.count, self._rng).held
            if all(held[name].max(initial=0) <= _ROOM * ceiling for name, ceiling in ceilings.items()):
                counts = {n: held[n].reshape(self.chains, length, *held[n].shape[1:]) for n in ceilings}
                return replace(draws, values={**draws.values, **counts})
            self._begin(self._doublings + 1)

    def review(self, draws: Draws) -> Draws:
        return self._chains.review(draws)
