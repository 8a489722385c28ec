"""One self-contained page with a model's diagram, errors, answers, story and text."""

from __future__ import annotations

from collections.abc import Sequence

from pygments import highlight
from pygments.formatters import HtmlFormatter

from plates.answers.display.blocks import USUAL, Detail
from plates.answers.display.html import as_html, text_html
from plates.answers.display.text import visible
from plates.errors import PlatesError
from plates.language.writing.highlighting import PlateLexer
from plates.model import Model
from plates.shell.asking import Outcome, draw
from plates.shell.options import Drawing, Inference
from plates.shell.terminal import explanation

_LONGEST_TEXT = 30_000  # characters of the story and of the model
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2026; background: #fff; margin: 0 auto;
       padding: 1.5em; max-width: 76em; }
h1 { font-size: 1.4em; margin: 0 0 .8em; }
h2 { font-size: .8em; letter-spacing: .08em; text-transform: uppercase; color: #667; margin: 0 0 .8em;
     border-bottom: 1px solid #dde; }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(28em, 100%), 1fr)); gap: 0 2em; }
main > div { min-width: 0; }
section { overflow-x: auto; margin-bottom: 2em; }
svg { max-width: 100%; height: auto; zoom: 1.4; }
pre { font: 13px/1.5 ui-monospace, monospace; margin: 0; }
#story pre { white-space: pre-wrap; }
.plates-answer { margin-bottom: 1.4em; }
.error { background: #fdf0ef; border-left: 3px solid #c33; padding: .7em 1em; margin-bottom: 1.4em;
         white-space: pre-wrap; }
"""


def error_html(error: Exception, about: str = "") -> str:
    return f'<pre class="error">{text_html(f"{about}: " * bool(about) + explanation(error))}</pre>'


def answers_html(found: Sequence[Outcome], detail: Detail = USUAL) -> str:
    return "".join(
        error_html(outcome, query) if isinstance(outcome, Exception) else as_html(outcome.blocks(detail))
        for query, outcome in found
    )


def diagram_html(model: Model, drawing: Drawing, inference: Inference) -> str:
    try:
        rendered, said = draw(model, None, drawing, inference)
    except PlatesError as error:
        return error_html(error)
    return rendered.content.decode() + as_html(said)


def model_html(
    model: Model, found: Sequence[Outcome], drawing: Drawing, inference: Inference, detail: Detail = USUAL
) -> str:
    source = visible(_abridged(model.text), keep_lines=True)
    sections = {
        "diagram": diagram_html(model, drawing, inference),
        "answers": answers_html(found, detail) or "<p>The model has no <code>query</code> statement.</p>",
        "story": f"<pre>{text_html(_abridged(model.story()))}</pre>",
        "model": highlight(source, PlateLexer(), HtmlFormatter(noclasses=True, nobackground=True)),
    }
    diagram, answers, story, text = (
        f'<section id="{name}"><h2>{name}</h2>{content}</section>' for name, content in sections.items()
    )
    return f"<main><div>{diagram}{story}</div><div>{answers}{text}</div></main>"


def _abridged(text: str) -> str:
    return text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "\n…"


def page(title: str, body: str) -> str:
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><link rel="icon" href="data:,">'
        f"<title>{text_html(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{text_html(title)}</h1>\n{body}\n</body></html>\n"
    )
