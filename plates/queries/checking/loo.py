"""Leave-one-out cross-validation (Vehtari, Gelman and Gabry, 2017).

Elimination gives every row at once where it can. Otherwise posterior draws are reweighted for each row, with
Pareto smoothing. A row that neither serves is solved again without its data.
"""

from __future__ import annotations

import math
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from plates import limits
from plates.answers.loo import Loo
from plates.answers.results import Basis
from plates.builtins.families.restricted import Censored, CensoredByFlag
from plates.density.held import Held, cells, some, unknowns, width
from plates.density.holding import plain_values, smallest_holding
from plates.density.layout import Layout
from plates.errors import ImpossibleEvidence, Improper, NoExactRoute, NotConverged, QueryError
from plates.evaluation.problem import Problem
from plates.exact.ancestral import values_of
from plates.exact.elimination import Elimination
from plates.exact.lowering.lowering import Lowering
from plates.language.diagnostics import counted, listing
from plates.language.program import Question
from plates.methods.draws.smoothing import BLOCKS, bridged, smoothed
from plates.methods.method import EXACT, Options
from plates.methods.registry import log_total, proper, solve
from plates.queries.checking.likelihood import RowLikelihood, integrable
from plates.queries.checking.rows import Rows
from plates.queries.request import Request
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget
from plates.runtime.progress import progress

_DRAWS, _CHEAP_CELLS = (2000, 8000), 2**20  # a model gets more draws if they have few numbers in all
_LEAST_DRAWS = 100
_FEW_ROWS, _FEW_CELLS = 256, 2**24  # that are solved again exactly, in all, rather than sampled
_SUMMED_CELLS = 200  # for each number of a model, in an elimination that is repeated at every draw
_ROWS_EACH = 10  # for each shared number, with fewer of which most rows sway their own
_PROBES = 40  # points spread wider than the posterior
_LOOSE_BRIDGE = 0.3  # its standard error, beyond which that error cannot be trusted either


def loo(request: Request, question: Question) -> Loo:
    rows = Rows(proper(request.problem))
    _refuse_params(request.problem)
    study = _Study(rows, request)
    if not (request.options.method in ("auto", "exact") and study.eliminate()):
        study.reweight()
    solved = study.pending
    study.solve_again()
    basis, at, scored = study.basis, rows.listed, ", ".join(rows.scored)
    if rows.kept:
        basis = basis.noting(f"only {scored} is left out; {', '.join(rows.kept)} is always given")
    if len(solved) and basis.method != "exact":
        basis = basis.noting(f"reweighting was unreliable for {counted(len(solved), 'row')}, solved again")
    laws = [node for name in rows.scored for node in rows.problem.declarations[name].distributions]
    return Loo(
        question.text,
        basis,
        pointwise=study.logs[at],
        khat=study.khat[at],
        solved_again=np.isin(at, solved),
        error=study.error,
        row_labels=rows.labels(),
        checksums=rows.checksums[at],
        discrete=frozenset(rows.problem.declarations[name].type.discrete for name in rows.scored),
        censored=any(isinstance(node.family, Censored | CensoredByFlag) for node in laws),
    )


def _refuse_params(problem: Problem) -> None:
    """A param's value does not say where it came from, and a fitted one has seen every row."""
    if params := [item.name for item in problem.relevant() if item.role == "param"]:
        raise QueryError(
            f"loo would be too good if {listing(params, 4)} was fitted to these rows. Make each param a variable "
            "with a prior, or a const if it owes nothing to this data; or compare fits by their AIC"
        )


class _Study:
    """`logs` is NaN for each row that has no answer yet."""

    def __init__(self, rows: Rows, request: Request) -> None:
        self.rows, self.problem, self.request = rows, rows.problem, request
        self.logs, self.khat = np.full((2, rows.count), np.nan)
        self.basis = Basis("exact", request.described)
        usual = int(np.clip(_CHEAP_CELLS // width(self.problem) // 1000 * 1000, *_DRAWS))
        self._count = max(request.options.draws or usual, _LEAST_DRAWS)
        self._totals: Options | None = EXACT  # a method that gives this model's evidence, if one is known
        self._whole = cache(partial(log_total, self.problem, given=str))
        self._first: tuple[RowLikelihood, Held] | None = None
        self._deviations = np.zeros(BLOCKS)  # of the total, in each run of draws
        self._variance = 0.0  # of the rows that are solved again

    @property
    def pending(self) -> Array:
        return np.asarray(self.rows.listed[np.isnan(self.logs[self.rows.listed])])

    @property
    def error(self) -> float:
        return math.sqrt(self._deviations.var(ddof=1) / BLOCKS + self._variance)

    def eliminate(self) -> bool:
        """Whether the answer will be exact."""
        with suppress(NoExactRoute):
            self.logs = RowLikelihood(self.rows)({})[0]
            if np.isneginf(self.logs).any():
                raise ImpossibleEvidence("the data is impossible: its probability under the model is zero")
        if self.request.options.method == "exact" or not (count := len(self.pending)):
            return True
        if count <= _FEW_ROWS:
            with suppress(NoExactRoute):
                Elimination(Lowering(self.problem, budget=Budget.from_limits().modest(_FEW_CELLS // count)))
                return True
        return False

    def reweight(self) -> None:
        """Holding every shared unknown is cheap, and holding as few as elimination allows gives steadier weights."""
        most, fewest = _holdings(self.rows)
        summed = [self.problem.declarations[name] for name in most.held if name not in fewest.held]
        crowded = _ROWS_EACH * sum(cells(self.problem, item.name) for item in summed) > self.rows.count
        if not (crowded or any(item.type.discrete for item in summed)):
            self._reweight_by(most)
        if summed and len(self.pending):
            with suppress(NoExactRoute):
                self._reweight_by(fewest)
        if self._first is None:
            self._reweight_by(most)
        method, reliable = self.basis.method, self.khat[np.isfinite(self.khat + self.logs)]
        self._totals = None if method in ("nuts", "gibbs") else replace(self.request.options, method=method)
        figures = {key: x for key, x in self.basis.diagnostics.items() if key in ("chains", "ess", "rhat")}
        figures |= {"khat": max(reliable, default=np.nan)}
        note = f"each row reweights {self._count:,} {method} draws, with Pareto smoothing"
        self.basis = replace(self.basis, method="psis", diagnostics=figures).noting(note)

    def _reweight_by(self, likelihood: RowLikelihood) -> None:
        (held, self.basis), at = self._draws(self.problem, likelihood), self.pending
        with progress("reweighting the rows", self._count) as bar:

            def logs(members: slice) -> Array:
                bar.advance(members.stop - members.start)
                return likelihood(some(held, members)).take(at, axis=1)

            found, self.khat[at], deviations = smoothed(logs, self._count, likelihood.chunk)
        good = self.khat[at] <= min(1 - 1 / math.log10(self._count), 0.7)
        good &= ~_narrow_the_support(likelihood, held, at)
        self.logs[at[good]] = found[good]
        self._deviations += deviations[:, good].sum(axis=1)
        self._first = self._first or (likelihood, held)

    def _draws(self, problem: Problem, likelihood: RowLikelihood) -> tuple[Held, Basis]:
        names, request = likelihood.held, self.request
        environment, basis = solve(problem, request.options, str, lambda own: own.draws(names, self._count))
        held = {name: values_of(environment, name, self._count) for name in names}
        return held, replace(basis, given=request.described)

    def solve_again(self) -> None:
        pending, begun, with_row = self.pending, time.monotonic(), None
        with progress("solving without each row", len(pending)) as bar:
            for done, row in enumerate(pending):
                spent, allowed = time.monotonic() - begun, limits.sampling_seconds
                if spent > allowed / 20 and spent * len(pending) > allowed * done > 0:
                    raise NotConverged(
                        f"{len(pending):,} rows say so much that each needs the model solved again, which would "
                        f"take {spent * len(pending) / done:,.0f} s: raise plates.limits.sampling_seconds"
                    )
                without = self._without(row)
                if self._first and not self._totals:
                    likelihood, held = self._first
                    with_row = likelihood.at(held, pending) if with_row is None else with_row
                    others = likelihood.at(self._draws(without, likelihood)[0], np.array([row]))
                    self.logs[row], error = self._by_draws(without, with_row[:, done], others[:, 0])
                else:
                    self.logs[row], error = self._by_evidence(without)
                self._variance += error**2
                bar.advance()

    def _without(self, row: int) -> Problem:
        try:
            return proper(self.rows.without(row))
        except Improper as error:
            raise Improper(f"without row {np.argmax(self.rows.listed == row) + 1:,}, {error}") from None

    def _by_draws(self, without: Problem, with_row: Array, without_row: Array) -> tuple[float, float]:
        """From the row's log likelihood at draws of both posteriors. If those lie apart, they only bound it."""
        found, error = bridged(with_row, without_row)
        if error > _LOOSE_BRIDGE:
            found, error = self._by_evidence(without)
            if found > with_row.max() or found < np.median(without_row) - 1:
                raise NotConverged(
                    "a row moves the posterior so far that its draws and its evidence disagree"
                )
        return found, error

    def _by_evidence(self, without: Problem) -> tuple[float, float]:
        """The log of the ratio of the evidence with and without the row, and its error."""

        def ratio(options: Options) -> tuple[float, float]:
            whole, part = self._whole(options), log_total(without, options, str)
            return whole - part, math.hypot(whole.error, part.error)

        if self._totals:
            with suppress(NotConverged):
                return ratio(self._totals)
        try:
            return ratio(replace(self.request.options, method="auto"))
        except NotConverged as error:
            raise NotConverged(
                f"a row moves the posterior so far that loo needs the evidence, but {error}"
            ) from None


def _holdings(rows: Rows) -> tuple[RowLikelihood, RowLikelihood]:
    """With every shared unknown held, and with the fewest."""
    problem, budget = rows.problem, Budget.from_limits()

    def own(names: Iterable[str]) -> list[str]:
        return [name for name in names if name in rows.local]

    def holding(least: list[str], budget: Budget) -> list[str]:
        def attempt(held: Held) -> None:
            RowLikelihood(rows, list(held), own(held)).eliminated(held, budget)

        return smallest_holding(problem, attempt=attempt, least=least)

    shared = [name for name in unknowns(problem) if name not in rows.local]
    held, modest = holding(shared, budget), budget.modest(_SUMMED_CELLS * width(problem))
    most = RowLikelihood(rows, held, own(held) if own(held) and integrable(rows, own(held)) else ())
    few = [] if own(held) else holding([], modest)
    smooth = [name for name in shared if not problem.declarations[name].type.discrete]
    if not set(few) <= set(smooth) and holding(smooth, modest) == smooth:
        few = smooth  # since a row can all but decide a state that it shares with few others
    return most, RowLikelihood(rows, few) if few and not own(few) else most


def _narrow_the_support(likelihood: RowLikelihood, held: Held, rows: Array) -> Array:
    """Which of these rows rule out values near the posterior, as the largest of some uniform data does.

    No draw has such a value, so no reweighting can put it back.
    """
    problem, held = likelihood.problem, some(held, slice(_PROBES))
    finite = [name for name in held if problem.declarations[name].type.has_states]
    states = plain_values(problem, finite, _PROBES, np.random.default_rng(0))
    layout = Layout(problem, [name for name in held if name not in states], states)
    points = layout.free(held)
    wider = layout.values(3 * points - 2 * points.mean(axis=0), states)
    logs = likelihood.at(wider, rows)
    return np.asarray((np.isneginf(logs) if likelihood.integrated else ~np.isfinite(logs)).any(axis=0))
