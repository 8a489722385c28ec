"""A rectangular Euler diagram: cells such that each plate's bounding box holds exactly its members.

Nodes with the same plates form a group. Every group must lie left of, right of, above or below each plate
that it is not in. That is a choice among four orderings, searched with backtracking.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations
from typing import TypeAlias

import numpy as np

from plates.runtime.arrays import Array

# Items are the groups, then each plate's low and high border. An order holds, for each axis and item, the
# set of items after it as a bit mask.
_Order: TypeAlias = tuple[list[int], list[int]]
_Before: TypeAlias = tuple[int, int, int]  # axis, earlier item, later item
_MOST_TRIALS = 2000


def starting_cells(count: int, plates: Sequence[frozenset[int]]) -> Array:
    """A (2, count) array of distinct cells, valid for all the plates if it can be, or else for most."""
    kept = list(dict.fromkeys(plates))
    while True:
        groups: dict[frozenset[int], list[int]] = {}
        for node in range(count):
            inside = frozenset(p for p, members in enumerate(kept) if node in members)
            groups.setdefault(inside, []).append(node)
        for apart in (True, False):
            if order := _search(list(groups), kept, apart):
                return _cells(count, list(groups.values()), order)
        kept.remove(min(kept, key=len))


def _search(groups: list[frozenset[int]], plates: list[frozenset[int]], apart: bool) -> _Order | None:
    """With `apart`, plates that share no member do not overlap either."""
    borders = [(len(groups) + 2 * plate, len(groups) + 2 * plate + 1) for plate in range(len(plates))]
    order: _Order = ([0] * (len(groups) + 2 * len(plates)), [0] * (len(groups) + 2 * len(plates)))
    choices = []
    for plate, (low, high) in enumerate(borders):
        for group, inside in enumerate(groups):
            if plate not in inside:
                choices.append(_separations((group, group), (low, high)))
                continue
            for axis in (0, 1):
                order = _with(_with(order, (axis, low, group)), (axis, group, high))
    if apart:
        pairs = combinations(range(len(plates)), 2)
        choices += [_separations(borders[a], borders[b]) for a, b in pairs if plates[a].isdisjoint(plates[b])]
    pending = [(order, choices)]
    for _ in range(_MOST_TRIALS):
        if not pending:
            break
        order, choices = pending.pop()
        choices = [
            [(axis, a, b) for axis, a, b in options if not order[axis][b] >> a & 1]
            for options in choices
            if not any(order[axis][a] >> b & 1 for axis, a, b in options)
        ]
        if not choices:
            return order
        pending += [(_with(order, option), choices) for option in reversed(min(choices, key=len))]
    return None


def _separations(a: tuple[int, int], b: tuple[int, int]) -> list[_Before]:
    return [(0, a[1], b[0]), (1, a[1], b[0]), (0, b[1], a[0]), (1, b[1], a[0])]


def _with(order: _Order, before: _Before) -> _Order:
    axis, earlier, later = before
    added = order[axis][later] | 1 << later
    closed = [
        after | added if item == earlier or after >> earlier & 1 else after
        for item, after in enumerate(order[axis])
    ]
    return (order[0], closed) if axis else (closed, order[1])


def _cells(count: int, groups: list[list[int]], order: _Order) -> Array:
    """Each group as a square block, as early on each axis as the order allows."""
    sides = [math.isqrt(len(group) - 1) + 1 for group in groups]
    cells = np.zeros((2, count), int)
    for axis, after in enumerate(order):
        starts = [0] * len(groups)
        for group in sorted(range(len(groups)), key=lambda group: -after[group].bit_count()):
            within = np.divmod(np.arange(len(groups[group])), sides[group])[1 - axis]
            cells[axis, groups[group]] = starts[group] + within
            for other in range(len(groups)):
                if after[group] >> other & 1:
                    starts[other] = max(starts[other], int(cells[axis, groups[group]].max()) + 1)
    return cells


def is_exact(cells: Array, members: frozenset[int]) -> bool:
    """Whether the members' bounding box holds no other node."""
    own = cells[:, sorted(members)]
    inside = (cells >= own.min(axis=1, keepdims=True)) & (cells <= own.max(axis=1, keepdims=True))
    return int(inside.all(axis=0).sum()) == len(members)


def exact_pieces(cells: Array, members: frozenset[int]) -> list[frozenset[int]]:
    """The members in few pieces, each of whose bounding boxes holds nothing else."""
    if is_exact(cells, members):
        return [members]
    pieces = [frozenset([member]) for member in sorted(members)]
    while True:
        merged = next(((a, b) for a, b in combinations(pieces, 2) if is_exact(cells, a | b)), None)
        if merged is None:
            return pieces
        pieces = [merged[0] | merged[1], *(piece for piece in pieces if piece not in merged)]
