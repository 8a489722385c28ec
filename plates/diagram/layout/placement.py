"""What either kind of layout decides."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from plates.diagram.geometry import Path
from plates.diagram.scene import Body, Frame


@dataclass(frozen=True, slots=True)
class Placement:
    bodies: Sequence[Body]
    frames: Sequence[Frame]
    routes: Mapping[int, Path] = field(
        default_factory=dict
    )  # for edges that cannot run straight, by position
    notes: tuple[str, ...] = ()
