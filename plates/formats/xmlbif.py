"""XMLBIF 0.2 and 0.3, which order their tables differently and are told apart by their elements."""

from __future__ import annotations

import re
from html import escape

from plates.formats import markup, writing
from plates.formats.builder import NetworkBuilder, TableBuilder
from plates.formats.markup import Element
from plates.formats.network import PlainNetwork


def read(text: str, name: str) -> PlainNetwork:
    root, origin = markup.parse(text, name, "bif")
    network = root.only(origin, "network")
    builder = NetworkBuilder(origin)
    variables = [(element.only(origin, "name").text, element) for element in network.all("variable")]
    if others := [(name, element) for name, element in variables if _kind(element) != "chance"]:
        raise origin.unsupported(others[0][1].line, ((_kind(element), name) for name, element in others))
    for variable, element in variables:
        builder.variable(element.line, variable, element.texts("outcome", "value"))
    for element in network.all("definition", "probability"):
        _read_table(builder, element)
    return builder.finish(network.line)


def _kind(variable: Element) -> str:
    stated = [variable.attributes.get("type", "nature"), *variable.texts("type")]
    return next((kind for kind in map(str.lower, stated) if kind not in ("nature", "discrete")), "chance")


def _read_table(builder: NetworkBuilder, element: Element) -> None:
    origin = builder.origin
    child, parents = element.only(origin, "for").text, element.texts("given")
    rows = TableBuilder(builder, child, parents, builder.reserve(element.line, child, parents))
    for part in element.all("table", "entry", "default"):
        table = part if part.tag == "table" else part.only(origin, "table")
        numbers = origin.numbers(table.line, table.text)
        if part.tag == "table":
            rows.add_all(part.line, numbers, child_first=element.tag == "probability")
        elif part.tag == "entry":
            rows.add(part.line, part.texts("value"), numbers)
        else:
            rows.add_default(part.line, numbers)
    builder.table(element.line, child, parents, rows.finish(element.line))


def write(network: PlainNetwork) -> str:
    tables = writing.conditional_tables(network, "XMLBIF")
    writing.refuse_names(network, re.compile(r"\A\s|\s\Z"), "XMLBIF drops the space around a name")
    lines = [markup.DECLARATION, '<BIF VERSION="0.3">', "<NETWORK>", "<NAME>unknown</NAME>"]
    for name, states in network.variables.items():
        outcomes = (_line("OUTCOME", str(state)) for state in states)
        lines += ['<VARIABLE TYPE="nature">', _line("NAME", name), *outcomes, "</VARIABLE>"]
    for name, table in tables.items():
        given = (_line("GIVEN", parent) for parent in table.parents)
        numbers = _line("TABLE", " ".join(writing.number_rows(table.values)))
        lines += ["<DEFINITION>", _line("FOR", name), *given, numbers, "</DEFINITION>"]
    return "\n".join([*lines, "</NETWORK>", "</BIF>", ""])


def _line(tag: str, text: str) -> str:
    return f"  <{tag}>{escape(text, quote=False)}</{tag}>"
