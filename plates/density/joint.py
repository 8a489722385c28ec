"""Every unknown held, as Gibbs sampling has them, and the parts of the joint that some unknowns enter."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from plates.density.density import Density
from plates.density.held import Held, cells, unknowns
from plates.density.layout import Layout
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import Problem
from plates.exact.lowering.lowering import Lowering
from plates.graph.pruning import blanket
from plates.language.program import Declaration
from plates.runtime.arrays import Array

_CHUNK_CELLS = 2**19  # that one evaluation of several held points may touch


class JointTerm:
    """One declaration's distribution or potential, at the elements where it counts."""

    def __init__(self, problem: Problem, declaration: Declaration, unknown: Collection[str]) -> None:
        self.declaration, name, program = declaration, declaration.name, problem.bound.program
        self.frame = problem.frame(declaration, declaration.random and name not in unknown)
        self.sources = through_lets(program, declaration.parent_names)
        self.reads = [other for other in dict.fromkeys([name, *self.sources]) if other in unknown]
        lets = [
            program.declarations[other] for other in self.sources if program.declarations[other].role == "let"
        ]
        self.switches = {
            parent.name for item in (declaration, *lets) for parent in item.parents if parent.switch
        }
        self.switches.update(through_lets(program, self.switches))
        shapes = [problem.bound.shape(other) for other in (name, *self.sources) if _has_shape(problem, other)]
        # Roughly the size of its largest array.
        self.cells = self.frame.count * max(map(math.prod, shapes), default=1)


def _has_shape(problem: Problem, name: str) -> bool:
    declaration = problem.declarations.get(name)
    return declaration is not None and (declaration.random or name in problem.bound.values)


class Blanket:
    """Some terms of the joint, and the unknowns that they read. The `lowering` holds every unknown."""

    def __init__(self, lowering: Lowering, terms: Sequence[JointTerm]) -> None:
        self.lowering, self.problem, self.terms = lowering, lowering.problem, terms
        self.reads = list(dict.fromkeys(name for term in terms for name in term.reads))
        self.cells = sum(term.cells for term in terms)
        self.chunk = max(_CHUNK_CELLS // max(self.cells, 1), 1)  # held points to work on at once

    @cached_property
    def density(self) -> Density:
        declarations = [term.declaration for term in self.terms]
        return Density(
            self.problem,
            given=self.reads,
            declarations=declarations,
            lowering=self.lowering,
            chunk=self.chunk,
        )

    def logs(self, held: Held) -> Array:
        return self.density.at(held)


class Joint(Blanket):
    """Of the unknowns that bear on the evidence or on `read`."""

    def __init__(self, problem: Problem, read: Collection[str] = ()) -> None:
        self.read, self.names = read, unknowns(problem, read)
        self._unknown = unknown = set(self.names)
        lowering = Lowering(problem, read, dict.fromkeys(self.names, np.zeros(1)), strict=False)
        terms = [
            JointTerm(problem, item, unknown)
            for item in lowering.declarations
            if item.role == "factor" or (item.random and item.distribution is not None)
        ]
        super().__init__(lowering, terms)
        self.declarations = problem.declarations
        self.discrete = [name for name in self.names if self.declarations[name].type.discrete]
        self.continuous = [name for name in self.names if not self.declarations[name].type.discrete]
        split = len(terms) - len(problem.conditions)
        self._declared = {term.declaration.name: term for term in terms[:split]}
        self._conditions = terms[split:]

    def around(self, names: Collection[str]) -> Blanket:
        """All that the conditional of these unknowns depends on."""
        terms = [
            self._declared[name] for name in blanket(self.problem.graph, names) if name in self._declared
        ]
        terms += [term for term in self._conditions if any(name in term.reads for name in names)]
        return Blanket(self.lowering, terms)

    def children(self, name: str) -> list[str]:
        """The other unknowns whose distributions read this one."""
        return [
            child for child in blanket(self.problem.graph, [name]) if child != name and child in self._unknown
        ]

    def size(self, names: Collection[str]) -> int:
        return sum(cells(self.problem, name) for name in names)

    def layout(self, names: Collection[str]) -> Layout:
        """Of some continuous unknowns, beside all the others."""
        return Layout(self.problem, names, self._unknown.difference(names))
