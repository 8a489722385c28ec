"""The beliefs of probes from those of a field's single atoms, which loopy belief propagation or a trellis gives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from plates.errors import NoExactRoute, NotConverged
from plates.exact.elimination import require_possible
from plates.exact.factors.factor import Factor, spread
from plates.exact.fields.field import Field, Numbering
from plates.exact.fields.messages import Messages
from plates.exact.lowering.lowering import Lowering
from plates.exact.steps.belief import Belief
from plates.runtime.arrays import Array

_SWEEPS, _TOLERANCE = 1_000, 1e-9  # the change of a belief in the last sweep


def loopy_marginals(field: Field) -> Array:
    messages = Messages(field)
    change = messages.propagate(_SWEEPS, _TOLERANCE)
    require_possible(-np.inf if np.isnan(change) else 0)
    if change >= _TOLERANCE:
        raise NotConverged(f"the messages had not settled after {_SWEEPS:,} sweeps: try the method gibbs")
    return messages.beliefs


@np.errstate(all="ignore")
def propagated(
    lowering: Lowering,
    factors: Sequence[Factor],
    probes: Sequence[Factor],
    marginals: Callable[[Field], Array] = loopy_marginals,
) -> dict[Factor, Belief]:
    """A probe sends nothing, so its belief is the product of its atoms'."""
    factors, _ = lowering.chained(factors, {*probes, *(fault.where for fault in lowering.faults)})
    mentioned = (ref.variable for factor in factors for ref in factor.axes)
    variables = list(dict.fromkeys([*lowering.variables.values(), *mentioned]))
    if names := tuple(variable.name for variable in variables if not variable.finite):
        raise NoExactRoute(f"propagation needs every unknown to be finite, which {names[0]} is not", names)
    numbering = Numbering(variables)
    field = numbering.field(factors, lowering.budget)
    logs = marginals(field)
    totals = np.logaddexp.reduceat(logs, field.firsts[:-1])
    require_possible(field.constant + totals.sum())
    weights = np.exp(logs - np.repeat(totals, field.sizes))

    def table(probe: Factor) -> Array:
        atoms, total = numbering.atoms(probe.axes, probe.count), len(probe.axes)
        each = [
            spread(weights[field.firsts[own] + np.arange(size)[:, None]], (axis,), total)
            for axis, (own, size) in enumerate(zip(atoms, probe.sizes, strict=True))
        ]
        for axis in range(total):  # an atom that is read twice has the same state both times
            for earlier in range(axis):
                if (same := atoms[axis] == atoms[earlier]).any():
                    equal = spread(np.eye(probe.sizes[axis])[..., None], (earlier, axis), total)
                    each[axis] = np.where(same, equal, each[axis])
        return reduce(np.multiply, each, np.ones(1))

    for fault in lowering.faults:
        if (table(fault.where) * np.exp(fault.where.log)).any():
            raise fault.error
    return {probe: Belief(table(probe)[None]) for probe in probes}
