"""Searches for the arcs of a Bayesian network. Matrices of arcs are indexed [parent, child]."""

from __future__ import annotations

import numpy as np

from plates.errors import FitError
from plates.fitting.structure.scores import Gains, Parents, Structure
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_NEGLIGIBLE = 1e-6  # of a score
_DECIMALS = 7  # gains are rounded to this, so that rounding error never picks between equivalent arcs
_MOST_ROUNDS = 5


@frozen
class Constraints:
    required: Array
    forbidden: Array  # includes the diagonal
    max_parents: int


def chow_liu(information: Array, constraints: Constraints) -> Structure:
    """The tree that holds the most mutual information; a forest if the constraints leave no tree."""
    import networkx as nx

    if constraints.required.sum(axis=0).max() > 1:
        raise FitError("in a tree no variable has two parents; require fewer edges, or use hill-climb")
    allowed = constraints.required | ~(constraints.forbidden | constraints.required.any(axis=0))
    weights = np.round(np.maximum(information, 0), _DECIMALS) + 1
    weights[constraints.required] = len(weights) * weights.max()
    weights[~allowed | (constraints.max_parents == 0)] = 0
    if (allowed == allowed.T).all():
        forest = nx.maximum_spanning_tree(nx.from_numpy_array(weights))
        arcs = [arc for part in nx.connected_components(forest) for arc in nx.bfs_edges(forest, min(part))]
    else:
        arcs = nx.maximum_branching(nx.from_numpy_array(weights, create_using=nx.DiGraph)).edges
    parents = {child: (parent,) for parent, child in arcs}
    return tuple(parents.get(child, ()) for child in range(len(weights)))


def hill_climb(gains: Gains, constraints: Constraints) -> Structure:
    """Climbs by single arcs; then turns round the arcs into each variable, keeping any higher summit."""
    climber = _Climber(gains, constraints)
    climber.climb()
    best = climber.structure
    for _ in range(_MOST_ROUNDS):
        improved = False
        for variable in range(len(best)):
            climber.turn_round(variable)
            climber.climb()
            gain = gains.of_replacing(best, climber.structure)
            if gain > -_NEGLIGIBLE:  # an equal summit may lead further
                best, improved = climber.structure, improved or gain > _NEGLIGIBLE
            climber.go_to(best)
        if not improved:
            break
    return best


class _Climber:
    def __init__(self, gains: Gains, constraints: Constraints) -> None:
        self._gains, self._constraints = gains, constraints
        count = len(constraints.required)
        self._arcs = np.zeros((count, count), bool)
        self._reach = np.eye(count, dtype=bool)  # whether there is a path, perhaps empty
        self._toggles = np.empty((count, count))  # the gain from adding or dropping each arc
        self._parents: list[Parents] = [() for _ in range(count)]
        self._stale = set(range(count))  # the columns of `_toggles` to work out again
        for parent, child in np.argwhere(constraints.required).tolist():
            self._toggle(parent, child)

    @property
    def structure(self) -> Structure:
        return tuple(self._parents)

    def go_to(self, structure: Structure) -> None:
        changed = [child for child, parents in enumerate(structure) if parents != self._parents[child]]
        for child in changed:
            for parent in set(self._parents[child]).difference(structure[child]):
                self._toggle(parent, child)
        for child in changed:
            for parent in set(structure[child]).difference(self._parents[child]):
                self._toggle(parent, child)

    def climb(self) -> None:
        visited = set()  # with blanks each gain comes from its own rows, so gains could lead in a circle
        while self.structure not in visited:
            visited.add(self.structure)
            for parent, child in self._best_move():
                self._toggle(parent, child)

    def turn_round(self, child: int) -> None:
        """Drops the arcs into a variable, and puts back the other way those that it can."""
        parents = [parent for parent in self._parents[child] if not self._constraints.required[parent, child]]
        for parent in parents:
            self._toggle(parent, child)
        for parent in parents:
            self._refresh()
            if self._toggles[child, parent] > -np.inf and not self._reach[parent, child]:
                self._toggle(child, parent)

    def _best_move(self) -> list[tuple[int, int]]:
        """The arcs to toggle for the best addition, removal or reversal; none at a summit."""
        self._refresh()
        singles = np.where(self._reach.T, -np.inf, self._toggles)
        parent, child = divmod(int(singles.argmax()), len(singles))
        best = max(singles[parent, child], _NEGLIGIBLE)
        move = [(parent, child)] if best > _NEGLIGIBLE else []
        parents, children = np.nonzero(self._arcs)
        reversals = self._toggles[parents, children] + self._toggles[children, parents]
        for at in np.flatnonzero(reversals > best):
            parent, child = int(parents[at]), int(children[at])
            routes = np.count_nonzero(self._arcs[parent] & self._reach[:, child])
            if routes == 1 and reversals[at] > best:
                best, move = reversals[at], [(parent, child), (child, parent)]
        return move

    def _refresh(self) -> None:
        constraints = self._constraints
        for child in self._stale:
            parents = self._parents[child]
            fixed = constraints.required[:, child] | constraints.forbidden[:, child]
            if len(parents) >= constraints.max_parents:
                fixed |= ~self._arcs[:, child]
            gains = self._gains.of_toggling(child, parents).round(_DECIMALS)
            self._toggles[:, child] = np.where(fixed, -np.inf, gains)
        self._stale.clear()

    def _toggle(self, parent: int, child: int) -> None:
        self._arcs[parent, child] ^= True
        self._parents[child] = tuple(sorted({parent}.symmetric_difference(self._parents[child])))
        self._stale.add(child)
        above = np.flatnonzero(self._reach[:, parent])
        if self._arcs[parent, child]:
            self._reach[above] |= self._reach[child]
            return
        for variable in above[self._reach[above].sum(axis=1).argsort()]:  # descendants come first
            self._reach[variable] = self._reach[self._arcs[variable]].any(axis=0)
            self._reach[variable, variable] = True
