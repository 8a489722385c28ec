"""How far draws can be trusted (Vehtari et al. 2021 and 2024). Draws are arrays of (chains, draws, cells)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from plates.runtime.arrays import Array

_quiet = np.errstate(all="ignore")
_BLOCK = 2**21  # numbers diagnosed at once
_LEAST_TAIL = 5


@dataclass(frozen=True)
class Quality:
    """For each cell. One that never varies counts all its draws, with an R-hat of 1."""

    error: Array  # of the mean
    ess: Array  # the least of the bulk's and the tails'
    rhat: Array


def split(draws: Array) -> Array:
    """Each chain as two, so that a trend shows as disagreement."""
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, draws.shape[1] - half :]])


@lru_cache(8)
def _scores_of_ranks(count: int) -> Array:
    """For each whole and half rank. Importing scipy for this would take longer than most runs."""
    levels = (np.arange(2 * count - 1) / 2 + 5 / 8) / (count + 1 / 4)
    return np.array(list(map(NormalDist().inv_cdf, levels.tolist())))


def normal_scores(draws: Array) -> Array:
    """Each draw's rank among all, ties averaged, as a standard normal quantile."""
    flat = np.ascontiguousarray(draws.reshape(-1, draws.shape[-1]).T)
    count, order = flat.shape[1], np.argsort(flat, axis=1)
    ordered, places = np.take_along_axis(flat, order, axis=1), np.arange(count)
    edges = np.ones((len(flat), count + 1), bool)
    edges[:, 1:-1] = ordered[:, 1:] != ordered[:, :-1]
    first = np.maximum.accumulate(np.where(edges[:, :-1], places, 0), axis=1)
    last = np.minimum.accumulate(np.where(edges[:, 1:], places, count)[:, ::-1], axis=1)[:, ::-1]
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, _scores_of_ranks(count)[first + last], axis=1)
    return scores.T.reshape(draws.shape)


def _constant(draws: Array) -> Array:
    return np.asarray((draws == draws[:1, :1]).all(axis=(0, 1)))


@_quiet
def scale_reduction(draws: Array) -> Array:
    """The plain R-hat of these chains."""
    length = draws.shape[1]
    within, between = draws.var(axis=1, ddof=1).mean(axis=0), draws.mean(axis=1).var(axis=0, ddof=1)
    return np.where(_constant(draws), 1.0, np.sqrt((length - 1) / length + between / within))


@_quiet
def effective_size(draws: Array) -> Array:
    """Of the mean, by Geyer's initial monotone sequence."""
    chains, length = draws.shape[:2]
    series = np.moveaxis(draws, 1, -1)
    means = series.mean(axis=-1)
    spectrum = np.fft.rfft(series - means[..., None], 1 << (2 * length - 1).bit_length())
    covariance = np.fft.irfft((spectrum.real**2 + spectrum.imag**2).mean(axis=0))[:, :length].T / length
    total = covariance[0] + (means.var(axis=0, ddof=1) if chains > 1 else 0.0)
    correlation = 1 - (covariance[0] * length / (length - 1) - covariance) / total
    correlation[0] = 1
    pairs = correlation[: length - 1 : 2] + correlation[1::2]
    time = 2 * np.maximum(np.minimum.accumulate(pairs, axis=0), 0).sum(axis=0) - 1
    count = chains * length
    return np.asarray(np.where(_constant(draws), count, count / np.maximum(time, 1 / math.log10(count))))


def rhat(draws: Array) -> Array:
    """Rank-normalised and split: the worse of that for location and that for spread."""
    halves = split(draws)
    folded = np.abs(halves - np.median(halves, axis=(0, 1)))
    return np.asarray(np.fmax(scale_reduction(normal_scores(halves)), scale_reduction(normal_scores(folded))))


def bulk_ess(draws: Array) -> Array:
    return effective_size(normal_scores(split(draws)))


def tail_ess(draws: Array) -> Array:
    low, high = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
    return np.asarray(np.minimum(*(effective_size(split(draws <= end) * 1.0) for end in (low, high))))


@_quiet
def mcse(draws: Array) -> Array:
    """The standard error of the mean."""
    return np.asarray(draws.std(axis=(0, 1), ddof=1) / np.sqrt(effective_size(split(draws))))


@_quiet
def chain_quality(draws: Array) -> Quality:
    """Truth values need no ranks and have no tails."""
    chains, length, cells = draws.shape
    found = Quality(np.zeros(cells), np.full(cells, float(chains * length)), np.ones(cells))
    varying, step = np.flatnonzero(~_constant(draws)), max(_BLOCK // (chains * length), 1)
    for at in (varying[start : start + step] for start in range(0, len(varying), step)):
        block = draws[..., at] * 1.0
        if draws.dtype == bool:
            found.ess[at], found.rhat[at] = effective_size(split(block)), scale_reduction(split(block))
            found.error[at] = block.std(axis=(0, 1), ddof=1) / np.sqrt(found.ess[at])
        else:
            found.ess[at], found.rhat[at] = np.minimum(bulk_ess(block), tail_ess(block)), rhat(block)
            found.error[at] = mcse(block)
    return found


@_quiet
def independent_quality(draws: Array, weights: Array | None) -> Quality:
    """Of (draws, cells), with weights that sum to one."""
    count, cells = draws.shape
    if weights is None:
        error, ess = (
            draws.std(axis=0) / math.sqrt(count - 1) if count > 1 else np.full(cells, np.inf),
            float(count),
        )
    else:
        error, ess = np.sqrt(weights**2 @ (draws - weights @ draws) ** 2), 1 / float(weights @ weights)
    return Quality(error, np.full(cells, ess), np.full(cells, np.nan))


def normalised(log_weights: Array) -> Array:
    weights = np.exp(log_weights - log_weights.max())
    return np.asarray(weights / weights.sum())


@_quiet
def pareto_k(values: Array) -> float:
    """The shape of the upper tail: moments below 1/k exist. Minus infinity if the largest values are tied."""
    size = min(len(values) // 5, math.ceil(3 * math.sqrt(len(values))))
    if size < _LEAST_TAIL:
        return -math.inf
    top = np.sort(np.partition(values, len(values) - size - 1)[-size - 1 :])
    tail = top[top > top[0] + 1e-12 * abs(top[0])] - top[0]
    if len(tail) < _LEAST_TAIL or tail[-_LEAST_TAIL] >= tail[-1] * (1 - 1e-12):
        return -math.inf
    # Zhang and Stephens's estimate, with a weak prior at one half.
    count, points = len(tail), 30 + int(math.sqrt(len(tail)))
    spread = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    rates = spread / (3 * tail[int(count / 4 + 0.5) - 1]) + 1 / tail[-1]
    shapes = np.log1p(-rates[:, None] * tail).mean(axis=1)
    rate = rates @ normalised(count * (np.log(-rates / shapes) - shapes - 1))
    shape = float((count * np.log1p(-rate * tail).mean() + 5) / (count + 10))
    return shape if math.isfinite(shape) else math.inf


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
