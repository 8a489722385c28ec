"""The loops over instances and over elements."""

from __future__ import annotations

import numpy as np

from plates.compiler.kernel import Kernel, Size, lanes
from plates.compiler.translate import lane_zeros
from plates.runtime.arrays import Array


@Kernel
def sum_products(
    sums: Array,
    tables: Array,
    starts: Array,
    rows: Array,
    left: Array,
    right: Array,
    offset: int,
    others: Size,
    width: Size,
) -> None:
    """For each element, the sum over its instances of two columns of data times their `rows` of the tables.

    Its instances begin at `starts[element]`. Of each row, only `width` cells from the `offset` on are worked on.
    """
    for element in range(len(sums)):
        found = sums[element, offset:]
        for k in lanes(width):
            total = lane_zeros()
            for instance in range(starts[element], starts[element + 1]):
                product = lane_zeros() + left[instance] * right[instance]
                for other in range(others):
                    row = tables[rows[instance, other], offset:]
                    product *= row[k]
                total += product
            found[k] = total


@Kernel
def total_products(
    totals: Array,
    own: Array,
    tables: Array,
    starts: Array,
    rows: Array,
    left: Array,
    right: Array,
    offset: int,
    others: Size,
    width: Size,
) -> None:
    """The same products, times each element's `own` row, are summed along the row for each instance."""
    for element in range(len(own)):
        first = own[element, offset:]
        for k in lanes(width):
            for instance in range(starts[element], starts[element + 1]):
                product = first[k]
                for other in range(others):
                    row = tables[rows[instance, other], offset:]
                    product = product * row[k]
                totals[instance] += left[instance] * right[instance] * np.sum(product)


@Kernel
def add_by_cell(totals: Array, addends: Array, scales: Array, cells: Array) -> None:
    """Each column of the addends, scaled, goes to the column of the totals that `cells` names."""
    for first in range(0, len(totals), 8):  # several elements in turn, so that no sum waits for the last
        for column in range(len(cells)):
            cell, scale = cells[column], scales[column]
            for element in range(first, min(first + 8, len(totals))):
                totals[element, cell] += addends[element, column] * scale


@Kernel
def solve_normals(values: Array, roots: Array, naturals: Array, size: Size) -> None:
    """Each root is the inverse of the precision's Cholesky factor, found by elimination. They come as zeros.

    The `values` come as standard noise, or zeros.
    """
    rest = np.zeros((size, size + 1))  # each row has minus a slope, and then the precision's row
    white = np.zeros(size)
    for element in range(len(values)):
        value = values[element]
        root = roots[element]
        natural = naturals[element]
        for row in range(size):
            root[row, row] = 1.0
            for column in range(size + 1):
                rest[row, column] = -natural[row + 1, column] - natural[column, row + 1]
        for pivot in range(size):
            scale = 1 / np.sqrt(rest[pivot, pivot + 1]) if rest[pivot, pivot + 1] > 0 else np.nan
            white[pivot], value[pivot] = value[pivot] - scale * rest[pivot, 0], 0.0
            for row in range(pivot + 1, size):
                share = rest[row, pivot + 1] * scale * scale
                for k in lanes(size + 1):
                    rest[row, k] -= share * rest[pivot, k]
                for k in lanes(size):
                    root[row, k] -= share * root[pivot, k]
            for k in lanes(size):
                root[pivot, k] *= scale
        for row in range(size):
            for k in lanes(size):
                value[k] += white[row] * root[row, k]


@Kernel
def second_moments(moments: Array, values: Array, roots: Array, size: Size) -> None:
    """Of a one followed by each value. There may be no `roots`, for no spread."""
    for element in range(len(values)):
        moment = moments[element]
        moment[0, 0] = 1.0
        for row in range(size):
            moment[0, row + 1], moment[row + 1, 0] = values[element, row], values[element, row]
            products = moment[row + 1, 1:]
            for k in lanes(size):
                cells = values[element, row] * values[element, k]
                for later in range(row, size if len(roots) > 0 else 0):
                    cells += roots[element, later, row] * roots[element, later, k]
                products[k] = cells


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
