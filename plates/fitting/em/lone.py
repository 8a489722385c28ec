"""Elimination laid out once, for factors that are tables over single atoms of one finite unknown.

It gives what `Elimination` would, without planning again for every update of every chunk.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from plates.evaluation.elements import picks
from plates.exact.factors.factor import Factor, Variable
from plates.exact.factors.grouping import Grouping
from plates.exact.steps.belief import Belief
from plates.exact.steps.exponentials import normalised
from plates.runtime.arrays import Array


def is_lone(variables: Sequence[Variable], factors: Iterable[Factor]) -> bool:
    lone = len(variables) < 2 and all(variable.finite and variable.count for variable in variables)
    return lone and all(
        factor.table and [ref.variable for ref in factor.axes] in ([], variables) for factor in factors
    )


class Lone:
    """`groupings` remembers, from pass to pass, which atom each instance of a factor reads."""

    def __init__(self, factors: Sequence[Factor], groupings: dict[object, Grouping]) -> None:
        self.log, self._weights = 0.0, np.ones((1, 1))
        logs: list[Array] = []
        for factor in factors:
            if not factor.axes:
                self.log += float(factor.log.sum()) * (factor.count / factor.log.size if factor.count else 0)
                continue
            (ref,) = factor.axes
            if (key := (ref, factor.count)) not in groupings:
                groupings[key] = Grouping(ref.pick, factor.count, ref.variable.count)
            logs.append(groupings[key].sum(factor.log, 1))
            shape = ref.size, ref.variable.count
        if not logs:
            return
        offsets = sum((log[:, 0] for log in logs if log.shape[1] == 1), np.zeros(shape[0]))
        varying = [log for log in logs if log.shape[1] > 1] or [np.zeros(shape)]
        total = sum(varying[1:], varying[0])
        if total.shape != shape:
            total = np.broadcast_to(total, shape)
        self._weights, log_sum = normalised(total, offsets)
        self.log += log_sum

    def beliefs(self, factors: Iterable[Factor]) -> dict[Factor, Belief]:
        return {factor: Belief(picks.take(self._weights, factor.axes[0].pick, 1)[None]) for factor in factors}
