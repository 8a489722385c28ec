"""What a change of parents adds to a network's score.

Both sides of each comparison use the same rows, those in which all the variables at stake are known,
so that blanks never count for or against an arc.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from plates.fitting.structure.cases import Cases
from plates.record.cellwise import gammaln
from plates.runtime.arrays import Array

_LARGEST_TABLE = 2**14  # cells; the search gives no variable a larger one

Parents: TypeAlias = tuple[int, ...]  # rising
Structure: TypeAlias = tuple[Parents, ...]  # of each variable
# A score takes counts (parents' cell, child's state, column), where `widths[c]` columns make up the table
# that column c is part of, and that table's number of rows. It gives each column's share of the score.
Score: TypeAlias = "Callable[[Array, Array | int, Array], Any]"


def log_likelihood(counts: Array, widths: Array | int, rows: Array) -> Any:
    return _sum_xlogx(counts).sum(axis=0) - _sum_xlogx(counts.sum(axis=1))


def _sum_xlogx(counts: Array) -> Any:
    return np.einsum("i...,i...->...", counts, np.log(np.maximum(counts, 1)))


def bic(counts: Array, widths: Array | int, rows: Array) -> Any:
    free = counts.shape[0] * (counts.shape[1] - 1)
    return log_likelihood(counts, widths, rows) - np.log(np.maximum(rows, 2)) * (free / 2)


def bdeu(imaginary_rows: float) -> Score:
    def evidence(counts: Array, widths: Array | int) -> Any:
        prior = imaginary_rows / (len(counts) * np.asarray(widths))
        return np.sum(gammaln(counts + prior) - gammaln(prior), axis=0)

    def score(counts: Array, widths: Array | int, rows: Array) -> Any:
        return evidence(counts.reshape(-1, counts.shape[-1]), widths) - evidence(counts.sum(axis=1), widths)

    return score


class Gains:
    """Remembers every family that it has counted."""

    def __init__(self, cases: Cases, score: Score) -> None:
        self._cases, self._score = cases, score
        self.of_toggling = cache(self._of_toggling)
        self._family_score = cache(self._score_family)

    def of_adding(self, child: int, parents: Parents) -> tuple[Array, Array]:
        """For each variable, the gain from making it one more parent, and the rows that tell so."""
        counts = self._cases.counts_with_each((*parents, child))
        return self._gains(counts.reshape(-1, *counts.shape[-2:]), self._cases.sizes)

    def of_replacing(self, old: Structure, new: Structure) -> float:
        changed = [child for child in range(len(old)) if old[child] != new[child]]
        known = self._cases.incomplete.intersection(v for c in changed for v in (c, *old[c], *new[c]))
        return sum(
            self._family_score(c, new[c], known) - self._family_score(c, old[c], known) for c in changed
        )

    def _score_family(self, child: int, parents: Parents, known: frozenset[int]) -> float:
        counts = self._cases.counts((*parents, child), known)
        return float(self._score(counts.reshape(-1, counts.shape[-1], 1), 1, counts.sum()).item())

    def _of_toggling(self, child: int, parents: Parents) -> Array:
        """For each variable, the gain from adding it as a parent or, if it is one, from dropping it."""
        sizes = self._cases.sizes
        cells = math.prod(sizes[[*parents, child]].tolist())
        useful = (sizes > 1) & (sizes[child] > 1) & (sizes <= _LARGEST_TABLE // cells)
        gains = np.full(len(sizes), -np.inf)
        if useful.any():
            added, rows = self.of_adding(child, parents)
            np.copyto(gains, added, where=useful & (sizes * cells <= rows))  # BDeu rewards empty tables
        gains[list(parents)] = self._of_dropping(child, parents)
        return gains

    def _of_dropping(self, child: int, parents: Parents) -> list[float]:
        if not parents:
            return []
        counts = self._cases.counts((*parents, child))
        tables = [np.moveaxis(counts, axis, -1) for axis in range(len(parents))]
        return [-self._gains(t.reshape(-1, *t.shape[-2:]), np.array(t.shape[-1:]))[0].item() for t in tables]

    def _gains(self, counts: Array, sizes: Array) -> tuple[Array, Array]:
        """`counts` has a column for each state of each candidate, whose numbers of states are `sizes`."""
        starts = np.cumsum(sizes) - sizes
        without = np.add.reduceat(counts, starts, axis=2)
        rows = without.sum(axis=(0, 1))
        shares = self._score(counts, sizes.repeat(sizes), rows.repeat(sizes))
        gains = np.add.reduceat(shares, starts) - self._score(without, 1, rows)
        return gains * self._cases.length / np.maximum(rows, 1), rows  # as if no row had a blank
