"""Binned values and expectations, from the exact laws of the quantities in them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

import numpy as np

from plates.answers.distributions.laws import Law
from plates.data.bound import Bound
from plates.errors import NoExactRoute
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.language.program import QueryTerm, Reference, Type
from plates.language.syntax import Call, Expression, Operation, Unary
from plates.methods.exact.bins import Bins
from plates.methods.exact.laws import law_of_points
from plates.methods.targets.elementwise import each_element, is_fixed, named_elements
from plates.methods.targets.target import Target, elementwise_target, variable_target
from plates.runtime.arrays import Array

LawOf = Callable[[Target], Law]


def _part(bound: Bound, whole: Target, expression: Expression) -> Target:
    """A piece of a target's expression, as a variable's own elements if it is just that."""
    if isinstance(expression, Reference) and bound.program.declarations[expression.name].type.kind == "index":
        return whole.with_expression(expression, Type("real"))  # it counts as its position, not its label
    if isinstance(expression, Reference) and whole.frame.domain.plates:
        declaration = bound.program.declarations[expression.name]
        if expression == each_element(declaration):
            return replace(whole, expression=expression, type=declaration.type, declaration=declaration)
    elif found := named_elements(bound, expression):
        return variable_target(bound, *found)
    return whole.with_expression(expression, Type("real"))


@np.errstate(all="ignore")
def _fixed_value(bound: Bound, target: Target, expression: Expression) -> Array:
    return Evaluator(Environment(bound), target.frame).value(expression).array


def _summed_expectation(bound: Bound, text: str, node: Expression, law_of: LawOf) -> Array | None:
    """Of a `sum` or `mean` over a plate, from each element's own, so that their joint is never needed."""
    if not isinstance(node, Call) or node.name not in ("sum", "mean"):
        return None
    means = _summed_expectation(bound, text, node.arguments[0], law_of)
    if means is None:
        each = elementwise_target(bound, QueryTerm(node.arguments[0], Type("real"), text))
        if each is None or not each.frame.count or each.frame.domain.shape is None:
            return None
        each = _part(bound, each, each.expression)
        means = expectation(bound, each, law_of).reshape(each.elements.shape)
    return np.asarray(getattr(np, node.name)(means, axis=0)) if means.ndim else means


def expectation(bound: Bound, target: Target, law_of: LawOf) -> Array:
    """(elements, *shape). A sum with no closed form may still have one for each term."""
    node = target.expression
    try:
        if (summed := _summed_expectation(bound, target.text, node, law_of)) is not None:
            return summed[None]
        return law_of(target).mean()
    except NoExactRoute:
        if target.type.shape:
            raise
        if isinstance(node, Unary) and node.operator == "-":
            return -expectation(bound, _part(bound, target, node.operand), law_of)
        if not isinstance(node, Operation):
            raise
        random = [operand for operand in node.operands if not is_fixed(bound, operand)]
        symbols = ("+", *node.operators)
        scaling = (
            len(random) == 1
            and set(node.operators) <= set("*/")
            and symbols[node.operands.index(random[0])] != "/"
        )
        if not (set(node.operators) <= set("+-") or scaling):
            raise
    means = [
        expectation(bound, _part(bound, target, operand), law_of)
        if operand in random
        else _fixed_value(bound, target, operand)
        for operand in node.operands
    ]
    operations = {"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide}
    return reduce(
        lambda total, term: operations[term[0]](total, term[1]),
        zip(node.operators, means[1:], strict=True),
        means[0],
    )


def probability(bound: Bound, target: Target, law_of: LawOf) -> Array:
    return np.asarray(np.clip(law_or_bins(bound, target, law_of).mean(), 0, 1))


def law_or_bins(bound: Bound, target: Target, law_of: LawOf) -> Law:
    """By enumeration, or for a target that only bins one quantity from that one's distribution function."""
    try:
        return law_of(target)
    except NoExactRoute:
        bins = Bins.of(bound, target.expression)
        if not bins or not (
            found := bins.regions(bound, target, law_of(_part(bound, target, bins.quantity)))
        ):
            raise
    return law_of_points(bound, target, *found)
