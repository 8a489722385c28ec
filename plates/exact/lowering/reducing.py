"""Evaluation of what is too wide to enumerate: a reduction over many finite unknowns becomes one axis of its own."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from plates.builtins.families.discrete import Bernoulli, Categorical
from plates.errors import PlatesError
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Frame
from plates.evaluation.elements.picks import Pick
from plates.evaluation.values import Value
from plates.exact.factors.factor import Factor, Ref
from plates.exact.factors.reductions import Reduction, Term, is_shared, packed, running_values
from plates.exact.lowering.operands import Cell, Irreducible, operands, reduction_of
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.exact.lowering.symbols import Opaque
from plates.language.program import Declaration, Reference
from plates.language.syntax import Call, Conditional, Expression, ListOf, Operation, Switch, Unary
from plates.language.trees import children
from plates.record.bounds import is_chance
from plates.record.node import plain, varies
from plates.runtime.arrays import Array

_OPERATIONS: dict[str, tuple[np.ufunc, float]] = {  # each with the number that changes nothing
    "sum": (np.add, 0.0),
    "prod": (np.multiply, 1.0),
    "max": (np.maximum, -np.inf),
    "min": (np.minimum, np.inf),
}
_FEW_STATES = 2**6  # joint states of all the terms, which are simply enumerated
_SMALL_TABLE = 2**10  # joint states of one instance's own terms, for which no chain is needed


class NotLinear(Exception):
    """A product that was taken for a chance is multiplied by itself, or is invalid at zero or one."""


class ReducingEvaluator(SymbolicEvaluator):
    """`reductions` gathers those of a whole lowering, so that equal ones are one variable."""

    reductions: dict[object, Reduction]
    chances = True  # whether a product that enters linearly may be taken for a chance
    tables_first = False  # whether a small table is better even then, as when its variables are maximised
    recorded_chances = False
    cell: Cell = ()
    _linear: Sequence[Expression] = ()  # of the expressions to be evaluated next, those that enter linearly

    def start(
        self, reductions: dict[object, Reduction], chances: bool, tables_first: bool
    ) -> ReducingEvaluator:
        self.reductions, self.chances, self.tables_first = reductions, chances, tables_first
        self._whole: dict[tuple[int, bool], Expression] = {}  # what was found not to be worth taking apart
        self._own = object()  # no other evaluation may share its chances
        return self

    def weighs(self, declaration: Declaration) -> None:
        laws = declaration.distributions
        if not declaration.type.shape and all(law.family in (Bernoulli(), Categorical()) for law in laws):
            self._linear = [law.arguments[0][1] for law in laws]

    def weighs_by(self, node: Expression) -> None:
        self._linear = [node]

    def value(self, node: Expression) -> Value:
        around = self._linear
        linear = self.chances and any(node is other for other in around)
        self._linear = ()
        try:
            if (found := self._reduced(node, linear)) is not None:
                return found
            self._linear = self._linear_parts(node) if linear else ()
            return super().value(node)
        finally:
            self._linear = around

    # Where a chance may stand.

    def _linear_parts(self, node: Expression) -> Sequence[Expression]:
        if isinstance(node, Operation) and set(node.operators) <= set("+-*/"):
            return [
                part
                for part, symbol in zip(node.operands, ("*", *node.operators), strict=True)
                if symbol != "/"
            ]
        if isinstance(node, Reference):
            return [value] if (value := self.environment.declarations[node.name].value) else []
        negated = isinstance(node, Unary) and node.operator == "-"
        return children(node) if negated or isinstance(node, Conditional | Switch | ListOf) else ()

    def _choose(self, node: Conditional | Switch, count: int) -> tuple[Value, list[int]]:
        around, self._linear = self._linear, ()
        try:
            return super()._choose(node, count)
        finally:
            self._linear = around

    def _chances_in(self, value: Value) -> set[int]:
        lengths = zip(self.axes, reversed(value.lead[:-1]), strict=False)
        return {
            id(r.variable) for r, length in lengths if length > 1 and getattr(r.variable, "random", False)
        }

    def binary(self, symbol: str, left: Value, right: Value) -> Value:
        chances = self._chances_in(left), self._chances_in(right)
        if (symbol == "*" and set.intersection(*chances)) or (
            any(chances) and not type(left) is type(right) is Value
        ):
            raise NotLinear
        return super().binary(symbol, left, right)

    def fault(self, where: Array, message: Callable[[], Exception]) -> None:
        if self._chances_in(Value(where)) and where.any():
            raise NotLinear
        super().fault(where, message)

    def _expand(self, name: str, pick: Pick) -> Value:
        value = super()._expand(name, pick)
        if self._chances_in(value):  # the next to read it may not be linear
            self._substituted.clear()
        return value

    # Taking a reduction apart.

    def _reduced(self, node: Expression, linear: bool) -> Value | None:
        function = node.name if isinstance(node, Call) else ""
        name, whole = reduction_of(node), node
        if isinstance(node, Call) and function == "mean" and reduction_of(node.arguments[0]) != "sum":
            name, whole = "sum", Call("sum", node.arguments)
        elif isinstance(node, Call) and function == "exp" and linear:
            name, whole = "sum", node.arguments[0]
        if not name or (id(node), linear) in self._whole or not self.separates(node):
            return None
        try:
            written = list(operands(self._apart(), whole, name))
            if sum(bool(cell) or self.separates(part) for part, cell in written) < 3:
                raise Irreducible
            if function == "exp":
                name, written = "prod", [(Call("exp", (part,)), cell) for part, cell in written]
            found = self._combined(name, written, linear and name == "prod")
        except (Irreducible, Opaque, PlatesError):  # evaluating it whole will explain any fault
            self._whole[id(node), linear] = node
            return None
        return Value(found.array / len(written)) if function == "mean" else found

    def _apart(self) -> ReducingEvaluator:
        """At the same elements, with no axes yet but that of a batch."""
        other = copy.copy(self)
        other.frame, other.active = Frame(self.frame.domain, self.frame.at, self.frame.count), None
        other.axes, other.faults = self.axes[: self._held_axes], []
        other._substituted, other.thresholds = {}, False
        return other

    def _combined(self, name: str, written: Sequence[tuple[Expression, Cell]], linear: bool) -> Value:
        (operation, neutral), count = _OPERATIONS[name], self.frame.count
        known, terms, symbolic, refs, integers = np.full(count, neutral), [], [], set[Ref](), name != "prod"
        recorded: list[Factor] = []
        for part, cell in written:
            apart = self._apart()
            apart.cell = cell or self.cell
            value = apart.value(part)
            fixed = type(value) is Value and not varies(value.array)
            fixed = fixed and (
                not self._held_axes or apart.shaped(value.array, value.rank).shape[-2 - value.rank] == 1
            )
            if not (fixed or cell or value.rank) and name == "sum":
                symbolic.append(part)
                continue
            if linear and self.recorded_chances and not (value.rank or apart.faults) and varies(value.array):
                recorded.append(apart.factor(value.array).trimmed())
                continue
            if value.rank or apart.faults or not fixed or not np.isfinite(plain(value.array)).all():
                raise Irreducible
            table = apart.factor(value.array).trimmed()
            term, constants = Term.of(table, neutral)
            known, integers = operation(known, constants), integers and table.log.dtype.kind in "biu"
            terms += [term] * bool(len(term.rows))
            refs.update(table.axes)
        if recorded:
            if (
                sum(bool(table.axes) for table in recorded) < 7
                or terms
                or not all(is_chance(table.log) for table in recorded)
            ):
                raise Irreducible
            return Value(known * self._axis(object(), list(map(Term.whole, recorded)), operation, ()))
        if not terms or (joint := math.prod(ref.size for ref in refs)) <= _FEW_STATES:
            raise Irreducible
        if name in ("max", "min"):  # as good as the infinite one, and it can be made an integer
            ends = np.concatenate([known[np.isfinite(known)], *(term.values.ravel() for term in terms)])
            neutral = float(ends.min() if name == "max" else ends.max())
        known, terms = known[:1] if is_shared(known) else known, packed(terms)
        states = math.prod(variable.size for term in terms for variable in term.variables)
        small = states <= _SMALL_TABLE
        if linear and all(term.values.min() >= 0 for term in terms) and not (small and self.tables_first):
            array = known * self._as_chance(terms)
        elif not small and (levels := running_values(operation, neutral, terms, count, min(states, joint))):
            array = operation(known, self._axis(None, terms, operation, levels))
        elif states < joint and states < 2**63 and self.budget.holds(states * count):
            array = reduce(operation, (self._enumerated(term, terms, neutral) for term in terms), known)
        else:
            raise Irreducible
        total = Value(array.astype(int) if integers and np.abs(array).max() < 2.0**53 else array)
        return reduce(lambda left, part: self.binary("+", left, self.value(part)), symbolic, total)

    def _enumerated(self, term: Term, terms: Sequence[Term], neutral: float) -> Array:
        """An instance that lacks this term reads the atoms of an earlier one again, to no effect."""
        count, first = self.frame.count, next(other for other in terms if other.variables == term.variables)
        atoms = np.zeros((len(term.atoms), count), np.intp)
        atoms[:, first.rows], atoms[:, term.rows] = first.atoms, term.atoms
        values = np.full((*term.values.shape[:-1], count), neutral)
        values[..., term.rows] = term.values
        at = [self._enumerate(ref, np.arange(ref.size)).array for ref in term._replace(atoms=atoms).axes]
        return np.asarray(values[(*at, np.arange(1 if is_shared(values) else count))])

    def _as_chance(self, terms: list[Term]) -> Array:
        """Each term is divided by its greatest value."""
        scale = np.ones(self.frame.count)
        for place, term in enumerate(terms):
            top = term.values.reshape(-1, len(term.rows)).max(axis=0)
            scale[term.rows] *= top
            terms[place] = term._replace(values=term.values / top)
        return np.asarray(scale * self._axis(self._own, terms, np.multiply, ()))

    def _axis(self, owner: object, terms: list[Term], operation: np.ufunc, levels: Sequence[Array]) -> Array:
        count, first = self.frame.count, next(own for term in terms for own in term.variables)
        if levels and all(len(t.rows) == count and is_shared(t.atoms) and is_shared(t.values) for t in terms):
            count, terms = 1, [term.at(np.zeros(1, np.intp)) for term in terms]
        states, origin = levels[-1] if levels else np.arange(2.0), first.origin or first.name
        made = Reduction(f"a total over {origin}", count, len(states), states, origin=origin)
        made.terms, made.operation, made.levels = terms, operation, levels
        contents = [
            (t.variables, t.rows.tobytes(), t.atoms.tobytes(), t.values.tobytes())
            for t in terms
            if not varies(t.values)
        ]
        variable = self.reductions.setdefault((owner, operation, count, states.tobytes(), *contents), made)
        self.environment.changeable_reads += 1
        return self._enumerate(Ref(variable, picks.everything(count)), states).array
