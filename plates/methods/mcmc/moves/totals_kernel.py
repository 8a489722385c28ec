"""Changes one or two finite atoms at a time, and keeps the sums, products and maxima that read them up to date.

Each total is an atom too. Its terms are tables of values, which are the leaves of a binary tree in `work`, so that
nothing is ever subtracted. `work[table]` is the logarithm that any other table gives now. The tables that read atom a
are `readers[readers[a]:readers[a + 1]]`.
"""

from __future__ import annotations

import numpy as np

from plates.methods.mcmc.moves.cutset_gibbs import FORBIDDEN
from plates.runtime.arrays import Array, Indices

OPERATIONS = (np.add, np.multiply, np.maximum, np.minimum)
# A row of `tables`. `scopes` has an atom and a stride for each entry. A term's `_TOTAL` is the atom that it adds to;
# another table's is the chance that it reads, if any, whose two states are `_CHANCE_STRIDE` apart.
_OFFSET, _FIRST_ENTRY, _LAST_ENTRY, _TOTAL, _LEAF, _CHANCE_STRIDE, _TABLE = range(7)
# A row of `totals`. Node k of its tree is `work[_TREE + k]`. Its states are in `values`, but a chance has none.
_TREE, _OPERATION, _FIRST_STATE, _STATES, _ROW = range(5)


def _cell(table: Indices, scopes: Indices, states: Indices) -> int:
    cell = table[_OFFSET]
    for entry in range(table[_FIRST_ENTRY], table[_LAST_ENTRY]):
        cell += states[scopes[2 * entry]] * scopes[2 * entry + 1]
    return cell


def _gain(
    number: int,
    states: Indices,
    tables: Indices,
    scopes: Indices,
    totals: Indices,
    values: Array,
    work: Array,
) -> float:
    """Of a table's logarithm, since it was last read."""
    table = tables[number * _TABLE :]
    cell = _cell(table, scopes, states)
    log = values[cell]
    if table[_TOTAL] >= 0:
        chance = work[totals[table[_TOTAL] * _ROW + _TREE] + 1]
        success = values[cell + table[_CHANCE_STRIDE]]
        peak = max(log, success)
        weight = chance * np.exp(success - peak) + (1 - chance) * np.exp(log - peak)
        log = max(peak + np.log(weight), FORBIDDEN)
    gain = log - work[number]
    work[number] = log
    return gain


def _state_of(total: Indices, leaf: int, term: float, values: Array, work: Array) -> int:
    """A total's state once one of its terms has changed."""
    tree = work[total[_TREE] :]
    tree[leaf] = term
    while leaf > 1:
        leaf = leaf // 2
        left, right = tree[2 * leaf], tree[2 * leaf + 1]
        if total[_OPERATION] == 0:
            tree[leaf] = left + right
        elif total[_OPERATION] == 1:
            tree[leaf] = left * right
        elif total[_OPERATION] == 2:
            tree[leaf] = max(left, right)
        else:
            tree[leaf] = min(left, right)
    levels, low, high = values[total[_FIRST_STATE] :], 0, total[_STATES] - 1
    while low < high:  # the nearest, since the order of the terms changes the rounding
        middle = (low + high) // 2
        if 2 * tree[1] > levels[middle] + levels[middle + 1]:
            low = middle + 1
        else:
            high = middle
    return low


def _set(
    atom: int,
    state: int,
    states: Indices,
    readers: Indices,
    tables: Indices,
    scopes: Indices,
    totals: Indices,
    values: Array,
    work: Array,
) -> float:
    """Returns the gain in the log density."""
    states[atom], gain = state, 0.0
    for slot in range(readers[atom], readers[atom + 1]):
        table = tables[readers[slot] * _TABLE :]
        if table[_LEAF] == 0:
            gain += _gain(readers[slot], states, tables, scopes, totals, values, work)
        else:
            total, term = table[_TOTAL], values[_cell(table, scopes, states)]
            states[total] = _state_of(totals[total * _ROW :], table[_LEAF], term, values, work)
            for other in range(readers[total], readers[total + 1]):
                gain += _gain(readers[other], states, tables, scopes, totals, values, work)
    return gain


def propose(
    atoms: int,
    count: int,
    firsts: Indices,
    seconds: Indices,
    shifts: Indices,
    thresholds: Array,
    sizes: Indices,
    states: Indices,
    readers: Indices,
    tables: Indices,
    scopes: Indices,
    totals: Indices,
    values: Array,
    work: Array,
) -> None:
    """Two atoms swap states, or if they are the same its state is shifted. A gain below the threshold is undone."""
    for atom in range(atoms):
        _set(atom, states[atom], states, readers, tables, scopes, totals, values, work)
    for step in range(count):
        first, second = firsts[step], seconds[step]
        old, other = states[first], states[second]
        new = other
        if first == second:
            new = (old + shifts[step]) % sizes[first]
        if new != old:
            gain = _set(first, new, states, readers, tables, scopes, totals, values, work)
            if first != second:
                gain += _set(second, old, states, readers, tables, scopes, totals, values, work)
            if gain <= thresholds[step]:
                _set(first, old, states, readers, tables, scopes, totals, values, work)
                if first != second:
                    _set(second, other, states, readers, tables, scopes, totals, values, work)
