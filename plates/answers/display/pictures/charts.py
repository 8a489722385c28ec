"""A posterior's picture as SVG, for pages and notebooks. It needs no plotting library."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from plates.answers.display.blocks import Detail
from plates.answers.display.excerpt import Excerpt, histogram
from plates.answers.display.html import COLOUR, text_html
from plates.answers.display.numbers import number, to_place
from plates.answers.display.text import shortened
from plates.answers.distributions.laws import Finite
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

if TYPE_CHECKING:
    from plates.answers.posterior import Posterior

_INK = "#7d8590"  # legible on white and on black
_PALETTE = (COLOUR, "#e8a33d", "#4aa37c", "#d1605e", "#8e72c4", "#56b6c9", "#c97bb0", "#9a9a55")
_WIDTH, _HEIGHT, _LETTER = 340, 110, 6.2  # pixels of the plotting area, and of a tick's character
_UNITS = 1000  # across and down the plotting area, in which marks are written
_ELEMENTS, _WHISKERS, _DOTS = 1000, 60, 10_000  # the most in one picture


@frozen
class Axis:
    low: float
    high: float
    title: str
    ticks: Sequence[tuple[float, str]]

    def share(self, values: Any) -> Array:
        """How far along it each value lies, from 0 to 1."""
        return np.clip(np.nan_to_num((np.asarray(values) - self.low) / (self.high - self.low)), 0, 1)


@frozen
class Chart:
    """Each of `line`, `area` and `segments` gives a chart with one more mark."""

    x: Axis
    y: Axis
    legend: Sequence[str] = ()  # in the order of the palette
    marks: str = ""

    def line(self, xs: Any, ys: Any) -> Chart:
        return self._with(
            f"M{' '.join(self._points(xs, ys))}", f'fill="none" stroke="{COLOUR}" stroke-width="1.5"'
        )

    def area(self, xs: Array, lows: Any, highs: Array, opacity: float, colour: str = COLOUR) -> Chart:
        outline = self._points(np.r_[xs, xs[::-1]], np.r_[highs, np.broadcast_to(lows, xs.shape)[::-1]])
        return self._with(f"M{' '.join(outline)}Z", f'fill="{colour}" opacity="{opacity}"')

    def segments(self, xs: Any, lows: Any, highs: Any, width: float, opacity: float = 1) -> Chart:
        """Upright ones. One of no length is a dot."""
        ends = zip(self._points(xs, lows), self._points(xs, highs), strict=True)
        paint = f'stroke="{COLOUR}" stroke-width="{width:.3g}" stroke-linecap="round" opacity="{opacity}"'
        return self._with("".join(f"M{start} {end}" for start, end in ends), paint)

    def _points(self, xs: Any, ys: Any) -> list[str]:
        pairs = zip(self.x.share(xs) * _UNITS, (1 - self.y.share(ys)) * _UNITS, strict=True)
        return [f"{x:.0f},{y:.0f}" for x, y in pairs]

    def _with(self, path: str, paint: str) -> Chart:
        return replace(
            self, marks=f'{self.marks}<path d="{path}" {paint} vector-effect="non-scaling-stroke"/>'
        )

    def miniature(self, size: str = "") -> str:
        """The marks alone, stretched over whatever holds them."""
        box = f'viewBox="0 0 {_UNITS} {_UNITS}" preserveAspectRatio="none" overflow="visible"'
        return f"<svg {size} {box}>{self.marks}</svg>"

    def svg(self) -> str:
        left = 12 + round(_LETTER * max((len(text) for _, text in self.y.ticks), default=0))
        top = 28 + 14 * (len(self.legend) > 4) + 14 * bool(self.legend)
        width, height = left + _WIDTH + 28, top + _HEIGHT + 38
        plot = self.miniature(f'width="{_WIDTH}" height="{_HEIGHT}"')
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="{-left} {-top} {width} {height}" font-family="system-ui, sans-serif" font-size="11" '
            f'fill="{_INK}">{_text(-left, 12 - top, self.y.title)}{"".join(self._frame(top))}{plot}</svg>'
        )

    def _frame(self, top: int) -> Iterator[str]:
        for value, text in self.y.ticks:
            y = float(1 - self.y.share(value)) * _HEIGHT
            yield f'<path d="M0 {y:.1f}h{_WIDTH}" stroke="{_INK}" opacity=".2"/>{_text(-6, y + 4, text, "end")}'
        for value, text in self.x.ticks:
            x = float(self.x.share(value)) * _WIDTH
            yield f'<path d="M{x:.1f} {_HEIGHT}v4" stroke="{_INK}"/>{_text(x, _HEIGHT + 16, text, "middle")}'
        yield f'<path d="M0 {_HEIGHT}h{_WIDTH}" stroke="{_INK}"/>'
        yield _text(_WIDTH / 2, _HEIGHT + 32, self.x.title, "middle")
        for place, (state, colour) in enumerate(zip(self.legend, _PALETTE, strict=False)):
            x, y = place % 4 * _WIDTH / 4, 30 - top + place // 4 * 14
            yield f'<circle cx="{x + 4}" cy="{y - 4}" r="4" fill="{colour}"/>{_text(x + 12, y, shortened(state, 12))}'


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{text_html(shortened(text))}</text>'


def _number_axis(values: Any, title: str, margin: float = 0.0, whole: bool = False) -> Axis:
    """Over the finite values, with a tick at each multiple of 1, 2 or 5 times a power of ten."""
    finite = np.asarray(values, dtype=float)[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    spare = margin * (high - low) if high > low else max(abs(low) / 10, 1)
    low, high = low - spare, high + spare
    rough = max((high - low) / 5, whole)
    power = math.floor(math.log10(rough))
    step = next(k * 10.0**power for k in (1, 2, 5, 10) if k * 10.0**power >= rough)
    multiples = [k * step for k in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return Axis(low, high, title, [(x, to_place(x, math.floor(math.log10(step)))) for x in multiples])


def _named_axis(names: Sequence[Any], title: str, room: float = _WIDTH, tick: float | None = None) -> Axis:
    """A position for each name, and as many ticks as fit. Each takes `tick` pixels, or its text's width."""
    texts = [shortened(str(name), 16) for name in names]
    fitting = max(int(room / (tick or _LETTER * (max(map(len, texts)) + 2))), 1)
    steps = (k * 10**power for power in range(9) for k in (1, 2, 5))
    step = next(step for step in steps if step * fitting >= len(texts))
    return Axis(-0.5, len(texts) - 0.5, title, list(enumerate(texts))[::step])


def _state_axis(states: Sequence[Any], title: str) -> Axis:
    return _named_axis(states, title, _HEIGHT, 13)


class _Spread(Detail):
    def kept(self, count: int, times: float = 1) -> list[int]:
        """Evenly spaced, so that a picture has no hidden gap."""
        return list(range(0, count, max(-(-count // _ELEMENTS), 1)))


def _element_axis(names: Sequence[Any], title: str, count: int) -> Axis:
    return _named_axis(names, title + f" ({len(names):,} of {count:,}, evenly spaced)" * (len(names) < count))


def posterior_chart(posterior: Posterior) -> Chart:
    """It must have an element, and if it is a single finite variable, numbers for states."""
    excerpt = Excerpt(posterior, _Spread(), by_rows=False)
    if excerpt.single:
        return _masses(excerpt) if isinstance(excerpt.law, Finite) else _density(excerpt)
    x = _element_axis(excerpt.indices, ", ".join(posterior.elements.labels()), excerpt.count)
    if not isinstance(excerpt.law, Finite):
        return _intervals(excerpt, x)
    states = excerpt.law.state_names
    return (_stacked if len(states) <= len(_PALETTE) else _shaded)(excerpt, states, x)


def values_chart(name: str, values: Any, labels: Sequence[Any], title: str) -> Chart:
    """A dot for each element's number or state."""
    kept = _Spread().kept(len(values))
    x = _element_axis([labels[at] for at in kept], title, len(values))
    values = np.asarray(values)[kept]
    if values.dtype.kind in "biuf":
        y = _number_axis(values, name, 0.15, whole=values.dtype.kind != "f")
    else:
        states, values = np.unique(values.astype(str), return_inverse=True)
        y = _state_axis(states.tolist(), name)
    finite = np.flatnonzero(np.isfinite(values))
    return Chart(x, y).segments(finite, values[finite], values[finite], _dot(len(kept)))


def _dot(count: int) -> float:
    return min(max(0.7 * _WIDTH / count, 2), 7)


def _steps(edges: Array, heights: Array) -> tuple[Array, Array]:
    return np.repeat(edges, 2)[1:-1], np.repeat(heights, 2)


def _masses(excerpt: Excerpt) -> Chart:
    probs, name = excerpt.probs[0], excerpt.posterior.name
    seen = probs > 1e-4 * probs.max()
    values = np.asarray(excerpt.posterior.states, dtype=float)[seen]
    chart = Chart(_number_axis(values, name, 0.04, whole=True), _number_axis([0, probs.max()], "probability"))
    return chart.segments(values, 0 * values, probs[seen], _dot(len(values)))


def _density(excerpt: Excerpt) -> Chart:
    """The central 95% is darker."""
    (mean, _, low, high), law, name = excerpt.summaries[0], excerpt.law, excerpt.posterior.name
    smooth = law.density(np.asarray(mean)) is not None
    binned = histogram(law, 100 if smooth else 30)
    if binned is None:
        return Chart(_number_axis([low], name), _number_axis([0, 1], "probability")).segments(
            [low], [0], [1], 3
        )
    edges, masses = binned
    heights = masses / np.diff(edges)
    xs, ys = ((edges[1:] + edges[:-1]) / 2, heights) if smooth else _steps(edges, heights)
    y = _number_axis([0, heights.max()], "probability" if law.whole else "density")
    chart = Chart(_number_axis(edges, name, whole=law.whole), y)
    inside = (low - law.whole / 2 <= xs) & (xs <= high + law.whole / 2)
    return chart.area(xs, 0, ys, 0.12).area(xs[inside], 0, ys[inside], 0.22).line(xs, ys)


def _intervals(excerpt: Excerpt, x: Axis) -> Chart:
    """Many elements make a line in a band, if each is near the last as along a chain."""
    mean, _, low, high = excerpt.summaries.T
    xs, title = np.arange(len(mean)), f"{excerpt.posterior.name}: mean and 95% interval"
    chart = Chart(x, _number_axis(np.r_[low, high], title, 0.06))
    at, known = xs[np.isfinite(mean)], mean[np.isfinite(mean)]
    if len(at) > _WHISKERS and abs(np.diff(known)).mean() <= abs(known - known.mean()).mean():
        return chart.area(xs, low, high, 0.25).line(at, known)
    width = min(0.5 * _WIDTH / len(xs), 2)
    return chart.segments(xs, low, high, width, 0.5).segments(at, known, known, _dot(len(xs)))


def _stacked(excerpt: Excerpt, states: Sequence[str], x: Axis) -> Chart:
    y = Axis(
        0, 1, f"{excerpt.posterior.name}: probability of each state", [(p, number(p)) for p in (0, 0.5, 1)]
    )
    chart, edges = Chart(x, y, states), np.arange(len(excerpt.probs) + 1) - 0.5
    tops = np.cumsum(excerpt.probs, axis=1)
    for top, own, colour in zip(tops.T, excerpt.probs.T, _PALETTE, strict=False):
        xs, highs = _steps(edges, top)
        chart = chart.area(xs, np.repeat(top - own, 2), highs, 0.85, colour)
    return chart


def _shaded(excerpt: Excerpt, states: Sequence[str], x: Axis) -> Chart:
    """Of too many states to colour: a dot for each state of each element, but for the faintest."""
    chart = Chart(x, _state_axis(states, f"{excerpt.posterior.name}: darker states are likelier"))
    probs = np.nan_to_num(excerpt.probs)
    best = np.argsort(-probs, axis=1, kind="stable")[:, : _DOTS // len(probs)]
    tenths = np.round(10 * np.take_along_axis(probs, best, 1) / probs.max())
    for tenth in range(1, 11):
        xs, ranks = np.nonzero(tenths == tenth)
        chart = chart.segments(xs, best[xs, ranks], best[xs, ranks], _dot(len(best)), tenth / 10)
    return chart
