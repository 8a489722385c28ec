"""A model as marginals and summands that pass messages (Winn and Bishop, 2005), and one sweep over them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from plates.density.held import freedom, unknowns
from plates.errors import NoExactRoute, TooLarge
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import Problem
from plates.exact.factors.factor import Factor
from plates.exact.lowering.unknowns import has_closed_form
from plates.language.program import Declaration, Distribution
from plates.methods.components import blended, multiplies_normals, poisson_products
from plates.methods.variational.approximation import Task, with_latents
from plates.methods.variational.ascent.finite.blends import Blends
from plates.methods.variational.ascent.finite.pairs import factors_by_kind
from plates.methods.variational.ascent.finite.rates import Rates, with_unknown_rate
from plates.methods.variational.ascent.finite.switches import Switches
from plates.methods.variational.ascent.finite.unknowns import Eliminated, Factorised, FiniteUnknowns
from plates.methods.variational.ascent.leftovers import Leftovers
from plates.methods.variational.ascent.marginals import (
    Conjugates,
    Intensities,
    Marginal,
    Mode,
    Normals,
    Shares,
    marginal_of,
)
from plates.methods.variational.ascent.products.monomials import ProductLowering
from plates.methods.variational.ascent.products.scale_mixtures import FAMILIES, ScaleMixture, scale_mixtures
from plates.methods.variational.ascent.products.squares import Squares, summands_of
from plates.methods.variational.ascent.summands import Summand, unsuited
from plates.record.node import Unrecordable, varies
from plates.runtime.arrays import Array

_MOST_LEFTOVERS = 120  # numbers
_FLAT_DISCOUNT = 0.95  # share of a flat prior's pseudo-counts that smoothed EM leaves out


class MeanField:
    """The `points` stand at their peaks: the params, and whatever a `map` asks for."""

    def __init__(self, task: Task, leftovers: Sequence[str]) -> None:
        self.points, self._params = set(task.params), task.params
        self._flat = {name for name in task.params if task.problem.declarations[name].distribution is None}
        self.problem = problem = with_latents(task.problem, [n for n in task.params if n not in leftovers])
        self.leftovers = Leftovers(problem, leftovers, self.points)
        lowering = ProductLowering(problem, (), self.leftovers.held, strict=False)
        for variable in lowering.variables.values():
            if variable.known is not None and not variable.finite:
                raise unsuited(variable.name, "it is partly known")
        counted, multiplied = next(iter(poisson_products(problem) if task.loose else ()), (None, ()))
        marginals = {
            name: Intensities(own) if name in multiplied else marginal_of(own)
            for name, own in lowering.variables.items()
            if not own.finite
        }
        # Those that share their plates come together, since they can share a pass over the data.
        self.marginals = dict(sorted(marginals.items(), key=lambda own: problem.declarations[own[0]].plates))
        declarations = [item for item in lowering.declarations if item.in_joint]
        declarations += [item for item in task.priors if item.name in leftovers]
        self.finite: FiniteUnknowns | None = None
        self.finite_states = {
            n: own.states for n, own in lowering.variables.items() if own.states is not None
        }
        finite = self.finite_states.keys()
        if switched := [item for item in declarations if not finite.isdisjoint(_scope(problem, item))]:
            with suppress(NoExactRoute):
                self.finite = Switches(lowering, switched, marginals)
                declarations = [item for item in declarations if not any(item is own for own in switched)]
        elif counted and not finite:
            self.finite = Rates(lowering, counted, marginals)
            declarations = [item for item in declarations if item is not counted]
        elif len(blends := blended(problem)) == 1 and not finite:
            self.finite = Blends(lowering, blends[0], marginals)
            declarations = [item for item in declarations if item is not blends[0]]
        known, self.summands = self.leftovers.known, list[Summand]()
        factors = list[Factor]()
        for item in declarations:
            if task.loose and not finite and _is_scale_mixture(problem, item):
                self.summands += scale_mixtures(lowering, item, marginals, known)
            elif item.name in multiplied and (found := with_unknown_rate(lowering, item, marginals)):
                factors += lowering.factors_of(found[0])
                self.summands.append(found[1])
            else:
                factors += factors_by_kind(lowering, item)
        factors += lowering.indicators()
        self.mixtures = [own for own in self.summands if isinstance(own, ScaleMixture)]
        self.counts_events = isinstance(self.finite, Rates)
        self.is_loose = bool(self.mixtures) or self.counts_events
        continuous = (each for each in factors if not each.axes)
        self.summands += [own for each in continuous for own in summands_of(each, marginals, known)]
        if finite and not self.finite:
            tabled = lowering, [own for own in factors if own.axes], marginals, known
            try:
                self.finite = Eliminated(*tabled)
            except TooLarge:
                self.finite = Factorised(*tabled)
        if not (marginals or isinstance(self.finite, Factorised)):
            raise unsuited("the model", "none of its unknowns is conjugate")
        self.summands += self.finite.summands if self.finite else ()
        self.products = [own for own in self.summands if isinstance(own, Squares) and own.multiplied]
        self.leftovers.attach(self.summands)
        # Smoothed EM would narrow the latents' priors without end, so those wait for the bound.
        priors = (own for own in self.summands if own.label in marginals and own.label not in self.points)
        narrowing = any(varies(array) for own in priors for array in own.arrays)
        self._leftovers_wait = narrowing or isinstance(self.finite, Switches)
        self.readers = {
            own: [each for each in self.summands if own in each.marginals] for own in marginals.values()
        }

    def messages(self, marginal: Marginal, summands: Sequence[Summand] | None = None) -> Array:
        total = np.zeros((marginal.count, marginal.width))
        if self.finite:
            total += self.finite.message(marginal)
        for summand in self.readers[marginal] if summands is None else summands:
            summand.add_message(total, marginal)
        return total

    def mode_of(self, marginal: Marginal, mode: Mode) -> Mode:
        return "peak" if mode != "mean" and marginal.name in self.points else mode

    def sweep(self, mode: Mode) -> None:
        for marginal in self.marginals.values():
            natural = self.messages(marginal)
            if mode == "mean" and isinstance(marginal, Shares):
                natural -= self._discount(marginal.name, mode)
            marginal.update(natural, self.mode_of(marginal, mode))
        if mode != "mean" or not self._leftovers_wait:
            self.leftovers.update(mode)
        self.update_rows(mode)

    def update_rows(self, mode: Mode) -> None:
        """The finite unknowns, and the weights of scale mixtures."""
        for part in filter(None, [self.finite, *self.mixtures]):
            part.update(mode)

    def objective(self, mode: Mode) -> tuple[float, float]:
        """After a sweep: the bound, and the params' log prior. At their means, marginals add no entropy."""
        logs = dict.fromkeys(self._params, 0.0)  # each param's prior, and under "" all the rest
        logs[""] = self.leftovers.entropy + (self.finite.value if self.finite else 0.0)
        for summand in self.summands:
            logs[summand.label if summand.label in logs else ""] += summand.value()
        for name, marginal in self.marginals.items():
            if mode == "spread" and name not in self.points:
                logs[""] += marginal.entropy()
            elif isinstance(marginal, Conjugates):
                logs[name if name in logs else ""] -= self._discount(name, mode) * marginal.log_measure()
        bound = logs.pop("")
        return bound, sum(log for name, log in logs.items() if mode == "mean" or name not in self._flat)

    def _discount(self, name: str, mode: Mode) -> float:
        """How much of its pseudo-counts a marginal leaves out. A flat prior's would smooth too much."""
        return 1.0 if mode == "spread" else _FLAT_DISCOUNT * (name in self._flat)

    def state(self) -> list[tuple[Any, Mapping[str, Any]]]:
        """What `restore` needs to come back here."""
        parts = [*self.marginals.values(), *self.summands, self.leftovers, self.finite]
        return [(part, dict(vars(part))) for part in parts if part]

    def restore(self, state: Sequence[tuple[Any, Mapping[str, Any]]]) -> None:
        for part, attributes in state:
            vars(part).update(attributes)

    @property
    def normals(self) -> list[Normals]:
        return [own for own in self.marginals.values() if isinstance(own, Normals)]


def mean_field(task: Task) -> MeanField:
    """With as few leftovers as its factors allow. Raises `NoExactRoute` if those would be too many."""
    problem = task.problem
    if problem.bound.program.guided or task.rows or problem.intervened:
        raise unsuited("the model", "it has guides, streamed rows or interventions")
    declarations = with_latents(problem, list(task.params)).declarations
    open_ = [name for name in (*unknowns(problem), *task.params) if not declarations[name].type.discrete]
    leftovers = [name for name in open_ if not has_closed_form(declarations[name])]
    while sum(_numbers(task, name) for name in leftovers) <= _MOST_LEFTOVERS:
        try:
            return MeanField(task, leftovers)
        except Unrecordable as error:
            raise unsuited("the model", str(error)) from None
        except NoExactRoute as error:
            blocking = [name for name in error.variables if name in open_ and name not in leftovers]
            if not blocking:
                raise
            leftovers.append(min(blocking, key=lambda name: _numbers(task, name)))
    raise unsuited(", ".join(leftovers[:8]), "it has too many numbers to climb")


def _is_scale_mixture(problem: Problem, item: Declaration) -> bool:
    suits = isinstance(item.distribution, Distribution) and item.distribution.family in FAMILIES
    return suits and item.name in problem.observed and multiplies_normals(problem, item)


def _numbers(task: Task, name: str) -> int:
    return task.params[name].size if name in task.params else freedom(task.problem, name)


def _scope(problem: Problem, declaration: Declaration) -> list[str]:
    return [declaration.name, *through_lets(problem.bound.program, declaration.parent_names)]
