"""From draws of what a query asks about to its law, its error and its diagnostics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from plates.answers.distributions.draws import Empirical, HeavyTailed, without_moments
from plates.answers.distributions.laws import Finite, Law
from plates.density.held import Held, chunks, data_with_gaps, state_values
from plates.errors import PlatesError, QueryError
from plates.evaluation.branches import integer_states
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import in_parts
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.mentions import mentioned, sources
from plates.evaluation.problem import Problem
from plates.evaluation.values import MIRRORED, check_cells, position_among
from plates.exact.lowering.unknowns import reach
from plates.language.program import Declaration
from plates.language.syntax import Operation, State
from plates.language.trees import walk
from plates.methods.draws.diagnostics import (
    Quality,
    chain_quality,
    independent_quality,
    normalised,
    tail_shapes,
)
from plates.methods.draws.unseen import require_digits, state_chances, unseen_change, with_rare_states
from plates.methods.exact.laws import MOST_LISTED
from plates.methods.targets.target import Group, Target, states_of
from plates.record.bounds import TINY, bounds_of
from plates.record.node import Unrecordable, variable
from plates.runtime.arrays import Array, Generator
from plates.runtime.frozen import frozen

HEAVY = 0.7  # the Pareto shape beyond which an average cannot be trusted
_WIDEST = 1e150  # range that is a real bound, and not the limit of floating point
_INDICATORS = 2**22  # numbers diagnosed at once


@frozen(eq=False)
class Weighing:
    """How draws, laid flat, are to be read."""

    chains: int | None  # None if they are independent
    weights: Array | None = None

    def quality(self, values: Array, of_mean: bool = False) -> Quality:
        """Of (draws, cells)."""
        if self.chains is None:
            return independent_quality(values, self.weights)
        if self.weights is not None:  # each draw's term in the error of a weighted mean
            values = (values - self.weights @ values) * self.weights[:, None] * len(values)
        return chain_quality(
            values.reshape(self.chains, len(values) // self.chains, values.shape[1]), of_mean
        )


@frozen(eq=False)
class Summary:
    """`error` is for each mean or probability; the others are for each cell, at its worst state."""

    law: Law
    error: Array
    ess: Array
    rhat: Array
    tails: Array  # Pareto shapes


def target_values(environment: Environment, target: Target, count: int) -> Array:
    """(count, elements, *shape)"""
    environment = Environment(environment.bound, environment.held, formulas=True)
    parts = list(in_parts(target.frame, lambda part: Evaluator(environment, part).value(target.expression)))
    shape = parts[0][1].shape if parts else tuple(map(environment.bound.size, target.type.shape))
    check_cells(float(count) * target.frame.count * math.prod(shape), f"the draws of {target.text}")
    dtype = np.result_type(bool, *(value.array.dtype for _, value in parts))
    values = np.empty((count, target.frame.count, *shape), dtype)
    for instances, value in parts:
        values[:, picks.as_index(instances)] = value.array
    return values


def require_defined(target: Target, values: Array) -> None:
    if values.dtype.kind == "f" and np.isnan(values).any():
        raise QueryError(f"{target.text} is undefined for some values that its variables can take")


def tail_notes(target: Target, law: Law) -> tuple[str, ...]:
    if not isinstance(law, HeavyTailed):
        return ()
    lacking = "a mean or a deviation" if law.no_mean.any() else "a deviation"
    return (f"the tails of {target.text} are too heavy for {lacking}: read its quantiles",)


def summarise(
    problem: Problem, environment: Environment, group: Group, count: int, weighing: Weighing, rng: Generator
) -> Summary:
    """A table of probabilities where the states can be listed, and otherwise the draws themselves."""
    if group[0].type.discrete:
        values = [_Drawn(problem, environment, target).values(count, rng) for target in group]
        if listed := listing(problem, environment, group, values):
            return _of_states(listed[1], listed[0], weighing)
    return summarise_numbers(problem, environment, group[0], count, weighing, rng)


def summarise_numbers(
    problem: Problem, environment: Environment, target: Target, count: int, weighing: Weighing, rng: Generator
) -> Summary:
    """Its error allows for what was never drawn. A probability's always has room for one such draw."""
    drawn = _Drawn(problem, environment, target)
    values = drawn.values(count, rng)
    if values.dtype == bool:
        return of_numbers(values, weighing)
    if rare := with_rare_states(problem, environment, mentioned(target.expression), count, rng):
        logs = rare[1] if weighing.weights is None else rare[1] + np.log(np.maximum(weighing.weights, TINY))
        drawn, weighing = _Drawn(problem, rare[0], target), replace(weighing, weights=normalised(logs))
        values = drawn.values(count, rng)
    found = of_numbers(values, weighing)
    if (found.tails > HEAVY).any() and (span := drawn.span()) < _WIDEST:  # skewed, but it does have moments
        error = weighing.quality(values.reshape(len(values), -1)).error.reshape(found.ess.shape)
        error = np.hypot(error, (found.tails > HEAVY) * span / found.ess)
        found = replace(
            found, law=Empirical(values, weighing.weights), error=error, tails=np.zeros(error.shape)
        )
    change = unseen_change(problem, drawn.held, drawn.at, values, drawn.has_uncrossed_edge(count), rng)
    return replace(found, error=np.hypot(found.error, change / found.ess))


class _Drawn:
    """A target as a function of the draws that it reads."""

    def __init__(self, problem: Problem, environment: Environment, target: Target) -> None:
        self._problem, self._environment, self._target = problem, environment, target
        read = sources(problem.bound.program, [target.expression])
        self.held = {n: environment.held[n] for n in read if n in environment.held}
        self.held = {n: array for n, array in self.held.items() if environment.declarations[n].random}

    def at(self, held: Held, count: int) -> Array:
        return target_values(Environment(self._problem.bound, held), self._target, count)

    def span(self) -> float:
        """How far apart its values can possibly lie, by interval arithmetic."""
        held = {name: variable((1, *array.shape[1:]), array.dtype) for name, array in self.held.items()}
        for name, node in held.items():
            if self._environment.declarations[name].type.kind in ("unit", "simplex"):
                node.bounds = 0.0, 1.0
        environment, target = Environment(self._problem.bound, held, strict=False), self._target
        try:
            parts = in_parts(target.frame, lambda part: Evaluator(environment, part).value(target.expression))
            lows, highs = zip(*(bounds_of(value.array) for _, value in parts), strict=True)
        except Unrecordable:
            return math.inf
        return float(max(highs) - min(lows))

    def has_uncrossed_edge(self, count: int) -> bool:
        """Whether some comparison of a continuous variable came out the same in every draw."""
        program, target = self._problem.bound.program, self._target
        lets = [program.declarations[name] for name in sources(program, [target.expression])]
        roots = [
            item.value
            for item in lets
            if item.role == "let" and item.plates in ((), target.frame.domain.plates)
        ]
        for node in walk(target.expression, *roots):
            if isinstance(node, Operation) and node.operators[0] in MIRRORED:
                read = self.held.keys() & sources(program, [node])
                with suppress(PlatesError):  # out of its context, it may lack a guard
                    if any(not program.declarations[name].type.discrete for name in read):
                        holds = target_values(self._environment, replace(target, expression=node), count)
                        if holds.all() or not holds.any():
                            return True
        return False

    def values(self, count: int, rng: Generator) -> Array:
        values = target_values(self._environment, self._target, count)
        require_defined(self._target, values)
        require_digits(self._problem, self.held, self.at, values, rng)
        return values


def summarise_chances(
    problem: Problem, environment: Environment, target: Target, weighing: Weighing
) -> Summary:
    """For a finite variable on which no evidence bears: the average of its distribution, not of its draws."""
    declaration, count = target.declaration, environment.batch
    assert declaration is not None
    states = state_values(problem, declaration.name)
    check_cells(float(count) * target.frame.count * len(states), f"the posterior of {target.text}")
    chances = np.empty((len(states), count, target.frame.count))
    for at, own in in_parts(
        target.frame, lambda part: state_chances(Evaluator(environment, part), declaration, states)
    ):
        chances[..., picks.as_index(at)] = own
    data = data_with_gaps(problem, declaration.name)[picks.as_index(target.frame.at)]
    chances = np.moveaxis(np.where(np.isnan(data), chances, states[:, None, None] == data), 0, -1)
    law, quality = Empirical(chances, weighing.weights), weighing.quality(chances.reshape(count, -1))
    error, ess, rhat = (
        array.reshape(chances.shape[1:]) for array in (quality.error, quality.ess, quality.rhat)
    )
    table = Finite(law.mean(), (states_of(problem.bound, target.type) or (),))
    return Summary(table, _with_floor(error, ess), ess.min(axis=-1), rhat.max(axis=-1), np.zeros(len(ess)))


def listing(
    problem: Problem, environment: Environment, group: Group, values: Sequence[Array]
) -> tuple[Sequence[Sequence[State]], Array] | None:
    """Each target's states, and the number of the combination that each draw has; None if they are too many."""
    listed = [
        _listed(problem, environment, *pair, len(group) > 1) for pair in zip(group, values, strict=True)
    ]
    if listed[0] is None:
        return None
    states, codes = zip(*filter(None, listed), strict=True)
    sizes = [len(own) for own in states]
    check_cells(math.prod(map(float, sizes)) * codes[0][0].size, f"the posterior of {group[0].text}")
    return states, codes[0] if len(codes) == 1 else np.ravel_multi_index(codes, sizes)


def _totals(codes: Array, size: int, weights: Array | None) -> Array:
    """The weight of each state of each cell, laid flat."""
    flat, parts = codes.reshape(len(codes), math.prod(codes.shape[1:])), [np.zeros(0, int)]
    for run in chunks(flat.shape[1], max(_INDICATORS // max(len(codes), 1), 1)):
        cells = run.stop - run.start
        slots = (flat[:, run] + size * np.arange(cells)).ravel()
        parts.append(np.bincount(slots, None if weights is None else np.repeat(weights, cells), size * cells))
    return np.concatenate(parts)


def tally(codes: Array, states: Sequence[Sequence[State]], weights: Array) -> Finite:
    sizes = [len(own) for own in states]
    probs = np.clip(_totals(codes, math.prod(sizes), weights), 0, 1)
    return Finite(probs.reshape(*codes.shape[1:], *sizes), states)


def _listed(
    problem: Problem, environment: Environment, target: Target, values: Array, joint: bool
) -> tuple[Sequence[State], Array] | None:
    """A target's states in declared order, drawn or not, and the position of each draw among them."""
    labels = states_of(environment.bound, target.type)
    if labels is not None:
        numbers = integer_states(target.type)
        codes = position_among(numbers, values) if numbers else values
        return labels, codes if codes.dtype.kind == "i" else codes.astype(int)
    if target.type.kind != "int" or not values.size:
        return None
    declaration, low, high = target.declaration, values.min(), values.max()
    if declaration and declaration.random and environment.has(declaration.name):
        try:
            ends = reach(problem, declaration, lambda frame: Evaluator(environment, frame))
        except QueryError:  # its parents were summed out
            ends = (low, np.inf if _unbounded(declaration) else high)
        if ends[1] - ends[0] < MOST_LISTED:
            low, high = min(low, ends[0]), max(high, ends[1])
        elif not joint:
            return None
    if high - low < MOST_LISTED:
        return range(int(low), int(high) + 1), (values - int(low)).astype(int)
    states = np.unique(values)
    return (states.tolist(), np.searchsorted(states, values)) if joint else None


def _unbounded(declaration: Declaration) -> bool:
    families = (node.family for node in declaration.distributions)
    return any(np.isinf(own.bounds(*(np.ones(1) for _ in own.parameters))[1]).any() for own in families)


def of_numbers(values: Array, weighing: Weighing) -> Summary:
    flat, shape = values.reshape(len(values), -1), values.shape[1:]
    quality = weighing.quality(flat)
    tails = np.zeros(shape) if values.dtype == bool else tail_shapes(flat, weighing.weights).reshape(shape)
    error = quality.error
    if values.dtype == bool:
        error = _with_floor(error, quality.ess)
    law = without_moments(Empirical(values, weighing.weights), tails > HEAVY, tails > HEAVY)
    error = np.where(tails > HEAVY, np.inf, error.reshape(shape))
    return Summary(law, error, quality.ess.reshape(shape), quality.rhat.reshape(shape), tails)


def _with_floor(error: Array, ess: Array) -> Array:
    """What was seldom or never drawn may still have a probability of about one draw in all."""
    return np.asarray(np.hypot(error, 1 / ess))


def _of_states(codes: Array, states: Sequence[Sequence[State]], weighing: Weighing) -> Summary:
    count, shape, sizes = len(codes), codes.shape[1:], [len(own) for own in states]
    size, flat = math.prod(sizes), codes.reshape(count, -1)
    weights = weighing.weights
    probs = _totals(codes, size, weights) / (count if weights is None else 1)
    ess = np.full(len(probs), count if weights is None else 1 / (weights @ weights), float)
    rhat = np.full(len(probs), np.nan if weighing.chains is None else 1.0)
    squares = probs / count if weights is None else _totals(codes, size, weights**2)
    error = np.sqrt(np.maximum(squares * (1 - 2 * probs) + probs**2 / ess, 0))
    if weighing.chains is not None:
        seen, step = np.flatnonzero((probs > 0) & (probs < 1)), max(_INDICATORS // count, 1)
        seen = seen[seen % 2 == 0] if size == 2 else seen  # the other state's figures are the same
        for at in (seen[start : start + step] for start in range(0, len(seen), step)):
            quality = weighing.quality(flat[:, at // size] == at % size)
            at = at + np.arange(1 + (size == 2))[:, None]
            error[at], ess[at], rhat[at] = quality.error, quality.ess, quality.rhat
    ess, rhat = ess.reshape(*shape, size).min(axis=-1), rhat.reshape(*shape, size).max(axis=-1)
    error = _with_floor(error.reshape(*shape, size), ess[..., None])
    law = Finite(probs.reshape(*shape, *sizes), states)
    return Summary(law, error.reshape(law.probs.shape), ess, rhat, np.zeros(shape))
