"""Evaluation with the params as symbols, which finds how each one enters a distribution."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plates.builtins.functions import Function
from plates.evaluation import values
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Frame
from plates.evaluation.elements.picks import Pick
from plates.evaluation.environment import Environment
from plates.evaluation.values import Value, constant
from plates.exact.factors.factor import Variable
from plates.exact.lowering.lowering import Lowering
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.exact.lowering.symbols import Opaque, Scaled, filled, plain
from plates.fitting.em.terms import affine
from plates.fitting.em.terms.affine import Affine, Features
from plates.fitting.space import Space
from plates.language.syntax import Expression
from plates.runtime.arrays import Array


class FormEvaluator(SymbolicEvaluator):
    """A real param is `Affine`; any other is `Scaled`, with each cell an atom. Conjugate unknowns are opaque."""

    widest = 2**18  # past which a recorded chain is tried in place of a closed form

    def __init__(self, lowering: Lowering, space: Space, frame: Frame) -> None:
        super().__init__(
            Environment(lowering.problem.bound, lowering.environment.held, lowering.environment.strict),
            frame,
            lowering.variables,
            None,
            lowering.budget,
        )
        self.space, self.features = space, Features()
        self.thresholds = False

    def separates(self, node: Expression) -> bool:
        return super().separates(node) or any(n in self.space.blocks for n in self.environment.reads(node))

    def _unknowns_behind(self, name: str) -> list[str]:
        definition = self.environment.declarations[name].value
        if definition is None or name in self.bound.values:
            return []
        return [
            n for n in self.environment.reads(definition) if n in self.variables or n in self.space.blocks
        ]

    def read(self, name: str, pick: Pick) -> Value:
        if name in self.space.blocks:
            return self.read_scattered(name, Value(picks.as_array(pick)))
        return super().read(name, pick)

    def read_scattered(self, name: str, positions: Value) -> Value:
        block = self.space.blocks.get(name)
        if block is None:
            return super().read_scattered(name, positions)
        self.environment.changeable_reads += 1
        cells = np.arange(block.span.start, block.span.stop).reshape(block.shape)
        if block.kind == "real":
            return affine.of_cells(values.subscript(constant(cells), [positions]))
        short = (
            block.kind in ("simplex", "unit") and self.space.size < 2**13
        )  # each instance may get a whole table
        codes = values.subscript(constant((2 * cells).astype(np.int16 if short else np.intp)), [positions])
        return Scaled(np.ones((1,) * (codes.rank + 1)), codes.rank, codes)

    def _conjugate(self, variable: Variable, positions: Value) -> Value:
        raise Opaque()

    def _gaussian(self, variable: Variable, pick: Pick) -> Value:
        if any(other.prior for other in self.variables.values()):
            raise Opaque()  # its posterior may not be Gaussian
        return super()._gaussian(variable, pick)

    def atoms(self, value: Value, shape: tuple[int, ...]) -> tuple[Array, Array, float]:
        """The coefficients, codes and power of a plain or scaled value, filled to `shape` and `shaped`."""
        if type(value) not in (Value, Scaled):
            raise Opaque()
        codes, power = (value.atoms, value.power) if isinstance(value, Scaled) else (constant(-1), 1.0)
        first, second = (self.shaped(filled(part, shape).array, len(shape)) for part in (plain(value), codes))
        return first, second, power

    def require(self, codes: Array, *kinds: str) -> None:
        """That every atom is a cell of one of these kinds, and complemented only if it is a chance."""
        allowed = np.logical_or.reduce([self.space.kinds[kind] for kind in kinds])
        by_code = np.append(np.column_stack([allowed, allowed & self.space.kinds["unit"]]), [True, True])
        if not by_code[codes].all():
            raise Opaque()

    def binary(self, symbol: str, left: Value, right: Value) -> Value:
        if isinstance(left, Affine) or isinstance(right, Affine):
            return self.features.binary(symbol, left, right)
        return super().binary(symbol, left, right)

    def select(self, test: Value, then: Value, otherwise: Value) -> Value:
        if isinstance(then, Affine) or isinstance(otherwise, Affine):
            return self.features.select(test, then, otherwise)
        return super().select(test, then, otherwise)

    def stack(self, items: Sequence[Value]) -> Value:
        if any(isinstance(item, Affine) for item in items):
            return self.features.stack(items)
        return super().stack(items)

    def subscript(self, base: Value, indices: Sequence[Value]) -> Value:
        if isinstance(base, Affine):
            return affine.subscript(base, indices)
        if isinstance(base, Scaled) and base.array.size == 1:  # the one coefficient need not be spread out
            codes = super().subscript(filled(base.atoms, base.shape), indices)
            return Scaled(base.array.reshape((1,) * (codes.rank + 1)), codes.rank, codes, power=base.power)
        return super().subscript(base, indices)

    def call(self, function: Function, arguments: Sequence[Value]) -> Value:
        value = arguments[0]
        if any(isinstance(argument, Affine) for argument in arguments):
            if (
                len(arguments) > 1
                or not isinstance(value, Affine)
                or not (function.moves or (function.linear and function.reduces))
            ):
                raise Opaque()
            return self.features.call(function, value)
        if function.square and isinstance(value, Scaled) and value.rank == 1:
            pattern = function.apply(np.ones(value.shape), 1)  # where the cells stand in the matrix
            return self.select(constant(pattern != 0), value, constant(0.0))
        return super().call(function, arguments)
