"""The numbers that a sampler moves: unconstrained, and measured from a variable's centre where that helps.

A variable with a location m and a scale s that depend on other unknowns is `m + s^(1-c) · (u - c·m)`, where
its centredness c runs from 0, which undoes a funnel in the prior, to 1, which suits strong data.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from plates.density.holding import Held, batch_of
from plates.density.joint import Joint, State
from plates.density.transforms import Transform, data_with_gaps
from plates.evaluation.branches import branches, integer_states, named_arrays
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Frame, in_parts, whole_frame
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.values import position_among
from plates.language.program import Distribution
from plates.runtime.arrays import Array, Namespace

_quiet = np.errstate(all="ignore")
# Families whose last two arguments shift and stretch the unconstrained value, with the kind that this needs.
_LOCATED = {
    "Normal": "real",
    "StudentT": "real",
    "Cauchy": "real",
    "Laplace": "real",
    "LogNormal": "positive",
}
_CENTREDNESS = np.linspace(0, 1, 5)


def can_decentre(joint: Joint, name: str) -> bool:
    declaration, order = joint.declarations[name], joint.names
    root = declaration.distribution
    if not isinstance(root, Distribution) or _LOCATED.get(root.family) != declaration.type.kind:
        return False
    (term,) = (term for term in joint.around([name]).terms if term.declaration is declaration)
    parents = [other for other in term.sources if other in term.reads]
    return (
        bool(parents)
        and name not in joint.problem.bound.values
        and all(order.index(parent) < order.index(name) for parent in parents)
    )


class Coordinates:
    """Of some continuous unknowns, as (batch, size). The `decentred` ones take a centredness for each number."""

    def __init__(self, joint: Joint, names: Collection[str], decentred: Collection[str] = ()) -> None:
        self._transform, self._decentred = Transform(joint.problem, names), decentred
        self._bound = joint.problem.bound
        self.slices, self.size = self._transform.slices, self._transform.size
        self.names = list(self.slices)

    def elements(self) -> Array:
        """The element of its variable that each number belongs to."""
        found = [np.zeros(0, np.intp)]
        for piece in self._transform.pieces.values():
            atoms = max(math.prod(piece.data.shape[1:]) // math.prod(piece.atom), 1)
            found.append(np.repeat(piece.open // atoms, piece.support.width(piece.side)))
        return np.concatenate(found)

    def _centre(self, environment: Environment, name: str) -> tuple[Any, Any]:
        """The location and the log scale of each cell, as (batch, cells)."""
        xp, declaration = environment.xp, environment.declarations[name]

        def centre_at(frame: Frame) -> Any:
            evaluator, shape = Evaluator(environment, frame), (frame.count, *self._bound.shape(name))
            branch = next(branches(evaluator, declaration))
            arguments = branch.family.canonical(xp, named_arrays(evaluator, branch)[0])[-2:]
            return xp.stack([xp.broadcast_to(array, (environment.batch, *shape)) for array in arguments])

        parts = list(in_parts(whole_frame(self._bound, declaration.plates), centre_at))
        both = parts[0][1]
        if len(parts) > 1:
            order = np.argsort(np.concatenate([picks.as_array(instances) for instances, _ in parts]))
            both = xp.concatenate([part for _, part in parts], axis=2)[:, :, order]
        location, scale = both.reshape(2, environment.batch, -1)
        return location, xp.log(scale)

    @_quiet
    def decode(
        self, free: Array, beside: Held, centredness: Any = 0.0, xp: Namespace = np
    ) -> tuple[State, Array]:
        """The held values, with the others from `beside`, and each number's share of the log Jacobian."""
        held, logs = dict(beside), [xp.zeros((len(free), 0))]
        centredness = xp.broadcast_to(centredness, free.shape)
        for name, piece in self._transform.pieces.items():
            environment = Environment(self._bound, held, xp, strict=False)
            own, stretch = free[:, self.slices[name]], 0.0
            if name in self._decentred and piece.size:
                (location, log_scale), weight = (
                    self._centre(environment, name),
                    centredness[:, self.slices[name]],
                )
                stretch = (1 - weight) * log_scale
                own = location + xp.exp(stretch) * (own - weight * location)
            held[name], log = piece.constrain(environment, own)
            width = max(piece.support.width(piece.side), 1)
            logs.append((xp.repeat(log, width, axis=1) / width)[:, : piece.size] + stretch)
        return held, xp.concatenate(logs, axis=1)

    def _parts(self, held: Held) -> tuple[Array, Array, Array]:
        """The unconstrained values with their locations and log scales, which are zero if not decentred."""
        free, environment = self._transform.unconstrain(held), Environment(self._bound, held, strict=False)
        location, log_scale = np.zeros((2, *free.shape))
        for name in self._decentred:
            if (own := self.slices[name]).stop > own.start:
                location[:, own], log_scale[:, own] = self._centre(environment, name)
        return free, location, log_scale

    @_quiet
    def encode(self, held: Held, rng: np.random.Generator | None = None, centredness: Any = 0.0) -> Array:
        return _shifted(*self._parts(held), centredness)

    @_quiet
    def best_centredness(self, draws: Held) -> Array:
        """For each number, that at which these draws are nearest to a normal distribution of their own."""
        free, location, log_scale = self._parts(draws)
        costs = [
            np.log(_shifted(free, location, log_scale, weight).std(axis=0))
            + (1 - weight) * log_scale.mean(axis=0)
            for weight in _CENTREDNESS
        ]
        return np.asarray(_CENTREDNESS[np.argmin(np.where(np.isfinite(costs), costs, np.inf), axis=0)])


def _shifted(free: Array, location: Array, log_scale: Array, centredness: Any) -> Array:
    return np.asarray(centredness * location + (free - location) * np.exp((centredness - 1) * log_scale))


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
            values = position_among(np, self._states.tolist(), values)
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
