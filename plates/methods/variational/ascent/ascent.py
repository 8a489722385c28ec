"""Coordinate ascent on the bound (Blei, Kucukelbir and McAuliffe, 2017): its starts, its jumps and its end.

A climb from a random start with spread marginals soon settles in a poor optimum. So each start first climbs with
every marginal at its mean, which is smoothed EM, and only then spreads them.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from plates.answers.distributions.laws import Component, Finite, Law, Mixture
from plates.density.held import Held
from plates.errors import FitError, NotConverged
from plates.methods.components import numbers_in
from plates.methods.targets.target import states_of
from plates.methods.variational.approximation import Approximation, Task
from plates.methods.variational.ascent.finite.regrouping import regrouped
from plates.methods.variational.ascent.finite.switches import Switches
from plates.methods.variational.ascent.finite.unknowns import Factorised
from plates.methods.variational.ascent.marginals import Mode, Normals, Scales, Shares
from plates.methods.variational.ascent.mean_field import mean_field
from plates.runtime.arrays import Array, Generator
from plates.runtime.progress import progress

_SWEEPS = 4  # in one update, after which the bound is worked out
_TOLERANCE = 1e-4  # of an update's gain for each observation, on large data
_LARGE = 100_000  # observations, below which the tolerance is finer
_START_CELLS, _MOST_STARTS = 50_000, 6  # observed numbers over all starts, and starts
_TIED_CELLS, _FEWEST_TIED_STARTS, _MOST_TIED_STARTS = 500_000, 3, 20
_FAR = 300  # times one, or a share of it
_LEAST_SQUARES = 8  # sweeps that start a factorisation
_PSEUDO_ROWS = 2  # by which they shrink
_COLLAPSED, _WEAK = 0.1, 0.6  # shares of a factor's mean square that its means make up
_SMOOTHED_UPDATES = 60  # at most, in one climb by smoothed EM
_REGROUPINGS = 20  # at most, in one start


def _has_twins(value: Array) -> bool:
    """Whether all the rows of a table of several are the same."""
    rows = value.reshape(-1, value.shape[-1])
    return value.ndim > 1 and len(rows) > 1 and bool((rows == rows[0]).all())


class Ascent(Approximation):
    """Raises `NoExactRoute` if the model has no closed-form updates."""

    form = "by independent factors with closed-form updates"

    @np.errstate(all="ignore")
    def __init__(self, task: Task) -> None:
        self._task, self._rng = task, task.rng
        self.field = field = mean_field(task)
        multiplied = {name for own in field.products for name in own.multiplied}
        self._factors = [own for own in field.normals if own.name in multiplied]
        finite = field.finite
        self._tied = finite if isinstance(finite, Factorised) and finite.is_tied_by_data else None
        self.has_components = bool(field.products or field.finite)

    @np.errstate(all="ignore")
    def run(self, roughly: bool = False) -> Ascent:
        task, field = self._task, self.field
        observations = max(numbers_in(task.problem, task.problem.observed), 1)
        fineness = 1 if roughly else min(max(observations / _LARGE, 1e-3), 1) ** 2
        self._tolerance = max(task.tol, _TOLERANCE * fineness) * observations
        self._rough = 3 * _TOLERANCE * observations
        # Components that start alike would stay alike.
        self._given = [name for name in task.given if not (task.max_iter and _has_twins(task.params[name]))]
        given = bool(task.problem.earlier or (task.params and set(self._given) == set(task.params)))
        best = None
        with progress("fitting") as self._bar:
            for number in self._start_numbers(observations, given):
                self._start(given and not number)
                trace = []
                for value in self._updates("spread", self._rough, task.max_iter):
                    trace.append(value)
                    if self.is_weak if task.may_draw else roughly and self.has_collapsed:  # draws will follow
                        break
                if best is None or trace[-1] > best[0][-1] or math.isnan(best[0][-1]):
                    best = trace, field.state()
            assert best is not None
            self.trace = best[0]
            field.restore(best[1])
            if not (roughly or (task.may_draw and self.is_weak)):
                most = task.max_iter + 1 - len(self.trace)
                self.trace += list(self._updates("spread", self._tolerance, most))[1:]
        self.converged = len(self.trace) <= task.max_iter
        self.elbo = field.objective("spread")[0]
        if not math.isfinite(self.elbo):
            raise NotConverged("the variational updates met numbers beyond the reach of floating point")
        self._require_peaks()
        self.params = {name: own[0] for name, own in self.standing(task.params).items()}
        return self

    # Starts.

    def _start_numbers(self, observations: int, given: bool) -> Iterator[int]:
        """Unknowns that the data ties in pairs have many optima. A start that told none apart is made again."""
        if (restarts := self._task.restarts) or not self._tied:
            affordable = min(_START_CELLS // observations + 1, _MOST_STARTS)
            yield from range(restarts or (affordable if self.has_components and not given else 1))
            return
        left = min(max(_TIED_CELLS // observations, _FEWEST_TIED_STARTS), _MOST_TIED_STARTS)
        for number in range(min(4 * left, _MOST_TIED_STARTS)):
            yield number
            if not (left := left - (not self._tied.are_alike)):
                return

    def _known_shares(self, axis: int | None) -> list[Array]:
        """For each variable that is multiplied, how much of its size is in its means and not in its spread."""
        return [(own.value**2).sum(axis) / own.squares_in(own.moments).sum(axis) for own in self._factors]

    @property
    def has_collapsed(self) -> bool:
        """Whether some component of a product has shrunk towards zero, as the bound makes weak ones do."""
        return any(shares.min() < _COLLAPSED for shares in self._known_shares(0))

    @property
    def is_weak(self) -> bool:
        """Whether the data says so little of a product of latents that the bound shrinks it by over a twentieth."""
        latent = all(own.name not in self._task.params for own in self._factors)
        return latent and float(math.prod(self._known_shares(None))) < _WEAK ** len(self._factors)

    @np.errstate(all="ignore")
    def overfit(self) -> None:
        """Go back to least squares."""
        self._begin()
        self._least_squares()
        self.field.update_rows("mean")
        self.field.leftovers.update("mean")

    def _begin(self) -> None:
        self.field.leftovers.start(self._task.params)
        for own in self.field.marginals.values():
            own.start()
        for mixture in self.field.mixtures:
            mixture.start()
        if self.field.finite:
            self.field.finite.start(self._rng)
        self._stand_at_given()

    def _start(self, as_given: bool) -> None:
        field, rng = self.field, self._rng
        self._begin()
        if earlier := self._task.problem.earlier:
            self._go_on_from(Ascent(replace(self._task, problem=earlier)).run(roughly=True))
            return
        if self.field.products:
            self._least_squares()
        field.update_rows("mean")
        if as_given or not field.finite:
            self._spread_out()
            return
        for _ in range(1 if isinstance(field.finite, Switches) else 3):
            field.sweep("mean")
        rows = max((own.count for own in field.summands), default=1)
        for own in field.marginals.values():
            own.scatter(rng, math.isqrt(rows) if self._tied else rows)
        self._stand_at_given()
        field.finite.update("mean")
        *_, value = self._updates("mean", self._rough, _SMOOTHED_UPDATES)
        if isinstance(field.finite, Switches):
            self._regroup(field.finite, value)
        field.sweep("spread")

    def _go_on_from(self, earlier: Ascent) -> None:
        """What has grown by new elements is updated first, from what has not."""
        field, before, grown = self.field, earlier.field, []
        field.leftovers.stand_at(before.leftovers.point)
        for name, own in field.marginals.items():
            old = before.marginals.get(name)
            kept = old.moments if old and old.width == own.width else own.moments[:0]
            own.moments = np.concatenate([kept, own.moments[len(kept) :]])
            grown += [own] * (own.count > len(kept))
        for _ in range(_SWEEPS**2):
            field.update_rows("spread")
            for own in grown:
                own.update(field.messages(own), "mean" if isinstance(own, Shares) else "spread")
        field.sweep("spread")

    def _stand_at_given(self) -> None:
        for name in self._given:
            if own := self.field.marginals.get(name):
                own.stand_at(self._task.params[name].reshape(own.count, -1))

    def _spread_out(self) -> None:
        """Scales come first if least squares has given them something to measure. Given params stay for now."""
        field = self.field
        if self.field.products and not self._given:
            field.leftovers.update("mean")
        scales_first = bool(self.field.products)
        for own in sorted(field.marginals.values(), key=lambda own: isinstance(own, Scales) != scales_first):
            if own.name not in self._given:
                own.update(field.messages(own), field.mode_of(own, "spread"))
        field.sweep("spread")

    def _least_squares(self) -> None:
        """Alternating least squares with no priors, which would shrink a product to zero if their scale were wrong."""
        field, rows = self.field, sum(own.count for own in self.field.products)
        read = [own for own in field.normals if any(own in each.marginals for each in self.field.products)]
        free = [own for own in read if own.name not in self._given]
        factors = [own for own in self._factors if own in free]
        shared = [own for own in free if own.count == 1 and own not in factors]

        def fit(own: Normals) -> None:
            summands = [each for each in self.field.products if own in each.marginals]
            own.update(field.messages(own, summands), "mean", _PSEUDO_ROWS / rows * (own not in shared))

        for own in shared:  # while the factors are zero, or one of them would take up an intercept's error
            fit(own)
        for own in factors:
            own.stand_at(self._rng.standard_normal(own.value.shape))
        for own in sorted(free, key=shared.__contains__) * _LEAST_SQUARES:
            fit(own)
        sizes = [math.sqrt(np.mean(own.value**2)) or 1.0 for own in factors]
        # In units far from one, factors with a fixed prior cannot take a share of the size.
        far, problem = not 1 / _FAR < math.prod(sizes) < _FAR, field.problem
        loose = [own for own in factors if not far or any(problem.parents(own.name))] or factors
        for own, size in zip(factors, sizes, strict=True):
            own.stand_at(own.value * (math.prod(sizes) ** ((own in loose) / len(loose)) / size))

    def _regroup(self, switches: Switches, value: float) -> None:
        """Merge and split topics while that raises the `value`: many at once, and after a failure one at a time."""
        most = switches.lanes
        for _ in range(_REGROUPINGS):
            before, (counts, moves) = self.field.state(), regrouped(switches, self._rng, most)
            if not moves:
                return
            switches.take(counts)
            self.field.sweep("mean")
            *_, reached = self._updates("mean", self._rough, _SMOOTHED_UPDATES, value)
            if reached > value + 3 * self._rough:
                value = reached
                continue
            self.field.restore(before)
            if moves == 1:
                return
            most = 1

    # Climbing.

    def _updates(self, mode: Mode, tolerance: float, most: int, goal: float = -math.inf) -> Iterator[float]:
        """The objective now and after each update. One that is below its `goal` must gain enough to get there.

        An update first jumps on along the last one's change (Honkela, Valpola and Karhunen, 2003), if that helps.
        """
        field = self.field
        moving = [own for own in field.marginals.values() if not isinstance(own, Scales)]
        yield (value := sum(field.objective(mode)))
        length, last, slow = 1.0, None, 0
        for _ in range(most):
            before, positions = field.state(), [own.position for own in moving]
            if last is not None:
                for own, now, then in zip(moving, positions, last, strict=True):
                    own.jump(length * (now - then), field.mode_of(own, mode))
                field.update_rows(mode)
            for sweep in range(_SWEEPS - (last is not None)):
                field.sweep(mode)
                if not sweep:
                    positions = [own.position for own in moving]
            gain = sum(field.objective(mode)) - value
            if last is not None and not gain > 0:
                field.restore(before)
                length, last = max(length / 4, 0.5), None
                continue
            value, length, last = value + gain, length * 1.5, positions
            self._bar.advance(0, f"bound {value:,.1f}")
            yield value
            slow = 0 if gain > max(tolerance, (goal - value) / 8) else slow + 1
            if slow == 2:
                return

    def _require_peaks(self) -> None:
        for name in self._task.params:
            if (own := self.field.marginals.get(name)) and not own.has_peak:
                raise FitError(
                    f"the posterior density of {name} has no maximum: it grows without bound as a probability "
                    "goes to 0. Give its prior pseudo-counts of at least 1, or make it a random variable"
                )

    # What was found.

    def _by_element(self, name: str, atoms: Array) -> Array:
        bound = self._task.problem.bound
        return atoms.reshape(len(atoms), bound.domain_of(name).count, *bound.shape(name))

    def standing(self, names: Collection[str]) -> Held:
        """Where those of these unknowns stand that are at a peak or were drawn, as a batch of one."""
        field = self.field
        found = {name: own for name, own in field.leftovers.values().items() if name in names}
        for name in (name for name in names if name not in found):
            if own := field.marginals.get(name):
                found[name] = self._by_element(name, own.value[None])
            elif field.finite and name in field.finite_states:
                found[name] = self._by_element(name, field.finite.drawn[name][None])
        return found

    @np.errstate(all="ignore")
    def peaks(self, names: Collection[str]) -> tuple[Held, list[str]]:
        """Climbs on with these at their peaks. Those whose density has none give their means, and are named."""
        field = self.field
        own = {name: field.marginals[name] for name in names if name in field.marginals}
        unbounded = [name for name, each in own.items() if not each.has_peak]
        field.points.update(name for name in names if name not in (*unbounded, *field.finite_states))
        if field.points:
            field.sweep("spread")
            *_, _ = self._updates("spread", self._tolerance / 10, self._task.max_iter)
        found = dict(self.standing([name for name in names if name not in field.finite_states]))
        for name in unbounded:
            family, arguments = own[name].members()
            found[name] = self._by_element(name, family.mean(*arguments)[None])
        for name in field.finite_states.keys() & set(names):
            assert field.finite is not None
            states = field.finite_states[name][field.finite.likeliest(name)]
            found[name] = self._by_element(name, states[None])
        return found, unbounded

    def draws(self, names: Collection[str], count: int, rng: Generator) -> Held:
        field = self.field
        atoms = {name: own.draws(count, rng) for name, own in field.marginals.items() if name in names}
        if field.finite and not field.finite_states.keys().isdisjoint(names):
            atoms |= field.finite.draws(count, rng)
        return {
            **field.leftovers.values(count, rng),
            **{n: self._by_element(n, own) for n, own in atoms.items()},
        }

    def law(self, name: str) -> Law | None:
        field, bound = self.field, self._task.problem.bound
        shape = (bound.domain_of(name).count, *bound.shape(name))
        if field.finite and name in field.finite_states:
            named = states_of(bound, bound.program.declarations[name].type)
            states = named or field.finite_states[name].tolist()
            return Finite(field.finite.chances(name).reshape(*shape, -1), [states])
        if name not in field.marginals:
            return None
        family, arguments = field.marginals[name].members()
        outer = shape[: len(shape) - family.rank]
        if math.prod(outer) != field.marginals[name].count:  # a matrix of Gaussian cells
            return None
        laid = tuple(own.reshape(1, *outer, *own.shape[1:]) for own in arguments)
        return Mixture([Component(family, np.ones((1,) * (1 + len(outer))), laid, slice(None))], shape)
