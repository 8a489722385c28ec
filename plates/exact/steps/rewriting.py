"""Steps that eliminate nothing, but restate factors so that an elimination becomes possible."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from plates.evaluation.elements import picks
from plates.evaluation.elements.picks import Pick
from plates.exact.factors.factor import Factor, Gaussian, Ref, Variable
from plates.exact.factors.gaussian import squared_up
from plates.exact.steps.belief import Belief, assembled
from plates.exact.steps.outline import Outline
from plates.exact.steps.step import Choices, RunValues, Step
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget

_GATHERED = 2**20  # numbers copied at once
_WIDEST_ROW = 200
_CHAIN_STATES = 64  # of a window, past which a row's own best order beats a sweep


class Divide(Step):
    """A factor's instances, in parts that have the same label."""

    def __init__(self, factor: Outline, labels: Array, budget: Budget) -> None:
        self._parts, self._budget = picks.partition(labels), budget
        self.inputs, self.outputs = [factor], [factor.narrowed(part) for part in self._parts]

    def forward(self, numbers: RunValues) -> None:
        for output, part in zip(self.outputs, self._parts, strict=True):
            numbers.factors[output] = output.filled(_arrays_of(numbers.factors[self.inputs[0]], part))

    def reverse(
        self, kept: None, beliefs: Sequence[Belief], wanted: Collection[Outline]
    ) -> dict[Outline, Belief]:
        (whole,) = self.inputs
        return {whole: assembled(whole, list(zip(self._parts, beliefs, strict=True)), self._budget)}


class _InstanceGroup(NamedTuple):
    """The instances of a factor that read the same unknown atoms."""

    instances: Pick
    # For each axis that is substituted, last first, the atom that each instance reads.
    known: dict[int, Array]
    output: Outline


class Unroll(Step):
    """Each unknown atom of a finite variable becomes a variable of its own; known atoms are substituted.

    If the atoms stand in several `rows`, each column becomes one variable, and the factors still hold the known atoms.
    """

    def __init__(self, variable: Variable, factors: Sequence[Outline], budget: Budget, rows: int = 1) -> None:
        self.variable, self._budget, self._width = variable, budget, variable.count // rows
        self._known = np.zeros(variable.count, bool) if variable.known is None or rows > 1 else variable.known
        self.columns = {
            column: Variable(
                f"{variable.name}[{':, ' * (rows > 1)}{column}]",
                rows,
                variable.size,
                variable.states,
                origin=variable.origin or variable.name,
                running=variable.running,
            )
            for column in np.flatnonzero(~self._known[: self._width]).tolist()
        }
        self._parts = {factor: list(self._parts_of(factor)) for factor in factors}
        self.inputs, self.outputs = factors, self.sources(factors)

    def _parts_of(self, factor: Outline) -> Iterator[_InstanceGroup]:
        own = {
            axis: picks.as_array(ref.pick, factor.count)
            for axis, ref in enumerate(factor.axes)
            if ref.variable is self.variable
        }
        columns = [np.where(self._known[atoms], -1, atoms % self._width) for atoms in own.values()]
        for instances in picks.partition(picks.combined_labels(columns)):
            part, known = factor.narrowed(instances), {}
            axes = list(part.axes)
            for axis in reversed(own):
                atoms = own[axis][picks.as_index(instances)]
                if self._known[atoms[0]]:
                    known[axis] = atoms
                    del axes[axis]
                else:
                    column = self.columns[int(atoms[0]) % self._width]
                    axes[axis] = Ref(column, picks.simplest(atoms // self._width) if column.count > 1 else 0)
            yield _InstanceGroup(
                instances, known, replace(part, axes=tuple(axes), shared=part.shared and not known)
            )

    def forward(self, numbers: RunValues) -> Array:
        """Keeps the state of each known atom."""
        data = numbers.variables[self.variable].data
        states = np.minimum(0 if data is None else data, self.variable.size - 1)
        for factor, parts in self._parts.items():
            for instances, known, output in parts:
                part = _arrays_of(numbers.factors[factor], instances)
                for axis, atoms in known.items():
                    part = _substituted(part, axis, states[atoms])
                numbers.factors[output] = output.filled(part)
        return np.asarray(states)

    def sources(self, wanted: Collection[Outline]) -> list[Outline]:
        return [part.output for factor in wanted for part in self._parts[factor]]

    def reverse(
        self, kept: Array, beliefs: Sequence[Belief], wanted: Collection[Outline]
    ) -> dict[Outline, Belief]:
        found, remaining = {}, iter(beliefs)
        for factor in wanted:
            parts = []
            for instances, known, _ in self._parts[factor]:
                belief = next(remaining)
                for axis in reversed(known):
                    belief = belief.with_axis(axis, self.variable.size, kept[known[axis]])
                parts.append((instances, belief))
            found[factor] = assembled(factor, parts, self._budget)
        return found

    def choose(self, kept: Array, assignment: Choices) -> None:
        if all(own in assignment.values for own in self.columns.values()):
            count = self.variable.count
            assignment.write(self.variable, range(count), np.broadcast_to(kept, (1, count)))
            for column, own in self.columns.items():
                assignment.values[self.variable][:, column :: self._width] = assignment.values[own]


def tangled_rows(variable: Variable, factors: Sequence[Outline]) -> int:
    """The number of short rows that no factor joins, if each is too closely tied to be a chain; or else 1."""
    spans = []  # each instance's first and last atom
    for factor in factors:
        own = [ref.pick for ref in factor.axes if ref.variable is variable]
        if len(own) > 1:
            atoms = [picks.as_array(pick, factor.count) for pick in own]
            spans.append((reduce(np.minimum, atoms), reduce(np.maximum, atoms)))
    if (reach := max((int((high - low).max()) for low, high in spans), default=0)) < 2:
        return 1
    opened, closed = (
        np.bincount(np.concatenate(ends) + 1, minlength=variable.count + 1)
        for ends in zip(*spans, strict=True)
    )
    joined = (opened - closed).cumsum() > 0  # to the atom before
    for width in range(reach + 1, min(_WIDEST_ROW, variable.count // 2) + 1):
        if variable.count % width == 0 and not joined[::width].any():
            tangled = 2 * reach >= width or variable.size**reach > _CHAIN_STATES
            return variable.count // width if tangled else 1
    return 1


def unrolled(
    variable: Variable, factors: Sequence[Factor], budget: Budget
) -> tuple[dict[int, Variable], list[Factor]]:
    """Outside any plan: a variable for each unknown atom, and these factors over them."""
    numbers = RunValues(
        {Outline(*Outline.fields(factor)): factor for factor in factors}, {variable: variable}
    )
    step = Unroll(variable, list(numbers.factors), budget)
    step.forward(numbers)
    return step.columns, [numbers.factors[output] for output in step.outputs]


def _arrays_of(factor: Factor, instances: Pick) -> Factor:
    """With the arrays of only some instances, ready to fill an outline."""
    return factor.mapped(lambda array: picks.take(array, instances, len(factor.axes)))


def _substituted(factor: Factor, axis: int, states: Array) -> Factor:
    """With one finite axis fixed at a state for each instance."""
    instance = len(factor.axes)

    def fix(array: Array) -> Array:
        if array.shape[axis] == 1:
            return array.squeeze(axis)
        moved = np.moveaxis(array, (axis, instance), (0, 1))
        return np.moveaxis(moved[states, np.arange(moved.shape[1])], 0, instance - 1)

    return factor.mapped(fix, factor.axes[:axis] + factor.axes[axis + 1 :])


class Fuse(Step):
    """All the elements of a Gaussian variable become one long vector."""

    def __init__(self, variable: Variable, factors: Sequence[Outline], budget: Budget) -> None:
        self.variable, self._budget = variable, budget
        known = None if variable.known is None else variable.known.reshape(1, -1)
        self.fused = Variable(variable.name, 1, variable.count * variable.size, known=known)
        self._budget.afford(float(self.fused.size) ** 2, lambda: (variable.name,))
        self.inputs, self.outputs = factors, [replace(f, gaussian=self._refs(f)) for f in factors]

    def _refs(self, factor: Outline) -> tuple[Ref, ...]:
        return (
            Ref(self.fused, 0),
            *(ref for ref in factor.gaussian or () if ref.variable is not self.variable),
        )

    def _columns(self, factor: Outline, width: int) -> Array:
        """Where each old column goes: (instances or 1, columns)."""
        start, blocks = self.fused.size // width, []
        for ref in factor.gaussian or ():
            within = np.arange(ref.size // width)
            if ref.variable is self.variable:
                blocks.append(picks.as_array(ref.pick)[:, None] * len(within) + within)
            else:
                blocks.append((start + within)[None])
                start += len(within)
        count = max(len(block) for block in blocks)
        return np.hstack([np.broadcast_to(b, (count, b.shape[1])) for b in blocks])

    def forward(self, numbers: RunValues) -> None:
        for old, new in zip(self.inputs, self.outputs, strict=True):
            numbers.factors[new] = self._widened(old, numbers.factors[old])

    def _widened(self, outline: Outline, factor: Factor) -> Factor:
        part = factor.gaussian
        assert part is not None
        width = part.target.shape[-1]
        refs, columns = self._refs(outline), self._columns(outline, width)
        count = max(len(columns), part.design.shape[-3]) if part.rows else 1
        shape = (*part.design.shape[:-3], count, part.rows, sum(ref.size for ref in refs) // width)
        self._budget.afford(np.prod(shape, dtype=float), lambda: (self.variable.name,))
        design = np.zeros(shape)
        flat = np.moveaxis(design, (-3, -1), (0, 1))
        for old in range(columns.shape[1] if part.rows else 0):
            flat[np.arange(count), columns[:, old]] += np.moveaxis(part.design[..., old], -2, 0)
        return replace(factor, gaussian=Gaussian(refs, design, part.target, part.weight))

    def sources(self, wanted: Collection[Outline]) -> list[Outline]:
        return [self.outputs[self.inputs.index(factor)] for factor in wanted]

    def reverse(
        self, kept: None, beliefs: Sequence[Belief], wanted: Collection[Outline]
    ) -> dict[Outline, Belief]:
        found = {}
        for factor, belief in zip(wanted, beliefs, strict=True):
            assert belief.mean is not None and belief.root is not None
            columns = self._columns(factor, belief.mean.shape[-1])
            mean = belief.mean[..., np.arange(belief.mean.shape[-3])[:, None], columns, :]
            found[factor] = replace(belief, mean=mean, root=_rows_of(belief.root, columns))
        return found

    def choose(self, kept: None, assignment: Choices) -> None:
        if self.fused in assignment.values:
            assignment.values[self.variable] = assignment.values[self.fused].reshape(
                assignment.draws, self.variable.count, -1
            )


def _rows_of(root: Array, rows: Array) -> Array:
    """For each instance, a root of the covariance of its own few `rows`. A wide root is never copied for all."""
    instances, rows = np.broadcast_arrays(np.arange(root.shape[-3])[:, None], rows)
    step = max(_GATHERED // (rows.shape[1] * root[..., 0, 0, :].size), 1)
    runs = (slice(start, start + step) for start in range(0, len(rows), step))
    return np.concatenate([squared_up(root[..., instances[at], rows[at], :]) for at in runs], axis=-3)
