"""What one piece of exact work may spend. It is passed down, so work in other threads cannot change it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from plates import limits
from plates.errors import TooLarge

CELL_BYTES = 8
_WORKING_COPIES = 4  # arrays of the largest size that a step holds at once
_MODEST_WORK = 16  # times the cells of the largest table
_MODEST_NODES = 96


class Budget(NamedTuple):
    memory: int  # bytes held at once
    work: int  # cells of all the products
    unrolled_nodes: int

    @classmethod
    def from_limits(cls) -> Budget:
        """From `plates.limits` as they are now."""
        return cls(limits.memory, limits.work, limits.unrolled_nodes)

    def modest(self, cells: int) -> Budget:
        """For an elimination that will be repeated thousands of times, with no table past `cells`."""
        return Budget(
            min(self.memory, CELL_BYTES * _WORKING_COPIES * cells),
            min(self.work, _MODEST_WORK * cells),
            min(self.unrolled_nodes, _MODEST_NODES),
        )

    def within(self, work: int, nodes: int | None = None) -> Budget:
        """With no more work than this, nor unrolled nodes."""
        return Budget(
            self.memory, min(self.work, work), min(self.unrolled_nodes, nodes or self.unrolled_nodes)
        )

    def holds(self, cells: float) -> bool:
        """Whether there is room to work on an array of this size."""
        return cells * CELL_BYTES * _WORKING_COPIES <= self.memory

    def afford(self, cells: float, blame: Callable[[], Iterable[str]]) -> None:
        """Refuse, before it is allocated, an array that is too large. `blame` names its variables."""
        if not self.holds(cells):
            names = tuple(dict.fromkeys(blame()))
            shown = ", ".join(names[:8]) + (", …" if len(names) > 8 else "")
            raise TooLarge(
                f"an exact answer needs a table of {cells:.3g} numbers over {shown}, "
                f"past the memory budget of {self.memory / 2**30:.3g} GiB",
                names,
            )
