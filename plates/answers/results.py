"""Answers other than a posterior: a number, a best assignment, and draws."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from plates.answers.display.answer import (
    assignment_blocks,
    basis_lines,
    estimate_text,
    estimates_blocks,
    table_blocks,
)
from plates.answers.display.blocks import USUAL, Block, Detail, Line
from plates.answers.display.numbers import plain
from plates.answers.display.pictures import plotting
from plates.answers.display.posteriors import marginal_blocks
from plates.answers.pickling import settled
from plates.answers.shown import Shown
from plates.answers.summary import stacked, summary_columns
from plates.errors import FormatError, QueryError
from plates.runtime.arrays import Array

if TYPE_CHECKING:
    from plates.answers.posterior import Elements

Columns = dict[str, Any]
Axes = dict[str, list[Any]]  # the name of each axis of an array, with its labels


@dataclass(frozen=True)
class Basis:
    """How an answer was computed and what it is conditioned on."""

    method: str = "exact"
    # Such as "10 values of x, c = yes", built only if it is shown. Empty for a prior.
    given: Callable[[], str] = str
    notes: tuple[str, ...] = ()
    diagnostics: Mapping[str, float] = field(default_factory=dict)

    def noting(self, *notes: str) -> Basis:
        return replace(self, notes=(*self.notes, *notes))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"given": settled(self.given)}


class Answer(Shown):
    """What every answer carries: `.method`, `.given`, `.notes`, `.diagnostics`, and `.error`, which is 0 when exact."""

    name: str
    basis: Basis
    error: Any = 0.0

    def __getstate__(self) -> dict[str, Any]:
        return {key: settled(value) if key == "tables" else value for key, value in vars(self).items()}

    @property
    def method(self) -> str:
        return self.basis.method

    @property
    def given(self) -> str:
        return self.basis.given()

    @property
    def notes(self) -> tuple[str, ...]:
        return self.basis.notes

    @property
    def diagnostics(self) -> Mapping[str, float]:
        return dict(self.basis.diagnostics)

    @property
    def parts(self) -> Sequence[Answer]:
        """The answers that it is made of, if any."""
        return ()

    @property
    def caption(self) -> str:  # type: ignore[override]
        return basis_lines(self)[0].text

    def blocks(self, detail: Detail = USUAL) -> list[Block]:
        return [*self._body(detail), *basis_lines(self)]

    def to_json(self) -> dict[str, Any]:
        basis = {key: getattr(self, key) for key in ("method", "given", "error", "diagnostics", "notes")}
        return {"name": self.name, **self._content(), **plain(basis)}

    def _body(self, detail: Detail) -> list[Block]:
        raise NotImplementedError

    def _content(self) -> Any:
        """The keys of its JSON that other kinds of answer lack."""
        return {"value": plain(np.asarray(self))}


class Tabular(Answer):
    """An answer that can be written in full as tables, of which the first is the main one."""

    tables: Callable[[], list[Columns]]

    def to_frame(self) -> Any:
        import pandas

        return pandas.DataFrame(self.tables()[0])


class Estimate(Answer, float):
    """A probability, an expectation or a logarithm."""

    def __new__(cls, value: float, name: str = "", basis: Basis | None = None, error: float = 0.0) -> Self:
        estimate = float.__new__(cls, value)
        estimate.name, estimate.basis, estimate.error = name, basis or Basis(), float(error)
        return estimate

    def __repr__(self) -> str:
        return "; ".join(super().__repr__().splitlines())

    __str__ = float.__repr__

    def _body(self, detail: Detail) -> list[Block]:
        sign = "≥" if self.method == "variational" and self.name.startswith("log_") else "="
        return [Line(f"{self.name} {sign} {estimate_text(self.name, self, self.error, detail)}", "head")]

    def panels(self) -> list[plotting.Panel]:
        return [partial(plotting.draw_number, self.name, estimate_text(self.name, self, self.error))]


class Verdict(Answer):
    """The truth value of an `independent` query, with its text."""

    def __init__(self, holds: bool, name: str) -> None:
        self.holds, self.name, self.basis = holds, name, Basis()

    def __bool__(self) -> bool:
        return self.holds

    def blocks(self, detail: Detail = USUAL) -> list[Block]:
        verdict = "yes" if self else "no, the graph does not imply it"
        return [Line(f"{self.name}: {verdict}", "head"), Line("read from the graph alone", "basis")]

    def _content(self) -> Any:
        return {"value": self.holds}


class Estimates(Answer, np.ndarray):
    """An `Estimate` for each element of a plate or each cell of a vector."""

    elements: Elements | None = None  # if each belongs to an element of a plate

    @property
    def labels(self) -> list[Any]:
        """Of each element; tuples if there are several plates."""
        return self.elements.listed() if self.elements else []

    def __reduce__(self) -> tuple[Any, ...]:
        return np.ndarray.view, (np.asarray(self), type(self)), vars(self)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state)

    def __array_finalize__(self, source: Any) -> None:
        self.name, self.basis = getattr(source, "name", ""), getattr(source, "basis", Basis())

    def __str__(self) -> str:
        return str(np.asarray(self))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        bare = np.asarray(array)  # what is computed from an answer is no longer that answer
        return bare[()] if return_scalar else bare

    _body = estimates_blocks

    def panels(self) -> list[plotting.Panel]:
        return [partial(plotting.draw_trace, self.name, np.asarray(self).ravel(), False)]


def estimate(values: Array, name: str, basis: Basis, error: Array | float = 0.0) -> Estimate | Estimates:
    if not values.ndim:
        return Estimate(float(values), name, basis, float(error))
    several = np.array(values, dtype=float).view(Estimates)
    several.name, several.basis, several.error = name, basis, error
    return several


class Assignment(Tabular, dict[str, Any]):
    """Name -> most probable state, value or array; `log_prob` is its log joint probability with the evidence."""

    axes: Mapping[str, Sequence[Any]] = {}  # of each long set of shares, the labels of each axis or None

    def __init__(
        self,
        values: Mapping[str, Any],
        log_prob: float,
        name: str,
        basis: Basis,
        tables: Callable[[], list[Columns]],
    ) -> None:
        dict.__init__(self, values)
        self.log_prob, self.name, self.basis, self.tables = log_prob, name, basis, tables
        self.error = 0.0 if basis.method == "exact" else float("nan")

    _body = assignment_blocks

    def _content(self) -> Any:
        return plain({"assignment": dict(self), "log_prob": self.log_prob})

    def panels(self) -> list[plotting.Panel]:
        return plotting.traces(self.tables(), drawn=False)


class Marginals(Tabular, dict[str, Any]):
    """Name -> `Posterior`."""

    asked: tuple[Any, Any] = ((), {})  # the query's evidence, and that of `given=`, for a diagram to show

    def __init__(self, posteriors: Mapping[str, Any], name: str, basis: Basis) -> None:
        dict.__init__(self, posteriors)
        self.name, self.basis = name, basis

    @property
    def parts(self) -> list[Any]:
        return list(self.values())

    def tables(self) -> list[Columns]:
        return [stacked([summary_columns(posterior) for posterior in self.values()])]

    def _body(self, detail: Detail) -> list[Block]:
        body = marginal_blocks(self.parts, detail) or [Line("every variable is observed")]
        return [Line(self.name, "head"), *body]

    def _content(self) -> Any:
        return {"marginals": {name: posterior.to_json() for name, posterior in self.items()}}

    def panels(self) -> list[plotting.Panel]:
        return [panel for posterior in self.values() for panel in posterior.panels()]


class Samples(Tabular, dict[str, Array]):
    """Name -> array, named states as integer codes. `tables()` has the same with names and labels."""

    def __init__(
        self,
        arrays: Mapping[str, Array],
        name: str,
        basis: Basis,
        tables: Callable[[], list[Columns]],
        axes: Callable[[str], Axes] | None = None,
    ) -> None:
        dict.__init__(self, arrays)
        self.name, self.basis, self.tables, self._axes = name, basis, tables, axes

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_axes": self._axes and {key: self._axes(key) for key in self}.get}

    def _body(self, detail: Detail) -> list[Block]:
        return [Line(self.name, "head"), *(b for table in self.tables() for b in table_blocks(table, detail))]

    def _content(self) -> Any:
        return {"tables": plain(self.tables())}

    def panels(self) -> list[plotting.Panel]:
        return plotting.traces(self.tables(), drawn=self.name == "draws")

    def to_arviz(self) -> Any:
        """As ArviZ's posterior group, with the sampler's chains apart and the plates' labels as coordinates."""
        if self._axes is None:
            raise QueryError("a simulated data set has no draws for ArviZ: use sample")
        try:
            import arviz
        except ImportError:
            raise FormatError("to_arviz needs ArviZ: install it with pip install arviz") from None
        posterior, axes = {}, {name: self._axes(name) for name in self}
        dimensions = {axis for own in axes.values() for axis in own}

        def spare(name: str, reserved: set[str]) -> str:
            """ArviZ drops a variable that is named like a dimension, and has two dimensions of its own."""
            clash = name in reserved
            while clash and name in {*reserved, *dimensions, *self}:
                name += "_"
            return name

        renamed = {axis: spare(axis, {"chain", "draw"}) for axis in dimensions}
        names = {name: spare(name, {"chain", "draw", *renamed.values()}) for name in self}
        for name, array in self.items():
            chains = np.array_split(array, min(int(self.diagnostics.get("chains", 1)), len(array)))
            posterior[names[name]] = np.stack([chain[: len(chains[-1])] for chain in chains])
        layout: dict[str, Any] = {
            "dims": {names[name]: [renamed[axis] for axis in own] for name, own in axes.items()},
            "coords": {renamed[axis]: labels for own in axes.values() for axis, labels in own.items()},
        }
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(posterior=posterior, **layout)
        return arviz.from_dict({"posterior": posterior}, **layout)
