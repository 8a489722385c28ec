"""The best values of some finite variables with the others summed out, by best-first branch and bound.

It needs only that they can all be summed out: no assignment weighs more than any of its states' marginals.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Sequence

import numpy as np

from plates.evaluation.elements import picks
from plates.exact.elimination import Elimination
from plates.exact.factors.factor import Factor, Ref, Variable
from plates.exact.lowering.lowering import Lowering
from plates.exact.steps.table import TableStep
from plates.exact.tables.plan import STEP_CELLS
from plates.runtime.arrays import Array

_MARGIN = 1e-7  # in logarithms


def best_of_marginal(
    lowering: Lowering, factors: Sequence[Factor], variables: Sequence[Variable], effort: float
) -> tuple[list[Array], float, float]:
    """Each variable's states, their logarithm, and a ceiling on any others'. `effort` is in cells."""

    def summed(allowed: Sequence[Array]) -> tuple[Elimination, list[Factor]]:
        """`allowed` is (states, atoms) for each variable."""
        pairs = zip(variables, allowed, strict=True)
        masks = [
            Factor(v.count, (Ref(v, picks.everything(v.count)),), np.where(own, 0.0, -np.inf))
            for v, own in pairs
        ]
        return Elimination(lowering, factors=[*factors, *masks]), masks

    best, log, tickets = [np.zeros(v.count, np.intp) for v in variables], -np.inf, itertools.count()
    waiting = [(-np.inf, next(tickets), [np.ones((v.size, v.count), bool) for v in variables])]
    while waiting and -waiting[0][0] > log + _MARGIN and effort > 0:
        whole, masks = summed(heapq.heappop(waiting)[2])
        plans = [step.block.plan for step in whole.steps if isinstance(step, TableStep)]
        effort -= sum(plan.work + 10 * STEP_CELLS * len(plan.steps) for plan in plans)
        effort -= sum(10 * STEP_CELLS + 20 * mask.log.size for mask in masks)
        if not whole.log > log + _MARGIN:
            continue
        beliefs = whole.beliefs(masks)
        with np.errstate(divide="ignore"):
            logs = [
                whole.log + np.log(np.broadcast_to(beliefs[mask].weights[0], mask.log.shape))
                for mask in masks
            ]
        states = [own.argmax(axis=0) for own in logs]
        if not all(map(np.array_equal, states, best)) or log == -np.inf:
            reached = summed([np.arange(len(own))[:, None] == own.argmax(axis=0) for own in logs])[0].log
            best, log = (states, reached) if reached > log else (best, log)
        # Split on the atom that is most in doubt, leaving out every state that is too light to do better.
        place = min(range(len(logs)), key=lambda place: logs[place].max(axis=0).min())
        atom = logs[place].max(axis=0).argmin()
        allowed = [own > log + _MARGIN for own in logs]
        for state in np.flatnonzero(allowed[place][:, atom]):
            child = [own.copy() for own in allowed]
            child[place][:, atom] = np.arange(len(child[place])) == state
            heapq.heappush(waiting, (-logs[place][state, atom], next(tickets), child))
    ceiling = -waiting[0][0] if waiting else log
    return best, log, ceiling if ceiling > log + _MARGIN else log
