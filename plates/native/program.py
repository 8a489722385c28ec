"""A record as one native function of one array, its memory. Each thread runs it on a memory of its own."""

from __future__ import annotations

import ctypes
import itertools
import math
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from weakref import WeakValueDictionary

import numpy as np

from plates.compiler.code import Code, Vector, module_text, pointer
from plates.compiler.elementary import COSTLY
from plates.compiler.machine import LANES, Module, aligned, padded
from plates.compiler.translate import compiled
from plates.native.fusing import fused, needed
from plates.native.kernels import kernel_of
from plates.native.loops import Loop
from plates.native.strands import (
    MOST_STRANDS,
    SHORT_AXIS,
    Buffer,
    Known,
    Operation,
    Store,
    Strand,
    Strands,
    Whole,
)
from plates.record.algebra import MATMUL, matmul
from plates.record.arranging import GATHER, SCATTER, gather, total
from plates.record.bounds import bounds_of
from plates.record.cellwise import DIVIDE, EXP, POWER, SOFTPLUS, SUBTRACT, cellwise, is_always, like, sigmoid
from plates.record.node import Node, Operand, Primitive, batched, made_by, varies
from plates.record.replay import Replay, rewritten
from plates.runtime.arrays import Array

_MOST_NODES = 2_500  # a longer record, such as that of a recursion written out, takes too long to compile
_MOST_CELLS = 2**29  # so that positions in memory fit 32 bits
# In a product of matrices, of thin ones, and of thin ones with two short axes. Larger ones go to BLAS.
_MOST_PRODUCTS = 2**14, 2**19, 2**23
_FUNCTION = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


def _at_source(function: Primitive, x: Operand) -> Operand:
    """Once for each cell of a small array that is picked from many times."""
    if made_by(x, GATHER) and 2 * x.operands[0].size < x.size:
        return gather(cellwise(function, x.operands[0]), x.operands[1])
    return cellwise(function, x)


def _for_loops(node: Node, *operands: Operand) -> Operand | None:
    """The same numbers in the form that a loop computes best."""
    if node.primitive is EXP and made_by(operands[0], SUBTRACT):  # as in a logistic curve
        a, b = operands[0].operands
        return _at_source(EXP, a) * sigmoid(-b.operands[0]) if made_by(b, SOFTPLUS) else None
    if node.primitive.name in COSTLY and made_by(operands[0], GATHER):
        return _at_source(node.primitive, operands[0])
    if len(operands) != 2:
        return None
    a, b = operands
    if node.primitive is MATMUL:
        least, middle, _ = sorted((*node.shape[-2:], a.shape[-1]))
        thin = least == 1 or (middle <= SHORT_AXIS and least * middle <= MOST_STRANDS)
        if node.size * a.shape[-1] <= _MOST_PRODUCTS[thin + (thin and middle <= SHORT_AXIS)]:
            return total(a[..., None] * b[..., None, :, :], -2)
        if node.shape[-2] > node.shape[-1] > 1:  # loops go along the longest axis, so it should be the last
            return matmul(b.mT, a.mT).mT
    if node.primitive in (GATHER, SCATTER) and not varies(b) and node.dtype.kind == "f":
        # Perhaps one cell of each short row, as a category is.
        width, rest = divmod(max(a.size, node.size), b.size)
        if 1 < width <= SHORT_AXIS and not rest and np.array_equal(b.ravel() // width, np.arange(b.size)):
            chosen = np.where(b.reshape(-1, 1) % width == np.arange(width), a.reshape(b.size, -1), 0.0)
            return (total(chosen, -1) if node.primitive is GATHER else chosen).reshape(node.shape)
    if node.primitive is DIVIDE and b.size < node.size and varies(b):
        return a * (1 / b)
    if node.primitive is POWER:
        for exponent in range(-2, 5):
            if is_always(b, exponent):
                product = math.prod([a] * abs(exponent), start=1.0)
                return like(product if exponent > 0 else 1 / product, a, b)
        return np.exp(b * np.log(a)) if bounds_of(a)[0] > 0 else None
    return None


class NativeRecord:
    """What has no native form is done by a call back to numpy: a single node, or at worst the whole record."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Operand]) -> None:
        self._arrays: dict[int, list[Array]] = {}  # that the code points to, by their hashes
        self._callbacks: list[object] = []
        self._memories: WeakValueDictionary[int, Array] = WeakValueDictionary()  # by address
        self._idle: list[tuple[Array, int, list[Array], list[Array]]] = []  # memory, address, inputs, outputs
        self._errors: list[BaseException] = []
        with np.errstate(all="ignore"):
            replay = Replay(inputs, rewritten(outputs, _for_loops))
        fits = len(replay.nodes) <= _MOST_NODES and replay.cells <= _MOST_CELLS
        self.native = fits and all(node.dtype != object for node in replay.nodes)
        self.cells, self._shapes = replay.cells, [own.shape for own in outputs]
        places = replay.outputs if self.native else [np.zeros(shape) for shape in self._shapes]
        strands = Strands(inputs, replay.nodes if self.native else [], places)
        self._layout, self._inputs, self._outputs = strands.memory, strands.inputs, strands.outputs
        if self.native:
            self._module = Module(self._text(needed(strands.outputs)))
            self.address = self._module.address("program")
        else:
            self.address = self._callback(Replay(inputs, outputs), inputs, self._inputs, self._outputs)
        self._function = _FUNCTION(self.address)

    # Running.

    def memory(self) -> Array:
        """It begins with the outputs and goes on with the inputs, each padded to whole vectors."""
        memory = aligned(np.zeros(self._layout.size + LANES))
        for positions, values in self._layout.known:
            memory[positions] = values
        self._memories[memory.ctypes.data] = memory
        return memory

    def set(self, memory: Array, *arrays: Array) -> None:
        for buffer, array in zip(self._inputs, arrays, strict=True):
            _part(memory, buffer)[:] = array.ravel()

    def __call__(self, memory: Array, *arrays: Array) -> list[Array]:
        """As a `Replay` is called, one member of the batch after another."""
        count, address = max(map(len, arrays)), memory.ctypes.data
        self.set(memory, *(array[0] for array in arrays))
        changing = [
            (_part(memory, b), a.reshape(count, -1))
            for b, a in zip(self._inputs, arrays, strict=True)
            if len(a) > 1
        ]
        found = np.empty((count, self._inputs[0].start))
        with _interrupts_kept(self._errors) if self._callbacks else nullcontext():
            for member in range(count):
                for part, array in changing:
                    part[:] = array[member]
                self._function(address)
                found[member] = memory[: found.shape[1]]
        self.check()
        return [
            _part(found, b).reshape(count, *shape)
            for b, shape in zip(self._outputs, self._shapes, strict=True)
        ]

    def once(self, *arrays: Array) -> list[Array]:
        """For one set of inputs, with no batch axis, from any thread."""
        try:
            memory, address, inputs, outputs = self._idle.pop()
        except IndexError:
            address = (memory := self.memory()).ctypes.data
            inputs = [_part(memory, own) for own in self._inputs]
            outputs = [
                _part(memory, b).reshape(shape) for b, shape in zip(self._outputs, self._shapes, strict=True)
            ]
        for part, array in zip(inputs, arrays, strict=True):
            part[:] = array.ravel()
        self._function(address)
        found = [own.copy() for own in outputs]
        self._idle.append((memory, address, inputs, outputs))
        self.check()
        return found

    def check(self) -> None:
        """Raise what a call back to Python could not raise through native code."""
        if self._errors:
            error = self._errors[0]
            self._errors.clear()
            raise error

    # Compiling.

    def _keep(self, array: Array) -> int:
        """The address of a lasting copy, which equal arrays share."""
        alike = self._arrays.setdefault(hash(content := array.tobytes()), [])
        kept = next((own for own in alike if own.tobytes() == content), None)
        if kept is None:
            alike.append(kept := aligned(array))
        return int(kept.ctypes.data)

    def _text(self, steps: list[Operation]) -> str:
        code, shared, layout = Code(), dict[Strand, Vector](), self._layout
        spare, loops = layout.allot(1).start, fused(steps, layout)
        for buffer, number in layout.cleared:
            if buffer.size <= LANES:
                code.do(f"store {code.lift(number)}, {_address(code, buffer)}")
            else:
                loops.insert(0, [Store(buffer, np.arange(padded(buffer.size)), [Known(np.array([number]))])])
        for loop in loops:
            for is_call, run in itertools.groupby(loop, lambda step: isinstance(step, Whole)):
                for own in [[step] for step in run] if is_call or loop[0].length == 1 else [list(run)]:
                    if isinstance(own[0], Whole):
                        self._call(code, own[0])
                    else:
                        Loop(code, own, shared, self._keep, spare)
        code.do("ret void")
        return module_text([("void @program(ptr %memory)", code)])

    def _call(self, code: Code, call: Whole) -> None:
        node = call.node
        if not (found := kernel_of(node)):
            plain_product = node.primitive is MATMUL and all(map(varies, node.operands))
            evaluate = _product if plain_product else partial(_evaluated, node)
            buffers = [own for own in call.arguments if isinstance(own, Buffer)]
            address = self._callback(evaluate, list(filter(varies, node.operands)), buffers, [call.buffer])
            code.do(f"call void {pointer(address)}(ptr %memory)")
            return
        kernel, workspaces, last = found
        operands = [own if isinstance(own, Buffer) else np.asarray(own, float) for own in call.arguments]
        arguments = call.buffer, *operands, *map(self._layout.allot, workspaces), *last
        listed = ", ".join(self._argument(code, own) for own in arguments)
        code.do(f"call void {pointer(compiled(kernel).address)}({listed})")

    def _argument(self, code: Code, value: Buffer | Array | int) -> str:
        if isinstance(value, Buffer):
            return _address(code, value)
        return f"i64 {value}" if isinstance(value, int) else f"ptr {pointer(self._keep(value))}"

    def _callback(
        self,
        function: Callable[..., list[Array]],
        nodes: Sequence[Node],
        inputs: list[Buffer],
        outputs: list[Buffer],
    ) -> int:
        memories, errors, lost = self._memories, self._errors, [np.array(np.nan)] * len(outputs)
        read = [(_span(own), (1, *node.shape), node.dtype) for node, own in zip(nodes, inputs, strict=True)]
        written = list(map(_span, outputs))

        def run(address: int) -> None:
            memory = memories[address]
            try:
                arrays = [
                    memory[span].reshape(shape).astype(dtype, copy=False) for span, shape, dtype in read
                ]
                results = lost if errors else function(*arrays)
            except BaseException as error:
                errors.append(error)
                results = lost
            for span, result in zip(written, results, strict=True):
                memory[span] = np.ravel(result)

        self._callbacks.append(callback := _FUNCTION(run))
        return ctypes.cast(callback, ctypes.c_void_p).value or 0


@contextmanager
def _interrupts_kept(errors: list[BaseException]) -> Iterator[None]:
    """Ctrl-C joins the errors. Raised as a call back to Python begins, it would be printed and lost."""
    main = threading.current_thread() is threading.main_thread()
    if not main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, lambda *_: errors.append(KeyboardInterrupt()))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@np.errstate(all="ignore")
def _evaluated(node: Node, *arrays: Array) -> list[Array]:
    given = iter(arrays)
    return [
        node.primitive.evaluate(
            node, *(batched(node, x, next(given) if varies(x) else x[None]) for x in node.operands)
        )
    ]


@np.errstate(all="ignore")
def _product(left: Array, right: Array) -> list[Array]:
    return [left @ right]


def _span(buffer: Buffer) -> slice:
    return slice(buffer.start, buffer.start + buffer.size)


def _part(memory: Array, buffer: Buffer) -> Array:
    return memory[..., _span(buffer)]


def _address(code: Code, buffer: Buffer) -> str:
    return "ptr " + code(f"getelementptr double, ptr %memory, i64 {buffer.start}")
