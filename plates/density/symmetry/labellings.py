"""The copies of a mode that come from swapping the labels of exchangeable components."""

from __future__ import annotations

import itertools
import math

import numpy as np

from plates.density.held import Held, unknowns
from plates.density.holding import plain_values, prior_values
from plates.density.joint import Joint
from plates.density.symmetry.labels import Components, exchangeable_components
from plates.evaluation.problem import Problem
from plates.runtime.caching import kept


@kept
def exchangeable(problem: Problem) -> list[Components]:
    declarations, names = problem.declarations, unknowns(problem)
    if len({declarations[name].type.discrete for name in names}) < 2:
        return []
    rng = np.random.default_rng(0)
    return exchangeable_components(Joint(problem), prior_values(problem, names, 2, rng), rng)


def labellings(problem: Problem) -> int:
    return math.prod(math.factorial(len(alike)) for found in exchangeable(problem) for alike in found.classes)


def relabelled(problem: Problem, held: Held) -> Held:
    """One held point in every labelling."""
    state = plain_values(problem, unknowns(problem), 1, np.random.default_rng(0)) | dict(held)
    for components in exchangeable(problem):
        for alike in components.classes:
            orders = np.tile(np.arange(components.count), (math.factorial(len(alike)), 1))
            orders[:, alike] = list(itertools.permutations(alike))
            batch = max(map(len, state.values()))
            state = {name: np.repeat(array, len(orders), axis=0) for name, array in state.items()}
            state = components.permuted(state, np.tile(orders, (batch, 1)))
    return {name: state[name] for name in held}
