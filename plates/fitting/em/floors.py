"""Least variances, without which a Gaussian that closes in on a few points has no maximum."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from plates.builtins.numerics import diagonal
from plates.builtins.supports import POSITIVE
from plates.data.bound import Bound
from plates.fitting.em.moments import Design
from plates.fitting.em.tallies import raised
from plates.fitting.space import Space
from plates.runtime.arrays import Array

FLOOR = 1e-10  # of the data's own variance
_SAMPLE = 500
_NEAR = 2.0  # a variance within this many times its floor has collapsed


class Floors:
    """Bounds on the params of the designs' noise, which change with the data's units."""

    def __init__(self, space: Space, bound: Bound, designs: Iterable[Design]) -> None:
        self._space = space
        self._low, self._high = np.zeros(space.size + 1), np.full(space.size + 1, np.inf)
        self.powers = np.ones(space.size + 1)  # of each cell that are variances
        self._inverted = np.zeros(space.size + 1, bool)
        designs = list(designs)
        self.any = not all(design.known_spread for design in designs)
        variances = {name: _variances(bound, name) for name in {d.name for d in designs if d.observed}}
        unseen = 1e-6 * min((found.min() for found in variances.values()), default=1.0)
        for design in designs:
            shape = (-1, design.blocks, design.width)
            floor = FLOOR * np.reshape(
                variances.get(design.name, [unseen] * design.blocks * design.width), shape
            )
            least = (floor / diagonal(design.base).reshape(shape)).reshape(-1, design.width)
            self.powers[design.atoms] = design.power
            if design.matrix:
                np.maximum.at(self._low, diagonal(design.spread_cells), least)
                self._inverted[design.atoms] |= design.power < 0
            elif design.power > 0:
                np.maximum.at(self._low, design.atoms, least.min(axis=1) ** (1 / design.power))
            else:
                np.minimum.at(self._high, design.atoms, least.min(axis=1) ** (1 / design.power))
        self.least = {block.name: diagonal(block.of(self._low)).copy() for block in space.of_kind("cov")}
        self._low = np.where(space.kinds["positive"], self._low[:-1], -np.inf)
        self._high = np.where(space.kinds["positive"], self._high[:-1], np.inf)

    def applied(self, theta: Array, times: float = 1) -> Array:
        """With no variance below this many `times` its floor."""
        if not self.any:
            return theta
        stretch = 1 if times == 1 else times ** (1 / self.powers[:-1])
        theta = np.asarray(np.minimum(np.maximum(theta, self._low * stretch), self._high * stretch))
        for block in self._space.of_kind("cov"):
            matrices, least = block.of(theta), self.least[block.name] * times
            if not self._inverted[block.span].any():
                matrices[:] = raised(matrices, least)
            elif (covariances := np.linalg.inv(matrices)) is not (lifted := raised(covariances, least)):
                changed = (lifted != covariances).any(axis=(-2, -1))
                matrices[changed] = np.linalg.inv(lifted[changed])
        return theta

    def reached(self, theta: Array, times: float = 1) -> Array:
        """The cells that stand at this many `times` their floor."""
        return np.asarray(self.applied(theta, _NEAR * times) != theta)

    def shrunk(self, theta: Array, cells: Array, times: float) -> Array:
        """With the variances of these single `cells` multiplied."""
        return np.where(cells, theta * times ** (1 / self.powers[:-1]), theta)


def _variances(bound: Bound, name: str) -> Array:
    """Of each cell of a variable's data, but leaving out wide gaps between clusters."""
    array = bound.values[name].array
    sample = array[:: max(len(array) // _SAMPLE, 1)].reshape(-1, int(np.prod(array.shape[1:]))) * 1.0
    if any(node.family.support is POSITIVE for node in bound.program.declarations[name].distributions):
        sample = np.log(np.where(sample > 0, sample, np.nan))
    sample = np.sort(np.vstack([sample, np.full((2, sample.shape[1]), np.nan)]), axis=0)
    gaps = np.diff(sample, axis=0)
    counts, columns = (gaps > 0).sum(axis=0), np.arange(sample.shape[1])
    middle = np.sort(np.where(gaps > 0, gaps, np.inf), axis=0)[np.maximum(counts - 1, 0) // 2, columns]
    size = np.nan_to_num(abs(sample[0]))
    return np.asarray(np.where(counts > 0, middle * counts / 2, np.where(size > 0, size, 1.0)) ** 2)
