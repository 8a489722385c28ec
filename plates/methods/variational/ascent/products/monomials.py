"""A lowering in which Gaussian unknowns may be multiplied together, as in `u[i] @ v[j]`.

The products of cells that an expression needs are the cells of one more variable, in which it is then linear.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from plates.evaluation import values
from plates.evaluation.elements import picks
from plates.evaluation.values import Value
from plates.exact.factors.factor import Ref, Variable
from plates.exact.lowering import symbols
from plates.exact.lowering.lowering import Lowering
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.exact.lowering.symbols import Linear, Opaque, filled, lifted, plain
from plates.record.node import varies

Monomial: TypeAlias = tuple[tuple[Ref, int], ...]  # the cells that are multiplied


@dataclass(eq=False)
class Products(Variable):
    monomials: tuple[Monomial, ...] = ()


def monomials_of(ref: Ref) -> tuple[Monomial, ...]:
    """One for each of its variable's cells."""
    if isinstance(ref.variable, Products):
        return ref.variable.monomials
    return tuple(((ref, cell),) for cell in range(ref.size))


def _by_cell(term: Value) -> list[Value]:
    return [Value(own, term.rank) for own in np.moveaxis(term.array, len(term.lead) - 2, 0)]


class ProductEvaluator(SymbolicEvaluator):
    def binary(self, symbol: str, left: Value, right: Value) -> Value:
        if not (isinstance(left, Linear) and isinstance(right, Linear) and symbol in ("*", "@")):
            return super().binary(symbol, left, right)
        if any(varies(term.array) for side in (left, right) for term in side.terms.values()):
            raise Opaque(left, right)
        found: dict[Monomial, Value] = {}
        for first_ref, first_term in left.terms.items():
            for first, coefficient in zip(monomials_of(first_ref), _by_cell(first_term), strict=True):
                for ref, term in right.terms.items():
                    product = values.binary(symbol, lifted(coefficient), term)
                    for second, own in zip(monomials_of(ref), _by_cell(product), strict=True):
                        if own.array.any():
                            found[first + second] = own
        without_offset = symbols.binary("-", left, plain(left))
        by_left_offset = symbols.binary(symbol, plain(left), right)
        linear = symbols.binary("+", by_left_offset, symbols.binary(symbol, without_offset, plain(right)))
        if not found:
            return linear
        assert isinstance(linear, Linear)
        arrays = np.broadcast_arrays(*(filled(own, linear.shape).array for own in found.values()))
        term = Value(np.stack(arrays, axis=-2 - linear.rank), linear.rank)
        products = Products("a product", self.frame.count, len(found), monomials=tuple(found))
        own_ref = Ref(products, picks.everything(products.count))
        return Linear(linear.array, linear.rank, {**linear.terms, own_ref: term})


class ProductLowering(Lowering):
    evaluator_type = ProductEvaluator
    thresholds = False
