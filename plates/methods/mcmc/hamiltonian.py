"""The No-U-Turn sampler from BlackJAX on all continuous unknowns at once; discrete ones are drawn by Gibbs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from plates.density.coordinates import Coordinates, can_decentre, shrunk_covariance
from plates.density.holding import Held, some
from plates.density.joint import Joint, State, merged
from plates.errors import NotConverged
from plates.methods.draws.sampler import Draws
from plates.methods.mcmc.chains import Chains
from plates.methods.mcmc.moves.move import Move
from plates.methods.mcmc.moves.partition import Partition
from plates.runtime.arrays import Array
from plates.runtime.progress import Bar

_ACCEPTANCE = (0.8, 0.95, 0.99)  # the aim rises while trajectories diverge
_TOLERATED = 0.001  # share of transitions that may diverge
_SCOUTING, _MOST_SCOUTED = 40, 24  # sweeps before the warm-up, if each has at most so many steps
_MOST_DENSE = 50  # numbers, beyond which the metric is diagonal


def _double_precision() -> AbstractContextManager[Any]:
    """For this thread and this block only, so that the user's own JAX code is not affected."""
    try:
        import blackjax  # noqa: F401
        import jax
    except ImportError:
        raise NotConverged(
            'the method nuts needs JAX and BlackJAX: install them with pip install ".[nuts]"'
        ) from None
    context: AbstractContextManager[Any] = jax.enable_x64(True)
    return context


def _coordinates(joint: Joint) -> Coordinates:
    return Coordinates(joint, joint.names, [name for name in joint.continuous if can_decentre(joint, name)])


def _transition(joint: Joint, example: Held) -> Callable[..., Any]:
    """One step of every chain, compiled once for each problem."""
    if "nuts step" in joint.problem.memo:
        compiled: Callable[..., Any] = joint.problem.memo["nuts step"]
        return compiled
    import blackjax
    import jax
    import jax.numpy as jnp

    # Evaluation remembers fixed indices and conditions. A copy keeps traced ones from the other methods,
    # and a run under numpy gives it plain ones.
    traced = Joint(replace(joint.problem, bound=replace(joint.problem.bound)))
    coordinates, kernel = _coordinates(traced), blackjax.nuts.build_kernel()
    traced.total(example)

    def step(chain: Any) -> Any:
        seed, position, step_size, metric, centredness, discrete = chain

        def log_density(free: Any) -> Any:
            beside = {name: array[None] for name, array in discrete.items()}
            held, jacobian = coordinates.decode(free[None], beside, centredness, jnp)
            log = traced.total(held, jnp)[0] + jacobian.sum()
            return jnp.where(log < jnp.inf, log, -jnp.inf), {name: held[name][0] for name in joint.continuous}

        def height(free: Any) -> Any:
            return log_density(free)[0]

        start = blackjax.nuts.init(position, height)
        end, info = kernel(jax.random.key(seed), start, height, step_size, metric)
        smooth = jnp.isfinite(start.logdensity_grad).all() | ~jnp.isfinite(start.logdensity)
        return end.position, log_density(end.position)[1], info.acceptance_rate, info.is_divergent, smooth

    joint.problem.memo["nuts step"] = compiled = jax.jit(lambda *chains: jax.lax.map(step, chains))
    return compiled


class NutsMove(Move):
    """Each chain learns its own step size, metric and centredness."""

    def __init__(self, joint: Joint, state: Held) -> None:
        self.names, self._joint, self._coordinates = joint.continuous, joint, _coordinates(joint)
        with _double_precision():
            self._step = _transition(joint, some(state, slice(1)))
        self.acceptance, self.divergences = _ACCEPTANCE[0], 0
        self._position, self._written = np.zeros(0), dict[str, Array]()
        self._seen: list[Held] = []
        self._log_steps = self._centredness = self._metric = np.zeros(0)

    def begin(self, state: State, fresh: Array, rng: np.random.Generator) -> None:
        size = self._coordinates.size
        unit = np.eye(size) if size <= _MOST_DENSE else np.ones(size)
        self._metric = merged(fresh, np.repeat(unit[None], len(fresh), axis=0), self._metric)
        self._centredness = merged(fresh, np.zeros((len(fresh), size)), self._centredness)
        self._restart(merged(fresh, np.full(len(fresh), -3.0), self._log_steps))

    def _restart(self, log_steps: Array) -> None:
        self._log_steps = self._trial_steps = self._anchor = log_steps
        self._shortfall, self._updates = np.zeros(len(log_steps)), 0
        self._seen, self._written = [], {}

    def _average(self, acceptance: Array) -> None:
        """Nesterov's dual averaging, with Stan's constants."""
        self._updates = count = self._updates + 1
        self._shortfall += (self.acceptance - np.nan_to_num(acceptance) - self._shortfall) / (count + 10)
        self._trial_steps = np.clip(self._anchor + np.log(10) - count**0.5 / 0.05 * self._shortfall, -60, 60)
        self._log_steps = self._log_steps + (self._trial_steps - self._log_steps) * count**-0.75

    def update(self, state: State, rng: np.random.Generator) -> None:
        moved = any(self._written.get(name) is not array for name, array in state.items())
        if moved:
            self._position = self._coordinates.encode(state, centredness=self._centredness)
        steps = np.exp(self._trial_steps if self.tuning else self._log_steps)
        discrete = {name: state[name].astype(np.int64) for name in self._joint.discrete}
        seeds = rng.integers(2**62, size=len(steps))
        with _double_precision():
            position, values, *report = self._step(
                seeds, self._position, steps, self._metric, self._centredness, discrete
            )
        acceptance, divergent, smooth = map(np.asarray, report)
        if self.tuning and not smooth.any():
            raise NotConverged(
                "nuts needs a density with a gradient, and this one has none: try the method gibbs"
            )
        self._position = np.asarray(position)
        state.update((name, np.asarray(array)) for name, array in values.items())
        self._written = dict(state)
        self.divergences += int(divergent.sum())
        if self.tuning:
            self._average(acceptance)
            self._seen.append(self._written)

    def tune(self, last: bool) -> None:
        self.learn(self._seen[len(self._seen) // 4 :], np.ones(len(self._metric), bool))
        self._restart(self._log_steps if last else np.maximum(self._log_steps, -3.0))

    def learn(self, seen: Sequence[Held], chains: Array) -> None:
        """Fit the centredness and metric of the chains in this mask to some of their states."""
        for chain in np.flatnonzero(chains):
            draws = {name: np.stack([state[name][chain] for state in seen]) for name in seen[0]}
            centredness = self._coordinates.best_centredness(draws)
            free = self._coordinates.encode(draws, centredness=centredness)
            if (
                np.isfinite(free).all()
                and (np.ptp(free, axis=0) > 0).all()
                and len(np.unique(free[:, 0])) > 3
            ):
                deviations, dense = free - free.mean(axis=0), self._metric.ndim == 3
                self._metric[chain] = shrunk_covariance(deviations) if dense else deviations.var(axis=0)
                self._centredness[chain] = centredness


class NutsChains(Chains):
    method, few_numbers = "nuts", 6
    windows = (30, 40, 80, 150, 60)

    def plan(self, partition: Partition) -> Sequence[Move]:
        if not _coordinates(self.joint).size:
            raise NotConverged(
                "nuts needs continuous unknowns that bear on the evidence: try the method gibbs"
            )
        self._nuts = NutsMove(self.joint, self.state)
        self._divergences = 0
        scouts = partition.moves(collapse=False) if len(self.joint.continuous) <= _MOST_SCOUTED else []
        self._scouts = scouts if sum(move.steps for move in scouts) <= _MOST_SCOUTED else []
        return [self._nuts, *partition.discrete(self.joint.discrete)]

    def start(self, fresh: Array) -> None:
        """Where they are cheap, Gibbs sweeps come first: from a far start they need no idea of the scale."""
        if not self._scouts:
            super().start(fresh)
            return
        moves, self.moves, seen = self.moves, self._scouts, []
        try:
            super().start(fresh)
            for _ in range(_SCOUTING):
                for move in self._scouts:
                    move.tuning = True
                    move.update(self.state, self.rng)
                seen.append(dict(self.state))
        finally:
            self.moves = moves
        for move in moves:
            move.begin(self.state, fresh, self.rng)
        self._nuts.learn(seen[_SCOUTING // 2 :], fresh)

    def more(self, length: int, bar: Bar) -> Draws:
        """A round in which too many trajectories diverge is drawn again with smaller steps."""
        while True:
            draws = super().more(length, bar)
            diverged = self._nuts.divergences
            if diverged <= _TOLERATED * draws.count:
                break
            if self._nuts.acceptance == _ACCEPTANCE[-1]:
                raise NotConverged(
                    f"{diverged:,} of {draws.count:,} nuts trajectories diverged even with small steps, so part of the "
                    "posterior is out of their reach: try the method gibbs, or tighter priors on scales"
                )
            self._nuts.acceptance = _ACCEPTANCE[_ACCEPTANCE.index(self._nuts.acceptance) + 1]
            self.tuned(bar)
        self._nuts.divergences = 0
        self._divergences += diverged
        checked = draws.taken(slice(None), slice(None, None, -(-length // 100)))
        if not np.isfinite(self.joint.logs(checked.flat())).all():  # under JAX, arguments go unchecked
            raise NotConverged("nuts left the range in which the model is defined: try the method gibbs")
        notes = [f"steps were made smaller until no more than {_TOLERATED:.1%} of trajectories diverged"]
        return replace(
            draws,
            diagnostics={"divergences": self._divergences},
            notes=(*draws.notes, *(notes if self._nuts.acceptance > _ACCEPTANCE[0] else ())),
        )

    def tuned(self, bar: Bar) -> State:
        recent = super().tuned(bar)
        self._nuts.divergences = 0
        return recent
