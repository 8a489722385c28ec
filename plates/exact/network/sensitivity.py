"""Derivatives of a posterior probability by the entries of conditional tables (Darwiche, 2003).

An entry times the derivative of a log total by it is the entry's posterior weight, which the reverse pass gives.
The rest of its row is scaled in proportion (Chan and Darwiche, 2002). A table is (*parents' states, own states).
"""

from collections.abc import Sequence

import numpy as np

from plates.errors import QueryError
from plates.exact.network.network import LEAST_ENTRY, Network
from plates.exact.network.query import Evidence, impossible
from plates.exact.network.structure import Potential
from plates.runtime.arrays import Array

_NEGLIGIBLE = 1e20 * LEAST_ENTRY  # what raising the zeros may add to a result
_ROUNDING = 1e-13  # of a sum, relative to its terms


def sensitivities(
    network: Network,
    event: Sequence[Potential],
    evidence: Evidence,
    settings: Evidence,
    extra: Sequence[Potential],
) -> tuple[float, dict[int, Array]]:
    """The probability of the `event`, a product of indicators, and its derivatives by the tables that bear on it."""
    raised = network.without_zeros.intervened(settings) if settings else network.without_zeros
    anything = [Potential(own.scope, np.ones(own.values.shape)) for own in event]
    log_all, before = raised.table_weights(evidence, [*extra, *anything])
    log_event, after = raised.table_weights(evidence, [*extra, *event])
    tables = {
        own.child: own.values
        for own in raised.potentials
        if own.child in before and own.child not in settings
    }
    leaning = (before[child][table <= LEAST_ENTRY].sum() > 1e-16 for child, table in tables.items())
    if log_all == -np.inf or any(leaning):
        if network.intervened(settings).log_sum(evidence, extra) == -np.inf:
            raise impossible(network.names, evidence)
        raise QueryError(f"the evidence is too improbable: it is sensitive to entries below {LEAST_ENTRY}")
    chance = float(np.exp(log_event - log_all))
    slopes = {}
    for child, table in tables.items() if after else ():
        scale = chance / table
        slopes[child] = _in_proportion(table, scale * after[child], scale * before[child])
    return (min(chance, 1.0) if chance > _NEGLIGIBLE else 0.0), slopes


def _in_proportion(table: Array, gains: Array, losses: Array) -> Array:
    """From derivatives by single entries, `gains - losses`, to those with the rest of the row making up for it."""
    parts = np.stack([gains - losses, gains + losses])
    means = _of_others(table * parts) / _of_others(table)
    slopes, sizes = parts[0] - means[0], parts[1] + means[1]
    return np.where(abs(slopes) > _ROUNDING * sizes + _NEGLIGIBLE, slopes, 0)


def _of_others(rows: Array) -> Array:
    """The sum of the other entries of each entry's row. Subtracting it from the total would lose small ones."""
    sums = np.zeros(rows.shape)
    sums[..., 1:] = rows[..., :-1].cumsum(-1)
    sums[..., :-1] += rows[..., :0:-1].cumsum(-1)[..., ::-1]
    return sums
