"""A record as steps on strands, which are flat runs of cells that one loop can go along.

A node's short axes are unrolled into several strands, so that a mixture's components or a few predictors meet in
registers. Its other axes are flattened, the longest innermost. Whatever only moves cells becomes the positions of
a `Load`. A strand of length one stands for the same number in every cell.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, reduce

import numpy as np

from plates.compiler.elementary import AVAILABLE
from plates.compiler.machine import LANES, padded
from plates.record.arranging import (
    ASSEMBLE,
    BROADCAST,
    GATHER,
    MAX,
    PRODUCT,
    RESHAPE,
    SCATTER,
    SUM,
    nearest_source,
    owners,
)
from plates.record.cellwise import AS_FLOAT
from plates.record.node import Node, Operand, varies
from plates.runtime.arrays import Array, Shape

SHORT_AXIS, MOST_STRANDS = 12, 48
_LONG = 256  # cells of a strand, below which a node has no more strands than a short axis has cells
_FACTORS = 8  # of a product whose logarithm is taken
_COMBINED_BY = {SUM: "add", SCATTER: "add", MAX: "maximum", PRODUCT: "multiply"}
NEUTRAL = {"add": 0.0, "maximum": -math.inf, "multiply": 1.0}


@dataclass(eq=False)
class Buffer:
    """A part of a program's memory, which is read only when all its `writers` have run."""

    start: int
    size: int
    writers: list[Operation] = field(default_factory=list)


@dataclass(eq=False)
class Known:
    values: Array


@dataclass(eq=False)
class Load:
    buffer: Buffer
    positions: Array


@dataclass(eq=False)
class Compute:
    name: str  # of a cellwise primitive
    operands: list[Strand]
    length: int


@dataclass(eq=False)
class Store:
    """Of its one operand. With a way to `combine`, several cells may go to one position."""

    buffer: Buffer
    positions: Array
    operands: list[Strand]
    combine: str = ""

    @property
    def length(self) -> int:
        return len(self.positions)


@dataclass(eq=False)
class Whole:
    """A node that is computed whole, from whole `arguments`."""

    node: Node
    buffer: Buffer
    arguments: list[Buffer | Array]
    operands: Sequence[Strand] = ()
    length: int = 1


Strand = Known | Load | Compute
Operation = Compute | Store | Whole
_ZERO = Known(np.zeros(1))  # the strands that a derivative does not reach


def _length(strand: Strand) -> int:
    if isinstance(strand, Compute):
        return strand.length
    return len(strand.values if isinstance(strand, Known) else strand.positions)


def _computed(name: str, *operands: Strand) -> Strand:
    if name == "add" and _ZERO in operands:
        return operands[operands[0] is _ZERO]
    if name in ("negative", "times") and operands[0] is _ZERO:
        return _ZERO
    return Compute(name, list(operands), max(map(_length, operands)))


def _once_if_alike(values: Array) -> Array:
    return values[:1] if values[0] == values[-1] and (values == values[0]).all() else values


def _before_reshaping(node: Node) -> Node:
    while node.primitive is RESHAPE:
        node = node.operands[0]
    return node


def _arrangement(shape: Shape) -> Array:
    """The flat position of each cell of each strand."""
    axes, count, size = sorted(range(len(shape)), key=shape.__getitem__), 1, math.prod(shape)
    for axis in axes[:-1] if size > 2 * LANES else ():
        more = count * shape[axis]
        if (
            shape[axis] <= SHORT_AXIS
            and more <= MOST_STRANDS
            and size >= more * (_LONG if more > SHORT_AXIS else LANES)
        ):
            count = more
    return np.arange(size).reshape(shape).transpose(axes).reshape(count, -1)


class Memory:
    """`known` cells are filled in once; `cleared` buffers, each with its number, at every call."""

    def __init__(self) -> None:
        self.size = 0
        self.known: list[tuple[Array, Array]] = []  # positions and values
        self.cleared: list[tuple[Buffer, float]] = []

    def allot(self, size: int) -> Buffer:
        self.size += padded(size)
        return Buffer(self.size - padded(size), size)


class Strands:
    """The memory begins with the outputs and goes on with the inputs."""

    def __init__(self, inputs: Sequence[Node], nodes: Sequence[Node], outputs: Sequence[Operand]) -> None:
        self.memory, self._arranged = Memory(), cache(_arrangement)
        self.outputs = [self.memory.allot(output.size) for output in outputs]
        self.inputs = [self.memory.allot(node.size) for node in inputs]
        self._buffers = dict(zip(inputs, self.inputs, strict=True))
        self._strands: dict[Node, list[Strand]] = {}
        # Buffers that hold one strand after another, with the position of each cell.
        self._stranded: dict[Node, tuple[Buffer, Array]] = {}
        for node in nodes:
            self._add(node)
        for output, buffer in zip(outputs, self.outputs, strict=True):
            self._store(output, buffer)

    def _add(self, node: Node) -> None:
        primitive, operands = node.primitive, node.operands
        placed = primitive in (GATHER, SCATTER) and not varies(operands[1])
        if primitive in (RESHAPE, BROADCAST, ASSEMBLE) or (primitive is GATHER and placed):
            return
        if primitive is AS_FLOAT and _before_reshaping(operands[0]) in self._buffers:
            self._buffers[node] = self._whole(operands[0])  # memory has only floats
        elif primitive.cellwise and primitive.name in AVAILABLE:
            columns = [self._broadcast(operand, node.shape) for operand in operands]
            self._strands[node] = [_computed(primitive.name, *own) for own in zip(*columns, strict=True)]
        elif primitive in _COMBINED_BY and (placed or primitive is not SCATTER):
            targets = operands[1] if placed else np.arange(node.size).reshape(node.shape)
            self._reduce(node, np.broadcast_to(targets, operands[0].shape).ravel())
        else:
            buffer = self._buffers[node] = self.memory.allot(node.size)
            buffer.writers.append(Whole(node, buffer, [self._whole(x) if varies(x) else x for x in operands]))

    def _broadcast(self, x: Operand, shape: Shape) -> list[Strand]:
        """An operand's cells along each strand of a node of this shape."""
        arranged = self._arranged(shape)
        if x.size == 1:
            return [self._read(x, np.zeros(1, int))] * len(arranged)
        if x.size < arranged.size:
            arranged = np.broadcast_to(np.arange(x.size).reshape(x.shape), shape).ravel()[arranged]
        elif varies(x) and x.shape == shape and x in self._strands:
            return self._strands[x]
        return [self._read(x, positions) for positions in arranged]

    def _read(self, x: Operand, positions: Array) -> Strand:
        x, positions = nearest_source(x, positions)
        if not varies(x):
            return Known(_once_if_alike(np.asarray(x, float).ravel()[positions]))
        positions = _once_if_alike(positions)
        for own, strand in (
            zip(self._arranged(x.shape), self._strands[x], strict=True) if x in self._strands else ()
        ):
            if own[0] == positions[0] and np.array_equal(own, positions):
                return strand
        if x in self._strands and x not in self._stranded and x not in self._buffers:
            buffer, places = self._allot_strands(x)
            pairs = zip(self._arranged(x.shape), self._strands[x], strict=True)
            buffer.writers += [Store(buffer, places[own], [strand]) for own, strand in pairs]
        if x in self._stranded:
            buffer, places = self._stranded[x]
            return Load(buffer, places[positions])
        return Load(self._whole(x), positions)

    def _allot_strands(self, node: Node) -> tuple[Buffer, Array]:
        """A loop that goes along the same axis then reads and writes runs of cells."""
        buffer, places = self.memory.allot(node.size), np.empty(node.size, np.intp)
        places[self._arranged(node.shape).ravel()] = in_order = np.arange(node.size)
        if np.array_equal(places, in_order):
            self._buffers[node] = buffer
        self._stranded[node] = buffer, places
        return buffer, places

    def _reduce(self, node: Node, targets: Array) -> None:
        """Strands that have the same targets are combined cell by cell, and the rest is done in memory."""
        x, name = node.operands[0], _COMBINED_BY[node.primitive]
        alike: dict[bytes, list[Strand]] = {}
        for own, strand in zip(targets[self._arranged(x.shape)], self._broadcast(x, x.shape), strict=True):
            for addend in self._addends(strand) if name == "add" and node.size == 1 else [strand]:
                places = own if addend is strand else own[: _length(addend)]
                alike.setdefault(places.astype(np.intp).tobytes(), []).append(addend)
        combined = {key: reduce(lambda a, b: _computed(name, a, b), group) for key, group in alike.items()}
        if combined.keys() <= set(keys := [own.tobytes() for own in self._arranged(node.shape)]):
            self._strands[node] = [combined.get(key, _ZERO) for key in keys]
            return
        buffer, places = self._allot_strands(node)
        writes = [
            Store(buffer, places[np.frombuffer(key, np.intp)], [strand], name)
            for key, strand in combined.items()
        ]
        if len(writes) == 1 and (np.diff(writes[0].positions) > 0).all():
            writes[0].combine = ""
        else:
            self.memory.cleared.append((buffer, NEUTRAL[name]))
        buffer.writers += writes

    def _addends(self, strand: Strand) -> list[Strand]:
        """Strands with the same total. That of a softplus needs few logarithms, each of a product of (1 + e⁻ˣ)."""
        if not (isinstance(strand, Compute) and strand.name == "softplus" and strand.length >= _LONG):
            return [strand]
        x, length = strand.operands[0], padded(-(-strand.length // _FACTORS))
        buffer = self.memory.allot(length * _FACTORS)
        small = _computed("exp", _computed("negative", _computed("absolute", x)))
        buffer.writers.append(Store(buffer, np.arange(strand.length), [small]))
        parts: list[Strand] = [Load(buffer, own) for own in np.arange(buffer.size).reshape(_FACTORS, -1)]
        for a, b in zip(pending := iter(parts), pending, strict=False):  # each product is kept less one
            parts.append(_computed("add", _computed("add", a, b), _computed("multiply", a, b)))
        return [_computed("maximum", x, Known(np.zeros(1))), _computed("log1p", parts[-1])]

    def _whole(self, node: Node) -> Buffer:
        if (node := _before_reshaping(node)) not in self._buffers:
            buffer = self.memory.allot(node.size)
            self._store(node, buffer)
            self._buffers[node] = buffer
        return self._buffers[node]

    def _store(self, whole: Operand, buffer: Buffer) -> None:
        """Each part of an assembled array is written straight to its place."""
        pending = [(whole, np.arange(whole.size), np.arange(whole.size))] if whole.size else []
        for x, cells, targets in pending:
            x, cells = nearest_source(x, cells)
            if not varies(x):
                self.memory.known.append((buffer.start + targets, np.ravel(x)[cells]))
            elif x.primitive is ASSEMBLE and x not in self._buffers:
                parts = owners(x)[0][cells]
                pending += [(x, cells[parts == part], targets[parts == part]) for part in np.unique(parts)]
            elif x in self._strands and np.array_equal(cells, np.arange(x.size)):
                pairs = zip(self._arranged(x.shape), self._strands[x], strict=True)
                buffer.writers += [Store(buffer, targets[own], [strand]) for own, strand in pairs]
            else:
                buffer.writers.append(Store(buffer, targets, [self._read(x, cells)]))
