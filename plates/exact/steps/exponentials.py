"""From tables of logarithms to weights, where most of a pass over many rows would otherwise be spent."""

from __future__ import annotations

import numpy as np

from plates.runtime.arrays import Array
from plates.runtime.kernels import Kernel

_FEWEST_CELLS = 2**14  # below which numpy is as good
_CELLS_FOR_AN_OPERATION = 20  # that take numpy as long as one operation takes the interpreter


def scale_in_place(logs: Array) -> Array:
    """Turn (states, columns) into weights of which each column's highest is one, and give those peaks' logs."""
    if _compiled(logs):
        peaks = np.empty(logs.shape[1])
        _in_blocks(0, logs, np.zeros(len(logs)), logs, peaks, np.empty(0))
        return peaks
    peaks = np.maximum.reduce(logs)
    logs -= peaks
    np.exp(logs, out=logs)
    return np.asarray(peaks)


def normalised(logs: Array, offsets: Array) -> tuple[Array, Array, float]:
    """The softmax of each column of logs + offsets, its total for each state, and the sum of the log normalisers."""
    if _compiled(logs):
        weights, by_state = np.empty(logs.shape), np.zeros(len(logs))
        return weights, by_state, _in_blocks(0, logs, offsets, weights, np.empty(0), by_state)
    weights = logs + offsets[:, None]
    peaks, sums = scale_in_place(weights), np.add.reduce(weights)
    weights *= 1 / sums
    return weights, np.add.reduce(weights, 1), float(np.add.reduce(peaks + np.log(sums)))


def _compiled(logs: Array) -> bool:
    suitable = logs.size >= _FEWEST_CELLS and logs.flags.carray
    return suitable and _in_blocks.pays(logs.size / _CELLS_FOR_AN_OPERATION)


@Kernel
def _in_blocks(logs: Array, offsets: Array, out: Array, peaks: Array, by_state: Array) -> float:
    """The library's `exp` takes one number at a time, whereas 2ᵏ times a Taylor series vectorises.

    Weights below 1e-307 become zero. With no room for `peaks`, the columns are normalised and
    added up in `by_state`.
    """
    width, length, last, total = 512, logs.shape[1], 1 / 479001600, 0.0
    tops, totals, gaps = np.empty(width), np.empty(width), np.empty(width)
    for start in range(0, length, width):
        stop = min(start + width, length)
        count = stop - start
        for at in range(count):
            tops[at], totals[at] = -np.inf, 0.0
        for state in range(len(logs)):
            row, offset = logs[state, start:stop], offsets[state]
            for at in range(count):
                log = row[at] + offset
                tops[at] = log if (log > tops[at]) | (log != log) else tops[at]
        for state in range(len(logs)):
            row, offset = logs[state, start:stop], offsets[state]
            for at in range(count):
                gaps[at] = row[at] + offset
            row = out[state, start:stop]
            for at in range(count):
                gap = gaps[at] - tops[at]
                twos = np.floor(gap * 1.4426950408889634 + 0.5)
                r = gap - twos * 0.6931471805599453
                high = 1 / 40320 + r * (1 / 362880 + r * (1 / 3628800 + r * (1 / 39916800 + r * last)))
                middle = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
                fourth = (r * r) * (r * r)
                series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6))) + fourth * (middle + fourth * high)
                exponent = np.float64(twos + (2.0**52 + 1023)).view(np.int64) << 52
                weight = 0.0 if gap < -707 else series * np.int64(exponent).view(np.float64)
                row[at] = weight
                totals[at] += weight
        if len(peaks):
            for at in range(count):
                peaks[start + at] = tops[at]
            continue
        subtotal, product = 0.0, 1.0
        for at in range(count):
            subtotal, product = subtotal + tops[at], product * totals[at]
            if product > 1e280:
                subtotal, product = subtotal + np.log(product), 1.0
        total += subtotal + np.log(product)
        for at in range(count):
            totals[at] = 1 / totals[at]
        for state in range(len(logs)):
            row, subtotal = out[state, start:stop], 0.0
            for at in range(count):
                row[at] *= totals[at]
                subtotal += row[at]
            by_state[state] += subtotal
    return total
