"""Sweeps over a network too wide to eliminate: given a few atoms, all the others are drawn at once."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Sequence

import numpy as np

from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen


@frozen(eq=False)
class Scopes:
    """Table t begins at `offsets[t]`, and reads `atoms[starts[t]:starts[t + 1]]` with those `strides`."""

    offsets: Array
    starts: Array
    atoms: Array
    strides: Array
    cells: int  # of all the tables

    @property
    def tables(self) -> Array:
        """The table of each entry of `atoms`."""
        return np.repeat(np.arange(len(self.offsets)), np.diff(self.starts))


@frozen(eq=False)
class Sweep:
    """The steps of `sweep_tables`; its scopes include those of the messages."""

    scopes: Scopes
    atoms: Array
    messages: Array
    input_starts: Array
    inputs: Array
    operations: float


def single_sites(scopes: Scopes, sizes: Array, free: Array) -> Sweep:
    """Each free atom on its own."""
    count = max(len(scopes.offsets), 1)
    owners, inputs = np.divmod(np.unique((scopes.atoms * count + scopes.tables)[free[scopes.atoms]]), count)
    atoms = np.flatnonzero(free)
    starts = np.append(np.searchsorted(owners, atoms), len(owners))
    return Sweep(scopes, atoms, np.full(len(atoms), -1), starts, inputs, 8.0 * sizes[owners].sum())


class Cutsets:
    """Makes sweeps in which no product has more than `cells` cells. Each cuts where earlier ones did not."""

    def __init__(self, scopes: Scopes, sizes: Array, free: Array, rigid: Array, cells: float) -> None:
        self._scopes, self._cells = scopes, cells
        self._sizes: list[int] = sizes.tolist()
        self._touching: dict[int, list[int]] = {atom: [] for atom in np.flatnonzero(free).tolist()}
        atoms = scopes.atoms.tolist()
        self._reads = [
            {atom for atom in atoms[start:stop] if atom in self._touching}
            for start, stop in itertools.pairwise(scopes.starts.tolist())
        ]
        for table, read in enumerate(self._reads):
            for atom in read:
                self._touching[atom].append(table)
        # Holding an atom that zeros tie to others traps them too.
        self._reluctance = np.where(rigid, 3.0, 1.0)

    def sweep(self, rng: np.random.Generator) -> Sweep:
        order, cut = self._order(rng)
        self._reluctance[cut] *= 4
        rank = {atom: place for place, atom in enumerate(order)}
        reads = [{atom for atom in read if atom in rank} for read in self._reads]
        buckets: dict[int, list[int]] = {atom: [] for atom in order}
        for table, read in enumerate(reads):
            if read:
                buckets[min(read, key=rank.__getitem__)].append(table)
        messages, sent, operations = [-1] * len(cut), [], 0.0
        for atom in order:
            scope = set().union(*(reads[table] for table in buckets[atom])) - {atom}
            messages.append(len(reads) if scope else -1)
            operations += 8.0 * self._weight(atom, scope) * len(buckets[atom])
            if scope:
                buckets[min(scope, key=rank.__getitem__)].append(len(reads))
                reads.append(scope)
                sent.append(sorted(scope))
        inputs = [*(self._touching[atom] for atom in cut), *buckets.values()]
        return Sweep(
            self._with_messages(sent),
            np.array(cut + order, np.intp),
            np.array(messages, np.intp),
            np.cumsum([0, *map(len, inputs)]),
            np.fromiter(itertools.chain(*inputs), np.intp),
            operations,
        )

    def _weight(self, atom: int, neighbours: set[int]) -> int:
        return math.prod(map(self._sizes.__getitem__, neighbours), start=self._sizes[atom])

    def _order(self, rng: np.random.Generator) -> tuple[list[int], list[int]]:
        """Eliminate the lightest atom; if even that is too heavy, cut the best connected one around it."""
        around = {
            atom: set().union(*(self._reads[table] for table in tables)) - {atom}
            for atom, tables in self._touching.items()
        }
        ties = rng.random(len(self._sizes)).tolist()
        eagerness = (rng.uniform(1, 2, len(self._sizes)) / self._reluctance).tolist()

        def weight(atom: int) -> float:
            return self._weight(atom, around[atom]) if len(around[atom]) < 64 else math.inf

        weights = {atom: weight(atom) for atom in around}
        queue = [(cells, ties[atom], atom) for atom, cells in weights.items()]
        heapq.heapify(queue)
        order: list[int] = []
        cut: list[int] = []
        while queue:
            cells, _, atom = heapq.heappop(queue)
            if atom not in around or cells != weights[atom]:
                continue
            fits = cells <= self._cells or not around[atom]
            if not fits:
                heapq.heappush(queue, (cells, ties[atom], atom))
                atom = max([atom, *around[atom]], key=lambda other: len(around[other]) * eagerness[other])
            (order if fits else cut).append(atom)
            neighbours = around.pop(atom)
            for other in neighbours:
                if fits:
                    around[other] |= neighbours
                around[other] -= {atom, other}
                weights[other] = weight(other)
                heapq.heappush(queue, (weights[other], ties[other], other))
        return order, cut

    def _with_messages(self, sent: Sequence[list[int]]) -> Scopes:
        old, cells = self._scopes, self._scopes.cells
        offsets, strides = [], []
        for scope in sent:
            offsets.append(cells)
            stride = 1
            for atom in scope:
                strides.append(stride)
                stride *= self._sizes[atom]
            cells += stride

        def extended(array: Array, more: Sequence[int] | Array) -> Array:
            return np.concatenate([array, np.array(more, np.intp)])

        return Scopes(
            extended(old.offsets, offsets),
            extended(old.starts, old.starts[-1] + np.cumsum([len(scope) for scope in sent])),
            extended(old.atoms, [atom for scope in sent for atom in scope]),
            extended(old.strides, strides),
            cells,
        )
