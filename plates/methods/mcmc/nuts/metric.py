"""A diagonal plus low-rank metric, fitted to draws and their slopes together.

Seyboldt, Carlson and Carpenter (2026, arXiv 2603.18845): the linear map that brings the posterior nearest to a
standard normal, in Fisher divergence, is the geometric mean of the draws' covariance and the slopes' inverse one.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_RIDGES = 1e-5, 1e-15  # relative; the second where the draws are enough to span every direction
_WORTH_KEEPING = 2.0, 1.15  # how many times too large or small a direction's variance must be; and if fine
_MOST_DRAWS = 100  # that directions are sought among, when there are more dimensions than that
_MOST_FINE_DRAWS = 2_000
_CROWD = 1_000  # cells, among which a direction that only a few of them share is lost in the noise
_TIED = 1.5  # times its variance given the others, that a cell's variance must be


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
    x, g = x / scales, g * scales
    strongest = partial(_strongest, most_rank, _WORTH_KEEPING[fine])
    spanned = fine and 1.5 * len(scales) < min(len(x), _MOST_FINE_DRAWS)
    if len(scales) <= 2 * min(len(x), _MOST_DRAWS) or spanned:
        return replace(strongest(*_axes(x, g)), scales=scales)
    first = strongest(*_axes_of_tied_cells(x, g))
    x, g = (own[:: -(-len(own) // _MOST_DRAWS)] for own in (x, g))
    x, g = first.whitened(x), first.coloured(g)
    basis = _span(np.concatenate([x, g]))
    rest = strongest(*_axes(x @ basis.T, g @ basis.T))
    found = Metric(first.scales, rest.directions @ basis, rest.stretches)
    if len(first.stretches):
        basis = _span(np.concatenate([first.directions, found.directions]))
        root = found.coloured(first.coloured(basis))
        variances, directions = np.linalg.eigh(root @ root.T)
        found = strongest(variances, directions.T @ basis)
    return replace(found, scales=scales)


def _axes_of_tied_cells(x: Array, g: Array) -> tuple[Array, Array]:
    """As an intercept is tied to a few effects, beside thousands of others."""
    inflations = (x**2).sum(axis=0) * (g**2).sum(axis=0) / (x * g).sum(axis=0) ** 2
    cells = np.argsort(-inflations)[: min(np.count_nonzero(inflations > _TIED), _MOST_DRAWS)]
    if len(cells) < 2 or x.shape[1] < _CROWD:
        return np.zeros(0), x[:0]
    directions = np.zeros((len(cells), x.shape[1]))
    variances, directions[:, cells] = _axes(x[:, cells], g[:, cells])
    return variances, directions


def _span(vectors: Array) -> Array:
    """An orthonormal basis."""
    squares, turns = np.linalg.eigh(vectors @ vectors.T)
    spanning = squares > 1e-10 * squares[-1]
    return np.asarray((turns[:, spanning] / np.sqrt(squares[spanning])).T @ vectors)


def _axes(x: Array, g: Array) -> tuple[Array, Array]:
    """The variances of the best metric, and a row for the direction of each."""
    ridge = _RIDGES[len(x) > 2 * x.shape[1]] * np.sqrt(np.mean(x**2) * np.mean(g**2)) * np.eye(x.shape[1])
    variances, directions = np.linalg.eigh(
        _geometric_mean(x.T @ x / len(x) + ridge, g.T @ g / len(g) + ridge)
    )
    return variances, directions.T


def _strongest(most_rank: int, worth: float, variances: Array, directions: Array) -> Metric:
    strength = np.nan_to_num(np.abs(np.log(variances)), posinf=0)
    kept = np.argsort(-strength)[: min(most_rank, np.count_nonzero(strength > np.log(worth)))]
    return Metric(np.ones(directions.shape[1]), directions[kept], np.sqrt(variances[kept]) - 1)


def _geometric_mean(covariance: Array, precision: Array) -> Array:
    """The S for which S · precision · S = covariance."""
    heights, axes = np.linalg.eigh(precision)
    roots = np.sqrt(np.maximum(heights, 1e-15 * heights[-1]))
    inner, turned = np.linalg.eigh((axes * roots).T @ covariance @ (axes * roots))
    half = (axes / roots) @ turned * np.maximum(inner, 1e-15 * inner[-1]) ** 0.25
    return np.asarray(half @ half.T)
