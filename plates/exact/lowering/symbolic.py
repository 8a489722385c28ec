"""Evaluation with unknowns: finite ones are enumerated along batch axes, continuous ones stay symbolic."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping, Sequence

import numpy as np

from plates.builtins.functions import Function
from plates.errors import NoExactRoute
from plates.evaluation import values
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Frame
from plates.evaluation.elements.picks import Pick
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.expressions import CellOf
from plates.evaluation.mentions import through_lets
from plates.evaluation.values import MIRRORED, Value
from plates.exact.factors.factor import Factor, Ref, Variable, origins
from plates.exact.factors.thresholds import Threshold, without_thresholds
from plates.exact.lowering import symbols
from plates.exact.lowering.symbols import Linear, Opaque, Scaled
from plates.language.program import Declaration
from plates.language.syntax import Expression
from plates.language.trees import walk
from plates.record.node import settled, varies
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget
from plates.runtime.frozen import frozen

_MOST_AXES = 40  # no table over more variables fits in memory, and numpy allows 64 axes
_MOST_SUBSTITUTIONS = 30  # `let`s expanded inside one another
_FEW_STATES = 8  # below this a threshold is not worth its own axis


@frozen(eq=False)
class StateFault:
    """Something wrong in some states of finite unknowns: an error only if they can occur."""

    where: Factor  # its log table is zero at those states and -inf elsewhere
    error: Exception


class Wide(Exception):
    """The enumerated variables have more joint states than the evaluator's `widest`."""


class Divisible(Exception):
    """A table over three unknowns or more has more cells than the evaluator's `most_whole`."""


class SymbolicEvaluator(Evaluator):
    """Enumerated variables are listed in `axes`, the one next to the instance axis first."""

    widest = most_whole = math.inf

    def __init__(
        self,
        environment: Environment,
        frame: Frame,
        variables: Mapping[str, Variable],
        batch: Variable | None,
        budget: Budget,
        uncertain: Collection[str] = (),
    ) -> None:
        super().__init__(environment, frame)
        self.variables, self.budget = variables, budget
        self.uncertain = uncertain  # the variables, and the `let`s computed from them
        self.axes: list[Ref] = [Ref(batch, 0)] if batch else []
        self.faults: list[StateFault] = []
        self.ruled_out: list[Array] = []  # log tables, which the symbolic factors of a branch leave out
        self.thresholds = True  # whether a comparison may become an axis of its own
        self._held_axes = len(self.axes)
        self._first_atoms: dict[Variable, int] = {}
        self._substituted: dict[tuple[str, object], Value] = {}
        self._depth = 0

    def weighs(self, declaration: Declaration) -> None:
        """Note that what is evaluated next is this variable's distribution."""

    def weighs_by(self, node: Expression) -> None:
        """Note that what is evaluated next is a factor's weight."""

    def is_uncertain(self, node: Expression) -> bool:
        if any(name in self.uncertain for name in self.environment.mentions(node)):
            return True
        return any(isinstance(part, CellOf) and part.name for part in walk(node))

    # From arrays to factors.

    def shaped(self, array: Array, rank: int = 0) -> Array:
        """An array with `rank` axes of its own, given exactly one axis for each enumerated variable."""
        ndim = len(self.axes) + 1 + rank
        return settled(array).reshape(((1,) * ndim + array.shape)[-ndim:])

    def factor(self, log: Array, label: str = "") -> Factor:
        """A table over every enumerated variable."""
        return Factor(self.frame.count, tuple(reversed(self.axes)), self.shaped(log), label=label)

    def fault(self, where: Array, message: Callable[[], Exception]) -> None:
        where = self.shaped(where if self.active is None else where & self.active)
        if where.any():
            if all(length == 1 for length in where.shape[: -1 - self._held_axes]):
                raise message()
            factor = self.factor(np.where(where, 0.0, -np.inf)).trimmed()
            self.faults.append(
                StateFault(without_thresholds(factor, self.budget, keep_instances=True), message())
            )

    def rule_out(self, where: Array) -> None:
        self.ruled_out.append(np.where(where if self.active is None else where & self.active, -np.inf, 0.0))

    def afford(self, operands: Sequence[Value], cells: float = 1) -> None:
        """Refuse to combine values whose enumerated axes together are too many."""
        if math.prod(operand.array.size for operand in operands) * cells > 2**16:
            lengths: dict[int, int] = {}
            for operand in operands:
                lengths.update((axis, n) for axis, n in enumerate(reversed(operand.lead)) if n > 1)
            used = [ref for axis, ref in enumerate(self.axes) if axis + 1 in lengths]
            if used:
                self.budget.afford(math.prod(map(float, lengths.values())) * cells, lambda: origins(used))

    # Operations.

    def separates(self, node: Expression) -> bool:
        held = self.environment.held
        return any(
            name in self.variables or self._unknowns_behind(name) or varies(held.get(name))
            for name in self.environment.mentions(node)
        )

    def numbers(self, node: Expression) -> Value:
        value = self.value(node)
        if type(value) is not Value:
            raise Opaque(value)
        return value

    def binary(self, symbol: str, left: Value, right: Value) -> Value:
        if self.thresholds and symbol in MIRRORED and type(left) is type(right) is Value:
            test = self._threshold(symbol, left, right) or self._threshold(MIRRORED[symbol], right, left)
            if test:
                return test
        cells = 1 if symbol == "@" else max(math.prod(left.shape), math.prod(right.shape))
        sides = [side for side in (left, right) if isinstance(side, Linear) and symbol in "*/@"]
        self.afford([left, right], cells * (1 + sum(ref.size for side in sides for ref in side.terms)))
        if type(left) is type(right) is Value:
            return super().binary(symbol, left, right)
        return symbols.binary(symbol, left, right)

    def _threshold(self, symbol: str, known: Value, rising: Value) -> Value | None:
        """`known < rising` and the like as an axis of its own, if `rising` grows with one shared variable."""
        if (
            known.rank
            or rising.rank
            or not known.known
            or known.lead[-1] == 1
            or rising.lead[-1] > 1
            or varies(rising.array)
        ):
            return None
        varying = [axis for axis, length in enumerate(reversed(rising.lead[:-1])) if length > 1]
        if len(varying) != 1 or varying[0] < self._held_axes:
            return None
        ref, levels = self.axes[varying[0]], np.ravel(settled(rising.array))
        if (
            len(levels) < _FEW_STATES
            or not isinstance(ref.pick, int)
            or not (levels[1:] >= levels[:-1]).all()
        ):
            return None
        cuts = np.searchsorted(levels, known.unbatched(), side="right" if symbol in ("<", ">=") else "left")
        return self._enumerate(
            Threshold(ref.variable, ref.pick, cuts), np.array([False, True]) ^ (">" in symbol)
        )

    def select(self, test: Value, then: Value, otherwise: Value) -> Value:
        self.afford([test, then, otherwise])
        if type(then) is type(otherwise) is Value:
            return super().select(test, then, otherwise)
        return symbols.select(test, then, otherwise)

    def stack(self, items: Sequence[Value]) -> Value:
        self.afford(items, len(items))
        return super().stack(items) if all(type(item) is Value for item in items) else symbols.stack(items)

    def subscript(self, base: Value, indices: Sequence[Value]) -> Value:
        if isinstance(base, Scaled):
            return symbols.subscript(base, indices)
        self.afford([base, *indices], math.prod(base.shape[len(indices) :]))
        return super().subscript(base, indices) if type(base) is Value else symbols.subscript(base, indices)

    def call(self, function: Function, arguments: Sequence[Value]) -> Value:
        if all(type(argument) is Value for argument in arguments):
            return super().call(function, arguments)
        return symbols.call(function, arguments)

    # Reading unknowns.

    def _unknowns_behind(self, name: str) -> Collection[str]:
        """Not empty if this is a `let` computed from unknowns."""
        return (name,) if name in self.uncertain else ()

    def read(self, name: str, pick: Pick) -> Value:
        variable = self.variables.get(name)
        if variable is None:
            return self._expand(name, pick) if self._unknowns_behind(name) else super().read(name, pick)
        self.environment.changeable_reads += 1
        if (
            variable.known is not None
            and variable.solution is None
            and self._by_element(variable, variable.known)[picks.as_index(pick)].all()
        ):
            return super().read(name, pick)
        if variable.prior:
            return self._conjugate(variable, Value(picks.as_array(pick)))
        return self._finite(variable, pick) if variable.finite else self._gaussian(variable, pick)

    def _expand(self, name: str, pick: Pick) -> Value:
        self.environment.changeable_reads += 1
        if self._depth > _MOST_SUBSTITUTIONS:
            unknown = [other for other in through_lets(self.bound.program, [name]) if other in self.variables]
            raise NoExactRoute(
                f"no exact answer: {name} depends on {', '.join(unknown[:8])} through too long a run of lets",
                tuple(unknown),
            )
        key = name, (pick.tobytes() if isinstance(pick, np.ndarray) else pick)
        if key in self._substituted:
            return self._substituted[key]
        if not self._depth and self.active is None:
            # Parents first, so that a long run of lets is not one deep recursion.
            for parent in self._scalar_lets_behind(name):
                self._depth = 1
                try:
                    self.read(parent, 0)
                finally:
                    self._depth = 0
        self._depth += 1
        try:
            value = self.substitute(name, pick)
        finally:
            self._depth -= 1
        if self.active is None:  # under a condition its faults were only partly checked
            self._substituted[key] = value
        return value

    def _scalar_lets_behind(self, name: str) -> list[str]:
        """Those outside all plates, if there are enough of them to matter."""
        program = self.bound.program
        lets = {
            other for other in through_lets(program, [name])[1:] if program.declarations[other].role == "let"
        }
        if len(lets) < _MOST_SUBSTITUTIONS:
            return []
        return [other for other in program.order if other in lets and not program.declarations[other].plates]

    def read_scattered(self, name: str, positions: Value) -> Value:
        variable = self.variables.get(name)
        if variable is None and not self._unknowns_behind(name):
            return super().read_scattered(name, positions)
        if variable and variable.prior:
            return self._conjugate(variable, positions)
        if positions.rank:
            if not positions.array.size:
                return Value(
                    np.zeros((1, *positions.shape, *self.bound.shape(name))),
                    positions.rank + len(self.bound.shape(name)),
                )
            if math.prod(positions.shape) > self.most_whole:
                raise Divisible
            if math.prod(positions.shape) > self.widest:
                raise Wide
            self.budget.afford(float(math.prod(positions.shape)) ** 2, lambda: (name,))
            slots = np.moveaxis(positions.array, -positions.rank, 0)
            return self.stack([self.read_scattered(name, Value(slot, positions.rank - 1)) for slot in slots])
        rows, labels = distinct_rows(positions.array)
        result = self.read(name, picks.simplest(rows[0]))
        for number, row in enumerate(rows[1:], 1):
            result = self.select(Value(labels == number), self.read(name, picks.simplest(row)), result)
        return result

    def _by_element(self, variable: Variable, array: Array) -> Array:
        return array.reshape(variable.count // variable.parts, -1)

    def _enumerate(self, ref: Ref, states: Array) -> Value:
        if ref not in self.axes:
            if len(self.axes) >= _MOST_AXES:
                self.budget.afford(
                    math.prod(max(float(axis.size), 2.0) for axis in self.axes), lambda: origins(self.axes)
                )
            self.axes.append(ref)
            own = self.axes[self._held_axes :]
            if len(own) > 2 and math.prod(axis.size for axis in own) * self.frame.count > self.most_whole:
                raise Divisible
            if len(self.axes) > 3 and math.prod(axis.size for axis in self.axes) > self.widest:
                raise Wide
        return Value(states.reshape((-1,) + (1,) * (self.axes.index(ref) + 1)))

    def _finite(self, variable: Variable, pick: Pick) -> Value:
        assert variable.states is not None
        shape = self.bound.shape(variable.name)
        if not shape:
            return self._enumerate(Ref(variable, pick), variable.states)
        first = picks.as_array(pick) * variable.parts
        cells = [
            self._enumerate(Ref(variable, picks.simplest(first + part)), variable.states)
            for part in range(variable.parts)
        ]
        stacked = self.stack(cells)
        return Value(stacked.array.reshape(stacked.lead + shape), len(shape))

    def _gaussian(self, variable: Variable, pick: Pick) -> Value:
        shape = self.bound.shape(variable.name)
        self.budget.afford(float(variable.size) ** 2, lambda: (variable.name,))
        offset, identity = np.zeros((1, variable.size)), np.eye(variable.size)[:, None]
        if variable.known is not None and variable.data is not None:
            known = variable.known[picks.as_index(pick)]
            if known.any():
                offset, identity = variable.data[picks.as_index(pick)], identity * ~known
        coefficient = Value(identity.reshape(identity.shape[:2] + shape), len(shape))
        terms = {Ref(variable, pick): coefficient}
        own = Linear(offset.reshape(offset.shape[:1] + shape), len(shape), terms)
        if variable.solution is None or (rows := variable.solution.rows[picks.as_index(pick)]).max() < 0:
            return own
        self.budget.afford(float(rows.size) * len(variable.solution.terms), lambda: (variable.name,))
        terms = {
            ref: Value(gains.T[:, rows].reshape(ref.size, len(rows), *shape), len(shape))
            for ref, gains in variable.solution.terms.items()
        }
        return symbols.binary("+", own, Linear(np.zeros((1, *shape)), len(shape), terms))

    def _conjugate(self, variable: Variable, positions: Value) -> Value:
        assert variable.prior is not None
        self.environment.changeable_reads += 1
        shape, rank = self.bound.shape(variable.name), variable.prior.rank
        cells, own = shape[: len(shape) - rank], shape[len(shape) - rank :]
        atoms = positions.array.reshape(positions.array.shape + (1,) * len(cells)).astype(np.intp)
        atoms = atoms * variable.parts + np.arange(variable.parts).reshape(cells)
        first = self._first_atoms.setdefault(variable, sum(other.count for other in self._first_atoms))
        total = positions.rank + len(shape)
        coefficient, codes = np.ones((1,) * (total + 1)), 2 * (atoms + first)
        if variable.known is not None and variable.data is not None:
            known = variable.known[atoms]
            coefficient = np.where(known.reshape(known.shape + (1,) * rank), variable.data[atoms], 1.0)
            codes = np.where(known, -1, codes)
        values.check_cells(codes.size, variable.name)
        return Scaled(coefficient, total, Value(codes, total - rank), {variable: first}, 1.0, own)


def distinct_rows(array: Array) -> tuple[list[Array], Array]:
    """The distinct runs along the last axis, and which of them stands at each place (with a last axis of one)."""
    numbers: dict[bytes, int] = {}
    rows: list[Array] = []
    labels = []
    for row in array.reshape(-1, array.shape[-1]):
        labels.append(numbers.setdefault(row.tobytes(), len(numbers)))
        if labels[-1] == len(rows):
            rows.append(row)
    return rows, np.reshape(labels, (*array.shape[:-1], 1))
