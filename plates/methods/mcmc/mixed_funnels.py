"""Effects whose location or scale a finite unknown chooses, and whose scale reads a continuous unknown too.

With the choices summed out they have no one centre, so chains miss the narrow end of their funnel, however small
their steps. If the scale proves vague enough for that to matter, the chains start again and draw the choices between
their steps, which is slower.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from plates.density.completion import complete
from plates.density.held import Held, some
from plates.density.joint import Joint
from plates.density.layout import is_located, location_and_scale
from plates.evaluation.environment import Environment
from plates.evaluation.mentions import sources_in_role
from plates.methods.draws.sampler import Draws, Sampler
from plates.record.node import plain
from plates.runtime.arrays import Generator
from plates.runtime.progress import Bar

_VAGUE = 0.2  # deviation of a scale's logarithm, from which on the narrow end may hold a share that shows


def mixed_effects(joint: Joint) -> list[str]:
    program, found = joint.problem.bound.program, []
    for name in joint.continuous:
        location, scale = (set(sources_in_role(program, [name], role)) for role in ("location", "scale"))
        chosen = not (location | scale).isdisjoint(joint.discrete)
        if chosen and not scale.isdisjoint(joint.continuous) and is_located(program.declarations[name]):
            found.append(name)
    return found


class SummedUnlessVague(Sampler):
    """`start(drawn)` makes chains that draw the finite unknowns, or else sum them out."""

    def __init__(self, joint: Joint, start: Callable[[bool], Sampler], rng: Generator) -> None:
        self._joint, self._start, self._rng, self._checked = joint, start, rng, False
        self._chains = own = start(False)
        self.chains, self.first, self.growth = own.chains, own.first, own.growth

    def more(self, length: int, bar: Bar) -> Draws:
        draws, checked, self._checked = self._chains.more(length, bar), self._checked, True
        if checked or not self._near_a_neck(draws.flat()):
            return draws
        self._chains = self._start(True)
        return self._chains.more(length, bar)

    def _near_a_neck(self, held: Held) -> bool:
        """Whether, at one draw of the choices, some effect's scale is vague and falls below what the data leaves it."""
        joint, problem = self._joint, self._joint.problem
        choices = complete(problem, some(held, slice(1)), joint.discrete, 1, self._rng).held
        environment = Environment(
            problem.bound, {**{n: choices[n] for n in joint.discrete}, **held}, strict=False
        )
        for name in mixed_effects(joint):
            logs, values = plain(location_and_scale(environment, name)[1]), plain(held[name])
            spreads = (np.log(values) if problem.declarations[name].type.kind == "positive" else values).std(
                axis=0
            )
            if ((logs.std(axis=0) > _VAGUE) & (np.exp(logs.min(axis=0)) < spreads.ravel())).any():
                return True
        return False

    def review(self, draws: Draws) -> Draws:
        return self._chains.review(draws)
