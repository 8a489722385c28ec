"""The loops of Gibbs sampling in which each step needs the one before."""

from __future__ import annotations

import numpy as np

from plates.compiler.kernel import Kernel, Size, lanes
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
    logs: Array,
    places: Array,
    shared: int,
    spacing: int,
    chains: Size,
) -> None:
    """Eliminate the steps' atoms in order, then choose them in reverse: with no `uniforms`, at their best states.

    Table t holds logarithms at `values[offsets[t] + Σ state · stride]`. Past the `shared` cells come messages, which
    each chain has `spacing` further on. An atom that is in no step, or whose step sends no message (-1), is
    conditioned on just by keeping its state. The chains go together, so that they share each look-up.
    """
    steps = len(step_atoms)
    peaks = np.zeros(chains)
    for turn in range(2 * steps):
        forward = turn < steps
        step = turn if forward else 2 * steps - 1 - turn
        atom, message, cells = step_atoms[step], step_messages[step], 1
        if forward and message < 0:
            cells = 0
        elif forward:
            for entry in range(scope_starts[message], scope_starts[message + 1]):
                cells *= sizes[scope_atoms[entry]]
        size = sizes[atom]
        for cell in range(cells):
            if forward:
                rest = cell
                for entry in range(scope_starts[message], scope_starts[message + 1]):
                    other = scope_atoms[entry]
                    digit, rest = rest % sizes[other], rest // sizes[other]
                    for chain in range(chains):
                        states[other, chain] = digit
            for k in range(size):
                for part in lanes(chains):
                    logs[k, part] = 0.0
            for slot in range(input_starts[step], input_starts[step + 1]):
                table, stride = inputs[slot], 0
                first = offsets[table]
                for chain in range(chains):
                    places[chain] = first + (chain * spacing if first >= shared else 0)
                for entry in range(scope_starts[table], scope_starts[table + 1]):
                    other, length = scope_atoms[entry], scope_strides[entry]
                    if other == atom:
                        stride += length
                    else:
                        for chain in range(chains):
                            places[chain] += length * states[other, chain]
                for k in range(size):
                    for chain in range(chains):
                        logs[k, chain] += values[places[chain] + k * stride]
            for part in lanes(chains):
                peak = logs[0, part]
                for k in range(1, size):
                    peak = np.fmax(peak, logs[k, part])
                if len(uniforms) > 0:
                    total = peak - peak
                    for k in range(size):
                        total = total + np.exp(logs[k, part] - peak)
                        logs[k, part] = total
                    if forward:
                        peaks[part] = peak + np.log(total)
                    else:
                        peaks[part] = uniforms[step, part] * total
                else:
                    peaks[part] = peak
            for chain in range(chains):
                if forward:
                    values[offsets[message] + chain * spacing + cell] = peaks[chain]
                else:  # the first state that reaches the level
                    chosen = size - 1
                    for k in range(size - 2, -1, -1):
                        chosen = k if logs[k, chain] >= peaks[chain] else chosen
                    states[atom, chain] = chosen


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
