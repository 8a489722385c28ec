"""The best states of a pairwise field by minimum cuts (Kolmogorov and Zabih, 2004).

One cut makes the best choice between two states for every atom, if each pair of atoms gains by choosing alike.
Arrays are (atoms,) or (pairs,).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from plates.exact.fields.field import Field
from plates.exact.fields.flow_kernel import maximum_flow
from plates.runtime.arrays import Array

_ROUNDING = 1e-12  # of a pair's attraction, relative to its logarithms
_MOST_ROUNDS = 6  # of expanding each state in turn


class _Choice(NamedTuple):
    """Choosing the second state gains `gains`, and a pair that chooses differently loses its `attraction`."""

    gains: Array
    pairs: Array  # (2, pairs)
    attraction: Array

    def best(self) -> Array:
        """Which atoms take their second state. A pair that repels is taken to be indifferent."""
        from plates.native.translate import compiled

        nodes, tied = len(self.gains), self.attraction > 0
        heads, room = self.pairs.T[tied].ravel(), np.repeat(self.attraction[tied], 2)
        sides, work = np.zeros(nodes, np.intp), np.full(6 * (nodes + 1) + len(heads), -1)
        compiled(maximum_flow)(nodes, len(heads), heads, room, self.gains.copy(), sides, work)
        return np.asarray(sides == 1)


def _choice(field: Field, first: Array, second: Array) -> _Choice:
    unary = [field.unary[field.firsts[:-1] + states] for states in (first, second)]
    corners = [
        [cliques.at([a[cliques.atoms[0]], b[cliques.atoms[1]]]) for cliques in field.cliques]
        for a in (first, second)
        for b in (first, second)
    ]
    logs = np.array([np.concatenate([np.zeros(0), *own]) for own in corners])
    pairs = np.concatenate([np.zeros((2, 0), np.intp), *(cliques.atoms for cliques in field.cliques)], axis=1)
    singles = np.array(unary)
    if min(logs.min(initial=0), singles.min(initial=0)) == -np.inf:  # a loss that no gains can make up for
        forbidden = -1 - 2 * sum(np.abs(own).sum(where=own > -np.inf) for own in (logs, singles))
        logs, singles = np.maximum(logs, forbidden), np.maximum(singles, forbidden)
    neither, right, left, both = logs
    attraction = (neither + both - left - right) / 2
    attraction[np.abs(attraction) < _ROUNDING * np.abs(neither)] = 0
    gains = singles[1] - singles[0]
    for atoms, alone in zip(pairs, (left, right), strict=True):
        gains += np.bincount(atoms, alone - neither + np.maximum(attraction, 0), len(gains))
    return _Choice(gains, pairs, attraction)


def best_by_cut(field: Field) -> Array | None:
    """None unless the field is binary, pairwise and attractive, once some atoms' states are swapped."""
    if field.sizes.max(initial=0) > 2 or not field.pairwise:
        return None
    first, last = np.zeros_like(field.sizes), field.sizes - 1
    choice = _choice(field, first, last)
    if (choice.attraction < 0).any():
        if (swapped := _swaps(choice)) is None:
            return None
        first = last * swapped
        choice = _choice(field, first, last - first)
    return np.where(choice.best(), last - first, first)


def _swaps(choice: _Choice) -> Array | None:
    """Which atoms to swap so that all pairs attract. There are none if a cycle has an odd number that repel."""
    from scipy.sparse import coo_array, csgraph

    count, tied = len(choice.gains), choice.attraction != 0
    # Node 2i is atom i as it is, and 2i + 1 swapped. Joined nodes must be taken together.
    left, right = 2 * choice.pairs[0, tied], 2 * choice.pairs[1, tied] + (choice.attraction[tied] < 0)
    ends = np.concatenate([left, left ^ 1]), np.concatenate([right, right ^ 1])
    graph = coo_array((np.ones(len(ends[0]), bool), ends), (2 * count, 2 * count))
    plain, swapped = csgraph.connected_components(graph, directed=False)[1].reshape(count, 2).T
    return None if (plain == swapped).any() else np.asarray(swapped < plain)


def expanded(field: Field, states: Array) -> Array:
    """Improved by expansion moves (Boykov, Veksler and Zabih, 2001): any atoms may change to one state at once."""
    score, count, idle = field.score(states), int(field.sizes.max()), 0
    for turn in range(_MOST_ROUNDS * count):
        offered = np.minimum(turn % count, field.sizes - 1)
        moved = np.where(_choice(field, states, offered).best(), offered, states)
        if (reached := field.score(moved)) > score:
            states, score, idle = moved, reached, 0
        if (idle := idle + 1) > count:
            break
    return states
