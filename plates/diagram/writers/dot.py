"""DOT with every position fixed. Plates are rectangles behind the nodes, as clusters cannot overlap."""

from __future__ import annotations

from html import escape
from typing import cast

from plates.diagram.figure.figure import Look
from plates.diagram.figure.math_labels import MathLabel, printable
from plates.diagram.geometry import Box, number
from plates.diagram.scene import POINTS_PER_INCH, Connector, NodeBody, PlacedText, Scene
from plates.diagram.strokes import ARROW_LENGTH, BLACK, CUT_COLOUR, cross, fill_of, shortened

_HEADS = {"arrow": "normal", "switch": "tee", "line": "none", "bidirected": "normal", "cut": "normal"}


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

    def write(name: str, text: PlacedText) -> None:
        label, centre = f"<{_markup(text.typeset.label)}>", _point(scene, text.box.centre)
        graph.node(key_for(name), label, shape="plain", fixedsize="false", pos=centre)

    for frame in scene.frames:
        looks = _stroke(frame.look) | _place(scene, frame.box)
        graph.node(key_for(f"plate {frame.name}"), "", shape="box", **looks)
        write(f"size {frame.name}", frame.label)
    for caption in scene.captions:
        write("caption", caption)
    for body, key in zip(scene.bodies, keys, strict=True):
        graph.node(key, **_looks(body), **_place(scene, body.box))
    for connector in scene.connectors:
        edge = connector.edge
        looks = {"arrowhead": _HEADS[edge.kind], **_stroke(edge.look), "pos": _spline(scene, connector)}
        if edge.kind == "bidirected":
            looks["dir"] = "both"
        if label := connector.label:
            looks |= {"label": f"<{_markup(label.typeset.label)}>", "lp": _point(scene, label.box.centre)}
        elif arms := cross(connector):
            middle = (arms[0][0][1][0] + arms[0][1][1][0]) / 2
            looks |= {"label": "×", "fontcolor": CUT_COLOUR, "lp": _point(scene, middle)}
        graph.edge(keys[edge.source], keys[edge.target], **looks)
    return str(graph.source).encode()


def _stroke(look: Look) -> dict[str, str]:
    return {"style": look.dash} | ({} if look.colour == BLACK else {"color": look.colour})


def _point(scene: Scene, point: complex) -> str:
    return f"{number(point.real)},{number(scene.size.imag - point.imag)}"


def _spline(scene: Scene, connector: Connector) -> str:
    """The tip of any arrowhead, and then the line as cubic curves."""
    headless, both = connector.edge.kind == "line", connector.edge.kind == "bidirected"
    head = ARROW_LENGTH / 2 if connector.edge.kind == "switch" else ARROW_LENGTH
    route = connector.route if headless else shortened(connector.route, head, both)
    points = list(route[0][1])
    for command, controls in route[1:]:
        points += controls if command == "C" else (points[-1], *controls, *controls)
    tip = "" if headless else f"e,{_point(scene, connector.route[-1][1][-1])} "
    tail = f"s,{_point(scene, connector.route[0][1][0])} " if both else ""
    return tail + tip + " ".join(_point(scene, point) for point in points)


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
    base += "".join(shown(str(run)) for run in label.after)
    return f"{base}<sub>{shown(subscript)}</sub>" if subscript else base


def _looks(body: NodeBody) -> dict[str, str]:
    node = body.node
    if node.role == "dots":
        return {"label": "⋮" if node.along else "⋯", "shape": "none"}
    looks = {
        "label": "",
        **_stroke(node.look),
        "shape": body.shape if body.shape in ("ellipse", "diamond") else "box",
        "style": f"{node.look.dash},filled" + (",rounded" if body.shape == "card" else ""),
        "fillcolor": fill_of(body),
    }
    if node.role == "let" and not node.small:
        looks["peripheries"] = "2"
    if node.label:
        rows: dict[float, list[str]] = {}
        for remark in body.remarks:
            rows.setdefault(remark.origin.imag, []).append(_markup(remark.typeset.label))
        remarks = "".join(f'<br/><font point-size="10">{" ".join(row)}</font>' for row in rows.values())
        looks["xlabel" if body.caption else "label"] = f"<{_markup(node.label)}{remarks}>"
    return looks
