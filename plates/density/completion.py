"""From draws of the held variables to draws of the others, by elimination."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from plates.density.covariances import chunk_size
from plates.density.dense_prior import dense_prior, dense_rows
from plates.density.density import Density, Staged
from plates.density.held import Held, in_chunks, some, unknowns
from plates.density.holding import point_cost
from plates.errors import NoExactRoute
from plates.evaluation.environment import Environment
from plates.evaluation.problem import Problem
from plates.exact.ancestral import draw_forward
from plates.exact.elimination import Elimination
from plates.exact.lowering.lowering import WIDE, Lowering
from plates.graph.pruning import reachable
from plates.record.node import Operand, Unrecordable, plain, variable
from plates.runtime.arrays import Array

_STATES_AT_ONCE = 2**20


def complete(
    problem: Problem, held: Held, names: Collection[str], count: int, rng: np.random.Generator
) -> Environment:
    """Draws of these declarations from their posterior given each of `count` held points."""
    declarations = problem.bound.program.declarations

    def sources(name: str) -> Collection[str]:
        return () if name in held or problem.complete(name) else list(problem.parents(name))

    needed = reachable(names, sources)
    if not any(name in needed and name not in held for name in unknowns(problem, _above(problem, held))):
        return draw_forward(problem, names, held, count, rng)
    if held and (dense := _dense_draws(problem, held, count, rng)):
        return draw_forward(problem, names, {**held, **dense}, count, rng)

    def choose(members: slice) -> dict[str, Array]:
        elimination = Elimination(Lowering(problem, (), some(held, members), strict=not held, widest=WIDE))
        own = np.random.default_rng([seed, members.start])
        chosen = elimination.choose(members.stop - members.start, own, only=needed)
        return {name: array for name, array in chosen.items() if name in needed and declarations[name].random}

    size, seed = chunk_size(problem, held) if held else count, int(rng.integers(2**63))
    cost = point_cost(problem, tuple(held)) if held else 0
    if problem.bound.ceilings:  # their states are far more than any variable's cells
        size = min(size, 1 + _STATES_AT_ONCE // cost)
    parts = list(in_chunks(count, size, choose, cost * (count > size)))
    chosen = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return draw_forward(problem, names, {**held, **chosen}, count, rng)


def _above(problem: Problem, held: Held) -> list[str]:
    """Holding a variable is evidence on its parents."""
    return [parent for name in held for parent in problem.parents(name)]


def _dense_draws(problem: Problem, held: Held, count: int, rng: np.random.Generator) -> Held:
    """Of a Gaussian process, if that is all that is left to draw."""
    if not dense_prior(Lowering(problem, (), some(held, slice(1)), strict=False)):
        return {}
    density = Density(problem, given=list(held))
    inputs = density.inputs(held)
    try:
        lowering = density.lowered(dict(zip(held, inputs, strict=True)))
        prior = dense_prior(lowering)
        if not prior or (rows := dense_rows(lowering, prior, lowering.declarations)) is None:
            return {}
    except (Unrecordable, NoExactRoute):
        return {}
    noises = [variable((1, size)) for size in rows.design.shape]
    drawn: list[Operand] = [rows.drawn(*(own[0] for own in noises))[None, None]]
    chunk = chunk_size(problem, held, recorded=True)
    staged = Staged(lambda *_: drawn, [*inputs, *noises], chunk, density.cost)
    white = (rng.standard_normal((count, size)) for size in rows.design.shape)
    return {prior.name: staged(*map(plain, held.values()), *white)[0]}
