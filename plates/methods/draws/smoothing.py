"""A row's probability given the other rows, from its log likelihood at posterior draws.

Pareto-smoothed importance sampling is that of Vehtari, Simpson, Gelman, Yao and Gabry (2024). It changes only the
largest 3 √draws weights of a row, so only those are kept. Bridge sampling is that of Meng and Wong (1996).
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from plates.density.held import chunks, in_chunks
from plates.methods.draws.diagnostics import pareto_fit, tail_size
from plates.runtime.arrays import Array

BLOCKS = 20  # runs of draws whose answers are compared for the error, so that a chain's correlation counts
_SLAB = 512  # rows worked on at once, which stay in the cache
_DOMINANT = 0.05  # share of the weight that one draw may have where ties leave no tail to fit


@np.errstate(all="ignore")
def smoothed(logs: Callable[[slice], Array], count: int, chunk: int) -> tuple[Array, Array, Array]:
    """Each row's log probability, its Pareto k, and (BLOCKS, rows) relative deviations of the blocks' estimates.

    `logs` gives (draws, rows) for a run of at most `chunk` of the `count` draws.
    """
    origin, size = logs(slice(0, 1))[0], tail_size(count)
    room, rows = -(-count // BLOCKS), len(origin)
    # Each row has room for a block's log weights, and then its largest so far. Measured from the first draw's,
    # they keep enough digits in single precision.
    buffer = np.full((rows, room + size + 1), -np.inf, np.float32)
    rest, means = np.full(rows, -np.inf), np.empty((BLOCKS, rows))
    for block, members in enumerate(np.array_split(np.arange(count), BLOCKS)):

        def fill(part: slice, first: int = int(members[0])) -> None:
            buffer[:, part] = (origin - logs(slice(first + part.start, first + part.stop))).T

        buffer[:, len(members) : room] = -np.inf
        list(in_chunks(len(members), chunk, fill))
        for slab in chunks(rows, _SLAB):
            means[block, slab] = _log_sum(buffer[slab, :room]) - math.log(len(members))
            buffer[slab].partition(room, axis=1)
            rest[slab] = np.logaddexp(rest[slab], _log_sum(buffer[slab, :room]))
    parts = [_with_tail(np.sort(buffer[s, room:]).astype(float), rest[s], count) for s in chunks(rows, _SLAB)]
    found, shapes = np.concatenate(parts, axis=1)
    deviations = np.exp(means - np.logaddexp.reduce(means, axis=0)) * BLOCKS - 1
    return (
        origin + found,
        np.where(np.isfinite(origin + found + means.sum(axis=0)), shapes, np.inf),
        deviations,
    )


def _log_sum(logs: Array) -> Array:
    top = np.maximum(logs.max(axis=1), np.finfo(logs.dtype).min)
    return np.asarray(np.log(np.exp(logs - top[:, None]).sum(axis=1), dtype=float) + top)


def _with_tail(top: Array, rest: Array, count: int) -> Array:
    """From each row's largest log weights in order, and the log of the sum of the others."""
    size, weights = top.shape[1] - 1, np.exp(top - top[:, -1:])
    cutoff, tail = weights[:, :1], weights[:, 1:]
    shape, scale = (own[:, None] for own in pareto_fit(tail - cutoff))
    quantiles = scale / shape * np.expm1(-shape * np.log1p(-(np.arange(size) + 0.5) / size))
    tied = tail[:, size // 8] <= cutoff[:, 0]
    fitted = np.where(tied[:, None], tail, np.minimum(cutoff + quantiles, 1))
    total = np.exp(rest - top[:, -1]) + cutoff[:, 0] + fitted.sum(axis=1)
    found = np.log((count - size + (fitted / tail).sum(axis=1)) / total) - top[:, -1]
    return np.stack([found, np.where(tied, np.where(1 / total > _DOMINANT, np.inf, -np.inf), shape[:, 0])])


@np.errstate(all="ignore")
def bridged(first: Array, second: Array) -> tuple[float, float]:
    """The log of the ratio of two densities' totals, with its standard error (Bennett, 1976).

    The arguments are the log of the first density over the second, at draws from each.
    """
    if not np.isfinite(first).all() or not np.isfinite(second.max()):
        return math.nan, math.inf
    logs = np.concatenate([first, second]) + math.log(len(first) / len(second))
    low, high = logs[logs > -np.inf].min() - 20, logs.max() + 20
    while True:  # by bisection, since importing scipy would take longer than the draws
        found = low / 2 + high / 2
        shares = 1 / (1 + np.exp(found - logs))
        if high - low < 1e-9 + 1e-14 * abs(found):
            break
        low, high = (found, high) if shares.sum() > len(first) else (low, found)
    overlap, sides = shares @ (1 - shares), np.split(shares, [len(first)])
    blocks = [[own.mean() * len(side) for own in np.array_split(side, BLOCKS)] for side in sides]
    spread = math.sqrt(np.var(blocks, axis=1, ddof=1).sum() / BLOCKS)
    return float(found), (float(spread / overlap) if overlap > 5 else math.inf)
