"""Comparisons solved for one continuous variable: `a + 2 * z[n] > c` becomes `z[n] > (c - a) / 2`."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from plates.evaluation.mentions import mentioned
from plates.language.program import Declaration, PlateIndex, Program, Reference
from plates.language.syntax import Call, Conditional, Expression, Number, Operation, Switch, Unary
from plates.language.trees import with_children

Guards = tuple[tuple[Expression, bool], ...]  # the tests on the way to an expression, and their outcomes
_ORDERINGS = ("<", "<=", ">", ">=")


class Unsolved(Exception):
    """The variable is read other than by comparing it with a limit."""


def own_element(item: Declaration) -> Reference:
    return Reference(item.name, tuple(map(PlateIndex, item.plates)))


def applied(left: Expression, symbol: str, right: Expression) -> Operation:
    return Operation((left, right), (symbol,))


@dataclass
class Comparisons:
    """`above(limit)` gives what stands for `variable > limit`."""

    program: Program
    variable: Declaration
    above: Callable[[Expression], Expression]
    carriers: dict[str, Expression] = field(default_factory=dict)  # `let`s that read it uncompared

    def is_read_by(self, names: Collection[str]) -> bool:
        return self.variable.name in names or not self.carriers.keys().isdisjoint(names)

    def _reads(self, node: Expression) -> bool:
        return self.is_read_by(mentioned(node))

    def restated(self, node: Expression, guards: Guards = ()) -> Expression:
        """The same expression without the variable."""
        if not self._reads(node):
            return node

        def under(part: Expression, *tests: tuple[Expression, bool]) -> Expression:
            return self.restated(part, (*guards, *(own for own in tests if not self._reads(own[0]))))

        match node:
            case Reference() if self.is_read_by([node.name]):
                raise Unsolved
            case Switch() if any(self._reads(row.result) for row in node.rows):
                raise Unsolved
            case Conditional(test, then, otherwise):
                sides = under(then, (test, True)), under(otherwise, (test, False))
                return replace(node, test=under(test), then=sides[0], otherwise=sides[1])
            case Operation(operands, ("and" | "or" as symbol, *_)):
                tests = [(operand, symbol == "and") for operand in operands]
                return replace(node, operands=tuple(under(o, *tests[:k]) for k, o in enumerate(operands)))
            case Operation((left, right), (symbol,)) if symbol in (*_ORDERINGS, "=="):
                flipped = self._reads(right)
                side, limit = (right, left) if flipped else (left, right)
                try:
                    if symbol == "==":
                        return self._floor_equals(side, limit, guards)
                    exceeds = self._exceeds(side, limit, guards)
                    return exceeds if (">" in symbol) != flipped else Unary("not", exceeds)
                except Unsolved:
                    pass  # as in `(z[n] > 0) == y[n]`
        return with_children(node, under)

    def _floor_equals(self, side: Expression, limit: Expression, guards: Guards) -> Expression:
        match self._written_out(side):
            case Call("floor", (inner,)):
                low, high = (
                    self._exceeds(inner, end, guards) for end in (limit, applied(limit, "+", Number(1)))
                )
                return Operation(
                    (applied(Call("floor", (limit,)), "==", limit), low, Unary("not", high)), ("and",) * 2
                )
        raise Unsolved

    def _written_out(self, node: Expression) -> Expression:
        while isinstance(node, Reference) and node.name in self.carriers:
            if node != own_element(self.program.declarations[node.name]):
                raise Unsolved
            node = self.carriers[node.name]
        return node

    def _exceeds(self, side: Expression, limit: Expression, guards: Guards) -> Expression:
        """`side > limit`. The two are equal with probability zero."""
        if self._reads(limit):
            raise Unsolved
        match side := self._written_out(side):
            case Reference() if side == own_element(self.variable):
                for test, outcome in reversed(guards):  # the limit may be undefined where it is not used
                    limit = Conditional(test, *((limit, Number(0)) if outcome else (Number(0), limit)))
                return self.above(limit)
            case Unary("-", inner):
                return Unary("not", self._exceeds(inner, Unary("-", limit), guards))
            case Call("abs", (inner,)):
                return applied(
                    self._exceeds(inner, limit, guards), "or", self._exceeds(Unary("-", inner), limit, guards)
                )
            case Operation((*earlier, last), (*before, symbol)):
                first = Operation(tuple(earlier), tuple(before)) if before else earlier[0]
                return self._exceeds(*self._moved(first, symbol, last, limit), guards)
        raise Unsolved

    def _moved(
        self, first: Expression, symbol: str, last: Expression, limit: Expression
    ) -> tuple[Expression, Expression]:
        """The operand that reads the variable, and the limit with the other one taken over to its side."""
        if symbol in ("+", "*") and self._reads(last):
            first, last = last, first
        if symbol == "-" and self._reads(last):
            return Unary("-", last), applied(limit, "-", first)
        if symbol in ("+", "-") or (symbol in ("*", "/") and self._is_positive(last)):
            return first, applied(limit, {"+": "-", "-": "+", "*": "/", "/": "*"}[symbol], last)
        raise Unsolved

    def _is_positive(self, node: Expression) -> bool:
        if isinstance(node, Reference):
            return self.program.declarations[node.name].type.kind == "positive"
        return node.value > 0 if isinstance(node, Number) else isinstance(node, Call) and node.name == "exp"
