"""Posterior draws, and simulated data sets."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from plates.answers.results import Basis, Columns, Samples
from plates.data.bound import Bound
from plates.data.writing.tabulate import to_columns
from plates.errors import QueryError
from plates.evaluation.values import check_cells
from plates.exact.ancestral import draw_forward, values_of
from plates.graph.pruning import descendants
from plates.methods.method import EXACT, Options, require_draws
from plates.methods.registry import network_first, solve
from plates.queries.compiled import CompiledModel
from plates.queries.request import Request
from plates.queries.tables import draw_axes, draw_table
from plates.runtime.arrays import Array


def _plate_shaped(bound: Bound, name: str, array: Array, axis: int) -> Array:
    shape = bound.domain_of(name).shape
    return array if shape is None else array.reshape(array.shape[:axis] + shape + array.shape[axis + 1 :])


def _uncertain(model: CompiledModel) -> list[str]:
    """The random variables, and the `let`s that depend on them."""
    declarations = model.program.declarations
    random = [name for name, item in declarations.items() if item.random]
    if not any(item.role == "let" for item in declarations.values()):
        return random
    varying = descendants(model.graph, random)
    return [
        name for name, item in declarations.items() if item.random or (item.role == "let" and name in varying)
    ]


def sample(
    model: CompiledModel, count: int, given: Mapping[str, Any] | None, options: Options, written: str = ""
) -> Samples:
    """Of everything uncertain that the model's data does not give in full. `written` is evidence as a query has it."""
    require_draws(count)
    model.require_one_case()
    bound, stated = model.bound, model.question(f"P(* | {written})").given if written else ()
    names, request = _uncertain(model), Request(model, stated, given, options)
    if any(bound.program.declarations[name].random for name in bound.values):
        names = [name for name in names if not model.problem().complete(name)]
    arrays, basis = network_first(
        EXACT if options.method == "ancestral" else options,  # a network's draws are both
        request.network,
        lambda network: network.draws(names, count, options.generator()),
        lambda: _draws(request, names, count),
    )
    return Samples(arrays, "draws", basis, lambda: [draw_table(bound, arrays)], partial(draw_axes, bound))


def _draws(request: Request, names: list[str], count: int) -> tuple[dict[str, Array], Basis]:
    bound = request.model.bound
    for name in names:
        elements = bound.domain_of(name).count
        check_cells(float(count) * elements * math.prod(bound.shape(name)), f"the draws of {name}")
    environment, basis = request.solve(lambda method: method.draws(names, count))
    arrays = {name: _plate_shaped(bound, name, values_of(environment, name, count), 1) for name in names}
    return arrays, basis if request.problem.constrained else replace(basis, method="ancestral")


def simulate(model: CompiledModel, options: Options) -> Samples:
    """With data, the unknowns come from their posterior and the `observed` variables are drawn anew."""
    model = model.all_cases()
    bound, declarations, problem = model.bound, model.program.declarations, model.problem()
    names, rng = _uncertain(model), options.generator()
    observed = [name for name in names if declarations[name].role == "observed"] or problem.observed
    redrawn = descendants(model.graph, observed) if problem.observed else set()
    if problem.undirected and options.method == "auto":
        options = replace(options, method="exact")
    if problem.undirected and problem.observed:
        if any(declarations[name].distribution is not None for name in names):
            raise QueryError(
                "simulate cannot redraw the data of a model that has both factors and distributions: leave the data out"
            )
        # A Markov network has no unknowns that its data would inform.
        problem, redrawn = model.prior.problem(), set()
    kept = [name for name in names if name not in redrawn]
    given = model.describe(()) if problem.observed else str
    environment, basis = solve(problem, options, given, lambda method: method.draws(kept, 1))
    if redrawn:
        held = {name: values_of(environment, name, 1) for name in kept if declarations[name].random}
        environment = draw_forward(model.prior.problem(), names, held, 1, rng.spawn(1)[0])
        basis = basis.noting("new data drawn from the posterior predictive")
    elif not problem.constrained:
        basis = replace(basis, method="ancestral")
    flat = {name: values_of(environment, name, 1)[0] for name in names}

    def tables() -> list[Columns]:
        """Those that hold the observed variables, or all if none is; the longest first."""
        plates = {declarations[name].plates for name in observed or names}
        found = to_columns(
            bound, {name: array for name, array in flat.items() if declarations[name].plates in plates}
        )
        return [found[key] for key in sorted(found, key=lambda key: -bound.domain(key).count)]

    return Samples(
        {name: _plate_shaped(bound, name, array, 0)[()] for name, array in flat.items()},
        "simulated data",
        basis,
        tables,
    )
