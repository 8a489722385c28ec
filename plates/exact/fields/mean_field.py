"""Independent distributions for a field's atoms, updated one atom at a time (naive mean field)."""

from __future__ import annotations

import math

import numpy as np

from plates.compiler.kernel import ALWAYS, Kernel
from plates.exact.fields.field import Field
from plates.exact.fields.messages import laid_out
from plates.runtime.arrays import Array, Generator

_NEGLIGIBLE = 1e-12


class AtomSweeps:
    """For fields with the atoms of this one, and with no impossible cell in a table of several."""

    def __init__(self, field: Field) -> None:
        atoms, edges, _, digits = laid_out(field)
        slots, order = np.append(0, np.cumsum(field.sizes[atoms])), np.argsort(atoms, kind="stable")
        starts = np.searchsorted(atoms[order], np.arange(len(field.firsts)))
        # From a digit to a place among the chances.
        shifts = field.firsts[atoms] - (slots[:-1] - slots[edges[:, 0]])
        steps = [
            np.tile([math.prod(logs.shape[axis + 1 : -1]) for axis in range(len(own))], own.shape[1])
            for own, logs in field.cliques
        ]
        strides = np.concatenate([np.zeros(0, int), *steps])
        self._layout = field.firsts, starts, order, edges[order], strides[order], shifts, digits

    def swept(self, field: Field, chances: Array, hard: bool = False, rng: Generator | None = None) -> Array:
        """New chances, laid out like `unary`. If `hard`, each atom takes its best state, or with an `rng` draws one."""
        values = np.concatenate(
            [np.zeros(0), *(np.moveaxis(logs, -1, 0).ravel() for _, logs in field.cliques)]
        )
        logs = field.unary + (rng.gumbel(size=len(chances)) if rng else 1e-9 * chances * hard)
        _sweep(ALWAYS, chances := chances.copy(), logs, values, *self._layout, int(hard))
        return chances


@Kernel
def _sweep(
    chances: Array,
    logs: Array,
    values: Array,
    firsts: Array,
    starts: Array,
    incident: Array,
    edges: Array,
    strides: Array,
    shifts: Array,
    digits: Array,
    hard: int,
) -> None:
    """Each atom's `logs` gain its tables' expectations. The layout is `message_kernel`'s, with `edges` by atom."""
    for atom in range(len(firsts) - 1):
        own = logs[firsts[atom] :]
        size = firsts[atom + 1] - firsts[atom]
        for entry in range(starts[atom], starts[atom + 1]):
            edge, cells, stride = incident[entry], edges[entry, 2], strides[entry]
            first, axes, outer = edges[entry, 0], edges[entry, 1], 0
            while outer < cells:
                for cell in range(outer, outer + stride):  # those at this atom's first state
                    chance = 1.0
                    for axis in range(axes):
                        if first + axis != edge:
                            chance *= chances[
                                shifts[first + axis] + digits[edges[entry, 4] + cell * axes + axis]
                            ]
                    if chance > _NEGLIGIBLE:
                        for state in range(size):
                            own[state] += chance * values[edges[entry, 3] + cell + state * stride]
                outer += stride * size
        best, total = firsts[atom], 0.0
        for place in range(firsts[atom], firsts[atom + 1]):
            best = place if logs[place] > logs[best] else best
        for place in range(firsts[atom], firsts[atom + 1]):
            chances[place] = 1.0 if place == best else 0.0 if hard > 0 else np.exp(logs[place] - logs[best])
            total += chances[place]
        for place in range(firsts[atom], firsts[atom + 1]):
            chances[place] /= total
