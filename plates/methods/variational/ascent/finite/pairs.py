"""Observations on pairs of finite unknowns, such as a network's edges, of which only a few kinds differ."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import combinations

import numpy as np

from plates.density.held import data_with_gaps
from plates.errors import PlatesError
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Split
from plates.evaluation.mentions import sources
from plates.evaluation.values import Value
from plates.exact.factors.factor import Factor, Ref
from plates.exact.lowering.lowering import Lowering
from plates.language.program import Declaration, Distribution, Reference
from plates.language.syntax import Expression, Slice
from plates.language.trees import children, walk
from plates.methods.variational.ascent.summands import unsuited
from plates.record.node import varies
from plates.runtime.arrays import Array

_MOST_KINDS = 40


def factors_by_kind(lowering: Lowering, item: Declaration) -> list[Factor]:
    """Its factors. If that can be done, one instance of each kind is lowered, and the others share its arrays."""
    finite = [node for node in dict.fromkeys(walk(item.distribution)) if _is_finite(lowering, node)]
    if len(finite) > 1 and item.distribution and item.name not in lowering.variables and not item.type.shape:
        with suppress(PlatesError, Split):
            return list(_by_kind(lowering, item, finite, list(_known_parts(lowering, item.distribution))))
    return lowering.factors_of(item)


def _is_finite(lowering: Lowering, node: Expression) -> bool:
    return (
        isinstance(node, Reference)
        and node.name in lowering.variables
        and lowering.variables[node.name].finite
    )


def _known_parts(lowering: Lowering, node: Expression) -> Iterator[Expression]:
    """All that may differ between instances, but for which finite unknowns they read."""
    program = lowering.problem.bound.program
    read = set(sources(program, [node]))
    whole = not any(isinstance(own, Distribution) for own in walk(node)) and not isinstance(node, Slice)
    if whole and read.isdisjoint(lowering.variables) and read.isdisjoint(lowering.environment.held):
        yield node
    elif isinstance(node, Reference) and program.declarations[node.name].role == "let":
        raise unsuited(node.name, "it is a `let` of unknowns")
    elif not _is_finite(lowering, node):
        for child in children(node):
            yield from _known_parts(lowering, child)


def _by_kind(
    lowering: Lowering, item: Declaration, finite: list[Expression], known: list[Expression]
) -> Iterator[Factor]:
    frame = lowering.frame(item)
    evaluator = lowering.evaluator(frame)
    values = [evaluator.value(node) for node in known]
    for node in finite:
        evaluator.value(node)
    if any(type(own) is not Value or varies(own.array) or (own.rank and own.lead[-1] > 1) for own in values):
        raise unsuited(item.name, "its instances differ in arrays")
    refs = [Ref(ref.variable, picks.as_array(ref.pick, frame.count)) for ref in evaluator.axes]
    columns = [own.array.ravel() for own in values if not own.rank]
    columns += [np.equal(a.pick, b.pick) for a, b in combinations(refs, 2) if a.variable is b.variable]
    partly_known = (ref for ref in refs if ref.variable.known is not None)
    columns += [data_with_gaps(lowering.problem, ref.variable.name).ravel()[ref.pick] for ref in partly_known]
    kinds: Array = np.zeros(frame.count, int)
    for column in data_with_gaps(lowering.problem, item.name)[picks.as_index(frame.at)], *columns:
        distinct, codes = np.unique(column, return_inverse=True)
        kinds = np.unique(kinds * len(distinct) + codes, return_inverse=True)[1]
    if kinds.max(initial=0) >= _MOST_KINDS:
        raise unsuited(item.name, "its instances are of many kinds")
    for members in picks.partition(kinds):
        at = picks.as_array(members)
        own = [Ref(ref.variable, picks.narrow(ref.pick, at)) for ref in refs]
        whole = {Ref(ref.variable, int(picks.as_array(ref.pick)[0])): ref for ref in own}
        for _, factor in lowering.parts_of(item, frame.narrow(int(at[0]))):
            alone = factor.renamed(lambda ref: Ref(ref.variable, int(picks.as_array(ref.pick)[0])), len(at))
            if factor.count > 1 or not whole.keys() >= set(alone.axes):
                raise unsuited(item.name, "it reads finite unknowns in other ways")
            yield replace(alone, axes=tuple(whole[ref] for ref in alone.axes))
