"""Writing a function in LLVM's text, with Python's operators on vectors of `LANES` numbers."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from functools import partialmethod
from typing import TypeAlias

from plates.compiler.machine import LANES
from plates.runtime.frozen import frozen

NUMBERS, TRUTHS, BITS, PLACES = (f"<{LANES} x {cell}>" for cell in ("double", "i1", "i64", "i32"))
SUFFIX = f"v{LANES}f64"  # of the names of LLVM's own functions on `NUMBERS`

Value: TypeAlias = "Vector | float"


def literal(number: float) -> str:
    return "0x" + struct.pack(">d", number).hex()


def pointer(address: int) -> str:
    return f"inttoptr (i64 {address} to ptr)"


class Code:
    """The body of one function. An instruction that was already written is not written again."""

    def __init__(self) -> None:
        self.lines: list[str] = ["start:"]
        self.declarations: set[str] = set()
        self.written: dict[str, str] = {}
        self.block, self._names = "start", 0

    def fresh(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def once_more(self, instruction: str) -> str:
        """For a result that may differ from the last time."""
        self.do(f"%{(name := self.fresh())} = {instruction}")
        return f"%{name}"

    def __call__(self, instruction: str) -> str:
        if instruction not in self.written:
            self.written[instruction] = self.once_more(instruction)
        return self.written[instruction]

    def begin(self, block: str) -> None:
        self.do(f"{block}:")
        self.block = block

    def builtin(self, name: str, result: str, *arguments: tuple[str, str]) -> str:
        """A call of one of LLVM's own functions. Each argument is a type and a value."""
        self.declarations.add(f"declare {result} @llvm.{name}({', '.join(kind for kind, _ in arguments)})")
        return self(f"call {result} @llvm.{name}({', '.join(map(' '.join, arguments))})")

    def vector(self, instruction: str, kind: str = NUMBERS) -> Vector:
        return Vector(self, self(instruction), kind)

    def lift(self, value: Value) -> Vector:
        return value if isinstance(value, Vector) else Vector(self, f"splat (double {literal(value)})")

    def spread(self, number: str) -> Vector:
        """One number in every lane."""
        first = self(f"insertelement {NUMBERS} poison, double {number}, i32 0")
        return self.vector(f"shufflevector {NUMBERS} {first}, {NUMBERS} poison, {PLACES} zeroinitializer")

    def function(self, heading: str) -> str:
        return "\n".join([f"define {heading} nounwind {{", *self.lines, "}"])


def module_text(functions: Iterable[tuple[str, Code]]) -> str:
    """From the heading and the body of each."""
    pairs = list(functions)
    declarations = sorted({line for _, code in pairs for line in code.declarations})
    return "\n".join([*declarations, *(code.function(heading) for heading, code in pairs)])


@frozen(eq=False)
class Vector:
    """Numbers or truth values. Each is taken as the other where needed, as numpy would."""

    code: Code
    name: str
    kind: str = NUMBERS

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"

    @property
    def numbers(self) -> Vector:
        return self.where(1.0, 0.0) if self.kind == TRUTHS else self

    @property
    def truths(self) -> Vector:
        return self if self.kind == TRUTHS else self.compared("une", 0.0)

    def _arithmetic(self, operation: str, other: Value) -> Vector:
        return self.code.vector(f"{operation} {self.numbers}, {self.code.lift(other).numbers.name}")

    def _reflected(self, operation: str, other: float) -> Vector:
        return self.code.lift(other)._arithmetic(operation, self)

    def compared(self, relation: str, other: Value) -> Vector:
        return Vector(self.code, self._arithmetic(f"fcmp {relation}", other).name, TRUTHS)

    def _logical(self, operation: str, other: Vector) -> Vector:
        return self.code.vector(f"{operation} {self.truths}, {other.truths.name}", TRUTHS)

    __add__ = __radd__ = partialmethod(_arithmetic, "fadd")
    __mul__ = __rmul__ = partialmethod(_arithmetic, "fmul")
    __sub__, __rsub__ = partialmethod(_arithmetic, "fsub"), partialmethod(_reflected, "fsub")
    __truediv__, __rtruediv__ = partialmethod(_arithmetic, "fdiv"), partialmethod(_reflected, "fdiv")
    __lt__, __le__ = partialmethod(compared, "olt"), partialmethod(compared, "ole")
    __gt__, __ge__ = partialmethod(compared, "ogt"), partialmethod(compared, "oge")
    __and__, __or__ = partialmethod(_logical, "and"), partialmethod(_logical, "or")

    def __invert__(self) -> Vector:
        return self.code.vector(f"xor {self.truths}, splat (i1 true)", TRUTHS)

    def __neg__(self) -> Vector:
        negated = self.code.vector(f"fneg {self.numbers}")
        self.code.written.setdefault(f"magnitude of {negated.name}", self.numbers.name)
        return negated

    def __abs__(self) -> Vector:
        """The same instruction for x and -x, so that a sigmoid and a softplus of either share one exponential."""
        return Vector(
            self.code, self.code.written.get(f"magnitude of {self.name}", self.numbers.name)
        ).builtin("fabs")

    def where(self, then: Value, otherwise: Value) -> Vector:
        first, second = self.code.lift(then).numbers, self.code.lift(otherwise).numbers
        return self.code.vector(f"select {self.truths}, {first}, {second}")

    def builtin(self, name: str, *others: Value) -> Vector:
        arguments = [(NUMBERS, self.code.lift(value).numbers.name) for value in (self, *others)]
        return Vector(self.code, self.code.builtin(f"{name}.{SUFFIX}", NUMBERS, *arguments))

    def on_bits(self, operation: str, operand: int) -> Vector:
        bits = self.code(f"bitcast {self} to {BITS}")
        changed = self.code(f"{operation} {BITS} {bits}, splat (i64 {operand})")
        return self.code.vector(f"bitcast {BITS} {changed} to {NUMBERS}")

    def lane(self, number: int = 0) -> str:
        return self.code(f"extractelement {self.numbers}, i32 {number}")

    def rotated(self, by: int) -> Vector:
        order = ", ".join(f"i32 {(lane + by) % LANES}" for lane in range(LANES))
        return self.code.vector(f"shufflevector {self.numbers}, {NUMBERS} poison, {PLACES} <{order}>")
