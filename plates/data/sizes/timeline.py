"""Dates as the steps of a chain, counted in the largest calendar unit that they share."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plates.data.reading.spelling import label_of
from plates.errors import DataError
from plates.language.diagnostics import counted
from plates.language.syntax import State

_NUMERIC_DAY = r"\d{1,4}([/.-])\d\d?\1\d"
_PACKED = r"(1[89]|2[01])\d\d(0[1-9]|1[0-2])(\d\d)?$"  # 20240131 or 202401
_DATE_LIKE = re.compile(
    rf"{_NUMERIC_DAY}|{_PACKED}|\d{{4}}([/-]\d\d$|[ -]?[QMW]\d)|(\d\d?/|Q\d[ -])\d{{4}}$"
    r"|.*\b[A-Z][A-Za-z]{2,8}[ -]\d|\d\d?[ -]?[A-Za-z]{3,9}[ -]?\d"
)
_DAYS = [
    f"%{first}{mark}%{second}{mark}%{year}"
    for mark in "/-"
    for first, second in ("dm", "md")
    for year in "Yy"
]
_DAYS += [
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d%b%Y",
    "%d.%m.%Y",
    "%d.%m.%y",
    "%d %b %Y",
    "%d %B %Y",
    "%d-%b-%Y",
    "%d-%b-%y",
    "%b %d, %Y",
    "%B %d, %Y",
]
_FORMS = [day + hour for day in _DAYS for hour in ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")]
_FORMS += ["%m/%Y", "%b %Y", "%B %Y", "%b-%y", "%b-%Y", "%YM%m", "%G-W%V-%u"]
_PERIODS: list[tuple[str, Any]] = [  # each is rewritten as its start
    (r"^(Q[1-4])[ -](\d{4})$", r"\2\1"),
    (r"^(\d{4})[ -]?Q([1-4])$", lambda quarter: f"{quarter[1]}-{3 * int(quarter[2]) - 2:02}"),
    (r"^(\d{4})-?(W\d\d)$", r"\1-\2-1"),
    (r"^(.{10})/.*", r"\1"),
]
_MILLISECONDS = {"day": 86_400_000, "hour": 3_600_000, "minute": 60_000, "second": 1_000, "millisecond": 1}
_SPARSEST, _FEW_STEPS = 1_000, 100_000  # steps for each date, past which a long chain is surely a mistake


class TimeStep(NamedTuple):
    name: str  # such as "1 day"
    offset: Any  # pandas'


def timeline(
    labels: Sequence[State], source: str, step: TimeStep | None, least: int
) -> tuple[list[State], TimeStep] | None:
    """A label for each step from the first date to the last, or to `least` steps; None if the labels are not dates.

    `step` is one that earlier data has settled.
    """
    texts = list(map(str, labels))
    moments = (
        _moments(texts, source) if 2 * sum(map(bool, map(_DATE_LIKE.match, texts))) > len(texts) else None
    )
    if moments is None:
        return None
    import pandas

    for candidate in [step] if step else _steps(moments, source):
        grid = pandas.date_range(moments.min(), moments.max(), freq=candidate.offset)
        positions = grid.get_indexer(moments)
        # Only dates that fill most of the weekdays between them, as a market's do, are taken to skip weekends.
        if (positions >= 0).all() and (
            step or candidate.name != "1 weekday" or 4 * len(texts) >= 3 * len(grid)
        ):
            break
    else:
        raise DataError(
            f"{source}: its dates do not fall on steps of {candidate.name}; round them, or number the steps"
        )
    grid = pandas.date_range(moments.min(), periods=max(least, len(grid)), freq=candidate.offset)
    known, packed = dict(zip(positions.tolist(), labels, strict=True)), isinstance(labels[0], int)
    spell = (lambda moment: f"{moment:%Y%m%d}"[: len(texts[0])]) if packed else str
    return [known[at] if at in known else label_of(spell(grid[at])) for at in range(len(grid))], candidate


def _moments(texts: Sequence[str], source: str) -> Any:
    """As a pandas index, by the one way of writing dates that fits them all."""
    import pandas

    for pattern, start in _PERIODS:
        if re.match(pattern, texts[0]):
            texts = [re.sub(pattern, start, text) for text in texts]
    forms = {"ISO8601": r"\d{4}[-/]\d", "%Y%m%d": r"\d{8}$", "%Y%m": r"\d{6}$"}
    readings: list[Any] = []
    for form in [form for form, sign in forms.items() if all(map(re.compile(sign).match, texts))] or _FORMS:
        try:
            pandas.to_datetime(texts[0], format=form)
            readings.append(pandas.to_datetime(texts, format=form))
        except ValueError:
            continue
    if not readings and not any(re.match(_NUMERIC_DAY, text) for text in texts):
        return None
    if not readings or not readings[0].is_unique:
        raise DataError(f"{source}: its dates are not all valid and written alike; write each as 2024-03-01")
    for other in readings[1:]:
        if (differs := other != readings[0]).any():
            text, one, two = (column[int(differs.argmax())] for column in (texts, readings[0], other))
            raise DataError(
                f"{source}: {text} could be {one:%Y-%m-%d} or {two:%Y-%m-%d}; write the dates like these"
            )
    return readings[0]


def _steps(moments: Any, source: str) -> list[TimeStep]:
    """Those to try, the longest first."""
    from pandas import DateOffset, Timedelta, offsets

    ticks = np.sort(((moments - moments.min()) // Timedelta(milliseconds=1)).to_numpy())
    day = _MILLISECONDS["day"]
    common = int(np.gcd.reduce(ticks, initial=day))
    unit = next(unit for unit, length in _MILLISECONDS.items() if common % length == 0)
    shortest = TimeStep(counted(common // _MILLISECONDS[unit], unit), Timedelta(milliseconds=common))
    if ticks[-1] // common > max(_SPARSEST * len(ticks), _FEW_STEPS):
        raise DataError(f"{source}: its dates span too many steps of {shortest.name}; round or number them")
    if common < day and moments.tz and (np.diff(ticks) > day / 2).all():
        raise DataError(
            f"{source}: its days start at different hours, as with summer time; give dates without a zone"
        )
    if common < day or len(ticks) == 1:
        return [shortest]
    steps = []
    for name, months in ("1 year", 12), ("3 months", 3), ("1 month", 1):
        kinds = offsets.MonthEnd(months), DateOffset(months=months), offsets.BMonthBegin(months)
        steps += [TimeStep(name, offset) for offset in (*kinds, offsets.BMonthEnd(months))]
    weekdays = (
        [TimeStep("1 weekday", offsets.BDay())] if not np.is_busday(_days_between(moments)).all() else []
    )
    return [*steps, TimeStep("1 week", 7 * shortest.offset), *weekdays, shortest]


def _days_between(moments: Any) -> Any:
    return np.arange(moments.min().date(), moments.max().date(), dtype="datetime64[D]")
