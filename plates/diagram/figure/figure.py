"""What a diagram shows, before anything has a position."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from plates.diagram.figure.annotation import Annotation
from plates.diagram.figure.labels import Label

Direction: TypeAlias = Literal["right", "down"]
Axis: TypeAlias = Literal[0, 1]  # across, down


@dataclass(frozen=True, slots=True)
class Node:
    """Copies of one declaration share a `unit`: each lies its `steps` from the unit's own place."""

    name: str
    role: str  # a declaration's role, or "dots" for the copies left out
    label: Label | None
    unit: Hashable
    steps: tuple[tuple[str, int], ...] = ()  # (plate, how many of its strides)
    pin: tuple[int, int] | None = None  # the unit's column and row
    annotation: Annotation | None = None
    along: Axis = 0  # the way that dots run


@dataclass(frozen=True, slots=True)
class Edge:
    source: int
    target: int
    kind: Literal["arrow", "switch", "line"] = "arrow"
    style: Literal["solid", "dashed", "dotted"] = "solid"


@dataclass(frozen=True, slots=True)
class Plate:
    name: str
    label: Label
    members: frozenset[int]


@dataclass(frozen=True, slots=True)
class Figure:
    """Edges and plates refer to nodes by position. Outer plates come first."""

    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...] = ()
    plates: tuple[Plate, ...] = ()
    axes: Mapping[str, Axis] = field(default_factory=dict)  # the way that each expanded plate runs
    direction: Direction | None = None

    def neighbours(self) -> list[list[int]]:
        """For each node, the other nodes that share an edge with it."""
        found: list[set[int]] = [set() for _ in self.nodes]
        for edge in self.edges:
            found[edge.source].add(edge.target)
            found[edge.target].add(edge.source)
        return [sorted(others - {node}) for node, others in enumerate(found)]
