"""Starting values that come from the data, and so change with its units."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from plates.builtins.numerics import diagonal
from plates.density.climb import climb
from plates.errors import NoExactRoute
from plates.evaluation.branches import draw
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import compute_stage
from plates.exact.factors.factor import Variable
from plates.fitting.climbs.climbing import em_update
from plates.fitting.climbs.objective import Objective, Point
from plates.fitting.starts.clusters import causes, clustered, in_order, profiles
from plates.fitting.starts.scales import ScaledDraw
from plates.runtime.arrays import Array, Generator

_MEAN_STEPS = 20
_FAR, _WIDE = 10, 1e8  # deviations from zero; and times a variance
_TIED = 1e-6  # the share by which values that a climb has kept alike may differ
_SMOOTHING = 0.05  # of guessed probabilities, since EM can never leave a zero
_UNLIKELY = -20.0  # the log weight of other states, if the guessed ones cannot occur together
_TRIALS = [
    (0.0, 1.0),
    (0.5, 0.5),
    *((r, p) for p in (1e1, 1e2, 1e4, 1e8, 1e-3) for r in (0.0, p)),
]  # real, positive
_DRAWS = 16  # of which each start of a curve is the best
_MANY_LOADINGS = 5  # which start better alike than at random
_MOST_STATES = 1_000  # of a variable whose states are worth guessing


class Starts:
    """The finite unknowns are held at guessed states, and the params are fitted to those.

    `objective` must be of one chunk of rows, whose unknowns are the `variables`.
    """

    def __init__(self, objective: Objective, variables: list[Variable]) -> None:
        self._objective, self._space = objective, objective.space
        finite = [v for v in variables if v.finite and v.count and v.size <= _MOST_STATES]
        self._hidden = [variable for variable in finite if variable.known is None]
        self._partly_known = [variable for variable in finite if variable.known is not None]
        self._gaussian = any(variable.gaussian for variable in variables)
        self.varied = bool(finite) or bool(self._recorded.any())  # whether starts depend on chance, so far

    @cached_property
    def _profiles(self) -> list[tuple[Array, Array]]:
        return [profiles(self._objective.bound, variable) for variable in self._hidden]

    def start(self, number: int, rng: Generator) -> Array | None:
        """The first keeps the values that the model gives. None if the data is impossible wherever it looks."""
        space = self._space
        kept = space.given & (number == 0)
        assigned = {} if self._tells_apart(kept) else self._guesses(number, rng)
        curved = self._objective.curved and not self.curved  # a single draw's pass serves the climb too
        objective = replace(self._objective, frozen=kept, assigned=assigned, curved=curved)
        point = self._possible(objective, kept, number, rng)
        if point is None and assigned:
            objective = replace(objective, otherwise=_UNLIKELY)
            point = self._possible(objective, kept, number, rng)
        if point is None:
            return None
        numerical = objective.numerical
        point = self._with_means(objective, point) if self._gaussian else point
        if self._gaussian and self._space.kinds["cov"].any() and self._weighs_latents_far_from_zero:
            self.varied, point = True, point if number % 2 else self._widened(objective, point)
        theta = (
            em_update(objective, point, 1e-2).theta
            if numerical.any() and assigned
            else objective.maximised(point)
        )
        if self._gaussian and np.isfinite((point := objective.at(theta)).value):
            theta = self._with_loadings(objective, point, rng)
        return np.where(
            kept, space.initial, self.smoothed(theta, _SMOOTHING * bool(self._hidden or assigned))
        )

    def untied(self, point: Point, rng: Generator) -> Array | None:
        """With new values where a climb has left given ones zero or alike, as on a saddle. None if it has not."""
        space, theta = self._space, point.theta
        tied = np.zeros(space.size, bool)
        for block in space.of_kind("real"):
            cells, given = theta[block.span], space.initial[block.span]
            order = np.lexsort((cells, given))
            alike = (np.diff(given[order]) == 0) & (np.diff(cells[order]) <= _TIED * abs(cells[order][1:]))
            tied[block.span][order] = np.r_[False, alike] | np.r_[alike, False] | (cells[order] == 0)
        tied &= space.given & (point.objective.numerical | (point.natural_slope[1] > 0))
        if not (tied.any() and (self._gaussian or self.curved)) or (fresh := self.start(1, rng)) is None:
            return None
        return np.where(tied, fresh, theta)

    def _tells_apart(self, kept: Array) -> bool:
        """Whether given values already make the components differ in more than their weights."""
        declarations = self._objective.bound.program.declarations
        weights = {parent.name for variable in self._hidden for parent in declarations[variable.name].parents}
        blocks = (block for block in self._space.among(kept) if block.name not in weights)
        arrays = (block.of(self._space.initial) for block in blocks if block.kind != "cov")
        return any(np.ptp(cells) > 0 for cells in arrays)

    def smoothed(self, theta: Array, share: float) -> Array:
        """With probabilities and rates drawn away from zero, unless the model gives them as zero."""
        space = self._space
        chances = space.kinds["unit"] | space.kinds["simplex"]
        theta = np.where(chances, theta + share * (space.neutral - theta), theta)
        for block in space.of_kind("positive"):
            cells = block.of(theta)
            cells[cells == 0] = share * cells.mean()
        if space.fixed.any():
            theta = np.where(space.fixed, space.initial, theta)
            for block in space.of_kind("simplex"):
                rows = block.of(theta)
                rows[:] = np.where(rows.any(axis=-1, keepdims=True), rows, block.of(space.initial))
                rows /= rows.sum(axis=-1, keepdims=True)
        return theta

    def _guesses(self, number: int, rng: Generator) -> dict[str, Array]:
        """Well-tried clusters first; then in turn quick ones, ones in a few random directions, and noise."""
        found = {
            v.name: np.where(v.known, v.data, rng.integers(v.size, size=v.count))
            for v in self._partly_known
            if number and v.known is not None and v.data is not None
        }
        for place, (variable, (rows, inputs)) in enumerate(zip(self._hidden, self._profiles, strict=True)):
            style = (number + place) % 4
            rows = rows if style == 1 else rows[:, ~inputs]
            several = variable.count // len(rows)
            if style == 3 or not rows.any():
                found[variable.name] = rng.permutation(variable.count) % variable.size
            elif several > 1:
                found[variable.name] = causes(rows, several, variable.size, rng)
            elif style == 2:
                directions = rng.standard_normal((rows.shape[1], int(rng.integers(1, 4))))
                found[variable.name] = clustered(rows @ directions, variable.size, rng, tries=1, rounds=0)
            else:
                found[variable.name] = clustered(rows, variable.size, rng, tries=1 if number else 3)
            if (
                self._space.fixed.any() and number % 2
            ):  # zeros in a table often mean that states come in order
                found[variable.name] = in_order(
                    found[variable.name], variable.size, np.arange(variable.count)
                )
        return found

    @cached_property
    def _recorded(self) -> Array:
        """The cells of the params that enter the likelihood in no closed form."""
        return self._objective.source.chunks[0].chunk.recorded_cells

    @cached_property
    def curved(self) -> bool:
        """Whether they enter otherwise than through linear predictors, so that there may well be several maxima."""
        return self._level.curved

    @cached_property
    def _level(self) -> ScaledDraw:
        space, rng = self._space, np.random.default_rng(0)
        return ScaledDraw(self._objective.bound, space, space.neutral, self._recorded, rng, level=True)

    def _base(self, kept: Array, rng: Generator) -> Array:
        """Neutral values; but a latent whose variance starts far below the data's would never get to grow."""
        space = self._space
        base = np.where(kept, space.initial, space.neutral)
        spreads = (space.kinds["positive"] | space.kinds["cov"]) & ~kept & ~self._recorded
        items = self._objective.bound.program.declarations.values()
        chained = any(parent.lags for item in items for parent in item.parents)  # whose steps are far smaller
        if chained or not (self._gaussian and spreads.any()):
            return base
        return ScaledDraw(self._objective.bound, space, base, spreads, rng, level=True).theta

    def _scaled(
        self, objective: Objective, base: Array, kept: Array, number: int, rng: Generator
    ) -> Point | None:
        """The likeliest of some draws at the data's scale, for the params that have no closed form."""
        space, cells = self._space, self._recorded & ~kept
        if not cells.any():
            return None
        loadings = self._level.loadings & cells
        curved = self.curved and bool(number or loadings.sum() < _MANY_LOADINGS)
        wanted, found = min(_DRAWS, 4 if self._hidden else 4 * cells.sum() ** 2) if curved else 1, []
        for _ in range(2 * _DRAWS):
            drawn = ScaledDraw(objective.bound, space, base, cells, rng, level=not (curved or number))
            theta, cuts = drawn.theta, drawn.intercepts
            for order in theta[cuts], np.sort(theta[cuts]), np.sort(theta[cuts])[::-1]:  # cut points need one
                theta[cuts] = order
                if np.isfinite((point := objective.at(theta.copy())).value):
                    found.append(point)
                    break
            if len(found) == wanted:
                break
        base = np.where(loadings, self._level.theta, base)
        tried = any(np.array_equal(point.theta, base) for point in found)
        if not (curved or number or tried) and np.isfinite((neutral := objective.at(base)).value):
            found.append(neutral)
        return max(found, key=lambda point: point.value, default=None)

    def _possible(self, objective: Objective, kept: Array, number: int, rng: Generator) -> Point | None:
        """At the data's scale, or else neutral, ever larger or smaller values, also with draws from the priors."""
        space = self._space
        base = self._base(kept, rng)
        if point := self._scaled(objective, base, kept, number, rng):
            return point
        if self._gaussian and np.isfinite((point := objective.at(base)).value):
            return point
        for real, positive in _TRIALS:
            theta = np.where(
                space.kinds["real"], real, np.where(space.kinds["positive"], positive, space.neutral)
            )
            point = objective.at(theta := np.where(kept, space.initial, theta))
            if not np.isfinite(point.value) and objective.priors is not None:
                point = objective.at(np.where(kept, theta, self._from_priors(theta, rng)))
            if np.isfinite(point.value):
                return point
        return None

    def _from_priors(self, theta: Array, rng: Generator) -> Array:
        bound, theta = self._objective.bound, theta.copy()
        environment = Environment(bound, self._space.held(theta), strict=False)
        for item in (bound.program.declarations[name] for name in bound.program.order):
            if item.role == "param" and item.distribution is not None:
                compute_stage(environment, [item.name], lambda at, _: draw(at, item, rng, 1))  # noqa: B023
                self._space.blocks[item.name].of(theta)[:] = environment.held[item.name][0]
        return theta

    def _with_means(self, objective: Objective, point: Point) -> Point:
        """With intercepts and the weights of inputs at their best, before any variance moves.

        One update leaves most of a large mean to the latents, whose variance would then grow to keep it.
        """
        means = np.zeros(self._space.size + 1, bool)
        for design in (part.design for part in point.moments):
            _, slots, cells, _ = design.entries
            means[cells[:, ~design.latent[slots]]] = True
        if not (free := means[:-1] & objective.movable & ~objective.numerical).any():
            return point
        only = replace(objective, frozen=~free)
        if not np.isfinite((first := only.at(only.maximised(point))).value):
            return point
        *_, last = first, *islice(climb(only, first, 0.0), _MEAN_STEPS)
        return replace(last, objective=objective)

    @cached_property
    def _weighs_latents_far_from_zero(self) -> bool:
        """Whether the data reads a latent times something that varies little for its size, as a year does."""
        space, lowering = self._space, self._objective.source.chunks[0].chunk.lowering
        lowering, problem = lowering.holding(space.held(space.initial), strict=False), lowering.problem
        with suppress(NoExactRoute):
            parts = (
                f.gaussian
                for name in problem.observed
                for f in lowering.factors_of(problem.declarations[name])
            )
            for design in (part.design for part in parts if part and part.design.size):
                rows = design.reshape(-1, design.shape[-1])
                if ((np.ptp(rows, 0) > 0) & (abs(rows.mean(0)) > _FAR * rows.std(0))).any():
                    return True
        return False

    def _widened(self, objective: Objective, point: Point) -> Point:
        """As if each group had effects of its own. Slopes on a year need intercepts far wider than the data."""
        theta = point.theta.copy()
        for design in (part.design for part in point.moments if not part.design.observed):
            if design.matrix and not design.known_spread:
                theta[design.spread_cells] = point.theta[design.spread_cells] * _WIDE**design.power
        wide = objective.at(np.where(objective.movable, theta, point.theta))
        return wide if np.isfinite(wide.value) else point

    def _with_loadings(self, objective: Objective, point: Point, rng: Generator) -> Array:
        """Random values for the coefficients of Gaussian unknowns, which EM would leave at zero."""
        theta = objective.maximised(point)
        for part in point.moments:
            design = part.design
            rows, slots, cells, weights = design.entries
            noise = 1 / diagonal(design.precision(theta))[:, rows]
            squares = (diagonal(part.scatter) / part.weight[:, None] + part.mean**2)[:, slots]
            sizes = np.sqrt(noise / squares / max(design.latent.sum(), 1)) / abs(weights)
            stuck = design.latent[slots] & (cells >= 0) & objective.movable[cells] & np.isfinite(sizes)
            stuck &= abs(theta[cells]) < 1e-6 * sizes
            self.varied |= bool(stuck.any())
            theta[cells[stuck]] = sizes[stuck] * rng.standard_normal(int(stuck.sum())) / 2
        return theta
