"""A node of a record: it stands in for a numpy array, and notes what is done with it.

A node either *varies* with the record's inputs, or is a *formula*: known numbers that remember how they
were made, so that `log(sigmoid(800))` need not go through a probability that has rounded to one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from plates.runtime.arrays import Shape
from plates.runtime.frozen import frozen

Operand: TypeAlias = Any  # a node, an array or a number

CALLS: dict[str, Callable[..., Operand]] = {}  # numpy's functions by name, as they act on nodes
_DEEPEST_FORMULA = 60  # operations, beyond which known numbers forget how they were made


class Unrecordable(Exception):
    """The code needs the numbers of a node that varies, or does something that has no primitive."""


@frozen(eq=False)
class Primitive:
    """One of the few operations that all others are written in.

    `evaluate(node, *arrays)` takes and gives arrays that have a batch axis first. `pullbacks[i](flow, node)`
    turns the derivative of some total by the node into that by its operand i; the last one serves any further
    operands, and also gets their number.
    """

    name: str
    evaluate: Callable[..., Any]
    pullbacks: Sequence[Callable[..., Operand] | None] = ()
    cellwise: bool = False
    variadic: bool = False


INPUT = Primitive("input", lambda node: None)
KNOWN = Primitive("known", lambda node, array: array)


class Node(NDArrayOperatorsMixin):
    """`options` are whatever its primitive needs besides the operands. Only a formula has a `value`."""

    __slots__ = (
        "bounds",
        "depth",
        "dtype",
        "has_log",
        "log",
        "operands",
        "options",
        "primitive",
        "shape",
        "value",
    )

    def __init__(
        self,
        primitive: Primitive,
        operands: tuple[Operand, ...],
        shape: Shape,
        dtype: Any,
        options: Any = None,
    ) -> None:
        self.primitive, self.operands, self.options = primitive, operands, options
        self.shape, self.dtype = shape, np.dtype(dtype)
        self.value: Any = None
        self.depth: int = 1 + max((item.depth for item in operands if type(item) is Node), default=0)
        # Worked out when first asked for.
        self.bounds: tuple[float, float] | None = None
        self.has_log: bool | None = None
        self.log: Operand = None

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<{self.primitive.name} {list(self.shape)}>"

    # Numpy's protocols.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(plain(self), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Operand, **options: Any) -> Operand:
        if options.get("out", (None,))[0] is self:  # `a += b` makes a new node
            del options["out"]
        if method == "__call__" and not options and ufunc.__name__ in CALLS:
            return CALLS[ufunc.__name__](*operands)
        return getattr(ufunc, method)(*map(plain, operands), **options)

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Operand:
        if function.__name__ in CALLS:
            return CALLS[function.__name__](*operands, **options)
        return function(*map(_all_plain, operands), **{key: plain(item) for key, item in options.items()})

    # What arrays have.

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def mT(self) -> Operand:
        return np.swapaxes(self, -1, -2)

    def reshape(self, *shape: Any) -> Operand:
        return CALLS["reshape"](self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Operand:
        return np.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def astype(self, dtype: Any, copy: bool = True) -> Operand:
        return CALLS["astype"](self, dtype)

    def __getitem__(self, where: Any) -> Operand:
        return CALLS["getitem"](self, where)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if name in CALLS:  # a method such as `sum` is the function of that name
            return lambda *operands, **options: CALLS[name](self, *operands, **options)
        return getattr(plain(self), name)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Operand]:
        return (self[place] for place in range(len(self)))

    def __bool__(self) -> bool:
        return bool(plain(self))

    def __float__(self) -> float:
        return float(plain(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (plain(self),)


def variable(shape: Shape, dtype: Any = float, bounds: tuple[float, float] | None = None) -> Operand:
    """An input of a record, all of whose cells will lie within the `bounds`."""
    node = Node(INPUT, (), shape, dtype)
    node.bounds = bounds
    return node


def formula(array: Operand) -> Operand:
    """Numbers from which whatever is computed remembers how."""
    if type(array) is Node:
        return array
    node = Node(KNOWN, (array := np.asarray(array),), array.shape, array.dtype)
    node.value = array
    return node


def varies(operand: Operand) -> bool:
    return type(operand) is Node and operand.value is None


def is_literal(operand: Operand) -> bool:
    """Whether its numbers are all there is to it. A formula's may have been rounded."""
    return type(operand) is not Node or operand.primitive is KNOWN


def plain(operand: Operand) -> Any:
    """Its numbers, which must be known."""
    if type(operand) is not Node:
        return operand
    if operand.value is None:
        raise Unrecordable(f"the numbers of {operand!r} are needed")
    return operand.value


def settled(operand: Operand) -> Operand:
    """Its numbers if they are known, and otherwise itself."""
    return operand.value if type(operand) is Node and operand.value is not None else operand


def _all_plain(operand: Operand) -> Any:
    return type(operand)(map(_all_plain, operand)) if type(operand) in (list, tuple) else plain(operand)


def surely(mask: Operand) -> bool:
    """Whether it holds in every cell, whatever the inputs are."""
    return not varies(mask) and bool(np.asarray(mask).all())


def possibly(mask: Operand) -> bool:
    """Whether it may hold in some cell."""
    return varies(mask) or bool(np.asarray(mask).any())


def as_operand(operand: Operand, dtype: Any = None) -> Operand:
    """`np.asarray`, which leaves a node a node."""
    if type(operand) is not Node:
        return np.asarray(operand, dtype)
    return operand if dtype is None else operand.astype(dtype)


def made_by(operand: Operand, *primitives: Primitive) -> bool:
    return type(operand) is Node and operand.primitive in primitives


def apply(
    primitive: Primitive, operands: Sequence[Operand], shape: Shape, dtype: Any = float, options: Any = None
) -> Operand:
    """A new node. Known operands are folded at once: to a formula if one of them is, or else to an array."""
    node = Node(primitive, tuple(map(as_operand, operands)), shape, dtype, options)
    if any(map(varies, node.operands)):
        node.operands = tuple(map(settled, node.operands))
        return node
    with np.errstate(all="ignore"):
        arrays = (batched(node, operand, plain(operand)[None]) for operand in node.operands)
        node.value = primitive.evaluate(node, *arrays)[0, ...]
    return node if 1 < node.depth < _DEEPEST_FORMULA and node.dtype.kind == "f" else node.value


def batched(node: Node, operand: Operand, array: Any) -> Any:
    """An operand's batch of values, with as many axes as the node's if it is to be broadcast against others."""
    if not node.primitive.cellwise or operand.ndim == len(node.shape):
        return array
    return array.reshape(len(array), *(1,) * (len(node.shape) - operand.ndim), *operand.shape)


def same(first: Operand, second: Operand, depth: int = 12) -> bool:
    """Whether two operands are sure to be equal."""
    if first is second:
        return True
    if isinstance(first, tuple) and isinstance(second, tuple):
        return len(first) == len(second) and all(
            same(*pair, depth) for pair in zip(first, second, strict=True)
        )
    if is_literal(first) and is_literal(second):
        return np.array_equal(plain(first), plain(second))
    return (
        depth > 0
        and type(first) is type(second)
        and first.primitive is second.primitive is not INPUT
        and (first.shape, first.dtype) == (second.shape, second.dtype)
        and same(first.options, second.options)
        and same(first.operands, second.operands, depth - 1)
    )
