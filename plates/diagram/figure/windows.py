"""Which plates are drawn as copies rather than rectangles, and which of their copies are shown."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from plates.data.bound import Bound
from plates.diagram.figure.figure import Axis, Direction
from plates.language.program import Program

if TYPE_CHECKING:
    import networkx as nx

_FAR = 10**6  # stands for an unknown size, and a chain's slices lie at half of it
_MOST_COPIES, _MOST_NODES = 12, 130  # that the unrolled view shows in full
_FEW = 3


@dataclass(frozen=True, slots=True)
class Window:
    """The copies that are drawn of one expanded plate."""

    shown: range  # at most: a ragged plate has fewer in places
    axis: Axis
    chain: bool
    slices: bool  # named t−1, t, t+1, rather than by position

    @property
    def middle(self) -> int:
        return self.shown[(len(self.shown) - 1) // 2] if self.shown else 0


def choose_windows(
    bound: Bound, graph: nx.Graph, unrolled: bool, direction: Direction | None
) -> dict[str, Window]:
    """Chains become slices. Unrolled, every plate shows its first copies. Outer plates come first."""
    program = bound.program
    chains = {plate for _, _, lags in graph.edges(data="lags") for plate, _ in lags}
    nests = list(dict.fromkeys(declaration.plates for declaration in program.declarations.values()))
    depth = {plate: max(n.index(plate) for n in nests if plate in n) for nest in nests for plate in nest}
    plates = sorted((plate for plate in depth if unrolled or plate in chains), key=depth.__getitem__)
    axes = _axes(plates, nests, chains, direction)
    if not unrolled:
        slices = range(_FAR // 2 - 1, _FAR // 2 + 2)
        return {plate: Window(slices, axes[plate], chain=True, slices=True) for plate in plates}
    windows = {}
    for plate in plates:
        length = longest(bound, plate)
        inner = (other for nest in nests if plate in nest for other in nest[nest.index(plate) + 1 :])
        holds_more = any(axes[other] == axes[plate] for other in inner)
        shown = length if length <= _MOST_COPIES else _FEW - holds_more
        windows[plate] = Window(range(shown), axes[plate], plate in chains, False)
    return _thinned(program, windows)


def longest(bound: Bound, plate: str) -> int:
    size = bound.program.plates[plate].size
    return size if isinstance(size, int) else int(np.max(bound.sizes.get(size, _FAR), initial=0))


def stand_in_sizes(bound: Bound, windows: Mapping[str, Window]) -> dict[str, int]:
    """For unknown sizes, and for those of slices, which lie far from both ends of their chain."""
    sizes = {bound.program.plates[plate].size: window for plate, window in windows.items()}
    return {
        size: _FAR
        for size, window in sizes.items()
        if isinstance(size, str) and (window.slices or size not in bound.sizes)
    }


def _axes(
    plates: list[str], nests: list[tuple[str, ...]], chains: set[str], direction: Direction | None
) -> dict[str, Axis]:
    """Time runs with the figure's direction and other copies across it. Grids run both ways."""
    along: Axis = 1 if direction == ("down" if chains else "right") else 0
    across: Axis = 0 if along else 1
    axes: dict[str, Axis] = {}
    for plate in reversed(plates):
        partners = [other for other in axes if any(plate in nest and other in nest for nest in nests)]
        tree = all(
            other not in chains and all(plate in nest for nest in nests if other in nest)
            for other in partners
        )
        has_own = any(nest[-1:] == (plate,) for nest in nests)
        turned = any(axes[other] == along for other in partners) and not (tree and has_own)
        axes[plate] = across if turned else along
    return axes


def _thinned(program: Program, windows: dict[str, Window]) -> dict[str, Window]:
    """With the longest windows shortened until the figure has a readable number of nodes."""
    nests = [declaration.plates for declaration in program.declarations.values() if declaration.plates]
    while sum(math.prod(len(windows[plate].shown) for plate in nest) for nest in nests) > _MOST_NODES:
        plate = max(windows, key=lambda plate: len(windows[plate].shown))
        if len(windows[plate].shown) < _FEW:
            break
        windows[plate] = replace(windows[plate], shown=windows[plate].shown[:-1])
    return windows
