"""Which element each instance of a repeated thing reads, in the cheapest form that says so."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from plates.runtime.arrays import Array

Pick: TypeAlias = "int | range | Array"  # the same element for all, a contiguous run, or any


def simplest(positions: Array) -> Pick:
    """The plainest pick equal to a one-dimensional array of positions."""
    if not len(positions):
        return range(0)
    first, last = int(positions[0]), int(positions[-1])
    if first == last and (len(positions) == 1 or (positions == first).all()):
        return first
    if last - first == len(positions) - 1 and rising(positions):
        return range(first, last + 1)
    return positions


def rising(pick: Pick) -> bool:
    """Whether an array or range is in order with no repeats."""
    return isinstance(pick, range) or (isinstance(pick, np.ndarray) and bool((pick[1:] > pick[:-1]).all()))


def as_array(pick: Pick, count: int = 1) -> Array:
    """One position for each of `count` instances; a constant pick is a read-only broadcast."""
    if isinstance(pick, int):
        return np.broadcast_to(np.intp(pick), count)
    return np.arange(pick.start, pick.stop) if isinstance(pick, range) else pick


def as_index(pick: Pick) -> "slice | Array":
    """For subscripting an axis; a constant pick leaves it with length one."""
    if isinstance(pick, int):
        return slice(pick, pick + 1)
    return slice(pick.start, pick.stop) if isinstance(pick, range) else pick


def length(pick: Pick) -> int:
    """How many instances a selection holds, where a constant selects just one."""
    return 1 if isinstance(pick, int) else len(pick)


def take(array: Array, pick: Pick, axis: int) -> Array:
    """Gather along an axis, unless that has length one and so is shared by all."""
    if array.shape[axis] == 1:
        return array
    if type(array) is type(pick) is np.ndarray and array.flags.c_contiguous:
        return array.take(pick, axis)  # subscripting would make that axis the slowest in memory
    return array[(slice(None),) * (axis % array.ndim) + (as_index(pick),)]


def narrow(pick: Pick, instances: Pick) -> Pick:
    """The pick as seen by some of its instances."""
    if isinstance(pick, int):
        return pick
    if isinstance(instances, int):
        return int(pick[instances])
    if isinstance(pick, range):
        if isinstance(instances, range):
            return pick[instances.start : instances.stop]
        return simplest(instances + pick.start if pick.start else instances)
    return simplest(pick[as_index(instances)])


def same(first: Pick, second: Pick) -> bool:
    """Whether two picks in their simplest forms are equal."""
    if first is second:
        return True
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return type(first) is type(second) and np.array_equal(first, second)
    return first == second


def everything(count: int) -> Pick:
    return 0 if count == 1 else range(count)


def partition(labels: Array) -> list[Pick]:
    """The instances that share each distinct label, in the labels' order."""
    if labels.dtype == bool:
        return [_where(mask) for mask in (~labels, labels) if mask.any()]
    order = np.argsort(labels, kind="stable")
    return [simplest(at) for at in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1)]


def combined_labels(columns: Sequence[Array]) -> Array:
    """One label for each distinct row of some integer columns."""
    labels = columns[0]
    for column in columns[1:]:
        low = column.min()
        labels = np.unique(labels * (column.max() - low + 1) + (column - low), return_inverse=True)[1]
    return labels


def _where(mask: Array) -> Pick:
    first, count = int(mask.argmax()), int(np.count_nonzero(mask))
    if count == 1:
        return first
    return range(first, first + count) if mask[first : first + count].all() else np.flatnonzero(mask)


def find(rising_positions: Array, wanted: Array) -> tuple[Array, Array]:
    """Where each wanted position stands among the rising ones, and whether it is there at all."""
    if not len(rising_positions):
        return np.zeros(wanted.shape, np.intp), np.zeros(wanted.shape, bool)
    slots = np.minimum(np.searchsorted(rising_positions, wanted), len(rising_positions) - 1)
    return slots, rising_positions[slots] == wanted
