"""Expressions that depend on one quantity only through its comparisons with fixed limits, or through its floor.

Such an expression is constant between the limits, so its law follows from the quantity's distribution function.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from plates.answers.distributions.laws import Finite, Law
from plates.builtins.functions import is_cellwise
from plates.data.bound import Bound
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator, is_recursive
from plates.evaluation.values import COMPARISONS, Value
from plates.language.program import PlateIndex, Reference
from plates.language.syntax import Call, Expression, Number, Operation, Unary
from plates.language.trees import with_children
from plates.methods.targets.elementwise import is_fixed
from plates.methods.targets.target import Target
from plates.runtime.arrays import Array

_TAIL = 1e-16  # the probability beyond the last whole number that a floor is given
_MOST_FLOORS, _MOST_LETS = 1_000, 30
_QUANTITY = Unary("-", Number(0))  # stands for the quantity, and is told by its identity


class _Unbinned(Exception):
    """A random variable is read other than through the one quantity."""


@dataclass
class Bins:
    quantity: Expression = _QUANTITY
    expression: Expression = _QUANTITY
    limits: list[Expression] = field(default_factory=list)
    floored: bool = False
    lets: int = 0  # that have been written out
    cellwise: bool = True  # whether the cells of an array are binned each on its own

    @staticmethod
    def of(bound: Bound, expression: Expression) -> Bins | None:
        bins = Bins()
        try:
            bins.expression = bins._restated(bound, expression)
        except _Unbinned:
            return None
        return None if bins.quantity is _QUANTITY else bins

    def _restated(self, bound: Bound, node: Expression) -> Expression:
        if is_fixed(bound, node):
            return node
        if isinstance(node, Reference):
            item = bound.program.declarations[node.name]
            if (
                item.random
                or not item.value
                or len(node.indices) < len(item.plates)
                or is_recursive(bound, item.name)
            ):
                raise _Unbinned
            self.lets += 1
            if self.lets > _MOST_LETS or not all(is_fixed(bound, index) for index in node.indices):
                raise _Unbinned
            return self._restated(bound, _at(item.value, dict(zip(item.plates, node.indices, strict=True))))
        before = replace(self, limits=[*self.limits])
        try:
            self.cellwise &= is_cellwise(node.name) if isinstance(node, Call) else _is_cellwise(node)
            return with_children(node, lambda part: self._restated(bound, part))
        except _Unbinned:
            vars(self).update(vars(before), lets=self.lets)
            if isinstance(node, Call) and node.name == "floor":
                self.floored = True
                return replace(node, arguments=(self._taken(node.arguments[0]),))
            if not isinstance(node, Operation) or node.operators[0] not in COMPARISONS:
                raise
        left, right = node.operands
        if not (is_fixed(bound, left) or is_fixed(bound, right)):
            left, right = Operation((left, right), ("-",)), Number(0)
        self.limits.append(left if is_fixed(bound, left) else right)
        return replace(
            node, operands=tuple(s if s is self.limits[-1] else self._taken(s) for s in (left, right))
        )

    def _taken(self, quantity: Expression) -> Expression:
        if self.quantity is not _QUANTITY and self.quantity != quantity:
            raise _Unbinned
        self.quantity = quantity
        return _QUANTITY

    @np.errstate(all="ignore")
    def regions(self, bound: Bound, target: Target, law: Law) -> tuple[Array, Array] | None:
        """The values and probabilities of each limit and each stretch between, as (regions, elements, *cells)."""
        if isinstance(law, Finite) and not law.numeric:
            return None
        shape, evaluator = law.mean().shape, _AtPoints(Environment(bound), target.frame)
        rank = len(shape) - 1
        if shape[0] not in (1, target.frame.count) or (rank and not self.cellwise):
            return None
        cuts: list[Array] = []
        for limit in map(evaluator.value, self.limits):
            each = limit.unbatched().reshape(limit.lead[-1], -1).T
            cuts += [Value(limit.unbatched(), limit.rank).padded(rank)] if rank else list(each)
        if self.floored:
            low, high = np.floor(law.quantile(_TAIL)), np.floor(law.quantile(1 - _TAIL))
            if not (high - low).max() < _MOST_FLOORS:
                return None
            cuts += [low + step for step in range(1, int((high - low).max()) + 1)] or [low]
        points = np.sort(np.broadcast_arrays(np.zeros(shape), *cuts)[1:], axis=0) * 1.0
        if points.shape[1:] != shape:
            return None
        before = np.nextafter(points, -np.inf)
        places, masses = (
            [before[0], np.nextafter(points[-1], np.inf)],
            [law.cdf(before[0]), law.survival(points[-1])],
        )
        for number, point in enumerate(points):  # the stretch up to each limit, then the limit itself
            start = np.maximum(before[number], points[number - 1]) if number else before[0]
            places += [before[number], point]
            masses += [law.between(points[number - 1] if number else start, start), law.between(start, point)]
        evaluator.points = Value(np.array(places), rank)
        found = evaluator.value(self.expression)
        weights = Value(np.array(masses), rank).padded(found.rank)
        values, weights = np.broadcast_arrays(
            found.array * 1.0, weights, np.zeros((target.frame.count, *found.shape))
        )[:2]
        return values, weights


class _AtPoints(Evaluator):
    points: Value

    def value(self, node: Expression) -> Value:
        if node is not _QUANTITY:
            return super().value(node)
        self.environment.changeable_reads += 1
        return self.points


def _is_cellwise(node: Expression) -> bool:
    return isinstance(node, Unary) or (isinstance(node, Operation) and "@" not in node.operators)


def _at(node: Expression, indices: Mapping[str, Expression]) -> Expression:
    """A `let`'s definition at one of its elements."""
    if isinstance(node, PlateIndex):
        return indices[node.name]
    return with_children(node, lambda part: _at(part, indices))
