"""Plans variable elimination from the structure of the factors alone, and caches the plans.

It extends tensor variable elimination (Obermeyer and others, 2019) to chains and indexed plates.
Whatever can be eliminated element by element goes first, deepest plates first; then chains. When
neither is left, the cheapest variable in the way is unrolled or fused, if that fits the budget.
Finite variables outside all plates go last, in one contraction.
"""

from __future__ import annotations

import copy
import heapq
import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np

from plates.errors import NoExactRoute, TooLarge
from plates.evaluation.elements import picks
from plates.evaluation.elements.picks import Pick
from plates.exact.chains.chain import Chain, UnevenLags
from plates.exact.chains.finite import FiniteChainStep
from plates.exact.chains.gaussian import GaussianChainStep
from plates.exact.factors.factor import Variable
from plates.exact.factors.grouping import Grouping
from plates.exact.factors.reductions import ADDENDS
from plates.exact.plan import Plan, bytes_of
from plates.exact.steps.bucket import Blocked, Bucket, Neighbourhood, anchor
from plates.exact.steps.conjugate import ConjugateStep
from plates.exact.steps.convolution import ConvolutionStep
from plates.exact.steps.gaussian import GaussianStep
from plates.exact.steps.outline import Outline
from plates.exact.steps.rewriting import Divide, Fuse, Unroll, tangled_rows
from plates.exact.steps.step import Step
from plates.exact.steps.table import TableStep
from plates.exact.steps.width import is_wider
from plates.exact.structure import Structure
from plates.graph.pruning import reachable
from plates.runtime.budget import Budget
from plates.runtime.cache import Cache

_FEW_ATOMS = 100  # unrolling these is quick, whatever comes of it
_WIDE_STEPS = 64  # an order has at least so many steps' worth of tables as wide as the graph

_plans: Cache[Plan | TooLarge] = Cache(count=512, room=2**28)


def plan(structure: Structure) -> Plan:
    """The plan for a structure, which is made once if it is asked for again soon. So is a refusal."""
    found = _plans.get(structure)
    if found is None:
        structure = structure.copy()
        try:
            found = _Planner(structure).plan()
        except TooLarge as refusal:
            _plans.put(structure, copy.copy(refusal), bytes_of(structure.unpacked()[1]))
            raise
        _plans.put(structure, found, found.bytes)
    if isinstance(found, TooLarge):
        raise copy.copy(found)
    return found


class _Planner:
    def __init__(self, structure: Structure) -> None:
        self._structure, self._budget, self._order = structure, structure.budget, structure.order
        self._variables, self._inputs = structure.unpacked()
        self._maximised = {self._variables[place] for place in structure.maximised}
        self._pooled = {self._inputs[place] for place in structure.pooled}
        self._running = any(variable.running for variable in self._variables)
        self._steps: list[Step] = []
        self._factors: dict[Outline, None] = {}
        self._touching: dict[Variable, dict[Outline, None]] = {}  # of the variables yet to be eliminated
        self._scalars: list[Variable] = []
        self._queue: list[tuple[tuple[float, ...], int, Variable]] = []
        self._queued: dict[Variable, int] = {}  # each variable's latest ticket; older entries are skipped
        self._tickets = itertools.count()
        self._obstacles: dict[Variable, tuple[Variable, ...]] = {}

    def plan(self) -> Plan:
        for variable in self._variables[: self._structure.eliminated]:
            self._enter(variable)
        self._replace([], self._inputs)
        while self._touching:
            self._advance()
        if not self._structure.partial:
            grouped = [(factor, Grouping(0, factor.count, 1)) for factor in self._factors]
            bucket = Bucket(
                self._scalars, 0, grouped, Neighbourhood(set(self._scalars), grouped), self._budget
            )
            self._take([TableStep(bucket, self._maximised, self._order)])
        return Plan(tuple(self._variables), tuple(self._inputs), tuple(self._steps), tuple(self._factors))

    # Bookkeeping.

    def _enter(self, variable: Variable) -> None:
        if variable.finite and variable.count == 1 and not self._structure.partial:
            self._scalars.append(variable)
        elif variable.count:
            self._touching[variable] = {}
            self._enqueue(variable)

    def _enqueue(self, variable: Variable) -> None:
        asked = self._order.index(variable.name) if variable.name in self._order else len(self._order)
        priority = (variable in self._maximised, asked, -variable.count, len(self._touching[variable]))
        self._queued[variable] = next(self._tickets)
        heapq.heappush(self._queue, (priority, self._queued[variable], variable))

    def _replace(self, old: Sequence[Outline], new: Sequence[Outline]) -> None:
        changed: dict[Variable, None] = {}
        for factors, adding in ((old, False), (new, True)):
            for factor in factors:
                pending = [ref.variable for ref in factor.refs if ref.variable in self._touching]
                changed.update(dict.fromkeys(pending))
                for index in (self._factors, *(self._touching[variable] for variable in pending)):
                    if adding:
                        index[factor] = None
                    else:
                        index.pop(factor, None)
        for variable in changed:
            self._enqueue(variable)

    def _take(self, steps: Sequence[Step], gone: Sequence[Variable] = ()) -> None:
        for variable in gone:
            del self._touching[variable]
        for step in steps:
            self._steps.append(step)
            self._replace(step.inputs, step.outputs)

    def _around(self, variables: Iterable[Variable]) -> list[Outline]:
        return list(dict.fromkeys(factor for variable in variables for factor in self._touching[variable]))

    def _advance(self) -> None:
        while self._queue:
            _, ticket, variable = heapq.heappop(self._queue)
            if variable in self._touching and self._queued[variable] == ticket:
                try:
                    self._eliminate(variable)
                except Blocked as blocked:
                    self._obstacles[variable] = blocked.variables
        groups: dict[Variable, Sequence[Variable]] = {}  # that would be swept together
        if self._touching and not any(self._sweep(variable, groups) for variable in list(self._touching)):
            self._clear_the_way()

    # Element by element.

    def _check_turn(self, variable: Variable) -> None:
        """Finite variables wait for the continuous ones, a precision for what it scales, a maximum for the sums."""
        for factor in self._touching[variable]:
            if (variable.finite and not factor.table) or (variable.prior and factor.gaussian is not None):
                raise Blocked()
            if variable in self._maximised and not all(
                ref.variable in self._maximised for ref in factor.refs
            ):
                raise Blocked(*([variable] if variable.finite else []))
        if self._running and variable.finite and variable.count > 1 and self._crosses_chains(variable):
            raise Blocked(variable)

    def _crosses_chains(self, variable: Variable) -> bool:
        """Going element by element would join all the terms of a reduction, or all the reductions of a term."""
        factors = self._touching[variable]
        if variable.running:
            others = (ref.variable for factor in factors for ref in factor.axes)
            return not all(other.running and other.count == variable.count for other in others)
        links = [factor.count for factor in factors if any(ref.variable.running for ref in factor.axes)]
        return sum(links) > variable.count or len(links) > _FEW_ATOMS

    def _survey(self, variables: Sequence[Variable]) -> tuple[list[tuple[Outline, Grouping]], Neighbourhood]:
        own, count = set(variables), variables[0].count
        grouped = [
            (factor, Grouping(anchor(factor, own), factor.count, count)) for factor in self._around(variables)
        ]
        return grouped, Neighbourhood(own, grouped)

    def _eliminate(self, variable: Variable) -> None:
        factors = list(self._touching[variable])
        if addends := next((factor for factor in factors if factor.label == ADDENDS), None):
            self._take([ConvolutionStep(variable, addends, factors, self._budget)], [variable])
            return
        self._check_turn(variable)
        variables, (grouped, around) = [variable], self._survey([variable])
        if variable.finite and len(variables := self._block(variable)) > 1:
            grouped, around = self._survey(variables)
        try:
            self._take(self._steps_by_class(variables, grouped, around), variables)
        except TooLarge:
            if not variable.finite or variable.count == 1:
                raise
            raise Blocked(variable) from None

    def _block(self, first: Variable) -> list[Variable]:
        """Finite variables that are joined only element to element, and so can go in one contraction."""
        block, tried = {first: None}, {first}
        pending = [first]
        for member in pending:
            for other in (ref.variable for factor in self._touching[member] for ref in factor.axes):
                if other in tried or not self._alike(first, other):
                    continue
                tried.add(other)
                try:
                    self._check_turn(other)
                    self._survey([other])
                    block[other] = None
                    for factor in self._touching[other]:
                        anchor(factor, block)
                except Blocked:
                    block.pop(other, None)
                else:
                    pending.append(other)
        return pending

    def _alike(self, first: Variable, other: Variable) -> bool:
        same_kind = (first.count, first.finite, first.prior) == (other.count, other.finite, other.prior)
        return (
            other in self._touching and same_kind and (first in self._maximised) == (other in self._maximised)
        )

    def _steps_by_class(
        self, variables: list[Variable], grouped: list[tuple[Outline, Grouping]], around: Neighbourhood
    ) -> list[Step]:
        """One step for each set of elements that have the same neighbours."""
        labels = around.classes()
        if labels is None:
            return [
                self._step(
                    Bucket(variables, picks.everything(variables[0].count), grouped, around, self._budget)
                )
            ]
        classes, own = picks.partition(labels), set(variables)
        ranks = np.zeros(len(labels), np.intp)
        for elements in classes:
            ranks[picks.as_index(elements)] = np.arange(picks.length(elements))
        steps: list[Step] = []
        members: list[list[tuple[Outline, Grouping]]] = [[] for _ in classes]
        for factor, grouping in grouped:
            parts: Sequence[Outline] = [factor]
            found = labels[picks.as_index(grouping.pick)]
            if (found != found[0]).any():
                steps.append(Divide(factor, found, self._budget))
                parts = steps[-1].outputs
            for part in parts:
                at: Pick = anchor(part, own)
                label = labels[at if isinstance(at, int) else at[0]]
                members[label].append(
                    (part, Grouping(picks.narrow(ranks, at), part.count, picks.length(classes[label])))
                )
        for elements, found_members in zip(classes, members, strict=True):
            steps.append(
                self._step(
                    Bucket(
                        variables, elements, found_members, Neighbourhood(own, found_members), self._budget
                    )
                )
            )
        return steps

    def _step(self, bucket: Bucket) -> Step:
        variable = bucket.variables[0]
        if variable.finite:
            return TableStep(bucket, self._maximised, self._order, self._pooled)
        return (GaussianStep if variable.gaussian else ConjugateStep)(bucket, variable in self._maximised)

    # Along a chain.

    def _sweep(self, first: Variable, groups: dict[Variable, Sequence[Variable]]) -> bool:
        """Eliminate, or prepare, the chain that a variable is in; False if it is in none that fits."""
        if first.prior or first.count < 2:
            return False

        def coupled(variable: Variable) -> list[Variable]:
            return [
                r.variable for f in self._touching[variable] for r in f.refs if self._alike(first, r.variable)
            ]

        if first not in groups:
            found = reachable([first], coupled)
            groups |= dict.fromkeys(
                found, tuple(variable for variable in self._touching if variable in found)
            )
        variables = list(groups[first])
        try:
            for variable in variables:
                self._check_turn(variable)
            factors = list(self._touching[first])
            if first.finite and not self._running and (rows := tangled_rows(first, factors)) > 1:
                self._restate(first, Unroll(first, factors, self._budget, rows))
                return True
            chain = Chain(variables, self._around(variables), self._budget)
            if (
                first.finite
                and len(chain.axes) > 3
                and math.prod(r.size for r in chain.axes) > 8 * chain.length
            ):
                return False  # a sweep for each state of so many neighbours costs more than unrolling
            if first.finite:
                self._take([FiniteChainStep(chain, first in self._maximised, self._pooled)], variables)
            elif 2 * (chain.reach + 1) < chain.length:  # otherwise one dense step is cheaper
                self._take([GaussianChainStep(chain, first in self._maximised, self._pooled)], variables)
            else:
                return False
        except UnevenLags as uneven:
            self._take([Divide(uneven.factor, uneven.labels, self._budget)])
        except Blocked as blocked:
            # What keeps a chain from being swept is more to the point than its own looking back.
            self._obstacles[first] = blocked.variables or self._obstacles[first]
            return False
        except TooLarge:
            return False
        return True

    # Unrolling and fusing.

    def _clear_the_way(self) -> None:
        blocked = {variable: self._obstacles[variable] for variable in self._touching}
        for variable, obstacles in blocked.items():
            if not variable.finite:
                _refuse_shared_under_switches(variable, obstacles, self._budget)
        candidates = {
            o: None
            for obstacles in blocked.values()
            for o in obstacles
            if o in self._touching and not o.prior
        }
        if not candidates:
            raise self._stuck(blocked)
        chosen = min(
            candidates,
            key=lambda v: (
                v.finite,
                v in self._maximised,
                _unknown_atoms(v) * (math.log(v.size) if v.finite else v.size),
            ),
        )
        factors = list(self._touching[chosen])
        step = Fuse(chosen, factors, self._budget) if chosen.gaussian else self._unroll(chosen, factors)
        self._restate(chosen, step)

    def _restate(self, chosen: Variable, step: Fuse | Unroll) -> None:
        made = [step.fused] if isinstance(step, Fuse) else list(step.columns.values())
        if chosen in self._maximised:
            self._maximised.update(made)
        for variable in made:
            self._enter(variable)
        self._take([step], [chosen])

    def _unroll(self, variable: Variable, factors: list[Outline]) -> Unroll:
        atoms = _unknown_atoms(variable)
        nodes = atoms + sum(min(factor.count, atoms ** len(factor.axes) + 1) for factor in factors)
        if nodes + len(self._factors) > self._budget.unrolled_nodes:
            raise TooLarge(
                f"no exact answer: {variable.name} is tangled across its plates, and unrolling it would take "
                f"{nodes:,} nodes, past the limit of {self._budget.unrolled_nodes:,}",
                (variable.name,),
            )
        if atoms > _FEW_ATOMS and variable.size > 1:
            self._refuse_wide(variable)
        return Unroll(variable, factors, self._budget)

    def _refuse_wide(self, variable: Variable) -> None:
        """Unrolling many atoms and ordering them takes seconds, so first look for a proof that it would be in vain."""
        variables = [other for other in self._touching if other.finite and other.size >= variable.size]
        width = max(math.ceil(math.log(self._budget.work / _WIDE_STEPS + 1, variable.size)), 2)
        if is_wider(variables, self._factors, width):
            raise TooLarge(
                f"too large to answer exactly: every elimination order needs tables over more than {width} elements "
                f"that are tied to {variable.name}, which do not fit plates.limits.work",
                (variable.name,),
            )

    def _stuck(self, blocked: dict[Variable, tuple[Variable, ...]]) -> NoExactRoute:
        for variable, obstacles in blocked.items():
            if names := tuple(obstacle.name for obstacle in obstacles):
                reason = f"{variable.name} is scaled by several elements of {', '.join(names)} at once"
                return NoExactRoute(f"no exact answer: {reason}", names)
        names = tuple(variable.name for variable in blocked if variable in self._maximised)
        reason = "its posterior is a mixture, or has a precision summed out, so its peak has no closed form"
        return NoExactRoute(f"no exact maximum over {', '.join(names)}: {reason}", names)


def _unknown_atoms(variable: Variable) -> int:
    known = variable.known if variable.finite else None
    return variable.count - (0 if known is None else int(known.sum()))


def _refuse_shared_under_switches(variable: Variable, obstacles: Sequence[Variable], budget: Budget) -> None:
    """A continuous variable that many random switches share has a mixture with too many components."""
    switches = [obstacle for obstacle in obstacles if obstacle.finite]
    bits = sum(_unknown_atoms(switch) * math.log2(switch.size) for switch in switches)
    if bits / variable.count > math.log2(budget.memory):
        names = ", ".join(switch.name for switch in switches)
        raise TooLarge(
            f"no exact answer: {variable.name} is shared by many elements of the unknown {names}, which makes "
            f"its posterior a mixture with a component for every assignment of {names}",
            (variable.name,),
        )
