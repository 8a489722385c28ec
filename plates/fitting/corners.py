"""Params with a Laplace prior, as in the lasso, whose best value is often exactly its corner.

A climb keeps to one side of each corner for a step, and stops on it (Andrew and Gao, 2007).
"""

from __future__ import annotations

import numpy as np

from plates.builtins.families.continuous import Laplace
from plates.data.bound import Bound
from plates.density.layout import cell_by_cell
from plates.evaluation.environment import Environment
from plates.evaluation.mentions import sources_in_role
from plates.fitting.space import Space
from plates.language.program import Program
from plates.runtime.arrays import Array
from plates.runtime.caching import kept
from plates.runtime.frozen import frozen


@kept
def cornered(program: Program) -> list[str]:
    """Those whose corners no other param moves."""
    params = {name: item for name, item in program.declarations.items() if item.role == "param"}
    return [
        name
        for name, item in params.items()
        if {node.family for node in item.distributions} == {Laplace()} and item.type.kind == "real"
        if params.keys().isdisjoint(sources_in_role(program, [name], "location"))
    ]


@frozen(eq=False)
class Corners:
    """For each cell: where its corner is, and the prior's slope beside it, which is zero if it has none."""

    centres: Array
    strengths: Array
    sides: Array  # 1 or -1: where it stands, or else where its slope leads. 0 if it rests on the corner

    @staticmethod
    def at(bound: Bound, space: Space, theta: Array, slope: Array) -> Corners:
        """On a corner, the `slope` has none of the prior's."""
        environment = Environment(bound, space.held(theta), strict=False)
        found = {
            name: cell_by_cell(environment, name, lambda _, own: own) for name in cornered(bound.program)
        }
        centres = space.vector({name: centre for name, (centre, _) in found.items()})
        strengths = space.vector({name: 1 / scale for name, (_, scale) in found.items()})
        leaving = np.sign(slope) * (abs(slope) > strengths)
        return Corners(centres, strengths, np.where(theta == centres, leaving, np.sign(theta - centres)))

    @property
    def resting(self) -> Array:
        return np.asarray((self.strengths > 0) & (self.sides == 0))

    def stopped(self, theta: Array) -> Array:
        """On each corner that it would pass."""
        return np.where(
            (self.strengths > 0) & ((theta - self.centres) * self.sides <= 0), self.centres, theta
        )

    def slope(self, theta: Array, slope: Array, strengths: Array) -> Array:
        """At a place with these `strengths`, as if every cell had kept to its side."""
        return np.where(self.resting, 0.0, slope + strengths * (np.sign(theta - self.centres) - self.sides))
