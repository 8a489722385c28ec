"""The derivation of a query on a network of tables, with its numbers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from plates.answers.derivation import Cost, Derivation
from plates.answers.display.lecture import WrittenFactor
from plates.exact.network.network import Network
from plates.exact.network.query import Evidence, impossible
from plates.exact.network.structure import Potential
from plates.exact.tables.ordering import cliques
from plates.exact.tables.plan import Task
from plates.language.syntax import State
from plates.queries.explain.narrator import Narrator, Waiting, log_sum, plain, written

_PATIENCE = 1_000  # search for the best order as if it were to be used this often


def derive(
    network: Network,
    targets: Sequence[int],
    evidence: Evidence,
    extra: Sequence[Potential],
    first: Sequence[int],
    states: Sequence[Sequence[State]],
    factor_names: Sequence[str] = (),
) -> Derivation:
    """The elimination behind `network.joint`, starting with the variables in `first`.

    `factor_names` names the potentials that are no conditional tables, and then the extra ones.
    """
    names, sizes = network.names, network.sizes

    def named(variables: Sequence[int]) -> tuple[str, ...]:
        return tuple(names[variable] for variable in variables)

    def cost(order: Sequence[int]) -> Cost:
        cells = [cells for _, cells in cliques(sizes, task.scopes, order)]
        return Cost(named(order), max(cells, default=0), sum(cells))

    network.axes(targets)
    observed, extra = network.keeping(targets, evidence, extra)
    potentials = [*network.potentials, *extra]
    dropped = set() if first else _barren(potentials, {*targets, *evidence})
    texts = [f"{name} = {states[v][observed[v]]}" if v in observed else name for v, name in enumerate(names)]
    unnamed = iter(factor_names)
    factors = [
        _substituted(
            own, "P" if own.child is not None else next(unnamed, "") or f"f{number}", texts, observed
        )
        for number, own in enumerate(potentials)
        if own.child not in dropped
    ]
    loose = set(range(len(names))).difference(dropped, observed, *[factor.scope for factor in factors])
    factors += [Waiting((WrittenFactor("1", (names[v],)),), (v,), np.zeros(sizes[v])) for v in sorted(loose)]

    task = Task(names, sizes, [factor.scope for factor in factors], tuple(targets), runs=_PATIENCE)
    best = task.good_order()[0]
    order = replace(task, first=first).good_order()[0] if first else best
    narrator = Narrator()
    remaining = narrator.eliminate(names, sizes, factors, order)
    logs = narrator.multiply(sizes, remaining, tuple(targets))
    log_z = None if logs is None else float(log_sum(logs, None))
    if log_z == -np.inf:
        raise impossible(names, evidence)
    eliminated = set(order)
    ignored = ", ".join(names[variable] for variable in first if variable not in eliminated)
    return Derivation(
        targets=named(targets),
        steps=tuple(narrator.steps),
        evidence={names[variable]: str(states[variable][state]) for variable, state in evidence.items()},
        factors=written(factors),
        dropped=named(sorted(dropped)),
        remaining=written(remaining),
        unnormalised=plain(logs),
        posterior=None if logs is None else np.exp(logs - log_z),
        log_z=log_z,
        states={names[variable]: tuple(map(str, states[variable])) for variable in targets},
        best=min(cost(order), cost(best), key=lambda found: found.work) if first else None,
        notes=(f"Asked for or observed, and so not eliminated: {ignored}.",) if ignored else (),
    )


def _substituted(potential: Potential, name: str, texts: Sequence[str], observed: Evidence) -> Waiting:
    """A table with the evidence put in. `texts` says how each variable is written."""
    own = tuple(texts[v] for v in potential.scope)
    factor = WrittenFactor(name, own) if potential.child is None else WrittenFactor(name, own[-1:], own[:-1])
    values = np.asarray(potential.values, float)[tuple(observed.get(v, slice(None)) for v in potential.scope)]
    with np.errstate(divide="ignore"):
        logs = values if potential.log else np.log(values)
    return Waiting((factor,), tuple(v for v in potential.scope if v not in observed), np.asarray(logs))


def _barren(potentials: Sequence[Potential], wanted: set[int]) -> set[int]:
    """The variables with conditional tables on which nothing wanted, and no factor, depends."""
    parents = {potential.child: potential.scope for potential in potentials if potential.child is not None}
    reached = [*wanted, *[v for potential in potentials if potential.child is None for v in potential.scope]]
    for variable in reached:
        reached += parents.pop(variable, ())
    return set(parents)
