"""One way in which params with a closed form enter the log density, found once and then used by every update."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from plates.builtins.families.predictive import PointMass
from plates.exact.factors.factor import Factor, Ref
from plates.exact.lowering.cells import Cells
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.exact.readings import fixed, reading
from plates.exact.steps.belief import Belief
from plates.fitting.em.statistics import Statistics
from plates.runtime.arrays import Array


class ClosedTerm(ABC):
    """Its arrays are laid out (states or 1, instances or 1, …), the probe's finite axes being flattened."""

    probe: Factor
    pooled = False  # whether the mean belief over instances is enough

    def lay_out(
        self,
        evaluator: SymbolicEvaluator,
        mask: Array | None,
        arrays: Sequence[Array],
        gaussian: Sequence[Ref] = (),
    ) -> list[Array]:
        """Make the probe for these `shaped` arrays, and give them back flattened."""
        found = reading(Cells(evaluator, (), mask), arrays, fixed(PointMass()), gaussian=gaussian)
        self.probe, self.sizes, self.count = found.probe, found.probe.sizes, found.probe.count
        self.states, self.linked = math.prod(self.sizes), bool(self.probe.refs)
        self.mask = None if found.mask is None else self.flat(found.mask[None])[0]
        return [self.flat(array)[0] for array in found.arrays]

    def flat(self, array: Array) -> Array:
        """(components, *finite axes, …) as (components, states or 1, …)."""
        if len(self.sizes) == 1:
            return array
        rank = 1 + len(self.sizes)
        states = math.prod(array.shape[1:rank])
        if 1 < states < self.states:
            array = np.broadcast_to(array, (len(array), *self.sizes, *array.shape[rank:]))
            states = self.states
        return array.reshape(len(array), states, *array.shape[rank:])

    def weights(self, belief: Belief) -> Array:
        """(components, states, instances or 1), zero where the term's branch is not taken."""
        weights = self.flat(belief.weights)
        if self.mask is not None:
            weights = weights * self.mask
        if weights.shape[1] < self.states:
            weights = np.broadcast_to(weights, (len(weights), self.states, weights.shape[-1]))
        return weights

    def as_table(self, log: Array) -> Factor:
        """(states or 1, instances or 1) as a factor like the probe."""
        if self.mask is not None:
            log = np.where(self.mask, log, 0.0)
        sizes = self.sizes if len(log) > 1 else (1,) * len(self.sizes)
        return Factor(self.count, self.probe.axes, log.reshape(*sizes, -1))

    def factor(self, work: Workspace) -> Factor | None:
        """Its part of the log density, if it can be had more quickly than by lowering the declaration."""
        return None

    @abstractmethod
    def add(self, statistics: Statistics, belief: Belief, work: Workspace) -> None:
        """Add its expected statistics."""


class Workspace:
    """One pass over a chunk: the params, and whatever the terms derive from them on the way."""

    def __init__(self, theta: Array, derived: dict[object, Any]) -> None:
        self.theta = theta
        self.derived = derived  # from the params alone, and so shared with other chunks
        self.kept: dict[ClosedTerm, Array] = {}
