"""A plan that sums out finite unknowns, followed in recorded primitives so that it can be compiled."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from plates.exact.chains.finite import FiniteChainStep
from plates.exact.factors.factor import Factor, Variable, spread
from plates.exact.lowering.lowering import Lowering
from plates.exact.planner import plan
from plates.exact.steps.outline import Outline
from plates.exact.steps.rewriting import Divide, Unroll
from plates.exact.steps.step import RunValues
from plates.exact.steps.table import TableStep
from plates.exact.structure import structure_of
from plates.record.arranging import broadcast
from plates.record.finite_chain import log_sums_over_paths
from plates.record.log_scale import logsumexp
from plates.record.node import Operand

_MOST_STATES = 2**12  # of the variables of one step together, beyond which its own contraction does better
_MOST_CELLS = 2**23
_MOST_SHARED = 16  # joint states that two windows share, which is how many times the work is multiplied


def written_out(
    lowering: Lowering, factors: Sequence[Factor], extra: Sequence[Variable] = ()
) -> Operand | None:
    """The log of the sum of their product, over any `extra` variables too. None if some step has no such form."""
    if lowering.reductions or not all(factor.table for factor in factors):
        return None
    structure, variables = structure_of(
        factors, [*lowering.variables.values(), *extra], lowering.budget, (), (), (), False
    )
    planned = plan(structure)
    tables = {
        outline: outline.filled(factor) for outline, factor in zip(planned.inputs, factors, strict=True)
    }
    for step in planned.steps:
        if isinstance(step, Divide | Unroll):
            step.forward(RunValues(tables, dict(zip(planned.variables, variables, strict=True))))
            continue
        if not isinstance(step, TableStep | FiniteChainStep):
            return None
        log = _bucket_sum(step, tables) if isinstance(step, TableStep) else _chain_sum(step, tables)
        if log is None:
            return None
        (output,) = step.outputs
        tables[output] = Factor(output.count, output.axes, log)
    return tables[planned.left[0]].log


def _bucket_sum(step: TableStep, tables: Mapping[Outline, Factor]) -> Operand | None:
    sizes, own = [ref.size for ref in step.refs], len(step.variables)
    if math.prod(sizes) > min(_MOST_STATES, _MOST_CELLS / step.bucket.count):
        return None
    logs = [
        spread(step.table(slot, tables[factor].log), step.scopes[slot], len(sizes))
        for slot, factor in enumerate(step.inputs)
    ]
    product = sum(sorted(logs, key=np.size), np.zeros(1))
    return logsumexp(broadcast(product, (*sizes, product.shape[-1])), tuple(range(own))) if own else product


def _chain_sum(step: FiniteChainStep, tables: Mapping[Outline, Factor]) -> Operand | None:
    """The sequences go end to end, once for each state of their neighbours.

    A chain that looks further back is one of windows, each of which shares all but one state with the last.
    """
    chain = step.chain
    refs = [*chain.window(range(chain.reach, -1, -1)), *chain.axes]
    states, outer = math.prod(own.size for own in chain.variables), [ref.size for ref in chain.axes]
    shared, copies = states ** (chain.reach - 1), math.prod(outer)
    if shared > _MOST_SHARED or (states * shared) ** 2 * copies * chain.length > _MOST_CELLS:
        return None
    logs = []
    for link in chain.links:
        positions = tuple(refs.index(link.refs[ref]) for ref in link.factor.axes)
        logs.append(spread(link.times.sum(tables[link.factor].log, len(positions)), positions, len(refs)))
    table = broadcast(sum(sorted(logs, key=np.size)), (*(ref.size for ref in refs), chain.length))
    if shared > 1:
        agreeing = np.where(np.eye(shared), 0.0, -np.inf)[..., None, None]
        table = table.reshape(states, shared, 1, states, -1) + agreeing
    firsts = np.flatnonzero(np.tile(chain.starts, copies))
    sums = log_sums_over_paths(table.reshape(states * shared, states * shared, -1), firsts)
    return sums.reshape(*outer, -1)
