"""Likelihood weighting: draws from the prior, weighted by the evidence."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from plates.density.held import Held, chunk_size, data_with_gaps, in_chunks, state_values, unknowns, width
from plates.errors import ModelError, NotConverged
from plates.evaluation.branches import branches, draw, log_density
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Frame, frame_at
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.problem import Problem, has_blank_cells
from plates.evaluation.values import Value
from plates.exact.ancestral import draw_forward
from plates.exact.elimination import Elimination
from plates.exact.lowering.lowering import Lowering
from plates.graph.pruning import reachable
from plates.language.program import Declaration
from plates.methods.draws.sampler import Draws, Sampler, affordable
from plates.runtime.arrays import Array
from plates.runtime.progress import Bar

_DETOURS = 0.3  # finite values in each draw that are picked evenly among the possible states
_MOST_STATES = 64  # of a variable whose rare states are sought out
_PILOT_CELLS = 2**20


def state_chances(evaluator: Evaluator, declaration: Declaration, states: Array) -> Array:
    """A finite scalar's probabilities given its parents' held values, as (states, batch, instances)."""
    each = Value(states[:, None, None])
    return np.asarray(
        np.exp(sum(log_density(evaluator, branch, each) for branch in branches(evaluator, declaration)))
    )


class _Evidence(Lowering):
    """Without the densities that the held variables were drawn from."""

    def frame(self, declaration: Declaration) -> Frame:
        if declaration.name not in self.environment.held:
            return super().frame(declaration)
        if declaration.name in self.problem.bound.values:
            return self.problem.frame(declaration, data_only=True)
        return frame_at(self.problem.bound, declaration.plates, np.zeros(0, int))


class LikelihoodWeighting(Sampler):
    """Draws `names` and their ancestors, or else all the unknowns.

    Rare states are drawn more often than the prior has them, as only they may explain unlikely evidence.
    """

    independent, chains, first, most = True, 1, 8000, 2**21

    def __init__(self, problem: Problem, names: Collection[str] | None, rng: np.random.Generator) -> None:
        self._problem, self._rng, declarations = problem, rng, problem.bound.program.declarations
        above = (
            None
            if names is None
            else reachable(names, lambda n: () if problem.complete(n) else problem.parents(n))
        )
        self._names = [name for name in unknowns(problem) if above is None or name in above]
        for name in self._names:
            if name in problem.bound.values and has_blank_cells(problem.bound.values[name].array):
                raise NotConverged(f"likelihood weighting cannot draw the blank cells of {name}")
        self._gaps = {
            name: np.isnan(data_with_gaps(problem, name))
            for name in self._names
            if declarations[name].type.kind in ("finite", "index")
        }
        self.first = affordable(self.first, width(problem))
        self._detour = _DETOURS / max(sum(int(gaps.sum()) for gaps in self._gaps.values()), 1)

    def _draw(self, count: int) -> tuple[Held, Array]:
        """Values, and the log of the prior's density over that of drawing them so."""
        problem, ratios = self._problem, np.zeros(count)

        def drawn(evaluator: Evaluator, declaration: Declaration, rng: np.random.Generator, _: int) -> Value:
            states = state_values(problem, declaration.name) if declaration.name in self._gaps else None
            loose, shape = declaration.distribution is None, problem.bound.shape(declaration.name)
            if states is None or (not loose and (shape or len(states) > _MOST_STATES)):
                return draw(evaluator, declaration, rng, count)
            if loose:
                codes = rng.integers(len(states), size=(count, evaluator.frame.count, *shape))
                logs = np.full(codes.shape, math.log(len(states)))
            else:
                codes, logs = self._with_detours(evaluator, declaration, states, count)
            gaps = self._gaps[declaration.name][picks.as_index(evaluator.frame.at)]
            ratios[:] += np.where(gaps, logs, 0.0).reshape(count, -1).sum(axis=1)
            return Value(states[codes], len(shape))

        held = draw_forward(problem, self._names, {}, count, self._rng, drawn).held
        return {
            name: np.broadcast_to(held[name], (count, *held[name].shape[1:])) for name in self._names
        }, ratios

    def _with_detours(
        self, evaluator: Evaluator, declaration: Declaration, states: Array, count: int
    ) -> tuple[Array, Array]:
        shape = (len(states), count, evaluator.frame.count)
        prior = np.broadcast_to(state_chances(evaluator, declaration, states), shape)
        proposal = (1 - self._detour) * prior + self._detour * (prior > 0) / (prior > 0).sum(axis=0)
        below = np.cumsum(proposal, axis=0)
        codes = (below < self._rng.random(shape[1:]) * below[-1]).sum(axis=0)
        return codes, np.log(np.take_along_axis(prior / proposal, codes[None], axis=0)[0])

    def _weighted(self, members: slice) -> tuple[Held, Array]:
        try:
            held, ratios = self._draw(members.stop - members.start)
        except ModelError as error:
            raise NotConverged(f"draws from the prior cannot be used ({error})") from None
        logs = Elimination(_Evidence(self._problem, (), held, strict=False)).logs + ratios
        return held, np.where(logs < np.inf, logs, -np.inf)

    def pilot(self, most: int) -> Array:
        """Log weights, fewer for a large model."""
        return self._weighted(slice(0, int(np.clip(_PILOT_CELLS // width(self._problem), 32, most))))[1]

    def more(self, length: int, bar: Bar) -> Draws:
        parts = []
        for part in in_chunks(length, min(chunk_size(self._problem), 2**14), self._weighted):
            parts.append(part)
            bar.advance(len(part[1]))
        values = {name: np.concatenate([held[name] for held, _ in parts])[None] for name in self._names}
        return Draws(1, length, values, np.concatenate([logs for _, logs in parts])[None])
