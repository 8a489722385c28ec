"""NUTS on all continuous unknowns at once. Finite ones are summed out, or else drawn by Gibbs between its steps."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from statistics import fmean

import numpy as np

from plates.density.density import Density
from plates.density.held import Held, State, batch_of, chunks, some
from plates.density.holding import complete, plain_values, prior_values
from plates.density.joint import Joint
from plates.density.symmetry.labels import Alignment, Components
from plates.errors import NotConverged
from plates.methods.draws.sampler import Draws
from plates.methods.mcmc.chains import Chains, Recent, still_climbing
from plates.methods.mcmc.moves.partition import Partition
from plates.methods.mcmc.nuts.centring import Placed
from plates.methods.mcmc.nuts.chain import Chain, Stretch, Target
from plates.methods.mcmc.nuts.metric import Metric, fitted_metric
from plates.methods.mcmc.nuts.trajectory import DEEPEST, DIVERGED, LOG
from plates.record.node import Unrecordable, plain
from plates.runtime.arrays import Array
from plates.runtime.progress import Bar
from plates.runtime.workers import Workers, threads

_ACCEPTANCE = (0.8, 0.95, 0.99)  # the aim rises while trajectories diverge
_TOLERATED = 0.001  # share of transitions that may diverge
_FEW_NUMBERS = 6  # up to here there are more chains, to find more modes
_TRIED_STARTS = (8, 64, 4096)  # for each chain, in turn
_CLIMB, _MOST_CLIMBS, _CLIMB_DEPTH = 10, 60, 5  # transitions in a window, windows, and doublings
_WINDOWS = (20, 30, 40)  # transitions, after each of which the centring and the metric are fitted
_LAST_WINDOW = 20  # for the step size alone
_MOST_RANK = 48
_AT_ONCE = 64  # transitions between looks at the clock


class NutsChains(Chains):
    method, witnesses = "nuts", 2

    def __init__(self, joint: Joint, rng: np.random.Generator, given: Sequence[str]) -> None:
        """The `given` discrete unknowns are drawn by Gibbs, and any others are summed out."""
        self._density = Density(joint.problem, joint.continuous, given)
        if not (size := self._density.layout.size):
            raise NotConverged(
                "nuts needs continuous unknowns that bear on the evidence: try the method gibbs"
            )
        try:
            self._target = Target(self._density)
        except Unrecordable:
            raise NotConverged(
                "nuts needs a density with a gradient, and this one has none: try the method gibbs"
            ) from None
        super().__init__(joint, rng, 8 if size <= _FEW_NUMBERS else 4, 8 * (size + joint.size(given)))
        self._state = plain_values(joint.problem, joint.names if given else (), self.chains, rng)
        self._moves = Partition(joint, self._state).discrete(given)
        for move in self._moves:
            move.begin(self._state, np.ones(self.chains, bool), rng)
        self._chains = [
            Chain(self._target, [*np.zeros((2, 1, size)), *self._given(n)], own)
            for n, own in enumerate(rng.spawn(self.chains))
        ]
        self._acceptance, self._divergences = _ACCEPTANCE[0], 0

    def _given(self, chain: int) -> list[Array]:
        return [self._state[name][chain, None] for name in self._density.given]

    def logs(self, held: Held) -> Array:
        return self._density.at(held)

    def whole(self, held: Held) -> Held:
        if len(held) == len(self.joint.names):
            return held
        return complete(self.joint.problem, held, self.joint.names, batch_of(held), self.rng).held

    # Starting.

    def _candidates(self, count: int, from_prior: bool) -> Array:
        """Points near the origin; or with the numbers that are measured from no centre drawn from the prior."""
        layout, rng = self._density.layout, self.rng
        points = rng.uniform(-2, 2, (count, layout.size)) * 0.5 ** (np.arange(count) % 4)[:, None]
        for own in layout.slices.values():  # a vector may be constrained to rise
            points[1::3, own] = np.sort(points[1::3, own])
        names = [name for name, own in layout.slices.items() if not self._target.centring.applies[own].any()]
        if from_prior:
            with np.errstate(all="ignore"):
                near = layout.values(points, some(self._state, slice(1)))
                drawn = layout.free(near | prior_values(self.joint.problem, names, count, rng))
            points[1:] = np.where(self._target.centring.applies, points, drawn)[1:]
        return points

    def start(self, fresh: Array) -> None:
        """Half of the chains start at the first possible point, and half at the best of some from the prior."""
        lost = np.zeros(self.chains, bool)
        for number in np.flatnonzero(fresh):
            chain, from_prior = self._chains[number], bool(number % 2 or not fresh.all())
            for count in _TRIED_STARTS:
                points = self._candidates(
                    min(count, max(2**22 // self._density.cost, 8)), from_prior or count > 8
                )
                logs, slopes = chain.slopes(points)
                logs = np.where(np.isfinite(logs) & np.isfinite(slopes).all(axis=1), logs, -np.inf)
                if logs.max() > -np.inf:
                    break
                self._draw_discrete()
            best = int(np.argmax(logs if from_prior else logs > -np.inf))
            lost[number], chain.position[:], chain.log_step = logs[best] == -np.inf, points[best], -1.0
            chain.use(Metric.diagonal(np.clip(1 / np.abs(slopes[best]).clip(1e-20), 1e-20, 1.0) ** 0.5))
        if lost.all():
            raise self.no_start(self._values(self._chains[0], points[:1]))
        self.copy_over(lost)

    def copy(self, sources: Array) -> None:
        self._state = some(self._state, sources)
        for chain, source in zip(self._chains, (self._chains[number] for number in sources), strict=True):
            chain.position[:], chain.settings, chain.log_step = (
                source.position,
                source.settings,
                source.log_step,
            )
            chain.use(source.metric)

    # Moving.

    def _values(self, chain: Chain, moved: Array, given: Sequence[Array] = ()) -> State:
        settings = [*chain.settings[:2], *(given or chain.settings[2:])]
        beside = {
            name: np.broadcast_to(a, (len(moved), *a.shape[1:]))
            for name, a in zip(self._density.given, settings[2:], strict=True)
        }
        return self._density.layout.values(self._target.placed(moved, settings).free, beside)

    def _move_to(self, chain: Chain, held: Held) -> None:
        """Put a chain at some values of the continuous unknowns."""
        free, given = self._density.layout.free(held), chain.settings[2:]
        placed = self._target.placed(free, [np.ones(free.shape), np.zeros(free.shape), *given])
        chain.position[:] = placed.moved(*chain.settings[:2])[0]

    def _draw_discrete(self) -> None:
        if not self._moves:
            return
        states = [self._values(chain, chain.position[None]) for chain in self._chains]
        self._state = {
            name: np.concatenate([plain(own[name]) for own in states]) for name in self.joint.names
        }
        for move in self._moves:
            move.update(self._state, self.rng)
        for number, chain in enumerate(self._chains):
            chain.settings = [*chain.settings[:2], *self._given(number)]
            self._move_to(chain, some(self._state, slice(number, number + 1)))

    def _run(self, count: int, bar: Bar, acceptance: float = 0.0, depth: int = DEEPEST) -> list[Stretch]:
        """For each chain."""
        parts: list[list[Stretch]] = []
        for move in self._moves:
            move.tuning = bool(acceptance)
        for part in chunks(count, 1 if self._moves else _AT_ONCE):
            self._draw_discrete()
            parts.append(
                list(self._workers.each(Chain.run, self._chains, part.stop - part.start, acceptance, depth))
            )
            bar.advance(part.stop - part.start)
            self.mind_the_time()
        return [Stretch.joined(own) for own in zip(*parts, strict=True)]

    def _states(self, stretches: Sequence[Stretch]) -> State:
        each = [self._values(c, own.draws, own.given) for c, own in zip(self._chains, stretches, strict=True)]
        return {name: np.concatenate([own[name] for own in each]) for name in self._density.held}

    def _recent(self, stretches: Sequence[Stretch]) -> Recent:
        states = {name: plain(array) for name, array in self._states(stretches).items()}
        logs = np.stack([own.reports[:, LOG] for own in stretches])
        return Recent(states, logs, np.array([chain.metric.log_volume for chain in self._chains]))

    # Warming up.

    def tuned(self, bar: Bar) -> Recent:
        """Short trajectories, each chain with a metric of its own that follows it as it climbs."""
        logs = np.zeros((self.chains, 0))
        for window in range(_MOST_CLIMBS):
            stretches = self._run(_CLIMB, bar, self._acceptance, min(_CLIMB_DEPTH + window // 5, DEEPEST))
            for chain, own in zip(self._chains, stretches, strict=True):
                chain.use(fitted_metric(own.draws[None], own.slopes[None], 0, chain.metric))
            logs = np.hstack([logs[:, -_CLIMB:], [own.reports[:, LOG] for own in stretches]])
            if window > 1 and not still_climbing(logs):
                break
        return self._recent(stretches)

    def refined(self, recent: Recent, components: list[Components], bar: Bar) -> Recent:
        """All chains learn together, once they give their components the same labels."""
        states = recent.states
        for own in components if not self._moves else ():
            states = Alignment(own, states)(states)
        for number, chain in enumerate(self._chains if states is not recent.states else ()):
            self._move_to(chain, some(states, slice(last := (number + 1) * _CLIMB - 1, last + 1)))
        for count in _WINDOWS:
            self._learn(self._run(count, bar, self._acceptance))
        return self._recent(self._settle_step(bar))

    def _settle_step(self, bar: Bar) -> list[Stretch]:
        stretches = self._run(_LAST_WINDOW, bar, self._acceptance)
        for chain in self._chains:
            chain.log_step = fmean([other.log_step for other in self._chains if other.metric is chain.metric])
        return stretches

    def _learn(self, stretches: Sequence[Stretch]) -> None:
        """Fit the centring and the metric: one for all the chains, unless they are far apart."""
        pairs = list(zip(self._chains, stretches, strict=True))
        placed = [self._target.placed(own.draws, [*chain.settings[:2], *own.given]) for chain, own in pairs]
        free = np.stack([own.free for own in placed])
        with np.errstate(all="ignore"):
            together = not (free.mean(axis=1).var(axis=0) > 100 * free.var(axis=1).mean(axis=0)).any()
        for group in [range(self.chains)] if together else ([number] for number in range(self.chains)):
            first, applies = self._chains[group[0]], self._target.centring.applies
            pooled = Placed(
                *(np.concatenate([getattr(placed[n], f) for n in group]) for f in vars(placed[0]))
            )
            draws, slopes = (
                np.stack([getattr(stretches[n], part) for n in group]) for part in ("draws", "slopes")
            )
            if applies.any():
                old = np.concatenate(
                    [np.broadcast_to(self._chains[n].settings[0], draws.shape[1:]) for n in group]
                )
                centredness = applies * pooled.best_centredness(slopes.reshape(old.shape), old)
                settings = [centredness[None], pooled.location.mean(axis=0)[None]]
                draws = pooled.moved(*settings).reshape(draws.shape)
                for place, number in enumerate(group):
                    chain = self._chains[number]
                    chain.settings, chain.position[:] = [*settings, *chain.settings[2:]], draws[place, -1]
                    slopes[place] = chain.slopes(draws[place], stretches[number].given)[1]
            metric = fitted_metric(draws, slopes, _MOST_RANK, first.metric)
            for number in group:
                self._chains[number].use(metric)

    # Drawing.

    def kept(self, length: int, spacing: int, bar: Bar) -> State:
        """A round in which too many trajectories diverge is drawn again with smaller steps."""
        while True:
            if spacing == 1:
                stretches = self._run(length, bar)
            else:
                runs = ([own.last() for own in self._run(spacing, bar)] for _ in range(length))
                stretches = [Stretch.joined(own) for own in zip(*runs, strict=True)]
            diverged = sum(own.reports[:, DIVERGED].sum() for own in stretches)
            if diverged <= _TOLERATED * length * self.chains:
                break
            if self._acceptance == _ACCEPTANCE[-1]:
                raise NotConverged(
                    f"{diverged:,.0f} of {length * self.chains:,} nuts trajectories diverged even with small steps, "
                    "so part of the posterior is out of their reach: try the method gibbs, or tighter priors on scales"
                )
            self._acceptance = _ACCEPTANCE[_ACCEPTANCE.index(self._acceptance) + 1]
            self._learn(stretches)
            self._run(2 * _LAST_WINDOW, bar, self._acceptance)
            self._settle_step(bar)
        self._divergences += int(diverged)
        return {
            name: array.reshape(self.chains, length, *array.shape[1:])
            for name, array in self._states(stretches).items()
        }

    def more(self, length: int, bar: Bar) -> Draws:
        with threads(self.chains) if self._target.program.native else nullcontext(Workers()) as self._workers:
            draws = super().more(length, bar)
        notes = [f"steps were made smaller until no more than {_TOLERATED:.1%} of trajectories diverged"]
        return replace(
            draws,
            diagnostics={"divergences": self._divergences},
            notes=(*draws.notes, *(notes if self._acceptance > _ACCEPTANCE[0] else ())),
        )
