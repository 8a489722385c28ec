"""Metropolis steps on a few switches, one at a time, by the density that NUTS has compiled.

The numbers that it moves stay as they are. Those are measured from their priors' scales, so a coefficient whose
switch goes from slab to spike shrinks with it.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plates.density.held import State, data_with_gaps, state_values
from plates.methods.mcmc.nuts.chain import CompiledDensity
from plates.runtime.arrays import Array


class Flips:
    def __init__(self, target: CompiledDensity) -> None:
        problem, self._names = target.density.problem, target.density.given
        self._program, self._memory = target.without_gradient, target.without_gradient.memory()
        self._sites = [
            (name, cell, state_values(problem, name))
            for name in self._names
            for cell in np.flatnonzero(np.isnan(data_with_gaps(problem, name)))
        ]

    def update(self, state: State, moved: Sequence[Array], rng: np.random.Generator) -> None:
        """`moved` has the chains' positions and their centres."""
        state.update({name: state[name].copy() for name in self._names})
        given = [state[name] for name in self._names]
        current, chains = self._program(self._memory, *moved, *given)[0][:, 0], len(moved[0])
        for (name, cell, states), (luck, pick) in zip(
            self._sites, rng.random((len(self._sites), 2, chains)), strict=True
        ):
            values = state[name].reshape(chains, -1)[:, cell]
            old, other = values.copy(), states[(pick * (len(states) - 1)).astype(int)]
            values[:] = np.where(other == old, states[-1], other)
            logs = self._program(self._memory, *moved, *given)[0][:, 0]
            taken = np.log(luck) < logs - current
            values[:], current = np.where(taken, values, old), np.where(taken, logs, current)
