"""From a problem to its factors. The kind of each factor is decided here and nowhere else.

It depends on what is held: `Normal(mu, tau)` is a table if both are held, Gaussian if only `tau` is,
and opaque otherwise. Evidence, EM, quadrature and the samplers differ only in what they hold.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import numpy as np

from plates.errors import LimitError, NoExactRoute, PlatesError, TooLarge
from plates.evaluation.branches import Branch, branches, log_density, log_potential
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Frame, in_parts
from plates.evaluation.elements.picks import Pick
from plates.evaluation.environment import Environment
from plates.evaluation.problem import Problem
from plates.evaluation.values import Value
from plates.exact.factors.factor import Factor, Ref, Variable
from plates.exact.factors.reductions import Reduction, chains
from plates.exact.factors.thresholds import without_thresholds
from plates.exact.lowering import unknowns
from plates.exact.lowering.conjugate import likelihood_factors, prior_factors
from plates.exact.lowering.equations import Equation, solve
from plates.exact.lowering.gaussian import flat_factors, gaussian_factors
from plates.exact.lowering.messages import Message
from plates.exact.lowering.multiplicands import Piece, multiplicands, table_of, tidied
from plates.exact.lowering.operands import Irreducible
from plates.exact.lowering.symbolic import Divisible, StateFault, SymbolicEvaluator, Wide
from plates.exact.lowering.symbols import Linear, Opaque, Scaled
from plates.graph.compile import readers
from plates.graph.pruning import reachable
from plates.language.program import Declaration
from plates.language.syntax import Expression
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget

Result = TypeVar("Result")
WIDE = 2**12  # joint states, past which a chain costs less than a table
_MOST_WHOLE = 2**9  # cells of a `factor`, past which it is taken apart if it is a product


class Lowering:
    """The factors of all that bears on the evidence and on the `read` declarations.

    `held` maps names to (batch or 1, elements, *shape). A batch is one more finite variable, `batch`,
    which elimination keeps. Raises `NoExactRoute`, naming variables whose holding would help.

    In a factor with more joint states than `widest`, sums and the like become `reductions`, which only an
    `Elimination` completes.
    """

    evaluator_type = SymbolicEvaluator
    thresholds = True  # whether a comparison may become an axis of its own
    keep_instances = False  # whether its factor must still have an instance for each element
    maximising = False
    sums_dense_prior = True  # whether a record may sum out a lone Gaussian vector before elimination
    recorded_chances = (
        False  # whether the terms of a product may be recorded, for a caller that will chain them
    )

    def __init__(
        self,
        problem: Problem,
        read: Collection[str] = (),
        held: Mapping[str, Array] | None = None,
        strict: bool = True,
        budget: Budget | None = None,
        widest: float = math.inf,
    ) -> None:
        self.problem, self.budget, self.widest = problem, budget or Budget.from_limits(), widest
        self.reductions: dict[object, Reduction] = {}
        self.read_as: dict[
            Factor, list[Factor]
        ] = {}  # all that will be read off a probe, where that is known
        self._hold(held, strict)
        self.variables: dict[str, Variable] = {}
        self._held = set(held or ())
        self.declarations = [*problem.relevant([*read, *self._held]), *problem.conditions]
        names = unknowns.unknown_names(problem, self.declarations, read, self._held)
        self._uncertain = reachable(names, self._lets_reading)
        unknowns.declare(problem, names, self.variables, self.evaluator, self.budget)
        if equations := [item for item in problem.conditions if isinstance(item, Equation)]:
            for equation in equations:
                equation.require_free(problem.bound.program, self._held)
            with np.errstate(all="ignore"):
                self._jacobian = solve(equations, self.evaluator(self.frame(equations[0]))) / len(equations)

    def _lets_reading(self, name: str) -> list[str]:
        declarations = self.problem.declarations
        found = readers(self.problem.graph, name)
        return [
            other for other in found if declarations[other].role == "let" and not self.environment.has(other)
        ]

    def _hold(self, held: Mapping[str, Array] | None, strict: bool) -> None:
        self.environment = Environment(self.problem.bound, held, strict, formulas=True)
        self.batch = _batch(self.environment.batch)
        self.faults: list[StateFault] = []

    def with_batch(self, count: int) -> Lowering:
        """For eliminating its recorded factors, once they are filled in for so many held points."""
        other = copy.copy(self)
        other.batch = _batch(count)
        return other

    def holding(self, held: Mapping[str, Array], strict: bool = True) -> Lowering:
        """The same unknowns at other held values, which need only cover what will be lowered."""
        other = copy.copy(self)
        other._hold(held, strict)
        other.reductions = dict(self.reductions)
        if self.batch and other.batch and self.batch.size == other.batch.size:
            other.batch = self.batch
        return other

    def evaluated_by(self, evaluator_type: type[SymbolicEvaluator]) -> Lowering:
        other = copy.copy(self)
        other.evaluator_type = evaluator_type
        return other

    def evaluator(self, frame: Frame) -> SymbolicEvaluator:
        evaluator = self.evaluator_type(
            self.environment, frame, self.variables, self.batch, self.budget, self._uncertain
        )
        evaluator.thresholds = self.thresholds
        return evaluator

    def over(
        self,
        frame: Frame,
        work: Callable[[Any], Result],
        what: str,
        evaluator_at: Callable[[Frame], SymbolicEvaluator] | None = None,
    ) -> list[tuple[Pick, Result]]:
        """Do symbolic `work` on each part of a frame; `what` names the expression in errors."""

        def attempt(part: Frame) -> Result:
            if evaluator_at:
                return finish(evaluator_at(part))
            evaluator = self.evaluator(part)
            evaluator.widest = self.widest
            with suppress(Wide):
                return finish(evaluator)
            from plates.exact.lowering.reducing import NotLinear, ReducingEvaluator

            def reducing(chances: bool) -> SymbolicEvaluator:
                other = ReducingEvaluator(
                    self.environment, part, self.variables, self.batch, self.budget, self._uncertain
                )
                other.thresholds, other.recorded_chances = self.thresholds, self.recorded_chances
                return other.start(self.reductions, chances, self.maximising)

            with suppress(NotLinear):
                return finish(reducing(True))
            return finish(reducing(False))

        def finish(evaluator: SymbolicEvaluator) -> Result:
            try:
                result = work(evaluator)
            except Opaque as opaque:
                raise opaque.explained(what) from None
            except LimitError as error:
                if isinstance(error, NoExactRoute) or not evaluator.axes:
                    raise
                raise TooLarge(
                    f"no exact answer: {error}", tuple(ref.variable.name for ref in evaluator.axes)
                ) from None
            self.faults += evaluator.faults
            return result

        return list(in_parts(frame, attempt))

    def frame(self, declaration: Declaration) -> Frame:
        """The elements whose factors count: for a variable that is not eliminated, those with data."""
        name = declaration.name
        data_only = declaration.random and name not in self.variables and name not in self._held
        return self.problem.frame(declaration, data_only)

    def factors(self) -> list[Factor]:
        found = [factor for declaration in self.declarations for factor in self.factors_of(declaration)]
        return found + self.indicators()

    def chained(
        self, factors: Sequence[Factor], probes: Collection[Factor] = (), convolving: bool = False
    ) -> tuple[list[Factor], dict[Variable, Reduction]]:
        """The factors and those that define their reductions; and each variable that this adds, with its reduction."""
        if not self.reductions:
            return list(factors), {}
        read = [table for probe in probes for table in self.read_as.get(probe, ())]
        unknown = {probe for probe in probes if not self.read_as.get(probe)}
        links, added = chains(
            list(self.reductions.values()), [*factors, *read], unknown, self.budget, convolving
        )
        return [*factors, *links], added

    def indicators(self) -> list[Factor]:
        return [_indicator(v) for v in self.variables.values() if v.finite and v.known is not None]

    def factors_of(self, declaration: Declaration) -> list[Factor]:
        if declaration.role != "factor" or declaration.value is None or self.keep_instances:
            return [factor for _, factor in self.parts_of(declaration)]
        tables, given = self._narrow_tables(declaration, declaration.value), self.environment.given
        if given and not given.isdisjoint(self.environment.reads(declaration.value)):
            return tables  # their layout must not depend on what is held
        return tidied(tables)

    def _narrow_tables(self, declaration: Declaration, weight: Expression) -> list[Factor]:
        """A `factor` whole if that is small, and otherwise as its multiplicands if it has any."""
        frame, name = self.frame(declaration), declaration.name
        faults, reductions = len(self.faults), dict(self.reductions)
        with suppress(Divisible):
            return [factor for _, factor in self.parts_of(declaration, frame, _MOST_WHOLE)]
        del self.faults[faults:]
        fresh = Frame(frame.domain, frame.at, frame.count)  # or it would keep the expressions made here
        with suppress(Irreducible, PlatesError):  # lowering it whole will explain any fault
            return [
                without_thresholds(table.trimmed(), self.budget, False)
                for piece in multiplicands(Piece(fresh, weight), self.evaluator)
                for _, table in self.over(piece.frame, partial(table_of, piece, name), name)
            ]
        self.reductions = reductions
        return [factor for _, factor in self.parts_of(declaration, frame)]

    def parts_of(
        self, declaration: Declaration, frame: Frame | None = None, most_whole: float = math.inf
    ) -> list[tuple[Pick, Factor]]:
        """Each of a declaration's factors, with the instances of its frame that it is for."""
        if isinstance(declaration, Message):
            variables = filter(None, (*self.variables.values(), self.batch))
            return [(0, factor) for factor in declaration.lowered(self.environment, variables)]
        if isinstance(declaration, Equation):
            declaration.require_free(self.problem.bound.program, self.environment.held)
            return [(0, Factor(1, (), np.full(1, self._jacobian), label=declaration.name))]
        if declaration.role == "factor":
            what, work = f"factor {declaration.name}", _potential
        elif declaration.random and declaration.distribution is not None:
            what, work = f"the distribution of {declaration.name}", _conditional
        else:
            return []

        def lowered(evaluator: SymbolicEvaluator) -> list[Factor]:
            evaluator.most_whole = most_whole
            return list(work(evaluator, declaration))

        parts = self.over(frame or self.frame(declaration), lowered, what)
        return [
            (at, without_thresholds(factor.trimmed(), self.budget, self.keep_instances))
            for at, factors in parts
            for factor in factors
        ]


def _batch(count: int) -> Variable | None:
    return Variable("(draw)", 1, count, np.arange(count)) if count > 1 else None


def _potential(evaluator: SymbolicEvaluator, declaration: Declaration) -> Iterator[Factor]:
    assert declaration.value is not None
    evaluator.weighs_by(declaration.value)
    log = log_potential(evaluator, declaration)
    yield evaluator.factor(log, declaration.name)


def _conditional(evaluator: SymbolicEvaluator, declaration: Declaration) -> Iterator[Factor]:
    """One table for all the plain branches, and masked factors for each of the others."""
    x = evaluator.read(declaration.name, evaluator.frame.at)
    total: Array | None = None
    evaluator.weighs(declaration)
    for branch in branches(evaluator, declaration):
        if type(x) is Value and all(type(value) is Value for value in branch.arguments.values()):
            evaluator.afford([x, *branch.arguments.values(), Value(np.ones(1) if total is None else total)])
            log = log_density(evaluator, branch, x)
            total = log if total is None else total + log
        else:
            evaluator.ruled_out.clear()
            yield from _symbolic(evaluator, branch, x)
            yield from (evaluator.factor(log, declaration.name) for log in evaluator.ruled_out)
    if total is not None:
        yield evaluator.factor(total, declaration.name)


def _symbolic(evaluator: SymbolicEvaluator, branch: Branch, x: Value) -> Iterator[Factor]:
    if isinstance(x, Scaled):
        return prior_factors(evaluator, branch, x)
    if isinstance(x, Linear) and not branch.family.proper:
        return flat_factors(evaluator, branch, x)
    if isinstance(x, Linear) or branch.family.gaussian:
        return gaussian_factors(evaluator, branch, x)
    return likelihood_factors(evaluator, branch, x)


def _indicator(variable: Variable) -> Factor:
    """Holds a finite variable at its data, where it has some."""
    assert variable.known is not None and variable.data is not None
    at = np.flatnonzero(variable.known)
    log = np.where(np.arange(variable.size)[:, None] == variable.data[at], 0.0, -np.inf)
    return Factor(len(at), (Ref(variable, picks.simplest(at)),), log, label=f"data on {variable.name}")
