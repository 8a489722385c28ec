"""Every row's probability given the other rows, from one elimination.

With f a row's factor on the shared unknowns, 1 / p(row | the others) is the posterior mean of 1 / f (Gelfand, Dey
and Chang, 1992). That has a closed form for each kind of belief: it divides f out again, which leaves what
expectation propagation calls the cavity. Arrays begin (components, batch, *finite axes, instances).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from plates.builtins.numerics import log_rising
from plates.errors import ImpossibleEvidence, NoExactRoute
from plates.evaluation.elements import picks
from plates.exact.elimination import eliminate
from plates.exact.factors.factor import Conjugate, Factor, Gaussian, Ref, Variable, origins
from plates.exact.factors.gaussian import product, side_by_side
from plates.exact.factors.grouping import Grouping
from plates.exact.lowering.lowering import Lowering
from plates.exact.steps.belief import Belief
from plates.exact.steps.bucket import Blocked, Bucket, Neighbourhood
from plates.runtime.arrays import Array

_LEAST_SHARE = 1e-8  # of what is known that must come from the other rows, or rounding swamps it
_UNDERFLOW = -650.0  # the log of a weight that may have been rounded to zero, with room to spare
_DEPTHS, _ALIKE = (150.0, 250.0), 1e-10  # in logarithms: of the stand-ins for zero, and of their answers


class RowFactor(NamedTuple):
    factor: Factor
    rows: Grouping


def left_out(
    linked: Sequence[RowFactor], others: Sequence[Factor], shared: Sequence[Variable], lowering: Lowering
) -> Array:
    """(batch, rows) logarithms, with NaN for a row that cannot be divided out.

    A zero cannot be, so a tiny number stands in for it, provided that a tinier one changes no row's answer.
    """
    solve = partial(_all_divided_out, others=others, shared=shared, lowering=lowering)
    if not any(np.isneginf(factor.log).any() for factor, _ in linked):
        return solve(linked)
    first, second = (solve([_floored(own, depth) for own in linked]) for depth in _DEPTHS)
    alike = (np.abs(first - second) < _ALIKE).all(axis=1, keepdims=True)
    return second if alike.all() else np.where(alike, second, solve(linked))


def _floored(linked: RowFactor, depth: float) -> RowFactor:
    log = linked.factor.log
    floor = log.max(axis=tuple(range(log.ndim - 1)), keepdims=True) - depth
    return linked._replace(factor=replace(linked.factor, log=np.where(np.isneginf(log), floor, log)))


def _all_divided_out(
    linked: Sequence[RowFactor], others: Sequence[Factor], shared: Sequence[Variable], lowering: Lowering
) -> Array:
    tangled = _tangled(linked, others, shared)
    if tangled.any():
        with suppress(Blocked):
            linked, tangled = [_product(linked, lowering)], np.zeros_like(tangled)
    if tangled.mean() > 0.5:
        names = origins([ref for factor, _ in linked for ref in factor.axes])
        raise NoExactRoute(
            "no exact answer: a row has several factors that cannot be divided out together", names
        )
    batch = Ref(lowering.batch or Variable("(draw)", 1, 1, np.arange(1)), 0)
    factors = [_batch_first(factor, batch) for factor, _ in linked]
    for factor in factors:
        lowering.budget.afford(_belief_cells(factor), tuple)
    run = eliminate(
        [*factors, *others], [*shared, *([] if lowering.batch else [batch.variable])], lowering.budget
    )
    if not lowering.environment.held and not run.left[0].log.max() > -np.inf:
        raise ImpossibleEvidence("the data is impossible: its probability under the model is zero")
    beliefs = run.beliefs(factors, np.ones(batch.size))
    logs = sum(
        rows.sum(_divided_out(factor, beliefs[factor]), 1)
        for factor, (_, rows) in zip(factors, linked, strict=True)
    )
    return np.where(tangled, np.nan, logs)


def _batch_first(factor: Factor, batch: Ref) -> Factor:
    if batch not in factor.axes:
        return factor.mapped(lambda array: array[None], (batch, *factor.axes))
    others = (ref for ref in factor.axes if ref != batch)
    return factor.mapped(lambda array: np.moveaxis(array, factor.axes.index(batch), 0), (batch, *others))


def _belief_cells(factor: Factor) -> float:
    """Instances that all read the same atoms share one covariance or one vector of counts."""
    continuous = factor.refs[len(factor.axes) :]
    width = sum(ref.size for ref in continuous) ** (2 if factor.gaussian else 1)
    same = all(isinstance(ref.pick, int) for ref in continuous)
    return math.prod(map(float, factor.sizes)) * factor.count * (1 if same else width)


def _tangled(linked: Sequence[RowFactor], others: Sequence[Factor], shared: Sequence[Variable]) -> Array:
    """The rows with several instances whose unknowns may depend on each other, so that their means do not multiply."""
    several = sum(rows.sizes for _, rows in linked) > 1
    if not np.any(several):
        return np.asarray(several)
    from scipy.sparse import coo_array, csgraph

    *offsets, count = np.cumsum([0, *(variable.count for variable in shared)])
    starts = dict(zip(shared, offsets, strict=True))

    def atoms(factor: Factor) -> list[Array]:
        refs = (ref for ref in factor.refs if ref.variable in starts)
        return [starts[ref.variable] + picks.as_array(ref.pick, factor.count) for ref in refs]

    everything = map(atoms, [*(factor for factor, _ in linked), *others])
    edges = np.concatenate([np.stack([own[0], other]) for own in everything for other in own], axis=1)
    graph = coo_array((np.ones(edges.shape[1]), edges), shape=(count, count))
    parts = csgraph.connected_components(graph, directed=False)[1]
    keys = [
        picks.as_array(rows.pick, rows.count) * count + parts[atoms(factor)[0]] for factor, rows in linked
    ]
    distinct, repeats = np.unique(np.concatenate(keys), return_counts=True)
    return np.bincount(distinct[repeats > 1] // count, minlength=np.size(several)) > 0


def _product(linked: Sequence[RowFactor], lowering: Lowering) -> RowFactor:
    """One instance for each row. Raises `Blocked` if no single factor can hold them all."""
    count, members = linked[0].rows.groups, list[Any](linked)
    bucket = Bucket((), picks.everything(count), members, Neighbourhood((), members), lowering.budget)
    lowering.budget.afford(math.prod(float(ref.size) for ref in bucket.axes) * count, tuple)
    factors = list(bucket.products({factor: factor for factor, _ in members}))
    parts = [factor.conjugate for factor in factors if factor.conjugate]
    if len({part.ref for part in parts}) > 1 or (
        parts and any(f.gaussian and not f.conjugate for f in factors)
    ):
        raise Blocked
    conjugate, gaussian = None, None
    if parts:
        conjugate = Conjugate(
            parts[0].ref,
            tuple(reduce(np.add, own) for own in zip(*(p.statistics for p in parts), strict=True)),
        )
    if blocks := [factor.gaussian.weighted() for factor in factors if factor.gaussian]:
        refs = tuple(ref for ref in bucket.neighbours if ref.variable.gaussian)
        columns = [(ref, cell) for ref in refs for cell in range(ref.size // blocks[0].target.shape[-1])]
        places = [[columns.index(c) for ref in own.refs for c in columns if c[0] == ref] for own in blocks]
        designs = [own.design @ np.eye(len(columns))[at] for own, at in zip(blocks, places, strict=True)]
        gaussian = Gaussian(refs, side_by_side(designs, -2), side_by_side([own.target for own in blocks], -2))
    whole = Factor(count, bucket.axes, reduce(np.add, (f.log for f in factors)), gaussian, conjugate)
    return RowFactor(whole, Grouping(picks.everything(count), count, count))


def _divided_out(factor: Factor, belief: Belief) -> Array:
    """(batch, instances)"""
    logs, squares = factor.log[None], None
    if factor.gaussian:
        assert belief.mean is not None and belief.root is not None
        rows = factor.gaussian.weighted()
        residual, spread = product(rows.design, belief.mean) - rows.target, product(rows.design, belief.root)
        shares = np.eye(rows.rows) - spread @ spread.mT  # for one row, one minus its leverage
        if rows.rows > 1:
            shares, directions = np.linalg.eigh(np.nan_to_num(shares))
            residual, shares = directions.mT @ residual, shares[..., None]
        shares = np.where(shares > _LEAST_SHARE, shares, np.nan)
        squares = (residual / shares).mT @ residual / 2
        logs = logs + np.log(shares).sum(axis=(-2, -1)) * rows.target.shape[-1] / 2
        logs = logs if factor.conjugate else logs - squares[..., 0, 0]
    if factor.conjugate:
        logs = logs + _conjugate_gain(factor.conjugate, belief, squares)
    terms = np.where(belief.weights > 0, np.log(belief.weights) - logs, -np.inf)
    states = (0, *range(2, terms.ndim - 1))
    found = -np.logaddexp.reduce(terms, axis=states)
    # A state that the row itself rules out has no weight, although the other rows may allow it.
    unseen = np.fmax.reduce(np.where(belief.weights > 0, -np.inf, _UNDERFLOW - logs), axis=states)
    return np.where(unseen > -found, np.nan, found)


def _conjugate_gain(part: Conjugate, belief: Belief, squares: Array | None) -> Array:
    """How much the instance's statistics raise the log normaliser of the posterior without them."""
    prior, added = part.ref.variable.prior, part.statistics
    assert prior is not None
    if part.slots is not None:
        (counts,), (weight,) = belief.statistics, added
        own = np.take_along_axis(counts, part.slots[None, ..., None], axis=-1)[..., 0]
        return log_rising(_less(own, weight), weight) - log_rising(counts.sum(axis=-1) - weight, weight)
    added = added if squares is None else (added[0], added[1] + squares)
    return prior.log_gain(tuple(map(_less, belief.statistics, added)), added)


def _less(whole: Array, part: Array) -> Array:
    return np.where(np.abs(whole - part) < _LEAST_SHARE * np.abs(whole), np.nan, whole - part)
