"""Answers about finite models: a conditional table, mutual informations, and sensitivities."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from plates.answers.display.blocks import Block, Detail, Line, TableBlock, omitted, with_gaps
from plates.answers.display.numbers import number, plain, probability, with_error
from plates.answers.display.pictures import plotting
from plates.answers.display.posteriors import picture_of
from plates.answers.posterior import Posterior
from plates.answers.results import Basis, Columns, Estimates, Tabular
from plates.language.syntax import State
from plates.runtime.arrays import Array

TableAxes = Sequence[tuple[str, Sequence[State]]]  # the variable and its states along each axis of a table
_PLOTTED = 12  # bars
_STATE_COLUMNS = 10


class ConditionalTable(Posterior):
    """A posterior for each state of the variables after the bar, whose axes come first. An impossible row is NaN."""

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"{', '.join(self.names)} | {', '.join(self.elements.labels())}"

    @property
    def mode(self) -> Any:
        return np.where(np.isnan(self.probs.reshape(*self.elements.shape, -1)[..., 0]), None, super().mode)

    def columns(self) -> Columns:
        return {heading: column for heading, column in super().columns().items() if heading != self.name}

    def _body(self, detail: Detail) -> list[Block]:
        labels, states = self.elements.labels(), self._finite().state_names
        probs = self.probs.reshape(-1, len(states))
        errors = np.broadcast_to(self.error, self.probs.shape).reshape(probs.shape)
        kept = detail.kept(len(probs))
        likeliest = np.argsort(-np.nanmax(probs, axis=0), kind="stable")
        shown = np.sort(likeliest[: detail.rows and _STATE_COLUMNS])
        rows = [
            [str(column[row]) for column in labels.values()]
            + [
                with_error(probability(p, error, detail.digits), error)
                for p, error in zip(probs[row, shown].tolist(), errors[row, shown].tolist(), strict=True)
            ]
            for row in kept
        ]
        return [
            Line(self.name, "head"),
            picture_of(self),
            TableBlock([*labels, *(f"P({states[at]})" for at in shown)], with_gaps(rows, kept), len(labels)),
            *omitted(len(kept), len(probs), "rows"),
            *omitted(len(shown), len(states), "states"),
        ]


class ConditionalEstimates(Estimates, Tabular):
    """A probability or an expectation for each state of the variables after the bar."""

    def tables(self) -> list[Columns]:
        return [{**(self.elements.labels() if self.elements else {}), self.name: np.asarray(self).ravel()}]

    def _content(self) -> Any:
        return plain({"labels": self.labels, "value": np.asarray(self)})


class Information(Tabular, dict[str, float]):
    """Name -> mutual information with the target in bits, largest first."""

    def __init__(self, bits: Mapping[str, float], name: str, basis: Basis) -> None:
        dict.__init__(self, sorted(bits.items(), key=lambda item: -item[1]))
        self.name, self.basis = name, basis

    def tables(self) -> list[Columns]:
        return [{"variable": list(self), "bits": list(self.values())}]

    def _body(self, detail: Detail) -> list[Block]:
        top = list(self.items())[: detail.rows]
        rows = [[name, number(bits, detail.digits or 4)] for name, bits in top]
        table = TableBlock(["", "bits"], rows, 1, [bits and bits / top[0][1] for _, bits in top])
        body = table if top else Line("no other finite variable is unobserved")
        return [Line(self.name, "head"), body, *omitted(len(top), len(self), "variables")]

    def _content(self) -> Any:
        return {"bits": dict(self)}

    def panels(self) -> list[plotting.Panel]:
        return [partial(plotting.draw_ranking, self.name, list(self.items())[:_PLOTTED], "bits")]


class Sensitivity(Tabular, dict[str, Array]):
    """Name -> the derivative of `probability` by each entry of its table, whose `axes` end with its own states."""

    def __init__(
        self,
        slopes: Mapping[str, Array],
        axes: Mapping[str, TableAxes],
        chance: float,
        name: str,
        basis: Basis,
    ) -> None:
        dict.__init__(self, slopes)
        self.axes, self.probability, self.name, self.basis = axes, chance, name, basis

    def _largest(self, count: int | None) -> list[tuple[str, State, str, float]]:
        """The table, the state, the parents' states and the derivative of each entry."""
        names, slopes = list(self), np.concatenate(list(self.values()), None)
        starts, entries = np.cumsum([0, *(table.size for table in self.values())]), []
        ranked = np.argsort(-abs(slopes).astype(np.float32), kind="stable")[:count]  # rounding breaks no tie
        for at, owner in zip(ranked, starts.searchsorted(ranked, "right") - 1, strict=True):
            name = names[owner]
            places = zip(self.axes[name], np.unravel_index(at - starts[owner], self[name].shape), strict=True)
            *parents, (_, state) = [(variable, states[place]) for (variable, states), place in places]
            entries.append((name, state, ", ".join(f"{v} = {s}" for v, s in parents), float(slopes[at])))
        return entries

    def _named(self, count: int | None) -> list[tuple[str, float]]:
        return [
            (f"P({name} = {state}{given and ' | '}{given})", slope)
            for name, state, given, slope in self._largest(count)
            if slope
        ]

    def tables(self) -> list[Columns]:
        columns = map(list, zip(*self._largest(None), strict=True))
        return [dict(zip(("variable", "state", "given", "derivative"), columns, strict=True))]

    def _body(self, detail: Detail) -> list[Block]:
        top, count = self._named(detail.rows), sum(int(np.count_nonzero(table)) for table in self.values())
        rows = [[entry, number(slope, detail.digits or 4)] for entry, slope in top]
        table = TableBlock(["", "derivative"], rows, 1, [abs(slope / top[0][1]) for _, slope in top])
        return [
            Line(f"{self.name}   probability {probability(self.probability, 0, detail.digits)}", "head"),
            table if top else Line("no single entry of any table moves it"),
            *omitted(len(top), count, "entries that move it"),
        ]

    def _content(self) -> Any:
        tables = {
            name: {"axes": [{"name": v, "states": s} for v, s in self.axes[name]], "derivatives": slopes}
            for name, slopes in self.items()
        }
        return plain({"probability": self.probability, "tables": tables})

    def panels(self) -> list[plotting.Panel]:
        return [partial(plotting.draw_ranking, self.name, self._named(_PLOTTED), "derivative")]
