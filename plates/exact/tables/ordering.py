"""Elimination orders: a quick greedy one, and a search when the run time would pay for it.

The greedy rules are minimum weight and weighted minimum fill (Koller and Friedman, 2009, section 9.4.3).
"""

import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from heapq import heapify, heappop, heappush
from itertools import count, repeat
from math import prod

Scope = tuple[int, ...]
Graph = dict[int, set[int]]  # each variable's neighbours, and itself
Stages = Sequence[Collection[int]]  # each stage's variables go before the next stage's

# The search counts its effort in cells, not seconds, so that every run finds the same order.
_CELLS_PER_AXIS = 3_500  # cells that can be multiplied while a trial deals with one axis of one table
_SHARE = 0.4  # of the best order's work, the most that is spent on looking for a better one
_MOST_EFFORT = 400_000_000
_HOPELESS = 1_000  # times the work limit: further trials will not close such a gap
_STUCK = 300  # variables left that are all past the work limit: no other greedy order will do either
UNCOUNTED = 2**256  # costing stops at a product this large
_GIVEN_UP = 2 * UNCOUNTED


def improve_order(
    sizes: Sequence[int],
    scopes: Sequence[Scope],
    stages: Stages,
    first: tuple[list[int], int],
    runs: int,
    most_work: int,
) -> tuple[list[int], int]:
    """An order and its work, no worse than the `first`, for a plan that will run about `runs` times."""
    order, work = first
    trial = _CELLS_PER_AXIS * sum(map(len, scopes))
    if sum(map(len, stages)) - len(order) > _STUCK:
        order = _sweep(scopes, stages)
        return order, work_of(sizes, scopes, order)
    for attempt in count():
        effort = trial * (attempt + 1)
        if effort >= work * runs * _SHARE:
            break
        if attempt > 1 and (effort > _MOST_EFFORT or work > _HOPELESS * most_work):
            break
        if attempt == 1:
            rival = _sweep(scopes, stages)
            rival_work = work_of(sizes, scopes, rival)
        else:
            rng = random.Random(attempt) if attempt else None
            rival, rival_work = _least_fill_first(
                sizes, _graph(scopes), stages, rng, min(work, _HOPELESS * most_work)
            )
        if rival_work < work:
            order, work = rival, rival_work
    return order, work


class Buckets:
    """Each table's slot, filed under the first of its variables in an order, or else in a last bucket."""

    def __init__(self, scopes: Sequence[Scope], order: Sequence[int]) -> None:
        end = len(order)
        self.position = defaultdict(repeat(end).__next__, zip(order, range(end), strict=True)).__getitem__
        self.slots: list[list[int]] = [[] for _ in range(end + 1)]
        for slot, scope in enumerate(scopes):
            self.file(slot, scope)

    def file(self, slot: int, scope: Collection[int]) -> None:
        self.slots[min(map(self.position, scope)) if scope else -1].append(slot)


def cliques(
    sizes: Sequence[int], scopes: Sequence[Scope], order: Sequence[int]
) -> Iterator[tuple[set[int], int]]:
    """The variables and cells of each step's product."""
    buckets = Buckets(scopes, order)
    waiting: dict[int, Collection[int]] = dict(enumerate(scopes))
    for slot, (variable, inputs) in enumerate(zip(order, buckets.slots, strict=False), len(scopes)):
        clique = set().union(*map(waiting.pop, inputs))
        yield clique, prod(map(sizes.__getitem__, clique))
        waiting[slot] = clique - {variable}
        buckets.file(slot, waiting[slot])


def work_of(sizes: Sequence[int], scopes: Sequence[Scope], order: Sequence[int]) -> int:
    """The cells of all the products of an order, counted no further than `UNCOUNTED`."""
    work = 0
    for _, cells in cliques(sizes, scopes, order):
        work += cells
        if work >= UNCOUNTED:
            return UNCOUNTED
    return work


def _graph(scopes: Iterable[Scope]) -> Graph:
    graph: Graph = {}
    for scope in scopes:
        for variable in scope:
            if variable in graph:
                graph[variable].update(scope)
            else:
                graph[variable] = set(scope)
    return graph


def lightest_first(
    sizes: Sequence[int], scopes: Sequence[Scope], stages: Stages, ceiling: int
) -> tuple[list[int], int]:
    """Always take the variable whose product is smallest. An order past the `ceiling` is left unfinished."""
    graph, size_of = _graph(scopes), sizes.__getitem__
    order: list[int] = []
    work = 0
    for stage in stages:
        weights = {variable: prod(map(size_of, graph[variable])) for variable in stage}
        heap = [(weight, variable) for variable, weight in weights.items() if weight <= ceiling]
        heapify(heap)
        while weights:
            if not heap:
                return order, _GIVEN_UP
            weight, variable = heappop(heap)
            if weights.get(variable) != weight:
                continue
            del weights[variable]
            order.append(variable)
            work += weight
            clique = graph.pop(variable)
            clique.remove(variable)
            size = sizes[variable]
            for neighbour in clique:
                around = graph[neighbour]
                around.remove(variable)
                if neighbour in weights:
                    weight = weights[neighbour] // size
                    if not clique <= around:
                        weight *= prod(map(size_of, clique - around))
                        around |= clique
                    weights[neighbour] = weight
                    if weight <= ceiling:
                        heappush(heap, (weight, neighbour))
                else:
                    around |= clique
    return order, work


def _least_fill_first(
    sizes: Sequence[int], graph: Graph, stages: Stages, rng: random.Random | None, ceiling: int
) -> tuple[list[int], int]:
    """Always take the variable that adds the lightest new links; `rng` shakes the scores. Uses up `graph`.

    A link weighs the product of its ends' sizes. `fill` is kept up to date link by link.
    """
    size_of = sizes.__getitem__
    mass = {variable: sum(map(size_of, around)) for variable, around in graph.items()}
    fill = dict.fromkeys(graph, 0)  # counts each missing link twice
    for a, around in graph.items():
        for b in around:
            if a < b:
                shared = sum(map(size_of, around & graph[b]))
                fill[a] += sizes[b] * (mass[a] - shared)
                fill[b] += sizes[a] * (mass[b] - shared)
    order: list[int] = []
    work = 0
    for stage in stages:
        shake = {variable: 1 + rng.random() if rng else 1.0 for variable in stage}
        heap = [(fill[variable] * factor, mass[variable], variable) for variable, factor in shake.items()]
        heapify(heap)
        while shake:
            score, _, variable = heappop(heap)
            if variable not in shake or score != fill[variable] * shake[variable]:
                continue
            del shake[variable]
            order.append(variable)
            clique = graph[variable]
            work += prod(map(size_of, clique))
            if work > ceiling:
                return [], _GIVEN_UP
            changed = set(clique)
            for a in clique if score else ():
                for b in clique - graph[a]:
                    common = graph[a] & graph[b]
                    link, shared = 2 * sizes[a] * sizes[b], 0
                    for other in common:
                        fill[other] -= link
                        shared += sizes[other]
                    changed |= common
                    fill[a] += 2 * sizes[b] * (mass[a] - sizes[a] - shared)
                    fill[b] += 2 * sizes[a] * (mass[b] - sizes[b] - shared)
                    mass[a] += sizes[b]
                    mass[b] += sizes[a]
                    graph[a].add(b)
                    graph[b].add(a)
            clique.remove(variable)
            for neighbour in clique:
                fill[neighbour] -= 2 * sizes[variable] * (mass[neighbour] - mass[variable])
                mass[neighbour] -= sizes[variable]
                graph[neighbour].remove(variable)
            for other in changed:
                if other in shake:
                    heappush(heap, (fill[other] * shake[other], mass[other], other))
    return order, work


def _sweep(scopes: Sequence[Scope], stages: Stages) -> list[int]:
    """Cross the graph from one far end to the other, which suits grids and unrolled sequences."""
    graph = _graph(scopes)
    for kept in set(graph).difference(*stages):  # would be a short cut between the ends
        for neighbour in graph.pop(kept) - {kept}:
            graph[neighbour].remove(kept)
    position: dict[int, int] = {}
    for start in graph:
        if start not in position:
            for variable in reversed(_breadth_first(graph, _breadth_first(graph, start)[-1])):
                position[variable] = len(position)
    return [variable for stage in stages for variable in sorted(stage, key=position.__getitem__)]


def _breadth_first(graph: Graph, start: int) -> list[int]:
    reached, seen = [start], {start}
    for variable in reached:
        new = graph[variable] - seen
        seen |= new
        reached += sorted(new)
    return reached
