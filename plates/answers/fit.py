"""The result of fitting a model."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from plates.answers.display.answer import named_values
from plates.answers.display.blocks import USUAL, Block, Detail, Line
from plates.answers.display.numbers import logarithm, plain
from plates.answers.display.pictures import plotting
from plates.answers.display.pictures.mixture import draw_mixture, find_mixture
from plates.answers.pickling import settled
from plates.answers.shown import Shown
from plates.errors import FitError
from plates.runtime.arrays import Array

if TYPE_CHECKING:
    from plates.model import Model


class Approximation(NamedTuple):
    """The signs that stand before an inexact log likelihood and before its BIC and AIC, and what it is."""

    sign: str
    score_sign: str
    meaning: str


APPROXIMATIONS = {
    "quadrature": Approximation("≈", "≈", "approximate, by adaptive Gauss-Hermite quadrature"),
    "laplace": Approximation("≈", "≈", "approximate, by Laplace's method"),
    "bound": Approximation("≥", "≤", "at least this evidence lower bound"),
    "unknown": Approximation("", "", "unknown"),
}


class StandardErrors(NamedTuple):
    """What the observed information tells. The `notes` say why any of the `values` are NaN."""

    values: Mapping[str, Any]
    free_params: int
    notes: tuple[str, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Shown):
    """`trace` has the objective, which includes the log prior, at the start and after each update.

    `approximation` is None if the log likelihood is exact, and otherwise a key of `APPROXIMATIONS`.
    """

    params: Mapping[str, Any]
    log_likelihood: float
    trace: Array
    converged: bool
    method: str
    notes: tuple[str, ...]
    measure: Callable[[], StandardErrors]
    observations: int
    build: Callable[[], Model]
    labels: Mapping[str, Sequence[Any]] = field(default_factory=dict)  # of each axis of a param, or None
    approximation: str | None = None
    history: Mapping[int, Mapping[str, Any]] = field(default_factory=dict)  # params, by update

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"build": settled(lambda: self.model), "measure": settled(lambda: self._errors)}

    @cached_property
    def model(self) -> Model:
        """The model with its params at their fitted values."""
        return self.build()

    @cached_property
    def _errors(self) -> StandardErrors:
        return self.measure()

    @property
    def se(self) -> Mapping[str, Any]:
        """Standard errors, shaped like `params`. They are worked out when first needed."""
        return self._errors.values

    @property
    def se_notes(self) -> tuple[str, ...]:
        """Why any standard errors are NaN."""
        return self._errors.notes

    @property
    def free_params(self) -> int:
        """The numbers that the data can tell apart."""
        return self._errors.free_params

    @property
    def elbo(self) -> float:
        """The evidence lower bound, which an exact fit attains. It is NaN if the likelihood is only approximate."""
        return self.log_likelihood if self.approximation in (None, "bound") else math.nan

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
        sign, score_sign, _ = APPROXIMATIONS.get(self.approximation or "", ("", "", ""))
        scores = {
            f"log likelihood {sign}": self.log_likelihood,
            f"BIC {score_sign}": self.bic,
            f"AIC {score_sign}": self.aic,
        }
        head = "   ".join(
            f"{name.strip()} {logarithm(value, 0, detail.digits)}" for name, value in scores.items()
        )
        updates = f"{self.iterations:,} update{'s' * (self.iterations != 1)}"
        outcome = f"converged after {updates}" if self.converged else f"not converged after {updates}"
        outcome = "" if self.method == "sampling" else f", {outcome}"
        return [
            *[Line(head, "head")] * (self.approximation != "unknown"),
            *named_values(self.params, detail, self.labels, self.se),
            Line(f"fitted by {self.method}{outcome}{self._inexact}", "basis" if self.converged else "note"),
            *(Line(f"note: {note}", "note") for note in (*self.notes, *self.se_notes)),
        ]

    @property
    def _inexact(self) -> str:
        return (
            f"; the log likelihood is {APPROXIMATIONS[self.approximation].meaning}"
            if self.approximation
            else ""
        )

    def to_json(self) -> dict[str, Any]:
        outcome = ("method", "converged", "iterations")
        scores = ("log_likelihood", "elbo", "bic", "free_params", "aic", "approximation")
        others = ("params", "se", "trace", "notes", "se_notes")
        return {name: plain(getattr(self, name)) for name in (*outcome, *scores, *others)}

    def panels(self) -> list[plotting.Panel]:
        title = (
            f"fitted by {self.method}"
            + ", not converged" * (not self.converged)
            + self._inexact.replace("; ", "\n")
        )
        params = [partial(plotting.draw_parameter, name, np.asarray(x)) for name, x in self.params.items()]
        mixture = [partial(draw_mixture, self.model, {}, "data and components")] if self._is_mixture else []
        climb = [partial(plotting.draw_objective, title, self.trace)] * (self.method != "sampling")
        return [*mixture, *climb, *params]

    @property
    def _is_mixture(self) -> bool:
        return self.model.bound.stream is None and find_mixture(self.model.bound) is not None

    @property
    def updates(self) -> Shown:
        """Its `.plot()` shows a mixture at the start, after each of the first updates, and after the last."""
        if not self._is_mixture:
            raise FitError("only a mixture's updates can be plotted, and its data must have no blanks")
        return _Updates(self)


@dataclass(frozen=True, repr=False)
class _Updates(Shown):
    fit: Fit

    def blocks(self, detail: Detail = USUAL) -> list[Block]:
        return [Line(self._title(update)) for update in self.fit.history]

    def _title(self, update: int) -> str:
        return f"{f'update {update}' if update else 'start'}: objective {self.fit.trace[update]:.6g}"

    def panels(self) -> list[plotting.Panel]:
        history = self.fit.history.items()
        return [
            partial(draw_mixture, self.fit.model, params, self._title(update)) for update, params in history
        ]
