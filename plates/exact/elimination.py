"""Eliminating the unknowns of a lowering, for their total, marginals, draws or best assignment."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from plates.builtins.priors import Precision
from plates.errors import ImpossibleEvidence, NoExactRoute
from plates.exact.factors.factor import Factor, Ref, Variable
from plates.exact.lowering.equations import with_solved
from plates.exact.lowering.lowering import Lowering
from plates.exact.plan import Run
from plates.exact.planner import plan
from plates.exact.steps.belief import Belief
from plates.exact.structure import structure_of
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget

_quiet = np.errstate(all="ignore")  # states of no probability may hold anything
_HUGE_COUNT = 1e8  # at which rounding a conjugate normaliser costs a total its sixth decimal


def eliminate(
    factors: Iterable[Factor],
    variables: Iterable[Variable],
    budget: Budget,
    maximise: Collection[Variable] = (),
    pooled: Collection[Factor] = (),
    order: Sequence[str] = (),
    partial: bool = False,
) -> Run:
    """Plan and run. If `partial`, the factors that remain on other variables are `left` unmultiplied."""
    distinct = list(dict.fromkeys(factors))
    structure, mentioned = structure_of(distinct, variables, budget, maximise, pooled, order, partial)
    return plan(structure).run(distinct, mentioned)


def require_possible(log: float) -> None:
    if not log > -np.inf:
        raise ImpossibleEvidence(
            "the data and evidence are impossible: their probability under the model is zero"
        )


class Elimination:
    """Eliminates every unknown of a lowering, keeping its batch.

    `probes` are factors equal to one, added so that their beliefs can be read. For those in `pooled` the
    mean belief over instances is enough. `factors` replaces the lowering's own, and `extra` variables
    are those that only the given factors mention.
    """

    @_quiet
    def __init__(
        self,
        lowering: Lowering,
        probes: Sequence[Factor] = (),
        *,
        factors: Sequence[Factor] | None = None,
        extra: Sequence[Variable] = (),
        maximise: Collection[str] = (),
        pooled: Collection[Factor] = (),
        order: Sequence[str] = (),
        budget: Budget | None = None,
    ) -> None:
        self.lowering = lowering
        factors = lowering.factors() if factors is None else factors
        faults = {
            replace(fault.where, log=np.zeros((1,) * fault.where.log.ndim)): fault
            for fault in lowering.faults
        }
        if faults and maximise:
            Elimination(lowering, factors=factors, budget=budget)
            faults = {}
        factors, added = lowering.chained(factors, {*probes, *faults}, convolving=not maximise)
        batch, variables = lowering.batch, [*lowering.variables.values(), *extra, *added]
        kept = [Factor(1, (Ref(batch, 0),), np.zeros((1, 1)))] if batch else []
        maximised = [variable for variable in variables if variable.name in maximise]
        maximised += [variable for variable, owner in added.items() if owner.follows_from(maximise)]
        if batch and maximised:
            maximised.append(batch)  # it is never summed, so a maximum need not wait for it
        factors = [*kept, *factors, *probes, *faults]
        self.run = eliminate(factors, variables, budget or lowering.budget, maximised, pooled, order)
        self.steps = self.run.plan.steps
        total = self.run.numbers.factors[self.steps[-1].outputs[0]]
        self.logs: Array = total.log.reshape(-1)  # the log of the sum, for each of the batch
        self._factors = factors
        if not lowering.environment.held and any(variable.finite for variable in variables):
            self.require_precise()
        if faults and self.logs.max() > -np.inf:
            for probe, belief in self.beliefs(faults, (self.logs > -np.inf) * 1.0).items():
                if (belief.weights * np.exp(faults[probe].where.log)).any():
                    raise faults[probe].error

    @property
    def log(self) -> float:
        """The log of the sum or maximum, when nothing is batched."""
        return float(self.logs[0])

    def require_precise(self) -> None:
        """Huge counts leave a conjugate posterior exact, but its total is the difference of two huge numbers."""
        least = max(_HUGE_COUNT, 1e4 * abs(self.log))
        for factor in self._factors:
            part = factor.conjugate
            if part and factor.label != (name := part.ref.variable.name) and factor.gaussian is None:
                counts = part.statistics[: 1 if isinstance(part.ref.variable.prior, Precision) else None]
                if any(np.max(own, initial=0) > least for own in counts):
                    raise NoExactRoute(
                        f"no exact answer: the counts on {name} are too large to sum it out in floating point",
                        (name,),
                    )

    def require_possible(self) -> None:
        require_possible(self.logs.max())

    @_quiet
    def beliefs(self, factors: Iterable[Factor], weights: Array | None = None) -> dict[Factor, Belief]:
        """The posterior of each factor's variables, averaged over the batch with these `weights`."""
        return self.run.beliefs(factors, np.ones(1) if weights is None else weights)

    @_quiet
    def choose(
        self,
        draws: int,
        rng: np.random.Generator | None,
        batch: Array | None = None,
        only: Collection[str] | None = None,
    ) -> dict[str, Array]:
        """Posterior draws as (draws, elements, *shape), each at its own member of the `batch`.

        With no `rng`, the best values of the maximised variables. If `only` some are named, ignore any others.
        """
        lowering = self.lowering
        members = np.arange(draws) if batch is None else batch
        spare = only is not None and not any(own.solution for own in lowering.variables.values())
        unwanted = {own for name, own in lowering.variables.items() if spare and name not in (only or ())}
        given = {lowering.batch: members[:, None]} if lowering.batch else {}
        values = self.run.choose(draws, rng, given, unwanted)
        found = {}
        for name, variable in lowering.variables.items():
            shape = (draws, variable.count // max(variable.parts, 1), *lowering.problem.bound.shape(name))
            if not variable.count:
                found[name] = np.zeros(shape, int if variable.finite else float)
            elif variable in values:
                found[name] = _in_run_time_form(variable, values[variable]).reshape(shape)
        for name, variable in lowering.variables.items():
            if variable.solution:
                own = with_solved(variable, found, draws)
                found[name] = own.reshape(*own.shape[:2], *lowering.problem.bound.shape(name))
        return found


def _in_run_time_form(variable: Variable, atoms: Array) -> Array:
    if variable.states is not None:
        return atoms if np.array_equal(variable.states, np.arange(variable.size)) else variable.states[atoms]
    if variable.known is None or variable.data is None:
        return atoms
    return np.where(
        variable.known.reshape(variable.known.shape + (1,) * (atoms.ndim - 1 - variable.known.ndim)),
        variable.data,
        atoms,
    )
