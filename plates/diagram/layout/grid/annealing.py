"""Simulated annealing of a population of grid layouts, from a fixed seed.

See Davidson and Harel (1996), "Drawing graphs nicely using simulated annealing". A state, of shape
(2, units + strides, layouts), is a cell for each unit and a stride for each expanded plate, so the copies of a
declaration stay evenly spaced whatever moves. Cells are (2, nodes, layouts): columns, then rows.

In a symmetric figure a node and its mirror image are one unit, cells may lie at halves, and the state ends with
the unit vector across the axis, which passes through 0.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from plates.diagram.figure.figure import Figure
from plates.diagram.layout.grid.costs import Costs
from plates.diagram.layout.grid.rectangles import starting_cells
from plates.runtime.arrays import Array

Layouts = list[tuple[float, Array]]
_POPULATION, _SMALLEST_POPULATION = 96, 12
_STEPS_PER_UNIT = 40
_WORK = 2e8  # the most operations that one search may spend on costs
_HOT, _COLD = 45.0, 2.0
_CULL_EVERY = 12
_EARLIEST_STOP, _PATIENCE = 0.6, 0.3  # as shares of the steps
FAULT = 1e6  # what each fault adds to the cost of a layout that is returned
_STRAIGHT = np.array([[1, -1, 0, 0], [0, 0, 1, -1]], np.float32)
_NEARBY = np.hstack([_STRAIGHT] * 3 + [2 * _STRAIGHT, np.array([[1, 1, -1, -1], [1, -1, 1, -1]], np.float32)])
_KNIGHT = np.array([[1, 1, -1, -1, 2, 2, -2, -2], [2, -2, 2, -2, 1, -1, 1, -1]], np.float32)
_HALVES = np.hstack([_STRAIGHT, _KNIGHT]) / 2
_LEAPS = np.hstack([3 * _STRAIGHT, 4 * _STRAIGHT])  # over the copies of another plate


def search(figure: Figure, wanted: int, start: Array | None = None) -> Layouts:
    """The best few layouts as (cost, cells), best first. They have faults only if all that were seen had."""
    costs = Costs(figure)
    moves = _Moves(figure, int(np.clip(_WORK / 2000 / costs.work, _SMALLEST_POPULATION, _POPULATION)))
    state = moves.first_state(start)
    size = state.shape[2]
    steps = max(40, min(_STEPS_PER_UNIT * (state.shape[1] - 1), int(_WORK / costs.work / size)))
    cost, faults = costs(moves.cells(state))
    best, best_rank = state.copy(), _rank(cost, faults)
    improved = 0  # the last step that found a better layout than any before
    for step in range(steps):
        if step > max(_EARLIEST_STOP * steps, improved + _PATIENCE * steps):
            break
        proposal = moves.propose(state)
        proposed, faults = costs(moves.cells(proposal))
        temperature = _HOT * (_COLD / _HOT) ** (step / steps)
        accepted = proposed - cost <= np.rint(temperature * moves.rng.standard_exponential(size))
        state, cost = np.where(accepted, proposal, state), np.where(accepted, proposed, cost)
        rank = _rank(proposed, faults)
        improved = step if rank.min() < best_rank.min() else improved
        best, best_rank = np.where(rank < best_rank, proposal, best), np.minimum(rank, best_rank)
        if step % _CULL_EVERY == _CULL_EVERY - 1:  # the worst layouts give way to copies of the best
            order = np.argsort(cost, kind="stable")
            worst, fittest = order[-(size // 6) :], order[: size // 6]
            state[:, :, worst], cost[worst] = state[:, :, fittest], cost[fittest]
    cells = moves.cells(best)
    cells = (cells - cells.min(axis=1, keepdims=True)).astype(float)
    found = {cells[:, :, k].tobytes(): k for k in np.argsort(best_rank, kind="stable")}
    return [(float(best_rank[k]), cells[:, :, k]) for k in list(found.values())[:wanted]]


def _rank(cost: Array, faults: Array) -> Array:
    return np.asarray(cost + FAULT * faults.astype(float))


class _Moves:
    """Random changes to states. One step makes one kind of change."""

    def __init__(self, figure: Figure, size: int) -> None:
        self.rng = np.random.default_rng(0)
        self._figure, self._size, self._each = figure, size, np.arange(size)
        images = [min(pair) for pair in enumerate(figure.mirror)]
        keys: Sequence[object] = images or [node.unit for node in figure.nodes]
        numbers: dict[object, int] = {unit: k for k, unit in enumerate(dict.fromkeys(keys))}
        self._unit = np.array([numbers[key] for key in keys])
        self._sides = np.sign(np.array(figure.mirror) - np.arange(len(figure.mirror))).astype(np.float32)
        self._units = len(numbers)
        steps = [[dict(node.steps).get(plate, 0) for plate in figure.axes] for node in figure.nodes]
        self._spread = np.hstack([np.eye(self._units)[self._unit], np.array(steps)]).astype(np.float32)
        self._stride_axes = np.eye(2, dtype=np.float32)[:, list(figure.axes.values()), None]

        pins = {numbers[node.unit]: node.pin for node in figure.nodes if node.pin}
        self._pinned = list(pins)
        self._pins = _near_origin(np.array(list(pins.values()), object).reshape(-1, 2).T)[:, :, None]

        adjacent = np.zeros((self._units, self._units), bool)
        for edge in figure.edges:
            adjacent[self._unit[edge.source], self._unit[edge.target]] = True
        adjacent = (adjacent | adjacent.T) & ~np.eye(self._units, dtype=bool)
        self._groups = self._groups_that_move_together(adjacent)
        adjacent[~adjacent.any(axis=1)] = True  # a lone node may go beside any other
        self._pairs = np.array(np.nonzero(adjacent))
        often = [self._carry, self._carry, self._shift_group, self._shift_side, self._shift_side]
        self._kinds = [*[self._beside] * 4, self._squeeze_in, *often, self._turn, self._turn]
        further = [_HALVES] if figure.mirror else [_LEAPS] if len(figure.axes) > 1 else []
        self._offsets = np.hstack([_NEARBY, *further])

    def _groups_that_move_together(self, adjacent: Array) -> Array:
        """(units, groups): units and plates, with and without what hangs on them, and everything."""
        plates = [np.isin(np.arange(self._units), self._unit[sorted(p.members)]) for p in self._figure.plates]
        cores = np.array([*np.eye(self._units, dtype=bool), *plates, *plates])
        hanging = ~(~cores @ adjacent) & adjacent.any(axis=0)
        with_neighbours, everything = cores[: self._units] | adjacent, np.ones(self._units, bool)
        return np.vstack([cores | hanging, *plates, with_neighbours, everything]).T

    def cells(self, state: Array) -> Array:
        if self._figure.mirror:
            return np.asarray(state[:, self._unit] * (1 + state[:, -1:] * (self._sides[:, None] - 1)))
        return np.asarray(self._spread @ state) if self._figure.axes else state

    def first_state(self, start: Array | None) -> Array:
        if self._figure.axes or self._figure.mirror:
            side = math.isqrt(self._units) + 2
            units = self.rng.integers(side, size=(2, self._units, self._size))
            return self._settled(units, self._first_axes() if self._figure.mirror else self._first_strides())
        if start is None:
            start = starting_cells(self._units, [plate.members for plate in self._figure.plates])
        units = np.repeat(start[:, :, None], self._size, axis=2)
        units = np.where(self._coin(), units, units[::-1]) * np.where(self._coin(2), 1, -1)[:, None]
        return self._settled(units, np.zeros((2, 0, self._size)))

    def _first_axes(self) -> Array:
        """The axis runs in the figure's direction, or else upright in most layouts."""
        direction = self._figure.direction
        upright = np.full(self._size, direction == "down") if direction else self._each % 3 > 0
        return np.array([upright, ~upright])[:, None]

    def _first_strides(self) -> Array:
        """Along each axis, a plate's stride clears all the copies of the plates inside it."""
        lengths = np.zeros((len(self._figure.axes), self._size))
        steps = self._spread[:, self._units :]
        for plate in reversed(range(len(lengths))):
            same_axis = self._stride_axes[0, :, 0] == self._stride_axes[0, plate, 0]
            inside = same_axis & steps[steps[:, plate] != 0].any(axis=0)
            lengths[plate] = (np.ptp(steps, axis=0) * inside) @ lengths + self.rng.integers(1, 4, self._size)
        return np.asarray(self._stride_axes * lengths)

    def _settled(self, units: Array, strides: Array) -> Array:
        state = np.concatenate([units, strides], axis=1, dtype=np.float32)
        state[:, self._pinned] = self._pins
        if self._figure.mirror:
            state[:, self._unit[self._sides == 0]] *= 1 - state[:, -1:]
            state = np.where(state[:, -1:], state, np.floor(state))
        return state

    def propose(self, state: Array) -> Array:
        units, strides = state[:, : self._units], state[:, self._units :]
        if self._figure.axes and self.rng.random() < 0.25:
            change = self.rng.integers(-1, 2, strides.shape[1:])
            strides = np.maximum(strides + change, 1) * self._stride_axes
            if self.rng.random() < 0.5:
                return self._settled(units, strides)
        return self._settled(self._kinds[self.rng.integers(len(self._kinds))](units), strides)

    def _coin(self, *shape: int) -> Array:
        return self.rng.random((*shape, self._size)) < 0.5

    def _choose(self, columns: Array) -> Array:
        """One column for each layout."""
        return np.asarray(columns.take((self.rng.random(self._size) * columns.shape[1]).astype(int), 1))

    def _pick(self, units: Array, offsets: Array) -> tuple[Array, Array, Array, Array]:
        """A unit, its cell, a cell near one of its neighbours, and the step from the neighbour to that."""
        mover, anchor = self._choose(self._pairs)
        offset = self._choose(offsets)
        return mover, units[:, mover, self._each], units[:, anchor, self._each] + offset, offset

    def _beside(self, units: Array) -> Array:
        """Put a unit beside a neighbour, changing places with whatever is there."""
        mover, old, new, _ = self._pick(units, self._offsets)
        there = units == new[:, None]
        moved = np.where(there[0] & there[1], old[:, None], units)
        moved[:, mover, self._each] = new
        return moved

    def _squeeze_in(self, units: Array) -> Array:
        """Put a unit beside a neighbour, on a new row or column."""
        mover, _, new, offset = self._pick(units, _STRAIGHT)
        moved = units + offset[:, None] * (((units - new[:, None]) * offset[:, None]).sum(axis=0) >= 0)
        moved[:, mover, self._each] = new
        return np.asarray(moved)

    def _carry(self, units: Array) -> Array:
        """Put a unit beside a neighbour, along with the nodes that hang on it."""
        mover, old, new, _ = self._pick(units, self._offsets)
        return np.asarray(units + (new - old)[:, None] * self._groups[:, mover])

    def _shift_group(self, units: Array) -> Array:
        return np.asarray(units + self._choose(self._offsets)[:, None] * self._choose(self._groups))

    def _beyond(self, units: Array) -> tuple[Array, Array]:
        """The units on one side of some unit's row or column, and that unit's cell."""
        _, cell, _, offset = self._pick(units, _STRAIGHT)
        return ((units - cell[:, None]) * offset[:, None]).sum(axis=0) >= 0, cell

    def _shift_side(self, units: Array) -> Array:
        return np.asarray(units + self._choose(_STRAIGHT)[:, None] * self._beyond(units)[0])

    def _turn(self, units: Array) -> Array:
        """Mirror, rotate or transpose a group or one side of the grid about a unit."""
        side, pivot = self._beyond(units)
        chosen = np.where(self._coin(), side, self._choose(self._groups))
        relative = units - pivot[:, None]
        turned = np.where(self._coin(), relative, relative[::-1]) * np.where(self._coin(2), 1, -1)[:, None]
        return np.where(chosen, turned + pivot[:, None], units)


def _near_origin(pins: Array) -> Array:
    """The pins in the same order, with no more than a few empty lines between any two."""
    near = np.zeros(pins.shape, np.float32)
    for axis, wanted in enumerate(pins):
        lines, which = np.unique(wanted, return_inverse=True)
        near[axis] = np.concatenate([[0], np.cumsum(np.minimum(np.diff(lines), 8))])[which]
    return np.asarray(np.rint(near * 64) / 64)  # exact in binary, so that costs are too
