"""Sweeps along a chain of Gaussian variables, in square-root information form.

Columns run: the `size` of time t, those of earlier times up to `window`, the neighbours' up to `columns`,
and the target's. `conditionals[state, t]` has the same columns: a root of the covariance of time t given
the earlier ones, the gains on those and on the neighbours, and the offset.
"""

from __future__ import annotations

import numpy as np

from plates.compiler.kernel import Kernel, Size, lanes
from plates.compiler.libm import log
from plates.runtime.arrays import Array


@Kernel
def fold(
    size: Size,
    window: Size,
    columns: Size,
    width: Size,
    rows: Array,
    order: Array,
    ends: Array,
    starts: Array,
    conditionals: Array,
    tails: Array,
    logs: Array,
) -> None:
    """From the last time to the first, rotate each time's rows into a triangle and take its top off."""
    upper = np.zeros((width, width))
    row = np.zeros(width)
    for state in range(len(rows)):
        segment, total, running = tails.shape[1] - 1, 0.0, 1.0
        for t in range(len(starts) - 1, -1, -1):
            for entry in range(ends[t], ends[t + 1]):
                for j in range(width):
                    row[j] = rows[state, order[entry], j]
                for i in range(width):
                    if row[i] != 0.0 and upper[i, i] == 0.0:  # the triangle has room for the row as it is
                        for j in range(i, width):
                            upper[i, j] = row[j] if row[i] > 0.0 else -row[j]
                        break
                    if row[i] != 0.0:
                        norm = np.sqrt(upper[i, i] * upper[i, i] + row[i] * row[i])
                        if norm > 0.0:
                            cosine, sine = upper[i, i] / norm, row[i] / norm
                            upper[i, i] = norm
                            for j in range(i + 1, width):
                                top, bottom = upper[i, j], row[j]
                                upper[i, j], row[j] = (
                                    cosine * top + sine * bottom,
                                    cosine * bottom - sine * top,
                                )
            for i in range(size - 1, -1, -1):
                pivot = upper[i, i] if upper[i, i] > 0.0 else 1.0  # zero only in states of no probability
                running, share = running * pivot, 1.0 / pivot
                if running < 1e-100 or running > 1e100:
                    total, running = total + log(running), 1.0
                for j in range(width):
                    value = (
                        (1.0 if j == i else 0.0) if j < size else -upper[i, j] if j < columns else upper[i, j]
                    )
                    for k in range(i + 1, size):
                        value -= upper[i, k] * conditionals[state, t, k, j]
                    conditionals[state, t, i, j] = value * share
            for i in range(window):
                if i + size < window:
                    later = upper[i + size, size:]
                    for part in lanes(window - size):
                        upper[i, part] = later[part]
                    for j in range(window - size, width):
                        upper[i, j] = 0.0 if j < window else upper[i + size, j]
                else:
                    for j in range(i, width):
                        upper[i, j] = 0.0
            if starts[t]:
                for i in range(width):
                    for j in range(i, width):
                        if i >= window:
                            tails[state, segment, i - window, j - window] = upper[i, j]
                        upper[i, j] = 0.0
                logs[state, segment] = total + log(running)
                segment, total, running = segment - 1, 0.0, 1.0


@Kernel
def roots_along(
    size: Size,
    window: Size,
    columns: Size,
    conditionals: Array,
    starts: Array,
    outer_roots: Array,
    kept: Array,
    roots: Array,
) -> None:
    """From the first time to the last, the `kept` columns' rows of a root of the covariance.

    Within the window the root is upper triangular: each time takes noise from itself and from earlier ones.
    `roots` has no columns for the oldest time unless some of that is kept.
    """
    with_oldest = roots.shape[3] == columns
    root = np.zeros((columns, columns))
    for component in range(len(roots)):
        state, segment = component % len(conditionals), -1
        for t in range(len(starts)):
            if starts[t]:
                segment += 1
                for i in range(columns):
                    for j in range(columns):
                        root[i, j] = 0.0
                        if min(i, j) >= window:
                            root[i, j] = outer_roots[component, segment, i - window, j - window]
            for i in range(window - 1, size - 1, -1):  # every time becomes one step older
                for j in range(i, columns):
                    root[i, j] = root[i - size, j - size if j < window else j]
            for i in range(size):
                for j in range(i, size):
                    root[i, j] = conditionals[state, t, i, j]
                for part in lanes(columns - size):
                    row = root[i, size:]
                    row[part] = 0.0
                    for k in range(size, columns):
                        earlier = root[k, size:]
                        row[part] += conditionals[state, t, i, k] * earlier[part]
            for i in range(len(kept)):
                for j in range(columns if with_oldest else 0):
                    roots[component, t, i, j] = root[kept[i], j]
            for i in range(window - size - 1, -1, -1):  # rotate the oldest time's noise into the others'
                for old in range(window - size, window):
                    if root[i, old] != 0.0:
                        norm = np.sqrt(root[i, i] * root[i, i] + root[i, old] * root[i, old])
                        for k in range(i if norm > 0.0 else 0):
                            left, right = root[k, i], root[k, old]
                            root[k, i] = (root[i, i] * left + root[i, old] * right) / norm
                            root[k, old] = (root[i, i] * right - root[i, old] * left) / norm
                        root[i, i] = norm
            for i in range(0 if with_oldest else len(kept)):
                for j in range(columns - size):
                    roots[component, t, i, j] = root[kept[i], j if j < window - size else j + size]


@Kernel
def add_covariances(
    size: Size,
    window: Size,
    columns: Size,
    conditionals: Array,
    starts: Array,
    outer: Array,
    slots: Array,
    totals: Array,
) -> None:
    """Adds the covariance of all columns at time t to `totals[slots[t]]`. `outer` is that of the neighbours."""
    both = np.zeros((2, columns, columns))
    segment = -1
    for t in range(len(starts)):
        old = both[t % 2]
        new = both[1 - t % 2]
        if starts[t]:
            segment += 1
            for i in range(columns):
                for j in range(columns):
                    old[i, j] = 0.0
                    if min(i, j) >= window:
                        old[i, j] = outer[segment, i - window, j - window]
        for i in range(size, columns):  # every time becomes one step older
            source = old[i - size if i < window else i]
            row = new[i, size:]
            for part in lanes(window - size):
                row[part] = source[part]
            for j in range(window, columns):
                new[i, j] = source[j]
        for i in range(size):
            gains = conditionals[t, i, size:]
            row = new[i, size:]
            for part in lanes(columns - size):
                cross = 0 * gains[part]
                for k in range(columns - size):
                    earlier = new[size + k, size:]
                    cross += gains[k] * earlier[part]
                row[part] = cross
            for j in range(i + 1):
                value = 0.0
                gains = conditionals[t, j, size:]
                for k in range(columns - size):
                    value += gains[k] * row[k]
                for k in range(i, size):
                    value += conditionals[t, i, k] * conditionals[t, j, k]
                new[i, j], new[j, i] = value, value
        for i in range(columns):
            for j in range(size if i >= size else 0):
                new[i, j] = new[j, i]
        for i in range(columns):
            for part in lanes(columns):
                totals[slots[t], i, part] += new[i, part]


@Kernel
def follow(
    size: Size,
    window: Size,
    columns: Size,
    conditionals: Array,
    starts: Array,
    states: Array,
    outer: Array,
    noise: Array,
    kept: Array,
    paths: Array,
) -> None:
    """The `kept` columns at each time, given each segment's neighbours: draws, or with no `noise` the means."""
    recent = np.zeros(columns)
    for draw in range(len(paths)):
        for j in range(paths.shape[3]):
            segment = -1
            for t in range(len(starts)):
                if starts[t]:
                    segment += 1
                    for i in range(columns):
                        recent[i] = 0.0
                        if i >= window:
                            recent[i] = outer[draw, segment, i - window, j]
                for i in range(window - 1, size - 1, -1):
                    recent[i] = recent[i - size]
                for i in range(size):
                    row = conditionals[states[draw, segment], t, i]
                    value = row[columns + j]
                    for k in range(columns - 1, size - 1, -1):
                        value += row[k] * recent[k]
                    for k in range(i, size if len(noise) > 0 else 0):
                        value += row[k] * noise[draw, t, k, j]
                    recent[i] = value
                for i in range(len(kept)):
                    paths[draw, t, i, j] = recent[kept[i]]
