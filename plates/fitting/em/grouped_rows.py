"""The rows of a linear mixed model, replaced in each group by a few weighted ones with the same mean and covariance.

A Gaussian's log density is quadratic in its outcome and in any inputs that its mean is affine in. So rows that agree
on all else count only through those two moments.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from plates.builtins.supports import REAL
from plates.data.bound import Bound, Values
from plates.data.streaming.independence import coupling
from plates.evaluation.mentions import sources
from plates.exact.factors.gaussian import root_of
from plates.language.program import Declaration, Distribution, Program, Reference
from plates.language.syntax import Expression, Index, ListOf, Operation, Unary
from plates.runtime.arrays import Array
from plates.runtime.numbering import numbered

_FEWEST_ROWS = 2_000


class RowWeights(NamedTuple):
    """How many times each element of one variable counts."""

    name: str
    times: Array


def summarised(bound: Bound) -> tuple[Bound, RowWeights] | None:
    """None unless it would at least halve the rows of some observed variable."""
    found = (
        _summary(bound, item) for item in bound.program.declarations.values() if item.random and item.plates
    )
    return next(filter(None, found), None)


def is_regression(bound: Bound, index: str) -> bool:
    """Whether the rows hold just one Gaussian outcome and real inputs, so that they are all one group."""
    beside = [item for item in bound.program.declarations.values() if index in item.plates]
    outcomes, data = [item for item in beside if item.in_joint], [i for i in beside if i.name in bound.values]
    plain = all(item.plates == (index,) for item in beside) and not any(item.type.discrete for item in data)
    if not (
        plain and len(outcomes) == 1 and outcomes[0] in data and bound.domain((index,)).count >= _FEWEST_ROWS
    ):
        return False
    return _is_affine(bound.program, outcomes[0], [item.name for item in data])


def _summary(bound: Bound, item: Declaration) -> tuple[Bound, RowWeights] | None:
    program, domain = bound.program, bound.domain(item.plates)
    if item.name not in bound.values or domain.count < _FEWEST_ROWS or coupling(program, item.plates):
        return None
    beside = [other for other in program.declarations.values() if item.plates[-1] in other.plates]
    data = {other.name: bound.values[other.name] for other in beside if other.name in bound.values}
    reals = [name for name in data if not program.declarations[name].type.discrete]
    alone = all(other.plates == item.plates and (other is item or not other.in_joint) for other in beside)
    if not (alone and all(known.at is None for known in data.values()) and _is_affine(program, item, reals)):
        return None
    keys = [
        column
        for name in data
        if name not in reals
        for column in data[name].array.reshape(domain.count, -1).T
    ]
    if nested := len(item.plates) > 1:
        if keys or not np.all(domain.length):
            return None
        keys = [np.repeat(np.arange(len(domain.starts) - 1), domain.length)]
    groups = np.zeros(domain.count, int)
    for key in keys:
        distinct, codes = numbered(key)
        groups = numbered(groups * len(distinct) + codes)[1]
    columns = [column for name in reals for column in data[name].array.reshape(domain.count, -1).T]
    counts, each = np.bincount(groups), len(columns) + 1
    if 2 * each * len(counts) > domain.count:
        return None
    means, covariances = _moments(columns, groups, counts)
    if not well_spread(covariances.mean(axis=0)):
        return None
    rows, values = corners(means, covariances).reshape(-1, len(columns)), dict(bound.values)
    examples = np.empty(len(counts), int)
    examples[groups] = np.arange(domain.count)
    for name, known in data.items():
        values[name] = Values(array := known.array[np.repeat(examples, each)])
        if name in reals:
            own, rows = np.split(rows, [array[0].size], axis=1)
            values[name] = Values(own.reshape(array.shape))
    size = str(program.plates[item.plates[-1]].size)
    sizes = {**bound.sizes, size: each if nested else each * len(counts)}
    labels = {name: found for name, found in bound.labels.items() if name != size}
    small = replace(bound, sizes=sizes, values=values, labels=labels, rows={}, cases=None)
    return small, RowWeights(item.name, np.repeat(counts / each, each))


def _moments(columns: Sequence[Array], groups: Array, counts: Array) -> tuple[Array, Array]:
    """Each group's mean and covariance. A column that is constant in a group has exactly no variance there."""
    width, means, centred = len(columns), np.empty((len(counts), len(columns))), []
    for mean, column in zip(means.T, columns, strict=True):
        mean[groups] = column
        mean += np.bincount(groups, column - mean[groups]) / counts
        centred.append(column - mean[groups])
    covariances = np.empty((len(counts), width, width))
    for i, j in combinations_with_replacement(range(width), 2):
        covariances[:, i, j] = covariances[:, j, i] = np.bincount(groups, centred[i] * centred[j]) / counts
    return means, covariances


def well_spread(covariance: Array) -> bool:
    """If not, moments would lose what little spread is left in some direction, or the data has blanks."""
    if not np.isfinite(covariance).all():
        return False
    scales = np.sqrt(covariance.diagonal()[varied := covariance.diagonal() > 0])
    return bool(
        np.linalg.eigvalsh(covariance[np.ix_(varied, varied)] / np.outer(scales, scales)).min(initial=1)
        > 1e-9
    )


def corners(mean: Array, covariance: Array) -> Array:
    """Of a simplex with these moments: one row more than there are cells."""
    width = mean.shape[-1]
    standard = math.sqrt(width + 1) * np.eye(width + 1, width) - (math.sqrt(width + 1) + 1) / width
    standard[-1] = 1
    return np.asarray(mean[..., None, :] + standard @ root_of(covariance).mT)


def _is_affine(program: Program, item: Declaration, reals: Collection[str]) -> bool:
    """Whether it is Gaussian, with a mean that is affine in the `reals` and a spread that does not read them."""
    law = item.distribution
    if not (isinstance(law, Distribution) and law.family.gaussian and law.family.support is REAL):
        return False
    pairs = zip(law.family.parameters, law.arguments, strict=True)
    return all(
        _degree(program, argument, reals) <= (slot.role == "location") for slot, (_, argument) in pairs
    )


def _degree(program: Program, node: Expression, names: Collection[str]) -> float:
    """As a polynomial in the names; infinite if it is not plainly one."""
    if not any(name in names for name in sources(program, [node])):
        return 0
    match node:
        case Reference(name, indices) if not any(_degree(program, each, names) for each in indices):
            value = program.declarations[name].value
            return 1 if name in names or value is None else _degree(program, value, names)
        case Index(base, indices) if not any(_degree(program, each, names) for each in indices):
            return _degree(program, base, names)
        case Unary("-", base):
            return _degree(program, base, names)
        case ListOf(items):
            return max(_degree(program, each, names) for each in items)
        case Operation(operands, operators) if {*operators} <= {"+", "-"}:
            return max(_degree(program, each, names) for each in operands)
        case Operation(operands, operators) if {*operators} <= {"*", "@", "/"}:
            degrees = [_degree(program, each, names) for each in operands]
            divisors = [own for own, symbol in zip(degrees[1:], operators, strict=True) if symbol == "/"]
            return math.inf if any(divisors) else sum(degrees)
    return math.inf
