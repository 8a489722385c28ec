"""Products of arrays whose axes are named by letters. An axis of length 1 stretches."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import combinations
from math import prod

import numpy as np

from plates.runtime.arrays import Array
from plates.runtime.workers import one_blas_thread

_EINSUM_CELLS = 8_000  # below this, rearranging for `matmul` costs more than it saves
_MATRIX_CELLS = 128  # multiplications in each matrix product for which calling BLAS pays
_THREADED_CELLS = 2**18  # and from which BLAS starts threads
_THICK = 128  # the shortest side of a product that gains from them


def aligned(array: Array, term: str, axes: str) -> Array:
    """A view of `array`, whose axes are `term`, that broadcasts against a table over `axes`."""
    if term == axes:
        return array
    permutation, index = _alignment(term, axes)
    return array.transpose(permutation)[index]


@lru_cache(maxsize=4096)
def _alignment(term: str, axes: str) -> tuple[tuple[int, ...], tuple[slice | None, ...]]:
    permutation = tuple(term.index(letter) for letter in axes if letter in term)
    return permutation, tuple(slice(None) if letter in term else None for letter in axes)


def add_all(terms: Sequence[str], arrays: Sequence[Array], axes: str) -> Array:
    """The sum of the arrays as a table over `axes`; a new array unless there is only one."""
    if len(arrays) == 1:
        return aligned(arrays[0], terms[0], axes)
    views = sorted(map(aligned, arrays, terms, [axes] * len(terms)), key=np.size)
    total: Array = np.add(views[0], views[1], order="C")
    for view in views[2:]:
        if view.shape == total.shape and total.ndim:
            total += view
        else:
            total = np.add(total, view, order="C")
    return total


def contract(terms: Sequence[str], arrays: Sequence[Array], out: str) -> Array:
    """Multiply up to three large arrays and sum out the axes that are not in `out`."""
    if len(arrays) == 1:
        return _sum_to(arrays[0], terms[0], out)
    lengths = _lengths(terms, arrays)
    if prod(lengths.values()) <= _EINSUM_CELLS:
        return np.einsum(f"{','.join(terms)}->{out}", *arrays)
    if len(arrays) == 2:
        return _contract_pair(_Pair(terms, arrays, out, lengths))

    def between(pair: tuple[int, int]) -> str:
        needed = out + terms[3 - sum(pair)]
        return "".join(
            letter for letter in dict.fromkeys(terms[pair[0]] + terms[pair[1]]) if letter in needed
        )

    i, j = min(combinations(range(3), 2), key=lambda pair: prod(map(lengths.__getitem__, between(pair))))
    term, third = between((i, j)), 3 - i - j
    partial = contract([terms[i], terms[j]], [arrays[i], arrays[j]], term)
    return contract([term, terms[third]], [partial, arrays[third]], out)


def add_pair(terms: Sequence[str], arrays: Sequence[Array], out: str) -> Array:
    """Add two large arrays and maximise over the axes not in `out`, which both must have."""
    pair = _Pair(terms, arrays, out, _lengths(terms, arrays))
    a, b, order = pair.broadcasting()
    best = a[0] + b[0]
    if len(a) > 1:
        rival = np.empty_like(best)
        for state in range(1, len(a)):
            np.maximum(best, np.add(a[state], b[state], out=rival), out=best)
    return pair.result(best, order)


def _lengths(terms: Sequence[str], arrays: Sequence[Array]) -> dict[str, int]:
    lengths: dict[str, int] = {}
    for term, array in zip(terms, arrays, strict=True):
        for letter, length in zip(term, array.shape, strict=True):
            if length != 1 or letter not in lengths:
                lengths[letter] = length
    return lengths


def _sum_to(array: Array, term: str, out: str) -> Array:
    return array if term == out else np.einsum(f"{term}->{out}", array)


def _memory_order(term: str, array: Array) -> str:
    """The letters of the axes longer than 1, outermost in memory first."""
    axes = sorted(zip(array.strides, term, array.shape, strict=True), reverse=True)
    return "".join([letter for _, letter, length in axes if length != 1])


class _Pair:
    """Two arrays, the larger first, with their axes in four groups that keep its order in memory.

    `shared` axes are in both and in the result, `summed` ones in both alone, and `left` and `right`
    in one array and the result.
    """

    def __init__(
        self, terms: Sequence[str], arrays: Sequence[Array], out: str, lengths: dict[str, int]
    ) -> None:
        self._out, self._lengths = out, lengths
        terms, arrays = list(terms), list(arrays)
        orders = [_memory_order(term, array) for term, array in zip(terms, arrays, strict=True)]
        for side in 0, 1:
            needed = "".join(
                [letter for letter in orders[side] if letter in out or letter in orders[1 - side]]
            )
            if len(needed) < len(orders[side]):
                arrays[side] = _sum_to(arrays[side], terms[side], needed)
                terms[side] = orders[side] = needed
        if arrays[0].size < arrays[1].size:
            terms, arrays, orders = terms[::-1], arrays[::-1], orders[::-1]
        self._terms, self._arrays = terms, arrays
        first, second = orders
        self.innermost = first[-1:]
        self.shared = "".join([letter for letter in first if letter in second and letter in out])
        self.summed = "".join([letter for letter in first if letter not in out])
        self.left = "".join([letter for letter in first if letter not in second])
        self.right = "".join([letter for letter in second if letter not in first])

    def cells(self, group: str) -> int:
        return prod(map(self._lengths.__getitem__, group))

    def grouped(self, side: int, *groups: str) -> Array:
        """One of the arrays with an axis for each group; a copy only if its layout needs one."""
        term, letters = self._terms[side], "".join(groups)
        permutation = [term.index(letter) for letter in letters]
        if len(letters) < len(term):
            permutation += [axis for axis, letter in enumerate(term) if letter not in letters]
        return self._arrays[side].transpose(permutation).reshape([self.cells(group) for group in groups])

    def broadcasting(self) -> tuple[Array, Array, str]:
        """Both arrays over the summed axis and three more, the longest innermost, and the three's letters."""
        groups = sorted([self.right, self.shared, self.left], key=self.cells)
        a = self.grouped(0, self.summed, *["" if group == self.right else group for group in groups])
        b = self.grouped(1, self.summed, *["" if group == self.left else group for group in groups])
        return a, b, "".join(groups)

    def result(self, array: Array, order: str) -> Array:
        """A view, over the axes asked for, of a result that was computed with its axes in `order`."""
        return aligned(array.reshape([self._lengths[letter] for letter in order]), order, self._out)


def _contract_pair(pair: _Pair) -> Array:
    shared, summed, left, right = pair.shared, pair.summed, pair.left, pair.right
    if not summed:
        a, b, order = pair.broadcasting()
        return pair.result(np.multiply(a, b, order="C"), order)
    if pair.cells(summed + left + right) < min(_MATRIX_CELLS, pair.cells(shared)):
        a, b = pair.grouped(0, summed, left, shared), pair.grouped(1, summed, right, shared)
        a, b = np.ascontiguousarray(a), np.ascontiguousarray(b)
        return pair.result(np.einsum("kls,krs->rls", a, b), right + left + shared)
    if pair.innermost in summed:
        a = pair.grouped(0, shared, left, summed).swapaxes(1, 2)
    else:
        a = pair.grouped(0, shared, summed, left)
    b = np.ascontiguousarray(pair.grouped(1, shared, right, summed))
    sides = b.shape[1], *a.shape[1:]
    if prod(sides) < _THREADED_CELLS or min(sides) >= _THICK:
        return pair.result(b @ a, shared + right + left)
    with one_blas_thread():  # a thin product waits on memory, and its threads only on each other
        return pair.result(b @ a, shared + right + left)
