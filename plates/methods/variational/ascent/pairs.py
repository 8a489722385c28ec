"""Finite unknowns that are tied in too many pairs to eliminate, as a blockmodel's are, each with chances of its own.

This is the mean-field E-step of Daudin, Picard and Robin (2008), from a spectral clustering.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from plates.errors import TooLarge
from plates.evaluation.elements import picks
from plates.exact.elimination import Elimination
from plates.exact.factors.factor import Factor, Variable
from plates.exact.lowering.lowering import Lowering
from plates.methods.variational.ascent.finite import Eliminated
from plates.methods.variational.ascent.marginals import Mode
from plates.methods.variational.ascent.summands import unsuited
from plates.runtime.arrays import Array, Generator

_STEP = 0.7  # of the way to its best chances, since all move at once
_LEAST_LOG = -1e6  # stands for an impossible state


def is_dense(lowering: Lowering, factors: Sequence[Factor]) -> bool:
    """Whether they are tables of one or two unknowns, which elimination cannot afford."""
    if max((len(own.axes) for own in factors), default=0) == 2:
        try:
            Elimination(
                lowering, factors=[Factor(own.count, own.axes, np.zeros(own.log.shape)) for own in factors]
            )
        except TooLarge:
            return True
    return False


class Pairs(Eliminated):
    _chances: dict[Variable, Array] | None = None  # (states, atoms)

    def _weights(self, tables: list[Factor], mode: Mode) -> dict[Factor, Array]:
        if not isinstance(mode, str):
            raise unsuited("the model", "its finite unknowns cannot be drawn together")
        variables = self._lowering.variables.values()
        chances = dict(
            self._chances or {own: np.full((own.size, own.count), 1 / own.size) for own in variables}
        )
        for variable in variables:
            logs = np.zeros((variable.size, variable.count))
            for factor in self._factors:
                for axis in (axis for axis, ref in enumerate(factor.axes) if ref.variable is variable):
                    terms = np.maximum(factor.log, _LEAST_LOG) * _joint(factor, chances, but=axis)
                    terms = terms.sum(axis=1 - axis) if len(factor.axes) == 2 else terms
                    atoms = picks.as_array(factor.axes[axis].pick, factor.count)
                    logs += [np.bincount(atoms, own, variable.count) for own in terms]
            best = np.exp(logs - logs.max(axis=0))
            moved = (_STEP * best / best.sum(axis=0) + (1 - _STEP) * chances[variable]) * (
                logs > _LEAST_LOG / 2
            )
            chances[variable] = moved / moved.sum(axis=0)
        self._chances, weights = chances, {own: _joint(own, chances) for own in self._factors}
        self.value = sum(float(np.sum(w * own.log, where=w > 0)) for own, w in weights.items())
        self.value -= sum(float(np.sum(own * np.log(own), where=own > 0)) for own in chances.values())
        return weights

    def cluster(self, rng: Generator) -> None:
        """Start from k-means on the leading singular vectors of the pairs' tables, each read as one number."""
        from scipy.cluster.vq import kmeans2
        from scipy.sparse import coo_array

        assert self._chances is not None
        factor = max((own for own in self._factors if len(own.axes) == 2), key=lambda own: own.count)
        cells = np.broadcast_to(np.maximum(factor.log, -30), (*factor.sizes, factor.count))
        numbers, self._chances = np.tensordot(rng.normal(size=factor.sizes), cells), dict(self._chances)
        atoms = tuple(picks.as_array(ref.pick, factor.count) for ref in factor.axes)
        first, second = (ref.variable for ref in factor.axes)
        matrix = coo_array((numbers - numbers.mean(), atoms), (first.count, second.count)).tocsr()
        for variable in dict.fromkeys((first, second)):
            sides = [side for own, side in ((first, matrix), (second, matrix.T)) if own is variable]
            basis = rng.normal(size=(variable.count, variable.size))
            for _ in range(15):
                basis, sizes = np.linalg.qr(sum(side @ (side.T @ basis) for side in sides))
            points = basis * abs(sizes.diagonal())
            labels = kmeans2(points, variable.size, minit="++", seed=rng)[1]
            self._chances[variable] = 0.99 * np.eye(variable.size)[:, labels] + 0.01 / variable.size
        for (count, axes), summands in self._tables.items():
            weights = _joint(Factor(count, axes, np.zeros(1)), self._chances)
            for state, summand in summands:
                summand.weights = weights[state]

    def chances_in_parts(self, name: str) -> Iterator[Array]:
        assert self._chances is not None
        yield self._chances[self._lowering.variables[name]].T

    def draws(self, count: int, rng: Generator) -> dict[str, Array]:
        return {
            name: np.asarray(own.states)[
                (rng.random((count, own.count, 1)) > self.chances(name).cumsum(axis=1)[:, :-1]).sum(axis=2)
            ]
            for name, own in self._lowering.variables.items()
        }


def _joint(factor: Factor, chances: dict[Variable, Array], but: int | None = None) -> Array:
    """The chance of each state of each instance, without the chances of one axis."""
    atoms = [picks.as_array(ref.pick, factor.count) for ref in factor.axes]
    first, *others = (
        np.ones((ref.size, factor.count)) if axis == but else chances[ref.variable][:, atoms[axis]]
        for axis, ref in enumerate(factor.axes)
    )
    if not others:
        return first
    joint = first[:, None] * others[0]
    if factor.axes[0].variable is factor.axes[1].variable:  # an atom paired with itself is in one state
        same = np.flatnonzero(atoms[0] == atoms[1])
        joint[..., same] = np.eye(len(first))[..., None] * (first[:, same] if but != 1 else 0)
    return joint
