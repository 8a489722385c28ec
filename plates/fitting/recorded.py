"""The declarations whose params have no closed form, as a recorded `Density` and its gradient.

Their factors that read no unknown are summed and differentiated in one replay. The others join the chunk's
elimination, and their gradient is the expected score under its beliefs (Fisher's identity).
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from plates.density.density import Density, batched_replay
from plates.density.summing import expected_slopes, split_factors, tallied
from plates.errors import FitError
from plates.evaluation.mentions import mentioned, through_lets
from plates.evaluation.places import describe_place, source_text
from plates.evaluation.values import COMPARISONS
from plates.exact.factors.factor import Factor, Variable
from plates.exact.factors.reductions import chains
from plates.exact.lowering.lowering import WIDE, Lowering
from plates.exact.steps.belief import Beliefs
from plates.fitting.space import Space
from plates.graph.pruning import reachable
from plates.language.program import Declaration, Program
from plates.language.syntax import Conditional, Operation, Switch
from plates.language.trees import walk
from plates.native.hastened import Hastened
from plates.record.derivatives.differentiate import gradient
from plates.record.derivatives.hessian import Hessian
from plates.record.node import Operand, Unrecordable, variable, varies
from plates.record.replay import Replay
from plates.runtime.arrays import Array


class Recorded:
    """`cells` marks the params that the `declarations` read. A `lowering` holds every param."""

    def __init__(self, lowering: Lowering, space: Space, declarations: Sequence[Declaration]) -> None:
        program, self._space = lowering.problem.bound.program, space
        self._names = params_read(program, space, declarations)
        self.cells = space.cells_of(self._names)
        density = Density(lowering.problem, given=self._names, declarations=declarations, lowering=lowering)
        lowering.recorded_chances = True
        params = density.inputs(self._names)
        try:
            own, factors = density.factors(dict(zip(self._names, params, strict=True)), False, WIDE)
        except Unrecordable as error:
            names = ", ".join(item.name for item in declarations[:8])
            raise FitError(f"the density of {names} has no slope to follow: {error}") from None
        lowering.faults, lowering.variables = lowering.faults + own.faults, own.variables
        lowering.reductions, self.added = own.reductions, list[Variable]()
        if any(varies(term.values) for reduction in own.reductions.values() for term in reduction.terms):
            factors = self._chained(own, params, factors)
        total, self._linked = split_factors(own, factors)
        self._linked = list(map(tallied, self._linked))
        self._arrays = list(dict.fromkeys(a for factor in self._linked for a in factor.arrays() if varies(a)))
        arrays = [array[None] for array in self._arrays]
        self._params, self._total = params, total
        self._last: tuple[Array, float, Array, Array] | None = None  # of `curved_at`
        if arrays:
            seeds = [variable(array.shape) for array in arrays]
            weighted: Operand = sum((seed * array).sum() for seed, array in zip(seeds, arrays, strict=True))
            self._backward = Hastened([*params, *seeds], gradient(weighted, params))

    def _chained(self, own: Lowering, params: Sequence[Operand], factors: list[Factor]) -> list[Factor]:
        """With the links of the products whose terms read params. What a factor rules out is seen at the start."""
        arrays = [factor.log[None] for factor in factors if varies(factor.log)]
        logs = iter(batched_replay(params, arrays)(*self._held(self._space.initial)))
        readers = [replace(f, log=next(logs)[0]) if varies(f.log) else f for f in factors]
        products = [key for key, made in own.reductions.items() if varies(made.terms[0].values)]
        links, added = chains([own.reductions.pop(key) for key in products], readers, (), own.budget)
        self.added = list(added)
        return factors + links

    @cached_property
    def _forward(self) -> Hastened:
        arrays = [array[None] for array in self._arrays]
        return Hastened(self._params, [self._total, *gradient(self._total, self._params), *arrays])

    @cached_property
    def _curved(self) -> tuple[Hessian, Replay] | None:
        try:
            hessian = Hessian(self._total, self._params)
        except Unrecordable:
            return None
        return hessian, Replay(self._params, hessian.outputs)

    @property
    def has_hessian(self) -> bool:
        return varies(self._total) and self._curved is not None

    def _held(self, theta: Array) -> list[Array]:
        return [self._space.blocks[name].of(theta)[None] for name in self._names]

    def _vector(self, slopes: Sequence[Array]) -> Array:
        return self._space.vector(dict(zip(self._names, slopes, strict=False)))

    def at(self, theta: Array) -> tuple[float, Array, list[Factor]]:
        """The log of the factors that read no unknown, its gradient, and the other factors."""
        total, *found = _once(self._forward, *self._held(theta))
        values = dict(zip(self._arrays, found[len(self._names) :], strict=True))
        factors = [f.mapped(lambda a: values[a][0] if varies(a) else a) for f in self._linked]
        return float(total[0]), self._vector(found), factors

    def curved_at(self, theta: Array) -> tuple[float, Array, Array]:
        """The same log with its gradient and its Hessian."""
        if self._last is None or not np.array_equal(self._last[0], theta):
            self._last = theta.copy(), *self._second_order(theta)
        _, total, slope, matrix = self._last
        return total, slope.copy(), matrix

    def _second_order(self, theta: Array) -> tuple[float, Array, Array]:
        assert self._curved is not None
        (hessian, replay), space = self._curved, self._space
        total, *found = _once(replay, *self._held(theta))
        cells = np.concatenate([np.arange(space.size)[space.blocks[name].span] for name in self._names])
        matrix = np.zeros((space.size, space.size))
        matrix[np.ix_(cells, cells)] = hessian.matrix(found[len(self._names) :])
        return float(total[0]), self._vector(found), matrix

    def expected_score(self, theta: Array, factors: Sequence[Factor], beliefs: Beliefs) -> Array | float:
        """Of the factors that `at` gave."""
        seeds = expected_slopes(self._arrays, dict(zip(self._linked, factors, strict=True)), beliefs)
        return self._vector(_once(self._backward, *self._held(theta), *seeds)) if seeds else 0.0


def _once(replay: Replay | Hastened, *arrays: Array) -> list[Array]:
    return [found[0] for found in replay(*(array[None] for array in arrays))]


def _read(program: Program, declarations: Sequence[Declaration]) -> list[str]:
    return through_lets(program, [name for item in declarations for name in (item.name, *item.parent_names)])


def params_read(program: Program, space: Space, declarations: Sequence[Declaration]) -> list[str]:
    """None of them may decide a condition, since the likelihood would be a staircase in it."""
    if condition := condition_on(program, declarations, space.blocks):
        raise FitError(
            f"{condition} makes a param decide a condition, so the likelihood has no slope to follow: "
            "make the threshold a finite random variable, or use abs, min, max or sigmoid"
        )
    return [name for name in _read(program, declarations) if name in space.blocks]


def condition_on(program: Program, declarations: Sequence[Declaration], names: Collection[str]) -> str | None:
    """The place and text of a condition in the declarations that reads any of the names.

    An implicit `let` only tells the order of a bin's limits, and the density does not jump as they pass each other.
    """

    def behind(name: str) -> list[str]:
        item = program.declarations[name]
        return item.parent_names if item.role in ("let", "const") and not item.implicit else []

    read = (program.declarations[name] for name in _read(program, declarations))
    lets = [item for item in read if item.role == "let" and not item.implicit]
    for node in walk(*(item.distribution or item.value for item in (*declarations, *lets))):
        match node:
            case Operation(operators=(symbol,)) if symbol in COMPARISONS:
                tests = node.operands
            case Conditional():
                tests = (node.test,)
            case Switch():
                tests = node.subjects
            case _:
                continue
        if not reachable((name for test in tests for name in mentioned(test)), behind).isdisjoint(names):
            return f"{describe_place(node)}{source_text(node)}"
    return None
