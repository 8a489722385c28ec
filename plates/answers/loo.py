"""How well a model predicts rows that it has not seen, and several models ranked by that."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from plates.answers.display.answer import table_blocks, value_pictures
from plates.answers.display.blocks import Block, Detail, Line, TableBlock
from plates.answers.display.numbers import plain, summary, with_error
from plates.answers.display.pictures import checks
from plates.answers.display.pictures.plotting import Panel
from plates.answers.results import Basis, Columns, Tabular
from plates.errors import PlatesError, QueryError
from plates.language.diagnostics import counted
from plates.runtime.arrays import Array

_WORST = 3


def _standard_error(terms: Array) -> float:
    """Of a sum over rows, were other rows gathered."""
    return math.sqrt(len(terms) * terms.var(ddof=1)) if len(terms) > 1 else math.nan


@dataclass(eq=False, repr=False)
class Loo(Tabular):
    """Arrays have an entry for each observed row, in the data's order. `error` is the computation's, in `elpd`."""

    name: str
    basis: Basis
    pointwise: Array  # log p(row | the other rows)
    khat: Array  # Pareto k of the row's weights; NaN if it needed none
    solved_again: Array
    row_labels: Columns
    checksums: Array  # of each row's data
    discrete: frozenset[bool]  # whether the variables have probabilities, densities or both
    censored: bool  # whether some densities give way to the probability of a tail
    error: float = 0.0

    @property
    def elpd(self) -> float:
        """The expected log predictive density, summed over the rows. Higher is better."""
        return float(self.pointwise.sum())

    @property
    def se(self) -> float:
        return _standard_error(self.pointwise)

    def tables(self) -> list[Columns]:
        return [
            self.row_labels | {"elpd": self.pointwise, "khat": self.khat, "solved_again": self.solved_again}
        ]

    def _body(self, detail: Detail) -> list[Block]:
        elpd, se = summary(self.elpd, self.se, (), self.error, detail.digits)
        rows = counted(len(self.pointwise), "row")
        worst = np.argsort(self.pointwise, kind="stable")[: None if detail.rows is None else _WORST]
        table = (
            self.row_labels
            | {"elpd": self.pointwise}
            | ({} if self.method == "exact" else {"khat": self.khat})
        )
        return [
            Line(f"{self.name}   elpd {with_error(elpd, self.error)}   se {se}   {rows}", "head"),
            *value_pictures("elpd of each row", self.pointwise, self.row_labels),
            Line("the worst predicted:"),
            *table_blocks({key: own[worst] for key, own in table.items()}, Detail(None, detail.digits or 3)),
        ]

    def _content(self) -> Any:
        return plain({"elpd": self.elpd, "se": self.se, "pointwise": self.pointwise, "khat": self.khat})

    def panels(self) -> list[Panel]:
        return [partial(checks.draw_scores, self.pointwise, self.solved_again)]


class Comparison(Tabular, dict[str, Loo]):
    """Name -> `Loo`, the best first."""

    name = "compare"

    def __init__(self, scores: Mapping[str, Loo]) -> None:
        dict.__init__(self, sorted(scores.items(), key=lambda item: -item[1].elpd))
        best = next(iter(self.values()))
        notes = [f"{name}: {note}" for name, own in self.items() for note in own.notes]
        if len({own.discrete for own in self.values()}) > 1:
            notes.append(
                "probabilities are compared with densities, which is fair only for data in steps of one"
            )
        if len({own.censored for own in self.values()}) > 1:
            notes.append(
                "only some of these models are censored, so censored rows do not compare: censor them all"
            )
        methods = " and ".join(dict.fromkeys(own.method for own in self.values()))
        self.basis = Basis(methods, best.basis.given, tuple(notes))
        self.error = np.array([own.error for own in self.values()])

    def tables(self) -> list[Columns]:
        scores = list(self.values())
        differences = [own.pointwise - scores[0].pointwise for own in scores]
        columns = {
            "elpd": [own.elpd for own in scores],
            "se": [own.se for own in scores],
            "difference": [float(own.sum()) for own in differences],
            "difference_se": list(map(_standard_error, differences)),
        }
        return [{"model": list(self), **columns, "error": self.error}]

    def _body(self, detail: Detail) -> list[Block]:
        rows = [
            [str(name), *summary(elpd, se, (), error, detail.digits)]
            + (
                summary(gap, gap_se, (), math.hypot(error, self.error[0]), detail.digits)
                if rank
                else ["", ""]
            )
            for rank, (name, elpd, se, gap, gap_se, error) in enumerate(
                zip(*self.tables()[0].values(), strict=True)
            )
        ]
        return [TableBlock(["", "elpd", "se", "difference", "its se"], rows)]

    def _content(self) -> Any:
        return plain(self.tables()[0])

    def panels(self) -> list[Panel]:
        table = self.tables()[0]
        return [partial(checks.draw_differences, table["model"], table["difference"], table["difference_se"])]


def compared(models: Mapping[str, Any], score: Callable[[Any], Any]) -> Comparison:
    if not isinstance(models, Mapping) or len(models) < 2:
        raise QueryError("compare takes two or more named models, as in compare({'a': first, 'b': second})")
    scores: dict[str, Loo] = {}
    for name, model in models.items():
        try:
            scores[name] = score(model)
        except PlatesError as error:
            raise QueryError(f"{name}: {error}") from error
        if not isinstance(scores[name], Loo):
            raise QueryError(f"{name} is neither a model nor the answer of loo()")
        first = next(iter(scores))
        ours, theirs = scores[first].checksums, scores[name].checksums
        if len(ours) != len(theirs):
            fault = f"have {len(ours):,} and {len(theirs):,} observed rows"
        elif (differs := ~np.isclose(ours, theirs, 1e-13, 0).all(axis=1)).any():
            fault = f"observe different values, first in row {differs.argmax() + 1:,}"
        else:
            continue
        raise QueryError(f"{first} and {name} {fault}: only models of the same data, on one scale, compare")
    return Comparison(scores)
