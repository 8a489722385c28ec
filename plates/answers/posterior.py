"""The posterior of a variable, an expression, or several finite variables together."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from plates.answers.display.excerpt import INTERVAL
from plates.answers.display.numbers import plain
from plates.answers.display.pictures import plotting
from plates.answers.display.posteriors import posterior_blocks
from plates.answers.distributions.laws import Finite, Law
from plates.answers.pickling import settled
from plates.answers.results import Basis, Columns, Tabular
from plates.answers.summary import summary_columns
from plates.errors import QueryError
from plates.language.syntax import State
from plates.runtime.arrays import Array


def _nothing() -> None:
    return None


@dataclass(frozen=True)
class Elements:
    """How the flat elements of an answer are laid out and named."""

    shape: tuple[int, ...] = ()  # flat if ragged; () for a single element
    labels: Callable[[], Mapping[str, Array]] = dict  # plate index -> the label of each element
    order: Callable[[], Array | None] = _nothing  # the elements as the data's rows give them
    cells: Callable[[], list[list[State]] | None] = _nothing  # labels of each axis of one element

    def listed(self) -> list[Any]:
        """The label of each element; tuples if there are several plates."""
        columns = [np.asarray(column).tolist() for column in self.labels().values()]
        return columns[0] if len(columns) == 1 else list(zip(*columns, strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return Elements, (self.shape, *map(settled, (self.labels, self.order, self.cells)))


SINGLE = Elements()


class NoSuchState(QueryError, KeyError):
    __str__ = Exception.__str__


class NotOfThisKind(QueryError, AttributeError):
    """An attribute that this kind of posterior lacks, so that `hasattr` tells the kinds apart."""


class Posterior(Tabular):
    """Arrays have the plates' axes first. `ess` and `rhat` are None unless the answer was sampled."""

    ess: Any = None
    rhat: Any = None
    __iter__ = None  # or Python would iterate by asking for the states 0, 1, … without end

    def __init__(self, names: tuple[str, ...], law: Law, basis: Basis, elements: Elements = SINGLE) -> None:
        self.names, self.law, self.basis, self.elements = names, law, basis, elements

    @property
    def name(self) -> str:  # type: ignore[override]
        return ", ".join(self.names)

    def shaped(self, array: Array) -> Any:
        """An array over (flat elements, …) with the plates' own axes; a float if it has none at all."""
        array = array.reshape(self.elements.shape + array.shape[1:])
        return array if array.ndim else array.item()

    # Finite variables.

    def _finite(self) -> Finite:
        if not isinstance(self.law, Finite):
            raise NotOfThisKind(
                f"{self.name} has no finite list of states: read its .mean, .sd or .quantile(q)"
            )
        return self.law

    @property
    def states(self) -> Any:
        """The states in declared order; for a joint posterior, one such tuple for each variable."""
        states = tuple(map(tuple, self._finite().states))
        return states[0] if len(states) == 1 else states

    @property
    def probs(self) -> Array:
        probs: Array = self.shaped(self._finite().probs)
        return probs

    def __getitem__(self, key: State | tuple[State, ...]) -> Any:
        """The probability of a state, or of one for each variable."""
        if isinstance(key, int | np.integer) and self.law.whole:
            return self.shaped(self.law.mass(key))
        law, wanted = self._finite(), key if isinstance(key, tuple) else (key,)
        if len(wanted) != len(law.states):
            raise NoSuchState(f"give one state for each of {self.name}")
        places = []
        for name, states, state in zip(self.names, law.states, wanted, strict=True):
            texts = list(map(str, states))
            if state not in states and str(state) not in texts:
                raise NoSuchState(f"{name} has no state {state!r}; its states are {', '.join(texts[:20])}")
            places.append(list(states).index(state) if state in states else texts.index(str(state)))
        return self.shaped(law.probs[(slice(None),) * (law.probs.ndim - len(places)) + tuple(places)])

    # Numeric variables.

    @property
    def numeric(self) -> bool:
        return not isinstance(self.law, Finite) or self.law.numeric

    def _numbers(self) -> Law:
        if not self.numeric:
            raise NotOfThisKind(f"{self.name} is not a single number: read its .probs")
        return self.law

    @property
    def mean(self) -> Any:
        return self.shaped(self._numbers().mean())

    @property
    def sd(self) -> Any:
        return self.shaped(np.sqrt(self._numbers().variance()))

    @property
    def mode(self) -> Any:
        return self.shaped(self.law.mode())

    def quantile(self, q: Any) -> Any:
        """For several `q`, theirs is the first axis."""
        if np.ndim(q):
            return np.array([self.quantile(level) for level in q])
        if not 0 <= q <= 1:
            raise QueryError(f"a quantile's level must be between 0 and 1, not {q}")
        return self.shaped(self._numbers().quantile(float(q)))

    def cdf(self, x: float) -> Any:
        return self.shaped(self._numbers().cdf(np.asarray(x, dtype=float)))

    # Closed forms.

    @property
    def family(self) -> str | None:
        """As named in the language; "Mixture" for a mixture of closed forms, None if there is no formula."""
        formula = self.law.formula
        if formula is None or self.method != "exact":
            return None
        return formula.closed_form[0].name if formula.closed_form else "Mixture"

    @property
    def params(self) -> dict[str, Any]:
        formula = self.law.formula
        if formula is None or self.family is None or formula.closed_form is None:
            return {}
        family, arguments = formula.closed_form
        return {
            slot.name: self.shaped(array) for slot, array in zip(family.parameters, arguments, strict=True)
        }

    # Tables.

    @property
    def labels(self) -> list[Any]:
        """Of each element; tuples if there are several plates."""
        return self.elements.listed()

    def columns(self) -> Columns:
        """A table with a row for each element, in the data's order; for a single finite answer, for each state."""
        law = self.law
        if isinstance(law, Finite) and not self.elements.shape and not law.cell_shape:
            combinations = zip(*itertools.product(*law.states), strict=True)
            return dict(zip(self.names, map(list, combinations), strict=True)) | {
                "probability": law.probs.ravel()
            }
        table: Columns = dict(self.elements.labels())
        if isinstance(law, Finite):
            states = law.state_names
            probs = law.probs.reshape(len(law.probs), *law.cell_shape, len(states))
            choices = np.array(
                law.states[0] if len(law.states) == 1 else states, dtype=None if law.numeric else object
            )
            summaries = {self.name: choices[probs.argmax(axis=-1)]}
            summaries |= {f"P({state})": probs[..., place] for place, state in enumerate(states)}
        else:
            summaries = {
                "mean": law.mean(),
                "sd": np.sqrt(law.variance()),
                "2.5%": law.quantile(0.025),
                "97.5%": law.quantile(0.975),
            }
        shape = law.cell_shape
        axes = (self.elements.cells() if shape else None) or [list(range(length)) for length in shape]
        for cell in np.ndindex(shape):
            labels = [str(axis[place]) for axis, place in zip(axes, cell, strict=True)]
            suffix = f"[{', '.join(labels)}]" if cell else ""
            for heading, array in summaries.items():
                table[heading + suffix + "_" * (heading + suffix in table)] = array[(slice(None), *cell)]
        order = self.elements.order()
        if order is None:
            return table
        return {heading: np.asarray(column)[order] for heading, column in table.items()}

    def tables(self) -> list[Columns]:
        """A vector outside all plates has a row for each cell."""
        return [summary_columns(self) if self.law.cell_shape and not self.elements.shape else self.columns()]

    # Showing.

    _body = posterior_blocks

    def panels(self) -> list[plotting.Panel]:
        return [partial(plotting.draw_posterior, self)]

    def _content(self) -> Any:
        found: dict[str, Any] = {"labels": self.labels} if self.elements.shape else {}
        if self.family:
            found |= {"family": self.family, "params": self.params}
        if isinstance(self.law, Finite):
            found |= {"states": self.states, "probs": self.probs}
        if self.numeric:
            found |= {"mean": self.mean, "sd": self.sd}
        if not isinstance(self.law, Finite):
            found["quantiles"] = {q: self.quantile(q) for q in (INTERVAL[0], 0.5, INTERVAL[1])}
        sampled = {"ess": self.ess, "rhat": self.rhat}
        return plain(found | {name: value for name, value in sampled.items() if value is not None})
