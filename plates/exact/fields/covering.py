"""The best causes of noisy-OR findings, by integer programming with submodular cuts (Nemhauser and Wolsey, 1981).

A finding's logarithm is bounded by planes, one of which touches it at each set of causes that has been tried.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from plates.exact.factors.factor import Factor, Variable
from plates.exact.fields.field import Numbering
from plates.exact.lowering.lowering import Lowering
from plates.runtime.arrays import Array

_ROUNDS, _NODES = 12, 200  # of adding planes; of each round's branch and bound
_MARGIN, _FLOOR = 1e-5, -1500.0  # in logarithms: the solver's rounding, and what stands for zero


@np.errstate(all="ignore")
def best_causes(
    lowering: Lowering, factors: Sequence[Factor], variables: Sequence[Variable]
) -> tuple[list[Array], float, float] | None:
    """As `best_of_marginal`. None unless the variables are binary, and joined only by products of their chances."""
    from scipy import optimize, sparse

    products, numbering = list(lowering.reductions.values()), Numbering(variables)
    terms, count = [term for product in products for term in product.terms], len(numbering.sizes)
    field = Numbering([*variables, *products]).field(factors, lowering.budget)
    if field.cliques or (field.sizes != 2).any() or not all(product.random for product in products):
        return None
    if any(len(t.variables) > 1 or t.variables[0] not in variables or t.values[0].min() < 1 for t in terms):
        return None
    # A finding has the logarithm `held` if every cause that is present spares it, and otherwise `failed`.
    own, findings = np.split(field.unary.reshape(-1, 2), [count])
    failed, held = findings.T[..., None]
    spares = np.ones((len(failed), count))
    for product, first in zip(products, Numbering(products).firsts.values(), strict=True):
        for term in product.terms:
            spares[first + term.rows, numbering.atoms(term.axes, len(term.rows))[0]] *= term.values[1]
    absent = failed[:, 0] == -np.inf  # such findings weigh on each cause alone
    own[:, 1] += np.log(spares[absent]).sum(axis=0)
    constant = field.constant + held[absent].sum()
    spares, failed, held = spares[~absent], failed[~absent], held[~absent]

    def logs(spared: Array, at: Array) -> Array:
        return np.asarray(np.logaddexp(failed[at] + np.log1p(-spared), held[at] + np.log(spared)))

    every, weights = np.arange(len(spares)), np.maximum(own, _FLOOR)
    gains = np.maximum(logs(spares, every) - np.maximum(held, _FLOOR), 0).sum(axis=0)
    spares[:, gains + weights[:, 1] < weights[:, 0]] = 1  # such a cause never pays for itself

    def planes(at: Array, present: Array) -> optimize.LinearConstraint:
        """Another cause gains no more than it would now, and losing one no more than losing them all."""
        spared = np.prod(spares[at], axis=1, where=present, keepdims=True)
        now, added, none = (np.maximum(logs(p, at), _FLOOR) for p in (spared, spared * spares[at], spared**0))
        slopes = np.where(present, -np.maximum(none - now, 0), np.maximum(added - now, 0)) * (spares[at] < 1)
        rows = sparse.hstack([sparse.csr_array(-slopes), sparse.eye_array(len(spares), format="csr")[at]])
        return optimize.LinearConstraint(rows, ub=now[:, 0] - (slopes * present).sum(axis=1))

    rows, causes = np.nonzero(spares < 1)
    if not lowering.budget.holds(len(rows) * count):
        return None
    cuts = [planes(every, np.zeros(count, bool)), planes(rows, causes[:, None] == np.arange(count))]
    # The unknowns are the causes and then the findings' logarithms.
    costs, binary = -np.append(np.diff(weights), np.ones(len(every))), np.arange(count + len(every)) < count
    ends = np.where(binary, 0, -np.inf), np.append(np.ones(count), np.maximum(failed, held).clip(_FLOOR))
    best, log, ceiling = np.zeros(count, bool), -np.inf, np.inf
    for _ in range(_ROUNDS):
        options = {"node_limit": _NODES, "mip_rel_gap": 0}
        found = optimize.milp(costs, integrality=binary, bounds=ends, constraints=cuts, options=options)
        if found.x is None:
            break
        present = found.x[:count] > 0.5
        ceiling = min(ceiling, constant + weights[:, 0].sum() - found.mip_dual_bound)
        spared = np.prod(spares, axis=1, where=present, keepdims=True)
        reached = constant + own[np.arange(count), present * 1].sum() + logs(spared, every).sum()
        best, log = (present, reached) if reached > log else (best, log)
        if ceiling < log + _MARGIN or found.status:
            break
        cuts.append(planes(every, present))
    return ([best * 1], log, ceiling if ceiling > log + _MARGIN else log) if log > -np.inf else None
