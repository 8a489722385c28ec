"""A sparse symmetric matrix's LDLᵀ factors, and its inverse where it has entries (Takahashi, Fagan and Chen, 1973).

Rows that share no entry are eliminated together, those with the fewest entries first. So nested effects and chains
fill in next to nothing, and of crossed effects only the smaller set is left, for LAPACK to take as a dense matrix.
A matrix is its diagonal, and a value for each *link*: a pair of rows, the later one first.
"""

from __future__ import annotations

import numpy as np
from scipy import linalg

from plates.errors import TooLarge
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_PAIR_COST = 200  # of a pair of links in numpy, in units of the cube of a dense matrix's side
_MOST_PAIRS = 2**26
_LARGEST_DENSE = 5_000
_ROUNDS = 5  # in which rows are chosen for one level


@frozen
class _Level:
    """Each link joins one of the `rows`, its pivot, to another row. A pair of links of one pivot fills its target."""

    rows: Array
    links: Array
    pivots: Array
    others: Array
    pairs: tuple[Array, Array]
    targets: Array


def _unlinked_rows(left: Array, ends: Array, degrees: Array, rng: np.random.Generator) -> Array:
    """Marks rows of low degree, no two of them linked (Luby's method)."""
    ranks, chosen = degrees + rng.random(len(left)), np.zeros(len(left), bool)
    open_ = left & (degrees <= 2 * np.median(degrees[left]))
    for _ in range(_ROUNDS):
        first, second = ends[:, open_[ends].all(axis=0)]
        lowest = open_.copy()
        lowest[np.where(ranks[first] > ranks[second], first, second)] = False
        chosen |= lowest
        open_ &= ~lowest
        open_[ends[::-1][lowest[ends]]] = False
    return chosen


class Pattern:
    """The plan for all matrices of `size` rows whose links have these `ends`, as (2, links)."""

    def __init__(self, size: int, ends: Array) -> None:
        self.size, self.given, self.count = (
            size,
            ends.shape[1],
            ends.shape[1],
        )  # links; then with those filled in
        self.levels: list[_Level] = []
        left, links, rng, work = np.ones(size, bool), np.arange(self.given), np.random.default_rng(0), 0
        while left.any():
            degrees = np.bincount(ends.ravel(), minlength=size)
            chosen = _unlinked_rows(left, ends, degrees, rng)
            pairs = int((degrees * (degrees - 1) // 2)[chosen].sum())
            saved = float(left.sum()) ** 3 - float((left & ~chosen).sum()) ** 3
            if pairs * _PAIR_COST > saved or (work := work + pairs) > _MOST_PAIRS:
                break
            ends, links = self._eliminate(chosen, ends, links)
            left &= ~chosen
        self.dense, self.dense_links = np.flatnonzero(left), links
        self.dense_ends = tuple(np.searchsorted(self.dense, ends))
        if len(self.dense) > _LARGEST_DENSE:
            raise TooLarge(f"over {_LARGEST_DENSE:,} of its numbers are all linked to one another")

    def _eliminate(self, chosen: Array, ends: Array, links: Array) -> tuple[Array, Array]:
        """Adds a level, and gives the links that are left."""
        gone = chosen[ends].any(axis=0)
        pivots, others = np.where(chosen[ends[0, gone]], ends[:, gone], ends[::-1, gone])
        order = np.lexsort((others, pivots))
        pivots, others = pivots[order], others[order]
        earlier = np.arange(len(pivots)) - np.searchsorted(pivots, pivots)  # links of the same pivot
        first = np.repeat(np.arange(len(pivots)), earlier)
        second = first - 1 - (np.arange(len(first)) - (np.cumsum(earlier) - earlier)[first])
        kept = ends[0, ~gone] * self.size + ends[1, ~gone]
        keys, slots = np.unique(
            np.append(kept, others[first] * self.size + others[second]), return_inverse=True
        )
        numbers = np.full(len(keys), -1)
        numbers[slots[: len(kept)]] = links[~gone]
        numbers[numbers < 0] = self.count + np.arange(len(keys) - len(kept))
        self.count += len(keys) - len(kept)
        targets = numbers[slots[len(kept) :]]
        self.levels.append(
            _Level(np.flatnonzero(chosen), links[gone][order], pivots, others, (first, second), targets)
        )
        return np.array(np.divmod(keys, self.size)), numbers


class Factors:
    """If the matrix is not `definite`, they are those of one that is, and that still gives a direction to climb in."""

    def __init__(self, pattern: Pattern, diagonal: Array, links: Array) -> None:
        self._pattern, self.definite = pattern, True
        self._pivots, self._shares = pivots, shares = diagonal.copy(), np.zeros(pattern.count)
        shares[: pattern.given] = links
        for level in pattern.levels:
            if not ((own := pivots[level.rows]) > 0).all():
                pivots[level.rows], self.definite = np.where(abs(own) > 0, abs(own), 1.0), False
            values, (first, second) = shares[level.links], level.pairs
            shares[level.links] = ratios = values / pivots[level.pivots]
            pivots -= np.bincount(level.others, ratios * values, pattern.size)
            shares -= np.bincount(level.targets, ratios[first] * values[second], pattern.count)
        matrix = np.diag(pivots[pattern.dense])
        matrix[pattern.dense_ends] = shares[pattern.dense_links]
        try:
            self._root = linalg.cholesky(matrix, lower=True, check_finite=False)
        except linalg.LinAlgError:
            matrix[np.diag_indices_from(matrix)] = abs(matrix).sum(axis=0) + abs(matrix).sum(axis=1) + 1e-300
            self._root, self.definite = linalg.cholesky(matrix, lower=True, check_finite=False), False
        pivots[pattern.dense] = self._root.diagonal() ** 2
        self.log_determinant = float(np.log(pivots).sum())

    def solve(self, vector: Array) -> Array:
        pattern, x = self._pattern, vector.copy()
        for level in pattern.levels:
            x -= np.bincount(level.others, self._shares[level.links] * x[level.pivots], len(x))
            x[level.rows] /= self._pivots[level.rows]
        x[pattern.dense] = linalg.cho_solve((self._root, True), x[pattern.dense], check_finite=False)
        return self._back(x)

    def draw(self, noise: Array) -> Array:
        """Standard normal `noise`, given the inverse as its covariance."""
        dense, x = self._pattern.dense, noise / np.sqrt(self._pivots)
        x[dense] = linalg.solve_triangular(self._root, noise[dense], "T", lower=True, check_finite=False)
        return self._back(x)

    def _back(self, x: Array) -> Array:
        for level in reversed(self._pattern.levels):
            x -= np.bincount(level.pivots, self._shares[level.links] * x[level.others], len(x))
        return x

    def inverse(self) -> tuple[Array, Array]:
        """Its diagonal, and its values at the given links."""
        pattern = self._pattern
        diagonal, links = 1 / self._pivots, np.zeros(pattern.count)
        dense = linalg.lapack.dpotri(self._root, lower=True)[0] if self._root.size else self._root
        diagonal[pattern.dense], links[pattern.dense_links] = dense.diagonal(), dense[pattern.dense_ends]
        for level in reversed(pattern.levels):
            ratios, between, (first, second) = self._shares[level.links], links[level.targets], level.pairs
            sums = ratios * diagonal[level.others]
            sums += np.bincount(first, between * ratios[second], len(sums))
            sums += np.bincount(second, between * ratios[first], len(sums))
            links[level.links] = -sums
            diagonal += np.bincount(level.pivots, ratios * sums, pattern.size)
        return diagonal, links[: pattern.given]
