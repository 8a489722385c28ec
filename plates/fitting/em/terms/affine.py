"""Values that are linear in the real params, as sums of `weight · param cell · feature`.

A feature is any number that no param affects and that varies by instance or with a Gaussian unknown.
So `W @ z[n] + mu` is described once for all rows, by arrays no larger than W.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from plates.builtins.functions import Function
from plates.evaluation import values
from plates.evaluation.values import Value, constant
from plates.exact.lowering import symbols
from plates.exact.lowering.symbols import Linear, Opaque, Scaled
from plates.runtime.arrays import Array

NONE = -1  # in place of a cell or a feature: the number one
_MOST_PRODUCTS = 2_000  # of features with each other, in one operation


@dataclass(slots=True, eq=False)
class Affine(Value):
    """`array` only tells the shape. `parts` are the weights, cells and features, with a last axis to sum over."""

    parts: tuple[Value, ...] = ()


def _affine(parts: Sequence[Value]) -> Affine:
    shape = np.broadcast_shapes(*(part.shape for part in parts))
    lead = np.broadcast_shapes(*(part.lead for part in parts))
    outline = np.broadcast_to(0.0, lead + shape[:-1])
    return Affine(outline, len(shape) - 1, tuple(symbols.filled(part, shape) for part in parts))


def _each(value: Affine, change: Callable[[Value], Value]) -> Affine:
    return _affine([change(part) for part in value.parts])


def _summand(value: Value) -> Value:
    return Value(value.array[..., None], value.rank + 1)


def of_cells(cells: Value) -> Affine:
    return _affine([constant([1.0]), _summand(cells), constant([NONE])])


def _longer(value: Affine, length: int) -> Affine:
    """With zeros added to its sum."""
    extra = length - value.parts[0].shape[-1]
    return (
        add(value, _affine([constant(np.full(extra, fill)) for fill in (0.0, NONE, NONE)]))
        if extra
        else value
    )


def add(left: Affine, right: Affine) -> Affine:
    rank, parts = max(left.rank, right.rank) + 1, []
    for pair in zip(left.parts, right.parts, strict=True):
        arrays = [part.padded(rank) for part in pair]
        front = np.broadcast_shapes(*(array.shape[:-1] for array in arrays))
        joined = np.concatenate([np.broadcast_to(a, front + a.shape[-1:]) for a in arrays], axis=-1)
        parts.append(Value(joined, rank))
    return _affine(parts)


def _summed(value: Affine, axis: int) -> Affine:
    """Along one of its own axes, counted from the end."""

    def folded(part: Value) -> Value:
        array = np.moveaxis(part.array, axis - 1, -2)
        return Value(array.reshape(*array.shape[:-2], array.shape[-2] * array.shape[-1]), part.rank - 1)

    return _each(value, folded)


def _with_axis(value: Affine, axis: int) -> Affine:
    return _each(value, lambda part: Value(np.expand_dims(part.array, axis - 1), part.rank + 1))


def subscript(base: Affine, indices: Sequence[Value]) -> Affine:
    def picked(part: Value) -> Value:
        result = values.subscript(part, indices)
        first = result.array[(slice(1),) * len(result.lead)]
        return Value(first, result.rank) if (result.array == first).all() else result

    return _each(base, picked)


class Features:
    """The features met so far, numbered cell by cell, and the operations that may add to them."""

    def __init__(self) -> None:
        self.sources: list[Value] = []
        self._starts = [0]

    def lifted(self, value: Value) -> Affine:
        if isinstance(value, Affine):
            return value
        if isinstance(value, Scaled):
            raise Opaque(value)
        if not isinstance(value, Linear) and value.lead[-1] == 1:
            return _affine(
                [_summand(Value(value.array * 1.0, value.rank)), constant([NONE]), constant([NONE])]
            )
        numbers = self._add(value) + np.arange(math.prod(value.shape)).reshape(*value.shape, 1)
        return _affine([constant([1.0]), constant([NONE]), constant(numbers)])

    def _add(self, value: Value) -> int:
        self.sources.append(value)
        self._starts.append(self._starts[-1] + math.prod(value.shape))
        return self._starts[-2]

    def _feature(self, number: int) -> Value:
        slot = int(np.searchsorted(self._starts, number, side="right")) - 1
        source = self.sources[slot]
        indices = [constant(index) for index in np.unravel_index(number - self._starts[slot], source.shape)]
        if isinstance(source, Linear):
            return symbols.subscript(source, indices)
        return values.subscript(source, indices)

    def _products(self, first: Array, second: Array) -> Array:
        first, second = np.broadcast_arrays(first, second)
        numbers, both = np.maximum(first, second), (first != NONE) & (second != NONE)
        if both.any():
            pairs, which = np.unique([first[both], second[both]], axis=1, return_inverse=True)
            if pairs.shape[1] > _MOST_PRODUCTS:
                raise Opaque()
            made = []
            for left, right in (map(self._feature, pair) for pair in pairs.T):
                plain = type(left) is type(right) is Value
                made.append(
                    self._add(values.binary("*", left, right) if plain else symbols.binary("*", left, right))
                )
            numbers[both] = np.array(made)[which]
        return numbers

    def _multiply(self, left: Affine, right: Affine) -> Affine:
        if all((side.parts[1].array != NONE).any() for side in (left, right)):
            raise Opaque()
        rank, parts = max(left.rank, right.rank) + 1, []
        combiners: tuple[Callable[[Array, Array], Array], ...] = (np.multiply, np.maximum, self._products)
        for combine, first, second in zip(combiners, left.parts, right.parts, strict=True):
            array = combine(first.padded(rank)[..., None], second.padded(rank)[..., None, :])
            parts.append(Value(array.reshape(*array.shape[:-2], array.shape[-2] * array.shape[-1]), rank))
        return _affine(parts)

    def binary(self, symbol: str, left: Value, right: Value) -> Affine:
        if symbol == "/" and type(right) is Value:
            symbol, right = "*", Value(1 / right.array, right.rank)
        if symbol not in ("+", "-", "*", "@"):
            raise Opaque()
        first, second = self.lifted(left), self.lifted(right)
        if symbol == "-":
            second = self._multiply(second, self.lifted(constant(-1)))
        if symbol != "@":
            return self._multiply(first, second) if symbol == "*" else add(first, second)
        if second.rank == 1:
            return _summed(self._multiply(first, second), -1)
        second = _with_axis(second, -3) if first.rank > 1 else second
        return _summed(self._multiply(_with_axis(first, -1), second), -2)

    def select(self, test: Value, then: Value, otherwise: Value) -> Affine:
        sides, test = [self.lifted(then), self.lifted(otherwise)], _summand(test)
        features = [side.parts[2] for side in sides]
        if np.array_equal(features[0].array, features[1].array):
            pairs = zip(sides[0].parts[:2], sides[1].parts[:2], strict=True)
            return _affine([*(values.select(test, *pair) for pair in pairs), features[0]])
        zero, first, second = constant(0.0), sides[0].parts, sides[1].parts
        return add(
            _affine([values.select(test, first[0], zero), *first[1:]]),
            _affine([values.select(test, zero, second[0]), *second[1:]]),
        )

    def stack(self, items: Sequence[Value]) -> Affine:
        lifted = [self.lifted(item) for item in items]
        length = max(item.parts[0].shape[-1] for item in lifted)
        columns = zip(*(_longer(item, length).parts for item in lifted), strict=True)
        return _affine([values.stack(column) for column in columns])

    def call(self, function: Function, value: Affine) -> Value:
        """Of a linear function: a multiple of the sum over the first axis, or else one that moves cells about."""
        if function.reduces and value.rank:
            share = function.apply(np.ones(value.shape[0]), 1) / max(value.shape[0], 1)
            return self.binary("*", _summed(value, -value.rank), constant(share))
        size = math.prod(value.shape)
        sources = function.apply(np.arange(1.0, size + 1).reshape(value.shape), value.rank).astype(np.intp)

        def moved(part: Value) -> Value:
            cells = part.array.reshape(*part.lead, size, -1)[..., np.maximum(sources - 1, 0), :]
            return Value(cells, sources.ndim + 1)

        return self.binary("*", _each(value, moved), constant(sources > 0))
