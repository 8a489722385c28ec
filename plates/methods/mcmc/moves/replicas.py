"""A problem repeated in one more plate, with an element for each chain.

A batch of held values is one more axis of every factor, which a held index cannot vary along cheaply. Along a
plate it can.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from plates.data.bound import Values
from plates.evaluation.problem import Problem
from plates.graph.pruning import descendants
from plates.language.program import Declaration, Plate, PlateIndex, Reference
from plates.language.syntax import Expression
from plates.language.trees import with_children
from plates.runtime.arrays import Array
from plates.runtime.caching import kept

_CHAIN = "(chain)"


def _in_own_chain(node: Expression, repeated: Collection[str]) -> Expression:
    node = with_children(node, lambda child: _in_own_chain(child, repeated))
    if isinstance(node, Reference) and node.name in repeated:
        return replace(node, indices=(PlateIndex(_CHAIN), *node.indices))
    return node


@kept
def replicated(problem: Problem, chains: int) -> Problem:
    """Each random variable's elements are those of the first chain, then those of the second, and so on."""
    bound, program = problem.bound, problem.bound.program
    random = [name for name, item in program.declarations.items() if item.random]
    repeated = descendants(problem.graph, random)

    def in_plate(item: Declaration) -> Declaration:
        distribution, value = (
            part and _in_own_chain(part, repeated) for part in (item.distribution, item.value)
        )
        return replace(item, plates=(_CHAIN, *item.plates), distribution=distribution, value=value)

    def everywhere(name: str, at: Array | None) -> Array | None:
        count = bound.domain_of(name).count
        return None if at is None else (np.arange(chains)[:, None] * count + at).ravel()

    repeated = {name for name in repeated if program.declarations[name].role != "param"}
    declarations = {
        name: in_plate(item) if name in repeated else item for name, item in program.declarations.items()
    }
    values = {
        name: Values(np.concatenate([own.array] * chains), everywhere(name, own.at))
        if name in repeated
        else own
        for name, own in bound.values.items()
    }
    plated = replace(
        program, declarations=declarations, plates={_CHAIN: Plate(_CHAIN, chains), **program.plates}
    )
    intervened = {name: everywhere(name, at) for name, at in problem.intervened.items()}
    return Problem(
        replace(bound, program=plated, values=values),
        problem.graph,
        tuple(map(in_plate, problem.conditions)),
        intervened,
    )
