"""The textbook elimination of a network, one variable at a time, recorded as a derivation."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from math import prod
from string import ascii_letters
from typing import NamedTuple

import numpy as np

from plates.answers.derivation import Cost, Derivation, Step, Term, message_name
from plates.exact.network.query import Evidence, impossible
from plates.exact.network.structure import Potential
from plates.exact.tables.ordering import Buckets, Scope, cliques
from plates.exact.tables.passes import LOWEST
from plates.exact.tables.plan import Task
from plates.exact.tables.products import add_all
from plates.runtime.arrays import Array

_COMPUTED_CELLS = 2**22  # a larger product is only costed
_ALL_COMPUTED_CELLS = 2**24  # and so is every one after this many cells, as the derivation keeps them
_LOG_FLOAT_RANGE = 700
_PATIENCE = 1_000  # search for the best order as if it were to be used this often


class _Factor(NamedTuple):
    term: Term
    scope: Scope
    logs: "Array | None"


class Deriver:
    """Writes out queries on some potentials, with `observed` substituted."""

    def __init__(self, names: Sequence[str], states: Sequence[Sequence[str]], observed: Evidence) -> None:
        self._names, self._states, self._observed = names, states, observed
        self._sizes = [len(labels) for labels in states]
        self._cells_left = _ALL_COMPUTED_CELLS

    def derive(
        self,
        potentials: Sequence[Potential],
        factor_names: Sequence[str],
        targets: Sequence[int],
        evidence: Evidence,
        first: Sequence[int],
    ) -> Derivation:
        names = self._names
        dropped = [] if first else _barren(potentials, {*targets, *evidence})
        gone = set(dropped)
        factors = [
            self._substituted(potential, name or f"f{number}")
            for number, (potential, name) in enumerate(
                zip_longest(potentials, factor_names[: len(potentials)])
            )
            if potential.child not in gone
        ]
        loose = set(range(len(names))).difference(gone, self._observed, *[factor.scope for factor in factors])
        factors += [_Factor(Term("1", (names[v],)), (v,), np.zeros(self._sizes[v])) for v in sorted(loose)]
        task = Task(names, self._sizes, [factor.scope for factor in factors], tuple(targets), runs=_PATIENCE)
        best = task.good_order()[0]
        order = replace(task, first=first).good_order()[0] if first else best
        steps, remaining = self._eliminate(factors, order)
        logs = self._multiply(remaining, tuple(targets))
        log_z = None if logs is None else float(_log_sum(logs, None))
        if log_z == -np.inf:
            raise impossible(names, evidence)
        ignored = ", ".join(names[variable] for variable in first if variable not in set(order))
        return Derivation(
            targets=self._named(targets),
            steps=tuple(steps),
            evidence={
                names[variable]: str(self._states[variable][state]) for variable, state in evidence.items()
            },
            factors=tuple(factor.term for factor in factors),
            dropped=self._named(dropped),
            remaining=tuple(factor.term for factor in remaining),
            unnormalised=_plain(logs),
            posterior=None if logs is None else np.exp(logs - log_z),
            log_z=log_z,
            states={names[variable]: tuple(map(str, self._states[variable])) for variable in targets},
            best=min(self._cost(task, order), self._cost(task, best), key=lambda cost: cost.work)
            if first
            else None,
            notes=(f"Asked for or observed, and so not eliminated: {ignored}.",) if ignored else (),
        )

    def _named(self, variables: Sequence[int]) -> tuple[str, ...]:
        return tuple(self._names[variable] for variable in variables)

    def _cost(self, task: Task, order: Sequence[int]) -> Cost:
        cells = [cells for _, cells in cliques(task.sizes, task.scopes, order)]
        return Cost(self._named(order), max(cells, default=0), sum(cells))

    def _substituted(self, potential: Potential, name: str) -> _Factor:
        observed = self._observed
        texts = tuple(
            self._names[v] + (f" = {self._states[v][observed[v]]}" if v in observed else "")
            for v in potential.scope
        )
        term = Term(name, texts) if potential.child is None else Term("P", texts[-1:], texts[:-1])
        values = np.asarray(potential.values, float)[
            tuple(observed.get(v, slice(None)) for v in potential.scope)
        ]
        with np.errstate(divide="ignore"):
            logs = values if potential.log else np.log(values)
        return _Factor(term, tuple(v for v in potential.scope if v not in observed), np.asarray(logs))

    def _eliminate(
        self, factors: Sequence[_Factor], order: Sequence[int]
    ) -> tuple[list[Step], list[_Factor]]:
        buckets, waiting = Buckets([factor.scope for factor in factors], order), dict(enumerate(factors))
        steps = []
        for index, variable in enumerate(order):
            taken = [waiting.pop(slot) for slot in buckets.slots[index]]
            scope = tuple(sorted(set().union(*[factor.scope for factor in taken])))
            left = tuple(other for other in scope if other != variable)
            product = self._multiply(taken, scope)
            message = None if product is None else _log_sum(product, scope.index(variable))
            waiting[len(factors) + index] = _Factor(
                Term(message_name(index + 1), self._named(left)), left, message
            )
            buckets.file(len(factors) + index, left)
            terms, cells = tuple(factor.term for factor in taken), prod(self._sizes[other] for other in scope)
            steps.append(
                Step(
                    self._names[variable], terms, self._named(scope), cells, _plain(product), _plain(message)
                )
            )
        return steps, list(waiting.values())

    def _multiply(self, factors: Sequence[_Factor], scope: Scope) -> "Array | None":
        """The logarithm of the factors' product over `scope`, unless it or one of them is too large."""
        cells = prod(self._sizes[variable] for variable in scope)
        arrays = [factor.logs for factor in factors if factor.logs is not None]
        if (
            len(arrays) < len(factors)
            or len(scope) > len(ascii_letters)
            or cells > min(_COMPUTED_CELLS, self._cells_left)
        ):
            return None
        self._cells_left -= cells
        letter = dict(zip(scope, ascii_letters, strict=False))
        terms = ["".join(letter[variable] for variable in factor.scope) for factor in factors]
        return np.asarray(add_all([*terms, ""], [*arrays, np.zeros(())], ascii_letters[: len(scope)]))


def _barren(potentials: Sequence[Potential], wanted: set[int]) -> list[int]:
    """The variables with conditional tables on which nothing wanted, and no factor, depends."""
    parents = {potential.child: potential.scope for potential in potentials if potential.child is not None}
    reached = [*wanted, *[v for potential in potentials if potential.child is None for v in potential.scope]]
    for variable in reached:
        reached += parents.pop(variable, ())
    return sorted(parents)


def _log_sum(logs: Array, axis: int | None) -> Array:
    shift = logs.max(axis, keepdims=True, initial=LOWEST)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.exp(logs - shift).sum(axis)) + np.squeeze(shift, axis))


def _plain(logs: "Array | None") -> "Array | None":
    """None also if the numbers are too large or small for floats."""
    return None if logs is None or _LOG_FLOAT_RANGE < abs(logs.max()) < np.inf else np.asarray(np.exp(logs))
