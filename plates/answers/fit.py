"""The result of fitting a model."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from plates.answers.display_hooks import Shown
from plates.answers.pickling import settled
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
