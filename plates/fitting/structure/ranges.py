"""Numbers cut into ranges. Each holds its lower end, and its name gives both ends in full."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise
from numbers import Integral

import numpy as np

from plates.data.reading.columns import Column
from plates.errors import DataError, FitError
from plates.language.syntax import State
from plates.runtime.arrays import Array

_MOST = 1000  # ranges of one column
_LOWER_END = re.compile(r"(-?\d+(?:\.\d+)?(?:e[-+]\d+)?) (?:to .*|or more)")


def is_numeric(column: Column) -> bool:
    try:
        return not (column.categories or column.inner or np.isnan(column.numbers).all())
    except DataError:
        return False


def cuts_of(column: Column, wanted: object) -> list[float]:
    """Those listed, or for a number of ranges, cuts that give each about as many rows."""
    if isinstance(wanted, Integral) and 2 <= int(wanted) <= _MOST:
        values, counts = np.unique(column.numbers[np.isfinite(column.numbers)], return_counts=True)
        if len(values) < 2:
            raise column.fault(None, "it has too few different numbers to cut")
        below = counts.cumsum()[:-1]
        shares = np.arange(1, int(wanted)) * counts.sum() / int(wanted)
        nearest = np.unique(np.searchsorted((below[1:] + below[:-1]) / 2, shares))
        return [_shortest(float(values[at]), float(values[at + 1])) for at in nearest]
    cuts = np.asarray(wanted)
    listed = cuts.ndim == 1 and cuts.dtype.kind in "iuf" and 0 < len(cuts) < _MOST
    if not (listed and np.isfinite(cuts).all() and (cuts[1:] > cuts[:-1]).all()):
        raise FitError(f"ranges are a count from 2 to {_MOST:,}, or a list of rising cuts, not {wanted!r}")
    return list(map(float, cuts))


def _shortest(low: float, high: float) -> float:
    """A number of few digits that is above `low` and at most `high`."""
    rounded = (float(f"{end:.{digits}g}") for digits in range(1, 18) for end in (low / 2 + high / 2, high))
    return next(cut for cut in rounded if low < cut <= high)


def cut(column: Column, cuts: Sequence[float]) -> tuple[tuple[State, ...], Array]:
    """The states, and each cell's position among them; a blank comes after the last."""
    if column.inner:
        raise column.fault(None, "each cell must be one number, not a list")
    numbers = column.numbers
    return _names(cuts), np.where(np.isnan(numbers), len(cuts) + 1, np.searchsorted(cuts, numbers, "right"))


def _names(cuts: Sequence[float]) -> tuple[State, ...]:
    ends = [repr(cut).removesuffix(".0") for cut in cuts]
    return (f"below {ends[0]}", *(f"{low} to {high}" for low, high in pairwise(ends)), f"{ends[-1]} or more")


def cuts_behind(states: tuple[State, ...]) -> list[float]:
    """Empty unless the states are named as `cut` names them."""
    cuts = sorted(float(found[1]) for state in states if (found := _LOWER_END.fullmatch(str(state))))
    return cuts if cuts and _names(cuts) == states else []
