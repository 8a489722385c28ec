"""Evaluates an expression at every instance of a frame, for every draw of a batch, at once."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from plates.data.bound import Bound
from plates.errors import ModelError
from plates.evaluation import traps, values
from plates.evaluation.elements import picks, sweep
from plates.evaluation.elements.frame import Frame, Split, in_parts, whole_frame
from plates.evaluation.elements.picks import Pick
from plates.evaluation.environment import Environment
from plates.evaluation.expressions import CellOf, Expressions
from plates.evaluation.mentions import through_lets
from plates.evaluation.places import describe_place, source_text
from plates.evaluation.values import Value, constant
from plates.graph.pruning import stages
from plates.language import program as checked
from plates.language import syntax
from plates.language.syntax import Expression
from plates.record.arranging import placed
from plates.record.node import Unrecordable, possibly, surely, varies
from plates.runtime.caching import kept

_WIDE_ROW = 64  # cells of a row that is too long to copy for each instance
_WIDE_GATHER = 2**15  # cells copied, which cost as much as evaluating one more part


class Evaluator(Expressions):
    """Run it under `in_parts`, since a ragged axis makes it ask for a split."""

    # Indexing.

    def _span(self, node: syntax.Slice, length: int) -> Value:
        start = constant(0) if node.start is None else self._integers(node.start)
        stop = constant(length) if node.stop is None else self._integers(node.stop)
        width = max(self._shared(Value(stop.array - start.array)), 0)
        values.check_cells(width, "this slice")
        return Value(start.array[..., None] + np.arange(width), 1)

    def _index(self, node: syntax.Index) -> Value:
        whole = node.base
        if isinstance(whole, checked.Reference) and self._open_plates(whole):
            taken = node.indices[: self._open_plates(whole)]
            base = self._read_cells(whole, (*whole.indices, *taken))
            rest = node.indices[len(taken) :]
            kept = [syntax.Slice(None, None)] * (base.rank - len(self.bound.shape(whole.name)))
            return self._index_axes(node, base, (*kept, *rest)) if rest else base
        if isinstance(whole, checked.Reference):
            for size, subscript in zip(
                self.environment.declarations[whole.name].type.shape, node.indices, strict=False
            ):
                traps.refuse_bare_integer(self.bound, size, subscript)
        return self._index_axes(node, self.value(whole), node.indices)

    def _index_axes(self, node: Expression, base: Value, subscripts: Sequence[Expression]) -> Value:
        if len(subscripts) > base.rank:
            raise ModelError(
                f"{describe_place(node)}{source_text(node)} has more indices than the value has axes"
            )
        indices = []
        for subscript, length in zip(subscripts, base.shape, strict=False):
            index = (
                self._span(subscript, length)
                if isinstance(subscript, syntax.Slice)
                else self._integers(subscript)
            )
            if possibly(outside := (index.array < 0) | (index.array >= length)):
                self._index_fault(node, Value(outside, index.rank), f"can leave the range 0 to {length - 1}")
                index = Value(np.where(outside, 0, index.array), index.rank)
            indices.append(index)
        wide = self._is_wide(base.shape[: len(indices)], base.shape[len(indices) :])
        if wide and any(varies(index.array) for index in indices):
            raise Unrecordable("each instance would copy a long row")
        if (
            type(base) is Value
            and base.lead[-1] == 1
            and all(index.known and not index.rank for index in indices)
        ):
            if wide:
                rows = np.ravel_multi_index(
                    [index.unbatched() for index in indices], base.shape[: len(indices)]
                )
                if (rows != rows[0]).any():
                    raise Split(rows)
            if self.frame.count * math.prod(base.shape[len(indices) :]) >= _WIDE_GATHER:
                indices = [Value(picks.as_array(picks.simplest(index.unbatched()))) for index in indices]
        return self.subscript(base, indices)

    def _is_wide(self, rows: tuple[int, ...], row: tuple[int, ...]) -> bool:
        """Whether many instances pick among few long rows, and had better go row by row than each copy its own."""
        cells, count = math.prod(row), math.prod(rows)
        return (
            cells >= _WIDE_ROW
            and self.frame.count * cells >= _WIDE_GATHER * count
            and self.frame.count > 4 * count
        )

    # Reading declarations.

    def _open_plates(self, node: checked.Reference) -> int:
        return len(self.environment.declarations[node.name].plates) - len(node.indices)

    def _reference(self, node: checked.Reference) -> Value:
        return self._read_cells(node, node.indices)

    def _cell(self, node: CellOf) -> Value:
        self.environment.changeable_reads += 1
        found = node.numbers(self)
        return found if node.name is None else self.read(node.name, picks.simplest(found.array))

    def _read_cells(self, node: checked.Reference, subscripts: Sequence[Expression]) -> Value:
        declaration = self.environment.declarations[node.name]
        where = self.locate(node, subscripts)
        if declaration.role not in ("const", "input", "let"):
            self.environment.changeable_reads += 1
        if declaration.type.shape and self.environment.has(node.name):
            stored = self.environment.shape_of(node.name)
            wide = self._is_wide(stored[:1], stored[1:])
            if wide and isinstance(where, np.ndarray):
                raise Split(where)
            if wide and isinstance(where, Value) and varies(where.array):
                raise Unrecordable("each instance would copy a long row")
        return (
            self.read_scattered(node.name, where) if isinstance(where, Value) else self.read(node.name, where)
        )

    def locate(self, node: checked.Reference, subscripts: Sequence[Expression]) -> Pick | Value:
        """The elements that a reference names: a pick if there is just one for each instance."""
        plates = self.environment.declarations[node.name].plates
        if not plates:
            return 0
        if plates == self.frame.domain.plates and tuple(subscripts) == tuple(map(checked.PlateIndex, plates)):
            return self.frame.at
        return self._memoised(node, lambda: self._positions(node, plates, subscripts))

    def _positions(
        self, node: Expression, plates: tuple[str, ...], subscripts: Sequence[Expression]
    ) -> Pick | Value:
        if plates == self.frame.domain.plates and (run := self._lagged_run(subscripts)) is not None:
            return run
        indices: list[Value] = []
        for depth in range(len(plates)):
            subscript = subscripts[depth] if depth < len(subscripts) else syntax.Slice(None, None)
            if isinstance(subscript, syntax.Slice):
                indices.append(self._span(subscript, self._plate_length(node, plates[: depth + 1], indices)))
            elif (
                found := traps.ragged_index(self.bound, plates[: depth + 1], indices, subscript)
            ) is not None:
                indices.append(found)
            else:
                if not self.frame.domain.plates:  # inside a plate, `x[s, 0]` can only mean each one's first
                    traps.refuse_bare_ragged(self.bound, plates[: depth + 1], subscript)
                traps.refuse_bare_integer(
                    self.bound, self.bound.program.plates[plates[depth]].size, subscript
                )
                indices.append(self._integers(subscript))
        arrays, rank = values.outer(indices)
        domain = self.bound.domain(plates)
        if domain.shape and any(map(varies, arrays)):
            pairs = list(zip(arrays, domain.shape, strict=True))
            if all(surely((array >= 0) & (array < length)) for array, length in pairs):
                return Value(reduce(lambda flat, pair: flat * pair[1] + pair[0], pairs[1:], arrays[0]), rank)
        positions, outside = domain.locate(arrays)
        lengths = " by ".join(map(str, domain.shape)) if domain.shape else "ragged"
        self._index_fault(
            node, Value(outside, rank), f"can fall outside plate {', '.join(plates)} (size {lengths})"
        )
        where = Value(positions, rank)
        return picks.simplest(where.unbatched()) if where.known and not rank else where

    def _lagged_run(self, subscripts: Sequence[Expression]) -> range | None:
        """`x[t - k]` for a run of elements of the one plate t, without listing them."""
        at, plates = self.frame.at, self.frame.domain.plates
        match subscripts:
            case [syntax.Operation((checked.PlateIndex(plate), syntax.Number(int(lag))), ("-",))]:
                if (plate,) == plates and isinstance(at, range) and len(at) > 1 and 0 <= lag <= at.start:
                    return range(at.start - lag, at.stop - lag)
        return None

    def _plate_length(self, node: Expression, plates: tuple[str, ...], indices: list[Value]) -> int:
        domain = self.bound.domain(plates)
        if not isinstance(domain.length, np.ndarray):
            return domain.length
        assert domain.outer is not None
        arrays, rank = values.outer(indices)
        lengths = domain.length[domain.outer.locate(arrays)[0]]
        if rank and (lengths != lengths.flat[0]).any():
            raise ModelError(f"{describe_place(node)}{source_text(node)} is ragged, so it is not an array")
        return self._shared(constant(lengths.flat[0]) if rank else Value(lengths))

    def read(self, name: str, pick: Pick) -> Value:
        """One element for each instance."""
        declaration = self.environment.declarations[name]
        if declaration.value is not None and not self.environment.has(name):
            if declaration.plates and not is_recursive(self.bound, name):
                return self.substitute(name, pick)
            self._compute_whole(name)
        if isinstance(pick, np.ndarray) and name in self.environment.held:
            return self.read_scattered(name, Value(pick))
        return self._fetched(name, pick, 0)

    def substitute(self, name: str, pick: Pick) -> Value:
        """A `let`'s definition, evaluated at the elements picked."""
        declaration = self.environment.declarations[name]
        assert declaration.value is not None
        domain = self.bound.domain(declaration.plates)
        here = domain is self.frame.domain and pick is self.frame.at
        result = (self if here else self.at(Frame(domain, pick, self.frame.count))).value(declaration.value)
        shape = self.bound.shape(name) if result.rank < len(declaration.type.shape) else ()
        return self.binary("*", result, constant(np.ones(shape))) if shape else result

    def read_scattered(self, name: str, positions: Value) -> Value:
        """Elements at positions that have batch axes or axes of their own."""
        environment = self.environment
        if environment.declarations[name].value is not None and not environment.has(name):
            self._compute_whole(name)
        if name not in environment.held:
            return self._fetched(name, positions.array, positions.rank)
        environment.changeable_reads += 1
        array = environment.held[name]
        whole = Value(array[0][None] if len(array) == 1 else array[:, None], array.ndim - 1)
        return values.subscript(whole, [positions])

    def _fetched(self, name: str, positions: Pick, rank: int) -> Value:
        environment = self.environment
        environment.changeable_reads += name in environment.held
        array, absent = environment.fetch(name, positions)
        if absent is not None:
            environment.changeable_reads += 1
            self.fault(values.anywhere(absent, rank), lambda: self.bound.incomplete(name))
        return Value(array, rank + len(environment.shape_of(name)) - 1)

    def _compute_whole(self, name: str) -> None:
        """Hold every element of a computed declaration, and of those that it is computed from."""
        environment, program = self.environment, self.bound.program
        needed = {
            other
            for other in through_lets(program, [name])
            if program.declarations[other].value is not None and not environment.has(other)
        }
        for stage in stages(program, needed):
            compute_stage(environment, stage, define)


@kept
def is_recursive(bound: Bound, name: str) -> bool:
    return name in through_lets(
        bound.program, [parent.name for parent in bound.program.declarations[name].parents]
    )


def define(evaluator: Evaluator, name: str) -> Value:
    """The value of a computed declaration at the evaluator's own elements."""
    return evaluator.substitute(name, evaluator.frame.at)


def compute_stage(
    environment: Environment, stage: list[str], compute: Callable[[Evaluator, str], Value]
) -> None:
    """Fill in the held values of one stage of a sweep, wave by wave."""
    bound = environment.bound
    counts = {name: whole_frame(bound, environment.declarations[name].plates).count for name in stage}

    def allocate(name: str, batch: int, shape: tuple[int, ...], dtype: Any) -> None:
        values.check_cells(batch * counts[name] * np.prod(shape, dtype=float), f"the values of {name}")
        environment.held[name] = np.zeros((batch, counts[name], *shape), dtype)

    in_chain = bool(sweep.lagged_plates(bound.program, stage))
    for name in stage:
        if in_chain or not counts[name]:
            discrete = environment.declarations[name].type.discrete
            allocate(name, environment.batch, bound.shape(name), int if discrete else float)
    for name, frame in sweep.waves(bound, stage):
        for instances, value in in_parts(frame, lambda part: compute(Evaluator(environment, part), name)):  # noqa: B023
            batch = value.lead[-2] if len(value.lead) > 1 else 1
            array = value.array.reshape((batch, value.lead[-1], *value.shape))
            if not in_chain and picks.length(instances) == counts[name]:
                environment.held[name] = np.broadcast_to(array, (batch, counts[name], *value.shape))
                continue
            if name not in environment.held:
                allocate(name, max(batch, environment.batch), value.shape, array.dtype)
            stored: Any = environment.held[name]
            stored = stored.astype(np.result_type(stored.dtype, array.dtype), copy=False)
            if batch > len(stored):
                stored = np.repeat(stored, batch, axis=0)
            where = (slice(None), picks.as_index(picks.narrow(frame.at, instances)))
            environment.held[name] = placed(stored, where, array)
