"""The two loops over instances, which `native/translate.py` compiles. Rows of a table are padded to whole vectors."""

from __future__ import annotations

import numpy as np

from plates.native.kernel import lanes
from plates.native.translate import lane_zeros
from plates.runtime.arrays import Array, Indices


def sum_products(
    sums: Array,
    tables: Array,
    rows: Indices,
    data: Array,
    classes: Indices,
    instances: int,
    groups: int,
    columns: int,
    class_count: int,
    width: int,
    own: int,
) -> None:
    """Each instance adds to its row of group `own` the product of its other rows and of two columns of its data.

    A class names those two columns, and the start and the length of the run of cells that they are for.
    """
    for instance in range(instances):
        picked, values = rows[instance * groups :], data[instance * columns :]
        for number in range(class_count):
            described = classes[4 * number :]
            scale, start = values[described[0]] * values[described[1]], described[2]
            for k in lanes(described[3]):
                product = lane_zeros() + scale
                for group in range(groups):
                    if group != own:
                        product *= tables[picked[group] * width + start :][k]
                sums[picked[own] * width + start :][k] += product


def count_states(
    counts: Array,
    table: Array,
    starts: Indices,
    rows: Indices,
    work: Array,
    uniforms: Array,
    chosen: Indices,
    sites: int,
    terms: int,
    width: int,
    drawing: int,
) -> float:
    """Gives the log of the product of the sites' total weights, and adds their states' chances to the `counts`.

    A site's states are some *lines*, from `starts[site]` on, of `width` lanes each. A line's weights are the product
    of `terms` rows of the table. If `drawing`, one state gets the whole count, and its place goes to `chosen`.
    """
    log, pending = 0.0, 1.0
    for site in range(sites):
        first, lines, sums = starts[site], starts[site + 1] - starts[site], lane_zeros()
        for line in range(lines):
            picked, weights = rows[(first + line) * terms :], work[line * width :]
            for k in lanes(width):
                product = table[picked[0] * width :][k]
                for term in range(1, terms):
                    product *= table[picked[term] * width :][k]
                weights[k] = product
                sums += product  # type: ignore[assignment]
        total = np.sum(sums)
        if pending < 1e-30 or pending > 1e30:
            log, pending = log + np.log(pending), 1.0
        pending *= total
        if drawing > 0:
            level, running, place = uniforms[site] * total * (1 - 1e-12), 0.0, 0
            for cell in range(lines * width):
                running += work[cell]
                place += 1 if running <= level else 0
            place = min(place, lines * width - 1)
            chosen[site], picked = first * width + place, rows[(first + place // width) * terms :]
            for term in range(terms):
                counts[picked[term] * width + place % width] += 1
        else:
            scale = 1 / total
            for line in range(lines):
                picked, weights = rows[(first + line) * terms :], work[line * width :]
                for term in range(terms):
                    own = counts[picked[term] * width :]
                    for k in lanes(width):
                        own[k] += weights[k] * scale
    return log + np.log(pending)
