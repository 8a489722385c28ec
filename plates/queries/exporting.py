"""A model as the plain tables that other tools' formats hold."""

from __future__ import annotations

import numpy as np

from plates.errors import FormatError
from plates.exact.lowering.lowering import Lowering
from plates.formats.network import NetworkTable, PlainNetwork
from plates.queries.compiled import CompiledModel


def as_network(model: CompiledModel) -> PlainNetwork:
    program, network = model.program, model.tables
    if network is None:
        random = [item for item in program.declarations.values() if item.random]
        unfit = [item.name for item in random if item.plates or item.type.shape or not item.type.discrete]
        if program.plates or unfit or not random:
            why = (
                "it has plates"
                if program.plates
                else f"{unfit[0]} is not one finite variable"
                if unfit
                else "it has no variables"
            )
            raise FormatError(f"a network file cannot hold this model, as {why}: save it as .plate")
        lowering = Lowering(model.prior.problem(), [item.name for item in random])
        lowering.factors()
        raise (
            lowering.faults[0].error
            if lowering.faults
            else FormatError("the data is impossible under this model")
        )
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
    return PlainNetwork(dict(zip(network.names, map(tuple, network.states), strict=True)), tuple(tables))
