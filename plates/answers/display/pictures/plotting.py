"""Pictures of posteriors, draws and fits, through matplotlib (the extra `plot`)."""

from __future__ import annotations

import math
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from plates.answers.display.blocks import Detail
from plates.answers.display.excerpt import Excerpt, histogram
from plates.answers.display.html import COLOUR
from plates.answers.display.numbers import probability
from plates.answers.display.text import shortened
from plates.answers.display.titles import title_of
from plates.answers.distributions.laws import Finite
from plates.errors import FormatError, QueryError
from plates.runtime.arrays import Array
from plates.runtime.files import format_suffix, whole_file

if TYPE_CHECKING:
    from plates.answers.posterior import Posterior
    from plates.answers.shown import Shown

Panel = Callable[[Any], None]  # draws on matplotlib axes

_FORMATS = (".png", ".svg", ".pdf")
_PANELS, _COLUMNS = 40, 4
_NAMED_ROWS, _DRAWN_ROWS, _STATES = 30, 1000, 10
_STYLE: Any = {
    "text.parse_math": False,  # users' labels are text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "svg.hashsalt": "plates",
}


def require_plotting(path: str | Path | None) -> None:
    if path is not None and format_suffix(path) not in _FORMATS:
        raise FormatError(f"cannot write {path}: a plot is written as {', '.join(_FORMATS)}")
    if find_spec("matplotlib") is None:
        raise FormatError('plots need matplotlib: in the folder of plates, run pip install ".[plot]"')


def plot(answers: Sequence[Shown], path: str | Path | None = None) -> Any:
    """One figure with a panel for each variable, captioned with how the answers were computed."""
    require_plotting(path)
    import matplotlib
    from matplotlib.figure import Figure

    panels = [(panel, answer.caption) for answer in answers for panel in answer.panels()]
    if not panels:
        raise QueryError("there is nothing to plot: ask for a posterior, such as P(x)")
    shared = panels[0][1] if len({caption for _, caption in panels}) == 1 else ""
    footer = shared + f" (the first {_PANELS} of {len(panels):,} panels)" * (len(panels) > _PANELS)
    count = min(len(panels), _PANELS)
    columns = min(math.ceil(math.sqrt(count)), _COLUMNS)
    rows = math.ceil(count / columns)
    size = (6.0, 3.8) if count == 1 else (3.8 * columns, 2.6 * rows + 0.3)
    if path is None and "IPython" in sys.modules:
        from matplotlib import pyplot  # which makes the notebook show figures

        pyplot.close(pyplot.figure())
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(size, dpi=150 if path else None, layout="constrained")
        for number, (panel, caption) in enumerate(panels[:count], 1):
            panel(axes := figure.add_subplot(rows, columns, number))
            if caption and not shared:
                axes.set_title(f"{axes.get_title()}\n{shortened(caption, 48)}")
        figure.supxlabel(shortened(footer, 22 * columns + 70), fontsize=8, color="0.4")
        if path is not None:
            with whole_file(path) as draft:
                figure.savefig(draft)
    return figure


def draw_posterior(posterior: Posterior, axes: Any) -> None:
    excerpt, title = Excerpt(posterior, Detail(_DRAWN_ROWS)), shortened(title_of(posterior, 4))
    cut = len(excerpt.positions) < excerpt.count
    axes.set_title(title + f" ({_DRAWN_ROWS:,} of {excerpt.count:,}: the first and last)" * cut)
    if not excerpt.count:
        axes.set_axis_off()
    elif isinstance(excerpt.law, Finite):
        (_bars if excerpt.single else _stacked_bars)(excerpt, excerpt.law.state_names, axes)
    else:
        (_density if excerpt.single else _intervals)(excerpt, axes)


def _bars(excerpt: Excerpt, states: list[str], axes: Any) -> None:
    probs = excerpt.probs[0]
    if excerpt.posterior.numeric and len(states) > _STATES:
        values = np.asarray(excerpt.posterior.states)
        axes.vlines(values[probs > 1e-4 * probs.max()], 0, probs[probs > 1e-4 * probs.max()], COLOUR, lw=3)
        axes.set(ylabel="probability", ylim=(0, None))
        return
    kept = np.sort(np.argsort(-probs, kind="stable")[: _NAMED_ROWS // 2])
    errors = excerpt.attribute(excerpt.posterior.error, len(probs))[0, kept]
    bars = axes.barh(range(len(kept)), probs[kept], 0.6, color=COLOUR, xerr=errors if errors.any() else None)
    axes.bar_label(
        bars, [probability(p, error) for p, error in zip(probs[kept], errors, strict=True)], padding=3
    )
    axes.set_yticks(range(len(kept)), [shortened(states[i], 24) for i in kept])
    axes.set(xlim=(0, 1.15), xticks=np.linspace(0, 1, 5), xlabel="probability")
    if len(kept) < len(probs):
        axes.set_xlabel(f"probability of the {len(kept)} likeliest of {len(probs):,} states")
    axes.invert_yaxis()


def _stacked_bars(excerpt: Excerpt, states: list[str], axes: Any) -> None:
    probs, edges = excerpt.probs, np.arange(len(excerpt.probs) + 1) - 0.5
    if len(states) > _STATES:
        image = axes.imshow(probs.T, aspect="auto", origin="lower", cmap="Blues", interpolation="nearest")
        axes.figure.colorbar(image, ax=axes, label="probability")
        axes.set_ylabel("state's position")
    else:
        tops = np.cumsum(probs, axis=1)
        parts = [
            axes.stairs(top, edges, baseline=top - own, fill=True)
            for top, own in zip(tops.T, probs.T, strict=True)
        ]
        axes.legend(
            parts,
            [shortened(state, 16) for state in states],
            loc="upper left",
            bbox_to_anchor=(1, 1),
            frameon=False,
        )
        axes.set(ylim=(0, 1), xlim=edges[[0, -1]], ylabel="probability")
    if len(probs) <= _NAMED_ROWS // 2:
        axes.set_xticks(range(len(probs)), [shortened(name, 16) for name in excerpt.names], rotation=60)
    else:
        axes.set_xlabel("element")


def _density(excerpt: Excerpt, axes: Any) -> None:
    """With the central 95% shaded and the mean marked."""
    mean, _, low, high = excerpt.summaries[0]
    smooth = excerpt.law.density(np.asarray(mean)) is not None
    binned = histogram(excerpt.law, 240 if smooth else 40)
    if binned is None:
        axes.vlines(low, 0, 1, COLOUR, lw=3)
        axes.set(ylabel="probability", ylim=(0, None))
        return
    edges, masses = binned
    heights, middles = masses / np.diff(edges), (edges[1:] + edges[:-1]) / 2
    inside = (low <= middles) & (middles <= high)
    if smooth:
        axes.plot(middles, heights, color=COLOUR)
        axes.fill_between(middles, heights, where=inside, color=COLOUR, alpha=0.25, lw=0, label="95%")
    else:
        axes.stairs(heights, edges, color=COLOUR)
        axes.stairs(heights * inside, edges, color=COLOUR, alpha=0.25, fill=True, label="95%")
    if edges[0] <= mean <= edges[-1]:
        axes.axvline(mean, color="0.3", lw=1, ls="--", label="mean")
    axes.set(ylabel="probability" if excerpt.law.whole else "density", ylim=(0, None))
    axes.legend(frameon=False)


def _intervals(excerpt: Excerpt, axes: Any) -> None:
    mean, _, low, high = excerpt.summaries.T
    rows, label = np.arange(len(mean)), "mean and 95% interval"
    if len(rows) <= _NAMED_ROWS // 2:
        axes.hlines(rows, low, high, COLOUR, lw=2)
        axes.plot(mean, rows, "o", color=COLOUR, ms=4)
        axes.set_yticks(rows, [shortened(name, 24) for name in excerpt.names])
        axes.set(xlabel=label, ylim=(len(rows) - 0.5, -0.5))
    else:
        axes.fill_between(rows, low, high, step="mid", color=COLOUR, alpha=0.25, lw=0)
        axes.plot(rows, mean, ".", color=COLOUR, ms=3)
        axes.set(xlabel="element", ylabel=label)


def draw_number(name: str, text: str, axes: Any) -> None:
    axes.set_axis_off()
    axes.set_title(shortened(name))
    axes.text(0.5, 0.5, text, ha="center", va="center", size=18)


def draw_ranking(name: str, values: Sequence[tuple[str, float]], unit: str, axes: Any) -> None:
    axes.barh(range(len(values)), [value for _, value in values], 0.6, color=COLOUR)
    axes.set_yticks(range(len(values)), [shortened(label, 40) for label, _ in values])
    axes.set(title=shortened(name), xlabel=unit)
    axes.invert_yaxis()


def traces(tables: Sequence[Mapping[str, Any]], drawn: bool) -> list[Panel]:
    columns = [(name, column) for table in tables for name, column in table.items()]
    return [partial(draw_trace, name, np.asarray(column), drawn) for name, column in columns]


def draw_trace(name: str, values: Array, drawn: bool, axes: Any) -> None:
    """Values in their order; beside draws, their histogram."""
    step = max(len(values) // (5 * _DRAWN_ROWS), 1)
    if values.dtype.kind not in "biuf":
        labels, values = np.unique(values.astype(str), return_inverse=True)
        if len(labels) <= _NAMED_ROWS:
            axes.set_yticks(range(len(labels)), [shortened(label, 16) for label in labels.tolist()])
    line = "-" if drawn and values.dtype.kind == "f" else "."
    axes.plot(np.arange(len(values))[::step], values[::step], line, color=COLOUR, lw=0.4, ms=3)
    axes.set(title=shortened(name), xlabel="draw" if drawn else "element")
    if drawn:
        side = axes.inset_axes((1.02, 0, 0.2, 1), sharey=axes)
        side.hist(values[np.isfinite(values)] * 1, bins=30, orientation="horizontal", color=COLOUR, alpha=0.6)
        side.set_axis_off()


def draw_objective(title: str, trace: Array, axes: Any) -> None:
    axes.plot(trace, ".-", color=COLOUR)
    axes.set(title=title, xlabel="update", ylabel="objective")
    axes.locator_params(axis="x", integer=True)


def draw_parameter(name: str, value: Array, axes: Any) -> None:
    axes.set_title(shortened(name))
    if value.ndim < 2 or not value.size:
        bars = axes.bar(range(value.size), value.ravel(), 0.6, color=COLOUR)
        if value.size <= _STATES:
            axes.bar_label(bars, fmt="{:.4g}")
            axes.set(xticks=range(value.size) if value.ndim else [], ymargin=0.15)
        return
    grid = value.reshape(-1, value.shape[-1])
    image = axes.imshow(grid, aspect="auto", cmap="Blues", interpolation="nearest")
    if max(grid.shape) > _STATES * 0.8:
        axes.figure.colorbar(image, ax=axes)
        return
    axes.set_xticks(range(grid.shape[1]))
    axes.set_yticks(range(len(grid)), [", ".join(map(str, place)) for place in np.ndindex(value.shape[:-1])])
    for (row, column), cell in np.ndenumerate(grid):
        colour = "white" if image.norm(cell) > 0.6 else "black"
        axes.text(column, row, f"{cell:.3g}", ha="center", va="center", color=colour)
