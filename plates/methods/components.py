"""Whether a model has components, as topics and factorisations do, judged from its structure alone."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator

from plates.builtins.pairings import CHANCE, PROPORTIONS
from plates.evaluation.mentions import sources, through_lets
from plates.evaluation.problem import Problem
from plates.exact.lowering.unknowns import conjugate_prior, is_normal
from plates.language.program import Declaration
from plates.language.syntax import Operation
from plates.language.trees import walk

_MANY_NUMBERS = 150  # continuous unknowns
LARGE = 2_000  # observed numbers, or params that are multiplied
_CROWD = 20  # finite unknowns for each element of the shares that tie them together
_SPARSE = 0.25  # share of a matrix's cells that are observed


def latents(problem: Problem) -> list[Declaration]:
    """The random variables that bear on the data and have none themselves."""
    return [item for item in problem.relevant() if item.random and item.name not in problem.bound.values]


def numbers_in(problem: Problem, names: Iterable[str]) -> int:
    """Of a variable with data, only the elements that have it count."""
    bound, total = problem.bound, 0
    for name in names:
        known = bound.values.get(name)
        total += (
            bound.domain_of(name).count * math.prod(bound.shape(name)) if known is None else known.array.size
        )
    return total


def _count(problem: Problem, name: str) -> int:
    return problem.bound.domain_of(name).count


def _crowds(problem: Problem) -> Iterator[float]:
    """For each use of plated latent shares by a finite latent, how many elements it has for each of theirs."""
    plated = [item for item in latents(problem) if item.plates]
    finite = {item.name for item in plated if item.type.has_states}
    shares = {item.name for item in plated if conjugate_prior(item) in (PROPORTIONS, CHANCE)}
    for item in problem.relevant() if finite and shares else ():
        scope = {item.name, *through_lets(problem.bound.program, item.parent_names)}
        for switch in finite & scope:
            yield from (_count(problem, switch) / max(_count(problem, own), 1) for own in shares & scope)


def _products(problem: Problem, names: Collection[str]) -> Iterator[tuple[str, str]]:
    """Pairs of these that an expression multiplies together."""
    definitions = (item.distribution or item.value for item in problem.relevant() if item.role != "param")
    for node in walk(*definitions) if len(names) > 1 else ():
        if isinstance(node, Operation) and not {"*", "@"}.isdisjoint(node.operators):
            read = (
                [own for own in sources(problem.bound.program, [side]) if own in names]
                for side in node.operands
            )
            if len(sides := list(filter(None, read))) > 1:
                yield sides[0][0], sides[1][0]


def _normals(problem: Problem) -> list[str]:
    return [item.name for item in latents(problem) if item.plates and is_normal(item)]


def has_components(problem: Problem) -> bool:
    """Whether finite latents pick among latent shares, or plated Gaussian latents are multiplied together."""
    return any(_crowds(problem)) or any(_products(problem, _normals(problem)))


def has_many_modes(problem: Problem) -> bool:
    """Whether it has components, and is so large that no chain would get from one of their modes to another."""
    continuous = [item.name for item in latents(problem) if not item.type.discrete]
    large = numbers_in(problem, continuous) > _MANY_NUMBERS and numbers_in(problem, problem.observed) > LARGE
    return large and has_components(problem)


def is_beyond_elimination(problem: Problem) -> bool:
    """Whether it need not be tried, as latents are multiplied or shares tie many finite latents together."""
    return max(_crowds(problem), default=0) >= _CROWD or any(_products(problem, _normals(problem)))


def is_sparse_factorisation(problem: Problem) -> bool:
    """Whether it multiplies many params by params or latents, with data on few of the pairs."""
    params = [item.name for item in problem.relevant() if item.role == "param" and item.plates]
    return any(
        numbers_in(problem, [name for name in pair if name in params]) > LARGE
        and numbers_in(problem, problem.observed)
        < _SPARSE * _count(problem, pair[0]) * _count(problem, pair[1])
        for pair in _products(problem, [*params, *_normals(problem)])
    )
