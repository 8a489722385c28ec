"""Builds the syntax tree as the parser reduces: one method for each named rule of the grammar."""

from __future__ import annotations

import math
import re
from dataclasses import replace
from types import NoneType
from typing import Any, cast

import numpy as np

from plates import limits
from plates.language import syntax
from plates.language.diagnostics import Fault, suggestion
from plates.language.parsing.scanner import Lexeme
from plates.language.query_kinds import QUERY_KINDS
from plates.language.syntax import Expression, Given, Name, Node, Number, Numbers, Query, Span, State, Text
from plates.language.trees import depth
from plates.language.words import DRAW_OPTIONS, STATEMENT_WORDS

Parts = list[Any]  # what the rule matched: lark's tokens, whose values are lexemes, and built nodes
_EVERYTHING = Given("condition", Name("*"))
_REPEATED = syntax.Declare | syntax.Guide | syntax.PlateBlock
_HEX = re.compile("#[0-9A-Fa-f]{6}")
_DRAW_ARGUMENTS: dict[str, tuple[Any, str]] = {
    "as": (str, r'as "\tilde w"'),
    "at": (tuple, "at (1, 2.5)"),
    "position": (tuple, "position (120, 80)"),
    "caption": (str, 'caption "Lung cancer"'),
    "colour": (str, 'colour "#aa3300"'),
    "color": (str, 'color "#aa3300"'),
    "panel": (str, 'panel "Inference"'),
    "from": (int, "from 1"),
}


def _span(part: Any) -> Span:
    return cast(Span, part.span if isinstance(part, Node) else part.value.span)


def _over(first: Any, last: Any) -> Span:
    start = _span(first)
    return Span(start.source, start.start, _span(last).end)


def _text(token: Any) -> str:
    """A name or a string, without its quotes."""
    text = cast(Lexeme, token.value).text
    return text[1:-1] if text[0] in '`"' else text


def _shallow(expression: Expression) -> Expression:
    """Later stages recurse, so the depth of a tree is limited as well as that of its brackets."""
    span = _span(expression)
    if span.end - span.start > limits.expression_depth and depth(expression) > limits.expression_depth:
        message = f"this expression is more than {limits.expression_depth} levels deep"
        raise Fault(span, message, "name its parts with 'let', or write a long 'else' chain as a switch")
    return expression


def state_of(written: Expression) -> State:
    if isinstance(written, Name):
        return written.name
    if isinstance(written, Text):
        return written.value
    if isinstance(written, Number) and isinstance(written.value, int):
        return written.value
    raise Fault(written, "expected a name, an integer or a string", 'put anything else in "quotes"')


def _offset(subscript: Expression) -> tuple[str, int]:
    match subscript:
        case Name(index):
            return index, 0
        case syntax.Operation((Name(index), Number(int(steps))), ("+" | "-" as sign,)):
            return index, steps if sign == "+" else -steps
    hint = "write draw x[t] -> x[t-1] dashed"
    raise Fault(subscript, "a subscript here is a plate's index, plus or minus a whole number", hint)


def _query(kind: str, items: list[Given], given: list[Given], span: Span) -> Query:
    form = QUERY_KINDS[kind]
    if form.takes == "nothing":
        items, given = [], items + given
    elif not items and not form.empty:
        raise Fault(span, f"{kind}(…) needs something to ask about", "for example P(a | b = yes), or P(*)")
    elif len(items) == 1 and items[0] is _EVERYTHING and form.star:
        items = []
    targets = []
    for item in items + given:
        if item is _EVERYTHING:
            raise Fault(span, "'*' stands alone, before the bar", "write P(* | …) or map(* | …)")
    for item in items:
        if item.kind in ("likelihood", "do"):
            raise Fault(item, "evidence and interventions go after the bar", "write P(a | do(b = on))")
        equation = item.value and syntax.Operation((item.subject, item.value), ("==",), span=item.span)
        targets.append(equation or item.subject)
    return Query(kind, tuple(targets), tuple(given), span=span)


class TreeBuilder:
    """Lark calls each method with the parts of the rule of the same name."""

    def _parts(self, parts: Parts) -> Parts:
        return parts

    roles = clause = expressions = arguments = subscripts = rows = states = keyword = drawn = _parts

    def _spliced(self, parts: Parts) -> Parts:
        return [item for part in parts for item in (part if isinstance(part, list) else [part])]

    statements = items = given = _spliced

    # Statements

    def model(self, parts: Parts) -> tuple[syntax.Statement, ...]:
        return tuple(parts[0])

    def plate(self, parts: Parts) -> list[syntax.Statement]:
        """Only declarations and guides are repeated, so other statements move out of the plate."""
        word, index, size, body = parts
        inside = tuple(item for item in body if isinstance(item, _REPEATED))
        block = syntax.PlateBlock(_text(index), _shallow(size), inside, span=_over(word, size))
        return [block, *(item for item in body if not isinstance(item, _REPEATED))]

    def declared(self, parts: Parts) -> tuple[str, tuple[str, ...], Span]:
        indices = parts[1] if len(parts) > 1 else []
        for index in indices:
            if not isinstance(index, Name):
                hint = "write x[n], and choose between cases on the right: … if n == 0 else …"
                raise Fault(index, "a declaration's subscripts are the indices of its plates", hint)
        return _text(parts[0]), tuple(index.name for index in indices), _span(parts[0])

    def declaration(self, parts: Parts) -> list[syntax.Declare]:
        words = [token.value.text for token in parts[0]]
        names = [part for part in parts[1:] if isinstance(part, tuple)]
        clauses: dict[str, Expression] = {}
        for sign, expression in parts[1 + len(names) :]:
            if sign.value.text in clauses:
                hint = "start a new line for each statement, and compare with '=='"
                raise Fault(_span(sign), f"this declaration has a second '{sign.value.text}'", hint)
            clauses[sign.value.text] = _shallow(expression)
        name, _, span = names[0]
        if not words and "~" not in clauses:
            if "=" in clauses:
                hint = f"write 'const {name} = …' for a fixed value, or 'let {name} = …' for a computed one"
            elif ":" in clauses:
                hint = f"add '~ distribution', or write 'var {name} : …' if only factors govern it"
            else:
                hint = suggestion(name, STATEMENT_WORDS) or f"write '{name} ~ distribution' or 'query {name}'"
            raise Fault(span, f"'{name}' is given no distribution", hint)
        if "var" in words and "~" in clauses:
            raise Fault(span, "a 'var' has no distribution of its own", "remove the word 'var'")
        role = words[0] if words and words[0] != "var" else "latent"
        written = clauses.get(":"), clauses.get("~"), clauses.get("=")
        return [syntax.Declare(cast(Any, role), name, at, *written, span=span) for name, at, span in names]

    def definition(self, parts: Parts) -> syntax.Define:
        roles, name, written, body = parts
        if [token.value.text for token in roles] != ["let"]:
            hint = f"write 'let {_text(name)}(…) = …' for a function; an index goes in square brackets"
            raise Fault(_span(name), "only a let can have arguments", hint)
        parameters = tuple(item.name for item in written if isinstance(item, Name))
        if len(set(parameters)) < len(written):
            raise Fault(_span(name), "a function's arguments are different names", "write let f(x, y) = …")
        return syntax.Define(_text(name), parameters, _shallow(body), span=_span(name))

    def guide(self, parts: Parts) -> syntax.Guide:
        _, (name, indices, span), *distribution = parts
        return syntax.Guide(name, indices, *map(_shallow, distribution), span=span)

    def data_file(self, parts: Parts) -> syntax.DataFile:
        return syntax.DataFile(_text(parts[1]), span=_span(parts[1]))

    def data_values(self, parts: Parts) -> syntax.Statement:
        _, name, value = parts
        if not (isinstance(value, syntax.Index) and value.base == Name("columns")):
            return syntax.DataValues(_text(name), _shallow(value), span=_span(name))
        columns: list[str | tuple[str, str]] = []
        for column in value.indices:
            if isinstance(column, syntax.Slice) and column.start and column.stop:
                columns.append((str(state_of(column.start)), str(state_of(column.stop))))
            else:
                columns.append(str(state_of(column)))
        return syntax.DataColumns(_text(name), tuple(columns), span=_span(name))

    def draw(self, parts: Parts) -> syntax.Draw:
        targets, *ends = (tuple(part) for part in parts if isinstance(part, list))
        arrow = next((part for part in parts if type(part) is str), "")
        options = [part for part in parts if isinstance(part, syntax.DrawOption)]
        if not isinstance(parts[1], list):
            options.insert(0, syntax.DrawOption("hide", span=_span(parts[1])))
        if not (options or ends):
            hint = 'write draw w as "TeX", draw z at (1, 2), draw hide e, or draw x -> z dashed'
            raise Fault(_over(parts[0], targets[-1]), "this is no drawing instruction", hint)
        return syntax.Draw(targets, tuple(options), cast(Any, arrow), *ends, span=targets[0].span)

    def draw_target(self, parts: Parts) -> syntax.DrawTarget:
        offsets = map(_offset, parts[1] if len(parts) > 1 else ())
        return syntax.DrawTarget(_text(parts[0]), tuple(offsets), span=_span(parts[0]))

    def arrow(self, parts: Parts) -> str:
        return "".join(map(_text, parts))

    def draw_option(self, parts: Parts) -> syntax.DrawOption:
        word, span = _text(parts[0]), _span(parts[0])
        argument: Any = None
        if len(parts) == 2:
            argument = _text(parts[1]) if parts[1].type == "STRING" else self.number(parts[1:]).value
        elif len(parts) == 3:
            if not all(isinstance(place, Number) for place in parts[1:]):
                raise Fault(_over(*parts[1:]), "a column and a row are numbers", "write draw z at (1, 2.5)")
            argument = parts[1].value, parts[2].value
        known = [option for options in DRAW_OPTIONS.values() for option in options if option != "hide"]
        if word not in known:
            hint = suggestion(word, known) or 'try as "TeX", at (1, 2), dashed or red; or draw hide NAME'
            raise Fault(span, f"draw has no option '{word}'", hint)
        wanted, example = _DRAW_ARGUMENTS.get(word, (NoneType, f"{word} alone"))
        if not isinstance(argument, wanted) or (word in ("colour", "color") and not _HEX.fullmatch(argument)):
            raise Fault(span, f"'{word}' is not followed by what it needs", f"write {example}")
        return syntax.DrawOption(word, argument, span=span)

    # Queries

    def query_statement(self, parts: Parts) -> Any:
        return replace(parts[1], span=parts[1].span or _span(parts[0]))

    def asked(self, parts: Parts) -> Query:
        return _query(_text(parts[0]), parts[1], parts[2], _span(parts[0]))

    def bare(self, parts: Parts) -> Query:
        items = self._spliced(parts[:-1])
        return _query("P", items, parts[-1], _span(items[0]) if items else cast(Span, None))

    def condition(self, parts: Parts) -> Given:
        return Given("condition", _shallow(parts[0]), span=parts[0].span)

    def valued(self, parts: Parts) -> Given:
        return Given("value", _shallow(parts[0]), _shallow(parts[1]), span=_over(*parts))

    def weighted(self, parts: Parts) -> Given:
        return replace(self.valued(parts), kind="likelihood")

    def intervention(self, parts: Parts) -> list[Given]:
        word, items = parts
        if not items or any(item.kind != "value" for item in items):
            raise Fault(_span(word), "do(…) sets variables to values", "write do(b = on)")
        return [replace(item, kind="do") for item in items]

    def everything(self, parts: Parts) -> Given:
        return _EVERYTHING

    # Expressions

    def value(self, parts: Parts) -> Expression:
        return _shallow(parts[0])

    def conditional(self, parts: Parts) -> Expression:
        then, test, otherwise = parts
        return syntax.Conditional(test, then, otherwise, span=_over(then, otherwise))

    def operation(self, parts: Parts) -> Expression:
        operators = tuple(token.value.text for token in parts[1::2])
        return syntax.Operation(tuple(parts[::2]), operators, span=_over(parts[0], parts[-1]))

    disjunction = conjunction = sum = product = operation

    def exclusion(self, parts: Parts) -> Expression:
        membership = self.operation([parts[0], *parts[2:]])
        return syntax.Unary("not", membership, span=membership.span)

    def unary(self, parts: Parts) -> Expression:
        operator, operand, span = parts[0].value.text, parts[1], _over(*parts)
        if operator == "+":
            return cast(Expression, operand)
        if operator == "-" and isinstance(operand, Number):
            return Number(-operand.value, span=span)
        return syntax.Unary(operator, operand, span=span)

    def name(self, parts: Parts) -> Expression:
        return Name(_text(parts[0]), span=_span(parts[0]))

    def number(self, parts: Parts) -> Number:
        text, span = parts[0].value.text, _span(parts[0])
        if math.isinf(value := float(text)):
            raise Fault(span, "this number is too large", "the largest is about 1.8e308")
        return Number(int(text.lstrip("0") or 0) if text.isdigit() and value < 2**63 else value, span=span)

    def numbers(self, parts: Parts) -> Expression:
        return Numbers(parts[0].value.numbers, span=_span(parts[0]))

    def text(self, parts: Parts) -> Expression:
        return Text(_text(parts[0]), span=_span(parts[0]))

    def missing(self, parts: Parts) -> Expression:
        return syntax.Missing(span=_span(parts[0]))

    def group(self, parts: Parts) -> Any:
        return replace(parts[1], span=_over(parts[0], parts[2]))

    def list_of(self, parts: Parts) -> Expression:
        items, span = parts[1], _over(parts[0], parts[2])
        if all(isinstance(item, Number | syntax.Missing) for item in items):
            return Numbers(np.array([getattr(item, "value", math.nan) for item in items]), span=span)
        shapes = {item.values.shape if isinstance(item, Numbers) else None for item in items}
        if None not in shapes and len(shapes) == 1 and items[0].values.ndim < limits.axes:
            return Numbers(np.stack([item.values for item in items]), span=span)
        return syntax.ListOf(tuple(items), span=span)

    def state_set(self, parts: Parts) -> Expression:
        return syntax.StateSet(tuple(map(state_of, parts[1])), span=_over(parts[0], parts[2]))

    def call(self, parts: Parts) -> Expression:
        arguments: list[Expression] = []
        keywords: list[tuple[str, Expression]] = []
        for argument in parts[2]:
            if isinstance(argument, list):
                keywords.append((_text(argument[0]), argument[1]))
            elif keywords:
                raise Fault(
                    argument, "an unnamed argument follows a named one", "name it, or move it forward"
                )
            else:
                arguments.append(argument)
        return syntax.Call(_text(parts[0]), tuple(arguments), tuple(keywords), span=_over(parts[0], parts[3]))

    def index(self, parts: Parts) -> Expression:
        return syntax.Index(parts[0], tuple(parts[-2]), span=_over(parts[0], parts[-1]))

    def slice(self, parts: Parts) -> Expression:
        start, stop = (end if isinstance(end, Expression) else None for end in (parts[0], parts[-1]))
        return syntax.Slice(start, stop, span=_over(parts[0], parts[-1]))

    def switch(self, parts: Parts) -> Expression:
        if not parts[1]:
            raise Fault(_span(parts[0]), "this switch has nothing to switch on", "write switch a, b { … }")
        return syntax.Switch(tuple(parts[1]), tuple(parts[3]), span=_over(parts[0], parts[-1]))

    def row(self, parts: Parts) -> syntax.SwitchRow:
        written, result = parts
        blank = [
            isinstance(p, Name) and p.name == "_" and _span(p).end - _span(p).start == 1 for p in written
        ]
        patterns = tuple(None if wild else pattern for pattern, wild in zip(written, blank, strict=True))
        return syntax.SwitchRow(patterns, result, span=_over(written[0], result))

    def state(self, parts: Parts) -> Expression:
        if len(parts) == 2:
            return self.unary([parts[0], self.number(parts[1:])])
        return {"NAME": self.name, "STRING": self.text, "NUMBER": self.number}[parts[0].value.kind](parts)
