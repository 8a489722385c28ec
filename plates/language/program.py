"""A checked program: every name resolved, every declaration typed.

At run time everything is a number. A named state or a label is its position, and an integer state
is its value; `Position` turns the latter into the former.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field
from typing import Literal, TypeAlias

from plates.builtins.families.family import Family
from plates.language.diagnostics import counted
from plates.language.query_kinds import QUERY_KINDS, QueryKind
from plates.language.syntax import Conditional, Define, Expression, Query, Role, State, Statement, Switch
from plates.runtime.frozen import frozen

Size: TypeAlias = int | str  # a name is kept even when a `const` gives its value: labels belong to it
Kind: TypeAlias = Literal[
    "real", "positive", "unit", "int", "finite", "index", "simplex", "ordered", "cov", "corr"
]
# The kinds whose values are whole arrays: their axes, and the kind of one cell.
ARRAY_KINDS: dict[str, tuple[int, Kind]] = {
    "simplex": (1, "unit"),
    "ordered": (1, "real"),
    "cov": (2, "real"),
    "corr": (2, "real"),
}


@frozen
class Type:
    """The type of one element of a declaration."""

    kind: Kind
    shape: tuple[Size, ...] = ()  # every axis: `cov[D]` has (D, D)
    states: tuple[State, ...] = ()  # "finite": declared, or (0, 1) for Bernoulli and comparisons
    size: Size | None = None  # "index": the J of `index[J]`

    @property
    def discrete(self) -> bool:
        return self.kind in ("int", "finite", "index")

    @property
    def has_states(self) -> bool:
        return self.kind in ("finite", "index")

    @property
    def rank(self) -> int:
        """The last axes that make up one value of its kind."""
        return ARRAY_KINDS[self.kind][0] if self.kind in ARRAY_KINDS else 0

    @property
    def cell(self) -> Type:
        """Of one number."""
        return Type(ARRAY_KINDS[self.kind][1]) if self.rank else Type(self.kind, (), self.states, self.size)

    @property
    def named(self) -> bool:
        """Whether the states stand for their positions rather than their values."""
        return any(isinstance(state, str) for state in self.states)


@frozen
class Reference(Expression):
    """A declaration, with scalar or array indices (never slices) for its first plates.

    Plates that get no index become leading axes of the value. Further indices are an enclosing `Index`.
    """

    name: str
    indices: tuple[Expression, ...] = ()


@frozen
class PlateIndex(Expression):
    name: str


@frozen
class SizeOf(Expression):
    """A size that no `const` declares, used as a number; `indices` pick one length of a ragged size."""

    name: str
    indices: tuple[Expression, ...] = ()


@frozen
class Label(Expression):
    """The position of a label that only the data can place, as in `a["HENNEPIN"]`."""

    size: str
    label: State


@frozen
class Position(Expression):
    """The position of an integer-valued operand among `states`."""

    operand: Expression
    states: tuple[int, ...]


@frozen
class Distribution(Expression):
    """A family with every argument named, in the family's order: (("mean", …), ("precision", …))."""

    family: Family
    arguments: tuple[tuple[str, Expression], ...]


@frozen
class Unspecified(Expression):
    """`p(parents…)`: it can be drawn and not queried."""

    parents: tuple[Expression, ...]


@frozen
class Dependency:
    """One way in which a declaration reads another."""

    name: str
    switch: bool = False  # it picks among other nodes
    lags: tuple[tuple[str, int], ...] = ()  # (plate index, k) for each subscript `index - k`, k not 0


@frozen
class Plate:
    index: str
    size: Size
    within: tuple[str, ...] = ()  # the plates that index a ragged size: ("d",) for `N[d]`
    cells: bool = False  # it stands for those of a vector, which answers still show as one


@frozen
class Declaration:
    name: str
    role: Role
    plates: tuple[str, ...]
    type: Type
    distribution: Expression | None  # Distribution or Unspecified leaves under Conditional and Switch
    value: Expression | None  # of a let, factor, const or param
    parents: tuple[Dependency, ...]
    statement: Statement  # as written
    whole: bool = False  # `value` is a literal whose first axes run over the plates
    implicit: bool = False  # the param behind a `table(…)`, named "NAME.table", or a twin; never shown
    assumed: bool = False  # nothing states its shape, so the type is a guess and its uses were not held to it

    @property
    def in_joint(self) -> bool:
        return self.random or self.role == "factor"

    @property
    def random(self) -> bool:
        return self.role in ("latent", "observed")

    @property
    def distributions(self) -> list[Distribution]:
        """Each that its `if`s and switches can choose, in the order written."""
        found, pending = [], [self.distribution]
        while pending:
            node = pending.pop()
            if isinstance(node, Conditional):
                pending += [node.otherwise, node.then]
            elif isinstance(node, Switch):
                pending += [row.result for row in reversed(node.rows)]
            elif isinstance(node, Distribution):
                found.append(node)
        return found

    @property
    def improper(self) -> bool:
        """Whether it is a variable with a flat prior."""
        return self.random and not all(node.family.proper for node in self.distributions)

    @property
    def parent_names(self) -> list[str]:
        return [parent.name for parent in self.parents]


@frozen(eq=False)
class Program:
    statements: tuple[Statement, ...]  # as written, with the data, query and draw statements
    declarations: Mapping[str, Declaration]  # in the order written
    order: tuple[str, ...]  # parents first, lagged references aside
    plates: Mapping[str, Plate]
    sizes: Mapping[str, int | None]  # every named size; None until data or `set` gives it
    labels: Mapping[str, tuple[State, ...]]  # of the sizes that declare them
    functions: Mapping[str, Define] = field(default_factory=dict)
    guides: Mapping[str, Declaration] = field(default_factory=dict)  # each after those that it reads
    automatic_guide: str = ""  # the kind, if the model chooses it

    @property
    def guided(self) -> bool:
        """Whether the model says how it is to be approximated."""
        return bool(self.guides or self.automatic_guide)

    def __getstate__(self) -> dict[str, object]:
        """Without the work that is `kept` with it."""
        return {name: value for name, value in vars(self).items() if name != "_kept"}


@frozen
class QueryTerm:
    """A checked expression of a query."""

    expression: Expression
    type: Type  # of one element, when the expression is a Reference that leaves plates open
    text: str


@frozen
class Evidence:
    """A checked `Given`. For "value" and "do" the value is in run-time form (Number, Numbers or Label).

    So it is for an "equation", whose subject is a continuous expression.
    """

    kind: Literal["value", "condition", "likelihood", "do", "equation"]
    subject: QueryTerm
    value: Expression | None
    text: str


@frozen
class Question:
    """A checked query."""

    query: Query
    targets: tuple[QueryTerm, ...]
    given: tuple[Evidence, ...]
    event: bool  # a `P` whose targets are conditions, all of which must hold
    text: str
    rows: tuple[QueryTerm, ...] = ()  # finite variables after the bar that have no value

    @property
    def kind(self) -> QueryKind:
        return QUERY_KINDS[self.query.kind]


def summary(program: Program) -> str:
    """Such as "2 random variables, 1 plate"."""
    roles = [item.role for item in program.declarations.values()]
    counts = {
        "parameter": roles.count("param"),
        "factor": roles.count("factor"),
        "plate": len(program.plates),
    }
    random = counted(roles.count("latent") + roles.count("observed"), "random variable")
    return ", ".join([random, *(counted(count, noun) for noun, count in counts.items() if count)])
