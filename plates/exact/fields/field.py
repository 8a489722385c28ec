"""A Markov random field: tables of logarithms over numbered atoms, with all the tables of one shape in one array."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from plates.evaluation.elements import picks
from plates.exact.factors.factor import Factor, Ref, Variable, spread
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget


class Cliques(NamedTuple):
    atoms: Array  # (axes, tables)
    logs: Array  # (*states of each axis, tables or 1)

    def at(self, states: Iterable[Array]) -> Array:
        """Each table's entry at these states of its axes."""
        return self.logs[(*states, np.arange(self.logs.shape[-1]))]


class Field:
    """`unary` has the logarithms of single atoms end to end, with atom i's from `firsts[i]`."""

    def __init__(self, sizes: Array, tables: Iterable[Cliques]) -> None:
        self.sizes, self.firsts = sizes, np.append(0, np.cumsum(sizes))
        self.constant, self.unary = 0.0, np.zeros(self.firsts[-1])
        self.cliques: list[Cliques] = []  # of two atoms or more
        for atoms, logs in (part for whole in tables for part in _without_repeats(whole)):
            if len(atoms) > 1:
                self.cliques.append(Cliques(atoms, logs))
            elif len(atoms):
                for state, own in enumerate(logs):
                    np.add.at(self.unary[state:], self.firsts[atoms[0]], own)
            else:
                self.constant += float(np.broadcast_to(logs, atoms.shape[1]).sum())

    @staticmethod
    def of_tables(sizes: Sequence[int], scopes: Sequence[Sequence[int]], logs: Sequence[Array]) -> Field:
        alike: dict[tuple[int, ...], list[int]] = {}
        for slot, log in enumerate(logs):
            alike.setdefault(log.shape, []).append(slot)
        stacked = (
            Cliques(
                np.array([scopes[slot] for slot in slots], np.intp).T,
                np.moveaxis(np.array([logs[slot] for slot in slots]), 0, -1),
            )
            for slots in alike.values()
        )
        return Field(np.array(sizes), stacked)

    def score(self, states: Array) -> float:
        """The sum of all the logarithms at one state of each atom."""
        shared = sum(cliques.at(states[cliques.atoms]).sum() for cliques in self.cliques)
        return float(self.constant + self.unary[self.firsts[:-1] + states].sum() + shared)

    @property
    def pairwise(self) -> bool:
        return all(len(cliques.atoms) == 2 for cliques in self.cliques)


class Numbering:
    """The atoms of some finite variables, end to end."""

    def __init__(self, variables: Sequence[Variable]) -> None:
        counts = [variable.count for variable in variables]
        self.firsts = dict(zip(variables, itertools.accumulate([0, *counts]), strict=False))
        self.sizes = np.repeat([variable.size for variable in variables], counts).astype(np.intp)

    def atoms(self, refs: Sequence[Ref], count: int) -> Array:
        """(refs, instances)"""
        rows = [self.firsts[ref.variable] + picks.as_array(ref.pick, count) for ref in refs]
        return np.array(rows, np.intp).reshape(len(refs), count)

    def values(self, states: Array) -> dict[Variable, Array]:
        """The run-time value of each variable's atoms at these states."""
        return {
            v: v.states[states[at : at + v.count]] for v, at in self.firsts.items() if v.states is not None
        }

    def field(self, factors: Sequence[Factor], budget: Budget) -> Field:
        messages = sum(factor.count * sum(factor.sizes) for factor in factors if len(factor.axes) > 1)
        budget.afford(messages, lambda: (variable.name for variable in self.firsts))
        tables = (
            Cliques(self.atoms(f.axes, f.count), np.broadcast_to(f.log, (*f.sizes, f.log.shape[-1])))
            for f in factors
            if f.count
        )
        return Field(self.sizes, tables)


def _without_repeats(cliques: Cliques) -> Iterator[Cliques]:
    """A table that reads one atom on two axes is replaced by its diagonal."""
    atoms, logs = cliques
    for first, second in itertools.combinations(range(len(atoms)), 2):
        if (same := atoms[first] == atoms[second]).any():
            kept = [axis for axis in range(len(atoms)) if axis != second]
            positions = tuple(kept.index(first if axis == second else axis) for axis in range(len(atoms)))
            diagonal = spread(picks.take(logs, np.flatnonzero(same), -1), positions, len(kept))
            yield from _without_repeats(Cliques(atoms[kept][:, same], diagonal))
            atoms, logs = atoms[:, ~same], picks.take(logs, np.flatnonzero(~same), -1)
    if atoms.shape[1]:
        yield Cliques(atoms, logs)
