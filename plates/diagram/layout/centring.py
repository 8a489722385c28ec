"""Centre a node over its neighbours where the grid has no cell between them."""

from __future__ import annotations

from collections.abc import Sequence

from plates.arrays import Array
from plates.diagram.figure import Figure
from plates.diagram.scene import Body


def centred(figure: Figure, cells: Array, bodies: Sequence[Body]) -> list[Body]:
    """Slide each row that no plate reaches and that hangs on the rest by one node. Failing rows, columns.

    Nothing else shares such a row, so sliding it cannot make shapes overlap.
    """
    neighbours, moved = figure.neighbours(), list(bodies)
    for axis, along in ((1, 1 + 0j), (0, 1j)):
        lines, places = cells[axis].tolist(), cells[1 - axis].tolist()
        spans = [[lines[node] for node in plate.members] for plate in figure.plates]
        for line in sorted(set(lines)):
            row = [node for node, own in enumerate(lines) if own == line]
            hinges = [node for node in row if any(lines[other] != line for other in neighbours[node])]
            fixed = any(figure.nodes[node].pin or figure.nodes[node].steps for node in row) or any(
                min(s) <= line <= max(s) for s in spans
            )
            if fixed or len(hinges) != 1:
                continue
            others = [other for other in neighbours[hinges[0]] if lines[other] != line]
            first, last = min(others, key=places.__getitem__), max(others, key=places.__getitem__)
            between = abs(places[first] + places[last] - 2 * places[hinges[0]]) <= 1
            if between and len(others) > 1 and len({lines[other] for other in others}) == 1:
                offset = (moved[first].box.centre + moved[last].box.centre) / 2 - moved[hinges[0]].box.centre
                for node in row:
                    moved[node] = moved[node].moved((offset / along).real * along)
        if moved != list(bodies):
            break
    return moved
