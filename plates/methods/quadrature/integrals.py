"""The laws of targets on a grid, on the coarser grids within it, and in its outer shells."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from plates.answers.distributions.draws import Empirical, Tabulated
from plates.answers.distributions.laws import Finite, Law, Mixture
from plates.answers.distributions.nodes import Nodes
from plates.builtins.families.predictive import PointMass
from plates.builtins.functions import Function
from plates.density.covariances import chunk_size
from plates.density.held import in_chunks, some
from plates.errors import NotConverged
from plates.evaluation.elements import picks
from plates.evaluation.elements.frame import Frame, in_parts
from plates.evaluation.environment import Environment
from plates.evaluation.evaluator import Evaluator
from plates.evaluation.mentions import mentioned, through_lets
from plates.evaluation.problem import Problem
from plates.evaluation.values import COMPARISONS, Value
from plates.methods.draws.summaries import listing, require_defined, tally, target_values
from plates.methods.exact.laws import Posteriors
from plates.methods.quadrature.grid import Grid
from plates.methods.targets.asked_rows import asked_rows
from plates.methods.targets.target import Group
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget
from plates.runtime.frozen import frozen

_TEETH = 8  # single values that a continuous quantity may take before they are put down to the grid


@frozen(eq=False)
class Integral:
    law: Law
    coarser: Sequence[Law]
    # The mass of the two outer shells and the law within each, if neither is empty.
    shells: list[tuple[float, Law]]
    doubt: float = 0.0  # mass that may lie on the wrong side of an edge


def sources(problem: Problem, group: Group) -> list[str]:
    """The unobserved variables that a group's expressions read."""
    program = problem.bound.program
    names = through_lets(program, [name for target in group for name in mentioned(target.expression)])
    return [name for name in names if program.declarations[name].random and not problem.complete(name)]


def integrals(grid: Grid, groups: Sequence[Group], only_means: bool = False) -> list[Integral]:
    problem, held = grid.density.problem, set(grid.density.layout.names)
    mixed = [group for group in groups if not held.issuperset(sources(problem, group))]
    found = dict(zip(mixed, _of_eliminated(grid, mixed), strict=True)) if mixed else {}
    for group in () if only_means else mixed:
        _require_smooth(group, found[group].law)
    return [found.get(group) or _of_held(grid, group) for group in groups]


# Functions of the held variables alone.


class _EdgeFinder(Evaluator):
    """Notes by how much each comparison holds or fails, since an answer jumps where that passes zero."""

    def __init__(self, environment: Environment, frame: Frame, margins: list[Array]) -> None:
        super().__init__(environment, frame)
        self._margins = margins
        self._signed: dict[Value, Value] = {}

    def call(self, function: Function, arguments: Sequence[Value]) -> Value:
        result = super().call(function, arguments)
        if function.name == "abs":
            self._signed[result] = arguments[0]
        return result

    def _sides(self, value: Value) -> list[Value]:
        """An absolute value has a kink, but each of the things that it may equal is smooth."""
        signed = self._signed.get(value)
        return [value] if signed is None else [signed, Value(-signed.array, signed.rank)]

    def binary(self, symbol: str, left: Value, right: Value) -> Value:
        if symbol in COMPARISONS and "f" in (left.array.dtype.kind, right.array.dtype.kind):
            for margin in (
                Evaluator.binary(self, "-", a, b) for a in self._sides(left) for b in self._sides(right)
            ):
                if not margin.known:
                    self._margins.append(margin.array.reshape(self.environment.batch, -1))
        return super().binary(symbol, left, right)


def margins_of(problem: Problem, held: dict[str, Array], group: Group) -> Array:
    """(held points, comparisons)"""
    environment, declarations = Environment(problem.bound, held), problem.declarations
    margins = [np.zeros((environment.batch, 0))]
    names = through_lets(problem.bound.program, [name for t in group for name in mentioned(t.expression)])
    lets = [
        declarations[n].value for n in names if declarations[n].role == "let" and not declarations[n].plates
    ]
    outside = Frame(problem.bound.domain(()), 0, 1)
    for frame, node in [
        *((t.frame, t.expression) for t in group),
        *((outside, node) for node in lets if node),
    ]:
        list(in_parts(frame, lambda part: _EdgeFinder(environment, part, margins).value(node)))  # noqa: B023
    return np.concatenate(margins, axis=1)


def _of_held(grid: Grid, group: Group) -> Integral:
    problem, nodes, count = grid.density.problem, grid.nodes, len(grid.nodes.weights)
    environment = Environment(problem.bound, grid.held)
    Budget.from_limits().afford(float(count) * group[0].frame.count, lambda: ())
    margins = (
        margins_of(problem, grid.held, group) if nodes.axes and group[0].type.discrete else np.zeros((0, 0))
    )
    if margins.size:
        axis = max(nodes.axes, key=lambda axis: nodes.variation(margins > 0, axis).sum())
        return _with_edges(grid, group, margins, axis)
    values = [target_values(environment, target, count) for target in group]
    if listed := listing(problem, environment, group, values):
        states, codes = listed
        law, *coarser = (tally(codes[own.members], states, own.weights) for own in (nodes, *nodes.coarser))
        return Integral(law, coarser, [])
    require_defined(group[0], values[0])

    def law_on(own: Nodes) -> Law:
        smooth = own.axes and values[0].dtype.kind == "f"
        return (
            Tabulated(values[0][own.members], own)
            if smooth
            else Empirical(values[0][own.members], own.weights)
        )

    shells = [(nodes.weights[at].sum(), at) for at in (grid.shells == 1, grid.shells == 2) if at.any()]
    outer: list[tuple[float, Law]] = [
        (m, Empirical(values[0][at], nodes.weights[at] / m)) for m, at in shells
    ]
    return Integral(law_on(nodes), list(map(law_on, nodes.coarser)), outer)


def _with_edges(grid: Grid, group: Group, margins: Array, axis: int) -> Integral:
    """Mass is moved across each edge from the nodes beside it, and into new nodes where two edges are close."""
    problem, fine = grid.density.problem, grid.nodes
    coordinates, patches, rules = [fine.coordinates * 1.0], [fine.patches], []
    for own in (fine, *fine.coarser):
        cuts, members = own.cuts(margins[own.members], axis), np.arange(len(fine.weights))[own.members]
        before, after = members[cuts.before], members[cuts.after]
        pairs = np.flatnonzero(before[1:] == before[:-1])
        added = sum(map(len, patches)) + np.arange(len(pairs))
        patches.append(fine.patches[before[pairs]])
        coordinates.append(fine.coordinates[before[pairs]] * 1.0)
        coordinates[-1][:, axis] += own.stride * (cuts.fraction[pairs] + cuts.fraction[pairs + 1]) / 2
        after[pairs] = before[pairs + 1] = added
        rules.append(
            (
                np.concatenate([members, before, after]),
                np.concatenate([own.weights, cuts.transfer, -cuts.transfer]),
            )
        )
    points = grid.points(np.concatenate(coordinates), np.concatenate(patches))
    Budget.from_limits().afford(float(len(points)) * group[0].frame.count, lambda: ())
    environment = Environment(problem.bound, grid.density.layout.values(points))
    values = [target_values(environment, target, len(points)) for target in group]
    listed = listing(problem, environment, group, values)
    law, *coarser = (
        tally(listed[1][at], listed[0], weights) if listed else Empirical(values[0][at], weights)
        for at, weights in rules
    )
    return Integral(law, coarser, [], fine.doubt(margins, axis))


# Mixtures over the nodes of what elimination gives at each.


def _of_eliminated(grid: Grid, groups: Sequence[Group]) -> list[Integral]:
    """Nodes that count towards the same laws are eliminated together, so that each is visited once."""
    problem, nodes = grid.density.problem, grid.nodes
    Budget.from_limits().afford(
        float(len(nodes.weights)) * sum(group[0].frame.count for group in groups), lambda: ()
    )
    held, asked = grid.held, asked_rows(problem, groups)
    if asked and held.keys() >= set(asked.shared):
        problem, groups, held = asked.problem, asked.groups, asked.cut(held)
    belongs = np.zeros((len(nodes.coarser) + 3, len(nodes.weights)), bool)
    belongs[0], belongs[-2], belongs[-1] = True, grid.shells == 1, grid.shells == 2
    for row, coarse in enumerate(nodes.coarser, 1):
        belongs[row, coarse.members] = True
    size = 8 * chunk_size(problem, [name for group in groups for name in sources(problem, group)])
    pieces: list[tuple[Array, float, list[Law]]] = []
    for alike in map(picks.as_array, picks.partition(2 ** np.arange(len(belongs)) @ belongs)):

        def piece(members: slice, alike: Array = alike) -> tuple[Array, float, list[Law]]:
            at = alike[members]
            twice = np.resize(at, max(len(at), 2))  # a batch of one is no batch
            weights = nodes.weights[twice] / nodes.weights[twice].sum()
            laws = Posteriors(problem, groups, some(held, twice), strict=False).laws(weights)
            return belongs[:, at[0]], float(nodes.weights[at].sum()), laws

        pieces += in_chunks(len(alike), size, piece)
    found = []
    for place in range(len(groups)):
        parts = [
            [(mass, laws[place]) for rows, mass, laws in pieces if rows[row]] for row in range(len(belongs))
        ]
        states = _all_states([law for _, law in parts[0]])
        law, *coarser = (_blend(own or parts[0], states) for own in parts[:-2])
        shells = [(sum(mass for mass, _ in own), _blend(own, states)) for own in parts[-2:] if own]
        found.append(Integral(law, coarser, shells))
    return found


def _all_states(laws: Sequence[Law]) -> list[Sequence[int | str]] | None:
    """The values that a count is seen to take may differ from piece to piece."""
    tables = [law for law in laws if isinstance(law, Finite)]
    if len(tables) < len(laws):
        return None
    return [
        own[0] if all(list(states) == list(own[0]) for states in own) else sorted(set().union(*own))
        for own in zip(*(table.states for table in tables), strict=True)
    ]


def _blend(parts: Sequence[tuple[float, Law]], states: list[Sequence[int | str]] | None) -> Law:
    total = sum(mass for mass, _ in parts)
    if states is None:
        formulas = [(mass, law.formula) for mass, law in parts if law.formula is not None]
        if len(formulas) < len(parts):
            raise NotConverged("what is asked for has too many values to list")
        members = [
            replace(c, weights=c.weights * (mass / total)) for mass, law in formulas for c in law.components
        ]
        return Mixture(members, formulas[0][1].shape)
    probs: Array | None = None
    for mass, law in parts:
        assert isinstance(law, Finite)
        if probs is None:
            probs = np.zeros((*law.probs.shape[: -len(states)], *map(len, states)))
        places = [_places(own, every) for own, every in zip(law.states, states, strict=True)]
        where: Any = (..., *np.ix_(*places))
        probs[where] += law.probs * (mass / total)
    assert probs is not None
    return Finite(probs, states)


def _places(own: Collection[int | str], every: Sequence[int | str]) -> list[int]:
    place = {state: number for number, state in enumerate(every)}
    return [place[state] for state in own]


def _require_smooth(group: Group, law: Law) -> None:
    """A cell that only held and finite variables decide would come out as a comb of single values."""
    if not isinstance(law, Mixture) or group[0].type.discrete:
        return
    for part in (part for part in law.components if part.family == PointMass() or part.family.gaussian):
        certain = part.family.variance(*part.arguments).max(axis=0) == 0
        if certain.any() and len(np.unique(part.family.mean(*part.arguments)[:, certain], axis=0)) > _TEETH:
            raise NotConverged(
                f"{group[0].text} mixes variables that are integrated with others that are not"
            )
