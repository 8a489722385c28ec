"""Counts whose rates are sums of products of Gamma variables, as in `Poisson(u[i] @ v[j])`.

Each event that is counted first picks one of the products (Cemgil, 2009). The model leaves those picks out.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from plates.evaluation.branches import branches
from plates.evaluation.values import Value, constant
from plates.exact.factors.factor import Variable
from plates.exact.factors.grouping import Grouping
from plates.exact.lowering.lowering import Lowering
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.exact.lowering.symbols import Scaled
from plates.language.program import Declaration, Distribution
from plates.language.syntax import Number
from plates.methods.variational.ascent.finite.blends import MOST_DRAWS
from plates.methods.variational.ascent.finite.switches import Switches
from plates.methods.variational.ascent.marginals import Marginal
from plates.methods.variational.ascent.products.instances import Instances
from plates.methods.variational.ascent.summands import Summand, unsuited
from plates.record.cellwise import gammaln
from plates.record.node import varies
from plates.runtime.arrays import Array

_ONE = constant(1.0)


class _RateEvaluator(SymbolicEvaluator):
    """Notes the sides of each product of two unknown vectors, and puts a one in its place."""

    sides: list[Scaled]

    def binary(self, symbol: str, left: Value, right: Value) -> Value:
        if symbol != "@" or not (isinstance(left, Scaled) and isinstance(right, Scaled)):
            return super().binary(symbol, left, right)
        self.sides += left, right
        return _ONE


class _TotalRate(Summand):
    """Minus the sum of all the instances' rates."""

    def __init__(
        self, label: str, marginals: list[Marginal], groupings: Sequence[Grouping], exposure: Array
    ) -> None:
        self.label, self.count, self.marginals, self.arrays = label, len(exposure), marginals, []
        data = np.stack([np.ones(self.count), exposure])
        self._instances = Instances(groupings, data, {(0, 1): marginals[0].variable.parts})

    def _slope(self, side: int) -> Array:
        other = self._instances.tables[1 - side]
        other[:] = -self.marginals[1 - side].moments[:, 1].reshape(other.shape)
        return self._instances.sums(side).ravel()

    def add_message(self, total: Array, marginal: Marginal) -> None:
        total[:, 1] += self._slope(self.marginals.index(marginal))

    def value(self) -> float:
        return float(self._slope(0) @ self.marginals[0].moments[:, 1])


class _UnknownRate(Summand):
    """What `Gamma(shape, rate)` has beyond `Gamma(shape, 1)`, if the rate is a Gamma variable too."""

    def __init__(self, drawn: Marginal, rate: Marginal, atoms: Array, shapes: Array) -> None:
        self.label, self.count, self.marginals, self.arrays = drawn.name, drawn.count, [drawn, rate], []
        self._atoms, self._shapes = atoms, np.bincount(atoms, shapes, rate.count)

    def add_message(self, total: Array, marginal: Marginal) -> None:
        drawn, rate = self.marginals
        if marginal is drawn:
            total[:, 1] -= rate.moments[self._atoms, 1] + 1
        else:
            total += np.column_stack(
                [self._shapes, np.bincount(self._atoms, -drawn.moments[:, 1], rate.count)]
            )

    def value(self) -> float:
        drawn, rate = (own.moments for own in self.marginals)
        return float(self._shapes @ rate[:, 0] - (rate[self._atoms, 1] + 1) @ drawn[:, 1])


def with_unknown_rate(
    lowering: Lowering, item: Declaration, marginals: Mapping[str, Marginal]
) -> tuple[Declaration, Summand] | None:
    """For a Gamma vector whose rate is a Gamma variable: the same with a rate of one, and what that lacks."""
    law, drawn = item.distribution, marginals[item.name]
    if not isinstance(law, Distribution) or [name for name, _ in law.arguments] != ["shape", "rate"]:
        return None
    parts = lowering.over(lowering.frame(item), lambda own: next(branches(own, item)).arguments, item.name)
    shape, rate = parts[0][1].values()
    if len(parts) > 1 or type(shape) is not Value or varies(shape.array) or not isinstance(rate, Scaled):
        return None
    (variable, first), *others = rate.variables.items()
    plain = rate.power == 1 and not varies(rate.array) and (rate.array == 1).all()
    if others or not plain or (rate.atoms.array < 0).any() or variable.prior != drawn.variable.prior:
        return None
    cells = drawn.count // drawn.variable.parts, drawn.variable.parts
    atoms, shapes = (np.broadcast_to(own.padded(1), cells).ravel() for own in (rate.atoms, shape))
    unit = replace(law, arguments=(law.arguments[0], ("rate", Number(1))))
    return replace(item, distribution=unit), _UnknownRate(
        drawn, marginals[variable.name], atoms // 2 - first, shapes
    )


class Rates(Switches):
    """Raises `NoExactRoute` unless each rate is the product of two whole vectors, which a known number may scale."""

    def __init__(self, lowering: Lowering, item: Declaration, marginals: Mapping[str, Marginal]) -> None:
        lowering, self._name = lowering.evaluated_by(_RateEvaluator), item.name
        parts = lowering.over(lowering.frame(item), lambda evaluator: self._read(evaluator, item), item.name)
        if len(parts) != 1:
            raise unsuited(item.name, "its elements are not alike")
        counts, exposure, sides = parts[0][1]
        if not 0 < counts.sum() <= MOST_DRAWS:
            raise unsuited(item.name, "it counts no events, or too many")
        self._place_shares(marginals)
        terms, own, groupings = [], [], []
        for variable, elements in map(self._vectors, sides):
            elements = np.broadcast_to(elements, len(counts))
            places = self._spans[variable].start + 2 * np.arange(variable.count).reshape(-1, variable.parts)
            terms.append((elements.repeat(counts), places))
            own.append(marginals[variable.name])
            groupings.append(Grouping(elements, len(counts), len(places)))
        if own[0] is own[1] or own[0].variable.parts != (width := own[1].variable.parts):
            raise unsuited(item.name, "it multiplies a variable by itself, or vectors of different lengths")
        self._choose_among([Variable("(component)", int(counts.sum()), width, np.arange(width))])
        self._lay_out(terms)
        self._offset += float(np.log(exposure.repeat(counts)).sum() - gammaln(counts + 1.0).sum())
        self.summands = [_TotalRate(item.name, own, groupings, exposure)]

    def _read(self, evaluator: _RateEvaluator, item: Declaration) -> tuple[Array, Array, list[Scaled]]:
        evaluator.sides = sides = list[Scaled]()
        x, (branch, *others) = evaluator.read(item.name, evaluator.frame.at), branches(evaluator, item)
        if (
            others
            or type(x) is not Value
            or x.rank
            or len(sides) != 2
            or branch.arguments["rate"] is not _ONE
        ):
            raise unsuited(item.name, "its rate is not one product of vectors")
        exposure, count = sides[0].array * sides[1].array, evaluator.frame.count
        if varies(x.array) or varies(exposure) or exposure.shape[1:] != (1,) or not (exposure >= 0).all():
            raise unsuited(item.name, "its rate is scaled by more than one known number")
        return np.broadcast_to(x.array, count).astype(np.intp), np.broadcast_to(exposure[:, 0], count), sides

    def _vectors(self, side: Scaled) -> tuple[Variable, Array]:
        """The variable, and the element of it that each instance reads."""
        (variable, first), *others = side.variables.items()
        elements, cells = np.divmod(side.atoms.array // 2 - first, variable.parts)
        whole = cells.shape[1:] == (variable.parts,) and (cells == np.arange(variable.parts)).all()
        if others or side.power != 1 or not whole or elements.min() < 0 or np.ptp(elements, axis=1).any():
            raise unsuited(self._name, "it multiplies more than plain vectors")
        return variable, elements[:, 0]
