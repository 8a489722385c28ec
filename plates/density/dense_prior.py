"""Sums out a long vector whose covariance is given, such as a Gaussian process, without ever inverting that.

The rows that read it are jointly normal (Rasmussen and Williams, 2006, section 2.2), which takes one Cholesky
factor where elimination takes several products and a QR of twice the height.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plates.builtins.families.continuous import Normal
from plates.builtins.families.vectors import MvNormal
from plates.builtins.numerics import LOG_TWO_PI
from plates.evaluation.branches import branches, named_arrays
from plates.evaluation.mentions import sources
from plates.evaluation.problem import Problem
from plates.exact.factors.factor import Factor, Gaussian
from plates.exact.lowering.lowering import Lowering
from plates.language.program import Declaration, Distribution
from plates.record.algebra import LARGE_SIDE, cholesky, solved_with_log_determinant
from plates.record.arranging import broadcast, gather
from plates.record.node import Operand, settled, varies
from plates.record.pencils import pencil
from plates.record.terms import terms

_WIDE = 200  # numbers, below which elimination is quick however few the rows


def dense_prior(lowering: Lowering) -> Declaration | None:
    """The declaration of such a vector, if it is the only unknown that is not held."""
    match list(lowering.variables.values()) if lowering.sums_dense_prior else []:
        case [own] if own.gaussian and own.count == 1 and own.known is None and own.size > LARGE_SIDE:
            item = lowering.problem.declarations[own.name]
            node, shape = item.distribution, lowering.problem.bound.shape(own.name)
            if isinstance(node, Distribution) and node.family == MvNormal() and len(shape) == 1:
                return item if node.arguments[1][0] == "cov" else None
            return item if outnumbers_rows(lowering.problem, item) else None
    return None


def outnumbers_rows(problem: Problem, item: Declaration) -> bool:
    """Whether it is more normal numbers of one spread than the data has, as a wide regression's weights are."""
    node, bound = item.distribution, problem.bound
    if not (isinstance(node, Distribution) and node.family == Normal() and len(item.type.shape) == 1):
        return False
    read = map(problem.declarations.__getitem__, sources(bound.program, [node.arguments[1][1]]))
    rows = sum(bound.values[name].array.size for name in problem.observed)
    single = not (item.plates or any(own.plates or own.type.shape for own in read))
    return single and bound.shape(item.name)[0] > max(rows, _WIDE)


class DenseRows(NamedTuple):
    """Residuals `weight * (target - design @ f)` that are standard normal, for such a vector f. Vectors are columns."""

    design: Operand
    target: Operand
    weight: Operand
    mean: Operand
    covariance: Operand
    invalid: Operand | None
    rest: list[Factor]  # what their factors have besides

    def spread(self) -> Operand:
        """The covariance of the residuals at the mean."""
        design, weight, size = self.design, self.weight, len(self.mean)
        if varies(design) or (np.count_nonzero(design, axis=1) > 1).any():
            spread = weight * (design @ self.covariance @ design.mT) * weight.mT
        else:  # each row picks one cell
            cells, scale = abs(design).argmax(axis=1), weight * design.sum(axis=1, keepdims=True)
            spread = scale * gather(self.covariance, cells[:, None] * size + cells) * scale.mT
        return spread + np.eye(len(self.target))

    def _residuals(self, vector: Operand) -> Operand:
        return (self.weight * (self.target - self.design @ vector))[:, 0]

    def summed(self) -> list[Factor]:
        """Factors that read no unknown."""
        rows = len(self.target)
        log = MvNormal().log_density(np.zeros(rows), self._residuals(self.mean)[None], self.spread()[None])
        log = log if self.invalid is None else np.where(self.invalid, -np.inf, log)
        return [*self.rest, Factor(1, (), (log + rows * LOG_TWO_PI / 2).reshape(1))]

    def drawn(self, by_row: Operand, by_cell: Operand) -> Operand:
        """From standard noise: a draw of the prior, moved by what it leaves unexplained (Matheron's rule)."""
        own, spread = pencil(self.covariance), self.spread()
        prior = self.mean + (own.coloured(by_cell) if own else cholesky(self.covariance) @ by_cell)[:, None]
        left, rows = self._residuals(prior) - by_row, pencil(spread)
        solved = rows.solved(left) if rows else solved_with_log_determinant(spread, left)[0]
        pull = self.design.mT @ (self.weight * solved[:, None])
        return (prior + sum(weight * (part @ pull) for weight, part in terms(self.covariance)))[:, 0]


def factors_under(lowering: Lowering, prior: Declaration, counted: Sequence[Declaration]) -> list[Factor]:
    """Those of the other declarations that are `counted`; or none, if they have too many rows."""
    factors = [factor for item in counted if item is not prior for factor in lowering.factors_of(item)]
    rows = sum(factor.count * factor.gaussian.rows for factor in factors if factor.gaussian)
    return factors if 0 < rows <= 2 * lowering.variables[prior.name].size else []


def dense_rows(lowering: Lowering, prior: Declaration, counted: Sequence[Declaration]) -> DenseRows | None:
    if not (factors := factors_under(lowering, prior, counted)):
        return None
    parts = [(factor.count, factor.gaussian) for factor in factors if factor.gaussian]
    size = lowering.variables[prior.name].size

    def stacked(array_of: Callable[[Gaussian], Operand]) -> Operand:
        arrays = [(settled(array_of(part)), (count, part.rows)) for count, part in parts]
        return np.concatenate(
            [broadcast(a, (*lead, a.shape[-1])).reshape(-1, a.shape[-1]) for a, lead in arrays]
        )

    evaluator = lowering.evaluator(lowering.frame(prior))
    named, invalid = named_arrays(evaluator, branch := next(branches(evaluator, prior)))
    mean, spread = branch.family.canonical(named)
    covariance = spread if branch.family.rank else np.eye(size) * spread.reshape(-1) ** 2
    return DenseRows(
        stacked(lambda part: part.design),
        stacked(lambda part: part.target),
        stacked(lambda part: np.ones(1) if part.weight is None else part.weight[:, None, None]),
        broadcast(settled(mean).reshape(-1, 1), (size, 1)),
        settled(covariance).reshape(size, size),
        invalid,
        [replace(factor, gaussian=None) for factor in factors],
    )
