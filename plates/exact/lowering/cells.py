"""A variable drawn cell by cell, treated as that many more instances."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from plates.evaluation.elements import picks
from plates.evaluation.values import Value
from plates.exact.factors.factor import Conjugate, Factor, Gaussian, Ref
from plates.exact.lowering.symbolic import SymbolicEvaluator, distinct_rows
from plates.exact.lowering.symbols import Scaled, unknowns
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen


@frozen(eq=False)
class Case:
    """Where a scaled value is one particular atom (or, with no `ref`, plain), and where that is complemented."""

    ref: Ref | None
    mask: Array | None
    complement: Array


class Cells:
    """Lays arrays of shape (*batch, instances, *cells, *own) out as (*axes, instances × cells, *own)."""

    def __init__(
        self, evaluator: SymbolicEvaluator, shape: tuple[int, ...], mask: Array | None = None
    ) -> None:
        self.evaluator, self.shape = evaluator, shape
        self.each = math.prod(shape)
        self.count = evaluator.frame.count * self.each
        self.mask = None if mask is None else self.flat(Value(mask))

    def flat(self, value: Value, own: int = 0) -> Array:
        rank = len(self.shape) + own
        array = self.evaluator.shaped(value.padded(rank), rank)
        axis = len(self.evaluator.axes)
        front = array.shape[:axis]
        middle = array.shape[axis : array.ndim - own]
        back = array.shape[array.ndim - own :]
        if math.prod(middle) == 1:
            return array.reshape(*front, 1, *back)
        full = np.broadcast_to(array, (*front, self.evaluator.frame.count, *self.shape, *back))
        return full.reshape(*front, self.count, *back)

    def without(self, blank: Array) -> None:
        """Leave some cells out."""
        self.mask = both(self.mask, ~self.flat(Value(blank, len(self.shape))))

    def ref(self, ref: Ref) -> Ref:
        return ref if self.each == 1 else ref.repeated(self.each)

    def factor(
        self, log: Array, label: str, gaussian: Gaussian | None = None, conjugate: Conjugate | None = None
    ) -> Factor:
        axes = tuple(self.ref(ref) for ref in reversed(self.evaluator.axes))
        return Factor(self.count, axes, self.evaluator.shaped(log), gaussian, conjugate, label)

    def cases(self, value: Value) -> Iterator[Case]:
        """The ways a value can stand, each with one atom for each instance."""
        if not isinstance(value, Scaled):
            yield Case(None, self.mask, np.zeros((), bool))
            return
        codes = self.flat(value.atoms)
        atoms = codes >> 1
        if self.mask is not None and self.mask.shape[-1] == 1:
            atoms = np.where(self.mask, atoms, -2)  # branches not taken need no factor
        unscaled = both(self.mask, atoms == -1)
        if unscaled is not None and unscaled.any():
            yield Case(None, unscaled, np.zeros((), bool))
        rows, labels = distinct_rows(atoms)
        for number, row in enumerate(rows):
            for variable in unknowns(value):
                first = value.variables[variable]
                inside = (row >= first) & (row < first + variable.count)
                if inside.any():
                    pick = picks.simplest(np.where(inside, row, row[inside.argmax()]) - first)
                    mask = both(self.mask, None if len(rows) == 1 else labels == number)
                    mask = both(mask, None if inside.all() else self.evaluator.shaped(inside))
                    yield Case(Ref(variable, pick), mask, (codes & 1) == 1)


def both(first: Array | None, second: Array | None) -> Array | None:
    return second if first is None else first if second is None else first & second


def masked(array: Array, mask: Array | None, own: int = 0) -> Array:
    return array if mask is None else np.where(mask.reshape(mask.shape + (1,) * own), array, 0.0)
