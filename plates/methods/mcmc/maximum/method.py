"""The most probable values where elimination cannot find them. The answer always says that it is approximate."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from plates.answers.results import Basis
from plates.density.joint import Joint
from plates.errors import NoExactRoute, NotConverged, QueryError
from plates.evaluation.mentions import mentioned
from plates.evaluation.problem import Problem
from plates.methods.draws.summaries import target_values
from plates.methods.exact.method import bounded
from plates.methods.mcmc.maximum.search import highest
from plates.methods.method import AUTO, Method, Options
from plates.methods.registry import log_total, solve
from plates.methods.targets.target import Target, whole_names
from plates.runtime.arrays import Array

_DRAWS = 4000
_MOST_ANNEALED = 10_000  # elements, which take a few seconds
_LEAST_REPEATS = 10  # of the commonest assignment, for it to stand out from chance
_MOST_SMOOTHED = 3  # continuous numbers whose peak the draws can show


def approximate_map(method: Method, targets: Sequence[Target]) -> tuple[list[Array], float, Basis]:
    """By local search if all else can be summed out, and otherwise from the peak of posterior draws."""
    if len(whole_names(targets)) == len(targets):
        try:
            return _searched(method.problem, targets, method.options, method.given)
        except NoExactRoute:
            pass
        except NotConverged as failure:
            failure.final = True  # every method would search in the same way
            raise
    return _peak_of_draws(method, targets)


def annealed(
    problem: Problem, targets: Sequence[Target], found: tuple[list[Array], float, Basis], options: Options
) -> tuple[list[Array], float, Basis]:
    """The better of a bounded `map` and a local search's, which often wins where factors pull against each other."""
    _, log, basis = found
    if sum(target.frame.count for target in targets) <= _MOST_ANNEALED:
        with suppress(QueryError):
            values, reached, _ = _searched(problem, targets, options, basis.given)
            if reached > log:
                return values, reached, bounded(basis, max(basis.diagnostics["gap"] - (reached - log), 0.0))
    return found


def _searched(
    problem: Problem, targets: Sequence[Target], options: Options, given: Callable[[], str]
) -> tuple[list[Array], float, Basis]:
    names, data = whole_names(targets), problem.bound.values
    summit = highest(Joint(problem, names), names, options.generator())
    values = [summit.values[name] if name in summit.values else data[name].array for name in names]
    return values, summit.log, Basis("gibbs", given, summit.notes)


def _peak_of_draws(method: Method, targets: Sequence[Target]) -> tuple[list[Array], float, Basis]:
    smoothed = sum(
        t.frame.count * math.prod(map(method.problem.bound.size, t.type.shape))
        for t in targets
        if not t.type.discrete
    )
    if smoothed > _MOST_SMOOTHED:
        raise _too_many(targets)
    names = [name for target in targets for name in mentioned(target.expression)]
    environment, basis = solve(
        method.problem, method.options, method.given, lambda other: other.draws(names, _DRAWS)
    )
    drawn = [target_values(environment, target, _DRAWS) for target in targets]

    def columns(discrete: bool) -> Array:
        own = (
            a.reshape(_DRAWS, -1) for a, t in zip(drawn, targets, strict=True) if t.type.discrete == discrete
        )
        return np.concatenate([np.zeros((_DRAWS, 1 if discrete else 0)), *own], axis=1)

    labels = np.unique(columns(True), axis=0, return_inverse=True)[1].ravel()
    members = np.flatnonzero(labels == np.bincount(labels).argmax())
    if len(members) < _LEAST_REPEATS:
        if smoothed:
            raise _too_many(targets)
        note = f"approximate: the commonest state of each element in {_DRAWS:,} draws, so log_prob is unknown"
        return list(map(_commonest, drawn)), math.nan, basis.noting(note)
    peak, density = _smoothed_peak(columns(False)[members])
    values = []
    for array, target in zip(drawn, targets, strict=True):
        values.append(array[members[0]])
        if not target.type.discrete:
            values[-1], peak = peak[: values[-1].size].reshape(values[-1].shape), peak[values[-1].size :]
    notes = [f"approximate: the peak of {_DRAWS:,} draws"]
    try:
        total = float(log_total(method.problem, replace(AUTO, seed=method.options.seed), method.given))
    except NotConverged:
        total = math.nan
        notes.append("log_prob is unknown, as the probability of the evidence is out of reach")
    return (
        values,
        math.log(density * len(members) / _DRAWS) + total,
        basis.noting(*notes),
    )


def _commonest(draws: Array) -> Array:
    states = np.unique(draws)
    return np.asarray(states[np.argmax([(draws == state).sum(axis=0) for state in states], axis=0)])


def _smoothed_peak(points: Array) -> tuple[Array, float]:
    """The highest point of a Gaussian kernel estimate, by mean shift, and its height."""
    count, size = points.shape
    spread = np.subtract(*np.quantile(points, [0.84, 0.16], axis=0)) / 2
    widths = np.where(spread > 0, spread, 1.0) * count ** (-1 / (size + 6))
    starts = points[:: -(-count // 32)]
    for _ in range(50):
        kernels = np.exp(-(((starts[:, None] - points) / widths) ** 2).sum(axis=2) / 2)
        starts = kernels @ points / kernels.sum(axis=1, keepdims=True)
    heights = kernels.mean(axis=1) / np.prod(widths * math.sqrt(2 * math.pi))
    return starts[heights.argmax()], float(heights.max())


def _too_many(targets: Sequence[Target]) -> QueryError:
    asked = ", ".join(target.text for target in targets[:8])
    return QueryError(
        f"the most probable values of {asked} are out of reach: the other unknowns cannot be summed out, and draws "
        f"cannot show a peak in so many dimensions. Ask for map(*), or for P({targets[0].text})"
    )
