"""The most probable state of a wide model, found after bounds have ruled out most of its states."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from string import ascii_letters
from typing import NamedTuple

import numpy as np

from plates.exact.tables.conditioning import run
from plates.exact.tables.ordering import Buckets, Scope
from plates.exact.tables.plan import Task, make_plan
from plates.exact.tables.products import add_all
from plates.runtime.arrays import Array

_PART_CELLS = 4_000  # of the product of one part of a bucket
_FIRST_GAP = 0.5  # how far below the bound the maximum is first looked for
_ROUNDING = 1e-9


class _MiniBucket(NamedTuple):
    """Some of the tables of one bucket, added up, and maximised over the first variable of `scope`."""

    scope: Scope
    product: Array
    message: Array
    inputs: list[int]  # slots; the message's own slot follows the given tables and the earlier parts


def most_probable(task: Task, order: Sequence[int], logs: Sequence[Array]) -> tuple[dict[int, int], float]:
    """The best state of every variable, and its sum of `logs`; no states if that is -inf.

    Only the states whose bound reaches a threshold are searched. That is exact if the result
    reaches the threshold too, and otherwise the result is itself a safe threshold.
    """
    ceiling, bounds = _bounds(task, order, logs)
    least = min(bound.min(initial=ceiling, where=bound > -np.inf) for bound in bounds.values())
    threshold = ceiling - _FIRST_GAP
    while ceiling > -np.inf:
        slack = _ROUNDING * (1 + abs(threshold))
        allowed = {variable: (bound >= threshold - slack).nonzero()[0] for variable, bound in bounds.items()}
        states, best = _search(task, logs, allowed)
        if best >= threshold - slack / 2 or threshold <= least:
            return states, best
        threshold = best if best > -np.inf else ceiling - 3 * (ceiling - threshold)
    return {}, -np.inf


def _search(task: Task, logs: Sequence[Array], allowed: dict[int, Array]) -> tuple[dict[int, int], float]:
    """Exact elimination over the allowed states."""
    sizes = list(task.sizes)
    for variable, states in allowed.items():
        sizes[variable] = len(states)
    if 0 in sizes:
        return {}, -np.inf
    fixed = {variable: int(states[0]) for variable, states in allowed.items() if len(states) == 1}
    scopes, tables, constant = [], [], 0.0
    for scope, table in zip(task.scopes, logs, strict=True):
        table = table[tuple([fixed.get(variable, slice(None)) for variable in scope])]
        if left := tuple([variable for variable in scope if variable not in fixed]):
            for axis, variable in enumerate(left):
                if sizes[variable] < table.shape[axis]:
                    table = table.take(allowed[variable], axis)
            scopes.append(left)
            tables.append(table)
        else:
            constant += float(table)
    done = run(
        make_plan(replace(task, sizes=sizes, scopes=[*scopes, ()], runs=1)), [*tables, np.array(constant)]
    )
    if done.message == -np.inf:
        return {}, -np.inf
    return fixed | {v: int(allowed[v][state]) for v, state in done.choose({}, (), None).items()}, float(
        done.message
    )


def _bounds(task: Task, order: Sequence[int], logs: Sequence[Array]) -> tuple[float, dict[int, Array]]:
    """Upper bounds on the maximum, and on the maximum with each state of each variable.

    These are the maxima of a looser model, in which each part of a large bucket has its own copy of
    the variable (mini-buckets; Dechter and Rish, 2003).
    """
    scopes, tables, buckets = list(task.scopes), list(logs), Buckets(task.scopes, order)
    parts: list[_MiniBucket] = []
    for bucket in buckets.slots[:-1]:
        groups = [
            (tuple(sorted(union, key=buckets.position)), slots)
            for union, slots in _split(task.sizes, scopes, bucket)
        ]
        products = []
        for scope, slots in groups:
            letter = dict(zip(scope, ascii_letters, strict=False)).__getitem__
            terms = ["".join(map(letter, scopes[slot])) for slot in slots]
            products.append(add_all(terms, [tables[slot] for slot in slots], ascii_letters[: len(scope)]))
        for (scope, slots), product in zip(groups, _matched(products), strict=True):
            parts.append(_MiniBucket(scope, product, np.maximum.reduce(product), slots))
            buckets.file(len(scopes), scope[1:])
            scopes.append(scope[1:])
            tables.append(parts[-1].message)

    ceiling = float(sum(tables[slot] for slot in buckets.slots[-1]))
    given = len(logs)
    bounds: dict[int, Array] = {}
    outside: dict[int, Array] = dict.fromkeys(buckets.slots[-1], np.array(ceiling))
    with np.errstate(invalid="ignore"):  # -inf minus -inf is NaN, which `fmax` passes over
        for slot in reversed(range(given, len(scopes))):
            scope, product, message, inputs = parts[slot - given]
            belief = product + (outside.pop(slot) - message)
            bound = np.fmax.reduce(belief.reshape(len(belief), -1), 1, initial=-np.inf)
            bounds[scope[0]] = np.minimum(bounds[scope[0]], bound) if scope[0] in bounds else bound
            for earlier in inputs:
                if earlier >= given:
                    axes = tuple(
                        [axis for axis, variable in enumerate(scope) if variable not in scopes[earlier]]
                    )
                    outside[earlier] = np.fmax.reduce(belief, axes) if axes else belief
    return ceiling, bounds


def _split(
    sizes: Sequence[int], scopes: Sequence[Scope], bucket: list[int]
) -> list[tuple[set[int], list[int]]]:
    """Groups of a bucket's slots, each with its variables, whose products are small."""
    groups: list[tuple[set[int], list[int]]] = []
    for slot in sorted(bucket, key=lambda slot: -len(scopes[slot])):
        for union, slots in groups[-8:]:
            if (
                union.issuperset(scopes[slot])
                or prod([sizes[v] for v in union.union(scopes[slot])]) <= _PART_CELLS
            ):
                union.update(scopes[slot])
                slots.append(slot)
                break
        else:
            groups.append((set(scopes[slot]), [slot]))
    return groups


def _matched(products: list[Array]) -> list[Array]:
    """Tables with the same sum that agree on how good each state of their first axis is: a tighter bound."""
    if len(products) == 1:
        return products
    tops = np.array([product.reshape(len(product), -1).max(1) for product in products])
    shifts = tops.mean(0) - np.where(tops > -np.inf, tops, 0)
    return [(product.T + shift).T for product, shift in zip(products, shifts, strict=True)]
