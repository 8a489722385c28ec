"""A model as the plain tables that other tools' formats hold."""

from __future__ import annotations

from typing import Any

import numpy as np

from plates.errors import FormatError
from plates.exact.lowering.lowering import Lowering
from plates.formats.network import NetworkTable, PlainNetwork
from plates.language.syntax import Draw
from plates.queries.compiled import CompiledModel


def as_network(model: CompiledModel) -> PlainNetwork:
    network = model.tables
    if network is None:
        raise _refusal(model)
    tables = []
    for scope, values, child, in_logs in network.potentials:
        with np.errstate(over="ignore"):
            numbers = np.exp(values) if in_logs else values
        if in_logs and (np.isinf(numbers) | ((numbers == 0) & (values > -np.inf))).any():
            raise FormatError(
                "a network file cannot hold this model, as a table has numbers too large or small to write"
            )
        names = tuple(network.names[number] for number in scope)
        tables.append(
            NetworkTable(None, names, numbers)
            if child is None
            else NetworkTable(names[-1], names[:-1], numbers)
        )
    positions = {name: (round(x), round(y)) for name, (x, y) in _drawn(model, "position").items()}
    variables = dict(zip(network.names, map(tuple, network.states), strict=True))
    return PlainNetwork(variables, tuple(tables), positions, _drawn(model, "caption"))


def _drawn(model: CompiledModel, word: str) -> dict[str, Any]:
    """What the `draw` statements give each node for one option."""
    return {
        target.name: option.argument
        for statement in model.program.statements
        if isinstance(statement, Draw)
        for option in statement.options
        if option.word == word
        for target in statement.targets
    }


def _refusal(model: CompiledModel) -> Exception:
    """Why the model has no tables."""
    random = [item for item in model.program.declarations.values() if item.random]
    unfit = [
        f"{item.name} is not one finite variable"
        for item in random
        if item.type.shape or not item.type.discrete
    ]
    reasons = ["it has plates"] if model.program.plates else unfit if random else ["it has no variables"]
    if reasons:
        return FormatError(f"a network file cannot hold this model, as {reasons[0]}: save it as .plate")
    lowering = Lowering(model.prior.problem(), [item.name for item in random])
    lowering.factors()
    return (
        lowering.faults[0].error
        if lowering.faults
        else FormatError("the data is impossible under this model")
    )
