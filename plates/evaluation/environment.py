"""The values that names stand for during one evaluation."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from functools import partial

import numpy as np

from plates.data.bound import Bound, Values
from plates.errors import DataError, QueryError
from plates.evaluation.elements import picks
from plates.evaluation.elements.picks import Pick
from plates.evaluation.mentions import mentioned, through_lets
from plates.evaluation.values import indexed
from plates.language.syntax import Expression
from plates.runtime.arrays import Array
from plates.runtime.caching import kept


@kept
def _mentions_by_node(bound: Bound) -> dict[int, tuple[object, list[str]]]:
    """By identity, since hashing an expression costs as much as walking it."""
    return {}


class Environment:
    """Data, and `held` values that take its place: name -> (batch or 1, elements, *shape).

    With `strict` off, arguments outside a family's range give zero density instead of an error. With `formulas`
    on, functions and powers remember how they were computed, so that a density can take their exact logarithms.
    """

    def __init__(
        self,
        bound: Bound,
        held: Mapping[str, Array] | None = None,
        strict: bool = True,
        formulas: bool = False,
    ) -> None:
        self.bound = bound
        self.declarations = bound.program.declarations
        self.held: dict[str, Array] = dict(held or {})
        self.given = frozenset(self.held)  # the others were drawn or computed from these
        self.strict, self.formulas = strict, formulas
        self.changeable_reads = 0  # an expression that leaves this count alone can be memoised for good

    @property
    def batch(self) -> int:
        return max((len(array) for array in self.held.values()), default=1)

    def has(self, name: str) -> bool:
        return name in self.held or name in self.bound.values

    def shape_of(self, name: str) -> tuple[int, ...]:
        """(elements with values, *shape)"""
        return self.held[name].shape[1:] if name in self.held else self.bound.values[name].array.shape

    def reads(self, node: Expression) -> list[str]:
        """Every name that an expression depends on, through `let`s."""
        return through_lets(self.bound.program, self.mentions(node))

    def mentions(self, node: Expression) -> list[str]:
        found = _mentions_by_node(self.bound)
        if id(node) not in found:
            forget = partial(found.pop, id(node))  # some expressions are made for one evaluation
            found[id(node)] = weakref.ref(node, forget), mentioned(node)
        return found[id(node)][1]

    def fetch(self, name: str, positions: Pick) -> tuple[Array, Array | None]:
        """The values at these positions, and a mask of those that have none (None if all have).

        Held values keep their batch axis in front; array positions of any shape follow it.
        """
        if name in self.held:
            array = self.held[name]
            if isinstance(positions, (int, range)):
                array = array[:, picks.as_index(positions)]
                return (array[0] if len(array) == 1 else array), None
            return indexed(array, (slice(None), positions)), None
        if name not in self.bound.values:
            raise self.lacking(name)
        return self._fetch_data(self.bound.values[name], positions)

    def _fetch_data(self, values: Values, positions: Pick) -> tuple[Array, Array | None]:
        if values.at is None:
            if isinstance(positions, (int, range)):
                return values.array[picks.as_index(positions)], None
            return indexed(values.array, (positions,)), None
        if positions is values.at:
            return values.array, None
        slots, found = picks.find(values.at, picks.as_array(positions))
        rows = (
            values.array if len(values.array) else np.zeros((1, *values.array.shape[1:]), values.array.dtype)
        )
        return rows[slots], (None if found.all() else ~found)

    def lacking(self, name: str) -> Exception:
        role = self.declarations[name].role
        if role == "param":
            if self.declarations[name].implicit:
                owner = name.removesuffix(".table")
                return QueryError(f"the table of {owner} has no values: run fit to estimate them")
            return QueryError(f"param {name} has no value: run fit to estimate it, or set it")
        if role == "const":
            return QueryError(f"const {name} has no value: give it one, as in --set {name}=1")
        if role == "input":
            return DataError(f"input {name} has no data: give a table with a column {name}")
        return QueryError(f"{name} has no value here")
