"""The numbers that slice sampling moves."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from plates.density.held import Held, State, batch_of, data_with_gaps
from plates.density.joint import Joint
from plates.evaluation.branches import integer_states
from plates.evaluation.values import position_among
from plates.runtime.arrays import Array

_quiet = np.errstate(all="ignore")


class Coordinates:
    """The free numbers of some continuous unknowns, as (batch, size)."""

    def __init__(self, joint: Joint, names: Collection[str]) -> None:
        self._layout = layout = joint.layout(names)
        self.names = layout.names
        self.slices = layout.slices
        self.size = layout.size
        self.decode = layout.jacobians

    def elements(self) -> Array:
        """The element of its variable that each number belongs to."""
        return np.concatenate(
            [np.zeros(0, np.intp), *(piece.elements for piece in self._layout.pieces.values())]
        )

    def encode(self, held: Held, rng: np.random.Generator | None = None) -> Array:
        return self._layout.free(held)


class Steps:
    """The same for one discrete unknown: the whole part of a number is its count, or its state's position."""

    def __init__(self, joint: Joint, name: str) -> None:
        type_, self.names = joint.declarations[name].type, [name]
        self._data = data_with_gaps(joint.problem, name)
        self._open = np.flatnonzero(np.isnan(self._data))
        self.size = len(self._open)
        count = len(type_.states) or (0 if type_.size is None else joint.problem.bound.size(type_.size))
        self._states = np.array(integer_states(type_) or range(count), np.intp)
        self.count = count  # of its states; 0 for a count

    def elements(self) -> Array:
        return self._open // max(math.prod(self._data.shape[1:]), 1)

    def decode(self, free: Array, beside: Held) -> tuple[State, Array]:
        whole = np.floor(np.clip(free, -(2.0**52), 2.0**52)).astype(np.intp)
        values = np.tile(np.nan_to_num(self._data).ravel().astype(np.intp), (len(free), 1))
        values[:, self._open] = self._states[whole % len(self._states)] if len(self._states) else whole
        return {**beside, self.names[0]: values.reshape(len(free), *self._data.shape)}, np.zeros(free.shape)

    def encode(self, held: Held, rng: np.random.Generator) -> Array:
        values = held[self.names[0]].reshape(batch_of(held), -1)[:, self._open]
        if len(self._states):
            values = position_among(self._states.tolist(), values)
        return np.asarray(values + rng.random(values.shape))


@_quiet
def shrunk_covariance(deviations: Array) -> Array:
    """From (…, draws, size) about their means, with correlations shrunk as far as they may be noise."""
    count, size = deviations.shape[-2:]
    covariance = np.swapaxes(deviations, -1, -2) @ deviations / count
    variances = np.diagonal(covariance, axis1=-2, axis2=-1)
    scales = np.sqrt(np.where((variances > 0) & (variances < np.inf), variances, 1.0))
    outer = scales[..., :, None] * scales[..., None, :]
    apart = np.nan_to_num(covariance / outer, posinf=0, neginf=0) * (1 - np.eye(size))
    noise = (((1 - apart**2) ** 2).sum(axis=(-1, -2)) - size) * 2 / count
    least = 0.5 if count < 3 * size else 1e-9
    weight = np.clip(np.nan_to_num(noise / (apart**2).sum(axis=(-1, -2)), nan=1.0), least, 1.0)
    return np.asarray((apart * (1 - weight[..., None, None]) + np.eye(size)) * outer)
