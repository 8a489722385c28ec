"""Depth-first branch and bound that keeps arcs consistent (Larrosa and Schiex, 2004).

The layout is that of `message_kernel`. With the messages added to them, the tables alone sum to the field's score, so
the sum of their best cells is a bound. A state is ruled out by setting its messages to -inf. `cells` has the
messages and then, at each table's first edge, its best cell. `trail` and `queue` begin with their own lengths.
"""

from __future__ import annotations

import numpy as np

from plates.exact.fields.message_kernel import COLUMNS, sent_to
from plates.runtime.arrays import Array, Indices

_NEVER = -np.inf


def _survey(
    edge: int, edges: Indices, slots: Indices, values: Array, digits: Indices, cells: Array, best: Array
) -> float:
    """A table's best cell, and in `best` that of each state of each of its atoms."""
    row, sent, own, top = edges[COLUMNS * edge :], cells[slots[edge] :], best[slots[edge] :], _NEVER
    axes, logs, places = row[1], values[row[3] :], digits[row[4] :]
    for place in range(slots[edge + axes] - slots[edge]):
        own[place] = _NEVER
    for cell in range(row[2]):
        log = logs[cell] + sent_to(axes, places[cell * axes :], sent)
        if log > _NEVER:
            top = max(top, log)
            for axis in range(cell * axes, (cell + 1) * axes):
                own[places[axis]] = max(own[places[axis]], log)
    return top


def _write(place: int, log: float, cells: Array, trail: Indices, overwritten: Array) -> None:
    trail[0] += 1
    trail[trail[0]], overwritten[trail[0]], cells[place] = place, cells[place], log


def _favourite(degree: int, own: Indices, slots: Indices, cells: Array, best: Array) -> int:
    """The most promising state of the atom with these edges; if only one is left, -1 less that state."""
    found, top, left = 0, _NEVER, 0
    for state in range(slots[own[0] + 1] - slots[own[0]]):
        if cells[slots[own[0]] + state] > _NEVER:
            log = 0.0
            for place in range(degree):
                log += best[slots[own[place]] + state]
            if left == 0 or log > top:
                found, top = state, log
            left += 1
    return found if left > 1 else -1 - found


def descend(
    count: int,
    floor: float,
    margin: float,
    effort: float,
    order: Indices,
    starts: Indices,
    incident: Indices,
    edges: Indices,
    slots: Indices,
    values: Array,
    digits: Indices,
    cells: Array,
    work: Array,
    notes: Indices,
    conflicts: Indices,
    chosen: Indices,
    atoms: Indices,
    links: int,
) -> float:
    """Look for scores above `floor`, each `margin` above the last, and leave the best states in `chosen`.

    Returns the `effort` that is left, which is positive if the search was complete. There are `links` edges, with
    the `atoms` at their ends. `work` has 5 numbers for each of the messages', and `notes` has 11 zeros.
    """
    span, total = slots[links], 0.0
    tops, best, totals, overwritten = cells[span:], work, work[span:], work[2 * span :]
    queued, queue, trail = notes, notes[links:], notes[2 * links + 1 :]
    doomed, path = trail[3 * span :], trail[5 * span :]  # the states to rule out next; the choices made
    for edge in range(links):
        if edges[COLUMNS * edge] == edge:
            tops[edge] = _survey(edge, edges, slots, values, digits, cells, best)
            total += tops[edge]
            queue[0] += 1
            queue[queue[0]], queued[edge] = edge, 1
    depth, turn, culprit, marked, table = 0, 0, order[0], 0, 0
    while effort > 0:
        for mark in range(marked):
            atom, state = doomed[2 * mark], doomed[2 * mark + 1]
            for place in range(starts[atom], starts[atom + 1]):
                _write(slots[incident[place]] + state, _NEVER, cells, trail, overwritten)
                edge = edges[COLUMNS * incident[place]]
                if queued[edge] == 0:
                    queue[0] += 1
                    queue[queue[0]], queued[edge] = edge, 1
        marked = 0
        if not total > floor:  # take back the last choice, and rule it out
            if depth == 0:
                return effort
            for edge in range(table, table + edges[COLUMNS * table + 1]):
                conflicts[atoms[edge]] += 1
            depth -= 1
            while trail[0] > path[4 * depth + 3]:
                cells[trail[trail[0]]] = overwritten[trail[0]]
                trail[0] -= 1
            culprit, turn, total = path[4 * depth], path[4 * depth + 2], totals[depth]
            doomed[0], doomed[1], marked = culprit, path[4 * depth + 1], 1
        elif queue[0] > 0:  # rule out the states that one table cannot afford
            table = queue[queue[0]]
            queue[0], queued[table] = queue[0] - 1, 0
            axes, top = edges[COLUMNS * table + 1], _survey(table, edges, slots, values, digits, cells, best)
            effort -= 2 * axes * (edges[COLUMNS * table + 2] + 20)
            if top < tops[table]:
                total += top - tops[table]
                _write(span + table, top, cells, trail, overwritten)
            for edge in range(table, table + axes):
                for slot in range(slots[edge], slots[edge + 1]):
                    if total > floor and cells[slot] > _NEVER and total + (best[slot] - top) <= floor:
                        doomed[2 * marked], doomed[2 * marked + 1] = atoms[edge], slot - slots[edge]
                        marked += 1
        else:  # choose a state, first for the atom that last failed
            atom, own = culprit, incident[starts[culprit] :]
            state = _favourite(starts[atom + 1] - starts[atom], own, slots, cells, best)
            while state < 0 and turn < count:
                atom, own = order[turn], incident[starts[order[turn]] :]
                state = _favourite(starts[atom + 1] - starts[atom], own, slots, cells, best)
                turn, effort = turn + 1 if state < 0 else turn, effort - 20
            if state < 0:
                floor, effort = total + margin, effort - 20 * count
                for place in range(count):
                    atom, own = order[place], incident[starts[order[place]] :]
                    chosen[atom] = -1 - _favourite(0, own, slots, cells, best)
            else:
                path[4 * depth], path[4 * depth + 1], path[4 * depth + 2] = atom, state, turn
                path[4 * depth + 3], totals[depth], depth = trail[0], total, depth + 1
                for other in range(slots[own[0] + 1] - slots[own[0]]):
                    if cells[slots[own[0]] + other] > _NEVER and not other == state:  # noqa: SIM201
                        doomed[2 * marked], doomed[2 * marked + 1] = atom, other
                        marked += 1
    return 0.0
