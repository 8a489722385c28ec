"""How far draws can be trusted (Vehtari et al. 2021 and 2024). Draws are arrays of (chains, draws, cells)."""

from __future__ import annotations

import math
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from plates.record.node import plain
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_quiet = np.errstate(all="ignore")
_BLOCK = 2**16  # numbers diagnosed at once, which stay in the cache
_LAGS = 16
_LEAST_TAIL = 5


@frozen
class Quality:
    """For each cell. One that never varies counts all its draws, with an R-hat of 1."""

    error: Array  # of the mean
    ess: Array  # the least of the bulk's and the tails'
    rhat: Array


def _halves(draws: Array) -> Array:
    """As series of (cells, chains, draws), with each chain as two so that a trend shows as disagreement."""
    half, series = draws.shape[1] // 2, np.moveaxis(draws, -1, 0)
    return np.concatenate([series[..., :half], series[..., draws.shape[1] - half :]], axis=1, dtype=float)


@lru_cache(8)
def _scores_of_ranks(count: int) -> Array:
    """For each whole and half rank. Importing scipy for this would take longer than most runs."""
    levels = (np.arange(2 * count - 1) / 2 + 5 / 8) / (count + 1 / 4)
    return np.array(list(map(NormalDist().inv_cdf, levels.tolist())))


def _normal_scores(series: Array) -> tuple[Array, Array]:
    """Each draw's rank among all, ties averaged, as a standard normal quantile; and each cell's draws in order."""
    cells, count = len(series), series[0].size
    order = np.argsort(series.reshape(cells, count), axis=1) + count * np.arange(cells)[:, None]
    ordered, starts, scores = series.take(order), np.ones((cells, count), bool), np.empty(series.size)
    starts[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    if starts.all():
        scores[order] = _scores_of_ranks(count)[::2]
    else:
        first = np.flatnonzero(starts)
        tied = np.diff(first, append=series.size)
        scores[order.ravel()] = np.repeat(_scores_of_ranks(count)[2 * (first % count) + tied - 1], tied)
    return scores.reshape(series.shape), ordered


def _scale_reduction(series: Array) -> Array:
    """The plain R-hat."""
    length = series.shape[-1]
    within, between = series.var(axis=-1, ddof=1).mean(axis=1), series.mean(axis=-1).var(axis=1, ddof=1)
    return np.where(within + between == 0, 1.0, np.sqrt((length - 1) / length + between / within))


def _effective_size(series: Array) -> Array:
    """Of the mean, by Geyer's initial monotone sequence. Most sequences end within a few lags."""
    _, chains, length = series.shape
    means = series.mean(axis=-1)
    centred, between = series - means[..., None], means.var(axis=1, ddof=1)

    def pairs(covariance: Array, cells: Array | slice) -> Array:
        total = covariance[0] + between[cells]
        correlation = 1 - (covariance[0] * length / (length - 1) - covariance) / total
        correlation[0] = 1
        return np.maximum(np.minimum.accumulate(correlation[:-1:2] + correlation[1::2], axis=0), 0)

    lagged = [
        np.vecdot(centred[..., lag:], centred[..., : length - lag]) for lag in range(min(_LAGS, length))
    ]
    first = pairs(np.mean(lagged, axis=-1) / length, slice(None))
    sums = first.sum(axis=0)
    if (slow := first[-1] > 0).any():
        spectrum = np.fft.rfft(centred[slow], 1 << (2 * length - 1).bit_length())
        power = (spectrum.real**2 + spectrum.imag**2).mean(axis=1)
        sums[slow] = pairs(np.fft.irfft(power)[:, :length].T / length, slow).sum(axis=0)
    count = chains * length
    return np.where(np.isnan(sums), count, count / np.maximum(2 * sums - 1, 1 / math.log10(count)))


@_quiet
def chain_quality(draws: Array, of_mean: bool = False) -> Quality:
    """R-hat is the worse of that for location and that for spread.

    Truth values need no ranks and have no tails, and nor do draws of which only the mean is used.
    """
    draws = plain(draws)  # those near the edge of their range come as formulas
    chains, length, cells = draws.shape
    found = Quality(np.zeros(cells), np.full(cells, float(chains * length)), np.ones(cells))
    varying = np.flatnonzero((draws != draws[:1, :1]).any(axis=(0, 1)))
    step = max(_BLOCK // (chains * length), 1)
    for at in (varying[start : start + step] for start in range(0, len(varying), step)):
        series = _halves(draws[..., at])
        found.ess[at] = _effective_size(series)
        found.error[at] = series.std(axis=(1, 2), ddof=1) / np.sqrt(found.ess[at])
        if of_mean or draws.dtype == bool:
            found.rhat[at] = _scale_reduction(series)
            continue
        scores, ordered = _normal_scores(series)
        low, middle, high = (
            ordered[:, int(level * (series[0].size - 1)), None, None] for level in (0.05, 0.5, 0.95)
        )
        spread = _normal_scores(np.abs(series - middle))[0]
        found.rhat[at] = np.fmax(_scale_reduction(scores), _scale_reduction(spread))
        found.ess[at] = np.min([_effective_size(x) for x in (scores, series <= low, series <= high)], axis=0)
    return found


@_quiet
def independent_quality(draws: Array, weights: Array | None) -> Quality:
    """Of (draws, cells), with weights that sum to one."""
    count, cells = draws.shape
    if weights is None:
        error = draws.std(axis=0) / math.sqrt(count - 1) if count > 1 else np.full(cells, np.inf)
        ess = float(count)
    else:
        error, ess = np.sqrt(weights**2 @ (draws - weights @ draws) ** 2), 1 / float(weights @ weights)
    return Quality(error, np.full(cells, ess), np.full(cells, np.nan))


def normalised(log_weights: Array) -> Array:
    weights = np.exp(log_weights - log_weights.max())
    return np.asarray(weights / weights.sum())


def tail_size(count: int) -> int:
    return min(count // 5, math.ceil(3 * math.sqrt(count)))


@_quiet
def pareto_k(values: Array) -> float:
    """The shape of the upper tail: moments below 1/k exist. Minus infinity if the largest values are tied."""
    size = tail_size(len(values))
    if size < _LEAST_TAIL:
        return -math.inf
    top = np.sort(np.partition(values, len(values) - size - 1)[-size - 1 :])
    tail = top[top > top[0] + 1e-12 * abs(top[0])] - top[0]
    if len(tail) < _LEAST_TAIL or tail[-_LEAST_TAIL] >= tail[-1] * (1 - 1e-12):
        return -math.inf
    return float(pareto_fit(tail[None])[0][0])


@_quiet
def pareto_fit(tails: Array) -> tuple[Array, Array]:
    """The shape and scale for each row of sorted excesses: Zhang and Stephens's, with a weak prior at one half."""
    count, points = tails.shape[1], 30 + int(math.sqrt(tails.shape[1]))
    spread = 1 - np.sqrt(points / (np.arange(points)[:, None] + 0.5))
    rates = spread / (3 * tails[:, int(count / 4 + 0.5) - 1]) + 1 / tails[:, -1]
    shapes = np.array([np.log1p(-rate[:, None] * tails).mean(axis=1) for rate in rates])
    logs = count * (np.log(-rates / shapes) - shapes - 1)
    rate = (rates * np.exp(logs - np.logaddexp.reduce(logs, axis=0))).sum(axis=0)
    shape = np.log1p(-rate[:, None] * tails).mean(axis=1)
    return np.where(np.isfinite(shape), (count * shape + 5) / (count + 10), np.inf), -shape / rate


@_quiet
def tail_shapes(draws: Array, weights: Array | None = None) -> Array:
    """Pareto k of each cell's terms in its mean, for (draws, cells); 0 where no draw stands out from the rest."""
    terms = np.abs(draws - np.mean(draws, axis=0))
    if weights is not None:
        terms = terms * weights[:, None]
    shapes = np.zeros(draws.shape[1])
    for cell in np.flatnonzero(terms.max(axis=0) > 15 * terms.mean(axis=0)):
        own = np.abs(draws[:, cell] - np.median(draws[:, cell]))
        own = own if weights is None else own * weights
        if (own > own.max() / 2).sum() < 20:  # a far cluster is no tail
            shapes[cell] = pareto_k(own)
    return np.where(np.isfinite(terms).all(axis=0), shapes, np.inf)
