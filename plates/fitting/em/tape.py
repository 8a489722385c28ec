"""Reverse-mode differentiation of the language's expressions with respect to the params."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from plates.builtins.functions import Function
from plates.errors import FitError
from plates.evaluation import values
from plates.evaluation.elements.frame import Frame
from plates.evaluation.elements.picks import Pick
from plates.evaluation.places import describe_place, source_text
from plates.evaluation.values import Value, constant
from plates.exact.factors.factor import Ref, Variable
from plates.exact.lowering.lowering import Lowering
from plates.exact.lowering.symbols import Linear, Opaque, filled, plain
from plates.fitting.em.forms import ParamEvaluator
from plates.fitting.params.space import Space
from plates.language.syntax import Expression
from plates.runtime.arrays import Array

# From the derivatives of a total by a result to those by an operand. With the power 2 instead of 1 every
# partial derivative is squared, which carries back an estimate of the curvature.
Pullback: TypeAlias = "Callable[[Array, int], Array]"

_SLOPES: dict[str, Callable[[Array, Array], Array]] = {
    "exp": lambda x, y: y,
    "log": lambda x, y: 1 / x,
    "sqrt": lambda x, y: 0.5 / y,
    "abs": lambda x, y: np.sign(x),
    "tanh": lambda x, y: 1 - y * y,
    "sigmoid": lambda x, y: y * (1 - y),
    "logit": lambda x, y: 1 / (x * (1 - x)),
}
_PARTIALS: dict[str, tuple[Callable[[Array, Array, Array], Array | float], ...]] = {
    "+": (lambda a, b, y: 1.0, lambda a, b, y: 1.0),
    "-": (lambda a, b, y: 1.0, lambda a, b, y: -1.0),
    "*": (lambda a, b, y: b, lambda a, b, y: a),
    "/": (lambda a, b, y: 1 / b, lambda a, b, y: -y / b),
    "%": (lambda a, b, y: 1.0, lambda a, b, y: -np.floor(a / b)),
    "^": (lambda a, b, y: b * a ** (b - 1.0), lambda a, b, y: np.where(y == 0, 0.0, y * np.log(a))),
}


@dataclass(slots=True, eq=False)
class Traced(Value):
    """Numbers that depend on params, with the way back to each operand that does."""

    edges: tuple[tuple[Traced, Pullback], ...] = ()


def summed_to(array: Array, shape: tuple[int, ...]) -> Array:
    """Undo broadcasting, for an array with all the axes that were broadcast along."""
    padded = (1,) * (array.ndim - len(shape)) + shape
    array = array.reshape((1,) * (len(padded) - array.ndim) + array.shape)
    axes = tuple(axis for axis, length in enumerate(padded) if length == 1 and array.shape[axis] != 1)
    return (array.sum(axis=axes) if axes else array).reshape(shape)


def times(flow: Array, slope: Array | float) -> Array:
    """Where nothing flows the slope may be anything, as in a branch that is not taken."""
    product = flow * slope
    return product if np.isfinite(product.sum()) else np.where(flow == 0, 0.0, product)


class TapeEvaluator(ParamEvaluator):
    """Gaussian unknowns stand at `points`, each (*batch, instances, cells), or at zero if not among them."""

    def __init__(
        self, lowering: Lowering, space: Space, frame: Frame, theta: Array, points: Mapping[Ref, Array]
    ) -> None:
        super().__init__(lowering, space, frame)
        self.points = points
        self.gaussian: dict[Ref, None] = {}  # those that have been read
        self.touched = np.zeros(space.size, bool)
        self._tape = [Traced(theta[None], 1)]

    def gradient(self, seeds: Sequence[tuple[Traced, Array]], power: int = 1) -> Array:
        """By the params, of a total whose derivatives by some values are the `seeds`."""
        flows: dict[Traced, Array] = {}
        for node, seed in seeds:
            flows[node] = flows.get(node, 0.0) + seed
        for node in reversed(self._tape[1:]):
            if (flow := flows.pop(node, None)) is not None:
                for operand, back in node.edges:
                    flows[operand] = flows.get(operand, 0.0) + back(flow, power)
        return np.asarray(flows.get(self._tape[0], np.zeros(self.space.size))).ravel()

    def _record(self, result: Value, edges: Sequence[tuple[Value, Pullback]]) -> Value:
        traced = tuple((operand, back) for operand, back in edges if isinstance(operand, Traced))
        if not traced:
            return result
        self._tape.append(Traced(result.array, result.rank, traced))
        return self._tape[-1]

    def _rearranged(self, operation: Callable[..., Value], operands: Sequence[Value]) -> Value:
        """For an operation that only copies cells: applied to their numbers, it tells where each went."""

        def edge(source: Value) -> tuple[Value, Pullback]:
            def back(flow: Array, power: int) -> Array:
                numbers = Value(np.arange(1, source.array.size + 1).reshape(source.array.shape), source.rank)
                marks = [
                    numbers if item is source else Value(0 * np.isnan(item.array), item.rank)
                    for item in operands
                ]
                origins = operation(*marks).array.astype(np.intp, copy=False).ravel()
                return np.bincount(origins, flow.ravel(), source.array.size + 1)[1:].reshape(
                    source.array.shape
                )

            return source, back

        return self._record(
            operation(*map(plain, operands)), [edge(item) for item in dict.fromkeys(operands)]
        )

    def _scaling(
        self, operand: Value, rank: int, slope: Callable[[], Array | float]
    ) -> tuple[Value, Pullback]:
        """The edge to an operand that was broadcast to a result with `rank` axes."""

        def back(flow: Array, power: int) -> Array:
            return summed_to(times(flow, slope() ** power), operand.padded(rank).shape).reshape(
                operand.array.shape
            )

        return operand, back

    def param(self, kind: str, cells: Value) -> Value:
        self.touched[cells.array] = True
        return self._rearranged(lambda theta: Value(theta.array[0][cells.array], cells.rank), [self._tape[0]])

    def _gaussian(self, variable: Variable, pick: Pick) -> Value:
        value = super()._gaussian(variable, pick)
        assert isinstance(value, Linear)
        ((ref, term),) = value.terms.items()
        self.gaussian[ref] = None
        if ref not in self.points:
            return plain(value)
        design = Value(np.moveaxis(term.array, 0, -1)[..., None, :], term.rank + 2)
        moved = values.matmul(design, Value(self.points[ref], 1))
        return values.binary("+", plain(value), Value(moved.array[..., 0], term.rank))

    def numbers(self, node: Expression) -> Value:
        value = self.value(node)
        if isinstance(value, Traced):
            raise _no_slope(f"{describe_place(node)}{source_text(node)}")
        return value

    def binary(self, symbol: str, left: Value, right: Value) -> Value:
        result = super().binary(symbol, plain(left), plain(right))
        if not (isinstance(left, Traced) or isinstance(right, Traced)):
            return result
        if symbol == "@":
            return self._record(result, _product_edges(left, right, result))
        if symbol not in _PARTIALS:
            raise _no_slope(f"a comparison by {symbol}")
        rank, (by_left, by_right) = result.rank, _PARTIALS[symbol]
        arrays = left.padded(rank) * 1.0, right.padded(rank) * 1.0, result.array
        edges = [
            self._scaling(left, rank, lambda: by_left(*arrays)),
            self._scaling(right, rank, lambda: by_right(*arrays)),
        ]
        return self._record(result, edges)

    def select(self, test: Value, then: Value, otherwise: Value) -> Value:
        result = super().select(test, plain(then), plain(otherwise))
        taken = test.padded(result.rank) != 0
        edges = [
            self._scaling(then, result.rank, lambda: taken * 1.0),
            self._scaling(otherwise, result.rank, lambda: 1.0 - taken),
        ]
        return self._record(result, edges)

    def stack(self, items: Sequence[Value]) -> Value:
        return self._rearranged(lambda *parts: values.stack(parts), items)

    def subscript(self, base: Value, indices: Sequence[Value]) -> Value:
        return self._rearranged(lambda whole: values.subscript(whole, indices), [base])

    def call(self, function: Function, arguments: Sequence[Value]) -> Value:
        name = function.name
        if not any(isinstance(argument, Traced) for argument in arguments):
            return super().call(function, arguments)
        operand = arguments[0] if len(arguments) == 1 else self.stack(arguments)
        if name in ("transpose", "diag"):
            return self._rearranged(lambda value: values.call(function, [value]), [operand])
        result = values.call(function, [plain(operand)])
        x, y = operand.array, result.array
        if name in _SLOPES:
            return self._record(result, [self._scaling(operand, result.rank, lambda: _SLOPES[name](x, y))])
        if name == "softmax":
            return self._record(result, [(operand, lambda flow, power: _through_softmax(flow, y, power))])
        if not operand.rank:
            return operand
        axis = -operand.rank
        slope = _reduction_slope(name, x, axis)
        return self._record(
            result, [(operand, lambda flow, power: times(np.expand_dims(flow, axis), slope**power))]
        )


def _no_slope(where: str) -> FitError:
    return FitError(
        f"{where} makes a param decide a condition or an index, so the likelihood has no slope to follow: "
        "make the threshold a finite random variable, or use abs, min, max or sigmoid"
    )


def _reduction_slope(name: str, x: Array, axis: int) -> Array:
    if name in ("sum", "mean"):
        return np.broadcast_to(1 / x.shape[axis] if name == "mean" else 1.0, x.shape)
    if name == "prod":
        if not x.all():
            raise Opaque()
        return np.asarray(x.prod(axis=axis, keepdims=True) / x)
    reached = x == getattr(x, name)(axis=axis, keepdims=True)
    return np.asarray(reached / reached.sum(axis=axis, keepdims=True))


def _through_softmax(flow: Array, shares: Array, power: int) -> Array:
    if power == 1:
        return np.asarray(shares * (flow - (flow * shares).sum(axis=-1, keepdims=True)))
    flow = flow * shares * shares
    return np.asarray(flow * (1 - 2 * shares) + shares * shares * flow.sum(axis=-1, keepdims=True))


def _product_edges(left: Value, right: Value, result: Value) -> list[tuple[Value, Pullback]]:
    """Vectors are taken as a row on the left and a column on the right."""
    rank = max(left.rank, right.rank, 2)
    rows = plain(left).padded(rank)
    columns = (Value(right.array[..., None], 2) if right.rank == 1 else right).padded(rank)
    own = (
        *np.broadcast_shapes(rows.shape[-rank:-2], columns.shape[-rank:-2]),
        rows.shape[-2],
        columns.shape[-1],
    )

    def product(first: Array, second: Array, like: Array) -> Array:
        if rank == 2 and like.shape[-3] == 1 and first.shape[-3] == second.shape[-3] > 1:
            first = np.moveaxis(first, -3, -2)  # the sum over instances is part of one matrix product
            first = first.reshape(*first.shape[:-3], 1, first.shape[-3], -1)
            second = second.reshape(*second.shape[:-3], 1, -1, second.shape[-1])
        return summed_to(first @ second, like.shape)

    def to_left(flow: Array, power: int) -> Array:
        return product(flow.reshape(result.lead + own), columns.mT**power, rows).reshape(left.array.shape)

    def to_right(flow: Array, power: int) -> Array:
        return product(rows.mT**power, flow.reshape(result.lead + own), columns).reshape(right.array.shape)

    return [(left, to_left), (right, to_right)]


def widened(evaluator: TapeEvaluator, value: Value, shape: tuple[int, ...]) -> Value:
    """With its own axes broadcast to `shape`."""
    if value.shape == shape:
        return value
    return evaluator.binary("+", value, filled(constant(0.0), shape))
