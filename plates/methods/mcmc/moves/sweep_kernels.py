"""The loops of Gibbs sampling in which each step needs the one before."""

from __future__ import annotations

import numpy as np

from plates.compiler.kernel import Kernel
from plates.compiler.libm import exp, log
from plates.runtime.arrays import Array


@Kernel
def sweep_tables(
    states: Array,
    sizes: Array,
    values: Array,
    offsets: Array,
    scope_starts: Array,
    scope_atoms: Array,
    scope_strides: Array,
    step_atoms: Array,
    step_messages: Array,
    input_starts: Array,
    inputs: Array,
    uniforms: Array,
    maximise: bool,
) -> None:
    """Eliminate the steps' atoms in order, then choose them in reverse, for each chain's row of `states`.

    Table t holds logarithms at `values[offsets[t] + Σ state · stride]`. An atom that is in no step, or whose
    step sends no message (-1), is conditioned on just by keeping its state.
    """
    widest, steps = 1, len(step_atoms)
    for step in range(steps):
        widest = max(widest, sizes[step_atoms[step]])
    logs = np.zeros(widest)
    for chain in range(len(states)):
        state = states[chain]
        for turn in range(2 * steps):
            forward = turn < steps
            step = turn if forward else 2 * steps - 1 - turn
            atom, message, cells = step_atoms[step], step_messages[step], 1
            if forward and message < 0:
                cells = 0
            elif forward:
                for entry in range(scope_starts[message], scope_starts[message + 1]):
                    state[scope_atoms[entry]] = 0
                    cells *= sizes[scope_atoms[entry]]
            size = sizes[atom]
            for cell in range(cells):
                for k in range(size):
                    logs[k] = 0.0
                for slot in range(input_starts[step], input_starts[step + 1]):
                    table = inputs[slot]
                    place, stride = offsets[table], 0
                    for entry in range(scope_starts[table], scope_starts[table + 1]):
                        if scope_atoms[entry] == atom:
                            stride += scope_strides[entry]
                        else:
                            place += scope_strides[entry] * state[scope_atoms[entry]]
                    for k in range(size):
                        logs[k] += values[place + k * stride]
                chosen = 0
                for k in range(1, size):
                    if logs[k] > logs[chosen]:
                        chosen = k
                peak, total = logs[chosen], 0.0
                if not maximise:
                    for k in range(size):
                        total += 1.0 if k == chosen else exp(logs[k] - peak)
                        logs[k] = total
                if forward:
                    values[offsets[message] + cell] = peak if maximise else peak + log(total)
                    for entry in range(scope_starts[message], scope_starts[message + 1]):  # the next cell
                        other = scope_atoms[entry]
                        state[other] += 1
                        if state[other] < sizes[other]:
                            break
                        state[other] = 0
                else:
                    if not maximise:
                        level, chosen = uniforms[chain, step] * total, 0
                        while chosen < size - 1 and logs[chosen] <= level:
                            chosen += 1
                    state[atom] = chosen


@Kernel
def sweep_switches(
    states: Array,
    weights: Array,
    counts: Array,
    totals: Array,
    starts: Array,
    entries: Array,
    cell_steps: Array,
    row_steps: Array,
    pseudo_counts: Array,
    pseudo_totals: Array,
    uniforms: Array,
) -> None:
    """Draw each switch given the others, with the proportions that they share summed out.

    Switch i adds one count for each of `entries[starts[i]:starts[i + 1]]`, which holds a term, a cell, a row,
    and how many earlier entries of the switch have that cell and that row. In state k the cell moves by
    `cell_steps[term, k]` and the row by `row_steps[term, k]`, or the entry does not count if that is negative.
    """
    size = weights.shape[1]
    odds = np.zeros(size)
    for switch in range(len(states)):
        first, last, old = starts[switch], starts[switch + 1], states[switch]
        for entry in range(first, last):
            term = entries[entry, 0]
            if row_steps[term, old] >= 0:
                counts[entries[entry, 1] + cell_steps[term, old]] -= 1
                totals[entries[entry, 2] + row_steps[term, old]] -= 1
        own = switch if len(weights) > 1 else 0
        for k in range(size):
            odds[k] = weights[own, k]
        for entry in range(first, last):
            term, peak = entries[entry, 0], 0.0
            for k in range(size):
                if row_steps[term, k] >= 0:
                    cell = entries[entry, 1] + cell_steps[term, k]
                    row = entries[entry, 2] + row_steps[term, k]
                    odds[k] *= (pseudo_counts[cell] + (counts[cell] + entries[entry, 3])) / (
                        pseudo_totals[row] + (totals[row] + entries[entry, 4])
                    )
            if (entry - first) % 4 == 3:  # before a long product underflows
                for k in range(size):
                    peak = max(peak, odds[k])
                for k in range(size):
                    odds[k] /= peak
        total = 0.0
        for k in range(size):
            total += odds[k]
            odds[k] = total
        level, new = uniforms[switch] * total, 0
        for k in range(size - 1):
            new += 1 if odds[k] <= level else 0
        new = new if total > 0 else old
        states[switch] = new
        for entry in range(first, last):
            term = entries[entry, 0]
            if row_steps[term, new] >= 0:
                counts[entries[entry, 1] + cell_steps[term, new]] += 1
                totals[entries[entry, 2] + row_steps[term, new]] += 1
