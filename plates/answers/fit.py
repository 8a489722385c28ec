"""The result of fitting a model."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from plates.answers.display import plotting
from plates.answers.display.answer import named_values
from plates.answers.display.blocks import USUAL, Block, Detail, Line
from plates.answers.display.numbers import logarithm, plain
from plates.answers.pickling import settled
from plates.answers.shown import Shown
from plates.runtime.arrays import Array

if TYPE_CHECKING:
    from plates.model import Model


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Shown):
    """`trace` has the objective, which includes the log prior, at the start and after each update."""

    params: Mapping[str, Any]
    log_likelihood: float
    trace: Array
    converged: bool
    method: str
    notes: tuple[str, ...]
    free_params: int
    observations: int
    build: Callable[[], Model]
    labels: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # of each axis of a param, or None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"build": settled(lambda: self.model)}

    @cached_property
    def model(self) -> Model:
        """The model with its params at their fitted values."""
        return self.build()

    @property
    def iterations(self) -> int:
        return len(self.trace) - 1

    @property
    def bic(self) -> float:
        """Lower is better."""
        return self.free_params * math.log(max(self.observations, 1)) - 2 * self.log_likelihood

    @property
    def aic(self) -> float:
        return 2 * self.free_params - 2 * self.log_likelihood

    def blocks(self, detail: Detail = USUAL) -> list[Block]:
        scores = {"log likelihood": self.log_likelihood, "BIC": self.bic, "AIC": self.aic}
        head = "   ".join(f"{name} {logarithm(value, 0, detail.digits)}" for name, value in scores.items())
        updates = f"{self.iterations:,} update{'s' * (self.iterations != 1)}"
        outcome = f"converged after {updates}" if self.converged else f"not converged after {updates}"
        return [
            Line(head, "head"),
            *named_values(self.params, detail, self.labels),
            Line(f"fitted by {self.method}, {outcome}", "basis" if self.converged else "note"),
            *(Line(f"note: {note}", "note") for note in self.notes),
        ]

    def to_json(self) -> dict[str, Any]:
        outcome = ("method", "converged", "iterations")
        scores = ("log_likelihood", "bic", "free_params", "aic")
        return {name: plain(getattr(self, name)) for name in (*outcome, *scores, "params", "trace", "notes")}

    def panels(self) -> list[plotting.Panel]:
        title = f"fitted by {self.method}" + ", not converged" * (not self.converged)
        params = [partial(plotting.draw_parameter, name, np.asarray(x)) for name, x in self.params.items()]
        return [partial(plotting.draw_objective, title, self.trace), *params]
