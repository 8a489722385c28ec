"""A figure: the nodes, edges and plates of one view."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import field
from functools import cached_property
from typing import Generic, Literal, TypeAlias, TypeVar

import networkx as nx

from plates.diagram.figure.math_labels import MathLabel
from plates.runtime.frozen import frozen

Direction: TypeAlias = Literal["right", "down"]
Axis: TypeAlias = Literal[0, 1]  # across, down
EdgeKind: TypeAlias = Literal["arrow", "switch", "line", "bidirected", "cut"]  # "cut" by an intervention
_End = TypeVar("_End")


@frozen
class Annotation:
    """Shown below a node's name: text such as "0.64 ± 0.12", or a bar for each (state, probability)."""

    text: str = ""
    bars: tuple[tuple[str, float], ...] = ()
    evidence: Literal["", "value", "soft", "do"] = ""  # what the question says of the node
    given: tuple[str, ...] = ()  # evidence that falls short of a value, as written
    room: complex = 0j  # the width and height of a space left empty, for a page to fill

    @property
    def fixed(self) -> bool:
        return self.evidence in ("value", "do")

    @property
    def blank(self) -> bool:
        return not (self.text or self.bars or self.given or self.room)


@frozen
class Look:
    """What `draw` statements change of a node, an edge or a plate."""

    dash: str = "solid"
    colour: str = "#000000"
    shape: str = ""


PLAIN, BLANK = Look(), Annotation()


@frozen
class FigureNode:
    """The copies of one declaration share a `unit`, which the layout moves as a whole."""

    name: str
    role: str  # a declaration's role, or "dots" for the copies left out
    label: MathLabel | None
    unit: Hashable
    steps: tuple[tuple[str, int], ...] = ()  # (plate, how many strides this copy lies from the unit's cell)
    pin: tuple[float, float] | None = None  # the unit's column and row
    annotation: Annotation = BLANK
    along: Axis = 0  # the way that dots run
    look: Look = PLAIN
    panels: tuple[str, ...] = ()  # their captions
    position: tuple[float, float] | None = None  # in pixels, as another tool's file has it

    @property
    def small(self) -> bool:
        """Whether its label goes beside it."""
        return self.role == "factor" or self.look.shape == "dot"


@frozen
class Edge(Generic[_End]):
    source: _End
    target: _End
    kind: EdgeKind = "arrow"
    look: Look = PLAIN
    label: MathLabel | None = None
    extra: bool = False  # a `draw` statement added it to those of the model
    panels: tuple[str, ...] = ()

    def between(self, source: int, target: int) -> Edge[int]:
        return Edge(source, target, self.kind, self.look, self.label, self.extra, self.panels)


@frozen
class FigurePlate:
    name: str
    label: MathLabel
    members: frozenset[int]
    look: Look = PLAIN
    corner: tuple[int, int] | None = None  # of its label, if chosen: (1, 1) is the bottom right


@frozen
class Figure:
    """Edges and plates refer to nodes by position. Outer plates come first."""

    nodes: tuple[FigureNode, ...]
    edges: tuple[Edge[int], ...] = ()
    plates: tuple[FigurePlate, ...] = ()
    axes: Mapping[str, Axis] = field(default_factory=dict)  # the way that each expanded plate runs
    direction: Direction | None = None
    chains: frozenset[str] = frozenset()  # the expanded plates along which time runs
    caption: MathLabel | None = None
    mirror: tuple[int, ...] = ()  # in a symmetric layout, the node opposite each

    @cached_property
    def neighbours(self) -> list[list[int]]:
        """For each node, the other nodes that share an edge with it."""
        found: list[set[int]] = [set() for _ in self.nodes]
        for edge in self.edges:
            found[edge.source].add(edge.target)
            found[edge.target].add(edge.source)
        return [sorted(others - {node}) for node, others in enumerate(found)]

    @cached_property
    def depths(self) -> list[int]:
        """A layer for each node, just above its nearest child. Any cycle counts as one node."""
        graph = nx.empty_graph(len(self.nodes), create_using=nx.DiGraph)
        graph.add_edges_from((edge.source, edge.target) for edge in self.edges if not edge.extra)
        acyclic = nx.condensation(graph)
        depth = {part: k for k, layer in enumerate(nx.topological_generations(acyclic)) for part in layer}
        for part in reversed(list(depth)):
            depth[part] = min((depth[child] - 1 for child in acyclic[part]), default=depth[part])
        return [depth[acyclic.graph["mapping"][node]] for node in graph]

    @cached_property
    def graph(self) -> nx.Graph:
        """Undirected and without loops."""
        return nx.from_dict_of_lists(dict(enumerate(self.neighbours)))

    @cached_property
    def directed(self) -> bool:
        return any(edge.kind != "line" for edge in self.edges)

    @cached_property
    def planar(self) -> bool:
        return bool(nx.is_planar(self.graph))
