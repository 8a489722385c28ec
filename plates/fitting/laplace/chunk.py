"""A chunk of rows whose continuous latents are integrated numerically, so that no param has a closed form."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from plates.density.density import Density
from plates.density.held import unknowns
from plates.density.holding import plain_values
from plates.errors import NoExactRoute, NotConverged, PlatesError, TooLarge
from plates.evaluation.mentions import sources_in_role
from plates.evaluation.problem import Problem
from plates.exact.ancestral import draw_forward
from plates.exact.elimination import Elimination
from plates.exact.lowering.lowering import Lowering
from plates.fitting.chunk import Chunk, EStep
from plates.fitting.em.statistics import Statistics
from plates.fitting.laplace.integral import Integral
from plates.fitting.laplace.integrand import Integrand
from plates.fitting.recorded import condition_on, params_read
from plates.fitting.space import Space
from plates.language.program import Program
from plates.record.node import Unrecordable
from plates.runtime.arrays import Array
from plates.runtime.workers import one_blas_thread

_PRIOR_DRAWS = 15
_THREADED, _WORTH_THREADS = 30, 1_500  # rows of a dense matrix


def continuous_latents(problem: Problem) -> tuple[str, ...]:
    return tuple(name for name in unknowns(problem) if not problem.declarations[name].type.discrete)


def _latent_scale(program: Program, latents: Collection[str]) -> str | None:
    """A latent that makes a funnel with those whose spread it sets."""
    return next((name for name in sources_in_role(program, latents, "scale") if name in latents), None)


def _typical(density: Density, params: Sequence[Array]) -> Array:
    """The latents' free numbers at the median of their priors, roughly. A curve may have no slope far from there."""
    layout, held = density.layout, {name: own[0] for name, own in zip(density.given, params, strict=True)}
    try:
        drawn = draw_forward(density.problem, layout.names, held, _PRIOR_DRAWS, np.random.default_rng(0))
    except PlatesError:  # a prior is flat, or these params make it invalid
        return np.zeros(layout.size)
    return np.nan_to_num(np.median(layout.free(drawn.held), axis=0), posinf=0, neginf=0)


class LaplaceChunk(Chunk):
    """Raises `NoExactRoute` if Laplace's method does not apply. Groups within `reach` numbers get a quadrature."""

    def __init__(self, problem: Problem, space: Space, reach: int) -> None:
        self.space, self._latents, program = space, continuous_latents(problem), problem.bound.program
        held = space.held(space.initial) | dict.fromkeys(self._latents, np.zeros(1))
        self.lowering = Lowering(problem, held=held, strict=False)
        self.changing = [item for item in self.lowering.declarations if item.in_joint]
        self._params = params_read(program, space, self.changing)
        self.recorded_cells = space.cells_of(self._params)
        if condition := condition_on(program, self.changing, self._latents):
            raise self._refusal(f"{condition} makes the density jump")
        try:
            density = Density(
                problem, self._latents, self._params, declarations=self.changing, lowering=self.lowering
            )
            self._integral = Integral(Integrand(density), partial(_typical, density), reach)
        except (Unrecordable, TooLarge, NotConverged) as error:
            raise self._refusal(str(error)) from None
        self.widest_group, self.most_nodes = self._integral.widest, self._integral.most_nodes
        self.dense_cells = self._integral.dense**2
        self.approximation = "quadrature" if self.widest_group <= reach else "laplace"
        if self.widest_group > reach and (scale := _latent_scale(program, self._latents)):
            raise self._refusal(
                f"{scale} is the scale of other latents, so their joint peak is far from their bulk"
            )

    def _refusal(self, reason: str) -> NoExactRoute:
        return NoExactRoute(f"Laplace's method does not apply: {reason}", self._latents)

    def _held(self, theta: Array) -> list[Array]:
        held = self.space.held(theta)
        return [held[name][None] for name in self._params]

    def next_term(self, theta: Array) -> float:
        with self._threads():
            return self._integral.next_term(self._held(theta))

    def _threads(self) -> AbstractContextManager[Any]:
        """numpy's and scipy's wait for each other, which can make a small factorisation 50 times slower."""
        return one_blas_thread() if _THREADED < self._integral.dense < _WORTH_THREADS else nullcontext()

    @np.errstate(all="ignore")
    def expect(self, step: EStep) -> Statistics:
        statistics = replace(Statistics.zero(self.space.size), numerical=self.recorded_cells, expected=True)
        with self._threads():
            found = self._integral.at(self._held(step.theta), step.nodes)
        if found is None:
            return replace(statistics, log=-np.inf)
        gradient = self.space.vector(dict(zip(self._params, found[1], strict=True)))
        return replace(
            statistics, log=found[0] if np.isfinite(gradient).all() else -np.inf, gradient=gradient
        )

    def explain_zero(self, theta: Array) -> None:
        latents = plain_values(self.lowering.problem, self._latents, 1, np.random.default_rng(0))
        Elimination(self.lowering.holding(self.space.held(theta) | latents))
        if not np.isfinite(self.expect(EStep(theta)).log):
            raise self._refusal("at the params' starting values, the latents have no smooth peak")
