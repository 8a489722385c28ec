"""Chains of the No-U-Turn sampler: their starts, their warm-up, and what is done about divergences.

Finite unknowns are summed out, or else drawn by Gibbs between its steps.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from statistics import fmean

import numpy as np

from plates.density.completion import complete
from plates.density.held import Held, State, batch_of, chunks, some, state_values
from plates.density.holding import plain_values
from plates.density.joint import Joint
from plates.density.symmetry.labels import Alignment, Components
from plates.errors import NotConverged
from plates.methods.costs import costs_of
from plates.methods.draws.sampler import Draws
from plates.methods.mcmc.chains import Chains, Recent, still_climbing
from plates.methods.mcmc.moves.move import Move
from plates.methods.mcmc.nuts import starts
from plates.methods.mcmc.nuts.centring import CENTRED, NON_CENTRED, Placed
from plates.methods.mcmc.nuts.chain import NutsChain, Stretch, compiled_density
from plates.methods.mcmc.nuts.flips import Flips
from plates.methods.mcmc.nuts.metric import fitted_metric
from plates.methods.mcmc.nuts.trajectory import DEEPEST, DIVERGED, LOG, STEPS
from plates.record.node import Unrecordable, plain
from plates.runtime.arrays import Array
from plates.runtime.progress import Bar
from plates.runtime.workers import Workers, threads

_ACCEPTANCE = 0.8
_CAUTION = (1.0, 0.6, 0.3, 0.15, 0.07)  # times the step that gives it, in turn while trajectories diverge
_TOLERATED = 0.001  # share of transitions that may diverge
_FEW_NUMBERS = 6  # up to here there are more chains, to find more modes
_TRIED_STARTS = (8, 64, 4096)  # for each chain, in turn
_MOST_SPLITS = 6
_CLIMB, _MOST_CLIMBS, _CLIMB_DEPTH = 10, 60, 5  # transitions in a window, windows, and doublings
_PATIENCE = 3e8  # cells computed, up to which the climb waits for every chain
_WINDOWS = (20, 30, 40)  # transitions, after each of which the centring and the metric are fitted
_LAST_WINDOW = 20  # for the step size alone
_MOST_RANK = 48
_SHARED_CELLS = 1e5  # of a gradient, below which a single transition does not repay a thread
_CELLS_AT_ONCE = 1e10  # that may be computed between looks at the clock: about a second


def _without_laggards(logs: Array) -> Array:
    """The chains that are near the best, or that at their pace will soon be; all, if those are few."""
    early, late = (half.mean(axis=1) for half in np.array_split(logs, 2, axis=1))
    near = late + 2 * np.maximum(late - early, 0) + 5 * logs.std(axis=1).min() > late.max()
    return logs[near] if 2 * near.sum() >= len(logs) else logs


class NutsChains(Chains):
    method, witnesses, growth = "nuts", 2, 1.5
    least_warm_up = 3 * _CLIMB + sum(_WINDOWS) + _LAST_WINDOW

    def __init__(
        self, joint: Joint, rng: np.random.Generator, moved: Sequence[str], given: Sequence[str]
    ) -> None:
        """The `given` unknowns are drawn by Gibbs, and any others that are not `moved` are summed out."""
        if not (size := joint.layout(moved).size):
            raise NotConverged(
                "nuts needs continuous unknowns that bear on the evidence: try the method gibbs"
            )
        try:
            self._target = compiled_density(joint.problem, tuple(moved), tuple(given))
        except Unrecordable:
            raise NotConverged(
                "nuts needs a density with a gradient, and this one has none: try the method gibbs"
            ) from None
        self._density = self._target.density
        super().__init__(
            joint, rng, max(self.chains, 8 * (size <= _FEW_NUMBERS)), 8 * (size + joint.size(given))
        )
        self._flips = Flips(self._target) if given and costs_of(joint.problem).flips_switches else None
        self._state, self._moves = plain_values(joint.problem, given, self.chains, rng), list[Move]()
        if given and not self._flips:
            self._state, self._moves = starts.discrete(joint, self.chains, rng)
        self._chains = [
            NutsChain(self._target, self._given(n), own) for n, own in enumerate(rng.spawn(self.chains))
        ]
        self._caution = self._divergences = self._drawn = 0
        self._refusal = ""  # kept, so that asking again is not a second chance

    def _given(self, chain: int) -> list[Array]:
        return [self._state[name][chain, None] for name in self._density.given]

    def logs(self, held: Held) -> Array:
        return self._density.at(held)

    def whole(self, held: Held) -> Held:
        if len(held) == len(self.joint.names):
            return held
        return complete(self.joint.problem, held, self.joint.names, batch_of(held), self.rng).held

    # Starting.

    def start(self, fresh: Array) -> None:
        """Each chain starts at the best of a few points: half of them around the origin, half from the prior."""
        lost = np.zeros(self.chains, bool)
        for number in np.flatnonzero(fresh):
            for count in _TRIED_STARTS:
                from_prior = bool(number % 2 or not fresh.all() or count > _TRIED_STARTS[0])
                count = min(count, max(2**22 // self._density.cost, _TRIED_STARTS[0]))
                points = starts.dispersed(
                    self._target, some(self._state, slice(number, number + 1)), count, from_prior, self.rng
                )
                if self._chains[number].start_at_best(points):
                    break
            else:
                lost[number] = True
        if lost.all():
            raise self.no_start(self._values(self._chains[0].centres, points[:1], self._chains[0].given))
        self.copy_over(lost)

    def explored(self, recent: Recent, bar: Bar) -> Recent:
        """The worse half of the chains start again from the best one's components, one of them split in two."""
        problem = self.joint.problem
        counts = sorted({len(state_values(problem, name)) for name in self.joint.discrete if not self._state})
        for _ in range(_MOST_SPLITS):
            heights = recent.logs.mean(axis=1)
            order, restarted = np.argsort(-heights), False
            for number in order[self.chains // 2 :]:
                points = starts.split(self._density.layout, self._chains[order[0]], counts, self.rng)
                restarted |= len(points) > 0 and self._chains[number].start_at_best(points)
            recent = self.tuned(bar) if restarted else recent
            if not recent.logs.mean(axis=1).max() > heights.max() + recent.margin:
                break
        return recent

    def copy(self, sources: Array) -> None:
        self._state = some(self._state, sources)
        for chain, source in zip(self._chains, (self._chains[number] for number in sources), strict=True):
            chain.position[:] = source.position
            chain.centres, chain.given, chain.log_step = source.centres, source.given, source.log_step
            chain.use(source.metric)

    # Moving.

    def _values(self, centres: Array, moved: Array, given: Sequence[Array]) -> State:
        beside = {
            name: np.broadcast_to(a, (len(moved), *a.shape[1:]))
            for name, a in zip(self._density.given, given, strict=True)
        }
        free = self._target.centring.turned(self._target.placed(moved, centres, given).free, back=True)
        return self._density.layout.values(free, beside)

    def _moved(self, centres: Array, held: Held) -> Array:
        """Where a chain would stand at these values of the unknowns."""
        free = self._target.centring.turned(self._density.layout.free(held))
        given = [held[name] for name in self._density.given]
        return self._target.placed(free, CENTRED.repeat(free.shape[1], axis=2), given).moved(centres)

    def _draw_discrete(self) -> None:
        if not self._state:
            return
        centres, positions, *given = (
            np.concatenate(own)
            for own in zip(*((c.centres, c.position[None], *c.given) for c in self._chains), strict=True)
        )
        if self._flips:
            self._state = dict(zip(self._density.given, given, strict=True))
            self._flips.update(self._state, (positions, centres), self.rng)
        else:
            state = self._values(centres, positions, given)
            self._state = {name: np.array(plain(state[name])) for name in self.joint.names}
            for move in self._moves:
                move.update(self._state, self.rng)
            positions = self._moved(centres, self._state)
        for number, (chain, position) in enumerate(zip(self._chains, positions, strict=True)):
            chain.given, chain.position[:] = self._given(number), position

    def _run(self, count: int, bar: Bar, acceptance: float = 0.0, depth: int = DEEPEST) -> list[Stretch]:
        """For each chain."""
        parts: list[list[Stretch]] = []
        for move in self._moves:
            move.tuning = bool(acceptance)
        program = self._target.program
        at_once = min(int(_CELLS_AT_ONCE / max(program.cells, 1)) >> depth, 250 if program.native else 8)
        for part in chunks(count, 1 if self._state else max(at_once, 1)):
            self._draw_discrete()
            length = part.stop - part.start
            parts.append(list(self._workers.each(NutsChain.run, self._chains, length, acceptance, depth)))
            bar.advance(length)
            self.mind_the_time(length)
        return [Stretch.joined(own) for own in zip(*parts, strict=True)]

    def _states(self, stretches: Sequence[Stretch]) -> State:
        each = [
            self._values(c.centres, own.draws, own.given)
            for c, own in zip(self._chains, stretches, strict=True)
        ]
        return {name: np.concatenate([own[name] for own in each]) for name in self._density.held}

    def _recent(self, stretches: Sequence[Stretch]) -> Recent:
        states = {name: plain(array) for name, array in self._states(stretches).items()}
        logs = np.stack([own.reports[:, LOG] for own in stretches])
        return Recent(states, logs, np.array([chain.metric.log_volume for chain in self._chains]))

    # Warming up.

    def tuned(self, bar: Bar) -> Recent:
        """Short trajectories, each chain with a metric of its own that follows it as it climbs."""
        windows: list[list[Stretch]] = []
        work = 0.0
        for window in range(_MOST_CLIMBS):
            depth = min(_CLIMB_DEPTH + window // 5, DEEPEST)
            windows = [*windows[-2:], self._run(_CLIMB, bar, _ACCEPTANCE, depth)]
            for chain, own in zip(self._chains, zip(*windows, strict=True), strict=True):
                steps = own[-1].reports[:, STEPS]
                work += steps.sum() * self._target.program.cells
                # Trajectories that are cut short show correlations, which a diagonal cannot undo.
                correlated = len(chain.metric.stretches) or (window > 1 and steps.mean() > 0.7 * 2**depth)
                seen = Stretch.joined(own if correlated else own[-1:])
                rank = _MOST_RANK if correlated else 0
                chain.use(fitted_metric(seen.draws[None], seen.slopes[None], rank, chain.metric))
            logs = np.hstack([[own.reports[:, LOG] for own in each] for each in windows[-2:]])
            if window > 1 and not still_climbing(logs if work < _PATIENCE else _without_laggards(logs)):
                break
        return self._recent(windows[-1])

    def refined(self, recent: Recent, components: list[Components], bar: Bar) -> Recent:
        """All chains learn together, once they give their components the same labels."""
        states = recent.states
        for own in components:
            states = Alignment(own, states)(states)
        for number, chain in enumerate(self._chains if states is not recent.states else ()):
            last = (number + 1) * _CLIMB - 1
            state = some(states, slice(last, last + 1))
            chain.given = [state[name] for name in self._density.given]
            chain.position[:] = self._moved(chain.centres, state)[0]
        for count in _WINDOWS:
            self._learn(self._run(count, bar, _ACCEPTANCE))
        return self._recent(self._settle_step(bar))

    def _settle_step(self, bar: Bar) -> list[Stretch]:
        stretches = self._run(_LAST_WINDOW, bar, _ACCEPTANCE)
        steps = [(chain.metric, chain.log_step) for chain in self._chains]
        for chain in self._chains:
            chain.log_step = fmean(step for metric, step in steps if metric is chain.metric)
            chain.log_step += math.log(_CAUTION[self._caution])
        return stretches

    def _learn(self, stretches: Sequence[Stretch]) -> None:
        """Fit the centring and the metric: one for all the chains, unless they are far apart."""
        pairs = list(zip(self._chains, stretches, strict=True))
        placed = [self._target.placed(own.draws, chain.centres, own.given) for chain, own in pairs]
        free = np.stack([own.free for own in placed])
        with np.errstate(all="ignore"):
            together = not (free.mean(axis=1).var(axis=0) > 100 * free.var(axis=1).mean(axis=0)).any()
        for group in [range(self.chains)] if together else ([number] for number in range(self.chains)):
            first, centring = self._chains[group[0]], self._target.centring
            pooled = Placed(
                *(np.concatenate([getattr(placed[n], f) for n in group]) for f in vars(placed[0]))
            )
            draws, slopes = (
                np.stack([getattr(stretches[n], part) for n in group]) for part in ("draws", "slopes")
            )
            if centring.applies.any():
                old = np.concatenate([self._chains[n].centres for n in group]).repeat(draws.shape[1], axis=0)
                best = pooled.best_centres(np.concatenate(slopes), old, centring.chained)
                centres = np.where(centring.applies, best, NON_CENTRED)
                draws = pooled.moved(centres).reshape(draws.shape)
                for place, number in enumerate(group):
                    chain = self._chains[number]
                    chain.centres, chain.position[:] = centres, draws[place, -1]
                    slopes[place] = chain.slopes(draws[place], stretches[number].given)[1]
            metric = fitted_metric(draws, slopes, _MOST_RANK, first.metric)
            for number in group:
                self._chains[number].use(metric)

    # Drawing.

    def kept(self, length: int, spacing: int, bar: Bar) -> State:
        """A round that brings too many divergences is drawn again with smaller steps."""
        self._drawn += length * self.chains
        while not self._refusal:
            if spacing == 1:
                stretches = self._run(length, bar)
            else:
                runs = ([own.last() for own in self._run(spacing, bar)] for _ in range(length))
                stretches = [Stretch.joined(own) for own in zip(*runs, strict=True)]
            diverged = self._divergences + int(sum(own.reports[:, DIVERGED].sum() for own in stretches))
            if diverged <= _TOLERATED * self._drawn:
                self._divergences, states = diverged, self._states(stretches)
                return {
                    name: own.reshape(self.chains, length, *own.shape[1:]) for name, own in states.items()
                }
            if self._caution + 1 < len(_CAUTION):
                self._caution += 1
                self._learn(stretches)
                self._settle_step(bar)
            else:
                self._refusal = (
                    f"{diverged:,} of {self._drawn:,} nuts trajectories diverged even with small steps"
                )
        raise NotConverged(
            f"{self._refusal}, so part of the posterior is out of their reach: "
            "try the method gibbs, or tighter priors on scales"
        )

    def more(self, length: int, bar: Bar) -> Draws:
        program = self._target.program
        shared = program.native and (not self._state or program.cells > _SHARED_CELLS)
        with threads(self.chains) if shared else nullcontext(Workers()) as self._workers:
            draws = super().more(length, bar)
        notes = [f"steps were made smaller until no more than {_TOLERATED:.1%} of trajectories diverged"]
        return replace(
            draws,
            diagnostics={"divergences": self._divergences},
            notes=(*draws.notes, *(notes if self._caution else ())),
        )
