"""Interchangeable components, such as a hidden variable's states: their standard order, and twins among them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from plates.data.bound import Bound
from plates.exact.lowering.unknowns import distributions_of
from plates.fitting.em.moments import Design
from plates.fitting.params.space import Space, subscripted
from plates.language.program import Declaration, Reference, Size
from plates.language.trees import walk
from plates.runtime.arrays import Array

_ALIKE = 0.2  # components whose params all differ by fewer standard errors are twins


@dataclass
class Components:
    """The axes of params that a hidden variable of one size indexes, or is drawn along."""

    count: int
    indexed: dict[tuple[str, int], None] = field(default_factory=dict)
    drawn: dict[tuple[str, int], None] = field(default_factory=dict)
    confusions: list[str] = field(default_factory=list)  # tables from components to data with the same states
    labelled: bool = False

    @property
    def own(self) -> list[tuple[str, int]]:
        """The axes of the params that say what a component is, rather than how likely it is."""
        weights = {name for name, _ in self.drawn}
        return [(name, axis) for name, axis in self.indexed if name not in weights]


def find_components(bound: Bound, space: Space) -> list[Components]:
    declarations = bound.program.declarations
    hidden = {
        name: item.type.size
        for name, item in declarations.items()
        if item.random
        and item.type.size is not None
        and item.type.kind == "index"
        and name not in bound.values
    }
    found: dict[Size, Components] = {
        size: Components(bound.size(size), labelled=size in bound.labels) for size in hidden.values()
    }
    for item in declarations.values():
        for name, subscripts in _params_read(space, item):
            for axis, subscript in enumerate(subscripts):
                if isinstance(subscript, Reference) and subscript.name in hidden:
                    components = found[hidden[subscript.name]]
                    components.indexed[name, axis] = None
                    if item.name in bound.values and item.type.size == hidden[subscript.name]:
                        components.confusions += [name] * (space.blocks[name].kind == "simplex")
        for node in distributions_of(item) if item.name in hidden else ():
            if (bare := subscripted(node.arguments[0][1])) and bare[0].name in space.blocks:
                last = space.blocks[bare[0].name].arranged(space.neutral).ndim - 1
                found[hidden[item.name]].drawn[bare[0].name, last] = None
    return [
        components
        for components in found.values()
        if components.own
        and all(
            space.blocks[name].arranged(space.neutral).shape[axis : axis + 1] == (components.count,)
            for name, axis in components.indexed | components.drawn
        )
    ]


def _params_read(space: Space, declaration: Declaration) -> Iterator[tuple[str, tuple[object, ...]]]:
    for root in declaration.distribution, declaration.value:
        for node in walk(root) if root else ():
            if (bare := subscripted(node)) and bare[0].name in space.blocks:
                yield bare[0].name, bare[1]


def _descriptions(space: Space, components: Components, theta: Array) -> Array:
    """A row for each component: its locations, then its other params."""
    own = sorted(components.own, key=lambda pair: space.blocks[pair[0]].kind != "real")
    arrays = (np.moveaxis(space.blocks[name].arranged(theta), axis, 0) for name, axis in own)
    return np.hstack([array.reshape(components.count, -1) for array in arrays])


def has_twins(space: Space, components: Components, theta: Array, information: Array) -> bool:
    rows, sharpness = (_descriptions(space, components, cells) for cells in (theta, information))
    return any(
        ((rows[:state] - rows[state]) ** 2 * np.maximum(sharpness[:state], sharpness[state]) < _ALIKE**2)
        .all(axis=1)
        .any()
        for state in range(1, len(rows))
    )


def in_order(space: Space, components: Components, theta: Array) -> Array:
    """By rising first cell of the first location; components that data labels with a confusion table, to match."""
    if components.confusions:
        from scipy.optimize import linear_sum_assignment

        name = components.confusions[0]
        table = np.moveaxis(space.blocks[name].arranged(theta), dict(components.own).get(name, 0), -2)
        agreement = table.reshape(-1, components.count, components.count).sum(axis=0)
        order = linear_sum_assignment(agreement.T, maximize=True)[1]
    else:
        rows = _descriptions(space, components, theta)
        rows = np.round(
            (rows - rows.min(axis=0)) / (np.ptp(rows, axis=0) + 1e-7 * abs(rows).max(axis=0) + 1e-12), 3
        )
        order = np.lexsort(rows.T[::-1])
    theta = theta.copy()
    for name, axis in components.indexed | components.drawn:
        cells = space.blocks[name].arranged(theta)
        cells[:] = cells.take(order, axis)
    return theta


def on_principal_axes(design: Design, theta: Array) -> Array:
    """With the loadings on standard normal unknowns orthogonal, falling in size, and mainly positive."""
    _, slots, cells, _ = design.entries
    cells = cells[:, design.standard[slots]].reshape(-1, design.blocks * design.width, design.standard.sum())
    loadings = theta[cells]
    loadings = loadings @ np.linalg.eigh(loadings.mT @ loadings)[1][..., ::-1]
    largest = np.take_along_axis(loadings, abs(loadings).argmax(axis=1, keepdims=True), axis=1)
    theta = theta.copy()
    theta[cells] = np.where(largest < 0, -loadings, loadings)
    return theta
