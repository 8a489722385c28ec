"""Linear algebra on batches of Gaussian factors in square-root information form."""

from dataclasses import replace

import numpy as np

from plates.exact.factors.factor import Conjugate, Factor
from plates.runtime.arrays import Array, broadcast_shapes

_CACHED_CELLS = 2**17
_UNEVEN = 1e14  # a ratio of two rows' squared lengths, beyond which plain QR rounds away the lighter's digits


def side_by_side(arrays: list[Array], axis: int) -> Array:
    """Matrices joined along their rows (-2) or columns (-1), their leading axes broadcast."""
    lead = broadcast_shapes(*(array.shape[:-2] for array in arrays))
    return np.concatenate([np.broadcast_to(array, lead + array.shape[-2:]) for array in arrays], axis=axis)


def triangle(matrix: Array) -> Array:
    """An upper-triangular R with the same RᵀR, and no more rows than columns."""
    upper, rank = _quick_triangle(matrix), min(matrix.shape[-2:])
    uneven = _uneven(upper[..., :rank, :], False)
    if uneven.any() and (uneven := uneven & _uneven(matrix, True)).any():
        upper[uneven] = with_rows(_reflected(matrix[uneven], rank)[:, :rank], upper.shape[-2])
    return upper


def _uneven(matrix: Array, skip_zeros: bool) -> Array:
    """Which matrices have rows of very different lengths, as a noise near zero gives them."""
    squares = np.einsum("...j,...j->...", matrix, matrix)
    light = np.where(squares > 0, squares, np.inf) if skip_zeros else squares
    if squares.max(initial=0) / _UNEVEN <= light.min(initial=np.inf):
        return np.asarray(False)
    return np.asarray(squares.max(axis=-1) / _UNEVEN > light.min(axis=-1))


def _reflected(matrices: Array, columns: int) -> Array:
    """Householder's QR of their first columns, with the row pivoting that keeps light rows (Powell and Reid, 1969)."""
    work, each = matrices.astype(float), np.arange(len(matrices))
    for column in range(columns):
        rest = work[:, column:, column:]
        pivot = np.abs(rest[..., 0]).argmax(axis=1)
        rest[each, 0], rest[each, pivot] = rest[each, pivot], rest[each, 0]
        normal = rest[..., :1] / np.where(rest[:, :1, :1] == 0, 1, rest[:, :1, :1])
        normal[:, :1] = 1 + np.sqrt(normal.mT @ normal)
        rest -= normal * (normal.mT @ rest * 2 / (normal.mT @ normal))
        rest[:, 1:, 0] = 0
    return work


def _quick_triangle(matrix: Array) -> Array:
    rows, columns = matrix.shape[-2:]
    if not matrix.size:
        return np.zeros((*matrix.shape[:-2], min(rows, columns), columns))
    if columns > 8 or rows > 32 or matrix.size < 100 * rows * columns:
        return np.asarray(np.linalg.qr(matrix, mode="r"))
    # Many tiny matrices: modified Gram-Schmidt, whose R is as accurate, with the batch as the inner axis.
    flat = matrix.reshape(-1, rows, columns)
    result, step = np.zeros((columns, columns, len(flat))), _CACHED_CELLS // (rows * columns)
    for block in (slice(start, start + step) for start in range(0, len(flat), step)):
        _orthogonalise(np.array(flat[block].transpose(2, 1, 0), dtype=float, order="C"), result[..., block])
    return result.transpose(2, 0, 1).reshape(*matrix.shape[:-2], columns, columns)


def _orthogonalise(work: Array, result: Array) -> None:
    """From (columns, rows, batch), which is used up, to (columns, columns, batch)."""
    for column in range(columns := len(work)):
        norm = np.sqrt(np.einsum("rb,rb->b", work[column], work[column]))
        result[column, column] = norm
        direction = work[column] / np.where(norm > 0, norm, 1.0)
        for later in range(column + 1, columns):
            overlap = np.einsum("rb,rb->b", direction, work[later], out=result[column, later])
            work[later] -= overlap * direction


def squared_up(root: Array) -> Array:
    """A square matrix R with the same R Rᵀ."""
    rows, columns = root.shape[-2:]
    if rows == columns:
        return root
    if rows == 1:
        return np.asarray(np.sqrt(np.einsum("...j,...j->...", root, root))[..., None])
    return with_rows(triangle(root.mT), rows).mT


def root_of(covariance: Array) -> Array:
    """A square R with this R Rᵀ, which may be singular. Its accuracy does not depend on the cells' units."""
    scales = np.sqrt(np.maximum(covariance.diagonal(0, -2, -1), 0))[..., None]
    units = np.where(scales > 0, scales, 1)
    heights, axes = np.linalg.eigh(covariance / units / units.mT)
    return np.asarray(axes * np.sqrt(np.maximum(heights, 0))[..., None, :] * scales)


def compress(design: Array, target: Array) -> tuple[Array, Array]:
    """The same factor with an upper-triangular design; what no column explains stays as last rows."""
    rows, columns = design.shape[-2:]
    if design.shape[-3] > 1 or target.shape[-3] == 1 or not rows:
        joined = triangle(side_by_side([design, target], -1))
        return joined[..., :columns], joined[..., columns:]
    # The instances share their design, so one factorisation serves them all.
    basis, upper = np.linalg.qr(design)
    if _uneven(design, True).any():
        both = side_by_side([design, np.eye(rows)], -1)
        both = _reflected(both.reshape(-1, *both.shape[-2:]), min(rows, columns)).reshape(both.shape)
        upper = both[..., :columns, :columns]
        explained, left = np.split(both[..., columns:] @ target, [columns], axis=-2)
    elif target.shape[-1] == 1:
        explained = (target[..., 0] @ basis[..., 0, :, :])[..., None]
        left = target - (explained[..., 0] @ np.swapaxes(basis[..., 0, :, :], -1, -2))[..., None]
    else:
        explained = np.swapaxes(basis, -1, -2) @ target
        left = target - basis @ explained
    if rows <= columns:
        return upper, explained
    left = (
        np.sqrt(np.einsum("...ij,...ij->...j", left, left))[..., None]
        if left.shape[-1] == 1
        else triangle(left)
    )
    return with_rows(upper, upper.shape[-2] + left.shape[-2]), side_by_side([explained, left], -2)


def with_rows(matrix: Array, rows: int) -> Array:
    """Padded with rows of zeros to at least `rows`."""
    if matrix.shape[-2] >= rows:
        return matrix
    padded = np.zeros((*matrix.shape[:-2], rows, matrix.shape[-1]))
    padded[..., : matrix.shape[-2], :] = matrix
    return padded


def product(left: Array, right: Array) -> Array:
    """`left @ right`, without the cost of a matrix product for each pair of numbers."""
    return left * right if left.shape[-1] == 1 else left @ right


def folded(factor: Factor) -> Factor:
    """A factor whose Gaussian part has no variables left, with that part folded into the others."""
    if factor.gaussian is None or factor.gaussian.refs:
        return factor
    target = factor.gaussian.weighted().target
    squares = np.einsum("...ri,...rj->...ij", target, target) / 2
    if factor.conjugate is None:
        return replace(factor, log=factor.log - squares[..., 0, 0], gaussian=None)
    shape, rate = factor.conjugate.statistics
    return replace(factor, gaussian=None, conjugate=Conjugate(factor.conjugate.ref, (shape, rate + squares)))
