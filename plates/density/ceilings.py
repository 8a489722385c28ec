"""Counts with no upper end, as in an N-mixture, summed out up to a ceiling that their draws show to be far enough.

That check needs each count's posterior to have one peak given the continuous unknowns. So a count must have one
distribution that no other discrete unknown changes, and be seen only as the number of trials of some data.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from plates.density.held import unknowns
from plates.density.holding import sums_cheaply
from plates.evaluation.mentions import mentioned, sources
from plates.evaluation.problem import Problem
from plates.language.program import Declaration, Distribution, Reference
from plates.runtime.caching import kept


def _are_trials(name: str, item: Declaration) -> bool:
    """Whether the declaration reads the count as its number of trials, and in no other way."""
    if not isinstance(law := item.distribution, Distribution):
        return False
    pairs = zip(law.family.parameters, law.arguments, strict=True)
    read = [(slot.role, type(argument)) for slot, (_, argument) in pairs if name in mentioned(argument)]
    return read == [("trials", Reference)]


def ceiling_above(problem: Problem, observed: Iterable[str], doublings: int) -> int:
    """Well above the counts that these variables show."""
    largest = max((int(np.nanmax(problem.bound.values[name].array)) for name in observed), default=0)
    return (2 * largest + 10) << doublings


@kept
def with_ceilings(problem: Problem, doublings: int = 0) -> Problem | None:
    """None unless they make it cheap to sum out all that is discrete."""
    names, declarations = unknowns(problem), problem.declarations
    continuous = tuple(name for name in names if not declarations[name].type.discrete)
    ceilings = {}
    for name in (name for name in names if declarations[name].type.kind == "int"):
        law, program = declarations[name].distribution, problem.bound.program
        readers = [item for item in (*problem.relevant(), *problem.conditions) if name in item.parent_names]
        if (
            not isinstance(law, Distribution)
            or name in problem.bound.values
            or any(other in names and other not in continuous for other in sources(program, [law]))
            or not all(item.name in problem.observed and _are_trials(name, item) for item in readers)
        ):
            return None
        ceilings[name] = ceiling_above(problem, (item.name for item in readers), doublings)
    if not (ceilings and continuous) or sums_cheaply(problem, continuous):
        return None
    capped = replace(problem, bound=replace(problem.bound, ceilings=ceilings))
    return capped if sums_cheaply(capped, continuous) else None
