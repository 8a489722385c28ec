"""A query's elimination, written out as a derivation."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from plates.answers import derivation
from plates.answers.derivation import Derivation, Term
from plates.answers.laws import Finite, Law
from plates.errors import NoExactRoute, QueryError
from plates.evaluation.mentions import mentioned, through_lets
from plates.evaluation.places import source_text
from plates.exact.chains.finite import FiniteChainStep
from plates.exact.chains.gaussian import GaussianChainStep
from plates.exact.factors.factor import Variable
from plates.exact.steps.conjugate import ConjugateStep
from plates.exact.steps.gaussian import GaussianStep
from plates.exact.steps.outline import Outline
from plates.exact.steps.rewriting import Fuse, Unroll
from plates.exact.steps.step import Step
from plates.exact.steps.table import TableStep
from plates.language.checking.dependencies import reads_of
from plates.language.diagnostics import counted, suggestion
from plates.language.program import Declaration, Program, Question
from plates.methods.exact.laws import Posteriors
from plates.methods.targets.evidence import describe_given
from plates.methods.targets.target import target_of, together, variable_target
from plates.queries.compiled import CompiledModel
from plates.queries.explain.unrolled import unrolled_derivation


def explain(
    model: CompiledModel, question: Question, given: Mapping[str, Any] | None, order: Sequence[str]
) -> Derivation:
    if question.query.kind in ("independent", "map") or (question.query.kind == "P" and not question.targets):
        raise QueryError(
            "explain derives the posterior of some variables, or log_z or log_evidence, as in P(a | b = yes)"
        )
    model = model.prior if question.query.kind == "log_z" else model
    model.require_one_case()
    program = model.program
    random = [name for name, item in program.declarations.items() if item.random]
    for name in order:
        if name not in random:
            raise QueryError(
                f"the order names {name}, which is no random variable: {suggestion(name, random) or 'check the model'}"
            )
    if len(set(order)) < len(order):
        raise QueryError("the order names a variable twice")
    finite = model.finite
    if finite and (sliced := finite.slice(question.given, given)):
        names = through_lets(
            model.program, [name for term in question.targets for name in mentioned(term.expression)]
        )
        targets = [finite.numbers[name] for name in names if name in finite.numbers]
        states = [list(map(str, own)) for own in finite.states]
        factor_names = (
            finite.factor_names
            if sliced.network is finite.network
            else [
                name
                for name, potential in zip(finite.factor_names, finite.potentials, strict=True)
                if any(potential is kept for kept in sliced.network.potentials)
            ]
        )
        padding = [""] * (len(sliced.network.potentials) - len(factor_names)) + ["evidence"] * len(
            sliced.extra
        )
        derived = sliced.network.derive(
            targets,
            sliced.evidence,
            sliced.extra,
            [finite.numbers[name] for name in order],
            states,
            factor_names + padding,
        )
        unsaid = (
            item.text
            for item in question.given
            if item.subject.text not in derived.evidence or item.kind != "value"
        )
        return replace(derived, given=tuple(unsaid))
    evidence = (*question.given, *model.evidence(given))
    problem = model.problem(evidence)
    targets_ = tuple(target_of(problem.bound, term) for term in question.targets)
    discrete = len(targets_) > 1 and all(
        target.type.discrete and not target.type.shape for target in targets_
    )
    try:
        solved = Posteriors(
            problem, [together(targets_)] if discrete else [(target,) for target in targets_], order=order
        )
    except NoExactRoute:
        if not (question.event or question.query.kind == "E"):
            raise
        # An event or an expectation of continuous variables is read from their own posteriors.
        behind = through_lets(
            program, [name for term in question.targets for name in mentioned(term.expression)]
        )
        targets_ = tuple(variable_target(problem.bound, name) for name in behind if name in random)
        solved = Posteriors(problem, [(target,) for target in targets_], order=order)
    unknowns = tuple(solved.lowering.variables)
    observed = (
        f"the data on {name}" if name in unknowns else name for name in model.bound.values if name in random
    )
    known = (*observed, *(item.text for item in evidence))
    if not _follows(solved, order):
        return replace(unrolled_derivation(problem, targets_, order), given=known)
    laws = solved.laws()
    narrator = _Narrator(problem.bound.program, solved)
    single = (
        laws[0]
        if len(laws) == 1
        and isinstance(laws[0], Finite)
        and not targets_[0].elements.shape
        and not targets_[0].type.shape
        else None
    )
    data = describe_given(model.bound, [item.text for item in evidence])
    texts = tuple(target.text for target in targets_)
    direct = set(texts) <= set(unknowns)
    return Derivation(
        texts,
        tuple(narrator.steps),
        given=known,
        unknowns=() if direct or not texts else unknowns,
        factors=tuple(narrator.joint),
        posterior=None if single is None else single.probs[0],
        states={}
        if single is None
        else {text: tuple(map(str, own)) for text, own in zip(texts, single.states, strict=True)},
        log_z=solved.elimination.log,
        result="" if single else "; ".join(map(_summary, laws)),
        notes=(
            *([f"Given {data}."] if data else []),
            *(
                [f"These steps give Z; one walk back through them gives the posterior of {', '.join(texts)}."]
                if laws and narrator.steps
                else []
            ),
        ),
    )


def _follows(solved: Posteriors, order: Sequence[str]) -> bool:
    """Whether the planner, which keeps plates whole, took these variables first and in this order."""
    taken: list[str] = []
    for step in solved.elimination.steps:
        inner = (
            [step.refs[each.variable].variable for each in step.block.cliques]
            if isinstance(step, TableStep)
            else step.variables
        )
        taken += [variable.origin or variable.name for variable in inner]
    wanted = [name for name in order if name in taken]
    return list(dict.fromkeys(taken))[: len(wanted)] == wanted


def _summary(law: Law) -> str:
    formula = law.formula
    if formula is None:
        return "a table of probabilities for each element"
    if formula.closed_form is None:
        families = dict.fromkeys(part.family.name for part in formula.components)
        return f"a mixture of {' and '.join(families)} distributions"
    family, arguments = formula.closed_form
    if any(array.size != 1 for array in arguments):
        return f"{family.name}, with arguments for each element"
    pairs = zip(family.parameters, arguments, strict=True)
    return f"{family.name}({', '.join(f'{slot.name}={array.item():.6g}' for slot, array in pairs)})"


class _Narrator:
    """Names each factor as a lecturer would, and each step by what it does to its plate."""

    def __init__(self, program: Program, solved: Posteriors) -> None:
        self.program, self.lowering = program, solved.lowering
        self.steps: list[derivation.Step] = []
        self._terms: dict[Outline, Sequence[Term]] = {
            solved.elimination.run.outlines[probe]: [] for probe in solved.probes
        }
        self._declared = {
            item.name: self._term_of(item)
            for item in self.lowering.declarations
            if item.distribution or item.role == "factor"
        }
        self.joint = [
            term
            for name, term in self._declared.items()
            if name not in program.declarations or program.declarations[name].role != "param"
        ]
        for step in solved.elimination.steps:
            self._narrate(step)

    def _indexed(self, name: str) -> str:
        plates = self.program.declarations[name].plates
        return f"{name}[{', '.join(plates)}]" if plates else name

    def _term_of(self, declaration: Declaration) -> Term:
        declarations = self.program.declarations
        direct = [
            source_text(written).replace(" - ", "-")
            for name, written in reads_of(declaration.distribution, declaration.value)
            if declarations[name].random
        ]
        lets = through_lets(
            self.program, [p.name for p in declaration.parents if declarations[p.name].role == "let"]
        )
        reads = tuple(dict.fromkeys(direct + [name for name in lets if declarations[name].random]))
        return (
            Term(declaration.name, reads)
            if declaration.role == "factor"
            else Term("P", (self._indexed(declaration.name),), reads)
        )

    def _name(self, variable: Variable) -> str:
        return variable.name if variable.origin else self._indexed(variable.name)

    def _named(self, factors: Sequence[Outline]) -> tuple[Term, ...]:
        found = (
            self._terms.get(f, [self._declared[f.label]] if f.label in self._declared else [])
            for f in factors
        )
        return tuple(dict.fromkeys(term for terms in found for term in terms))

    def _add(self, step: derivation.Step) -> Term:
        self.steps.append(step)
        return Term(derivation.message_name(len(self.steps)), step.message_scope)

    def _narrate(self, step: Step) -> None:
        if isinstance(step, TableStep):
            self._narrate_tables(step)
        elif isinstance(step, ConjugateStep | GaussianStep):
            variable, bucket = step.variables[0], step.bucket
            how = (
                "in closed form, as it is Gaussian"
                if variable.gaussian
                else f"by adding up the statistics of its conjugate {variable.prior and variable.prior.family}"
            )
            self._narrate_one(
                step,
                "integrate",
                ", ".join(filter(None, [how, _repeats(bucket.count)])),
                self._multiplied(step),
            )
        elif isinstance(step, FiniteChainStep | GaussianChainStep):
            chain = step.chain
            runs = f" in {chain.segments:,} separate runs" if chain.segments > 1 else ""
            note = f"in one sweep of {counted(chain.length, 'step')}{runs}, looking {chain.reach} back"
            self._narrate_one(step, "chain", note, self._named(step.inputs))
        else:
            for source in step.inputs:
                self._terms.update(dict.fromkeys(step.sources([source]), self._named([source])))
            if isinstance(step, Unroll | Fuse):
                how = (
                    "taken as one vector"
                    if isinstance(step, Fuse)
                    else f"unrolled into {counted(len(step.scalars), 'variable')}"
                )
                self._add(
                    derivation.Step(step.variable.name, kind="plate", note=f"{step.variable.name} is {how}")
                )

    def _multiplied(self, step: TableStep | ConjugateStep | GaussianStep) -> tuple[Term, ...]:
        """A bucket's factors, after a step for those that are first multiplied across a plate."""
        members = step.bucket.members
        crowded = [
            member.factor
            for member in members
            if not member.grouping.distinct and self._named([member.factor])
        ]
        terms = self._named([member.factor for member in members if member.factor not in crowded])
        return (*terms, *self._across_plate(crowded))

    def _across_plate(self, crowded: Sequence[Outline]) -> tuple[Term, ...]:
        if not self._named(crowded):
            return ()
        scope = tuple(dict.fromkeys(self._name(ref.variable) for factor in crowded for ref in factor.refs))
        note = f"multiplied across {counted(max(factor.count for factor in crowded), 'element')} at once"
        return (self._add(derivation.Step("", self._named(crowded), scope, kind="plate", note=note)),)

    def _narrate_one(self, step: Step, kind: derivation.Kind, note: str, terms: tuple[Term, ...]) -> None:
        own = ", ".join(map(self._name, step.variables))
        message = step.outputs[0]
        scope = (own, *dict.fromkeys(self._name(ref.variable) for ref in message.refs))
        states = math.prod(variable.size for variable in step.variables if variable.finite)
        lags = 1 + step.chain.reach if isinstance(step, FiniteChainStep) else 1
        self._terms[message] = [
            self._add(
                derivation.Step(
                    own, terms, scope, math.prod(message.sizes) * states**lags, kind=kind, note=note
                )
            )
        ]

    def _narrate_tables(self, step: TableStep) -> None:
        names = [self._name(ref.variable) for ref in step.refs]
        crowded = {member.factor for member in step.bucket.members if not member.grouping.distinct}
        pool = [
            (set(scope), self._across_plate([factor]) if factor in crowded else self._named([factor]))
            for scope, factor in zip(step.scopes, step.inputs, strict=True)
        ]
        for inner in step.block.cliques:
            taken = [terms for scope, terms in pool if inner.variable in scope]
            pool = [entry for entry in pool if inner.variable not in entry[0]]
            factors = tuple(dict.fromkeys(term for terms in taken for term in terms))
            scope = tuple(dict.fromkeys(names[number] for number in inner.scope))
            summed = derivation.Step(
                names[inner.variable], factors, scope, inner.cells, note=_repeats(step.bucket.count)
            )
            pool.append((set(inner.scope) - {inner.variable}, (self._add(summed),)))
        self._terms[step.outputs[0]] = [term for _, terms in pool for term in terms]


def _repeats(count: int) -> str:
    return f"for each of {count:,} elements at once" if count > 1 else ""
