"""The best states of a pairwise field by minimum cuts (Kolmogorov and Zabih, 2004).

One cut makes the best choice between two states for every atom, if each pair of atoms gains by choosing alike.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from plates.evaluation.elements import picks
from plates.exact.fields.field import Field
from plates.exact.fields.flow_kernel import maximum_flow
from plates.runtime.arrays import Array

_ROUNDING = 1e-12  # of a pair's attraction, relative to its logarithms
_MOST_ROUNDS = 6  # of expanding each state in turn


class _Choice(NamedTuple):
    """Choosing the second state gains `gains`, and a pair that chooses differently loses its `attraction`."""

    gains: Array
    pairs: Array  # (pairs, 2)
    attraction: Array  # (pairs, 2), once for each way

    def best(self) -> Array:
        """Which atoms take their second state. A pair that repels is taken to be indifferent. Uses up the arrays."""
        from plates.compiler.translate import compiled

        nodes, arcs = len(self.gains), self.pairs.size
        room = np.maximum(self.attraction, 0, out=self.attraction)
        sides, work = np.zeros(nodes, np.intp), np.full(6 * (nodes + 1) + arcs, -1)
        compiled(maximum_flow)(nodes, arcs, self.pairs, room, self.gains, sides, work)
        return np.asarray(sides == 1)


def _choice(field: Field, first: Array, second: Array) -> _Choice:
    """Between two states of each atom; an array of one state is for them all."""
    singles = [field.unary[field.firsts[:-1] + states] for states in (first, second)]
    counts = [cliques.atoms.shape[1] for cliques in field.cliques]
    corners = [
        np.array(
            np.broadcast_arrays(
                *(
                    cliques.at([picks.take(a, cliques.atoms[0], 0), picks.take(b, cliques.atoms[1], 0)])
                    for a, b in itertools.product((first, second), repeat=2)
                )
            )
        )
        for cliques in field.cliques
    ]
    if any(own.min(initial=0) == -np.inf for own in (*singles, *corners)):
        # What is impossible becomes a loss that no gains can make up for.
        sums = [np.abs(own).sum(where=own > -np.inf) for own in (*singles, *corners)]
        forbidden = -1 - 2 * np.dot(
            sums, [1, 1, *(n / own.shape[1] for n, own in zip(counts, corners, strict=True))]
        )
        singles, corners = ([np.maximum(own, forbidden) for own in arrays] for arrays in (singles, corners))
    choice = _Choice(singles[1] - singles[0], np.empty((sum(counts), 2), np.intp), np.empty((sum(counts), 2)))
    for cliques, (neither, right, left, both), end in zip(
        field.cliques, corners, np.cumsum(counts), strict=True
    ):
        attraction, at = (neither + both - left - right) / 2, slice(end - cliques.atoms.shape[1], end)
        attraction[np.abs(attraction) < _ROUNDING * np.abs(neither)] = 0
        choice.pairs[at], choice.attraction[at] = cliques.atoms.T, attraction[:, None]
        for atoms, alone in zip(cliques.atoms, (left, right), strict=True):
            if (gain := alone - neither + np.maximum(attraction, 0)).any():
                np.add.at(choice.gains, atoms, gain if len(gain) > 1 else gain[0])
    return choice


def best_by_cut(field: Field) -> Array | None:
    """None unless the field is binary, pairwise and attractive, once some atoms' states are swapped."""
    if field.sizes.max(initial=0) > 2 or not field.pairwise:
        return None
    first, last = np.zeros(1, np.intp), field.sizes[: 1 if field.sizes.min(initial=2) == 2 else None] - 1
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

    count, tied = len(choice.gains), choice.attraction[:, 0] != 0
    # Node 2i is atom i as it is, and 2i + 1 swapped. Joined nodes must be taken together.
    left, right = 2 * choice.pairs[tied, 0], 2 * choice.pairs[tied, 1] + (choice.attraction[tied, 0] < 0)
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
