"""Hugin's NET language. Names that are not Hugin identifiers travel in an attribute of their node."""

from __future__ import annotations

import re
from itertools import pairwise

import numpy as np

from plates.formats import writing
from plates.formats.builder import NetworkBuilder, are_distributions, are_weights, quoted
from plates.formats.cursors import TextCursor
from plates.formats.network import NetworkTable, PlainNetwork
from plates.runtime.arrays import Array
from plates.runtime.frozen import frozen

_NAME = "plates_name"
_STRING = r'"(?:[^"\\]|\\.)*+"'
_KEYWORDS = ("net", "node", "decision", "utility", "function", "potential", "discrete", "continuous", "class")
_BLOCK = re.compile(r"(?:(discrete|continuous)\s+)?(net|node|decision|utility|function|potential)\b")
_WORD = re.compile(r'[^\s(){}|=;"%]+')
_ITEM = re.compile(rf'{_STRING}|[^\s(),"]+')
_ESCAPE = re.compile(r'\\(["\\])')


@frozen
class _Section:
    place: int
    kind: str
    subject: str  # a node's identifier, or what stands in a potential's brackets
    attributes: dict[str, tuple[int, str]]  # the place and text of each value

    def items(self, attribute: str) -> list[str]:
        """The strings and numbers of a value, whatever brackets group them."""
        items = _ITEM.findall(self.attributes[attribute][1]) if attribute in self.attributes else []
        return [_ESCAPE.sub(r"\1", item[1:-1]) if item.startswith('"') else item for item in items]


def read(text: str, name: str) -> PlainNetwork:
    cursor = TextCursor(text, name, comment_mark="%", comment=r"%[^\n]*", string=_STRING)
    blocks = []
    while not cursor.finished:
        blocks.append(_block(cursor))
    if others := [block for block in blocks if block.kind not in ("net", "node", "potential")]:
        raise cursor.origin.unsupported(others[0].place, ((block.kind, block.subject) for block in others))
    builder = NetworkBuilder(cursor.origin)
    names = {}
    for block in blocks:
        if block.kind == "node":
            names[block.subject] = "".join(block.items(_NAME)) or block.subject
            builder.variable(block.place, names[block.subject], _states(block))
            builder.looks(names[block.subject], "".join(block.items("label")), block.items("position"))
    for block in blocks:
        if block.kind == "potential":
            children, _, given = block.subject.replace(",", " ").partition("|")
            if len(children.split()) != 1:
                message = "a potential must be of one node, as in 'potential (C | A B)'"
                raise cursor.origin.error(block.place, message)
            child, *parents = (names.get(node, node) for node in (children.strip(), *given.split()))
            builder.table(block.place, child, parents, _probabilities(builder, block, child, parents))
    return builder.finish(0)


def _block(cursor: TextCursor) -> _Section:
    place = cursor.position
    qualifier, kind = cursor.need(_BLOCK, "'net', 'node' or 'potential'").groups()
    subject = ""
    if kind == "potential":
        cursor.need_symbol("(")
        subject = cursor.until(")")
    elif kind != "net":
        subject = cursor.need(_WORD, "the node's name")[0]
    cursor.need_symbol("{")
    attributes = {}
    while not cursor.take_symbol("}"):
        start = cursor.position
        attribute = cursor.need(_WORD, "an attribute or '}'")[0]
        if attribute in ("data", "states") and attribute in attributes:
            raise cursor.origin.error(start, f"{quoted(attribute)} is given twice")
        cursor.need_symbol("=")
        attributes[attribute] = start, cursor.until(";")
        if attribute == "states" and "=" in re.sub(_STRING, "", attributes[attribute][1]):
            raise cursor.origin.error(start, "expected ';' after the states")
    return _Section(place, qualifier if qualifier == "continuous" else kind, subject, attributes)


def _states(node: _Section) -> list[str]:
    """Hugin leaves the labels of numbered and interval nodes blank."""
    labels, values = node.items("states"), node.items("state_values")
    if any(labels):
        return labels
    if node.items("subtype") == ["interval"]:
        return [f"{low} - {high}" for low, high in pairwise(values)]
    return values or [str(position) for position in range(len(labels))]


def _probabilities(builder: NetworkBuilder, potential: _Section, child: str, parents: list[str]) -> Array:
    """Rows are weights, and absent data means equal ones."""
    shape = builder.reserve(potential.place, child, parents)
    if "data" not in potential.attributes:
        if potential.items("model_data"):
            message = f"{quoted(child)} is given by expressions; have Hugin save its table too"
            raise builder.origin.error(potential.place, message)
        if not potential.attributes.keys() <= {"model_data", "model_nodes", "experience", "fading"}:
            raise builder.origin.error(potential.place, f"the potential of {quoted(child)} has no 'data'")
        return np.full(shape, 1 / shape[-1])
    place, text = potential.attributes["data"]
    numbers = builder.origin.numbers(place, text.replace("(", " ").replace(")", " "))
    weights = builder.shaped(place, child, numbers, shape)
    if are_distributions(weights) or not are_weights(weights):
        return weights
    with np.errstate(over="ignore"):
        sums = weights.sum(axis=-1, keepdims=True)
    return np.asarray(weights / np.where(sums > 0, sums, 1))


def write(network: PlainNetwork) -> str:
    tables = writing.conditional_tables(network, "NET")
    nodes = writing.identifiers(list(tables), _KEYWORDS)
    lines = ["net", "{", "}"]
    for name, states in network.variables.items():
        labels = " ".join(_string(str(state)) for state in states)
        lines += [f"node {nodes[name]}", "{", f"  label = {_string(writing.caption(network, name))};"]
        lines += (
            ["  position = ({} {});".format(*network.positions[name])] if name in network.positions else []
        )
        lines.append(f"  states = ( {labels} );")
        lines += ["}"] if nodes[name] == name else [f"  {_NAME} = {_string(name)};", "}"]
    for name, table in tables.items():
        given = " | " + " ".join(nodes[parent] for parent in table.parents) if table.parents else ""
        lines += [f"potential ( {nodes[name]}{given} )", "{", f"  data = {_nested(table)};", "}"]
    return "\n".join(lines) + "\n"


def _string(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _nested(table: NetworkTable) -> str:
    groups = [f"({row})" for row in writing.number_rows(table.values)]
    for size in reversed(table.values.shape[:-1]):
        groups = ["(" + "\n    ".join(groups[at : at + size]) + ")" for at in range(0, len(groups), size)]
    return groups[0]
