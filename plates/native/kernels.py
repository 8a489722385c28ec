"""The primitives whose cells depend on one another, as plain loops. Each writes to its first argument."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plates.compiler.kernel import lanes
from plates.compiler.machine import LANES
from plates.compiler.translate import lane_zeros
from plates.record.algebra import CHOLESKY, INVERSE, MATMUL, RECURRENCE, follow_links
from plates.record.arranging import GATHER
from plates.record.finite_chain import FINITE_CHAIN, forward_backward
from plates.record.node import Node
from plates.runtime.arrays import Array, Indices

_LARGEST_SIDE = 32  # beyond which LAPACK is worth the way through Python
_MOST_PRODUCTS = 2**23  # in a product of matrices; beyond it BLAS's blocks and threads are
_BLOCK = 2 * LANES  # columns


def factorise(factors: Array, matrices: Array, count: int, side: int) -> None:
    """Cholesky's lower factors. The cells above the diagonal stay zero."""
    for member in range(count):
        factor, matrix = factors[member * side * side :], matrices[member * side * side :]
        for row in range(side):
            for column in range(row + 1):
                rest = matrix[row * side + column]
                for k in range(column):
                    rest -= factor[row * side + k] * factor[column * side + k]
                if row == column:
                    factor[row * side + row] = np.sqrt(rest) if rest > 0 else np.nan
                else:
                    factor[row * side + column] = rest / factor[column * side + column]


def invert(inverses: Array, matrices: Array, work: Array, count: int, side: int) -> None:
    """Gauss-Jordan elimination with partial pivoting."""
    for member in range(count):
        inverse = inverses[member * side * side :]
        for cell in range(side * side):
            work[cell], inverse[cell] = matrices[member * side * side + cell], 0.0
        for row in range(side):
            inverse[row * side + row] = 1.0
        for column in range(side):
            pivot = column
            for row in range(column + 1, side):
                pivot = row if abs(work[row * side + column]) > abs(work[pivot * side + column]) else pivot
            scale = 1 / work[pivot * side + column]
            for k in range(side):
                own, other = column * side + k, pivot * side + k
                work[other], work[own] = work[own], work[other] * scale
                inverse[other], inverse[own] = inverse[own], inverse[other] * scale
            for row in range(side):
                share = work[row * side + column]
                if not (row == column or share == 0):
                    for k in range(side):
                        work[row * side + k] -= share * work[column * side + k]
                        inverse[row * side + k] -= share * inverse[column * side + k]


def multiply(product: Array, left: Array, right: Array, rows: int, inner: int, columns: int) -> None:
    """Four rows by two vectors at a time, which stay in registers. The last block overlaps the one before."""
    for first in range(0, columns, _BLOCK):
        for top in range(0, rows, 4):
            row, column = min(top, rows - 4), min(first, columns - _BLOCK)
            for lane in lanes(LANES):
                a0, a1, b0, b1 = lane_zeros(), lane_zeros(), lane_zeros(), lane_zeros()
                c0, c1, d0, d1 = lane_zeros(), lane_zeros(), lane_zeros(), lane_zeros()
                for k in range(inner):
                    x, y = left[row * inner + k :], right[k * columns + column :]
                    y0, y1 = y[lane], y[LANES:][lane]
                    a0, a1 = a0 + x[0] * y0, a1 + x[0] * y1
                    b0, b1 = b0 + x[inner] * y0, b1 + x[inner] * y1
                    c0, c1 = c0 + x[2 * inner] * y0, c1 + x[2 * inner] * y1
                    d0, d1 = d0 + x[3 * inner] * y0, d1 + x[3 * inner] * y1
                a = product[row * columns + column :]
                b, c, d = a[columns:], a[2 * columns :], a[3 * columns :]
                a[lane], a[LANES:][lane], b[lane], b[LANES:][lane] = a0, a1, b0, b1
                c[lane], c[LANES:][lane], d[lane], d[LANES:][lane] = c0, c1, d0, d1


def recur(
    x: Array, start: Array, weights: Array, targets: Indices, sources: Indices, size: int, links: int
) -> None:
    for cell in range(size):
        x[cell] = start[cell]
    follow_links(x, weights, targets, sources, links)


def take(picked: Array, x: Array, positions: Array, count: int, size: int) -> None:
    """At positions that vary. As in numpy, a negative one counts from the end."""
    for cell in range(count):
        place, picked[cell] = positions[cell] + (size if positions[cell] < 0 else 0), np.nan
        if place >= 0 and place < size:
            picked[cell] = x[int(place)]


def kernel_of(node: Node) -> tuple[Callable[..., None], list[int], list[Any]] | None:
    """The function, the sizes of the workspaces that follow its operands, and its last arguments."""
    side = node.shape[-1] if node.shape else 1
    if node.primitive is CHOLESKY and side <= _LARGEST_SIDE:
        return factorise, [], [node.size // side**2, side]
    if node.primitive is INVERSE and side <= _LARGEST_SIDE:
        return invert, [side**2], [node.size // side**2, side]
    if node.primitive is MATMUL:
        rows, inner = node.shape[-2], node.operands[0].shape[-1]
        if node.size == rows * side and rows >= 4 and side >= _BLOCK and node.size * inner <= _MOST_PRODUCTS:
            return multiply, [], [rows, inner, side]
    if node.primitive is GATHER:
        return take, [], [node.size, node.operands[0].size]
    if node.primitive is RECURRENCE:
        return recur, [], [*(own.astype(np.int64) for own in node.options), node.size, len(node.options[0])]
    if node.primitive is FINITE_CHAIN:
        states = node.operands[0].shape[0]
        return forward_backward, [2 * states], [node.options, states, len(node.options) - 1]
    return None
