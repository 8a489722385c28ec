"""The Bayesian Interchange Format, in the dialects of JavaBayes, bnlearn and aGrUM."""

from __future__ import annotations

import math
import re
from functools import cache
from itertools import product

import numpy as np

from plates.formats import writing, xmlbif
from plates.formats.builder import NetworkBuilder, TableBuilder, quoted
from plates.formats.cursors import TextCursor
from plates.formats.network import PlainNetwork
from plates.runtime.arrays import Array, Shape

_STRING = r'"[^"\n]*"'
_BLOCK = re.compile(r"(?:network|variable|probability)\b", re.IGNORECASE)
_NAME = re.compile(rf'{_STRING}|(?:[^\s,;{{}}|"/]|/(?![/*]))++')
_TITLE = re.compile(rf'(?:{_STRING}|[^{{"\n/]|/(?![/*]))*+')
_PROPERTY = re.compile(rf"property\b(?:{_STRING}|[^;])*+;", re.IGNORECASE)
_TYPE = re.compile(r"type\s+discrete\s*(?:\[\s*([0-9]{1,9})\s*\])?", re.IGNORECASE)
_ENTRY = re.compile(r"\(|table\b|default\b", re.IGNORECASE)
_LISTED = re.compile(r'"([^"\n]*)"|([^\s,"]+)')
# The usual spelling of a variable and of a table's heading, which one match can take.
_PLAIN = r"[\w.-]++"
_PLAIN_VARIABLE = re.compile(
    rf'variable\s+({_PLAIN})\s*\{{\s*type discrete\s*\[\s*([0-9]{{1,9}})\s*\]\s*\{{([^"/}}]*)\}};\s*\}}'
)
_PLAIN_HEADING = re.compile(rf"probability\s*\(\s*({_PLAIN})\s*(?:\|([\w\s,.-]*))?\)\s*\{{")
_BARE = re.compile(r"[A-Za-z0-9_.-]+")


def read(text: str, name: str) -> PlainNetwork:
    if re.match(r"\s*<", text):  # Weka gives XMLBIF this suffix
        return xmlbif.read(text, name)
    return _Reader(text, name).network()


class _Reader:
    def __init__(self, text: str, name: str) -> None:
        comment = r"//[^\n]*|/\*(?s:.*?)(?:\*/|\Z)"
        self._cursor = TextCursor(text, name, comment_mark="/", comment=comment, string=_STRING)
        self._origin = self._cursor.origin
        self._builder = NetworkBuilder(self._origin)
        self._row_numbers = cache(_row_numbers)
        self._plain_rows = cache(self._read_plain_rows)  # large networks repeat their tables

    def network(self) -> PlainNetwork:
        cursor = self._cursor
        early = []  # tables that come before one of their variables
        while not cursor.finished:
            place = cursor.position
            if scope := self._block(place):
                if all(map(self._builder.positions.__contains__, scope)):
                    self._probability(place, scope)
                else:
                    early.append((place, scope, cursor.position))
                    cursor.until("}")
        for place, scope, body in early:
            cursor.move_to(body)
            self._probability(place, scope)
        return self._builder.finish(0)

    def _block(self, place: int) -> list[str] | None:
        """Reads a whole block, or of a table only the heading, whose variables it returns."""
        cursor = self._cursor
        if plain := cursor.take(_PLAIN_HEADING):
            return [plain[1], *_names(plain[2] or "")]
        if plain := cursor.take(_PLAIN_VARIABLE):
            self._variable(place, *plain.groups())
        elif not cursor.take_symbol(";"):
            block = cursor.need(_BLOCK, "'network', 'variable' or 'probability'")[0].lower()
            if block == "probability":
                return self._scope()
            if block == "variable":
                self._variable(place, *self._declaration())
            else:
                cursor.take(_TITLE)
                cursor.need_symbol("{")
                self._close()
        return None

    def _skip_properties(self) -> None:
        while self._cursor.take(_PROPERTY):
            pass

    def _close(self) -> None:
        self._skip_properties()
        self._cursor.need_symbol("}")

    def _declaration(self) -> tuple[str, str | None, str]:
        """A variable's name, its stated number of states and their list."""
        cursor = self._cursor
        name = cursor.need(_NAME, "the variable's name")[0].strip('"')
        cursor.need_symbol("{")
        self._skip_properties()
        count = cursor.need(_TYPE, f"'type discrete' for {quoted(name)}")[1]
        cursor.need_symbol("{")
        listed = cursor.until("}")
        cursor.take_symbol(";")
        self._close()
        return name, count, listed

    def _variable(self, place: int, name: str, count: str | None, listed: str) -> None:
        states = _names(listed, int(count or 0))
        if count and len(states) != int(count):
            raise self._origin.error(place, f"{quoted(name)} declares {count} states and lists {len(states)}")
        self._builder.variable(place, name, states)

    def _scope(self) -> list[str]:
        """The child and then its parents, from `( C | A, B ) {` or `( "C" "A" "B" ) {`."""
        cursor = self._cursor
        place = cursor.position
        cursor.need_symbol("(")
        header = cursor.until(")")
        scope = _names(
            re.sub(rf"({_STRING})|\|", r"\1 ", header) if '"' in header else header.replace("|", " ")
        )
        if not scope or ('"' not in header and "|" in header and len(_names(header.partition("|")[0])) != 1):
            raise self._origin.error(
                place, "a table must be of one variable, as in 'probability ( C | A, B )'"
            )
        cursor.need_symbol("{")
        return scope

    def _probability(self, place: int, scope: list[str]) -> None:
        child, *parents = scope
        shape = self._builder.reserve(place, child, parents)
        values = self._plain_table(parents, shape)
        if values is None:
            values = self._entries(TableBuilder(self._builder, child, parents, shape), len(parents)).finish(
                place
            )
        self._builder.table(place, child, parents, values)

    def _entries(self, rows: TableBuilder, parent_count: int) -> TableBuilder:
        cursor = self._cursor
        self._skip_properties()
        while not cursor.take_symbol("}"):
            place = cursor.position
            entry = cursor.need(_ENTRY, "a row, 'table', 'default' or '}'")[0].lower()
            labels = _names(cursor.until(")"), parent_count) if entry == "(" else []
            numbers = self._origin.numbers(place, cursor.until(";"))
            if entry == "table":
                rows.add_all(place, numbers, child_first=True)
            elif entry == "default":
                rows.add_default(place, numbers)
            else:
                rows.add(place, labels, numbers)
            self._skip_properties()
        return rows

    def _plain_table(self, parents: list[str], shape: Shape) -> Array | None:
        """Reads in bulk a block that holds each row once and nothing else; leaves any other to `_entries`."""
        cursor = self._cursor
        end = cursor.text.find("}", cursor.position)
        body = cursor.text[cursor.position : max(end, 0)]
        if '"' in body or ("/" in body and ("//" in body or "/*" in body)):
            return None
        states = tuple([tuple(self._builder.positions[parent]) for parent in parents])
        values = self._plain_rows(body, states, shape)
        if values is not None:
            cursor.move_to(end + 1)
        return values

    def _read_plain_rows(self, body: str, states: tuple[tuple[str, ...], ...], shape: Shape) -> Array | None:
        if not states:
            row = _rectangle([body.removeprefix("table ")], shape[0]) if body.startswith("table ") else None
            return None if row is None else row[0]
        pieces = body.replace(")", "(").split("(")
        count = math.prod(shape[:-1])
        if pieces[0] or len(pieces) != 2 * count + 1:
            return None
        texts = pieces[2::2]
        distinct = dict(zip(dict.fromkeys(texts), range(count), strict=False))
        numbers = _rectangle(list(distinct), shape[-1])
        order = self._row_numbers(";".join(pieces[1::2]), states)
        if numbers is None or order is None:
            return None
        if len(distinct) < count:
            numbers = numbers.take(list(map(distinct.__getitem__, texts)), 0)
        return numbers.take(order, 0).reshape(shape)


def _rectangle(rows: list[str], width: int) -> Array | None:
    """The numbers of rows that each hold `width` of them and then a semicolon."""
    words = " ".join(rows).replace(",", " ").replace(";", " ; ").split()
    if len(words) != len(rows) * (width + 1) or words[width :: width + 1].count(";") != len(rows):
        return None
    del words[width :: width + 1]
    try:
        return np.array(words, dtype=float).reshape(-1, width)
    except ValueError:
        return None


def _row_numbers(labels: str, states: tuple[tuple[str, ...], ...]) -> Array | None:
    """Where each row was written, if the labels (separated by semicolons) name every row."""
    separator = ", " if ", " in labels else "," if "," in labels else " "
    written = {label.strip(): number for number, label in enumerate(labels.split(";"))}
    order = list(map(written.get, map(separator.join, product(*states))))
    return np.array(order) if set(order) == set(range(len(order))) else None


def _names(text: str, expected: int = 0) -> list[str]:
    """A list whose commas are optional. Unquoted names hold spaces if only that gives the expected count."""
    if '"' in text:
        return [inside or bare for inside, bare in _LISTED.findall(text)]
    words = text.replace(",", " ").split()
    if len(words) > expected and text.count(",") == expected - 1:
        return [part.strip() for part in text.split(",")]
    return words


def write(network: PlainNetwork) -> str:
    tables = writing.conditional_tables(network, "BIF")
    writing.refuse_names(network, re.compile('"'), "BIF cannot hold a double quote")
    states = {name: [_spelt(str(state)) for state in own] for name, own in network.variables.items()}
    lines = ["network unknown {", "}"]
    for name, own in states.items():
        lines += [
            f"variable {_spelt(name)} {{",
            f"  type discrete [ {len(own)} ] {{ {', '.join(own)} }};",
            "}",
        ]
    for name, table in tables.items():
        given = " | " + ", ".join(map(_spelt, table.parents)) if table.parents else ""
        labels = product(*(states[parent] for parent in table.parents))
        lines.append(f"probability ( {_spelt(name)}{given} ) {{")
        for label, row in zip(labels, writing.number_rows(table.values, ", "), strict=True):
            lines.append(f"  ({', '.join(label)}) {row};" if label else f"  table {row};")
        lines.append("}")
    return "\n".join(lines) + "\n"


def _spelt(name: str) -> str:
    return name if _BARE.fullmatch(name) else f'"{name}"'
