"""What `do` may be asked of a model that has data, which was gathered without the intervention."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from plates.data.bound import Bound, Values
from plates.errors import QueryError
from plates.evaluation.elements import picks
from plates.evaluation.problem import Problem
from plates.evaluation.trace import element_reads
from plates.graph.compile import shared_graph
from plates.graph.pruning import descendants
from plates.runtime.arrays import Array

if TYPE_CHECKING:
    import networkx as nx


def require_no_data_below(bound: Bound, graph: nx.Graph, name: str, at: Array, text: str) -> None:
    """Data that these elements helped to make would be explained by values that it never had."""
    declarations, reached = bound.program.declarations, sorted(descendants(graph, [name]))
    chained = any(parent.name in reached for parent in declarations[name].parents)
    observed = [n for n in reached if n in bound.values and declarations[n].random and (n != name or chained)]
    if observed and declarations[name].plates and bound.stream is None:
        below = _elements_below(bound, reached, name, at)
        observed = [other for other in observed if below[other][bound.values[other].positions].any()]
    if observed:
        raise QueryError(
            f"{text} is not defined here: {observed[0]} lies downstream and has data, which was gathered "
            "without the intervention. Give it as evidence in the query, or leave it out"
        )


def _elements_below(bound: Bound, names: list[str], name: str, at: Array) -> dict[str, Array]:
    """For each of the declarations, which elements can read those of `name` at `at`, directly or not."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import breadth_first_order

    ends = np.cumsum([bound.domain_of(own).count for own in names])
    starts, source = dict(zip(names, [0, *ends], strict=False)), int(ends[-1])
    edges = []
    for reader in names:
        for read in (read for read in element_reads(bound, reader) if read.name in starts):
            parents = read.elements + starts[read.name]
            is_set = np.isin(read.elements, at) & (read.name == name)
            edges.append(np.stack([np.where(is_set, source, parents), read.readers + starts[reader]]))
    pairs = np.concatenate([np.zeros((2, 0), int), *edges], axis=1)
    links = csr_array((np.ones(pairs.shape[1]), tuple(pairs)), (source + 1,) * 2)
    below = np.zeros(source + 1, bool)
    below[breadth_first_order(links, source, return_predecessors=False)] = True
    return dict(zip(names, np.split(below, ends), strict=False))


def with_data_kept(problem: Problem, before: Bound) -> Problem:
    """Data on an element that `do` sets still speaks of its parents, through a twin that nothing reads."""
    program, twins, values = before.program, {}, dict(problem.bound.values)
    for name, at in problem.intervened.items():
        declaration, data = program.declarations[name], before.values.get(name)
        if data is not None and declaration.random and declaration.distribution is not None:
            own = data.positions
            kept = np.ones(len(own), bool) if at is None else picks.find(at, own)[1]
            if kept.any():
                twin = replace(declaration, name=f"{name} (as observed)", role="observed", implicit=True)
                twins[twin.name] = twin
                values[twin.name] = data if kept.all() else Values(data.array[kept], own[kept])
    if not twins:
        return problem
    program = replace(program, declarations={**program.declarations, **twins}, order=(*program.order, *twins))
    return replace(
        problem, bound=replace(problem.bound, program=program, values=values), graph=shared_graph(program)
    )
