"""Distributions that touch a conjugate variable, as coefficients on its statistics."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from plates.builtins.families.discrete import Bernoulli, Categorical
from plates.builtins.pairings import CHANCE, PAIRINGS, PRIORS, PROPORTIONS, RATE, Pairing
from plates.builtins.priors import Statistics
from plates.evaluation.branches import Branch, integer_states, named_arrays, outcome
from plates.evaluation.values import Value, constant
from plates.exact.factors.factor import Conjugate, Factor
from plates.exact.lowering.cells import Case, Cells, masked
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.exact.lowering.symbols import Opaque, Scaled, filled, plain, subscript, unknowns
from plates.record.node import possibly, surely
from plates.runtime.arrays import Array


def is_precision(value: Scaled, exponent: float, rank: int = 0) -> bool:
    """Whether the value is proportional to its variables' precision Λ raised to `exponent`."""
    priors = [variable.prior for variable in value.variables]
    return all(
        prior is not None and prior.rank <= rank and getattr(prior, "power", 0) * value.power == exponent
        for prior in priors
    )


def paired_argument(evaluator: SymbolicEvaluator, branch: Branch) -> tuple[Pairing, Scaled, dict[str, Array]]:
    """The conjugate argument of a branch, and all its arguments with that one's coefficient in its place."""
    pairing = PAIRINGS.get(branch.family)
    symbolic = {keyword: value for keyword, value in branch.arguments.items() if type(value) is not Value}
    last = branch.family.parameters[-1].name
    value = symbolic.pop(last, None) if pairing else None
    if symbolic or pairing is None or value is None:
        raise Opaque(*symbolic.values())
    if not isinstance(value, Scaled):
        raise Opaque(value)
    coefficient = plain(value)
    if pairing.prior is RATE:
        if not is_precision(value, 1):
            raise Opaque(value)
    else:
        is_atom = Value(value.atoms.array[(...,) + (None,) * len(value.atom_shape)] >= 0, value.rank).array
        priors = {variable.prior for variable in unknowns(value)}
        if priors != {pairing.prior} or value.power != 1 or possibly(is_atom & (value.array != 1)):
            raise Opaque(value)
        stand_in = 1 / value.atom_shape[0] if value.atom_shape else 0.5
        coefficient = Value(
            np.where(is_atom, stand_in, value.array)
            if not is_atom.all()
            else np.full((1,) * (value.rank + 1), stand_in),
            value.rank,
        )
        if value.atom_shape:
            coefficient = filled(coefficient, coefficient.shape[:-1] + value.atom_shape)
    return (
        pairing,
        value,
        named_arrays(evaluator, branch, {**branch.arguments, last: coefficient})[0],
    )


def as_bernoulli(branch: Branch) -> Branch:
    """`[θ, 1 - θ]` over two states is the Bernoulli that it stands for; any other branch is itself."""
    chances = branch.arguments.get("p")
    if (
        branch.family != Categorical()
        or not isinstance(chances, Scaled)
        or chances.atom_shape
        or chances.shape != (2,)
        or integer_states(branch.declaration.type)
    ):
        return branch
    atoms = filled(chances.atoms, (2,)).array
    if (atoms < 0).any() or (atoms[..., 0] ^ 1 != atoms[..., 1]).any() or possibly(chances.array != 1):
        return branch
    node = replace(branch.node, family=Bernoulli())
    return replace(branch, node=node, family=node.family, arguments={"p": subscript(chances, [constant(1)])})


def flat_arguments(cells: Cells, branch: Branch, named: dict[str, Array]) -> tuple[Array, ...]:
    """The family's own arguments, one for each cell."""
    family = branch.family
    pairs = zip(family.canonical(named), family.parameters, strict=True)
    return tuple(cells.flat(Value(array, len(cells.shape) + slot.rank), slot.rank) for array, slot in pairs)


def likelihood_factors(evaluator: SymbolicEvaluator, branch: Branch, x: Value) -> Iterator[Factor]:
    """For a plain outcome whose distribution has a conjugate argument."""
    branch = as_bernoulli(branch)
    family, label = branch.family, branch.declaration.name
    pairing, value, named = paired_argument(evaluator, branch)
    cells = Cells(evaluator, x.shape[: x.rank - family.rank], branch.mask)
    array, blank = outcome(branch, x)
    if blank is not None:
        cells.without(blank)
    array, arguments = cells.flat(Value(array, x.rank), family.rank), flat_arguments(cells, branch, named)
    # Data was checked against its type; an enumerated or held outcome may lie outside this branch's support.
    sure = (
        pairing.bare
        and x.known
        and branch.declaration.distribution is branch.node
        and bool(family.states or family.kind == "index")
    )
    for case in cells.cases(value):
        if case.ref is None:
            yield cells.factor(masked(family.log_density(array, *arguments), case.mask), label)
            continue
        statistics = pairing.statistics(array, *arguments)
        if sure:
            log, mask = np.zeros(1), case.mask
        else:
            log = leftover(
                pairing,
                statistics,
                lambda at: family.log_density(array, *arguments[:-1], at),
                arguments[-1],
            )
            possible = log > -np.inf
            log, mask = masked(log, case.mask), case.mask
            if not surely(possible):
                mask = possible if mask is None else mask & possible
        if possibly(log != 0):
            yield cells.factor(log, label)
        yield cells.factor(np.zeros(1), label, conjugate=_conjugate(pairing, case, statistics, mask, array))


def leftover(
    pairing: Pairing, statistics: Statistics, log_density: Callable[[Array], Array], coefficient: Array
) -> Array:
    """What is left of the density without the statistics, found at a point where little cancels."""
    if pairing.prior is RATE:
        shape, rate = statistics
        point = np.where(rate > 0, (np.abs(shape) + 1) / rate, 1.0)
        log = log_density(coefficient * point)
        return np.where(log > -np.inf, log - shape * np.log(point) + rate * point, -np.inf)
    if pairing.prior is CHANCE:
        log, trials, choices = log_density(np.asarray(0.5)), statistics[0] * 1.0 + statistics[1], 2
    else:
        choices = coefficient.shape[-1]
        log = log_density(np.full(choices, 1 / choices))
        trials = statistics[0] if pairing.bare else statistics[0].sum(axis=-1)
    return np.where(log > -np.inf, 0.0 if pairing.bare else log + trials * np.log(choices), -np.inf)


def _conjugate(
    pairing: Pairing, case: Case, statistics: Statistics, mask: Array | None, x: Array
) -> Conjugate:
    assert case.ref is not None
    if pairing.prior is PROPORTIONS:
        slots = np.clip(x, 0, case.ref.size - 1).astype(np.intp) if pairing.bare else None
        return Conjugate(case.ref, (masked(statistics[0], mask, 0 if pairing.bare else 1),), slots)
    first, second = (masked(array, mask) for array in statistics)
    if pairing.prior is RATE:
        return Conjugate(case.ref, (first, second[..., None, None]))
    if case.complement.any():
        first, second = np.where(case.complement, second, first), np.where(case.complement, first, second)
    return Conjugate(case.ref, (first, second))


def prior_factors(evaluator: SymbolicEvaluator, branch: Branch, x: Scaled) -> Iterator[Factor]:
    """For the distribution of a conjugate variable itself."""
    if symbolic := [value for value in branch.arguments.values() if type(value) is not Value]:
        raise Opaque(*symbolic)
    family, label, prior = branch.family, branch.declaration.name, unknowns(x)[0].prior
    assert prior is not None
    cells = Cells(evaluator, x.shape[: x.rank - family.rank], branch.mask)
    arguments = flat_arguments(cells, branch, named_arrays(evaluator, branch)[0])
    statistics = prior.statistics(*PRIORS[family].arguments(*(arguments or [evaluator.shaped(np.ones(1))])))
    normaliser = prior.log_integral(statistics) if family.proper else np.zeros(1)
    for case in cells.cases(x):
        if case.ref is None:
            yield cells.factor(
                masked(family.log_density(cells.flat(plain(x), family.rank), *arguments), case.mask),
                label,
            )
        else:
            instance = len(evaluator.axes) + 1
            part = Conjugate(
                case.ref, tuple(masked(array, case.mask, array.ndim - instance) for array in statistics)
            )
            yield cells.factor(masked(-normaliser, case.mask), label, conjugate=part)
