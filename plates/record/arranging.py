"""The primitives that move cells about or add them up, and compute nothing else."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from plates.record.node import Node, Operand, Primitive, apply, as_operand, made_by, varies
from plates.runtime.arrays import Array, Shape

_SHORT = 8  # cells


def _flat(array: Array) -> Array:
    return array.reshape(len(array), math.prod(array.shape[1:]))


def _hollow(shape: Shape) -> Array:
    """An array that takes no memory, for numpy to work out shapes on."""
    return np.ndarray(shape, bool, b"0", strides=(0,) * len(shape))


def cell_numbers(operand: Operand) -> Array:
    return np.arange(operand.size).reshape(operand.shape)


# Shapes.

RESHAPE = Primitive(
    "reshape",
    lambda node, x: x.reshape(len(x), *node.shape),
    [lambda flow, node: reshape(flow, node.operands[0].shape)],
)
BROADCAST = Primitive(
    "broadcast",
    lambda node, x: np.broadcast_to(x, (len(x), *node.shape)),
    [lambda flow, node: flow],
    cellwise=True,
)


def reshape(x: Operand, shape: Any) -> Operand:
    shape = _hollow(x.shape).reshape(shape).shape
    if shape == x.shape or type(x) is not Node:
        return x if shape == x.shape else x.reshape(shape)
    if made_by(x, RESHAPE):
        return reshape(x.operands[0], shape)
    if made_by(x, GATHER) and not varies(x.operands[1]):
        return gather(x.operands[0], x.operands[1].reshape(shape))
    return apply(RESHAPE, [x], shape, x.dtype)


def broadcast(x: Operand, shape: Shape) -> Operand:
    x, shape = as_operand(x), tuple(shape) if np.iterable(shape) else (shape,)
    if shape != x.shape:
        shape = np.broadcast_to(_hollow(x.shape), shape).shape
    if shape == x.shape or type(x) is not Node:
        return x if shape == x.shape else np.broadcast_to(x, shape)
    return reshape(x, shape) if math.prod(shape) == x.size else apply(BROADCAST, [compact(x)], shape, x.dtype)


def compact(x: Operand) -> Operand:
    """With length one along the axes that it was only broadcast along."""
    if type(x) is Node:
        return x.operands[0] if x.primitive is BROADCAST else x
    if 0 not in x.strides:
        return x
    return x[tuple(slice(1) if stride == 0 else slice(None) for stride in x.strides)]


# Picking cells, and putting them back.


def _take(node: Node, x: Array, positions: Array) -> Array:
    if len(positions) > 1:
        picked = np.take_along_axis(_flat(x), _flat(positions), axis=1)
        return picked.reshape(len(picked), *node.shape)
    if node.options is not None:  # a run of cells needs no copy
        return _flat(x)[:, node.options : node.options + node.size].reshape(len(x), *node.shape)
    return _flat(x).take(positions[0], axis=1)


def _add_up(node: Node, x: Array, positions: Array) -> Array:
    batch = max(len(x), len(positions))
    slots = _flat(positions) + node.size * np.arange(batch)[:, None] if batch > 1 else _flat(positions)
    weights = np.broadcast_to(_flat(x), slots.shape).ravel()
    return (
        np.bincount(slots.ravel(), weights, batch * node.size)
        .reshape(batch, *node.shape)
        .astype(float, copy=False)
    )


GATHER = Primitive(
    "gather", _take, [lambda flow, node: scatter(flow, node.operands[1], node.operands[0].shape)]
)
SCATTER = Primitive("scatter", _add_up, [lambda flow, node: gather(flow, node.operands[1])])


def _run_start(positions: Array) -> int | None:
    """The first position, if each of the others is one more than the one before."""
    flat = positions.ravel()
    return int(flat[0]) if flat[-1] - flat[0] == len(flat) - 1 and (np.diff(flat) == 1).all() else None


def gather(x: Operand, positions: Operand) -> Operand:
    """The cells at these flat positions."""
    x, positions = as_operand(x), as_operand(positions)
    if not positions.size:
        return np.zeros(positions.shape, x.dtype)
    if varies(positions):
        return apply(GATHER, [x, positions], positions.shape, x.dtype)
    shape, (x, positions) = positions.shape, nearest_source(x, compact(positions))
    start = _run_start(positions)
    if start == 0 and positions.size == x.size:
        return broadcast(reshape(x, positions.shape), shape)
    return broadcast(apply(GATHER, [x, positions], positions.shape, x.dtype, start), shape)


def nearest_source(x: Operand, positions: Array) -> tuple[Operand, Array]:
    """The same cells, as read from before they were rearranged."""
    while True:
        if made_by(x, RESHAPE):
            x = x.operands[0]
        elif made_by(x, BROADCAST):
            inner = x.operands[0]
            x, positions = inner, np.broadcast_to(cell_numbers(inner), x.shape).flat[positions]
        elif made_by(x, GATHER) and not varies(x.operands[1]):
            x, positions = x.operands[0], x.operands[1].flat[positions]
        elif made_by(x, ASSEMBLE):
            parts, places = owners(x)
            if np.ptp(parts[positions]):
                return x, positions
            x, positions = x.operands[parts[positions].flat[0]], places[positions]
        else:
            return x, np.asarray(positions)
        positions = np.asarray(positions)


def scatter(x: Operand, positions: Operand, shape: Shape) -> Operand:
    """An array in which each cell is the total of those of `x` that have its flat position."""
    x = broadcast(x, positions.shape)
    if math.prod(shape) == 1:
        return reshape(total(x), shape)
    return apply(SCATTER, [x, positions], shape) if positions.size else np.zeros(shape)


def _fill(node: Node, *parts: Array) -> Array:
    whole = np.zeros((max(map(len, parts)), node.size), node.dtype)
    for positions, part in zip(node.options, parts, strict=True):
        whole[:, positions] = _flat(part)
    return whole.reshape(len(whole), *node.shape)


ASSEMBLE = Primitive(
    "assemble",
    _fill,
    [lambda flow, node, part: reshape(gather(flow, node.options[part]), node.operands[part].shape)],
    variadic=True,
)


def owners(whole: Node) -> Array:
    """For each cell of an assembled array, its part and its place in that part."""
    found = np.zeros((2, whole.size), np.intp)
    for number, own in enumerate(whole.options):
        found[0, own], found[1, own] = number, np.arange(len(own))
    return found


def assemble(parts: Sequence[Operand], positions: Sequence[Array], shape: Shape) -> Operand:
    """Each part at its flat positions. Together they fill the shape; a later one may cover only known cells."""
    parts = [broadcast(part, own.shape) for part, own in zip(parts, positions, strict=True)]
    dtype = np.result_type(*(part.dtype for part in parts))
    return apply(ASSEMBLE, parts, shape, dtype, tuple(own.ravel() for own in positions))


def placed(whole: Operand, where: Any, part: Operand) -> Operand:
    """`whole` after `whole[where] = part`, for cells of `whole` that were known. An array is changed in place."""
    if not (varies(whole) or varies(part)):
        whole[where] = part
        return whole
    numbers = cell_numbers(whole)
    return assemble([whole, part], [numbers, numbers[where]], whole.shape)


def rearranged(move: Callable[..., Array], x: Operand, *more: Any, **options: Any) -> Operand:
    """Any numpy function that only moves cells: applied to their numbers, it tells where each goes."""
    return gather(x, move(cell_numbers(x), *more, **options))


def joined(join: Callable[..., Array], parts: Sequence[Operand], axis: int = 0) -> Operand:
    """The same for `np.stack` and `np.concatenate`."""
    parts = [as_operand(part) for part in parts]
    starts = np.cumsum([0, *(part.size for part in parts)])
    numbers = [start + cell_numbers(part) for start, part in zip(starts, parts, strict=False)]
    sources = join(numbers, axis)
    places = np.empty(sources.size, np.intp)
    places[sources.ravel()] = np.arange(sources.size)
    return assemble(parts, [places[own] for own in numbers], sources.shape)


def subscripted(x: Operand, where: Any) -> Operand:
    """`x[where]`, where the indices may vary too if all of them are integers."""
    indices = where if isinstance(where, tuple) else (where,)
    if not any(map(varies, indices)):
        return gather(x, cell_numbers(x)[where])
    if isinstance(indices[0], slice):  # a batch axis of length one
        return subscripted(x[0], indices[1:])[None]
    rest = x.shape[len(indices) :]
    rows = sum(index * math.prod(x.shape[axis + 1 :]) for axis, index in enumerate(indices))
    return gather(
        x, reshape(rows, np.shape(rows) + (1,) * len(rest)) + np.arange(math.prod(rest)).reshape(rest)
    )


# Reductions. Their nodes keep every axis, and their options are the axes that are reduced.


def _reducing(function: np.ufunc) -> Callable[[Node, Array], Array]:
    def evaluate(node: Node, x: Array) -> Array:
        axes = tuple(axis + 1 for axis in node.options)
        if len(axes) == 1 and x.dtype == node.dtype and x.shape[axes[0]] <= _SHORT < x.size // 100:
            return reduce(
                function, np.split(x, x.shape[axes[0]], axes[0])
            )  # numpy is slow along many short rows
        return np.asarray(function.reduce(x, axes, node.dtype, keepdims=True))

    return evaluate


def _through_maximum(flow: Operand, node: Node) -> Operand:
    reached = node.operands[0] == node
    return flow * reached / total(reached, node.options, keepdims=True)


def _through_product(flow: Operand, node: Node) -> Operand:
    """Each cell gets the product of the others."""
    (x,), axes = node.operands, node.options
    nonzero = np.where(x == 0, 1.0, x)
    others_are_nonzero = total(x == 0, axes, keepdims=True) == (x == 0)
    return flow * others_are_nonzero * reduced(PRODUCT, nonzero, axes, keepdims=True) / nonzero


SUM = Primitive("sum", _reducing(np.add), [lambda flow, node: broadcast(flow, node.operands[0].shape)])
MAX = Primitive("max", _reducing(np.maximum), [_through_maximum])
PRODUCT = Primitive("product", _reducing(np.multiply), [_through_product])


def reduced(primitive: Primitive, x: Operand, axis: Any = None, keepdims: bool = False) -> Operand:
    x = as_operand(x)
    axes = range(x.ndim) if axis is None else [int(own) % x.ndim for own in np.atleast_1d(axis)]
    kept = tuple(1 if place in axes else length for place, length in enumerate(x.shape))
    if kept != x.shape:
        counted = primitive is not MAX and x.dtype.kind != "f"
        own = tuple(place for place, length in enumerate(kept) if length != x.shape[place])
        x = apply(primitive, [x], kept, np.int64 if counted else x.dtype, own)
    return x if keepdims else reshape(x, [n for place, n in enumerate(kept) if place not in axes])


def total(x: Operand, axis: Any = None, keepdims: bool = False) -> Operand:
    """`np.sum`, which multiplies along an axis that was only broadcast."""
    x = as_operand(x)
    inner = compact(x)
    if inner is x or not x.size:
        return reduced(SUM, x, axis, keepdims)
    inner = reshape(inner, (1,) * (x.ndim - inner.ndim) + inner.shape)
    sums = reduced(SUM, inner, axis, keepdims)
    shape = np.broadcast_to(0, x.shape).sum(axis, keepdims=keepdims).shape
    return broadcast(sums * (x.size // math.prod(shape) // (inner.size // sums.size)), shape)


def summed_to(x: Operand, shape: Shape) -> Operand:
    """Undo the broadcasting of an array of this shape."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    axes = [axis for axis, length in enumerate(padded) if length != x.shape[axis]]
    return reshape(total(x, tuple(axes), keepdims=True) if axes else x, shape)
