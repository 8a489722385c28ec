"""Large symmetric matrices that are one or two known ones with varying weights, as `s^2 * K + e^2 * eye(N)` is.

One basis makes both diagonal (Golub and Van Loan, 2013, section 8.7). It is found once, and no point then needs a
factorisation.
"""

from __future__ import annotations

import hashlib
import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from plates.record.algebra import LARGE_SIDE, MATMUL, PRECISION, cholesky, inverse, matmul
from plates.record.arranging import RESHAPE, cell_numbers, nearest_source
from plates.record.node import Operand, made_by, varies
from plates.record.terms import Term, terms
from plates.runtime.arrays import Array
from plates.runtime.cache import Cache

_SPARSE, _LONG = (
    0.05,
    200,
)  # the share of cells that are not zero, and the side, at which only those are visited


class _Spectrum(NamedTuple):
    """Each matrix is `basis @ diag(its values) @ basis.T`."""

    basis: Array
    undo: Array  # its inverse
    values: list[Array]
    log_volume: float  # of `basis @ basis.T`


_SPECTRA: Cache[_Spectrum] = Cache(3, 2**26)  # a density is recorded several times over


def _is_diagonal(matrix: Array) -> bool:
    return bool(np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal()))


def _times(left: Array, right: Array) -> Array:
    return left.diagonal()[:, None] * right if _is_diagonal(left) else left @ right


def _diagonalised(matrices: list[Array]) -> _Spectrum | None:
    """None unless one of them is positive definite. The last is tried first."""
    for place, matrix in reversed(list(enumerate(matrices))):
        root = np.diag(np.sqrt(matrix.diagonal().clip(0))) if _is_diagonal(matrix) else cholesky(matrix)
        if not (root.diagonal() > 0).all():
            continue
        undo = np.diag(1 / root.diagonal()) if _is_diagonal(root) else inverse(root)
        values, log_volume = [np.ones(len(root))] * len(matrices), 2 * float(np.log(root.diagonal()).sum())

        if len(matrices) == 2:
            values[1 - place], turn = np.linalg.eigh(_times(undo, _times(undo, matrices[1 - place]).T))
            root, undo = _times(root, turn), _times(undo.T, turn).T
        return _Spectrum(root, undo, values, log_volume)
    return None


def _merged(found: list[Term]) -> list[Term]:
    """With one term for matrices that are multiples of each other."""
    kept: list[Term] = []
    for weight, matrix in found:
        for place, (total, other) in enumerate(kept):
            ratio = np.vdot(matrix, other) / np.vdot(other, other)
            if all(np.allclose(matrix[rows], ratio * other[rows], 1e-13, 0) for rows in (0, ...)):
                kept[place] = total + ratio * weight, other
                break
        else:
            kept += [(weight, matrix)] if matrix.any() else []
    return kept


class Pencil:
    """A covariance, `basis @ diag(variances) @ basis.T`. The `terms` add up to it or, if `inverted`, to its inverse."""

    def __init__(self, found: list[Term], spectrum: _Spectrum, inverted: bool) -> None:
        self._terms, self._inverted = found, inverted
        values: Operand = sum(weight * own for (weight, _), own in zip(found, spectrum.values, strict=True))
        self.variances = 1 / values if inverted else values
        self.basis, self.undo = (spectrum.undo.T, spectrum.basis.T) if inverted else spectrum[:2]
        self.log_volume = -spectrum.log_volume if inverted else spectrum.log_volume
        self.log_determinant = np.log(self.variances).sum() + self.log_volume

    @cached_property
    def is_sparse(self) -> bool:
        """Whether it is the inverse of a long matrix that is mostly zeros, as on a map of neighbours."""
        few = all(np.count_nonzero(matrix) < _SPARSE * matrix.size for _, matrix in self._terms)
        return self._inverted and few and len(self.basis) > _LONG

    @property
    def precisions(self) -> Operand:
        """The diagonal of a sparse one's inverse."""
        return sum(weight * matrix.diagonal() for weight, matrix in self._terms)

    def turned(self, vectors: Operand) -> Operand:
        """Into the basis, along the last axis. What is known of a vector is turned only once."""
        if vectors.size != (side := len(self.basis)):
            return matmul(vectors, self.undo.T)
        found = [(weight, self._turned_ahead(part)) for weight, part in terms(vectors.reshape(side))]
        if any(own is None for _, own in found):
            return matmul(self.undo, vectors.reshape(side)).reshape(vectors.shape)
        return np.reshape(sum(weight * own for weight, own in found), vectors.shape)

    def _turned_ahead(self, vector: Operand) -> Operand | None:
        if not varies(vector):
            return self.undo @ vector
        source, rows = nearest_source(vector, cell_numbers(vector))
        if not made_by(source, MATMUL) or varies(source.operands[0]):
            return None
        design, numbers = source.operands
        if numbers.size > design.shape[-1]:
            return None
        design = design.reshape(-1, numbers.size)[rows]
        if np.array_equal(design, self.basis):
            return numbers.reshape(-1)
        return matmul(self.undo @ design, numbers.reshape(-1))

    def coloured(self, noise: Operand) -> Operand:
        """A vector with this covariance, from a standard one."""
        return matmul(self.basis, np.sqrt(self.variances) * noise)

    def solved(self, vector: Operand) -> Operand:
        return matmul(self.undo.T, self.turned(vector) / self.variances)

    def distance(self, residuals: Operand) -> Operand:
        """Mahalanobis's, squared."""
        if not self.is_sparse:
            return (np.square(self.turned(residuals)) / self.variances).sum(axis=-1)
        total: Operand = 0.0
        for weight, matrix in self._terms:
            rows, columns = np.nonzero(np.tril(matrix))
            entries = matrix[rows, columns] * (1 + (rows != columns))
            total = total + weight * (residuals[..., rows] * residuals[..., columns] * entries).sum(axis=-1)
        return total


def _known_matrices(matrix: Operand) -> list[Term] | None:
    side = math.isqrt(matrix.size)
    if side <= LARGE_SIDE or matrix.size != side**2 or matrix.shape[-2:] != (side, side):
        return None
    found = terms(matrix)
    if any(varies(part) or not np.isfinite(part).all() for _, part in found):
        return None
    found = _merged(
        [(weight, np.ascontiguousarray(part, float).reshape(side, side)) for weight, part in found]
    )
    symmetric = all(abs(part - part.T).max() <= 1e-10 * abs(part).max() for _, part in found)
    return sorted(found, key=lambda term: _is_diagonal(term[1])) if symmetric and 0 < len(found) < 3 else None


def pencil(covariance: Operand) -> Pencil | None:
    """If it is recorded, large, and of that form or the inverse of one."""
    while made_by(covariance, RESHAPE):
        covariance = covariance.operands[0]
    inverted = made_by(covariance, PRECISION)
    if not varies(covariance) or not (
        found := _known_matrices(covariance.operands[0] if inverted else covariance)
    ):
        return None
    matrices = [matrix for _, matrix in found]
    key = tuple(hashlib.sha256(matrix.data).digest() for matrix in matrices)
    if not (spectrum := _SPECTRA.get(key) or _diagonalised(matrices)):
        return None
    _SPECTRA.put(key, spectrum, spectrum.basis.size)
    return Pencil(found, spectrum, inverted)
