"""The four views: which nodes and edges stand for the copies and what they read."""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Literal, NamedTuple, TypeAlias, get_args

from plates.diagram.figure.copies import Copy
from plates.diagram.figure.figure import Edge, Look
from plates.diagram.figure.styling import Styling
from plates.graph.pruning import reachable
from plates.language.program import Program

View: TypeAlias = Literal["plate", "factor", "undirected", "unrolled"]
VIEWS: tuple[View, ...] = get_args(View)
Reads: TypeAlias = Mapping[Copy, Mapping[Copy, bool]]
_CUT = Look("dashed", "#909090")
_FIXED = ("const", "param")


class Item(NamedTuple):
    """A node: a copy, or in the factor view the factor that defines it."""

    copy: Copy
    defines: bool = False


class ViewGraph:
    """The items and edges of one view. An intervention cuts the edges into the copies in `cut`."""

    def __init__(
        self, program: Program, reads: Reads, view: View, styling: Styling, cut: Container[Copy]
    ) -> None:
        self._program, self._view, self._cut, hidden = program, view, cut, styling.hidden
        self.items: list[Item] = []
        self.edges: dict[object, Edge[Item]] = {}  # keyed so that none is drawn twice
        left_out = hidden | {
            d.name for d in program.declarations.values() if view == "undirected" and d.role in _FIXED
        }
        reads = _merged(reads, styling) if styling.merged else reads
        reads = {copy: self._through(reads, copy, hidden) for copy in reads}
        # Factors with a copy whose whole scope is shown, and declarations with a copy that reads anything.
        whole = {
            copy.name for copy, scope in reads.items() if scope and not (copy.dots or _across_dots(scope))
        }
        used = {copy.name for copy, scope in reads.items() if scope}
        for copy, scope in reads.items():
            scope = {read: switch for read, switch in scope.items() if read.name not in left_out}
            if self._role(copy) != "factor":
                if copy.name not in left_out:
                    self._add_variable(copy, scope)
            elif copy.dots or (copy.name in whole and _across_dots(scope)):
                self._join(_across_dots(scope))
            elif copy.name in hidden or view == "undirected":
                self._marry(read for read in scope if self._role(read) not in _FIXED)
            elif scope or copy.name not in used:  # a guard may leave some copies with nothing to read
                self.items.append(Item(copy))
                self._join((read, copy) for read in scope)

    def _role(self, copy: Copy) -> str:
        return self._program.declarations[copy.name].role

    def _through(self, reads: Reads, copy: Copy, hidden: set[str]) -> dict[Copy, bool]:
        """What the copy reads, with each hidden copy replaced by what that reads."""
        found: dict[Copy, bool] = {}
        steps = list(reads[copy].items())
        seen = set(steps)
        for read, switch in steps:
            if read.name not in hidden:
                fixed = self._role(read) in (*_FIXED, "input")
                found[read] = found.get(read, False) or (switch and not fixed)
                continue
            for further, picks in reads[read].items():
                if (step := (further, switch or picks)) not in seen:
                    seen.add(step)
                    steps.append(step)
        return {read: switch for read, switch in found.items() if read != copy}

    def _add_variable(self, copy: Copy, scope: Mapping[Copy, bool]) -> None:
        target = Item(copy)
        self.items.append(target)
        if self._view == "undirected":
            scope = {} if copy in self._cut else scope
            self._join((read, copy) for read in scope)
            self._marry(read for read in scope if not read.dots and self._role(read) != "input")
            return
        declaration = self._program.declarations[copy.name]
        if self._view == "factor" and not copy.dots and (scope or declaration.distribution):
            target = Item(copy, defines=True)
            self.items.append(target)
            self._add(Edge(target, Item(copy), "arrow"))
        for read, switch in scope.items():
            squiggle = switch and self._view != "factor"
            self._add(
                Edge(Item(read), target, "line" if target.defines else "switch" if squiggle else "arrow")
            )

    def _add(self, edge: Edge[Item]) -> None:
        if edge.kind != "line" and edge.target.copy in self._cut:
            edge = replace(edge, kind="cut", look=_CUT)
        self.edges.setdefault(edge_key(edge), edge)

    def _join(self, pairs: Iterable[tuple[Copy, Copy]]) -> None:
        for a, b in pairs:
            self._add(Edge(Item(a), Item(b), "line"))

    def _marry(self, copies: Iterable[Copy]) -> None:
        self._join(combinations(copies, 2))

    def keep_around(self, names: Sequence[str], depth: int) -> None:
        """Keep the named variables and those within `depth` edges. Passing through a factor is free."""
        neighbours: dict[Item, list[Item]] = {item: [] for item in self.items}
        for edge in self.edges.values():
            neighbours[edge.source].append(edge.target)
            neighbours[edge.target].append(edge.source)

        def onward(item: Item) -> list[Item]:
            passes = item.defines or self._role(item.copy) == "factor"
            return neighbours[item] if passes else []

        kept = {item for item in self.items if item.copy.name in names and not item.defines}
        for _ in range(min(depth, len(self.items))):
            kept |= reachable((other for item in kept for other in neighbours[item]), onward)
        self.items = [item for item in self.items if item in kept]
        self.edges = {
            key: edge for key, edge in self.edges.items() if edge.source in kept and edge.target in kept
        }


def edge_key(edge: Edge[Item]) -> object:
    """Equal for edges that would look alike."""
    ends = (edge.source, edge.target)
    return (frozenset(ends), edge.kind) if edge.kind in ("line", "bidirected") else ends, edge.look.dash


def _merged(reads: Reads, styling: Styling) -> Reads:
    merged: dict[Copy, dict[Copy, bool]] = {}
    for copy, scope in reads.items():
        together = merged.setdefault(copy._replace(name=styling.node(copy.name)), {})
        for read, switch in scope.items():
            node = read._replace(name=styling.node(read.name))
            together[node] = switch or together.get(node, False)
    return merged


def _across_dots(scope: Iterable[Copy]) -> list[tuple[Copy, Copy]]:
    """The pairs of one variable's copies of which just one is shown."""
    return [(a, b) for a, b in combinations(scope, 2) if a.name == b.name and bool(a.dots) != bool(b.dots)]
