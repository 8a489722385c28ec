"""Estimates of each approximate method's seconds, from a model's structure alone, by which "auto" orders them.

No clock is read, so a seed gives the same method on any machine. An estimate only decides what is tried first.
"""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np

from plates.density.ceilings import with_ceilings
from plates.density.covariances import covariance_cells, dense_sum, factorised_cells
from plates.density.held import cells, freedom, unknowns, width
from plates.density.holding import plain_values, prior_values, smallest_holding, summed_cells, sums_cheaply
from plates.density.layout import is_located, location_and_scale
from plates.errors import NoExactRoute
from plates.evaluation.environment import Environment
from plates.evaluation.mentions import sources_in_role, through_lets
from plates.evaluation.problem import Problem
from plates.exact.lowering.unknowns import is_normal
from plates.methods.components import has_components, numbers_in
from plates.record.node import plain
from plates.runtime.caching import kept

_CELL, _SUMMED_CELL = 12e-9, 20e-9  # of a density at one point, in numpy
_FACTORISED_CELL, _STIFF = 150e-9, 10  # of a covariance, under which trajectories are this much longer
_SWEPT_CELL, _LOADING = 3e-6, 0.2  # of a finite chain, until its kernels are compiled
_NODES = {1: 500, 2: 3_000, 3: 90_000}  # of a grid, by its dimensions
_ACCURACY = 3  # a grid's further digits are worth this many times the wait
_PATIENCE = 1.5  # a grid that costs less goes before importance sampling, however quick that is
_SEARCH = 5_000  # points at which importance sampling looks for modes in many dimensions
_RISK = 2  # weights may turn out too uneven, after their time is spent
_COMPILING, _SAMPLED_CELL = 0.15, 40e-6  # native NUTS: once, and for a whole run
_GRADIENTS, _CALL_BACK = 12_000, 1e-3  # in a run of NUTS, and for each if it must eliminate in Python
_READ_CELL = 4e-6  # of a tall input, which each gradient reads from memory
_TALL, _ROWS_EACH, _MOST_PINNED = 30_000, 500, 100  # rows, rows for each number, and numbers
_EVEN_DRAWS, _HESSIANS = 1_000, 4  # of importance sampling there, which takes half as long for each point
_GIBBS = 100  # times as long as NUTS would take if it applied
_HANDFUL, _FEW, _MANY = 10, 30, 150  # continuous numbers
_SPIKE = 30  # ratio of two scales, between which NUTS cannot cross with the choice summed out
_FLIPPED = 300  # switches, each of which costs a whole density at every step


class Costs:
    def __init__(self, problem: Problem) -> None:
        self._problem, self._declarations = problem, problem.bound.program.declarations
        self._names, self._cells = unknowns(problem), width(problem)
        self._factorising = _FACTORISED_CELL * factorised_cells(problem)
        self._sizes = {n: freedom(problem, n) for n in self._names if not self._declarations[n].type.discrete}
        self._dense = dense_sum(problem)
        self._sums_a_pencil = bool(self._dense and self._dense.is_pencil)
        try:
            self._held: list[str] | None = smallest_holding(problem, most=_FEW)
        except NoExactRoute:
            self._held = None

    @cached_property
    def seconds(self) -> dict[str, float]:
        """A method that is not named is quick, if only to refuse."""
        if self._sums_a_pencil:  # a grid would eliminate the long vector anew at each node
            return {"nuts": _COMPILING, "importance": 1, "quadrature": 2, "gibbs": 3}
        nuts = min(self._moving_all, self._moving_held)
        slower = _GIBBS / 2 if self.flips_switches else 1 if self._suits_nuts else math.inf
        found = {"nuts": slower * nuts, "gibbs": _GIBBS * nuts}
        size = sum(freedom(self._problem, name) for name in self._held or ())
        if size in _NODES:
            found["quadrature"] = self._at_points(_NODES[size]) / _ACCURACY
        elif self._dense:  # a grid could only eliminate the long vector together with other Gaussians
            found["quadrature"] = found["gibbs"]
        if self.is_tall:
            point = self._at_points(1) if size else _CELL * self._cells
            weighing = (_EVEN_DRAWS + _HESSIANS * (size or sum(self._sizes.values())) ** 2) * point / 2
        elif self._held is None or size > _HANDFUL:
            return found | {"importance": max(found["gibbs"], self._at_points(_SEARCH) if size else 0)}
        else:
            each = self._cells + self._factorising / _CELL
            draws = min(max(1e7 / each, 2_500), 20_000) * max(size / 6, 1)  # with pilots and the search
            weighing = self._at_points(draws) * _RISK * bool(size)
        return found | {"importance": max(weighing, min(found.get("quadrature", 0), _PATIENCE))}

    @cached_property
    def is_tall(self) -> bool:
        """Whether very many rows pin down a few numbers with fixed priors, which are then nearly Gaussian."""
        size, names = sum(self._sizes.values()), self._names
        if self._held == [] or not (size <= _MOST_PINNED and self._cells > max(_TALL, _ROWS_EACH * size)):
            return False
        parents = [parent for name in self._sizes for parent in self._declarations[name].parent_names]
        fixed = set(names).isdisjoint(through_lets(self._problem.bound.program, parents))
        chained = any(parent.lags for item in self._problem.relevant() for parent in item.parents)
        # Components beyond two have many modes, which chains search better.
        switches = [self._declarations[name] for name in names if name not in self._sizes]
        summed = all(
            self._held and own.name not in self._held and len(own.type.states) == 2 for own in switches
        )
        return fixed and summed and not (chained or self._factorising)

    @property
    def moved_by_nuts(self) -> list[str]:
        """The continuous unknowns, without those that are cheaper to sum out, such as a long Gaussian chain."""
        summing = self._sums_a_pencil or self._moving_held < self._moving_all
        return self._held if self._held and summing else list(self._sizes)

    def _sums_a_chain(self, discrete: bool) -> bool:
        summed = (self._declarations[name] for name in self._names if self._held and name not in self._held)
        return any(own.type.discrete == discrete and any(p.lags for p in own.parents) for own in summed)

    def _at_points(self, count: float) -> float:
        point = _CELL * self._cells + _SUMMED_CELL * summed_cells(self._problem, tuple(self._held or ()))
        point += self._factorising
        return count * point + self._sums_a_chain(True) * min(count * self._cells * _SWEPT_CELL, _LOADING)

    @property
    def _moving_all(self) -> float:
        """More dimensions take longer trajectories, and more of them; a chain that the data pins down, most of all."""
        growth = max(sum(self._sizes.values()) / _FEW, 1) ** (1 if self._sums_a_chain(False) else 0.5)
        inputs = [item.name for item in self._problem.relevant() if item.role == "input" and self.is_tall]
        seconds = _SAMPLED_CELL * self._cells * growth + _READ_CELL * numbers_in(self._problem, inputs)
        return float(_COMPILING + seconds + _STIFF * _GRADIENTS * self._factorising)

    @property
    def _moving_held(self) -> float:
        if not self._held or len(self._sizes) < len(self._names):
            return math.inf
        return _GRADIENTS * _CALL_BACK + self._at_points(3 * _GRADIENTS)

    @property
    def _suits_nuts(self) -> bool:
        """Gibbs sampling does better on many numbers that it draws exactly; beside switches, as in topics, on most."""
        problem, names, many = self._problem, self._names, sum(self._sizes.values()) > _MANY
        drawn_exactly = map(self._drawn_exactly, self._largest_first)
        if len(self._sizes) == len(names):
            pencils = covariance_cells(problem) > factorised_cells(problem)
            return pencils or not (many and len(names) < _FEW and all(drawn_exactly))
        if not self._sizes or (many and (len(names) >= _FEW or has_components(problem))):
            return False
        if (
            (many or self._has_spikes)
            and next(drawn_exactly)
            and not self._is_steered(self._largest_first[0])
        ):
            return False
        return sums_cheaply(with_ceilings(problem) or problem, tuple(self._sizes))

    @property
    def _largest_first(self) -> list[str]:
        return sorted(self._sizes, key=self._sizes.__getitem__, reverse=True)

    def _drawn_exactly(self, name: str) -> bool:
        return summed_cells(self._problem, tuple(other for other in self._names if other != name)) < math.inf

    @cached_property
    def flips_switches(self) -> bool:
        """Whether the discrete unknowns are a few independent switches that NUTS should not sum out."""
        problem, program = self._problem, self._problem.bound.program
        switches = [self._declarations[name] for name in self._names if name not in self._sizes]
        names = [item.name for item in switches]
        if (
            not (self._sizes and 0 < sum(cells(problem, name) for name in names) <= _FLIPPED)
            or problem.undirected
        ):
            return False
        read = through_lets(program, [name for item in switches for name in item.parent_names])
        if problem.conditions or set(read) & set(names) or not all(item.type.has_states for item in switches):
            return False
        if any(parent.lags for name in self._sizes for parent in self._declarations[name].parents):
            return False
        if set(self._sizes) <= set(read):  # they only set the switches' chances, and Gibbs moves are quicker
            return False
        if self._has_spikes:  # Gibbs sampling can sum out the Gaussians of switches that stand alone
            return any(item.type.shape for item in switches) or not self._drawn_exactly(
                self._largest_first[0]
            )
        return not sums_cheaply(problem, tuple(self._sizes))

    @cached_property
    def _has_spikes(self) -> bool:
        """Whether a finite unknown chooses among very different scales for a Gaussian one, and not its location."""
        problem, rng = self._problem, np.random.default_rng(0)
        program, finite = problem.bound.program, {name for name in self._names if name not in self._sizes}
        switched = [
            name
            for name in self._sizes
            if is_normal(item := self._declarations[name]) and is_located(item)
            if finite.intersection(through_lets(program, item.parent_names))
            if finite.isdisjoint(sources_in_role(program, [name], "location"))
        ]
        if not switched:
            return False
        held = prior_values(problem, self._sizes, 1, rng) | plain_values(problem, sorted(finite), 8, rng)
        environment = Environment(problem.bound, held, strict=False)
        with np.errstate(all="ignore"):
            logs = (plain(location_and_scale(environment, name)[1]) for name in switched)
            return any(np.ptp(own, axis=0).max(initial=0) > math.log(_SPIKE) for own in logs)

    def _is_steered(self, name: str) -> bool:
        """Whether it is a chain whose steps have an unknown scale and no switch. By turns, the two would crawl."""
        item, program = self._declarations[name], self._problem.bound.program
        read = set(through_lets(program, item.parent_names)).intersection(self._names)
        scaled = not read.isdisjoint(sources_in_role(program, [name], "scale"))
        return scaled and any(parent.lags for parent in item.parents) and read <= self._sizes.keys()


@kept
def costs_of(problem: Problem) -> Costs:
    return Costs(problem)
