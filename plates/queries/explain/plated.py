"""The derivation of a query by the planner's own steps, which keep plates whole."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from plates.answers.derivation import Derivation, Kind, WrittenStep
from plates.answers.display.lecture import WrittenFactor
from plates.answers.laws import Finite, Law
from plates.evaluation.mentions import through_lets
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
from plates.language.diagnostics import counted
from plates.language.program import Declaration
from plates.methods.exact.laws import Posteriors
from plates.methods.targets.target import Target
from plates.queries.explain.narrator import Narrator, Waiting, written


def plated_derivation(solved: Posteriors, targets: Sequence[Target], given: str) -> Derivation:
    """`given` describes the data and the evidence."""
    laws, narrator = solved.laws(), _PlatedSteps(solved)
    texts, unknowns = tuple(target.text for target in targets), tuple(solved.lowering.variables)
    notes = [f"Given {given}."] if given else []
    if laws and narrator.steps:
        notes.append(
            f"These steps give Z; one walk back through them gives the posterior of {', '.join(texts)}."
        )
    found = Derivation(
        texts,
        tuple(narrator.steps),
        unknowns=() if set(texts) <= set(unknowns) else unknowns,
        factors=tuple(narrator.joint),
        log_z=solved.elimination.log,
        notes=tuple(notes),
    )
    if (
        len(laws) == 1
        and isinstance(laws[0], Finite)
        and not (targets[0].elements.shape or targets[0].type.shape)
    ):
        states = {text: tuple(map(str, own)) for text, own in zip(texts, laws[0].states, strict=True)}
        return replace(found, posterior=laws[0].probs[0], states=states)
    return replace(found, result="; ".join(map(_summary, laws)))


def follows(solved: Posteriors, order: Sequence[str]) -> bool:
    """Whether the planner, which keeps plates whole, took these variables first and in this order."""
    taken: list[str] = []
    for step in solved.elimination.steps:
        inner = (
            [step.refs[number].variable for number in step.block.order]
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


class _PlatedSteps(Narrator):
    """Names each factor as a lecturer would, and each step by what it does to its plate."""

    def __init__(self, solved: Posteriors) -> None:
        super().__init__()
        self.program = program = solved.problem.bound.program
        probes = [solved.elimination.run.outlines[probe] for probe in solved.probes]
        self._written: dict[Outline, Sequence[WrittenFactor]] = {probe: [] for probe in probes}
        self._declared = {
            item.name: self._written_factor(item)
            for item in solved.lowering.declarations
            if item.distribution or item.role == "factor"
        }
        self.joint = [
            factor
            for name, factor in self._declared.items()
            if name not in program.declarations or program.declarations[name].role != "param"
        ]
        for step in solved.elimination.steps:
            self._narrate(step)

    def _indexed(self, name: str) -> str:
        plates = self.program.declarations[name].plates
        return f"{name}[{', '.join(plates)}]" if plates else name

    def _written_factor(self, declaration: Declaration) -> WrittenFactor:
        declarations = self.program.declarations
        direct = [
            source_text(read).replace(" - ", "-")
            for name, read in reads_of(declaration.distribution, declaration.value)
            if declarations[name].random
        ]
        lets = through_lets(
            self.program, [p.name for p in declaration.parents if declarations[p.name].role == "let"]
        )
        reads = tuple(dict.fromkeys(direct + [name for name in lets if declarations[name].random]))
        return (
            WrittenFactor(declaration.name, reads)
            if declaration.role == "factor"
            else WrittenFactor("P", (self._indexed(declaration.name),), reads)
        )

    def _name(self, variable: Variable) -> str:
        return variable.name if variable.origin else self._indexed(variable.name)

    def _named(self, factors: Sequence[Outline]) -> tuple[WrittenFactor, ...]:
        found = (
            self._written.get(f, [self._declared[f.label]] if f.label in self._declared else [])
            for f in factors
        )
        return tuple(dict.fromkeys(factor for own in found for factor in own))

    def _narrate(self, step: Step) -> None:
        if isinstance(step, TableStep):
            self._narrate_tables(step)
        elif isinstance(step, ConjugateStep | GaussianStep):
            variable, bucket = step.variables[0], step.bucket
            how = (
                "in closed form, as it is Gaussian"
                if variable.gaussian
                else f"by adding up the statistics of its conjugate {variable.prior and variable.prior.family.name}"
            )
            note = ", ".join(filter(None, [how, _repeats(bucket.count)]))
            self._narrate_one(step, "integrate", note, self._multiplied(step))
        elif isinstance(step, FiniteChainStep | GaussianChainStep):
            chain = step.chain
            runs = f" in {chain.segments:,} separate runs" if chain.segments > 1 else ""
            note = f"in one sweep of {counted(chain.length, 'step')}{runs}, looking {chain.reach} back"
            self._narrate_one(step, "chain", note, self._named(step.inputs))
        else:
            for source in step.inputs:
                self._written.update(dict.fromkeys(step.sources([source]), self._named([source])))
            if isinstance(step, Unroll | Fuse):
                how = (
                    "taken as one vector"
                    if isinstance(step, Fuse)
                    else f"unrolled into {counted(len(step.scalars), 'variable')}"
                )
                self.add(WrittenStep(step.variable.name, kind="plate", note=f"{step.variable.name} is {how}"))

    def _multiplied(self, step: ConjugateStep | GaussianStep) -> tuple[WrittenFactor, ...]:
        """A bucket's factors, after a step for those that are first multiplied across a plate."""
        members = step.bucket.members
        across = [
            member.factor
            for member in members
            if not member.grouping.distinct and self._named([member.factor])
        ]
        factors = self._named([member.factor for member in members if member.factor not in across])
        return (*factors, *self._across_plate(across))

    def _across_plate(self, across: Sequence[Outline]) -> tuple[WrittenFactor, ...]:
        if not self._named(across):
            return ()
        scope = tuple(dict.fromkeys(self._name(ref.variable) for factor in across for ref in factor.refs))
        note = f"multiplied across {counted(max(factor.count for factor in across), 'element')} at once"
        return (self.add(WrittenStep("", self._named(across), scope, kind="plate", note=note)),)

    def _narrate_one(self, step: Step, kind: Kind, note: str, factors: tuple[WrittenFactor, ...]) -> None:
        own = ", ".join(map(self._name, step.variables))
        message = step.outputs[0]
        scope = (own, *dict.fromkeys(self._name(ref.variable) for ref in message.refs))
        states = math.prod(variable.size for variable in step.variables if variable.finite)
        lags = 1 + step.chain.reach if isinstance(step, FiniteChainStep) else 1
        cells = math.prod(message.sizes) * states**lags
        self._written[message] = [self.add(WrittenStep(own, factors, scope, cells, kind=kind, note=note))]

    def _narrate_tables(self, step: TableStep) -> None:
        names = [self._name(ref.variable) for ref in step.refs]
        across = {member.factor for member in step.bucket.members if not member.grouping.distinct}
        sizes = [ref.size for ref in step.refs]
        factors = [
            Waiting(
                self._across_plate([factor]) if factor in across else self._named([factor]),
                tuple(number for number in scope if sizes[number] > 1),
            )
            for scope, factor in zip(step.scopes, step.inputs, strict=True)
        ]
        order = step.block.order
        factors += [Waiting((), (number,)) for number in order]  # even one that no factor reads has its axis
        left = self.eliminate(names, sizes, factors, order, _repeats(step.bucket.count))
        self._written[step.outputs[0]] = written(left)


def _repeats(count: int) -> str:
    return f"for each of {count:,} elements at once" if count > 1 else ""
