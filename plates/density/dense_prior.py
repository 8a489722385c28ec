"""Sums out a long vector whose covariance is given, such as a Gaussian process, without ever inverting that.

The rows that read it are jointly normal (Rasmussen and Williams, 2006, section 2.2), which takes one Cholesky
factor where elimination takes several products and a QR of twice the height.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from plates.builtins.families.vectors import MvNormal
from plates.builtins.numerics import LOG_TWO_PI
from plates.evaluation.branches import branches, named_arrays
from plates.exact.factors.factor import Factor, Gaussian
from plates.exact.lowering.lowering import Lowering
from plates.language.program import Declaration, Distribution
from plates.record.algebra import LARGE_SIDE
from plates.record.arranging import broadcast, gather
from plates.record.node import Operand, settled, varies


def dense_prior(lowering: Lowering) -> Declaration | None:
    """The declaration of such a vector, if it is the only unknown that is not held."""
    match list(lowering.variables.values()) if lowering.sums_dense_prior else []:
        case [own] if own.gaussian and own.count == 1 and own.known is None and own.size > LARGE_SIDE:
            item = lowering.problem.declarations[own.name]
            node, shape = item.distribution, lowering.problem.bound.shape(own.name)
            if isinstance(node, Distribution) and node.family == MvNormal() and len(shape) == 1:
                return item if node.arguments[1][0] == "cov" else None
    return None


def summed_under(lowering: Lowering, prior: Declaration, factors: Sequence[Factor]) -> list[Factor] | None:
    """From the factors of the other declarations to ones that read no unknown. None if they have too many rows."""
    parts = [(factor.count, factor.gaussian) for factor in factors if factor.gaussian]
    size = lowering.variables[prior.name].size
    if not 0 < (rows := sum(count * part.rows for count, part in parts)) <= 2 * size:
        return None

    def stacked(array_of: Callable[[Gaussian], Operand]) -> Operand:
        arrays = [(settled(array_of(part)), (count, part.rows)) for count, part in parts]
        return np.concatenate(
            [broadcast(a, (*lead, a.shape[-1])).reshape(-1, a.shape[-1]) for a, lead in arrays]
        )

    design, target = stacked(lambda part: part.design), stacked(lambda part: part.target)
    weight = stacked(lambda part: np.ones(1) if part.weight is None else part.weight[:, None, None])
    evaluator = lowering.evaluator(lowering.frame(prior))
    named, invalid = named_arrays(evaluator, next(branches(evaluator, prior)))
    mean, covariance = settled(named["mean"]).reshape(size, 1), settled(named["cov"]).reshape(size, size)
    if varies(design) or (np.count_nonzero(design, axis=1) > 1).any():
        spread = weight * (design @ covariance @ design.mT) * weight.mT
    else:  # each row picks one cell
        cells, scale = abs(design).argmax(axis=1), weight * design.sum(axis=1, keepdims=True)
        spread = scale * gather(covariance, cells[:, None] * size + cells) * scale.mT
    residual = (weight * (target - design @ mean)).reshape(1, rows)
    log = (
        MvNormal().log_density(np.zeros(rows), residual, (spread + np.eye(rows))[None])
        + rows * LOG_TWO_PI / 2
    )
    log = log if invalid is None else np.where(invalid, -np.inf, log)
    return [*(replace(factor, gaussian=None) for factor in factors), Factor(1, (), log.reshape(1))]
