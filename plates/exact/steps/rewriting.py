"""Steps that eliminate nothing, but restate factors so that an elimination becomes possible."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from plates.evaluation.elements import picks
from plates.evaluation.elements.picks import Pick
from plates.exact.factors.factor import Factor, Gaussian, Ref, Variable
from plates.exact.steps.belief import Belief, assembled
from plates.exact.steps.step import Step, Walk
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget


class Divide(Step):
    """A factor's instances, in parts that have the same label."""

    def __init__(self, factor: Factor, labels: Array, budget: Budget) -> None:
        self._budget = budget
        self.parts = picks.partition(labels)
        self.inputs, self.outputs = [factor], [factor.narrowed(part) for part in self.parts]

    def reverse(self, beliefs: Sequence[Belief], wanted: Collection[Factor]) -> dict[Factor, Belief]:
        return {
            self.inputs[0]: assembled(
                self.inputs[0], list(zip(self.parts, beliefs, strict=True)), self._budget
            )
        }


class Unroll(Step):
    """Each unknown atom of a finite variable becomes a variable of its own; known atoms are substituted."""

    def __init__(self, variable: Variable, factors: Sequence[Factor], budget: Budget) -> None:
        self.variable, self._budget = variable, budget
        self._known = np.zeros(variable.count, bool) if variable.known is None else variable.known
        self._data = np.minimum(0 if variable.data is None else variable.data, variable.size - 1)
        self.scalars = {
            atom: Variable(
                f"{variable.name}[{atom}]", 1, variable.size, variable.states, origin=variable.name
            )
            for atom in np.flatnonzero(~self._known).tolist()
        }
        self.inputs, self.outputs = list(factors), []
        self._parts: dict[Factor, list[tuple[Pick, dict[int, Array], int]]] = {}
        for factor in factors:
            own = {
                axis: picks.as_array(ref.pick, factor.count)
                for axis, ref in enumerate(factor.axes)
                if ref.variable is variable
            }
            labels = picks.combined_labels(
                [np.where(self._known[atoms], -1, atoms) for atoms in own.values()]
            )
            self._parts[factor] = [
                self._part(factor, own, instances) for instances in picks.partition(labels)
            ]

    def _part(
        self, factor: Factor, own: Mapping[int, Array], instances: Pick
    ) -> tuple[Pick, dict[int, Array], int]:
        part, fixed = factor.narrowed(instances), {}
        for axis in sorted(own, reverse=True):
            atoms = own[axis][picks.as_index(instances)]
            before, after = part.axes[:axis], part.axes[axis + 1 :]
            if self._known[atoms[0]]:
                fixed[axis] = self._data[atoms]
                part = _substituted(part, axis, fixed[axis])
            else:
                part = replace(part, axes=(*before, Ref(self.scalars[int(atoms[0])], 0), *after))
        self.outputs.append(part)
        return instances, fixed, len(self.outputs) - 1

    def sources(self, wanted: Collection[Factor]) -> list[Factor]:
        return [self.outputs[slot] for factor in wanted for _, _, slot in self._parts[factor]]

    def reverse(self, beliefs: Sequence[Belief], wanted: Collection[Factor]) -> dict[Factor, Belief]:
        found, remaining = {}, iter(beliefs)
        for factor in wanted:
            parts = []
            for instances, fixed, _ in self._parts[factor]:
                belief = next(remaining)
                for axis in sorted(fixed):
                    belief = belief.with_axis(axis, self.variable.size, fixed[axis])
                parts.append((instances, belief))
            found[factor] = assembled(factor, parts, self._budget)
        return found

    def choose(self, walk: Walk) -> None:
        if all(scalar in walk.values for scalar in self.scalars.values()):
            walk.write(
                self.variable,
                range(self.variable.count),
                np.broadcast_to(self._data, (1, self.variable.count)),
            )
            for atom, scalar in self.scalars.items():
                walk.write(self.variable, atom, walk.values[scalar])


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

    def __init__(self, variable: Variable, factors: Sequence[Factor], budget: Budget) -> None:
        self.variable, self._budget = variable, budget
        known = None if variable.known is None else variable.known.reshape(1, -1)
        self.fused = Variable(variable.name, 1, variable.count * variable.size, known=known)
        self._budget.afford(float(self.fused.size) ** 2, lambda: (variable.name,))
        self.inputs, self.outputs = list(factors), [self._widened(factor) for factor in factors]

    def _columns(self, factor: Factor, width: int) -> tuple[tuple[Ref, ...], Array]:
        """The references after fusing, and where each old column goes: (instances or 1, columns)."""
        assert factor.gaussian is not None
        others = tuple(ref for ref in factor.gaussian.refs if ref.variable is not self.variable)
        start, blocks = self.fused.size // width, []
        for ref in factor.gaussian.refs:
            within = np.arange(ref.size // width)
            if ref.variable is self.variable:
                blocks.append(picks.as_array(ref.pick)[:, None] * len(within) + within)
            else:
                blocks.append((start + within)[None])
                start += len(within)
        count = max(len(block) for block in blocks)
        return (Ref(self.fused, 0), *others), np.hstack(
            [np.broadcast_to(b, (count, b.shape[1])) for b in blocks]
        )

    def _widened(self, factor: Factor) -> Factor:
        part = factor.gaussian
        assert part is not None
        width = part.target.shape[-1]
        refs, columns = self._columns(factor, width)
        count = max(len(columns), part.design.shape[-3]) if part.rows else 1
        shape = (*part.design.shape[:-3], count, part.rows, sum(ref.size for ref in refs) // width)
        self._budget.afford(np.prod(shape, dtype=float), lambda: (self.variable.name,))
        design = np.zeros(shape)
        flat = np.moveaxis(design, (-3, -1), (0, 1))
        for old in range(columns.shape[1] if part.rows else 0):
            flat[np.arange(count), columns[:, old]] += np.moveaxis(part.design[..., old], -2, 0)
        return replace(factor, gaussian=Gaussian(refs, design, part.target, part.weight))

    def sources(self, wanted: Collection[Factor]) -> list[Factor]:
        return [self.outputs[self.inputs.index(factor)] for factor in wanted]

    def reverse(self, beliefs: Sequence[Belief], wanted: Collection[Factor]) -> dict[Factor, Belief]:
        found = {}
        for factor, belief in zip(wanted, beliefs, strict=True):
            assert belief.mean is not None and belief.covariance is not None
            columns = self._columns(factor, belief.mean.shape[-1])[1]
            mean = belief.mean[..., np.arange(belief.mean.shape[-3])[:, None], columns, :]
            instances = np.arange(belief.covariance.shape[-3])[:, None, None]
            covariance = belief.covariance[..., instances, columns[:, :, None], columns[:, None, :]]
            found[factor] = replace(belief, mean=mean, covariance=covariance)
        return found

    def choose(self, walk: Walk) -> None:
        if self.fused in walk.values:
            walk.values[self.variable] = walk.values[self.fused].reshape(walk.draws, self.variable.count, -1)
