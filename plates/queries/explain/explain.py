"""A query's elimination, written out as a derivation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from plates.answers.derivation import Derivation
from plates.errors import NoExactRoute, QueryError
from plates.evaluation.mentions import sources
from plates.language.diagnostics import suggestion
from plates.language.program import Question
from plates.methods.exact.laws import Posteriors
from plates.methods.exact.network import NetworkMethod
from plates.methods.method import EXACT
from plates.methods.registry import network_first
from plates.methods.targets.target import joint_states, target_of, together, variable_target
from plates.queries.compiled import CompiledModel
from plates.queries.explain.network import derive
from plates.queries.explain.plated import follows, plated_derivation
from plates.queries.explain.unrolled import unrolled_derivation
from plates.queries.request import Request


def explain(
    model: CompiledModel, question: Question, given: Mapping[str, Any] | None, order: Sequence[str]
) -> Derivation:
    kind = question.kind
    if not kind.explained or question.rows or (kind.star and not question.targets):
        raise QueryError(
            "explain derives the posterior of some variables, or log_z or log_evidence, as in P(a | b = yes)"
        )
    model = model.prior if kind.data == "inputs" else model
    model.require_one_case()
    random = [name for name, item in model.program.declarations.items() if item.random]
    for name in order:
        if name not in random:
            hint = suggestion(name, random) or "check the model"
            raise QueryError(f"the order names {name}, which is no random variable: {hint}")
    if len(set(order)) < len(order):
        raise QueryError("the order names a variable twice")
    read = sources(model.program, [term.expression for term in question.targets])
    asked = [name for name in read if model.program.declarations[name].random]
    request = Request(model, question.given, given, EXACT)
    return network_first(
        EXACT,
        request.network,
        lambda network: _from_tables(network, question, asked, order),
        lambda: _from_plan(request, question, asked, order),
    )


def _from_tables(
    method: NetworkMethod, question: Question, asked: list[str], order: Sequence[str]
) -> Derivation:
    tables = method.tables
    targets, first = ([tables.numbers[name] for name in names] for names in (asked, order))
    names = tables.factor_names + ["evidence"] * len(method.extra)
    found = derive(method.network, targets, method.evidence, method.extra, first, tables.states, names)
    unsaid = (
        item.text
        for item in question.given
        if item.subject.text not in found.evidence or item.kind != "value"
    )
    return replace(found, given=tuple(unsaid))


def _from_plan(request: Request, question: Question, asked: list[str], order: Sequence[str]) -> Derivation:
    problem, bound = request.problem, request.model.bound
    targets = tuple(target_of(problem.bound, term) for term in question.targets)
    groups = (
        [together(targets)] if len(targets) > 1 and joint_states(targets) else [(one,) for one in targets]
    )
    try:
        solved = Posteriors(problem, groups, order=order)
    except NoExactRoute:
        if not (question.event or question.kind.takes == "numbers"):
            raise
        # An event or an expectation of continuous variables is read from their own posteriors.
        targets = tuple(variable_target(problem.bound, name) for name in asked)
        solved = Posteriors(problem, [(target,) for target in targets], order=order)
    observed = [
        f"the data on {name}" if name in solved.lowering.variables else name
        for name in bound.values
        if bound.program.declarations[name].random
    ]
    if follows(solved, order):
        found = plated_derivation(solved, targets, request.described())
    else:
        found = unrolled_derivation(problem, targets, order)
    return replace(found, given=(*observed, *(item.text for item in request.evidence)))
