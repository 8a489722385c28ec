"""The best values of some of a lowering's variables: by elimination where that is cheap, and otherwise as a field."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from plates.errors import NoExactRoute, NotConverged, TooLarge
from plates.exact.elimination import Elimination, eliminate, require_possible
from plates.exact.factors.factor import Factor, Variable
from plates.exact.fields.covering import best_causes
from plates.exact.fields.field import Numbering
from plates.exact.fields.marginal import best_of_marginal
from plates.exact.fields.search import Search
from plates.exact.lowering.lowering import WIDE, Lowering
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget

_QUICK_WORK, _QUICK_NODES = 2**23, 1_500  # of an elimination that is over before a search could start
_FIRST_EFFORT = 1e8  # operations of a search before a costly elimination is tried
_WHOLE_EFFORT = 1e9
_SUMMED_WORK, _SUMMED_EFFORT = 2**28, 3e9  # cells of one sum, and of all those in a search of a marginal


class Maximum(NamedTuple):
    values: dict[str, Array]  # (elements, *shape)
    log: float
    gap: float | None = None  # after a search, the most by which the true maximum can be higher
    improvable: bool = False  # whether a local search might do better


def maximum(lowering: Lowering, names: Collection[str], eliminating: bool = True) -> Maximum:
    """The other variables are summed out. If not `eliminating`, these are only searched for."""
    lowering.maximising = True
    factors, budget = lowering.factors(), lowering.budget

    def eliminated(allowed: Budget) -> Maximum:
        elimination = Elimination(lowering, factors=factors, maximise=names, budget=allowed)
        elimination.require_possible()
        return Maximum({name: own[0] for name, own in elimination.choose(1, None).items()}, elimination.log)

    if eliminating:
        with suppress(TooLarge):
            return eliminated(budget.within(_QUICK_WORK, _QUICK_NODES))
    try:
        numbering, search = _search(lowering, factors, names)
    except NoExactRoute:
        if not eliminating:
            raise
        found = _of_marginal(lowering, names)
        if found and not found.gap:
            return found
        with suppress(*([TooLarge] if found else [])):
            return eliminated(budget)
        assert found
        return found
    if not search.go_on(_FIRST_EFFORT) and eliminating:
        with suppress(TooLarge):
            return eliminated(budget)
    proven = search.go_on(_WHOLE_EFFORT, thorough=True)
    require_possible(search.ceiling)
    if search.log == -np.inf:
        failure = NotConverged(
            "the search found no values that fit the data and evidence, which may be impossible. "
            "The method propagation may still give each variable's own distribution"
        )
        failure.final = bool(search.checks)  # no local search can satisfy them
        raise failure
    found = _found(
        lowering, numbering.values(search.states), search.log, search.log if proven else search.ceiling
    )
    return found._replace(improvable=not (proven or search.checks))


def _found(lowering: Lowering, values: Mapping[Variable, Array], log: float, ceiling: float) -> Maximum:
    shaped = {
        name: values[variable].reshape(-1, *lowering.problem.bound.shape(name))
        for name, variable in lowering.variables.items()
        if variable in values
    }
    return Maximum(shaped, log, ceiling - log)


def _of_marginal(maximising: Lowering, names: Collection[str]) -> Maximum | None:
    """None unless the variables are finite and can be summed out too."""
    lowering = Lowering(maximising.problem, names, budget=maximising.budget.within(_SUMMED_WORK), widest=WIDE)
    variables = [variable for name, variable in lowering.variables.items() if name in names]
    if variables and all(variable.finite and variable.count for variable in variables):
        with suppress(NoExactRoute):
            factors, alone = (
                lowering.factors(),
                len(variables) == len(lowering.variables) and not lowering.faults,
            )
            causes = best_causes(lowering, factors, variables) if alone and lowering.reductions else None
            states, log, ceiling = causes or best_of_marginal(lowering, factors, variables, _SUMMED_EFFORT)
            require_possible(ceiling)
            if log > -np.inf:
                found = _found(lowering, Numbering(variables).values(np.concatenate(states)), log, ceiling)
                return found._replace(improvable=ceiling > log and not lowering.reductions)
    return None


@np.errstate(all="ignore")
def _search(
    lowering: Lowering, factors: Sequence[Factor], names: Collection[str]
) -> tuple[Numbering, Search]:
    factors, added = lowering.chained(factors)
    variables = [*lowering.variables.values(), *added]
    kept = dict.fromkeys(
        v for v in variables if v.name in names or (v in added and added[v].follows_from(names))
    )
    if lowering.faults or not all(variable.finite for variable in kept):
        raise NoExactRoute(
            "only finite variables can be searched for, and only if all their states are valid"
        )
    if summed := [variable for variable in variables if variable not in kept]:
        modest = lowering.budget.modest(max(2**16, 64 * max(variable.count for variable in summed)))
        factors = eliminate(factors, summed, modest, partial=True).left
    numbering = Numbering(list(kept))
    return numbering, Search(numbering.field(factors, lowering.budget))
