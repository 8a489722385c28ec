"""Normal effects that cross, as subjects and items do, for which a sparse factorisation beats elimination."""

from __future__ import annotations

from contextlib import suppress

from plates.errors import NoExactRoute
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import Problem
from plates.exact.lowering.lowering import Lowering
from plates.exact.lowering.unknowns import is_normal
from plates.exact.planner import plan
from plates.exact.steps.rewriting import Fuse
from plates.exact.structure import structure_of
from plates.fitting.space import Space
from plates.language.program import Reference
from plates.language.trees import walk
from plates.methods.components import latents

_MOST_WIDENED = 2**15  # cells of the rows, once each has a column for every level


def _reads_several(problem: Problem, effects: set[str]) -> bool:
    """Whether some data reads effects by different indices."""
    program = problem.bound.program
    for name in problem.observed:
        lets = (program.declarations[own] for own in through_lets(program, problem.parents(name)))
        roots = program.declarations[name].distribution, *(own.value for own in lets if own.role == "let")
        if len({n.indices for n in walk(*roots) if isinstance(n, Reference) and n.name in effects}) > 1:
            return True
    return False


def has_wide_crossing(problem: Problem) -> bool:
    """Whether all is linear and normal, so that Laplace's method is exact, and elimination would widen many rows."""
    hidden = latents(problem)
    if problem.bound.stream or problem.undirected or not all(map(is_normal, hidden)):
        return False
    if not _reads_several(problem, {item.name for item in hidden if item.plates}):
        return False
    with suppress(NoExactRoute):
        space = Space(problem.bound)
        lowering = Lowering(problem, held=space.held(space.initial), strict=False)
        factors, variables = lowering.factors(), lowering.variables.values()
        if all(variable.gaussian for variable in variables):
            try:
                steps = plan(structure_of(factors, variables, lowering.budget, (), (), (), False)[0]).steps
            except NoExactRoute:
                return True
            fused = (step for step in steps if isinstance(step, Fuse))
            return any(own.fused.size * sum(f.count for f in own.inputs) > _MOST_WIDENED for own in fused)
    return False
