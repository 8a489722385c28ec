"""Pictures that check a model: simulated data beside the real, and how well left-out rows are predicted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from plates.answers.display.html import COLOUR
from plates.answers.display.pictures.plotting import Panel
from plates.answers.display.text import shortened
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_BINS, _SETS, _STEPS = 40, 1000, 500  # the most that are drawn
_LINES = 15  # data sets that are also drawn one by one
_FAR = 1e100  # a vague prior can give values that no axis holds
_BAND = (0.05, 0.95)


@frozen(eq=False)
class Replicates:
    """One quantity at the elements that have data, or at all if none has."""

    name: str
    simulated: Array  # (data sets, elements)
    data: Array | None
    states: Sequence[str] = ()  # if the values are positions among these
    in_order: bool = False  # along a chain

    @property
    def drawn(self) -> Array:
        return np.clip(self.simulated[:_SETS] * 1.0, -_FAR, _FAR)

    def panels(self) -> list[Panel]:
        draws = [_draw_shares]
        if self.in_order:
            draws.append(_draw_series)
        elif not self.states and self.simulated.shape[1] > 1:
            draws.append(_draw_moments)
        return [partial(draw, self) for draw in draws]


def _edges(own: Replicates, whole: bool) -> Array:
    """Bins over all the data and the bulk of the simulated values, which heavy tails would squeeze into one."""
    if own.states:
        return np.arange(len(own.states) + 1) - 0.5
    low, first, third, high = np.nanquantile(own.drawn, (0.005, 0.25, 0.75, 0.995), method="nearest")
    if third > first:
        low, high = max(low, first - 4 * (third - first)), min(high, third + 4 * (third - first))
    if own.data is not None:
        low, high = min(low, own.data.min()), max(high, own.data.max())
    if whole:
        step = math.ceil((high - low + 1) / _BINS)
        return np.arange(low - 0.5, high + step, step)
    return np.histogram_bin_edges(
        [low, high], int(np.clip(1.5 * math.sqrt(own.simulated.shape[1]), 10, _BINS))
    )


def _draw_shares(own: Replicates, axes: Any) -> None:
    """The histogram of the data, over the range of the simulated sets' histograms."""
    sets, whole = own.drawn, own.simulated.dtype.kind != "f"
    edges = _edges(own, whole)
    step = edges[1] - edges[0]
    shares = np.array([np.histogram(values, edges)[0] for values in sets]) / sets.shape[1]
    middles, (least, most) = (edges[1:] + edges[:-1]) / 2, np.quantile(shares, _BAND, axis=0)
    band = {"color": COLOUR, "alpha": 0.25, "lw": 0, "label": "90% of simulations"}
    if whole:
        axes.bar(middles, most - least, 0.8 * step, least, **band)
        axes.hlines(np.median(shares, axis=0), middles - 0.4 * step, middles + 0.4 * step, COLOUR)
        axes.locator_params(axis="x", integer=True)
    else:
        axes.fill_between(middles, least, most, **band)
        axes.plot(middles, shares[:: -(-len(shares) // _LINES)].T, color=COLOUR, lw=0.4, alpha=0.5)
    if own.data is not None:
        axes.plot(
            middles,
            np.histogram(own.data, edges)[0] / len(own.data),
            "ko" if whole else "k-",
            ms=3,
            label="data",
        )
    if 0 < len(own.states) <= _BINS // 2:
        axes.set_xticks(
            middles, [shortened(state, 12) for state in own.states], rotation=45 * (len(middles) > 5)
        )
    axes.set(title=shortened(own.name), ylabel="share of values", ylim=(0, None))
    axes.legend(frameon=False, fontsize=8)


def _draw_moments(own: Replicates, axes: Any) -> None:
    sets = own.drawn
    axes.plot(sets.mean(axis=1), sets.std(axis=1), ".", color=COLOUR, alpha=0.4, ms=4, mew=0)
    if own.data is not None:
        axes.plot(own.data.mean(), own.data.std(), "ko")
    axes.set(title=f"{shortened(own.name, 24)}: each data set", xlabel="mean", ylabel="sd")


def _draw_series(own: Replicates, axes: Any) -> None:
    sets = own.drawn[:, :_STEPS]
    steps, cut = np.arange(sets.shape[1]), own.simulated.shape[1] > _STEPS
    axes.fill_between(steps, *np.quantile(sets, _BAND, axis=0), step="mid", color=COLOUR, alpha=0.25, lw=0)
    axes.plot(sets[0], color=COLOUR, lw=0.6)
    if own.data is not None:
        axes.plot(own.data[:_STEPS], "k-", lw=0.8)
    if 0 < len(own.states) <= _BINS // 2:
        axes.set_yticks(range(len(own.states)), [shortened(state, 12) for state in own.states])
    axes.set(title=f"{shortened(own.name, 24)}: in order", xlabel="step" + f" (the first {_STEPS})" * cut)


def draw_scores(pointwise: Array, solved_again: Array, axes: Any) -> None:
    axes.plot(pointwise, ".", color=COLOUR, ms=4, rasterized=len(pointwise) > _SETS)
    if solved_again.any():
        axes.plot(
            np.flatnonzero(solved_again), pointwise[solved_again], "ko", mfc="none", label="solved again"
        )
        axes.legend(frameon=False)
    axes.set(title="each row, given the others", xlabel="row", ylabel="log predictive density")


def draw_differences(names: Sequence[str], differences: Array, errors: Array, axes: Any) -> None:
    axes.axvline(0, color="0.7", lw=1)
    axes.errorbar(differences, range(len(names)), xerr=2 * np.asarray(errors), fmt="o", color=COLOUR)
    axes.set_yticks(range(len(names)), [shortened(str(name), 24) for name in names])
    axes.set(xlabel="elpd less the best model's, ± 2 se", ylim=(len(names) - 0.5, -0.5))
