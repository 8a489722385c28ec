"""A figure: the nodes, edges and plates of one view."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Generic, Literal, TypeAlias, TypeVar

from plates.diagram.figure.math_labels import MathLabel

Direction: TypeAlias = Literal["right", "down"]
Axis: TypeAlias = Literal[0, 1]  # across, down
_End = TypeVar("_End")


@dataclass(frozen=True, slots=True)
class Annotation:
    """Shown below a node's name: text such as "0.64 ± 0.12", or a bar for each (state, probability)."""

    text: str = ""
    bars: tuple[tuple[str, float], ...] = ()


@dataclass(frozen=True, slots=True)
class FigureNode:
    """The copies of one declaration share a `unit`, which the layout moves as a whole."""

    name: str
    role: str  # a declaration's role, or "dots" for the copies left out
    label: MathLabel | None
    unit: Hashable
    steps: tuple[tuple[str, int], ...] = ()  # (plate, how many strides this copy lies from the unit's cell)
    pin: tuple[int, int] | None = None  # the unit's column and row
    annotation: Annotation | None = None
    along: Axis = 0  # the way that dots run


@dataclass(frozen=True, slots=True)
class Edge(Generic[_End]):
    source: _End
    target: _End
    kind: Literal["arrow", "switch", "line"] = "arrow"
    style: Literal["solid", "dashed", "dotted"] = "solid"


@dataclass(frozen=True, slots=True)
class FigurePlate:
    name: str
    label: MathLabel
    members: frozenset[int]


@dataclass(frozen=True, slots=True)
class Figure:
    """Edges and plates refer to nodes by position. Outer plates come first."""

    nodes: tuple[FigureNode, ...]
    edges: tuple[Edge[int], ...] = ()
    plates: tuple[FigurePlate, ...] = ()
    axes: Mapping[str, Axis] = field(default_factory=dict)  # the way that each expanded plate runs
    direction: Direction | None = None

    def neighbours(self) -> list[list[int]]:
        """For each node, the other nodes that share an edge with it."""
        found: list[set[int]] = [set() for _ in self.nodes]
        for edge in self.edges:
            found[edge.source].add(edge.target)
            found[edge.target].add(edge.source)
        return [sorted(others - {node}) for node, others in enumerate(found)]
