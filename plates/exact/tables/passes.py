"""Running a plan: the forward pass, and the reverse passes that give weights, draws and maxima.

The weights are derivatives of the sum (Darwiche, 2003). A table has an axis for each letter of its label.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from plates.exact.tables.plan import ContractionPlan
from plates.exact.tables.products import aligned, contract
from plates.exact.tables.schedule import Contraction
from plates.runtime.arrays import Array

Weights = tuple[dict[int, Array], dict[int, Array]]  # of tables, and of variables
Product = tuple[list[str], list[Array]]  # arrays to multiply, after their subscripts

LOWEST = float(np.finfo(float).min)  # a shift that leaves -inf as it is


class Pass(ABC):
    """A finished forward pass. `message` is over the kept variables, in the tables' own arithmetic."""

    def __init__(self, plan: ContractionPlan, tables: Sequence[Array]) -> None:
        self._plan, self.logs = plan, plan.task.logs
        self._starts: list[dict[int, Array]] = []  # what each segment takes in, if there are several
        values = dict(enumerate(tables))
        if len(plan.segments) == 1:
            self._run(plan.steps, values)
        else:
            for segment in plan.segments:
                inputs = {slot for step in segment for slot in step.inputs}
                self._starts.append({slot: values.pop(slot) for slot in inputs if slot in values})
                inside = dict(self._starts[-1])
                self._run(segment, inside)
                values.update({slot: array for slot, array in inside.items() if slot not in inputs})
        self.message: Array = values[plan.steps[-1].output]

    def _backwards(self) -> Iterator[Contraction]:
        """The steps in reverse, each with what it retained at hand."""
        if not self._starts:
            yield from reversed(self._plan.steps)
        for segment, start in zip(reversed(self._plan.segments), reversed(self._starts), strict=False):
            self._run(segment, dict(start))
            yield from reversed(segment)

    @abstractmethod
    def _run(self, steps: Sequence[Contraction], values: dict[int, Array]) -> None:
        """Add the steps' messages to `values`. What the reverse passes need replaces any earlier run's."""

    @abstractmethod
    def _belief(self, step: Contraction, flow: Array) -> Product:
        """Arrays whose product is the posterior weight of the step's variables."""

    @abstractmethod
    def _flow_into(self, step: Contraction, position: int, belief: Product) -> Array:
        """What the reverse pass hands to the step that made one of this step's inputs."""

    @abstractmethod
    def _message_weights(self, step: Contraction, flow: Array) -> Product:
        """Arrays whose product is the posterior weight of the step's message."""

    @abstractmethod
    def _conditional(self, step: Contraction) -> Product:
        """Arrays whose product is proportional to the eliminated variable's conditional.

        For a maximising step they are logarithms, to be added.
        """

    def _seed(self, weights: Array) -> Array:
        return weights

    def reverse(
        self, weights: Array, tables: Collection[int], variables: Iterable[int], batched: bool = False
    ) -> Weights:
        """The posterior weights of tables and variables, given those of the kept variables.

        If `batched`, the last axis is a batch, which every table has and which alone is kept.
        """
        plan = self._plan
        labels, given = plan.labels, len(plan.task.scopes)
        batch = labels[plan.steps[-1].output] if batched else ""
        asked: dict[int, list[int]] = {}
        for variable in variables:
            asked.setdefault(plan.sources[variable], []).append(variable)
        needed = {*tables, *asked}  # and every slot that these feed
        for step in plan.steps:
            if not needed.isdisjoint(step.inputs):
                needed.add(step.output)
        of_tables, of_variables = {}, {}
        flows = {plan.steps[-1].output: self._seed(weights)}
        for step in self._backwards():
            if step.output not in needed:
                continue
            flow = flows.pop(step.output)
            belief = self._belief(step, flow)
            for position, slot in enumerate(step.inputs):
                if slot >= given and slot in needed:
                    flows[slot] = self._flow_into(step, position, belief)
                elif slot in needed:
                    of_tables[slot] = contract_in(step, *belief, labels[slot])
            for variable in asked.get(step.output, ()):
                if variable in step.scope:
                    letter = labels[step.output][step.scope.index(variable)] + batch
                    of_variables[variable] = contract_in(step, *self._message_weights(step, flow), letter)
                else:
                    letter = step.letters[step.eliminated.index(variable)] + batch
                    of_variables[variable] = contract_in(step, *belief, letter)
        return of_tables, of_variables

    def choose(
        self, kept: Mapping[int, Array], shape: tuple[int, ...], rng: np.random.Generator | None
    ) -> dict[int, Array]:
        """States of the eliminated variables, as arrays of `shape`, given those of the kept ones.

        Maximised variables take their first best state. The others are drawn, or left out without `rng`.
        """
        plan = self._plan
        states, chosen = dict(kept), {}
        for step in self._backwards():
            if not step.eliminated or (rng is None and not step.maximise):
                continue
            known = dict(zip(plan.labels[step.output], map(states.__getitem__, step.scope), strict=True))
            rows = [
                _rows(array, term, step.letters, known, len(shape))
                for term, array in zip(*self._conditional(step), strict=True)
            ]
            scores = rows[0]
            for row in rows[1:]:
                scores = scores + row if step.maximise else scores * row
            state = scores.argmax(0) if rng is None or step.maximise else draw(scores, shape, rng)
            if state.shape != shape:
                state = np.broadcast_to(state, shape)
            states[step.eliminated[0]] = chosen[step.eliminated[0]] = state
        return chosen


def state_type(size: int) -> np.dtype[np.signedinteger]:
    """The narrowest signed type that holds the number of states."""
    return np.min_scalar_type(-size - 1)


def draw(weights: Array, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Draws along the first axis of `weights`, whose other axes broadcast to `shape`."""
    bounds = weights.cumsum(0)
    point = (1 - rng.random(shape)) * bounds[-1]  # in (0, total], so a state of weight zero is never drawn
    if bounds[0].size == 1 < point.size:  # all from one distribution, which may have many states
        return np.asarray(np.searchsorted(bounds.ravel()[:-1], point), state_type(len(weights)))
    return (bounds[:-1] < point).sum(0, dtype=state_type(len(weights)))


def _rows(array: Array, term: str, letter: str, known: Mapping[str, Array], rank: int) -> Array:
    """The array along `letter`, which comes first, at the known states of its other axes."""
    others = term.replace(letter, "")
    array = aligned(array, term, letter + others)
    index = [
        0 if length == 1 else known[other] for other, length in zip(others, array.shape[1:], strict=True)
    ]
    rows = array[(slice(None), *index)]
    return rows if rows.ndim > rank else rows.reshape(-1, *[1] * rank)


def contract_in(step: Contraction, terms: list[str], arrays: list[Array], out: str) -> Array:
    if step.small and len(arrays) > 1:
        return np.einsum(f"{','.join(terms)}->{out}", *arrays)
    return contract(terms, arrays, out)


def multiply_out(plan: ContractionPlan, steps: Iterable[Contraction], values: dict[int, Array]) -> None:
    """Run `steps` on plain numbers, adding their messages to `values`."""
    take = values.__getitem__ if plan.task.retain else values.pop
    for step in steps:
        if step.small:
            values[step.output] = np.einsum(step.subscripts, *map(take, step.inputs))
        else:
            terms = [plan.labels[slot] for slot in step.inputs]
            values[step.output] = contract(terms, list(map(take, step.inputs)), plan.labels[step.output])


class PlainPass(Pass):
    """Sums of products of plain numbers: the fastest, but the caller must check for underflow.

    What flows back is the derivative with respect to each message, so only the first step divides.
    """

    def _run(self, steps: Sequence[Contraction], values: dict[int, Array]) -> None:
        self._values = values
        multiply_out(self._plan, steps, values)

    def _seed(self, weights: Array) -> Array:
        return weights / np.where(self.message > 0, self.message, 1)

    def _conditional(self, step: Contraction) -> Product:
        return step.subscripts.partition("-")[0].split(","), [self._values[slot] for slot in step.inputs]

    def _belief(self, step: Contraction, flow: Array) -> Product:
        terms, arrays = self._conditional(step)
        terms.append(self._plan.labels[step.output])
        arrays.append(flow)
        return terms, arrays

    def _flow_into(self, step: Contraction, position: int, belief: Product) -> Array:
        terms, arrays = belief[0].copy(), belief[1].copy()
        del arrays[position]
        term = terms.pop(position)
        present = "".join(terms)
        if term.strip(present):  # the derivative is constant along an axis that only this input has
            varying = "".join([letter for letter in term if letter in present])
            return aligned(contract_in(step, terms, arrays, varying), varying, term)
        return contract_in(step, terms, arrays, term)

    def _message_weights(self, step: Contraction, flow: Array) -> Product:
        return [self._plan.labels[step.output]] * 2, [self._values[step.output], flow]
