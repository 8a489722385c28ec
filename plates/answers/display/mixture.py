"""A mixture's data and components: for any model in which one hidden state for each row picks the row's law."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from plates.builtins.families.family import Family
from plates.data.bound import Bound
from plates.evaluation.branches import branches, integer_states, named_arrays
from plates.evaluation.elements.frame import whole_frame
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import is_complete
from plates.language.program import Declaration, Distribution
from plates.runtime.arrays import Array

if TYPE_CHECKING:
    from plates.model import Model

_MOST_POINTS, _MOST_COMPONENTS = 2_000, 10
_DEVIATIONS = 1, 2  # at which a Gaussian's ellipses are drawn


def find_mixture(bound: Bound) -> tuple[Declaration, Declaration, list[str]] | None:
    """The observed variable, the hidden one that picks its component, and the inputs that it reads."""
    declarations = bound.program.declarations
    for item in declarations.values():
        if not (item.random and item.plates and isinstance(item.distribution, Distribution)):
            continue
        read = [declarations[name] for name in through_lets(bound.program, item.parent_names)]
        random, inputs = [own for own in read if own.random], [own for own in read if own.role == "input"]
        if len(random) != 1 or random[0].name in bound.values or random[0].plates != item.plates:
            continue
        state = random[0].type
        count = len(state.states) or (state.size and bound.size(state.size))
        usable = all(is_complete(bound, own.name) and own.plates == item.plates for own in (item, *inputs))
        drawable = len(item.type.shape) < 2 - bool(inputs) and not any(own.type.shape for own in inputs)
        if (
            count
            and count <= _MOST_COMPONENTS
            and not state.shape
            and usable
            and drawable
            and len(inputs) < 2
        ):
            return (item, random[0], [own.name for own in inputs]) if not item.type.has_states else None
    return None


def draw_mixture(model: Model, params: Mapping[str, Any], title: str, axes: Any) -> None:
    """Each point has its components' colours, mixed by its responsibilities."""
    from matplotlib import colormaps

    model = model.set(params)
    found = find_mixture(bound := model.bound)
    assert found is not None
    item, state, inputs = found
    data = bound.values[item.name].array
    data = data.reshape(len(data), -1)
    shares = np.reshape(model.query(state.name).probs, (len(data), -1))
    palette = colormaps["tab10"](range(shares.shape[1]))[:, :3]
    values = integer_states(state.type) or range(shares.shape[1])
    laws = [_component(bound, item, state.name, value) for value in values]
    shown = slice(None, None, max(len(data) // _MOST_POINTS, 1))
    colours = np.clip(shares[shown] @ palette, 0, 1)
    axes.set(title=title, xlabel=item.name)
    if inputs:
        across = bound.values[inputs[0]].array
        order = np.argsort(across)[shown]
        axes.scatter(across[shown], data[shown, 0], s=12, c=colours)
        axes.set(xlabel=inputs[0], ylabel=item.name)
        for (family, arguments), colour in zip(laws, palette, strict=True):
            axes.plot(
                across[order], np.broadcast_to(family.mean(*arguments), across.shape)[order], color=colour
            )
    elif data.shape[1] > 1:
        axes.scatter(*data[shown, :2].T, s=12, c=colours)
        axes.set(xlabel=f"{item.name}[0]", ylabel=f"{item.name}[1]")
        for (family, arguments), colour in zip(laws, palette, strict=True):
            _draw_outline(family, [own[0] for own in arguments], data.shape[1], colour, axes)
    else:
        _draw_densities(data[:, 0], shares.mean(axis=0), laws, palette, axes)


def _component(bound: Bound, item: Declaration, state: str, value: int) -> tuple[Family, tuple[Array, ...]]:
    """Its family, and its arguments with a first axis for the rows."""
    frame = whole_frame(bound, item.plates)
    evaluator = Evaluator(Environment(bound, {state: np.full((1, frame.count), value)}), frame)
    branch = next(branches(evaluator, item))
    arguments = branch.family.canonical(named_arrays(evaluator, branch)[0])
    axes = len(item.type.shape) - branch.family.rank
    ranks = (axes + slot.rank for slot in branch.family.parameters)
    pairs = zip(arguments, ranks, strict=True)
    return branch.family, tuple(own.reshape(-1, *own.shape[own.ndim - rank :]) for own, rank in pairs)


def _draw_outline(family: Family, arguments: list[Array], width: int, colour: Array, axes: Any) -> None:
    centre = np.broadcast_to(family.mean(*arguments), width)[:2]
    axes.plot(*centre, "x", color=colour * 0.7, ms=8, mew=2)
    if family.gaussian and family.kind == "real":
        spread = arguments[1] if family.rank else np.diag(np.broadcast_to(arguments[1] ** 2, width))
        turn = np.linspace(0, 2 * np.pi, 100)
        ring = np.linalg.cholesky(spread[:2, :2]) @ [np.cos(turn), np.sin(turn)]
        for deviations in _DEVIATIONS:
            axes.plot(*(centre[:, None] + deviations * ring), color=colour, lw=1.5 / deviations)


def _draw_densities(
    data: Array, weights: Array, laws: list[tuple[Family, tuple[Array, ...]]], palette: Array, axes: Any
) -> None:
    """Over a histogram: each component's density times its share of the rows, and their sum."""
    family, low, high = laws[0][0], data.min(), data.max()
    step = max((high - low) // 40, 1)  # of a count's bins
    counts = family.support.discrete
    grid = np.unique(np.linspace(low, high, 300).round()) if counts else np.linspace(low, high, 300)
    axes.hist(data, np.arange(low - 0.5, high + step, step) if counts else 30, density=True, color="0.85")
    points = grid[:, None] if family.rank else grid
    curves = [
        w * np.exp(family.log_density(points, *(a[0] for a in own)))
        for w, (_, own) in zip(weights, laws, strict=True)
    ]
    for curve, colour in zip(curves, palette, strict=True):
        axes.plot(grid, curve, ".-" if counts else "-", color=colour)
    axes.plot(grid, sum(curves), "--", color="0.2", lw=1)
    axes.set_ylabel("probability" if counts else "density")
