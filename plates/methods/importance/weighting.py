"""Likelihood weighting: draws from the prior, weighted by the evidence."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from plates.density.covariances import chunk_size
from plates.density.held import Held, data_with_gaps, in_chunks, state_values, unknowns, width
from plates.errors import Improper, ModelError, NotConverged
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
from plates.methods.draws.unseen import MOST_STATES, Detours
from plates.runtime.arrays import Array
from plates.runtime.progress import Bar

_PILOT_CELLS = 2**20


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
        self._problem, self._rng, declarations = problem, rng, problem.declarations
        above = (
            None
            if names is None
            else reachable(names, lambda n: () if problem.complete(n) else problem.parents(n))
        )
        self._names = [name for name in unknowns(problem) if above is None or name in above]
        for name in self._names:
            if name in problem.bound.values and has_blank_cells(problem.bound.values[name].array):
                raise NotConverged(f"likelihood weighting cannot draw the blank cells of {name}")
        finite = [declarations[n] for n in self._names if declarations[n].type.has_states]
        self._states = {
            item.name: states
            for item in finite
            if item.distribution is not None and not item.type.shape
            if len(states := state_values(problem, item.name)) <= MOST_STATES
        }
        self.first = affordable(self.first, width(problem))

    def _draw(self, count: int) -> tuple[Held, Array]:
        """Values, and the log of the prior's density over that of drawing them so."""
        problem, detours = self._problem, Detours(self._problem, self._states, count, math.inf)

        def drawn(evaluator: Evaluator, declaration: Declaration, rng: np.random.Generator, _: int) -> Value:
            if declaration.distribution is not None:
                return detours(evaluator, declaration, rng, count)
            states, shape = state_values(problem, declaration.name), problem.bound.shape(declaration.name)
            gaps = np.isnan(data_with_gaps(problem, declaration.name))[picks.as_index(evaluator.frame.at)]
            detours.logs += gaps.sum() * math.log(len(states))
            return Value(rng.choice(states, (count, evaluator.frame.count, *shape)), len(shape))

        held = draw_forward(problem, self._names, {}, count, self._rng, drawn).held
        values = {name: np.broadcast_to(held[name], (count, *held[name].shape[1:])) for name in self._names}
        return values, detours.logs

    def _weighted(self, members: slice) -> tuple[Held, Array]:
        try:
            held, ratios = self._draw(members.stop - members.start)
        except (ModelError, Improper) as error:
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
