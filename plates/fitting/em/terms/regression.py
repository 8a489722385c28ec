"""The term of a Gaussian distribution: from beliefs to the moments of its features."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from plates.evaluation.elements import picks
from plates.exact.factors.factor import Factor, Gaussian, Ref
from plates.exact.factors.grouping import Grouping
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.exact.steps.belief import Belief
from plates.fitting.em.moments import Design, Moments
from plates.fitting.em.statistics import Statistics
from plates.fitting.em.terms.term import ClosedTerm, Workspace
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_FEW = 3  # features whose products take so little more room that they are kept
_MOST_CANCELLATION = 1e5  # between the products that make up a log density
_FEATURES_FOR_EACH_STATE = 16  # past this, forming all products of features costs more than it saves


@frozen
class DesignOutline:
    """The fields of a `Design` that all units share."""

    name: str
    slots: Array
    power: float
    matrix: bool
    latent: Array
    standard: Array
    observed: bool


class Regression(ClosedTerm):
    """Instances whose params and weights are the same form a group, which needs only its moments.

    Where the features are the same data in every state, the log density and the moments are each one
    matrix product with the products of those features.
    """

    def __init__(
        self,
        evaluator: SymbolicEvaluator,
        mask: Array | None,
        outline: DesignOutline,
        structure: Sequence[Array],
        offsets: Array,
        present: Array,
        refs: Sequence[Ref],
        on_unknowns: tuple[Array, Array],
    ) -> None:
        design, self._rows = on_unknowns
        arrays = self.lay_out(evaluator, mask, [offsets, present, design, *structure], refs)
        self._features = np.moveaxis(arrays[0], 1, -1)  # (states or 1, blocks, features, instances or 1)
        self._present = np.moveaxis(arrays[1], 1, -1)  # (states or 1, blocks or 1, instances or 1)
        self._on_unknowns = arrays[2] if refs else None
        self._groups, examples = _groups(arrays[3:], self.count)
        blocks, width = self._features.shape[1:3]

        def by_unit(array: Array) -> Array:
            array = picks.take(array, examples, 1)
            full = np.broadcast_to(array, (self.states, len(examples), blocks, *array.shape[3:]))
            return full.reshape(-1, *array.shape[3:]).copy()

        weights, cells, base, atoms = map(by_unit, arrays[3:])
        self.design = Design(
            blocks=blocks,
            weights=np.where(np.isfinite(weights), weights, 0.0),
            cells=cells,
            base=base,
            atoms=atoms,
            **vars(outline),
        )
        self._centre = np.zeros((blocks, width))
        self._by_products = (
            not refs
            and len(examples) == len(self._features) == len(self._present) == 1
            and self._features.shape[-1] == self.count
            and width <= _FEATURES_FOR_EACH_STATE * self.states
        )
        if self._by_products:
            self._prepare_products()
        # Whether it is a Gaussian factor alone, which then needs no lowering.
        self.linear = bool(refs) and not self.sizes and self.mask is None
        alike = len(examples) == self._present.shape[-1] == arrays[2].shape[1] == 1
        self.pooled = self.linear and alike

    def weigh(self, times: Array) -> None:
        """Count each instance so many times. The term must be `linear`."""
        self._present, self.pooled = self._present * times, False

    def factor(self, work: Workspace) -> Factor | None:
        if not (self._by_products or self.linear):
            return None
        if (key := self.design.key) not in work.derived:
            work.derived[key] = self.design.density(work.theta)
        return self._gaussian(*work.derived[key]) if self.linear else self._table(work, *work.derived[key])

    def _gaussian(self, whitened: Array, constant: Array) -> Factor:
        assert self._on_unknowns is not None and self.probe.gaussian is not None
        blocks, present, features = self.design.blocks, self._present[0].T, self._features[0]
        whitened, constant = (
            picks.take(array.reshape(-1, blocks, *array.shape[1:]), self._groups.pick, 0)
            for array in (whitened, constant)
        )
        if len(whitened) == 1:
            target = (whitened[0] @ features).transpose(2, 0, 1)[..., None]
        else:
            target = whitened @ features.transpose(2, 0, 1)[..., None]
        design = whitened @ self._on_unknowns[0][:, self._rows]
        if present.dtype != bool or not present.all():
            design, target = (array * np.sqrt(present * 1.0)[..., None, None] for array in (design, target))
        design, target = (array.reshape(len(array), -1, array.shape[-1]) for array in (design, -target))
        part = Gaussian(self.probe.gaussian.refs, design, target)
        return Factor(self.count, (), (present * constant).sum(axis=1) / -2, part, label=self.design.name)

    # Through the products of the features.

    def _prepare_products(self) -> None:
        features, present = self._features[0], self._present[0][:, None]
        counts = np.maximum(present.sum(axis=-1) * (self.count / present.shape[-1]), 1)
        self._centre[:, 1:] = features[:, 1:].sum(axis=-1) / counts
        features -= self._centre[..., None]
        if not present.all():
            features *= present
        sizes = np.sqrt(np.einsum("bfn,bfn->bf", features, features) / counts)
        steps = np.arange(features.shape[1])
        self._shift = np.eye(len(steps)) + self._centre[..., None] * (steps == 0)  # undoes the centring
        self._pairs = first, second = np.nonzero(steps[:, None] <= steps)
        self._doubled = np.where(first == second, -0.5, -1.0)
        self._sizes = (sizes[:, first] * sizes[:, second]).ravel()
        self._pair_at = np.zeros((features.shape[1],) * 2, np.intp)
        self._pair_at[first, second] = self._pair_at[second, first] = np.arange(len(first))

    def _products(self) -> Array:
        features = self._features[0]
        blocks, width, count = features.shape
        products = np.empty((blocks, len(self._doubled), count))
        products[:, :width], start = features, width
        for row in range(1, width):
            np.multiply(
                features[:, row, None], features[:, row:], out=products[:, start : start + width - row]
            )
            start += width - row
        return products.reshape(-1, count)

    @cached_property
    def _few_products(self) -> Array:
        products, (blocks, width) = self._products(), self._centre.shape
        self._features = products.reshape(1, blocks, -1, self.count)[:, :, :width]  # they come first in it
        return products

    def _table(self, work: Workspace, whitened: Array, constant: Array) -> Factor | None:
        design = self.design
        centred = (whitened.reshape(self.states, design.blocks, design.width, -1) @ self._shift).reshape(
            whitened.shape
        )
        form = centred.mT @ centred
        form[:, 0, 0] += constant
        natural = (form[:, *self._pairs] * self._doubled).reshape(self.states, -1)
        if not (abs(natural) @ self._sizes).max() < _MOST_CANCELLATION:
            return None
        work.kept[self] = products = (
            self._few_products if self._features.shape[2] <= _FEW else self._products()
        )
        return self.as_table(natural @ products)

    def _from_products(self, weights: Array, products: Array) -> Moments:
        if weights.shape[-1] == 1:
            totals = weights * products.sum(axis=-1)
        else:  # so thin a product of matrices is slower than its cells, one by one
            totals = np.vecdot(weights[:, None], products) if len(products) <= 3 else weights @ products.T
        raw = totals.reshape(len(self.design.atoms), -1)[:, self._pair_at]
        weight = raw[:, 0, 0]
        mean = raw[:, 0] / np.where(weight > 0, weight, 1)[:, None]
        scatter = raw - raw[:, :, :1] * mean[:, None]
        mean = (mean.reshape(self.states, *self._centre.shape) + self._centre).reshape(mean.shape)
        mean[:, 0] = 1
        return Moments(self.design, weight, mean, scatter)

    # Directly, centring each unit on its own.

    def add(self, statistics: Statistics, belief: Belief, work: Workspace) -> None:
        weights, products = self.weights(belief), work.kept.pop(self, None)
        if products is not None:
            statistics.include(self._from_products(weights[0], products))
            return
        weights = weights[:, :, None] * self._present
        weights = np.broadcast_to(weights, (*weights.shape[:-1], self.count))
        features, spread = self._features[None], None
        if self._on_unknowns is not None:
            assert belief.mean is not None and belief.covariance is not None
            design, mean = self._on_unknowns, self.flat(belief.mean)[..., 0]
            moved = design[:, 0] @ mean.mT if design.shape[1] == 1 else (design @ mean[..., None])[..., 0].mT
            features = features + moved[:, :, self._rows]
            spread = self._spread(weights, design @ self.flat(belief.covariance) @ design.mT)
        ones = np.ones((1, self.count))
        weight = self._totals(weights[..., None, :], ones)[..., 0, 0]
        mean = self._totals(weights[..., None, :], features)[..., 0, :]
        mean /= np.where(weight > 0, weight, 1)[..., None]
        mean[..., 0] = 1
        centred = features - picks.take(np.moveaxis(mean, 1, -1), self._groups.pick, -1)
        scatter = self._totals(centred * weights[..., None, :], centred)
        scatter = scatter if spread is None else scatter + spread
        width = mean.shape[-1]
        weight = np.broadcast_to(weight, mean.shape[:-1]).ravel()
        mean = (mean + self._centre).reshape(-1, width)
        statistics.include(Moments(self.design, weight, mean, scatter.reshape(-1, width, width)))

    def _totals(self, left: Array, right: Array) -> Array:
        """Σ left · rightᵀ over components and each group's instances: (states, groups, blocks, rows, columns)."""
        right = np.broadcast_to(right, (*right.shape[:-1], self.count))
        if self._groups.groups == 1:
            return np.asarray((left @ right.mT).sum(axis=0)[:, None])
        rows = [
            self._groups.sum((left[..., row, None, :] * right).sum(axis=0), 3)
            for row in range(left.shape[-2])
        ]
        return np.moveaxis(np.stack(rows, axis=2), -1, 1)

    def _spread(self, weights: Array, covariance: Array) -> Array:
        """What the unknowns' `covariance`, by rows of the design, adds to the scatter."""
        size = covariance.shape[-1]
        cells = covariance.reshape(*covariance.shape[:3], -1).mT[:, :, None]
        if cells.shape[-1] == 1:
            counts = np.moveaxis(self._groups.sum(weights, 3), -1, 2)
            totals = (counts[..., None] * cells[:, :, None, ..., 0]).sum(axis=0)
        else:
            totals = self._totals(weights[:, :, None], cells)[:, :, 0]
        totals = totals.reshape(*totals.shape[:3], size, size)
        blocks = np.arange(totals.shape[2])[:, None, None]
        return np.asarray(totals[:, :, blocks, self._rows[:, :, None], self._rows[:, None]])


def _groups(structure: Sequence[Array], count: int) -> tuple[Grouping, Array]:
    """Instances grouped by these arrays' entries, and one instance from each group."""
    varying = [np.moveaxis(a, 1, 0).reshape(count, -1) for a in structure if a.shape[1] > 1]
    varying = [array[:, (array != array[0]).any(axis=0)] for array in varying]
    if not any(array.size for array in varying):
        return Grouping(0, count, 1), np.zeros(1, np.intp)
    examples, labels = distinct(np.hstack(varying))
    return Grouping(labels, count, len(examples)), examples


def distinct(rows: Array) -> tuple[Array, Array]:
    """The position of one copy of each distinct row, and each row's number among those."""
    rows = np.ascontiguousarray(rows)
    keys = rows.view(f"V{rows.shape[1] * rows.itemsize}") if rows.shape[1] > 1 else rows
    return np.unique(keys.ravel(), return_index=True, return_inverse=True)[1:]
