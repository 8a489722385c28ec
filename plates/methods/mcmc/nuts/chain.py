"""One chain of the No-U-Turn sampler, and the density that it moves on."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from plates.compiler.machine import aligned, padded
from plates.compiler.translate import compiled
from plates.density.density import Density, batched_replay
from plates.evaluation.problem import Problem
from plates.methods.mcmc.nuts import trajectory
from plates.methods.mcmc.nuts.centring import NON_CENTRED, Centring, Placed
from plates.methods.mcmc.nuts.metric import Metric
from plates.native.program import NativeRecord
from plates.record.derivatives.differentiate import gradient
from plates.record.node import variable
from plates.record.replay import without_repeats
from plates.runtime.arrays import Array
from plates.runtime.caching import kept
from plates.runtime.frozen import frozen


class CompiledDensity:
    """A density's gradient by the numbers that the sampler moves. It also reads a chain's `centres` and `given`."""

    def __init__(self, density: Density) -> None:
        self.density, self.size, self.centring = density, density.layout.size, Centring(density)
        moved, given = variable((1, self.size)), density.inputs(density.given)
        log = density.log_of(moved, dict(zip(density.given, given, strict=True)), self.centring, native=True)
        (log,) = without_repeats([log])  # or each repeat would get a derivative of its own
        inputs = [moved, self.centring.centres, *given]
        self.program = NativeRecord(inputs, [*gradient(log, [moved]), log])
        self._log = partial(NativeRecord, inputs, [log])
        self._placed = batched_replay(inputs, self.centring.placed)

    @cached_property
    def without_gradient(self) -> NativeRecord:
        return self._log()

    def placed(self, moved: Array, centres: Array, given: Sequence[Array]) -> Placed:
        return Placed(*(np.broadcast_to(own, moved.shape) for own in self._placed(moved, centres, *given)))


@kept
def compiled_density(problem: Problem, free: tuple[str, ...], given: tuple[str, ...]) -> CompiledDensity:
    """Compiled once, for runs with any seed."""
    return CompiledDensity(Density(problem, free, given))


@frozen(eq=False)
class Stretch:
    """Some transitions of one chain."""

    draws: Array
    slopes: Array
    reports: Array
    given: list[Array]  # the discrete unknowns at each

    @staticmethod
    def joined(parts: Sequence[Stretch]) -> Stretch:
        draws, slopes, reports, *given = map(
            np.concatenate, zip(*((p.draws, p.slopes, p.reports, *p.given) for p in parts), strict=True)
        )
        return Stretch(draws, slopes, reports, given)

    def last(self) -> Stretch:
        return Stretch(
            self.draws[-1:].copy(),
            self.slopes[-1:].copy(),
            self.reports[-1:],
            [own[-1:] for own in self.given],
        )


class NutsChain:
    def __init__(self, target: CompiledDensity, given: list[Array], rng: np.random.Generator) -> None:
        self._program, self._rng = target.program, rng
        self.centres, self.given = NON_CENTRED.repeat(target.size, axis=2), given
        self._size, self._memory = padded(target.size), target.program.memory()
        self._work = aligned(np.zeros(trajectory.WORKSPACE * self._size))
        self.position = self._work[: target.size]
        self.metric, self.log_step = Metric.diagonal(np.ones(target.size)), 0.0
        self._updates, self._run = 0.0, compiled(trajectory.run)

    def use(self, metric: Metric) -> None:
        """The step size is learnt afresh."""
        self.metric, self._updates = metric, 0.0

    def start_at_best(self, points: Array) -> bool:
        """Whether any of them is possible."""
        logs, slopes = self.slopes(points)
        logs = np.where(np.isfinite(logs) & np.isfinite(slopes).all(axis=1), logs, -np.inf)
        if logs[best := np.argmax(logs)] > -np.inf:
            self.position[:], self.log_step = points[best], -1.0
            self.use(Metric.diagonal(np.abs(slopes[best]).clip(1.0, 1e20) ** -0.5))
        return bool(logs[best] > -np.inf)

    def slopes(self, points: Array, given: Sequence[Array] = ()) -> tuple[Array, Array]:
        """The logs and slopes at (count, size)."""
        slopes, logs = self._program(self._memory, points, self.centres, *(given or self.given))
        return logs[:, 0], slopes[:, 0]

    def run(self, count: int, acceptance: float = 0.0, depth: int = trajectory.DEEPEST) -> Stretch:
        """With an `acceptance`, the step size moves towards that which gives it."""
        size, own = self._size, len(self.position)
        noise, draws = np.zeros((count, size)), np.zeros((count, 2, size))
        noise[:, :own] = self._rng.standard_normal((count, own))
        seeds, reports = self._rng.integers(1, 2**31 - 1, count), np.zeros((count, trajectory.REPORTED))
        tuning = np.array([self.log_step, acceptance, self._updates])
        metric = aligned(self.metric.packed(size))
        self._program.set(self._memory, self.position, self.centres, *self.given)
        self._run(
            *(self._program.address, self._memory, self._work, noise, seeds, count, tuning, depth),
            *(metric, len(self.metric.stretches), size, draws, reports),
        )
        self._program.check()
        self.log_step, _, self._updates = tuning
        given = [np.repeat(own, count, axis=0) for own in self.given]
        return Stretch(draws[:, 0, :own], draws[:, 1, :own], reports, given)
