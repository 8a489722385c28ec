"""Components that the model cannot tell apart, and giving them the same labels in every draw.

The model's text suggests which axes a switch's states run along. Whether permuting those really leaves the
joint density as it is, is then tested with numbers.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

import numpy as np

from plates.builtins.families.discrete import Bernoulli
from plates.data.bound import Bound
from plates.density.held import Held, State, batch_of, data_with_gaps, some
from plates.density.holding import plain_values
from plates.density.joint import Joint
from plates.evaluation.branches import integer_states
from plates.evaluation.mentions import mentioned, through_lets
from plates.language.program import Declaration, Distribution, PlateIndex, Position, Reference, Size
from plates.language.syntax import Expression, Index
from plates.language.trees import walk
from plates.runtime.arrays import Array

_MOST_STATES = 1000
_MOST_FEATURES = 2000  # of one variable, by which components are recognised
_ROUNDS = 8
_TELLING = (
    "real",
    "positive",
    "ordered",
    "cov",
    "corr",
    "unit",
    "simplex",
)  # kinds, by how naturally they order components


def axes_of(bound: Bound, name: str) -> list[tuple[Size, int]]:
    """The size and length of each axis, plates first; ragged plates count as one axis with no size."""
    declaration = bound.program.declarations[name]
    domain = bound.domain(declaration.plates)
    own = list(zip(declaration.type.shape, bound.shape(name), strict=True))
    if domain.shape is None:
        return [*[("", 1)] * (len(declaration.plates) - 1), ("", domain.count), *own]
    return [
        *zip((bound.program.plates[plate].size for plate in declaration.plates), domain.shape, strict=True),
        *own,
    ]


@dataclass
class Components:
    """What a permutation of `count` components acts on."""

    bound: Bound
    count: int
    switches: list[str]  # their values are components
    axes: dict[str, set[int]] = field(default_factory=dict)
    chances: list[str] = field(default_factory=list)  # of the second of two components
    classes: list[Array] = field(default_factory=list)  # components that are exchangeable with each other

    def _unfolded(self, name: str, array: Array) -> Array:
        return array.reshape(len(array), *(length for _, length in axes_of(self.bound, name)))

    def permuted(self, held: Held, orders: Array) -> State:
        """In member b of the batch, component k becomes what was `orders[b, k]`."""
        found = dict(held)
        for name in filter(held.__contains__, self.axes):
            array, axes = self._unfolded(name, held[name]), self.axes[name]
            for axis in axes:
                moved = np.moveaxis(array, axis + 1, 1)[np.arange(len(orders))[:, None], orders]
                array = np.moveaxis(moved, 1, axis + 1)
            found[name] = array.reshape(held[name].shape)
        for name in filter(held.__contains__, self.switches):
            labels = np.argsort(orders, axis=1).astype(found[name].dtype)
            found[name] = np.take_along_axis(labels, found[name].reshape(len(orders), -1), 1).reshape(
                held[name].shape
            )
        for name in self.chances:
            found[name] = np.where(
                orders[:, 0].reshape(-1, *(1,) * (held[name].ndim - 1)), 1 - found[name], found[name]
            )
        return found

    def features(self, held: Held) -> Array:
        """(batch, components, numbers), the most telling first."""
        declarations, found = self.bound.program.declarations, []
        continuous = [name for name in self.axes if not declarations[name].type.discrete]
        for name in sorted(continuous, key=lambda name: _TELLING.index(declarations[name].type.kind)):
            array, axes = self._unfolded(name, held[name]), sorted(axis + 1 for axis in self.axes[name])
            array = np.moveaxis(array, axes, range(1, len(axes) + 1))
            diagonal: tuple[Any, ...] = (slice(None), *[np.arange(self.count)] * len(axes))
            array = array[diagonal].reshape(len(array), self.count, -1)
            array = array[..., :: -(-array.shape[-1] // _MOST_FEATURES) or 1]
            found.append(array if declarations[name].type.cell.kind == "real" else np.sqrt(array))
        for name in filter(held.__contains__, self.switches) if not found else ():
            found.append(
                held[name].reshape(batch_of(held), 1, -1)[..., :_MOST_FEATURES] == np.c_[: self.count]
            )
        return np.concatenate(found, axis=2, dtype=float)


def switch_groups(bound: Bound, switches: Iterable[str]) -> dict[tuple[object, int], list[str]]:
    """By the name and the number of their states."""
    groups: dict[tuple[object, int], list[str]] = {}
    for name in switches:
        type_ = bound.program.declarations[name].type
        count = len(type_.states) if type_.size is None else bound.size(type_.size)
        if 1 < count <= _MOST_STATES and not integer_states(type_):
            groups.setdefault((type_.size, count), []).append(name)
    return groups


def subscripts(declarations: Iterable[Declaration]) -> Iterator[tuple[str, int, Expression]]:
    """Each axis of a declaration that these subscript, with the subscript."""
    for declaration in declarations:
        for node in walk(declaration.distribution, declaration.value):
            base, more = (node.base, node.indices) if isinstance(node, Index) else (node, ())
            if isinstance(base, Reference):
                for axis, subscript in enumerate((*base.indices, *more)):
                    yield base.name, axis, subscript.operand if isinstance(subscript, Position) else subscript


def suggested(bound: Bound, names: Collection[str], switches: list[str], count: int) -> Components:
    """Of the unknowns or params `names`: the axes that the switches subscript or are drawn along, and their like."""
    found, program = Components(bound, count, switches), bound.program
    declarations, subscripted = program.declarations, list(subscripts(program.declarations.values()))
    marked = {
        (name, axis)
        for name, axis, subscript in subscripted
        if isinstance(subscript, Reference) and subscript.name in switches
    }
    for node in walk(*(declarations[name].distribution for name in switches)):
        if isinstance(node, Distribution):
            for name in through_lets(program, mentioned(node)):
                if name not in names or declarations[name].type.discrete:
                    continue
                if node.family != Bernoulli():
                    marked.add((name, len(axes_of(bound, name)) - 1))
                elif declarations[name].type.kind == "unit" and name not in found.chances:
                    found.chances.append(name)
    sizes = {declarations[name].type.size for name in switches}
    sizes |= {axes_of(bound, name)[axis][0] for name, axis in marked if 0 <= axis < len(axes_of(bound, name))}
    plates = {
        subscript.name
        for name, axis, subscript in subscripted
        if (name, axis) in marked and isinstance(subscript, PlateIndex)
    }
    for name, axis in marked:
        plates.update(declarations[name].plates[axis : axis + 1])
    outcomes = {  # the last axis of these runs over the states of some other variable
        name
        for item in declarations.values()
        if item.random and item.type.discrete and item.name not in switches
        for name in item.parent_names
        if declarations[name].type.kind == "simplex"
    }
    for name in names:
        own = declarations[name].plates
        for axis, (size, length) in enumerate(axes_of(bound, name)):
            alike = (isinstance(size, str) and size and size in sizes) or not plates.isdisjoint(
                own[axis : axis + 1]
            )
            if name in outcomes and axis == len(axes_of(bound, name)) - 1:
                continue
            if length == count and (alike or (name, axis) in marked):
                found.axes.setdefault(name, set()).add(axis)
    return found


def _classes(joint: Joint, components: Components, probes: Held, logs: Array) -> list[Array]:
    """Components can be exchanged if that changes neither the density at the probes nor any data."""
    data = {
        name: data_with_gaps(joint.problem, name) for name in probes if name in joint.problem.bound.values
    }

    def exchangeable(first: int, second: int) -> bool:
        order = np.arange(components.count)
        order[[first, second]] = second, first
        swapped = components.permuted(probes, np.tile(order, (len(logs), 1)))
        kept = all(((swapped[name] == known) | np.isnan(known)).all() for name, known in data.items())
        return kept and np.allclose(joint.logs(swapped), logs, rtol=1e-11, atol=1e-7)

    classes: list[list[int]] = []
    for component in range(components.count):
        home = next((members for members in classes[:3] if exchangeable(members[0], component)), None)
        if home is None:
            classes.insert(0, home := [])
        home.append(component)
    return [np.array(members) for members in classes if len(members) > 1]


def exchangeable_components(joint: Joint, state: Held, rng: np.random.Generator) -> list[Components]:
    """`state` has chains of positive probability."""
    if not joint.continuous:
        return []
    bound = joint.problem.bound
    groups = switch_groups(
        bound,
        (name for name in joint.discrete if any(name in t.switches for t in joint.around([name]).terms)),
    )
    if not groups:
        return []
    plain = plain_values(joint.problem, joint.names, 1, rng)
    probes = {name: np.concatenate([np.asarray(state[name][:2]), plain[name]]) for name in joint.names}
    logs = joint.logs(probes)
    if not np.isfinite(logs).any():
        return []
    probes, logs = some(probes, np.isfinite(logs)), logs[np.isfinite(logs)]
    found = []
    for (_, count), switches in groups.items():
        for tried in [switches, *([name] for name in switches if 1 < len(switches) < 5)]:
            components = suggested(bound, joint.names, tried, count)
            # With nothing to permute but the switches, their labels stand for something.
            components.classes = _classes(joint, components, probes, logs) if components.axes else []
            if components.classes:
                found.append(components)
                if tried is switches:
                    break
    return found


class Alignment:
    """Matches each draw's components to their means in some first draws, whose order is by rising mean."""

    def __init__(self, components: Components, draws: Held) -> None:
        self.components, features = components, components.features(draws)
        self._means, spread = features[-1], features.var(axis=(0, 1))
        self._variances = np.where(spread > 0, spread, 1.0)
        floor = 1e-6 * self._variances
        for _ in range(_ROUNDS):
            aligned = np.take_along_axis(features, self._orders(features)[..., None], 1)
            self._means, self._variances = aligned.mean(axis=0), aligned.var(axis=0).mean(axis=0) + floor
        for members in components.classes:
            self._means[members] = self._means[members[np.argsort(self._means[members, 0], kind="stable")]]

    def _orders(self, features: Array) -> Array:
        orders = np.tile(np.arange(self.components.count), (len(features), 1))
        for members in self.components.classes:
            centre = self._means[members].mean(axis=0)
            fits = (
                (self._means[members] - centre)
                / self._variances
                @ np.swapaxes(features[:, members] - centre, 1, 2)
            )
            orders[:, members] = members[_best_matches(fits)]
        return orders

    def __call__(self, draws: Held) -> State:
        return self.components.permuted(draws, self._orders(self.components.features(draws)))

    def leaves(self, draws: Held) -> Array:
        """Which of these are aligned already."""
        orders = self._orders(self.components.features(draws))
        return np.asarray((orders == np.arange(self.components.count)).all(axis=1))

    @property
    def note(self) -> str:
        components = self.components
        count, names = sum(map(len, components.classes)), ", ".join([*components.chances, *components.axes])
        return (
            f"{count} components of {', '.join(components.switches)} are exchangeable: "
            f"their labels in {names} were aligned across draws and chains"
        )


def _best_matches(fits: Array) -> Array:
    """For each (labels, components) matrix, the component of each label with the greatest total fit."""
    if (count := fits.shape[1]) <= 4:  # trying every order is quicker than importing scipy
        orders = np.array(list(permutations(range(count))))
        return np.asarray(orders[np.nan_to_num(fits)[:, range(count), orders].sum(axis=2).argmax(axis=1)])
    from scipy.optimize import linear_sum_assignment

    return np.stack([linear_sum_assignment(fit, maximize=True)[1] for fit in np.nan_to_num(fits)])
