"""The improper constant density."""

from __future__ import annotations

from typing import Any

import numpy as np

from plates.builtins.families.family import Family
from plates.builtins.supports import REAL, Support
from plates.errors import Improper
from plates.runtime.arrays import Array, Generator, Shape


class Flat(Family):
    name, parameters = "Flat", ()
    has_summaries = proper = False

    def __init__(self, support: Support = REAL) -> None:
        self.support, self.rank = support, support.rank

    def _log_density(self, x: Array) -> Any:
        log = np.zeros(x.shape[: x.ndim - self.rank])
        for rule in self.support.rules("", x, self.rank) if self.rank else ():
            log = np.where(rule.broken, -np.inf, log)
        return log

    def _sample(self, rng: Generator, shape: Shape) -> Any:
        raise Improper(
            "Flat() is improper, so nothing can be drawn from it: give data, or use a proper prior"
        )
