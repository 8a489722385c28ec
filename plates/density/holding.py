"""What must be held at given values so that elimination can do the rest, and the density that is left."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from typing import TypeAlias, TypeVar

import numpy as np

from plates.density.transforms import Transform, data_with_gaps
from plates.errors import ModelError, NoExactRoute, TooLarge
from plates.evaluation.branches import integer_states
from plates.evaluation.environment import Environment
from plates.evaluation.problem import Problem
from plates.exact.ancestral import draw_forward
from plates.exact.elimination import Elimination
from plates.exact.lowering.lowering import Lowering
from plates.exact.lowering.messages import Message
from plates.exact.lowering.unknowns import closed_family, unknown_names
from plates.graph.pruning import reachable
from plates.runtime.arrays import Array, within_limit

Held: TypeAlias = "Mapping[str, Array]"  # name -> (batch or 1, elements, *shape)
Result = TypeVar("Result")

_CAREFUL_ROUNDS = 10  # after so many single additions, all that an error names is held at once
_CHUNK_CELLS = 2**17  # of the largest variable in one batch: arrays this small stay in the cache
_LEAST_CHUNK = 16


def unknowns(problem: Problem, read: Collection[str] = ()) -> list[str]:
    """The unobserved variables that bear on the evidence or on `read`, parents first. The rest are barren."""
    relevant = [*problem.relevant(read), *problem.conditions]
    return unknown_names(problem, relevant, read, ())


def cells(problem: Problem, name: str) -> int:
    """How many numbers a declaration has."""
    bound = problem.bound
    count = bound.domain(bound.program.declarations[name].plates).count * math.prod(bound.shape(name))
    return within_limit(count, name)


def freedom(problem: Problem, name: str) -> int:
    """How many free numbers a variable has where it lacks data."""
    observed = name in problem.bound.values
    count = int(np.isnan(data_with_gaps(problem, name)).sum()) if observed else cells(problem, name)
    kind, side = problem.bound.program.declarations[name].type.kind, (1, *problem.bound.shape(name))[-1] or 1
    return (
        count - count // side
        if kind == "simplex"
        else (count + count // side) // 2
        if kind == "cov"
        else count
    )


def state_values(problem: Problem, name: str) -> Array:
    """The numbers that stand for a finite variable's states; 0 and 1 for a count."""
    type_ = problem.bound.program.declarations[name].type
    size = len(type_.states) or (2 if type_.size is None else problem.bound.size(type_.size))
    return np.asarray(integer_states(type_) or np.arange(size))


def _uniform_states(problem: Problem, name: str, count: int, rng: np.random.Generator) -> Array:
    states, data = state_values(problem, name), data_with_gaps(problem, name)
    drawn = states[rng.integers(len(states), size=(count, *data.shape))]
    return np.where(np.isnan(data), drawn, data).astype(int)


def plain_values(
    problem: Problem, names: Collection[str], count: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Moderate values that owe nothing to the priors: within 2 of the unconstrained origin, and any state."""
    declarations, transform = problem.bound.program.declarations, Transform(problem, names)
    states = {n: _uniform_states(problem, n, count, rng) for n in names if declarations[n].type.discrete}
    return transform.constrain(np, rng.uniform(-2, 2, (count, transform.size)), states)[0]


def prior_values(
    problem: Problem, names: Collection[str], count: int, rng: np.random.Generator
) -> dict[str, Array]:
    """Draws that ignore the evidence below them; plain values if vague priors give numbers that cannot be used."""
    loose = [name for name in problem.undirected if problem.bound.program.declarations[name].random]
    try:
        held = {name: _uniform_states(problem, name, count, rng) for name in loose}
        drawn = draw_forward(problem, names, held, count, rng).held
    except ModelError:
        return plain_values(problem, names, count, rng)
    return {name: np.broadcast_to(drawn[name], (count, *drawn[name].shape[1:])) for name in names}


def smallest_holding(
    problem: Problem,
    read: Collection[str] = (),
    attempt: Callable[[Held], object] | None = None,
    least: Collection[str] = (),
    most: float = math.inf,
) -> list[str]:
    """Variables with few free numbers in all, `least` among them, whose holding lets `attempt` succeed.

    By default the attempt is to eliminate all the others. Raises `NoExactRoute` as soon as it is plain that
    they have more than `most` free numbers.
    """
    candidates, declarations = unknowns(problem, [*read, *least]), problem.bound.program.declarations
    work = attempt or (lambda held: Elimination(Lowering(problem, read, held, strict=False)))
    sizes = {name: freedom(problem, name) for name in candidates}
    forced = {
        *least,
        *(n for n in candidates if not (declarations[n].type.discrete or closed_family(declarations[n]))),
    }

    def try_holding(names: Collection[str]) -> None:
        work(plain_values(problem, names, 2, np.random.default_rng(0)))

    def require_few(names: Collection[str], allowance: int = 1) -> None:
        if sum(sizes[name] for name in names) > allowance * most:
            raise TooLarge("too many numbers cannot be eliminated", tuple(sorted(names)))

    require_few(forced)
    held, rounds = set(forced), 0
    while True:
        try:
            try_holding(held)
            break
        except NoExactRoute as error:
            left = [name for name in candidates if name not in held]
            if not left:
                raise
            named = [name for name in left if name in error.variables] or left
        added = [min(named, key=sizes.__getitem__)] if rounds < _CAREFUL_ROUNDS else named
        held.update(added)
        require_few({*forced, *added})
        require_few(held, 2)  # some may yet be let go
        rounds += 1
    if 1 < rounds <= _CAREFUL_ROUNDS:
        for name in sorted(held - forced, key=lambda name: (-sizes[name], name)):
            with suppress(NoExactRoute):
                try_holding(held - {name})
                held.remove(name)
    require_few(held)
    return [name for name in candidates if name in held]


def holding(problem: Problem) -> list[str]:
    """The smallest holding for the evidence alone, found once."""
    if "holding" not in problem.memo:
        problem.memo["holding"] = smallest_holding(problem)
    names: list[str] = problem.memo["holding"]
    return names


def batch_of(held: Held) -> int:
    return max(map(len, held.values()), default=1)


def some(held: Held, members: slice | Array) -> dict[str, Array]:
    """Some members of a batch."""
    return {name: array[members] if len(array) > 1 else array for name, array in held.items()}


def width(problem: Problem, read: Collection[str] = ()) -> int:
    """The numbers in all the variables and factors that bear on the evidence: a measure of a density's cost."""
    relevant = problem.relevant(read)
    own = sum(cells(problem, item.name) for item in relevant if item.random or item.role == "factor")
    return max(own + sum(item.cells for item in problem.conditions if isinstance(item, Message)), 1)


def chunk_size(problem: Problem, read: Collection[str] = ()) -> int:
    """How many held points to work on at once."""
    relevant = [item.name for item in problem.relevant(read) if item.random or item.role == "factor"]
    widest = max([1, *(cells(problem, name) for name in relevant)])
    return max(_CHUNK_CELLS // widest, min(_LEAST_CHUNK, _LEAST_CHUNK * _CHUNK_CELLS // widest), 1)


def in_chunks(count: int, size: int, work: Callable[[slice], Result]) -> Iterator[Result]:
    """Do `work` on runs of at most `size` of `count` members, and on shorter ones if memory runs short."""
    start = 0
    while start < count:
        try:
            result = work(slice(start, min(start + size, count)))
        except TooLarge:
            if min(size, count - start) == 1:
                raise
            size = max(min(size, count - start) // 8, 1)
        else:
            start += size
            yield result


def log_joint(problem: Problem, held: Held) -> Array:
    """The log of the unnormalised joint at each held point, with every other unknown summed out exactly."""

    def logs(members: slice) -> Array:
        found = Elimination(Lowering(problem, (), some(held, members), strict=False)).logs
        return np.broadcast_to(found, members.stop - members.start)

    found = np.concatenate([np.zeros(0), *in_chunks(batch_of(held), chunk_size(problem, held), logs)])
    return np.where(found < np.inf, found, -np.inf)  # what overflows is too far out to matter


class Density:
    """The log joint as a function of the held continuous variables' unconstrained vector."""

    def __init__(self, problem: Problem, names: Collection[str]) -> None:
        self.problem, self.names = problem, list(names)
        self.transform = Transform(problem, names)
        self.size = self.transform.size

    def __call__(self, free: Array, beside: Held | None = None) -> Array:
        """From (batch, size) to (batch,); `beside` gives the held discrete variables."""
        held, jacobian = self.transform.constrain(np, free, beside)
        with np.errstate(invalid="ignore"):
            logs = log_joint(self.problem, held) + jacobian
        return np.where(logs < np.inf, logs, -np.inf)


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

    def choose(members: slice) -> dict[str, Array]:
        elimination = Elimination(Lowering(problem, (), some(held, members), strict=not held))
        chosen = elimination.choose(members.stop - members.start, rng)
        return {name: array for name, array in chosen.items() if name in needed and declarations[name].random}

    parts = list(in_chunks(count, chunk_size(problem, held) if held else count, choose))
    chosen = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return draw_forward(problem, names, {**held, **chosen}, count, rng)


def _above(problem: Problem, held: Held) -> list[str]:
    """Holding a variable is evidence on its parents."""
    return [parent for name in held for parent in problem.parents(name)]
