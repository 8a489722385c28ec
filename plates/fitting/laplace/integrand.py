"""The log joint of continuous latents and data, recorded group by group, with its derivatives up to the third.

The latents are one vector of free numbers. A *group* is a set of them that shares no factor with the others, so its
integral stands alone. Finite latents are summed out in the record. Arrays have a batch axis first.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse import coo_array, csgraph

from plates.density.density import Density
from plates.density.finite_sums import written_out
from plates.density.summing import split_factors
from plates.fitting.laplace.factorised import Factorised
from plates.native.hastened import Hastened
from plates.record.arranging import RESHAPE, SUM, gather, scatter
from plates.record.cellwise import ADD
from plates.record.derivatives.differentiate import gradient
from plates.record.derivatives.jacobian import Entries, coalesced, jacobians
from plates.record.node import Node, Operand, Unrecordable, as_operand, made_by, variable
from plates.runtime.arrays import Array


class Integrand:
    """`groups` has each free number's group, of `count`; one more holds the terms that read no latent.

    The negated Hessian is a vector: its diagonal, and then a value for each link, whose two `ends` are given.
    Each replay takes the latents, then what is named below, and then the `factorised` params.
    """

    def __init__(self, density: Density) -> None:
        self.size = size = density.layout.size
        latents, params = variable((size,)), density.inputs(density.given)
        terms = _terms(density, latents, params)
        self.groups, owners = _groups(terms, latents)
        self.count, self.widest = int(self.groups.max()) + 1, max(term.size for term in terms)
        logs: Operand = sum(
            scatter(term, own, (self.count + 1,)) for term, own in zip(terms, owners, strict=True)
        )
        (slope,) = gradient(sum(term.sum() for term in terms), [latents])
        self.ends, hessian = _negated_hessian(slope, latents)
        self.factorised = Factorised([logs, slope, hessian], params)
        (logs, slope, hessian), params = self.factorised.outputs, self.factorised.params
        weights, spread, move = variable(logs.shape), variable(hessian.shape), variable((size,))
        self.logs = Hastened([latents, *params], [logs])
        self.local = Hastened([latents, *params], [logs, slope, hessian])
        # The slopes, by the latents and by each param, of weighted sums of the groups' logs and of the Hessian.
        self.of_logs = Hastened([latents, weights, *params], gradient(logs, [latents, *params], weights))
        self.of_hessian = Hastened([latents, spread, *params], gradient(hessian, [latents, *params], spread))
        # The slopes by each param of the change that a move of the latents makes.
        self.of_slope = Hastened([latents, move, *params], gradient(slope, params, move))


def _terms(density: Density, latents: Node, params: Sequence[Operand]) -> list[Operand]:
    """Flat arrays, all of whose cells add up to the log joint with its Jacobian."""
    held, terms = density.layout.constrain(latents[None], dict(zip(density.given, params, strict=True)))
    lowering, factors = density.factors(held, thresholds=False)
    _, linked = split_factors(lowering, factors := factors + lowering.indicators())
    terms += [f.log * (f.count / f.log.size) for f in factors if f not in linked and f.count]
    if linked:
        if (total := written_out(lowering, linked)) is None:
            raise Unrecordable("its finite variables are too closely linked to sum out")
        terms += _summands(total)
    return [as_operand(term).reshape(-1) for term in terms if np.size(term)]


def _summands(total: Operand) -> Iterator[Operand]:
    if made_by(total, RESHAPE, SUM) or (made_by(total, ADD) and total.size == 1):
        for operand in total.operands:
            yield from _summands(operand)
    else:
        yield total


def _groups(terms: Sequence[Operand], latents: Node) -> tuple[Array, list[Array]]:
    """The group of each free number, and of each cell of each term."""
    starts = np.cumsum([latents.size, *(term.size for term in terms)])
    reads = zip(starts, jacobians(terms, [latents], reads=True), strict=False)
    ends = np.hstack([(start + part.cells, part.columns) for start, parts in reads for part in parts])
    graph = coo_array((np.ones(ends.shape[1], bool), tuple(ends)), (starts[-1], starts[-1]))
    labels = csgraph.connected_components(graph, directed=False)[1]
    # Components are numbered as they are first met, and the latents come first.
    groups, *owners = np.split(np.minimum(labels, labels[: latents.size].max() + 1).astype(int), starts[:-1])
    return groups, owners


def _negated_hessian(slope: Operand, latents: Node) -> tuple[Array, Operand]:
    """The ends of its links, and its values."""
    size, lower = latents.size, []
    for part in jacobians([slope], [latents])[0]:
        kept = np.flatnonzero(part.cells >= part.columns)
        lower.append(Entries(part.cells[kept], part.columns[kept], gather(part.values, kept)))
    whole = coalesced(lower, size)
    linking = whole.cells != whole.columns
    places = np.where(linking, size + np.cumsum(linking) - 1, whole.columns)
    ends = np.array([whole.cells, whole.columns])[:, linking]
    return ends, -scatter(whole.values, places, (size + ends.shape[1],))
