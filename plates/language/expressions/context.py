"""Resolves and types one expression."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce

import numpy as np

from plates import limits
from plates.language import syntax
from plates.language.diagnostics import Fault, listing, suggestion
from plates.language.expressions import choices, functions, indexing, ranges
from plates.language.expressions.constants import fold, fold_integer, literal
from plates.language.expressions.definitions import expanded, is_defined
from plates.language.expressions.ranges import Guard
from plates.language.expressions.scope import INT, REAL, TRUTH, Scope, Shape, Typed, shaped
from plates.language.expressions.states import not_a_state, refuse_named, resolve_state
from plates.language.printer import describe, table_as_switch
from plates.language.program import PlateIndex, Reference, SizeOf, Type
from plates.language.syntax import Expression, Name, Number, Numbers, Operation, Text
from plates.language.trees import walk
from plates.language.words import COMPARISONS


class Context:
    """The place where an expression stands: inside some plates, and under some conditions."""

    def __init__(self, scope: Scope, plates: tuple[str, ...] = ()) -> None:
        self.scope = scope
        self.plates = plates
        self.guards: list[Guard] = []
        self.provisional = False  # it has read a declaration whose type is not yet settled
        self.allows_missing = False

    def check(self, node: Expression, expected: Type | None = None, owner: Expression | None = None) -> Typed:
        """`expected` is the type whose states a bare name may mean, and `owner` is what has that type."""
        if expected is not None and (state := resolve_state(node, expected, self.scope, owner)):
            return Typed(state, shaped(expected, ()))
        match node:
            case Name():
                return self.name(node)
            case Number(value):
                self._refuse_missing(node, math.isnan(value))
                return Typed(node, INT if isinstance(value, int) else REAL)
            case Numbers(values):
                if expected is not None and expected.kind == "finite":
                    return self._states_in_bulk(node, expected, owner)
                self._refuse_missing(node, values.dtype.kind == "f" and bool(np.isnan(values).any()))
                return Typed(node, Type("real" if values.dtype.kind == "f" else "int", values.shape))
            case syntax.Index():
                return indexing.check_index(self, node, expected)
            case Operation(_, operators):
                if operators[0] in COMPARISONS:
                    return self._comparison(node)
                if operators[0] in ("and", "or"):
                    return self._logic(node)
                return self._membership(node) if operators[0] == "in" else self._arithmetic(node)
            case syntax.Unary("not", operand):
                test = self.condition(operand)
                return Typed(syntax.Unary("not", test.expression, span=node.span), test.type, test.assumed)
            case syntax.Unary(operator, operand):
                inner = self.number(operand)
                type_ = Type("int" if inner.type.discrete else "real", inner.type.shape)
                return Typed(syntax.Unary(operator, inner.expression, span=node.span), type_, inner.assumed)
            case syntax.ListOf():
                return self._list(node, expected, owner)
            case syntax.Conditional() | syntax.Switch():
                choice, branches = choices.check_choice(
                    self, node, lambda part: self.check(part, expected, owner)
                )
                return Typed(choice, *self.common_type(branches, node))
            case syntax.LiteralTable():
                return self.check(table_as_switch(node), expected, owner)
            case syntax.Call() if is_defined(node, self.scope.functions):
                return self.check(expanded(node, self.scope.functions), expected, owner)
            case syntax.Call():
                return functions.check_call(self, node)
            case syntax.Missing():
                self._refuse_missing(node, True)
                return Typed(Number(math.nan, span=node.span), shaped(expected or REAL, ()))
            case Text():
                hint = "a string names a state or a label: compare it with a variable, or declare the states"
                raise Fault(node, f"the string {describe(node)} has no meaning here", hint)
            case syntax.StateSet():
                raise Fault(
                    node, "a set of states is not a value", "write a list as [1, 2], a type after ':'"
                )
        raise Fault(node, f"'{describe(node)}' is not a value")

    def number(self, node: Expression, use: str = "in arithmetic") -> Typed:
        value = self.check(node)
        refuse_named(value, use)
        return value

    def condition(self, node: Expression) -> Typed:
        value = self.check(node)
        refuse_named(value, "as a condition")
        if not value.type.discrete and not value.assumed:
            raise Fault(
                node, f"{describe(node)} is a real number, not a condition", "compare it, as in x > 0"
            )
        return Typed(value.expression, shaped(TRUTH, value.type.shape), value.assumed)

    def name(self, node: Name) -> Typed:
        scope, name = self.scope, node.name
        declaration = scope.declarations.get(name)
        if declaration is not None:
            if declaration.role == "factor":
                raise Fault(
                    node, f"'{name}' is a factor, which has no value to use", "name the quantity with 'let'"
                )
            self.provisional |= name in scope.unchecked
            type_ = declaration.type
            if declaration.plates:
                type_ = shaped(
                    type_, (*(scope.plates[plate].size for plate in declaration.plates), *type_.shape)
                )
            return Typed(Reference(name, span=node.span), type_, declaration.assumed)
        if name in self.plates:
            return Typed(PlateIndex(name, span=node.span), Type("index", size=scope.plates[name].size))
        if name in scope.plates:
            hint = "name one element, as in z[0], or all of them with no index"
            hint = hint if scope.in_query else f"put this inside 'plate {name} in {scope.plates[name].size}'"
            raise Fault(node, f"the index '{name}' is used outside its plate", hint)
        if name in scope.sizes:
            if scope.is_ragged(name):
                raise Fault(node, f"the size '{name}' is ragged, so it needs an index", f"write {name}[…]")
            return Typed(SizeOf(name, span=node.span), INT)
        raise self._unknown(node)

    def _unknown(self, node: Name) -> Fault:
        declarations, name = self.scope.declarations, node.name
        owner = next((other for other, found in declarations.items() if name in found.type.states), None)
        if owner is not None:
            return Fault(node, f"'{name}' is a state of {owner}, not a value", f"write {owner} == {name}")
        names = [other for other, found in declarations.items() if not found.implicit]
        hint = suggestion(name, [*names, *self.plates, *self.scope.sizes])
        if self.scope.in_query:
            return Fault(
                node, f"the model has no '{name}'", hint or f"it declares {listing(names) or 'nothing'}"
            )
        return Fault(
            node, f"'{name}' is not declared", hint or f"declare it, as in 'const {name}' or 'param {name}'"
        )

    def _refuse_missing(self, node: Expression, missing: bool) -> None:
        if missing and not self.allows_missing:
            raise Fault(node, "'?' stands for a missing value only in data and evidence", "give a number")

    def _states_in_bulk(self, node: Numbers, expected: Type, owner: Expression | None) -> Typed:
        values = node.values.astype(float)
        self._refuse_missing(node, bool(np.isnan(values).any()))
        for value in np.unique(values[~np.isnan(values)]).tolist():
            state = resolve_state(Number(value, span=node.span), expected, self.scope, owner)
            if not isinstance(state, Number):
                raise not_a_state(node, value, expected.states, describe(owner) if owner else "this type")
            values[node.values == value] = state.value
        return Typed(literal(values, node.span, integer=True), shaped(expected, values.shape))

    def common_type(self, parts: Sequence[Typed], where: Expression) -> tuple[Type, bool]:
        """The type of a choice among these parts, and whether it is a guess."""
        known = [part for part in parts if not part.assumed] or parts
        types = list(dict.fromkeys(part.type for part in known))
        shape: Shape = ()
        for type_ in types:
            shape = self.scope.broadcast(shape, type_.shape, where, known[0].assumed)
        cells = {shaped(type_, shape) for type_ in types}
        if len(cells) == 1:
            return cells.pop(), known[0].assumed
        for part in known:
            refuse_named(part, "beside values of another type")
        return Type("int" if all(type_.discrete for type_ in types) else "real", shape), known[0].assumed

    def _list(self, node: syntax.ListOf, expected: Type | None, owner: Expression | None) -> Typed:
        items = [self.check(item, expected, owner) for item in node.items]
        if not items:
            return Typed(Numbers(np.zeros(0), span=node.span), Type("real", (0,)))
        shapes = [item for item in items if not item.assumed]
        for item in shapes[1:]:
            first, shape = shapes[0].type.shape, item.type.shape
            if not self.scope.same_shape(first, shape):
                shown = (
                    f"{self.scope.describe_shape(shape)}, but the first is {self.scope.describe_shape(first)}"
                )
                raise Fault(item.expression, f"this item is {shown}", "the items of a list have one shape")
        type_, assumed = self.common_type(items, node)
        if len(type_.shape) >= limits.axes:
            raise Fault(node, f"an array has at most {limits.axes} axes")
        result: Expression = syntax.ListOf(tuple(item.expression for item in items), span=node.span)
        if (values := fold(result, None)) is not None and (self.allows_missing or np.isfinite(values).all()):
            result = literal(values, node.span, type_.discrete)
        return Typed(result, shaped(type_, (len(items), *type_.shape)), assumed)

    def _arithmetic(self, node: Operation) -> Typed:
        operands = [self.number(written) for written in node.operands]
        shape, assumed = operands[0].type.shape, any(operand.assumed for operand in operands)
        for operator, operand in zip(node.operators, operands[1:], strict=True):
            if operator == "@":
                shape = self._product_shape(shape, operand.type.shape, node, assumed)
            else:
                shape = self.scope.broadcast(shape, operand.type.shape, node, assumed)
        whole = "/" not in node.operators and all(operand.type.discrete for operand in operands)
        if whole and node.operators == ("^",):
            exponent = fold_integer(operands[1].expression, self.scope)
            whole = exponent >= 0 if exponent is not None else operands[1].type.kind == "index"
        result = Operation(tuple(operand.expression for operand in operands), node.operators, span=node.span)
        return Typed(result, Type("int" if whole else "real", shape), assumed)

    def _product_shape(self, left: Shape, right: Shape, node: Operation, assumed: bool) -> Shape:
        if not left or not right or not self.scope.agree(left[-1], right[-2:][0]):
            if assumed:
                return ()
            shapes = f"{self.scope.describe_shape(left)} by {self.scope.describe_shape(right)}"
            hint = "the left's last size must be the right's first; try transpose(…)"
            raise Fault(node, f"'@' cannot multiply {shapes}", hint if left and right else "scale with '*'")
        batch = self.scope.broadcast(left[:-2], right[:-2], node, assumed)
        return (*batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))

    def _logic(self, node: Operation) -> Typed:
        operands, around = [], len(self.guards)
        for written in node.operands:
            operands.append(self.condition(written))
            self.guards.append(Guard(operands[-1].expression, node.operators[0] == "and"))
        del self.guards[around:]
        return self._truth(operands, node.operators, node)

    def _truth(self, operands: Sequence[Typed], operators: tuple[str, ...], node: Expression) -> Typed:
        assumed = any(operand.assumed for operand in operands)
        shapes = (operand.type.shape for operand in operands)
        shape = reduce(lambda first, second: self.scope.broadcast(first, second, node, assumed), shapes)
        result = Operation(tuple(operand.expression for operand in operands), operators, span=node.span)
        return Typed(result, shaped(TRUTH, shape), assumed)

    def _comparison(self, node: Operation) -> Typed:
        first, second = node.operands
        ordered = node.operators[0] not in ("==", "!=")
        swapped = self.is_literal(first) and not (isinstance(first, Name) and self.is_literal(second))
        subject = self.check(second if swapped else first)
        other = self.comparable(subject, first if swapped else second, ordered)
        for index, values in ((subject, other), (other, subject)):
            if isinstance(index.expression, PlateIndex):
                ranges.check_comparison(index.expression, [values.expression], ordered, self.scope)
        return self._truth([other, subject] if swapped else [subject, other], node.operators, node)

    def is_literal(self, node: Expression) -> bool:
        """Whether it can only be a number, a state or a label."""
        return isinstance(node, Text | Number) or (isinstance(node, Name) and not self.scope.knows(node.name))

    def comparable(self, subject: Typed, written: Expression, ordered: bool = False) -> Typed:
        """What `subject` is compared with: one of its states, or a value of a like type."""
        if isinstance(subject.expression, PlateIndex) and isinstance(written, Number):
            return self.check(written)  # a plate's index is a position, whatever its labels
        named = subject.type.named
        symbolic = self.is_literal(written) and not isinstance(written, Number)
        if subject.assumed and symbolic and not subject.type.has_states:
            return Typed(Number(0, span=written.span), INT, True)  # checked again once it has a type
        exact = named or symbolic or subject.type.kind == "index"
        exact = exact or (not ordered and isinstance(written, Name | Number | Numbers))
        other = self.check(written, subject.type if exact else None, subject.expression)
        if (named or other.type.named) and subject.type.states != other.type.states and not other.assumed:
            if not (named and other.type.named):
                refuse_named(subject if named else other, "in a comparison with a number")
            both = f"{describe(subject.expression)} and {describe(other.expression)}"
            raise Fault(
                written, f"{both} have different states", "give both the same states, in the same order"
            )
        if not ordered and isinstance(other.expression, Number):
            states, value = self.scope.states(subject.type), other.expression.value
            if subject.type.kind == "index" and states is not None and (value < 0 or value >= len(states)):
                raise not_a_state(written, value, states, describe(subject.expression))
        return other

    def _membership(self, node: Operation) -> Typed:
        written, members = node.operands
        if not isinstance(members, syntax.StateSet):
            raise Fault(members, "'in' needs a set of states", "write x in {a, b}")
        # Each member repeats the subject, so nesting would grow the tree exponentially.
        if any(isinstance(part, syntax.StateSet) for part in walk(written)):
            raise Fault(written, "the left side of 'in' cannot hold another 'in'", "name it with 'let'")
        subject = self.check(written)
        others = []
        for state in members.states:
            span = members.span
            member = Text(state, span=span) if isinstance(state, str) else Number(state, span=span)
            others.append(self.comparable(subject, member))
        if isinstance(subject.expression, PlateIndex):
            ranges.check_comparison(
                subject.expression, [other.expression for other in others], False, self.scope
            )
        tests = [self._truth([subject, other], ("==",), node) for other in others]
        return self._truth(tests, ("or",) * (len(tests) - 1), node) if len(tests) > 1 else tests[0]
