"""Estimates of each approximate method's work, from a model's structure alone, by which "auto" orders them.

The unit is one number of the model at one point, in numpy. No clock is read, so a seed gives the same method
on any machine. An estimate only decides what is tried first.
"""

from __future__ import annotations

import math

from plates.density.held import freedom, unknowns, width
from plates.density.holding import smallest_holding, summable
from plates.errors import NoExactRoute
from plates.evaluation.problem import Problem
from plates.runtime.caching import kept

_NODES = {1: 150, 2: 2_500, 3: 25_000}  # of a grid, by its dimensions
_ACCURACY_BONUS = 6  # a grid's further digits are worth this many times the wait
_WEIGHTED_DRAWS, _MOST_WEIGHTED = 10_000, 40  # with the pilots; and dimensions
_ELIMINATING = 6  # times the work at each point, if something is summed out there
_COMPILING, _NATIVE_RUN = 3e6, 400  # NUTS: once, and for each number of the model
_FEW = 100  # dimensions
_MOST_BESIDE_SWITCHES = 150  # continuous numbers, beyond which Gibbs sampling does better, as for topics
_LAST_RESORT = 1e100


@kept
def estimated_work(problem: Problem) -> dict[str, float]:
    """A method that is not named is quick, if only to refuse."""
    names, cells = unknowns(problem), width(problem)
    continuous = [name for name in names if not problem.bound.program.declarations[name].type.discrete]
    size = sum(freedom(problem, name) for name in continuous)
    suited = continuous == names or (0 < size <= _MOST_BESIDE_SWITCHES and summable(problem, continuous))
    run = (
        _NATIVE_RUN * cells * max(size / _FEW, 1) ** 0.5
    )  # more dimensions take longer trajectories, and more of them
    work = {"nuts": _COMPILING + run if suited else math.inf, "gibbs": _LAST_RESORT}
    if not suited or _ELIMINATING * cells * _WEIGHTED_DRAWS < _COMPILING:
        return work
    try:
        held = smallest_holding(problem, most=_MOST_WEIGHTED)
    except NoExactRoute:
        return work | {"importance": _WEIGHTED_DRAWS * cells}
    point = cells * (1 if held == names else _ELIMINATING) if held else 0
    grid = point * _NODES.get(sum(freedom(problem, name) for name in held), 0) / _ACCURACY_BONUS
    return work | {"quadrature": grid, "importance": point * _WEIGHTED_DRAWS}
