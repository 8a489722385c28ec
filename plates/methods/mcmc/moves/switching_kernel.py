"""Metropolis steps on a window of switches, with the Gaussian cells that they touch summed out and then drawn.

The density is a product of Gaussian rows, whose coefficients depend on the state of the switch that owns each, and
of tables on one or two switches. Each proposal triangulates its rows afresh: to take a row out again would lose the
digits of a narrow spike.
"""

from __future__ import annotations

import numpy as np

from plates.compiler.kernel import lanes
from plates.runtime.arrays import Array, Indices

WIDTH = 32  # of a triangle: the cells of a window, and then the residual
TRIANGLE = WIDTH * WIDTH


def _add_row(
    upper: Array,
    size: int,
    ends: Indices,
    cells: Indices,
    values: Array,
    places: Indices,
    x: Array,
    row: Array,
) -> None:
    """By Givens rotations, as a row over the changes of the window's cells. Its last entry is its target."""
    for part in lanes(WIDTH):
        row[part] = 0.0
    row[size], least = values[ends[1] - 1], size
    for entry in range(ends[0], ends[1] - 1):
        row[size] -= values[entry] * x[cells[entry]]
        if places[cells[entry]] >= 0:
            row[places[cells[entry]]] += values[entry]
            least = min(least, places[cells[entry]])
    for i in range(least, size + 1):
        if abs(row[i]) > 1e-150:
            top = upper[i * WIDTH :]
            share = 1 / np.sqrt(top[i] * top[i] + row[i] * row[i])
            cosine, sine = top[i] * share, row[i] * share
            for part in lanes(WIDTH):
                top[part], row[part] = (
                    cosine * top[part] + sine * row[part],
                    cosine * row[part] - sine * top[part],
                )


def _log_integral(upper: Array, size: int) -> float:
    total = -0.5 * upper[size * WIDTH + size] * upper[size * WIDTH + size]
    for i in range(size):
        total -= np.log(upper[i * WIDTH + i])
    return total


def _log_tables(
    own: Indices,
    length: int,
    window_of: Indices,
    states: Indices,
    kinds: int,
    starts: Indices,
    others: Indices,
    logs: Array,
) -> float:
    """Of those on a window's switches. One that links two of them is met twice."""
    total = 0.0
    for k in range(length):
        for entry in range(starts[own[k]], starts[own[k] + 1]):
            other = others[entry]
            if other >= own[k] or window_of[other] != window_of[own[k]]:
                total += logs[(entry * kinds + states[own[k]]) * kinds + states[other]]
    return total


def _propose(way: int, own: Indices, length: int, states: Indices, kinds: int, luck: Array) -> int:
    """Changes the first switch, swaps it with a later one, or changes the run up to that. Gives 0 if all stay."""
    last = 0 if way == 0 else min(1 + int(luck[0] * luck[0] * (length - 1)), length - 1)
    if way == 1:
        states[own[0]], states[own[last]] = states[own[last]], states[own[0]]
        return 1 if states[own[0]] != states[own[last]] else 0
    for k in range(last + 1):
        states[own[k]] = (states[own[k]] + 1 + int(luck[1] * (kinds - 1))) % kinds
    return 1


def _draw(upper: Array, size: int, noise: Array, chosen: Indices, x: Array) -> None:
    """It uses up the `noise`."""
    for i in range(size - 1, -1, -1):
        noise[i] += upper[i * WIDTH + size]
        for j in range(i + 1, size):
            noise[i] -= upper[i * WIDTH + j] * noise[j]
        noise[i] /= upper[i * WIDTH + i]
        x[chosen[i]] += noise[i]


def sweep(
    order: Indices,
    cuts: Indices,
    windows: int,
    window_of: Indices,
    proposals: int,
    states: Indices,
    kinds: int,
    x: Array,
    shared: int,
    owners: Indices,
    owned: Indices,
    starts: Indices,
    cells: Indices,
    values: Array,
    stride: int,
    reader_starts: Indices,
    readers: Indices,
    table_starts: Indices,
    others: Indices,
    logs: Array,
    uniforms: Array,
    noise: Array,
    marks: Indices,
    places: Indices,
    chosen: Indices,
    work: Array,
) -> None:
    """`values[state * stride:]` has each row's entries and then its target. `marks` and `places` start at -1."""
    before = chosen[WIDTH:]
    row, settled, trial, kept = work[0:], work[TRIANGLE:], work[2 * TRIANGLE :], work[3 * TRIANGLE :]
    for window in range(windows):
        own, length, size = order[cuts[window] :], cuts[window + 1] - cuts[window], shared
        for cell in range(shared):
            places[cell], chosen[cell] = cell, cell
        for k in range(length):
            for r in range(owned[own[k]], owned[own[k] + 1]):
                marks[r] = window
                for entry in range(starts[r], starts[r + 1] - 1):
                    if places[cells[entry]] < 0 and size < WIDTH - 1:
                        places[cells[entry]], chosen[size] = size, cells[entry]
                        size += 1
        for part in lanes(TRIANGLE):
            settled[part] = 0.0
        for i in range(size):
            for entry in range(reader_starts[chosen[i]], reader_starts[chosen[i] + 1]):
                r = readers[entry]
                if marks[r] != window:
                    marks[r] = window
                    _add_row(
                        settled, size, starts[r:], cells, values[states[owners[r]] * stride :], places, x, row
                    )
        current = -np.inf
        for step in range(proposals * length + 1):  # the first only weighs the states as they are
            first, luck = (
                max(step - 1, 0) // proposals,
                uniforms[3 * (proposals * cuts[window] + window + step) :],
            )
            for k in range(first, length):
                before[k] = states[own[k]]
            changed = 1
            if step > 0:
                changed = _propose((step - 1) % proposals, own[first:], length - first, states, kinds, luck)
            if changed > 0:
                for part in lanes(TRIANGLE):
                    trial[part] = settled[part]
                for k in range(first, length):
                    for r in range(owned[own[k]], owned[own[k] + 1]):
                        _add_row(
                            trial, size, starts[r:], cells, values[states[own[k]] * stride :], places, x, row
                        )
                log = _log_integral(trial, size)
                log += _log_tables(own, length, window_of, states, kinds, table_starts, others, logs)
                if step == 0 or np.log(luck[2]) < log - current:
                    current, trial, kept = log, kept, trial
                else:
                    for k in range(first, length):
                        states[own[k]] = before[k]
            if step > 0 and step % proposals == 0:
                for r in range(owned[own[first]], owned[own[first] + 1]):
                    _add_row(
                        settled,
                        size,
                        starts[r:],
                        cells,
                        values[states[own[first]] * stride :],
                        places,
                        x,
                        row,
                    )
        _draw(kept, size, noise[window * WIDTH :], chosen, x)
        for i in range(size):
            places[chosen[i]] = -1
