"""What a model reads of a whole plate, such as `mean(x)` or its size, keeps the value it had in training."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace

import numpy as np

from plates.builtins.functions import FUNCTIONS
from plates.data.bound import Bound
from plates.errors import DataError, QueryError
from plates.evaluation.mentions import sources
from plates.evaluation.places import describe_place, source_text
from plates.evaluation.problem import Problem
from plates.graph.compile import shared_graph
from plates.language.program import Plate, PlateIndex, Reference, Size, SizeOf
from plates.language.syntax import Call, Expression, Index, Number, Numbers, Operation, Slice
from plates.language.trees import walk, with_children
from plates.language.words import COMPARISONS
from plates.methods.targets.elementwise import outside_plates

_WHOLE = Slice(None, None)


def as_trained(old: Bound, new: Bound, replaced: Collection[str], target: str) -> Bound:
    """`new` has elements after those of `old` or, along the `replaced` sizes, in place of them."""
    program, pin = new.program, _Pinning(old, new, replaced, target)
    changed, grown = {}, grown_axes(old, new)
    for item in Problem(new, shared_graph(program)).relevant([target]):
        if grown.intersection(item.type.shape):  # it is over all the rows
            continue
        parts = [part and pin(part) for part in (item.distribution, item.value)]
        if parts != [item.distribution, item.value]:
            changed[item.name] = replace(item, distribution=parts[0], value=parts[1])
    if not changed:
        return new
    return replace(new, program=replace(program, declarations={**program.declarations, **changed}))


def grown_axes(old: Bound, new: Bound) -> set[Size]:
    """The sizes of random arrays that have a cell for each row, old or new."""
    axes = {size for item in new.program.declarations.values() if item.random for size in item.type.shape}
    return {
        size for size in old.sizes if size in axes and not np.array_equal(old.sizes[size], new.sizes[size])
    }


class _Pinning:
    def __init__(self, old: Bound, new: Bound, replaced: Collection[str], target: str) -> None:
        self._old, self._new, self._replaced, self._program = old, new, replaced, new.program
        self._plates = {plate.size: plate for plate in self._program.plates.values()}
        self._rows = self._program.plates[self._program.declarations[target].plates[0]].size

    def __call__(self, node: Expression, places: bool = False) -> Expression:
        """`places` says that the node is part of a subscript or a comparison, as in `t == T - 1`."""
        if (summary := self._summary(node)) is not None:
            return summary
        base, further = (node.base, node.indices) if isinstance(node, Index) else (node, ())
        if isinstance(base, Reference):
            return self._read(node, base, further)
        if isinstance(node, SizeOf) and node.name in self._replaced:
            own = places or node.indices or node.name not in self._old.sizes
            return node if own else Number(self._old.size(node.name))
        if isinstance(node, SizeOf) and node.name in self._plates:
            return self._length(node, self._plates[node.name], node.indices) or node
        places = places or (isinstance(node, Operation) and node.operators[0] in COMPARISONS)
        pinned = with_children(node, lambda child: self(child, places))
        if isinstance(pinned, Index) and pinned.base != base and not self._replaced:
            picked = (
                self._program.plates[part.name].size for part in further if isinstance(part, PlateIndex)
            )
            if self._rows in picked:
                raise QueryError(
                    f"{describe_place(node)}{source_text(node)} picks from an array over the old rows, which has no "
                    "place for new ones: index each name instead, as in x[n] - mean(x)"
                )
        return pinned

    def _summary(self, node: Expression) -> Expression | None:
        """A new sequence leaves out the old data, so a summary of that is written in as numbers."""
        reduces = isinstance(node, Call) and len(node.arguments) == 1
        reduces = reduces and isinstance(node, Call) and getattr(FUNCTIONS[node.name], "reduces", False)
        if not self._replaced or not (reduces or (isinstance(node, Operation) and "@" in node.operators)):
            return None
        read = [self._program.declarations[name] for name in sources(self._program, [node])]
        sizes = {self._program.plates[plate].size for item in read for plate in item.plates}
        if sizes.intersection(self._replaced) and not any(
            isinstance(part, PlateIndex) for part in walk(node)
        ):
            with suppress(DataError, QueryError):  # what has no data is the new sequence's own
                return Numbers(np.asarray(outside_plates(self._old).value(node).unbatched()[0]))
        return None

    def _read(self, node: Expression, base: Reference, further: tuple[Expression, ...]) -> Expression:
        """With every open end along a plate that has grown closed at its old length."""
        plates = [self._program.plates[name] for name in self._program.declarations[base.name].plates]
        written = [self(index, places=True) for index in (*base.indices, *further)]
        indices = written + [_WHOLE] * (len(plates) - len(written))
        for depth, (plate, index) in enumerate(zip(plates, indices, strict=False)):
            if plate.size in self._replaced:
                continue
            if not any(isinstance(part, PlateIndex | Reference) for part in walk(index)):
                self._require_trained(node, plate)
            if isinstance(index, Slice) and index.stop is None:
                around = [
                    own for own, outer in zip(indices, plates, strict=False) if outer.index in plate.within
                ]
                if not any(isinstance(own, Slice) for own in around):
                    indices[depth] = replace(index, stop=self._length(node, plate, tuple(around)))
        while len(indices) > len(written) and indices[-1] == _WHOLE:
            indices.pop()
        count = len(base.indices)
        base = replace(base, indices=tuple(indices[:count]))
        return Index(base, tuple(indices[count:]), span=node.span) if indices[count:] else base

    def _require_trained(self, node: Expression, plate: Plate) -> None:
        named = isinstance(plate.size, str)
        if named and plate.size == self._rows and not np.any(self._old.sizes.get(str(plate.size), 0)):
            raise DataError(
                f"{describe_place(node)}{source_text(node)} is about the rows that the model was trained on, "
                "but it has none: give it that data, or write the number in"
            )

    def _length(self, node: Expression, plate: Plate, around: tuple[Expression, ...]) -> Expression | None:
        """A plate's old length, if it has grown. A ragged one keeps its new length where it had no elements."""
        before, now = (side.sizes.get(str(plate.size)) for side in (self._old, self._new))
        self._require_trained(node, plate)
        if before is None or now is None or np.array_equal(before, now):
            return None
        if not plate.within:
            return Number(int(before))
        old, new = self._old.domain(plate.within), self._new.domain(plate.within)
        places = [new.coordinate(name) for name in plate.within]
        at, outside = old.locate(places)
        kept = np.where(outside, 0, np.broadcast_to(before, old.count)[at])
        table = np.zeros([int(place.max()) + 1 for place in places], int)
        table[tuple(places)] = np.where(kept > 0, kept, now)
        return Index(Numbers(table), around)
