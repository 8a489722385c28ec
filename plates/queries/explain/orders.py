"""Which variable a derivation takes next, and what that does to the graph."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import combinations

from plates.exact.tables.ordering import Scope, cliques
from plates.exact.tables.plan import Task
from plates.language.writing.maths import Math
from plates.queries.explain.joint import Joint
from plates.queries.explain.narrator import Narrator

MOST_SEARCHED = 12  # variables, of which every order is tried
_PATIENCE = 1_000  # with more, search as if the order were to be used this often
_MANY_STATES = 10  # stands for an unknown number of them


def eliminate(narrator: Narrator, kept: Collection[Math], first: Sequence[Math]) -> None:
    """All but the `kept` variables: sums before maxima, and within each the `first` ones and then the cheapest."""
    variables = narrator.joint.variables
    summed = [key for key in variables if key not in kept and key not in narrator.maximised]
    stages: list[Sequence[Math]] = []
    for group in summed, [key for key in variables if key in narrator.maximised]:
        stages += [*([key] for key in first if key in group), [key for key in group if key not in first]]
    if not any(variable.plates for variable in variables.values()):
        for key in _best_order(narrator, stages, first):
            narrator.eliminate(key)
        return

    def cost(key: Math) -> tuple[float, int]:
        return narrator.entries(narrator.planned(key).product.scope).weight, -len(variables[key].plates)

    for stage in stages:
        while left := [key for key in stage if key in narrator.reading]:
            narrator.eliminate(min(left, key=cost))


def _best_order(narrator: Narrator, stages: Sequence[Sequence[Math]], first: Sequence[Math]) -> list[Math]:
    """One whose largest product is least, and among those, whose products are least in all."""
    joint = narrator.joint
    keys = list(joint.variables)
    numbers = {key: number for number, key in enumerate(keys)}
    sizes = [own.count if isinstance(own.count, int) else _MANY_STATES for own in joint.variables.values()]
    scopes = [
        *(tuple(numbers[use] for use in own.scope) for own in joint.factors),
        *((n,) for n in numbers.values()),
    ]
    groups = [[numbers[key] for key in stage] for stage in stages if stage]
    if sum(map(len, groups)) <= MOST_SEARCHED:
        return [keys[number] for number in _searched(sizes, scopes, groups)]
    kept = tuple(set(numbers.values()).difference(*groups))
    maximised = [numbers[key] for key in narrator.maximised]
    task = Task(
        [""] * len(keys), sizes, scopes, kept, maximised, [numbers[key] for key in first], runs=_PATIENCE
    )
    return [keys[number] for number in task.good_order()[0]]


def _searched(
    sizes: Sequence[int], scopes: Sequence[Scope], stages: Sequence[Sequence[int]]
) -> tuple[int, ...]:
    """By dynamic programming over the sets already eliminated, since their order does not change what they leave."""

    @cache
    def choices(gone: frozenset[int]) -> list[tuple[int, int]]:
        left = next((own for stage in stages if (own := [v for v in stage if v not in gone])), [])
        linked = [set(scope) for scope in scopes]
        for variable in gone:
            joined = set().union(*(scope for scope in linked if variable in scope)) - {variable}
            linked = [*(scope for scope in linked if variable not in scope), joined]
        return [
            (v, math.prod(sizes[u] for u in set().union(*(own for own in linked if v in own)))) for v in left
        ]

    @cache
    def largest(gone: frozenset[int]) -> int:
        return min((max(cells, largest(gone | {v})) for v, cells in choices(gone)), default=0)

    @cache
    def cheapest(gone: frozenset[int]) -> tuple[int, tuple[int, ...]]:
        allowed = (
            own for own in choices(gone) if max(own[1], largest(gone | {own[0]})) <= largest(frozenset())
        )
        ways = ((v, cells, *cheapest(gone | {v})) for v, cells in allowed)
        return min(((cells + work, (v, *order)) for v, cells, work, order in ways), default=(0, ()))

    return cheapest(frozenset())[1]


def edges_of(joint: Joint) -> list[tuple[Math, Math]]:
    place = {key: number for number, key in enumerate(joint.variables)}.__getitem__
    return list(
        dict.fromkeys(pair for own in joint.factors for pair in combinations(sorted(own.scope, key=place), 2))
    )


def fill_in(
    joint: Joint, groups: Sequence[Sequence[Math]]
) -> Iterator[tuple[list[Math], list[tuple[Math, Math]]]]:
    """For each group of variables in turn, its neighbours and the edges that eliminating it adds between them."""
    keys, edges = list(joint.variables), set(edges_of(joint))
    scopes = [tuple(map(keys.index, factor.scope)) for factor in joint.factors]
    products = cliques([1] * len(keys), scopes, [keys.index(key) for group in groups for key in group])
    for group in groups:
        around = [[keys[n] for n in sorted(next(products)[0]) if keys[n] not in group] for _ in group]
        added = list(
            dict.fromkeys(pair for own in around for pair in combinations(own, 2) if pair not in edges)
        )
        edges.update(added)
        yield list(dict.fromkeys(key for own in around for key in own)), added
