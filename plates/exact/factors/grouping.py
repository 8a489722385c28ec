"""Multiplying a factor's instances together in groups: what it means to multiply out a plate."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from plates.evaluation.elements import picks
from plates.evaluation.elements.picks import Pick
from plates.exact.factors import gaussian as algebra
from plates.exact.factors.factor import Conjugate, Factor, Gaussian, Ref, origins
from plates.record.arranging import placed, scatter
from plates.record.node import as_operand, possibly, varies
from plates.runtime.arrays import Array, broadcast_shapes
from plates.runtime.budget import Budget
from plates.runtime.numbering import numbered


class Grouping:
    """`count` instances, each assigned by `pick` to one of `groups` groups."""

    def __init__(self, pick: Pick, count: int, groups: int) -> None:
        self.pick, self.count, self.groups = pick, count, groups

    @cached_property
    def distinct(self) -> bool:
        """Whether no two instances share a group."""
        if isinstance(self.pick, np.ndarray):
            return self.count <= self.groups and (picks.rising(self.pick) or bool(self.sizes.max() == 1))
        return isinstance(self.pick, range) or self.count == 1

    @property
    def identity(self) -> bool:
        return self.count == self.groups and picks.same(self.pick, picks.everything(self.groups))

    @cached_property
    def sizes(self) -> Array:
        return np.bincount(picks.as_array(self.pick, self.count), minlength=self.groups)

    @cached_property
    def order(self) -> Array:
        """The instances, group by group."""
        pick = picks.as_array(self.pick, self.count)
        return np.argsort(pick.astype(np.uint16) if self.groups < 2**16 else pick, kind="stable")

    def _placed(self, array: Array, axis: int) -> Array:
        """One entry for each instance, or for the one group, among zeros for the other groups."""
        if self.identity or self.groups == 1:
            return array
        zeros = np.zeros((*array.shape[:axis], self.groups, *array.shape[axis + 1 :]))
        return placed(zeros, (slice(None),) * axis + (picks.as_index(self.pick),), array)

    def sum(self, array: Array, axis: int) -> Array:
        """Totals for each group along the instance axis."""
        if self.distinct:
            return self._placed(array, axis)
        shared = array.shape[axis] == 1
        if isinstance(self.pick, int):
            total = array * float(self.count) if shared else _total(array, axis)
            return self._placed(total, axis)
        if shared:
            sizes = self.sizes.reshape((-1,) + (1,) * (array.ndim - axis - 1))
            return np.where(sizes > 0, array, 0.0) * sizes
        if varies(array):
            shape = (*array.shape[:axis], self.groups, *array.shape[axis + 1 :])
            return scatter(array, np.arange(math.prod(shape)).reshape(shape).take(self.pick, axis), shape)
        moved = array.swapaxes(axis, -1)
        rows = moved.reshape(-1, self.count)
        totals = np.zeros((len(rows), self.groups))
        if len(rows) <= 32:
            for row, total in zip(rows, totals, strict=True):
                total[:] = np.bincount(self.pick, row, self.groups)
        else:
            present = self.sizes > 0
            starts = (np.cumsum(self.sizes) - self.sizes)[present]
            totals[:, present] = np.add.reduceat(rows[:, self.order], starts, axis=1, dtype=float)
        return totals.reshape(*moved.shape[:-1], self.groups).swapaxes(-1, axis)

    def tally(self, weights: Array, slots: Array, width: int) -> Array:
        """For each group, the total weight on each of `width` slots."""
        lead = broadcast_shapes(weights.shape[:-1], slots.shape[:-1])
        keys = slots + (np.asarray(picks.as_array(self.pick)) * width)
        keys, weights = (np.broadcast_to(a, (*lead, self.count)) for a in (keys, weights))
        totals = np.zeros((*lead, self.groups * width))
        for index in np.ndindex(*lead):
            totals[index] = np.bincount(keys[index], weights[index], self.groups * width)
        return totals.reshape(*lead, self.groups, width)

    def stack(self, part: Gaussian, axis: int) -> Gaussian:
        """The rows of each group's instances, together and compressed."""
        if self.identity:
            return part
        if part.weight is not None and part.weight.shape[axis] > 1:
            part = part.weighted()
        if self.distinct or not part.rows:
            design, target = (
                self._placed(a, axis) if part.rows else _first(a, axis) for a in (part.design, part.target)
            )
            return replace(part, design=design, target=target)
        columns = part.design.shape[-1]
        joined = algebra.side_by_side([part.design, part.target], -1)
        lead, (rows, width) = joined.shape[:axis], joined.shape[-2:]
        joined = np.broadcast_to(joined, (*lead, self.count, rows, width))
        if isinstance(self.pick, int):
            stacked = self._placed(_tall_triangle(joined.reshape(*lead, -1, width))[..., None, :, :], axis)
        else:
            stacked = np.zeros((*lead, self.groups, min(width, rows * int(self.sizes.max())), width))
            starts = np.cumsum(self.sizes) - self.sizes
            heights = np.frexp(self.sizes)[1]  # groups within a factor of two in size are padded alike
            for height in np.unique(heights[heights > 0]):
                members = np.flatnonzero(heights == height)
                offsets = np.arange(self.sizes[members].max())
                real = offsets < self.sizes[members, None]
                instances = self.order[np.where(real, starts[members, None] + offsets, 0)]
                block = (joined[..., instances, :, :] * real[:, :, None, None]).reshape(
                    *lead, len(members), -1, width
                )
                block = algebra.triangle(block) if block.shape[-2] > width else block
                stacked[..., members, : block.shape[-2], :] = block
        return replace(part, design=stacked[..., :columns], target=stacked[..., columns:])

    def multiply(self, factor: Factor, budget: Budget) -> Factor:
        """One instance for each group. The references are left for the caller to rename."""
        axis = len(factor.axes)
        gaussian = factor.gaussian and self.stack(factor.gaussian, axis)
        conjugate = factor.conjugate
        if conjugate and conjugate.slots is not None:
            width = conjugate.ref.size
            budget.afford(math.prod(factor.sizes) * float(self.groups) * width, lambda: origins(factor.refs))
            conjugate = Conjugate(
                conjugate.ref, (self.tally(conjugate.statistics[0], conjugate.slots, width),)
            )
        elif conjugate:
            conjugate = Conjugate(
                conjugate.ref, tuple(self.sum(array, axis) for array in conjugate.statistics)
            )
        log = (
            factor.log
            if factor.log.size == 1 and not possibly(factor.log != 0)
            else self.sum(factor.log, axis)
        )
        return Factor(self.groups, factor.axes, log, gaussian, conjugate, factor.label)


def same_atoms(axes: Sequence[Ref], count: int) -> tuple[Grouping, tuple[Ref, ...]] | None:
    """A factor's instances grouped by the atoms that they read, and the groups' axes.

    None unless the atom on the first axis tells those on the others.
    """
    leading, groups = numbered(picks.as_array(axes[0].pick, count))
    merged = [Ref(axes[0].variable, picks.simplest(leading))]
    for ref in axes[1:]:
        atoms = np.empty(len(leading), np.intp)
        atoms[groups] = read = picks.as_array(ref.pick, count)
        if (atoms[groups] != read).any():
            return None
        merged.append(Ref(ref.variable, picks.simplest(atoms)))
    return Grouping(groups, count, len(leading)), tuple(merged)


def _first(array: Array, axis: int) -> Array:
    return picks.take(array, 0, axis)


def _total(array: Array, axis: int) -> Array:
    if array.dtype.kind in "bui" and array.dtype.itemsize == 1 and array.shape[axis] < 2**24:
        return np.asarray(array.sum(axis=axis, keepdims=True, dtype=np.int32), float)  # several times quicker
    return as_operand(array, float).sum(axis=axis, keepdims=True)


def _tall_triangle(matrix: Array) -> Array:
    """`triangle`, in blocks of rows that stay in the cache."""
    width = matrix.shape[-1]
    block = max(2048, 8 * width)
    while matrix.shape[-2] > 2 * block:
        whole = matrix.shape[-2] // block * block
        blocks = algebra.triangle(matrix[..., :whole, :].reshape(*matrix.shape[:-2], -1, block, width))
        matrix = np.concatenate(
            [blocks.reshape(*matrix.shape[:-2], -1, width), matrix[..., whole:, :]], axis=-2
        )
    return algebra.triangle(matrix)
