"""Estimates of each approximate method's seconds, from a model's structure alone, by which "auto" orders them.

No clock is read, so a seed gives the same method on any machine. An estimate only decides what is tried first.
"""

from __future__ import annotations

import math

from plates.density.held import freedom, unknowns, width
from plates.density.holding import smallest_holding, summed_cells, sums_cheaply
from plates.errors import NoExactRoute
from plates.evaluation.problem import Problem
from plates.runtime.caching import kept

_CELL, _SUMMED_CELL = 12e-9, 20e-9  # of a density at one point, in numpy
_NODES = {1: 500, 2: 3_000, 3: 90_000}  # of a grid, by its dimensions
_ACCURACY = 3  # a grid's further digits are worth this many times the wait
_RISK = 2  # weights may turn out too uneven, after their time is spent
_MOST_WEIGHTED = 10  # dimensions in which they seldom do
_COMPILING, _SAMPLED_CELL = 0.15, 40e-6  # NUTS: once, and for a whole run
_FEW, _MANY = 30, 150  # continuous numbers
_GIBBS = 100  # times as long as NUTS would take if it applied


@kept
def estimated_work(problem: Problem) -> dict[str, float]:
    """A method that is not named is quick, if only to refuse."""
    names, cells = unknowns(problem), width(problem)
    sizes = {n: freedom(problem, n) for n in names if not problem.bound.program.declarations[n].type.discrete}
    try:
        held = smallest_holding(problem, most=_MOST_WEIGHTED)
    except NoExactRoute:
        held = None
    nuts = _COMPILING + _SAMPLED_CELL * cells * max(sum(sizes.values()) / _FEW, 1) ** 0.5
    work = {"nuts": nuts if _suits_nuts(problem, names, sizes) else math.inf, "gibbs": _GIBBS * nuts}
    if held is None:
        return work | {"importance": work["gibbs"]}
    if not held:
        return work
    point = _CELL * cells + _SUMMED_CELL * summed_cells(problem, tuple(held))
    size = sum(freedom(problem, name) for name in held)
    draws = min(max(1e7 / cells, 2_500), 20_000) * max(
        size / 6, 1
    )  # with the pilots, and the search for modes
    if size in _NODES:
        work["quadrature"] = point * _NODES[size] / _ACCURACY
    return work | {"importance": max(point * draws * _RISK, work.get("quadrature", 0))}


def _suits_nuts(problem: Problem, names: list[str], sizes: dict[str, int]) -> bool:
    """Gibbs sampling does better on many numbers that have switches, as topics do, or that it draws exactly."""
    many = sum(sizes.values()) > _MANY
    if len(sizes) < len(names):
        return bool(sizes) and not many and sums_cheaply(problem, tuple(sizes))
    largest_first = sorted(names, key=sizes.__getitem__, reverse=True)
    others = (tuple(other for other in names if other != name) for name in largest_first)
    return not (many and len(names) < _FEW and all(summed_cells(problem, own) < math.inf for own in others))
