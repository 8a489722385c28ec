"""Bucket elimination (Dechter 1999) as a lecturer writes it: the one place where a derivation's steps are made.

A variable in a plate goes element by element if its factors each read one element, in one sweep if they look a fixed
way back, and otherwise all at once. Where the factors have tables, so do the steps.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from plates.exact.tables.passes import LOWEST
from plates.language.writing import maths
from plates.language.writing.maths import (
    DOTS,
    ONE,
    ZERO,
    Math,
    at,
    big,
    call,
    equal,
    infix,
    name,
    substituted,
    times,
)
from plates.language.writing.symbols import Symbols
from plates.queries.explain.joint import Factor, Joint, cut, distinct, multiplied
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_COMPUTED_CELLS = 2**22  # a larger product is only costed
_ALL_COMPUTED_CELLS = 2**24  # and so is every one after this many cells, as the derivation keeps them
_MOST_NESTED = 8  # steps whose sums are written one inside another
_MOST_LEFT = 40  # factors that are listed after a step
_MOST_BITS = 4096  # of a count of entries that is worked out
_MANY_STATES, _MANY_ELEMENTS = 10, 100  # stand for sizes when orders are compared


class Entries(NamedTuple):
    """How large a table over some variables is."""

    formula: Math | None  # None if they are not all finite
    cells: int | None  # if their sizes are known
    weight: float  # a logarithm by which to compare it, as if all plates were long


@frozen(eq=False)
class Step:
    """`own` is what is eliminated, for each element of `message.plates`. A chain has its recursion's `sweep`."""

    keys: tuple[Math, ...]
    own: tuple[Math, ...]
    operator: str
    taken: Sequence[Factor]
    product: Factor  # ψ
    message: Factor  # τ
    equations: Sequence[Math]
    sweep: Sweep | None = None
    left: Math | None = None  # the product of the factors that wait after it


class Sweep(NamedTuple):
    plate: Math
    state: tuple[Math, ...]  # what the forward message is over
    oldest: tuple[Math, ...]  # what each turn eliminates
    forward: Math
    factors: Math  # of one turn

    @property
    def start(self) -> tuple[str | Math, ...]:
        return "At the first ", self.plate, " there is no earlier message or state."


def arranged(factors: Iterable[Factor], outer: Collection[Math] = (), nested: bool = False) -> Math:
    """Their product, with one sign for those that share the plates which are not `outer`."""
    groups: dict[tuple[Math, ...], list[Math]] = {(): []}
    for factor in factors:
        under = (*(plate for plate in factor.plates if plate not in outer), *factor.where)
        groups.setdefault(under, []).append(factor.nested if nested and factor.nested else factor.written)
    parts = []
    for under, members in groups.items():
        product = times(
            *maths.shortened(sorted(members, key=lambda own: own.kind in ("sum", "max", "integral")))
        )
        parts += [big("product", product, *under)] if under else [product]
    return times(*parts)


class Narrator:
    """It leaves `steps`, and the factors still `waiting`."""

    def __init__(self, joint: Joint, symbols: Symbols, maximised: Collection[Math] = ()) -> None:
        self.joint, self.maximised = joint, maximised
        self.psi, self.tau = symbols.unused("ψ", "δ", "χ"), symbols.unused("τ", "ζ", "ω")
        self.alpha = symbols.unused("α", "a", "F")  # of a forward message
        self.steps: list[Step] = []
        self.waiting: dict[Factor, None] = {}
        self.reading: dict[Math, list[Factor]] = {
            key: [] for key in joint.variables
        }  # those not yet eliminated
        self._cells_left = _ALL_COMPUTED_CELLS
        for factor in joint.factors:
            self._file(factor)

    def _file(self, factor: Factor) -> None:
        self.waiting[factor] = None
        for key in dict.fromkeys(map(self.joint.owner, factor.scope)):
            self.reading[key].append(factor)

    def _bucket(self, keys: Iterable[Math]) -> list[Factor]:
        return list(dict.fromkeys(own for key in keys for own in self.reading[key] if own in self.waiting))

    def operator(self, key: Math) -> str:
        return (
            "max" if key in self.maximised else "integral" if self.joint.variables[key].continuous else "sum"
        )

    def shown(self, scope: Iterable[Math]) -> list[Math]:
        """A whole plate is spelt out, as in Y[0], …, Y[m - 1]."""
        found = []
        for use in scope:
            plates = self.joint.variables[self.joint.owner(use)].plates[len(use.indices) :]
            spelt = len(plates) == 1 and plates[0].value is not None
            found += [at(use, ZERO), DOTS, at(use, maths.length(plates[0].value) - 1)] if spelt else [use]
        return found

    def entries(self, scope: Iterable[Math]) -> Entries:
        exponents, weight, finite = Counter[tuple[int | str, Math]](), 0.0, True
        for use in scope:
            variable = self.joint.variables[key := self.joint.owner(use)]
            lengths, count = variable.lengths[len(use.indices) - len(key.indices) :], variable.count
            amount, rest = maths.coefficient(times(*map(maths.length, lengths)))
            exponents[count or 0, rest] += int(amount)
            finite &= count is not None
            states = count if isinstance(count, int) else _MANY_STATES
            weight += math.log(states) * _MANY_ELEMENTS ** len(variable.plates[len(use.indices) :])
        bases = dict.fromkeys(count for count, _ in exponents)
        powers = {
            base: maths.add(*(times(n, own) for (b, own), n in exponents.items() if b == base))
            for base in bases
        }
        formula = times(
            *(
                maths.form("power", maths.length(b), n) if n != ONE else maths.length(b)
                for b, n in powers.items()
            )
        )
        known = all(
            isinstance(b, int) and n.kind == "number" and n.value <= _MOST_BITS for b, n in powers.items()
        )
        count = math.prod(int(b) ** int(n.value) for b, n in powers.items()) if known and finite else None
        return Entries(formula if finite else None, count, weight)

    def tables(self, factors: Sequence[Factor], scope: Sequence[Math]) -> Array | None:
        """The logarithm of the factors' product, unless it is too large or they have no numbers."""
        sizes = [len(self.joint.variables[self.joint.owner(own)].states) for own in scope]
        if any(own.logs is None for own in factors) or not 0 < math.prod(sizes) <= min(
            _COMPUTED_CELLS, self._cells_left
        ):
            return None
        self._cells_left -= math.prod(sizes)
        return multiplied(self.joint.variables, factors, scope) if len(scope) <= 32 else None

    def eliminate(self, key: Math) -> None:
        if key not in self.reading:  # it went with a chain
            return
        step = self.planned(key)
        product, message = step.product, step.message
        if (logs := self.tables(step.taken, product.scope)) is not None:
            axis = product.scope.index(key)
            product = replace(product, logs=logs)
            message = replace(message, logs=logs.max(axis) if step.operator == "max" else log_sum(logs, axis))
        for factor in self._bucket(step.keys):
            del self.waiting[factor]
        for own in step.keys:
            del self.reading[own]
        self._file(message)
        left = arranged(self.waiting) if len(self.waiting) <= _MOST_LEFT else None
        self.steps.append(replace(step, product=product, message=message, left=left))

    def planned(self, key: Math) -> Step:
        """The step that would eliminate a variable now, without its numbers."""
        plates = self.joint.variables[key].plates
        if plates and (chain := self._chain(key)):
            return self._swept(*chain)
        taken = self._bucket([key])
        regrouped = [self._regrouped(factor, key) for factor in taken]
        if all(use == at(key, *plates) for factor in regrouped for use in self._uses(factor, key)):
            taken = regrouped
        uses = [use for factor in taken for use in self._uses(factor, key)]
        depth = next(n for n in range(len(plates), -1, -1) if all(u.indices[:n] == plates[:n] for u in uses))
        outer, own = plates[:depth], at(key, *plates[:depth])
        scope = distinct(
            [*(self._within(use, outer) if use.base != key else own for f in taken for use in f.scope), own]
        )
        rest, operator = tuple(use for use in scope if use != own), self.operator(key)
        product, message = self._named(self.psi, outer, scope), self._named(self.tau, outer, rest)
        equations = [
            equal(product.written, arranged(taken, outer)),
            equal(message.written, big(operator, product.written, own)),
        ]
        nested = self._nested(operator, taken, outer, [own])
        return Step((key,), (own,), operator, taken, product, replace(message, nested=nested), equations)

    def _uses(self, factor: Factor, key: Math) -> list[Math]:
        return [use for use in factor.scope if self.joint.owner(use) == key]

    def _within(self, use: Math, outer: Collection[Math]) -> Math:
        return cut(use, lambda index: any(own.kind == "index" and own not in outer for own in index.walk()))

    def _named(self, letter: str, plates: tuple[Math, ...], scope: tuple[Math, ...]) -> Factor:
        return Factor(
            call(at(name(f"{letter}{len(self.steps) + 1}"), *plates), self.shown(scope)), scope, plates
        )

    def _nested(
        self, operator: str, taken: Sequence[Factor], outer: Collection[Math], own: Sequence[Math]
    ) -> Math | None:
        shallow = len(self.steps) < _MOST_NESTED and all(factor.nested for factor in taken)
        return big(operator, arranged(taken, outer, nested=True), *own) if shallow else None

    def _regrouped(self, factor: Factor, key: Math) -> Factor:
        """Rows that read a[g[n]] are, for each j, those with g[n] = j."""
        plates, uses = self.joint.variables[key].plates, self._uses(factor, key)
        if not (len(plates) == len(uses) == len(uses[0].indices) == 1) or plates[0] in factor.plates:
            return factor
        if not uses[0].has(*factor.plates) or uses[0].indices[0].kind != "at":
            return factor
        change = {uses[0]: at(key, *plates)}
        written, nested = (own and substituted(own, change) for own in (factor.written, factor.nested))
        scope, where = (
            tuple(change.get(use, use) for use in factor.scope),
            (infix("=", *uses[0].indices, *plates),),
        )
        return Factor(written or ONE, scope, (*plates, *factor.plates), None, nested, where)

    # Chains.

    def _chain(self, key: Math) -> tuple[Math, dict[Math, int]] | None:
        """The plate along which a variable looks back, and how far it and those bound up with it do."""
        plates, lagged, reach, keys = self.joint.variables[key].plates, set[Math](), dict[Math, int](), [key]
        for member in keys:
            for use in (use for factor in self._bucket([member]) for use in factor.scope):
                if self.joint.variables[own := self.joint.owner(use)].plates != plates:
                    continue
                lags = [plate - index for plate, index in zip(plates, use.indices, strict=False)]
                if len(lags) < len(plates) or not all(
                    lag.kind == "number" and lag.value >= 0 for lag in lags
                ):
                    return None
                lagged.update(plate for plate, lag in zip(plates, lags, strict=True) if lag != ZERO)
                reach[own] = max(reach.get(own, 0), *(int(lag.value) for lag in lags))
                keys += [own] * (own not in keys)
        alike = len({self.operator(own) for own in keys}) == 1
        return (lagged.pop(), reach) if len(lagged) == 1 and reach[key] and alike else None

    def _swept(self, index: Math, reach: dict[Math, int]) -> Step:
        keys, taken = tuple(reach), self._bucket(reach)
        plates, operator = self.joint.variables[keys[0]].plates, self.operator(keys[0])
        outer = tuple(plate for plate in plates if plate != index)

        def element(key: Math, lag: int) -> Math:
            return substituted(at(key, *plates), {index: index - lag})

        state = tuple(element(key, lag) for key in keys for lag in reversed(range(reach[key])))
        oldest = tuple(element(key, reach[key]) for key in keys)
        rest = distinct(
            [self._within(use, outer) for factor in taken for use in factor.scope if use.base not in keys]
        )
        product, message = (
            self._named(self.psi, plates, (*oldest, *state, *rest)),
            self._named(self.tau, outer, rest),
        )
        earlier = sum(step.sweep is not None for step in self.steps)
        forward = call(at(name(self.alpha + "'" * earlier), *plates), self.shown((*state, *rest)))
        factors = arranged(taken, plates)
        last = {index: name("last") if index.value is None else maths.length(index.value) - 1}
        equations = [
            equal(product.written, times(substituted(forward, {index: index - 1}), factors)),
            equal(forward, big(operator, product.written, *oldest)),
            equal(message.written, substituted(big(operator, forward, *state), last)),
        ]
        whole = tuple(self._within(at(key, *plates), outer) for key in keys)
        message = replace(message, nested=self._nested(operator, taken, outer, whole))
        own = tuple(at(key, *plates) for key in keys)
        return Step(
            keys,
            own,
            operator,
            taken,
            product,
            message,
            equations,
            Sweep(index, state, oldest, forward, factors),
        )


def log_sum(logs: Array, axis: int | None) -> Array:
    shift = logs.max(axis, keepdims=True, initial=LOWEST)
    with np.errstate(divide="ignore"):
        return np.asarray(np.log(np.exp(logs - shift).sum(axis)) + np.squeeze(shift, axis))
