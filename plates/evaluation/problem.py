"""A model with its data and a query's evidence: the joint distribution that inference works on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import field
from typing import TYPE_CHECKING

import numpy as np

from plates.data.bound import Bound
from plates.evaluation.elements.frame import Frame, data_frame, frame_at, whole_frame
from plates.graph.compile import parents, potentials
from plates.graph.pruning import reachable
from plates.language.program import Declaration, Program
from plates.record.node import varies
from plates.runtime.arrays import Array
from plates.runtime.caching import kept
from plates.runtime.frozen import frozen

if TYPE_CHECKING:
    import networkx as nx


@frozen(eq=False)
class Problem:
    bound: Bound  # its values include the evidence and the interventions
    graph: nx.Graph
    conditions: tuple[Declaration, ...] = ()  # further evidence, as factors
    # The elements set by `do`; None is all.
    intervened: Mapping[str, Array | None] = field(default_factory=dict)
    earlier: Problem | None = None  # the same without new rows, whose components keep their order here
    # Whether only the posterior about its peak matters, however far a flat prior reaches.
    near_peak: bool = False

    @property
    def declarations(self) -> Mapping[str, Declaration]:
        return self.bound.program.declarations

    @property
    def observed(self) -> list[str]:
        """The random variables with data or evidence at some element."""
        declarations, found = self.bound.program.declarations, []
        for name, values in self.bound.values.items():
            fixed = self.intervened.get(name, ())
            if declarations[name].random and fixed is not None and len(values.array) > len(fixed):
                found.append(name)
        return found

    @property
    def undirected(self) -> list[str]:
        """The `factor`s, and the `var`s, which have no distribution: what makes Z other than one."""
        return _undirected(self.graph)

    @property
    def has_flat_priors(self) -> bool:
        return _has_flat_priors(self.bound.program)

    @property
    def constrained(self) -> bool:
        """Whether anything keeps the joint from being sampled parents first."""
        return bool(self.conditions or self.undirected or self.observed)

    def complete(self, name: str) -> bool:
        """Whether every cell of a declaration has data."""
        return is_complete(self.bound, name)

    def parents(self, name: str) -> Iterable[str]:
        cut = name in self.intervened and self.intervened[name] is None
        return (
            () if cut or self.bound.program.declarations[name].role == "param" else parents(self.graph, name)
        )

    def relevant(self, targets: Iterable[str] = ()) -> list[Declaration]:
        """What bears on the evidence or the targets, parents first; the rest sums to one."""
        read = [parent.name for condition in self.conditions for parent in condition.parents]
        names = reachable([*targets, *read, *self.observed, *self.undirected], self.parents)
        return [self.bound.program.declarations[name] for name in sorted(names, key=self.place)]

    def place(self, name: str) -> int:
        """In an order that has parents first."""
        return int(self.graph.graph["rank"][name])

    def frame(self, declaration: Declaration, data_only: bool = False) -> Frame:
        """The elements at which a declaration's own factor counts."""
        name, plates = declaration.name, declaration.plates
        frame = data_frame(self.bound, name) if data_only else whole_frame(self.bound, plates)
        if name not in self.intervened:
            return frame
        fixed, at = self.intervened[name], self.bound.values[name].at if data_only else None
        everything = np.arange(frame.count) if at is None else at
        return frame_at(
            self.bound, plates, everything[:0] if fixed is None else np.setdiff1d(everything, fixed)
        )


@kept
def _undirected(graph: nx.Graph) -> list[str]:
    declarations = (item for node, item in graph.nodes(data="declaration") if isinstance(node, str))
    return potentials(graph) + [
        item.name for item in declarations if item.random and item.distribution is None
    ]


@kept
def _has_flat_priors(program: Program) -> bool:
    return any(item.improper for item in program.declarations.values())


@kept
def is_complete(bound: Bound, name: str) -> bool:
    values = bound.values.get(name)
    return values is not None and values.at is None and not has_blank_cells(values.array)


def has_blank_cells(array: Array) -> bool:
    """Those of a record's input never are."""
    return array.ndim > 1 and not varies(array) and array.dtype.kind == "f" and bool(np.isnan(array.sum()))
