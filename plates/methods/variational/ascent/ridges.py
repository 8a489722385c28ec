"""Gibbs moves along the ridges of a sum, which single updates would take thousands of sweeps to travel.

In `mu + b[j] + u[i] @ v[j]` the data stay as likely if `mu` gains what every `b[j]` loses, or if every `u[i]` gains a
vector δ and each `b[j]` loses `δ @ v[j]`. The priors alone decide such a shift, and it is Gaussian.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from plates.methods.variational.ascent.marginals import Normals
from plates.methods.variational.ascent.mean_field import MeanField
from plates.methods.variational.ascent.products.squares import Squares
from plates.methods.variational.ascent.summands import Summand
from plates.runtime.arrays import Generator


class _Link(NamedTuple):
    """When this cell gains one, a bias must lose the `ratio` times the `others`, which are cells too."""

    cell: int
    ratio: float
    others: list[tuple[Normals, int]]


class Ridge(NamedTuple):
    field: MeanField
    summand: Squares
    shifted: Normals
    links: list[_Link]
    bias: Normals

    def move(self, rng: Generator) -> None:
        cells, losses = [link.cell for link in self.links], np.empty((len(self.links), self.bias.count))
        for loss, link in zip(losses, self.links, strict=True):
            loss[:] = math.prod((own.value[:, cell] for own, cell in link.others), start=link.ratio)
        (precisions, slopes), (bias_precisions, bias_slopes) = (
            own.quadratic(self.field.messages(own, _priors(self.field, self.summand, own)))
            for own in (self.shifted, self.bias)
        )
        precision = precisions.sum(axis=0)[np.ix_(cells, cells)] + losses * bias_precisions.ravel() @ losses.T
        slope = slopes.sum(axis=0)[cells] - losses @ bias_slopes.ravel()
        shift = np.linalg.solve(
            precision, slope + np.linalg.cholesky(precision) @ rng.standard_normal(len(cells))
        )
        self.shifted.stand_at(self.shifted.value + np.bincount(cells, shift, self.shifted.variable.size))
        self.bias.stand_at(self.bias.value - (shift @ losses)[:, None])


def _priors(field: MeanField, summand: Squares, marginal: Normals) -> list[Summand]:
    return [own for own in field.readers[marginal] if own is not summand]


def ridges(field: MeanField) -> Iterator[Ridge]:
    for summand in field.products if not field.finite else ():
        yield from _ridges_of(field, summand)


def _ridges_of(field: MeanField, summand: Squares) -> Iterator[Ridge]:
    normals = {own.name: own for own in field.normals}
    addends = [
        (entry.column, coefficient, [(normals[ref.variable.name], cell) for ref, cell in entry.monomial])
        for entry, coefficient in summand.addends
    ]
    uses = Counter(cell for *_, cells in addends for cell in cells)
    for column, coefficient, cells in addends:
        bias = cells[0][0] if len(cells) == 1 == uses[cells[0]] == cells[0][0].variable.size else None
        if not (bias and (group := next((own for own in summand.groups if bias in own), None))):
            continue
        links = defaultdict[Normals, list[_Link]](list)
        for own_column, own_coefficient, factors in addends:
            for shifted, cell in factors if own_column == column else ():
                others = [own for own in factors if own[0] is not shifted]
                if (
                    shifted is not bias
                    and uses[shifted, cell] == 1
                    and all(own in group for own, _ in others)
                ):
                    links[shifted].append(_Link(cell, own_coefficient / coefficient, others))
        for shifted, own in links.items():
            if set(_priors(field, summand, shifted)).isdisjoint(_priors(field, summand, bias)):
                yield Ridge(field, summand, shifted, own, bias)
