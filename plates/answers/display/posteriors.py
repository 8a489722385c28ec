"""Posteriors as lines, tables and sketches."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from plates.answers.display.answer import named_values
from plates.answers.display.blocks import (
    GAP,
    Block,
    Detail,
    Line,
    Picture,
    Sketch,
    TableBlock,
    omitted,
    with_gaps,
)
from plates.answers.display.excerpt import Excerpt, histogram
from plates.answers.display.numbers import (
    are_many_shares,
    number,
    probability,
    summary,
    value_text,
    with_error,
)
from plates.answers.display.pictures.charts import posterior_chart
from plates.answers.display.titles import call_text, title_of
from plates.answers.distributions.laws import Finite
from plates.runtime.arrays import Array

if TYPE_CHECKING:
    from plates.answers.posterior import Posterior

_SKETCH_BINS = 24
_STATE_COLUMNS = 8
_LIKELIEST = 3
_VARIABLES_PER_ROW = 5  # several marginals get more room than one variable's elements

Row = tuple[list[str], float | None]  # cells, and the length of a bar


def _row_formulas(excerpt: Excerpt, digits: int | None) -> list[str]:
    """A plain normal is left out, since the mean and the deviation are there already."""
    law = excerpt.law.formula if excerpt.posterior.method == "exact" and not excerpt.cell_shape else None
    if law is None or law.closed_form is None or law.closed_form[0].name in ("Point", "Normal"):
        return [""] * len(excerpt.positions)
    family, arguments = law.closed_form
    names = [slot.name for slot in family.parameters]
    rows = zip(*map(excerpt.pick, arguments), strict=True)
    return [call_text(family.name, dict(zip(names, row, strict=True)), digits) for row in rows]


def posterior_blocks(posterior: Posterior, detail: Detail) -> list[Block]:
    excerpt = Excerpt(posterior, detail)
    if not excerpt.count:
        return [Line(f"{posterior.name} has no elements", "head")]
    if excerpt.single:
        return _single(excerpt, detail)
    title = title_of(posterior, detail.digits)
    if _is_long_simplex(excerpt, detail):
        return [
            Line(f"{title}, the largest means", "head"),
            picture_of(posterior),
            *_likeliest_cells(posterior, detail),
        ]
    if isinstance(excerpt.law, Finite):
        headings, rows = _state_columns(excerpt, detail)
        table = TableBlock(headings, with_gaps(rows, excerpt.positions))
    else:
        table = _summary_table([excerpt], detail)
    rest = omitted(len(excerpt.positions), excerpt.count, "rows")
    return [Line(title, "head"), picture_of(posterior), table, *rest]


def _is_long_simplex(excerpt: Excerpt, detail: Detail) -> bool:
    """One for each element of a plate, as topics are."""
    plated = len(excerpt.posterior.elements.shape) == len(excerpt.cell_shape) == 1
    return (
        plated
        and detail.rows is not None
        and not isinstance(excerpt.law, Finite)
        and are_many_shares(excerpt.law.mean())
    )


def _likeliest_cells(posterior: Posterior, detail: Detail) -> list[Block]:
    elements, means = posterior.elements, posterior.mean
    axes = [elements.listed() or None, cells[0] if (cells := elements.cells()) else None]
    table = named_values({posterior.name: means}, detail, {posterior.name: axes})
    return [*table, *omitted(len(detail.kept(len(means))), len(means), "rows")]


def picture_of(posterior: Posterior) -> Picture:
    return Picture(f"the posterior of {posterior.name}", lambda: posterior_chart(posterior).svg())


def marginal_blocks(posteriors: Sequence[Posterior], detail: Detail) -> list[Block]:
    """Single finite variables share one table and all numbers another; the others follow."""
    kept = [posteriors[place] for place in detail.kept(len(posteriors), _VARIABLES_PER_ROW)]
    excerpts = [Excerpt(posterior, detail) for posterior in kept]
    finite = [item for item in excerpts if item.single and isinstance(item.law, Finite)]
    numeric = [item for item in excerpts if item.count and not isinstance(item.law, Finite)]
    numeric = [item for item in numeric if not _is_long_simplex(item, detail)]
    blocks: list[Block] = []
    if finite:
        rows: list[Row] = [
            ([item.posterior.name * (place == 0), ", ".join(cells[:-1]), cells[-1]], bar)
            for item in finite
            for place, (cells, bar) in enumerate(_state_rows(item, detail))
        ]
        blocks.append(_barred((), rows, 2))
    if numeric:
        blocks.append(_summary_table(numeric, detail))
        blocks += omitted(
            sum(len(own.positions) for own in numeric), sum(own.count for own in numeric), "rows"
        )
        blocks += [picture_of(item.posterior) for item in numeric if item.count]
    for item in excerpts:
        blocks += [] if item.single or item in numeric else posterior_blocks(item.posterior, detail)
    return [*blocks, *omitted(len(kept), len(posteriors), "variables")]


def _barred(headings: Sequence[str], rows: Sequence[Row], labels: int) -> TableBlock:
    return TableBlock(
        headings, [cells for cells, _ in rows], labels, [bar for _, bar in rows], probabilities=True
    )


def _single(excerpt: Excerpt, detail: Detail) -> list[Block]:
    posterior, law = excerpt.posterior, excerpt.law
    title = title_of(posterior, detail.digits)
    if isinstance(law, Finite):
        if law.numeric and len(law.states[0]) > 2 and _is_quantity(posterior):
            title += "   " + _summary_line(excerpt, 0.0 if posterior.method == "exact" else None, detail)
        pictures = [picture_of(posterior)] * (law.numeric and len(law.states[0]) > _STATE_COLUMNS)
        return [Line(title, "head"), *pictures, _barred((), _state_rows(excerpt, detail), len(law.states))]
    mean, sd, *_ = excerpt.summaries[0]
    if sd == 0 and posterior.method == "exact":
        return [Line(f"{posterior.name} = {number(mean, detail.digits or 6)} with certainty", "head")]
    line = _summary_line(excerpt, float(excerpt.attribute(posterior.error)[0, 0]), detail)
    blocks: list[Block] = [Line(f"{title}   {line}", "head"), picture_of(posterior)]
    if binned := histogram(law, _SKETCH_BINS):
        edges, masses = binned
        *_, low, high = summary(0, 0, (edges[0], edges[-1]), (edges[1] - edges[0]) / 2, None)
        blocks.append(Sketch((masses / masses.max()).tolist(), low, high))
    return blocks


def _is_quantity(posterior: Posterior) -> bool:
    """States 0, 1, 2, … may be mere positions, whose mean says nothing; a formula shows that they count."""
    return posterior.law.formula is not None or list(posterior.states) != list(range(len(posterior.states)))


def _summary_line(excerpt: Excerpt, error: float | None, detail: Detail) -> str:
    """With no `error` given, the mean's is bounded through those of the states' probabilities."""
    mean, sd, *ends = excerpt.summaries[0].tolist()
    if error is None:
        values = np.asarray(excerpt.posterior.states, dtype=float)
        errors = excerpt.attribute(excerpt.posterior.error, len(values))[0]
        error = float(np.linalg.norm((values - mean) * errors))
    texts = summary(mean, sd, tuple(ends), error, detail.digits)
    low, high = map(number, ends) if all(end.is_integer() for end in ends) else texts[2:]
    return f"mean {with_error(texts[0], error)}   sd {texts[1]}   95% [{low}, {high}]"


def _probabilities(probs: Array, errors: Array, detail: Detail) -> list[str]:
    pairs = zip(probs.tolist(), errors.tolist(), strict=True)
    return [with_error(probability(p, error, detail.digits), error) for p, error in pairs]


def _state_rows(excerpt: Excerpt, detail: Detail) -> list[Row]:
    """Of a single finite answer: the likeliest states in their declared order, then the rest together."""
    assert isinstance(excerpt.law, Finite)
    states, probs = excerpt.law.states, excerpt.probs[0]
    errors = excerpt.attribute(excerpt.posterior.error, len(probs))[0]
    kept = np.sort(np.argsort(-probs, kind="stable")[: detail.rows])
    places = zip(*np.unravel_index(kept, [len(own) for own in states]), strict=True)
    texts = _probabilities(probs[kept], errors[kept], detail)
    rows: list[Row] = [
        ([*(value_text(own[i]) for own, i in zip(states, place, strict=True)), text], float(p))
        for place, text, p in zip(places, texts, probs[kept], strict=True)
    ]
    if len(kept) < len(probs):
        rest = float(np.delete(probs, kept).sum())
        label = [f"{GAP} {len(probs) - len(kept):,} more"] + [""] * (len(states) - 1)
        rows.append(([*label, probability(rest, float(errors.max()))], None))
    return rows


def _state_columns(excerpt: Excerpt, detail: Detail) -> tuple[list[str], list[list[str]]]:
    """Of a plated finite answer: a column for each state, or each row's likeliest few if there are many."""
    assert isinstance(excerpt.law, Finite)
    states, probs = excerpt.law.state_names, excerpt.probs
    errors = excerpt.attribute(excerpt.posterior.error, len(states))
    rows = list(zip(excerpt.names, probs, errors, strict=True))
    if len(states) <= _STATE_COLUMNS or detail.rows is None:
        headings = ["", *(f"P({state})" for state in states)]
        return headings, [[name, *_probabilities(own, error, detail)] for name, own, error in rows]
    table = []
    for name, own, error in rows:
        best = np.argsort(-own, kind="stable")[:_LIKELIEST]
        texts = _probabilities(own[best], error[best], detail)
        table.append([name, *(f"{states[i]}: {text}" for i, text in zip(best, texts, strict=True))])
    return ["", "likeliest", "second", "third"], table


def _summary_table(excerpts: Iterable[Excerpt], detail: Detail) -> TableBlock:
    """Columns that no row fills are left out."""
    rows: list[dict[str, str]] = []
    positions, start = list[int](), 0
    for excerpt in excerpts:
        positions += [start + position for position in excerpt.positions]
        start += excerpt.count
        posterior, formulas = excerpt.posterior, _row_formulas(excerpt, detail.digits)
        errors, ess, rhat = (
            excerpt.attribute(math.nan if value is None else value)[:, 0]
            for value in (posterior.error, posterior.ess, posterior.rhat)
        )
        for row, (mean, sd, *ends) in enumerate(excerpt.summaries.tolist()):
            texts = summary(mean, sd, tuple(ends), float(errors[row]), detail.digits)
            rows.append(
                {"": excerpt.names[row], "mean": with_error(texts[0], float(errors[row]))}
                | dict(zip(("sd", "2.5%", "97.5%"), texts[1:], strict=True))
                | {"ESS": f"{ess[row]:,.0f}" if math.isfinite(ess[row]) else ""}
                | {"R-hat": f"{rhat[row]:.3f}" if "chains" in posterior.diagnostics else ""}
                | {"distribution": formulas[row]}
            )
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    return TableBlock(
        headings, with_gaps([[row[heading] for heading in headings] for row in rows], positions)
    )
