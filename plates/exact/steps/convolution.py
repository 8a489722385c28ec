"""Eliminating the terms of a long sum of whole numbers, when nothing else ties them to each other.

Links from one running total to the next would each be a table with the square of its range. This keeps only the
totals' own logarithms, and shifts them.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from plates.exact.factors.factor import Factor, Ref, Variable, spread
from plates.exact.factors.grouping import Grouping
from plates.exact.steps.belief import Belief
from plates.exact.steps.outline import Outline
from plates.exact.steps.step import Choices, RunValues, Step
from plates.exact.tables.passes import LOWEST, draw
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget


class _Totals(NamedTuple):
    """The *shared* axes are those of the variables outside the plate, which come first in every array."""

    logs: Array  # (*shared, states, atoms)
    shifts: Array  # (states, atoms): in steps of the greatest common divisor, from each atom's least
    running: list[Array]  # before each atom and after the last, (*shared, steps)
    places: Array  # the step of each state of the sum


class ConvolutionStep(Step):
    """The `addends` are no table, but the value of each state of some atoms. Their second axis is the sum."""

    def __init__(
        self, variable: Variable, addends: Outline, factors: Sequence[Outline], budget: Budget
    ) -> None:
        self.variables, self.inputs, self._addends = [variable], factors, addends
        self._positions: dict[Outline, tuple[int, ...]] = {}
        self._atoms: dict[Outline, Grouping] = {}
        others = (ref for own in factors if own is not addends for ref in own.axes)
        shared = list(dict.fromkeys(ref.variable for ref in others if ref.variable is not variable))
        for own in factors:
            (pick,) = (ref.pick for ref in own.axes if ref.variable is variable)
            self._atoms[own] = Grouping(pick, own.count, variable.count)
            self._positions[own] = tuple(
                shared.index(ref.variable) if ref.variable in shared else len(shared) for ref in own.axes
            )
        self.outputs = [Outline(1, (*(Ref(own, 0) for own in shared), addends.axes[1]))]
        self.enumerated = math.prod(map(float, self.outputs[0].sizes)) * variable.count / 2
        budget.afford(self.enumerated / 2, lambda: (variable.name,))  # they are never copied

    def forward(self, numbers: RunValues) -> _Totals:
        (variable,), (output,), rank = self.variables, self.outputs, len(self.outputs[0].axes)
        logs = np.zeros((*output.sizes[:-1], variable.size, variable.count))
        for own in (own for own in self.inputs if own is not self._addends):
            log = self._atoms[own].sum(numbers.factors[own].log, len(own.axes))
            logs += spread(log, self._positions[own], rank)
        values = self._atoms[self._addends].sum(numbers.factors[self._addends].log[:, 0], 1).astype(np.int64)
        unit = np.gcd.reduce(shifts := values - values.min(axis=0), axis=None)
        states = np.asarray(numbers.variables[output.axes[-1].variable].states, np.int64)
        totals = _Totals(
            logs, shifts // unit, [np.zeros((*logs.shape[:-2], 1))], (states - states[0]) // unit
        )
        for atom, own_shifts in enumerate(totals.shifts.T.tolist()):
            length = (before := totals.running[-1]).shape[-1]
            totals.running.append(after := np.full((*before.shape[:-1], length + max(own_shifts)), -np.inf))
            for state, shift in enumerate(own_shifts):
                part = after[..., shift : shift + length]
                np.logaddexp(part, before + logs[..., state, atom, None], out=part)
        numbers.factors[output] = Factor(1, output.axes, totals.running[-1][..., totals.places, None])
        return totals

    def reverse(
        self, kept: _Totals, beliefs: Sequence[Belief], wanted: Collection[Outline]
    ) -> dict[Outline, Belief]:
        weights, found = np.zeros(kept.running[-1].shape), np.zeros(kept.logs.shape)
        weights[..., kept.places] = beliefs[0].weights[0, ..., 0]
        for atom, shifts in reversed(list(enumerate(kept.shifts.T.tolist()))):
            before, after = kept.running[atom], np.maximum(kept.running[atom + 1], LOWEST)
            later, weights = weights, np.zeros(before.shape)
            for state, shift in enumerate(shifts):
                part = (..., slice(shift, shift + before.shape[-1]))
                flow = later[part] * np.exp(before + kept.logs[..., state, atom, None] - after[part])
                found[..., state, atom] = flow.sum(axis=-1)
                weights += flow
        return {
            own: Belief(found[None]).onto(own, self._positions[own], self._atoms[own].pick) for own in wanted
        }

    def choose(self, kept: _Totals, assignment: Choices) -> None:
        if assignment.rng is None:
            return
        (variable,), draws = self.variables, assignment.draws
        *shared, state = (np.broadcast_to(assignment.read(ref)[:, 0], draws) for ref in self.outputs[0].axes)
        place, states = kept.places[state], np.empty((draws, variable.count), np.intp)
        for atom in reversed(range(variable.count)):
            before, sources = kept.running[atom], place - kept.shifts[:, atom, None]
            inside = sources.clip(0, before.shape[-1] - 1)
            logs = before[(*shared, inside)] + kept.logs[(*shared, np.arange(variable.size)[:, None], atom)]
            logs[inside != sources] = -np.inf
            states[:, atom] = draw(np.exp(logs - logs.max(axis=0)), (draws,), assignment.rng)
            place = place - kept.shifts[states[:, atom], atom]
        assignment.write(variable, range(variable.count), states)
