"""The log probability of each row given all the other rows and some held unknowns, as (batch, rows)."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np

from plates.density.covariances import chunk_size
from plates.density.density import Density
from plates.density.held import Held, batch_of, in_chunks, some, unknowns
from plates.density.layout import Layout
from plates.errors import QueryError
from plates.evaluation.elements import picks
from plates.exact.elimination import eliminate
from plates.exact.factors.factor import Factor, Ref, Variable
from plates.exact.factors.grouping import Grouping
from plates.exact.lowering.lowering import Lowering
from plates.graph.pruning import reachable
from plates.queries.checking.cavity import RowFactor, left_out
from plates.queries.checking.integration import log_integrals
from plates.queries.checking.rows import Rows
from plates.record.node import Unrecordable, plain
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget

_NATIVE_ROWS, _NODES = 2_000, 50  # an integral costs about as much as this many rows


class RowLikelihood:
    """A row's own latents are eliminated, or `integrated` numerically, unless they are held.

    Shared unknowns that are not held are eliminated too. A row for which that fails gets NaN.
    """

    def __init__(self, rows: Rows, held: Sequence[str] = (), integrated: Sequence[str] = ()) -> None:
        self.rows, self.problem, self.held, self.integrated = rows, rows.problem, held, integrated
        above = reachable(set(held) - set(integrated), self.problem.parents)
        self._local = [name for name in rows.local if name not in above]
        if lost := above.intersection(rows.scored):
            raise QueryError(
                f"loo cannot sum out what is unknown in a row of {min(lost)}: make it an input, or drop its blank rows"
            )
        self._density = Density(self.problem, given=held)
        self.chunk = chunk_size(self.problem, held)

    def at(self, held: Held, rows: Array) -> Array:
        """Of some rows, a chunk of the held points at a time."""
        parts = in_chunks(batch_of(held), self.chunk, lambda members: self(some(held, members))[:, rows])
        return np.concatenate(list(parts))

    def __call__(self, held: Held) -> Array:
        if not self.integrated:
            return self._summed(held)
        beside = {name: array for name, array in held.items() if name not in self.integrated}
        layout = Layout(self.problem, self.integrated, beside)
        owners = _owners(self.rows, layout)

        def log_joint(points: Array) -> Array:
            values, jacobians = layout.jacobians(points, beside)
            return np.asarray(self._summed(values)[:, owners] + jacobians)

        logs = self._summed(held)
        logs[:, owners] = log_integrals(log_joint, layout.free(held))
        return logs

    @cached_property
    def _summed(self) -> Callable[[Held], Array]:
        """As native code, if nothing is left to eliminate and there is enough work to repay compiling."""
        work = self.rows.count * (_NODES if self.integrated else 1)
        if work < _NATIVE_ROWS or not self.held or not set(self.held).issuperset(unknowns(self.problem)):
            return self.eliminated
        from plates.native.program import NativeRecord

        inputs = self._density.inputs(self.held)
        try:
            program = NativeRecord(inputs, [self.eliminated(dict(zip(self.held, inputs, strict=True)))])
        except Unrecordable:
            return self.eliminated
        memory = program.memory()
        return lambda held: program(memory, *(plain(held[name]) for name in self.held))[0][:, 0]

    @np.errstate(all="ignore")
    def eliminated(self, held: Held, budget: Budget | None = None) -> Array:
        """With nothing integrated."""
        lowering = self._density.lowered(held) if held else Lowering(self.problem)
        lowering.keep_instances, lowering.budget = True, budget or lowering.budget
        logs, linked = np.zeros((lowering.environment.batch, self.rows.count)), []
        for factor, rows in self._row_factors(lowering):
            if any(ref.variable is not lowering.batch for ref in factor.refs):
                linked.append(RowFactor(factor, rows))
            else:
                logs = logs + rows.sum(factor.log.reshape(-1, factor.log.shape[-1]), 1)
        if not linked:
            return logs
        shared = [variable for name, variable in lowering.variables.items() if name not in self._local]
        others = [
            factor
            for item in lowering.declarations
            if item.name not in self._local
            for factor in lowering.factors_of(item)
        ]
        others += [factor for factor in lowering.indicators() if factor.refs[0].variable in shared]
        return logs + left_out(linked, others, shared, lowering)

    def _row_factors(self, lowering: Lowering) -> list[RowFactor]:
        """With the rows' own unknowns eliminated."""
        found = []
        for name in self._local:
            declaration = self.problem.declarations[name]
            at = self.rows.local[name][picks.as_index(lowering.frame(declaration).at)]
            for instances, factor in lowering.parts_of(declaration):
                own = at[picks.as_index(instances)]
                found.append((factor, np.repeat(own, factor.count // len(own))))
        hidden = [variable for name, variable in lowering.variables.items() if name in self._local]
        for factor in lowering.indicators():
            variable, atoms = factor.refs[0].variable, picks.as_array(factor.refs[0].pick)
            if variable in hidden:
                found.append((factor, self.rows.local[variable.name][atoms // variable.parts]))
        pairs = [(factor, picks.simplest(rows)) for factor, rows in found]
        if hidden:
            # An axis with one state keeps track of each instance's row through the elimination.
            tag = Variable("(row)", self.rows.count, 1, np.zeros(1, int))
            tagged = [f.mapped(lambda array: array[None], (Ref(tag, rows), *f.axes)) for f, rows in pairs]
            pairs = [_untagged(f, tag) for f in eliminate(tagged, hidden, lowering.budget, partial=True).left]
        return [RowFactor(factor, Grouping(rows, factor.count, self.rows.count)) for factor, rows in pairs]


def _untagged(factor: Factor, tag: Variable) -> tuple[Factor, picks.Pick]:
    (axis,) = (place for place, ref in enumerate(factor.axes) if ref.variable is tag)
    others = factor.axes[:axis] + factor.axes[axis + 1 :]
    return factor.mapped(lambda array: array.squeeze(axis), others), factor.axes[axis].pick


def _owners(rows: Rows, layout: Layout) -> Array:
    """The row of each free number."""
    return np.concatenate([rows.local[name][piece.elements] for name, piece in layout.pieces.items()])


def integrable(rows: Rows, names: Collection[str]) -> bool:
    """Whether these latents come to at most one continuous number in each row."""
    if any(rows.problem.declarations[name].type.discrete for name in names):
        return False
    return picks.rising(np.sort(_owners(rows, Layout(rows.problem, names))))
