"""The E-step: from some rows and the params to `Statistics`.

Each declaration that reads a param is taken apart once into terms. A pass then gathers the factors,
eliminates, and hands each term the belief of its variables.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from plates.data.bound import Bound
from plates.errors import NoExactRoute
from plates.evaluation.branches import Branch, branches, log_density
from plates.evaluation.elements import picks
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import Problem
from plates.evaluation.values import Value, position_among
from plates.exact.elimination import Elimination
from plates.exact.factors.factor import Factor, Ref, Variable
from plates.exact.lowering.lowering import Lowering
from plates.exact.lowering.symbols import Linear, Opaque, Scaled
from plates.exact.steps.belief import Belief, Beliefs
from plates.fitting.em.counting import LOG_ZERO, likelihood_tally, prior_tally
from plates.fitting.em.design import regression
from plates.fitting.em.forms import FormEvaluator
from plates.fitting.em.scores import Score
from plates.fitting.em.statistics import Statistics
from plates.fitting.em.tape import TapeEvaluator
from plates.fitting.em.term import Term, Visit
from plates.fitting.params.space import Space
from plates.language.program import Declaration
from plates.runtime.arrays import Array

_STEP = 1e-5  # of a central difference of the likelihood, relative to the param
_CERTAIN = Belief(np.ones((1, 1)))  # of a factor with no unknowns


@dataclass(frozen=True)
class Request:
    """`hard` puts all weight on the unknowns' best values. `assigned` holds finite unknowns at these states."""

    theta: Array
    hard: bool = False
    assigned: Mapping[str, Array] = field(default_factory=dict)
    otherwise: float = -np.inf  # the log weight of the states not assigned
    derived: dict[object, Any] = field(default_factory=dict)  # from `theta`, by one chunk for all


@dataclass(eq=False)
class Reader:
    """A declaration that reads params. With no terms, its score is found by differences in its `cells`."""

    declaration: Declaration
    cells: Array
    terms: list[Term] = field(default_factory=list)
    constants: list[Factor] = field(default_factory=list)  # the rest of its density, if the terms give tables


def _possible(log: float) -> bool:
    return LOG_ZERO / 1e20 < log < np.inf


class Chunk:
    """The declarations of a problem, or with `priors` the params' own distributions.

    With `closed` off every term gives a gradient. With `rough` on, heavy-tailed families are counted as
    Normal ones, which puts their params near the data.
    """

    def __init__(
        self,
        problem: Problem,
        space: Space,
        *,
        priors: bool = False,
        closed: bool = True,
        rough: bool = False,
    ) -> None:
        self.space, self._closed, self._rough = space, closed, rough
        program = problem.bound.program
        self.lowering = Lowering(problem, held=space.held(space.initial))
        declarations = [item for item in self.lowering.declarations if item.random or item.role == "factor"]
        if priors:
            self.lowering.variables.clear()
            params = (program.declarations[name] for name in space.blocks)
            declarations = [
                replace(item, role="observed") for item in params if item.distribution is not None
            ]
        self._fixed, self.readers = self.lowering.indicators(), []
        read = {item.name: self._params_of(item) for item in declarations}
        for item in declarations:
            if not read[item.name].any():
                self._fixed += self.lowering.factors_of(item)
        for item in declarations:
            if read[item.name].any():
                self.readers.append(self._reader(item, np.flatnonzero(read[item.name])))
        self._probes: dict[Term, Factor] = {}
        self._unchanging: Statistics | None = None

    @property
    def bound(self) -> Bound:
        return self.lowering.problem.bound

    @property
    def numerical(self) -> bool:
        """Whether some param has no closed-form update."""
        return any(not r.terms or isinstance(r.terms[0], Score) for r in self.readers)

    # Finding the terms.

    def _params_of(self, declaration: Declaration) -> Array:
        cells = np.zeros(self.space.size, bool)
        for name in through_lets(
            self.bound.program, [declaration.name, *(p.name for p in declaration.parents)]
        ):
            if name in self.space.blocks:
                cells[self.space.blocks[name].span] = True
        return cells

    @cached_property
    def _standard(self) -> set[Variable]:
        """The Gaussian unknowns whose every element is standard normal beforehand."""
        return {
            part.refs[0].variable
            for factor in self._fixed
            if (part := factor.gaussian and factor.gaussian.weighted())
            and [ref.variable.name for ref in factor.refs] == [factor.label]
            and factor.count == part.refs[0].variable.count
            and np.array_equal(part.design, np.eye(part.refs[0].size)[None])
            and not part.target.any()
        }

    def _reader(self, declaration: Declaration, cells: Array) -> Reader:
        lowering, space, frame = self.lowering, self.space, self.lowering.frame(declaration)
        attempts: list[Callable[[], Sequence[tuple[object, Sequence[Term | Factor]]]]] = [
            lambda: lowering.over(
                frame,
                lambda at: list(self._closed_terms(at, declaration)),
                "",
                lambda f: FormEvaluator(lowering, space, f),
            ),
            lambda: lowering.over(
                frame,
                lambda at: [Score(lowering, at, declaration)],
                "",
                lambda part: TapeEvaluator(lowering, space, part, space.initial, {}),
            ),
        ]
        for attempt in attempts[0 if self._closed and declaration.role != "factor" else 1 :]:
            try:
                found = [item for _, part in attempt() for item in part]
            except NoExactRoute:
                continue
            constants = [item for item in found if isinstance(item, Factor) and item.log.any()]
            return Reader(declaration, cells, [item for item in found if isinstance(item, Term)], constants)
        return Reader(declaration, cells)

    def _closed_terms(self, evaluator: FormEvaluator, declaration: Declaration) -> Iterator[Term | Factor]:
        x = evaluator.read(declaration.name, evaluator.frame.at)
        for branch in branches(evaluator, declaration):
            forms = {type(value) for value in (x, *branch.arguments.values())}
            if isinstance(x, Scaled):
                yield prior_tally(evaluator, branch, x)
            elif (branch.family.gaussian and forms != {Value}) or self._guessed(branch):
                yield from regression(evaluator, branch, x, self._standard)
            elif forms == {Value}:
                yield evaluator.factor(log_density(evaluator, branch, x), declaration.name).trimmed()
            elif type(x) is Value and Linear not in forms:
                yield from likelihood_tally(evaluator, branch, x)
            else:
                raise Opaque()

    def _guessed(self, branch: Branch) -> bool:
        return self._rough and branch.family.heavy_tailed

    # One pass.

    def _probe(self, term: Term) -> Factor:
        """Terms with the same variables share a probe."""
        if term not in self._probes:
            alike = (
                probe
                for other, probe in self._probes.items()
                if (probe.count, probe.refs, other.pooled) == (term.count, term.probe.refs, term.pooled)
            )
            self._probes[term] = next(alike, term.probe)
        return self._probes[term]

    def _lowered(self, reader: Reader, theta: Array) -> list[Factor]:
        return self.lowering.holding(self.space.held(theta), strict=False).factors_of(reader.declaration)

    def _gathered(self, visit: Visit) -> tuple[dict[Reader, list[Factor]], dict[Term, Factor]]:
        """Each reader's factors, and for each term the factor or probe whose belief it needs."""
        factors: dict[Reader, list[Factor]] = {}
        asked: dict[Term, Factor] = {}
        for reader in self.readers:
            own = {
                term: Factor(term.count, term.probe.axes, log)
                for term in reader.terms
                if (log := term.table(visit)) is not None
            }
            if own and len(own) == len(reader.terms):
                factors[reader] = [*own.values(), *reader.constants]
            else:
                factors[reader] = self._lowered(reader, visit.theta)
                own = {term: self._probe(term) for term in reader.terms}
            asked.update(own)
        return factors, asked

    def _eliminated(self, factors: list[Factor], asked: Mapping[Term, Factor]) -> tuple[float, Beliefs]:
        """The log of the sum, and unless it is zero the beliefs of the asked factors that have variables."""
        linked = [factor for term, factor in asked.items() if term.linked]
        pooled = {factor for term, factor in asked.items() if term.pooled}
        elimination = Elimination(self.lowering, linked, factors=factors, pooled=pooled)
        if not _possible(elimination.log):
            return -np.inf, {}
        self.lowering.faults = []  # they do not depend on the params, so one check is enough
        return elimination.log, elimination.beliefs(linked) if linked else {}

    @np.errstate(all="ignore")
    def expect(self, request: Request) -> Statistics:
        if self._unchanging is not None and not (request.assigned or request.hard):
            return self._unchanging
        visit, statistics = Visit(request.theta, request.derived), Statistics.zero(self.space.size)
        factors, asked = self._gathered(visit)
        shared = self._fixed + self._indicators(request.assigned, request.otherwise)
        changing = [factor for own in factors.values() for factor in own]
        best = None
        if request.hard:
            best = Elimination(
                self.lowering, factors=shared + changing, maximise=set(self.lowering.variables)
            )
            shared += self._indicators(self._best_states(best), -np.inf) if _possible(best.log) else []
        statistics.log, beliefs = self._eliminated(shared + changing, asked)
        if not _possible(statistics.log):
            return statistics
        statistics.log = best.log if best else statistics.log
        for term, factor in asked.items():
            belief = beliefs.get(factor, _CERTAIN)
            if request.hard and belief.root is not None:
                belief = replace(belief, root=0 * belief.root)
            term.add(statistics, belief, visit)
        for reader in self.readers:
            if not reader.terms and self.lowering.frame(reader.declaration).count:
                others = [factor for other, own in factors.items() if other is not reader for factor in own]
                self._add_differences(statistics, reader, request, shared + others)
        if not self.readers and not (request.assigned or request.hard):
            self._unchanging = statistics
        return statistics

    def _indicators(self, assigned: Mapping[str, Array], otherwise: float) -> list[Factor]:
        variables = [self.lowering.variables[name] for name in assigned]
        return [
            Factor(
                v.count,
                (Ref(v, picks.everything(v.count)),),
                np.where(np.arange(v.size)[:, None] == assigned[v.name], 0.0, otherwise),
            )
            for v in variables
        ]

    def _best_states(self, best: Elimination) -> dict[str, Array]:
        chosen = best.choose(1, None)
        return {
            name: position_among(variable.states.tolist(), chosen[name].ravel())
            for name, variable in self.lowering.variables.items()
            if variable.states is not None and variable.count
        }

    def _add_differences(
        self, statistics: Statistics, reader: Reader, request: Request, others: list[Factor]
    ) -> None:
        """A declaration's score, from the likelihood with only its own factors changed."""
        theta, kinds = request.theta, self.space.kinds
        maximise = set(self.lowering.variables) if request.hard else ()

        def log(step: Array) -> float:
            factors = others + self._lowered(reader, theta + step)
            return Elimination(self.lowering, factors=factors, maximise=maximise).log

        sizes = np.where(
            kinds["real"], np.maximum(abs(theta), 0.1), np.where(kinds["unit"], theta * (1 - theta), theta)
        )
        mirrors = np.arange(len(theta))
        for block in self.space.of_kind("cov"):
            spreads = np.sqrt(np.diagonal(block.of(theta), axis1=-2, axis2=-1))
            block.of(sizes)[:] = spreads[..., None] * spreads[..., None, :]
            block.of(mirrors)[:] = block.of(mirrors).mT.copy()
        statistics.numerical[reader.cells] = True
        for cell in reader.cells:
            step = np.zeros(len(theta))
            step[[cell, mirrors[cell]]] = _STEP * sizes[cell]
            above, below = log(step), log(-step)
            if np.isfinite(above - below) and step.any():
                statistics.gradient[cell] += (above - below) / (2 * step.sum())
                statistics.information[cell] += abs(above + below - 2 * statistics.log) / step.sum() ** 2
