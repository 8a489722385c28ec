"""The sums over all paths of first-order chains of finite states, as one primitive (Rabiner, 1989).

It serves native code, which cannot call the planner's own sweeps. Its table is (old state, new state, time), in logs.
"""

from __future__ import annotations

import numpy as np

from plates.record.cellwise import times
from plates.record.node import Node, Operand, Primitive, apply
from plates.runtime.arrays import Array, Indices


def forward_backward(
    beliefs: Array, table: Array, work: Array, bounds: Indices, states: int, sequences: int
) -> None:
    """Leaves the posterior of each cell of the table, and after those the log of each sequence's sum."""
    length = bounds[sequences]
    for number in range(sequences):
        first = bounds[number]
        beliefs[states * states * length + number] = _sweep(
            beliefs[first:], table[first:], work, states, length, bounds[number + 1] - first
        )


def _sweep(beliefs: Array, table: Array, work: Array, states: int, length: int, steps: int) -> float:
    """Over the first `steps` of rows that are `length` long."""
    past, present, stride = work, work[states:], states * length
    for state in range(states):
        past[state] = 0.0 if state == 0 else -np.inf
    for t in range(steps):  # the beliefs are first of the old state given the new
        for new in range(states):
            cell, top, total = new * length + t, -np.inf, 0.0
            for old in range(states):
                top = max(past[old] + table[cell + old * stride], top)
            for old in range(states):
                log = past[old] + table[cell + old * stride]
                weight = 0.0 if log == -np.inf else 1.0
                if not (log == top or log == -np.inf):
                    weight = np.exp(log - top)
                beliefs[cell + old * stride], total = weight, total + weight
            present[new] = top
            if not total <= 1:
                present[new] += np.log(total)
                for old in range(states):
                    beliefs[cell + old * stride] /= total
        past, present = present, past
    top, total = -np.inf, 0.0
    for state in range(states):
        top = max(past[state], top)
    for state in range(states):
        total += np.exp(past[state] - top)
    for state in range(states):
        present[state] = np.exp(past[state] - top) / total if top > -np.inf else 0.0
    for back in range(steps):
        for old in range(states):
            past[old] = 0.0
            for new in range(states):
                cell = old * stride + new * length + steps - 1 - back
                beliefs[cell] *= present[new]
                past[old] += beliefs[cell]
        past, present = present, past
    return top + np.log(total) if top > -np.inf else top


def _swept(node: Node, tables: Array) -> Array:
    found, states, bounds = np.empty((len(tables), node.size)), tables.shape[1], node.options
    for beliefs, table in zip(found, tables, strict=True):
        forward_backward(beliefs, table.ravel(), np.empty(2 * states), bounds, states, len(bounds) - 1)
    return found


def _through_sums(flow: Operand, node: Node) -> Operand:
    table, lengths = node.operands[0], np.diff(node.options)
    of_steps = (
        flow[-1] if len(lengths) == 1 else np.take(flow, table.size + np.arange(len(lengths)).repeat(lengths))
    )
    return times(of_steps, node[: table.size].reshape(table.shape))


FINITE_CHAIN = Primitive("finite_chain", _swept, [_through_sums])


def log_sums_over_paths(table: Operand, firsts: Array) -> Operand:
    """For each sequence, from the times at which they start. There the table's rows must be alike."""
    bounds = np.append(firsts, table.shape[-1]).astype(np.int64)
    return apply(FINITE_CHAIN, [table], (table.size + len(firsts),), float, bounds)[table.size :]
