"""Families for things in order: an ordinal outcome, and draws that are sorted."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from plates.builtins.families.discrete import Categorical, row_starts
from plates.builtins.families.family import Elementary, Family, Members, Parameter
from plates.builtins.numerics import keep
from plates.builtins.supports import INDEX, ORDERED, REAL, Rule
from plates.errors import LimitError
from plates.record.cellwise import sigmoid, softplus
from plates.record.log_scale import log_one_less_exp, logsumexp
from plates.record.node import plain
from plates.runtime.arrays import Array, Generator, Shape

MOST_UNLIKE = 12  # cells of a sorted vector whose arguments differ from cell to cell


def _flat(rows: Array, place: Array) -> Any:
    """The position of an entry of each row, with the place kept within it."""
    return row_starts(rows) + np.fmin(np.fmax(place, 0), rows.shape[-1] - 1).astype(int)


def _entry(rows: Array, place: Array) -> Any:
    return np.take(rows, _flat(rows, place))


class OrderedLogistic(Elementary):
    """The number of cuts below a logistic draw around `eta`."""

    name, support = "OrderedLogistic", INDEX
    parameters = (Parameter("eta", REAL), Parameter("cuts", ORDERED, 1))
    extra_states = 1

    def bounds(self, *arguments: Array) -> tuple[float, float]:
        return 0.0, np.shape(arguments[1])[-1] * 1.0

    def _log_density(self, x: Array, eta: Array, cuts: Array) -> Any:
        """A difference of two sigmoids is the product of one from each side and of a factor for their gap."""
        last, below = cuts.shape[-1], _flat(cuts, x - 1)
        lower = -softplus(np.take(cuts, below) - eta)
        if last > 1:
            gaps = log_one_less_exp(cuts[..., :-1] - cuts[..., 1:])
            lower = lower + np.take(np.concatenate([gaps, np.zeros((*cuts.shape[:-1], 1))], axis=-1), below)
        return keep(x > 0, lower, 0.0) - keep(x < last, softplus(eta - _entry(cuts, x)), 0.0)

    def _sample(self, rng: Generator, shape: Shape, eta: Array, cuts: Array) -> Any:
        return (rng.logistic(eta, 1, shape)[..., None] > cuts).sum(axis=-1)

    def _cdf(self, x: Array, eta: Array, cuts: Array) -> Any:
        return sigmoid(_entry(cuts, x) - eta)

    def _survival(self, x: Array, eta: Array, cuts: Array) -> Any:
        return sigmoid(eta - _entry(cuts, x))

    def pieces(self, *arguments: Array) -> Sequence[tuple[Array | float, Members]]:
        eta, cuts = arguments
        logs = self.log_density(np.arange(cuts.shape[-1] + 1), eta[..., None], cuts[..., None, :])
        return [(1.0, (Categorical(), (np.exp(logs),)))]


class Sorted(Family):
    """A draw of a scalar family for each cell, put in rising order. If `alike`, the cells share their arguments."""

    support, rank, has_summaries = ORDERED, 1, False

    def __init__(self, base: Family, alike: bool, side: int = 0) -> None:
        self.base, self.alike, self.side, self.name = base, alike, side, f"sorted {base.name}"
        self.proper = base.proper
        self.parameters = tuple(
            replace(own, rank=int(not alike), role="end" if own.role == "end" else "")
            for own in base.parameters
        )

    def sized(self, shape: Shape) -> Family:
        if not self.alike and shape[-1] > MOST_UNLIKE:
            raise LimitError(
                f"an ordered vector of more than {MOST_UNLIKE} cells needs the same distribution for each cell"
            )
        return Sorted(self.base, self.alike, shape[-1])

    def _by_cell(self, arguments: Sequence[Array]) -> Sequence[Array]:
        return [array[..., None] for array in arguments] if self.alike else arguments

    def bounds(self, *arguments: Array) -> tuple[Any, Any]:
        low, high = self.base.bounds(*self._by_cell(arguments))
        return (
            np.min(low, axis=-1, keepdims=True) if np.ndim(low) else low,
            np.max(high, axis=-1, keepdims=True) if np.ndim(high) else high,
        )

    @property
    def bounded_by_arguments(self) -> bool:
        return self.base.bounded_by_arguments or self.base.support is not REAL

    def _convert(self, value: Array, power: float) -> Any:
        return self.base._convert(value, power)

    def _rules(self, *arguments: Array) -> Iterator[Rule]:
        return (rule._replace(rank=int(not self.alike)) for rule in self.base._rules(*arguments))

    def _log_density(self, x: Array, *arguments: Array) -> Any:
        if self.alike:
            log = self.base.log_density(x, *self._by_cell(arguments)).sum(axis=-1) + math.lgamma(
                self.side + 1
            )
        else:
            log = _log_permanent(self.base.log_density(x[..., None], *(a[..., None, :] for a in arguments)))
        return keep(np.all(x[..., 1:] >= x[..., :-1], axis=-1), log) if self.side > 1 else log

    def _sample(self, rng: Generator, shape: Shape, *arguments: Array) -> Any:
        return np.sort(plain(self.base.sample(rng, (*shape, self.side), *self._by_cell(arguments))), axis=-1)


@cache
def _subsets(side: int, size: int) -> tuple[Array, Array]:
    """For each subset of this size: its members, and where the rest stand among the subsets one smaller."""
    smaller = {own: place for place, own in enumerate(itertools.combinations(range(side), size - 1))}
    members = list(itertools.combinations(range(side), size))
    return np.array(members), np.array(
        [[smaller[own[:k] + own[k + 1 :]] for k in range(size)] for own in members]
    )


def _log_permanent(logs: Array) -> Any:
    """The sum over all ways to match rows with columns, row by row over the sets of columns used so far."""
    total = logs[..., 0, :]
    for row in range(1, side := logs.shape[-1]):
        members, rests = _subsets(side, row + 1)
        total = logsumexp(total[..., rests] + logs[..., row, :][..., members], -1)
    return total[..., 0]
