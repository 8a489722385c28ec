"""Terms whose statistics are tallies: a likelihood with a conjugate param, or such a param's prior."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from plates.builtins.pairings import CHANCE, PAIRINGS, PRIORS, RATE
from plates.builtins.priors import Precision
from plates.evaluation.branches import Branch, named_arrays, outcome
from plates.evaluation.elements import picks
from plates.evaluation.values import Value
from plates.exact.factors.factor import LOG_ZERO, Factor
from plates.exact.factors.grouping import Grouping, same_atoms
from plates.exact.lowering.conjugate import leftover
from plates.exact.lowering.symbols import Opaque, Scaled, plain
from plates.exact.steps.belief import Belief
from plates.fitting.em.statistics import Statistics
from plates.fitting.em.terms.forms import FormEvaluator
from plates.fitting.em.terms.sparse_counts import SparseCounts
from plates.fitting.em.terms.term import ClosedTerm, Workspace
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_FEWEST_SPARSE = 5_000  # instances, below which a kernel would not repay its loading


@frozen
class TallyEntry:
    """Σ amounts · f[codes] along the last axis, where f is log θ and log(1 - θ), or with a `power`, -θᵖ."""

    codes: Array
    amounts: Array | None  # None: one each
    power: float | None = None

    def table(self, work: Workspace) -> Array:
        picked, amounts = _basis(work, self.power)[self.codes], self.amounts
        if amounts is None:
            return picked[..., 0] if picked.shape[-1] == 1 else np.asarray(picked.sum(axis=-1))
        picked = np.maximum(picked, LOG_ZERO)
        if picked.shape[-1] == 1:
            return np.asarray(picked[..., 0] * amounts[..., 0])
        if picked.shape[1] == 1 and len(amounts) == 1:
            return np.asarray(picked[:, 0] @ amounts[0].T)
        return np.asarray(np.einsum("...q,...q->...", picked, amounts))

    def add(self, statistics: Statistics, weights: Array, count: int) -> None:
        codes, amounts = self.codes, self.amounts
        if codes.shape[1] > 1:
            totals = weights[..., None] if amounts is None else weights[..., None] * amounts
        elif amounts is None or amounts.shape[1] == 1:
            totals = weights.sum(axis=1)[:, None, None] * (count / weights.shape[1])
            totals = totals if amounts is None else totals * amounts
        else:
            weights = np.broadcast_to(weights, (len(weights), count))
            totals = (weights @ amounts[0])[:, None] if len(amounts) == 1 else weights[:, None] @ amounts
        if codes.shape != totals.shape:
            codes, totals = np.broadcast_arrays(codes, totals)
        _count(statistics, self.power, codes, totals)


def _count(statistics: Statistics, power: float | None, codes: Array, totals: Array) -> None:
    tallies = statistics.tallies
    np.add.at(tallies.logs if power is None else tallies.rate(power), codes.ravel(), totals.ravel())


def _basis(work: Workspace, power: float | None) -> Array:
    """The function f of a `TallyEntry`, with zeros for the negative codes."""
    if power not in work.derived:
        theta, basis = work.theta, np.zeros((1 + (power is None)) * (len(work.theta) + 1))
        if power is None:
            basis[:-2:2], basis[1:-2:2] = np.log(theta), np.log1p(-theta)
        else:
            basis[:-1] = -(theta**power)
        work.derived[power] = basis
    return np.asarray(work.derived[power])


class Tally(ClosedTerm):
    def __init__(
        self, evaluator: FormEvaluator, mask: Array | None, entries: list[TallyEntry], complete: bool
    ) -> None:
        """The entries' arrays are `shaped`. Only a `complete` term has all of the density that params affect."""
        front, arrays = len(evaluator.axes) + 1, []
        for entry in entries:
            pair = [entry.codes, *([] if entry.amounts is None else [entry.amounts])]
            own = np.broadcast_shapes(*(array.shape[front:] for array in pair))
            arrays += [
                np.broadcast_to(a, a.shape[:front] + own).reshape(*a.shape[:front], math.prod(own))
                for a in pair
            ]
        laid = iter(self.lay_out(evaluator, mask, arrays))
        self.entries = [
            TallyEntry(next(laid), None if e.amounts is None else next(laid), e.power) for e in entries
        ]
        many = complete and self.sizes and self.count >= _FEWEST_SPARSE
        merged = same_atoms(self.probe.axes, self.count) if many else None
        self.complete, self._sparse = complete, self._as_sparse(merged[0]) if merged else []
        self.pooled = all(a.shape[front - 1] == 1 for a in arrays) and (mask is None or mask.shape[-1] == 1)
        if merged and self._sparse:
            self.count, self.mask, self.entries, self.pooled = merged[0].groups, None, [], False
            self.probe = replace(self.probe, count=self.count, axes=merged[1])
        self.entries = [replace(entry, codes=entry.codes.astype(np.intp)) for entry in self.entries]

    def _as_sparse(self, grouping: Grouping) -> list[tuple[SparseCounts, float | None]]:
        """With each entry's power; empty unless that suits them all."""
        if self.count < 2 * grouping.groups:
            return []
        rows, found = picks.as_array(grouping.pick), []
        for entry in self.entries:
            codes = entry.codes if self.mask is None else np.where(self.mask[..., None], entry.codes, -1)
            suits = codes.shape[:2] == (self.states, self.count) and (
                entry.amounts is None or len(entry.amounts) == 1
            )
            if not suits or (counts := SparseCounts.of(codes, entry.amounts, rows)) is None:
                return []
            found.append((counts, entry.power))
        return found

    def factor(self, work: Workspace) -> Factor | None:
        if not self.complete:
            return None
        if self._sparse:
            table = np.zeros((self.count, self.states))
            for counts, power in self._sparse:
                counts.add_to_rows(table, _basis(work, power)[counts.codes])
            return self.as_table(table.T.copy())
        tables = [entry.table(work) for entry in self.entries]
        return self.as_table(sum(tables[1:], tables[0]))

    def add(self, statistics: Statistics, belief: Belief, work: Workspace) -> None:
        weights = self.weights(belief)
        weights = weights[0] if len(weights) == 1 else weights.sum(axis=0)
        for entry in self.entries:
            entry.add(statistics, weights, self.count)
        if self._sparse:
            by_row = np.broadcast_to(weights.T, (self.count, self.states)).astype(float, order="C")
            for counts, power in self._sparse:
                _count(statistics, power, counts.codes, counts.by_column(by_row))


def likelihood_tally(evaluator: FormEvaluator, branch: Branch, x: Value) -> Iterator[ClosedTerm | Factor]:
    """The term of a plain outcome with one conjugate param, and the factor that no param affects."""
    family, pairing = branch.family, PAIRINGS.get(branch.family)
    last = family.parameters[-1].name
    symbolic = [keyword for keyword, value in branch.arguments.items() if type(value) is not Value]
    if pairing is None or symbolic != [last]:
        raise Opaque()
    value, rank = branch.arguments[last], family.parameters[-1].rank
    if not isinstance(value, Scaled):
        raise Opaque()
    cells = x.rank - family.rank
    coefficient, codes, power = evaluator.atoms(value, (1,) * (cells + rank - value.rank) + value.shape)
    evaluator.require(codes, *{RATE: ["positive"], CHANCE: ["unit"]}.get(pairing.prior, ["unit", "simplex"]))
    bare, written = codes < 0, evaluator.shaped(plain(value).padded(cells + rank), cells + rank)
    if pairing.prior is not RATE:
        if power != 1 or ((written != 1).any() and (~bare & (coefficient != 1)).any()):
            raise Opaque()
        written = np.full(
            (1,) * (codes.ndim - rank) + value.shape[-1:] * rank, 1 / value.shape[-1] if rank else 0.5
        )
    stand_in = Value(
        np.where(bare, coefficient, written) if bare.any() and not rank else written, cells + rank
    )
    named = named_arrays(evaluator, branch, {**branch.arguments, last: stand_in})[0]
    if rank:
        _require_whole_rows(evaluator, codes, coefficient)
    arguments = family.canonical(named)
    array, blank = outcome(branch, x)
    array = evaluator.shaped(array, x.rank)
    statistics = pairing.statistics(array, *arguments)
    log = leftover(
        pairing, statistics, lambda at: family.log_density(array, *arguments[:-1], at), arguments[-1]
    )
    counted = log > -np.inf if blank is None else (log > -np.inf) & ~blank
    if pairing.bare and rank:
        slots = np.clip(array, 0, codes.shape[-1] - 1).astype(np.intp)[..., None]
        codes, coefficient = (np.take_along_axis(a, slots, axis=-1)[..., 0] for a in (codes, coefficient))
        log = np.where(codes < 0, np.log(coefficient), 0.0) + log if bare.any() else log
        entries = [TallyEntry(codes if counted.all() else np.where(counted, codes, -1), None)]
    else:
        amounts = [evaluator.shaped(np.asarray(part, float), cells + rank) for part in statistics]
        if not counted.all():
            amounts = [np.where(counted[(..., *(None,) * rank)], part, 0.0) for part in amounts]
        if bare.any():
            if rank:
                raise Opaque()
            log = np.where(bare, family.log_density(array, *arguments), log)
        entries = [TallyEntry(codes, amounts[0] * power if power != 1 else amounts[0])]
        if pairing.prior is RATE:
            entries.append(TallyEntry(codes >> 1, amounts[1], power))
        elif not rank:
            entries.append(TallyEntry(codes ^ 1, amounts[1]))
    yield Tally(evaluator, branch.mask, entries, complete=True)
    yield constant_factor(evaluator, branch, log if blank is None else np.where(blank, 0.0, log), cells)


def _require_whole_rows(evaluator: FormEvaluator, codes: Array, coefficient: Array) -> None:
    """That probabilities sum to 1 whatever the params are, judged at one arbitrary value of them."""
    space = evaluator.space
    trial = np.append(0.2 + 0.6 * (np.arange(space.size) * math.sqrt(2) % 1), 1.0)
    for block in space.of_kind("simplex"):
        block.of(trial)[:] /= block.of(trial).sum(axis=-1, keepdims=True)
    by_code = np.column_stack([trial, 1 - trial]).ravel()
    for own, plain_shares in zip(*np.broadcast_arrays(codes, coefficient), strict=True):
        shares = by_code[own] if own.min(initial=0) >= 0 else np.where(own < 0, plain_shares, by_code[own])
        if (abs(shares @ np.ones(shares.shape[-1]) - 1) > 1e-9).any():
            raise Opaque()


def constant_factor(evaluator: FormEvaluator, branch: Branch, log: Array, cells: int) -> Factor:
    """From a log density for each cell."""
    log = evaluator.shaped(log, cells)
    if cells:
        shape = evaluator.bound.shape(branch.declaration.name)[:cells]
        log = np.broadcast_to(log, log.shape[:-cells] + shape).sum(axis=tuple(range(-cells, 0)))
    log = log if branch.mask is None else np.where(branch.mask, log, 0.0)
    return evaluator.factor(log if log.any() else np.zeros(1), branch.declaration.name).trimmed()


def prior_tally(evaluator: FormEvaluator, branch: Branch, x: Scaled) -> ClosedTerm:
    """The term of a param whose prior has fixed arguments."""
    family = branch.family
    if any(type(value) is not Value for value in branch.arguments.values()):
        raise Opaque()
    codes = evaluator.atoms(x, x.shape)[1]
    evaluator.require(codes, family.kind if family.kind in evaluator.space.kinds else "real")
    arguments = [
        evaluator.shaped(array, x.rank - family.rank + slot.rank)
        for array, slot in zip(
            family.canonical(named_arrays(evaluator, branch)[0]), family.parameters, strict=True
        )
    ]
    if (row := PRIORS.get(family)) is None or row.only is not None:
        raise Opaque()
    prior, arguments = row.prior, list(row.arguments(*arguments))
    if isinstance(prior, Precision):
        shape, rate = prior.statistics(*arguments)
        counts = prior.power * shape - (rate.shape[-1] + 1) / 2
        first, rate = (codes[..., 0, 0], rate) if prior.rank else (codes, rate[..., 0, 0])
        entries = [TallyEntry(first, counts), TallyEntry(codes >> 1, rate, prior.power)]
    else:
        entries = [TallyEntry(codes ^ slot, counts - 1) for slot, counts in enumerate(arguments)]
    return Tally(evaluator, branch.mask, entries, complete=False)
