"""Terms with no closed-form maximum. The gradient of the likelihood is their expected score."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from plates.builtins.families.discrete import Categorical
from plates.builtins.families.family import Family
from plates.builtins.functions import function_named
from plates.builtins.numerics import diagonal
from plates.builtins.pairings import CHANCE, PAIRINGS
from plates.evaluation.branches import Branch, branches, named_arrays, outcome
from plates.evaluation.values import Value
from plates.exact.factors.factor import Ref
from plates.exact.lowering.lowering import Lowering
from plates.exact.lowering.symbols import Opaque, plain
from plates.exact.steps.belief import Belief
from plates.fitting.em.statistics import Statistics
from plates.fitting.em.tape import TapeEvaluator, Traced, summed_to, times, widened
from plates.fitting.em.term import Term, Visit
from plates.language.program import Declaration
from plates.runtime.arrays import Array

_STEP = 1e-5  # of a central difference, relative to the argument's own scale


class Score(Term):
    """One part of a declaration. It is quadratic in any Gaussian unknowns, so sigma points average it exactly."""

    def __init__(self, lowering: Lowering, evaluator: TapeEvaluator, declaration: Declaration) -> None:
        self._lowering, self._declaration = lowering, declaration
        self._space, self._frame = evaluator.space, evaluator.frame
        if declaration.role == "factor":
            assert declaration.value is not None
            evaluator.call(function_named("log"), [evaluator.value(declaration.value)])
        else:
            evaluator.read(declaration.name, evaluator.frame.at)
            list(branches(evaluator, declaration))
        self._cells, self._refs = np.flatnonzero(evaluator.touched), tuple(evaluator.gaussian)
        every_state = np.broadcast_to(0, (*(ref.size for ref in reversed(evaluator.axes)), 1))
        self.lay_out(evaluator, None, [every_state], self._refs)
        self._axes = tuple(ref.size for ref in reversed(evaluator.axes))

    def add(self, statistics: Statistics, belief: Belief, visit: Visit) -> None:
        statistics.numerical[self._cells] = True
        lowering = self._lowering.holding(self._space.held(visit.theta), strict=False)
        for weights, points in self._sigma_points(belief):
            evaluator = TapeEvaluator(lowering, self._space, self._frame, visit.theta, points)
            seeds: tuple[list[tuple[Traced, Array]], ...] = [], []
            for value, mask, score in _scores(evaluator, self._declaration):
                share = Value(weights if mask is None else weights * mask).padded(value.rank)
                share = np.broadcast_to(share, np.broadcast_shapes(share.shape, value.array.shape))
                first = times(share, score)
                seeds[0].append((value, summed_to(first, value.array.shape)))
                seeds[1].append((value, summed_to(times(first, score), value.array.shape)))
            statistics.gradient += evaluator.gradient(seeds[0])
            statistics.information += evaluator.gradient(seeds[1], power=2)

    def _sigma_points(self, belief: Belief) -> Iterator[tuple[Array, Mapping[Ref, Array]]]:
        def unfolded(array: Array) -> Array:
            """One component's array, with an axis for each variable that the evaluator enumerates."""
            lengths = iter(array.shape)
            return array.reshape(*(next(lengths) if n > 1 else 1 for n in self._axes), *lengths)

        weights = np.broadcast_to(belief.weights, (len(belief.weights), *self.sizes, self.count))
        if not self._refs:
            yield unfolded(weights.sum(axis=0)), {}
            return
        assert belief.mean is not None and belief.covariance is not None
        heights, directions = np.linalg.eigh(np.nan_to_num(belief.covariance))
        size = heights.shape[-1]
        reach = directions * np.sqrt(size * np.maximum(heights, 0))[..., None, :]
        cuts = np.cumsum([ref.size for ref in self._refs])[:-1]
        for column, sign in np.ndindex(size, 2):
            points = belief.mean[..., 0] + (2 * sign - 1) * reach[..., column]
            for number, component in enumerate(weights):
                parts = np.split(unfolded(points[min(number, len(points) - 1)]), cuts, axis=-1)
                yield unfolded(component) / (2 * size), dict(zip(self._refs, parts, strict=True))


def _scores(
    evaluator: TapeEvaluator, declaration: Declaration
) -> Iterator[tuple[Traced, Array | None, Array]]:
    """Each value that params affect, where it counts, and the log density's derivative by its cells."""
    if declaration.role == "factor":
        assert declaration.value is not None
        log = evaluator.call(function_named("log"), [evaluator.value(declaration.value)])
        if isinstance(log, Traced):
            yield log, None, np.ones(1)
        return
    x = evaluator.read(declaration.name, evaluator.frame.at)
    for branch in branches(evaluator, declaration):
        yield from _branch_scores(evaluator, branch, x)


def _branch_scores(
    evaluator: TapeEvaluator, branch: Branch, x: Value
) -> Iterator[tuple[Traced, Array | None, Array]]:
    family, cells = branch.family, x.rank - branch.family.rank
    named = named_arrays(evaluator, branch, {name: plain(value) for name, value in branch.arguments.items()})[
        0
    ]
    array, blank = outcome(branch, plain(x))
    slots = [(key, slot.support.kind, slot.rank) for key, slot in zip(named, family.parameters, strict=True)]
    for (keyword, support, rank), value in zip(
        [*slots, ("", family.kind, family.rank)], [*branch.arguments.values(), x], strict=True
    ):
        if not isinstance(value, Traced):
            continue
        if support in ("count", "int"):
            raise Opaque()
        score = _derivative(family, {**named, "": array}, keyword, support, rank)
        if blank is not None:
            score = np.where(blank[(..., *(None,) * rank)], 0.0, score)
        wide = widened(evaluator, value, score.shape[score.ndim - cells - rank :])
        assert isinstance(wide, Traced)
        yield wide, branch.mask, score


def _derivative(family: Family, named: dict[str, Array], keyword: str, support: str, rank: int) -> Array:
    """Of each cell's log density by one argument, or by the outcome, whose keyword is empty."""
    value, pairing = named[keyword] * 1.0, PAIRINGS.get(family)
    if pairing and family.parameters[-1].name == keyword:
        first, *rest = pairing.statistics(named[""], *family.canonical(named))
        if family == Categorical():
            first = named[""][..., None] == np.arange(value.shape[-1])
        score = times(first * np.ones_like(value), 1 / value)
        return (
            score - times(rest[0] * 1.0, 1 / (1 - value if pairing.prior is CHANCE else value))
            if rest
            else score
        )

    def log_density(at: Array) -> Array:
        changed = {**named, keyword: at}
        return family.log_density(changed[""], *family.canonical(changed))

    steps, own, found = _STEP * _scale(family, named, value, support), value.shape[value.ndim - rank :], []
    for cell in np.ndindex(own):
        direction = np.zeros(own)
        direction[cell] = direction[cell[::-1]] = 1
        above, below = value + steps * direction, value - steps * direction
        width = (above - below).sum(axis=tuple(range(-rank, 0)))
        found.append((log_density(above) - log_density(below)) / width)
    score = np.stack(found, axis=-1).reshape(found[0].shape + own)
    return np.where(np.isfinite(score), score, 0.0)


def _scale(family: Family, named: dict[str, Array], value: Array, support: str) -> Array:
    """How far an argument can move before the density changes much."""
    if support == "cov":
        sizes = np.sqrt(diagonal(value))
        return np.asarray(sizes[..., None] * sizes[..., None, :])
    if support != "real":
        return np.minimum(value, 1 - value) if support == "unit" else value
    *_, before, last = (0.0, *family.canonical(named))
    kind = family.parameters[-1].support.kind
    return np.asarray(np.sqrt(diagonal(last)) if kind == "cov" else last - before if kind == "real" else last)
