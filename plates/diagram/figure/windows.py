"""Which plates are drawn as copies rather than rectangles, and which of their copies are shown."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from plates.data.bound import Bound
from plates.diagram.figure.figure import Axis, Direction
from plates.diagram.figure.styling import Styling
from plates.language.program import Program
from plates.runtime.frozen import frozen

FAR = 10**6  # stands for an unknown size, and a chain's slices lie at half of it
_MOST_COPIES, _MOST_NODES = 12, 130  # that the unrolled view shows in full
_FEW = 3


@frozen
class Window:
    """The copies that are drawn of one expanded plate."""

    shown: range  # at most: a ragged plate has fewer in places
    axis: Axis
    chain: bool
    slices: bool  # named t−1, t, t+1, rather than by position
    # The plate's last position and a chain's first, if they are shown beyond the dots.
    ends: tuple[int, ...] = ()

    @property
    def middle(self) -> int:
        return self.shown[(len(self.shown) - 1) // 2] if self.shown else 0

    def offset(self, position: int) -> int | None:
        """The k of the slice t + k, if this is one."""
        return position - self.middle if self.slices and position in self.shown else None

    def step(self, position: int) -> int:
        """How many strides from the middle a copy is drawn."""
        return min(max(position, self.shown.start - 2), self.shown.stop + 1) - self.middle


def choose_windows(
    bound: Bound, styling: Styling, unrolled: bool, direction: Direction | None
) -> dict[str, Window]:
    """Chains become slices. Unrolled, every plate shows its first copies. Outer plates come first."""
    program = bound.program
    lagged = [(d, lag) for d in program.declarations.values() for read in d.parents for lag in read.lags]
    for end in (end for edge in styling.edges for end in (edge.source, edge.target)):
        lagged += [(program.declarations[end.name], offset) for offset in end.offsets if offset[1]]
    chains: dict[str, set[str]] = {}  # each chain, and the plates that repeat it
    for declaration, (plate, _) in lagged:
        chains.setdefault(plate, set()).update(declaration.plates)
    with_ends = {plate for plate in program.plates if "ends" in styling.settings[plate]}
    nests = list(dict.fromkeys(declaration.plates for declaration in program.declarations.values()))
    depth = {plate: max(n.index(plate) for n in nests if plate in n) for nest in nests for plate in nest}
    plates = sorted((plate for plate in depth if unrolled or plate in chains), key=depth.__getitem__)
    axes = _axes(plates, nests, chains, direction)
    if not unrolled:
        slices = range(FAR // 2 - 1, FAR // 2 + 2)
        ends = dict.fromkeys(with_ends, (0, FAR - 1))
        return {plate: Window(slices, axes[plate], True, True, ends.get(plate, ())) for plate in plates}
    windows = {}
    for plate in plates:
        length = longest(bound, plate)
        inner = (other for nest in nests if plate in nest for other in nest[nest.index(plate) + 1 :])
        holds_more = any(axes[other] == axes[plate] for other in inner)
        shown = length if length <= _MOST_COPIES else _FEW - holds_more
        windows[plate] = Window(range(shown), axes[plate], plate in chains, False)
    for plate, window in _thinned(program, windows).items():
        if plate in with_ends and (last := longest(bound, plate) - 1) > window.shown.stop:
            windows[plate] = replace(window, ends=(last,))
    return windows


def longest(bound: Bound, plate: str) -> int:
    size = bound.program.plates[plate].size
    return size if isinstance(size, int) else int(np.max(bound.sizes.get(size, FAR), initial=0))


def stand_in_sizes(bound: Bound, windows: Mapping[str, Window]) -> dict[str, int]:
    """For unknown sizes, and for those of slices, which lie far from both ends of their chain."""
    sizes = {bound.program.plates[plate].size: window for plate, window in windows.items()}
    return {
        size: FAR
        for size, window in sizes.items()
        if isinstance(size, str) and (window.slices or size not in bound.sizes)
    }


def _axes(
    plates: list[str],
    nests: list[tuple[str, ...]],
    chains: Mapping[str, set[str]],
    direction: Direction | None,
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
        turned |= plate not in chains and any(plate in repeats for repeats in chains.values())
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
