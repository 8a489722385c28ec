"""Learning the arcs and tables of a Bayesian network from a table of cases."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from plates import limits
from plates.data.bound import Bound
from plates.data.reading.columns import Column
from plates.data.reading.read import read_table
from plates.data.reading.table import Table, abridged
from plates.errors import FitError, LimitError
from plates.evaluation.mentions import through_lets
from plates.fitting.structure.cases import Cases, Coding, as_declared, as_found
from plates.fitting.structure.ranges import cut, cuts_of, is_numeric
from plates.fitting.structure.scores import Gains, Parents, bdeu, bic, log_likelihood
from plates.fitting.structure.search import Constraints, chow_liu, hill_climb
from plates.formats.network import NetworkTable, PlainNetwork
from plates.language.graphs import find_cycle
from plates.language.syntax import Draw, Statement
from plates.methods.targets.target import states_of
from plates.runtime.arrays import Array
from plates.runtime.workers import one_blas_thread

Edge: TypeAlias = str | Sequence[str]  # "parent -> child", or the pair


def learn_structure(
    table: Any, method: str = "hill-climb", like: Bound | None = None, **options: Any
) -> tuple[Statement, ...]:
    """The statements of a learned model."""
    if like is None:
        return learn_network(table, method, **options).statements()
    if others := sorted(options.keys() - {"prior"}) + ["method"] * (method != "hill-climb"):
        raise FitError(f"like gives the states and the arcs, so {others[0]} has no use beside it")
    drawn = [statement for statement in like.program.statements if isinstance(statement, Draw)]
    network = learn_tables(table, like, **options)
    kept = [own for own in drawn if all(end.name in network.variables for end in (*own.targets, *own.ends))]
    return (*network.statements(), *(replace(own, span=None) for own in kept))


def learn_tables(table: Any, like: Bound, prior: float = 1.0) -> PlainNetwork:
    """The states and arcs of a network, with tables estimated as in `learn_network`."""
    _check_prior(prior)
    program, states = like.program, {}
    for name, item in program.declarations.items():
        if item.plates or item.role in ("factor", "input") or (item.random and item.distribution is None):
            raise FitError(
                f"like takes a Bayesian network, which has no plates, factors, vars or inputs such as {name}"
            )
        if item.random:
            states[name] = () if item.type.shape else states_of(like, item.type) or ()
            if not states[name]:
                raise FitError(f"like takes finite variables, and {name} has no list of states")
    if not states:
        raise FitError("like takes a Bayesian network, and this model has no variables")
    rows = read_table(table).headed_by(states)
    for name in states:
        if rows.find(name) is None:
            raise rows.lacks(name, f". To estimate a hidden variable, write {name} ~ table(…) and use fit")
    cases = Cases(rows, states, lambda name, column: as_declared(name, column, states[name]))
    numbers, tables = {name: number for number, name in enumerate(states)}, []
    for name, child in numbers.items():
        read = through_lets(program, program.declarations[name].parent_names)
        tables.append(_estimate(cases, child, tuple(numbers[p] for p in read if p in numbers), prior))
    return PlainNetwork(states, tuple(tables))


def learn_network(
    table: Any,
    method: str = "hill-climb",
    *,
    score: str = "bic",
    required: Iterable[Edge] = (),
    forbidden: Iterable[Edge] = (),
    max_parents: int | None = None,
    prior: float = 1.0,
    columns: Sequence[str] | None = None,
    ranges: int | Mapping[str, int | Sequence[float]] | None = None,
) -> PlainNetwork:
    """A network over the table's columns, or over those named.

    `prior` is a number of imaginary rows, spread evenly over each table; it is also BDeu's equivalent
    sample size. Each table is estimated from the rows in which none of its variables is blank.
    """
    _check_options(method, score, max_parents, prior)
    rows = read_table(table)
    cases = Cases(rows, [columns] if isinstance(columns, str) else columns, _coder(rows, ranges))
    constraints = _constraints(cases, required, forbidden, max_parents)
    with one_blas_thread():  # the products are too small to share
        if method == "chow-liu":
            gains = Gains(cases, log_likelihood)
            information = np.array([gains.of_adding(child, ())[0] for child in range(len(cases.names))]).T
            structure = chow_liu(information, constraints)
        else:
            structure = hill_climb(Gains(cases, bic if score == "bic" else bdeu(prior)), constraints)
    tables = [_estimate(cases, child, parents, prior) for child, parents in enumerate(structure)]
    return PlainNetwork(dict(zip(cases.names, cases.states, strict=True)), tuple(tables))


def _coder(table: Table, ranges: Any) -> Callable[[str, Column], Coding]:
    """One count of ranges is for each numeric column that has more values than that."""
    named = {table[str(name)]: own for name, own in ranges.items()} if isinstance(ranges, Mapping) else {}
    if not isinstance(ranges, Mapping | Integral | None):
        raise FitError(
            f"ranges is a count, or a dict with a count or the cuts of each column, not {ranges!r}"
        )

    def code(_: str, column: Column) -> Coding:
        if column in named:
            return cut(column, cuts_of(column, named[column]))
        if isinstance(ranges, Integral) and is_numeric(column):
            numbers = column.numbers
            if len(np.unique(numbers[np.isfinite(numbers)])) > int(ranges):
                return cut(column, cuts_of(column, ranges))
        return as_found(column)

    return code


def _check_prior(prior: object) -> None:
    if not (isinstance(prior, Real) and 0 <= float(prior) < math.inf):
        raise FitError(f"prior is a number of imaginary rows, at least 0, not {prior!r}")


def _check_options(method: str, score: str, max_parents: object, prior: object) -> None:
    if method not in ("hill-climb", "chow-liu"):
        raise FitError(f"there is no way to learn a structure named {method!r}; use hill-climb or chow-liu")
    if score not in ("bic", "bdeu"):
        raise FitError(f"there is no score named {score!r}; use bic or bdeu")
    if max_parents is not None and not (isinstance(max_parents, Integral) and int(max_parents) >= 0):
        raise FitError(f"max_parents must be a whole number, at least 0, not {max_parents!r}")
    _check_prior(prior)
    if score == "bdeu" and prior == 0:
        raise FitError("the BDeu score needs a prior above 0")


def _constraints(
    cases: Cases, required: Iterable[Edge], forbidden: Iterable[Edge], max_parents: int | None
) -> Constraints:
    names = cases.names
    if len(names) ** 2 > limits.array_cells:
        raise LimitError(f"{len(names):,} columns have too many possible edges; choose fewer")
    needed, barred = _arcs(names, required), _arcs(names, forbidden)
    most = len(names) if max_parents is None else max_parents
    if both := np.argwhere(needed & barred).tolist():
        raise FitError(f"the edge {' -> '.join(names[v] for v in both[0])} is both required and forbidden")
    parents = {name: np.flatnonzero(needed[:, child]).tolist() for child, name in enumerate(names)}
    for child, (name, own) in enumerate(parents.items()):
        if len(own) > most:
            raise FitError(f"{name} has {len(own)} required parents, and max_parents is {most}")
        if (
            len(own) >= limits.axes
            or math.prod(cases.sizes[[*own, child]].tolist()) > limits.array_cells // 16
        ):
            raise LimitError(f"the required parents of {name} make its table too large; require fewer")
    if cycle := find_cycle({name: [names[v] for v in own] for name, own in parents.items()}):
        raise FitError(f"the required edges form a cycle: {' -> '.join(reversed(cycle))}")
    return Constraints(needed, barred | np.eye(len(names), dtype=bool), most)


def _arcs(names: list[str], edges: Iterable[Edge]) -> Array:
    positions = {name: position for position, name in enumerate(names)}
    arcs = np.zeros((len(names), len(names)), bool)
    for edge in [edges] if isinstance(edges, str) else edges:
        ends = [end.strip() for end in edge.split("->")] if isinstance(edge, str) else edge
        if not isinstance(ends, Sequence) or len(ends) != 2:
            raise FitError(f"an edge is 'parent -> child' or such a pair, not {edge!r}")
        for end in ends:
            if str(end) not in positions:
                raise FitError(f"an edge names {end!r}, which is not among the columns: {abridged(names)}")
        arcs[positions[str(ends[0])], positions[str(ends[1])]] = True
    return arcs


def _estimate(cases: Cases, child: int, parents: Parents, prior: float) -> NetworkTable:
    if math.prod(cases.sizes[[*parents, child]].tolist()) > limits.array_cells:
        raise LimitError(f"the table of {cases.names[child]} is past plates.limits.array_cells")
    counts = cases.counts((*parents, child))
    weights = counts + prior / counts.size
    weights[~weights.any(axis=-1)] = 1  # a combination of parents that was never seen
    names = tuple(cases.names[parent] for parent in parents)
    return NetworkTable(cases.names[child], names, weights / weights.sum(axis=-1, keepdims=True))
