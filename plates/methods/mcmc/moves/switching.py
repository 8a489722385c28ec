"""Switches that choose the distributions of Gaussian unknowns, as in spike and slab or a switching state space.

Given its Gaussian, such a switch is all but fixed, and the Gaussian's range is fixed by the switch. So they must
move together.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from plates.compiler.translate import compiled
from plates.density.held import Held, State, batch_of, chunks, some
from plates.density.joint import Joint
from plates.errors import NoExactRoute
from plates.evaluation.elements import picks
from plates.exact.factors.factor import Factor, Variable, spread
from plates.exact.factors.gaussian import side_by_side
from plates.exact.factors.grouping import Grouping
from plates.exact.fields.field import Numbering
from plates.exact.lowering.unknowns import is_normal
from plates.methods.mcmc.moves import switching_kernel as kernel
from plates.methods.mcmc.moves.cutset_gibbs import states_of
from plates.methods.mcmc.moves.move import FullConditional, Move
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget

_WINDOW_CELLS = 24
_SHARING = 1_000  # cells, up to which each window can afford to read all the rows


def switched_normals(joint: Joint, switch: str) -> list[str]:
    """The Gaussian unknowns whose distributions read it."""
    return [name for name in joint.children(switch) if is_normal(joint.declarations[name])]


def shared_normals(joint: Joint, normals: Sequence[str]) -> list[str]:
    """A few more beside them, such as an intercept, which every window should then hold."""
    near = [name for name in joint.around(normals).reads if name not in normals]
    found = [name for name in near if is_normal(item := joint.declarations[name]) and not item.plates]
    return (
        found if joint.size(found) < kernel.WIDTH - _WINDOW_CELLS and joint.size(normals) <= _SHARING else []
    )


def _starts(keys: Array, count: int) -> Array:
    """Of each key's run, once they are sorted."""
    return np.append(0, np.cumsum(np.bincount(keys, minlength=count)))


def _compressed(factor: Factor, budget: Budget) -> Factor:
    """The rows of a regression, as no more than it has coefficients."""
    if not (factor.gaussian and all(isinstance(ref.pick, int) for ref in factor.refs)):
        return factor
    return Grouping(0, factor.count, 1).multiply(factor, budget)


def _at(factor: Factor, batch: Variable | None, member: int) -> Factor:
    """For one member of a batch."""
    variables = [ref.variable for ref in factor.axes]
    if batch is None or batch not in variables:
        return factor
    others = tuple(ref for ref in factor.axes if ref.variable is not batch)
    return factor.mapped(lambda array: array.take(member, variables.index(batch), mode="clip"), others)


class _Rows:
    """Gaussian rows in the order of their owners. An extra switch, always in its first state, owns the others."""

    def __init__(self, switch: Variable, gaussians: Sequence[Variable], factors: Sequence[Factor]) -> None:
        ends = np.cumsum([0, *(own.count * own.size for own in gaussians)])
        firsts, parts = dict(zip(gaussians, ends, strict=False)), []
        for factor in factors:
            if factor.gaussian and factor.gaussian.rows:
                parts.append(_flat_rows(factor, switch, firsts))
        owners, lengths, cells, values = (np.concatenate(own, axis=-1) for own in zip(*parts, strict=True))
        order, rows = np.argsort(owners, kind="stable"), np.repeat(np.arange(len(owners)), lengths)
        entries = np.argsort(owners[rows], kind="stable")
        self.owners, self.owned = owners[order], _starts(owners, switch.count + 1)
        self.starts = np.append(0, np.cumsum(lengths[order]))
        self.cells, self.values = cells[entries], np.ascontiguousarray(values[:, entries])
        read = np.flatnonzero(self.cells >= 0)
        rows = np.repeat(np.arange(len(owners)), lengths[order])[read]
        self.reader_starts = _starts(self.cells[read], ends[-1])
        self.readers = rows[np.argsort(self.cells[read], kind="stable")]


def _flat_rows(factor: Factor, switch: Variable, firsts: dict[Variable, int]) -> tuple[Array, ...]:
    """Each row's owner and length; and each entry's cell and its value in each state. A target's cell is -1."""
    assert factor.gaussian is not None
    part, count = factor.gaussian.weighted(), factor.count
    starts = [firsts[ref.variable] + picks.as_array(ref.pick, count) * ref.size for ref in part.refs]
    columns = [own[:, None] + np.arange(ref.size) for own, ref in zip(starts, part.refs, strict=True)]
    cells = np.hstack([*columns, np.full((count, 1), -1)]).repeat(part.rows, axis=0)
    values = side_by_side([part.design, part.target], -1)
    values = np.broadcast_to(values, (switch.size, count, *values.shape[-2:])).reshape(-1, *cells.shape)
    kept = values.any(axis=0) | (cells < 0)
    owners = picks.as_array(factor.axes[0].pick if factor.axes else switch.count, count).repeat(part.rows)
    return owners, kept.sum(axis=1), cells[kept], values[:, kept]


def _tables(switch: Variable, factors: Sequence[Factor]) -> tuple[Array, Array, Array]:
    """Listed by each of their switches: where its list starts, the other switch, and (own state, other's state)."""
    parts, size = [], switch.size
    for factor in (factor for factor in factors if factor.axes):
        atoms = Numbering([switch]).atoms(factor.axes, factor.count)
        logs = np.broadcast_to(spread(factor.log, tuple(range(len(atoms))), 2), (size, size, factor.count))
        parts.append((atoms[0], atoms[-1], logs))
        two = atoms[0] != atoms[-1]
        parts.append((atoms[-1, two], atoms[0, two], logs.swapaxes(0, 1)[..., two]))
    own, others, logs = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    order = np.argsort(own, kind="stable")
    return _starts(own, switch.count), others[order], np.moveaxis(logs, -1, 0)[order].copy()


class SwitchingMove(Move):
    """The block is one switch and then its Gaussians. Raises `NoExactRoute` if their factors do not suit."""

    apart = True

    def __init__(self, conditional: FullConditional, state: Held, shared: int) -> None:
        """The first `shared` cells of the Gaussians are in every window."""
        self.conditional, self.names, self._shared = conditional, conditional.names, shared
        self._switch, *self._gaussians = (conditional.lowering.variables[name] for name in self.names)
        factors = next(self._each_chain(some(state, slice(1))))
        if (
            conditional.joint.declarations[self.names[0]].type.kind == "int"
            or any(not own.gaussian or own.solution for own in self._gaussians)
            or not any(factor.axes and factor.gaussian for factor in factors)
            or any(
                len(factor.axes) > (1 if factor.gaussian else 2)
                or any(ref.variable is not self._switch for ref in factor.axes)
                for factor in factors
            )
        ):
            raise NoExactRoute(f"a factor reads several elements of {self.names[0]}", (self.names[0],))
        cells = sum(own.count * own.size for own in self._gaussians) - shared
        self._length = int(np.clip(_WINDOW_CELLS * self._switch.count // cells, 2, _WINDOW_CELLS))
        items = (conditional.joint.declarations[name] for name in self.names)
        self._chained = any(parent.lags for item in items for parent in item.parents)
        self._in_runs = any(len(factor.axes) > 1 for factor in factors)
        self._fixed = None if conditional.given else self._laid_out(factors)

    def _each_chain(self, state: Held) -> Iterator[list[Factor]]:
        for members in chunks(batch_of(state), self.conditional.chunk):
            lowering, found = self.conditional.lower(some(state, members))
            factors = [*(factor for own in found.values() for factor in own), *lowering.indicators()]
            factors = [_compressed(factor, lowering.budget) for factor in factors]
            for member in range(members.stop - members.start):
                yield [_at(factor, lowering.batch, member) for factor in factors]

    def _laid_out(self, factors: Sequence[Factor]) -> tuple[_Rows, tuple[Array, ...]]:
        return _Rows(self._switch, self._gaussians, factors), _tables(self._switch, factors)

    def update(self, state: State, rng: np.random.Generator) -> None:
        switch, chains = self._switch, batch_of(state)
        states = np.zeros((chains, switch.count + 1), np.int64)
        states[:, :-1] = states_of(switch, state[switch.name].reshape(chains, -1))
        x = np.hstack([state[own.name].reshape(chains, -1) for own in self._gaussians], dtype=float)
        each = [self._fixed] * chains if self._fixed else map(self._laid_out, self._each_chain(state))
        for chain, (rows, tables) in enumerate(each):
            self._sweep(states[chain], x[chain], rows, tables, rng)
        assert switch.states is not None
        state[switch.name] = switch.states[states[:, :-1]].reshape(state[switch.name].shape)
        ends = np.cumsum([own.count * own.size for own in self._gaussians])
        for own, cells in zip(self._gaussians, np.split(x, ends[:-1], axis=1), strict=True):
            state[own.name] = cells.reshape(state[own.name].shape)

    def _sweep(
        self, states: Array, x: Array, rows: _Rows, tables: Sequence[Array], rng: np.random.Generator
    ) -> None:
        """Windows in order suit a chain, and shuffled ones let any two predictors trade places."""
        count = self._switch.count
        order = np.arange(count) if self._chained else rng.permutation(count)
        inner = np.arange(1 + rng.integers(self._length), count, self._length)
        cuts, windows = np.array([0, *inner, count]), len(inner) + 1
        window_of, proposals = np.empty(count, np.int64), 2 + self._in_runs
        window_of[order] = np.repeat(np.arange(windows), np.diff(cuts))
        compiled(kernel.sweep)(
            *(order, cuts, windows, window_of, proposals, states, self._switch.size, x, self._shared),
            *(rows.owners, rows.owned, rows.starts, rows.cells, rows.values, len(rows.cells)),
            *(rows.reader_starts, rows.readers, *tables),
            *(rng.random(3 * (proposals * count + windows)), rng.standard_normal(windows * kernel.WIDTH)),
            *(np.full(len(rows.owners), -1), np.full(len(x), -1), np.zeros(2 * kernel.WIDTH, np.int64)),
            np.zeros(4 * kernel.TRIANGLE),
        )
