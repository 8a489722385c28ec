"""From a checked question to its answer."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plates.answers.results import Assignment, Estimate, Estimates, Marginals
from plates.data.bound import Bound
from plates.errors import NoExactRoute, QueryError
from plates.evaluation.branches import integer_states
from plates.evaluation.mentions import mentioned
from plates.evaluation.problem import Problem
from plates.graph.independence import independent
from plates.language.program import Evidence, QueryTerm, Question
from plates.language.syntax import Operation
from plates.methods.exact.method import Exact
from plates.methods.exact.network_answers import network_answer
from plates.methods.method import Method, Options
from plates.methods.registry import solve
from plates.methods.targets.evidence import describe_given
from plates.methods.targets.target import Target, as_vector, states_of, target_of, together, variable_target
from plates.queries.compiled import CompiledModel
from plates.queries.tables import element_tables
from plates.runtime.arrays import Array


def answer(
    model: CompiledModel, question: Question, given: Mapping[str, Any] | None, options: Options
) -> Any:
    kind = question.query.kind
    if kind == "independent":
        return _independent(model, question, model.evidence(given))
    if kind == "log_z":
        model = model.prior
    elif kind == "log_evidence" and model.bound.cases is not None and not question.given and not given:
        model = CompiledModel(model.bound.cases)
    model.require_one_case()
    finite = model.finite if options.method in ("auto", "exact") else None
    if finite and (sliced := finite.slice(question.given, given)):
        stated = dict(given or ())

        def described() -> str:
            texts = [item.text for item in question.given] + [
                f"{name} = {state}" for name, state in stated.items()
            ]
            return describe_given(model.bound, texts)

        try:
            if (found := network_answer(finite, question, sliced, described)) is not None:
                return found
        except NoExactRoute:
            if options.method == "exact":
                raise
    return _Asker(model, question, (*question.given, *model.evidence(given)), options).answer()


def _independent(model: CompiledModel, question: Question, more: Sequence[Evidence]) -> bool:
    first, second = (set(mentioned(term.expression)[:1]) for term in question.targets)
    known = set()
    for item in (*question.given, *more):
        target = target_name(model, item.subject)
        if item.kind not in ("value", "condition") or target is None:
            raise QueryError(f"independent takes whole variables after the bar, not {item.text}")
        known.add(target)
    return independent(model.graph, first, second, known)


def target_name(model: CompiledModel, term: QueryTerm) -> str | None:
    name = getattr(term.expression, "name", None)
    return (
        name if name in model.program.declarations and not getattr(term.expression, "indices", ()) else None
    )


class _Asker:
    def __init__(
        self, model: CompiledModel, question: Question, given: tuple[Evidence, ...], options: Options
    ) -> None:
        self.model, self.question, self.given, self.options = model, question, given, options
        self.problem = model.problem(given)
        self.bound = self.problem.bound
        self.described = model.describe(given)

    def _solve(self, ask: Callable[[Method], Any], problem: Problem | None = None) -> Any:
        return solve(problem or self.problem, self.options, self.described, ask)

    def answer(self) -> Any:
        question, kind = self.question, self.question.query.kind
        if kind in ("log_evidence", "log_z"):
            return self._log_total(normalise=kind == "log_evidence")
        if kind == "map":
            return self._best()
        if not question.targets:
            return self._each([variable_target(self.bound, name) for name in unobserved(self.problem)])
        if kind == "P" and not question.event:
            return self._posterior(tuple(target_of(self.bound, term) for term in question.targets))
        first, *others = question.targets
        if others:
            both = Operation(tuple(term.expression for term in question.targets), ("and",) * len(others))
            first = replace(first, expression=both)
        target = target_of(self.bound, first)
        found = self._solve(
            lambda method: method.probability(target) if question.event else method.expectation(target)
        )
        found.name = question.text
        if isinstance(found, Estimates):
            found.elements = target.elements
        return found

    def _each(self, targets: Sequence[Target]) -> Marginals:
        if not targets:
            self._solve(
                lambda method: method.draws((), 1)
            )  # there is nothing to report, unless the evidence is impossible
            return Marginals({}, self.question.text, Exact(self.problem, self.options, self.described).basis)
        posteriors = self._solve(lambda method: method.posteriors([(target,) for target in targets]))
        return Marginals(
            {t.text: found for t, found in zip(targets, posteriors, strict=True)},
            self.question.text,
            posteriors[0].basis,
        )

    def _posterior(self, targets: tuple[Target, ...]) -> Any:
        """Finite variables have a joint table and Gaussian numbers a joint normal; others give their marginals."""
        if len(targets) == 1:
            return self._solve(lambda method: method.posteriors([targets]))[0]
        scalars = not any(target.type.shape for target in targets)
        if scalars and all(target.type.discrete for target in targets):
            group = together(targets)
            return self._solve(lambda method: method.posteriors([group]))[0]
        if (
            scalars
            and self.options.method in ("auto", "exact")
            and all(target.type.kind == "real" for target in targets)
        ):
            try:
                vector = as_vector(targets)
                return Exact(self.problem, self.options, self.described).posteriors([(vector,)])[0]
            except QueryError:
                pass  # the marginals report any fault that is not just the lack of a joint form
        return self._each(targets)

    def _log_z(self, options: Options | None = None) -> Estimate:
        if not self.problem.undirected:
            return Estimate(0.0)
        prior = self.model.prior.problem(
            [item for item in self.given if item.kind == "do" or self._sets_input(item)]
        )
        total = solve(prior, options or self.options, self.described, lambda method: method.log_total())
        if total == -np.inf:
            raise QueryError(
                "the factors give every assignment a weight of zero, so the model is no distribution"
            )
        return total

    def _sets_input(self, item: Evidence) -> bool:
        return (
            item.kind == "value"
            and self.bound.program.declarations[mentioned(item.subject.expression)[0]].role == "input"
        )

    def _log_total(self, normalise: bool) -> Estimate:
        total: Estimate = self._solve(lambda method: method.log_total())
        log_z = self._log_z() if normalise else Estimate(0.0)
        basis = total.basis if log_z.method == "exact" else replace(log_z.basis, given=self.described)
        return Estimate(total - log_z, self.question.text, basis, float(np.hypot(total.error, log_z.error)))

    def _best(self) -> Assignment:
        targets = [target_of(self.bound, term) for term in self.question.targets] or [
            variable_target(self.bound, name)
            for name in unobserved(self.problem)
            if not _is_missing_data(self.bound, name)
        ]
        arrays, log, basis = self._solve(lambda method: method.best(targets))
        try:
            # What is too wide to maximise is far too wide for an estimate of Z.
            log -= self._log_z(None if basis.method == "exact" else Options("exact"))
        except QueryError:
            if basis.method == "exact":
                raise
            basis = replace(
                basis, notes=(*basis.notes, "log_prob is not divided by Z, which is out of reach")
            )
        values = {
            target.text: _as_states(self.bound, target, array)
            for target, array in zip(targets, arrays, strict=True)
        }
        return Assignment(
            values, float(log), self.question.text, basis, lambda: element_tables(targets, values)
        )


def unobserved(problem: Problem) -> list[str]:
    """The random variables that lack data at some element."""
    return [
        name
        for name, item in problem.bound.program.declarations.items()
        if item.random and not problem.complete(name)
    ]


def _is_missing_data(bound: Bound, name: str) -> bool:
    """Whether `map(*)` sums it out. A `var` with no data at all, such as a CRF's tags, is what is sought."""
    item = bound.program.declarations[name]
    return (
        bool(item.plates)
        and item.role == "observed"
        and (item.distribution is not None or name in bound.values)
    )


def _as_states(bound: Bound, target: Target, array: Array) -> Any:
    labels = states_of(bound, target.type)
    if labels is not None and not integer_states(target.type) and tuple(labels) != tuple(range(len(labels))):
        array = np.array(labels, dtype=object if any(isinstance(label, str) for label in labels) else None)[
            array.astype(int)
        ]
    array = array.reshape(target.elements.shape + array.shape[1:])
    return array if array.ndim else array.item()
