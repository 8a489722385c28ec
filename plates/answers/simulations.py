"""Many simulated data sets, to be set beside the data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plates.answers.display.blocks import Block, Detail, Line, TableBlock, omitted
from plates.answers.display.numbers import number
from plates.answers.display.pictures.checks import Replicates
from plates.answers.display.pictures.plotting import Panel
from plates.answers.pickling import settled
from plates.answers.results import Samples
from plates.runtime.arrays import Array

_STATISTICS: dict[str, Callable[..., Array]] = {"mean": np.mean, "sd": np.std, "min": np.min, "max": np.max}


class Simulations(Samples):
    """Name -> array, data sets first. It prints and plots as a predictive check of each observed quantity."""

    replicates: Callable[[], list[Replicates]]

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"replicates": settled(self.replicates)}

    def _body(self, detail: Detail) -> list[Block]:
        replicates = self.replicates()
        shown = [replicates[place] for place in detail.kept(len(replicates), 0.25)]
        rows = [row for own in shown for row in _statistic_rows(own, detail)]
        headings = [heading for heading in rows[0] if any(row[heading] for row in rows)] if rows else []
        table = TableBlock(headings, [[row[heading] for heading in headings] for row in rows])
        return [Line(self.name, "head"), table, *omitted(len(shown), len(replicates), "quantities")]

    def panels(self) -> list[Panel]:
        return [panel for own in self.replicates() for panel in own.panels()]


@np.errstate(all="ignore")
def _statistic_rows(own: Replicates, detail: Detail) -> list[dict[str, str]]:
    def statistics(values: Array) -> dict[str, Array]:
        if own.states:
            kept = detail.kept(len(own.states), 0.5)
            return {f"share of {own.name} = {own.states[at]}": (values == at).mean(axis=-1) for at in kept}
        if values.shape[-1] == 1:
            return {own.name: values[..., 0]}
        return {f"{name} of {own.name}": find(values, axis=-1) for name, find in _STATISTICS.items()}

    observed, digits = {} if own.data is None else statistics(own.data), detail.digits or 3
    return [
        {"": name, "data": number(float(observed[name]), digits) if observed else ""}
        | {
            f"{q:.0%}": number(float(np.quantile(values, q, method="nearest")), digits)
            for q in (0.05, 0.5, 0.95)
        }
        for name, values in statistics(own.simulated).items()
    ]
