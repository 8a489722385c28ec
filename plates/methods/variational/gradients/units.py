"""Where params start, and how far a unit step moves them, so that the data's own units do not matter.

A weight on data is divided by that data's spread, and a bias beside it is measured from the data's mean. Whatever
sets the location or the scale of an observed variable is measured in that variable's spread.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from plates.density.held import Held, State
from plates.density.layout import Layout
from plates.evaluation.elements.frame import in_parts, whole_frame
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.mentions import sources, through_lets
from plates.language.program import Declaration, Reference
from plates.language.syntax import Expression, Operation
from plates.language.trees import walk
from plates.methods.components import multiplied_normals
from plates.methods.variational.approximation import Task
from plates.record.node import Operand, plain
from plates.runtime.arrays import Array

_FARTHEST = 30.0  # free number of a given value on the edge of its range


def _is_continuous(data: Array) -> Array:
    """For each column, whether it mostly differs from its median."""
    middle = (np.isfinite(data).sum(axis=0, keepdims=True) - 1) // 2  # blanks are sorted last
    return np.asarray((data != np.take_along_axis(np.sort(data, axis=0), middle, 0)).mean(axis=0) > 0.8)


class Units:
    """Between the params' values and `size` numbers, each of about unit scale."""

    def __init__(self, task: Task) -> None:
        self._task, self._bound, self._declarations = task, task.problem.bound, task.problem.declarations
        self._layout = layout = Layout(task.problem, task.params)
        self.size, self._units, self._origin = layout.size, np.ones(layout.size), np.zeros(layout.size)
        # For a bias and a weight, the mean of the weight's data.
        self._centred: dict[tuple[str, str], Array] = {}
        items = [*self._declarations.values(), *self._bound.program.guides.values()]
        for item in items if task.params else ():
            for node in walk(item.distribution, item.value):
                self._measure_inputs(item, list(self._addends(node)))
            if item.name in task.problem.observed:
                self._measure_outputs(item)

    def _param(self, node: Expression, kind: str = "real") -> str:
        name = node.name if isinstance(node, Reference) else ""
        return name if name in self._task.params and self._declarations[name].type.kind == kind else ""

    def _addends(self, node: Expression, inside_lets: bool = False) -> Iterator[Expression]:
        item = self._declarations[node.name] if inside_lets and isinstance(node, Reference) else None
        if isinstance(node, Operation) and set(node.operators) == {"+"}:
            for operand in node.operands:
                yield from self._addends(operand, inside_lets)
        elif item and item.role == "let" and item.value and item.name not in item.parent_names:
            yield from self._addends(item.value, True)
        else:
            yield node

    def _weighted(self, node: Expression) -> tuple[str, Expression]:
        """The param in `W @ x` or `w * x`, if there is one, and what it multiplies."""
        match node:
            case Operation((weight, other), ("@" | "*" as symbol,)):
                second = self._param(other)
                if not self._param(weight) and not (second and len(self._bound.shape(second)) > 1):
                    weight, other = other, weight  # as in `x @ w`
                name = self._param(weight)
                return name if name and (symbol == "@") == bool(self._bound.shape(name)) else "", other
        return "", node

    def _data(self, item: Declaration, node: Expression) -> Array | None:
        """Its value at each element of a declaration, if only data decides that."""
        read = (self._declarations[name] for name in sources(self._bound.program, [node]))
        if not all(own.role in ("let", "const") or self._task.problem.complete(own.name) for own in read):
            return None
        environment, frame = Environment(self._bound, strict=False), whole_frame(self._bound, item.plates)
        parts = list(in_parts(frame, lambda part: Evaluator(environment, part).value(node)))
        return parts[0][1].array * 1.0 if len(parts) == 1 and len(parts[0][1].array) > 1 else None

    def _measure_inputs(self, item: Declaration, addends: list[Expression]) -> None:
        shared = [name for name in map(self._param, addends) if name and not self._declarations[name].plates]
        for weight, node in map(self._weighted, addends):
            if not weight or self._declarations[weight].plates or (data := self._data(item, node)) is None:
                continue
            shape = self._bound.shape(weight)
            if data.shape[1:] != shape[-1:] or not np.isfinite(data).all():
                continue
            bias = next((name for name in shared if self._bound.shape(name) == shape[:-1]), "")
            if bias:
                self._centred[bias, weight] = data.mean(axis=0)
            elif any(weight in pair for pair in self._centred):
                continue
            spread = data.std(axis=0) if bias else np.sqrt((data**2).mean(axis=0))
            # A pixel that is seldom on has a tiny spread, which says nothing of its units.
            least = np.where((spread > 0) & _is_continuous(data), 0, min(2 * np.mean(spread), 1) or 1)
            self._fill(self._units, weight, 1 / np.maximum(spread, least))

    def _measure_outputs(self, item: Declaration) -> None:
        data = self._bound.values[item.name].array
        for node in item.distributions:
            if node.family.kind != "real" or node.family.slot("location") is None:
                continue
            mean, spreads = np.nan_to_num(np.nanmean(data, axis=0)), np.nanstd(data, axis=0)
            spread = float(np.nanmean(spreads)) or 1.0
            spreads = np.where((spreads > 0) & _is_continuous(data), spreads, spread)
            for name, power in self._scales_of_factors(item):
                self._fill(self._origin, name, np.log(spread) / power)
            for parameter, (keyword, argument) in zip(node.family.parameters, node.arguments, strict=True):
                if parameter.role == "scale" and (name := self._param(argument, "positive")):
                    own = spreads if self._bound.shape(name) == spreads.shape else spread
                    self._fill(self._origin, name, 2 * np.log(own) / parameter.variance_power(keyword))
                for addend in self._addends(argument, True) if parameter.role == "location" else ():
                    bias = self._param(addend)
                    if not (name := bias or self._weighted(addend)[0]):
                        continue
                    shape, units = self._bound.shape(name), self._units[self._layout.slices[name]]
                    by_column = (shape if bias else shape[:-1]) == spreads.shape
                    own = (spreads if bias else spreads[..., None]) if by_column else spread
                    self._fill(self._units, name, units.reshape(self._task.params[name].shape) * own)
                    if bias:  # only the first one takes the mean
                        self._fill(self._origin, name, mean if by_column else mean.mean())
                        mean = 0 * mean

    def _scales_of_factors(self, item: Declaration) -> Iterator[tuple[str, float]]:
        """The params that scale the latents which it multiplies, with the power of each that is a variance."""
        read = multiplied_normals(self._task.problem) & set(
            through_lets(self._bound.program, item.parent_names)
        )
        for node in (node for name in read for node in self._declarations[name].distributions):
            keyword, argument = node.arguments[1]
            if name := self._param(argument, "positive"):
                yield name, node.family.parameters[1].variance_power(keyword)

    def _fill(self, vector: Array, name: str, values: Array | float) -> None:
        vector[self._layout.slices[name]] = np.broadcast_to(values, self._task.params[name].shape).ravel()

    def _shift(self, held: Held, sign: int) -> State:
        """Biases from their plain values to those at the data's mean, or back if the `sign` is negative."""
        found = dict(held)
        for (bias, weight), mean in self._centred.items():
            products = held[weight] * mean
            found[bias] = found[bias] + sign * (products.sum(axis=-1) if mean.ndim else products)
        return found

    def values(self, numbers: Operand) -> State:
        """From (1, size)."""
        return self._shift(self._layout.values(self._origin + self._units * numbers), -1)

    def start(self) -> Array:
        """A matrix of weights starts at random, so that its rows come to differ."""
        task, numbers = self._task, np.zeros(self.size)
        for name, span in self._layout.slices.items():
            axes = [length for length in task.params[name].shape if length > 1]
            spread = axes[-1] ** -0.5 if len(axes) > 1 else 0.1 * len(axes)
            numbers[span] = spread * task.rng.standard_normal(span.stop - span.start)
        held = {name: plain(own) for name, own in self.values(numbers[None]).items()}
        held |= {name: task.params[name][None] for name in task.given}
        free = self._layout.free(self._shift(held, 1))[0]
        return np.asarray(
            (np.nan_to_num(free, posinf=_FARTHEST, neginf=-_FARTHEST) - self._origin) / self._units
        )
