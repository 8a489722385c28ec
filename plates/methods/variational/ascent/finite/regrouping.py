"""Split-and-merge moves (Ueda and others, 2000), which mend a topic that was found twice and two found as one."""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from plates.compiler.machine import aligned_zeros
from plates.methods.variational.ascent.finite.switches import Switches
from plates.record.bounds import TINY
from plates.runtime.arrays import Array, Generator

_OVERSHOOT = 1.9
_USUAL = 1.15  # times the median gain or loss, within which no lane stands out
_PROBES = 8  # passes in which every lane is split in two
_PROMISING = 1.5  # times the gain of a usual split, for any but the best to be tried


def regrouped(switches: Switches, rng: Generator, most: int) -> tuple[Array, int]:
    """New counts, in which at most so many pairs of lanes are merged and as many other lanes split; and how many."""
    counts, lanes = switches.counts.copy(), switches.lanes
    if lanes < 3 or len(switches.term_rows) < 3:
        return counts, 0
    first, second = _halves(switches, rng)
    gains = _separation(switches, first[:, :lanes], second[:, :lanes])
    roots = np.sqrt(counts[:, :lanes] / np.maximum(counts[:, :lanes].sum(axis=0), TINY))
    overlaps = roots.T @ roots - 2 * np.eye(lanes)
    nearest = np.argmax(overlaps, axis=1)
    losses = _separation(switches, counts[:, :lanes], counts[:, nearest])
    if gains.max() < _USUAL * np.median(gains) and losses.min() > np.median(losses) / _USUAL:
        return counts, 0
    used: set[int] = set()
    for emptied in np.argsort(losses)[: 2 * most]:
        pair = {emptied, nearest[emptied]}
        split = next((lane for lane in np.argsort(-gains) if lane not in used | pair), None)
        if split is None or used & pair or len(used) == 3 * most:
            continue
        if used and gains[split] < _PROMISING * np.median(gains):
            break
        counts[:, nearest[emptied]] += counts[:, emptied]
        counts[:, emptied], counts[:, split] = first[:, split], second[:, split]
        used |= {*pair, split}
    return counts, len(used) // 3


def _halves(switches: Switches, rng: Generator) -> tuple[Array, Array]:
    """Each lane's counts, divided between two classes within which a site's rows are independent."""
    table, terms = switches.table, len(switches.term_rows) - 1
    shares = rng.uniform(0.2, 0.8, table.shape)
    overall = np.full(switches.width, 0.5)
    for _ in range(_PROBES):
        power = 1 / terms - 1
        doubled = np.hstack([shares * overall**power, (1 - shares) * (1 - overall) ** power])
        counts = switches.count(np.multiply(doubled, np.tile(table, 2), out=aligned_zeros(doubled.shape)))[0]
        first, second = np.hsplit(counts, 2)
        overall = (first.sum(axis=0) + 1) / (first.sum(axis=0) + second.sum(axis=0) + 2)
        reached = (first + overall / 4) / (first + second + 1 / 4)
        shares = np.clip(shares + _OVERSHOOT * (reached - shares), reached / 2, (1 + reached) / 2)
    return first, second


def _separation(switches: Switches, first: Array, second: Array) -> Array:
    """For each column, the log likelihood that keeping two classes apart gains over joining them."""
    both = first + second

    def information(part: Array, whole: Array) -> Array:
        return np.asarray(part * np.log(np.maximum(part, TINY) / np.maximum(whole, TINY)))

    terms = len(switches.term_rows) - 1
    sizes = [own.sum(axis=0) / terms for own in (first, second, both)]
    mixing = information(sizes[0], sizes[2]) + information(sizes[1], sizes[2])
    by_row = information(first, both) + information(second, both)
    return np.asarray(sum(by_row[a:b].sum(axis=0) - mixing for a, b in pairwise(switches.term_rows)))
