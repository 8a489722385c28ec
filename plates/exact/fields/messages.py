"""Messages between a field's atoms and its tables.

With whole shares they are loopy belief propagation (Pearl, 1988). With shares that add up to at most one they
lower an upper bound on the maximum (sequential reweighted message passing; Kolmogorov, 2015).
"""

from __future__ import annotations

import copy

import numpy as np

from plates.exact.fields.branch_kernel import descend
from plates.exact.fields.field import Field
from plates.exact.fields.message_kernel import CHOOSE, COLUMNS, MAXIMISE, SUM, sweep
from plates.runtime.arrays import Array

_EDGE_OPERATIONS = 20  # beside those on its table's cells
_MOMENTUM = 0.9  # of the last change, carried on for as long as the bound falls
_UNDAMPED = 30  # sweeps


class Messages:
    """`beliefs` are logarithms laid out like `unary`, zero at each atom's `chosen` state."""

    def __init__(self, field: Field) -> None:
        self.field, count = field, len(field.sizes)
        self._atoms, edges, values, digits = laid_out(field)
        self._slots = np.append(0, np.cumsum(field.sizes[self._atoms]))
        self.degrees = np.bincount(self._atoms, minlength=count)
        starts, incident = np.append(0, np.cumsum(self.degrees)), np.argsort(self._atoms, kind="stable")
        self._layout = starts, incident, edges, self._slots, values, digits
        self.operations = float(
            edges[:, 1] @ edges[:, 2] + _EDGE_OPERATIONS * (len(edges) + count)
        )  # a sweep
        self._orders = np.arange(count), np.arange(count)[::-1].copy()
        self._shares = _shares(self._atoms, edges, count)
        self._clear()

    def _clear(self) -> None:
        self.unary, self._messages = self.field.unary.copy(), np.zeros(self._slots[-1])
        self.beliefs, self.chosen = np.zeros_like(self.unary), np.zeros_like(self.degrees)
        self.bound, self._before = np.inf, self._messages

    def copy(self, cleared: bool = False) -> Messages:
        other = copy.copy(self)
        other._clear()
        if not cleared:
            other.unary[:], other._messages[:] = self.unary, self._messages
        return other

    def _sweep(self, mode: int, backwards: bool = False, slack: float = np.inf) -> float:
        from plates.compiler.translate import compiled

        order, work = self._orders[backwards], np.empty(2 * self.field.sizes.max(initial=0))
        shares = np.ones(len(self._atoms)) if mode == SUM else self._shares[backwards]
        fixed = order, shares, self._shares[not backwards], slack, self.field.firsts, *self._layout
        changed = self.unary, self._messages, self.beliefs, self.chosen, work
        return float(compiled(sweep)(mode, len(order), *fixed, *changed) + self.field.constant)

    def tighten(self, floor: float) -> None:
        """There and back, with momentum, for a new `bound` on the scores above `floor`."""
        reached = self._messages
        self._messages = reached + _MOMENTUM * np.where(reached > -np.inf, reached - self._before, 0)
        bound = self._sweep(MAXIMISE)
        if bound > floor:
            bound = self._sweep(MAXIMISE, True, bound - floor)
        self.bound, self._before = bound, reached if bound < self.bound < np.inf else self._messages

    def propagate(self, sweeps: int, tolerance: float) -> float:
        """Sum-product, damped unless it soon settles. Returns the last change of a belief; NaN at a contradiction."""
        change = np.inf
        for turn in range(sweeps):
            before, believed = self._messages.copy(), np.exp(self.beliefs)
            if self._sweep(SUM) == -np.inf:
                return np.nan
            if (change := float(np.abs(np.exp(self.beliefs) - believed).max(initial=0))) < tolerance and turn:
                break
            if turn > _UNDAMPED:
                self._messages = (self._messages + before) / 2
        return change

    def choose(self) -> Array | None:
        """Fix each atom in turn at its best state given those that are fixed. None at a dead end.

        Called again it is iterated conditional modes.
        """
        return self.chosen.copy() if self._sweep(CHOOSE) > -np.inf else None

    def descend(
        self, floor: float, margin: float, effort: float, conflicts: Array
    ) -> tuple[Array | None, bool]:
        """After `tighten`, the best states that branch and bound finds above `floor`, and whether it saw them all.

        Atoms with many `conflicts` go first, and it adds to their counts.
        """
        from plates.compiler.translate import compiled

        firsts, span, links = self.field.firsts, len(self._messages), len(self._atoms)
        places = np.repeat(firsts[self._atoms] - self._slots[:-1], np.diff(self._slots)) + np.arange(span)
        kept = self.unary - np.bincount(places, self._messages, len(self.unary))  # by the atoms
        share = np.where(self.unary > -np.inf, kept / np.repeat(self.degrees, self.field.sizes), -np.inf)
        cells, chosen = np.concatenate([self._messages + share[places], np.zeros(links)]), self.chosen.copy()
        floor -= self.field.constant + self.unary[firsts[:-1] + chosen][self.degrees == 0].sum()
        order = np.argsort(-(conflicts + 1) * self.degrees, kind="stable")[: np.count_nonzero(self.degrees)]
        work = cells, np.empty(5 * span), np.zeros(11 * span, np.intp), conflicts, chosen, self._atoms, links
        chosen[order[:1]] = -1  # until states are found
        left = compiled(descend)(len(order), floor, margin, effort, order, *self._layout, *work)
        return chosen if chosen.min() >= 0 else None, left > 0


def laid_out(field: Field) -> tuple[Array, Array, Array, Array]:
    """The atom of each edge, and the kernel's `edges`, `values` and `digits`."""
    atoms, edges, digits = [np.zeros(0, np.intp)], [np.zeros((0, COLUMNS), np.intp)], [np.zeros(0, np.intp)]
    values, edges_before, values_before, digits_before = [np.zeros(0)], 0, 0, 0
    for own, logs in field.cliques:
        (axes, count), possible = own.shape, logs.max(axis=-1) > -np.inf
        atoms.append(own.T.ravel())
        values.append(logs[possible].T.ravel())
        digits.append((np.argwhere(possible) + np.cumsum([0, *possible.shape[:-1]])).ravel())
        tables, cells = np.arange(count), len(digits[-1]) // axes
        rows = np.full((count, COLUMNS), [edges_before, axes, cells, values_before, digits_before])
        rows[:, 0] += axes * tables
        rows[:, 3] += cells * (tables % logs.shape[-1])
        edges.append(np.repeat(rows, axes, axis=0))
        edges_before += own.size
        values_before += len(values[-1])
        digits_before += len(digits[-1])
    return np.concatenate(atoms), np.concatenate(edges), np.concatenate(values), np.concatenate(digits)


def _shares(atoms: Array, edges: Array, count: int) -> list[Array]:
    """For each edge, forwards and backwards: an atom's belief goes to the tables that have atoms still to come."""
    firsts = np.flatnonzero(edges[:, 0] == np.arange(len(atoms)))
    ahead = [
        atoms != np.repeat(last.reduceat(atoms, firsts), edges[firsts, 1])
        for last in (np.maximum, np.minimum)
    ]
    most = np.maximum(*(np.bincount(atoms, own, count) for own in ahead))
    return [own / most[atoms] for own in ahead]
