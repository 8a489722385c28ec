"""A variable elimination as plain data, which prints as a lecturer would write it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from plates.answers.display.lecture import WrittenFactor, as_latex, as_text
from plates.runtime.arrays import Array

Kind = Literal["sum", "max", "integrate", "chain", "plate"]


@dataclass(frozen=True, eq=False)
class WrittenStep:
    """Multiply `factors` into ψ over `scope`, and eliminate `variable` from it to leave τ.

    Step number i (from 1) leaves the factor `message_name(i)` over `message_scope`. The arrays have an
    axis for each name in their scope, and are None for a step that is too large to compute,
    is past the range of floats, or is not over tables.
    """

    variable: str
    factors: tuple[WrittenFactor, ...] = ()
    scope: tuple[str, ...] = ()
    cells: int | None = None  # of ψ
    product: "Array | None" = None  # ψ
    message: "Array | None" = None  # τ
    kind: Kind = "sum"
    note: str = ""

    @property
    def message_scope(self) -> tuple[str, ...]:
        return tuple(name for name in self.scope if name != self.variable)


@dataclass(frozen=True)
class Cost:
    """An order, the cells of its largest product, and the cells of all its products."""

    order: tuple[str, ...]
    largest: int
    work: int


@dataclass(frozen=True, eq=False, repr=False)
class Derivation:
    """How a query is answered. Only `targets` and `steps` are needed; the rest is printed if present."""

    targets: tuple[str, ...]
    steps: tuple[WrittenStep, ...]
    evidence: Mapping[str, str] = field(default_factory=dict)
    factors: tuple[WrittenFactor, ...] = ()  # of the joint, with the evidence substituted
    dropped: tuple[str, ...] = ()  # variables whose tables sum to one
    remaining: tuple[WrittenFactor, ...] = ()  # after the last step
    unnormalised: "Array | None" = None  # their product, an axis for each target
    posterior: "Array | None" = None
    log_z: float | None = None
    states: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of the targets
    best: Cost | None = None  # of the best order found, if the user gave one
    result: str = ""  # an answer that is not a table, such as "Beta(9, 5)"
    notes: tuple[str, ...] = ()
    given: tuple[str, ...] = ()  # data and evidence that is not substituted into the factors
    unknowns: tuple[str, ...] = ()  # whose joint is written out, if the targets are only read from it

    @property
    def order(self) -> list[str]:
        """The eliminated variables."""
        return [step.variable for step in self.steps if step.kind != "plate"]

    @property
    def largest(self) -> int:
        """The most entries in any ψ."""
        return max((step.cells or 0 for step in self.steps), default=0)

    @property
    def work(self) -> int:
        """The entries of every ψ together."""
        return sum(step.cells or 0 for step in self.steps)

    def __repr__(self) -> str:
        return as_text(self)

    def latex(self) -> str:
        """An `aligned` environment, for mathematics mode with amsmath."""
        return as_latex(self)

    def _repr_latex_(self) -> str:
        return f"$$\n{self.latex()}\n$$"

    def _repr_html_(self) -> str:
        from html import escape

        return f'<pre class="plates-derivation tex2jax_ignore mathjax_ignore">{escape(str(self))}</pre>'

    def to_json(self) -> dict[str, Any]:
        """Plain lists and dictionaries, for `json.dumps`."""
        return {
            "targets": list(self.targets),
            "evidence": dict(self.evidence),
            "given": list(self.given),
            "factors": list(map(str, self.factors)),
            "dropped": list(self.dropped),
            "order": self.order,
            "largest": self.largest,
            "work": self.work,
            "steps": [_step_json(step) for step in self.steps],
            "remaining": list(map(str, self.remaining)),
            "states": {name: list(states) for name, states in self.states.items()},
            "posterior": _listed(self.posterior),
            "log_z": self.log_z,
            "result": self.result,
            "best": self.best and {**vars(self.best), "order": list(self.best.order)},
            "notes": list(self.notes),
        }


def _listed(array: "Array | None") -> Any:
    return None if array is None else array.tolist()


def _step_json(step: WrittenStep) -> dict[str, Any]:
    return {
        "variable": step.variable,
        "kind": step.kind,
        "factors": list(map(str, step.factors)),
        "scope": list(step.scope),
        "cells": step.cells,
        "product": _listed(step.product),
        "message": _listed(step.message),
        "note": step.note,
    }
