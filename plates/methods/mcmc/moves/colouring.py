"""Which elements of a variable are independent given everything else, and so can be updated together."""

from __future__ import annotations

import numpy as np

from plates.data.bound import Bound
from plates.density.held import Held, batch_of, possible
from plates.density.joint import Blanket, JointTerm
from plates.errors import LimitError
from plates.evaluation.elements import picks
from plates.evaluation.trace import reads_through_lets
from plates.runtime.arrays import Array

_MOST_COLOURS = 32


def _instance_reads(bound: Bound, term: JointTerm, name: str) -> tuple[Array, Array]:
    """Pairs of an instance of the term and an element of `name` that it depends on."""
    at = picks.as_array(term.frame.at, term.frame.count)
    pairs = [(at, at) if term.declaration.name == name else (at[:0], at[:0])]
    if name in term.sources:
        if term.declaration.name not in bound.program.declarations:
            raise LimitError("a query's condition may read any element")
        pairs += reads_through_lets(bound, term.declaration.name, name)
    readers, elements = map(np.concatenate, zip(*pairs, strict=True))
    instances, counted = picks.find(at, readers)
    return instances[counted], elements[counted]


class Colour:
    """Elements of which no instance of a term reads two."""

    def __init__(self, blanket: Blanket, reads: list[tuple[Array, Array]], members: Array) -> None:
        self._blanket, self.elements = blanket, np.flatnonzero(members)
        ranks, self._groups = np.cumsum(members) - 1, []
        for term, (instances, elements) in zip(blanket.terms, reads, strict=True):
            groups = np.full(term.frame.count, len(self.elements))  # one more group takes the other instances
            groups[instances[members[elements]]] = ranks[elements[members[elements]]]
            self._groups.append(groups)

    def logs(self, held: Held) -> Array:
        """(batch, elements): the terms that each one enters."""
        batch, width = batch_of(held), len(self.elements) + 1
        total, rows = np.zeros(batch * width), np.arange(batch)[:, None] * width
        for log, groups in zip(self._blanket.density.pointwise(held), self._groups, strict=True):
            slots = rows + groups
            with np.errstate(invalid="ignore"):
                total += np.bincount(slots.ravel(), np.broadcast_to(log, slots.shape).ravel(), len(total))
        return possible(total.reshape(batch, width)[:, :-1])


def colours(blanket: Blanket, name: str, widths: Array) -> list[Colour] | None:
    """Classes of elements with equally many unknown numbers (`widths`); None if they would save little."""
    if np.count_nonzero(widths) < 2:
        return None
    try:
        reads = [_instance_reads(blanket.problem.bound, term, name) for term in blanket.terms]
    except LimitError:
        return None
    firsts = np.cumsum([0, *(term.frame.count for term in blanket.terms)])
    instances = np.concatenate([first + own for first, (own, _) in zip(firsts, reads, strict=False)])
    elements = np.concatenate([own for _, own in reads])
    left, found = widths > 0, list[Colour]()
    while left.any():
        if len(found) >= min(_MOST_COLOURS, int(np.count_nonzero(widths)) - 1):
            return None
        members = _independent(instances, elements, left & (widths == widths[left.argmax()]))
        found.append(Colour(blanket, reads, members))
        left &= ~members
    return found


def _independent(instances: Array, elements: Array, candidates: Array) -> Array:
    """A maximal set of candidates that share no instance: in each round, those that come first in all theirs."""
    priority = np.random.default_rng(0).permutation(len(candidates))
    chosen, candidates, count = np.zeros_like(candidates), candidates.copy(), instances.max(initial=0) + 1
    while candidates.any():
        live = candidates[elements]
        instances, elements = instances[live], elements[live]
        first = np.full(count, len(candidates))
        np.minimum.at(first, instances, priority[elements])
        winners = candidates.copy()
        winners[elements[first[instances] < priority[elements]]] = False
        taken = np.zeros(count, bool)
        taken[instances[winners[elements]]] = True
        chosen |= winners
        candidates &= ~winners
        candidates[elements[taken[instances]]] = False
    return chosen
