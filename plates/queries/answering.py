"""From a checked question to its answer, with one function for each kind of query."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from plates.answers.display.numbers import are_many_shares
from plates.answers.distributions.laws import Finite
from plates.answers.posterior import Posterior
from plates.answers.results import Answer, Assignment, Basis, Estimate, Estimates, Marginals
from plates.data.bound import Bound
from plates.errors import Improper, NoExactRoute, NotConverged, QueryError
from plates.evaluation.mentions import mentioned, sources
from plates.evaluation.problem import Problem
from plates.graph.independence import independent
from plates.language.program import Evidence, QueryTerm, Question, Reference
from plates.language.syntax import Conditional, Operation
from plates.methods.exact.bins import Bins
from plates.methods.exact.method import Exact
from plates.methods.method import EXACT, Method, Options
from plates.methods.registry import log_total, network_first, proper
from plates.methods.targets.elementwise import each_element
from plates.methods.targets.target import (
    Group,
    Target,
    as_vector,
    as_written,
    joint_states,
    target_of,
    together,
    variable_target,
)
from plates.queries.compiled import CompiledModel
from plates.queries.networks.conditional import conditional
from plates.queries.networks.information import information
from plates.queries.networks.sensitivity import sensitivity
from plates.queries.request import Request
from plates.queries.tables import element_tables, labelled
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget

_BRIEF_WORK, _BRIEF_NODES = 2**29, 30_000  # cells, and unrolled nodes: each a second or two


def answer(
    model: CompiledModel, question: Question, given: Mapping[str, Any] | None, options: Options
) -> Any:
    work, data = ANSWERS[question.query.kind], question.kind.data
    if data == "none":
        return work(Request(model, question.given, given, options), question)
    if data == "inputs":
        model = model.prior
    elif data == "all cases" and not question.given and not given:
        model = model.all_cases()
    model.require_one_case()
    if question.query.kind == "log_evidence" and not question.given and not given:
        _require_evidence(model)
    request = Request(model, question.given, given, options)
    if question.rows:
        return conditional(request, question, lambda row: answer(model, row, given, options))
    return network_first(
        options, request.network, lambda network: network.answer(question), lambda: work(request, question)
    )


def _require_evidence(model: CompiledModel) -> None:
    """Factors count in Z as well, so data that is written into them would cancel. A finite network has none."""
    declarations = model.program.declarations
    if model.bound.stream or any(declarations[name].random for name in model.bound.values):
        return
    factors = [item.value for item in declarations.values() if item.role == "factor" and item.value]
    read = (declarations[name] for name in sources(model.program, factors))
    if any(item.role == "input" or (item.random and not item.type.discrete) for item in read):
        raise QueryError(
            "nothing is observed, and factors are no evidence, as the joint is divided by Z: "
            "if the data is in the factors, ask for log_z()"
        )


def _posterior(request: Request, question: Question) -> Posterior | Marginals | Estimate | Estimates:
    """Finite variables have a joint table and Gaussian numbers a joint normal; others give their marginals."""
    if question.event:
        return _probability(request, question)
    problem = request.problem
    if not question.targets:
        found = _marginals(
            request, question, [variable_target(problem.bound, n) for n in _unobserved(problem)]
        )
        # Each apart, lest one with no closed form cost the others theirs.
        for name in _binning_lets(request.model.bound, problem):
            with suppress(QueryError):
                found.update(_marginals(request, question, [variable_target(problem.bound, name)]))
        return found
    targets = tuple(target_of(problem.bound, term) for term in question.targets)
    if len(targets) == 1 or joint_states(targets):
        group = targets if len(targets) == 1 else together(targets)
        return _solved(request, [group])[0]
    reals = all(target.type.kind == "real" and not target.type.shape for target in targets)
    if reals and request.options.method in ("auto", "exact"):
        try:
            return Exact(problem, request.options, request.described).posteriors([(as_vector(targets),)])[0]
        except QueryError:
            pass  # the marginals report any fault that is not just the lack of a joint form
    return _marginals(request, question, targets)


def _solved(request: Request, groups: Sequence[Group]) -> list[Posterior]:
    posteriors = request.solve(lambda method: method.posteriors(groups), one_mode="if huge")
    for found, (target, *_) in zip(posteriors, groups, strict=True):
        shown = as_written(request.problem.bound, target)
        if shown is not target and isinstance(law := found.law, Finite):
            probs = law.probs.reshape(shown.frame.count, -1, *law.probs.shape[1:])
            found.law, found.elements = Finite(probs, law.states), shown.elements
    return posteriors


def _marginals(request: Request, question: Question, targets: Sequence[Target]) -> Marginals:
    if not targets:  # there is nothing to report, unless the evidence is impossible
        request.solve(lambda method: method.draws((), 1))
        return Marginals({}, question.text, Basis("exact", request.described))
    posteriors = _solved(request, [(target,) for target in targets])
    found = {target.text: posterior for target, posterior in zip(targets, posteriors, strict=True)}
    return Marginals(found, question.text, posteriors[0].basis)


def _probability(request: Request, question: Question) -> Estimate | Estimates:
    event, *others = question.targets
    if others:
        conditions = tuple(term.expression for term in question.targets)
        event = replace(event, expression=Operation(conditions, ("and",) * len(others)))
    return _estimate(request, question, event, lambda method, target: method.probability(target))


def _expectation(request: Request, question: Question) -> Estimate | Estimates:
    return _estimate(
        request, question, question.targets[0], lambda method, target: method.expectation(target)
    )


def _estimate(
    request: Request,
    question: Question,
    term: QueryTerm,
    ask: Callable[[Method, Target], Estimate | Estimates],
) -> Estimate | Estimates:
    target = target_of(request.problem.bound, term)
    found = request.solve(lambda method: ask(method, target), one_mode="if huge")
    found.name = question.text
    if isinstance(found, Estimates):
        found.elements = as_written(request.problem.bound, target).elements
    return found


def _map(request: Request, question: Question) -> Assignment:
    bound = request.problem.bound
    targets = [target_of(bound, term) for term in question.targets] or [
        variable_target(bound, name)
        for name in _unobserved(request.problem)
        if not _is_missing_data(bound, name)
    ]
    (arrays, log, basis), method = request.solve(lambda own: (own.best(targets), own), one_mode="if large")
    if method.improvable and request.options.method == "auto":
        from plates.methods.mcmc.maximum.method import annealed

        arrays, log, basis = annealed(request.problem, targets, (arrays, log, basis), request.options)
    try:
        if basis.method == "exact" and "gap" not in basis.diagnostics:
            log -= _log_normaliser(request)
        else:  # what is too wide to maximise by elimination is not worth a long wait for Z, nor an estimate
            log -= _log_normaliser(request, Budget.from_limits().within(_BRIEF_WORK, _BRIEF_NODES))
    except QueryError as error:
        if basis.method == "exact" and not isinstance(error, NoExactRoute | NotConverged):
            raise
        basis = basis.noting("log_prob is not divided by Z, which is out of reach")
    values = {
        target.text: _as_states(bound, target, array) for target, array in zip(targets, arrays, strict=True)
    }
    targets = [as_written(bound, target) for target in targets]
    found = Assignment(values, float(log), question.text, basis, lambda: element_tables(targets, values))
    found.axes = {
        own.text: _axes(own)
        for own in targets
        if own.type.kind == "simplex" and are_many_shares(values[own.text])
    }
    return found


def _axes(target: Target) -> list[Any]:
    elements = target.elements
    plates = [elements.listed()] if len(elements.shape) == 1 else [None] * len(elements.shape)
    cells = elements.cells()
    return [*plates, *(cells[n] if cells else None for n in range(len(target.type.shape)))]


def _log_z(request: Request, question: Question) -> Estimate:
    problem = request.problem
    if request.options.method in ("auto", "importance") and problem.bound.program.guides:
        from plates.methods.variational.gradients.importance import evidence_by_row

        total = evidence_by_row(problem, request.options, request.described)
    else:
        total = None
    total = log_total(problem, request.options, request.described) if total is None else total
    return Estimate(total, question.text, total.basis, total.error)


def _log_evidence(request: Request, question: Question) -> Estimate:
    if flat := [item.name for item in request.problem.relevant() if item.improper]:
        raise Improper(
            f"the evidence is not defined, since {flat[0]} ~ Flat() has no normaliser: "
            "use a proper prior, or compare models by loo()"
        )
    total, log_z = _log_z(request, question), _log_normaliser(request)
    basis = total.basis if log_z.method == "exact" else replace(log_z.basis, given=request.described)
    return Estimate(total - log_z, question.text, basis, float(np.hypot(total.error, log_z.error)))


def _loo(request: Request, question: Question) -> Answer:
    from plates.queries.checking.loo import loo

    return loo(request, question)


def _independent(request: Request, question: Question) -> bool:
    first, second = (set(mentioned(term.expression)[:1]) for term in question.targets)
    known = set()
    for item in request.evidence:
        node = item.subject.expression
        if item.kind not in ("value", "condition") or not isinstance(node, Reference) or node.indices:
            raise QueryError(f"independent takes whole variables after the bar, not {item.text}")
        known.add(node.name)
    return independent(request.model.graph, first, second, known)


# One for each row of `QUERY_KINDS`.
ANSWERS: dict[str, Callable[[Request, Question], Any]] = {
    "P": _posterior,
    "E": _expectation,
    "map": _map,
    "log_evidence": _log_evidence,
    "log_z": _log_z,
    "loo": _loo,
    "independent": _independent,
    "information": information,
    "sensitivity": sensitivity,
}


def _log_normaliser(request: Request, budget: Budget | None = None) -> Estimate:
    """log Z with the inputs and interventions, but nothing observed. Given a `budget`, only by elimination."""
    if not request.problem.undirected:
        return Estimate(0.0)
    declarations = request.model.program.declarations

    def is_setting(item: Evidence) -> bool:
        if item.kind == "value":
            return declarations[mentioned(item.subject.expression)[0]].role == "input"
        return item.kind == "do"

    prior = request.model.prior.problem(list(filter(is_setting, request.evidence)))
    if budget:
        total = Exact(proper(prior), EXACT, request.described).log_total(budget)
    else:
        # A bound less another bound would be no bound.
        options = EXACT if request.options.method == "variational" else request.options
        total = log_total(prior, options, request.described)
    if total == -np.inf:
        raise QueryError(
            "the factors give every assignment a weight of zero, so the model is no distribution"
        )
    return total


def _unobserved(problem: Problem) -> list[str]:
    """The random variables that lack data at some element. A censored one may have become a `let`."""
    return [
        name
        for name, item in problem.declarations.items()
        if getattr(item.statement, "role", "") in ("latent", "observed")
        and not (item.implicit or problem.complete(name))
    ]


def _binning_lets(bound: Bound, problem: Problem) -> Iterator[str]:
    """Those that, as written, tell between which limits a continuous unknown lies."""
    declarations = bound.program.declarations
    continuous = {
        n for n, own in declarations.items() if own.random and not (own.type.discrete or problem.complete(n))
    }
    for name, item in declarations.items() if continuous else ():
        if (
            item.role == "let"
            and not item.implicit
            and (item.type.discrete or isinstance(item.value, Conditional))
        ):
            bins = Bins.of(bound, each_element(item))
            if bins and not continuous.isdisjoint(sources(bound.program, [bins.quantity])):
                yield name


def _is_missing_data(bound: Bound, name: str) -> bool:
    """Whether `map(*)` sums it out. A `var` with no data at all, such as a CRF's tags, is what is sought."""
    item = bound.program.declarations[name]
    return (
        bool(item.plates)
        and item.role == "observed"
        and (item.distribution is not None or name in bound.values)
    )


def _as_states(bound: Bound, target: Target, array: Array) -> Any:
    array = labelled(bound, target.type, array).reshape(target.elements.shape + array.shape[1:])
    return array if array.ndim else array.item()
