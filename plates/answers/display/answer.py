"""Numbers, assignments and tables as blocks, and the lines that say how an answer was computed."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from plates.answers.display.blocks import (
    GAP,
    USUAL,
    Block,
    Detail,
    Line,
    Picture,
    TableBlock,
    omitted,
    with_gaps,
)
from plates.answers.display.numbers import (
    are_many_shares,
    error_text,
    likeliest,
    logarithm,
    measured,
    number,
    probability,
    value_text,
    with_error,
)
from plates.answers.display.pictures.charts import values_chart

if TYPE_CHECKING:
    from plates.answers.results import Answer, Assignment, Columns, Estimates

_COLUMNS = 10
_GRID = 30
_DIAGNOSTICS = {
    "ess": "effective sample size",
    "rhat": "R-hat",
    "khat": "Pareto k",
}


def basis_lines(answer: Answer) -> list[Line]:
    parts = answer.parts
    method = " and ".join(dict.fromkeys(part.method for part in (answer, *parts)))
    if answer.given:
        condition = f", given {answer.given}"
    else:
        condition = "" if answer.name.startswith("log_") else ", prior (nothing observed)"
    lines = [Line(method + condition, "basis")]
    if figures := _diagnostics(answer, [part for part in parts if part.method != "exact"]):
        lines.append(Line("; ".join(figures), "basis"))
    notes = dict.fromkeys(note for part in (answer, *parts) for note in part.notes)
    return [*lines, *(Line(f"note: {note}", "note") for note in notes)]


def _diagnostics(answer: Answer, parts: Sequence[Answer]) -> list[str]:
    """The basis's own, and the worst effective sample size and R-hat of what is shown."""
    found = {name: value for name, value in answer.diagnostics.items() if name != "gap"}  # a note gives that
    for name, worst in [("ess", min), ("rhat", max)][: 1 + ("chains" in found)]:
        arrays = [np.asarray(getattr(part, name, None), dtype=float) for part in (answer, *parts)]
        finite = [array[np.isfinite(array)] for array in arrays]
        if ends := [float(end) for array in finite if array.size for end in (array.min(), array.max())]:
            found[name] = worst(ends)
    texts = [_diagnostic(name, value) for name, value in found.items() if not math.isnan(value)]
    errors = np.concatenate([np.ravel(part.error) for part in (answer, *parts)])
    if (errors > 0).any():
        kind = "estimated error" if answer.method == "quadrature" else "standard error"
        texts.append(f"{kind} {'up to ' * int((errors > 0).sum() > 1)}{error_text(float(np.nanmax(errors)))}")
    return texts + ["its error is unknown"] * (answer.method == "variational")


def _diagnostic(name: str, value: float) -> str:
    whole = math.isfinite(value) and (abs(value) >= 100 or float(value).is_integer())
    text = f"{value:.3f}" if name == "rhat" else f"{value:,.0f}" if whole else number(value, 2)
    return f"{_DIAGNOSTICS.get(name, name.replace('_', ' '))} {text}"


def estimate_text(name: str, value: float, error: float, detail: Detail = USUAL) -> str:
    if name.startswith("log_"):
        text = logarithm(float(value), error, detail.digits)
    elif name.startswith("P(") and value > 0.999:
        text = probability(float(value), error, detail.digits)
    else:
        text = measured(float(value), error, detail.digits or 6)
    return with_error(text, error)


def estimates_blocks(answer: Estimates, detail: Detail) -> list[Block]:
    values = np.asarray(answer)
    errors, kept = np.broadcast_to(answer.error, values.shape), detail.kept(values.size)
    places = [np.unravel_index(position, values.shape) for position in kept]
    labels = list(answer.elements.labels().values()) if answer.elements else []
    by_element = labels and len(labels[0]) == values.size
    names = [[column[at] for column in labels] for at in kept] if by_element else places
    rows = [
        [f"[{', '.join(map(str, name))}]", estimate_text(answer.name, values[at], float(errors[at]), detail)]
        for name, at in zip(names, places, strict=True)
    ]
    return [
        Line(answer.name, "head"),
        *value_pictures(
            answer.name, values.ravel(), answer.elements.labels() if by_element and answer.elements else {}
        ),
        TableBlock((), with_gaps(rows, kept)),
        *omitted(len(kept), values.size, "rows"),
    ]


def value_pictures(name: str, values: Any, indices: Mapping[str, Any]) -> list[Block]:
    """Of one value for each element, if there are any. Several plates are drawn as one."""
    title, labels = next(iter(indices.items())) if len(indices) == 1 else ("element", range(len(values)))
    return [Picture(name, lambda: values_chart(name, values, labels, title).svg())] * bool(len(values))


def assignment_blocks(answer: Assignment, detail: Detail) -> list[Block]:
    body: list[Block] = [Line(answer.name, "head")]
    listed = answer.axes if detail.rows is not None else {}
    single = {name: value for name, value in answer.items() if not np.ndim(value) or name in listed}
    body += named_values(single, detail, listed) if single else []
    if len(answer) == 1 and all(map(_is_picture, answer.values())):
        body += named_values(answer, Detail(None, detail.digits))
    elif len(single) < len(answer):
        bases = {name.partition("[")[0] for name in answer}
        for table in answer.tables():
            arrays = {
                key: own
                for key, own in table.items()
                if key not in single and key.rpartition("[")[0] not in listed
            }
            if any(heading.partition("[")[0] in bases for heading in arrays):
                indices = {
                    key: column for key, column in arrays.items() if key.partition("[")[0] not in bases
                }
                for heading in [heading for heading in arrays if heading not in indices][:_COLUMNS]:
                    body += value_pictures(heading, arrays[heading], indices) if indices else []
                body += table_blocks(arrays, detail)
    return [*body, Line(f"log probability {logarithm(answer.log_prob, 0, detail.digits)}")]


def _is_picture(value: Any) -> bool:
    """A small grid of whole numbers, which reads best as a grid."""
    return np.ndim(value) == 2 and value.dtype.kind in "iu" and all(2 < n <= _GRID for n in value.shape)


def named_values(
    values: Mapping[str, Any],
    detail: Detail,
    labels: Mapping[str, Sequence[Any]] | None = None,
    errors: Mapping[str, Any] | None = None,
) -> list[Block]:
    """A matrix gets a line for each of its rows. `labels` has those of each axis, or None for an axis without."""
    names, rows, whole = list(values), [], detail.rows is None

    def texts_at(name: str, at: tuple[int, ...]) -> list[str]:
        text = value_text(np.asarray(values[name])[at] if at else values[name], detail.digits, whole)
        if errors is None or np.isnan(error := np.asarray(errors[name])[at]).all():
            return [text, ""]
        return [text, f"± {value_text(error, detail.digits or 3, whole)}"]

    kept = detail.kept(len(names), 5)
    for name in (names[place] for place in kept):
        value = values[name]
        axes = (labels or {}).get(name, ())
        if len(axes) != np.ndim(value):
            axes = [None] * np.ndim(value)
        shares = not whole and are_many_shares(value)
        labelled_vector = len(axes) == 1 and axes[0] is not None and not shares
        if len(axes) < 2 and not (labelled_vector or shares):
            rows.append([name, *texts_at(name, ())])
            continue
        leading = np.shape(value) if labelled_vector else np.shape(value)[:-1]
        if not (labelled_vector or shares) and axes[-1] is not None:
            rows.append([name, value_text(np.asarray(axes[-1], object), None, whole), ""])
        shown = detail.kept(math.prod(leading))
        places = [tuple(map(int, np.unravel_index(position, leading))) for position in shown]
        cells = (
            [likeliest(value[at], axes[-1], detail.digits), ""] if shares else texts_at(name, at)
            for at in places
        )
        texts = [[_element(name, at, axes), *own] for at, own in zip(places, cells, strict=True)]
        rows += map(list, with_gaps(texts, shown))
    return [TableBlock((), rows, labels=3), *omitted(len(kept), len(names), "names")]


def _element(name: str, place: Sequence[int], axes: Sequence[Any]) -> str:
    indices = (at if labels is None else labels[at] for at, labels in zip(place, axes, strict=False))
    return f"{name}[{', '.join(map(str, indices))}]" if place else name


def table_blocks(table: Columns, detail: Detail = USUAL) -> list[Block]:
    headings = list(table)
    shown = headings if detail.rows is None else headings[:_COLUMNS]
    count = len(table[headings[0]]) if headings else 0
    kept, more = detail.kept(count), [GAP] * (len(shown) < len(headings))
    rows = [[*(value_text(table[heading][row], detail.digits) for heading in shown), *more] for row in kept]
    return [
        TableBlock([*shown, *more], with_gaps(rows, kept), labels=0),
        *omitted(len(kept), count, "rows"),
        *omitted(len(shown), len(headings), "columns"),
    ]
