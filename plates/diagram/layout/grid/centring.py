"""Centre nodes on their neighbours where the grid has no cell between them."""

from __future__ import annotations

from collections.abc import Sequence

from plates.diagram.figure.figure import Figure
from plates.diagram.scene import NodeBody
from plates.runtime.arrays import Array


def centred(figure: Figure, cells: Array, bodies: Sequence[NodeBody]) -> list[NodeBody]:
    """Slide each row that no plate reaches and that joins the rest in one fan. Failing rows, columns.

    Nothing else shares such a row, so sliding it cannot make shapes overlap.
    """
    neighbours, moved = figure.neighbours, list(bodies)
    for axis in {None: (1, 0), "down": (1,), "right": (0,)}[figure.direction]:
        lines, places, along = cells[axis].tolist(), cells[1 - axis].tolist(), 1 if axis else 1j
        spans = [[lines[node] for node in plate.members] for plate in figure.plates]
        for line in sorted(set(lines)):
            row = [node for node, own in enumerate(lines) if own == line]
            tied = any(figure.nodes[node].pin or figure.nodes[node].steps for node in row)
            tied |= any(0 < abs(own - line) < 1 for own in lines)
            if tied or any(min(span) <= line <= max(span) for span in spans):
                continue
            hinges = [node for node in row if any(lines[other] != line for other in neighbours[node])]
            others = sorted({other for node in hinges for other in neighbours[node] if lines[other] != line})
            opens = len(hinges) == 1 and len(others) > 1 and len({lines[other] for other in others}) == 1
            alike = len(hinges) > 1 and all(neighbours[node] == neighbours[hinges[0]] for node in hinges)
            closes = figure.direction is not None and alike and len({lines[o] for o in others}) == len(others)
            others = [min(others, key=lines.__getitem__)] if closes else others  # later rows follow
            if (opens or closes) and abs(_middle(places, others) - _middle(places, hinges)) < 1:
                coordinates = [(body.box.centre / along).real for body in moved]
                offset = _middle(coordinates, others) - _middle(coordinates, hinges)
                for node in row:
                    moved[node] = moved[node].moved(offset * along)
        if moved != list(bodies):
            break
    return moved


def _middle(coordinates: Sequence[float], nodes: Sequence[int]) -> float:
    own = [coordinates[node] for node in nodes]
    return (min(own) + max(own)) / 2
