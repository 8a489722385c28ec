"""What every reader checks while it assembles a network."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import cache

import numpy as np

from plates import limits
from plates.builtins.supports import SUM_TOLERANCE
from plates.errors import FormatError, LimitError, PlatesError
from plates.formats.network import NetworkTable, PlainNetwork, Position, parents_first, state_of
from plates.language.graphs import find_cycle
from plates.language.syntax import State
from plates.runtime.arrays import Array, Shape
from plates.runtime.frozen import frozen


def quoted(text: object) -> str:
    """A piece of a file, short enough for a message."""
    shown = str(text)
    return repr(shown if len(shown) <= 60 else shown[:57] + "...")


@frozen
class Origin:
    """A file being read. Each reader marks places with integers of its own, which `line_of` understands."""

    name: str
    line_of: Callable[[int], int]

    def error(self, place: int, message: str, kind: type[PlatesError] = FormatError) -> PlatesError:
        return kind(f"{self.name}:{self.line_of(place)}: {message}")

    def numbers(self, place: int, text: str) -> Array:
        """Numbers separated by white space or commas."""
        words = text.replace(",", " ").split()
        try:
            return np.array(words, dtype=float)
        except ValueError:
            word = next(word for word in words if not is_number(word))
            raise self.error(place, f"expected a number, found {quoted(word)}") from None

    def unsupported(self, place: int, nodes: Iterable[tuple[str, str]]) -> PlatesError:
        """For (kind, name) pairs of nodes that are not finite random variables."""
        listed = ", ".join(f"{kind} node {quoted(name)}" for kind, name in list(nodes)[:8])
        return self.error(place, f"only finite chance nodes can be read, and this file has: {listed}")


def is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def are_weights(values: Array) -> bool:
    return bool(values.min() >= 0 and values.max() < np.inf)


@np.errstate(all="ignore")
def are_distributions(rows: Array) -> bool:
    return bool(rows.min() >= 0 and np.abs(rows @ np.ones(rows.shape[-1]) - 1).max() <= SUM_TOLERANCE)


class NetworkBuilder:
    """Collects the variables and conditional tables of a Bayesian network."""

    def __init__(self, origin: Origin) -> None:
        self.origin = origin
        self.positions: dict[str, dict[str, int]] = {}  # of each variable's states, by their spelling
        self._states: dict[str, tuple[State, ...]] = {}
        self._tables: dict[str, NetworkTable] = {}
        self._places: dict[str, int] = {}
        self._centres: dict[str, Position] = {}
        self._captions: dict[str, str] = {}
        self._cells = 0
        self._read_states = cache(_read_states)

    def variable(self, place: int, name: str, states: Sequence[str]) -> None:
        if not name:
            raise self.origin.error(place, "a variable has no name")
        if name in self._states:
            raise self.origin.error(place, f"the variable {quoted(name)} is declared twice")
        if not states:
            raise self.origin.error(place, f"the variable {quoted(name)} has no states")
        self._states[name], self.positions[name] = self._read_states(tuple(states))
        self._places[name] = place
        if len(self.positions[name]) < len(states):
            raise self.origin.error(place, f"{quoted(name)} has the state {_repeated(states)} twice")

    def looks(self, name: str, caption: str, corners: Sequence[str]) -> None:
        """`corners` has the x and y of a point, or of two corners. A faulty position does not spoil a network."""
        if caption.strip() and caption != name:
            self._captions[name] = caption
        if len(corners) in (2, 4) and all(is_number(word) and abs(float(word)) < 1e9 for word in corners):
            x, y = (round((float(corners[axis]) + float(corners[axis - 2])) / 2) for axis in (0, 1))
            self._centres[name] = x, y

    def reserve(self, place: int, child: str, parents: Sequence[str]) -> Shape:
        """The shape of a table that is about to be read, once it is known to be within the limits."""
        scope = (*parents, child)
        try:
            shape = tuple([len(self._states[name]) for name in scope])
        except KeyError as error:
            raise self.origin.error(place, f"the variable {quoted(error.args[0])} is not declared") from None
        if len(set(scope)) < len(scope):
            raise self.origin.error(place, f"the table of {quoted(child)} names {_repeated(scope)} twice")
        if child in self._tables:
            raise self.origin.error(place, f"{quoted(child)} has two tables")
        self._cells = count_cells(self.origin, place, shape, self._cells)
        return shape

    def shaped(self, place: int, child: str, numbers: Array, shape: Shape, part: str = "the table") -> Array:
        if numbers.size != math.prod(shape):
            counts = f"{numbers.size} numbers where {math.prod(shape)} are needed"
            raise self.origin.error(place, f"{part} of {quoted(child)} has {counts}")
        return numbers.reshape(shape)

    def position(self, place: int, name: str, state: str) -> int:
        if state not in self.positions[name]:
            raise self.origin.error(place, f"{quoted(name)} has no state {quoted(state)}")
        return self.positions[name][state]

    def table(self, place: int, child: str, parents: Sequence[str], values: Array) -> None:
        """Add a table of the reserved shape; `finish` checks that its rows are distributions."""
        self._tables[child] = NetworkTable(child, tuple(parents), values)
        self._places[child] = place

    def describe_row(self, child: str, parents: Sequence[str], row: Iterable[int | np.integer]) -> str:
        given = ", ".join(f"{name} = {self._states[name][at]}" for name, at in zip(parents, row, strict=True))
        return f"{quoted(child)} given {given}" if parents else quoted(child)

    def finish(self, place: int) -> PlainNetwork:
        if not self._states:
            raise self.origin.error(place, "the file declares no variables")
        for name in self._states:
            if name not in self._tables:
                raise self.origin.error(self._places[name], f"{quoted(name)} has no table of probabilities")
        self._check_rows()
        if parents_first(self._tables.values()) is None:
            cycle = find_cycle({name: table.parents for name, table in self._tables.items()})
            raise self.origin.error(self._places[cycle[0]], f"the arcs form a cycle: {' <- '.join(cycle)}")
        tables = tuple([self._tables[name] for name in self._states])
        placed = (
            len(set(self._centres.values())) > 1 or len(tables) == 1
        )  # some tools put every node at one point
        return PlainNetwork(self._states, tables, self._centres if placed else {}, self._captions)

    def _check_rows(self) -> None:
        """Tables of one width go together: most are so small that numpy's overhead would dominate."""
        widths: dict[int, list[Array]] = {}
        for table in self._tables.values():
            widths.setdefault(table.values.shape[-1], []).append(table.values)
        if all(are_distributions(np.concatenate(group, None).reshape(-1, n)) for n, group in widths.items()):
            return
        for child, table in self._tables.items():
            if not are_weights(table.values):
                message = f"the table of {quoted(child)} has a number that is negative or not finite"
                raise self.origin.error(self._places[child], message)
            if not are_distributions(table.values):
                with np.errstate(over="ignore"):
                    sums = table.values.sum(axis=-1)
                row = np.unravel_index(np.abs(sums - 1).argmax(), sums.shape)
                subject = self.describe_row(child, table.parents, row)
                message = f"the probabilities of {subject} sum to {sums[row]:.6g}, not 1"
                raise self.origin.error(self._places[child], message)


class TableBuilder:
    """A table given row by row, under the labels of its parents' states."""

    def __init__(self, builder: NetworkBuilder, child: str, parents: Sequence[str], shape: Shape) -> None:
        self._builder, self._child, self._parents, self._shape = builder, child, parents, shape
        self._rows: dict[Shape, Array] = {}
        self._default: Array | None = None
        self._whole: Array | None = None

    def add(self, place: int, labels: Sequence[str], numbers: Array) -> None:
        builder, child, parents = self._builder, self._child, self._parents
        if len(labels) != len(parents):
            counts = f"{len(labels)} states for {len(parents)} parents"
            raise builder.origin.error(place, f"a row of {quoted(child)} names {counts}")
        row = tuple(builder.position(place, name, label) for name, label in zip(parents, labels, strict=True))
        if row in self._rows or self._whole is not None:
            raise builder.origin.error(place, f"{builder.describe_row(child, parents, row)} is given twice")
        self._rows[row] = builder.shaped(place, child, numbers, self._shape[-1:], "a row")

    def add_default(self, place: int, numbers: Array) -> None:
        if self._default is not None:
            raise self._builder.origin.error(place, f"{quoted(self._child)} has two default rows")
        self._default = self._builder.shaped(place, self._child, numbers, self._shape[-1:], "the default row")

    def add_all(self, place: int, numbers: Array, *, child_first: bool) -> None:
        if self._rows or self._whole is not None:
            raise self._builder.origin.error(place, f"the table of {quoted(self._child)} is given twice")
        values = self._builder.shaped(place, self._child, numbers, self._shape)
        self._whole = (
            values.reshape(self._shape[-1], -1).T.reshape(self._shape).copy() if child_first else values
        )

    def finish(self, place: int) -> Array:
        if self._whole is not None:
            return self._whole
        if self._default is None and len(self._rows) < math.prod(self._shape[:-1]):
            rows = (np.unravel_index(number, self._shape[:-1]) for number in range(len(self._rows) + 1))
            absent = next(row for row in rows if row not in self._rows)
            subject = self._builder.describe_row(self._child, self._parents, absent)
            raise self._builder.origin.error(place, f"there are no probabilities for {subject}")
        values = np.full(self._shape, 0.0 if self._default is None else self._default)
        for row, numbers in self._rows.items():
            values[row] = numbers
        return values


def count_cells(origin: Origin, place: int, shape: Shape, earlier: int) -> int:
    """The cells of this table and the `earlier` ones, which must be within the limits."""
    if len(shape) > limits.axes:
        raise origin.error(
            place, f"a table has {len(shape)} variables; the most is {limits.axes}", LimitError
        )
    cells = earlier + math.prod(shape)
    if cells > limits.array_cells:
        message = (
            f"the tables have over {limits.array_cells:,} cells; raise plates.limits.array_cells to read them"
        )
        raise origin.error(place, message, LimitError)
    return cells


def _read_states(spellings: tuple[str, ...]) -> tuple[tuple[State, ...], dict[str, int]]:
    return tuple(map(state_of, spellings)), {text: position for position, text in enumerate(spellings)}


def _repeated(names: Iterable[str]) -> str:
    return quoted(Counter(names).most_common(1)[0][0])
