"""A loaded model and all that can be done with it. The command line and the REPL both act through this."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from plates.answers.display.answer import basis_lines
from plates.answers.display.blocks import ON_A_PAGE, Detail, Line
from plates.answers.display.pictures.plotting import plot as write_plot
from plates.answers.display.pictures.plotting import require_plotting
from plates.answers.results import Answer
from plates.answers.tables import as_tables
from plates.data.reading.read import read_table
from plates.errors import FormatError, PlatesError
from plates.model import compare, learn, parse
from plates.runtime.files import check_outputs, format_suffix, is_stream, write_whole
from plates.runtime.workers import connected
from plates.shell import terminal
from plates.shell.asking import ask, draw, outcomes
from plates.shell.handouts import derivation_document, prose_document, wants_tex
from plates.shell.loading import apply_limits, open_model, ranges_in
from plates.shell.options import Drawing, Inference, Inputs, Printing, names_in, stated
from plates.shell.outputs import (
    ONLY_FIRST,
    STANDARD_OUTPUT,
    answers_json,
    extent,
    json_text,
    unnamed_diagram,
    write_answers,
)


class Session:
    def __init__(
        self,
        path: Path | None,
        inputs: Inputs | None = None,
        inference: Inference | None = None,
        printing: Printing | None = None,
    ) -> None:
        self.path, self.inputs = path, inputs or Inputs()
        self.inference, self.printing = inference or Inference(), printing or Printing()
        self.pipes_tables = not terminal.on_terminal()  # rows go to a pipe as CSV, and to a person abridged
        apply_limits(self.inputs)
        self.model = parse("") if path is None else open_model(path, self.inputs)

    @property
    def detail(self) -> Detail:
        return Detail(None if self.printing.all else Detail.rows, self.printing.digits)

    def _sources(self, *more: Path) -> list[Path]:
        return [*([self.path] if self.path else []), *self.model.data_files, *more]

    # Answers.

    def query(
        self,
        queries: Sequence[str],
        out: Path | None = None,
        plot: Path | None = None,
        scheduler: str | None = None,
    ) -> None:
        self._prepare(out, plot)
        with nullcontext() if scheduler is None else connected(scheduler) as client:
            answers = [ask(self.model, query, self.inference, client) for query in queries]
        self._deliver(answers, out, plot)

    def sample(self, given: str = "", out: Path | None = None, plot: Path | None = None) -> None:
        self._prepare(out, plot)
        draws = self.model.sample(given=given or None, **self.inference.keywords())
        self._deliver([draws], out, plot, rows=True)

    def simulate(self, out: Path | None = None, plot: Path | None = None, prior: bool = False) -> None:
        self._prepare(out, plot)
        data = self.model.simulate(prior=prior, **self.inference.keywords())
        self._deliver([data], out, plot, rows=self.inference.draws is None)

    def compare(self, paths: Sequence[Path], out: Path | None = None, plot: Path | None = None) -> None:
        """The session's model and those of other files. One that has no data gets the session's tables."""
        models = {str(self.path or "model"): self.model}
        for path in paths:
            model = open_model(path, self.inputs)
            name = str(path) + " (on disk)" * (str(path) in models)
            models[name] = model if model.data_files else model.observe(*self.model.data_files)
        self._prepare(out, plot, reading=[*paths, *(p for own in models.values() for p in own.data_files)])
        self._deliver([compare(models, **self.inference.keywords())], out, plot)

    def predict(
        self,
        target: str,
        rows: Path,
        out: Path | None = None,
        plot: Path | None = None,
        scheduler: str | None = None,
    ) -> None:
        from plates.data.streaming.stream import head_of, too_large

        self._prepare(out, plot, reading=[rows])
        table, options = read_table(rows), stated(scheduler=scheduler) | self.inference.keywords()
        if head := head_of(self.model.program, table, target):
            if out in (None, STANDARD_OUTPUT) or plot or self.printing.json:
                raise too_large(
                    head.stored, "its answers can only go to a file: use -o, without --json or --plot"
                )
            written = self.model.write_predictions(target, table, str(out), **options)
            return terminal.tell(
                *basis_lines(written.answer), f"wrote {out}: {extent(written.rows, written.headers)}"
            )
        self._deliver([self.model.predict(target, table, **options)], out, plot, rows=True)

    def _prepare(
        self, out: Path | None, plot: Path | None = None, *more: Path | None, reading: Sequence[Path] = ()
    ) -> None:
        check_outputs([out, plot, *more], self._sources(*reading))
        if plot:
            require_plotting(plot)

    def _deliver(self, answers: list[Any], out: Path | None, plot: Path | None, rows: bool = False) -> None:
        to_file = out not in (None, STANDARD_OUTPUT)
        as_csv = not self.printing.json and not to_file and (out is not None or (rows and self.pipes_tables))
        if to_file or as_csv:
            terminal.tell(*dict.fromkeys(line for answer in answers for line in basis_lines(answer)))
        if out and to_file:
            terminal.tell(*write_answers(answers, out, self._sources()))
        self._plot(answers, plot)
        if self.printing.json:
            self._json(answers_json(answers))
        elif as_csv:
            from plates.data.writing.write import write_table

            first, *others = as_tables(answers) or [{}]
            terminal.send((write_table(first) or "").encode(errors="replace"))
            if others:
                terminal.tell(Line(ONLY_FIRST, "note"))
        elif not to_file:
            self._show(answers)

    def _show(self, answers: Sequence[Any]) -> None:
        for number, answer in enumerate(answers):
            terminal.show([*[Line("")] * bool(number), *answer.blocks(self.detail)])

    def _plot(self, answers: Sequence[Any], path: Path | None) -> None:
        if path:
            write_plot(answers, path)
            terminal.tell(f"wrote {path}")

    def _json(self, value: Any) -> None:
        terminal.send(json_text(value).encode())

    def explain(
        self,
        query: str,
        order: Sequence[str] = (),
        latex: bool = False,
        out: Path | None = None,
        slides: bool = False,
    ) -> None:
        self._prepare(out)
        derivation = self.model.explain(query, order)
        if out and out != STANDARD_OUTPUT:
            _write(out, derivation_document(derivation, out, latex, slides))
        if self.printing.json:
            self._json(derivation.to_json() | ({"latex": derivation.latex()} if latex else {}))
        elif out in (None, STANDARD_OUTPUT):
            terminal.show_text(
                derivation.beamer() if slides else derivation.latex() if latex else str(derivation)
            )

    # The model itself.

    def run(self, out: Path | None, drawing: Drawing, report: Path | None, plot: Path | None) -> bool:
        """Whether the diagram was drawn and every query answered."""
        out = out or unnamed_diagram(self.path)
        self._prepare(out, plot, report)
        _check_report(report)
        if out == STANDARD_OUTPUT:
            raise FormatError("run prints its answers, so the diagram needs a file; or use render -o -")
        errors: list[dict[str, str]] = []
        try:
            self._draw(out, drawing)
        except PlatesError as error:
            terminal.complain(error)
            errors.append({"diagram": str(out), "error": str(error)})
        drawn, found = not errors, outcomes(self.model, self.inference)
        answers = [answer for _, answer in found if isinstance(answer, Answer)]
        if not self.printing.json:
            self._show(answers)
        if not found:
            terminal.tell("the model has no query statement to answer")
        for query, outcome in found:
            if isinstance(outcome, Exception):
                errors.append({"query": query, "error": terminal.explanation(outcome)})
                terminal.complain(PlatesError(f"{query}: {errors[-1]['error']}"))
        if self.printing.json:
            listed = [answer.to_json() for answer in answers]
            self._json({"diagram": str(out) if drawn else None, "answers": listed, "errors": errors})
        if report:
            self._report(report, found, self.inputs, drawing)
        self._plot(answers, plot if answers or not errors else None)
        return not errors

    def _report(self, path: Path, found: Sequence[tuple[str, Any]], inputs: Inputs, drawing: Drawing) -> None:
        from plates.shell.page.report import report_html

        detail = Detail(None if self.printing.all else ON_A_PAGE.rows, self.printing.digits)
        _write(path, report_html(self.model, self.path, found, inputs, drawing, self.inference, detail))

    def render(self, out: Path | None, drawing: Drawing, given: str = "") -> None:
        out = out or unnamed_diagram(self.path)
        self._prepare(out)
        notes = self._draw(out, drawing, given)
        if self.printing.json and out != STANDARD_OUTPUT:
            self._json({"diagram": str(out), "notes": notes})

    def _draw(self, out: Path, drawing: Drawing, given: str = "") -> Sequence[str]:
        rendered, said = draw(
            self.model, None if out == STANDARD_OUTPUT else out, drawing, self.inference, given
        )
        terminal.tell(*said)
        terminal.send(rendered.content) if out == STANDARD_OUTPUT else terminal.tell(f"wrote {out}")
        return rendered.notes

    def story(self, latex: bool = False, out: Path | None = None) -> None:
        self._prepare(out)
        if out and out != STANDARD_OUTPUT:
            story = self.model.story(as_tex := wants_tex(out, latex))
            _write(out, prose_document(story) if as_tex else f"{story}\n")
        if self.printing.json:
            self._json({"story": self.model.story(latex)})
        elif out in (None, STANDARD_OUTPUT):
            terminal.show_text(self.model.story(latex))

    def check(self, paths: Sequence[Path]) -> bool:
        found = []
        for path in paths:
            try:
                model = open_model(path, self.inputs).observe()
                found.append({"model": str(path), "ok": True, "summary": model.summary})
                if not self.printing.json:
                    terminal.show([Line(f"{path}: ok, {model.summary}")])
            except PlatesError as error:
                found.append({"model": str(path), "ok": False, "error": str(error)})
                terminal.complain(error if str(path) in str(error) else PlatesError(f"{path}: {error}"))
        if self.printing.json:
            self._json(found)
        return all(item["ok"] for item in found)

    def save(self, out: Path) -> None:
        if out == STANDARD_OUTPUT:
            return terminal.show_model(self.model.saved_text(Path(), tables=True))
        self._prepare(out)
        self.model.save(out, tables=True)
        terminal.tell(f"wrote {out}")

    # Learning.

    def fit(
        self,
        out: Path | None = None,
        plot: Path | None = None,
        plot_updates: Path | None = None,
        report: Path | None = None,
        **options: Any,
    ) -> None:
        """The fitted model becomes the session's."""
        self._prepare(out, plot, plot_updates, report)
        _check_report(report)
        self._prepare(None, plot_updates)
        fit = self.model.fit(**stated(seed=self.inference.seed) | options)
        inputs = self.inputs._replace(data=tuple(self.model.data_files))  # a fitted network forgets them
        self.model = fit.model
        if out != STANDARD_OUTPUT:  # first, so that a file that cannot be written does not lose the values
            self._json(answers_json([fit])) if self.printing.json else self._show([fit])
        if out:
            self.save(out)
        if report:
            found = [(f"fit({fit.method})", fit), *outcomes(self.model, self.inference)]
            self._report(report, found, inputs, Drawing())
        self._plot([fit], plot)
        if plot_updates:
            self._plot([fit.updates], plot_updates)

    def learn(self, table: Path, out: Path | None, printed: bool = True, **options: Any) -> None:
        self._prepare(out, reading=[table, *filter(None, [options.get("like")])])
        for option, read in ("columns", names_in), ("ranges", ranges_in):
            options |= {option: read(options[option])} if option in options else {}
        self.model = learn(table, **options)
        declarations = self.model.program.declarations.values()
        edges = [[parent.name, item.name] for item in declarations for parent in item.parents]
        terminal.tell(f"learned {len(edges):,} edge{'s' * (len(edges) != 1)} among {self.model.summary}")
        if out or (printed and not self.printing.json):
            self.save(out or STANDARD_OUTPUT)
        if self.printing.json and out != STANDARD_OUTPUT:
            self._json({"edges": edges, "model": self.model.text})


def _check_report(path: Path | None) -> None:
    if path and format_suffix(path) not in (".html", ".htm") and not is_stream(path):
        raise FormatError(f"cannot write {path}: a report is an HTML page, so name it .html")


def _write(path: Path, text: str) -> None:
    write_whole(path, text)
    terminal.tell(f"wrote {path}")
