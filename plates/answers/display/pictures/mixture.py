"""A mixture's data and components: for any model in which one hidden state for each row picks the row's law."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from plates.builtins.families.family import Family
from plates.data.bound import Bound
from plates.evaluation.branches import branches, integer_states, named_arrays
from plates.evaluation.elements.frame import whole_frame
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.mentions import through_lets
from plates.evaluation.problem import is_complete
from plates.language.program import Declaration
from plates.runtime.arrays import Array

if TYPE_CHECKING:
    from plates.model import Model

_MOST_POINTS, _MOST_COMPONENTS = 2_000, 10
_DEVIATIONS = 1, 2  # at which a Gaussian's ellipses are drawn

Law: TypeAlias = tuple[Family, tuple[Array, ...]]  # its arguments have a first axis for the rows


def find_mixture(bound: Bound) -> tuple[Declaration, Declaration, list[str]] | None:
    """The observed variable, the hidden one that picks its component, and the inputs that it reads."""
    declarations = bound.program.declarations
    for item in declarations.values():
        if not (item.random and item.plates and item.distribution):
            continue
        read = [declarations[name] for name in through_lets(bound.program, item.parent_names)]
        random, inputs = [own for own in read if own.random], [own for own in read if own.role == "input"]
        if len(random) != 1 or random[0].name in bound.values or random[0].plates != item.plates:
            continue
        state = random[0].type
        count = len(state.states) or (state.size and bound.size(state.size))
        usable = all(is_complete(bound, own.name) and own.plates == item.plates for own in (item, *inputs))
        drawable = len(item.type.shape) < 2 - bool(inputs) and not any(own.type.shape for own in inputs)
        drawable &= len(inputs) < 2 and not (item.type.has_states or state.shape)
        if count and count <= _MOST_COMPONENTS and usable and drawable:
            return item, random[0], [own.name for own in inputs]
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
    laws = {k: own for k, value in enumerate(values) if (own := _component(bound, item, state.name, value))}
    shown = slice(None, None, max(len(data) // _MOST_POINTS, 1))
    colours = np.clip(shares[shown] @ palette, 0, 1)
    axes.set(title=title, xlabel=item.name)
    if inputs:
        across = bound.values[inputs[0]].array
        order = np.argsort(across)[shown]
        axes.scatter(across[shown], data[shown, 0], s=12, c=colours)
        axes.set(xlabel=inputs[0], ylabel=item.name)
        for k, (family, arguments) in laws.items():
            means = np.broadcast_to(family.mean(*arguments), across.shape)
            axes.plot(across[order], means[order], color=palette[k])
    elif data.shape[1] > 1:
        axes.scatter(*data[shown, :2].T, s=12, c=colours)
        axes.set(xlabel=f"{item.name}[0]", ylabel=f"{item.name}[1]")
        for k, (family, arguments) in laws.items():
            if all((own == own[0]).all() for own in arguments):  # the same for all rows
                _draw_outline(family, [own[0] for own in arguments], data.shape[1], palette[k], axes)
    else:
        _draw_densities(data[:, 0], shares, laws, palette, axes)


def _component(bound: Bound, item: Declaration, state: str, value: int) -> Law | None:
    """None if its rows do not share a family."""
    frame = whole_frame(bound, item.plates)
    evaluator = Evaluator(Environment(bound, {state: np.full((1, frame.count), value)}), frame)
    chosen = (own for own in branches(evaluator, item) if own.mask is None or own.mask.all())
    if (branch := next(chosen, None)) is None:
        return None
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


def _draw_densities(data: Array, shares: Array, laws: Mapping[int, Law], palette: Array, axes: Any) -> None:
    """Over a histogram: each component's density, averaged over its share of the rows, and their sum."""
    low, high, counts = data.min(), data.max(), all(family.support.discrete for family, _ in laws.values())
    step = max((high - low) // 40, 1)  # of a count's bins
    grid = np.unique(np.linspace(low, high, 300).round()) if counts else np.linspace(low, high, 300)
    axes.hist(data, np.arange(low - 0.5, high + step, step) if counts else 30, density=True, color="0.85")
    rows, total = slice(None, None, max(len(data) // _MOST_POINTS, 1)), np.zeros(len(grid))
    for k, (family, arguments) in laws.items():
        points = grid.reshape(-1, *[1] * max(1 + family.rank, *(min(own.ndim, 2) for own in arguments)))
        with np.errstate(all="ignore"):
            densities = np.exp(family.log_density(points, *(own[rows] for own in arguments)))
        curve = (densities.reshape(len(grid), -1) * shares[rows, k]).mean(axis=1)
        axes.plot(grid, curve, ".-" if counts else "-", color=palette[k])
        total += curve
    if len(laws) == shares.shape[1]:
        axes.plot(grid, total, "--", color="0.2", lw=1)
    axes.set_ylabel("probability" if counts else "density")
