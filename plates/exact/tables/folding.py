"""Work done ahead for a query that is asked again and again with new values of its evidence."""

from collections.abc import Mapping, Sequence
from operator import itemgetter
from string import ascii_letters

import numpy as np

from plates.exact.tables.ordering import Scope
from plates.exact.tables.passes import multiply_out
from plates.exact.tables.plan import STEP_CELLS, ContractionPlan
from plates.exact.tables.products import contract
from plates.exact.tables.schedule import Contraction
from plates.runtime.arrays import Array

_HELD_CELLS = 2**18  # the most that one query keeps of its messages
_SPARE_LETTERS = ascii_letters[:-13:-1]  # only a table of 2^40 cells reaches these


class Folded:
    """A plain plan, some of whose steps were run once for all the states of the evidence that they see.

    Such a message has a leading axis for each of its `observed` variables, like a table not yet cut.
    A Folded never changes, so threads may share it.
    """

    def __init__(
        self,
        plan: ContractionPlan,
        values: dict[int, Array],
        observed: dict[int, Scope],
        steps: Sequence[Contraction],
    ) -> None:
        self._plan, self._values, self._observed, self.steps = plan, values, observed, steps
        self._cut = [(slot, values[slot], itemgetter(*seen)) for slot, seen in observed.items() if seen]
        self._result = plan.steps[-1].output

    def further(self, askings: int) -> "Folded":
        """With each step run ahead that so many more askings would pay for."""
        plan, values, observed = self._plan, dict(self._values), dict(self._observed)
        given, left = len(plan.task.scopes), []
        held = sum([array.size for slot, array in values.items() if slot >= given])
        for step in self.steps:
            if all(slot in values for slot in step.inputs):
                seen = tuple({variable: None for slot in step.inputs for variable in observed[slot]})
                states = plan.cells(seen)
                cells = step.cells * (len(step.inputs) if step.small else 1)
                freed = sum([values[slot].size for slot in step.inputs if slot >= given])
                after = held - freed + states * plan.cells(step.scope)
                pays = states * cells <= askings * (cells + STEP_CELLS)
                if pays and after <= _HELD_CELLS and len(seen) <= len(_SPARE_LETTERS):
                    self._run_ahead(step, seen, values, observed)
                    held = after
                    continue
            left.append(step)
        return Folded(plan, values, observed, left)

    def _run_ahead(
        self, step: Contraction, seen: Scope, values: dict[int, Array], observed: dict[int, Scope]
    ) -> None:
        labels, letter = self._plan.labels, dict(zip(seen, _SPARE_LETTERS, strict=False))
        terms = ["".join([letter[v] for v in observed.pop(slot)]) + labels[slot] for slot in step.inputs]
        arrays = [values.pop(slot) for slot in step.inputs]
        out = _SPARE_LETTERS[: len(seen)] + labels[step.output]
        message = (
            np.einsum(f"{','.join(terms)}->{out}", *arrays)
            if len(arrays) > 2
            else contract(terms, arrays, out)
        )
        values[step.output], observed[step.output] = np.asarray(message, order="C"), seen

    def message(self, evidence: Mapping[int, int], extra: Mapping[int, Array]) -> Array:
        """The plan's result. `extra` has the tables, already cut, of the slots that were left open."""
        values = {**self._values, **extra}
        for slot, array, pick in self._cut:
            values[slot] = array[pick(evidence)]
        if self.steps:
            multiply_out(self._plan, self.steps, values)
        return values[self._result]
