"""The first and quickest method: a finite model without plates, answered straight from its tables.

It takes a question whole, so that it needs neither a `Problem` nor the factor graph. Each operation gives None for
what it must leave to the other methods.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from plates.answers.distributions.laws import Finite
from plates.answers.posterior import Elements, Posterior
from plates.answers.results import Assignment, Basis, Estimate, Marginals
from plates.data.bound import Bound
from plates.errors import TooLarge
from plates.evaluation.values import check_cells
from plates.exact.network.structure import Potential
from plates.language.program import Evidence, Question
from plates.language.syntax import Number
from plates.methods.exact.network_tables import NetworkTables
from plates.methods.targets.evidence import condition_of, describe_given
from plates.runtime.arrays import Array


class NetworkMethod:
    """`evidence` maps variables to states by their numbers, and `extra` holds the other evidence as factors."""

    basis: Basis  # set by `take`

    def __init__(self, tables: NetworkTables) -> None:
        self.tables, self.network, self.evidence = tables, tables.network, tables.data.copy()
        self.extra: tuple[Potential, ...] = ()
        self.settings: dict[int, int] = {}  # the states that `do` gives

    def take(self, written: Sequence[Evidence], given: Mapping[str, Any] | None) -> bool:
        """Put in a query's evidence. False if the other methods must interpret it, or explain its fault."""
        tables, evidence, stated = self.tables, self.evidence, dict(given or ())
        try:
            for name, state in stated.items():
                number, codes = tables.codes(name)
                if evidence.setdefault(number, code := codes[state]) != code:
                    return False
        except (KeyError, TypeError):  # no such variable or state, or a value that is no state at all
            return False
        self.basis = Basis("exact", partial(_described, tables.bound, written, stated))
        for item in written:
            if not self._take_item(item, self.settings if item.kind == "do" else evidence):
                return False
        if self.settings:
            self.network = self.network.intervened(self.settings)
        return True

    def _take_item(self, item: Evidence, chosen: dict[int, int]) -> bool:
        tables = self.tables
        if item.kind in ("condition", "likelihood"):
            lowering, faults = tables.lowering, len(tables.lowering.faults)
            try:
                self.extra += tuple(tables.potentials_of(condition_of(lowering.problem.bound, item)))
            except TooLarge:
                return False
            return len(lowering.faults) == faults
        number = tables.number(item.subject.expression)
        if number is None or not isinstance(item.value, Number) or (item.kind == "do" and tables.data):
            return False
        code = tables.code_of(number, item.value.value)
        return code is not None and chosen.setdefault(number, code) == code

    def answer(self, question: Question) -> Any:
        """For a question that names only variables, each once."""
        work, targets = self._ANSWERS.get(question.query.kind), []
        for term in question.targets:
            number = self.tables.number(term.expression)
            if number is None:
                return None
            targets.append(number)
        return work(self, question, targets) if work and len(set(targets)) == len(targets) else None

    def _posterior(self, question: Question, targets: list[int]) -> Posterior | Marginals:
        states, evidence, basis = self.tables.states, self.evidence, self.basis
        if targets:
            probs = self.network.joint(targets, evidence, self.extra)
            law = Finite(probs[None], [states[number] for number in targets])
            return Posterior(tuple([term.text for term in question.targets]), law, basis)
        each = zip(self.tables.names, states, self.network.marginals(evidence, self.extra), strict=True)
        found = {
            name: Posterior((name,), Finite(probs[None], (own,)), basis)
            for number, (name, own, probs) in enumerate(each)
            if number not in evidence
        }
        return Marginals(found, question.text, basis)

    def _map(self, question: Question, targets: list[int]) -> Assignment:
        codes, log = self.network.best(targets or None, self.evidence, self.extra)
        best = {self.tables.names[number]: self.tables.states[number][code] for number, code in codes.items()}
        log -= self._log_normaliser()
        return Assignment(best, log, question.text, self.basis, lambda: [{k: [v] for k, v in best.items()}])

    def _log_evidence(self, question: Question, _: list[int]) -> Estimate:
        log = self.network.log_sum(self.evidence, self.extra) - self._log_normaliser()
        return Estimate(log, question.text, self.basis)

    def _log_z(self, question: Question, _: list[int]) -> Estimate:
        return Estimate(self.network.log_sum(self.evidence, self.extra), question.text, self.basis)

    def _log_normaliser(self) -> float:
        return self.network.log_sum({}) if self.tables.undirected else 0.0

    _ANSWERS: ClassVar[dict[str, Callable[[NetworkMethod, Question, list[int]], Any]]] = {
        "P": _posterior,
        "map": _map,
        "log_evidence": _log_evidence,
        "log_z": _log_z,
    }

    def draws(
        self, names: Sequence[str], count: int, rng: np.random.Generator
    ) -> tuple[dict[str, Array], Basis] | None:
        tables = self.tables
        if not all(name in tables.numbers for name in names):
            return None
        check_cells(count * len(names) / 8, "the draws")  # one byte each
        columns, drawn = self.network.sample(count, self.evidence, self.extra, rng), {}
        for name in names:
            column, values = columns[tables.numbers[name]], tables.values(tables.numbers[name])
            drawn[name] = column if (values == np.arange(len(values))).all() else values[column]
        constrained = self.evidence or self.extra or tables.undirected
        return drawn, self.basis if constrained else Basis("ancestral", self.basis.given)

    def predict(self, name: str, columns: Mapping[str, Array], count: int, basis: Basis) -> Posterior:
        """A variable's posterior in each of `count` rows, whose columns hold the positions of states."""
        numbers = self.tables.numbers
        rows = {numbers[key]: codes for key, codes in columns.items()}
        probs = self.network.joint_rows(numbers[name], rows, self.evidence, count=count)
        law = Finite(probs, (self.tables.states[numbers[name]],))
        return Posterior((name,), law, basis, Elements((count,)))


def _described(bound: Bound, written: Sequence[Evidence], given: Mapping[str, Any]) -> str:
    stated = [f"{name} = {state}" for name, state in given.items()]
    return describe_given(bound, [*(item.text for item in written), *stated])
