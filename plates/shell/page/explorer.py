"""What the live page can ask of a watched model. The page holds the evidence and settings, and sends them each time."""

from __future__ import annotations

import shlex
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from plates.answers.display.answer import basis_lines
from plates.answers.display.lecture import sentence_html
from plates.answers.fit import Fit
from plates.answers.results import Answer
from plates.answers.story import story_html
from plates.diagram.annotate import annotate
from plates.diagram.figure.figure import Annotation
from plates.errors import PlatesError
from plates.language.checking.questions import check_query
from plates.language.parsing.parser import parse_query
from plates.language.printer import print_expression, print_name, print_query
from plates.language.query_kinds import QUERY_KINDS
from plates.model import Model, load
from plates.runtime.files import read_bytes
from plates.shell.asking import ask, drawing_options
from plates.shell.loading import apply_limits, open_model, stamp_of, with_settings
from plates.shell.options import Drawing, Inference, Inputs, stated
from plates.shell.page.cards import cards_of, constants_of, contents, is_symbolic, settings_of
from plates.shell.page.report import answer_html, description, is_derivable, source_html
from plates.shell.terminal import explanation

Reply = dict[str, Any]
_FIT = "fit()"  # no query, but asked in the same box
_REMEMBERED_SETTINGS = 8
_MOST_UPRIGHT = 16  # cards, beyond which a network runs along the screen's longer side


class Asked(NamedTuple):
    settings: Sequence[str] = ()  # each is "NAME=VALUE"
    given: Sequence[str] = ()  # each as after a query's bar
    query: str = ""
    view: str = "plate"
    posteriors: bool = True


class _Saved:
    """The files as they stand, and what has been worked out from them."""

    def __init__(self, path: Path, inputs: Inputs) -> None:
        self._path, self._inputs, self._lock = path, inputs, threading.RLock()
        self.version = str(time.time_ns())
        self.stamps = {file: stamp_of(file) for file in (path, *inputs.data)}
        self.diagrams: dict[object, Reply] = {}
        self.constants = cache(lambda: constants_of(self.model()))
        self._model = lru_cache(_REMEMBERED_SETTINGS)(self._open)
        self.cards = lru_cache(_REMEMBERED_SETTINGS)(
            lambda settings, view: cards_of(self.model(settings).bound, view == "unrolled")
        )

    def model(self, settings: Sequence[str] = ()) -> Model:
        with self._lock:
            return self._model(tuple(settings))

    def _open(self, settings: tuple[str, ...]) -> Model:
        """Its data is read now, so that a fault there is one of the model and not of each answer."""
        if settings:
            return with_settings(self.model(), settings).observe()
        self.stamps = {file: stamp_of(file) for file in load(self._path).data_files} | self.stamps
        model = open_model(self._path, self._inputs)
        if model.bound.lacking:
            raise model.bound.lacking
        return model


class Explorer:
    """Each public method is a route of the server."""

    def __init__(self, path: Path, inputs: Inputs, inference: Inference, drawing: Drawing) -> None:
        self.path, self._inputs, self._inference, self._drawing = path, inputs, inference, drawing
        read_bytes(path)  # a file that is not there is an error now; later it is only shown as one
        apply_limits(inputs)
        self._saved = _Saved(path, inputs)
        options = [("data", inputs.data), ("columns", inputs.columns), ("set", inputs.values)]
        self._stated = [(name, value) for name, values in options for value in values]
        self._stated += stated(memory=inputs.memory).items()

    def version(self, asked: Asked) -> Reply:
        """It changes when the model or one of its tables is saved."""
        if any(stamp_of(file) != stamp for file, stamp in self._saved.stamps.items()):
            self._saved = _Saved(self.path, self._inputs)
        return {
            "version": self._saved.version,
            "title": self.path.name,
            "view": self._drawing.view or "plate",
        }

    def model(self, asked: Asked) -> Reply:
        saved = self._saved
        model = saved.model()
        return {
            "description": description(model, self._inputs),
            "variables": [
                {"name": name, "written": print_name(name)}
                for name, item in model.program.declarations.items()
                if not item.implicit and item.role != "factor"
            ],
            "constants": saved.constants(),
            "queries": model.queries,
        }

    def diagram(self, asked: Asked) -> Reply:
        """With room on each unknown's node for its card. Only a change of shape makes a new layout."""
        saved = self._saved
        model = saved.model(asked.settings)
        cards = saved.cards(tuple(asked.settings), asked.view) if asked.posteriors else {}
        known = annotate(model.bound, {}, ())
        notes = {node: Annotation(room=card.room) for node, card in cards.items()} | known
        key = asked.view, tuple(notes.items()), str(model.bound.sizes)
        if key not in saved.diagrams:
            options = drawing_options(self._drawing._replace(view=asked.view, posteriors=False))
            if not model.program.plates and len(notes) > _MOST_UPRIGHT:
                options.setdefault("direction", "right")
            try:
                drawn = model.render(annotations=notes, **options)
                saved.diagrams[key] = {"svg": drawn.content.decode(), "notes": drawn.notes}
            except PlatesError as error:  # too large to draw, but not to query
                saved.diagrams[key] = {"svg": "", "notes": [str(error)]}
        return saved.diagrams[key] | {"cards": {node: cards[node].to_json() for node in cards.keys() - known}}

    def marginals(self, asked: Asked) -> Reply:
        """What each card shows."""
        saved, query = self._saved, f"P(* | {', '.join(asked.given)})" if asked.given else "P(*)"
        found = saved.model(asked.settings).query(query, **self._inference.keywords())
        return {
            "contents": contents(saved.cards(tuple(asked.settings), asked.view), found),
            "exact": found.method == "exact",
            "basis": [line.text for line in basis_lines(found)],
            "command": self._command("query", query, asked),
        }

    def evidence(self, asked: Asked) -> Reply:
        """The typed text, checked and taken apart."""
        query = parse_query(f"P(* | {asked.query})")
        checked = check_query(self._saved.model(asked.settings).program, query).given
        return {
            "items": [
                {"kind": item.kind, "subject": print_expression(item.subject), "text": own.text}
                | {"value": item.value and print_expression(item.value)}
                for item, own in zip(query.given, checked, strict=True)
            ]
        }

    def answer(self, asked: Asked) -> Reply:
        model = self._saved.model(asked.settings)
        query = _with_evidence(model, asked)
        try:
            if query == _FIT:
                fit = model.fit(seed=self._inference.seed)
                usable = (
                    fit.params if model.program.plates else {}
                )  # a network with many rows answers nothing
                return _shown(fit, self._command("fit", None, asked)) | {"estimates": settings_of(usable)}
            return _shown(ask(model, query, self._inference), self._command("query", query, asked))
        except PlatesError as error:
            return {"error": explanation(error), "derivable": is_symbolic(model.bound)}

    def derivation(self, asked: Asked) -> Reply:
        model = self._saved.model(asked.settings)
        query = _with_evidence(model, asked)
        steps = [
            {"html": f"<h3>{sentence_html(slide.heading)}</h3>{slide.html()}"}
            | {"eliminated": slide.eliminated, "involved": slide.involved, "joined": slide.fill_in}
            for slide in model.explain(query).slides
        ]
        return {"steps": steps, "command": self._command("explain", query, asked)}

    def text(self, asked: Asked) -> Reply:
        model = self._saved.model(asked.settings)
        return {"story": story_html(model.program), "source": source_html(model, self.path)}

    def _command(self, verb: str, query: str | None, asked: Asked) -> str:
        """The one that prints the same."""
        options = [*self._stated, *(("set", setting) for setting in asked.settings)]
        own = {"query": self._inference.keywords(), "fit": stated(seed=self._inference.seed)}
        options += own.get(verb, {}).items()
        words = [word for key, value in options for word in (f"--{key}", str(value))]
        return shlex.join(["plates", verb, str(self.path), *filter(None, [query]), *words])


ROUTES: dict[str, Callable[[Explorer, Asked], Reply]] = {
    f"/{name}": method for name, method in vars(Explorer).items() if not name.startswith("_")
}


def _shown(found: Answer | Fit, command: str) -> Reply:
    return {"html": answer_html(found), "derivable": is_derivable(found), "command": command}


def _with_evidence(model: Model, asked: Asked) -> str:
    """The query with the page's evidence too, but for any on what its own is about."""
    if asked.query == _FIT and asked.given:
        raise PlatesError("a fit is to the model's own data: take back the page's evidence")
    if not asked.given:
        return asked.query
    named = asked.query in model.program.declarations
    query = parse_query(f"P({print_name(asked.query)})" if named else asked.query)
    if QUERY_KINDS[query.kind].data == "none":
        return asked.query
    own = [item.subject for item in query.given]
    more = (item for item in parse_query(f"P(* | {', '.join(asked.given)})").given if item.subject not in own)
    return print_query(replace(query, given=(*query.given, *more)))
