"""Running a plan: the forward pass, and the reverse walks that give weights, draws and maxima."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from plates import limits
from plates.arrays import Array
from plates.contraction.plan import CELL_BYTES, Plan
from plates.contraction.products import add_all, add_pair, aligned, contract
from plates.contraction.schedule import Step
from plates.errors import TooLarge

Weights = tuple[dict[int, Array], dict[int, Array]]  # of tables, and of variables
Product = tuple[list[str], list[Array]]  # arrays to multiply, after their subscripts

LOWEST = float(np.finfo(float).min)  # a shift that leaves -inf as it is
_LOG_RANGE = 560.0  # a product of shifted tables must stay above exp(-this)
_LEAST_TOTAL = 1e-250  # below exp(-_LOG_RANGE), so only a total of zero is raised to it
_MATRIX_CELLS = 4_096  # a product in logarithms this large is worth turning into matrix products


class Pass(ABC):
    """A finished forward pass. `message` is over the kept variables, in the tables' own arithmetic."""

    message: Array
    _plan: Plan

    @abstractmethod
    def _belief(self, step: Step, flow: Array) -> Product:
        """Arrays whose product is the posterior weight of the step's variables."""

    @abstractmethod
    def _flow_into(self, step: Step, position: int, belief: Product) -> Array:
        """What the reverse pass hands to the step that made one of this step's inputs."""

    @abstractmethod
    def _message_weights(self, step: Step, flow: Array) -> Product:
        """Arrays whose product is the posterior weight of the step's message."""

    @abstractmethod
    def _conditional(self, step: Step) -> Product:
        """Arrays whose product is proportional to the eliminated variable's conditional.

        For a maximising step they are logarithms, to be added.
        """

    def _seed(self, weights: Array) -> Array:
        return weights

    def reverse(
        self, weights: Array, tables: Collection[int], variables: Iterable[int], batch: str = ""
    ) -> Weights:
        """The posterior weights of tables and variables, given those of the kept variables.

        A variable's weights also keep the axis whose letter is `batch`.
        """
        plan = self._plan
        labels, given = plan.labels, len(plan.task.scopes)
        asked: dict[int, list[int]] = {}
        for variable in variables:
            asked.setdefault(plan.sources[variable], []).append(variable)
        of_tables, of_variables = {}, {}
        flows = {plan.steps[-1].output: self._seed(weights)}
        for step in reversed(plan.steps):
            flow = flows.pop(step.output)
            belief = self._belief(step, flow)
            for position, slot in enumerate(step.inputs):
                if slot >= given:
                    flows[slot] = self._flow_into(step, position, belief)
                elif slot in tables:
                    of_tables[slot] = _contract(step, *belief, labels[slot])
            for variable in asked.get(step.output, ()):
                if variable in step.scope:
                    letter = labels[step.output][step.scope.index(variable)]
                    of_variables[variable] = _contract(
                        step, *self._message_weights(step, flow), letter + batch
                    )
                else:
                    letter = step.letters[step.eliminated.index(variable)]
                    of_variables[variable] = _contract(step, *belief, letter + batch)
        return of_tables, of_variables

    def choose(
        self, kept: Mapping[int, Array], shape: tuple[int, ...], rng: np.random.Generator | None
    ) -> dict[int, Array]:
        """States of the eliminated variables, as arrays of `shape`, given those of the kept ones.

        Maximised variables take their first best state. The others are drawn, or left out without `rng`.
        """
        plan = self._plan
        states, chosen = dict(kept), {}
        for step in reversed(plan.steps):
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
    return (bounds[:-1] < point).sum(0, dtype=state_type(len(weights)))  # type: ignore[no-any-return]


def _rows(array: Array, term: str, letter: str, known: Mapping[str, Array], rank: int) -> Array:
    """The array along `letter`, which comes first, at the known states of its other axes."""
    others = term.replace(letter, "")
    array = aligned(array, term, letter + others)
    index = [
        0 if length == 1 else known[other] for other, length in zip(others, array.shape[1:], strict=True)
    ]
    rows = array[(slice(None), *index)]
    return rows if rows.ndim > rank else rows.reshape(-1, *[1] * rank)


def _contract(step: Step, terms: list[str], arrays: list[Array], out: str) -> Array:
    if step.small and len(arrays) > 1:
        return np.einsum(f"{','.join(terms)}->{out}", *arrays)  # type: ignore[no-any-return]
    return contract(terms, arrays, out)


def multiply_out(plan: Plan, steps: Iterable[Step], values: dict[int, Array]) -> None:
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

    def __init__(self, plan: Plan, tables: Sequence[Array]) -> None:
        self._plan = plan
        self._values = dict(enumerate(tables))
        multiply_out(plan, plan.steps, self._values)
        self.message = self._values[plan.steps[-1].output]

    def _seed(self, weights: Array) -> Array:
        return weights / np.where(self.message > 0, self.message, 1)

    def _conditional(self, step: Step) -> Product:
        return step.subscripts.partition("-")[0].split(","), [self._values[slot] for slot in step.inputs]

    def _belief(self, step: Step, flow: Array) -> Product:
        terms, arrays = self._conditional(step)
        terms.append(self._plan.labels[step.output])
        arrays.append(flow)
        return terms, arrays

    def _flow_into(self, step: Step, position: int, belief: Product) -> Array:
        terms, arrays = belief[0].copy(), belief[1].copy()
        del arrays[position]
        term = terms.pop(position)
        present = "".join(terms)
        if term.strip(present):  # the derivative is constant along an axis that only this input has
            varying = "".join([letter for letter in term if letter in present])
            return aligned(_contract(step, terms, arrays, varying), varying, term)
        return _contract(step, terms, arrays, term)

    def _message_weights(self, step: Step, flow: Array) -> Product:
        return [self._plan.labels[step.output]] * 2, [self._values[step.output], flow]


class LogPass(Pass):
    """The same on logarithms, for any range of values. What flows back is each message's weight."""

    def __init__(self, plan: Plan, tables: Sequence[Array]) -> None:
        self._plan = plan
        self._products: dict[int, Product] = {}
        self._totals: dict[int, Array] = {}
        values = dict(enumerate(tables))
        labels = plan.labels
        with np.errstate(divide="ignore", over="ignore", under="ignore"):
            for step in plan.steps:
                terms, arrays = [labels[slot] for slot in step.inputs], list(map(values.pop, step.inputs))
                summing = step.eliminated and not step.maximise
                run = self._sum if summing else self._add
                values[step.output] = run(step, terms, arrays, labels[step.output])
        self.message = values[plan.steps[-1].output]

    def _add(self, step: Step, terms: list[str], arrays: list[Array], out: str) -> Array:
        if step.maximise:
            self._products[step.output] = terms, arrays
        if not step.small and len(arrays) == 2:
            return add_pair(terms, arrays, out)
        product = add_all(terms, arrays, step.letters + out)
        return np.maximum.reduce(product) if step.maximise else product

    def _sum(self, step: Step, terms: list[str], arrays: list[Array], out: str) -> Array:
        shifted = self._shift_each(step, terms, arrays, out) if len(arrays) == 2 and step.cells > 64 else None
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
        self, step: Step, terms: list[str], arrays: list[Array], out: str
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
        if cells * CELL_BYTES > limits.memory:
            names = tuple(self._plan.task.names[variable] for variable in step.eliminated)
            raise TooLarge(
                f"too large to answer exactly: the values around {', '.join(names)} span such a range that "
                f"a table of {cells:,} cells must be held whole. Raise plates.limits.memory.",
                names,
            )
        return None

    def _conditional(self, step: Step) -> Product:
        return self._products[step.output]

    def _belief(self, step: Step, flow: Array) -> Product:
        out = self._plan.labels[step.output]
        if not step.eliminated:
            return [out], [flow]
        terms, arrays = self._products[step.output]
        if step.maximise:
            product = add_all(terms, arrays, step.letters + out)
            states = np.arange(len(product)).reshape(-1, *[1] * len(out))
            return [step.letters + out], [(product.argmax(0) == states) * flow]
        ratio = flow / np.maximum(self._totals[step.output], _LEAST_TOTAL)
        return (terms, [arrays[0] * ratio]) if len(arrays) == 1 else ([*terms, out], [*arrays, ratio])

    def _flow_into(self, step: Step, position: int, belief: Product) -> Array:
        return contract(*belief, self._plan.labels[step.inputs[position]])

    def _message_weights(self, step: Step, flow: Array) -> Product:
        return [self._plan.labels[step.output]], [flow]
