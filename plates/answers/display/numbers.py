"""Numbers as text, with no more digits than they have, and as JSON."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from plates.runtime.arrays import LABELLED, within_limit

_MOST_DIGITS = 17
_INFINITIES = {math.inf: "Infinity", -math.inf: "-Infinity"}
_LISTED = 8  # entries of one axis of an array


def _magnitude(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def _known(value: float) -> bool:
    return value != 0 and math.isfinite(value)


def number(value: float, digits: int = 6) -> str:
    """To this many significant digits, but with all of a moderate whole part and no trailing zeros."""
    if not _known(value):
        return "undefined" if math.isnan(value) else f"{value + 0.0:g}"
    whole = _magnitude(value) + 1
    return f"{value:.{min(max(digits, whole if whole <= 12 else 1), _MOST_DIGITS)}g}"


def to_place(value: float, place: int) -> str:
    """Rounded to the digit that stands for 10 ** place."""
    if not math.isfinite(value):
        return number(value)
    rounded = round(value, -place) + 0.0
    if (place >= -7 or abs(rounded) >= 1e-4) and place <= 6 and abs(rounded) < 1e15:
        return f"{rounded:.{max(-place, 0)}f}"
    return f"{rounded:.{min(max(_magnitude(rounded) - place, 0), _MOST_DIGITS - 1)}e}" if rounded else "0"


def error_text(error: float) -> str:
    return to_place(error, _error_place(error)) if _known(error) else number(error)


def with_error(text: str, error: float) -> str:
    """A number's text and its error, unless that is too small to touch the last digit shown."""
    if not error or math.isnan(error) or not text[-1].isdigit():
        return text
    mantissa, _, power = text.partition("e")
    last_place = int(power or 0) - len(mantissa.partition(".")[2])
    return text if _known(error) and _magnitude(error) < last_place - 1 else f"{text} ± {error_text(error)}"


def _error_place(error: float) -> int:
    """An error keeps one digit, or two if it starts with a 1."""
    return _magnitude(error / 2)


def measured(value: float, error: float, digits: int) -> str:
    """To `digits`, or to fewer if its standard error leaves it no more."""
    if _known(error) and (not _known(value) or _error_place(error) > _magnitude(value) - digits):
        return to_place(value, _error_place(error))
    return number(value, digits)


def probability(value: float, error: float = 0.0, digits: int | None = None) -> str:
    """An exact one is never rounded to certainty."""
    if digits is None:
        digits = max(4, 1 - _magnitude(1 - value)) if 0 < value < 1 - 1e-12 else 4
    return measured(value, error, digits)


def logarithm(value: float, error: float = 0.0, digits: int | None = None) -> str:
    """Its decimals matter however large it is."""
    return measured(value, error, digits or max(7, 5 + _magnitude(value) if _known(value) else 0))


def summary(mean: float, sd: float, ends: tuple[float, ...], error: float, digits: int | None) -> list[str]:
    """A mean, a deviation and quantiles, to the one decimal place that the spread and the error call for."""
    width = abs(ends[-1] - ends[0]) / 4 if ends else sd
    spread = min((x for x in (sd, width) if _known(x)), default=0.0)
    if not spread:
        return [measured(value, error, digits or 6) for value in (mean, sd, *ends)]
    place = _magnitude(spread) + 1 - (digits or 3)
    place = max(place, _error_place(error)) if _known(error) else place
    return [to_place(value, place) for value in (mean, sd, *ends)]


def value_text(value: Any, digits: int | None = None, whole: bool = False) -> str:
    """A state, a number, or an array of either, which is abridged unless wanted `whole`."""
    if np.ndim(value):
        skips = len(value) > _LISTED and not whole
        items = [*value[: _LISTED - 2], "…", value[-1]] if skips else value
        return f"[{', '.join(value_text(item, digits, whole) for item in items)}]"
    value = value.item() if isinstance(value, np.ndarray | np.generic) else value
    return number(value, digits or 6) if isinstance(value, float) else str(value)


def are_many_shares(array: Any) -> bool:
    """Whether each run along its last axis is a set of probabilities too long to list."""
    array = np.asarray(array)
    long = array.dtype.kind == "f" and array.size > 0 and array.ndim > 0 and array.shape[-1] > _LISTED
    return bool(long and array.min() >= 0 and np.allclose(array.sum(axis=-1), 1, rtol=0, atol=1e-9))


def likeliest(shares: Any, labels: Any = None, digits: int | None = None) -> str:
    """The largest few, each after its label, so that a topic reads as its words."""
    best = np.argsort(-shares, kind="stable")[:_LISTED]
    texts = (f"{at if labels is None else labels[at]}: {number(shares[at], digits or 2)}" for at in best)
    return f"{', '.join(texts)}, …"


def plain(value: Any) -> Any:
    """Made of what strict JSON holds: NaN becomes null, and an infinity the text "Infinity" or "-Infinity"."""
    if isinstance(value, np.ndarray | np.generic):
        within_limit(value.size, "this answer as JSON", LABELLED)
        safe = value.dtype.kind in "biuU" or (value.dtype.kind == "f" and np.isfinite(value).all())
        return value.tolist() if safe else plain(value.tolist())
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(plain, value))
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else _INFINITIES.get(value)
    return value


def count_text(count: int) -> str:
    """A count in full while that can be read, and otherwise like 9.3e20."""
    if count < 10**15:
        return f"{count:,}"
    from decimal import Decimal

    return f"{Decimal(count):.1e}".replace("+", "")
