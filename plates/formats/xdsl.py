"""GeNIe's XDSL. Names that are not GeNIe identifiers travel in properties of their node."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape

import numpy as np

from plates.formats import markup, writing
from plates.formats.builder import NetworkBuilder, are_distributions, quoted
from plates.formats.markup import Element
from plates.formats.network import PlainNetwork, Position, parents_first
from plates.runtime.arrays import Array, Shape

_NAME = "plates_name"
_STATE = "plates_state_"  # followed by the state's identifier
_LOOKS = '<interior color="e5f6f7" /><outline color="000080" /><font color="000000" name="Arial" size="8" />'


def read(text: str, name: str) -> PlainNetwork:
    root, origin = markup.parse(text, name, "smile")
    nodes = root.only(origin, "nodes").children
    if others := [node for node in nodes if node.tag not in ("cpt", "deterministic", "noisymax")]:
        raise origin.unsupported(others[0].line, ((node.tag, _identifier(node)) for node in others))
    for dynamic in root.all("dynamic"):
        if dynamic.children:
            raise origin.error(dynamic.line, "a dynamic network cannot be read; unroll it in GeNIe first")
    builder = NetworkBuilder(origin)
    names = {}
    layouts = [genie for part in root.all("extensions") for genie in part.all("genie")]
    tools = [genie.attributes.get("app", "") for genie in layouts]
    table = _agrum_table if any(tool.startswith("aGrUM") for tool in tools) else _table
    for node in nodes:
        spellings = {_identifier(entry): "".join(entry.pieces) for entry in node.all("property")}
        names[_identifier(node)] = variable = spellings.get(_NAME, _identifier(node))
        builder.variable(
            node.line, variable, [spellings.get(_STATE + state, state) for state in _states(node)]
        )
    for node in nodes:
        child = names[_identifier(node)]
        parents = [names.get(parent, parent) for parent in " ".join(node.texts("parents")).split()]
        shape = builder.reserve(node.line, child, parents)
        values = {"cpt": table, "deterministic": _deterministic, "noisymax": _noisy_max}[node.tag]
        builder.table(node.line, child, parents, values(builder, node, shape))
    for genie in layouts:
        _read_looks(builder, genie, names)
    return builder.finish(root.line)


def _read_looks(builder: NetworkBuilder, layout: Element, names: Mapping[str, str]) -> None:
    """A submodel has a canvas of its own, so its nodes keep only their captions."""
    nodes = [node for node in layout.all("node") if _identifier(node) in names]
    for number, node in enumerate(nodes):
        box = " ".join(node.texts("position"))
        filler = layout.attributes.get("app") == "plates" and box == _box(_in_rows(number))
        corners = [] if filler or layout.tag == "submodel" else box.split()
        builder.looks(names[_identifier(node)], "".join(node.texts("name")), corners)
    for submodel in layout.all("submodel"):
        _read_looks(builder, submodel, names)


def _in_rows(number: int) -> Position:
    """GeNIe needs a position for each node."""
    return 70 + 140 * (number % 8), 40 + 80 * (number // 8)


def _box(centre: Position) -> str:
    x, y = centre
    return f"{x - 50} {y - 20} {x + 50} {y + 20}"


def _identifier(element: Element) -> str:
    return element.attributes.get("id", "")


def _states(node: Element) -> list[str]:
    return [_identifier(state) for state in node.all("state")]


def _numbers(builder: NetworkBuilder, node: Element, tag: str, shape: Shape) -> Array:
    element = node.only(builder.origin, tag)
    numbers = builder.origin.numbers(element.line, element.text)
    return builder.shaped(element.line, _identifier(node), numbers, shape, f"<{tag}>")


def _table(builder: NetworkBuilder, node: Element, shape: Shape) -> Array:
    return _numbers(builder, node, "probabilities", shape)


def _agrum_table(builder: NetworkBuilder, node: Element, shape: Shape) -> Array:
    """aGrUM has the first parent change fastest, where GeNIe has the last."""
    *parents, child = range(len(shape))
    return _table(builder, node, (*shape[-2::-1], shape[-1])).transpose(*reversed(parents), child).copy()


def _deterministic(builder: NetworkBuilder, node: Element, shape: Shape) -> Array:
    element = node.only(builder.origin, "resultingstates")
    positions = {state: position for position, state in enumerate(_states(node))}
    try:
        results = np.array([positions[state] for state in element.text.split()])
    except KeyError as error:
        message = f"{quoted(_identifier(node))} has no state {quoted(error.args[0])}"
        raise builder.origin.error(element.line, message) from None
    results = builder.shaped(element.line, _identifier(node), results, shape[:-1], "<resultingstates>")
    return np.asarray(results[..., None] == np.arange(shape[-1]), dtype=float)


def _noisy_max(builder: NetworkBuilder, node: Element, shape: Shape) -> Array:
    """Each parent and the leak draw a state, and the earliest wins: so the tail sums multiply."""
    *sizes, states = shape
    draws = _numbers(builder, node, "parameters", (sum(sizes) + 1, states))
    if not are_distributions(draws):
        raise builder.origin.error(node.line, f"the parameters of {quoted(_identifier(node))} must sum to 1")
    stated = _numbers(builder, node, "strengths", (sum(sizes),)) if node.all("strengths") else None
    tails = np.cumsum(draws[:, ::-1], axis=1)[:, ::-1]
    tails = tails / tails[:, :1]
    joint, start = tails[-1], 0
    for size in sizes:
        strengths = np.arange(size) if stated is None else stated[start : start + size]
        if not np.array_equal(np.sort(strengths), np.arange(size)):
            message = f"the strengths of {quoted(_identifier(node))} must list each state of each parent once"
            raise builder.origin.error(node.line, message)
        joint = joint[..., None, :] * tails[start + np.argsort(strengths)]
        start += size
    values: Array = joint.copy()
    values[..., :-1] -= joint[..., 1:]
    return values


def write(network: PlainNetwork) -> str:
    tables = writing.conditional_tables(network, "XDSL")
    nodes = writing.identifiers(list(tables))
    lines = [markup.DECLARATION, '<smile version="1.0" id="Network" numsamples="10000">', "  <nodes>"]
    for table in parents_first(tables.values()) or ():
        name = table.scope[-1]
        states = writing.identifiers([str(state) for state in network.variables[name]])
        spellings = {_STATE + plain: state for state, plain in states.items() if plain != state}
        if nodes[name] != name:
            spellings[_NAME] = name
        body = [f'<state id="{plain}" />' for plain in states.values()]
        if table.parents:
            body.append(f"<parents>{' '.join(nodes[parent] for parent in table.parents)}</parents>")
        body.append(f"<probabilities>{' '.join(writing.number_rows(table.values))}</probabilities>")
        body += [f'<property id="{key}">{escape(text)}</property>' for key, text in spellings.items()]
        lines += [f'    <cpt id="{nodes[name]}">', *(f"      {line}" for line in body), "    </cpt>"]
    if not (network.positions or network.captions) and any(
        len(table.parents) > 1 for table in tables.values()
    ):
        # pyAgrum would take such a table's rows in the wrong order. Without the optional layout it refuses the file.
        return "\n".join([*lines, "  </nodes>", "</smile>", ""])
    lines += ["  </nodes>", "  <extensions>", '    <genie version="1.0" app="plates" name="Network">']
    for number, (name, node) in enumerate(nodes.items()):
        position = f"<position>{_box(network.positions.get(name) or _in_rows(number))}</position>"
        caption = escape(writing.caption(network, name))
        lines.append(f'      <node id="{node}"><name>{caption}</name>{_LOOKS}{position}</node>')
    return "\n".join([*lines, "    </genie>", "  </extensions>", "</smile>", ""])
