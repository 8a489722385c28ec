"""Finite variables that are tied by wide sums, products or maxima, as the causes of noisy-OR findings are.

Single atoms change, and two terms of a total swap states, which keeps the total and so trades one explanation for
another. Both are accepted by Barker's rule (1965).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plates.compiler.translate import compiled
from plates.density.held import Held, State, batch_of
from plates.errors import NoExactRoute
from plates.exact.factors.factor import Factor
from plates.exact.factors.reductions import Reduction, sure_to_succeed
from plates.exact.lowering.lowering import WIDE, Lowering
from plates.methods.mcmc.moves.cutset_gibbs import FORBIDDEN, Tables
from plates.methods.mcmc.moves.cutsets import single_sites
from plates.methods.mcmc.moves.move import FullConditional, Move
from plates.methods.mcmc.moves.totals_kernel import OPERATIONS, propose
from plates.runtime.arrays import Array

_ENTRIES = 2**11  # that an update visits at least, so that it repays the call
_SWAPS = 2  # for each change of a single atom; most are between equal states, and cost nothing


class TotalsMove(Move):
    """Raises `NoExactRoute` unless every total's terms read only the block's own variables."""

    def __init__(self, conditional: FullConditional, state: Held) -> None:
        self.conditional, self.names = conditional, conditional.names
        conditional.lowering.widest = WIDE
        lowering, weights = self._lowered(state)
        self._variables = [lowering.variables[name] for name in self.names]
        self._totals = list(lowering.reductions.values())
        terms = [term for total in self._totals for term in total.terms]
        own = all(set(t.variables) <= set(self._variables) and t.values.min() > FORBIDDEN for t in terms)
        self._require(bool(terms) and own)
        self._atoms = sum(variable.count for variable in self._variables)
        self._sure: list[Factor] = []
        for total in self._totals:
            if total.random:
                sure, doubtful = sure_to_succeed(total, [f for f in weights if total in _totals_in([f])])
                self._sure += sure
                total.terms = [term.at(doubtful[term.rows]) for term in total.terms]
        self._tables = self._tables_of(weights, batch_of(state))
        self._lay_out()

    def _require(self, condition: bool) -> None:
        if not condition:
            raise NoExactRoute("these totals cannot be kept up to date", tuple(self.names))

    def _lowered(self, state: Held) -> tuple[Lowering, list[Factor]]:
        lowering, found = self.conditional.lower(state)
        self._require(
            not any(self.conditional.changes(term) and _totals_in(own) for term, own in found.items())
        )
        return lowering, [factor for own in found.values() for factor in own]

    def _tables_of(self, weights: Sequence[Factor], chains: int) -> Tables:
        terms = [term for total in self._totals for term in total.terms if len(term.rows)]
        values = [Factor(len(term.rows), term.axes, term.values) for term in terms]
        return Tables(self._variables, [*values, *self._sure, *weights], chains, self._totals)

    def _lay_out(self) -> None:
        """The arrays that `totals_kernel` describes. The terms are the first tables."""
        tables = self._tables
        scopes, atoms = tables.scopes, len(tables.sizes)
        owners = np.concatenate(
            [tables.firsts[own] + term.rows for own in self._totals for term in own.terms]
        )
        counts, order = np.bincount(owners, minlength=atoms), np.argsort(owners, kind="stable")
        firsts, lengths = (np.cumsum(counts) - counts)[owners[order]], counts[owners[order]]
        # Each term's first atom, with those of one total together; and that total's range among them.
        self._members = scopes.atoms[scopes.starts[order]], firsts, lengths
        self._lay_out_totals(counts)

        total, leaf, stride = np.full(len(scopes.offsets), -1), *np.zeros((2, len(scopes.offsets)), np.intp)
        total[order], leaf[order] = owners[order], lengths + 1 + np.arange(len(order)) - firsts
        read = np.flatnonzero(self._is_chance[scopes.atoms])
        self._require(len(read) == len(set(scopes.atoms[read])) == len(set(scopes.tables[read])))
        total[scopes.tables[read]], stride[scopes.tables[read]] = scopes.atoms[read], scopes.strides[read]
        self._table_rows = np.column_stack(
            [scopes.offsets, scopes.starts[:-1], scopes.starts[1:], total, leaf, stride]
        )
        self._scopes = np.column_stack([scopes.atoms, scopes.strides])
        reading = single_sites(scopes, tables.sizes, np.ones(atoms, bool))
        self._readers = np.append(reading.input_starts + atoms + 1, reading.inputs)

    def _lay_out_totals(self, counts: Array) -> None:
        """`counts` has each atom's number of terms. Its tree has one more leaf, for the value to start from."""
        tables, nodes = self._tables, 2 * (counts + 1)
        operation, first_state, states, self._first_states = np.zeros((4, len(counts)), np.intp)
        self._levels, self._is_chance, starts = (
            np.zeros(0),
            np.zeros(len(counts), bool),
            np.zeros(len(counts)),
        )
        for total in self._totals:
            span = slice(tables.firsts[total], tables.firsts[total] + total.count)
            levels, starts[span] = (np.zeros(0), 1.0) if total.random else (total.levels[-1], total.levels[0])
            operation[span], self._is_chance[span] = OPERATIONS.index(total.operation), total.random
            first_state[span], states[span] = len(tables.values) + len(self._levels), len(levels)
            self._first_states[span] = np.searchsorted(levels, starts[span])  # which one with no terms keeps
            self._levels = np.append(self._levels, levels)
        trees = len(tables.scopes.offsets) + np.cumsum(nodes) - nodes
        self._total_rows = np.column_stack([trees, operation, first_state, states])
        self._work = np.append(np.zeros(trees[0]), np.repeat(starts, nodes))

    def _proposals(self, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """They do not depend on the states, so each is as likely as its reverse."""
        tables, (members, starts, lengths) = self._tables, self._members
        singles = np.tile(np.flatnonzero(tables.free), 1 + _ENTRIES // len(self._scopes))
        drawn = rng.integers(len(members), size=_SWAPS * len(singles)) if len(members) else members
        firsts, seconds = members[drawn], members[starts[drawn] + rng.integers(lengths[drawn])]
        fit = tables.free[firsts] & tables.free[seconds] & (tables.sizes[firsts] == tables.sizes[seconds])
        firsts, seconds = np.append(singles, firsts[fit]), np.append(singles, seconds[fit])
        return firsts, seconds, rng.integers(1, np.maximum(tables.sizes[firsts], 2))

    def _run(self, state: State, rng: np.random.Generator, heats: Sequence[float], moved: Array) -> None:
        """A round of proposals at each temperature, in the chains that are `moved`."""
        if self.conditional.given:
            weights = self._lowered(state)[1]
            old, self._tables = self._tables, self._tables_of(weights, batch_of(state))
            if not self._tables.same_layout(old):
                self._lay_out()
        tables = self._tables
        states, values = np.ascontiguousarray(tables.read(state).T), np.append(tables.values, self._levels)
        states[:, self._atoms : -1] = self._first_states[self._atoms : -1]
        layout = self._readers, self._table_rows, self._scopes, self._total_rows, values
        for heat in heats:
            steps = self._proposals(rng)
            for chain in np.flatnonzero(moved):
                thresholds = heat * rng.logistic(size=len(steps[0]))
                arrays = *steps, thresholds, tables.sizes, states[chain], *layout, self._work.copy()
                compiled(propose)(self._atoms, len(thresholds), *arrays)
        tables.write(states.T, state)

    def update(self, state: State, rng: np.random.Generator) -> None:
        self._run(state, rng, [1], np.ones(batch_of(state), bool))

    def improve(self, state: State, rng: np.random.Generator) -> None:
        self._run(state, rng, [0], np.ones(batch_of(state), bool))

    def begin(self, state: State, fresh: Array, rng: np.random.Generator) -> None:
        """Cool the new chains slowly, so that they do not freeze on a poor explanation."""
        self._run(state, rng, np.geomspace(5, 1, 30).tolist(), fresh)


def _totals_in(factors: Sequence[Factor]) -> list[Reduction]:
    return [ref.variable for factor in factors for ref in factor.axes if isinstance(ref.variable, Reduction)]
