"""The primitives of linear algebra. A matrix that has no factor or inverse gives NaN, never an exception."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from plates.compiler.kernel import Kernel
from plates.record.arranging import broadcast, cell_numbers, gather, reshape, summed_to
from plates.record.cellwise import times
from plates.record.node import Node, Operand, Primitive, apply, as_operand, varies
from plates.runtime.arrays import Array, Indices, broadcast_shapes

_MANY = 16  # matrices
LARGE_SIDE = 32  # of a matrix, past which its products cost more than numpy's calls


def _multiplied(node: Node, left: Array, right: Array) -> Array:
    if len(left) == 1 and right.size == len(right) * right.shape[-2]:  # one product serves a batch of vectors
        products = np.dot(right.reshape(len(right), -1), left.reshape(-1, left.shape[-1]).T)
        return products.reshape(len(right), *node.shape)
    return left @ right


MATMUL = Primitive(
    "matmul",
    _multiplied,
    [
        lambda flow, node: summed_to(matmul(flow, node.operands[1].mT), node.operands[0].shape),
        lambda flow, node: summed_to(matmul(node.operands[0].mT, flow), node.operands[1].shape),
    ],
)


def matmul(left: Operand, right: Operand) -> Operand:
    left, right = as_operand(left, float), as_operand(right, float)
    if left.ndim == 1 or right.ndim == 1:
        return (
            matmul(left, right[:, None])[..., 0] if right.ndim == 1 else matmul(left[None], right)[..., 0, :]
        )
    rank = max(left.ndim, right.ndim)
    left, right = (reshape(x, (1,) * (rank - x.ndim) + x.shape) for x in (left, right))
    if left.shape[-1] != right.shape[-2]:
        raise ValueError(f"matrices of shapes {left.shape} and {right.shape} have no product")
    if left.shape[-1] == 1:
        return left * right
    shape = (*broadcast_shapes(left.shape[:-2], right.shape[:-2]), left.shape[-2], right.shape[-1])
    return apply(MATMUL, [left, right], shape)


def _where_possible(function: Callable[[Array], Array], matrices: Array) -> Array:
    """Halves the batch until the matrices that fail stand alone. Plainly indefinite ones are set aside at once."""
    try:
        return function(matrices)
    except np.linalg.LinAlgError:
        flat = matrices.reshape(-1, *matrices.shape[-2:])
        if len(flat) == 1:
            return np.full(matrices.shape, np.nan)
        if function is np.linalg.cholesky and len(flat) > _MANY:
            lowest = np.linalg.eigvalsh(np.nan_to_num(flat, posinf=0, neginf=0))[:, 0]
            if (hopeless := lowest < -1e-12 * abs(flat).max(axis=(1, 2))).any():
                found = np.full(flat.shape, np.nan)
                found[~hopeless] = _where_possible(function, flat[~hopeless])
                return found.reshape(matrices.shape)
        halves = [_where_possible(function, half) for half in np.array_split(flat, 2)]
        return np.concatenate(halves).reshape(matrices.shape)


def _inverted(matrices: Array) -> Array:
    """Large or many triangles go by halves, in a quarter of the time that a general inverse takes."""
    if (side := matrices.shape[-1]) == 1:
        return 1 / matrices
    if side > LARGE_SIDE or matrices.size > _MANY**2 * side**2:
        first, last = slice(side // 2), slice(side // 2, side)
        for rows, columns in (first, last), (last, first):
            if not matrices[..., rows, columns].any():
                found = np.zeros(matrices.shape)
                before = found[..., rows, rows] = _inverted(matrices[..., rows, rows])
                after = found[..., columns, columns] = _inverted(matrices[..., columns, columns])
                found[..., columns, rows] = -after @ (matrices[..., columns, rows] @ before)
                return found
    return _where_possible(np.linalg.inv, matrices)


def _through_cholesky(flow: Operand, factor: Node) -> Operand:
    """Murray (2016), "Differentiation of the Cholesky decomposition", equation 10."""
    size, undo = factor.shape[-1], inverse(factor)
    inner = matmul(factor.mT, flow * np.tri(size)) * (np.tri(size) - np.eye(size) / 2)
    return matmul(undo.mT, matmul((inner + inner.mT) / 2, undo))


CHOLESKY = Primitive("cholesky", lambda node, x: _where_possible(np.linalg.cholesky, x), [_through_cholesky])
INVERSE = Primitive(
    "inverse",
    lambda node, x: _inverted(x),
    [lambda flow, node: -matmul(node.mT, matmul(flow, node.mT))],
)


def cholesky(matrices: Operand) -> Operand:
    """Lower factors."""
    if type(matrices) is not Node:
        return _where_possible(np.linalg.cholesky, matrices)
    return np.sqrt(matrices) if matrices.shape[-1] == 1 else apply(CHOLESKY, [matrices], matrices.shape)


def inverse(matrices: Operand) -> Operand:
    if type(matrices) is not Node or matrices.shape[-1] == 1:
        return _inverted(matrices)
    return apply(INVERSE, [matrices], matrices.shape)


# A large symmetric matrix K. Its Cholesky factor comes as a second operand that gets no slope: the slopes by K
# itself need one product where those through the factor need five.


def _substituted(triangles: Array, columns: Array, lower: bool) -> Array:
    if (side := triangles.shape[-1]) <= 2 * LARGE_SIDE:
        return np.linalg.solve(triangles, columns)
    first, last = (slice(side // 2), slice(side // 2, side))[:: 1 if lower else -1]
    early = _substituted(triangles[..., first, first], columns[..., first, :], lower)
    rest = columns[..., last, :] - triangles[..., last, first] @ early
    late = _substituted(triangles[..., last, last], rest, lower)
    return np.concatenate([early, late] if lower else [late, early], axis=-2)


def _solved_again(flow: Operand, node: Node) -> Operand:
    return apply(SOLVE, [*node.operands[:2], flow], node.shape)


def _precision(node: Node, _: Array, factor: Array) -> Array:
    return np.asarray((undone := _inverted(factor)).mT @ undone)


SOLVE = Primitive(
    "solve",
    lambda node, _, factor, columns: _substituted(factor.mT, _substituted(factor, columns, True), False),
    [lambda flow, node: -_solved_again(flow, node) * node.mT, None, _solved_again],
)
PRECISION = Primitive("precision", _precision, [lambda flow, node: -matmul(node, matmul(flow, node))])
LOG_DETERMINANT = Primitive(
    "log_determinant",
    lambda node, _, factor: 2 * np.log(factor.diagonal(0, -2, -1)).sum(axis=-1),
    [
        lambda flow, node: times(
            flow[..., None, None], apply(PRECISION, node.operands, node.operands[0].shape)
        )
    ],
)


def symmetric_inverse(matrices: Operand) -> Operand:
    """Of positive definite ones. A large recorded one is a single step, which tells what it is the inverse of."""
    if varies(matrices) and matrices.shape[-1] > LARGE_SIDE:
        return apply(PRECISION, [matrices, cholesky(matrices)], matrices.shape)
    return (undone := inverse(cholesky(matrices))).mT @ undone


def solved_with_log_determinant(matrices: Operand, vectors: Operand) -> tuple[Operand, Operand]:
    """K⁻¹ v and log |K|, for one vector to each matrix."""
    operands, shape = [matrices, cholesky(matrices)], matrices.shape[:-1]
    solved = apply(SOLVE, [*operands, broadcast(vectors, shape)[..., None]], (*shape, 1))
    return solved[..., 0], apply(LOG_DETERMINANT, operands, shape[:-1])


# Linear recurrences, such as a running sum, an autoregression or a GARCH variance.


def follow_links(x: Array, weights: Array, targets: Indices, sources: Indices, count: int) -> None:
    for link in range(count):
        x[targets[link]] += weights[link] * x[sources[link]]


_follow_links = Kernel(follow_links)


def _recurred(node: Node, start: Array, weights: Array) -> Array:
    batch, (targets, sources) = max(len(start), len(weights)), node.options
    cells = np.array(np.broadcast_to(start.reshape(len(start), -1), (batch, node.size)).T, order="C")
    if batch > 1:  # each link then moves a whole row of the batch
        follow_links(cells, weights.T, targets, sources, len(targets))
    else:
        links = map(np.ascontiguousarray, (weights[0], targets, sources))
        _follow_links(3 * len(targets), cells[:, 0], *links, len(targets))
    return cells.T.reshape(batch, *node.shape)


def _recurred_back(flow: Operand, node: Node) -> Operand:
    targets, sources = node.options
    return recurrence(flow, node.operands[1][::-1], sources[::-1], targets[::-1])


RECURRENCE = Primitive(
    "recurrence",
    _recurred,
    [
        _recurred_back,
        lambda flow, node: times(
            gather(_recurred_back(flow, node), node.options[0]), gather(node, node.options[1])
        ),
    ],
)


def recurrence(start: Operand, weights: Operand, targets: Array, sources: Array) -> Operand:
    """`start`, after each link in turn has added its weight times its source's cell to its target's.

    No link may add to a cell that an earlier one has read.
    """
    links = np.ascontiguousarray(targets), np.ascontiguousarray(sources)
    operands = [as_operand(start, float), broadcast(as_operand(weights, float), targets.shape)]
    return apply(RECURRENCE, operands, start.shape, float, links)


def cumsum(x: Operand, axis: int) -> Operand:
    numbers = np.moveaxis(cell_numbers(x), axis, 0)
    return recurrence(x, 1.0, numbers[1:].ravel(), numbers[:-1].ravel())
