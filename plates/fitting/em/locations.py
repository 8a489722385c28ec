"""The M-step for the params in Gaussian means: weighted least squares, in blocks that share no cell."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from plates.evaluation.values import check_cells
from plates.fitting.em.moments import Design, Moments
from plates.record.algebra import cholesky
from plates.runtime.arrays import Array

_DAMPING = 1e-13  # keeps cells that the data cannot tell apart where they are
_WEAK = 1e-8  # an eigenvalue, of equations with a unit diagonal, that has lost half its digits
_LOST = 1e-23  # one that the moments cannot give either
_LARGEST_DENSE = 1_000  # cells of a block
_HALVINGS = 50


class Locations:
    """The layout of the normal equations for some designs, over the `free` cells."""

    def __init__(self, designs: Sequence[Design], free: Array) -> None:
        self._size = size = len(free)
        self._cells, pairs = [], []
        for design in designs:
            _, _, cells, weights = design.entries
            cells = np.where((weights != 0) & np.append(free, False)[cells], cells, size)
            check_cells(float(cells.size) * cells.shape[1], f"the normal equations of {design.name}")
            self._cells.append(cells)
            pairs.append(np.broadcast_arrays(cells[:, :, None], cells[:, None]))
        first, second = (np.concatenate([pair[side].ravel() for pair in pairs]) for side in (0, 1))
        self._kept = np.flatnonzero((first < size) & (second < size))
        self._first, self._second = first[self._kept], second[self._kept]
        self._diagonal = np.flatnonzero(self._first == self._second)
        self._intercepts = all(map(_has_only_intercepts, designs)) and _are_free_and_unshared(
            self._cells, size
        )

    @cached_property
    def _batches(self) -> list[tuple[Array, Array, Array, Array]]:
        """Blocks of one length: their cells, and which entries go where in their matrices."""
        labels = _components(self._cells, self._size)
        used = np.flatnonzero(np.bincount(self._first, minlength=self._size))
        order = used[np.argsort(labels[used], kind="stable")]
        _, starts, lengths = np.unique(labels[order], return_index=True, return_counts=True)
        batches = []
        for length in np.unique(lengths):
            members = order[starts[lengths == length, None] + np.arange(length)]
            places = np.full(self._size, -1)
            places[members.ravel()] = np.arange(members.size)
            entries = np.flatnonzero(places[self._first] >= 0)
            batches.append((members, entries, places[self._first[entries]], places[self._second[entries]]))
        return batches

    @property
    def sparse(self) -> bool:
        """Whether some block is too large to be refined."""
        return not self._intercepts and any(
            members.shape[1] > _LARGEST_DENSE for members, *_ in self._batches
        )

    def equations(self, moments: Sequence[Moments], theta: Array) -> tuple[Array, Array, Array]:
        """The gradient, and the diagonal and all the entries of the negated Hessian."""
        gradient, entries = np.zeros(self._size + 1), []
        for part, cells in zip(moments, self._cells, strict=True):
            slope, hessian = part.normal_equations(theta)
            gradient += np.bincount(cells.ravel(), slope.ravel(), self._size + 1)
            entries.append(hessian.ravel())
        hessian = np.concatenate(entries)[self._kept]
        return (
            gradient[:-1],
            np.bincount(self._first[self._diagonal], hessian[self._diagonal], self._size),
            hessian,
        )

    def matrix(self, moments: Sequence[Moments], theta: Array) -> Array:
        """The negated Hessian, dense."""
        places, size = self._first * self._size + self._second, self._size
        return np.bincount(places, self.equations(moments, theta)[2], size * size).reshape(size, size)

    def peak(self, moments: Sequence[Moments], theta: Array, ball: Array | None = None) -> Array:
        """The best cells; with a `ball`, the best for which Σ ball · θ² is at most 1."""
        if self._intercepts and ball is None:
            return self._centred(moments, theta)
        gradient, diagonal, hessian = self.equations(moments, theta)
        refine = partial(self._refined, moments, theta, np.zeros(self._size, bool))

        def solved(ridge: Array) -> Array:
            return theta + self._step(gradient - ridge * theta, diagonal + ridge, hessian, ridge)

        found = theta + self._step(gradient, diagonal, hessian, 0.0, refine)
        if ball is not None and ball @ found**2 > 1:
            typical = np.log(diagonal @ (theta * (ball > 0)) ** 2 + 1e-300)
            low, high = typical - 40, typical + 40
            for _ in range(_HALVINGS):
                middle = (low + high) / 2
                low, high = (middle, high) if ball @ solved(np.exp(middle) * ball) ** 2 > 1 else (low, middle)
            found = solved(np.exp(high) * ball)
        return found

    def ridge(self, moments: Sequence[Moments], theta: Array) -> Array:
        """The cells that can change together without changing any residual."""
        flat = np.zeros(self._size, bool)
        if not self._intercepts:
            self._step(*self.equations(moments, theta), 0.0, partial(self._refined, moments, theta, flat))
        return flat

    def _refined(
        self,
        moments: Sequence[Moments],
        theta: Array,
        flat: Array,
        members: Array,
        matrices: Array,
        slope: Array,
        scales: Array,
    ) -> Array:
        """The step for nearly singular blocks, as when an input is far from zero. It marks the cells that are `flat`.

        Their matrices have lost the small eigenvalues to rounding, so those are found again from the moments.
        """
        heights, axes = np.linalg.eigh(matrices)
        weak, own = heights < _WEAK, scales[members][..., None]
        step = (axes / np.where(weak, np.inf, heights)[:, None]) @ (axes.mT @ slope[members, None])
        axes = (axes * weak[:, None])[..., : weak.sum(axis=1).max()]
        bends = np.zeros_like(axes)
        for k in range(axes.shape[-1]):
            direction, bend = np.zeros(self._size), np.zeros(self._size + 1)
            direction[members] = (axes * own)[..., k]
            for part, cells in zip(moments, self._cells, strict=True):
                change = part.slope(part.design.shift(direction), part.design.precision(theta))
                bend -= np.bincount(cells.ravel(), change.ravel(), self._size + 1)
            bends[..., k] = bend[members] * own[..., 0]
        heights, turns = np.linalg.eigh((axes.mT @ bends + bends.mT @ axes) / 2)
        axes = axes @ turns
        scatter = self.equations([replace(part, mean=0 * part.mean) for part in moments], theta)[1]
        lost = heights < _LOST + _DAMPING * (scatter[members, None] * (axes * own) ** 2).sum(axis=1)
        flat[members] |= ((abs(axes) > 1e-3) & lost[:, None]).any(axis=-1)
        step += (axes / np.where(lost, np.inf, heights)[:, None]) @ (axes.mT @ slope[members, None])
        return np.asarray(step[..., 0])

    def _centred(self, moments: Sequence[Moments], theta: Array) -> Array:
        """Where each residual has an intercept of its own, the peak makes its mean zero, whatever the noise."""
        found = theta.copy()
        for part, cells in zip(moments, self._cells, strict=True):
            means = (part.design.coefficients(theta) @ part.mean[..., None])[..., 0]
            found[cells] -= np.where(part.weight[:, None] > 1e-290, means / part.design.entries[3], 0.0)
        return found

    def _step(
        self,
        gradient: Array,
        diagonal: Array,
        hessian: Array,
        ridge: Array | float,
        refine: Callable[..., Array] | None = None,
    ) -> Array:
        scales = np.where(diagonal > 1e-290, diagonal, np.inf) ** -0.5
        entries, slope = hessian * scales[self._first] * scales[self._second], gradient * scales
        extra, step = _DAMPING + ridge * scales * scales, np.zeros(self._size)
        for members, own, rows, columns in self._batches:
            count, length = members.shape
            if length > _LARGEST_DENSE:
                from scipy.sparse import coo_array, diags_array
                from scipy.sparse.linalg import splu

                matrix = coo_array((entries[own], (rows, columns))) + diags_array(extra[members.ravel()])
                factors = splu(matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0)
                step[members.ravel()] = factors.solve(slope[members.ravel()])
                continue
            matrices: Array = np.bincount(
                rows * length + columns % length, entries[own], count * length * length
            )
            matrices.reshape(count, -1)[:, :: length + 1] += extra[members] + (scales[members] == 0)
            matrices = matrices.reshape(count, length, length)
            step[members] = np.linalg.solve(matrices, slope[members, None])[..., 0]
            if refine and length > 1:
                weak = ~(cholesky(matrices).diagonal(0, 1, 2).min(axis=1) ** 2 > _WEAK * length)
                weak &= np.isfinite(matrices).all(axis=(1, 2))
                if weak.any():
                    step[members[weak]] = refine(members[weak], matrices[weak], slope, scales)
        return np.asarray(step * scales)


def _has_only_intercepts(design: Design) -> bool:
    rows, slots, _, _ = design.entries
    return np.array_equal(rows, np.arange(design.width)) and not slots.any()


def _are_free_and_unshared(groups: Sequence[Array], size: int) -> bool:
    uses = np.bincount(np.concatenate([cells.ravel() for cells in groups]), minlength=size + 1)
    return bool(uses.max() <= 1 and not uses[size])


def _components(groups: Sequence[Array], size: int) -> Array:
    """Labels that are equal for cells joined through rows of the `groups`; `size` stands for no cell."""
    labels = np.arange(size + 1)
    while True:
        before = labels.copy()
        for cells in groups:
            if cells.size:
                least = np.broadcast_to(labels[cells].min(axis=1, keepdims=True), cells.shape)
                np.minimum.at(labels, labels[cells].ravel(), least.ravel())
                labels[size] = size
        labels = labels[labels]
        if (labels == before).all():
            return labels
