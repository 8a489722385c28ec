"""The two loops over instances. The rows of their tables are padded to whole vectors."""

from __future__ import annotations

import numpy as np

from plates.compiler.kernel import Kernel, Size, lanes
from plates.compiler.translate import lane_zeros
from plates.runtime.arrays import Array


@Kernel
def sum_products(
    sums: Array,
    tables: Array,
    rows: Array,
    data: Array,
    columns: Array,
    groups: Size,
    own: Size,
    runs: Size,
    width: Size,
) -> None:
    """Each instance adds to its row of group `own` the product of its other groups' rows and of its data.

    A row is some `runs` of `width` cells, and `columns[run]` names the two columns of data that scale a run.
    """
    for instance in range(len(rows)):
        for run in range(runs):
            scale = data[instance, columns[run, 0]] * data[instance, columns[run, 1]]
            for k in lanes(width):
                product = lane_zeros() + scale
                for group in range(groups):
                    if group != own:
                        product *= tables[rows[instance, group], run, k]
                sums[rows[instance, own], run, k] += product


@Kernel
def count_states(
    counts: Array,
    table: Array,
    starts: Array,
    rows: Array,
    work: Array,
    uniforms: Array,
    chosen: Array,
    terms: Size,
    runs: Size,
    width: Size,
) -> float:
    """Gives the log of the product of the sites' total weights, and adds their states' chances to the `counts`.

    A site's states are its *lines*, from `starts[site]` on, each of some `runs` of `width` lanes. A line's weights
    are the product of `terms` rows of the table. Given `uniforms`, one state is drawn and gets the whole count.
    """
    log, pending = 0.0, 1.0
    for site in range(len(starts) - 1):
        first, lines, sums = starts[site], starts[site + 1] - starts[site], lane_zeros()
        for line in range(lines):
            for run in range(runs):
                for k in lanes(width):
                    product = table[rows[first + line, 0], run, k]
                    for term in range(1, terms):
                        product *= table[rows[first + line, term], run, k]
                    work[line * runs + run, k] = product
                    sums += product  # type: ignore[assignment]
        total = np.sum(sums)
        if pending < 1e-30 or pending > 1e30:
            log, pending = log + np.log(pending), 1.0
        pending *= total
        if len(uniforms) > 0:
            level, running, place = uniforms[site] * total * (1 - 1e-12), 0.0, 0
            for cell in range(lines * runs * width - 1):
                running += work[cell // width, cell % width]
                place += 1 if running <= level else 0
            chosen[site], line = first * runs * width + place, first + place // (runs * width)
            for term in range(terms):
                counts[rows[line, term], place // width % runs, place % width] += 1
        else:
            scale = 1 / total
            for line in range(lines):
                for term in range(terms):
                    row = rows[first + line, term]
                    for run in range(runs):
                        for k in lanes(width):
                            counts[row, run, k] += work[line * runs + run, k] * scale
    return log + np.log(pending)
