"""The finite unknowns, with the others' moments in place of their values: eliminated exactly, if that can be done."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from plates.density.holding import repeatable
from plates.evaluation.elements import picks
from plates.evaluation.values import position_among
from plates.exact.elimination import Elimination
from plates.exact.factors.factor import Factor, Ref
from plates.exact.fields.field import Field, Numbering
from plates.exact.fields.mean_field import AtomSweeps
from plates.exact.fields.propagation import propagated
from plates.exact.lowering.lowering import Lowering
from plates.exact.tables.passes import draw
from plates.methods.variational.ascent.marginals import Marginal, Mode
from plates.methods.variational.ascent.products.squares import Squares, summands_of
from plates.methods.variational.ascent.summands import Known, Summand, unsuited
from plates.record.node import varies
from plates.runtime.arrays import Array, Generator

_MOST_STATES = 2_500  # of one factor, each of which is a summand of its own


class FiniteUnknowns(ABC):
    """`value` is what they add to the bound beyond their `summands`, as long as no marginal has changed."""

    summands: Sequence[Summand] = ()
    value: float
    drawn: dict[str, Array]  # (atoms,), by the last update that drew

    def start(self, rng: Generator) -> None:  # noqa: B027
        """For those whose update goes on from the last."""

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


class Tabled(FiniteUnknowns):
    """Each state of a factor has its own summands, whose values make a table."""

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
                for summand in summands_of(_in_state(_pooled(factor), state), marginals, known)
            )
        self.summands = [summand for own in self._tables.values() for _, summand in own]
        for summand in self.summands:
            if isinstance(summand, Squares) and summand.groups:
                raise unsuited(summand.label, "it reads both finite and Gaussian unknowns of its own row")

    def _expected(self) -> dict[Factor, list[tuple[tuple[int, ...], Summand]]]:
        tables = {}
        for (count, axes), summands in self._tables.items():
            log = np.zeros((*(ref.size for ref in axes), max((own.count for _, own in summands), default=1)))
            for state, summand in summands:
                log[state] += summand.by_instance()
            tables[Factor(count, axes, log)] = summands
        return tables

    def _weigh(self, summands: list[tuple[tuple[int, ...], Summand]], weights: Array) -> None:
        totals = weights.sum(axis=-1, keepdims=True)
        for state, summand in summands:
            summand.weights = (weights if summand.count > 1 else totals)[state]


class Eliminated(Tabled):
    """Any that elimination can sum out, such as a hidden chain. Raises `TooLarge` for others."""

    def __init__(
        self, lowering: Lowering, factors: Sequence[Factor], marginals: Mapping[str, Marginal], known: Known
    ) -> None:
        super().__init__(lowering, factors, marginals, known)
        blank = (
            Factor(count, axes, np.zeros((*(ref.size for ref in axes), 1))) for count, axes in self._tables
        )
        Elimination(self._lowering, factors=[*self._fixed, *blank], budget=repeatable(lowering.problem))

    def update(self, mode: Mode) -> None:
        tables = self._expected()
        self._factors = [*self._fixed, *tables]
        self._elimination = elimination = Elimination(self._lowering, factors=self._factors)
        elimination.require_possible()
        self.value = elimination.log
        if isinstance(mode, str):
            beliefs = elimination.beliefs(tables)
            weights = {
                own: np.broadcast_to(beliefs[own].weights.sum(axis=0), (*own.sizes, own.count))
                for own in tables
            }
        else:
            self.drawn = {name: own[0] for name, own in self.draws(1, mode).items()}
            weights = {factor: self._indicator(factor) for factor in tables}
        for factor, summands in tables.items():
            self.value -= float(np.sum(weights[factor] * factor.log, where=weights[factor] > 0))
            self._weigh(summands, weights[factor])

    def _indicator(self, factor: Factor) -> Array:
        found, states = np.zeros((*factor.sizes, factor.count)), []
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


class Factorised(Tabled):
    """Those that are tied in too many pairs, as in a blockmodel or an image. Each atom is taken as independent.

    At their mean they take the states that the data alone likes best, since soft ones would soon all be alike.
    """

    _sweeps: AtomSweeps | None = None

    @property
    def is_tied_by_data(self) -> bool:
        return any(len(axes) > 1 for _, axes in self._tables)

    @property
    def are_alike(self) -> bool:
        """Whether all the atoms of each variable have much the same chances."""
        return all(self.chances(name).std(axis=0).max() < 0.1 for name in self._lowering.variables)

    def start(self, rng: Generator) -> None:
        self._numbering = numbering = Numbering(list(self._lowering.variables.values()))
        self._firsts = np.append(0, numbering.sizes.cumsum())
        self._chances = np.zeros(self._firsts[-1])
        self._chances[self._firsts[:-1] + rng.integers(numbering.sizes)] = 1

    def update(self, mode: Mode) -> None:
        tables, lowering, rng = self._expected(), self._lowering, None if isinstance(mode, str) else mode
        factors = [*self._fixed, *tables]

        def marginals(field: Field) -> Array:
            if lowering.reductions or any(logs.min() == -np.inf for _, logs in field.cliques):
                raise unsuited(next(iter(lowering.variables)), "its elements rule out each other's states")
            self._sweeps = self._sweeps or AtomSweeps(field)
            self._chances = self._sweeps.swept(field, self._chances, mode != "spread", rng)
            return np.log(self._chances)

        said = {
            own for own, parts in tables.items() if any(s.label not in lowering.variables for _, s in parts)
        }
        heeded = [own if mode != "mean" or own in said else _ruled_out_by(own) for own in factors]
        beliefs = propagated(lowering, heeded, factors, marginals)
        self.value = -float(np.sum(self._chances * np.log(self._chances), where=self._chances > 0))
        for factor in factors:
            weights = np.broadcast_to(beliefs[factor].weights[0], (*factor.sizes, factor.count))
            if factor in tables:
                self._weigh(tables[factor], weights)
            else:
                self.value += float(np.sum(weights * factor.log, where=weights > 0))
        if rng:
            self.drawn = {name: own[0] for name, own in self.draws(1, rng).items()}

    def chances_in_parts(self, name: str) -> Iterator[Array]:
        variable = self._lowering.variables[name]
        first = self._firsts[self._numbering.firsts[variable]]
        yield self._chances[first : first + variable.count * variable.size].reshape(variable.count, -1)

    def draws(self, count: int, rng: Generator) -> dict[str, Array]:
        return {
            name: own.states[draw(self.chances(name).T[:, None], (count, own.count), rng)]
            for name, own in self._lowering.variables.items()
            if own.states is not None
        }


def _ruled_out_by(factor: Factor) -> Factor:
    return replace(factor, log=np.where(factor.log > -np.inf, 0.0, factor.log))


def _pooled(factor: Factor) -> Factor:
    """As one instance, if it is on pairs and they differ only in the finite unknowns that they read."""
    axes = len(factor.axes)
    alike = all(array.shape[axes] == 1 for array in factor.arrays())
    alike &= all(isinstance(ref.pick, int) for ref in factor.refs[axes:])
    return replace(factor, count=1) if alike and axes > 1 else factor


def _in_state(factor: Factor, state: tuple[int, ...]) -> Factor:
    def taken(array: Array) -> Array:
        return array[tuple(min(own, length - 1) for own, length in zip(state, array.shape, strict=False))]

    return factor.mapped(taken, ())
