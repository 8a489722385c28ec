"""The options of a fit."""

from __future__ import annotations

import math
import numbers

from plates import limits
from plates.errors import FitError, LimitError
from plates.runtime.frozen import frozen


@frozen
class Settings:
    """`tol` is the gain still to come, for each observation, below which a climb has converged."""

    method: str = "auto"
    restarts: int | None = None
    max_iter: int = 2_000
    tol: float = 1e-10
    seed: int | None = None

    def __post_init__(self) -> None:
        for name, least in ("restarts", 1), ("max_iter", 0), ("seed", 0):
            value = getattr(self, name)
            optional = value is None and name != "max_iter"
            if not optional and not (isinstance(value, numbers.Integral) and int(value) >= least):
                raise FitError(f"{name} must be a whole number, at least {least}, not {value!r}")
        if (self.restarts or 0) > limits.restarts:
            raise LimitError(f"restarts is past the limit of {limits.restarts:,} (plates.limits.restarts)")
        if not (isinstance(self.tol, numbers.Real) and 0 <= self.tol < math.inf):
            raise FitError(f"tol must be a number, at least 0, not {self.tol!r}")

    @property
    def may_draw(self) -> bool:
        """Whether draws may take over where a bound or Laplace's method would mislead."""
        return self.method == "auto" and self.max_iter > 0
