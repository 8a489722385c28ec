"""The posterior of one variable in each of many new rows, none of which informs another."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import repeat
from operator import methodcaller
from typing import Any

import numpy as np

from plates.answers.distributions.draws import EndToEnd
from plates.answers.distributions.laws import Finite, Law, Mixture
from plates.answers.posterior import SINGLE, Posterior
from plates.answers.results import Basis
from plates.data.binding.assembly import chain_plates
from plates.data.binding.new_rows import closed_sizes, extend
from plates.data.bound import Values
from plates.data.reading.read import read_table
from plates.data.reading.table import Table
from plates.data.streaming.independence import coupling
from plates.density.held import cells
from plates.errors import ImpossibleEvidence, NoExactRoute, NotConverged, QueryError
from plates.evaluation.elements import picks
from plates.evaluation.problem import Problem
from plates.language.diagnostics import suggestion
from plates.language.program import Program
from plates.methods.exact.laws import Posteriors
from plates.methods.exact.method import Exact
from plates.methods.exact.network import NetworkMethod
from plates.methods.method import EXACT, Options
from plates.methods.registry import network_first, solve
from plates.methods.targets.asked_rows import asked_rows
from plates.methods.targets.evidence import describe_given
from plates.methods.targets.target import Target, variable_target
from plates.queries.compiled import CompiledModel
from plates.queries.predict.at_once import at_once
from plates.queries.predict.growing import require_same_story
from plates.queries.predict.lowerings import JoinedLowering, PrivateCopies
from plates.queries.predict.training import as_trained, grown_axes
from plates.queries.request import Request
from plates.runtime.arrays import Array
from plates.runtime.progress import progress


def require_target(program: Program, name: str) -> None:
    declaration = program.declarations.get(name)
    if declaration is None or not (declaration.random or declaration.role == "let"):
        askable = [key for key, item in program.declarations.items() if item.random or item.role == "let"]
        hint = suggestion(name, askable) or "name one of the model's variables"
        raise QueryError(f"there is no variable {name} to predict: {hint}")
    if program.plates and not program.declarations[name].plates:
        raise QueryError(f"{name} is outside the plates, so it is the same for every row: ask for P({name})")


def predict(model: CompiledModel, name: str, rows: Any, options: Options) -> Posterior:
    require_target(model.program, name)
    table = read_table(rows)

    def given() -> str:
        return describe_given(model.bound, ["each new row"])

    def from_tables(network: NetworkMethod) -> Posterior | None:
        if name not in network.tables.numbers or not model.case_reader.listed:
            return None
        return network.predict(
            name, model.case_reader.columns(table, name), table.length, Basis("exact", given)
        )

    return network_first(
        EXACT if options.method == "auto" else options,  # what is too large for the tables is refused at once
        Request(model, (), None, options).network,
        from_tables,
        lambda: _with_rows_added(model, name, table, options, given),
    )


def _with_rows_added(
    model: CompiledModel, name: str, table: Table, options: Options, given: Callable[[], str]
) -> Posterior:
    bound, positions, replaced = extend(model.bound, name, table)
    if bound.steps and not model.bound.steps:  # the new dates chose the step, so the answer must name it
        given = partial(describe_given, model.bound, [*bound.remarks, "each new row"])
    if model.program.plates:
        bound = as_trained(model.bound, bound, replaced, name)
    extended = model.with_bound(bound)
    problem = extended.problem()
    target = variable_target(problem.bound, name, positions)
    plates = bound.program.declarations[name].plates
    if grown_axes(model.bound, bound):
        require_same_story(model.problem(), problem)
    if len(plates) == 1 and bound.program.plates[plates[0]].size not in bound.labels:
        from_zero = replace(target.elements, labels=lambda: {plates[0]: np.arange(len(positions))})
        target = replace(target, elements=from_zero)
    if found := at_once(model.problem(), problem, target, options, given):
        return found
    new = NewRows(problem, target, table.length)
    if new.shared and new.in_chain and model.problem().observed:
        # The new sequence stands alone, so the old data must be carried over to it.
        lower = partial(JoinedLowering, old=model.problem(), shared=new.shared, local=new.local)
        return _exactly_or_else(
            options,
            lambda: _exact(target, Posteriors(problem, [(target,)], lower=lower).laws()[0], given),
            lambda: _new_sequence(new, model.problem(), options, given),
        )
    if new.shared and new.informative and new.target_is_read and options.method in ("auto", "exact"):
        private = partial(PrivateCopies, old=model.problem(), shared=new.shared, local=new.rows)
        with suppress(NoExactRoute, ImpossibleEvidence):  # taken row by row, the one at fault is named
            return _exact(
                target, Posteriors(new.without(old=True), [(target,)], lower=private).laws()[0], given
            )
    if not new.shared or not new.informative:
        return solve(problem, options, given, lambda method: method.posteriors([(target,)]))[0]
    return _exactly_or_else(
        options,
        lambda: _row_by_row(new, options, given),
        lambda: _reweighted_rows(new, model.problem(), options, given),
    )


def _exact(target: Target, law: Law, given: Callable[[], str]) -> Posterior:
    return Posterior((target.text,), law, Basis("exact", given), target.elements)


def _exactly_or_else(
    options: Options, exactly: Callable[[], Posterior], approximately: Callable[[], Posterior]
) -> Posterior:
    if options.method == "auto":
        with suppress(NoExactRoute):
            return exactly()
    return exactly() if options.method == "exact" else approximately()


class NewRows:
    """How new rows stand to the rest of an extended model."""

    def __init__(self, problem: Problem, target: Target, count: int) -> None:
        assert target.declaration is not None
        self.problem, self.target = problem, target
        bound, plates = problem.bound, target.declaration.plates
        program, name = bound.program, target.declaration.name
        relevant = problem.relevant([name])
        chains = chain_plates(program).intersection(plates)
        self.in_chain = bool(chains)
        if chains:  # a new sequence is new in the plates around it too
            closed = closed_sizes(program)
            outer = plates[: max(map(plates.index, chains))]
            fresh = chains | {plate for plate in outer if program.plates[plate].size not in closed}
            self.local = {item.name for item in relevant if fresh.intersection(item.plates)}
        else:
            if target.frame.count > count:  # each row holds a whole inner plate, as a wide table's does
                plates = plates[:-1]
            self.local = {item.name for item in relevant if item.plates[: len(plates)] == plates}
        random = [item for item in relevant if item.random]
        local = [item for item in random if item.name in self.local and item.plates[: len(plates)] == plates]
        self.shared = [
            item.name for item in random if item.name not in self.local and not problem.complete(item.name)
        ]
        self.target_is_read = target.declaration.random and any(
            name in problem.parents(item.name) for item in local
        )
        row_of = np.full(bound.domain(plates).count, -1)
        outer_at = bound.domain(plates).locate([target.frame.coordinate(plate) for plate in plates])[0]
        self.row_of_target = (
            np.cumsum(np.diff(np.broadcast_to(outer_at, target.frame.count), prepend=-1) != 0) - 1
        )
        row_of[outer_at] = self.row_of_target
        # For each variable and factor inside the target's plate, the new row that each element is in, or -1.
        self.rows: dict[str, Array] = {}
        factors = [
            item for item in relevant if item.role == "factor" and item.plates[: len(plates)] == plates
        ]
        for item in (*local, *factors):
            domain = bound.domain(item.plates)
            self.rows[item.name] = row_of[
                bound.domain(plates).locate([domain.coordinate(p) for p in plates])[0]
            ]
        self.informative = bool(factors) or any(
            (self._rows_with_data(item.name) >= 0).any() for item in local
        )
        self.informative &= not self.in_chain  # the rows of a chain are one sequence

    def _rows_with_data(self, name: str) -> Array:
        values = self.problem.bound.values.get(name)
        if values is None:
            return self.rows[name][:0]
        return self.rows[name] if values.at is None else self.rows[name][values.at]

    def singles(self) -> list[tuple[int, Target]]:
        """Each element of the target, with its row."""
        rows, frame = self.row_of_target.tolist(), self.target.frame
        return [
            (row, replace(self.target, frame=frame.narrow(place), elements=SINGLE))
            for place, row in enumerate(rows)
        ]

    @cached_property
    def _apart(self) -> bool:
        """Whether they are elements of one plate, and read nothing of each other."""
        plates = self.target.frame.domain.plates
        return len(plates) == 1 and not coupling(self.problem.bound.program, plates)

    @property
    def are_classified(self) -> bool:
        """Whether the target is one finite variable in each of such rows, which come in order."""
        item = self.target.declaration
        finite = item is not None and item.random and item.type.has_states and not item.type.shape
        return finite and self._apart and picks.rising(picks.as_array(self.target.frame.at))

    def alone(self, row: int, single: Target) -> tuple[Problem, Target]:
        """With no other row, old or new."""
        if self._apart and (asked := asked_rows(self.problem, [(single,)])):
            return asked.problem, asked.groups[0][0]
        return self.without(old=True, others=row), single

    def grows(self, old: Problem) -> bool:
        """Whether the rows add elements to a shared unknown, as a label not seen before does."""
        return any(
            name not in old.declarations or cells(old, name) != cells(self.problem, name)
            for name in self.shared
        )

    def without(self, old: bool = False, others: int | None = None) -> Problem:
        """The problem without the `old` rows, and without the new rows other than this one (-1 for them all).

        Their elements are set, as by `do`, to no effect.
        """
        bound, values, dropped = self.problem.bound, dict(self.problem.bound.values), {}
        for name, rows in self.rows.items():
            dropped[name] = np.flatnonzero(np.where(rows < 0, old, others is not None and rows != others))
            if not bound.program.declarations[name].random:
                continue
            data, type_ = values.get(name), bound.program.declarations[name].type
            known = np.zeros(0, int) if data is None else np.arange(len(rows)) if data.at is None else data.at
            at = np.union1d(known, dropped[name])
            first = type_.states[0] if type_.states and not type_.named else 0
            array = np.full((len(at), *bound.shape(name)), first, int if type_.discrete else float)
            if data is not None:
                array = array.astype(np.result_type(array, data.array))
                array[picks.find(at, known)[0]] = data.array
            values[name] = Values(array, None if len(at) == len(rows) else at)
        return Problem(replace(bound, values=values), self.problem.graph, self.problem.conditions, dropped)


def _row_by_row(new: NewRows, options: Options, given: Callable[[], str]) -> Posterior:
    """Rows whose data bears on shared unknowns, and so would bear on each other if taken together."""
    laws = []
    for row, single in new.singles():
        try:
            laws += Exact(new.without(others=row), options, given).laws([(single,)])
        except ImpossibleEvidence as error:
            raise ImpossibleEvidence(f"row {row + 1}: {error}") from None
    return _exact(new.target, _end_to_end(laws), given)


def _reweighted_rows(new: NewRows, old: Problem, options: Options, given: Callable[[], str]) -> Posterior:
    """A row that reweighting cannot serve is solved together with the old data."""
    from plates.queries.predict.reweighting import Prediction, Reweighting

    shared = Reweighting(new.without(others=-1) if new.grows(old) else old, new.shared, options, given)
    found, basis, singles = [], shared.basis, new.singles()
    factored = not new.local.isdisjoint(new.problem.undirected)
    classes = (
        shared.classify(new.problem, new.target) if new.are_classified and not factored else repeat(None)
    )
    with progress("predicting", len(singles)) as bar:
        for (row, single), classified in zip(singles, classes, strict=False):
            bar.advance()
            if classified:
                found.append(classified)
                continue
            if not factored:
                with suppress(NoExactRoute, NotConverged):
                    found.append(shared.predict(*new.alone(row, single), new.local))
                    continue
            ask = methodcaller("posteriors", [(single,)])
            (alone,) = solve(new.without(others=row), options, given, ask)
            ess = np.inf if alone.ess is None else float(np.min(alone.ess))
            found.append(Prediction(alone.law, np.asarray(alone.error)[None], ess))
            note = f"some rows were solved with the old data, by {alone.method}"
            basis = replace(basis, notes=tuple(dict.fromkeys((*basis.notes, *alone.notes, note))))
    law = _end_to_end([one.law for one in found])
    answer = Posterior((new.target.text,), law, basis, new.target.elements)
    errors = [one.error for one in found]
    if len({error.shape for error in errors}) > 1:
        errors = [error.max(keepdims=True).ravel() for error in errors]
    answer.error = answer.shaped(np.concatenate(errors))
    answer.ess = answer.shaped(np.array([one.ess for one in found]))
    return answer


def _new_sequence(new: NewRows, old: Problem, options: Options, given: Callable[[], str]) -> Posterior:
    from plates.queries.predict.reweighting import Reweighting

    if new.grows(old):
        raise QueryError(f"the new sequence adds elements to {', '.join(new.shared)}: add it to the data")
    shared = Reweighting(old, new.shared, options, given)
    found = shared.predict(new.problem, new.target, new.local)
    answer = Posterior((new.target.text,), found.law, shared.basis, new.target.elements)
    answer.error, answer.ess = answer.shaped(found.error), found.ess
    return answer


def _end_to_end(laws: list[Law]) -> Law:
    """The laws of single elements, as that of them all."""
    finite = [law for law in laws if isinstance(law, Finite)]
    if len(finite) == len(laws) and all(list(law.states[0]) == list(finite[0].states[0]) for law in finite):
        return Finite(np.concatenate([law.probs for law in finite]), finite[0].states)
    formulas = [law.formula for law in laws if law.formula]
    if len(formulas) < len(laws):
        return EndToEnd(laws)
    parts = [
        replace(part, at=slice(row, row + 1)) for row, law in enumerate(formulas) for part in law.components
    ]
    return Mixture(parts, (len(laws), *formulas[0].shape[1:]))
