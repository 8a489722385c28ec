"""Declarations that read their own earlier elements, recorded for a whole chain at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection
from contextlib import suppress

import numpy as np

from plates.data.bound import Bound
from plates.errors import QueryError
from plates.evaluation.elements import picks, sweep
from plates.evaluation.elements.frame import in_parts, whole_frame
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator, define, is_recursive
from plates.evaluation.mentions import through_lets
from plates.evaluation.trace import reads_through_lets
from plates.graph.pruning import stages
from plates.record.arranging import placed
from plates.record.node import variable, varies
from plates.record.recursion import solve_recursion
from plates.runtime.arrays import Array

_MOST_CELLS = 32  # of one element


def solve_chain(
    environment: Environment, stage: list[str], update: Callable[[Environment, str], Array]
) -> dict[str, Array] | None:
    """Held values that each equal their `update`, as (1, elements, *shape); None unless that is affine in them."""
    bound = environment.bound
    shapes = {name: _held_shape(bound, name) for name in stage}
    widths = {name: math.prod(shape[2:]) for name, shape in shapes.items()}
    if max(widths.values()) > _MOST_CELLS:
        return None
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    cells = dict(zip(stage, np.split(np.arange(ends[-1]), ends[:-1]), strict=True))
    x = variable((int(ends[-1]),))

    def split(vector: Array) -> dict[str, Array]:
        return {name: vector[cells[name]].reshape(shapes[name]) for name in stage}

    trial = Environment(bound, environment.held | split(x), environment.strict, environment.formulas)
    updates = [np.broadcast_to(update(trial, name), shapes[name]).reshape(-1) for name in stage]
    links = [np.zeros((2, 0), np.intp)]
    for reader in stage:
        for name in stage:
            for readers, elements in reads_through_lets(bound, reader, name, stage):
                own = cells[reader].reshape(-1, widths[reader], 1)[readers]
                read = cells[name].reshape(-1, 1, widths[name])[elements]
                links.append(np.reshape(np.broadcast_arrays(own, read), (2, -1)))
    turns = [
        np.repeat(sweep.times(bound, stage, name) * len(stage) + place, widths[name])
        for place, name in enumerate(stage)
    ]
    targets, sources = np.hstack(links)
    turn = np.concatenate(turns)
    earlier = turn[sources] < turn[targets]  # any other is in a branch that is not taken
    solved = solve_recursion(x, np.concatenate(updates), targets[earlier], sources[earlier], turn)
    return None if solved is None else split(solved)


def record_chains(environment: Environment, names: Collection[str]) -> None:
    """Hold each recursive `let` among these that depends on recorded values, if it is affine in itself.

    Any other is left to be recorded step by step.
    """
    bound = environment.bound
    lets = {
        name for name in names if environment.declarations[name].role == "let" and not environment.has(name)
    }
    for stage in stages(bound.program, lets) if any(is_recursive(bound, name) for name in lets) else ():
        recorded = any(varies(environment.held.get(name)) for name in through_lets(bound.program, stage))
        if recorded and is_recursive(bound, stage[0]):
            with suppress(QueryError):  # it reads unknowns that are not held
                environment.held.update(solve_chain(environment, stage, _defined) or {})


def _defined(environment: Environment, name: str) -> Array:
    frame = whole_frame(environment.bound, environment.declarations[name].plates)
    shape = environment.bound.shape(name)
    found = np.zeros((1, frame.count, *shape))
    for instances, value in in_parts(frame, lambda part: define(Evaluator(environment, part), name)):
        found = placed(found, (slice(None), picks.as_index(instances)), value.padded(len(shape)))
    return found


def _held_shape(bound: Bound, name: str) -> tuple[int, ...]:
    return 1, bound.domain_of(name).count, *bound.shape(name)
