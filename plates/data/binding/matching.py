"""Which columns of a table each variable, input and plate index reads."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product

from plates.data.binding.entries import Axis, Entry, Placement, fitted_axes
from plates.data.reading.spelling import label_of, loosely, nearly
from plates.data.reading.table import Table, abridged, columns_advice
from plates.errors import DataError
from plates.language.program import Declaration, Program
from plates.language.syntax import DataColumns, PlateBlock, State, Statement
from plates.language.trees import flatten
from plates.runtime.frozen import frozen

_CELL_HEADER = re.compile(r"(.+?)\s*\[(.+)\]")  # x[2] or x[height], as vectors are written


def statements_of(statements: Iterable[Statement]) -> Iterator[Statement]:
    """Those inside plates as well."""
    return (item for item, _ in flatten(statements) if not isinstance(item, PlateBlock))


def column_mappings(program: Program) -> dict[str, DataColumns]:
    return {item.name: item for item in statements_of(program.statements) if isinstance(item, DataColumns)}


def bindable(program: Program, mappings: Mapping[str, DataColumns]) -> list[Declaration]:
    """The declarations that tables bind."""
    declarations = program.declarations.values()
    role = "observed" if any(item.role == "observed" for item in declarations) else "latent"
    return [item for item in declarations if item.role in (role, "input") or item.name in mappings]


def is_wide(declaration: Declaration, mapping: DataColumns | None) -> bool:
    """Whether several columns fill its last plate."""
    if mapping is None or declaration.type.shape or not declaration.plates:
        return False
    return len(mapping.columns) > 1 or not isinstance(mapping.columns[0], str)


def _cell_label(subscript: str) -> State:
    return subscript if "," in subscript else label_of(subscript)


@frozen
class _Found:
    positions: tuple[int, ...]
    labels: tuple[State, ...]
    spread: bool  # whether the columns make an axis


class Matcher:
    streamed = False  # whether the table is only the head of one too large to hold

    def __init__(self, program: Program, table: Table, ignored: str | None = None) -> None:
        self._program, self._mappings = program, column_mappings(program)
        self._wanted = [item for item in bindable(program, self._mappings) if item.name != ignored]
        self._ignored = ignored
        names = {item.name for item in self._wanted}
        for mapping in self._mappings.values():
            names.update(item if isinstance(item, str) else item[0] for item in mapping.columns)
        self.table = table.headed_by(names)
        self._rows: dict[tuple[str, ...], Placement] = {}
        self._taken = {*program.declarations, *program.plates}

    @cached_property
    def _cell_columns(self) -> dict[str, dict[int, str]]:
        groups: dict[str, dict[int, str]] = {}
        for position, header in enumerate(self.table.headers):
            if match := _CELL_HEADER.fullmatch(header):
                groups.setdefault(match[1], {})[position] = match[2]
        return groups

    def _mapped(self, mapping: DataColumns) -> _Found | None:
        table = self.table
        spans = [(item, item) if isinstance(item, str) else item for item in mapping.columns]
        places = {name: table.find(name) for span in spans for name in span}
        known = {name: position for name, position in places.items() if position is not None}
        if not known:
            return None
        if absent := [name for name in places if name not in known]:
            raise table.lacks(f"{absent[0]}, which {mapping.name} reads")
        positions: list[int] = []
        for first, last in spans:
            if known[first] > known[last]:
                raise DataError(
                    f"{table.name}: column {first} comes after {last}; swap them in {first}:{last}"
                )
            positions += [at for at in range(known[first], known[last] + 1) if table.headers[at]]
        written = {position: name for name, position in known.items()}
        labels = tuple(label_of(written.get(at, table.headers[at])) for at in positions)
        if len(set(labels)) < len(labels):
            raise DataError(f"{table.name}: {mapping.name} reads two columns of one name: {abridged(labels)}")
        return _Found(tuple(positions), labels, len(positions) > 1)

    def _find(self, name: str, arrays: bool = False) -> _Found | None:
        if name in self._mappings:
            return self._mapped(self._mappings[name]) or (self._cells(name) if arrays else None)
        position = self.table.find(name, self._taken)
        if position is not None:
            return _Found((position,), (), False)
        return self._cells(name) if arrays else None

    def _cells(self, name: str) -> _Found | None:
        groups = self._cell_columns
        group = groups.get(name) or next(
            (groups[stem] for stem in groups if stem not in self._taken and loosely(stem) == loosely(name)),
            None,
        )
        return _Found(tuple(group), tuple(map(_cell_label, group.values())), True) if group else None

    @cached_property
    def _found(self) -> dict[str, _Found]:
        found = {
            item.name: self._find(item.name, bool(item.type.shape or item.plates)) for item in self._wanted
        }
        return {name: columns for name, columns in found.items() if columns}

    def _key(self, plate: str) -> int | None:
        """The plate's own column, or else that of the one input that points into it."""
        if found := self._find(plate):
            if found.spread:
                raise DataError(f"the plate index {plate} reads one column, not {abridged(found.labels)}")
            return found.positions[0]
        size = self._program.plates[plate].size
        pointers = [
            self._found[item.name]
            for item in self._wanted
            if item.role == "input" and item.type.size == size and plate not in item.plates
            if item.name in self._found and isinstance(size, str)
        ]
        return pointers[0].positions[0] if len(pointers) == 1 and not pointers[0].spread else None

    def rows(self, plates: tuple[str, ...], repeats: bool = False) -> Placement:
        if plates not in self._rows:
            positions = [self._key(plate) for plate in plates]
            for plate, position in zip(plates, positions, strict=True):
                if position is None and (repeats or plate != plates[-1]):
                    advice = columns_advice(plate)
                    raise self.table.lacks(f"{plate} to say which element of that plate a row is for", advice)
            keys = tuple(None if position is None else self.table.column(position) for position in positions)
            self._rows[plates] = Placement(
                self.table.name, self.table.length, plates, keys, repeats, self.table.index
            )
        return self._rows[plates]

    def _row_plates(self, declaration: Declaration) -> tuple[str, ...]:
        """The plates that the rows run over; the columns, or the arrays in one, run over the rest."""
        found, plates, rank = self._found[declaration.name], declaration.plates, len(declaration.type.shape)
        if found.spread:
            if not plates and not rank:
                raise DataError(
                    f"{declaration.name} is one value, so it cannot read {abridged(found.labels)}"
                )
            return plates if rank else plates[:-1]
        spare = len(self.table.column(found.positions[0]).inner) - rank if len(plates) > 1 else 0
        return plates[: max(len(plates) - max(spare, 0), 1)]

    def has(self, name: str) -> bool:
        """Whether a variable or plate index has a column."""
        return self._find(name, arrays=True) is not None

    def entries(self) -> list[Entry]:
        """With a target to ignore, its column or its plates' keys alone may make the rows."""
        matched = [item for item in self._wanted if item.name in self._found]
        target = self._program.declarations.get(self._ignored or "")
        if not matched and not (
            target and (not self._wanted or any(map(self.has, (target.name, *target.plates))))
        ):
            raise self.misspelt() or self._nothing_matches()
        plates = {item.name: self._row_plates(item) for item in matched}
        keys = {self._key(plate) for plate in {plate for names in plates.values() for plate in names}}
        # In a table of the groups themselves, the column of an index input is only their key.
        real = {plates[item.name] for item in matched if self._found[item.name].positions[0] not in keys}
        if real and self._ignored is None:
            matched = [item for item in matched if item.role != "input" or plates[item.name] in real]
        levels = {plates[item.name] for item in matched}
        sizes = self._program.plates
        pointed = {(item.type.size, plates[item.name]) for item in matched if item.role == "input"}

        def repeats(level: tuple[str, ...]) -> bool:
            return any(set(level) < set(other) for other in levels) or any(
                len(level) == 1 and size == sizes[level[0]].size and other != level for size, other in pointed
            )

        return [
            self._entry(item, self.rows(plates[item.name], repeats(plates[item.name]))) for item in matched
        ]

    def _entry(self, declaration: Declaration, rows: Placement) -> Entry:
        found = self._found[declaration.name]
        columns = tuple(self.table.column(position) for position in found.positions)
        rank, left = len(declaration.type.shape), len(declaration.plates) - len(rows.plates)
        if found.spread and any(column.inner for column in columns):
            raise columns[0].fault(None, f"each of the columns of {declaration.name} must hold single values")
        if found.spread and rank > 1:
            return Entry(declaration, rows, self._matrix_axes(declaration, found.labels), columns)
        if found.spread or (found.labels and rank == 1 and not columns[0].inner):
            return Entry(declaration, rows, (Axis(len(columns), found.labels),), columns)
        if not rows.plates and rank and len(columns[0].inner) == rank - 1 and self._program.plates:
            # One vector, written downwards.
            axes = fitted_axes(declaration, 0, (rows.count, *columns[0].inner), columns[0])
            return Entry(declaration, Placement(rows.source, 1), axes, columns)
        return Entry(declaration, rows, fitted_axes(declaration, left, columns[0].inner, columns[0]), columns)

    def _matrix_axes(self, declaration: Declaration, headers: Sequence[State]) -> tuple[Axis, ...]:
        cells = [tuple(part.strip() for part in str(header).split(",")) for header in headers]
        axes = [tuple(dict.fromkeys(parts)) for parts in zip(*cells, strict=False)]
        if len(axes) != len(declaration.type.shape) or cells != list(product(*axes)):
            name = declaration.name
            raise DataError(
                f"{self.table.name}: {name} needs the columns {name}[0,0], {name}[0,1], … in order"
            )
        return tuple(Axis(len(axis), tuple(map(label_of, axis))) for axis in axes)

    def misspelt(self, given: Collection[str] = ()) -> DataError | None:
        """For a column that nothing reads, whose name is nearly that of something with no column and no other data."""
        table, program = self.table, self._program
        plates = {plate for name in self._found for plate in program.declarations[name].plates}
        names = [*(item.name for item in self._wanted), *sorted(plates), *filter(None, [self._ignored])]
        found = {name: self._found.get(name) or self._find(name) for name in names}
        used = {position for own in found.values() if own for position in own.positions}
        absent = [
            self.column_name(name)
            for name in names
            if not found[name] and name not in (*given, self._ignored)
        ]
        for position, header in enumerate(table.headers if absent else ()):
            spare = position not in used and header not in self._taken
            if spare and (name := next((name for name in absent if nearly(header, name)), None)):
                return DataError(
                    f"{table.name}: nothing reads the column {header}; did you mean {name}? "
                    "Rename it to that, or to something unlike it if it is not meant"
                )
        return None

    def _nothing_matches(self) -> DataError:
        if not self._wanted:
            return DataError(f"the model has no variable or input for {self.table.name} to bind")
        names = [self.column_name(item.name) for item in self._wanted]
        advice = columns_advice(self._wanted[0].name)
        return self.table.lacks(names[0] if len(names) == 1 else f"for any of {abridged(names)}", advice)

    def column_name(self, name: str) -> str:
        """The column that a declaration would read, for messages."""
        first = self._mappings[name].columns[0] if name in self._mappings else name
        return first if isinstance(first, str) else first[0]
