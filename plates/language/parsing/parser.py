"""Text to syntax tree."""

from __future__ import annotations

import os
import re
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING, Any, cast

from plates.language.diagnostics import (
    MOST_REPORTED,
    Diagnostic,
    Fault,
    InvalidModel,
    InvalidQuery,
    suggestion,
)
from plates.language.parsing.builder import TreeBuilder
from plates.language.parsing.plain_queries import parse_plain_query
from plates.language.parsing.plain_tables import plain_tables
from plates.language.parsing.scanner import Lexeme, Scanner, unclosed
from plates.language.syntax import Document, Expression, Query, Source, Span, Statement
from plates.language.words import RESERVED, STATEMENT_WORDS

if TYPE_CHECKING:
    from lark import Lark

_STATEMENT_START = rf"(?m)^[^\S\n]*+(?:(?:{'|'.join(sorted(STATEMENT_WORDS))})[ \t]+[\w`\"]|[\w`][^\n~#(]*+~)"


def parse_statements(text: str, name: str = "<model>") -> tuple[Statement, ...]:
    return parse_document(text, name).statements


def parse_document(text: str, name: str) -> Document:
    """A model's text and its statements. After a syntax error it reads on, to report the later ones."""
    source = _source(text, name)
    found: list[Diagnostic] = []
    tables, offset = plain_tables(source)
    while len(found) < MOST_REPORTED:
        scanner = Scanner(source, "model", offset, resumed=bool(found))
        try:
            statements = (*tables, *(() if offset == len(source.text) else _parse(scanner, "model")))
        except Fault as fault:
            found.append(fault.diagnostic)
            place = fault.diagnostic.span.start if fault.diagnostic.span else scanner.offset
            line = source.text.rfind("\n", 0, scanner.offset) + 1
            following = re.compile(_STATEMENT_START).search(source.text, max(place + 1, line, offset + 1))
            if following:
                offset = following.start()
                continue
        if not found:
            return Document(source, statements)
        break
    raise InvalidModel(found)


def parse_query(text: str) -> Query:
    """One query; a bare `a` is `P(a)`."""
    source = _source(text, "<query>")
    try:
        return parse_plain_query(source) or cast(Query, _parse(Scanner(source, "query"), "query"))
    except Fault as fault:
        raise InvalidQuery([fault.diagnostic]) from None


def parse_expression(text: str) -> Expression:
    """One expression, such as a value given on the command line."""
    try:
        return cast(Expression, _parse(Scanner(_source(text, "<value>"), "value"), "value"))
    except Fault as fault:
        raise InvalidModel([fault.diagnostic]) from None


def is_incomplete(text: str) -> bool:
    """Whether more lines must follow: a bracket is open, an operator dangles, or an `if` lacks its `else`."""
    scanner = Scanner(_source(text, "<input>"), "model")
    try:
        kinds = [lexeme.kind for lexeme in scanner]
    except Fault:
        return False
    return kinds != ["*"] and (scanner.unfinished or kinds.count("if") > kinds.count("else"))


def _source(text: str, name: str) -> Source:
    return Source(name, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))


@cache
def _parser() -> tuple[Lark, dict[str, str]]:
    """The parser, and lark's name for each terminal that the grammar quotes."""
    from lark import Lark

    grammar = resources.files("plates_grammar").joinpath("plate.lark").read_text(encoding="utf-8")
    starts = ["model", "query", "value"]
    parser = Lark(
        grammar, parser="lalr", lexer="basic", start=starts, transformer=TreeBuilder(), cache=_tables_file()
    )
    return parser, {terminal.pattern.value: terminal.name for terminal in parser.terminals}


def _tables_file() -> str | bool:
    """Lark keeps its tables beside this module's bytecode, which only those who may change the code can write."""
    bytecode = __spec__.cached
    return f"{bytecode}.lark" if bytecode and os.path.isdir(os.path.dirname(bytecode)) else False


def _parse(scanner: Scanner, start: str) -> Any:
    from lark import Token, UnexpectedToken

    parser, terminals = _parser()
    state = parser.parse_interactive("", start=start)
    seen: list[Lexeme] = []
    try:
        for lexeme in scanner:
            seen.append(lexeme)
            token = Token(terminals.get(lexeme.kind, lexeme.kind), lexeme.text)
            token.value = lexeme
            state.feed_token(token)
        end = seen[-1].span.end if seen else 0
        seen.append(Lexeme("$END", "", Span(scanner.source, end, end)))
        return state.feed_token(Token("$END", ""))
    except UnexpectedToken as error:
        expected = error.expected
        kinds = {name: text for text, name in terminals.items()}
        raise _explain(seen, {kinds.get(name, name) for name in expected}, scanner) from None


def _explain(seen: list[Lexeme], expected: set[str], scanner: Scanner) -> Fault:
    """The likeliest cause of the last lexeme's being out of place."""
    found, previous = seen[-1], seen[max(len(seen) - 2, 0)]
    brackets = [bracket for bracket in scanner.open if bracket is not found]
    text = scanner.source.text
    line = text.rfind("\n", 0, found.span.start) + 1
    new_statement = line > previous.span.start and re.compile(_STATEMENT_START).match(text, line)
    if brackets and (found.kind == "$END" or new_statement):
        return unclosed(brackets[-1])
    ended = {"$END": "the end of the text", "_END": "the end of the statement"}
    shown = ended.get(found.kind, f"'{found.text[:40]}'")
    if len(seen) == 1 and found.kind == "$END":
        return Fault(
            found.span, "nothing is written here", "a query looks like P(a | b = yes), and a value like 3"
        )
    starts_value = found.kind in ("NAME", "NUMBER", "NUMBERS", "STRING")
    starts_statement = len(seen) == 2 or (len(seen) > 2 and seen[-3].kind in ("_END", "{"))
    if found.kind in RESERVED and "NAME" in expected:
        hint = f"as a name it goes in backticks: `{found.text}`"
        if found.kind in ("if", "switch"):
            hint = "a choice is written 'x ~ A if condition else B'; " + hint
        return Fault(found.span, f"the reserved word {shown} cannot stand here", hint)
    if previous.kind == "NAME" and starts_statement and starts_value and "~" in expected:
        loop = "write 'plate n in N { … }'" if previous.text == "for" else None
        hint = loop or suggestion(previous.text, STATEMENT_WORDS) or "a name with spaces goes in `backticks`"
        return Fault(previous.span, f"no statement starts with '{previous.text}'", hint)
    if "(" in expected and "NUMBER" in expected:
        return Fault(
            found.span, f"expected a value, but found {shown}", f"complete what '{previous.text}' began"
        )
    if found.kind == "=":
        joined = any(lexeme.kind == "and" for lexeme in seen[-3:])
        hint = "compare with '==', or separate evidence with commas" if joined else "compare with '=='"
        return Fault(found.span, "'=' cannot stand here", hint)
    if found.kind == "COMPARE" and "and" in expected:
        return Fault(found.span, "comparisons cannot be chained", "write a < b and b < c")
    if found.kind == "|":
        return Fault(found.span, "'|' cannot stand here", "a query has one bar; for 'either', write 'or'")
    if starts_value and previous.kind == "NAME" and (meant := suggestion(previous.text, ["switch"])):
        return Fault(previous.span, f"unexpected {shown} after '{previous.text}'", meant)
    if starts_value and previous.kind in ("NAME", "NUMBER", "NUMBERS", "STRING", ")", "]", "}"):
        inside = brackets and brackets[-1].kind != "{"
        hint = "add a comma or an operator" if inside else "add a comma, an operator or a line break"
        return Fault(found.span, f"unexpected {shown}", f"{hint} before it")
    if "else" in expected and "if" not in expected:
        return Fault(found.span, f"expected 'else', but found {shown}", "write a if condition else b")
    words = {"NAME": "a name", "STRING": "a string", "NUMBER": "a number", "_END": "a new line"}
    wanted = [words.get(kind, f"'{kind}'") for kind in (*words, "in", "->", *"~:={,)]}") if kind in expected]
    hint = f"expected {' or '.join(wanted)}" if 0 < len(wanted) <= 4 else "look for a missing or extra symbol"
    return Fault(found.span, f"did not expect {shown}", hint)
