"""Interchangeable components, such as a hidden variable's states: their standard order, and twins among them."""

from __future__ import annotations

import numpy as np

from plates.data.bound import Bound
from plates.density.symmetry.labels import Components, subscripts, suggested, switch_groups
from plates.evaluation.mentions import through_lets
from plates.fitting.em.moments import Design
from plates.fitting.space import Space
from plates.runtime.arrays import Array

_ALIKE = 0.2  # components whose params all differ by fewer standard errors are twins


def find_components(bound: Bound, space: Space) -> list[Components]:
    """As the model's text suggests them. Only the objective can tell whether they are interchangeable."""
    hidden = [
        name
        for name, item in bound.program.declarations.items()
        if item.random and item.type.kind == "index" and name not in bound.values
    ]
    groups = switch_groups(bound, hidden).items()
    found = (suggested(bound, space.blocks, switches, count) for (_, count), switches in groups)
    return [components for components in found if _own_axes(components)]


def _own_axes(components: Components) -> dict[str, int]:
    """Of the params that say what a component is, rather than how likely it is."""
    program = components.bound.program
    parents = (name for switch in components.switches for name in program.declarations[switch].parent_names)
    weights = through_lets(program, parents)
    return {name: min(axes) for name, axes in components.axes.items() if name not in weights}


def _descriptions(space: Space, components: Components, theta: Array) -> Array:
    """A row for each component: its locations, then its other params."""
    own = sorted(_own_axes(components).items(), key=lambda pair: space.blocks[pair[0]].kind != "real")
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
    bound, count = components.bound, components.count
    declarations = bound.program.declarations
    size = declarations[components.switches[0]].type.size
    raters = [declarations[name] for name in bound.values if declarations[name].type.size == size]
    confusions = [
        np.moveaxis(space.blocks[name].arranged(theta), axis, -2)
        for name, axis, subscript in subscripts(raters)
        if name in components.axes
        and space.blocks[name].kind == "simplex"
        and getattr(subscript, "name", None) in components.switches
    ]
    if confusions:
        from scipy.optimize import linear_sum_assignment

        order = linear_sum_assignment(confusions[0].reshape(-1, count, count).sum(axis=0).T, maximize=True)[1]
    elif size in bound.labels:
        return theta
    else:
        rows = _descriptions(space, components, theta)
        rows = np.round(
            (rows - rows.min(axis=0)) / (np.ptp(rows, axis=0) + 1e-7 * abs(rows).max(axis=0) + 1e-12), 3
        )
        order = np.lexsort(rows.T[::-1])
    held = components.permuted(space.held(theta), order[None])
    return np.concatenate([held[name].ravel() for name in space.blocks])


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
