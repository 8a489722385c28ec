"""Random small models, and their answers by writing out the whole joint table."""

import numpy as np

from plates.exact.network.network import Network
from plates.exact.network.structure import Potential


def log_joint(sizes, scopes, logs, batch=()):
    """The sum of the tables, with an axis for every variable and then the batch."""
    total = np.zeros((*sizes, *batch))
    for scope, table in zip(scopes, logs, strict=True):
        order = [*np.argsort(scope), *range(len(scope), table.ndim)]
        shape = [size if variable in scope else 1 for variable, size in enumerate(sizes)]
        total = total + table.transpose(order).reshape(*shape, *table.shape[len(scope) :])
    return total


def onto(table, scope, rank, reduce=np.sum):
    """Reduce the first `rank` axes to those in `scope`, in that order."""
    reduced = reduce(table, axis=tuple(axis for axis in range(rank) if axis not in scope))
    order = [sorted(scope).index(variable) for variable in scope]
    return np.asarray(reduced).transpose([*order, *range(len(scope), np.ndim(reduced))])


def random_scope(rng, variables, longest):
    return tuple(rng.permutation(variables)[: rng.integers(0, longest + 1)].tolist())


def random_network(rng, *, count=8, largest=4, factors=2, zeros=0.15, spread=1.0):
    """Conditional tables in a random order of the variables, some variables without one, and factors."""
    sizes = rng.integers(1, largest + 1, count).tolist()
    order = rng.permutation(count).tolist()
    potentials = []
    for position, child in enumerate(order):
        if not factors or rng.random() < 0.8:
            scope = (*random_scope(rng, np.array(order[:position], int), 3), child)
            values = rng.random([sizes[v] for v in scope]) * (rng.random([sizes[v] for v in scope]) > zeros)
            values[..., -1] += values.sum(-1) == 0
            potentials.append(Potential(scope, values / values.sum(-1, keepdims=True), child))
    potentials += [random_factor(rng, sizes, zeros, spread) for _ in range(factors)]
    return Network([f"v{variable}" for variable in range(count)], sizes, potentials)


def random_factor(rng, sizes, zeros=0.15, spread=1.0):
    scope = random_scope(rng, len(sizes), 3)
    shape = [sizes[variable] for variable in scope]
    logs = np.where(rng.random(shape) < zeros / 2, -np.inf, rng.normal(0, spread, shape))
    return (
        Potential(scope, logs, log=True)
        if spread > 1 or rng.random() < 0.5
        else Potential(scope, np.exp(logs))
    )


def enumerate_network(network, evidence, extra=()):
    """The log joint table, -inf where it contradicts the evidence."""
    potentials = [*network.potentials, *extra]
    potentials += [Potential((v,), np.eye(network.sizes[v])[state]) for v, state in evidence.items()]
    with np.errstate(divide="ignore"):
        logs = [np.asarray(p.values if p.log else np.log(p.values)) for p in potentials]
    return log_joint(network.sizes, [p.scope for p in potentials], logs)
