"""Values that unknowns are held at, a batch at a time, and how many numbers each unknown has."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeAlias, TypeVar

import numpy as np

from plates.builtins.supports import REAL, SUPPORTS
from plates.errors import TooLarge
from plates.evaluation.branches import integer_states
from plates.evaluation.problem import Problem
from plates.exact.lowering.messages import Message
from plates.exact.lowering.unknowns import unknown_names
from plates.record.bounds import HUGE
from plates.record.node import Operand, variable
from plates.runtime.arrays import Array, within_limit
from plates.runtime.workers import threads

Held: TypeAlias = "Mapping[str, Array]"  # name -> (batch or 1, elements, *shape)
# Held values with a member for each chain; arrays are replaced, not written to.
State: TypeAlias = "dict[str, Array]"
Result = TypeVar("Result")

_WORTH_THREADS, _FEWEST_RUNS = 2**19, 4  # cells of a job, and the runs that it is then cut into


def batch_of(held: Held) -> int:
    return max(map(len, held.values()), default=1)


def some(held: Held, members: slice | Array) -> dict[str, Array]:
    """Some members of a batch."""
    return {name: array[members] if len(array) > 1 else array for name, array in held.items()}


def merged(mask: Array, new: Array, old: Array) -> Array:
    """The new values for the chains in the mask."""
    return new if mask.all() else np.where(mask.reshape(-1, *(1,) * (old.ndim - 1)), new, old)


def possible(logs: Array) -> Array:
    return np.where(logs < np.inf, logs, -np.inf)


def chunks(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def in_chunks(count: int, size: int, work: Callable[[slice], Result], cost: int = 0) -> Iterator[Result]:
    """Do `work` on runs of at most `size` of `count` members, and on shorter ones if memory runs short.

    If the `cost` of one member is given, threads share a long job. The runs do not depend on how many there are.
    """
    if count < 2 or count * cost < _WORTH_THREADS:
        yield from _in_turn(slice(0, count), size, work)
        return
    runs = chunks(count, min(size, -(-count // _FEWEST_RUNS)))
    with threads(len(runs)) as pool:
        for results in pool.each(lambda run: list(_in_turn(run, size, work)), runs):
            yield from results


def _in_turn(members: slice, size: int, work: Callable[[slice], Result]) -> Iterator[Result]:
    start, stop = members.start, members.stop
    while start < stop:
        try:
            result = work(slice(start, min(start + size, stop)))
        except TooLarge:
            if min(size, stop - start) == 1:
                raise
            size = max(min(size, stop - start) // 8, 1)
        else:
            start += size
            yield result


# Sizes.


def unknowns(problem: Problem, read: Collection[str] = ()) -> list[str]:
    """The unobserved variables that bear on the evidence or on `read`, parents first. The rest are barren."""
    relevant = [*problem.relevant(read), *problem.conditions]
    return unknown_names(problem, relevant, read, ())


def cells(problem: Problem, name: str) -> int:
    """How many numbers a declaration has."""
    bound = problem.bound
    count = bound.domain_of(name).count * math.prod(bound.shape(name))
    return within_limit(count, name)


def data_with_gaps(problem: Problem, name: str) -> Array:
    """(elements, *shape), NaN where there is no data."""
    bound = problem.bound
    data = np.full((bound.domain_of(name).count, *bound.shape(name)), np.nan)
    if (values := bound.values.get(name)) is not None:
        data[slice(None) if values.at is None else values.at] = values.array
    return data


def freedom(problem: Problem, name: str) -> int:
    """How many free numbers a variable has where it lacks data."""
    observed = name in problem.bound.values
    count = int(np.isnan(data_with_gaps(problem, name)).sum()) if observed else cells(problem, name)
    support = SUPPORTS.get(problem.declarations[name].type.kind, REAL)
    side = (1, *problem.bound.shape(name))[-1] or 1
    return count // side**support.rank * support.freedom(side)


def state_values(problem: Problem, name: str) -> Array:
    """The numbers that stand for a finite variable's states; 0 and 1 for a count."""
    type_ = problem.declarations[name].type
    size = len(type_.states) or (2 if type_.size is None else problem.bound.size(type_.size))
    return np.asarray(integer_states(type_) or np.arange(size))


def width(problem: Problem, read: Collection[str] = ()) -> int:
    """The numbers in all the variables and factors that bear on the evidence: a measure of a density's cost."""
    relevant = problem.relevant(read)
    own = sum(cells(problem, item.name) for item in relevant if item.in_joint)
    return max(own + sum(item.cells for item in problem.conditions if isinstance(item, Message)), 1)


def stand_ins(problem: Problem, names: Collection[str]) -> list[Operand]:
    """For held values, in a record."""
    bound, found = problem.bound, []
    for name in names:
        declaration = bound.program.declarations[name]
        type_, support = declaration.type, SUPPORTS.get(declaration.type.kind)
        if support and type_.kind != "index":
            ends = max(support.low, -HUGE), min(support.high, HUGE)
        else:
            ends = (
                float((states := state_values(problem, name)).min(initial=0)),
                float(states.max(initial=0)),
            )
        shape = (1, bound.domain(declaration.plates).count, *bound.shape(name))
        found.append(variable(shape, int if type_.discrete else float, ends))
    return found
