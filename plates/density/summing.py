"""Summing the unknowns out of recorded factors.

The whole elimination is one primitive. The derivative of its logarithm by a factor's numbers is an average over
that factor's belief (Fisher's identity), which the walk back gives.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from plates.density.finite_sums import written_out
from plates.evaluation.elements import picks
from plates.exact.elimination import Elimination
from plates.exact.factors.factor import LOG_ZERO, Factor, Ref
from plates.exact.factors.gaussian import product
from plates.exact.factors.grouping import Grouping, same_atoms
from plates.exact.lowering.lowering import Lowering
from plates.exact.steps.belief import Belief, Beliefs
from plates.record.arranging import summed_to
from plates.record.cellwise import times
from plates.record.distinct_rows import FEWEST_ROWS, distinct_along, over_distinct_rows
from plates.record.node import Node, Operand, Primitive, apply, varies
from plates.record.replay import in_order
from plates.record.sufficient import summed
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_SPARSEST = 8  # cells of a matrix of counts for each instance


def varying(factor: Factor) -> list[Operand]:
    return [array for array in factor.arrays() if varies(array)]


def split_factors(lowering: Lowering, factors: Sequence[Factor]) -> tuple[Operand, list[Factor]]:
    """The log of the product of those that read no unknown, and the others."""
    linked = [factor for factor in factors if any(ref.variable is not lowering.batch for ref in factor.refs)]
    kept = set(linked)
    return sum((_total(factor) for factor in factors if factor not in kept), np.zeros(1)), linked


def log_sum(lowering: Lowering, factors: Sequence[Factor], native: bool = False) -> Operand:
    """The log of their product, summed over the lowering's unknowns, for each member of its batch."""
    total, linked = split_factors(lowering, factors)
    total = over_distinct_rows(total)
    if not any(map(varying, linked)):
        return total + Elimination(lowering, factors=linked).logs if lowering.variables else total
    fewer = list(map(tallied, linked))
    log = _summed_out(lowering, fewer, native)
    return total + (log if fewer == linked else np.where(log > LOG_ZERO / 2, log, -np.inf))


def _summed_out(lowering: Lowering, linked: Sequence[Factor], native: bool) -> Operand:
    rows = max(factor.count for factor in linked)
    if (native or rows >= FEWEST_ROWS) and (written := written_out(lowering, linked)) is not None:
        written = over_distinct_rows(written)
        if native or all(node.size < rows for node in in_order([written])):
            return written
    linked = [_by_group(factor, lowering) for factor in linked]
    nodes = tuple(dict.fromkeys(node for factor in linked for node in varying(factor)))
    run = apply(ELIMINATE, nodes, (), object, _Factors(lowering, linked, nodes))
    return apply(LOG_SUM, [run, *nodes], (1,))


def tallied(factor: Factor) -> Factor:
    """Where few instances of a table differ, as with answers to a few questions, only those are worked out.

    The instances that read the same unknowns become one, by a product with their counts of each kind.
    What is impossible then has `LOG_ZERO` or less.
    """
    axis = len(factor.axes)
    found = distinct_along(factor.log, axis) if factor.table and varies(factor.log) else None
    if found is None:
        return factor
    kinds, places = found
    merged = same_atoms(factor.axes, factor.count)
    if merged is None or (cells := merged[0].groups * kinds.shape[-1]) > _SPARSEST * factor.count:
        return replace(factor, log=kinds[..., places])
    grouping, axes = merged
    counts = np.bincount(places * grouping.groups + grouping.pick, minlength=cells) * 1.0
    log = np.maximum(kinds, LOG_ZERO).reshape(-1, kinds.shape[-1]) @ counts.reshape(-1, grouping.groups)
    return Factor(grouping.groups, axes, log.reshape(*kinds.shape[:-1], -1), label=factor.label)


def _by_group(factor: Factor, lowering: Lowering) -> Factor:
    """Known rows that read one group's unknowns are compressed now, and not again at every point."""
    part = factor.gaussian
    if part is None or factor.axes or factor.conjugate or varies(part.design) or varies(part.target):
        return factor
    grouped = [ref for ref in part.refs if not isinstance(ref.pick, int)]
    groups = grouped[0].variable.count if grouped else 1
    alike = all(ref.variable.count == groups and picks.same(ref.pick, grouped[0].pick) for ref in grouped)
    if not alike or factor.count < 2 * groups or (part.weight is not None and part.weight.size > 1):
        return factor
    product = Grouping(grouped[0].pick if grouped else 0, factor.count, groups).multiply(
        factor, lowering.budget
    )
    return product.renamed(
        lambda ref: Ref(ref.variable, picks.everything(groups)) if ref in grouped else ref, groups
    )


def _total(factor: Factor) -> Operand:
    sums = summed(factor.log) if varies(factor.log) else factor.log.sum(axis=-1)
    return sums * (factor.count / factor.log.shape[-1]) if factor.count else 0.0


@frozen(eq=False)
class _Factors:
    lowering: Lowering
    factors: Sequence[Factor]
    nodes: tuple[Node, ...]  # the arrays in them that vary


class _Eliminated:
    """The elimination at a batch of values of the nodes. A batch is one more finite axis of the factors that vary."""

    def __init__(self, node: Node, *arrays: Array) -> None:
        self._recorded: _Factors = node.options
        self._count, values = max(map(len, arrays)), dict(zip(self._recorded.nodes, arrays, strict=True))
        lowering = self._recorded.lowering.with_batch(self._count)
        batch = (Ref(lowering.batch, 0),) if lowering.batch else ()

        def filled(array: Array) -> Array:
            own = values[array] if varies(array) else array[None]
            return own if batch else own[0]

        self._filled = {f: f.mapped(filled, (*batch, *f.axes)) for f in self._recorded.factors if varying(f)}
        factors = [self._filled.get(f, f) for f in self._recorded.factors]
        # Totals that a factor cannot tell apart may still differ in its slope, so as a probe it keeps them apart.
        self.elimination = Elimination(lowering, [*self._filled.values()], factors=factors)

    @cached_property
    def slopes(self) -> list[Array]:
        beliefs = self.elimination.beliefs(self._filled.values(), np.ones(self._count))
        return expected_slopes(self._recorded.nodes, self._filled, beliefs, self._count)


def expected_slopes(
    nodes: Sequence[Operand], filled: Mapping[Factor, Factor], beliefs: Beliefs, count: int = 1
) -> list[Array]:
    """By each node, as (count, *shape). `filled` gives each recorded factor with numbers in place of its nodes."""
    found: dict[Operand, Array] = {}
    for recorded, factor in filled.items():
        for node, slope in zip(recorded.arrays(), _slopes_of(factor, beliefs[factor]), strict=False):
            if varies(node):
                own = (count, *node.shape) if count > 1 else node.shape
                slope = summed_to(np.broadcast_to(slope, np.broadcast_shapes(slope.shape, own)), own)
                found[node] = found[node] + slope if node in found else slope
    return [found[node].reshape(count, *node.shape) for node in nodes]


def _slopes_of(factor: Factor, belief: Belief) -> Iterator[Array]:
    """The expected derivative of each instance's logarithm by each of `factor.arrays()`."""
    weights = np.broadcast_to(belief.weights, (len(belief.weights), *factor.sizes, factor.count))

    def averaged(slope: Array, rank: int = 0) -> Array:
        return times(weights.reshape(weights.shape + (1,) * rank), slope).sum(axis=0)

    if factor.log.shape[-1] == belief.weights.shape[-1] == 1:
        yield weights[..., :1].sum(axis=0) * factor.count
    else:
        yield weights[0] if len(weights) == 1 else weights.sum(axis=0)
    part, expected = factor.conjugate, tuple[Array, ...]()
    if part:
        assert part.ref.variable.prior is not None
        expected = part.ref.variable.prior.expected(belief.statistics)
    if rows := factor.gaussian:
        assert belief.mean is not None and belief.root is not None
        weight = np.ones(1) if rows.weight is None else rows.weight
        residual = product(rows.design, belief.mean) - rows.target
        pull = product(residual, -expected[1]) if part else residual  # times the mean precision
        spread = rows.target.shape[-1] * product(product(rows.design, belief.root), belief.root.mT)
        squared = weight[..., None, None] ** 2
        yield averaged(-squared * (product(pull, belief.mean.mT) + spread), 2)
        yield averaged(squared * pull, 2)
        if rows.weight is not None:
            yield averaged(
                -weight * ((pull * residual).sum(axis=(-2, -1)) + (spread * rows.design).sum(axis=(-2, -1)))
            )
    if part and part.slots is not None:
        yield averaged(np.take_along_axis(expected[0], part.slots[None, ..., None], axis=-1)[..., 0])
    elif part:
        yield from (averaged(own, own.ndim - weights.ndim) for own in expected)


def _slope(flow: Operand, node: Node, place: int) -> Operand:
    run, own = node.operands[0], node.operands[place]
    return times(flow[0], apply(SLOPE, [run], own.shape, float, place - 1))


ELIMINATE = Primitive("eliminate", _Eliminated)
LOG_SUM = Primitive(
    "log_sum", lambda node, run, *arrays: run.elimination.logs[:, None], [_slope], variadic=True
)
SLOPE = Primitive("slope", lambda node, run: run.slopes[node.options])
