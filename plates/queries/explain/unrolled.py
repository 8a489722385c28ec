"""A derivation in the user's own order, for a finite model whose plates that order cuts across."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plates.answers.derivation import Derivation
from plates.data.writing.tabulate import element_labels
from plates.errors import QueryError
from plates.evaluation.elements import picks
from plates.evaluation.mentions import sources
from plates.evaluation.problem import Problem
from plates.exact.factors.factor import Factor, Variable
from plates.exact.factors.grouping import Grouping
from plates.exact.lowering.lowering import Lowering
from plates.exact.network.network import Network
from plates.exact.steps.rewriting import unrolled
from plates.methods.exact.network_tables import potential_of
from plates.methods.targets.target import Target, states_of
from plates.queries.explain.network import derive
from plates.runtime.budget import Budget

_MOST_WRITTEN = 2_000  # variables of a derivation that is written out one by one


def unrolled_derivation(problem: Problem, targets: Sequence[Target], order: Sequence[str]) -> Derivation:
    """Each element is a variable of its own; a plated name in `order` stands for all its elements in turn."""
    bound = problem.bound
    asked = sources(bound.program, [target.expression for target in targets])
    lowering = Lowering(problem, [*asked, *order])
    factors, variables = lowering.factors(), lowering.variables
    if not all(variable.finite and variable.parts == 1 for variable in variables.values()):
        raise QueryError(
            "that order is not possible: continuous variables and plates are eliminated from the inside out"
        )
    if sum(variable.count for variable in variables.values()) > _MOST_WRITTEN:
        raise QueryError(
            f"that order cuts across a plate, and over {_MOST_WRITTEN:,} variables would have to be "
            "written out: set smaller sizes"
        )
    atoms: dict[str, dict[int, Variable]] = {}
    for name, variable in variables.items():
        plates = bound.program.declarations[name].plates
        touching = [factor for factor in factors if any(ref.variable is variable for ref in factor.axes)]
        (atoms[name], parts), replaced = unrolled(variable, touching, lowering.budget), set(touching)
        factors = [factor for factor in factors if factor not in replaced] + parts
        labels = list(element_labels(bound, plates).values()) if plates else []
        for atom, scalar in atoms[name].items():
            scalar.name = f"{name}[{', '.join(str(column[atom]) for column in labels)}]" if plates else name
    scalars = [scalar for own in atoms.values() for scalar in own.values()]
    numbers = {scalar.name: number for number, scalar in enumerate(scalars)}
    kept: list[Variable] = []
    for target in targets:
        own = atoms.get(target.declaration.name, {}) if target.declaration else {}
        if not own:
            raise QueryError(f"with that order, explain takes variables or their elements, not {target.text}")
        kept += [own[atom] for atom in picks.as_array(target.frame.at).tolist() if atom in own]
    products = [_multiplied(factor) for factor in factors if factor.axes or factor.log.any()]
    network = Network(
        list(numbers),
        [scalar.size for scalar in scalars],
        [potential_of(factor, numbers) for factor in products],
    )
    states = [
        states_of(bound, bound.program.declarations[scalar.origin].type) or np.asarray(scalar.states).tolist()
        for scalar in scalars
    ]
    first = [
        numbers[scalar.name]
        for name in order
        for scalar in atoms.get(name, {}).values()
        if scalar not in kept
    ]
    drawn = {name for name, item in bound.program.declarations.items() if item.role != "factor"}
    names = [f"p_{factor.label}" if factor.label in drawn else factor.label for factor in products]
    return derive(network, [numbers[scalar.name] for scalar in kept], {}, (), first, states, names)


def _multiplied(factor: Factor) -> Factor:
    return Grouping(0, factor.count, 1).multiply(factor, Budget.from_limits())
