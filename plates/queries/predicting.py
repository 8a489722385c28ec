"""The posterior of one variable in each of many new rows, none of which informs another."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from plates.answers.laws import Finite, Law, Mixture
from plates.answers.posterior import Elements, Posterior
from plates.answers.results import Basis
from plates.arrays import Array
from plates.data.bound import Bound, Values
from plates.data.rows import case_columns, extend
from plates.data.tables import read_table
from plates.errors import ImpossibleEvidence, NoExactRoute, QueryError
from plates.evaluation import picks
from plates.factors.problem import Problem
from plates.language.diagnostics import suggestion
from plates.queries.evidence import describe_given
from plates.queries.exact import Exact
from plates.queries.route import Options
from plates.queries.routes import solve
from plates.queries.subject import Subject
from plates.queries.targets import Target, variable_target


def predict(subject: Subject, name: str, rows: Any, options: Options) -> Posterior:
    program = subject.program
    askable = [key for key, item in program.declarations.items() if item.random or item.role == "let"]
    if name not in askable:
        hint = suggestion(name, askable) or "name one of the model's variables"
        raise QueryError(f"there is no variable {name} to predict: {hint}")
    if program.plates and not program.declarations[name].plates:
        raise QueryError(f"{name} is outside the plates, so it is the same for every row: ask for P({name})")
    table, finite = read_table(rows), subject.prior.finite

    def given() -> str:
        return describe_given(subject.bound, ["each new row"]) if program.plates else "each row"

    if finite and name in finite.numbers and options.method in ("auto", "exact"):
        listed = all(program.declarations[key].type.kind != "int" for key in finite.names)
        if listed and not any(item.role == "input" for item in program.declarations.values()):
            columns = {finite.numbers[key]: codes for key, codes in case_columns(program, table).items()}
            probs = finite.network.joint_rows(finite.numbers[name], columns, {}, count=table.length)
            law = Finite(probs, (finite.states[finite.numbers[name]],))
            return Posterior((name,), law, Basis("exact", given), Elements((table.length,)))
    bound, positions = extend(subject.bound, name, table)
    extended = Subject(bound)
    problem, target = extended.problem(), variable_target(bound, name, positions)
    new = NewRows(problem, subject.bound, target)
    if not new.shared or not new.informative:
        return solve(problem, options, given, lambda route: route.posteriors([(target,)]))[0]
    return _row_by_row(new, options, given)


class NewRows:
    """How new rows stand to the rest of an extended model."""

    def __init__(self, problem: Problem, old: Bound, target: Target) -> None:
        assert target.declaration is not None
        self.problem, self.target = problem, target
        bound, plates = problem.bound, target.declaration.plates
        self.positions = picks.as_array(target.frame.at, target.frame.count)
        random = [item for item in problem.relevant([target.declaration.name]) if item.random]
        local = [item for item in random if item.plates[: len(plates)] == plates]
        self.shared = [item.name for item in random if item not in local and not problem.complete(item.name)]
        row_of = np.full(bound.domain(plates).count, -1)
        row_of[self.positions] = np.arange(len(self.positions))
        # For each variable inside the target's plate, the new row that each element is in, or -1.
        self.rows: dict[str, Array] = {}
        for item in local:
            domain = bound.domain(item.plates)
            self.rows[item.name] = row_of[bound.domain(plates).locate([domain.coordinate(p) for p in plates])[0]]
        self.informative = any((self._rows_with_data(name) >= 0).any() for name in self.rows)
        self.in_chain = any(parent.lags for item in local for parent in item.parents)
        if self.in_chain and self.shared and any(old.program.declarations[name].random for name in old.values):
            raise QueryError(
                f"predict cannot yet carry what the data says of {', '.join(self.shared)} over to a new sequence: "
                "put the chain inside a plate of sequences and add the new one to the data"
            )
        self.informative &= not self.in_chain  # the rows of a chain are one sequence

    def _rows_with_data(self, name: str) -> Array:
        values = self.problem.bound.values.get(name)
        if values is None:
            return self.rows[name][:0]
        return self.rows[name] if values.at is None else self.rows[name][values.at]

    def alone(self, row: int) -> Problem:
        """The problem in which no other new row counts: their elements are set, as by `do`, to no effect."""
        bound, values, others = self.problem.bound, dict(self.problem.bound.values), {}
        for name, rows in self.rows.items():
            others[name] = np.flatnonzero((rows >= 0) & (rows != row))
            old, type_ = values.get(name), bound.program.declarations[name].type
            old_at = np.zeros(0, int) if old is None else np.arange(len(rows)) if old.at is None else old.at
            at = np.union1d(old_at, others[name])
            first = type_.states[0] if type_.states and not type_.named else 0
            array = np.full((len(at), *bound.shape(name)), first, int if type_.discrete else float)
            if old is not None:
                array = array.astype(np.result_type(array, old.array))
                array[picks.find(at, old_at)[0]] = old.array
            values[name] = Values(array, None if len(at) == len(rows) else at)
        return Problem(replace(bound, values=values), self.problem.graph, (), others)


def _row_by_row(new: NewRows, options: Options, given: Callable[[], str]) -> Posterior:
    """Rows whose data bears on shared unknowns, and so would bear on each other if taken together."""
    target, laws = new.target, []
    if options.method not in ("auto", "exact"):
        raise NoExactRoute("these rows bear on shared unknowns, and can only be predicted exactly", tuple(new.shared))
    for row, single in enumerate(replace(target, frame=target.frame.narrow(row)) for row in range(len(new.positions))):
        try:
            laws += Exact(new.alone(row), options, given).laws([(single,)])
        except ImpossibleEvidence as error:
            raise ImpossibleEvidence(f"row {row + 1}: {error}") from None
    return Posterior((target.text,), _end_to_end(laws), Basis("exact", given), target.elements)


def _end_to_end(laws: list[Law]) -> Law:
    """The laws of single elements, as that of them all."""
    finite = [law for law in laws if isinstance(law, Finite)]
    if len(finite) == len(laws) and all(list(law.states[0]) == list(finite[0].states[0]) for law in finite):
        return Finite(np.concatenate([law.probs for law in finite]), finite[0].states)
    formulas = [law.formula for law in laws if law.formula]
    if len(formulas) < len(laws):
        raise QueryError("the rows' predictions range over different states: predict them separately")
    parts = [replace(part, at=slice(row, row + 1)) for row, law in enumerate(formulas) for part in law.components]
    return Mixture(parts, (len(laws), *formulas[0].shape[1:]))
