"""A diagonal plus low-rank metric, fitted to draws and their slopes together.

Seyboldt, Carlson and Carpenter (2026, arXiv 2603.18845): the linear map that brings the posterior nearest to a
standard normal, in Fisher divergence, is the geometric mean of the draws' covariance and the slopes' inverse one.
"""

from __future__ import annotations

import numpy as np

from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_RIDGES = 1e-5, 1e-15  # relative; the second where the draws are enough to span every direction
_WORTH_KEEPING = 2.0, 1.15  # how many times too large or small a direction's variance must be; and if fine
_MOST_DRAWS = 100  # that directions are sought among, when there are more dimensions than that
_MOST_FINE_DRAWS = 2_000


@frozen(eq=False)
class Metric:
    scales: Array  # (size,)
    directions: Array  # (rank, size), orthonormal
    stretches: Array  # (rank,): along each, a deviation less one

    @classmethod
    def diagonal(cls, scales: Array) -> Metric:
        return cls(scales, np.zeros((0, len(scales))), np.zeros(0))

    @property
    def log_volume(self) -> float:
        return float(np.log(self.scales).sum() + np.log1p(self.stretches).sum())

    def _stretched(self, vectors: Array, stretches: Array) -> Array:
        return np.asarray(vectors + (vectors @ self.directions.T * stretches) @ self.directions)

    def coloured(self, white: Array) -> Array:
        """From standard normal vectors to those with this as their covariance."""
        return np.asarray(self._stretched(white, self.stretches) * self.scales)

    def whitened(self, vectors: Array) -> Array:
        return self._stretched(vectors / self.scales, 1 / (1 + self.stretches) - 1)

    def times(self, slopes: Array) -> Array:
        """As a covariance."""
        return self.coloured(self._stretched(slopes * self.scales, self.stretches))

    def packed(self, size: int) -> Array:
        """As a trajectory reads it, with vectors padded to `size`."""
        vectors = np.zeros((1 + len(self.directions), size))
        vectors[:, : len(self.scales)] = [self.scales, *self.directions]
        return np.append(vectors, self.stretches)


@np.errstate(all="ignore")
def fitted_metric(draws: Array, slopes: Array, most_rank: int, old: Metric, fine: bool = False) -> Metric:
    """From (chains, draws, size). Where they tell nothing, as when no chain moved, the old scales stay.

    One that is `fine` is slower to fit and to use, but nearer to the posterior.
    """
    x, g = ((own - own.mean(axis=1, keepdims=True)).reshape(-1, own.shape[-1]) for own in (draws, slopes))
    ratios = np.einsum("nd,nd->d", x, x) / np.einsum("nd,nd->d", g, g)
    known = (ratios > 0) & (ratios < np.inf)
    scales = np.where(known, np.clip(ratios**0.25, old.scales / 1e4, old.scales * 1e4), old.scales)
    if not (most_rank and known.all()) or len(scales) < 2:
        return Metric.diagonal(scales)
    x, g, basis = x / scales, g * scales, None
    spanned = fine and 1.5 * len(scales) < min(len(x), _MOST_FINE_DRAWS)
    if len(scales) > 2 * min(len(x), _MOST_DRAWS) and not spanned:
        x, g = (own[:: -(-len(own) // _MOST_DRAWS)] for own in (x, g))
        both = np.concatenate([x, g])
        squares, vectors = np.linalg.eigh(both @ both.T)
        spanning = squares > 1e-10 * squares[-1]
        basis = (vectors[:, spanning] / np.sqrt(squares[spanning])).T @ both
        x, g = x @ basis.T, g @ basis.T
    ridge = _RIDGES[len(x) > 2 * x.shape[1]] * np.sqrt(np.mean(x**2) * np.mean(g**2)) * np.eye(x.shape[1])
    variances, directions = np.linalg.eigh(
        _geometric_mean(x.T @ x / len(x) + ridge, g.T @ g / len(g) + ridge)
    )
    strength = np.nan_to_num(np.abs(np.log(variances)), posinf=0)
    strong = np.count_nonzero(strength > np.log(_WORTH_KEEPING[fine]))
    kept = np.argsort(-strength)[: min(most_rank, strong)]
    directions = directions[:, kept].T
    return Metric(scales, directions if basis is None else directions @ basis, np.sqrt(variances[kept]) - 1)


def _geometric_mean(covariance: Array, precision: Array) -> Array:
    """The S for which S · precision · S = covariance."""
    heights, axes = np.linalg.eigh(precision)
    roots = np.sqrt(np.maximum(heights, 1e-15 * heights[-1]))
    inner, turned = np.linalg.eigh((axes * roots).T @ covariance @ (axes * roots))
    half = (axes / roots) @ turned * np.maximum(inner, 1e-15 * inner[-1]) ** 0.25
    return np.asarray(half @ half.T)
