"""The Python interface. It holds no algorithms: each method hands over to the stage that does the work."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from plates.answers.results import Marginals
from plates.data import revising
from plates.data.bind import with_states
from plates.data.binding.observations import observation_of, observations
from plates.data.binding.templates import Templates
from plates.errors import FitError, PlatesError, QueryError
from plates.formats import is_network_file, read_network
from plates.language import syntax
from plates.language.checking.checker import check
from plates.language.checking.editing import with_values
from plates.language.checking.questions import check_query
from plates.language.parsing.parser import parse_document
from plates.methods.method import Options
from plates.methods.targets.evidence import written_name
from plates.queries.asking import GivenValues, ask, checked_evidence, checked_text
from plates.queries.compiled import CompiledModel
from plates.runtime.files import (
    check_outputs,
    read_text,
    write_whole,
)
from plates.runtime.workers import workers
from plates.stated import StatedModel

if TYPE_CHECKING:
    from plates.answers.derivation import Derivation
    from plates.answers.fit import Fit
    from plates.answers.loo import Comparison, Loo
    from plates.answers.posterior import Posterior
    from plates.answers.results import Assignment, Estimate, Samples
    from plates.diagram.render import Rendered
    from plates.queries.predict.streamed import Written


class Model(StatedModel):
    """A checked model with its data. It never changes: `observe`, `set` and the like return a new one."""

    def __reduce__(self) -> tuple[Any, ...]:
        """Without what queries have worked out."""
        return Model, (self.program, self._observations, self._folder, self._documents)

    @cached_property
    def _plain(self) -> CompiledModel | None:
        """The compiled model, if it restates nothing, no file need be read for it and its own data is sound."""
        with suppress(PlatesError):
            return None if self.data_files or self._compiled.bound is not self.bound else self._compiled
        return None

    @cached_property
    def _templates(self) -> Templates | None:
        """None if its text names a table, which is read anew for each model and may have changed."""
        if revising.own_files(self.program, self._folder):
            return None
        return Templates(with_tables=any(item.table is not None for item in self._observations))

    # New models from this one.

    def _with_statements(self, statements: Sequence[syntax.Statement]) -> Model:
        return Model(check(tuple(statements)), self._observations, self._folder, self._documents)

    def observe(self, *tables: Any, **values: Any) -> Model:
        """With data: files, pandas or polars frames, dicts of columns, or values by name."""
        plain = not (tables or self.program.plates) and self._plain
        if plain and (found := with_states(plain.bound, values)):
            model = Model(self.program, (*self._observations, found[1]), self._folder, self._documents)
            model.bound, model._compiled = found[0], plain.with_states(found[0], found[1].positions)
            return model
        added = observations(tables, self.program.declarations) if tables else []
        added += [observation_of(values)] if values else []
        model = Model(self.program, (*self._observations, *added), self._folder, self._documents)
        if len(added) == 1 and added[0].values and self._templates:
            model.bound = self._templates.bound(added[0].values, lambda: model.bound)
        model.bound  # noqa: B018  (bad data is reported here, not at some later query)
        return model

    def set(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> Model:
        """With new values for constants, sizes and parameters."""
        return self._with_statements(
            with_values(
                self.program,
                revising.in_label_order(self.program, {**(values or {}), **named}, lambda: self.bound),
            )
        )

    def extend(self, text: str, name: str = "<input>", *, replace: bool = False) -> Model:
        """With further statements, which may `replace` earlier declarations and data of the same names."""
        new = parse_document(checked_text(text, "statements"), name)
        statements, observations = (*self.program.statements, *new.statements), self._observations
        if replace:
            statements, observations = revising.superseded(
                self.program, observations, new.statements, self._folder
            )
        return Model(check(statements), observations, self._folder, (*self._documents, new))

    def forget(self, *names: str) -> Model:
        """Without the data on these variables, or with no names on any."""
        statements, observations = revising.forgotten(self.program, self._observations, names)
        return Model(check(statements), observations, self._folder, self._documents)

    # Queries.

    def _with_evidence(
        self, given: GivenValues, roles: tuple[str, ...] = ("input", "observed", "latent")
    ) -> tuple[CompiledModel, GivenValues]:
        """Evidence on a whole plated variable is data, which may be what gives its plate a size."""
        given = checked_evidence(given)
        if given and self.program.plates:
            whole, rest = {}, dict(given)
            for name in given:
                item = self.program.declarations.get(name)
                if item and item.plates and item.role in roles and name not in self.bound.values:
                    whole[name] = rest.pop(name)
            if whole:
                return self.observe(**whole)._compiled, rest
        return self._compiled, given

    def query(
        self,
        query: str,
        given: GivenValues = None,
        *,
        method: str = "auto",
        seed: int | None = None,
        draws: int | None = None,
        scheduler: Any = None,
    ) -> Any:
        """Any query of the language, with more evidence in `given`. The `scheduler` is as for `fit`."""
        compiled, rest = self._with_evidence(given)
        question = compiled.question(checked_text(query))
        found = ask(compiled, question, rest, scheduler, method, seed, draws)
        if isinstance(found, Marginals):
            found.asked = question.given, dict(given or ())
        return found

    def marginals(self, given: GivenValues = None, **options: Any) -> Marginals:
        """The posterior of every unobserved variable, in one pass."""
        found: Marginals = self.query("P(*)", given, **options)
        return found

    def map(self, *names: str, given: GivenValues = None, **options: Any) -> Assignment:
        """The most probable joint assignment of these variables, or of all."""
        query = syntax.Query("map", tuple(written_name(self.program, checked_text(name)) for name in names))
        compiled, given = self._with_evidence(given)
        found: Assignment = ask(compiled, check_query(self.program, query), given, **options)
        return found

    def log_evidence(self, given: GivenValues = None, **options: Any) -> Estimate:
        """The log probability of the data and the evidence."""
        found: Estimate = self.query("log_evidence()", given, **options)
        return found

    def log_z(self, given: GivenValues = None, **options: Any) -> Estimate:
        """The log partition function, or the same sum with the evidence; observed data plays no part."""
        compiled, given = self._with_evidence(given, roles=("input",))
        found: Estimate = ask(compiled, compiled.question("log_z()"), given, **options)
        return found

    def loo(self, **options: Any) -> Loo:
        """How well the other rows predict each observed row: leave-one-out cross-validation."""
        found: Loo = self.query("loo()", **options)
        return found

    def predict(self, target: str, rows: Any, *, scheduler: Any = None, **options: Any) -> Posterior:
        """The target's posterior in each new row, given the model's data and that row alone."""
        from plates.queries.predict.predict import predict

        compiled = self._for_new_rows(checked_text(target), rows)
        if scheduler is None and compiled.bound.stream is None:
            return predict(compiled, target, rows, Options(**options))
        from plates.queries.predict.streamed import predict_held

        with workers(scheduler) as team:
            return predict_held(compiled, target, rows, Options(**options), team)

    def _for_new_rows(self, target: str, rows: Any) -> CompiledModel:
        """A fitted model may have been moved away from a training table that its predictions do not need."""
        if "bound" not in vars(self) and not all(map(os.path.exists, self.data_files)):
            from plates.queries.predict.standalone import has_dates, rows_stand_alone

            if rows_stand_alone(self.program, target):
                alone = self._with_statements(revising.without_absent_tables(self.program, self._folder))
                if not has_dates(alone.bound, target, rows):
                    return alone._by_rows
        return self._by_rows

    def write_predictions(
        self, target: str, rows: Any, path: str | Path, *, scheduler: Any = None, **options: Any
    ) -> Written:
        """As `predict`, to a table file. Parquet rows too many to hold are read and written piece by piece."""
        from plates.queries.predict.streamed import write_predictions

        check_outputs([path], [*self.data_files, *([rows] if isinstance(rows, str | Path) else [])])
        with workers(scheduler) as team:
            return write_predictions(
                self._for_new_rows(checked_text(target), rows), target, rows, path, Options(**options), team
            )

    def sample(
        self,
        draws: int = 1000,
        given: GivenValues | str = None,
        *,
        method: str = "auto",
        seed: int | None = None,
    ) -> Samples:
        """Posterior draws, which come first in each array. `given` may also be text, as after a query's bar."""
        from plates.queries.sampling import sample

        self._require_held("sample")
        written = given if isinstance(given, str) else ""
        compiled, given = self._with_evidence(None if isinstance(given, str) else given)
        return sample(compiled, draws, given, Options(method, seed), written)

    def simulate(
        self, seed: int | None = None, *, method: str = "auto", draws: int | None = None, prior: bool = False
    ) -> Samples:
        """One synthetic data set, or `draws` of them. Any data informs them, unless they are of the `prior`."""
        from plates.queries.sampling import simulate

        self._require_held("simulate")
        return simulate(CompiledModel(self.bound), Options(method, seed, draws), prior)

    def explain(self, query: str, order: Sequence[str] = (), given: GivenValues = None) -> Derivation:
        """The derivation of a query, starting with the variables in `order`; or of "fit()" or "fit(alt-opt)"."""
        from plates.queries.explain.explain import explain

        self._require_held("explain")
        compiled, given = self._with_evidence(given)
        if fit := re.fullmatch(
            r"""\s*fit\(\s*(?:method\s*=\s*)?["']?(.*?)["']?\s*\)\s*""", checked_text(query)
        ):
            from plates.fitting.explain import explain_fit

            if order or given:
                raise QueryError("the derivation of a fit takes no order and no evidence")
            return replace(explain_fit(compiled.bound, fit[1] or "auto"), draw=self._pictures)
        return replace(explain(compiled, compiled.question(query), given, order), draw=self._pictures)

    def _pictures(self, derivation: Derivation, format: str) -> Any:
        from plates.diagram.elimination import pictures

        return pictures(derivation, format, self.bound)

    # Learning.

    def fit(
        self,
        method: str = "auto",
        *,
        restarts: int | None = None,
        max_iter: int = 2_000,
        tol: float = 1e-10,
        seed: int | None = None,
        scheduler: Any = None,
    ) -> Fit:
        """Estimate the params by "em", "alt-opt", "gradient", "laplace", "variational" or "sampling".

        With `tol=0` the updates are plain ones. A `scheduler` shares the rows among workers:
        a Dask client, its address, or "local" to start a cluster."""
        from plates.fitting.job import Job
        from plates.fitting.methods import fit
        from plates.fitting.settings import Settings

        settings = Settings(method, restarts, max_iter, tol, seed)
        try:
            found = fit(Job(self._by_rows.bound, settings, scheduler, self._fitted))
        except FitError:
            if self._compiled.bound.program.plates == self._by_rows.bound.program.plates:
                raise
            found = fit(
                Job(self._compiled.bound, settings, scheduler, self._fitted)
            )  # long vectors as plates
        if any(item.improper for item in self.program.declarations.values()):
            from plates.density.propriety import require_proper

            require_proper(found.model._compiled.problem())
        return found

    def _fitted(self, values: Mapping[str, Any]) -> Model:
        """A model without plates describes one case, so it leaves behind the rows that it learned from."""
        return (self if self.program.plates else self.forget()).set(values)

    # Showing it.

    def render(self, path: str | Path | None = None, view: str = "plate", **options: Any) -> Rendered:
        """Draw the model, in the format that the path's suffix names; with no path, as SVG in `.content`.

        `posteriors=model.marginals()` shows each on its node, with the evidence that they were given."""
        from plates.diagram.render import render

        if (posteriors := options.pop("posteriors", None)) not in (None, False):
            from plates.diagram.annotate import annotate

            posteriors = self.marginals() if posteriors is True else posteriors
            stated, given = getattr(posteriors, "asked", Marginals.asked)
            evidence = (*stated, *CompiledModel(self.bound).evidence(given))
            options["annotations"] = annotate(self.bound, posteriors, evidence)
        suffix = options.pop("format", "svg") if path is None else Path(path).suffix.lower().lstrip(".")
        rendered = render(self.bound, suffix, view=view, **options)
        if path is not None:
            write_whole(path, rendered.content)
        return rendered

    def __repr__(self) -> str:
        return f"<plates.Model: {self.summary}>"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str] | None:
        try:
            return self.render()._repr_mimebundle_()
        except PlatesError:  # too large to draw, or its data is not there yet
            return None


def parse(text: str, name: str = "<model>") -> Model:
    """A model from `.plate` text; `name` stands for the file in errors."""
    return _from_text(checked_text(text, "a model"), name, Path.cwd())


def load(path: str | Path) -> Model:
    """A model from a `.plate` file or a network file, either of which may be gzipped."""
    folder = Path(path).expanduser().absolute().parent
    if is_network_file(path):
        return Model(check(read_network(path)), folder=folder)
    return _from_text(read_text(path), str(path), folder)


def _from_text(text: str, name: str, folder: Path) -> Model:
    document = parse_document(text, name)
    return Model(check(document.statements), folder=folder, documents=(document,))


def compare(models: Mapping[str, Model | Loo], **options: Any) -> Comparison:
    """Named models of the same rows, or their `loo()` answers, ranked by how well they predict a left-out row."""
    from plates.answers.loo import compared

    return compared(models, lambda model: model.loo(**options) if isinstance(model, Model) else model)


def learn(
    table: Any, method: str = "hill-climb", *, like: Model | str | Path | None = None, **options: Any
) -> Model:
    """A finite network learned from a table's rows: its arcs and tables, or only the tables of one it is `like`."""
    from plates.fitting.structure.learn import learn_structure

    like = load(like) if isinstance(like, str | Path) else like
    if not isinstance(like, Model | None):
        raise FitError(f"like is a model or its file, not {type(like).__name__}")
    return Model(check(learn_structure(table, method, like.forget().bound if like else None, **options)))
