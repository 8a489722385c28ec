"""A model with its data and a query's evidence: the joint distribution that inference works on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from plates.data.bound import Bound
from plates.evaluation.elements.frame import Frame, data_frame, frame_at, whole_frame
from plates.graph.compile import parents, potentials
from plates.graph.pruning import reachable
from plates.language.program import Declaration
from plates.runtime.arrays import Array

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, eq=False)
class Problem:
    bound: Bound  # its values include the evidence and the interventions
    graph: nx.Graph
    conditions: tuple[Declaration, ...] = ()  # further evidence, as factors
    intervened: Mapping[str, Array | None] = field(
        default_factory=dict
    )  # the elements set by `do`; None is all
    memo: dict[Any, Any] = field(
        default_factory=dict, init=False, repr=False
    )  # work that later queries can reuse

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
        if "undirected" not in self.graph.graph:
            declarations = self.bound.program.declarations.values()
            loose = [item.name for item in declarations if item.random and item.distribution is None]
            self.graph.graph["undirected"] = potentials(self.graph) + loose
        names: list[str] = self.graph.graph["undirected"]
        return names

    @property
    def constrained(self) -> bool:
        """Whether anything keeps the joint from being sampled parents first."""
        return bool(self.conditions or self.undirected or self.observed)

    def complete(self, name: str) -> bool:
        """Whether every cell of a declaration has data."""
        key, values = ("complete", name), self.bound.values.get(name)
        if values is None or values.at is not None:
            return False
        if key not in self.bound.memo:
            self.bound.memo[key] = not has_blank_cells(values.array)
        return bool(self.bound.memo[key])

    def parents(self, name: str) -> Iterable[str]:
        cut = name in self.intervened and self.intervened[name] is None
        return (
            () if cut or self.bound.program.declarations[name].role == "param" else parents(self.graph, name)
        )

    def relevant(self, targets: Iterable[str] = ()) -> list[Declaration]:
        """What bears on the evidence or the targets, parents first; the rest sums to one."""
        read = [parent.name for condition in self.conditions for parent in condition.parents]
        names = reachable([*targets, *read, *self.observed, *self.undirected], self.parents)
        program = self.bound.program
        if "rank" not in self.graph.graph:
            self.graph.graph["rank"] = {name: place for place, name in enumerate(program.order)}
        return [
            program.declarations[name] for name in sorted(names, key=self.graph.graph["rank"].__getitem__)
        ]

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


def has_blank_cells(array: Array) -> bool:
    return array.ndim > 1 and array.dtype.kind == "f" and bool(np.isnan(array.sum()))
