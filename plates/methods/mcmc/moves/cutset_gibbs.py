"""Cutset and single-site Gibbs sampling (Bidyuk and Dechter, 2007), for grids and networks too wide to eliminate."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from plates.density.held import Held, State, batch_of
from plates.evaluation.elements import picks
from plates.evaluation.values import position_among
from plates.exact.factors.factor import Factor, Variable
from plates.methods.mcmc.moves.cutsets import Cutsets, Scopes, Sweep, single_sites
from plates.methods.mcmc.moves.move import FullConditional, Move
from plates.methods.mcmc.moves.sweep_kernels import sweep_tables
from plates.runtime.arrays import Array

FORBIDDEN = -1e9  # stands for log 0, so that a chain can find its way out of an impossible state
_STRONG = 2.0  # range of a log table over several atoms, beyond which single sites are slow to change
_SINGLE_SWEEPS = 3  # in each update
_SWEEP_CELLS = 2**16  # of all the products in one sweep by blocks
_MOST_CUT_ATOMS = 60_000  # beyond this, choosing cutsets takes longer than it saves


class Tables:
    """Table factors laid flat over numbered atoms. The last atom is the chain's number, if they vary with it.

    The atoms of `derived` variables come after the others. They are not free, and no state holds them.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        factors: Sequence[Factor],
        chains: int,
        derived: Sequence[Variable] = (),
    ) -> None:
        self.variables, self._derived = variables, sum(variable.count for variable in derived)
        known = [np.zeros(v.count, bool) if v.known is None else v.known for v in variables]
        self.free = ~np.concatenate([*known, np.ones(self._derived + 1, bool)])
        variables = [*variables, *derived]
        counts = [variable.count for variable in variables]
        self.firsts = dict(zip(variables, np.cumsum([0, *counts]).tolist(), strict=False))
        self.sizes = np.repeat([*(variable.size for variable in variables), chains], [*counts, 1])
        self._widest = int(self.sizes.max())
        offsets, atoms, strides, lengths, spans = ([np.zeros(0, np.intp)] for _ in range(5))
        blocks, cells = [np.zeros(0)], 0
        for factor in factors:
            if not factor.axes:
                continue
            log = np.broadcast_to(factor.log, (*factor.sizes, factor.log.shape[-1]))
            block = np.moveaxis(log, -1, 0).reshape(log.shape[-1], -1)
            blocks.append(np.where(block > FORBIDDEN, block, FORBIDDEN).ravel())
            offsets.append(cells + np.arange(factor.count) % len(block) * block.shape[1])
            cells += block.size
            last = len(self.sizes) - 1
            read = [
                self.firsts.get(r.variable, last) + picks.as_array(r.pick, factor.count) for r in factor.axes
            ]
            atoms.append(np.stack(read, axis=1).ravel())
            steps = [math.prod(factor.sizes[axis + 1 :]) for axis in range(len(read))]
            strides.append(np.tile(steps, factor.count))
            lengths.append(np.full(factor.count, len(read)))
            spans.append(np.broadcast_to(np.ptp(blocks[-1].reshape(block.shape), axis=1), factor.count))
        starts = np.append(0, np.cumsum(np.concatenate(lengths)))
        self.scopes = Scopes(
            np.concatenate(offsets), starts, np.concatenate(atoms), np.concatenate(strides), cells
        )
        self.values, self._spans = np.concatenate(blocks), np.concatenate(spans)

    def ties(self) -> Array:
        """For each atom, the widest range of a table that it shares with another free atom."""
        scopes, found = self.scopes, np.zeros(len(self.sizes))
        shared = np.bincount(scopes.tables, self.free[scopes.atoms], len(self._spans)) > 1
        np.maximum.at(found, scopes.atoms, (self._spans * shared)[scopes.tables])
        return found

    def same_layout(self, other: Tables) -> bool:
        pairs = [(self.sizes, other.sizes)] + [
            (getattr(self.scopes, part), getattr(other.scopes, part))
            for part in ("offsets", "starts", "atoms")
        ]
        return self.scopes.cells == other.scopes.cells and all(np.array_equal(*pair) for pair in pairs)

    def read(self, state: Held) -> Array:
        """(atoms, chains)"""
        chains = batch_of(state)
        columns = [
            states_of(variable, state[variable.name].reshape(chains, -1)) for variable in self.variables
        ]
        columns += [np.zeros((chains, self._derived), np.intp), np.arange(chains)[:, None]]
        return np.concatenate(columns, axis=1).T.astype(np.intp, order="C")

    def write(self, states: Array, state: State) -> None:
        for variable in self.variables:
            assert variable.states is not None
            first = self.firsts[variable]
            values = variable.states[states[first : first + variable.count].T]
            state[variable.name] = values.reshape(state[variable.name].shape)

    def run(
        self,
        sweep: Sweep,
        states: Array,
        rng: np.random.Generator | None,
        values: Array | None = None,
        ahead: int = 1,
    ) -> None:
        """With no `rng`, to the best states. `ahead` is how many such sweeps are sure to be run."""
        scopes, shared, chains = sweep.scopes, len(self.values), states.shape[1]
        spacing, buffer = scopes.cells - shared, self.values if values is None else values
        buffer = np.append(buffer, np.empty(chains * spacing)) if spacing else buffer
        uniforms = np.zeros((0, 0)) if rng is None else 1 - rng.random((len(sweep.atoms), chains))
        work = np.empty((self._widest, chains)), np.empty(chains, np.intp)
        sweep_tables(
            sweep.operations * chains * ahead,
            *(states, self.sizes, buffer, scopes.offsets, scopes.starts, scopes.atoms, scopes.strides),
            *(sweep.atoms, sweep.messages, sweep.input_starts, sweep.inputs, uniforms),
            *(*work, shared, spacing, chains),
        )


def states_of(variable: Variable, values: Array) -> Array:
    """The positions of a finite variable's values."""
    assert variable.states is not None
    if variable.states[0] == 0 and variable.states[-1] == variable.size - 1 and picks.rising(variable.states):
        return values
    return np.minimum(position_among(variable.states.tolist(), values), variable.size - 1)


class CutsetGibbsMove(Move):
    """Single sites where the ties between atoms are weak, and otherwise large blocks that change by turns."""

    apart = True

    def __init__(self, conditional: FullConditional, state: Held) -> None:
        self.conditional, self.names = conditional, conditional.names
        self.tables = self._lowered(state)
        self._plan()
        self._turn = 0

    def _lowered(self, state: Held) -> Tables:
        lowering, found = self.conditional.lower(state)
        factors = [factor for own in found.values() for factor in own]
        return Tables([lowering.variables[name] for name in self.names], factors, batch_of(state))

    def _plan(self) -> None:
        self._singles = single_sites(self.tables.scopes, self.tables.sizes, self.tables.free)
        self._blocks: dict[int, list[Sweep]] = {}
        ties = self.tables.ties()
        self._strong, self._rigid = bool(ties.max() > _STRONG), ties > -FORBIDDEN / 2

    def _refresh(self, state: Held) -> Array:
        if self.conditional.given:
            old, self.tables = self.tables, self._lowered(state)
            if not self.tables.same_layout(old):
                self._plan()
        return self.tables.read(state)

    def _by_blocks(self, cells: int, rng: np.random.Generator) -> list[Sweep]:
        """Sweeps of about so many cells, which between them leave every atom uncut."""
        tables, atoms = self.tables, max(int(self.tables.free.sum()), 1)
        if cells not in self._blocks and atoms <= _MOST_CUT_ATOMS:
            each = max(min(4 * cells // atoms, cells // 8), int(tables.sizes[:-1].max()) ** 2)
            cutsets = Cutsets(tables.scopes, tables.sizes, tables.free, self._rigid, each)
            self._blocks[cells] = [cutsets.sweep(rng) for _ in range(min(max(2**14 // atoms, 2), 16))]
        return self._blocks.get(cells, [self._singles])

    def _sweeps(self, rng: np.random.Generator) -> list[Sweep]:
        if not self._strong:
            return [self._singles] * _SINGLE_SWEEPS
        sweeps = self._by_blocks(_SWEEP_CELLS, rng)
        self._turn += 1
        return [sweeps[self._turn % len(sweeps)]]

    def update(self, state: State, rng: np.random.Generator) -> None:
        states = self._refresh(state)
        for sweep in self._sweeps(rng):
            self.tables.run(sweep, states, rng, ahead=300)
        self.tables.write(states, state)

    def _tempered(self, coldness: float) -> Array:
        """Zeros too begin as mild penalties."""
        values = self.tables.values
        allowed = values[values > FORBIDDEN]
        return np.asarray(coldness * np.maximum(values, allowed.min(initial=0.0) - 10))

    def begin(self, state: State, fresh: Array, rng: np.random.Generator) -> None:
        """Cool the new chains slowly, so that they neither freeze in a poor state nor break a constraint."""
        states = self._refresh(state)
        new = states.compress(fresh, axis=1)
        for coldness in np.geomspace(0.05, 1, 30):
            for sweep in self._sweeps(rng):
                self.tables.run(sweep, new, rng, self._tempered(coldness), ahead=300)
        states[:, fresh] = new
        self.tables.write(states, state)

    def anneal(self, state: State, rng: np.random.Generator, operations: float) -> None:
        """Cool every chain to near its best state, in about so many operations."""
        states = self._refresh(state)
        sweeps = self._by_blocks(_SWEEP_CELLS, rng) if self._rigid.any() else [self._singles]
        ties = self.tables.ties()
        typical = float(np.median(ties[ties > 0])) if ties.any() and not self._rigid.any() else 1.0
        steps = int(np.clip(operations / max(sweeps[0].operations * states.shape[1], 1), 30, 2000))
        for step, coldness in enumerate(np.geomspace(0.3, 6, steps) / typical):
            self.tables.run(sweeps[step % len(sweeps)], states, rng, self._tempered(coldness), steps)
        self.tables.write(states, state)

    def improve(self, state: State, rng: np.random.Generator) -> None:
        """Set large blocks to their best states by turns."""
        states = self._refresh(state)
        for sweep in self._by_blocks(16 * _SWEEP_CELLS, rng):
            self.tables.run(sweep, states, None)
        self.tables.write(states, state)
