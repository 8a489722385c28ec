"""The UAI competitions' format, which has no names: variables and states go by their positions."""

from __future__ import annotations

import math
from collections.abc import Sequence

from plates import limits
from plates.errors import LimitError
from plates.formats import writing
from plates.formats.builder import are_distributions, are_weights, count_cells
from plates.formats.cursors import WordCursor
from plates.formats.network import NetworkTable, PlainNetwork, parents_first


def read(text: str, name: str) -> PlainNetwork:
    """A BAYES file whose tables do not make a Bayesian network is read as factors, as written."""
    words = WordCursor(text, name)
    directed = words.choice("BAYES", "MARKOV") == "BAYES"
    count = words.integer("the number of variables", least=1)
    sizes = [words.integer("a variable's number of states", least=1) for _ in range(count)]
    if sum(sizes) > limits.network_states:
        message = f"there are {sum(sizes):,} states; raise plates.limits.network_states to read them"
        raise words.origin.error(2, message, LimitError)
    scopes = [_scope(words, count) for _ in range(words.integer("the number of tables"))]
    factors, cells = [], 0
    for number, scope in enumerate(scopes):
        place, shape = words.position, tuple([sizes[variable] for variable in scope])
        cells = count_cells(words.origin, place, shape, cells)
        size = math.prod(shape)
        values = words.numbers(words.integer(f"{size}, the size of table {number}", size, size + 1))
        if not are_weights(values):
            raise words.origin.error(place, f"table {number} has a number that is negative or not finite")
        factors.append(NetworkTable(None, tuple(map(str, scope)), values.reshape(shape)))
    words.finish()
    variables = {str(variable): tuple(range(size)) for variable, size in enumerate(sizes)}
    if directed and all(factor.parents and are_distributions(factor.values) for factor in factors):
        tables = [NetworkTable(factor.parents[-1], factor.parents[:-1], factor.values) for factor in factors]
        if _is_bayesian(tables, count):
            return PlainNetwork(variables, tuple(tables))
    return PlainNetwork(variables, tuple(factors))


def _scope(words: WordCursor, count: int) -> list[int]:
    place = words.position
    length = words.integer("the number of variables in a table")
    scope = [words.integer(f"a variable from 0 to {count - 1}", below=count) for _ in range(length)]
    if len(set(scope)) < length:
        raise words.origin.error(place, "a table names the same variable twice")
    return scope


def _is_bayesian(tables: Sequence[NetworkTable], count: int) -> bool:
    children = {table.child for table in tables} - {None}
    return len(children) == len(tables) == count and parents_first(tables) is not None


def write(network: PlainNetwork) -> str:
    positions = {name: str(position) for position, name in enumerate(network.variables)}
    lines = [
        "BAYES" if _is_bayesian(network.tables, len(positions)) else "MARKOV",
        str(len(positions)),
        " ".join(str(len(states)) for states in network.variables.values()),
        str(len(network.tables)),
    ]
    lines += [
        " ".join([str(len(table.scope)), *(positions[name] for name in table.scope)])
        for table in network.tables
    ]
    for table in network.tables:
        lines += ["", str(table.values.size), *writing.number_rows(table.values)]
    return "\n".join(lines) + "\n"
