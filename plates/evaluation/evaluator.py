"""Evaluates an expression at every instance of a frame, for every draw of a batch, at once."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, Self, TypeVar

import numpy as np

from plates.arrays import Array
from plates.errors import DataError, ModelError
from plates.evaluation import picks, sweep, traps, values
from plates.evaluation.environment import Environment
from plates.evaluation.frame import Frame, Split, in_parts, whole_frame
from plates.evaluation.mentions import through_lets
from plates.evaluation.picks import Pick
from plates.evaluation.places import describe_place, source_text
from plates.evaluation.values import Value, constant
from plates.language import program as checked
from plates.language import syntax
from plates.language.syntax import Expression, Node
from plates.language.trees import walk

Result = TypeVar("Result")

_WIDE_ROW = 64  # cells of a row that is too long to copy for each instance
_WIDE_GATHER = 2**15  # cells copied, which cost as much as evaluating one more part


class Evaluator:
    """Run it under `in_parts`, since a ragged axis makes it ask for a split."""

    def __init__(self, environment: Environment, frame: Frame) -> None:
        self.environment = environment
        self.bound = environment.bound
        self.xp = environment.xp
        self.frame = frame
        self.active: Array | None = None  # where the conditions around the current expression hold

    def at(self, frame: Frame) -> Self:
        """The same evaluation, with each instance standing at another element."""
        moved = copy.copy(self)
        moved.frame = frame
        return moved

    def value(self, node: Expression) -> Value:
        result: Value = getattr(self, _HANDLERS[type(node)])(node)
        return result

    # Operations, which a subclass extends to its own kinds of value.

    def binary(self, symbol: str, left: Value, right: Value) -> Value:
        return values.binary(self.xp, symbol, left, right)

    def select(self, test: Value, then: Value, otherwise: Value) -> Value:
        return values.select(self.xp, test, then, otherwise)

    def stack(self, items: Sequence[Value]) -> Value:
        return values.stack(self.xp, items)

    def subscript(self, base: Value, indices: Sequence[Value]) -> Value:
        return values.subscript(self.xp, base, indices)

    def call(self, name: str, arguments: Sequence[Value]) -> Value:
        return values.call(self.xp, name, arguments)

    def numbers(self, node: Expression) -> Value:
        """A value that must be plain numbers: an index or a condition."""
        return self.value(node)

    def separates(self, node: Expression) -> bool:
        """Whether instances that take different branches of this choice must be evaluated apart."""
        return False

    def fault(self, where: Array, message: Callable[[], Exception]) -> None:
        """Report a fault, unless the conditions around it rule out every place where it occurs."""
        if isinstance(where, np.ndarray) and not isinstance(self.active, np.ndarray | None):
            return  # traced by JAX: the same model is checked where it runs under numpy
        if isinstance(where, np.ndarray) and (where if self.active is None else where & self.active).any():
            raise message()

    def rule_out(self, where: Array) -> None:
        """Note that a distribution's arguments are invalid here, so that its density is zero."""

    # Choices.

    def alternatives(
        self, node: syntax.Conditional | syntax.Switch
    ) -> Iterator[tuple[Value | None, Expression]]:
        """Each branch that some instance takes, with where it is taken (None if everywhere).

        While the caller holds a branch, `active` is narrowed to it.
        """
        results = [node.then, node.otherwise] if isinstance(node, syntax.Conditional) else None
        results = results or [row.result for row in node.rows]  # type: ignore[union-attr]
        choice, taken = self._memoised(node, lambda: self._choose(node, len(results)))
        if len(taken) == 1:
            yield None, results[taken[0]]
            return
        if choice.known and not choice.rank and self.separates(node):
            labels = choice.array if choice.array.ndim == 1 else choice.unbatched()
            raise Split(labels)
        around = self.active
        try:
            for number in taken:
                mask = Value(choice.array == number, choice.rank)
                somewhere = values.anywhere(mask.array, mask.rank)
                self.active = somewhere if around is None else around & somewhere
                yield mask, results[number]
        finally:
            self.active = around

    def _choose(self, node: syntax.Conditional | syntax.Switch, count: int) -> tuple[Value, list[int]]:
        """The number of the branch that each instance takes, and the numbers that occur."""
        if isinstance(node, syntax.Conditional):
            test = self.numbers(node.test)
            choice = Value(test.array == 0, test.rank)
        else:
            subjects = [self.numbers(subject) for subject in node.subjects]
            choice = constant(count)
            for number, row in reversed(list(enumerate(node.rows))):
                for subject, pattern in zip(node.subjects, row.patterns, strict=True):
                    traps.refuse_bare_state(self.bound, subject, pattern)
                tests = [
                    values.binary(self.xp, "==", subject, self.numbers(pattern))
                    for subject, pattern in zip(subjects, row.patterns, strict=True)
                    if pattern is not None
                ]
                match = reduce(lambda a, b: values.binary(self.xp, "and", a, b), tests, constant(True))
                choice = values.select(self.xp, match, constant(number), choice)
            uncovered = choice.array == count
            if not isinstance(uncovered, np.ndarray) or uncovered.any():
                self.environment.changeable_reads += 1  # whether this is a fault depends on `active`
                self.fault(
                    uncovered, lambda: ModelError(f"{describe_place(node)}no row of this switch matches")
                )
                choice = Value(self.xp.minimum(choice.array, count - 1), choice.rank)
        if not isinstance(choice.array, np.ndarray):
            return choice, list(range(count))
        return choice, np.flatnonzero(np.bincount(choice.array.ravel())).tolist() or [0]

    def _memoised(self, node: Node, compute: Callable[[], Result]) -> Result:
        """Compute once for each frame, if the result depends on nothing that can change."""
        key = id(node)
        if key in self.frame.memo:
            kept: Result = self.frame.memo[key][1]
            return kept
        before = self.environment.changeable_reads
        result = compute()
        if self.environment.changeable_reads == before:
            self.frame.memo[key] = node, result
        return result

    def _choice(self, node: syntax.Conditional | syntax.Switch) -> Value:
        branches = [(mask, self.value(result)) for mask, result in self.alternatives(node)]
        result = branches.pop()[1]
        for mask, value in reversed(branches):
            assert mask is not None
            result = self.select(mask, value, result)
        return result

    # Plain expressions.

    def _number(self, node: syntax.Number) -> Value:
        return constant(node.value if abs(node.value) < 2**63 else float(node.value))

    def _numbers(self, node: syntax.Numbers) -> Value:
        return constant(node.values)

    def _list(self, node: syntax.ListOf) -> Value:
        return self.stack([self.value(item) for item in node.items])

    def _unary(self, node: syntax.Unary) -> Value:
        if node.operator == "not":
            return self.binary("==", self.value(node.operand), constant(0))
        return self.binary("*", self.value(node.operand), constant(-1))

    def _operation(self, node: syntax.Operation) -> Value:
        result, around = self.value(node.operands[0]), self.active
        try:
            for symbol, operand in zip(node.operators, node.operands[1:], strict=True):
                if symbol in ("and", "or") and type(result) is Value and not result.rank:
                    undecided = (result.array != 0) == (symbol == "and")  # `t > 0 and z[t-1] == 1` is guarded
                    if isinstance(undecided, np.ndarray) and not undecided.any():
                        result = Value(result.array != 0)
                        continue
                    if result.known and not undecided.all() and self.separates(operand):
                        raise Split(Value(undecided).unbatched())
                    self.active = undecided if around is None else around & undecided
                right = self.value(operand)
                if symbol in values.COMPARISONS:
                    self._check_comparison(node.operands[0], operand, right)
                    self._check_comparison(operand, node.operands[0], result)
                result = self.binary(symbol, result, right)
        finally:
            self.active = around
        return result

    def _check_comparison(self, subject: Expression, other: Expression, value: Value) -> None:
        traps.refuse_bare_state(self.bound, subject, other)
        if (
            isinstance(subject, checked.PlateIndex)
            and type(value) is Value
            and isinstance(value.array, np.ndarray)
        ):
            environment = self.environment
            # Only when `value` holds all that the other side can be: not one draw, nor some of a plate.
            whole = not any(
                name in environment.held or environment.declarations[name].plates
                for name in environment.reads(other)
            )
            if whole and not any(isinstance(part, checked.PlateIndex) for part in walk(other)):
                traps.refuse_outside_plate(self.bound, subject.name, other, value.array)

    def _call(self, node: syntax.Call) -> Value:
        arguments = [self.value(argument) for argument in node.arguments]
        if node.name in ("zeros", "ones", "eye"):
            arguments = [constant(self._shared(size)) for size in arguments]
        elif node.name in ("mean", "min", "max") and arguments[0].shape[:1] == (0,):
            raise ModelError(
                f"{describe_place(node)}{source_text(node)} has nothing to take the {node.name} of"
            )
        return self.call(node.name, arguments)

    def _plate_index(self, node: checked.PlateIndex) -> Value:
        return Value(self.frame.coordinate(node.name))

    def _size(self, node: checked.SizeOf) -> Value:
        if not node.indices:
            size = self.bound.sizes.get(node.name)
            return constant(self.bound.size(node.name) if size is None else size)
        plate = next(plate for plate in self.bound.program.plates.values() if plate.size == node.name)
        self.bound.domain((*plate.within, plate.index))
        indices = [self._integers(index).array for index in node.indices]
        positions, _ = self.bound.domain(plate.within).locate(indices)
        lengths = np.broadcast_to(self.bound.sizes[node.name], self.bound.domain(plate.within).count)
        return Value(lengths[positions])

    def _label(self, node: checked.Label) -> Value:
        labels = self.bound.labels.get(node.size)
        texts = [str(label) for label in (range(self.bound.size(node.size)) if labels is None else labels)]
        if str(node.label) not in texts:
            known = ", ".join(texts[:8]) + (", …" if len(texts) > 8 else "")
            raise DataError(
                f'{describe_place(node)}{node.size} has no label "{node.label}"; its labels are {known}'
            )
        return constant(texts.index(str(node.label)))

    def _position(self, node: checked.Position) -> Value:
        operand = self.numbers(node.operand)
        return Value(position_among(self.xp, node.states, operand.array), operand.rank)

    # Indexing.

    def _integers(self, node: Expression) -> Value:
        value = self.numbers(node)
        if value.array.dtype == np.intp:
            return value
        whole = value.array.astype(int)
        if value.array.dtype.kind == "f":
            self._index_fault(node, Value(whole != value.array, value.rank), "is not always a whole number")
        return Value(whole, value.rank)

    def _index_fault(self, node: Expression, where: Value, problem: str) -> None:
        if isinstance(where.array, np.ndarray) and where.array.any():
            self.environment.changeable_reads += 1  # whether this is a fault depends on `active`
            somewhere = values.anywhere(where.array, where.rank)
            self.fault(somewhere, lambda: ModelError(f"{describe_place(node)}{source_text(node)} {problem}"))

    def _shared(self, value: Value) -> int:
        """A length, which must be the same for all instances."""
        if not value.known:
            raise ModelError("the length of an axis or a slice cannot depend on a random variable")
        lengths = value.unbatched()
        if (lengths != lengths[0]).any():
            raise Split(lengths)
        return int(lengths[0])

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
            if isinstance(index.array, np.ndarray):
                outside = (index.array < 0) | (index.array >= length)
                if outside.any():
                    self._index_fault(
                        node, Value(outside, index.rank), f"can leave the range 0 to {length - 1}"
                    )
                    index = Value(np.where(outside, 0, index.array), index.rank)
            indices.append(index)
        if (
            type(base) is Value
            and base.lead[-1] == 1
            and all(index.known and not index.rank for index in indices)
        ):
            if self._is_wide(base.shape[: len(indices)], base.shape[len(indices) :]):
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

    def _read_cells(self, node: checked.Reference, subscripts: Sequence[Expression]) -> Value:
        declaration = self.environment.declarations[node.name]
        where = self.locate(node, subscripts)
        if declaration.role not in ("const", "input", "let"):
            self.environment.changeable_reads += 1
        if isinstance(where, Value):
            return self.read_scattered(node.name, where)
        if isinstance(where, np.ndarray) and declaration.type.shape and self.environment.has(node.name):
            stored = (
                self.environment.held[node.name][0]
                if node.name in self.environment.held
                else self.bound.values[node.name].array
            )
            if self._is_wide(stored.shape[:1], stored.shape[1:]):
                raise Split(where)
        return self.read(node.name, where)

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
        if not all(isinstance(array, np.ndarray) for array in arrays):
            assert domain.shape is not None
            return Value(self.xp.ravel_multi_index(arrays, domain.shape, mode="clip"), rank)
        positions, outside = domain.locate(arrays)
        lengths = " by ".join(map(str, domain.shape)) if domain.shape else "ragged"
        self._index_fault(
            node, Value(outside, rank), f"can fall outside plate {', '.join(plates)} (size {lengths})"
        )
        where = Value(positions, rank)
        return picks.simplest(where.unbatched()) if where.known and not rank else where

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
            if declaration.plates and not self._is_recursive(name):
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
        return values.subscript(self.xp, whole, [positions])

    def _fetched(self, name: str, positions: Pick, rank: int) -> Value:
        environment = self.environment
        environment.changeable_reads += name in environment.held
        array, absent = environment.fetch(name, positions)
        stored = environment.held[name][0] if name in environment.held else self.bound.values[name].array
        if absent is not None:
            environment.changeable_reads += 1
            message = (
                f"{environment.declarations[name].role} {name} has no value at some elements that are needed"
            )
            self.fault(values.anywhere(absent, rank), lambda: DataError(message))
        return Value(array, rank + stored.ndim - 1)

    def _is_recursive(self, name: str) -> bool:
        key = ("recursive", name)
        if key not in self.bound.memo:
            parents = [parent.name for parent in self.environment.declarations[name].parents]
            self.bound.memo[key] = name in through_lets(self.bound.program, parents)
        return bool(self.bound.memo[key])

    def _compute_whole(self, name: str) -> None:
        """Hold every element of a computed declaration, and of those that it is computed from."""
        environment, program = self.environment, self.bound.program
        needed = {
            other
            for other in through_lets(program, [name])
            if program.declarations[other].value is not None and not environment.has(other)
        }
        for stage in sweep.stages(program, needed):
            compute_stage(environment, stage, define)


def define(evaluator: Evaluator, name: str) -> Value:
    """The value of a computed declaration at the evaluator's own elements."""
    return evaluator.substitute(name, evaluator.frame.at)


def compute_stage(
    environment: Environment, stage: list[str], compute: Callable[[Evaluator, str], Value]
) -> None:
    """Fill in the held values of one stage of a sweep, wave by wave."""
    bound, xp = environment.bound, environment.xp
    counts = {name: whole_frame(bound, environment.declarations[name].plates).count for name in stage}

    def allocate(name: str, batch: int, shape: tuple[int, ...], dtype: Any) -> None:
        values.check_cells(batch * counts[name] * np.prod(shape, dtype=float), f"the values of {name}")
        environment.held[name] = xp.zeros((batch, counts[name], *shape), dtype)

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
                environment.held[name] = xp.broadcast_to(array, (batch, counts[name], *value.shape))
                continue
            if name not in environment.held:
                allocate(name, max(batch, environment.batch), value.shape, array.dtype)
            stored: Any = environment.held[name]
            stored = stored.astype(np.result_type(stored.dtype, array.dtype), copy=False)
            if batch > len(stored):
                stored = xp.repeat(stored, batch, axis=0)
            where = (slice(None), picks.as_index(picks.narrow(frame.at, instances)))
            if xp is np:
                stored[where] = array
            environment.held[name] = stored if xp is np else stored.at[where].set(array)


def position_among(xp: Any, states: Sequence[int], array: Array) -> Array:
    """Where each value stands among integer states; one past the last if it is none of them."""
    ordered = np.argsort(states)
    slots = xp.minimum(xp.searchsorted(np.sort(states), array), len(states) - 1)
    positions: Array = xp.where(
        xp.asarray(np.sort(states))[slots] == array, xp.asarray(ordered)[slots], len(states)
    )
    return positions


_HANDLERS: dict[type, str] = {
    syntax.Number: "_number",
    syntax.Numbers: "_numbers",
    syntax.ListOf: "_list",
    syntax.Unary: "_unary",
    syntax.Operation: "_operation",
    syntax.Conditional: "_choice",
    syntax.Switch: "_choice",
    syntax.Index: "_index",
    syntax.Call: "_call",
    checked.Reference: "_reference",
    checked.PlateIndex: "_plate_index",
    checked.SizeOf: "_size",
    checked.Label: "_label",
    checked.Position: "_position",
}
