"""Factor models that stay the same when their latent axes are turned or reflected.

A chain drifts round such a symmetry far too slowly, so each draw is given a random orientation instead.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import islice

import numpy as np

from plates.density.held import Held, State, batch_of, merged
from plates.density.joint import Joint
from plates.density.symmetry.labels import axes_of
from plates.language.program import Size
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_MOST_AXES = 256


@frozen(eq=False)
class Rotation:
    """Of the axes of one size; with a `length` of one and no axes, a change of every sign."""

    joint: Joint
    logs: Callable[[Held], Array]
    axes: dict[str, list[int]]
    length: int
    turns: bool  # otherwise it only reflects each axis
    rng: np.random.Generator

    def _matrices(self, count: int) -> Array:
        """Uniform over the group, so that a matrix is as likely as its inverse."""
        noise = self.rng.standard_normal((count, self.length, self.length))
        if not self.turns:
            return np.sign(noise) * np.eye(self.length)
        basis, upper = np.linalg.qr(noise)
        return np.asarray(basis * np.sign(np.diagonal(upper, axis1=1, axis2=2))[:, None])

    def _applied(self, held: Held, matrices: Array) -> State:
        found = dict(held)
        for name, axes in self.axes.items():
            array = held[name].reshape(
                len(matrices), *(length for _, length in axes_of(self.joint.problem.bound, name)), 1
            )
            for axis in axes or [array.ndim - 2]:
                array = np.moveaxis(
                    np.einsum("bij,b...j->b...i", matrices, np.moveaxis(array, axis + 1, -1)), -1, axis + 1
                )
            found[name] = array.reshape(held[name].shape)
        return found

    def holds(self, probes: Held) -> bool:
        count = batch_of(probes)
        matrices = self._matrices(count)
        matrices[0] = np.diag(np.append(-1.0, np.ones(self.length - 1)))
        return np.allclose(self.logs(self._applied(probes, matrices)), self.logs(probes), 1e-10, 1e-7)

    def __call__(self, draws: Held) -> State:
        """A Metropolis step, which is right even where the symmetry fails."""
        count = batch_of(draws)
        turned = self._applied(draws, self._matrices(count))
        accepted = self.logs(turned) > self.logs(draws) - self.rng.standard_exponential(count)
        return {**draws, **{name: merged(accepted, turned[name], draws[name]) for name in self.axes}}

    @property
    def note(self) -> str:
        change = "a rotation" if self.turns else "a change of sign"
        return (
            f"the model determines {', '.join(self.axes)} only up to {change}, so means are zero: "
            "ask about what that leaves unchanged, such as a product"
        )


def rotations(
    joint: Joint, logs: Callable[[Held], Array], probes: Held, rng: np.random.Generator
) -> list[Rotation]:
    """Those that leave the density at the probes unchanged."""
    values = joint.problem.bound.values
    real = [
        name
        for name in joint.continuous
        if joint.declarations[name].type.kind == "real" and name in probes and name not in values
    ]
    shared: dict[tuple[Size, int], dict[str, list[int]]] = {}
    for name in real:
        for axis, extent in enumerate(axes_of(joint.problem.bound, name)):
            shared.setdefault(extent, {}).setdefault(name, []).append(axis)
    found: list[Rotation] = []
    for (size, length), axes in shared.items():
        if size != "" and len(axes) > 1 and 0 < length <= _MOST_AXES:
            tried = (Rotation(joint, logs, axes, length, turns, rng) for turns in (length > 1, False))
            found += islice((rotation for rotation in tried if rotation.holds(probes)), 1)
    if (
        real
        and not found
        and (flip := Rotation(joint, logs, {name: [] for name in real}, 1, False, rng)).holds(probes)
    ):
        found.append(flip)
    return found
