"""The posterior laws of targets, all from one elimination."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from plates.answers.distributions.laws import Component, Finite, Law, Mixture
from plates.builtins.families.discrete import Categorical
from plates.builtins.families.predictive import PointMass
from plates.builtins.families.vectors import ByCell
from plates.data.bound import Bound
from plates.errors import QueryError
from plates.evaluation.branches import integer_states
from plates.evaluation.elements import picks
from plates.evaluation.elements.picks import Pick
from plates.evaluation.mentions import mentioned
from plates.evaluation.problem import Problem, has_blank_cells
from plates.evaluation.values import check_cells, position_among
from plates.exact.elimination import Elimination
from plates.exact.factors.factor import Factor, Ref, Variable
from plates.exact.lowering.lowering import WIDE, Lowering
from plates.exact.lowering.symbolic import SymbolicEvaluator
from plates.exact.predictive import predictive_readings
from plates.exact.readings import Reading, expression_readings, value_readings, with_copies
from plates.exact.steps.belief import Belief
from plates.language.syntax import State
from plates.methods.targets.target import Group, Target, states_of
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget
from plates.runtime.frozen import frozen

MOST_LISTED = 10_000  # a bounded count with more values is given by its formula alone


@frozen(eq=False)
class _Part:
    instances: Pick
    reading: Reading
    shape: tuple[int, ...]


class Posteriors:
    """One forward pass for some groups of targets, with `held` variables as in `Lowering`."""

    def __init__(
        self,
        problem: Problem,
        groups: Sequence[Group],
        held: Mapping[str, Array] | None = None,
        order: Sequence[str] = (),
        strict: bool = True,
        lower: Callable[[Problem, Collection[str]], Lowering] | None = None,
        eliminate: bool = True,
    ) -> None:
        self.problem, self.groups = problem, groups
        self._leaves = _leaves(problem, groups, held or {})
        read: dict[str, None] = {}
        for group in groups:
            for target in group:
                leaf = target.declaration if target in self._leaves else None
                read.update(
                    dict.fromkeys(problem.parents(leaf.name) if leaf else mentioned(target.expression))
                )
        self.lowering = lower(problem, read) if lower else Lowering(problem, read, held, strict, widest=WIDE)
        self._copies: dict[Ref, Variable] = {}
        self._parts = [list(self._parts_of(group)) for group in groups]
        self.factors = self.lowering.factors() + [
            Factor(1, (ref, Ref(copy, 0)), np.where(np.eye(ref.size), 0.0, -np.inf)[..., None])
            for ref, copy in self._copies.items()
        ]
        self.probes_by_group = [[part.reading.probe for part in parts] for parts in self._parts]
        for reading in self.readings if self.lowering.reductions else ():
            self.lowering.read_as[reading.probe] = reading.tables()
        self.probes = [probe for probes in self.probes_by_group for probe in probes]
        self.copies = list(self._copies.values())
        if eliminate:
            self.eliminated(order)

    def eliminated(self, order: Sequence[str] = (), budget: Budget | None = None) -> Posteriors:
        self.elimination = Elimination(
            self.lowering, self.probes, factors=self.factors, extra=self.copies, order=order, budget=budget
        )
        return self

    def _copy(self, ref: Ref) -> Ref:
        variable = ref.variable
        if ref not in self._copies:
            self._copies[ref] = Variable(
                f"{variable.name}[{ref.pick}]", 1, variable.size, variable.states, origin=variable.name
            )
        return Ref(self._copies[ref], 0)

    def _parts_of(self, group: Group) -> Iterator[_Part]:
        first, bound = group[0], self.problem.bound

        def read(evaluator: SymbolicEvaluator, predicted: bool) -> tuple[list[Reading], tuple[int, ...]]:
            evaluator.thresholds = False  # a reading is for each element, so nothing is multiplied out
            evaluator.refuses_undefined = not predicted or evaluator.refuses_undefined
            if predicted and first.declaration:
                readings = predictive_readings(evaluator, first.declaration)
                return list(readings), bound.shape(first.declaration.name)
            if len(group) == 1:
                return expression_readings(evaluator, first.expression)
            value = evaluator.stack([evaluator.numbers(target.expression) for target in group])
            return list(value_readings(evaluator, value)), value.shape

        known = self._has_value(first)
        uniform = known.all() or not known.any()
        for selected in [picks.everything(first.frame.count)] if uniform else picks.partition(known):
            frame = first.frame if uniform else first.frame.narrow(selected)
            work = partial(read, predicted=not known[0 if uniform else picks.as_array(selected)[0]])
            for instances, (readings, shape) in self.lowering.over(frame, work, first.text):
                for found in readings:
                    yield _Part(picks.narrow(selected, instances), with_copies(found, self._copy), shape)

    def _has_value(self, target: Target) -> Array:
        """For each element, or once for all: False if it is a leaf with no data, which is predicted."""
        if target not in self._leaves or target.declaration is None:
            return np.ones(1, bool)
        data = self.problem.bound.values.get(target.declaration.name)
        if data is None or data.at is None:
            return np.array([data is not None])
        return picks.find(data.at, picks.as_array(target.frame.at))[1]

    def laws(self, weights: Array | None = None) -> list[Law]:
        """Averaged over the held batch with these `weights`, which sum to one."""
        self.elimination.require_possible()
        return self.laws_from(self.elimination.beliefs(self.probes, weights))

    @property
    def readings(self) -> list[Reading]:
        return [part.reading for parts in self._parts for part in parts]

    def laws_from(
        self, beliefs: Mapping[Factor, Belief], filled: Callable[[Reading], Reading] = lambda own: own
    ) -> list[Law]:
        """If the readings were recorded, `filled` puts their numbers in."""
        laws = []
        for group, parts in zip(self.groups, self._parts, strict=True):
            shape = parts[0].shape if parts else tuple(map(self.problem.bound.size, group[0].type.shape))
            components = [
                filled(part.reading).component(
                    beliefs[part.reading.probe], picks.as_index(part.instances), shape
                )
                for part in parts
            ]
            components = [piece for whole in components for piece in whole.pieces()]
            laws.append(self._law(group, components, (group[0].frame.count, *shape)))
        return laws

    def _law(self, group: Group, components: list[Component], shape: tuple[int, ...]) -> Law:
        first = group[0]
        if not self.lowering.batch or first.type.discrete:  # far nodes of a grid may overflow harmlessly
            _require_defined(group, components)
        if len(group) > 1:
            return _joint(self.problem, group, components, shape[0])
        certain = all(part.family == PointMass() for part in components)
        listed = self._listed(first, components, certain and shape == (1,) and not self.lowering.batch)
        if listed is None:
            return Mixture(components, shape)
        states, numbers = listed
        check_cells(math.prod(shape) * float(len(states)), f"the posterior of {first.text}")
        formula = None if certain or first.type.kind != "int" else Mixture(components, shape)
        return Finite(_probabilities(components, shape, numbers), (states,), formula)

    def _listed(
        self, target: Target, components: list[Component], few: bool
    ) -> tuple[Sequence[State], Array] | None:
        """A target's states and the number that stands for each, if they can be listed."""
        labels = states_of(self.problem.bound, target.type)
        if labels is not None:
            return labels, np.array(integer_states(target.type) or range(len(labels)))
        if not components or not (target.type.kind == "int" or (few and len(components[0].weights) > 1)):
            return None
        if all(part.family == PointMass() for part in components):
            numbers = _distinct([part.arguments[0] for part in components])
            small = len(numbers) <= MOST_LISTED or target.frame.count == 1
            return (numbers.tolist(), numbers) if small else None
        ends = [
            part.arguments if part.family == PointMass() else part.family.bounds(*part.arguments)
            for part in components
        ]
        low, high = min(np.min(end[0]) for end in ends), max(np.max(end[-1]) for end in ends)
        if not high - low < MOST_LISTED:
            return None
        return range(int(low), int(high) + 1), np.arange(int(low), int(high) + 1)


def law_of_points(bound: Bound, target: Target, values: Array, weights: Array) -> Law:
    """From values and their probabilities, both as (points, elements, *cells)."""
    components = [Component(PointMass(), weights, (values,), slice(None))]
    _require_defined((target,), components)
    labels, numbers = states_of(bound, target.type), _distinct([values[weights > 0]])
    if labels is not None:
        numbers = np.array(integer_states(target.type) or range(len(labels)))
    check_cells(values.size * float(len(numbers)), f"the posterior of {target.text}")
    probs = np.stack([np.where(values == number, weights, 0).sum(axis=0) for number in numbers], axis=-1)
    return Finite(probs, (numbers.tolist() if labels is None else labels,))


def _leaves(problem: Problem, groups: Sequence[Group], held: Mapping[str, Array]) -> set[Target]:
    """The targets whose missing elements nothing else reads, and which can therefore be predicted."""
    names = [name for group in groups for target in group for name in mentioned(target.expression)]
    read = {
        p.name for item in (*problem.relevant([*names, *held]), *problem.conditions) for p in item.parents
    }
    read.update(
        name
        for group in groups
        for t in group
        if len(group) > 1 or t.declaration is None
        for name in mentioned(t.expression)
    )
    found = set()
    for target, *_ in groups:
        declaration = target.declaration
        if declaration and declaration.random and declaration.distribution is not None:
            if not all(node.family.has_summaries for node in declaration.distributions):
                continue
            data = problem.bound.values.get(declaration.name)
            if (
                declaration.name not in read
                and declaration.name not in held
                and not (data and has_blank_cells(data.array))
            ):
                found.add(target)
    return found


def _require_defined(group: Group, components: list[Component]) -> None:
    """Values that cannot occur may be anything, but leaving out others would leave out their probability."""
    for part in components:
        undefined = ~np.isfinite(part.arguments[0]) if part.family == PointMass() else np.False_
        if undefined.any() and (undefined & (part.weights > 0)).any():
            raise QueryError(
                f"{', '.join(target.text for target in group)} is infinite or undefined at some values "
                "that can occur: rule them out with a condition after the bar, or with 'if'"
            )


def _distinct(arrays: list[Array]) -> Array:
    """The finite values in order, as integers if they all are."""
    numbers = np.concatenate([np.zeros(0, int), *(array.ravel() for array in arrays)])
    numbers = numbers if picks.rising(numbers) else np.unique(numbers)
    numbers = numbers[np.isfinite(numbers)]
    whole = not (numbers % 1).any() and (np.abs(numbers) < 2.0**63).all()
    return np.asarray(numbers, int if whole else float)


def _probabilities(components: list[Component], shape: tuple[int, ...], numbers: Array) -> Array:
    """(elements, *cells, states)"""
    if len(components) == 1 and components[0].family == PointMass():
        weights, (values,) = components[0].weights, components[0].arguments
        if weights.shape == (len(numbers), *shape) and np.array_equal(values.ravel(), numbers):
            return np.moveaxis(weights, 0, -1)  # the belief of a variable itself
    total = np.zeros((len(numbers), *shape))
    for part in map(_cell_by_cell, components):
        if part.family == PointMass():
            codes = position_among(numbers.tolist(), part.arguments[0])
            if codes[0].size == 1:  # each member is one state for all the elements
                for code, weights in zip(
                    np.broadcast_to(codes.ravel(), len(part.weights)), part.weights, strict=True
                ):
                    if code < len(numbers):
                        total[code][part.at] += weights
                continue
            masses = [np.where(codes == code, part.weights, 0.0).sum(axis=0) for code in range(len(numbers))]
        elif part.family == Categorical():
            masses = list(np.moveaxis((part.weights[..., None] * part.arguments[0]).sum(axis=0), -1, 0))
        else:
            masses = [
                part.weighted(np.exp(part.family.log_density(number, *part.arguments))) for number in numbers
            ]
        for code, mass in enumerate(masses):
            total[code][part.at] += mass
    return np.moveaxis(total, 0, -1)


def _cell_by_cell(part: Component) -> Component:
    if not isinstance(part.family, ByCell):
        return part
    family, arguments = part.family.cell(*part.arguments)
    return Component(family, part.weights[..., None], arguments, part.at)


def _joint(problem: Problem, group: Group, components: list[Component], count: int) -> Finite:
    """From the readings of the targets stacked into one vector."""
    states: list[Sequence[State]] = []
    numbers = []
    for place, target in enumerate(group):
        labels = states_of(problem.bound, target.type)
        found = _distinct([part.arguments[0][..., place] for part in components]).tolist()
        states.append(found if labels is None else labels)
        numbers.append(found if labels is None else integer_states(target.type) or range(len(labels)))
    sizes = [len(own) for own in states]
    Budget.from_limits().afford(
        math.prod(map(float, sizes)) * count, lambda: tuple(target.text for target in group)
    )
    probs = np.zeros((count, math.prod(sizes)))
    for part in components:
        codes = [position_among(own, part.arguments[0][..., place]) for place, own in enumerate(numbers)]
        cell = np.ravel_multi_index(codes, sizes, mode="clip")
        np.add.at(probs, (np.arange(count)[part.at][None], cell), part.weights[..., 0])
    return Finite(probs.reshape(count, *sizes), states)
