"""Sweeps along a chain of Gaussian variables, in square-root information form.

Columns run: the `size` of time t, those of earlier times up to `window`, the neighbours' up to `columns`,
and the target's. `conditionals[state, t]` has the same columns: a root of the covariance of time t given
the earlier ones, the gains on those and on the neighbours, and the offset.
"""

import numpy as np

from plates.runtime.arrays import Array
from plates.runtime.kernels import Kernel

# The size, window, columns and all the columns, as `kernels.fixed` gives them.
Sizes = tuple[tuple[int, ...], ...]


@Kernel
def fold(
    sizes: Sizes,
    rows: Array,
    order: Array,
    ends: Array,
    starts: Array,
    window: int,
    columns: int,
    conditionals: Array,
    tails: Array,
    logs: Array,
) -> None:
    """From the last time to the first, rotate each time's rows into a triangle and take its top off."""
    size, width = len(sizes[0]) or conditionals.shape[2], len(sizes[3]) or conditionals.shape[3]
    window, columns = len(sizes[1]) or window, len(sizes[2]) or columns
    upper, row = np.zeros((width, width)), np.zeros(width)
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
                if not 1e-100 < running < 1e100:
                    total, running = total + np.log(running), 1.0
                for j in range(width):
                    value = (
                        (1.0 if j == i else 0.0) if j < size else -upper[i, j] if j < columns else upper[i, j]
                    )
                    for k in range(i + 1, size):
                        value -= upper[i, k] * conditionals[state, t, k, j]
                    conditionals[state, t, i, j] = value * share
            for i in range(window):
                for j in range(i, width):
                    source = j + size if j < window else j
                    inside = i + size < window and (source < window or j >= window)
                    upper[i, j] = upper[i + size, source] if inside else 0.0
            if starts[t]:
                tails[state, segment] = upper[window:, window:]
                logs[state, segment] = total + np.log(running)
                upper[:] = 0.0
                segment, total, running = segment - 1, 0.0, 1.0


@Kernel
def moments(
    sizes: Sizes,
    conditionals: Array,
    starts: Array,
    window: int,
    outer_means: Array,
    outer_roots: Array,
    kept: Array,
    means: Array,
    roots: Array,
) -> None:
    """From the first time to the last, the means of the `kept` columns and their rows of a root of the covariance.

    Within the window the root is upper triangular: each time takes noise from itself and from earlier ones.
    `roots` has no columns for the oldest time unless some of that is kept.
    """
    size, window = len(sizes[0]) or conditionals.shape[2], len(sizes[1]) or window
    columns = len(sizes[2]) or window + outer_means.shape[2]
    width = (len(sizes[3]) or conditionals.shape[3]) - columns
    with_oldest = roots.shape[3] == columns
    mean, root = np.zeros((columns, width)), np.zeros((columns, columns))
    for component in range(len(means)):
        state, segment = component % len(conditionals), -1
        for t in range(len(starts)):
            if starts[t]:
                segment += 1
                mean[:], root[:] = 0.0, 0.0
                mean[window:] = outer_means[component, segment]
                root[window:, window:] = outer_roots[component, segment]
            for i in range(window - 1, size - 1, -1):  # every time becomes one step older
                for j in range(width):
                    mean[i, j] = mean[i - size, j]
                for j in range(i, columns):
                    root[i, j] = root[i - size, j - size if j < window else j]
            for i in range(size):
                for j in range(width):
                    value = conditionals[state, t, i, columns + j]
                    for k in range(size, columns):
                        value += conditionals[state, t, i, k] * mean[k, j]
                    mean[i, j] = value
                for j in range(i, size):
                    root[i, j] = conditionals[state, t, i, j]
                for j in range(size, columns):
                    value = 0.0
                    for k in range(size, columns):
                        value += conditionals[state, t, i, k] * root[k, j]
                    root[i, j] = value
            for i in range(len(kept)):
                for j in range(width):
                    means[component, t, i, j] = mean[kept[i], j]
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
def choose_paths(
    conditionals: Array, starts: Array, window: int, states: Array, outer: Array, paths: Array
) -> None:
    """Turns `paths`, which come in as noise, into draws, given each segment's neighbours."""
    size, columns, width = conditionals.shape[2], window + outer.shape[2], outer.shape[3]
    recent = np.zeros((columns, width))
    for draw in range(len(paths)):
        segment = -1
        for t in range(len(starts)):
            if starts[t]:
                segment += 1
                recent[:window] = 0.0
                recent[window:] = outer[draw, segment]
            for j in range(width):
                for i in range(window - 1, -1, -1):
                    recent[i, j] = recent[i - size, j] if i >= size else paths[draw, t, i, j]
                for i in range(size):
                    value = conditionals[states[draw, segment], t, i, columns + j]
                    for k in range(columns):
                        value += conditionals[states[draw, segment], t, i, k] * recent[k, j]
                    paths[draw, t, i, j] = value
                for i in range(size):
                    recent[i, j] = paths[draw, t, i, j]
