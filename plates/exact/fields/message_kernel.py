"""One sweep of message passing, atom by atom, in logarithms.

An edge joins a table to one of its atoms, and holds the atom's message to the table from `messages[slots[edge]]`.
A table lists only its possible cells. Each edge has a row of `edges`: its table's first edge, number of axes and
number of cells, and where the cells' logarithms begin in `values` and their states in `digits`, as places
among the table's messages. The edges of atom i are `incident[starts[i]:starts[i + 1]]`.
"""

from __future__ import annotations

import numpy as np

from plates.runtime.arrays import Array, Indices

MAXIMISE, SUM, CHOOSE = 0, 1, 2
COLUMNS = 5  # of `edges`
_NEVER = -np.inf


def sent_to(axes: int, places: Indices, sent: Array) -> float:
    """The sum of the messages to one cell. The commonest cases need no loop."""
    log = sent[places[0]] + sent[places[1]]
    if axes > 2:
        log += sent[places[2]]
        if axes > 3:
            log += sent[places[3]]
            for axis in range(4, axes):
                log += sent[places[axis]]
    return log


def _receive(
    edge: int,
    size: int,
    mode: int,
    edges: Indices,
    slots: Indices,
    values: Array,
    digits: Indices,
    messages: Array,
    work: Array,
) -> float:
    """Replace an edge's message by the table's to the atom, less its greatest entry, which is returned."""
    row, own, totals = edges[COLUMNS * edge :], messages[slots[edge] :], work[size:]
    axes, cells, logs, places = row[1], row[2], values[row[3] :], digits[row[4] :]
    sent, axis, first = messages[slots[row[0]] :], edge - row[0], slots[edge] - slots[row[0]]
    for state in range(size):
        own[state], work[state], totals[state] = 0.0, _NEVER, 0.0
    for cell in range(cells):
        log = logs[cell] + sent_to(axes, places[cell * axes :], sent)
        state = places[cell * axes + axis] - first
        if mode == SUM and log > _NEVER:
            ratio = np.exp(-abs(log - work[state]))
            totals[state] = totals[state] * ratio + 1 if log > work[state] else totals[state] + ratio
        work[state] = max(work[state], log)
    top = _NEVER
    for state in range(size):
        if mode == SUM:
            work[state] += np.log(totals[state])
        top = max(top, work[state])
    for state in range(size):
        own[state] = work[state] - top if top > _NEVER else _NEVER
    return top


def sweep(
    mode: int,
    count: int,
    order: Indices,
    shares: Array,
    returning: Array,
    slack: float,
    firsts: Indices,
    starts: Indices,
    incident: Indices,
    edges: Indices,
    slots: Indices,
    values: Array,
    digits: Indices,
    unary: Array,
    messages: Array,
    beliefs: Array,
    chosen: Indices,
    work: Array,
) -> float:
    """Each atom adds up what its tables send, and gives each its share of that belief less what it sent.

    A state more than `slack` below its atom's best is ruled out, and to `CHOOSE` is to rule out all but the best.
    If just the last edge of each table has no share, the result is an upper bound on the field's maximum.
    `returning` has the shares of a sweep the other way.
    """
    bound = 0.0
    for turn in range(count):
        atom = order[turn]
        size, belief = firsts[atom + 1] - firsts[atom], beliefs[firsts[atom] :]
        for state in range(size):
            belief[state] = unary[firsts[atom] + state]
        for place in range(starts[atom], starts[atom + 1]):
            edge = incident[place]
            own = messages[slots[edge] :]
            if mode == MAXIMISE and returning[edge] == 0:  # the table has not changed since it last sent
                for state in range(size):
                    own[state] = -own[state] if own[state] > _NEVER else _NEVER
            else:
                top = _receive(edge, size, mode, edges, slots, values, digits, messages, work)
                bound += top if shares[edge] == 0 else 0.0
            for state in range(size):
                belief[state] += own[state]
        best = 0
        for state in range(size):
            if belief[state] > belief[best]:
                best = state
        top, chosen[atom] = belief[best], best
        if top == _NEVER:
            chosen[atom] = -1
            return _NEVER
        bound += top
        for state in range(size):
            belief[state] -= top
            if belief[state] < -slack or belief[state] == _NEVER:
                unary[firsts[atom] + state], belief[state] = _NEVER, _NEVER
        for place in range(starts[atom], starts[atom + 1]):
            edge = incident[place]
            own = messages[slots[edge] :]
            for state in range(size):
                if mode == CHOOSE:
                    own[state] = 0.0 if state == best else _NEVER
                else:
                    own[state] = (
                        shares[edge] * belief[state] - own[state] if belief[state] > _NEVER else _NEVER
                    )
    return bound
