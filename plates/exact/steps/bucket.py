"""The factors around a plated variable, lined up so that each element can be eliminated on its own.

That is possible when every other variable in them is the same for all instances that touch one element:
so it is with enclosing plates, with groups picked by an index, and with variables outside all plates.
It is the bucket of bucket elimination (Dechter, 1999), for a whole plate at once.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from plates.evaluation.elements import picks
from plates.evaluation.elements.picks import Pick
from plates.exact.factors.factor import Factor, Ref, Variable, spread
from plates.exact.factors.grouping import Grouping
from plates.exact.steps.belief import Belief
from plates.exact.steps.outline import Outline
from plates.runtime.arrays import Array
from plates.runtime.budget import Budget
from plates.runtime.frozen import frozen
from plates.runtime.numbering import numbered

_MOST_PARTIAL_CELLS = 2**25  # beyond this many (neighbour, element) pairs, unrolling is the cheaper way


class Blocked(Exception):
    """Raised in planning: a step cannot be taken until these variables are eliminated, unrolled or fused."""

    def __init__(self, *variables: Variable) -> None:
        self.variables = variables


@dataclass(eq=False)
class Neighbour:
    """The atom of another variable that each group touches; in a `partial` array, -1 if none."""

    variable: Variable
    pick: Pick
    partial: bool = False

    def ref(self) -> Ref:
        if not self.partial:
            return Ref(self.variable, self.pick)
        assert isinstance(self.pick, np.ndarray)
        return Ref(self.variable, picks.simplest(np.where(self.pick < 0, self.pick.max(), self.pick)))


class Neighbourhood:
    """The other variables in some factors, as functions of the group that each instance is in."""

    def __init__(self, own: Collection[Variable], factors: Iterable[tuple[Outline, Grouping]]) -> None:
        self.links: dict[Outline, dict[Ref, Neighbour]] = {}
        self._total: dict[Ref, Neighbour] = {}
        self._by_variable: dict[Variable, list[Neighbour]] = {}
        self._cells = 0
        obstacles: dict[Variable, None] = {}
        for factor, grouping in factors:
            links = self.links[factor] = {}
            for ref in factor.refs:
                if ref.variable not in own and ref not in links and ref.variable not in obstacles:
                    neighbour = _as_function(ref, grouping)
                    if neighbour is None:
                        obstacles[ref.variable] = None
                    else:
                        links[ref] = self._merged(neighbour, grouping.groups, own)
        if obstacles:
            raise Blocked(*obstacles)

    def _merged(self, new: Neighbour, groups: int, own: Collection[Variable]) -> Neighbour:
        """An earlier neighbour that agrees with this one wherever both are defined, or else this one."""
        if not new.partial and new.ref() in self._total:
            return self._total[new.ref()]
        earlier = self._by_variable.setdefault(new.variable, [])
        self._cells += groups * new.partial
        if self._cells > max(_MOST_PARTIAL_CELLS, 32 * groups):
            raise Blocked(*own)
        for old in earlier:
            if old.partial or new.partial:
                first, second = picks.as_array(old.pick, groups), picks.as_array(new.pick, groups)
                if ((first == second) | (first < 0) | (second < 0)).all():
                    joined = _neighbour(new.variable, np.maximum(first, second))
                    old.pick, old.partial = joined.pick, joined.partial
                    new = old
                    break
        else:
            earlier.append(new)
        if not new.partial:
            self._total.setdefault(new.ref(), new)
        return new

    @property
    def neighbours(self) -> list[Neighbour]:
        return [neighbour for found in self._by_variable.values() for neighbour in found]

    def classes(self) -> Array | None:
        """Labels that are equal for groups with the same neighbours; None if all groups have them all."""
        labels: Array | None = None
        for neighbour in self.neighbours:
            if neighbour.partial:
                present = picks.as_array(neighbour.pick) >= 0
                codes = present.astype(np.intp) if labels is None else 2 * labels + present
                labels = numbered(codes)[1]
        return labels


def _neighbour(variable: Variable, atoms: Array) -> Neighbour:
    return Neighbour(variable, atoms, True) if atoms.min() < 0 else Neighbour(variable, picks.simplest(atoms))


def _as_function(ref: Ref, grouping: Grouping) -> Neighbour | None:
    if grouping.identity:
        return Neighbour(ref.variable, ref.pick)
    if isinstance(grouping.pick, int) and not isinstance(ref.pick, int):
        return None
    if isinstance(ref.pick, int) and (
        grouping.groups == 1 or (not grouping.distinct and grouping.sizes.all())
    ):
        return Neighbour(ref.variable, ref.pick)
    atoms, where, read = np.full(grouping.groups, -1), picks.as_index(grouping.pick), picks.as_array(ref.pick)
    atoms[where] = read
    return _neighbour(ref.variable, atoms) if grouping.distinct or (atoms[where] == read).all() else None


def anchor(factor: Outline, own: Collection[Variable]) -> Pick:
    """The one element of the variables being eliminated that each instance touches."""
    refs = [ref for ref in factor.refs if ref.variable in own]
    if not all(picks.same(refs[0].pick, ref.pick) for ref in refs[1:]):
        raise Blocked(*dict.fromkeys(ref.variable for ref in refs))
    return refs[0].pick if refs else 0


@frozen(eq=False)
class Member:
    """A factor in a bucket, whose `grouping` gives the element that each instance touches."""

    factor: Outline
    grouping: Grouping
    refs: dict[Ref, Ref]  # each of its references, as the bucket names it


class Bucket:
    """All the factors on some `elements` of `variables`, which have the same neighbours."""

    def __init__(
        self,
        variables: Sequence[Variable],
        elements: Pick,
        factors: Sequence[tuple[Outline, Grouping]],
        around: Neighbourhood,
        budget: Budget,
    ) -> None:
        self.budget = budget
        self.variables, self.elements, self.count = variables, elements, picks.length(elements)
        own = {variable: Ref(variable, elements) for variable in variables}
        named = {neighbour: neighbour.ref() for neighbour in around.neighbours}
        self.own = list(own.values())
        self.neighbours = list(dict.fromkeys(named.values()))
        self.axes = tuple(ref for ref in self.neighbours if ref.variable.finite)
        self.members = [
            Member(
                factor,
                grouping,
                {r: own.get(r.variable) or named[around.links[factor][r]] for r in factor.refs},
            )
            for factor, grouping in factors
        ]
        self._places = {ref: place for place, ref in enumerate(self.axes)}

    def positions(self, member: Member) -> tuple[int, ...]:
        """Where a member's finite axes stand among the neighbours', when the variables are continuous."""
        return tuple(self._places[member.refs[ref]] for ref in member.factor.axes)

    def products(self, factors: Mapping[Outline, Factor]) -> Iterator[Factor]:
        """Each member's instances multiplied together, one for each element, over the bucket's axes."""
        for member in self.members:
            product = member.grouping.multiply(factors[member.factor], self.budget)
            product = product.renamed(member.refs.__getitem__, self.count)
            yield product.mapped(
                partial(spread, positions=self.positions(member), total=len(self.axes)), self.axes
            )

    def onto(self, belief: Belief, member: Member) -> Belief:
        return belief.onto(member.factor, self.positions(member), member.grouping.pick)
