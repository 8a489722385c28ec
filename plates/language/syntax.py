"""The syntax tree. Spans take no part in equality, so a printed model parses to an equal tree."""

from __future__ import annotations

from dataclasses import field
from typing import Literal, TypeAlias

import numpy as np

from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

State: TypeAlias = str | int
Role: TypeAlias = Literal["latent", "observed", "param", "const", "input", "let", "factor"]


@frozen
class Source:
    name: str
    text: str = field(repr=False)


@frozen
class Span:
    """Character offsets into a source."""

    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    def line(self, offset: int = 0) -> str:
        """Such as "coin.plate:8", for the character this far into the span."""
        breaks = self.source.text.count("\n", 0, self.start + offset)
        return f"{self.source.name}:{breaks + 1}"


@frozen
class Node:
    span: Span | None = field(default=None, compare=False, repr=False, kw_only=True)


@frozen
class Expression(Node):
    """The base of all expressions."""


# Expressions that stand both in the syntax tree and in a checked program.


@frozen
class Number(Expression):
    value: int | float


@frozen(eq=False)
class Numbers(Expression):
    """A rectangular list of literal numbers, of integer type if all are; `?` is NaN."""

    values: Array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Numbers) and np.array_equal(self.values, other.values, equal_nan=True)

    def __hash__(self) -> int:
        return hash(self.values.shape)


@frozen
class ListOf(Expression):
    items: tuple[Expression, ...]


@frozen
class Unary(Expression):
    operator: str  # "-" or "not"
    operand: Expression


@frozen
class Operation(Expression):
    """Operands of one precedence, folded from the left. Powers and comparisons have exactly two."""

    operands: tuple[Expression, ...]
    operators: tuple[str, ...]  # + - * / % @ ^ == != < <= > >= and or


@frozen
class Conditional(Expression):
    test: Expression
    then: Expression
    otherwise: Expression


@frozen
class SwitchRow(Node):
    patterns: tuple[Expression | None, ...]  # None is `_`
    result: Expression


@frozen
class Switch(Expression):
    subjects: tuple[Expression, ...]
    rows: tuple[SwitchRow, ...]


@frozen
class Slice(Expression):
    start: Expression | None
    stop: Expression | None


@frozen
class Index(Expression):
    base: Expression
    indices: tuple[Expression, ...]


@frozen
class Call(Expression):
    """In a checked program, only the built-in functions remain as calls."""

    name: str
    arguments: tuple[Expression, ...]
    keywords: tuple[tuple[str, Expression], ...] = ()


# Expressions that the checker resolves away.


@frozen
class Name(Expression):
    name: str


@frozen
class Text(Expression):
    value: str


@frozen
class Missing(Expression):
    """`?`"""


@frozen
class StateSet(Expression):
    """`{a, b, c}`: a type, a size's labels, or the right side of `in`."""

    states: tuple[State, ...]


@frozen
class LiteralTable(Expression):
    """Literal numbers picked by the states of `parents`: an imported or fitted table, printed as a switch.

    After `~` a last axis holds the probabilities; in a `factor` there is one axis for each parent.
    """

    parents: tuple[Expression, ...]
    states: tuple[tuple[State, ...], ...]  # of each parent
    numbers: Numbers


# Statements.


@frozen
class Statement(Node):
    """The base of all statements. One that `replaces` another is saved in place of that one's text."""

    replaces: Span | None = field(default=None, compare=False, repr=False, kw_only=True)


@frozen
class Document:
    """A model's file, or text added to it, with the statements that were read from it."""

    source: Source
    statements: tuple[Statement, ...]


@frozen
class Declare(Statement):
    """One name. `var` is a latent or observed variable with no distribution."""

    role: Role
    name: str
    indices: tuple[str, ...] = ()
    type: Expression | None = None  # Name, Index or StateSet
    distribution: Expression | None = None
    value: Expression | None = None


@frozen
class Define(Statement):
    """A `let` with arguments."""

    name: str
    parameters: tuple[str, ...]
    body: Expression


@frozen
class Guide(Statement):
    """How to approximate a latent variable. With no distribution, it names the kind of automatic guide."""

    name: str
    indices: tuple[str, ...] = ()
    distribution: Expression | None = None


@frozen
class PlateBlock(Statement):
    index: str
    size: Expression  # Number, Name, or Index for a ragged plate
    body: tuple[Statement, ...]


@frozen
class DataValues(Statement):
    name: str
    value: Expression


@frozen
class DataFile(Statement):
    path: str


@frozen
class DataColumns(Statement):
    name: str
    columns: tuple[str | tuple[str, str], ...]  # a pair is the inclusive range `first:last`


@frozen
class Given(Node):
    """One item after the bar: `c = yes`, `s >= 10` (no value), `c ~ [0.8, 0.2]` or `do(b = on)`."""

    kind: Literal["value", "condition", "likelihood", "do"]
    subject: Expression
    value: Expression | None = None


@frozen
class Query(Statement):
    """`P(a = yes)` has the target `a == yes`; `*` is no targets at all."""

    kind: str  # a key of `QUERY_KINDS`
    targets: tuple[Expression, ...]
    given: tuple[Given, ...] = ()


@frozen
class DrawTarget(Node):
    name: str
    offsets: tuple[tuple[str, int], ...] = ()  # `x[t-1]` has ("t", -1)


@frozen
class DrawOption(Node):
    word: str
    argument: str | int | tuple[float, float] | None = None


@frozen
class Draw(Statement):
    """Options for the targets, or with an arrow for the edges from each of them to each of `ends`."""

    targets: tuple[DrawTarget, ...]
    options: tuple[DrawOption, ...]
    arrow: Literal["", "->", "<->", "--"] = ""
    ends: tuple[DrawTarget, ...] = ()

    @property
    def merges(self) -> bool:
        """Whether it draws several nodes as one."""
        return not self.arrow and len(self.targets) > 1 and any(o.word == "as" for o in self.options)
