"""A switch in each row over shared Dirichlet or Beta variables, drawn with those summed out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from plates.builtins.pairings import CHANCE
from plates.density.held import Held, State, batch_of, some
from plates.errors import NoExactRoute
from plates.evaluation.elements import picks
from plates.exact.factors.factor import Factor, Variable
from plates.exact.factors.grouping import Grouping
from plates.methods.mcmc.moves.cutset_gibbs import states_of
from plates.methods.mcmc.moves.move import FullConditional, Move
from plates.methods.mcmc.moves.sweep_kernels import sweep_switches
from plates.record.node import plain
from plates.runtime.arrays import Array


@dataclass(eq=False)
class _Counts:
    """Instance j, whose switch is in state k, counts `slots[j] + slot_steps[k]` of atom `atoms[j] + atom_steps[k]`."""

    variable: Variable
    switches: Array
    atoms: Array
    slots: Array
    atom_steps: Array  # -1 in the states where it counts nothing
    slot_steps: Array


def _width(variable: Variable) -> int:
    return max(variable.size, 2) if variable.prior is CHANCE else variable.size


def _unsuited(variable: Variable) -> NoExactRoute:
    return NoExactRoute(f"{variable.name} is not picked by one switch for single draws", (variable.name,))


def _counts_of(factor: Factor) -> _Counts:
    """Raises unless every instance adds one count, in a place that a state and an instance shift separately."""
    part, size = factor.conjugate, factor.axes[0].size
    assert part is not None
    variable = part.ref.variable
    if part.slots is not None:
        weights, slots = part.statistics[0], part.slots
    elif len(part.statistics) == 2 and all(np.isin(array, (0, 1)).all() for array in part.statistics):
        weights, slots = part.statistics[0] + part.statistics[1], part.statistics[1].astype(np.intp)
    else:
        raise _unsuited(variable)
    weights = np.broadcast_to(weights, (size, weights.shape[-1]))
    active, present = weights.any(axis=1), weights.any(axis=0)
    if (weights != np.outer(active, present)).any():
        raise _unsuited(variable)
    at = np.flatnonzero(np.broadcast_to(present, factor.count))
    slots = np.broadcast_to(slots, (size, slots.shape[-1]))
    slots = slots[np.ix_(active, at)] if slots.shape[-1] > 1 else slots[active]
    steps = np.zeros(size, np.intp)
    if slots.size:
        steps[active] = slots[:, 0] - slots[0, 0]
        if (slots != slots[:1] + steps[active, None]).any():
            raise _unsuited(variable)
    atoms = picks.as_array(part.ref.pick, factor.count)[at]
    least = int(atoms.min()) if len(at) else 0
    own_slots = np.broadcast_to(slots[0], len(at)) if slots.size else at
    switches = picks.as_array(factor.axes[0].pick, factor.count)[at]
    return _Counts(variable, switches, atoms - least, own_slots, np.where(active, least, -1), steps)


def _terms(factors: Sequence[Factor]) -> list[_Counts]:
    """One for each variable: the branches of a switch are joined, and so are declarations that pick alike."""
    branches: dict[tuple[str, Variable], _Counts] = {}
    for factor in factors:
        new = _counts_of(factor)
        if not len(new.switches):
            continue
        old, active = branches.setdefault((factor.label, new.variable), new), new.atom_steps >= 0
        if old is not new:
            shift = new.slots - old.slots if len(new.slots) == len(old.slots) else None
            alike = np.array_equal(old.switches, new.switches) and np.array_equal(old.atoms, new.atoms)
            if not alike or shift is None or np.ptp(shift) or (old.atom_steps[active] >= 0).any():
                raise _unsuited(new.variable)
            old.atom_steps[active], old.slot_steps[active] = (
                new.atom_steps[active],
                new.slot_steps[active] + shift[0],
            )
    terms: dict[Variable, _Counts] = {}
    for new in branches.values():
        old = terms.setdefault(new.variable, new)
        if old is not new:
            if (old.atom_steps != new.atom_steps).any() or (old.slot_steps != new.slot_steps).any():
                raise _unsuited(new.variable)
            for part in ("switches", "atoms", "slots"):
                setattr(old, part, np.concatenate([getattr(old, part), getattr(new, part)]))
    return list(terms.values())


def _earlier(switches: Array, places: Array) -> Array:
    """How many earlier entries have the same switch and place."""
    keys = switches * (places.max() + 1) + places
    order = np.argsort(keys, kind="stable")
    found = np.empty(len(keys), np.intp)
    found[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return found


class CollapsedMove(Move):
    """The block is one switch and then its proportions. Raises `NoExactRoute` if their factors do not suit."""

    apart = True

    def __init__(self, conditional: FullConditional, state: Held) -> None:
        self.conditional, self.names = conditional, conditional.names
        lowering, found = conditional.lower(some(state, slice(1)))
        self._switch, *self._shared = (lowering.variables[name] for name in self.names)
        switched = [(term, f) for term, own in found.items() for f in own if f.conjugate and f.axes]
        factors = [factor for own in found.values() for factor in own]
        if (
            any(factor.gaussian or len(factor.axes) > 1 for factor in factors)
            or any(conditional.changes(term) for term, _ in switched)
            or any(variable.known is not None for variable in self._shared)
            or self.conditional.joint.declarations[self.names[0]].type.kind == "int"
        ):
            raise _unsuited(self._switch)
        terms = _terms([factor for _, factor in switched])
        if not any(len(set(term.atom_steps.tolist())) > 1 for term in terms):
            raise _unsuited(self._switch)  # nothing is picked, so drawing the blocks by turns does as well
        self._lay_out(terms)
        self._fixed = None if conditional.given else self._fixed_parts(factors)

    def _lay_out(self, terms: Sequence[_Counts]) -> None:
        """Counts are stored slot by slot if a switch picks the atom, so that its states lie side by side."""
        self._cells: dict[Variable, Array] = {}
        self._rows: dict[Variable, Array] = {}
        picked = {term.variable for term in terms if term.atom_steps.max() > 0}
        cells = rows = 0
        for variable in self._shared:
            places = cells + np.arange(variable.count * _width(variable))
            self._cells[variable] = places.reshape(
                (variable.count, -1), order="F" if variable in picked else "C"
            )
            self._rows[variable] = rows + np.arange(variable.count)
            cells, rows = cells + len(places), rows + variable.count
        self._sizes, parts, cell_steps = (cells, rows), [], []
        for number, term in enumerate(terms):
            variable = term.variable
            down, across = (1, variable.count) if variable in picked else (_width(variable), 1)
            cell = self._cells[variable][0, 0] + term.atoms * down + term.slots * across
            row = self._rows[variable][0] + term.atoms
            repeats = _earlier(term.switches, cell), _earlier(term.switches, row)
            parts.append(np.stack([term.switches, np.full(len(cell), number), cell, row, *repeats], axis=1))
            cell_steps.append(term.atom_steps * down + term.slot_steps * across)
        entries = np.concatenate(parts)
        entries = entries[np.argsort(entries[:, 0], kind="stable")]
        self._owners, self._entries = entries[:, 0].copy(), entries[:, 1:].astype(np.int32)
        self._starts = np.searchsorted(self._owners, np.arange(self._switch.count + 1))
        self._cell_steps = np.stack(cell_steps)
        self._row_steps = np.stack([term.atom_steps for term in terms])
        self._tallies: list[tuple[Array, Array, Array]] = []

    def _fixed_parts(self, factors: Sequence[Factor]) -> tuple[Array, Array, Array]:
        """What does not depend on the other switches: each one's own weights, and the pseudo-counts."""
        switch, logs = self._switch, np.zeros((self._switch.size, 1))
        pseudo, totals = np.zeros(self._sizes[0]), np.zeros(self._sizes[1])
        for factor in (*factors, *self.conditional.lowering.indicators()):
            if factor.axes and factor.log.any():
                logs = logs + Grouping(factor.axes[0].pick, factor.count, switch.count).sum(factor.log, 1)
            elif factor.conjugate and not factor.axes:
                variable = factor.conjugate.ref.variable
                total = (
                    Grouping(factor.conjugate.ref.pick, factor.count, variable.count)
                    .multiply(factor, self.conditional.lowering.budget)
                    .conjugate
                )
                assert total is not None
                counts = np.stack(np.broadcast_arrays(*total.statistics), axis=-1)
                pseudo[self._cells[variable]] += counts.reshape(len(counts), -1)
        for variable, cells in self._cells.items():
            totals[self._rows[variable]] = pseudo[cells].sum(axis=1)
        with np.errstate(invalid="ignore"):
            return np.ascontiguousarray(np.exp(logs - logs.max(axis=0)).T), pseudo, totals

    def _each_chain(self, state: Held) -> Iterator[tuple[Array, Array, Array]]:
        for chain in range(batch_of(state)):
            if self._fixed is not None:
                yield self._fixed
            else:
                found = self.conditional.lower(some(state, slice(chain, chain + 1)))[1]
                yield self._fixed_parts([factor for own in found.values() for factor in own])

    def _tally(self, chain: int, states: Array) -> tuple[Array, Array]:
        """The counts at these states, which are the last sweep's unless something else has moved the chain."""
        if chain < len(self._tallies) and np.array_equal(self._tallies[chain][0], states):
            return self._tallies[chain][1:]
        term, own = self._entries[:, 0], states[self._owners]
        counted = self._row_steps[term, own] >= 0
        cells = (self._entries[:, 1] + self._cell_steps[term, own])[counted]
        rows = (self._entries[:, 2] + self._row_steps[term, own])[counted]
        return np.bincount(cells, minlength=self._sizes[0]) * 1.0, np.bincount(
            rows, minlength=self._sizes[1]
        ) * 1.0

    def update(self, state: State, rng: np.random.Generator) -> None:
        switch, chains = self._switch, batch_of(state)
        states = np.array(states_of(switch, state[switch.name].reshape(chains, -1)), np.intp)
        tallies, posteriors = [], []
        for chain, (weights, pseudo, pseudo_totals) in enumerate(self._each_chain(state)):
            counts, totals = self._tally(chain, states[chain])
            sweep_switches(
                3000.0 * len(self._entries) * switch.size,  # hundreds of sweeps will follow
                *(states[chain], weights, counts, totals, self._starts, self._entries),
                *(self._cell_steps, self._row_steps, pseudo, pseudo_totals, rng.random(switch.count)),
            )
            tallies.append((states[chain], counts, totals))
            posteriors.append(counts + pseudo)
        self._tallies = tallies
        assert switch.states is not None
        state[switch.name] = switch.states[states].reshape(state[switch.name].shape)
        posterior = np.stack(posteriors)
        for variable, cells in self._cells.items():
            assert variable.prior is not None
            own = posterior[:, cells]
            arguments = (own,) if variable.prior.rank else (own[..., 0], own[..., 1])
            drawn = variable.prior.family.sample(rng, (chains, variable.count), *arguments)
            state[variable.name] = plain(drawn).reshape(state[variable.name].shape)
