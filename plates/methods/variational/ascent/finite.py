"""The finite unknowns, which are eliminated exactly with the others' moments in place of their values."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from plates.evaluation.elements import picks
from plates.evaluation.values import position_among
from plates.exact.elimination import Elimination
from plates.exact.factors.factor import Factor, Ref
from plates.exact.lowering.lowering import Lowering
from plates.methods.variational.ascent.marginals import Marginal, Mode
from plates.methods.variational.ascent.squares import Squares, summands_of
from plates.methods.variational.ascent.summands import Known, Summand, unsuited
from plates.record.node import varies
from plates.runtime.arrays import Array, Generator

_MOST_STATES = 2_500  # of one factor, each of which is a summand of its own


class FiniteUnknowns(ABC):
    """`value` is what they add to the bound beyond their `summands`, as long as no marginal has changed."""

    summands: Sequence[Summand] = ()
    value: float
    drawn: dict[str, Array]  # (atoms,), by the last update that drew

    @abstractmethod
    def update(self, mode: Mode) -> None: ...

    def message(self, marginal: Marginal) -> Array | float:
        """Beyond those of their `summands`."""
        return 0.0

    @abstractmethod
    def chances_in_parts(self, name: str) -> Iterator[Array]:
        """(atoms, states), for one run of atoms after another."""

    def chances(self, name: str) -> Array:
        return np.concatenate(list(self.chances_in_parts(name)))

    def likeliest(self, name: str) -> Array:
        return np.concatenate([own.argmax(axis=1) for own in self.chances_in_parts(name)])

    @abstractmethod
    def draws(self, count: int, rng: Generator) -> dict[str, Array]:
        """Each (count, atoms)."""


class Eliminated(FiniteUnknowns):
    """Any that elimination can sum out, such as a hidden chain. Each state of a factor has its own summands."""

    def __init__(
        self, lowering: Lowering, factors: Sequence[Factor], marginals: Mapping[str, Marginal], known: Known
    ) -> None:
        self._lowering = copy.copy(lowering)
        self._lowering.variables = {name: own for name, own in lowering.variables.items() if own.finite}
        self._fixed = [factor for factor in factors if factor.table and not varies(factor.log)]
        self._tables: dict[tuple[int, tuple[Ref, ...]], list[tuple[tuple[int, ...], Summand]]] = {}
        for factor in (factor for factor in factors if factor not in self._fixed):
            if math.prod(factor.sizes) > _MOST_STATES:
                raise unsuited(factor.label, "it has too many states")
            self._tables.setdefault((factor.count, factor.axes), []).extend(
                (state, summand)
                for state in np.ndindex(factor.sizes)
                for summand in summands_of(_in_state(factor, state), marginals, known)
            )
        self.summands = [summand for own in self._tables.values() for _, summand in own]
        for summand in self.summands:
            if isinstance(summand, Squares) and summand.groups:
                raise unsuited(summand.label, "it reads both finite and Gaussian unknowns of its own row")

    def update(self, mode: Mode) -> None:
        tables = {}
        for (count, axes), summands in self._tables.items():
            log = np.zeros((*(ref.size for ref in axes), count))
            for state, summand in summands:
                log[state] += summand.by_instance()
            tables[Factor(count, axes, log)] = summands
        self._factors = [*self._fixed, *tables]
        self._elimination = elimination = Elimination(self._lowering, factors=self._factors)
        elimination.require_possible()
        self.value = elimination.log
        if isinstance(mode, str):
            beliefs = elimination.beliefs(tables)
            weights = {
                own: np.broadcast_to(beliefs[own].weights.sum(axis=0), own.log.shape) for own in tables
            }
        else:
            self.drawn = {name: own[0] for name, own in self.draws(1, mode).items()}
            weights = {factor: self._indicator(factor) for factor in tables}
        for factor, summands in tables.items():
            self.value -= float(np.sum(weights[factor] * factor.log, where=weights[factor] > 0))
            for state, summand in summands:
                summand.weights = weights[factor][state]

    def _indicator(self, factor: Factor) -> Array:
        found, states = np.zeros(factor.log.shape), []
        for ref in factor.axes:
            assert ref.variable.states is not None
            own = self.drawn[ref.variable.name][picks.as_index(ref.pick)]
            states.append(position_among(ref.variable.states.tolist(), own))
        found[(*states, np.arange(factor.count))] = 1
        return found

    def chances_in_parts(self, name: str) -> Iterator[Array]:
        variable = self._lowering.variables[name]
        probe = Factor(variable.count, (Ref(variable, picks.everything(variable.count)),), np.zeros((1, 1)))
        weights = Elimination(self._lowering, [probe], factors=self._factors).beliefs([probe])[probe].weights
        yield np.broadcast_to(weights.sum(axis=0), (variable.size, variable.count)).T

    def draws(self, count: int, rng: Generator) -> dict[str, Array]:
        return {name: own.reshape(count, -1) for name, own in self._elimination.choose(count, rng).items()}


def _in_state(factor: Factor, state: tuple[int, ...]) -> Factor:
    def taken(array: Array) -> Array:
        return array[tuple(min(own, length - 1) for own, length in zip(state, array.shape, strict=False))]

    return factor.mapped(taken, ())
