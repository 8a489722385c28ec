"""Syntax tree to text that parses to the same model. Checked expressions can be printed too."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence

from plates.builtins.families.family import Family
from plates.builtins.families.restricted import Restricted
from plates.errors import FormatError
from plates.language import program, syntax
from plates.language.query_kinds import QUERY_KINDS
from plates.language.syntax import Expression, Given, LiteralTable, Name, Number, Query, State, Statement
from plates.language.words import COMPARISONS, RESERVED, STATEMENT_WORDS
from plates.runtime.arrays import Array

_WIDTH = 100
_INDENT = "  "
_CHOICE, _NOT, _COMPARISON, _SIGNED, _POWER, _PRIMARY = 0, 3, 4, 7, 8, 9
_BINDING = {"or": 1, "and": 2, "+": 5, "-": 5, "^": _POWER, "in": _COMPARISON}
_BINDING |= dict.fromkeys(COMPARISONS, _COMPARISON) | dict.fromkeys("*/%@", 6)


def print_model(statements: Iterable[Statement]) -> str:
    return "".join(f"{line}\n" for line in map(_STRICT.statement, statements))


def print_expression(expression: Expression) -> str:
    return _STRICT.expression(expression)


def print_name(name: str) -> str:
    return _STRICT.name(name)


def print_query(query: Query) -> str:
    return _STRICT.query(query)


def describe(node: Expression | Query | Given) -> str:
    """Text for people to read: on one line, and never refused for a name that cannot be written."""
    if isinstance(node, Expression):
        return _LENIENT.expression(node)
    return _LENIENT.query(node) if isinstance(node, Query) else _LENIENT.given(node)


def state_expression(state: State) -> Expression:
    if not isinstance(state, str):
        return Number(state)
    return Name(state) if _is_plain(state) or '"' in state else syntax.Text(state)


def table_as_switch(table: LiteralTable) -> Expression:
    """A row for each combination of the parents' states; with no parents, just the numbers."""
    values = table.numbers.values
    results = values.reshape(
        math.prod(values.shape[: len(table.parents)]), *values.shape[len(table.parents) :]
    )
    literals = [syntax.Numbers(row) if row.ndim else Number(row.item()) for row in results]
    if not table.parents:
        return literals[0]
    patterns = itertools.product(*([state_expression(state) for state in states] for states in table.states))
    rows = tuple(syntax.SwitchRow(*row) for row in zip(patterns, literals, strict=True))
    return syntax.Switch(table.parents, rows, span=table.span)


def _as_call(family: Family, arguments: tuple[tuple[str, Expression], ...]) -> syntax.Call:
    if isinstance(family, Restricted):
        count = len(family.base.parameters)
        own = zip(family.keywords, (value for _, value in arguments[count:]), strict=True)
        return syntax.Call(family.word, (_as_call(family.base, arguments[:count]),), tuple(own))
    return syntax.Call(family.name, (), arguments)


def _is_plain(name: str) -> bool:
    return name.isidentifier() and name not in RESERVED and name != "_"


def _indented(text: str) -> str:
    return _INDENT + text.replace("\n", "\n" + _INDENT)


class Printer:
    """Strict text is for files; otherwise it is for people, on one line."""

    def __init__(self, strict: bool) -> None:
        self.strict = strict

    def quoted(self, text: str, mark: str) -> str:
        if self.strict and (mark in text or "\n" in text or "\r" in text or (mark == "`" and not text)):
            rule = (
                "a name cannot be empty or hold a backtick" if mark == "`" else "a string cannot hold a quote"
            )
            raise FormatError(
                f"{text!r} cannot be written in a .plate file: {rule} or a line break. Rename it."
            )
        return f"{mark}{text}{mark}"

    def name(self, name: str) -> str:
        return name if _is_plain(name) else self.quoted(name, "`")

    def state(self, state: State) -> str:
        if not isinstance(state, str) or _is_plain(state):
            return str(state)
        return self.quoted(state, "`" if '"' in state and "`" not in state else '"')

    def number(self, value: int | float) -> str:
        if math.isinf(value) and self.strict:
            raise FormatError("an infinite number cannot be written in a .plate file")
        return "?" if math.isnan(value) else str(value)

    def numbers(self, values: Array) -> str:
        if values.ndim == 0:
            return self.number(values.item())
        if values.ndim > 1:
            return self.bracketed([self.numbers(part) for part in values], one_a_line=True)
        cells = (values.astype(int) if values.dtype == bool else values).tolist()
        texts = [self.number(cell) for cell in cells]
        return self.bracketed([text.removesuffix(".0") for text in texts] if "?" in texts else texts)

    def bracketed(self, items: Sequence[str], one_a_line: bool = False) -> str:
        text = ", ".join(items)
        if len(text) <= _WIDTH or not self.strict:
            return f"[{text}]"
        step = 1 if one_a_line else max(_WIDTH // (max(map(len, items)) + 2), 1)
        lines = (", ".join(items[start : start + step]) + "," for start in range(0, len(items), step))
        return "[\n" + _indented("\n".join(lines))[:-1] + "\n]"

    def several(self, expressions: Iterable[Expression]) -> str:
        return ", ".join(list(map(self.expression, expressions)))

    # What another notation changes.

    def word(self, text: str) -> str:
        return text

    def function(self, name: str) -> str:
        return self.name(name)

    def applied(self, operator: str, operand: str) -> str:
        return f"^{operand}" if operator == "^" else f" {operator} {operand}"

    def subscripted(self, base: str, indices: str) -> str:
        return f"{base}[{indices}]" if indices else base

    def braced(self, text: str) -> str:
        return f"{{{text}}}"

    def expression(self, node: Expression, context: int = _CHOICE) -> str:
        """In brackets if it binds more loosely than its context needs."""
        if isinstance(node, Name):
            return self.name(node.name)
        binding = _PRIMARY
        match node:
            case program.PlateIndex(name):
                return self.name(name)
            case Number(value):
                text = self.number(value)
                binding = _SIGNED if text[0] == "-" else _PRIMARY
            case syntax.Operation(operands, operators):
                binding = _BINDING[operators[0]]
                first, later = (_PRIMARY, _SIGNED) if binding == _POWER else (binding + 1, binding + 1)
                parts = [self.expression(operands[0], first)]
                for operator, operand in zip(operators, operands[1:], strict=True):
                    parts.append(self.applied(operator, self.expression(operand, later)))
                text = "".join(parts)
            case syntax.Unary(operator, operand):
                binding = _NOT if operator == "not" else _SIGNED
                sign = self.word("not ") if operator == "not" else operator
                text = sign + self.expression(operand, binding)
            case syntax.Conditional(test, then, otherwise):
                binding = _CHOICE
                text = self.expression(then, 1) + self.word(" if ") + self.expression(test, 1)
                text += self.word(" else ") + self.expression(otherwise)
            case syntax.Index(base, indices):
                return self.subscripted(self.expression(base, _PRIMARY), self.several(indices))
            case program.Reference(name, indices) | program.SizeOf(name, indices):
                return self.subscripted(self.name(name), self.several(indices))
            case syntax.Call(name, arguments, keywords):
                parts = [self.several(arguments)] if arguments else []
                for keyword, argument in keywords:
                    parts.append(f"{self.function(keyword)}={self.expression(argument)}")
                return f"{self.function(name)}({', '.join(parts)})"
            case syntax.ListOf(items):
                return self.bracketed(list(map(self.expression, items)))
            case syntax.Switch():
                return self.switch(node)
            case LiteralTable():
                return self.expression(table_as_switch(node), context)
            case program.Position(operand):
                return self.expression(operand, context)
            case program.Distribution(family, named_arguments):
                return self.expression(_as_call(family, named_arguments))
            case program.Unspecified(parents):
                return f"p({self.several(parents)})"
            case syntax.Slice(start, stop):
                return ":".join([self.expression(end) if end else "" for end in (start, stop)])
            case syntax.Numbers(values):
                return self.numbers(values)
            case syntax.Text(string):
                return self.quoted(string, '"')
            case program.Label(_, label):
                return self.quoted(str(label), '"')
            case syntax.StateSet(states):
                return self.braced(", ".join(map(self.state, states)))
            case _:
                return "?"
        return f"({text})" if binding < context else text

    def pattern(self, pattern: Expression | None) -> str:
        return self.word("_") if pattern is None else self.expression(pattern)

    def switch(self, node: syntax.Switch) -> str:
        heads = [", ".join(map(self.pattern, row.patterns)) + ":" for row in node.rows]
        width = max(map(len, heads), default=0) if self.strict else 0
        rows = [
            f"{head:<{width}} {self.expression(row.result)}"
            for head, row in zip(heads, node.rows, strict=True)
        ]
        body = "\n" + _indented("\n".join(rows)) + "\n" if self.strict else f" {'; '.join(rows)} "
        return f"{self.word('switch ')}{self.several(node.subjects)} {self.braced(body)}"

    def given(self, given: Given) -> str:
        subject = self.expression(given.subject)
        if given.value is None:
            return subject
        text = f"{subject} {'~' if given.kind == 'likelihood' else '='} {self.expression(given.value)}"
        return f"do({text})" if given.kind == "do" else text

    def target(self, target: Expression) -> str:
        if isinstance(target, syntax.Operation) and target.operators == ("==",):
            return " = ".join([self.expression(side, _COMPARISON + 1) for side in target.operands])
        return self.expression(target)

    def query(self, query: Query) -> str:
        given = ", ".join([self.given(item) for item in query.given])
        if QUERY_KINDS[query.kind].takes == "nothing":
            return f"{query.kind}({given})"
        targets = ", ".join([self.target(target) for target in query.targets]) or "*"
        return f"{query.kind}({targets} | {given})" if given else f"{query.kind}({targets})"

    def declaration(self, node: syntax.Declare) -> str:
        words = [] if node.role == "latent" else [str(node.role)]
        if node.role in ("latent", "observed") and node.distribution is None:
            words.append("var")
        name = f"`{node.name}`" if node.name in STATEMENT_WORDS else self.name(node.name)
        words.append(self.subscripted(name, ", ".join(map(self.name, node.indices))))
        for sign, clause in ((":", node.type), ("~", node.distribution), ("=", node.value)):
            if clause is not None:
                words += [sign, self.expression(clause, _PRIMARY if sign == ":" else _CHOICE)]
        return " ".join(words)

    def draw_target(self, target: syntax.DrawTarget) -> str:
        indices = (self.name(index) + (f"{steps:+d}" if steps else "") for index, steps in target.offsets)
        name = "`hide`" if target.name == "hide" else self.name(target.name)
        return self.subscripted(name, ", ".join(indices))

    def draw(self, node: syntax.Draw) -> str:
        targets, ends = (", ".join(map(self.draw_target, side)) for side in (node.targets, node.ends))
        words = [targets, node.arrow, ends] if ends else [targets]
        for option in node.options:
            words.insert(0 if option.word == "hide" else len(words), option.word)
            if (argument := option.argument) is not None:
                if option.word == "caption":  # another tool's may hold what a string cannot
                    argument = " ".join(str(argument).replace('"', "”").splitlines())
                words.append(self.quoted(argument, '"') if isinstance(argument, str) else str(argument))
        return " ".join(["draw", *words])

    def statement(self, node: Statement) -> str:
        match node:
            case syntax.Declare():
                return self.declaration(node)
            case syntax.Define(name, parameters, body):
                call = syntax.Call(name, tuple(map(syntax.Name, parameters)))
                return f"let {self.expression(call)} = {self.expression(body)}"
            case syntax.Guide(name, indices, distribution):
                head = "guide " + self.subscripted(self.name(name), ", ".join(map(self.name, indices)))
                return f"{head} ~ {self.expression(distribution)}" if distribution else head
            case syntax.PlateBlock(index, size, body):
                head = f"plate {self.name(index)} in {self.expression(size)} {{"
                return "\n".join([head, *(_indented(self.statement(item)) for item in body), "}"])
            case syntax.DataValues(name, value):
                return f"data {self.name(name)} = {self.expression(value)}"
            case syntax.DataFile(path):
                return "data " + self.quoted(path, '"')
            case syntax.DataColumns(name, columns):
                written = (
                    self.state(c) if isinstance(c, str) else ":".join(map(self.state, c)) for c in columns
                )
                return f"data {self.name(name)} = columns[{', '.join(written)}]"
            case syntax.Draw():
                return self.draw(node)
        assert isinstance(node, Query)
        return f"query {self.query(node)}"


_STRICT, _LENIENT = Printer(strict=True), Printer(strict=False)
