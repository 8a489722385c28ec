"""DOT with every position fixed. Plates are rectangles behind the nodes, as clusters cannot overlap."""

from __future__ import annotations

from html import escape
from typing import cast

from plates.diagram.figure.math_labels import MathLabel, printable
from plates.diagram.geometry import Box, number
from plates.diagram.layout.by_graphviz import POINTS_PER_INCH
from plates.diagram.scene import Connector, NodeBody, Scene
from plates.diagram.strokes import ARROW_LENGTH, fill_of, shortened

_HEADS = {"arrow": "normal", "switch": "tee", "line": "none"}


def write_dot(scene: Scene) -> bytes:
    import graphviz

    graph = graphviz.Digraph(
        graph_attr={"layout": "nop2"},  # draw at the given positions
        node_attr={"fixedsize": "shape", "fontname": "Times-Roman", "fontsize": "14"},
        edge_attr={"arrowsize": "0.8"},
    )
    used: set[str] = set()

    def key_for(name: str) -> str:
        # A backslash cannot end a DOT name, and the graphviz package reads a colon as a port.
        key = printable(name).replace("\\", "∖").replace(":", "∶")
        while key in used:
            key += "'"
        used.add(key)
        return cast(str, graphviz.nohtml(key))

    keys = [key_for(body.node.name) for body in scene.bodies]
    for frame in scene.frames:
        graph.node(key_for(f"plate {frame.name}"), "", shape="box", **_place(scene, frame.box))
        label = f"<{_markup(frame.label.typeset.label)}>"
        centre = _point(scene, frame.label.box.centre)
        graph.node(key_for(f"size {frame.name}"), label, shape="plain", fixedsize="false", pos=centre)
    for body, key in zip(scene.bodies, keys, strict=True):
        graph.node(key, **_looks(body), **_place(scene, body.box))
    for connector in scene.connectors:
        edge = connector.edge
        looks = {"arrowhead": _HEADS[edge.kind], "style": edge.style, "pos": _spline(scene, connector)}
        graph.edge(keys[edge.source], keys[edge.target], **looks)
    return str(graph.source).encode()


def _point(scene: Scene, point: complex) -> str:
    return f"{number(point.real)},{number(scene.size.imag - point.imag)}"


def _spline(scene: Scene, connector: Connector) -> str:
    """The tip of any arrowhead, and then the line as cubic curves."""
    headless = connector.edge.kind == "line"
    head = ARROW_LENGTH / 2 if connector.edge.kind == "switch" else ARROW_LENGTH
    route = connector.route if headless else shortened(connector.route, head)
    points = list(route[0][1])
    for command, controls in route[1:]:
        points += controls if command == "C" else (points[-1], *controls, *controls)
    tip = "" if headless else f"e,{_point(scene, connector.route[-1][1][-1])} "
    return tip + " ".join(_point(scene, point) for point in points)


def _place(scene: Scene, box: Box) -> dict[str, str]:
    return {
        "pos": _point(scene, box.centre),
        "width": number(box.size.real / POINTS_PER_INCH, 3),
        "height": number(box.size.imag / POINTS_PER_INCH, 3),
    }


def _markup(label: MathLabel) -> str:
    def shown(text: str) -> str:
        return escape(text).replace("\\", "\\\\") or " "

    base = shown(str(label.base)) if label.wordy else f"<i>{shown(str(label.base))}</i>"
    subscript = "".join(map(str, label.subscript))
    return f"{base}<sub>{shown(subscript)}</sub>" if subscript else base


def _looks(body: NodeBody) -> dict[str, str]:
    node = body.node
    if node.role == "dots":
        return {"label": "⋮" if node.along else "⋯", "shape": "none"}
    looks = {
        "label": "",
        "shape": "ellipse" if body.shape == "ellipse" else "box",
        "style": "filled,rounded" if body.shape == "card" else "filled",
        "fillcolor": fill_of(body),
    }
    if node.role == "let":
        looks["peripheries"] = "2"
    if node.label:
        rows: dict[float, list[str]] = {}
        for remark in body.remarks:
            rows.setdefault(remark.origin.imag, []).append(_markup(remark.typeset.label))
        remarks = "".join(f'<br/><font point-size="10">{" ".join(row)}</font>' for row in rows.values())
        looks["xlabel" if body.caption else "label"] = f"<{_markup(node.label)}{remarks}>"
    return looks
