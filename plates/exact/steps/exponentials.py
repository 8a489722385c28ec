"""From tables of logarithms to weights, where most of a pass over many rows would otherwise be spent."""

from __future__ import annotations

import numpy as np

from plates.compiler.kernel import Kernel, Size, lanes
from plates.runtime.arrays import Array

_FEWEST_CELLS = 2**12  # below which numpy is as good
_CELLS_FOR_AN_OPERATION = 100  # that take numpy as long as one operation takes the interpreter


def scale_in_place(logs: Array) -> Array:
    """Turn (states, columns) into weights of which each column's highest is one, and give those peaks' logs."""
    if _suits_the_kernel(logs):
        peaks = np.empty(logs.shape[1])
        _weigh(logs.size / _CELLS_FOR_AN_OPERATION, logs, np.zeros(len(logs)), logs, peaks, False)
        return peaks
    peaks = np.maximum.reduce(logs)
    logs -= peaks
    np.exp(logs, out=logs)
    return np.asarray(peaks)


def normalised(logs: Array, offsets: Array) -> tuple[Array, Array, float]:
    """The softmax of each column of logs + offsets, its total for each state, and the sum of the log normalisers."""
    if _suits_the_kernel(logs):
        weights, totals = np.empty(logs.shape), np.empty(logs.shape[1])
        _weigh(logs.size / _CELLS_FOR_AN_OPERATION, logs, offsets.astype(float), weights, totals, True)
    else:
        weights = logs + offsets[:, None]
        peaks, sums = scale_in_place(weights), np.add.reduce(weights)
        weights *= 1 / sums
        totals = peaks + np.log(sums)
    return weights, np.add.reduce(weights, 1), float(np.add.reduce(totals))


def _suits_the_kernel(logs: Array) -> bool:
    return logs.size >= _FEWEST_CELLS and logs.flags.carray and logs.dtype == float and logs.shape[1] > 64


@Kernel
def _weigh(logs: Array, offsets: Array, weights: Array, scales: Array, normalise: Size) -> None:
    """Compiled, it makes weights below 1e-307 zero."""
    for part in lanes(len(scales)):
        top = logs[0, part] + offsets[0]
        for state in range(1, len(logs)):
            top = np.fmax(top, logs[state, part] + offsets[state])
        total = top - top
        for state in range(len(logs)):
            weights[state, part] = np.exp(logs[state, part] + offsets[state] - top)
            total += weights[state, part]
        scales[part] = top + (np.log(total) if normalise != 0 else 0 * total)
        share = 1 / total
        for state in range(len(logs) * normalise):
            weights[state, part] *= share
