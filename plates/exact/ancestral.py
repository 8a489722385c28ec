"""Ancestral sampling: parents first, all draws and all elements of a plate at once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from plates.errors import NoExactRoute
from plates.evaluation.branches import draw
from plates.evaluation.elements import picks, sweep
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator, compute_stage, define
from plates.evaluation.problem import Problem
from plates.evaluation.values import Value
from plates.exact.elimination import Elimination
from plates.exact.lowering.lowering import WIDE, Lowering
from plates.graph.pruning import reachable, stages
from plates.language.program import Declaration
from plates.runtime.arrays import Array

LONG_CHAIN = 300  # steps beyond which a chain is drawn by its kernel, not wave by wave


def draw_forward(
    problem: Problem,
    names: Collection[str],
    held: Mapping[str, Array],
    draws: int,
    rng: np.random.Generator,
    drawn: Callable[[Evaluator, Declaration, np.random.Generator, int], Value] = draw,
) -> Environment:
    """Draw these declarations and their ancestors, given `held` values of (draws or 1, elements, *shape).

    Elements with data keep it. So the result is the posterior only if all that has observed descendants is held.
    `drawn` may draw from something other than each variable's distribution.
    """
    bound = problem.bound
    environment, declarations = Environment(bound, held), bound.program.declarations

    def is_open(name: str) -> bool:
        return name not in held and not problem.complete(name)

    def compute(evaluator: Evaluator, name: str) -> Value:
        if not declarations[name].random:
            return define(evaluator, name)
        value = drawn(evaluator, declarations[name], rng, draws)
        if name not in bound.values:
            return value
        data, absent = Environment(bound).fetch(name, evaluator.frame.at)
        blank = np.isnan(data) if absent is None else np.isnan(data) | Value(absent).padded(value.rank)
        return Value(np.where(blank, value.array, data).astype(value.array.dtype), value.rank)

    needed = reachable(names, lambda name: problem.parents(name) if is_open(name) else ())
    pending = {
        name
        for name in needed
        if is_open(name) and (declarations[name].random or declarations[name].role == "let")
    }
    for stage in stages(bound.program, pending):
        if any(declarations[name].random for name in stage) and not (
            drawn is draw and _drawn_as_chain(problem, environment, stage, draws, rng)
        ):
            compute_stage(environment, stage, compute)
    return environment


def _drawn_as_chain(
    problem: Problem, environment: Environment, stage: list[str], draws: int, rng: np.random.Generator
) -> bool:
    """Draw a long finite or Gaussian chain by elimination, whose reverse walk is the same thing in a kernel."""
    bound = problem.bound
    steps = max(bound.domain_of(name).count for name in stage)
    if (
        steps < LONG_CHAIN
        or not sweep.lagged_plates(bound.program, stage)
        or any(name in bound.values for name in stage)
    ):
        return False
    above = reachable(stage, problem.parents)
    held = {
        name: array
        for name, array in environment.held.items()
        if name in above and bound.program.declarations[name].role != "let"
    }
    data = {name: values for name, values in bound.values.items() if name in above}
    try:
        lowering = Lowering(
            Problem(replace(bound, values=data), problem.graph, (), problem.intervened), stage, held
        )
        own = [factor for name in stage for factor in lowering.factors_of(bound.program.declarations[name])]
        if lowering.variables.keys() - set(stage):
            return False
        environment.held.update(Elimination(lowering, factors=own).choose(draws, rng))
    except NoExactRoute:
        return False
    return True


def values_of(environment: Environment, name: str, draws: int) -> Array:
    """Every element of a declaration, as (draws, elements, *shape); what does not vary is not copied."""
    bound = environment.bound
    domain = bound.domain_of(name)
    if not environment.has(name):
        compute_stage(environment, [name], lambda evaluator, _: evaluator.read(name, evaluator.frame.at))
    array = (
        environment.held[name]
        if name in environment.held
        else environment.fetch(name, picks.everything(domain.count))[0][None]
    )
    return array if len(array) == draws else np.broadcast_to(array, (draws, *array.shape[1:]))


def exact_draws(
    problem: Problem, names: Collection[str], draws: int, rng: np.random.Generator
) -> Environment:
    """Independent posterior draws: elimination's reverse walk for all above the evidence, then the rest forward."""
    held: dict[str, Array] = {}
    if problem.constrained:
        elimination = Elimination(Lowering(problem, widest=WIDE))
        elimination.require_possible()
        held = elimination.choose(draws, rng)
    return draw_forward(problem, names, held, draws, rng)
