"""What the reverse pass learns about the variables of one factor."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from plates.builtins.priors import Statistics
from plates.errors import NoExactRoute
from plates.evaluation.elements import picks
from plates.evaluation.elements.picks import Pick
from plates.exact.factors.factor import Factor, Variable, origins
from plates.exact.factors.gaussian import product, squared_up
from plates.exact.steps.outline import Outline
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget
from plates.runtime.frozen import frozen


@frozen(eq=False)
class Belief:
    """The posterior of each instance's variables, as a finite mixture.

    Arrays begin (components, *the factor's finite axes, instances), any of which may be shared. The
    components stand for the states of other finite variables that the continuous ones depend on.
    """

    weights: Array
    mean: Array | None = None  # (…, columns, width) of the Gaussian variables
    root: Array | None = None  # (…, columns, columns), a square root of their covariance
    conjugate: Variable | None = None
    statistics: Statistics = ()  # of the conjugate variable's posterior

    @property
    def covariance(self) -> Array | None:
        """To be divided by the precision if there is one. Only the root keeps the spread of a small difference."""
        return None if self.root is None else product(self.root, self.root.mT)

    def mapped(self, change: Callable[[Array], Array], weights: Array | None = None) -> Belief:
        mean, root = (None if array is None else change(array) for array in (self.mean, self.root))
        weights = change(self.weights) if weights is None else weights
        return Belief(weights, mean, root, self.conjugate, tuple(map(change, self.statistics)))

    def of_columns(self, columns: Array) -> Belief:
        """This belief's own root need not be square."""
        assert self.mean is not None and self.root is not None
        at = slice(None) if np.array_equal(columns, np.arange(self.mean.shape[-2])) else columns
        return replace(self, mean=self.mean[..., at, :], root=squared_up(self.root[..., at, :]))

    def onto(self, factor: Outline, positions: tuple[int, ...], instances: Pick) -> Belief:
        """The belief of a factor whose finite axes stand at `positions` here, and its instances at `instances`."""
        total = self.weights.ndim - 2
        if factor.table and len(self.weights) == 1 and positions == tuple(range(total)):
            return Belief(picks.take(self.weights, instances, 1 + total))
        distinct = tuple(dict.fromkeys(positions))
        others = (0, *(1 + axis for axis in range(total) if axis not in distinct))
        order = (*others, *(1 + axis for axis in distinct))
        mixed = tuple(self.weights.shape[axis] for axis in others)

        def regrouped(array: Array) -> Array:
            array = array.transpose(*order, *range(total + 1, array.ndim))
            front, back = array.shape[: len(others)], array.shape[len(others) :]
            if math.prod(front) > 1:
                array = np.broadcast_to(array, mixed + back)
            return array.reshape(math.prod(array.shape[: len(others)]), *back)

        if factor.table:
            summed = tuple(axis for axis in others if self.weights.shape[axis] > 1)
            belief = Belief(
                regrouped(self.weights.sum(axis=summed, keepdims=True) if summed else self.weights)
            )
        else:
            belief = self.mapped(regrouped)
        belief = belief.mapped(lambda array: picks.take(array, instances, 1 + len(distinct)))
        for axis, position in enumerate(positions):
            first = positions.index(position)
            if first < axis:  # the same variable twice: all the weight is on the diagonal
                states = np.arange(factor.axes[axis].size)
                belief = belief.with_axis(
                    axis, len(states), states.reshape(-1, *(1,) * (belief.weights.ndim - 2 - first))
                )
        return belief

    def with_axis(self, axis: int, size: int, states: Array) -> Belief:
        """With one more finite axis, whose state is certain; `states` broadcasts against the weights."""
        states = np.expand_dims(
            states.reshape((1,) * (self.weights.ndim - states.ndim) + states.shape), 1 + axis
        )
        certain = states == np.arange(size).reshape(-1, *(1,) * (self.weights.ndim - 1 - axis))
        weights = np.expand_dims(self.weights, 1 + axis) * certain
        return self.mapped(lambda array: np.expand_dims(array, 1 + axis), weights)


def assembled(factor: Outline, parts: Sequence[tuple[Pick, Belief]], budget: Budget) -> Belief:
    """One belief from those of a factor's parts; missing components get no weight."""
    beliefs = [belief for _, belief in parts]
    if len(parts) == 1 and beliefs[0].weights.shape[1:] == (*factor.sizes, factor.count) and factor.table:
        return beliefs[0]
    if len({belief.conjugate for belief in beliefs}) > 1:
        names = tuple({belief.conjugate.name for belief in beliefs if belief.conjugate})
        raise NoExactRoute(f"no exact answer: {', '.join(names)} scales only some of {factor.label}", names)
    lead = (max(len(belief.weights) for belief in beliefs), *factor.sizes, factor.count)
    budget.afford(float(math.prod(lead)), lambda: origins(factor.refs))

    def joined(arrays: Sequence[Array], weights: bool = False) -> Array:
        whole = np.zeros(lead + arrays[0].shape[len(lead) :])
        for (instances, belief), array in zip(parts, arrays, strict=True):
            where = (*(slice(None),) * len(factor.axes), picks.as_index(instances))
            if not weights:
                whole[(slice(None), *where)] = array[:1]
            whole[(slice(len(belief.weights)), *where)] = array
        return whole

    def optional(arrays: Sequence[Array | None]) -> Array | None:
        return None if arrays[0] is None else joined([array for array in arrays if array is not None])

    return Belief(
        joined([belief.weights for belief in beliefs], weights=True),
        optional([belief.mean for belief in beliefs]),
        optional([belief.root for belief in beliefs]),
        beliefs[0].conjugate,
        tuple(joined(arrays) for arrays in zip(*(belief.statistics for belief in beliefs), strict=True)),
    )


Beliefs = Mapping[Factor, Belief]
