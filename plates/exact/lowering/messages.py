"""What some rows say about the unknowns outside them, in factors whose size does not grow with the rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from plates.evaluation.elements import picks
from plates.evaluation.environment import Environment
from plates.exact.factors.factor import Conjugate, Factor, Gaussian, Ref, Variable
from plates.exact.factors.gaussian import with_rows
from plates.exact.factors.grouping import Grouping
from plates.language.program import Declaration, Dependency, Type
from plates.language.syntax import Declare
from plates.record.node import plain
from plates.runtime.arrays import Array, broadcast_shapes
from plates.runtime.budget import Budget
from plates.runtime.frozen import frozen

FactorsAt = Callable[[Mapping[str, Array], bool], Sequence[Factor]]  # given held values, and whether strictly


@frozen(kw_only=True)
class Message(Declaration):
    """Evidence that comes as factors. They know their variables by name, so any lowering can take them."""

    factors_at: FactorsAt
    cells: int  # of the data behind it

    @staticmethod
    def of(name: str, reads: Iterable[str], factors_at: FactorsAt, cells: int) -> Message:
        parents, statement = tuple(map(Dependency, reads)), Declare("factor", name)
        return Message(
            name,
            "factor",
            (),
            Type("real"),
            None,
            None,
            parents,
            statement,
            factors_at=factors_at,
            cells=cells,
        )

    def lowered(self, environment: Environment, variables: Iterable[Variable]) -> list[Factor]:
        # The rows are read again each time.
        held = {name: plain(array) for name, array in environment.held.items()}
        named = {variable.name: variable for variable in variables}
        return [
            factor.renamed(lambda ref: Ref(named[ref.variable.name], ref.pick), factor.count)
            for factor in self.factors_at(held, environment.strict)
        ]


def compressed(factors: Iterable[Factor]) -> list[Factor]:
    """Their product, with one factor of each form and in it one instance for each combination of atoms."""
    alike: dict[object, list[Factor]] = {}
    for factor in (_by_atoms(factor) for factor in factors if factor.count):
        part = factor.gaussian
        form = (len(factor.axes), part and (len(part.refs), part.rows > 0), factor.conjugate is not None)
        alike.setdefault((form, *(ref.variable.name for ref in factor.refs)), []).append(factor)
    return [found[0] if len(found) == 1 else _by_atoms(_end_to_end(found)) for found in alike.values()]


def _by_atoms(factor: Factor) -> Factor:
    varying = [picks.as_array(ref.pick) for ref in factor.refs if not isinstance(ref.pick, int)]
    grouping, examples = Grouping(0, factor.count, 1), np.zeros(1, np.intp)
    if varying:
        _, examples, labels = np.unique(
            picks.combined_labels(varying), return_index=True, return_inverse=True
        )
        grouping = Grouping(picks.simplest(labels), factor.count, len(examples))
    product = grouping.multiply(factor, Budget.from_limits())
    return product.renamed(
        lambda ref: Ref(ref.variable, picks.narrow(ref.pick, picks.simplest(examples))), grouping.groups
    )


def _end_to_end(factors: Sequence[Factor]) -> Factor:
    """Factors of one form as the instances of one."""
    first, axis = factors[0], len(factors[0].axes)

    def joined(arrays: Sequence[Array]) -> Array:
        shape = broadcast_shapes(*((*a.shape[:axis], 1, *a.shape[axis + 1 :]) for a in arrays))
        full = (
            np.broadcast_to(a, (*shape[:axis], f.count, *shape[axis + 1 :]))
            for a, f in zip(arrays, factors, strict=True)
        )
        return np.concatenate(list(full), axis)

    refs = [
        Ref(
            own[0].variable,
            picks.simplest(
                np.concatenate([picks.as_array(r.pick, f.count) for r, f in zip(own, factors, strict=True)])
            ),
        )
        for own in zip(*(factor.refs for factor in factors), strict=True)
    ]
    total = Factor(
        sum(f.count for f in factors), tuple(refs[:axis]), joined([f.log for f in factors]), label=first.label
    )
    if parts := [factor.gaussian.weighted() for factor in factors if factor.gaussian]:
        rows = max(part.rows for part in parts)
        design, target = (
            joined([with_rows(getattr(part, name), rows) for part in parts]) for name in ("design", "target")
        )
        total = replace(
            total, gaussian=Gaussian(tuple(refs[axis : axis + len(parts[0].refs)]), design, target)
        )
    if statistics := [factor.conjugate.statistics for factor in factors if factor.conjugate]:
        total = replace(
            total, conjugate=Conjugate(refs[-1], tuple(map(joined, zip(*statistics, strict=True))))
        )
    return total
