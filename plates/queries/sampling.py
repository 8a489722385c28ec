"""Posterior draws, and simulated data sets."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from plates.answers.display.pictures.checks import Replicates
from plates.answers.results import Basis, Columns, Samples
from plates.answers.simulations import Simulations
from plates.builtins.families.restricted import CensoredByFlag
from plates.data.binding.assembly import chain_plates
from plates.data.bound import Bound
from plates.data.writing.tabulate import to_columns
from plates.errors import QueryError
from plates.evaluation.branches import integer_states
from plates.evaluation.values import check_cells
from plates.exact.ancestral import draw_forward, values_of
from plates.graph.pruning import descendants
from plates.language.diagnostics import counted
from plates.methods.method import EXACT, Options, require_draws
from plates.methods.registry import network_first, solve
from plates.methods.targets.target import states_of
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


def _require_room(bound: Bound, names: list[str], count: int) -> None:
    for name in names:
        elements = bound.domain_of(name).count
        check_cells(float(count) * elements * math.prod(bound.shape(name)), f"the draws of {name}")


def _draws(request: Request, names: list[str], count: int) -> tuple[dict[str, Array], Basis]:
    bound = request.model.bound
    _require_room(bound, names, count)
    environment, basis = request.solve(lambda method: method.draws(names, count), one_mode="if large")
    arrays = {name: _plate_shaped(bound, name, values_of(environment, name, count), 1) for name in names}
    return arrays, basis if request.problem.constrained else replace(basis, method="ancestral")


def simulate(model: CompiledModel, options: Options, prior: bool = False) -> Samples:
    """One data set, or `options.draws` of them.

    With data, unless the `prior` is wanted, the unknowns come from their posterior and the `observed` variables
    are drawn anew.
    """
    model = model.all_cases()
    bound, declarations, names = model.bound, model.program.declarations, _uncertain(model)
    observed = [name for name in names if declarations[name].role == "observed"] or model.problem().observed
    flat, basis = _simulated(model.prior if prior else model, names, observed, options)
    arrays = {name: _plate_shaped(bound, name, array, 1) for name, array in flat.items()}
    plates = {declarations[name].plates for name in observed or names}

    def tables(draw: int) -> list[Columns]:
        """Those that hold the observed variables, or all if none is; the longest first."""
        found = to_columns(bound, {n: flat[n][draw] for n in names if declarations[n].plates in plates})
        return [found[key] for key in sorted(found, key=lambda key: -bound.domain(key).count)]

    if options.draws is None:
        return Samples(
            {n: array[0] for n, array in arrays.items()}, "simulated data", basis, partial(tables, 0)
        )
    count = options.draws
    for name in (name for name in observed if name in bound.values):
        if any(isinstance(node.family, CensoredByFlag) for node in declarations[name].distributions):
            basis = basis.noting(f"the simulated {name} are true values, while some of the data is censored")
    found = Simulations(
        arrays,
        counted(count, "simulated data set"),
        basis,
        lambda: [_numbered(own) for own in zip(*map(tables, range(count)), strict=True)],
    )
    found.replicates = lambda: [own for n in observed or names for own in _replicates(bound, n, flat[n])]
    return found


def _simulated(
    model: CompiledModel, names: list[str], observed: list[str], options: Options
) -> tuple[dict[str, Array], Basis]:
    declarations, problem, count = model.program.declarations, model.problem(), options.draws or 1
    _require_room(model.bound, names, count)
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
    environment, basis = solve(
        problem, replace(options, draws=None), given, lambda own: own.draws(kept, count), "if large"
    )
    if redrawn:
        held = {name: values_of(environment, name, count) for name in kept if declarations[name].random}
        environment = draw_forward(model.prior.problem(), names, held, count, options.generator().spawn(1)[0])
        basis = basis.noting("new data drawn from the posterior predictive")
    elif not problem.constrained:
        basis = replace(basis, method="ancestral")
    return {name: values_of(environment, name, count) for name in names}, basis


def _numbered(tables: Sequence[Columns]) -> Columns:
    """One under another, each row with the number of its data set."""
    columns = {heading: np.concatenate([own[heading] for own in tables]) for heading in tables[0]}
    length = len(next(iter(tables[0].values())))
    return {"draw" + "_" * ("draw" in columns): np.arange(len(tables)).repeat(length)} | columns


def _replicates(bound: Bound, name: str, sets: Array) -> Iterator[Replicates]:
    """For each cell of a plated variable. Outside all plates, a vector's cells are taken together."""
    declaration, values, shape = bound.program.declarations[name], bound.values.get(name), bound.shape(name)
    sets, data = (sets, None) if values is None else (sets[:, values.positions], values.array)
    labels = states_of(bound, declaration.type) or ()
    if integer_states(declaration.type) and labels != (0, 1):  # the values are then no positions, but numbers
        labels = ()
    in_order = not chain_plates(bound.program).isdisjoint(declaration.plates)
    for cell in np.ndindex(shape if declaration.plates else ()):
        own = sets[:, :, *cell].reshape(len(sets), -1)
        if data is not None:
            known = ~np.isnan(data[:, *cell].ravel())
            own, real = own[:, known], data[:, *cell].ravel()[known]
        if own.size:
            title = f"{name}{list(cell) or ''}"
            yield Replicates(title, own, None if data is None else real, list(map(str, labels)), in_order)
