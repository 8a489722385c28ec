"""What names mean, and which sizes agree."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from plates.language.diagnostics import Fault, listing
from plates.language.program import Declaration, Plate, Program, Size, Type
from plates.language.syntax import Define, Expression, Node, State

Shape = tuple[Size, ...]

REAL = Type("real")
INT = Type("int")
TRUTH = Type("finite", states=(0, 1))
ANY_SIZE = "…"  # a length that only evaluation can tell, such as that of `x[0:t]`


@dataclass(slots=True)
class Typed:
    """A checked expression. Its type's shape includes the plates that it leaves open."""

    expression: Expression
    type: Type
    assumed: bool = False  # the type is a guess, so no mismatch with it is an error


@dataclass
class Scope:
    """The checker fills this in; a query only reads it."""

    declarations: dict[str, Declaration] = field(default_factory=dict)
    plates: dict[str, Plate] = field(default_factory=dict)
    sizes: dict[str, int | None] = field(default_factory=dict)
    labels: dict[str, tuple[State, ...]] = field(default_factory=dict)
    functions: dict[str, Define] = field(default_factory=dict)
    in_query: bool = False
    unchecked: set[str] = field(default_factory=set)  # declarations whose entries are provisional
    invented: dict[str, Size] = field(default_factory=dict)  # made-up sizes -> what each proved to be

    @classmethod
    def of(cls, program: Program) -> Scope:
        tables: Any = program.declarations, program.plates, program.sizes, program.labels, program.functions
        scope = cls(*tables)  # which are never written to
        scope.in_query = True
        return scope

    def settled(self, size: Size) -> Size:
        while isinstance(size, str) and self.invented.get(size, size) != size:
            size = self.invented[size]
        return size

    def length(self, size: Size | None) -> int | None:
        """The value of a size, if it is known before any data."""
        size = None if size is None else self.settled(size)
        return self.sizes.get(size) if isinstance(size, str) else size

    def invent(self, name: str) -> Size:
        """A size for an axis that nothing measures. It becomes the first size that it has to match."""
        if self.in_query:
            return ANY_SIZE
        self.invented.setdefault(name, name)
        return self.settled(name)

    def agree(self, first: Size, second: Size) -> bool:
        """Whether two sizes are the same. An undeclared size takes the value of a literal that it meets."""
        if first == second:
            return True
        first, second = self.settled(first), self.settled(second)
        if first == second or ANY_SIZE in (first, second):
            return True
        for size, other in ((first, second), (second, first)):
            if isinstance(size, str) and size in self.invented:
                self.invented[size] = other
                return True
        if self.length(first) is not None and self.length(second) is not None:
            return self.length(first) == self.length(second)
        for size, other in ((first, second), (second, first)):
            if isinstance(size, str) and isinstance(other, int):
                if not self.in_query and size not in self.declarations and not self.is_ragged(size):
                    self.sizes[size] = other
                return True
        return self.is_derived(first) or self.is_derived(second)

    def same_shape(self, first: Shape, second: Shape) -> bool:
        return len(first) == len(second) and all(map(self.agree, first, second))

    def knows(self, name: str) -> bool:
        return name in self.declarations or name in self.plates or name in self.sizes

    def is_ragged(self, size: Size) -> bool:
        return size in self.ragged

    @cached_property
    def ragged(self) -> dict[Size, tuple[str, ...]]:
        """The plates that each ragged size is within. Read it only once all plates are entered."""
        return {plate.size: plate.within for plate in self.plates.values() if plate.within}

    def is_derived(self, size: Size) -> bool:
        """Whether it is computed from sizes that are not yet known, as in `const M = T - 1`."""
        declaration = self.declarations.get(size) if isinstance(size, str) else None
        return declaration is not None and declaration.value is not None and self.length(size) is None

    def broadcast(self, first: Shape, second: Shape, where: Node, lenient: bool = False) -> Shape:
        """The shape of an element-by-element combination: axes line up from the last."""
        if first == second or not second:
            return first
        if len(first) < len(second):
            return self.broadcast(second, first, where, lenient)
        merged = list(first)
        for axis in range(-len(second), 0):
            if second[axis] == 1:
                continue
            if first[axis] != 1 and not self.agree(first[axis], second[axis]) and not lenient:
                raise Fault(
                    where,
                    f"{self.describe_shape(first)} and {self.describe_shape(second)} do not match",
                    "sizes must be equal, counting from the last axis; a matrix product is written @",
                )
            merged[axis] = _more_telling(first[axis], second[axis])
        return tuple(merged)

    def states(self, type_: Type) -> Sequence[State] | None:
        """The states or labels of a finite type in order of position, if they are known."""
        if type_.kind == "finite":
            return type_.states
        if type_.kind != "index" or type_.size is None:
            return None
        size = self.settled(type_.size)
        length = self.length(size)
        labels = self.labels.get(size) if isinstance(size, str) else None
        return labels or (None if length is None else range(length))

    def describe_size(self, size: Size) -> str:
        size, length = self.settled(size), self.length(size)
        return str(size) if isinstance(size, int) or length is None else f"{size} = {length}"

    def describe_shape(self, shape: Shape) -> str:
        return (
            f"an array of shape [{', '.join(map(self.describe_size, shape))}]" if shape else "a single value"
        )


def _more_telling(first: Size, second: Size) -> Size:
    """Of two sizes that agree, a name is better than a number: labels belong to it."""
    return second if first in (1, ANY_SIZE) or (isinstance(first, int) and second != ANY_SIZE) else first


def shaped(type_: Type, shape: Shape) -> Type:
    """The type of cells of `type_`, arranged in another shape."""
    if type_.shape == shape:
        return type_
    broken = type_.rank and type_.shape[-type_.rank :] != shape[-type_.rank :]
    return replace(type_.cell if broken else type_, shape=shape)


def describe_type(type_: Type) -> str:
    """As the language writes it."""
    name = {"finite": f"{{{listing(type_.states)}}}", "index": f"index[{type_.size}]"}.get(
        type_.kind, type_.kind
    )
    shape = type_.shape[:-1] if type_.rank == 2 else type_.shape
    return f"{name}[{', '.join(map(str, shape))}]" if shape else name
