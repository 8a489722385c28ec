"""The best values of some of a lowering's variables: by elimination where that is cheap, and otherwise as a field."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from plates.errors import NoExactRoute, NotConverged, TooLarge
from plates.exact.elimination import Elimination, eliminate, require_possible
from plates.exact.factors.factor import Factor
from plates.exact.fields.field import Numbering
from plates.exact.fields.search import Search
from plates.exact.lowering.lowering import Lowering
from plates.runtime.arrays import Array

_QUICK_WORK, _QUICK_NODES = 2**23, 1_500  # of an elimination that is over before a search could start
_FIRST_EFFORT = 1e8  # operations of a search before a costly elimination is tried
_WHOLE_EFFORT = 1e9


class Maximum(NamedTuple):
    values: dict[str, Array]  # (elements, *shape)
    log: float
    gap: float | None = None  # after a search, the most by which the true maximum can be higher


def maximum(lowering: Lowering, names: Collection[str], eliminating: bool = True) -> Maximum:
    """The other variables are summed out. If not `eliminating`, these are only searched for."""
    factors, budget = lowering.factors(), lowering.budget

    def eliminated(work: int = budget.work, nodes: int = budget.unrolled_nodes) -> Maximum:
        allowed = budget._replace(
            work=min(work, budget.work), unrolled_nodes=min(nodes, budget.unrolled_nodes)
        )
        elimination = Elimination(lowering, factors=factors, maximise=names, budget=allowed)
        elimination.require_possible()
        return Maximum({name: own[0] for name, own in elimination.choose(1, None).items()}, elimination.log)

    if eliminating:
        with suppress(TooLarge):
            return eliminated(_QUICK_WORK, _QUICK_NODES)
    try:
        numbering, search = _search(lowering, factors, names)
    except NoExactRoute:
        if not eliminating:
            raise
        return eliminated()
    if not search.go_on(_FIRST_EFFORT) and eliminating:
        with suppress(TooLarge):
            return eliminated()
    proven = search.go_on(_WHOLE_EFFORT, thorough=True)
    require_possible(search.ceiling)
    if search.log == -np.inf:
        raise NotConverged(
            "the search found no values that fit the data and evidence, which may be impossible"
        )
    values = {
        variable.name: own.reshape(-1, *lowering.problem.bound.shape(variable.name))
        for variable, own in numbering.values(search.states).items()
        if variable.name in names
    }
    return Maximum(values, search.log, 0.0 if proven else search.ceiling - search.log)


@np.errstate(all="ignore")
def _search(
    lowering: Lowering, factors: Sequence[Factor], names: Collection[str]
) -> tuple[Numbering, Search]:
    variables = list(lowering.variables.values())
    kept = [variable for variable in variables if variable.name in names]
    if lowering.faults or not all(variable.finite for variable in kept):
        raise NoExactRoute(
            "only finite variables can be searched for, and only if all their states are valid"
        )
    if summed := [variable for variable in variables if variable not in kept]:
        factors = eliminate(factors, summed, lowering.budget.modest(2**24), partial=True).left
    numbering = Numbering(kept)
    return numbering, Search(numbering.field(factors, lowering.budget))
