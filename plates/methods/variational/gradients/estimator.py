"""One draw's estimate of the bound on some rows, and its gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial

import numpy as np

from plates.data.streaming.independence import row_plate
from plates.density.covariances import chunk_size
from plates.density.density import Density, Staged
from plates.density.held import Held, State, chunks, freedom, unknowns, width
from plates.density.holding import plain_values, smallest_holding
from plates.errors import NoExactRoute, NotConverged
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import Problem
from plates.exact.elimination import Elimination
from plates.exact.factors.grouping import Grouping
from plates.exact.lowering.lowering import Lowering
from plates.language.program import Declaration
from plates.methods.variational.approximation import Task
from plates.methods.variational.gradients.guide import Guide
from plates.methods.variational.gradients.units import Units
from plates.native.program import NativeRecord
from plates.record.derivatives.differentiate import gradient
from plates.record.node import Operand, Unrecordable, plain, variable
from plates.record.replay import Replay, without_repeats
from plates.runtime.arrays import Array, Generator

_STEP_CELLS, _MOST_DRAWS = 20_000, 32  # of one step, where the score function needs several draws
_WIDENING = 2.5  # how far the wide half of the importance draws reach beyond the guide
_ELIMINATED_CELLS = 5_000  # of a model, up to which its conjugate unknowns are eliminated at each step


def sampled_unknowns(task: Task) -> list[str]:
    """Those with guides, and the continuous ones, unless most of those of a small model can be eliminated."""
    problem, program = task.problem, task.problem.bound.program
    names = unknowns(problem)
    guided = [name for name in names if name in program.guides]
    guided += through_lets(program, [read for name in guided for read in program.guides[name].parent_names])
    sampled = [name for name in names if name in guided or not program.declarations[name].type.discrete]

    def eliminate_beside(held: Sequence[str]) -> None:
        if len(held) < len(names):
            values = plain_values(problem, held, 1, np.random.default_rng(0)) if held else {}
            params = {name: own[None] for name, own in task.params.items()}
            Elimination(Lowering(problem, (), values | params, strict=False))

    if set(names) <= program.guides.keys():
        return sampled
    if program.automatic_guide:
        eliminate_beside(sampled)
        return sampled
    with suppress(NoExactRoute):
        eliminate_beside(guided := [name for name in sampled if name in guided])
        return guided
    eliminate_beside(sampled)
    if width(problem) <= _ELIMINATED_CELLS:
        with suppress(NoExactRoute):
            few = smallest_holding(problem, attempt=lambda held: eliminate_beside(list(held)), least=guided)
            if set(few) <= set(sampled) and 2 * _numbers(problem, few) <= _numbers(problem, sampled):
                return few
    return sampled


def _numbers(problem: Problem, names: Sequence[str]) -> int:
    return sum(freedom(problem, name) for name in names)


class Estimator:
    """Its numbers are the params' `units`, and then the automatic guide's.

    The values of the `varying` data are given at each call, so that one record serves every minibatch.
    """

    def __init__(
        self,
        problem: Problem,
        units: Units,
        params: Sequence[str],
        sampled: Sequence[str],
        varying: Sequence[str] = (),
        by_element: bool = False,
    ) -> None:
        self.problem, self._units, self._sampled, self._varying = problem, units, sampled, varying
        self.guide = Guide(problem, sampled, [*params, *varying], by_element)
        self._density = Density(problem, given=[*params, *varying, *sampled])
        self.size = units.size + len(self.guide.gaussian.start())
        self.summed = [name for name in unknowns(problem) if name not in sampled]

    def _drawn(
        self, numbers: Operand, noise: Sequence[Operand], held: Held, rng: Generator | None = None
    ) -> tuple[State, Operand, list[Operand]]:
        params = self._units.values(numbers[:, : self._units.size])
        return self.guide.draw({**held, **params}, numbers[:, self._units.size :], noise, rng)

    def draws(self, numbers: Array, count: int, rng: Generator) -> State:
        sizes = (own.stop - own.start for own in chunks(count, chunk_size(self.problem)))
        parts = [self._drawn(numbers[None], self.guide.noise(size, rng), {}, rng)[0] for size in sizes]
        return {name: np.concatenate([plain(held[name]) for held in parts]) for name in self._sampled}

    @np.errstate(all="ignore")
    def log_weights(self, numbers: Array, count: int, rng: Generator) -> Array:
        """Of fresh draws: the joint over the guide."""

        def weigh(*noise: Operand) -> list[Operand]:
            held, log, written = self._drawn(numbers[None], noise, {}, rng)
            return [self._density.record(held) - log - sum(own.sum(axis=1) for own in written)]

        size = chunk_size(self.problem)
        weighed = weigh if self.guide.scored else Staged(weigh, self._noise_inputs(), size)
        noises = (self.guide.noise(part.stop - part.start, rng) for part in chunks(count, size))
        return np.concatenate([plain(weighed(*noise)[0]) for noise in noises])

    def _noise_inputs(self) -> list[Operand]:
        return [variable(own.shape) for own in self.guide.noise(1, np.random.default_rng(0))]

    @np.errstate(all="ignore")
    def log_weights_by_row(self, count: int, rng: Generator) -> Array:
        """(count, rows), for written guides alone. Half of a Gaussian one's draws are wide, to bound the weights."""
        found, shifted = [], [self.guide.written[name] for name in self.guide.shifted]
        for part in chunks(count, chunk_size(self.problem)):
            noise, change = self.guide.noise(part.stop - part.start, rng), 0.0
            for guide, own in zip(shifted, noise[1:], strict=True):
                if guide.distributions[0].family.gaussian and guide.name not in self.problem.bound.values:
                    flat = own.reshape(*own.shape[:2], -1)
                    wide = 1 + _WIDENING / flat.shape[2] ** 0.5
                    flat *= rng.choice([1, wide], (*flat.shape[:2], 1))
                    ratio = (flat**2).sum(axis=2) * (1 - wide**-2) / 2 - flat.shape[2] * np.log(wide)
                    change += self._summed_by_row(guide, np.logaddexp(0, ratio) - np.log(2))
            held, _, written = self._drawn(np.zeros((1, 0)), noise, {}, rng)
            found.append(plain(self._by_row(held, written)) - change)
        return np.concatenate(found)

    # Rows that are independent give the score function a signal of their own.

    @cached_property
    def row_plate(self) -> str | None:
        """If the log weight is a sum over its elements that can be had for each."""
        return None if self.summed or self.guide.layout.size else row_plate(self.problem.bound.program)

    def _summed_by_row(self, declaration: Declaration, logs: Operand, data_only: bool = False) -> Operand:
        frame = self.problem.frame(declaration, data_only)
        rows = self.problem.bound.domain(declaration.plates[:1])
        if len(declaration.plates) == 1 and frame.count == rows.count:
            return logs
        return Grouping(frame.coordinate(declaration.plates[0]), frame.count, rows.count).sum(logs, 1)

    def _by_row(self, held: Held, written: Sequence[Operand]) -> Operand:
        pairs = zip(self._density.lowered(held).declarations, self._density.by_instance(held), strict=True)
        joint = (
            self._summed_by_row(item, log, item.random and item.name not in held)
            for item, log in pairs
            if item.in_joint
        )
        return sum(joint) - sum(map(self._summed_by_row, self.guide.written.values(), written))

    # The gradient.

    def record(self, priors: Sequence[Declaration], share: float) -> None:
        """With that `share` of the params' priors."""
        guide, numbers, noise = self.guide, variable((1, self.size)), self._noise_inputs()
        given = dict(zip(names := [*self._varying, *guide.scored], self._density.inputs(names), strict=True))
        try:
            held, log, written = self._drawn(numbers, noise, given)
            total = self._density.record(held, native=True) - log - sum(own.sum(axis=1) for own in written)
            if priors:
                total = total + share * Density(self.problem, declarations=priors).record(held)
            signal, scores = total[:, None], dict(zip(guide.written, written, strict=True))
            score = sum((scores[name].sum(axis=1, keepdims=True) for name in guide.scored), np.zeros((1, 1)))
            if guide.scored and self.row_plate:
                signal = self._by_row(held, written)
                score = sum(self._summed_by_row(guide.written[name], scores[name]) for name in guide.scored)
        except Unrecordable as error:
            raise NotConverged(f"the model's density has no slope to follow: {error}") from None
        total, signal, score = without_repeats([total, signal, score])
        (slope,), baseline = gradient(total, [numbers]), variable(signal.shape)
        if guide.scored:
            slope = slope + gradient(score, [numbers], signal - baseline)[0]
        self._inputs, self._outputs = [numbers, *noise, *given.values(), baseline], [total, slope, signal]
        self.replay, self._no_baseline = Replay(self._inputs, self._outputs), np.zeros(signal.shape)

    @cached_property
    def _compiled(self) -> NativeRecord:
        return NativeRecord(self._inputs, self._outputs)

    @cached_property
    def _native(self) -> Callable[..., list[Array]]:
        return partial(self._compiled, self._compiled.memory())

    def step(self, numbers: Array, data: Sequence[Array], rng: Generator) -> tuple[float, Array]:
        """The estimate and its gradient, at fresh draws. A score's baseline is the mean of the other draws."""
        if not self.guide.scored:
            total, slope, _ = self._compiled.once(
                numbers, *self.guide.noise(1, rng), *data, self._no_baseline
            )
            return total.item(), slope.ravel()
        count = min(max(_STEP_CELLS // self.replay.cells, 2), _MOST_DRAWS)
        noise, given = self.guide.noise(count, rng), [own[None] for own in data]
        held = self._drawn(numbers[None], noise, dict(zip(self._varying, given, strict=True)), rng)[0]
        arrays = numbers[None], *noise, *given, *(plain(held[name]) for name in self.guide.scored)
        signals = self._native(*arrays, self._no_baseline)[2]
        total, slope, _ = self._native(*arrays, (signals.sum(axis=0) - signals) / (count - 1))
        return float(total.mean()), slope.mean(axis=0).ravel()

    def averaged(self, numbers: Array, noise: Sequence[Array], natively: bool) -> tuple[float, Array]:
        """The same, averaged over draws with this noise."""
        arrays = (own[:, None] for own in (numbers[None], *noise, self._no_baseline))
        total, slope, _ = (self._native if natively else self.replay)(*arrays)
        return float(total.mean()), slope.mean(axis=0).ravel()
