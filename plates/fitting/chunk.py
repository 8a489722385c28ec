"""The E-step: from some rows and the params to `Statistics`.

Each declaration that reads a param is taken apart once into closed-form terms, or else recorded. A pass then
gathers the factors, eliminates, and hands each term the belief of its variables.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from plates.data.bound import Bound
from plates.density.dense_prior import dense_prior, factors_under
from plates.errors import NoExactRoute
from plates.evaluation.branches import Branch, branches, log_density
from plates.evaluation.elements import picks
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import Problem
from plates.evaluation.values import Value, position_among
from plates.exact.elimination import Elimination
from plates.exact.factors.factor import LOG_ZERO, Factor, Ref, Variable
from plates.exact.lowering.lowering import WIDE, Lowering
from plates.exact.lowering.symbolic import Wide
from plates.exact.lowering.symbols import Linear, Opaque, Scaled
from plates.exact.plan import Plan
from plates.exact.steps.belief import Belief, Beliefs
from plates.fitting.corners import cornered
from plates.fitting.em.statistics import Statistics
from plates.fitting.em.terms.counting import likelihood_tally, prior_tally
from plates.fitting.em.terms.design import regression
from plates.fitting.em.terms.forms import FormEvaluator
from plates.fitting.em.terms.regression import Regression
from plates.fitting.em.terms.term import ClosedTerm, Workspace
from plates.fitting.recorded import Recorded
from plates.fitting.space import Space
from plates.language.program import Declaration
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

# How declarations are read: in closed form where they have one; the same, keeping a dense prior's latents so that they
# can be maximised; the same, with heavy-tailed families counted as Normal ones, which puts their params near the data;
# all recorded; or with the continuous latents integrated numerically.
Reading: TypeAlias = Literal["closed", "joint", "rough", "recorded", "laplace", "cubature"]
# The most numbers in a group that gets a quadrature. Three are costly, and so wait until they are needed.
QUADRATURE_REACH = {"laplace": 2, "cubature": 3}

FEWEST_NODES = 9  # of a quadrature

_CERTAIN = Belief(np.ones((1, 1)))  # of a factor with no unknowns


@frozen
class EStep:
    """`hard` puts all weight on the unknowns' best values. `assigned` holds finite unknowns at these states."""

    theta: Array
    hard: bool = False
    assigned: Mapping[str, Array] = field(default_factory=dict)
    otherwise: float = -np.inf  # the log weight of the states not assigned
    nodes: int = FEWEST_NODES
    curved: bool = False  # whether the Hessian is wanted too
    derived: dict[object, Any] = field(default_factory=dict)  # from `theta`, by one chunk for all


@dataclass(eq=False)
class Reader:
    """A declaration that reads params, all in closed form."""

    declaration: Declaration
    terms: list[ClosedTerm]
    constants: list[Factor]  # the rest of its density, if the terms give factors


def _possible(log: float) -> bool:
    return LOG_ZERO / 1e20 < log < np.inf


class Chunk:
    """The declarations of a problem, or with `priors` the params' own distributions."""

    approximation: str | None = None  # of its likelihood, as a `Fit` names it
    most_nodes = 0  # of a quadrature
    dense_cells = 0  # of the part of the latents' Hessian that each step of Newton's method factorises whole

    def __init__(
        self, problem: Problem, space: Space, reading: Reading = "closed", priors: bool = False
    ) -> None:
        self.space, self._reading = space, reading
        program = problem.bound.program
        self.lowering = Lowering(problem, held=space.held(space.initial))
        self.lowering.sums_dense_prior = reading != "joint"
        declarations = [item for item in self.lowering.declarations if item.in_joint]
        if priors:
            self.lowering.variables.clear()
            params = (program.declarations[name] for name in space.blocks)
            declarations = [
                replace(item, role="observed") for item in params if item.distribution is not None
            ]
        self.changing = [item for item in declarations if self._reads_params(item)]
        dense = dense_prior(self.lowering)
        if dense and (dense in self.changing or factors_under(self.lowering, dense, self.changing)):
            self.changing, self._reading = declarations, "recorded"  # it is summed out with all that reads it
        if cornered(program) and not self.lowering.variables:  # a closed form would cost their number squared
            self._reading = "recorded"
        self._fixed = self.lowering.indicators()
        self.lowering.widest = WIDE
        changing = {item.name for item in self.changing}
        self._fixed += [
            f for item in declarations if item.name not in changing for f in self.lowering.factors_of(item)
        ]
        self.lowering.widest = np.inf  # as closed forms need whole tables
        readers = [(item, self._reader(item)) for item in self.changing]
        self.readers = [reader for _, reader in readers if reader]
        others = [item for item, reader in readers if not reader]
        self.recorded = Recorded(self.lowering, space, others) if others else None
        self.recorded_cells = self.recorded.cells if self.recorded else np.zeros(space.size, bool)
        self._added = self.recorded.added if self.recorded else []
        self._probes: dict[ClosedTerm, Factor] = {}
        self._plan: tuple[Plan, list[Variable]] | None = None
        self._unchanging: Statistics | None = None

    @property
    def bound(self) -> Bound:
        return self.lowering.problem.bound

    def weigh(self, name: str, times: Array) -> bool:
        """Count each element of a variable so many times, if it is one Gaussian factor in closed form."""
        match [term for reader in self.readers if reader.declaration.name == name for term in reader.terms]:
            case [Regression(linear=True) as term] if term.count == len(times):
                term.weigh(times)
                return True
        return False

    def explain_zero(self, theta: Array) -> None:
        """Raises an error if an invalid argument is why the data is impossible at `theta`."""
        Elimination(self.lowering.holding(self.space.held(theta)))

    # Finding the terms.

    def _reads_params(self, declaration: Declaration) -> bool:
        read = through_lets(self.bound.program, [declaration.name, *declaration.parent_names])
        return bool(self.space.cells_of(read).any())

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

    def _reader(self, declaration: Declaration) -> Reader | None:
        lowering = self.lowering
        if self._reading == "recorded" or declaration.role == "factor":
            return None
        try:
            parts = lowering.over(
                lowering.frame(declaration),
                lambda at: list(self._closed_terms(at, declaration)),
                "",
                lambda frame: FormEvaluator(lowering, self.space, frame),
            )
        except (NoExactRoute, Wide):
            return None
        found = [item for _, part in parts for item in part]
        constants = [item for item in found if isinstance(item, Factor) and item.log.any()]
        terms = [item for item in found if isinstance(item, ClosedTerm)]
        for term in [term for term in terms if isinstance(term, Regression) and term.linear]:
            if term.design.fixed and (factor := term.factor(Workspace(self.space.neutral, {}))):
                terms.remove(term)
                constants.append(factor)
        return Reader(declaration, terms, constants)

    def _closed_terms(
        self, evaluator: FormEvaluator, declaration: Declaration
    ) -> Iterator[ClosedTerm | Factor]:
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
        return self._reading == "rough" and branch.family.heavy_tailed

    # One pass.

    def _probe(self, term: ClosedTerm) -> Factor:
        """Terms with the same variables share a probe."""
        if term not in self._probes:
            alike = (
                probe
                for other, probe in self._probes.items()
                if (probe.count, probe.refs, other.pooled) == (term.count, term.probe.refs, term.pooled)
            )
            self._probes[term] = next(alike, term.probe)
        return self._probes[term]

    def _gathered(self, work: Workspace) -> tuple[list[Factor], dict[ClosedTerm, Factor]]:
        """The readers' factors, and for each term the factor or probe whose belief it needs."""
        factors: list[Factor] = []
        asked: dict[ClosedTerm, Factor] = {}
        for reader in self.readers:
            own = {term: factor for term in reader.terms if (factor := term.factor(work))}
            if own and len(own) == len(reader.terms):
                factors += [*own.values(), *reader.constants]
            else:
                lowering = self.lowering.holding(self.space.held(work.theta), strict=False)
                factors += lowering.factors_of(reader.declaration)
                own = {term: self._probe(term) for term in reader.terms}
            asked.update(own)
        return factors, asked

    def _eliminated(
        self, factors: list[Factor], asked: Mapping[ClosedTerm, Factor], recorded: list[Factor], usual: bool
    ) -> tuple[float, Beliefs]:
        """The log of the sum, and unless it is zero the beliefs of the asked factors that have variables.

        The factors of every `usual` pass have one structure, so its plan need not be looked up.
        """
        if not (factors or self.lowering.variables):
            return 0.0, {}
        linked = [*(factor for term, factor in asked.items() if term.linked), *recorded]
        if usual and self._plan:
            run = self._plan[0].run(factors, self._plan[1])
            log = float(run.left[0].log.item())
            return (log, run.beliefs(linked, np.ones(1))) if _possible(log) else (-np.inf, {})
        pooled = {factor for term, factor in asked.items() if term.pooled}
        pooled.update(factor for factor in recorded if factor.table and factor.log.shape[-1] == 1)
        elimination = Elimination(self.lowering, linked, factors=factors, extra=self._added, pooled=pooled)
        if not _possible(elimination.log):
            return -np.inf, {}
        if usual and not (self.lowering.faults or self.lowering.reductions):
            self._plan = elimination.run.plan, list(elimination.run.numbers.variables.values())
        self.lowering.faults = []  # they do not depend on the params, so one check is enough
        return elimination.log, elimination.beliefs(linked) if linked else {}

    @np.errstate(all="ignore")
    def expect(self, step: EStep) -> Statistics:
        if self._unchanging is not None and not (step.assigned or step.hard):
            return self._unchanging
        work, statistics = Workspace(step.theta, step.derived), Statistics.zero(self.space.size)
        changing, asked = self._gathered(work)
        unlinked, recorded = 0.0, list[Factor]()
        statistics.numerical = self.recorded_cells
        if self.recorded and step.curved and not self.lowering.variables and self.recorded.has_hessian:
            unlinked, statistics.gradient, statistics.hessian = self.recorded.curved_at(step.theta)
        elif self.recorded:
            unlinked, statistics.gradient, recorded = self.recorded.at(step.theta)
        factors = [*self._fixed, *self._indicators(step.assigned, step.otherwise), *changing, *recorded]
        best, variables = None, self.lowering.variables
        if step.hard:
            best = Elimination(self.lowering, factors=factors, extra=self._added, maximise=set(variables))
            factors += self._indicators(self._best_states(best), -np.inf) if _possible(best.log) else []
        lowered = any(factor is self._probes.get(term) for term, factor in asked.items())
        usual = not (step.assigned or step.hard or lowered) and all(reader.terms for reader in self.readers)
        log, beliefs = self._eliminated(factors, asked, recorded, usual)
        if not _possible(log + unlinked):
            return replace(statistics, log=-np.inf)
        if best and not any(variable.prior for variable in variables.values()):  # conjugates stay summed out
            log, beliefs = best.log, {factor: _at_peak(belief) for factor, belief in beliefs.items()}
        statistics.log, statistics.expected = log + unlinked, bool(variables)
        for term, factor in asked.items():
            term.add(statistics, beliefs.get(factor, _CERTAIN), work)
        if self.recorded:
            statistics.gradient += self.recorded.expected_score(step.theta, recorded, beliefs)
        if not self.changing and not (step.assigned or step.hard):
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


def _at_peak(belief: Belief) -> Belief:
    return belief if belief.root is None else replace(belief, root=0 * belief.root)
