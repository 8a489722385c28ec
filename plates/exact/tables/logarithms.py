"""The pass on logarithms, which no range of values can make underflow or overflow."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from plates.errors import TooLarge
from plates.exact.tables.passes import LOWEST, Pass, Product, contract_in
from plates.exact.tables.plan import STEP_CELLS, ContractionPlan
from plates.exact.tables.products import add_all, add_pair, aligned, contract
from plates.exact.tables.schedule import Contraction
from plates.runtime.arrays import Array
from plates.runtime.budget import CELL_BYTES

_LOG_RANGE = 560.0  # a product of shifted tables must stay above exp(-this)
_LEAST_TOTAL = 1e-250  # below exp(-_LOG_RANGE), so only a total of zero is raised to it
_MATRIX_CELLS = 4_096  # a product this large is worth turning into matrix products
_FEW_CELLS = 1_024  # as planned: too few for matrix products, however long the batch really is


class LogPass(Pass):
    """Each step retains plain numbers, shifted to be at most 1. What flows back is each message's weight."""

    def _run(self, steps: Sequence[Contraction], values: dict[int, Array]) -> None:
        self._products: dict[int, Product] = {}
        self._totals: dict[int, Array] = {}
        labels = self._plan.labels
        with np.errstate(divide="ignore", over="ignore", under="ignore"):
            for step in steps:
                terms, arrays = [labels[slot] for slot in step.inputs], list(map(values.pop, step.inputs))
                summing = step.eliminated and not step.maximise
                run = self._sum if summing else self._add
                values[step.output] = run(step, terms, arrays, labels[step.output])

    def _add(self, step: Contraction, terms: list[str], arrays: list[Array], out: str) -> Array:
        if not step.small and len(arrays) == 2:
            message = add_pair(terms, arrays, out)
        else:
            terms, arrays = [step.letters + out], [add_all(terms, arrays, step.letters + out)]
            message = np.maximum.reduce(arrays[0]) if step.maximise else arrays[0]
        if step.maximise:
            self._products[step.output] = terms, arrays
        return message

    def _sum(self, step: Contraction, terms: list[str], arrays: list[Array], out: str) -> Array:
        shifted = (
            self._shift_each(step, terms, arrays, out)
            if len(arrays) == 2 and step.cells > _FEW_CELLS
            else None
        )
        if shifted is not None:
            arrays, shift = shifted
            total = contract(terms, arrays, out)
        else:
            axes = tuple(range(len(step.letters)))
            product = add_all(terms, arrays, step.letters + out)
            shift = np.maximum.reduce(product, axes, initial=LOWEST)
            product = np.subtract(product, shift, out=product if len(arrays) > 1 else None, order="C")
            total = np.add.reduce(np.exp(product, out=product), axes)
            terms, arrays = [step.letters + out], [product]
        if self._plan.task.retain:
            self._products[step.output] = terms, arrays
            self._totals[step.output] = total
        message: Array = np.log(total)
        message += shift
        return message

    def _shift_each(
        self, step: Contraction, terms: list[str], arrays: list[Array], out: str
    ) -> tuple[list[Array], Array] | None:
        """Two tables as plain numbers and the logarithm taken out of them, if that is safe and quicker."""
        axes = step.letters + out
        cells = np.broadcast(aligned(arrays[0], terms[0], axes), aligned(arrays[1], terms[1], axes)).size
        if cells < max(_MATRIX_CELLS, 1.5 * (arrays[0].size + arrays[1].size)):
            return None
        scaled, shifts, depth = [], [], 0.0
        for term, array in zip(terms, arrays, strict=True):
            summed = tuple(axis for axis, letter in enumerate(term) if letter in step.letters)
            shift = array.max(summed, keepdims=True, initial=LOWEST)
            array = array - shift
            depth -= array.min(initial=0, where=array > -np.inf)
            scaled.append(np.exp(array, out=array))
            shifts.append(aligned(shift.squeeze(summed), "".join(x for x in term if x in out), out))
        if depth < _LOG_RANGE:
            return scaled, shifts[0] + shifts[1]
        if cells * CELL_BYTES > self._plan.task.budget.memory:
            names = tuple(self._plan.task.names[variable] for variable in step.eliminated)
            raise TooLarge(
                f"too large to answer exactly: the values around {', '.join(names)} span such a range that "
                f"a table of {cells:,} cells must be held whole. Raise plates.limits.memory.",
                names,
            )
        return None

    def _conditional(self, step: Contraction) -> Product:
        return self._products[step.output]

    def _belief(self, step: Contraction, flow: Array) -> Product:
        out = self._plan.labels[step.output]
        if not step.eliminated:
            return [out], [flow]
        terms, arrays = self._products[step.output]
        if step.maximise:
            product = add_all(terms, arrays, step.letters + out)
            states = np.arange(len(product)).reshape(-1, *[1] * len(out))
            return [step.letters + out], [(product.argmax(0) == states) * flow]
        ratio = flow / np.maximum(self._totals[step.output], _LEAST_TOTAL)
        if len(arrays) == 1:
            return terms, [arrays[0] * aligned(ratio, out, terms[0])]
        return [*terms, out], [*arrays, ratio]

    def _flow_into(self, step: Contraction, position: int, belief: Product) -> Array:
        return contract_in(step, *belief, self._plan.labels[step.inputs[position]])

    def _message_weights(self, step: Contraction, flow: Array) -> Product:
        return [self._plan.labels[step.output]], [flow]


class _OutOfRange(Exception):
    """The values span too much for plain numbers."""


class _ScaledPass(LogPass):
    """Takes and gives logarithms, but sums plain numbers, rescaled whenever they could leave a safe range."""

    def __init__(self, plan: ContractionPlan, tables: Sequence[Array]) -> None:
        # A bound on log(largest / least positive) among a slot's entries and 1.
        self._spans: dict[int, float] = {}
        self._shifts: dict[int, float] = {}  # the logarithm that has been taken out of a slot
        scaled = []
        for slot, table in enumerate(tables):
            self._shifts[slot] = top = float(table.max(initial=LOWEST))
            self._spans[slot] = top - float(table.min(initial=top, where=table > -np.inf))
            if self._spans[slot] > _LOG_RANGE:
                raise _OutOfRange
            scaled.append(np.exp(table - top))
        super().__init__(plan, scaled)
        with np.errstate(divide="ignore"):
            self.message = np.log(self.message) + self._shifts[plan.steps[-1].output]

    def _run(self, steps: Sequence[Contraction], values: dict[int, Array]) -> None:
        self._products, self._totals = {}, {}
        plan = self._plan
        for step in steps:
            terms, arrays = [plan.labels[slot] for slot in step.inputs], list(map(values.pop, step.inputs))
            spans = [self._spans[slot] for slot in step.inputs]
            shift = sum([self._shifts[slot] for slot in step.inputs])
            for position, slot in enumerate(step.inputs):
                array = arrays[position]
                if (
                    sum(spans) > _LOG_RANGE
                    and slot >= len(plan.task.scopes)
                    and (top := array.max(initial=0))
                ):
                    spans[position] = math.log(top / array.min(initial=top, where=array > 0))
                    arrays[position] = array / top
                    shift += math.log(top)
            if sum(spans) > _LOG_RANGE:
                raise _OutOfRange
            values[step.output] = total = contract_in(step, terms, arrays, plan.labels[step.output])
            self._spans[step.output] = sum(spans) + math.log(step.cells / plan.cells(step.scope))
            self._shifts[step.output] = shift
            if plan.task.retain and step.eliminated:
                self._products[step.output], self._totals[step.output] = (terms, arrays), total


def log_pass(plan: ContractionPlan, tables: Sequence[Array]) -> Pass:
    """A logarithm for each cell of each message is most of the cost of large sums, so avoid it if possible."""
    if plan.work > STEP_CELLS * len(plan.steps) and not plan.task.maximise:
        with suppress(_OutOfRange):
            return _ScaledPass(plan, tables)
    return LogPass(plan, tables)
