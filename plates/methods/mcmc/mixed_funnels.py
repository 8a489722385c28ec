"""Effects whose location a finite unknown chooses, and whose scale is unknown too.

With the choices summed out they have no one centre, so chains miss the narrow end of their funnel, however small
their steps. If the scale proves vague enough for that to matter, the chains start again and draw the choices between
their steps, which is slower.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from plates.density.joint import Joint
from plates.evaluation.mentions import sources_in_role
from plates.methods.draws.sampler import Draws, Sampler
from plates.record.node import plain
from plates.runtime.progress import Bar

_VAGUE = 0.2  # deviation of a scale's logarithm, from which on the narrow end may hold a share that shows


def funnel_scales(joint: Joint) -> list[str]:
    """The unknowns that set the scale of such effects."""
    program = joint.problem.bound.program
    mixed = [
        name
        for name in joint.continuous
        if not set(joint.discrete).isdisjoint(sources_in_role(program, [name], "location"))
    ]
    return [name for name in sources_in_role(program, mixed, "scale") if name in joint.continuous]


class SummedUnlessVague(Sampler):
    """`start(drawn)` makes chains that draw the finite unknowns, or else sum them out."""

    def __init__(self, scales: Sequence[str], start: Callable[[bool], Sampler]) -> None:
        self._unchecked, self._start = scales, start
        self._chains = own = start(False)
        self.chains, self.first, self.growth = own.chains, own.first, own.growth

    def more(self, length: int, bar: Bar) -> Draws:
        draws = self._chains.more(length, bar)
        scales, self._unchecked = [plain(draws.values[name]) for name in self._unchecked], ()
        if any((np.log(own) if own.min() > 0 else own).std(axis=(0, 1)).max() > _VAGUE for own in scales):
            self._chains = self._start(True)
            return self._chains.more(length, bar)
        return draws

    def review(self, draws: Draws) -> Draws:
        return self._chains.review(draws)
