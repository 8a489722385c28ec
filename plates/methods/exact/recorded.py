"""An exact answer as a compiled function of the data, which is lowered once as the input of a record.

The data's numbers are not there while it is recorded, so nothing in a record can rest on them. What the lowering
would have checked becomes one more output, and data that fails it is left to the usual route.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from plates.answers.distributions.laws import Finite, Law
from plates.builtins.numerics import LARGE
from plates.data.bound import Bound, Template
from plates.density.finite_sums import written_out
from plates.density.summing import split_factors
from plates.errors import PlatesError
from plates.evaluation.problem import Problem
from plates.exact.elimination import Elimination
from plates.exact.lowering.lowering import WIDE, Lowering
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.exact.steps.belief import Belief
from plates.methods.exact.laws import Posteriors
from plates.methods.targets.target import Group
from plates.native.program import NativeRecord
from plates.record.arranging import BROADCAST, RESHAPE, SUM
from plates.record.cellwise import ADD, CELLWISE, GAMMALN, SUBTRACT, cellwise
from plates.record.derivatives.differentiate import gradient
from plates.record.node import INPUT, Operand, Unrecordable, variable, varies
from plates.record.replay import in_order, rewritten
from plates.runtime.arrays import Array

if TYPE_CHECKING:
    import networkx as nx

_MOST_NODES, _MOST_CELLS = 800, 2**17  # of a record that is soon compiled, and quicker than numpy
_LARGEST_LOG = 1e4  # of a total, up to which a compiled sum's rounding stays near 1e-12


class Replayed(NamedTuple):
    laws: list[Law]
    log: float


Recorded: TypeAlias = Callable[[Sequence[Array]], Replayed | None]


class _Doubting(SymbolicEvaluator):
    """It notes where there may be a fault, as masks that vary with the data."""

    doubts: list[Operand]

    def fault(self, where: Array, message: Callable[[], Exception]) -> None:
        if varies(reached := where if self.active is None else where & self.active):
            self.doubt(reached)
        else:
            super().fault(where, message)

    def doubt(self, where: Array) -> None:
        self.doubts.append(where)


@np.errstate(all="ignore")
def record(template: Template, graph: nx.Graph, groups: Sequence[Group]) -> Recorded | None:
    """None if the lowering needs the data's numbers, as when they say which unknown a row reads."""
    inputs, doubts = [_input(template.first, name) for name in template.names], list[Operand]()
    held = {name: node[None] for name, node in zip(template.names, inputs, strict=True)}

    class Doubting(Lowering):
        def evaluator_type(self, *arguments: Any) -> SymbolicEvaluator:  # type: ignore[override]
            evaluator = _Doubting(*arguments)
            evaluator.doubts = doubts
            return evaluator

    with suppress(Unrecordable, PlatesError):
        lower = partial(Doubting, held=held, widest=WIDE)
        posteriors = Posteriors(Problem(template.filled(inputs), graph), groups, lower=lower, eliminate=False)
        if posteriors.lowering.faults or posteriors.lowering.reductions:
            return None
        arrays = [array for factor in posteriors.factors for array in factor.arrays()]
        arrays += [array for own in posteriors.readings for array in own.arrays]
        nodes = list(dict.fromkeys(filter(varies, arrays)))
        doubts += list(_beyond_the_record([*nodes, *doubts]))
        doubt = sum((np.sum(np.where(mask, 1.0, 0.0)) for mask in doubts), np.zeros(()))
        with suppress(Unrecordable):
            return _summed(posteriors, inputs, doubt)
        return _lowered(posteriors, inputs, doubt, nodes)
    return None


def _beyond_the_record(outputs: Sequence[Operand]) -> Iterator[Operand]:
    """Where a record's assumptions fail: that nothing overflows or is undefined, and that no count is large."""
    for node in in_order(outputs):
        if node.dtype.kind == "f" and node.operands and node.primitive not in (BROADCAST, RESHAPE):
            yield ~cellwise(CELLWISE["less"], node, np.inf)  # `<` would be settled by those assumptions
        if node.dtype.kind == "i" and node.primitive in (INPUT, ADD, SUBTRACT, SUM):
            yield abs(node) >= 2.0**53  # compiled code holds integers as floats
        if node.primitive is GAMMALN:
            yield node.operands[0] > LARGE


def _input(bound: Bound, name: str) -> Operand:
    type_, array, ends = bound.program.declarations[name].type, bound.values[name].array, None
    if type_.kind == "finite":
        states = range(len(type_.states)) if type_.named else list(map(int, type_.states))
        ends = min(states), max(states)
    elif type_.kind == "index" and type_.size is not None:
        ends = 0, bound.size(type_.size) - 1
    return variable(array.shape, int if type_.discrete else float, ends)


def _compiled(inputs: Sequence[Operand], outputs: Sequence[Operand]) -> Callable[..., list[Array]]:
    nodes = in_order(outputs)
    if len(nodes) > _MOST_NODES or sum(node.size for node in nodes) > _MOST_CELLS:
        raise Unrecordable("the record is too large to gain by")
    return NativeRecord(inputs, outputs).once


def _summed(posteriors: Posteriors, inputs: Sequence[Operand], doubt: Operand) -> Recorded:
    """For finite unknowns, the elimination is compiled too. A belief is the log total's derivative by its probe."""
    probes = {probe: variable((*probe.sizes, probe.count)) for probe in posteriors.probes}
    factors = [*posteriors.factors, *(replace(probe, log=log) for probe, log in probes.items())]
    total, linked = split_factors(posteriors.lowering, factors)
    if (rest := written_out(posteriors.lowering, linked, posteriors.copies)) is None:
        raise Unrecordable("some step has no recorded form")
    total, zeros = total + rest, {log: np.zeros(log.shape) for log in probes.values()}
    total, *slopes = rewritten([total, *gradient(total, list(zeros))], lambda node, *_: zeros.get(node))
    laws = posteriors.laws_from({own: Belief(slope[None]) for own, slope in zip(probes, slopes, strict=True)})
    tables = [law for law in laws if type(law) is Finite and law.formula is None]
    if len(tables) < len(laws):
        raise Unrecordable("some law is more than a table")
    run = _compiled(inputs, [np.where(doubt > 0, np.nan, total), *(law.probs for law in tables)])

    def replay(arrays: Sequence[Array]) -> Replayed | None:
        log, *probs = run(*arrays)
        if not abs(log.item()) < _LARGEST_LOG:
            return None
        return Replayed([Finite(own, law.states) for own, law in zip(probs, tables, strict=True)], log.item())

    return replay


def _lowered(
    posteriors: Posteriors, inputs: Sequence[Operand], doubt: Operand, nodes: list[Operand]
) -> Recorded:
    """Only the numbers of the factors and readings are compiled, and the plan runs on them as usual."""
    if any(varies(own.mask) for own in posteriors.readings):
        raise Unrecordable("the data chooses what is read")
    changing = {factor for factor in posteriors.factors if any(map(varies, factor.arrays()))}
    run = _compiled(inputs, [doubt, *nodes])

    def replay(arrays: Sequence[Array]) -> Replayed | None:
        doubted, *outputs = run(*arrays)
        if doubted:
            return None
        found = {node: own.astype(node.dtype, copy=False) for node, own in zip(nodes, outputs, strict=True)}

        def filled(array: Array) -> Array:
            return found[array] if varies(array) else array

        factors = [own.mapped(filled) if own in changing else own for own in posteriors.factors]
        with suppress(PlatesError):
            elimination = Elimination(
                posteriors.lowering, posteriors.probes, factors=factors, extra=posteriors.copies
            )
            elimination.require_precise()
            elimination.require_possible()
            laws = posteriors.laws_from(
                elimination.beliefs(posteriors.probes),
                lambda own: replace(own, arrays=tuple(map(filled, own.arrays))),
            )
            return Replayed(laws, elimination.log)
        return None

    return replay
