"""What a model needs before it can be fitted."""

from __future__ import annotations

from plates.errors import FitError
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import Problem
from plates.graph.compile import potentials


def require_fittable(problem: Problem) -> None:
    program = problem.bound.program
    params = [name for name, item in program.declarations.items() if item.role == "param"]
    if not params:
        raise FitError(
            "the model has no param to fit: declare what is unknown with `param`, or leave a table open "
            "with `table(…)`. For the posterior of a random variable, use a query"
        )
    if not problem.observed:
        raise FitError("there is no data to fit: observe a table, or give one with --data")
    for name in params:
        for read in through_lets(program, program.declarations[name].parent_names):
            if program.declarations[read].random:
                raise FitError(
                    f"param {name} depends on the random variable {read}: make {read} a param too, "
                    f"or {name} a random variable"
                )
    for name in potentials(problem.graph):
        sources = through_lets(program, program.declarations[name].parent_names)
        unknown = [other for other in sources if other in params]
        if unknown and not any(program.declarations[other].random for other in sources):
            raise FitError(
                f"factor {name} reads {unknown[0]} but no random variable, so it cancels against the "
                "normaliser Z and would change nothing. To truncate or reweight a distribution, give the "
                "variable finitely many states (`observed var`) and write its weight as a factor that reads "
                f"it. To penalise {unknown[0]}, give it a prior"
            )
