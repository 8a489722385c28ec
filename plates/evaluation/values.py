"""Arrays of values and the language's operations on them.

A value's array has the shape (*batch, instances, *own axes). Batch axes hold draws or the states of
enumerated variables; any axis but the value's own may have length one, and is then shared.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, cast

import numpy as np

from plates import limits
from plates.builtins.functions import Function
from plates.record.node import as_operand, formula, possibly, varies
from plates.runtime.arrays import ARITHMETIC, Array, broadcast_shapes, within_limit


@dataclass(slots=True, eq=False)
class Value:
    array: Array
    rank: int = 0  # how many axes are its own

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape[self.array.ndim - self.rank :])

    @property
    def lead(self) -> tuple[int, ...]:
        """The batch axes and the instance axis."""
        return tuple(self.array.shape[: self.array.ndim - self.rank])

    @property
    def known(self) -> bool:
        """Whether it is plain numbers that vary with nothing but the instance."""
        return not varies(self.array) and all(n == 1 for n in self.lead[:-1])

    def unbatched(self) -> Array:
        """The array of a known value, as (instances, *own axes)."""
        return self.array.reshape(self.lead[-1:] + self.shape)

    def padded(self, rank: int) -> Array:
        """The array with own axes added in front, as broadcasting adds them."""
        if rank == self.rank:
            return self.array
        return self.array.reshape(self.lead + (1,) * (rank - self.rank) + self.shape)


def constant(number: Any) -> Value:
    array = np.asarray(number)
    return Value(array[None], array.ndim)


def anywhere(mask: Array, rank: int) -> Array:
    """Whether a mask holds at any cell of its last `rank` axes."""
    found: Any = mask.any(axis=tuple(range(-rank, 0))) if rank else mask
    return cast("Array", found)


def numeric(array: Array) -> Array:
    """Truth values and narrow integers widened for arithmetic."""
    return array.astype(np.int64) if array.dtype.kind in "bui" and array.dtype.itemsize < 8 else array


def check_cells(cells: float, what: str) -> None:
    within_limit(cells, what, ARITHMETIC)


def _exact_product(left: Array, right: Array) -> Array:
    """Integers stay integers only while they cannot wrap round."""
    if left.dtype.kind == right.dtype.kind == "i":
        product = left * 1.0 * right
        if possibly(np.abs(product) > 2.0**53):
            return product
    return left * right


_ARITHMETIC: dict[str, Callable[[Array, Array], Array]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": _exact_product,
    "/": operator.truediv,
    "%": operator.mod,
    "^": lambda base, exponent: (base * 1.0) ** exponent,
}
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}  # the same test with its sides swapped
COMPARISONS: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def binary(symbol: str, left: Value, right: Value) -> Value:
    if symbol == "@":
        return matmul(left, right)
    rank = max(left.rank, right.rank)
    first, second = left.padded(rank), right.padded(rank)
    if first.size * second.size > limits.array_cells:
        check_cells(np.prod(broadcast_shapes(first.shape, second.shape), dtype=float), "this expression")
    if symbol in _ARITHMETIC:
        if symbol == "%" and possibly(second == 0):
            second = second * 1.0  # so that a zero divisor gives NaN
        return Value(_ARITHMETIC[symbol](numeric(first), numeric(second)), rank)
    if symbol in COMPARISONS:
        return Value(COMPARISONS[symbol](first, second), rank)
    return Value((np.logical_and if symbol == "and" else np.logical_or)(first, second), rank)


def matmul(left: Value, right: Value) -> Value:
    first, second = left.array * 1.0 if left.array.dtype.kind != "f" else left.array, right.array
    if left.rank == 1 and right.rank == 1:
        if right.lead[-1] == 1:
            return Value((first @ np.swapaxes(second, -1, -2))[..., 0])
        if left.lead[-1] == 1:
            return Value((second @ np.swapaxes(first, -1, -2))[..., 0])
        return Value(np.einsum("...i,...i->...", first, second))
    # A matrix that all instances share multiplies their vectors in one product.
    if right.rank == 1 and left.rank == 2 and left.lead[-1] == 1:
        return Value(second @ np.swapaxes(first[..., 0, :, :], -1, -2), 1)
    if left.rank == 1 and right.rank == 2 and right.lead[-1] == 1:
        return Value(first @ second[..., 0, :, :], 1)
    rows = Value(first[..., None, :], 2) if left.rank == 1 else Value(first, left.rank)
    columns = Value(second[..., None], 2) if right.rank == 1 else right
    rank = max(rows.rank, columns.rank)
    product = rows.padded(rank) @ columns.padded(rank)
    if left.rank == 1:
        return Value(product[..., 0, :], rank - 1)
    return Value(product[..., 0], rank - 1) if right.rank == 1 else Value(product, rank)


def select(test: Value, then: Value, otherwise: Value) -> Value:
    rank = max(test.rank, then.rank, otherwise.rank)
    return Value(np.where(test.padded(rank), then.padded(rank), otherwise.padded(rank)), rank)


def stack(items: Sequence[Value]) -> Value:
    rank = max(item.rank for item in items)
    shape = broadcast_shapes(*(item.padded(rank).shape for item in items))
    arrays = [np.broadcast_to(item.padded(rank), shape) for item in items]
    return Value(np.stack(arrays, axis=-1 - rank), rank + 1)


def outer(indices: Sequence[Value]) -> tuple[list[Array], int]:
    """Index arrays shaped so that each contributes its own axes in turn, and how many those are."""
    total, before, arrays = sum(index.rank for index in indices), 0, []
    for index in indices:
        after = total - before - index.rank
        arrays.append(index.array.reshape(index.lead + (1,) * before + index.shape + (1,) * after))
        before += index.rank
    return arrays, total


def indexed(array: Array, where: tuple[Any, ...]) -> Array:
    """`array[where]`, which numpy alone cannot do for indices that are recorded."""
    return formula(array)[where] if any(map(varies, where)) else array[where]


def subscript(base: Value, indices: Sequence[Value]) -> Value:
    """Index the first own axes of `base` by integers that are in range."""
    arrays, added = outer(indices)
    lead, rank = base.lead, base.rank - len(indices) + added
    one_each = len(indices) == 1 and len(indices[0].lead) == 1
    if one_each and lead[-1] == 1 and type(base.array) is type(arrays[0]) is np.ndarray:
        # Whole rows of what all instances share, which `take` moves several times faster.
        return Value(base.array.squeeze(len(lead) - 1).take(arrays[0], len(lead) - 1), rank)
    grids = [
        np.arange(n).reshape((n,) + (1,) * (len(lead) - axis - 1 + added)) if n != 1 else 0
        for axis, n in enumerate(lead)
    ]
    return Value(indexed(base.array, (*grids, *arrays)), rank)


def call(function: Function, arguments: Sequence[Value]) -> Value:
    """Several arguments are reduced two at a time, as by `max(a, b)`."""
    if len(arguments) > 1:
        return reduce(lambda a, b: call(function, [stack([a, b])]), arguments)
    (value,) = arguments
    return Value(function.apply(numeric(value.array), value.rank), len(function.axes(value.shape)))


def position_among(states: Sequence[int], array: Array) -> Array:
    """Where each value stands among integer states; one past the last if it is none of them."""
    if varies(array):
        return as_operand(
            len(states) + sum((array == state) * (at - len(states)) for at, state in enumerate(states))
        )
    ordered = np.argsort(states)
    slots = np.minimum(np.searchsorted(np.sort(states), array), len(states) - 1)
    positions: Array = np.where(
        np.asarray(np.sort(states))[slots] == array, np.asarray(ordered)[slots], len(states)
    )
    return positions
