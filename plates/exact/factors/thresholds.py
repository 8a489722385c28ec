"""Comparisons of a known number with one finite unknown, as at a change point.

Such a comparison is enumerated as its own two-state axis. Multiplying out the plate is then a running
product over the thresholds, which costs rows + states instead of rows × states.
"""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from plates.exact.factors import gaussian as algebra
from plates.exact.factors.factor import Conjugate, Factor, Gaussian, Ref, origins
from plates.exact.factors.grouping import Grouping
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget
from plates.runtime.frozen import frozen


@frozen(eq=False)
class Threshold(Ref):
    """True for an instance when the variable's state is at position `cuts[instance]` or later."""

    cuts: Array

    @property
    def size(self) -> int:
        return 2

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Threshold):
            return False
        return self.plain == other.plain and np.array_equal(self.cuts, other.cuts)

    def __hash__(self) -> int:
        return hash(self.plain)

    def repeated(self, times: int) -> Ref:
        return Threshold(self.variable, self.pick, np.repeat(self.cuts, times))

    @property
    def plain(self) -> Ref:
        return Ref(self.variable, self.pick)

    def passed(self) -> Array:
        """(states, instances)"""
        return np.arange(self.variable.size)[:, None] >= self.cuts


def without_thresholds(factor: Factor, budget: Budget, keep_instances: bool = False) -> Factor:
    """The same factor over the variables themselves, its plate multiplied out where that is cheaper."""
    found = [axis for axis, ref in enumerate(factor.axes) if isinstance(ref, Threshold)]
    if not found:
        return factor
    shared = all(isinstance(ref.pick, int) for ref in factor.refs)
    last = found.pop() if shared and not keep_instances else None
    for axis in found:
        factor = _expanded(factor, axis, budget)
    return factor if last is None else _multiplied_out(factor, last, budget)


def _with_plain_axis(factor: Factor, axis: int) -> tuple[Threshold, tuple[Ref, ...]]:
    threshold = factor.axes[axis]
    assert isinstance(threshold, Threshold)
    return threshold, (*factor.axes[:axis], threshold.plain, *factor.axes[axis + 1 :])


def _expanded(factor: Factor, axis: int, budget: Budget) -> Factor:
    threshold, axes = _with_plain_axis(factor, axis)
    budget.afford(math.prod(float(ref.size) for ref in axes) * factor.count, lambda: origins(axes))
    passed = threshold.passed()

    def expand(array: Array) -> Array:
        if array.shape[axis] == 1:
            return array
        shape = [1] * array.ndim
        shape[axis], shape[len(axes)] = passed.shape
        return np.where(passed.reshape(shape), array.take([1], axis), array.take([0], axis))

    return factor.mapped(expand, axes)


def _multiplied_out(factor: Factor, axis: int, budget: Budget) -> Factor:
    threshold, axes = _with_plain_axis(factor, axis)
    budget.afford(math.prod(float(ref.size) for ref in axes), lambda: origins(axes))
    groups, instance = threshold.variable.size + 1, len(axes)
    grouped = Grouping(threshold.cuts, factor.count, groups).multiply(factor, budget)

    def sides(array: Array) -> tuple[Array, Array]:
        """With the groups first: where the threshold is passed, and (reversed) where it is not."""
        shape = list(array.shape)
        shape[axis], shape[instance] = 2, groups
        full = np.moveaxis(np.broadcast_to(array, shape), (axis, instance), (0, 1))
        return full[1, :-1], full[0, :0:-1]

    def placed(array: Array) -> Array:
        return np.expand_dims(np.moveaxis(array, 0, axis), instance)

    def running_sum(array: Array) -> Array:
        passed, waiting = sides(array)
        return placed(np.cumsum(passed, axis=0) + np.cumsum(waiting, axis=0)[::-1])

    gaussian, conjugate = grouped.gaussian and grouped.gaussian.weighted(), grouped.conjugate
    if gaussian:
        passed, waiting = sides(algebra.side_by_side([gaussian.design, gaussian.target], -1))
        joined = placed(np.concatenate([_running_rows(passed), _running_rows(waiting)[::-1]], axis=-2))
        columns = gaussian.design.shape[-1]
        gaussian = Gaussian(gaussian.refs, joined[..., :columns], joined[..., columns:])
    if conjugate:
        conjugate = Conjugate(conjugate.ref, tuple(map(running_sum, conjugate.statistics)))
    return replace(
        factor, count=1, axes=axes, log=running_sum(grouped.log), gaussian=gaussian, conjugate=conjugate
    )


def _running_rows(matrices: Array) -> Array:
    """For each entry of the first axis, the compressed rows of all up to it, by halving."""
    width = matrices.shape[-1]

    def merged(first: Array, second: Array) -> Array:
        return algebra.with_rows(algebra.triangle(np.concatenate([first, second], axis=-2)), width)

    result = np.array(merged(matrices, matrices[..., :0, :]) if matrices.shape[-2] != width else matrices)
    if len(result) > 1:
        pairs = len(result) // 2
        result[1::2] = _running_rows(merged(result[: 2 * pairs : 2], result[1::2]))
        result[2::2] = merged(result[1:-1:2], result[2::2])
    return result
