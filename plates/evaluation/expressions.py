"""Operators, functions and choices, evaluated at every instance of a frame."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any, Self, TypeVar

import numpy as np

from plates.builtins.functions import FUNCTIONS, Constructor, Function
from plates.errors import DataError, ModelError, Undefined
from plates.evaluation import traps, values
from plates.evaluation.elements.frame import Frame, Split
from plates.evaluation.environment import Environment
from plates.evaluation.places import describe_place, source_text
from plates.evaluation.values import Value, constant
from plates.language import program as checked
from plates.language import syntax
from plates.language.syntax import Expression, Node
from plates.language.trees import walk
from plates.record.node import formula, plain, possibly, varies
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

Result = TypeVar("Result")


@frozen(eq=False)
class CellOf(Expression):
    """Of an array, the one cell that is being worked on."""

    numbers: Callable[[Any], Value]  # given the evaluator
    name: str | None = None  # of an unknown, among whose elements the numbers are positions


def _rounds_to_one(left: Array, right: Array) -> bool:
    """Whether their difference is `1 - p`, for a known `p` so small that most of its digits would be lost."""
    known = type(left) is type(right) is np.ndarray and left.size == 1
    return known and left.item() == 1 and bool(((right > 0) & (right < 1e-8)).any())


def _require_fitting(node: Expression, left: tuple[int, ...], symbol: str, right: tuple[int, ...]) -> None:
    """The checker cannot compare lengths that come from the data."""
    if symbol == "@":
        fit = left[-1] == right[-min(len(right), 2)]
    else:
        fit = all(
            one == other or 1 in (one, other) for one, other in zip(left[::-1], right[::-1], strict=False)
        )
    if not fit:
        raise ModelError(
            f"{describe_place(node)}the shapes {list(left)} and {list(right)} in {source_text(node)} do not fit"
        )


class Expressions:
    """All of evaluation but indexing and reading declarations, which `Evaluator` adds."""

    def __init__(self, environment: Environment, frame: Frame) -> None:
        self.environment = environment
        self.bound = environment.bound
        self.frame = frame
        self.active: Array | None = None  # where the conditions around the current expression hold
        self.refuses_undefined = environment.strict  # rather than taking such a comparison to be false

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
        if symbol == "-" and _rounds_to_one(left.array, right.array):
            right = self._remembering(right)
        return values.binary(symbol, self._remembering(left) if symbol == "^" else left, right)

    def select(self, test: Value, then: Value, otherwise: Value) -> Value:
        return values.select(test, then, otherwise)

    def stack(self, items: Sequence[Value]) -> Value:
        return values.stack(items)

    def subscript(self, base: Value, indices: Sequence[Value]) -> Value:
        return values.subscript(base, indices)

    def call(self, function: Function, arguments: Sequence[Value]) -> Value:
        plainly = function.linear or function.kind == "same"
        return values.call(
            function, arguments if plainly else [self._remembering(item) for item in arguments]
        )

    def _remembering(self, value: Value) -> Value:
        return Value(formula(value.array), value.rank) if self.environment.formulas else value

    def numbers(self, node: Expression) -> Value:
        """A value that must be plain numbers: an index or a condition."""
        return self.value(node)

    def separates(self, node: Expression) -> bool:
        """Whether instances that take different branches of this choice must be evaluated apart."""
        return False

    def fault(self, where: Array, message: Callable[[], Exception]) -> None:
        """Report a fault, unless the conditions around it rule out every place where it occurs."""
        if (where if self.active is None else where & self.active).any():
            raise message()

    def doubt(self, where: Array) -> None:
        """Note that there may be a fault here, which depends on the inputs of a record."""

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
                    values.binary("==", subject, self.numbers(pattern))
                    for subject, pattern in zip(subjects, row.patterns, strict=True)
                    if pattern is not None
                ]
                match = reduce(lambda a, b: values.binary("and", a, b), tests, constant(True))
                choice = values.select(match, constant(number), choice)
            uncovered = choice.array == count
            if varies(uncovered):  # the checker has seen that every state is covered
                self.doubt(uncovered)
                choice = Value(np.minimum(choice.array, count - 1), choice.rank)
            elif uncovered.any():
                self.environment.changeable_reads += 1  # whether this is a fault depends on `active`
                self.fault(
                    uncovered, lambda: ModelError(f"{describe_place(node)}no row of this switch matches")
                )
                choice = Value(np.minimum(choice.array, count - 1), choice.rank)
        if varies(choice.array):
            return choice, list(range(count))
        if choice.array.dtype == bool and choice.array.size:
            return choice, [0] * (not choice.array.all()) + [1] * bool(choice.array.any())
        return choice, np.flatnonzero(np.bincount(choice.array.ravel())).tolist() or [0]

    def _memoised(self, node: Node, compute: Callable[[], Result]) -> Result:
        """Compute once for each frame, if the result depends on nothing that can change."""
        key = id(node)
        if key in self.frame.fixed:
            kept: Result = self.frame.fixed[key][1]
            return kept
        before = self.environment.changeable_reads
        result = compute()
        if self.environment.changeable_reads == before:
            self.frame.fixed[key] = node, result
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
                    if not possibly(undecided):
                        result = Value(result.array != 0)
                        continue
                    if result.known and self.separates(operand):
                        if not undecided.all():
                            raise Split(Value(undecided).unbatched())
                        result = constant(symbol == "and")  # so that the instances may still share one table
                    self.active = undecided if around is None else around & undecided
                right = self.value(operand)
                if symbol in values.COMPARISONS:
                    self._check_comparison(node.operands[0], operand, right)
                    self._check_comparison(operand, node.operands[0], result)
                    self._require_defined(node.operands[0], result)
                    self._require_defined(operand, right)
                if result.rank and right.rank:
                    _require_fitting(node, result.shape, symbol, right.shape)
                result = self.binary(symbol, result, right)
        finally:
            self.active = around
        return result

    def _require_defined(self, node: Expression, value: Value) -> None:
        if not self.refuses_undefined or value.array.dtype.kind != "f":
            return
        if varies(value.array):
            self.doubt(value.array != value.array)  # a record takes `isnan` to be false
            return
        guarded = value.rank and self.active is not None  # cell by cell, which `active` does not record
        if not guarded and (undefined := np.isnan(plain(value.array))).any():
            self.environment.changeable_reads += 1  # whether this is a fault depends on `active`
            text = f"{describe_place(node)}{source_text(node)}"
            self.fault(
                values.anywhere(undefined, value.rank),
                lambda: Undefined(
                    f"{text} is undefined for some values that its variables can take, so it cannot be "
                    "compared: rule them out first, as in x > 0 and log(x) < 1"
                ),
            )

    def _check_comparison(self, subject: Expression, other: Expression, value: Value) -> None:
        traps.refuse_bare_state(self.bound, subject, other)
        if isinstance(subject, checked.PlateIndex) and type(value) is Value and not varies(value.array):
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
        function = FUNCTIONS[node.name]
        if isinstance(function, Constructor):
            shape = tuple(map(self._shared, arguments)) * function.repeats
            values.check_cells(np.prod(shape, dtype=float), f"{node.name}(…)")
            return constant(function.make(shape))
        if not function.empty and arguments[0].shape[:1] == (0,):
            raise ModelError(
                f"{describe_place(node)}{source_text(node)} has nothing to take the {node.name} of"
            )
        return self.call(function, arguments)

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
        return Value(values.position_among(node.states, operand.array), operand.rank)

    # Whole numbers.

    def _integers(self, node: Expression) -> Value:
        value = self.numbers(node)
        if value.array.dtype == np.intp:
            return value
        with np.errstate(invalid="ignore"):  # what no integer can hold is reported below
            whole = value.array.astype(int)
        if value.array.dtype.kind == "f":
            self._index_fault(node, Value(whole != value.array, value.rank), "is not always a whole number")
            if varies(whole):  # compiled code keeps a NaN, which is neither inside nor outside a range
                whole = np.where(whole != value.array, 0, whole)
        return Value(whole, value.rank)

    def _index_fault(self, node: Expression, where: Value, problem: str) -> None:
        if possibly(where.array):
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
    CellOf: "_cell",
}
