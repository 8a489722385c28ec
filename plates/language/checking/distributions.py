"""Checks what follows `~`, and works out the variable's type from it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import cast

import numpy as np

from plates.builtins.families import FAMILIES, Family, Parameter
from plates.builtins.families.discrete import Categorical
from plates.builtins.families.ordered import Sorted
from plates.builtins.families.restricted import RESTRICTIONS
from plates.builtins.families.vectors import Dirichlet
from plates.builtins.functions import FUNCTIONS
from plates.builtins.supports import POSITIVE, SIMPLEX, messages
from plates.language import syntax
from plates.language.checking import tables
from plates.language.checking.family_calls import resolve_family, signature
from plates.language.checking.guesses import learn_from_use
from plates.language.diagnostics import Fault
from plates.language.expressions import choices
from plates.language.expressions.constants import fold, literal
from plates.language.expressions.context import Context
from plates.language.expressions.definitions import expanded, is_defined
from plates.language.expressions.ranges import support_bounds
from plates.language.expressions.scope import REAL, TRUTH, Shape, Typed, describe_type, shaped
from plates.language.expressions.states import by_position
from plates.language.printer import describe, table_as_switch
from plates.language.program import Declaration, Distribution, Kind, Reference, Size, Type, Unspecified
from plates.language.syntax import Call, Expression, Index, LiteralTable, Number, Numbers, Switch
from plates.language.trees import with_leaves
from plates.runtime.arrays import Array

_NARROWER: dict[str, tuple[str, ...]] = {  # the kinds of draw that each declared kind can hold
    "real": ("positive", "unit", "simplex", "ordered", "cov", "corr", "int", "finite", "index"),
    "positive": ("unit", "simplex"),
    "unit": ("simplex",),
    "cov": ("corr",),
    "int": ("finite", "index"),
}


class DeclaredDistribution:
    """The distribution of one declaration. `table` is the param behind its `table(…)`, if it has one."""

    def __init__(self, context: Context, statement: syntax.Declare, declared: Type | None) -> None:
        self.context = context
        self.scope = context.scope
        self.statement = statement
        self.name = statement.name
        self.declared = declared
        self.table: Declaration | None = None

    def check(self, node: Expression) -> Typed:
        if is_defined(node, self.scope.functions):
            return self.check(expanded(node, self.scope.functions))
        if isinstance(node, LiteralTable):
            subjects = tables.table_subjects(self.context, node, 1)
            if subjects is None:
                return self.check(table_as_switch(node))
            return self._tabled(node.numbers.values, subjects, node)
        if isinstance(node, Numbers) and node.values.ndim == 1 and not np.isnan(node.values.sum()):
            return self._tabled(node.values, [], node)
        if isinstance(node, Switch):
            return self._switch(node)
        if isinstance(node, syntax.Conditional):
            return self._either(*choices.check_choice(self.context, node, self.check))
        if isinstance(node, Numbers | syntax.ListOf) or _is_indexed_list(node):
            return self._family(Call("Categorical", (node,), span=node.span))
        if not isinstance(node, Call) or node.name in FUNCTIONS:
            raise self._not_a_distribution(node)
        if node.name == "p":
            written = (*node.arguments, *(value for _, value in node.keywords))
            parents = tuple(self.context.check(parent).expression for parent in written)
            return Typed(Unspecified(parents, span=node.span), self.declared or REAL, self.declared is None)
        if node.name == "table":
            return self._open_table(node)
        if node.name in RESTRICTIONS and node.arguments:  # each branch of a choice is restricted
            inner, rest = expanded(node.arguments[0], self.scope.functions), node.arguments[1:]
            node = with_leaves(inner, lambda leaf, call=node: replace(call, arguments=(leaf, *rest)))  # type: ignore[misc]
        return self._family(node) if isinstance(node, Call) else self.check(node)

    def _not_a_distribution(self, node: Expression) -> Fault:
        text = describe(node)
        hint = f"for a computed value write 'let {self.name} = …'; for probabilities, Categorical({text})"
        if text in FAMILIES:
            hint = f"give it arguments: {signature(FAMILIES[text])}"
        return Fault(node, f"{text} is not a distribution", hint)

    def _tabled(self, values: Array, subjects: list[Typed], node: Expression) -> Typed:
        type_ = self._conform(Type("index", size=values.shape[-1]), node)
        values = tables.normalised(values, node, self.name, self.context, subjects)
        return Typed(_categorical(tables.lookup(values, subjects, node.span), node), type_)

    def _switch(self, node: Switch) -> Typed:
        subjects = choices.check_subjects(self.context, node.subjects)
        if all(isinstance(row.result, Numbers) and row.result.values.ndim == 1 for row in node.rows):
            self._name_faulty_row(node)
        switch, rows = choices.check_rows(self.context, node, subjects, self.check)
        result = self._either(switch, rows)
        results = [values for row in rows if (values := _probabilities(row.expression)) is not None]
        if (
            len(results) == len(rows)
            and (table := choices.tabulate(switch, subjects, results, self.scope)) is not None
        ):
            result.expression = _categorical(tables.lookup(table, subjects, node.span), node)
        return result

    def _name_faulty_row(self, node: Switch) -> None:
        """Report a row that does not sum to 1 together with the states that lead to it."""
        for row in node.rows:
            values = cast(Numbers, row.result).values
            if abs(values.sum() - 1) > 1e-3 and len(row.patterns) == len(node.subjects):
                pairs = zip(node.subjects, row.patterns, strict=True)
                case = ", ".join(
                    f"{describe(subject)} = {describe(state)}" for subject, state in pairs if state
                )
                tables.normalised(
                    values, row.result, self.name, self.context, case=f" when {case}" if case else ""
                )

    def _either(self, choice: Expression, branches: list[Typed]) -> Typed:
        known = [branch for branch in branches if not branch.assumed] or branches
        first = known[0].type
        for branch in known[1:]:
            other = branch.type
            sizes = [type_.size for type_ in (first, other) if type_.size is not None]
            fits = first.discrete == other.discrete and (len(sizes) < 2 or self.scope.agree(*sizes))
            kinds = {first.kind, other.kind}
            if not fits or (len(kinds) > 1 and (first.rank or other.rank)):
                types = f"{describe_type(other)}, and an earlier one {describe_type(first)}"
                hint = "all branches must draw the same kind of value"
                raise Fault(branch.expression, f"this branch gives {self.name} the type {types}", hint)
        type_, assumed = self.context.common_type(known, choice)
        if all(branch.type.kind == "index" for branch in known):
            size = next((b.type.size for b in known if isinstance(b.type.size, str)), first.size)
            type_ = Type("index", type_.shape, size=size)
        elif all(tuple((self.scope.states(branch.type) or ())[:3]) == (0, 1) for branch in known):
            type_ = shaped(TRUTH, type_.shape)
        return Typed(choice, type_, assumed)

    def _family(self, node: Call) -> Typed:
        scope, declared = self.scope, self.declared
        family, bound = resolve_family(node, declared)
        arguments: list[tuple[str, Expression]] = []
        batch: Shape = ()
        size: Size | None = None  # every axis that belongs to a parameter or a draw has this one size
        assumed = False
        if declared and family.kind == "index":
            size = self._shifted(len(declared.states) or declared.size, -family.extra_states)
        elif declared and family.rank and declared.shape:
            size = declared.shape[-1]
        stated, size = size, None
        for parameter, (keyword, written) in zip(family.parameters, bound, strict=True):
            value = self.context.number(written, f"as {keyword} of {family.name}")
            value = learn_from_use(self.context, value, parameter, stated if size is None else size)
            shape, rank = value.type.shape, parameter.rank
            if len(shape) < rank and not value.assumed and (shape or parameter.support.rank):
                wanted = "a vector" if rank == 1 else "a square matrix"
                hint = "for a multiple of the identity, write s * eye(D)" if rank == 2 else signature(family)
                raise Fault(
                    written,
                    f"{keyword} of {family.name} must be {wanted}, not {scope.describe_shape(shape)}",
                    hint,
                )
            for axis in shape[max(len(shape) - rank, 0) :]:
                if size is not None and not scope.agree(size, axis) and not value.assumed:
                    sizes = f"{scope.describe_size(axis)} where {scope.describe_size(size)} is needed"
                    raise Fault(
                        written, f"{keyword} of {family.name} has the size {sizes}", signature(family)
                    )
                size = size if isinstance(size, str) else axis
            assumed |= value.assumed
            batch = scope.broadcast(batch, shape[: max(len(shape) - rank, 0)], node, assumed)
            arguments.append((keyword, self._validated(value.expression, keyword, parameter, family)))
        if size is None and (family.rank or family.kind == "index"):
            if stated is None and not assumed:
                example = {"simplex": "simplex[K]", "corr": "corr[D]", "int": "int[K]"}.get(
                    family.kind, "real[D]"
                )
                raise Fault(
                    node, f"nothing gives the size of {self.name}", f"write '{self.name} : {example} ~ …'"
                )
            size = scope.invent(f"{self.name}.size") if stated is None else stated
        distribution = Distribution(family, tuple(arguments), span=node.span)
        self._check_jointly(family, distribution)
        drawn = Type("finite" if family.states else cast(Kind, family.kind), batch, family.states)
        if family.kind == "index":
            size = self._shifted(size, family.extra_states)
            if size is None and declared and declared.has_states:
                size = len(declared.states) or declared.size  # the evaluator checks it
            drawn = replace(drawn, kind="int" if size is None else "index", size=size)
        elif size is not None:
            drawn = Type(drawn.kind, batch + (size,) * family.rank)
        if (
            declared
            and declared.kind == "ordered"
            and not (family.rank or drawn.discrete or family.has_atoms)
        ):
            distribution = replace(distribution, family=Sorted(family, alike=not batch))
            drawn = replace(drawn, kind="ordered")
        return Typed(distribution, self._conform(drawn, distribution, assumed), assumed and declared is None)

    def _shifted(self, size: Size | None, by: int) -> Size | None:
        """None if only the data can tell."""
        if not by:
            return size
        return None if (length := self.scope.length(size)) is None else length + by

    def _validated(
        self, argument: Expression, keyword: str, parameter: Parameter, family: Family
    ) -> Expression:
        """Refuse a constant argument outside its support, and renormalise literal probabilities."""
        if parameter.support is SIMPLEX:
            if isinstance(argument, Numbers):
                return literal(
                    tables.normalised(argument.values, argument, self.name, self.context), argument.span
                )
            if (
                isinstance(argument, Index)
                and isinstance(base := argument.base, Numbers)
                and _keeps_rows(argument)
            ):
                return replace(argument, base=self._validated(base, keyword, parameter, family))
        for part in tables.literal_parts(argument) or [argument]:
            values = fold(part, self.scope)
            if values is not None and values.ndim >= parameter.rank - (parameter.support is POSITIVE):
                for reason in parameter.support.faults(keyword, values, parameter.rank):
                    raise Fault(part, f"in {family.name}, {reason}", signature(family))
        return argument

    def _check_jointly(self, family: Family, distribution: Distribution) -> None:
        """Rules that involve several arguments, such as a low end below the high one."""
        if len(distribution.arguments) < 2 or any(parameter.rank == 1 for parameter in family.parameters):
            return
        named = {keyword: fold(argument, self.scope) for keyword, argument in distribution.arguments}
        values = {keyword: value for keyword, value in named.items() if value is not None}
        if len(values) == len(named) and (broken := family.broken_rules(values)):
            raise Fault(distribution, f"in {family.name}, {messages(broken)}", signature(family))

    def _conform(self, drawn: Type, node: Expression, assumed: bool = False) -> Type:
        """The variable's type, given the type of a draw."""
        declared, scope = self.declared, self.scope
        if declared is None:
            return drawn
        shape, extra = declared.shape, len(declared.shape) - len(drawn.shape)
        pairs = zip(shape[extra:], drawn.shape, strict=False)
        if (
            drawn.shape
            and not assumed
            and (extra < 0 or not all(b == 1 or scope.agree(a, b) for a, b in pairs))
        ):
            shapes = f"{scope.describe_shape(shape)}, but this draws {scope.describe_shape(drawn.shape)}"
            raise Fault(
                node, f"{self.name} is declared as {shapes}", "index the arguments, or change the type"
            )
        if drawn.size is not None and declared.kind in ("finite", "index"):
            wanted = len(declared.states) or cast(Size, declared.size)
            if not scope.agree(wanted, drawn.size) and not assumed:
                cuts = isinstance(node, Distribution) and node.family.extra_states
                hint = "give one cut fewer than there are states" if cuts else "give one for each state"
                counts = f"{scope.describe_size(wanted)} states, but {scope.describe_size(drawn.size)}"
                raise Fault(node, f"{self.name} has {counts} probabilities", hint)
            return declared
        if drawn.kind in _NARROWER.get(declared.kind, ()):
            return replace(drawn, shape=shape)
        if isinstance(node, Distribution) and self._stays_within(declared, drawn, node):
            return declared
        family = node.family.name if isinstance(node, Distribution) else "Categorical"
        if declared.named:
            hint = "give a probability for each state, as in ~ [0.2, 0.8]"
            raise Fault(node, f"{self.name} has named states, but {family} draws numbers", hint)
        message = f"{self.name} is declared {describe_type(declared)}, but {family} draws other values"
        raise Fault(node, message, "choose a distribution that stays within the type; a type never truncates")

    def _stays_within(self, declared: Type, drawn: Type, node: Distribution) -> bool:
        if declared.kind == drawn.kind != "finite":
            return True
        if declared.named or declared.discrete != drawn.discrete or declared.rank:
            return False
        low, high = support_bounds(node, self.scope)
        if declared.kind == "finite":
            known = math.isfinite(low) and math.isfinite(high) and high - low < len(declared.states)
            return (
                set(range(int(low), int(high) + 1)) <= set(declared.states)
                if known
                else math.isnan(high - low)
            )
        length = self.scope.length(declared.size)
        top = 1 if declared.kind == "unit" else math.inf if length is None else length - 1
        return not (low < 0 or high > top or (declared.kind == "index" and high == math.inf))

    def _open_table(self, node: Call) -> Typed:
        declared, scope = self.declared, self.scope
        if declared is None or declared.kind not in ("finite", "index"):
            raise Fault(
                node,
                f"table(…) needs the states of {self.name}",
                f"write '{self.name} : {{a, b}} ~ table(…)'",
            )
        if node is not self.statement.distribution:
            raise Fault(
                node, "table(…) cannot be one branch of a choice", "make the condition one of its parents"
            )
        subjects = choices.check_subjects(self.context, node.arguments)
        for subject in subjects:
            if not subject.type.has_states and not subject.assumed:
                message = (
                    f"{describe(subject.expression)} has no fixed set of states, so it cannot index a table"
                )
                raise Fault(subject.expression, message, "declare its states, as in {0, 1, 2} or index[K]")
        types = [subject.type for subject in subjects] + [declared]
        shape = tuple(len(type_.states) or type_.size or 1 for type_ in types)
        prior = self._table_prior(node)
        name = f"{self.name}.table"
        if name in scope.declarations and not scope.declarations[name].implicit:
            raise Fault(node, f"the name '{name}' is needed for this table", "rename the other declaration")
        self.table = Declaration(
            name, "param", (), Type("simplex", shape), prior, None, (), self.statement, implicit=True
        )
        table: Expression = Reference(name, span=node.span)
        if subjects:
            table = Index(table, tuple(map(by_position, subjects)), span=node.span)
        return Typed(_categorical(table, node), declared)

    def _table_prior(self, node: Call) -> Distribution | None:
        """The mode of Dirichlet(c + 1) adds c pseudo-counts."""
        if not node.keywords:
            return None
        if [keyword for keyword, _ in node.keywords] != ["prior"]:
            raise Fault(node, "the one named argument of table is 'prior'", "write table(a, b, prior=1)")
        written = node.keywords[0][1]
        count = fold(self.context.number(written).expression, self.scope)
        if count is None or count.ndim or not 0 <= count < math.inf:
            raise Fault(written, "prior is one constant number of pseudo-counts, at least 0")
        alpha = Number(float(count) + 1, span=written.span)
        return Distribution(Dirichlet(), (("alpha", alpha),), span=written.span)


def _categorical(probabilities: Expression, node: Expression) -> Distribution:
    return Distribution(Categorical(), (("p", probabilities),), span=node.span)


def _probabilities(node: Expression) -> Array | None:
    if isinstance(node, Distribution) and node.family == Categorical():
        argument = node.arguments[0][1]
        return argument.values if isinstance(argument, Numbers) and argument.values.ndim == 1 else None
    return None


def _is_indexed_list(node: Expression) -> bool:
    while isinstance(node, Index):
        node = node.base
    return isinstance(node, Numbers | syntax.ListOf)


def _keeps_rows(node: Index) -> bool:
    return isinstance(node.base, Numbers) and len(node.indices) < node.base.values.ndim
