"""From entries to a `Bound`: settle the sizes and labels, then put each cell in its place."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property, partial

import numpy as np

from plates.data.binding.cells import checked_data, read_cells
from plates.data.binding.entries import Axis, Entry, Placement
from plates.data.binding.literals import literals_of
from plates.data.binding.repeats import check_restatements, repeated_key
from plates.data.binding.row_order import RowOrder
from plates.data.bound import Bound, Values
from plates.data.domain import counting
from plates.data.reading.columns import WORTH_NARROWING, Column
from plates.data.reading.indexes import reordering
from plates.data.reading.table import abridged
from plates.data.sizes.facts import Claim, SizeFacts
from plates.data.sizes.labels import Labels, find, listed, pooled, stored
from plates.data.sizes.ragged import RaggedKeys, first_repeat, key_positions, ranks_within
from plates.data.sizes.symmetry import tells_apart
from plates.data.sizes.timeline import TimeStep
from plates.errors import DataError, LimitError
from plates.language.program import Plate, Program, Size
from plates.language.syntax import State
from plates.runtime.arrays import Array, within_limit
from plates.runtime.frozen import frozen


@frozen
class Settled:
    """What earlier data has settled, when new rows are bound."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    labels: Mapping[str, Labels] = field(default_factory=dict)  # closed if the size is above, else added to
    free: Collection[str] = ()  # sizes that the new rows alone decide, whatever the model sets
    steps: Mapping[str, TimeStep] = field(default_factory=dict)  # of chains of dates


def chain_plates(program: Program) -> set[str]:
    """The plates along which something looks back."""
    declarations = program.declarations.values()
    return {plate for item in declarations for parent in item.parents for plate, _ in parent.lags}


class Assembly:
    def __init__(
        self,
        program: Program,
        entries: Sequence[Entry],
        more_rows: Sequence[Placement] = (),
        settled: Settled | None = None,
    ) -> None:
        self._program, self._settled = program, settled or Settled()
        self._entries, self._literals = entries, literals_of(program, self._settled.free)
        self._tables = list(
            dict.fromkeys([*(entry.rows for entry in entries if entry.rows.plates), *more_rows])
        )
        self._sizes: dict[str, int | Array] = {
            name: value
            for name, value in program.sizes.items()
            if value is not None and name not in self._settled.free
        }
        self._sizes.update(self._settled.sizes)
        self._labels = {name: item for name, item in program.labels.items() if name not in self._settled.free}
        self._facts: dict[Size, SizeFacts] = {}
        self._orders: dict[Size, RowOrder] = {}
        self._steps: dict[str, TimeStep] = {}
        self._found: dict[Size, Labels] = {}
        self._headers: dict[Axis, Sequence[State]] = {}
        self._indices: dict[tuple[Placement, int], Array] = {}
        self._bound = Bound(program, self._sizes, self._labels, {})

    def bound(self) -> Bound:
        self._gather()
        for size, facts in self._facts.items():
            value, labels = facts.resolve()
            if isinstance(size, str) and value is not None:
                self._sizes[size] = value
            if labels is not None:
                self._found[size] = labels
            if facts.step is not None:
                self._steps[str(size)] = facts.step
        for name, labels in self._settled.labels.items():
            self._sizes.setdefault(name, len(labels))
        ragged_labels = self._settle_ragged()
        labels_of = {**self._labels, **{str(size): stored(item) for size, item in self._found.items()}}
        values = {item.name: known for item in self._literals if (known := item.values(self._bound))}
        values.update(
            (entry.declaration.name, known) for entry in self._entries if (known := self._values(entry))
        )
        rows = {
            rows.plates: self.row_positions(rows)
            for rows in self._tables
            if not rows.repeats and rows.keys != (None,)
        }
        indices = {plate.size: plate.index for plate in self._program.plates.values()}
        remarks = tuple(
            f"{indices[size]} in steps of {step.name}"
            for size, step in self._steps.items()
            if size in indices
        )
        bound = Bound(self._program, self._sizes, labels_of, values, rows, ragged_labels=ragged_labels)
        return replace(bound, steps=self._steps, remarks=remarks)

    # What the data says of each size.

    @cached_property
    def _chains(self) -> set[Size]:
        return {self._program.plates[plate].size for plate in chain_plates(self._program)}

    def _facts_of(self, size: Size) -> SizeFacts:
        if size not in self._facts:
            fixed = size if isinstance(size, int) else self._sizes.get(size)
            if isinstance(fixed, np.ndarray):
                raise DataError(f"the size {size} is ragged, so it cannot be the length of an axis")
            earlier = self._settled.labels.get(str(size))
            facts = SizeFacts(size, fixed, self._labels.get(str(size)))
            if facts.declared is None and fixed is None:
                facts.seed = earlier
            elif facts.declared is None:
                facts.declared = earlier
            facts.closed = str(size) in self._settled.sizes
            facts.chain, facts.step = size in self._chains, self._settled.steps.get(str(size))
            self._facts[size] = facts
        return self._facts[size]

    def _gather(self) -> None:
        plates = self._program.plates
        for literal in self._literals:
            for size, length in literal.lengths():
                self._facts_of(size).claims.append(Claim(length, f"the value of {literal.name}", exact=True))
        for rows in self._tables:
            for depth, (plate, key) in enumerate(zip(rows.plates, rows.keys, strict=True)):
                if plates[plate].within:
                    continue
                facts = self._facts_of(plates[plate].size)
                if key is not None:
                    facts.keys.append(key)
                    self._note_codes(facts, rows, key)
                elif depth:
                    longest = int(self._index(rows, depth).max(initial=-1)) + 1
                    facts.at_least.append(Claim(longest, rows.source))
                elif rows.index is None:
                    facts.claims.append(Claim(rows.count, rows.source))
                    facts.counted += [rows.source] * rows.table
        for entry in self._entries:
            self._gather_entry(entry)
        indexed = [rows for rows in self._tables if rows.index is not None and len(rows.plates) == 1]
        for size in dict.fromkeys(plates[rows.plates[0]].size for rows in indexed):
            own = [rows for rows in indexed if plates[rows.plates[0]].size == size]
            self._orders[size] = RowOrder(self._facts_of(size), own)

    def _note_codes(self, facts: SizeFacts, rows: Placement, column: Column) -> None:
        if rows.table and not column.may_be_codes and isinstance(facts.size, str):
            facts.told_apart = partial(tells_apart, self._program, facts.size, facts.claims)

    def _gather_entry(self, entry: Entry) -> None:
        declaration, source = entry.declaration, f"the data for {entry.declaration.name}"
        for name, axis in zip(declaration.plates[len(entry.rows.plates) :], entry.plate_axes, strict=True):
            plate = self._program.plates[name]
            if plate.within or axis.length is None:
                continue
            facts = self._facts_of(plate.size)
            if isinstance(axis.length, np.ndarray):
                facts.at_least.append(Claim(int(axis.length.max(initial=0)), source))
            elif not self._add_headers(facts, axis):
                facts.claims.append(Claim(axis.length, source))
        for size, axis in zip(declaration.type.shape, entry.own_axes, strict=True):
            if isinstance(axis.length, int):
                self._facts_of(size).claims.append(Claim(axis.length, source, exact=True))
                if isinstance(size, str):
                    self._add_headers(self._facts_of(size), axis)
        if declaration.type.kind == "index" and declaration.type.size is not None:
            facts = self._facts_of(declaration.type.size)
            (facts.pointers if declaration.role == "input" else facts.draws).extend(entry.columns)
            self._note_codes(facts, entry.rows, entry.columns[0])

    def _add_headers(self, facts: SizeFacts, axis: Axis) -> bool:
        headers = None if axis.labels is None else facts.add_headers(axis.labels)
        if headers is not None:
            self._headers[axis] = headers
        return headers is not None

    # Ragged sizes, which need the places of the elements that they are within.

    def _settle_ragged(self) -> dict[str, Array]:
        ragged: dict[Size, list[Plate]] = {}
        for plate in self._program.plates.values():  # outer plates come first
            if plate.within:
                ragged.setdefault(plate.size, []).append(plate)
        labels = {str(size): self._settle(size, plates) for size, plates in ragged.items()}
        return {size: found for size, found in labels.items() if found is not None}

    def _settle(self, size: Size, plates: list[Plate]) -> Array | None:
        outer_sizes = [self._program.plates[name].size for name in plates[0].within]
        if any(isinstance(outer, str) and outer not in self._sizes for outer in outer_sizes):
            return None
        owners = within_limit(self._bound.domain(plates[0].within).count, f"the plate around {size}")
        fixed = self._sizes.get(str(size))
        for literal in self._literals:
            if literal.name == size:
                fixed = literal.ragged_size(owners)
        keys = RaggedKeys(str(size), owners, fixed, size in self._chains, self._settled.steps.get(str(size)))
        keyed: list[tuple[Placement, int]] = []
        for plate in plates:
            for rows in self._tables:
                if plate.index in rows.plates:
                    depth = rows.plates.index(plate.index)
                    owner = self._owners(plate, rows.plates, [self._index(rows, at) for at in range(depth)])
                    if (key := rows.keys[depth]) is None:
                        keys.add_lengths(owner, self._index(rows, depth) + 1, rows.source)
                    else:
                        keys.add_keys(owner, key, plate.index)
                        keyed.append((rows, depth))
            for entry in [*self._entries, *(item.entry for item in self._literals if item.entry)]:
                names = entry.declaration.plates
                if plate.index in names[len(entry.rows.plates) :]:
                    depth = names.index(plate.index)
                    owner = self._owners(plate, names, self._coordinates(entry, depth))
                    length = entry.axes[depth - len(entry.rows.plates)].length
                    source = f"the data for {entry.declaration.name}"
                    keys.add_lengths(owner, 0 if length is None else length, source, whole=True)
        lengths, indices, labels = keys.resolve()
        if keys.step is not None and keyed:
            self._steps[str(size)] = keys.step
        self._indices.update(zip(keyed, indices, strict=True))
        if lengths is not None:
            self._sizes[str(size)] = lengths
        return labels

    def _owners(self, plate: Plate, names: Sequence[str], coordinates: Sequence[Array]) -> Array:
        return self._locate(plate.within, [coordinates[names.index(name)] for name in plate.within])

    # Places.

    def _locate(self, plates: tuple[str, ...], coordinates: Sequence[Array]) -> Array:
        domain = self._bound.domain(plates)
        if domain.count >= 2**62:
            raise LimitError(f"the plates {', '.join(plates)} have too many elements to number")
        return domain.locate(coordinates)[0]

    def _labels_of(self, size: Size) -> tuple[Labels, bool]:
        """The size's labels, and whether they are bare positions."""
        if size in self._found:
            return self._found[size], False
        return np.arange(within_limit(self._bound.size(size), f"the size {size}")), True

    def _index(self, rows: Placement, depth: int) -> Array:
        """Each row's value of one plate's index."""
        if (rows, depth) not in self._indices:
            key, plate = rows.keys[depth], self._program.plates[rows.plates[depth]]
            if key is not None:
                index = key_positions(key, plate.index, plate.size, *self._labels_of(plate.size))
            elif not depth and (named := self._by_index(rows)) is not None:
                index = named
            else:
                groups = [
                    key_positions(outer, name, name, pooled([outer.coded.labels]))
                    for name, outer in zip(rows.plates, rows.keys, strict=True)
                    if outer is not None
                ]
                index = ranks_within(groups) if groups else np.arange(rows.count)
            self._indices[rows, depth] = index
        return self._indices[rows, depth]

    def _by_index(self, rows: Placement) -> Array | None:
        """The positions that its index gives a table with no key; None if its rows come in order."""
        if rows.index is None or rows.keys != (None,):
            return None
        plate = self._program.plates[rows.plates[0]]
        order = self._orders[plate.size]
        if (leader := order.leaders[rows]) is not rows:
            if rows.index.equals(leader.index):
                return self._by_index(leader) if leader.keys == (None,) else self._index(leader, 0)
            return np.asarray(self._index(leader, 0)[reordering(rows.index, leader.index)])
        if (key := order.keys.get(rows)) is None:
            return order.by_row_numbers(rows, self._found.get(plate.size))
        index = key_positions(key, plate.index, plate.size, *self._labels_of(plate.size))
        bare = [claim for claim in self._facts[plate.size].claims if not claim.exact]
        if bare and (index != np.arange(len(index))).any():
            raise DataError(
                f"{bare[0].source} has no labels, and those of {rows.source} are not in the order of {plate.size}: "
                "give both with labels, or neither"
            )
        return index

    def row_positions(self, rows: Placement) -> Array:
        return self._locate(rows.plates, [self._index(rows, depth) for depth in range(len(rows.plates))])

    def _order(self, axis: Axis, size: Size) -> Array | None:
        """The position of each of an axis's headers, if they are labels."""
        if axis not in self._headers:
            return None
        headers, labels = self._headers[axis], self._labels_of(size)[0]
        order = find(headers, labels)
        if (order < 0).any():
            stray = headers[int(order.argmin())]
            raise DataError(f"the column {stray} is not a label of {size} ({abridged(listed(labels))})")
        return order

    def _coordinates(self, entry: Entry, depth: int) -> list[Array]:
        """The indices of each element that the entry mentions of its first plates."""
        rows, count = entry.rows, entry.rows.count
        coordinates = [self._index(rows, at) for at in range(len(rows.plates))]
        for name, axis in zip(entry.declaration.plates[len(rows.plates) : depth], entry.axes, strict=False):
            lengths = np.broadcast_to(0 if axis.length is None else axis.length, count)
            count = int(lengths.sum())
            inner = counting(lengths)
            order = self._order(axis, self._program.plates[name].size)
            coordinates = [np.repeat(outer, lengths) for outer in coordinates]
            coordinates.append(inner if order is None else order[inner])
        return coordinates

    def _in_order(self, entry: Entry) -> bool:
        """Whether the entry gives every element, in the domain's own order."""
        rows, axes = entry.rows, entry.plate_axes
        if any(rows.keys) or any(axis in self._headers or not isinstance(axis.length, int) for axis in axes):
            return False
        if self._by_index(rows) is not None:
            return False
        given = (*([rows.count] if rows.plates else []), *(axis.length for axis in axes))
        return (
            bool(rows.plates or rows.count == 1)
            and given == self._bound.domain(entry.declaration.plates).shape
        )

    # Values.

    def _cells(self, entry: Entry) -> tuple[Array, bool]:
        """The values as (elements, *shape), and whether any cell is missing."""
        declaration, size = entry.declaration, entry.declaration.type.size
        known = declaration.type.kind == "index" and (isinstance(size, int) or size in self._sizes)
        labels, bare = self._labels_of(size) if known and size is not None else (None, False)
        parts = [read_cells(declaration, column, labels, bare) for column in entry.columns]
        cells = parts[0] if len(parts) == 1 else np.stack(parts, axis=-1)
        shape = self._bound.shape(declaration.name)
        cells, partial = checked_data(declaration, cells.reshape(-1, *shape), entry.fault)
        for number, (own, axis) in enumerate(zip(declaration.type.shape, entry.own_axes, strict=True)):
            order = self._order(axis, own)
            if order is not None and (order != np.arange(len(order))).any():
                cells = cells.take(np.argsort(order), axis=number + 1)
        return cells, partial

    def _values(self, entry: Entry) -> Values | None:
        declaration = entry.declaration
        if any(axis.length is None or not np.any(axis.length) for axis in entry.axes) or not entry.rows.count:
            return self._no_values(entry)
        (cells, partial), at = self._cells(entry), None
        if not self._in_order(entry):
            at = self._locate(declaration.plates, self._coordinates(entry, len(declaration.plates)))
            at = np.broadcast_to(at, len(cells))
            if not entry.rows.repeats and (repeat := first_repeat(at)):
                raise repeated_key(entry, *repeat, len(cells))
        origin = None
        if partial:
            origin = np.flatnonzero(~np.isnan(cells).reshape(len(cells), -1).all(axis=1))
            cells, at = cells[origin], origin if at is None else at[origin]
            partial = bool(np.isnan(cells).any())
        if at is not None and (at[1:] <= at[:-1]).any():
            at, first, inverse = np.unique(at, return_index=True, return_inverse=True)
            if len(at) < len(cells):
                check_restatements(entry, cells, first[inverse], origin)
            cells = cells[first]
        if not len(cells):
            return None
        narrow = (
            cells.dtype == np.int8 and declaration.type.kind == "finite" and len(cells) >= WORTH_NARROWING
        )
        if declaration.type.discrete and not partial and not narrow:
            cells = cells.astype(np.int64, copy=False)
        return Values(cells, None if len(cells) == self._bound.domain(declaration.plates).count else at)

    def _no_values(self, entry: Entry) -> Values | None:
        """A plate of no elements is fully known."""
        declaration = entry.declaration
        try:
            count, shape = self._bound.domain(declaration.plates).count, self._bound.shape(declaration.name)
        except DataError:
            return None
        dtype = np.int64 if declaration.type.discrete else float
        return None if count * math.prod(shape) else Values(np.zeros((count, *shape), dtype))
