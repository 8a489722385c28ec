"""A model with its params left open, for the fits that treat them much as its unknowns."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from plates.answers.fit import Fit, StandardErrors
from plates.data.bound import Bound
from plates.errors import FitError
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import Problem
from plates.fitting.requirements import require_fittable
from plates.fitting.result.outcome import values_of
from plates.fitting.source import observations
from plates.fitting.space import Space
from plates.graph.compile import compile_graph
from plates.graph.pruning import reachable
from plates.runtime.arrays import Array


class FreeParams:
    """The `problem` has no values for any param. The `blocks` are those that the model or a guide reads."""

    def __init__(self, bound: Bound, model_with: Callable[[Mapping[str, Any]], Any]) -> None:
        require_fittable(Problem(bound, compile_graph(bound.program)))
        self._bound, self._model_with, self.space = bound, model_with, Space(bound)
        blocks = self.space.blocks
        self.without_values = partial(_without_values, {name: block.kind for name, block in blocks.items()})
        self.problem = problem = Problem(free := self.without_values(bound), compile_graph(free.program))
        if unknown := sorted(reachable(problem.undirected, problem.parents).intersection(blocks)):
            raise FitError(f"fit cannot find {unknown[0]}: the factors' Z depends on it, and is out of reach")
        guides = bound.program.guides.values()
        read = {item.name for item in problem.relevant()}
        read.update(through_lets(bound.program, [name for guide in guides for name in guide.parent_names]))
        self.blocks = {name: block for name, block in blocks.items() if name in read}

    def fit(
        self,
        found: Mapping[str, Array],
        errors: Mapping[str, Array] | str,
        notes: Sequence[str],
        rows: int = 0,
        **fields: Any,
    ) -> Fit:
        """With the `errors` of the values found, or the reason why they have none."""
        space, bound, fitted = self.space, self._bound, self.space.cells_of(self.blocks)
        params = space.values(np.where(fitted, space.vector(found), space.initial))
        notes = [*(f"the data has {remark}" for remark in bound.remarks), *notes]
        if not fitted.all():
            notes.append(f"no data bears on {space.named(~fitted)}, so it is undetermined")
        in_model = space.among(space.cells_of(item.name for item in self.problem.relevant()))
        free = round(sum((block.span.stop - block.span.start) * block.freedom for block in in_model))
        known, reasons = ({}, (errors,)) if isinstance(errors, str) else (errors, ())
        spreads = space.values(np.where(space.cells_of(known), space.vector(known), np.nan))
        return Fit(
            **values_of(bound, params, self._model_with),
            notes=tuple(notes),
            measure=partial(StandardErrors, spreads, free, reasons),
            observations=rows or observations(bound),
            **fields,
        )


def _without_values(kinds: Mapping[str, Any], bound: Bound) -> Bound:
    """With each param of the kind that its use gives it."""
    declarations = {
        name: replace(item, type=replace(item.type, kind=kinds[name])) if name in kinds else item
        for name, item in bound.program.declarations.items()
    }
    values = {name: known for name, known in bound.values.items() if name not in kinds}
    return replace(bound, program=replace(bound.program, declarations=declarations), values=values)
