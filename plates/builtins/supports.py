"""The sets that arguments and draws lie in, and free coordinates for the continuous ones.

A continuous support maps *logs*, which are unconstrained and shaped like its values, onto itself. A simplex or a
covariance has fewer degrees of freedom than cells, so it also maps just enough *free* numbers to its logs.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from plates.builtins.numerics import diagonal, is_definite, is_whole
from plates.record.algebra import cholesky
from plates.record.bounds import TINY
from plates.record.cellwise import sigmoid, softplus
from plates.record.log_scale import log_softmax
from plates.record.node import Operand, as_operand, possibly, surely
from plates.record.pencils import pencil
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

SUM_TOLERANCE = 1e-3 + 1e-12  # probabilities this near to summing to 1 are renormalised


class Rule(NamedTuple):
    """What arguments must satisfy, as a mask of where they do. `shown` are the numbers that a message quotes."""

    holds: Array
    text: str
    shown: Array | None = None
    rank: int = 0  # last axes of the mask that belong to one argument

    @property
    def broken(self) -> Array:
        """Over the leading axes."""
        return as_operand(~self.holds.all(axis=tuple(range(-min(self.rank, self.holds.ndim), 0))))

    @property
    def message(self) -> str:
        if self.shown is None:
            return self.text
        return f"{self.text}, not {np.broadcast_to(np.asarray(self.shown), self.holds.shape)[~self.holds][0]:.10g}"


def messages(broken: list[Rule]) -> str:
    return "; ".join(rule.message for rule in broken)


@frozen(eq=False)
class Support:
    """This class itself has the real line's coordinates."""

    kind: str  # of the type that holds its values
    has_cell: Callable[[Any], Any]
    wanted: str  # what a message says that a cell must be
    low: float = -math.inf
    high: float = math.inf

    rank = 0  # axes of one value
    exact_logs = math.inf  # beyond this size, logs give values that have lost their digits to rounding

    def __reduce__(self) -> str:
        return next(name for name, own in globals().items() if own is self)

    @property
    def discrete(self) -> bool:
        return self.kind in ("int", "index")

    def rules(self, name: str, value: Array, rank: int) -> Iterator[Rule]:
        """For an argument with `rank` axes of its own."""
        yield Rule(
            self.has_cell(value), f"{'each entry of ' * bool(rank)}{name} must be {self.wanted}", value, rank
        )

    def faults(self, name: str, value: Array, rank: int) -> list[str]:
        with np.errstate(all="ignore"):
            return [rule.message for rule in self.rules(name, value, rank) if not surely(rule.holds)]

    def constrain(self, logs: Array) -> tuple[Array, Array]:
        """The values, and the log Jacobian of each by its free numbers."""
        return logs, np.zeros(logs.shape)

    def unconstrain(self, values: Array) -> Array:
        """Infinite on the edge."""
        return values * 1.0

    def freedom(self, side: int) -> int:
        """The free numbers of one value whose axes have this length."""
        return 1

    def to_logs(self, free: Array, side: int) -> Array:
        """From (…, freedom) to (…, *the axes of one value)."""
        return free[..., 0]

    def to_free(self, logs: Array) -> Array:
        return logs[..., None]


class _Positive(Support):
    exact_logs = 300.0

    def constrain(self, logs: Array) -> tuple[Array, Array]:
        return np.exp(logs), logs

    def unconstrain(self, values: Array) -> Array:
        return np.log(values)


class _Unit(Support):
    exact_logs = 12.0

    def constrain(self, logs: Array) -> tuple[Array, Array]:
        return sigmoid(logs), -softplus(logs) - softplus(-logs)

    def unconstrain(self, values: Array) -> Array:
        return np.log(values) - np.log1p(-values)


class _Simplex(Support):
    """The free numbers are isometric log ratios, which favour no entry."""

    rank, exact_logs = 1, 12.0

    def rules(self, name: str, value: Array, rank: int) -> Iterator[Rule]:
        yield from super().rules(name, value, rank)
        total = value.sum(axis=-1)
        yield Rule(np.abs(total - 1) <= SUM_TOLERANCE, f"{name} must sum to 1", total)

    def constrain(self, logs: Array) -> tuple[Array, Array]:
        shares = log_softmax(logs)
        return np.exp(shares), shares.sum(axis=-1) + math.log(logs.shape[-1]) / 2

    def unconstrain(self, values: Array) -> Array:
        return np.log(np.where(values == 0, TINY, values))

    def freedom(self, side: int) -> int:
        return side - 1

    def to_logs(self, free: Array, side: int) -> Array:
        total, root = free.sum(axis=-1, keepdims=True), math.sqrt(side)
        return np.concatenate([free - total / (side + root), -total / root], axis=-1)

    def to_free(self, logs: Array) -> Array:
        logs = logs - logs.mean(axis=-1, keepdims=True)
        return logs[..., :-1] - logs[..., -1:] / (math.sqrt(logs.shape[-1]) + 1)


class _Covariance(Support):
    """The logs of the Cholesky factor's diagonal, and below it each entry relative to its row's diagonal."""

    rank = 2

    def rules(self, name: str, value: Array, rank: int) -> Iterator[Rule]:
        if found := pencil(value):
            holds: Operand = np.all((found.variances > 0) & (found.variances < np.inf))
            yield Rule(holds.reshape((1,) * (value.ndim - 2)), f"{name} must be positive definite")
            return
        yield from super().rules(name, value, rank)
        if value.ndim < 2 or value.shape[-1] != value.shape[-2]:
            yield Rule(np.zeros(value.shape[:-2], bool), f"{name} must be a square matrix")
        else:
            yield Rule(is_definite(value), f"{name} must be symmetric and positive definite")

    def constrain(self, logs: Array) -> tuple[Array, Array]:
        side, scales = logs.shape[-1], diagonal(logs)
        factor = np.exp(scales)[..., None] * np.where(np.tri(side, k=-1, dtype=bool), logs, np.eye(side))
        return factor @ factor.mT, side * math.log(2) + (side + 1) * scales.sum(axis=-1)

    def unconstrain(self, values: Array) -> Array:
        factor = cholesky(values)
        scales = diagonal(factor)[..., None]
        return np.where(np.eye(values.shape[-1], dtype=bool), np.log(scales), factor / scales)

    def freedom(self, side: int) -> int:
        return side * (side + 1) // 2

    def to_logs(self, free: Array, side: int) -> Array:
        places = np.zeros((side, side), int)
        places[self._free_cells(side)] = np.arange(self.freedom(side))
        return free[..., places] if self.freedom(side) else np.zeros((*free.shape[:-1], side, side))

    def to_free(self, logs: Array) -> Array:
        return logs[..., *self._free_cells(logs.shape[-1])]

    def _free_cells(self, side: int) -> tuple[Array, Array]:
        return np.tril_indices(side)


class _Correlation(_Covariance):
    """Below the diagonal, the inverse tanh of each partial correlation (Lewandowski, Kurowicka and Joe, 2009)."""

    def rules(self, name: str, value: Array, rank: int) -> Iterator[Rule]:
        yield from super().rules(name, value, rank)
        yield Rule(np.abs(diagonal(value) - 1) < 1e-6, f"{name} must have ones on its diagonal", None, 1)

    def constrain(self, logs: Array) -> tuple[Array, Array]:
        side = logs.shape[-1]
        below, own = np.tri(side, k=-1, dtype=bool), np.eye(side, dtype=bool)
        left = np.where(below, math.log(4) - softplus(2 * logs) - softplus(-2 * logs), 0.0)  # log(1 - tanh²)
        factor = np.where(below, np.tanh(logs), own) * np.exp(left @ (below.T / 2))
        return np.where(own, 1.0, factor @ factor.mT), (left * (side - np.arange(side))).sum(
            axis=(-2, -1)
        ) / 2

    def unconstrain(self, values: Array) -> Array:
        factor = cholesky(values)
        later = np.sqrt(factor**2 @ np.tri(values.shape[-1], k=-1))
        return np.tril(np.arcsinh(factor / np.where(later > 0, later, 1.0)), -1)

    def freedom(self, side: int) -> int:
        return side * (side - 1) // 2

    def _free_cells(self, side: int) -> tuple[Array, Array]:
        return np.tril_indices(side, -1)


class _Ordered(Support):
    """The first cell, and the logarithm of each later one's gap."""

    rank = 1

    def rules(self, name: str, value: Array, rank: int) -> Iterator[Rule]:
        yield from super().rules(name, value, rank)
        yield Rule(
            value[..., 1:] >= value[..., :-1], f"{name} must rise from each entry to the next", None, 1
        )

    def constrain(self, logs: Array) -> tuple[Array, Array]:
        gaps = np.concatenate([logs[..., :1], np.exp(logs[..., 1:])], axis=-1)
        return np.cumsum(gaps, axis=-1), logs[..., 1:].sum(axis=-1)

    def unconstrain(self, values: Array) -> Array:
        return np.concatenate([values[..., :1], np.log(np.diff(values, axis=-1))], axis=-1)

    def freedom(self, side: int) -> int:
        return side

    def to_logs(self, free: Array, side: int) -> Array:
        return free

    def to_free(self, logs: Array) -> Array:
        return logs


REAL = Support("real", np.isfinite, "a finite number")
POSITIVE = _Positive("positive", lambda x: (x > 0) & (x < np.inf), "positive and finite", 0.0)
NONNEGATIVE = _Positive("positive", lambda x: (x >= 0) & (x < np.inf), "finite and at least 0", 0.0)
UNIT = _Unit("unit", lambda x: (x >= 0) & (x <= 1), "between 0 and 1", 0.0, 1.0)
SIMPLEX = _Simplex("simplex", lambda x: x >= 0, "at least 0", 0.0, 1.0)
COVARIANCE = _Covariance("cov", np.isfinite, "a finite number")
CORRELATION = _Correlation("corr", np.isfinite, "a finite number", -1.0, 1.0)
ORDERED = _Ordered("ordered", np.isfinite, "a finite number")
FLAG = Support("int", lambda x: (x == 0) | (x == 1), "0 or 1", 0.0, 1.0)
INTEGER = Support("int", is_whole, "a whole number")
COUNT = Support("int", lambda x: is_whole(x) & (x >= 0), "a whole number, at least 0", 0.0)
INDEX = Support("index", COUNT.has_cell, COUNT.wanted, 0.0)

# By the kind of a type.
SUPPORTS = {
    own.kind: own for own in (REAL, POSITIVE, UNIT, SIMPLEX, COVARIANCE, CORRELATION, ORDERED, INTEGER, INDEX)
}


# Intervals whose ends come from a family's arguments. Either end may be infinite, and they may differ by cell.


def _by_ends(low: Array, high: Array, *cases: Callable[[], Array]) -> Array:
    """The cases are for two finite ends, a low one, a high one and none. Only those that occur are computed."""
    has_low, has_high = np.isfinite(low), np.isfinite(high)
    found: Any = None
    for applies, case in zip(
        (has_low & has_high, has_low & ~has_high, ~has_low & has_high, ~has_low & ~has_high),
        cases,
        strict=True,
    ):
        if possibly(applies):
            found = case() if found is None else np.where(applies, case(), found)
    return found


@np.errstate(invalid="ignore")
def between(logs: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """As `Support.constrain`. The values rise with the logs."""
    share, log = UNIT.constrain(logs)
    values = _by_ends(
        low,
        high,
        lambda: low + (high - low) * share,
        lambda: low + np.exp(logs),
        lambda: high - np.exp(-logs),
        lambda: logs,
    )
    return values, _by_ends(
        low, high, lambda: log + np.log(high - low), lambda: logs, lambda: -logs, lambda: 0 * logs
    )


def logs_between(values: Array, low: Array, high: Array) -> Array:
    """As `Support.unconstrain`."""
    above, below = np.log(values - low), np.log(high - values)
    return _by_ends(low, high, lambda: above - below, lambda: above, lambda: -below, lambda: values)


def peak_between(location: Array, scale: Array, low: Any, high: Any) -> tuple[Array, Array]:
    """About where the `logs_between` peak for a truncated bell, and their scale there. Exact for a Normal's one end."""

    def beside(gap: Array) -> tuple[Array, Array]:
        ratio = (abs(gap / scale) + np.sqrt(np.square(gap / scale) + 4)) / 2
        ratio = np.where(gap > 0, ratio, 1 / ratio)
        return np.log(ratio * scale), 1 / np.sqrt(1 + ratio * ratio)

    (above, first), (below, second) = beside(location - low), beside(high - location)
    return (
        _by_ends(low, high, lambda: above - below, lambda: above, lambda: -below, lambda: location),
        _by_ends(low, high, lambda: first + second, lambda: first, lambda: second, lambda: scale),
    )
