"""DOT with every position fixed. Plates are rectangles behind the nodes, as clusters cannot overlap."""

from __future__ import annotations

from html import escape
from typing import cast

from plates.diagram.figure.labels import Label, printable
from plates.diagram.geometry import Box, number
from plates.diagram.layout.network import POINTS_PER_INCH
from plates.diagram.scene import Body, Link, Scene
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
        graph.node(
            key_for(f"size {frame.name}"),
            label,
            shape="plain",
            fixedsize="false",
            pos=_place(scene, frame.label.box)["pos"],
        )
    for body, key in zip(scene.bodies, keys, strict=True):
        graph.node(key, **_looks(body), **_place(scene, body.box))
    for link in scene.links:
        edge = link.edge
        looks = {"arrowhead": _HEADS[edge.kind], "style": edge.style, "pos": _spline(scene, link)}
        graph.edge(keys[edge.source], keys[edge.target], **looks)
    return str(graph.source).encode()


def _point(scene: Scene, point: complex) -> str:
    return f"{number(point.real)},{number(scene.size.imag - point.imag)}"


def _spline(scene: Scene, link: Link) -> str:
    """The tip of any arrowhead, and then the line as cubic curves."""
    headless = link.edge.kind == "line"
    route = (
        link.route if headless else shortened(link.route, ARROW_LENGTH / (1 + (link.edge.kind == "switch")))
    )
    points = list(route[0][1])
    for command, controls in route[1:]:
        points += controls if command == "C" else (points[-1], *controls, *controls)
    tip = "" if headless else f"e,{_point(scene, link.route[-1][1][-1])} "
    return tip + " ".join(_point(scene, point) for point in points)


def _place(scene: Scene, box: Box) -> dict[str, str]:
    return {
        "pos": _point(scene, box.centre),
        "width": number(box.size.real / POINTS_PER_INCH, 3),
        "height": number(box.size.imag / POINTS_PER_INCH, 3),
    }


def _markup(label: Label) -> str:
    def shown(text: str) -> str:
        return escape(text).replace("\\", "\\\\") or " "

    base = shown(str(label.base)) if label.wordy else f"<i>{shown(str(label.base))}</i>"
    subscript = "".join(map(str, label.subscript))
    return f"{base}<sub>{shown(subscript)}</sub>" if subscript else base


def _looks(body: Body) -> dict[str, str]:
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
