"""The sum over all paths of a first-order chain of finite states, as one primitive (Rabiner, 1989).

It serves native code, which cannot call the planner's own sweeps. Its table is (old state, new state, time), in logs.
"""

from __future__ import annotations

import numpy as np

from plates.record.cellwise import times
from plates.record.node import Node, Operand, Primitive, apply
from plates.runtime.arrays import Array


def forward_backward(beliefs: Array, table: Array, work: Array, states: int, length: int) -> None:
    """Leaves the posterior of each cell of the table, and after those the log of the sum."""
    past, present, stride = work, work[states:], states * length
    for state in range(states):
        past[state] = 0.0 if state == 0 else -np.inf
    for t in range(length):  # the beliefs are first of the old state given the new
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
    beliefs[states * stride] = top + np.log(total) if top > -np.inf else top
    for state in range(states):
        present[state] = np.exp(past[state] - top) / total
    for back in range(length):
        for old in range(states):
            past[old] = 0.0
            for new in range(states):
                cell = old * stride + (new + 1) * length - 1 - back
                beliefs[cell] *= present[new]
                past[old] += beliefs[cell]
        past, present = present, past


def _swept(node: Node, tables: Array) -> Array:
    found, (states, _, length) = np.empty((len(tables), node.size)), tables.shape[1:]
    for beliefs, table in zip(found, tables, strict=True):
        forward_backward(beliefs, table.ravel(), np.empty(2 * states), states, length)
    return found


FINITE_CHAIN = Primitive(
    "finite_chain", _swept, [lambda flow, node: times(flow[-1], node[:-1].reshape(node.operands[0].shape))]
)


def log_sum_over_paths(table: Operand) -> Operand:
    """At the first time, the table's rows must be alike."""
    return apply(FINITE_CHAIN, [table], (table.size + 1,))[-1:]
