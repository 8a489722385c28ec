"""One self-contained page with a model's diagram, answers, story and text. The live page has the same parts."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from pygments import highlight
from pygments.formatters import HtmlFormatter

from plates.answers.display.blocks import ON_A_PAGE, Detail
from plates.answers.display.html import as_html, folded, text_html
from plates.answers.display.text import visible
from plates.answers.fit import Fit
from plates.answers.posterior import Posterior
from plates.answers.results import Answer, Assignment, Estimate, Estimates
from plates.answers.story import story_html
from plates.errors import PlatesError
from plates.language.writing.highlighting import PlateLexer
from plates.model import Model
from plates.shell.asking import draw
from plates.shell.options import Drawing, Inference, Inputs
from plates.shell.terminal import explanation

_LONGEST_TEXT = 100_000  # characters of the model
_MOST_DERIVED = 30  # declarations of a model whose report has derivations


def asset(name: str) -> str:
    return files(__package__).joinpath(name).read_text(encoding="utf-8")


def error_html(error: Exception, about: str = "") -> str:
    return f'<pre class="error">{text_html(f"{about}: " * bool(about) + explanation(error))}</pre>'


def answer_html(answer: Answer | Fit, detail: Detail = ON_A_PAGE) -> str:
    return as_html(answer.blocks(detail))


def is_derivable(answer: Answer | Fit) -> bool:
    if isinstance(answer, Fit):
        return answer.method in ("em", "alt-opt")
    return answer.method == "exact" and isinstance(answer, Posterior | Estimate | Estimates | Assignment)


def description(model: Model, inputs: Inputs) -> str:
    """Such as "2 random variables, 1 plate · data from toss.csv"."""
    tables = ", ".join(dict.fromkeys(path.name for path in (*model.data_files, *inputs.data)))
    return " · ".join([model.summary, *[f"data from {tables}"] * bool(tables), *inputs.values])


def source_html(model: Model, path: Path | None) -> str:
    """With numbered lines. A table that replaced the model's own data is named in its place."""
    try:
        text = model.saved_text(Path(path or "").absolute().parent, tables=True)
    except PlatesError as error:
        return error_html(error)
    text = visible(text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "\n…", keep_lines=True)
    lines = highlight(text, PlateLexer(stripnl=False), HtmlFormatter(nowrap=True)).splitlines()
    return f'<ol class="source">{"".join(f"<li>{line}</li>" for line in lines)}</ol>'


def _diagram_html(model: Model, drawing: Drawing, inference: Inference) -> str:
    try:
        rendered, said = draw(model, None, drawing, inference)
    except PlatesError as error:
        return error_html(error)
    return f'<div class="diagram">{rendered.content.decode()}</div>{as_html(said)}'


def _outcome_html(model: Model, query: str, outcome: Answer | Fit | Exception, detail: Detail) -> str:
    if isinstance(outcome, Exception):
        return error_html(outcome, query)
    html = answer_html(outcome, detail)
    if is_derivable(outcome) and len(model.program.declarations) <= _MOST_DERIVED:
        with suppress(PlatesError):  # the answer stands without one
            html += folded("Derivation", model.explain(query)._repr_html_())
    return html


def report_html(
    model: Model,
    path: Path | None,
    found: Sequence[tuple[str, Answer | Fit | Exception]],
    inputs: Inputs,
    drawing: Drawing,
    inference: Inference,
    detail: Detail,
) -> str:
    answers = (_outcome_html(model, query, outcome, detail) for query, outcome in found)
    return asset("report.html").format(
        title=text_html(path.name if path else "model"),
        style=asset("report.css"),
        description=text_html(description(model, inputs)),
        diagram=_diagram_html(model, drawing, inference),
        answers="".join(f"<article>{answer}</article>" for answer in answers)
        or "<p>The model has no <code>query</code> statement.</p>",
        story=story_html(model.program),
        source=source_html(model, path),
    )
